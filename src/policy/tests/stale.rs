//! Writes that meet a replica whose watch has stopped.

use super::*;

fn stale(mut shop: Shop) -> Shop {
    shop.stale = Some("a watch is down".into());
    shop
}

#[test]
fn what_would_pass_is_held_and_reserves_nothing() {
    assert!(!stale(Shop::updating(3, Healthy)).scale("v1", 0).is(Hold, EvidenceUnavailable).reserved());
    stale(Shop::ping_pong(50, 50)).reroute(&split(100, 0)).is(Hold, EvidenceUnavailable).says("a watch is down");
}

#[test]
fn a_refusal_and_a_bridge_stand() {
    stale(Shop::deployment()).scale("v1", 0).is(Refuse, LastPods);
    assert!(
        !stale(Shop::blue_green()).flip("active", revision("v2")).is(Action::Bridge, ColdFlip).bridged().is_empty()
    );
}

#[test]
fn it_is_no_catch_since_the_pods_would_not_be_kept() {
    let mut shop = stale(Shop::ping_pong(0, 100).catching());
    shop.scale("v1", 0).is(Hold, EvidenceUnavailable);
    shop.resize("v1", 0);
    shop.delete_pod("v1-0").is(Allow, NoTraffic);
}

#[test]
fn an_override_on_the_workload_covers_its_route() {
    let mut shop = stale(Shop::ping_pong(50, 50));
    let until = shop.now + Duration::from_secs(900);
    shop.edit_rollout_owner("web", |it| it.workload.settings = keys(&format!("allow-until={until}")));
    let verdict = shop.reroute(&split(100, 0)).is(Warn, EvidenceUnavailable).verdict;
    assert!(matches!(verdict.waiver, Some(Waiver::Override { .. })));
}

#[test]
fn a_partial_scale_down_waits_no_longer_than_max_hold() {
    let mut shop = stale(Shop::deployment());
    shop.remove(Kind::Service, "web");
    shop.resize("v1", 5);
    let max_hold = shop.policy.max_hold;
    for to in [4, 2] {
        shop.scale("v1", to).is(Hold, EvidenceUnavailable);
        shop.scale_again("v1", to, max_hold.as_secs()).warns_of(EvidenceUnavailable, Waiver::MaxHold(max_hold));
    }
}

#[test]
fn audit_mode_waits_for_no_check() {
    let mut shop = stale(Shop::deployment());
    shop.policy.mode = Mode::Audit;
    assert_eq!(shop.scale("v1", 2).is(Allow, CapacityRemains).asked, []);
}

#[test]
fn a_caught_pod_stays_in_audit_mode_too() {
    let mut shop = Shop::with_v1_caught();
    shop.policy.mode = Mode::Audit;
    shop.calm_down();
    shop.release_pod("v1-0").is(Allow, NoTraffic);
    stale(shop).release_pod("v1-0").is(Hold, EvidenceUnavailable);
}
