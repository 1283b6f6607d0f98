//! Histories in which a search has found a fault. Each checks that it still takes the turn that mattered.

use crate::search::History;
use crate::world::Failure;

fn check(history: &str, turn: &str) -> String {
    let history: History = history.parse().unwrap();
    let trace = history.trace().join("\n");
    assert_eq!(history.outcome(), Ok(()), "{trace}");
    assert!(trace.contains(turn), "the history has changed:\n{trace}");
    trace
}

#[test]
fn a_bridge_that_is_built_as_another_is_removed_does_not_vouch_for_its_pods() {
    check("whole canary-abort api-write.2=1 target-write.3=1 rule-write.1=3", "is to be Slow");
}

#[test]
fn a_slice_watch_that_is_behind_a_rollback_does_not_hide_a_deregistration() {
    for watch in [6, 10] {
        let history = format!("whole blue-green-rollback watch.{watch}=3 target-write.1=2");
        check(&history, "the EndpointSlice watch of replica A is silent");
    }
}

#[test]
fn a_probe_that_times_out_leaves_time_for_the_held_label() {
    check("catching dynamic-stable-scale api-write.0=4 api-write.7=4 kill.16=1 fuse.0=1", "replica B is killed");
}

#[test]
fn pods_are_caught_though_their_replica_set_has_grown_again() {
    check("catching dynamic-abort pause.0=5", "delete [v0-p0]: catch");
}

#[test]
fn a_replica_that_never_saw_the_surplus_keeps_the_pod() {
    check(
        "catching dynamic-abort pod-request.0=2 kill.5=1 replica.6=1 replica.8=1",
        "delete [v0-p0]: catch (evidence-unavailable), says replica A",
    );
}

#[test]
fn a_service_watch_that_is_behind_does_not_make_a_surplus_pod_unguarded() {
    let history = "catching blue-green-rollback router.0=2 replicas.0=2 watch.9=3 data-plane.1=2 replica.7=1";
    check(history, "delete [v1-p5]: catch (evidence-unavailable), says replica B");
}

#[test]
fn a_pod_watch_that_is_behind_does_not_let_a_surplus_pod_go_below_the_need() {
    check(
        "catching rolling-update newest.0=1 watch.2=3",
        "delete [v0-p1]: catch (evidence-unavailable), says replica A",
    );
}

#[test]
fn a_pod_that_is_caught_for_an_eviction_outlasts_its_replica_sets_delete() {
    let history = "catching drain-in-canary router.0=2 replicas.0=1 pod-request.0=1 data-plane.0=2 pause.1=1 \
                   watch.17=2 replica.5=1 repeat.0=1";
    check(history, "delete [v0-p0]: catch (no-replacement)");
}

#[test]
fn a_service_watch_that_is_behind_a_following_bridge_does_not_hurry_the_update() {
    check("catching versioned-selector watch.2=3 replica.1=1 kill.4=1", "scale v0 to 1: hold (evidence-unavailable)");
}

#[test]
fn a_release_does_not_rely_on_pods_whose_scale_down_is_about_to_be_stored() {
    let trace = check("catching both-to-zero newest.0=1 replica.0=1 store.0=1", "scale v0 to 0: catch (last-pods)");
    let before = trace.split("delete [v1-").next().unwrap();
    assert!(!before.contains("releases [v0-"), "{trace}");
}

#[test]
fn a_route_change_may_rely_on_the_pods_of_a_replica_set_that_has_grown_again() {
    let history = "catching dynamic-abort router.0=2 store.3=2 retry.0=1 store.4=2 retry.1=1";
    check(history, "delete [v0-p0]: catch (evidence-unavailable)");
}

#[test]
fn a_bridge_to_pods_that_have_been_caught_ends() {
    check("catching ping-pong-abort neighbour.0=2 aws.0=2 aws.2=3 outage.1=1", "catches [v1-");
}

#[test]
fn a_slice_watch_that_is_behind_does_not_store_bridged_pods_as_drained() {
    let history = "catching ping-pong-new-revision router.0=2 watch.12=2 replica.3=1 kill.7=1 data-plane.2=2";
    check(history, "the EndpointSlice watch of replica A is silent");
}

#[test]
fn a_replica_whose_pod_watch_is_behind_stores_no_time_for_pods_that_it_has_not_seen() {
    check("whole blue-green-rollback watch.2=3 data-plane.1=2 kill.17=1", "the Pod watch of replica A is silent");
}

#[test]
fn the_check_for_one_pod_of_a_bridge_does_not_vouch_for_its_removal() {
    let history = "whole ping-pong-new-revision router.0=2 watch.7=1 replica.1=1 watch.9=2 pause.0=1 replica.2=1";
    check(history, "the VirtualService watch of replica B is silent");
}

#[test]
fn a_slow_write_of_a_bridge_leaves_a_later_flip_its_mark() {
    check("whole canary-abort kill.6=1 api-write.1=1 store.4=1", "is to be Slow");
}

#[test]
fn a_restart_during_a_zonal_shift_does_not_hide_a_target_that_is_still_registered() {
    check("catching blue-green-rollback pause.0=3 zonal-shift.0=1 kill.4=1 target-write.1=2", "delete [v1-p2]: catch");
}

#[test]
fn a_caught_pod_whose_delete_no_replica_judges_is_the_weakness_that_catching_accepts() {
    let history = "catching no-plan replicas.0=1 whim.2=16 whim.10=7 whim.12=12 pod-request.0=2 repeat.0=1 kill.6=1 \
                   pod-request.1=1";
    check(history, "LOST, with an excuse");
}

#[test]
fn a_flip_that_counted_on_a_pod_whose_delete_was_already_admitted_has_that_pods_excuse() {
    check("catching no-plan router.0=2 whim.7=8 whim.9=10 whim.13=11 pod-store.0=1", "LOST, with an excuse");
}

#[test]
fn a_bridge_whose_removal_was_on_its_way_when_a_caught_pod_went_unjudged_has_that_pods_excuse() {
    let history = "catching no-plan router.0=2 replicas.0=1 whim.2=1 whim.8=7 whim.11=12 whim.13=11 whim.15=16 whim.16=1 \
                   sync.3=2 kill.11=1 fuse.0=10";
    check(history, "LOST, with an excuse");
}

#[test]
fn a_replica_set_watch_that_is_behind_does_not_hand_a_bridges_traffic_to_pods_that_are_going() {
    let history = "catching no-plan router.0=2 whim.2=15 whim.4=7 whim.6=11 whim.14=2 watch.10=3 replica.7=1 \
                   replica.10=1 api-write.4=3 kill.19=1 repeat.1=1";
    let trace = check(history, "the ReplicaSet watch of replica A is silent");
    assert!(!trace.split("scale v0 to 0").next().unwrap().contains("removes the bridge"), "{trace}");
}

#[test]
fn a_bridged_pod_is_not_released_in_favour_of_pods_that_an_admitted_flip_is_about_to_drop() {
    let history = "catching no-plan router.0=2 whim.0=1 whim.2=16 whim.4=16 whim.10=8 whim.12=4 whim.14=11 watch.7=2 \
                   repeat.0=1 repeat.1=1 pod-store.0=1 watch.20=2 replica.11=1 store.2=1";
    let trace = check(history, "the targets of main are [v0-p0 v0-p1 v0-p4 v0-p5]");
    assert!(!trace.contains("LOST"), "{trace}");
}

#[test]
fn a_flip_to_pods_that_are_already_going_does_not_end_a_services_excuse() {
    let history = "catching no-plan router.0=2 whim.0=16 whim.2=17 whim.4=15 whim.6=1 whim.8=3 whim.10=7 whim.12=11 \
                   kill.7=1 pause.5=1";
    check(history, "point main at v1: allow (no-worse)");
}

#[test]
fn with_catching_turned_off_a_release_does_not_rely_on_pods_whose_scale_down_passed_while_they_were_starting() {
    let history = "catching no-plan router.0=2 whim.2=1 whim.4=1 whim.9=4 whim.14=1 pause.1=5 turn-off.0=2 kill.7=2 \
                   watch.19=3 store.1=1";
    let trace = check(history, "delete [v0-p4]: allow");
    assert!(!trace.contains("LOST"), "{trace}");
}

#[test]
fn a_restart_forgets_a_timer_only_routers_bridge_whose_flip_is_older_than_the_window() {
    let history = "catching no-plan router.0=2 whim.0=7 whim.2=13 whim.4=11 whim.9=9 whim.15=2 pause.2=5 pause.3=3 \
                   kill.5=1 data-plane.0=1";
    check(history, "LOST, with an excuse: main still sends requests");

    // The replica that was not restarted has no such excuse.
    let weakened = history.replace("catching", "no-settle-time").replace("kill.5", "kill.3");
    assert_eq!(weakened.parse::<History>().unwrap().outcome(), Err(Failure::CutOff));
}

#[test]
fn a_bridge_is_not_removed_in_favour_of_pods_whose_scale_down_passed_while_they_were_starting() {
    let history = "whole no-plan router.0=2 whim.2=8 whim.9=10 whim.11=11 whim.13=12 whim.15=7 store.3=1";
    let trace = check(history, "the targets of main are [v0-p0 v0-p1 v1-p4 v1-p5]");
    assert!(!trace.contains("LOST"), "{trace}");
}
