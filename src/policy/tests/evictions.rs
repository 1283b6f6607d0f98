//! Evictions, and the DELETEs by which a StatefulSet rolls.

use super::Action::Catch;
use super::*;

/// A Deployment of this many pods, all on a node that is being drained.
fn draining(replicas: u32) -> Shop {
    let mut shop = Shop::deployment().catching();
    shop.edit_deployment("web", |it| it.workload.replicas = replicas);
    shop.resize("v1", replicas);
    (replicas..3).for_each(|index| shop.remove(Kind::Pod, &format!("v1-{index}")));
    shop.edit_pods("v1", |pod| pod.node = Some(Name::from("node").into()));
    set_node(&mut shop, Object::DrainingNode { instance: None });
    shop
}

fn set_node(shop: &mut Shop, object: Object) {
    let at = shop.tick();
    shop.evidence.apply(Fact::Stored { id: ObjectId::new(Kind::Node, "", "node"), object, at, missed: None });
}

fn add_budget(shop: &mut Shop, max_unavailable: u32) {
    let max_unavailable = Some(Amount::Count(max_unavailable));
    let budget = crate::evidence::Budget { selector: Some(Vec::new()), max_unavailable, min_available: None };
    shop.put(Kind::Budget, "web", Object::Budget(budget));
}

#[test]
fn a_backend_may_be_one_pod_short_and_the_next_eviction_waits_for_that_one() {
    let mut shop = draining(3);
    assert!(shop.evict("v1-0").is(Allow, CapacityRemains).reserved());
    shop.evict("v1-1").is(Hold, ReplacementsRegistering);
}

#[test]
fn a_floor_counts() {
    let mut shop = draining(3);
    shop.annotate_namespace("min-healthy=3");
    shop.evict("v1-0").is(Catch, NoReplacement);
}

#[test]
fn an_only_pod_is_caught_and_goes_once_its_replacement_is_proven() {
    let mut shop = draining(1);
    shop.evict("v1-0").is(Catch, NoReplacement);
    shop.catch("v1-0", DEPLOYMENT, CatchCause::Eviction);
    shop.evict("v1-0").is(Hold, ReplacementsRegistering);
    shop.add_revision(DEPLOYMENT, "v2", 1, &labels("app=web"));
    shop.set_health("web", "v2", Initial);
    shop.wait(20);
    shop.release_pod("v1-0").is(Hold, ReplacementsRegistering);
    shop.set_health("web", "v2", Healthy);
    shop.wait(20);
    shop.release_pod("v1-0").is(Allow, CapacityRemains);
    shop.evict("v1-0").is(Allow, CapacityRemains);
}

#[test]
fn an_owner_has_one_pod_caught_at_a_time() {
    let mut shop = draining(3);
    shop.annotate_namespace("min-healthy=3");
    shop.catch("v1-0", DEPLOYMENT, CatchCause::Eviction);
    shop.evict("v1-1").is(Hold, ReplacementsRegistering);
}

#[test]
fn a_catch_needs_a_cause_or_a_proven_caller() {
    let mut shop = draining(1);
    set_node(&mut shop, Object::Node { instance: None });
    shop.policy.proven_callers = true;
    shop.evict("v1-0").is(Catch, NoReplacement);
    shop.wait(31);
    shop.policy.proven_callers = false;
    shop.evict("v1-0").is(Warn, NoReplacement).says("not being drained");
}

#[test]
fn a_pod_that_cannot_be_doubled_goes_with_a_warning() {
    let mut shop = draining(1);
    shop.edit_deployment("web", |it| it.strategy = Strategy::Recreate);
    shop.evict("v1-0").is(Warn, NoReplacement).says("no room for a second pod");

    let mut shop = Shop::ping_pong(100, 0).catching();
    shop.annotate_namespace("min-healthy=4");
    add_budget(&mut shop, 1);
    shop.evict("v1-0").is(Warn, NoReplacement).says("twice");
}

#[test]
fn a_budget_that_permits_nothing_has_the_last_word() {
    let mut shop = draining(1);
    add_budget(&mut shop, 0);
    assert!(shop.evict("v1-0").is(Allow, Reason::Budget).asked.is_empty());
}

#[test]
fn a_denial_ends_with_max_hold_and_a_dry_run_gets_none() {
    let mut shop = draining(1);
    let (max_hold, eviction) = (shop.policy.max_hold, change(Kind::Pod, "v1-0", Write::Evict));
    let preview = Change { dry_run: true, preview: true, ..eviction.clone() };
    assert!(!shop.judge(preview).warns_of(NoReplacement, Waiver::DryRun).reserved());
    let late = Change { denied_since: Some(shop.now - max_hold), ..eviction };
    shop.judge(late).warns_of(NoReplacement, Waiver::MaxHold(max_hold));
}

#[test]
fn with_catching_off_an_eviction_is_not_judged() {
    let mut shop = draining(1);
    shop.policy.catch = false;
    assert!(shop.evict("v1-0").is(Allow, Unguarded).asked.is_empty());
}

#[test]
fn a_stateful_set_deletes_an_old_pod_once_the_one_before_it_is_proven() {
    let mut shop = draining(2);
    let stateful_set = StatefulSet { update_revision: Some("new".into()), first_ordinal: 0, partition: 0 };
    shop.add_owner(Kind::StatefulSet, "v1", 2, Strategy::StatefulSet(stateful_set.into()));
    shop.edit_pods("v1", |pod| pod.stateful_set = pod.replica_set.take());
    shop.edit_pod("v1-1", |pod| pod.labels = labels("app=web,controller-revision-hash=new"));
    shop.set_health("web", "v1-1", Initial);
    shop.wait(20);
    shop.delete_pod("v1-0").is(Hold, ReplacementsRegistering);
    shop.delete_pod("v1-1").is(Allow, NoWorse);
    shop.set_health("web", "v1-1", Healthy);
    shop.wait(20);
    shop.delete_pod("v1-0").is(Allow, CapacityRemains);
}
