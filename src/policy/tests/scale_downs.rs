//! The scale-down table, row by row, and the pods that it counts.

use super::*;

#[test]
fn pods_that_no_traffic_can_reach_may_go() {
    Shop::ping_pong(0, 100).scale("v1", 0).is(Allow, NoTraffic);
}

#[test]
fn pods_behind_no_backend_are_not_guarded() {
    let mut shop = Shop::deployment();
    shop.add_owner(Kind::Deployment, "worker", 2, rolling(0));
    shop.add_revision((Kind::Deployment, "worker"), "jobs", 2, &labels("app=worker"));
    assert!(shop.scale("jobs", 0).is(Allow, Unguarded).asked.is_empty());
}

#[test]
fn deselected_pods_stay_until_they_have_drained_for_a_settle_time() {
    let mut shop = Shop::blue_green();
    shop.select("active", revision("v2"));
    shop.set_health("active", "v2", Healthy);
    shop.wait(500);
    shop.scale("v1", 0).is(Hold, StillRegistered);
    shop.set_health("active", "v1", Draining);
    shop.read_all(Aspect::Health);
    shop.wait(59);
    shop.scale("v1", 0).is(Hold, StillRegistered);
    shop.wait(2);
    assert_eq!(shop.scale("v1", 0).verdict.action, Allow);
}

#[test]
fn the_address_that_a_dual_stack_pod_never_registers_does_not_keep_it() {
    let mut shop = Shop::blue_green();
    shop.edit_pods("v1", |pod| pod.ips[1] = pod.ips[0].map(|ip| format!("64:ff9b::{ip}").parse().unwrap()));
    shop.select("active", revision("v2"));
    shop.set_health("active", "v2", Healthy);
    shop.set_health("active", "v1", Draining);
    shop.targets.get_mut("active").unwrap().retain(|ip, _| ip.is_ipv4());
    shop.scale("v1", 0).is(Hold, StillRegistered);
    shop.wait(61);
    assert_eq!(shop.scale("v1", 0).verdict.action, Allow);
}

#[test]
fn pods_that_vanish_from_the_group_between_readings_linger_too() {
    let mut shop = Shop::blue_green();
    shop.select("active", revision("v2"));
    shop.targets.insert("active".into(), [].into());
    shop.set_health("active", "v2", Healthy);
    shop.scale("v1", 0).is(Hold, StillRegistered);
}

#[test]
fn a_restart_does_not_hide_pods_that_are_still_registered() {
    for flipped_secs_ago in [10, 5000] {
        let mut shop = Shop::blue_green();
        shop.select("active", revision("v2"));
        shop.restart(flipped_secs_ago);
        shop.scale("v1", 0).is(Hold, StillRegistered);
    }
}

#[test]
fn pods_that_left_a_timer_only_backend_linger_for_a_settle_time() {
    let mut flipped = Shop::blue_green_on(Kind::HttpRoute);
    flipped.select("active", revision("v2"));
    let mut redefined = Shop::subsets(100, 0);
    redefined.define_subsets("v2", "v2");
    for mut shop in [flipped, redefined] {
        shop.wait(59);
        shop.scale("v1", 0).is(Hold, StillRegistered);
        shop.wait(2);
        assert_eq!(shop.scale("v1", 0).verdict.action, Allow);
    }
}

#[test]
fn lingering_pods_may_follow_their_owner_down() {
    let mut shop = Shop::bridging();
    shop.edit_rollout_owner("web", |owner| owner.workload.replicas = 3);
    shop.set_health("active", "v2", Healthy);
    shop.scale("v1", 2).is(Hold, StillRegistered);
    shop.scale("v1", 3).is(Allow, CapacityRemains);
}

#[test]
fn crash_looping_pods_may_go_even_with_aws_unreadable() {
    for aws_down in [false, true] {
        let mut shop = Shop::deployment();
        shop.crash("v1");
        shop.set_health("web", "v1", Unhealthy);
        shop.read_all(Aspect::Health);
        shop.wait(20);
        shop.aws_down = aws_down;
        shop.scale("v1", 0).is(Allow, NoWorse);
    }
}

#[test]
fn an_unready_pod_that_the_load_balancer_uses_may_serve() {
    let mut shop = Shop::deployment();
    shop.edit_pods("v1", |pod| pod.ready = false);
    shop.scale("v1", 0).is(Refuse, LastPods);
}

#[test]
fn unready_pods_are_taken_to_go_first() {
    let mut shop = Shop::leaving_ping();
    for pod in ["v1-0", "v1-2", "v1-3"] {
        shop.crash(pod);
        shop.set_health("ping", pod, Unhealthy);
    }
    shop.read_all(Aspect::Health);
    shop.scale("v1", 1).is(Allow, NoWorse);
}

#[test]
fn of_the_ready_pods_the_healthy_ones_are_taken_to_go_first() {
    let mut shop = Shop::ping_pong(75, 25);
    shop.declare(&split(0, 100));
    shop.set_health("ping", "v1-0", Unhealthy);
    shop.scale("v1", 3).is(Hold, TrafficLeaving);
}

#[test]
fn while_traffic_is_leaving_the_need_is_kept() {
    let mut shop = Shop::leaving_ping();
    shop.scale("v1", 0).is(Hold, TrafficLeaving);
    shop.scale("v1", 1).is(Hold, TrafficLeaving);
    shop.scale("v1", 2).is(Allow, CapacityRemains);
}

#[test]
fn the_need_rounds_up() {
    let mut shop = Shop::ping_pong(51, 49);
    shop.declare(&split(25, 75));
    shop.scale("v1", 2).is(Hold, TrafficLeaving);
    shop.scale("v1", 3).is(Allow, CapacityRemains);
}

#[test]
fn at_a_steady_share_one_proven_pod_is_enough() {
    Shop::ping_pong(50, 50).scale("v1", 1).is(Allow, CapacityRemains);
}

#[test]
fn old_pods_wait_for_replacements_that_are_registering() {
    let mut shop = Shop::updating(1, Initial);
    shop.scale("v1", 2).is(Hold, ReplacementsRegistering);
    shop.set_health("web", "v2", Healthy);
    shop.wait(3);
    shop.scale("v1", 2).is(Allow, CapacityRemains);
}

#[test]
fn a_pod_whose_target_is_absent_is_registering() {
    let mut shop = Shop::deployment();
    shop.add_revision(DEPLOYMENT, "v2", 3, &labels("app=web"));
    shop.scale("v1", 0).is(Hold, ReplacementsRegistering);
}

#[test]
fn max_unavailable_gives_room_but_never_the_last_pod() {
    let mut shop = Shop::updating(1, Initial);
    shop.edit_deployment("web", |owner| owner.strategy = rolling(1));
    shop.scale("v1", 2).is(Allow, CapacityRemains);
    shop.scale("v1", 1).is(Hold, ReplacementsRegistering);
    shop.edit_deployment("web", |owner| owner.strategy = rolling(3));
    shop.scale("v1", 0).is(Hold, ReplacementsRegistering);
}

#[test]
fn min_healthy_is_a_count_or_a_part_of_the_need() {
    for floor in ["min-healthy=2", "min-healthy=50%"] {
        let mut shop = Shop::deployment();
        shop.annotate_namespace(floor);
        shop.scale("v1", 2).is(Allow, CapacityRemains);
        shop.scale_again("v1", 1, 1000).is(Refuse, BelowFloor);
    }
}

#[test]
fn a_floor_that_registering_pods_will_meet_is_a_hold() {
    let mut shop = Shop::updating(1, Initial);
    shop.edit_deployment("web", |owner| {
        (owner.strategy, owner.workload.settings) = (rolling(2), keys("min-healthy=2"))
    });
    shop.scale("v1", 1).is(Hold, ReplacementsRegistering);
}

#[test]
fn healthy_replacements_let_the_last_old_pods_go() {
    Shop::updating(1, Healthy).scale("v1", 0).is(Allow, CapacityRemains);
}

#[test]
fn a_pod_that_is_going_or_failing_is_not_proven() {
    let spoilers: [fn(&mut Shop); 6] = [
        |shop| shop.edit_pods("other", |pod| pod.terminating = true),
        |shop| shop.crash("other"),
        |shop| shop.set_health("web", "other", Unhealthy),
        |shop| shop.edit_replica_set("other", |it| it.workload.replicas = 0),
        |shop| shop.edit_deployment("api", |it| it.workload.replicas = 0),
        |shop| shop.edit_deployment("api", |it| it.workload.deleting = true),
    ];
    for spoil in spoilers {
        let mut shop = Shop::deployment();
        shop.add_owner(Kind::Deployment, "api", 1, rolling(0));
        shop.add_revision((Kind::Deployment, "api"), "other", 1, &labels("app=web"));
        shop.set_health("web", "other", Healthy);
        shop.scale("v1", 0).is(Allow, CapacityRemains);
        spoil(&mut shop);
        shop.wait(31);
        shop.scale("v1", 0).is(Refuse, LastPods);
    }
}

#[test]
fn where_the_group_fails_open_unhealthy_pods_count() {
    let mut shop = Shop::updating(3, Unhealthy);
    shop.set_health("web", "v1", Unhealthy);
    shop.scale("v1", 0).is(Allow, CapacityRemains);
}

#[test]
fn instance_targets_are_judged_on_readiness() {
    let mut shop = Shop::updating(1, Initial);
    shop.edit_binding("web", |binding| binding.ip_targets = Some(false));
    assert!(!shop.scale("v1", 0).is(Allow, CapacityRemains).called_aws());
}

#[test]
fn the_last_pods_of_a_routed_backend_are_refused() {
    let mut shop = Shop::deployment();
    shop.scale_again("v1", 0, 5000).is(Refuse, LastPods);
    shop.delete(Kind::ReplicaSet, "v1").is(Refuse, LastPods);
    shop.judge(shop.scaling(Kind::Deployment, "web", 0)).is(Refuse, LastPods);
}

#[test]
fn a_subset_is_not_saved_by_the_other_pods_of_its_service() {
    Shop::subsets(90, 10).scale("v2", 0).is(Refuse, LastPods);
}

#[test]
fn allow_zero_on_the_owner_makes_emptying_intended() {
    let mut shop = Shop::deployment();
    shop.edit_deployment("web", |owner| owner.workload.settings = keys("allow-zero=true"));
    shop.judge(shop.scaling(Kind::Deployment, "web", 0)).warns_as_intended(Intent::AllowZero);
}

#[test]
fn keda_may_scale_to_zero_and_the_replica_set_may_follow() {
    for aws_down in [false, true] {
        let mut shop = Shop::deployment();
        shop.aws_down = aws_down;
        let by_keda = Change { user: KEDA.into(), ..shop.scaling(Kind::Deployment, "web", 0) };
        shop.judge(by_keda).warns_as_intended(Intent::TrustedCaller);
        shop.edit_deployment("web", |owner| owner.workload.replicas = 0);
        shop.scale("v1", 0).warns_as_intended(Intent::OwnerAtZero);
    }
}

#[test]
fn an_initializing_canary_may_empty_its_target() {
    let mut shop = Shop::flagger();
    shop.declare(&[("web-primary", 50), ("web-canary", 50)]);
    shop.wait(61);
    shop.judge(shop.scaling(Kind::Deployment, "web", 0)).is(Refuse, LastPods);
    shop.edit_canary("web", |canary| canary.stage = Stage::Initializing);
    shop.judge(shop.scaling(Kind::Deployment, "web", 0)).warns_as_intended(Intent::CanaryInitializing);
}

#[test]
fn a_strategy_that_permits_the_gap_excuses_only_old_revisions() {
    for strategy in [Strategy::Recreate, rolling(3)] {
        let mut shop = Shop::deployment();
        shop.edit_deployment("web", |owner| owner.strategy = strategy);
        shop.scale("v1", 0).is(Refuse, LastPods);
        shop.edit_deployment("web", |owner| owner.workload.template_digest = 2);
        shop.scale("v1", 0).warns_as_intended(Intent::Strategy);
    }
}

#[test]
fn a_canary_without_a_router_may_empty_its_old_revision() {
    let mut shop = Shop::ping_pong(50, 50);
    shop.edit_rollout(|rollout| rollout.basic_canary = true);
    shop.scale("v1", 0).warns_as_intended(Intent::Strategy);
}

#[test]
fn a_step_without_canary_pods_excuses_only_the_canary() {
    let mut shop = Shop::ping_pong(50, 50);
    shop.edit_rollout(|rollout| rollout.wants_no_canary = true);
    shop.scale("v2", 0).warns_as_intended(Intent::NoCanaryPods);
    shop.scale("v1", 0).is(Refuse, LastPods);
}

#[test]
fn intent_does_not_cut_short_the_wait_for_traffic_to_leave() {
    let mut shop = Shop::leaving_ping();
    shop.annotate_namespace("allow-zero=true");
    shop.scale("v1", 0).is(Hold, TrafficLeaving);
}

#[test]
fn a_partial_hold_lapses_and_one_on_the_last_pods_does_not() {
    let mut shop = Shop::leaving_ping();
    shop.scale_again("v1", 1, 179).is(Hold, TrafficLeaving);
    shop.scale_again("v1", 1, 180).warns_of(TrafficLeaving, Waiver::MaxHold(Duration::from_secs(180)));
    shop.scale_again("v1", 0, 100_000).is(Hold, TrafficLeaving);
}

#[test]
fn an_abort_is_held_only_at_the_last_pods() {
    let mut shop = Shop::ping_pong(50, 50);
    shop.edit_rollout(|rollout| rollout.aborted = true);
    shop.declare(&split(100, 0));
    shop.scale("v2", 1).warns_of(TrafficLeaving, Waiver::Abort);
    shop.scale("v2", 0).is(Hold, TrafficLeaving);
}

#[test]
fn strict_refuses_any_serving_pod_until_the_traffic_has_gone() {
    let mut shop = Shop::ping_pong(0, 100);
    shop.annotate_namespace("strict=true");
    shop.scale_again("v2", 3, 1000).is(Refuse, Strict);
    shop.scale("v1", 0).is(Allow, NoTraffic);
}

#[test]
fn a_test_entrance_only_warns_but_a_header_route_counts() {
    for (name, action) in [("peek", Warn), ("header", Refuse)] {
        let mut shop = Shop::ping_pong(100, 0);
        shop.declare_rules(vec![rule("main", &split(100, 0)), rule(name, &[("pong", 1)])]);
        shop.calm_down();
        shop.scale("v2", 0).is(action, LastPods);
    }
}

#[test]
fn the_gravest_verdict_among_the_rules_wins() {
    let mut shop = Shop::ping_pong(50, 50);
    shop.declare_rules(vec![rule("main", &split(50, 50)), rule("admin", &split(10, 90))]);
    shop.calm_down();
    shop.declare_rules(vec![rule("main", &split(0, 100)), rule("admin", &split(10, 90))]);
    shop.scale("v1", 0).is(Refuse, LastPods);
}
