use super::*;

const CAUGHT: (Action, Reason) = (Action::Catch, Reason::ReplacementsRegistering);
const HELD: (Action, Reason) = (Action::Hold, Reason::ReplacementsRegistering);

/// A third revision has no room to surge, so `v1` may be caught.
fn catching() -> Rig {
    let mut rig = Rig::new();
    let settings = crate::evidence::Settings::parse([("kube-belay.io/catch", "true")]);
    rig.put(id(Kind::Namespace, "shop"), Object::Namespace(NamespaceInfo { settings, ..NamespaceInfo::default() }));
    let newest = ReplicaSet {
        workload: Workload { uid: "v3".into(), ..Workload::default() },
        revision: 3,
        ..rig.evidence.replica_set(&id(Kind::ReplicaSet, "v1")).unwrap().clone()
    };
    rig.put(id(Kind::ReplicaSet, "v3"), Object::ReplicaSet(newest));
    rig
}

fn of_pod(write: Write) -> Change {
    Change::new(id(Kind::Pod, "v1-0"), "v1-0".into(), write)
}

/// The scale-down of `v1` is stored, and its pod's DELETE is being reviewed.
fn deleting() -> Rig {
    let mut rig = catching();
    rig.edit_replica_set("v1", |it| it.workload.replicas = 0);
    rig.review(of_pod(Write::DeletePod { ready: true, caught: false }));
    rig
}

/// Stores the patch that the oldest call asks for.
fn store_catch(rig: &mut Rig, edit: impl FnOnce(&mut Caught)) {
    let ApiCall::Catch(catch) = rig.reply(Ok(ApiReply::Done)) else { panic!("no pod is being caught") };
    let mut caught = Caught { owner: Some(catch.owner), record: Ok(catch.record), deleting: false };
    edit(&mut caught);
    rig.edit_pod("v1-0", |pod| (pod.replica_set, pod.caught) = (None, Some(caught.into())));
}

fn caught(edit: impl FnOnce(&mut Caught)) -> Rig {
    let mut rig = deleting();
    store_catch(&mut rig, edit);
    assert_eq!(rig.answer(), CAUGHT);
    rig
}

fn make_it_safe(rig: &mut Rig) {
    rig.health = [Health::Healthy; 2];
    rig.wait(20.0);
}

#[track_caller]
fn release(rig: &mut Rig, result: Result<ApiReply, ApiError>) -> bool {
    let ApiCall::Release { pod, uid, evict } = rig.reply(result) else { panic!("no pod is being released") };
    assert_eq!([pod.name, uid], ["v1-0"; 2]);
    evict
}

#[test]
fn a_scale_down_is_caught_once_a_dry_run_has_shown_that_its_pods_can_be() {
    let mut rig = catching();
    rig.review(to_zero("v1"));
    assert!(rig.answers.is_empty());
    assert!(matches!(rig.reply(Ok(ApiReply::Done)), ApiCall::Probe(_)));
    assert_eq!(rig.answer(), CAUGHT);
    rig.review(to_zero("v1"));
    assert_eq!(rig.answer(), CAUGHT);
    assert!(rig.calls.is_empty() && rig.engine.holds().is_empty());
}

#[test]
fn without_the_rights_it_is_held_and_is_woken_when_they_may_have_come() {
    let mut rig = catching();
    rig.review(to_zero("v1"));
    rig.reply(refused(403));
    assert_eq!(rig.store_labels(), (true, true));
    assert_eq!(rig.answer(), HELD);
    rig.wait(25.0);
    assert!(rig.calls.is_empty());
    rig.wait(10.0);
    assert_eq!(rig.store_labels(), (false, true));
}

#[test]
fn a_delete_is_answered_only_once_its_pod_is_patched() {
    let mut rig = deleting();
    rig.wait(1.0);
    assert!(rig.answers.is_empty());
    store_catch(&mut rig, |_| {});
    assert_eq!(rig.answer(), CAUGHT);
}

#[test]
fn a_patch_that_fails_or_hangs_denies_the_delete_unless_it_never_could_work() {
    let mut rig = deleting();
    rig.reply(refused(500));
    assert_eq!(rig.answer(), (Action::Hold, Reason::EvidenceUnavailable));

    let mut rig = deleting();
    rig.wait(TIMEOUT.as_secs_f64() * 0.91);
    assert_eq!(rig.answer(), (Action::Hold, Reason::EvidenceUnavailable));

    let mut rig = deleting();
    rig.reply(refused(403));
    assert_eq!(rig.answer().0, Action::Allow);
}

#[test]
fn a_caught_pod_is_kept_until_it_is_safe_and_is_released_once_even_by_a_new_process() {
    let mut rig = caught(|_| {});
    rig.wait(100.0);
    let status = rig.engine.caught(&rig.evidence);
    assert_eq!(status[0].verdict.as_ref().map(|it| it.reason), Some(Reason::ReplacementsRegistering));
    assert!(rig.calls.is_empty());

    rig.restart();
    make_it_safe(&mut rig);
    assert!(!release(&mut rig, Ok(ApiReply::Done)));
    rig.wait(20.0);
    assert!(rig.calls.is_empty());
    assert_eq!(rig.reports.iter().filter(|it| matches!(it, Report::PodReleased { .. })).count(), 1);
}

#[test]
fn a_release_waits_for_the_check_of_the_cache() {
    let mut rig = caught(|_| {});
    rig.cache_is_current = false;
    make_it_safe(&mut rig);
    assert!(!rig.calls.is_empty());
    while !rig.calls.is_empty() {
        assert!(matches!(rig.reply(refused(500)), ApiCall::Confirm(_)));
    }
    rig.cache_is_current = true;
    rig.wait(3.0);
    release(&mut rig, Ok(ApiReply::Done));
}

#[test]
fn a_release_that_fails_is_made_again() {
    let mut rig = caught(|_| {});
    make_it_safe(&mut rig);
    release(&mut rig, Err(ApiError::timed_out()));
    assert!(rig.calls.is_empty());
    rig.wait(3.0);
    release(&mut rig, Ok(ApiReply::Done));
}

#[test]
fn an_evicted_pod_is_left_to_its_budget_until_max_catch() {
    let mut rig = caught(|it| it.record.as_mut().unwrap().cause = CatchCause::Eviction);
    make_it_safe(&mut rig);
    assert!(release(&mut rig, refused(429)));
    rig.wait(3600.0);
    assert!(release(&mut rig, refused(429)));
    rig.wait(3.0);
    assert!(!release(&mut rig, Ok(ApiReply::Done)));
}

#[test]
fn a_pod_with_an_unreadable_record_is_reported_and_never_released() {
    let mut rig = caught(|it| it.record = Err("its record does not parse".into()));
    make_it_safe(&mut rig);
    rig.wait(4000.0);
    assert!(rig.calls.is_empty());
    assert!(rig.reports.iter().any(|it| matches!(it, Report::UnreadableRecord { .. })));
}

#[test]
fn evictions_are_denied_for_max_hold_from_the_first() {
    let mut rig = catching();
    let evict = |rig: &mut Rig, after: f64| {
        rig.wait(after);
        rig.review(of_pod(Write::Evict));
        rig.answer().0
    };
    let answers = [0.0, 100.0, 75.0, 10.0].map(|after| evict(&mut rig, after));
    assert_eq!(answers, [Action::Hold, Action::Hold, Action::Hold, Action::Warn]);
}

#[test]
fn a_stateful_sets_controller_is_woken_through_its_pod() {
    let mut rig = catching();
    let workload = Workload { uid: "set".into(), replicas: 1, ..Workload::default() };
    let strategy = Strategy::StatefulSet(
        StatefulSet { update_revision: Some("new".into()), first_ordinal: 0, partition: 0 }.into(),
    );
    rig.put(id(Kind::StatefulSet, "v1"), Object::Owner(Owner { workload, template_labels: revision("v1"), strategy }));
    rig.edit_pod("v1-0", |pod| pod.stateful_set = pod.replica_set.take());
    rig.review(of_pod(Write::DeletePod { ready: true, caught: false }));
    assert_eq!(rig.answer(), HELD);
    rig.wait(30.0);
    assert!(rig.calls.is_empty());
    make_it_safe(&mut rig);
    assert!(matches!(rig.reply(Ok(ApiReply::Done)), ApiCall::WakePod { .. }));
}

#[test]
fn a_replica_with_a_stale_cache_catches_what_it_knows_to_be_needed_and_releases_nothing() {
    let mut rig = catching();
    rig.stale = Some("a watch is down".into());
    rig.edit_replica_set("v1", |it| it.workload.replicas = 0);
    rig.review(of_pod(Write::DeletePod { ready: true, caught: false }));
    store_catch(&mut rig, |_| {});
    assert_eq!(rig.answer(), CAUGHT);
    make_it_safe(&mut rig);
    assert!(rig.calls.is_empty());
    rig.stale = None;
    rig.wait_for_a_call();
    release(&mut rig, Ok(ApiReply::Done));
}
