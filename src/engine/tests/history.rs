//! What a process that starts makes of the history that the one before it stored.

use super::*;

const SETTLE: f64 = 60.0;
const WINDOW: f64 = 600.0;

/// The route has just stopped sending to the backend, the load balancer has not followed, and `v1` is held.
fn leaving() -> Rig {
    let mut rig = Rig::new();
    rig.wait(700.0);
    rig.declare(0);
    rig.hold(to_zero("v1"));
    rig.wait(2.0);
    rig
}

/// The seconds until the write passes. Its controller asks whenever it is woken.
fn until_it_passes(rig: &mut Rig) -> f64 {
    let start = rig.now;
    loop {
        rig.wait_for_the_wake_up();
        rig.review(to_zero("v1"));
        if rig.calls.is_empty() && rig.answer().0 == Action::Allow {
            return rig.now.since(start).as_secs_f64();
        }
        rig.store_labels();
        rig.answer();
    }
}

#[track_caller]
fn assert_about(seconds: f64, expected: f64) {
    assert!((expected..expected + 5.0).contains(&seconds), "{seconds} s, not {expected}");
}

#[test]
fn a_restart_adds_nothing_to_a_hold_and_leaves_its_label_alone() {
    for (before, left) in [(0.0, SETTLE), (40.0, SETTLE - 40.0)] {
        let mut rig = leaving();
        rig.account.share = Share::NONE;
        rig.wait(before);
        rig.replace(|_| {});
        assert_about(rig.wait_for_the_wake_up(), left);
    }
}

#[test]
fn a_revision_that_may_still_land_is_not_forgotten() {
    let mut rig = leaving();
    rig.account.share = Share::NONE;
    rig.wait(10.0);
    rig.declare(50);
    rig.declare(0);
    rig.wait(10.0);
    rig.replace(|_| {});
    assert!(until_it_passes(&mut rig) > WINDOW + SETTLE - 10.0);
}

#[test]
fn an_edit_that_was_undone_while_no_guard_ran_costs_the_whole_wait() {
    let mut rig = leaving();
    rig.account.share = Share::NONE;
    rig.wait(40.0);
    rig.replace(|rig| [100, 0].into_iter().for_each(|percent| rig.declare(percent)));
    assert!(until_it_passes(&mut rig) > WINDOW + SETTLE);
}

#[test]
fn an_entry_that_a_fresh_reading_belies_is_not_taken() {
    let mut rig = leaving();
    rig.account.share = Share::NONE;
    rig.wait(40.0);
    rig.account.share = Share::percent(30);
    rig.replace(|_| {});
    rig.wait(10.0);
    rig.account.share = Share::NONE;
    assert!(until_it_passes(&mut rig) > WINDOW - SETTLE);
}

#[test]
fn pods_that_left_a_service_are_not_held_for_a_second_settle_time() {
    let flipped = || {
        let mut rig = Rig::new();
        rig.health = [Health::Healthy; 2];
        rig.wait(700.0);
        rig.select(revision("v2"));
        rig.health[0] = Health::Draining;
        rig.hold(to_zero("v1"));
        rig.wait(40.0);
        rig
    };
    let mut rig = flipped();
    rig.replace(|_| {});
    assert_about(rig.wait_for_the_wake_up(), SETTLE - 41.0);

    let mut rig = flipped();
    rig.replace(|rig| ["v1", "v2"].into_iter().for_each(|name| rig.select(revision(name))));
    assert_about(rig.wait_for_the_wake_up(), SETTLE);
}

#[test]
fn a_store_that_cannot_be_used_is_reported_once_and_costs_only_the_wait() {
    let corrupt = Ok(ApiReply::History(Default::default(), Some("it does not parse".into())));
    for stored in [corrupt, refused(403), Err(ApiError::timed_out())] {
        let mut rig = leaving();
        (rig.account.share, rig.history) = (Share::NONE, stored);
        rig.replace(|_| {});
        assert!((WINDOW..WINDOW + 3.0 * SETTLE).contains(&until_it_passes(&mut rig)));
        assert_eq!(rig.reports.iter().filter(|it| matches!(it, Report::HistoryTrouble(_))).count(), 1);
    }
}

#[test]
fn writes_are_bounded_and_stop_at_rest() {
    let mut rig = leaving();
    rig.history_writes = 0;
    for second in 0..60 {
        rig.declare(second % 2 * 10);
        rig.wait(1.0);
    }
    assert!((5..=15).contains(&rig.history_writes), "{}", rig.history_writes);

    let mut rig = Rig::new();
    rig.wait(700.0);
    rig.history_writes = 0;
    rig.wait(3600.0);
    assert_eq!(rig.history_writes, 0);
}

#[test]
fn the_store_stays_within_its_size_and_keeps_what_changed_last() {
    let mut rig = Rig::new();
    let names: Vec<_> = (0..40).map(|it| format!("{it:02}-{}", "x".repeat(3000))).collect();
    for name in &names {
        rig.add_group(name, name);
        rig.wait(3.0);
    }
    rig.wait(30.0);
    let Ok(ApiReply::History(stored, _)) = &rig.history else { panic!("nothing is stored") };
    let json = serde_json::to_string(stored.as_ref()).unwrap();
    assert!(json.len() <= History::LARGEST && json.contains(&names[39]) && !json.contains(&names[0]), "{}", json.len());
}

fn possible(rig: &Rig, group: &str) -> Share {
    let backend = rig.evidence.backend(&BackendId::Group(group.into())).unwrap();
    backend.most(Duration::from_secs_f64(SETTLE), rig.now).possible
}

/// Has whatever is stale read again, as any review does.
fn look(rig: &mut Rig) {
    rig.review(Change { dry_run: true, ..to_zero("v1") });
    rig.wait(3.0);
    rig.answers.clear();
}

#[test]
fn a_share_that_came_back_and_went_again_settles_from_the_second_time() {
    let mut rig = leaving();
    for share in [Share::NONE, Share::ALL, Share::NONE] {
        rig.account.share = share;
        rig.wait(20.0);
        look(&mut rig);
    }
    assert_eq!(possible(&rig, "web"), Share::ALL);
    rig.replace(|_| {});
    let waited = until_it_passes(&mut rig);
    assert!(waited >= SETTLE - 23.0, "it passed {waited} s after the restart, and the share went 23 s before it");
}

#[test]
fn pods_that_were_registered_again_settle_from_when_they_last_left() {
    let mut rig = Rig::new();
    rig.health = [Health::Healthy; 2];
    rig.wait(700.0);
    rig.select(revision("v2"));
    rig.health[0] = Health::Draining;
    rig.hold(to_zero("v1"));
    for health in [Health::Draining, Health::Healthy, Health::Draining] {
        rig.health[0] = health;
        rig.wait(20.0);
        look(&mut rig);
    }
    assert!(rig.calls.is_empty(), "the process that saw it all still holds");
    rig.replace(|_| {});
    let waited = until_it_passes(&mut rig);
    assert!(waited >= SETTLE - 23.0, "it passed {waited} s after the restart, and the pod left 23 s before it");
}

#[test]
fn a_revision_that_a_reference_grant_made_is_not_forgotten_for_the_store() {
    let mut rig = Rig::new();
    rig.declare(0);
    rig.account.share = Share::NONE;
    rig.evidence.apply(Fact::Listed { kind: Kind::ReferenceGrant, visible: true, at: rig.now });
    let stack = Stack::Gateway { namespace: "edge".into(), name: "public".into() };
    let service = Upstream::Service { service: id(Kind::Service, "web"), port: None, subset: None };
    let rules = vec![Rule { id: "web".into(), destinations: Rule::split(vec![(service, 1)]), ..Rule::default() }];
    let route = Route { rules, stacks: vec![stack.clone()], parent: Parent::Gateway, version: 7, ..Route::default() };
    rig.put(ObjectId::new(Kind::HttpRoute, "edge", "web"), Object::Route(route));
    rig.account.groups.insert("public".into(), "loadbalancer/app/public".into());
    let binding = Binding {
        uid: "public".into(),
        group: "public".into(),
        service: "web".into(),
        port: None,
        ip_targets: Some(true),
        stack: Some(stack),
        nlb: false,
        role: None,
    };
    rig.put(id(Kind::Binding, "public"), Object::Binding(binding));
    rig.wait(900.0);

    for grant in [Grant { from: vec![(None, None)], services: vec![None] }, Grant::default()] {
        rig.put(id(Kind::ReferenceGrant, "edge"), Object::Grant(grant));
    }
    rig.wait(2.0 * SETTLE);
    look(&mut rig);
    assert_eq!(possible(&rig, "public"), Share::ALL, "the controller may still write the granted share");
}

#[test]
fn an_entry_that_comes_back_with_a_restore_of_etcd_does_not_skip_the_settle_time() {
    let mut rig = Rig::new();
    rig.declare(0);
    rig.account.share = Share::NONE;
    rig.wait(900.0);
    let (history, route) = (rig.history.clone(), rig.evidence.route(&id(Kind::Ingress, "web")).unwrap().clone());
    rig.declare(100);
    rig.account.share = Share::ALL;
    rig.wait(3600.0);

    rig.history = history;
    rig.replace(|rig| {
        rig.put(id(Kind::Ingress, "web"), Object::Route(route));
        rig.account.share = Share::NONE;
    });
    rig.wait(5.0);
    look(&mut rig);
    assert_eq!(possible(&rig, "web"), Share::ALL, "it had all the traffic 8 s ago");
}

/// A write of 50% may still land, and the next process has another stale-write window.
fn wait_after_the_window_becomes(seconds: u64) -> f64 {
    let mut rig = leaving();
    rig.account.share = Share::NONE;
    rig.wait(10.0);
    [50, 0].into_iter().for_each(|percent| rig.declare(percent));
    rig.wait(10.0);
    rig.timing.stale_write_window = Duration::from_secs(seconds);
    rig.replace(|_| {});
    until_it_passes(&mut rig)
}

#[test]
fn a_longer_stale_write_window_holds_for_stored_revisions_too() {
    let waited = wait_after_the_window_becomes(900);
    assert!(waited > 900.0, "{waited}");
}

#[test]
fn a_shorter_stale_write_window_holds_for_stored_revisions_too() {
    let waited = wait_after_the_window_becomes(60);
    assert!(waited < 60.0 + 2.0 * SETTLE, "{waited}");
}

#[test]
fn a_stored_time_that_is_far_ahead_costs_only_the_wait() {
    let mut rig = leaving();
    rig.account.share = Share::NONE;
    rig.wait(10.0);
    let Ok(ApiReply::History(stored, _)) = &rig.history else { panic!("nothing is stored") };
    let mut json = serde_json::to_value(stored.as_ref()).unwrap();
    json["targetGroups"]["web"]["rules"][0]["share"]["settling"][0]["from"] = Time::from_secs(4_000_000_000).0.into();
    rig.history = Ok(ApiReply::History(serde_json::from_value::<History>(json).unwrap().into(), None));
    rig.replace(|_| {});
    rig.wait(2.0 * WINDOW);
    look(&mut rig);
    assert_eq!(possible(&rig, "web"), Share::NONE);
}
