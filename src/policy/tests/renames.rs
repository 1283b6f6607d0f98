//! A chart that has its version in a selector: the bridge that follows the old one, and a renamed Deployment.

use super::Action::Catch;
use super::*;

const NEXT: (Kind, &str) = (Kind::Deployment, "next");

fn state(shop: &mut Shop) -> BridgeState {
    shop.read_all(Aspect::Health);
    judge_bridge(&id(Kind::Service, "web"), &shop.evidence, false, shop.now)
}

/// Service `web` now selects `app=next`, which no pod has.
fn flipped() -> Shop {
    let mut shop = Shop::deployment().catching();
    let flip = shop.flipping("web", labels("app=next"));
    let follows = shop.policy.follows(&flip, &shop.evidence, shop.now).expect("the bridge follows nothing");
    assert_eq!(follows, Follows { selector: labels("app=web"), need: 3 });
    shop.judge(flip).is(Action::Bridge, EmptySelector).says("app=next");
    let Object::Bridge(slice) = shop.objects[&id(Kind::EndpointSlice, "web")].clone() else { panic!("no bridge") };
    shop.put(Kind::EndpointSlice, "web", Object::FollowingBridge(slice, follows));
    shop.select("web", labels("app=next"));
    shop
}

fn add_next(shop: &mut Shop) {
    shop.add_owner(NEXT.0, NEXT.1, 3, rolling(0));
    shop.edit_deployment(NEXT.1, |it| it.template_labels = labels("app=next"));
}

#[test]
fn an_empty_selector_is_refused_unless_both_catching_and_bridges_are_on() {
    Shop::deployment().flip("web", labels("app=next")).is(Refuse, EmptySelector).says("With catching on");
    let mut shop = Shop::deployment().catching();
    shop.policy.bridges = false;
    shop.flip("web", labels("app=next")).is(Refuse, EmptySelector);
}

#[test]
fn the_bridge_stands_until_the_need_is_met() {
    let mut shop = flipped();
    shop.wait(3600);
    assert!(matches!(state(&mut shop), BridgeState::Needed { trouble: Some(_), .. }));
    add_next(&mut shop);
    shop.add_revision(NEXT, "v2", 2, &labels("app=next"));
    shop.set_health("web", "v2", Healthy);
    assert_ne!(state(&mut shop), BridgeState::Finished);
    shop.add_revision(NEXT, "v3", 1, &labels("app=next"));
    shop.set_health("web", "v3", Healthy);
    assert_eq!(state(&mut shop), BridgeState::Finished);
}

#[test]
fn the_bridge_takes_in_new_pods_of_the_old_selector() {
    let mut shop = flipped();
    assert!(newcomers(&id(Kind::Service, "web"), &shop.evidence).is_none());
    shop.edit_service("web", |it| it.ipv4 = true);
    shop.add_revision(DEPLOYMENT, "again", 1, &labels("app=web"));
    let (_, pods) = newcomers(&id(Kind::Service, "web"), &shop.evidence).expect("it follows no pod");
    assert_eq!(pods.iter().map(|pod| pod.name.to_name()).collect::<Vec<_>>(), ["again-0"]);
}

#[test]
fn bridged_pods_are_caught_under_the_new_deployment_and_without_one_their_owner_stays() {
    let mut shop = flipped();
    shop.delete(Kind::Deployment, "web").is(Refuse, RoutedDelete).says("picks no other workload");
    add_next(&mut shop);
    shop.delete(Kind::Deployment, "web").is(Catch, RoutedDelete);
    let deletion = change(Kind::Deployment, "web", Write::Delete);
    let catches = shop.policy.catches(&deletion, RoutedDelete, &shop.evidence, shop.now);
    assert_eq!(catches.iter().map(|it| it.owner.name.as_str()).collect::<Vec<_>>(), ["next"; 3]);
}
