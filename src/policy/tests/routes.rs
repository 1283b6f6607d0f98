//! The table for route changes, row by row.

use super::*;

/// Flagger's route, written again with these labels and annotations added.
fn synced(shop: &mut Shop, rules: Vec<Rule>, added_labels: &str, annotations: &str) -> Outcome {
    let mut change = Change { mutating: true, ..shop.rerouting(rules) };
    if let Write::Route(edit) = &mut change.write {
        (edit.labels, edit.annotations) = (labels(added_labels), labels(annotations));
    }
    shop.judge(change)
}

#[test]
fn a_live_canarys_route_is_kept_from_gits_version() {
    let mut shop = Shop::flagger();
    synced(&mut shop, vec![rule("main", &[("web", 1)])], "", "").is(Keep, Overwrite);
    shop.edit_canary("web", |canary| canary.stage = Stage::Leaving);
    assert_eq!(synced(&mut shop, vec![rule("main", &[("web", 1)])], "", "").verdict.action, Allow);
}

#[test]
fn metadata_that_the_canary_does_not_ask_for_is_an_overwrite() {
    let mut shop = Shop::flagger();
    let rules = shop.stored_route().rules;
    synced(&mut shop, rules.clone(), "chart=web-2", "").is(Keep, Overwrite);
    synced(&mut shop, rules.clone(), "", "synced=today").is(Keep, Overwrite);
    let flaggers_own = synced(&mut shop, rules, "team=shop", "helm.toolkit.fluxcd.io/driftDetection=disabled");
    assert_eq!(flaggers_own.verdict.action, Allow);
}

#[test]
fn flaggers_own_steps_go_through() {
    Shop::flagger().reroute(&[("web-primary", 90), ("web-canary", 10)]).is(Allow, CapacityRemains);
}

#[test]
fn an_edit_that_raises_no_share_is_no_worse() {
    let mut shop = Shop::ping_pong(50, 50);
    shop.crash("v2");
    assert!(shop.reroute(&split(1, 1)).is(Allow, NoWorse).asked.is_empty());
}

#[test]
fn traffic_may_leave_a_backend_that_serves_nobody() {
    let mut shop = Shop::ping_pong(100, 0);
    shop.crash("v");
    shop.set_health("ping", "v1", Unhealthy);
    shop.read_all(Aspect::Health);
    shop.reroute(&split(0, 100)).is(Allow, NoWorse);
}

#[test]
fn one_proven_pod_lets_a_backend_gain() {
    let mut shop = Shop::ping_pong(100, 0);
    shop.set_health("pong", "v2", Initial);
    shop.set_health("pong", "v2-0", Healthy);
    shop.reroute(&split(0, 100)).is(Allow, CapacityRemains);
}

#[test]
fn a_backend_that_the_guard_cannot_see_into_may_gain() {
    let mut shop = Shop::ping_pong(100, 0);
    shop.add_service("selectorless", Labels::default());
    shop.reroute(&[("selectorless", 1)]).is(Allow, CapacityRemains);
    let destinations = Rule::split(vec![(Upstream::Group("elsewhere".into()), 1)]);
    shop.judge(shop.rerouting(vec![Rule { destinations, ..rule("main", &[]) }])).is(Allow, CapacityRemains);
}

#[test]
fn maintenance_behind_a_fixed_response_goes_through_and_back() {
    let mut shop = Shop::deployment();
    shop.reroute(&[]).is(Allow, NoWorse);
    shop.declare(&[]);
    shop.calm_down();
    shop.scale("v1", 0).is(Allow, NoTraffic);
    shop.reroute(&[("web", 1)]).is(Allow, NoWorse);
}

#[test]
fn pods_that_are_merely_bridged_do_not_attract_traffic() {
    let mut shop = Shop::ping_pong(50, 50);
    shop.flip("pong", revision("v3")).is(Action::Bridge, ColdFlip);
    shop.select("pong", revision("v3"));
    shop.reroute(&split(0, 100)).is(Refuse, EmptyBackend);
    shop.reroute(&split(100, 0)).is(Allow, CapacityRemains);
}

#[test]
fn a_group_that_only_this_write_creates_or_checks_gets_a_warning() {
    let mut unchecked = Shop::blue_green();
    unchecked.set_health("preview", "v2", Health::Unused);
    let mut uncreated = Shop::blue_green();
    uncreated.remove(Kind::Binding, "preview");
    for mut shop in [unchecked, uncreated] {
        shop.reroute(&[("active", 50), ("preview", 50)]).is(Warn, NoTargetGroup);
    }
}

#[test]
fn weight_waits_for_pods_that_are_registering() {
    let mut shop = Shop::ping_pong(100, 0);
    shop.set_health("pong", "v2", Initial);
    shop.reroute(&split(90, 10)).is(Hold, ReplacementsRegistering);
}

#[test]
fn health_from_before_a_flip_does_not_speak_for_the_new_pods() {
    let mut shop = Shop::ping_pong(0, 100);
    shop.read_all(Aspect::Health);
    shop.select("ping", revision("v2"));
    shop.reroute(&split(100, 0)).is(Hold, ReplacementsRegistering);
}

#[test]
fn a_backend_with_no_pod_to_stay_is_refused() {
    let spoilers: [fn(&mut Shop); 4] = [
        |shop| shop.crash("v2"),
        |shop| shop.select("pong", revision("v3")),
        |shop| shop.edit_replica_set("v2", |it| it.workload.replicas = 0),
        |shop| shop.edit_pods("v2", |pod| pod.terminating = true),
    ];
    for router in [Kind::Ingress, Kind::VirtualService, Kind::HttpRoute] {
        for spoil in spoilers {
            let mut shop = Shop::ping_pong_on(router, 100, 0);
            spoil(&mut shop);
            shop.reroute(&split(90, 10)).is(Refuse, EmptyBackend);
        }
    }
}

#[test]
fn a_service_that_does_not_exist_is_refused() {
    Shop::deployment().reroute(&[("typo", 1)]).is(Refuse, EmptyBackend);
}

#[test]
fn unhealthy_pods_may_gain_only_from_unhealthy_ones() {
    let mut shop = Shop::ping_pong(100, 0);
    shop.set_health("pong", "v2", Unhealthy);
    shop.reroute(&split(0, 100)).is(Refuse, EmptyBackend).says("fail the load balancer's health check");
    shop.set_health("ping", "v1", Unhealthy);
    shop.wait(16);
    shop.reroute(&split(0, 100)).is(Allow, CapacityRemains);
}

#[test]
fn pods_that_were_registering_at_the_last_reading_are_not_taken_to_be_failing() {
    let mut shop = Shop::ping_pong(100, 0);
    shop.set_health("ping", "v1", Initial);
    shop.set_health("pong", "v2", Unhealthy);
    shop.read_all(Aspect::Health);
    shop.set_health("ping", "v1", Healthy);
    shop.reroute(&split(0, 100)).is(Refuse, EmptyBackend);
}

#[test]
fn with_aws_unreadable_readiness_decides_unless_the_selector_just_changed() {
    let mut shop = Shop::ping_pong(0, 100);
    shop.aws_down = true;
    shop.reroute(&split(100, 0)).is(Allow, CapacityRemains);
    shop.select("ping", revision("v2"));
    shop.wait(59);
    shop.reroute(&split(100, 0)).is(Hold, EvidenceUnavailable);
    shop.wait(2);
    shop.reroute(&split(100, 0)).is(Allow, CapacityRemains);
}

#[test]
fn an_action_that_does_not_parse_gets_a_warning() {
    let mut shop = Shop::ping_pong(50, 50);
    let broken = Rule { unparsable: Some("not JSON".into()), ..rule("main", &[]) };
    shop.judge(shop.rerouting(vec![broken])).is(Warn, Unparsable).says("not JSON");
}

#[test]
fn correcting_an_action_is_judged_like_any_other_move() {
    let mut shop = Shop::ping_pong(100, 0);
    shop.crash("v2");
    shop.declare_rules(vec![Rule { unparsable: Some("not JSON".into()), ..rule("main", &[]) }]);
    shop.reroute(&split(0, 100)).is(Refuse, EmptyBackend);
    shop.reroute(&split(100, 0)).is(Allow, CapacityRemains);
}
