//! When a bridge must stand, and when it has done its work.

use super::*;

impl Shop {
    fn bridge_on(&mut self, service: &str) -> BridgeState {
        self.read_all(Aspect::Rules);
        self.read_all(Aspect::Health);
        judge_bridge(&id(Kind::Service, service), &self.evidence, false, self.now)
    }

    fn bridge_stands(&mut self) -> bool {
        self.bridge_on("active") != BridgeState::Finished
    }

    fn bridge_trouble(&mut self) -> Option<Trouble> {
        let BridgeState::Needed { trouble, .. } = self.bridge_on("active") else { panic!("the bridge is finished") };
        trouble
    }
}

#[test]
fn it_stands_until_one_new_pod_is_healthy_and_none_is_registering() {
    let mut shop = Shop::bridging();
    assert!(shop.bridge_stands());
    shop.set_health("active", "v2-0", Healthy);
    assert!(shop.bridge_stands());
    shop.set_health("active", "v2", Unhealthy);
    assert!(shop.bridge_stands());
    shop.set_health("active", "v2-0", Healthy);
    assert!(!shop.bridge_stands());
}

#[test]
fn it_stands_while_aws_is_unreadable_and_through_a_restart() {
    let mut shop = Shop::bridging();
    shop.restart(1);
    assert!(shop.bridge_stands());
    shop.set_health("active", "v2", Healthy);
    shop.aws_down = true;
    shop.wait(5000);
    assert!(shop.bridge_stands());
    shop.aws_down = false;
    assert!(!shop.bridge_stands());
}

#[test]
fn it_goes_when_no_traffic_can_come() {
    let mut shop = Shop::ping_pong(50, 50);
    shop.flip("pong", revision("v3")).is(Action::Bridge, ColdFlip);
    shop.select("pong", revision("v3"));
    shop.declare(&split(100, 0));
    shop.follow();
    shop.wait(59);
    assert_ne!(shop.bridge_on("pong"), BridgeState::Finished);
    shop.wait(2);
    assert_eq!(shop.bridge_on("pong"), BridgeState::Finished);
}

#[test]
fn it_goes_if_the_flip_is_not_stored() {
    let mut shop = Shop::blue_green();
    shop.flip("active", revision("v2")).is(Action::Bridge, ColdFlip);
    shop.wait(2);
    assert!(shop.bridge_stands());
    shop.wait(20);
    assert!(!shop.bridge_stands());
}

#[test]
fn it_goes_with_its_pods_or_its_service() {
    let endings: [fn(&mut Shop); 2] =
        [|shop| shop.edit_pods("v1", |pod| pod.terminating = true), |shop| shop.remove(Kind::Service, "active")];
    for end in endings {
        let mut shop = Shop::bridging();
        end(&mut shop);
        assert!(!shop.bridge_stands());
    }
}

#[test]
fn bridged_pods_are_held_until_a_settle_time_after_they_drain() {
    let mut shop = Shop::bridging();
    shop.wait(1000);
    shop.scale("v1", 0).is(Hold, StillRegistered).says("a bridge keeps serving");
    shop.set_health("active", "v2", Healthy);
    shop.remove(Kind::EndpointSlice, "active");
    shop.scale("v1", 0).is(Hold, StillRegistered);
    shop.set_health("active", "v1", Draining);
    shop.read_all(Aspect::Health);
    shop.wait(61);
    assert_eq!(shop.scale("v1", 0).verdict.action, Allow);
}

#[test]
fn a_rollback_onto_bridged_pods_renews_the_bridge() {
    let mut shop = Shop::bridging();
    let outcome = shop.flip("active", revision("v1")).is(Allow, CapacityRemains);
    assert!(outcome.bridged().contains(&"v1-0"));
}

#[test]
fn a_second_flip_keeps_the_pods_that_the_first_bridged() {
    let mut shop = Shop::bridging();
    let outcome = shop.flip("active", revision("v3")).is(Action::Bridge, ColdFlip);
    assert!(outcome.bridged().contains(&"v1-0") && outcome.bridged().contains(&"v2-0"));
}

#[test]
fn new_pods_that_fail_or_take_long_are_reported() {
    let mut shop = Shop::bridging();
    assert_eq!(shop.bridge_trouble(), None);
    shop.wait(61);
    assert!(matches!(shop.bridge_trouble(), Some(Trouble::Waiting { registering: 4, unhealthy: 0, .. })));
    shop.set_health("active", "v2", Unhealthy);
    assert!(matches!(shop.bridge_trouble(), Some(Trouble::Waiting { registering: 0, unhealthy: 4, .. })));
}

#[test]
fn a_controller_that_ignores_the_slice_is_reported() {
    let mut shop = Shop::bridging();
    shop.set_health("active", "v1", Draining);
    let message = shop.bridge_trouble().unwrap().message(&id(Kind::Service, "active"));
    assert!(message.contains("ignoring EndpointSlices"), "{message}");
}

#[test]
fn a_rollback_does_not_trust_targets_whose_deregistration_may_be_in_flight() {
    let mut shop = Shop::bridging();
    shop.set_health("active", "v2", Healthy);
    assert!(!shop.bridge_stands());
    shop.remove(Kind::EndpointSlice, "active");
    shop.flip("active", revision("v1")).is(Action::Bridge, ColdFlip);
    shop.select("active", revision("v1"));
    shop.wait(5);
    assert!(shop.bridge_stands(), "the first bridge's removal has yet to reach the target group");
    for health in [Draining, Initial] {
        shop.set_health("active", "v1", health);
        assert!(shop.bridge_stands());
    }
    shop.set_health("active", "v1", Healthy);
    assert!(!shop.bridge_stands());
}

#[test]
fn a_bridge_that_is_seen_to_go_after_a_rollback_may_have_gone_before_it() {
    let mut shop = Shop::bridging();
    let listed: Vec<_> = shop.pods("v2").iter().map(|pod| pod.name.to_name()).collect();
    shop.set_health("active", "v2", Healthy);
    shop.select("active", revision("v1"));
    shop.remove(Kind::EndpointSlice, "active");
    shop.build_bridge("active", &listed, &revision("v1"));
    assert!(shop.bridge_stands(), "the first bridge's removal may have yet to reach the target group");
}

#[test]
fn a_rollback_from_pods_that_never_served_renews_the_bridge_and_keeps_its_pods_proven() {
    let mut shop = Shop::blue_green();
    shop.flip("active", revision("v3")).is(Action::Bridge, ColdFlip);
    shop.select("active", revision("v3"));
    shop.wait(30);
    assert!(shop.flip("active", revision("v1")).is(Allow, NoWorse).bridged().contains(&"v1-0"));
    shop.select("active", revision("v1"));
    assert!(!shop.bridge_stands());
    shop.remove(Kind::EndpointSlice, "active");
    shop.read_all(Aspect::Health);
    assert_eq!(shop.scale("v1", 1).verdict.action, Allow);
}

/// `v2` was picked and dropped again, and no reading has shown it in the group.
fn rolled_back_before_any_registration() -> Shop {
    let mut shop = Shop::blue_green();
    shop.select("active", revision("v2"));
    shop.wait(1);
    shop.select("active", revision("v1"));
    shop.read_all(Aspect::Health);
    shop
}

#[test]
fn pods_that_left_before_they_were_seen_registered_wait_out_the_stale_write_window() {
    let mut shop = rolled_back_before_any_registration();
    shop.wait(599);
    shop.scale("v2", 0).is(Hold, StillRegistered).says("a late write may still register them");
    shop.wait(20);
    shop.scale("v2", 0).is(Hold, StillRegistered);
    shop.wait(61);
    assert_eq!(shop.scale("v2", 0).verdict.action, Allow);
}

#[test]
fn pods_that_were_seen_to_come_and_go_wait_only_a_settle_time() {
    let mut shop = rolled_back_before_any_registration();
    shop.set_health("active", "v2", Draining);
    shop.read_all(Aspect::Health);
    shop.wait(61);
    assert_eq!(shop.scale("v2", 0).verdict.action, Allow);
}

#[test]
fn the_pods_that_end_a_bridge_cannot_lean_on_it() {
    let mut shop = Shop::bridging();
    shop.set_health("active", "v2", Unhealthy);
    assert!(shop.scale("v2", 0).reserved(), "pods that cannot serve may go");
    shop.wait(31);
    shop.set_health("active", "v2", Healthy);
    shop.scale("v2", 0).is(Refuse, LastPods);
}

#[test]
fn after_a_flip_the_api_server_is_asked_for_a_bridge_that_the_cache_lacks() {
    let asks = |outcome: Outcome| outcome.asked.contains(&Need::ConfirmBridge(id(Kind::Service, "active")));
    let mut shop = Shop::blue_green_on(Kind::VirtualService);
    assert!(!asks(shop.scale("v1", 0)));
    shop.select("active", revision("v2"));
    shop.wait(61);
    assert!(asks(shop.scale("v1", 0).is(Allow, Unguarded)));
    shop.select("active", revision("v3"));
    assert!(asks(shop.reroute(&[("preview", 100)]).is(Allow, NoWorse)));
}

#[test]
fn pods_that_may_have_been_bridged_go_only_on_a_fresh_reading() {
    let lapses: [fn(&mut Shop); 2] = [|shop| shop.restart(5000), |shop| shop.wait(100)];
    for lapse in lapses {
        let mut shop = Shop::bridging();
        shop.remove(Kind::EndpointSlice, "active");
        shop.set_health("active", "v2", Healthy);
        shop.set_health("active", "v1", Draining);
        shop.read_all(Aspect::Health);
        lapse(&mut shop);
        shop.aws_down = true;
        shop.scale("v1", 0).is(Hold, EvidenceUnavailable);
        shop.aws_down = false;
        shop.read_all(Aspect::Health);
        shop.wait(61);
        assert_eq!(shop.scale("v1", 0).verdict.action, Allow);
    }
}

#[test]
fn a_scale_down_waits_while_an_admitted_flip_would_drop_all_but_a_bridged_pod() {
    let mut shop = Shop::deployment();
    shop.build_bridge("web", &["v1-0".into()], &labels("app=other"));
    shop.scale("v1", 2).is(Hold, ReplacementsRegistering);
    shop.wait(12);
    shop.scale("v1", 2).is(Allow, CapacityRemains);

    // The replica that built this one had its clock an hour ahead.
    let now = shop.now;
    shop.now = now + Duration::from_secs(3600);
    shop.build_bridge("web", &["v1-0".into()], &labels("app=other"));
    shop.now = now;
    shop.scale("v1", 2).is(Allow, CapacityRemains);
}
