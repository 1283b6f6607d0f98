use super::*;

fn held() -> Rig {
    let mut rig = Rig::new();
    rig.review(to_zero("v1"));
    rig.store_labels();
    assert_eq!(rig.answer().0, Action::Hold);
    rig
}

fn released() -> Rig {
    let mut rig = held();
    rig.health = [Health::Healthy; 2];
    rig.wait(5.0);
    assert_eq!(rig.store_labels(), (false, true));
    rig
}

#[test]
fn a_hold_writes_nothing_while_it_stands_however_often_it_is_asked() {
    let mut rig = held();
    for _ in 0..10 {
        rig.wait(20.0);
        rig.review(to_zero("v1"));
        assert_eq!(rig.answer().0, Action::Hold);
    }
    assert!(rig.calls.is_empty());
    assert_eq!(rig.engine.holds().len(), 1);
}

#[test]
fn once_the_write_is_stored_the_record_goes_and_the_hold_is_counted() {
    let mut rig = released();
    assert!(rig.engine.holds().is_empty());
    rig.edit_replica_set("v1", |it| it.workload.replicas = 0);
    rig.wait(1.0);
    assert_eq!(rig.store_labels(), (false, false));
    assert!(matches!(
        rig.reports[..],
        [Report::Released { went_through: true, .. }, Report::HoldEnded { mode: Mode::Enforce, .. }]
    ));
}

#[test]
fn a_wake_up_that_fails_or_ends_in_another_denial_is_no_release() {
    let mut rig = held();
    rig.health = [Health::Healthy; 2];
    rig.wait_for_a_call();
    assert!(matches!(rig.reply(refused(403)), ApiCall::Label { held: false, .. }));
    rig.wait_for_the_wake_up();

    rig.health = [Health::Healthy, Health::Initial];
    rig.wait(30.0);
    rig.hold(to_zero("v1"));
    assert!(matches!(rig.reports[..], [Report::Failed { .. }]), "{:?}", rig.reports);
}

#[test]
fn a_record_that_nobody_follows_up_goes() {
    let mut rig = released();
    rig.wait(80.0);
    assert!(rig.calls.is_empty());
    rig.wait(15.0);
    assert_eq!(rig.store_labels(), (false, false));
    assert!(matches!(rig.reports[..], [Report::Released { went_through: false, .. }, Report::HoldEnded { .. }]));
}

#[test]
fn a_new_process_releases_a_hold_that_it_was_never_asked_about() {
    let mut rig = held();
    rig.restart();
    rig.wait(10.0);
    assert!(rig.calls.is_empty() && rig.engine.holds().len() == 1);
    rig.health = [Health::Healthy; 2];
    rig.wait(5.0);
    assert_eq!(rig.store_labels(), (false, true));
}

#[test]
fn the_controller_is_woken_when_the_owner_changes_and_every_five_minutes() {
    let mut rig = held();
    rig.wait(301.0);
    assert_eq!(rig.store_labels(), (false, true));

    let mut rig = held();
    let mut owner = rig.evidence.namespace("shop").unwrap().owner(Kind::Deployment, "web").unwrap().clone();
    owner.workload.generation += 1;
    rig.put(id(Kind::Deployment, "web"), Object::Owner(owner));
    rig.wait(1.0);
    assert_eq!(rig.store_labels(), (false, true));
}

#[test]
fn a_label_that_fails_is_written_again_even_if_the_write_would_pass_by_then() {
    let mut rig = Rig::new();
    rig.review(to_zero("v1"));
    rig.health = [Health::Healthy; 2];
    for _ in 0..5 {
        assert!(matches!(rig.reply(refused(500)), ApiCall::Label { held: true, .. }));
        rig.wait(2.5);
    }
    assert_eq!(rig.store_labels(), (true, true));
    rig.wait(1.0);
    assert_eq!(rig.store_labels(), (false, true));
}

/// Another replica may have taken the label off already.
#[test]
fn a_label_in_a_cache_that_could_not_be_checked_is_written_again_unchanged() {
    let mut rig = held();
    let stored = rig.evidence.replica_set(&id(Kind::ReplicaSet, "v1")).unwrap().hold;
    rig.wait(5.0);
    rig.cache_is_current = false;
    rig.review(to_zero("v1"));
    while matches!(rig.calls.front(), Some((_, ApiCall::Confirm(_)))) {
        rig.reply(refused(500));
    }
    assert!(matches!(rig.calls.front(), Some((_, ApiCall::Label { held: true, record, .. })) if *record == stored));
}

#[test]
fn a_storm_of_reviews_is_answered_from_the_cache_and_followed_by_one_write() {
    let mut rig = held();
    (0..16).for_each(|_| rig.review(to_zero("v1")));
    rig.cache_is_current = false;
    (0..100).for_each(|_| rig.review(to_zero("v1")));
    assert!(rig.answers.len() == 116 && rig.calls.is_empty());
    rig.wait(1.5);
    assert_eq!(rig.calls.len(), 1);
    assert_eq!(rig.store_labels(), (true, true));
}

#[test]
fn any_other_object_gets_no_label_and_is_forgotten_when_nobody_asks() {
    let mut rig = Rig::new();
    let old = rig.evidence.service(&id(Kind::Service, "web")).unwrap().selector.clone();
    rig.review(Change::new(id(Kind::Service, "web"), "web".into(), Write::Selector { old, new: revision("v9") }));
    assert_eq!(rig.answer(), (Action::Refuse, Reason::EmptySelector));
    rig.wait(80.0);
    assert!(rig.calls.is_empty() && rig.engine.holds().len() == 1);
    rig.wait(20.0);
    assert!(rig.engine.holds().is_empty());
    assert!(matches!(rig.reports[..], [Report::HoldEnded { .. }]), "it would still be refused: {:?}", rig.reports);
}

#[test]
fn only_the_review_that_the_label_itself_causes_is_a_repeat() {
    let mut rig = held();
    assert_eq!(rig.repeats, 0);
    for _ in 0..3 {
        rig.review(to_zero("v1"));
        assert_eq!(rig.repeats, 1);
    }
}

#[test]
fn a_label_that_is_always_refused_is_tried_rarely_and_its_hold_is_not_listed_once_it_would_pass() {
    let (mut rig, mut patches) = (Rig::new(), 0);
    rig.review(to_zero("v1"));
    rig.health = [Health::Healthy; 2];
    for _ in 0..3600 {
        while !rig.calls.is_empty() {
            rig.reply(refused(403));
            patches += 1;
        }
        rig.wait(1.0);
    }
    assert!(rig.engine.holds().is_empty() && (60..200).contains(&patches), "{patches}");
}

#[test]
fn a_safe_scale_down_is_held_while_the_cache_is_stale_and_is_woken_afterwards() {
    let mut rig = Rig::new();
    (rig.health, rig.stale) = ([Health::Healthy; 2], Some("a watch is down".into()));
    rig.wait(20.0);
    rig.review(Change { dry_run: true, ..to_zero("v1") });
    assert_eq!(rig.answer(), (Action::Hold, Reason::EvidenceUnavailable));
    rig.hold(to_zero("v1"));
    rig.wait(30.0);
    assert!(rig.calls.is_empty());
    rig.stale = None;
    assert!(rig.wait_for_the_wake_up() < 6.0);
}
