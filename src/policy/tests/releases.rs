//! When a caught pod may go.

use super::*;

#[test]
fn caught_pods_go_a_settle_time_after_their_traffic() {
    let mut shop = Shop::with_v1_caught();
    shop.release_pod("v1-0").is(Hold, TrafficLeaving);
    shop.follow();
    shop.wait(59);
    shop.release_pod("v1-0").is(Hold, TrafficLeaving);
    shop.wait(2);
    assert!(shop.release_pod("v1-0").is(Allow, NoTraffic).confirmed(Kind::Ingress, "web"));
}

/// A Deployment of three, whose old pods are caught and whose new ones are in this state.
fn replaced_by(pods: u32, health: Health) -> Shop {
    let mut shop = Shop::updating(pods, health).catching();
    shop.resize("v1", 0);
    shop.catch("v1", DEPLOYMENT, CatchCause::ScaleDown);
    shop
}

#[test]
fn the_need_must_be_met_with_no_caught_pod() {
    replaced_by(3, Initial).release_pod("v1-0").is(Hold, ReplacementsRegistering);
    replaced_by(2, Healthy).release_pod("v1-0").is(Hold, NoReplacement);
    replaced_by(3, Healthy).release_pod("v1-0").is(Allow, CapacityRemains);
}

#[test]
fn after_max_catch_one_proven_pod_will_do_and_none_will_not() {
    for (health, verdict) in [(Healthy, (Allow, CapacityRemains)), (Unhealthy, (Hold, NoReplacement))] {
        let mut shop = replaced_by(1, health);
        shop.wait(shop.policy.max_catch.as_secs());
        shop.release_pod("v1-0").is(verdict.0, verdict.1);
    }
}

#[test]
fn a_caught_pod_that_serves_no_more_goes() {
    let mut shop = replaced_by(1, Unhealthy);
    shop.crash("v1-0");
    shop.set_health("web", "v1-0", Unhealthy);
    shop.wait(61);
    shop.release_pod("v1-0").is(Allow, NoWorse);
    shop.release_pod("v1-1").is(Hold, NoReplacement);
}

#[test]
fn a_permitted_zero_releases_and_no_other_intent_does() {
    let mut shop = Shop::with_v1_caught();
    shop.declare(&split(50, 50));
    shop.edit_rollout(|rollout| (rollout.basic_canary, rollout.wants_no_canary) = (true, true));
    shop.release_pod("v1-0").is(Hold, NoReplacement);
    shop.calm_down();
    shop.edit_rollout_owner("web", |it| it.workload.replicas = 0);
    shop.release_pod("v1-0").warns_as_intended(Intent::OwnerAtZero);
}

#[test]
fn catching_need_not_be_on_and_audit_mode_releases_nothing_early() {
    let mut shop = Shop::with_v1_caught();
    (shop.policy.catch, shop.policy.mode) = (false, Mode::Audit);
    shop.release_pod("v1-0").is(Hold, TrafficLeaving);
    shop.annotate_namespace("mode=off");
    shop.release_pod("v1-0").is(Allow, ModeOff);
}

#[test]
fn they_go_with_their_owner() {
    let mut shop = Shop::with_v1_caught();
    shop.remove(Kind::Rollout, "web");
    assert!(shop.release_pod("v1-0").is(Allow, Teardown).confirmed(Kind::Rollout, "web"));
}

#[test]
fn pods_that_an_admitted_flip_would_drop_do_not_replace_a_bridged_one() {
    let bridged = |listed: &[&str], selector: &str| {
        let mut shop = replaced_by(3, Healthy);
        shop.build_bridge("web", &listed.iter().map(Name::new).collect::<Vec<_>>(), &labels(selector));
        shop
    };
    let mut shop = bridged(&["v1-0"], "app=other");
    shop.release_pod("v1-0").is(Hold, ReplacementsRegistering);
    shop.release_pod("v1-1").is(Allow, CapacityRemains);
    // The flip was never stored.
    shop.wait(12);
    shop.release_pod("v1-0").is(Allow, CapacityRemains);

    bridged(&["v1-0", "v2-0", "v2-1", "v2-2"], "app=other").release_pod("v1-0").is(Allow, CapacityRemains);
}

#[test]
fn with_catching_off_a_replacement_must_have_been_up_long_enough_for_its_scale_down_to_show() {
    let mut shop = replaced_by(3, Healthy);
    shop.crash("v2");
    shop.edit_pods("v2", |pod| (pod.ready, pod.containers_ready) = (true, true));
    shop.release_pod("v1-0").is(Allow, CapacityRemains);
    shop.policy.catch = false;
    shop.release_pod("v1-0").is(Hold, ReplacementsRegistering);
    shop.wait(5);
    shop.release_pod("v1-0").is(Allow, CapacityRemains);
}

#[test]
fn a_replacement_that_does_not_count_yet_makes_no_permitted_zero() {
    let mut shop = replaced_by(1, Healthy);
    shop.annotate_namespace("allow-zero=true");
    shop.policy.catch = false;
    shop.wait(700);
    shop.release_pod("v1-0").is(Hold, NoReplacement);
    shop.restart(3600);
    shop.release_pod("v1-0").is(Hold, ReplacementsRegistering);
    shop.wait(700);
    shop.build_bridge("web", &["v1-0".into()], &labels("app=other"));
    shop.release_pod("v1-0").is(Hold, ReplacementsRegistering);
}
