//! Which scale-downs become a catch, and what becomes of their pods' DELETEs.

use super::Action::Catch;
use super::*;

const HINT: &str = "With catching on";

#[test]
fn a_rollouts_hold_and_its_last_pods_are_caught_for_the_same_reason() {
    Shop::leaving_ping().catching().scale("v1", 0).is(Catch, TrafficLeaving);
    Shop::leaving_ping().catching().scale("v1", 1).is(Catch, TrafficLeaving);
    Shop::ping_pong(50, 50).catching().scale("v1", 0).is(Catch, LastPods);
    Shop::ping_pong(0, 100).catching().scale("v1", 0).is(Allow, NoTraffic);
}

#[test]
fn a_gap_that_argo_intends_is_caught_and_one_that_a_key_permits_is_not() {
    let mut shop = Shop::ping_pong(50, 50).catching();
    shop.edit_rollout(|rollout| rollout.wants_no_canary = true);
    shop.scale("v2", 0).is(Catch, Intended);
    shop.annotate_namespace("allow-zero=true");
    shop.scale("v2", 0).warns_as_intended(Intent::AllowZero);
}

#[test]
fn strict_a_floor_and_a_deletion_are_unchanged() {
    let with = |text| {
        let mut shop = Shop::ping_pong(50, 50).catching();
        shop.annotate_namespace(text);
        shop
    };
    with("strict=true").scale("v1", 0).is(Refuse, Strict);
    with("min-healthy=2").scale("v1", 1).is(Refuse, BelowFloor);
    Shop::leaving_ping().catching().delete(Kind::ReplicaSet, "v1").is(Hold, TrafficLeaving);
}

#[test]
fn pods_that_cannot_be_doubled_are_held_with_no_hint() {
    for catch in [false, true] {
        let mut shop = Shop::leaving_ping();
        shop.policy.catch = catch;
        shop.edit_pods("v1-2", |pod| pod.exclusive = true);
        assert!(!shop.scale("v1", 0).is(Hold, TrafficLeaving).message.contains(HINT));
        shop.resize("v1", 0);
        assert_eq!(shop.delete_pod("v1-0").verdict.action, Allow);
    }
}

#[test]
fn an_owner_gets_no_more_caught_pods_than_it_has_replicas() {
    let mut shop = Shop::leaving_ping().catching();
    shop.add_revision(ROLLOUT, "v0", 1, &revision("v0"));
    shop.catch("v0", ROLLOUT, CatchCause::ScaleDown);
    shop.scale("v1", 1).is(Catch, TrafficLeaving);
    shop.scale("v1", 0).is(Hold, TrafficLeaving);
    // A scale-down that got through all the same still has its pods kept.
    shop.resize("v1", 0);
    shop.delete_pod("v1-0").is(Catch, TrafficLeaving);
}

#[test]
fn an_owner_that_goes_to_zero_is_caught_only_if_no_traffic_is_declared() {
    let mut shop = Shop::flagger().catching();
    shop.declare(&[("web-primary", 50), ("web-canary", 50)]);
    assert!(shop.judge(shop.scaling(Kind::Deployment, "web", 0)).verdict.is_denial());
    shop.declare(&[("web-primary", 100), ("web-canary", 0)]);
    shop.judge(shop.scaling(Kind::Deployment, "web", 0)).is(Catch, TrafficLeaving);
    shop.edit_deployment("web", |it| it.workload.replicas = 0);
    shop.scale("canary", 0).is(Catch, TrafficLeaving);
    shop.resize("canary", 0);
    shop.delete_pod("canary-0").is(Catch, TrafficLeaving);
}

#[test]
fn a_rolling_update_is_caught_only_when_its_newest_revision_has_no_room() {
    let mut shop = Shop::updating(1, Initial).catching();
    assert!(!shop.scale("v1", 2).is(Hold, ReplacementsRegistering).message.contains(HINT));
    shop.add_revision(DEPLOYMENT, "v3", 0, &labels("app=web"));
    shop.scale("v1", 2).is(Catch, ReplacementsRegistering);
}

#[test]
fn a_scale_down_is_held_where_no_pod_can_be_caught() {
    let mut shop = Shop::leaving_ping().catching();
    let cannot_catch = Some(CannotCatch { cause: "pods is forbidden".into(), lasting: true });
    let held = shop.judge(Change { cannot_catch, ..shop.scaling(Kind::ReplicaSet, "v1", 0) }).is(Hold, TrafficLeaving);
    assert!(held.verdict.notes[0].contains("pods is forbidden"), "{:?}", held.verdict.notes);
}

#[test]
fn only_a_surplus_pod_is_caught_and_a_serving_one_passes_only_once_that_is_confirmed() {
    let mut shop = Shop::leaving_ping().catching();
    assert!(shop.delete_pod("v1-0").is(Allow, NoWorse).confirmed(Kind::ReplicaSet, "v1"));
    shop.resize("v1", 0);
    for pod in ["v1-3", "v1-0"] {
        assert!(!shop.delete_pod(pod).is(Catch, TrafficLeaving).confirmed(Kind::ReplicaSet, "v1"));
    }
    shop.policy.catch = false;
    assert!(shop.delete_pod("v1-0").is(Allow, Unguarded).asked.is_empty());
}

#[test]
fn the_delete_of_a_pod_behind_no_backend_needs_nothing() {
    let mut shop = Shop::deployment().catching();
    shop.add_owner(Kind::Deployment, "worker", 2, rolling(0));
    shop.add_revision((Kind::Deployment, "worker"), "jobs", 2, &labels("app=worker"));
    shop.resize("jobs", 0);
    assert!(shop.delete_pod("jobs-0").is(Allow, Unguarded).asked.is_empty());
    assert!(shop.evict("jobs-0").is(Allow, Unguarded).asked.is_empty());
}

#[test]
fn a_delete_that_cannot_be_confirmed_is_denied_for_max_hold_at_most() {
    let mut shop = Shop::ping_pong(50, 50).catching();
    let confirms = |need: &Need| matches!(need, Need::Confirm(_));
    shop.judge_without(shop.deleting("v1-0"), confirms).is(Hold, EvidenceUnavailable);
    let late = Change { denied_since: Some(shop.now - shop.policy.max_hold), ..shop.deleting("v1-0") };
    shop.judge_without(late, confirms).warns_of(EvidenceUnavailable, Waiver::MaxHold(shop.policy.max_hold));
}

#[test]
fn the_same_caller_is_turned_away_again_for_a_short_while() {
    let mut shop = Shop::with_v1_caught();
    shop.delete_pod("v1-0").is(Catch, TrafficLeaving);
    shop.judge(Change { user: "a person".into(), ..shop.deleting("v1-0") }).is(Allow, Unguarded);
    shop.wait(31);
    shop.delete_pod("v1-0").is(Allow, Unguarded);
}

#[test]
fn a_weight_may_move_onto_caught_pods_and_a_scale_down_may_not_rely_on_them() {
    assert_eq!(Shop::with_v1_caught().reroute(&split(100, 0)).verdict.action, Allow);

    let mut shop = Shop::updating(3, Healthy).catching();
    shop.scale("v2", 0).is(Allow, CapacityRemains);
    shop.resize("v1", 0);
    shop.catch("v1", DEPLOYMENT, CatchCause::ScaleDown);
    shop.scale("v2", 0).is(Refuse, LastPods);
}

#[test]
fn a_flip_of_a_service_whose_traffic_is_leaving_is_bridged_and_not_held() {
    Shop::leaving_ping().flip("ping", revision("v2")).is(Hold, TrafficLeaving).says(HINT);
    assert_eq!(
        Shop::leaving_ping().catching().flip("ping", revision("v2")).is(Action::Bridge, ColdFlip).bridged().len(),
        4
    );
}
