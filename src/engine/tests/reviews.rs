use super::*;

const REGISTERING: (Action, Reason) = (Action::Hold, Reason::ReplacementsRegistering);
const UNAVAILABLE: (Action, Reason) = (Action::Hold, Reason::EvidenceUnavailable);

/// `v1` has a second healthy pod, so that a scale-down to one is partial. Every reading is stale.
fn partial_scale_down(aws: Aws) -> (Rig, Change) {
    let mut rig = Rig::new();
    let second = Pod {
        name: "v1-1".into(),
        uid: "v1-1".into(),
        ..rig.evidence.namespace("shop").unwrap().pod("v1-0").unwrap().clone()
    };
    rig.put(id(Kind::Pod, "v1-1"), Object::Pod(second));
    rig.edit_replica_set("v1", |it| it.workload.replicas = 2);
    rig.aws = aws;
    rig.wait(20.0);
    (rig, Change { dry_run: true, write: Write::Scale { from: 2, to: 1 }, ..to_zero("v1") })
}

#[test]
fn the_cache_answers_only_what_needs_nothing_done() {
    let rig = Rig::new();
    let labels = revision("v2");
    let same_pods =
        Change::new(id(Kind::Deployment, "web"), "web".into(), Write::Template { old: labels.clone(), new: labels });
    assert_eq!(rig.answer_from_cache(same_pods).map(|verdict| verdict.action), Some(Action::Allow));
    assert!(rig.answer_from_cache(to_zero("v1")).is_none());
}

#[test]
fn a_replica_set_is_denied_only_once_its_label_is_stored() {
    let mut rig = Rig::new();
    rig.review(to_zero("v1"));
    rig.wait(1.0);
    assert!(rig.answers.is_empty());
    assert_eq!(rig.store_labels(), (true, true));
    assert_eq!(rig.answer(), REGISTERING);
}

#[test]
fn a_label_that_hangs_does_not_make_the_denial_late() {
    let mut rig = Rig::new();
    rig.review(to_zero("v1"));
    rig.wait(TIMEOUT.as_secs_f64() * 0.91);
    assert_eq!(rig.answer(), REGISTERING);
}

#[test]
fn a_dry_run_and_a_review_of_another_object_leave_nothing_behind() {
    let mut rig = Rig::new();
    rig.review(Change { dry_run: true, ..to_zero("v1") });
    assert_eq!(rig.answer(), REGISTERING);
    rig.review(Change { uid: "another".into(), ..to_zero("v1") });
    assert_eq!(rig.answer(), (Action::Allow, Reason::Unguarded));
    assert!(rig.calls.is_empty() && rig.engine.holds().is_empty());
}

#[test]
fn a_reading_that_is_only_late_is_a_hold() {
    let (mut rig, change) = partial_scale_down(Aws::Waits);
    rig.review(change);
    rig.wait(2.0);
    assert_eq!(rig.answer(), UNAVAILABLE);
}

#[test]
fn a_reading_that_fails_leaves_a_partial_scale_down_to_readiness() {
    let (mut rig, change) = partial_scale_down(Aws::Fails);
    rig.review(change);
    rig.wait(2.0);
    assert_eq!(rig.answer(), (Action::Allow, Reason::CapacityRemains));
}

#[test]
fn a_check_of_the_cache_that_never_ends_is_a_hold_that_names_its_cause() {
    let mut rig = Rig::new();
    (rig.health, rig.cache_is_current) = ([Health::Healthy; 2], false);
    rig.wait(20.0);
    rig.review(Change { dry_run: true, ..to_zero("v1") });
    rig.wait(TIMEOUT.as_secs_f64() * 0.81);
    assert!(rig.answers[0].message(&id(Kind::ReplicaSet, "v1"), rig.now).contains("did not answer in time"));
    assert_eq!(rig.answer(), UNAVAILABLE);
}
