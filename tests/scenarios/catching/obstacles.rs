//! Whatever stands in the way of a catch or a release must cost no request, and stop no release.

use testbed::argo::Rollout;
use testbed::elb::{Fault, Health};
use testbed::{Json, Kind, Testbed, With, cases, eventually, json, kind, pause, until_admitted};

use super::{Lagging, POLICY, POLICY_BINDING, launcher};
use crate::routing::cases::outlast_the_settle_time;

#[tokio::test]
async fn quotas_policies_and_numbers_stop_no_release() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).catching().start().await;
    cases!(&bed => a_quota_with_room_for_the_surge, another_policy_rejects_the_patch, many_pods).await;
}

/// A basic canary of four, with a quota of replicas plus `maxSurge`. The caught pods fill the room that their
/// replacements need, though the backend is no shorter without them than `maxUnavailable` permits.
async fn a_quota_with_room_for_the_surge(bed: &Testbed) {
    const QUOTA: Kind = Kind::new("v1", "ResourceQuota");
    let web = Rollout::create(bed, "web", 4, json!({"canary": {"maxSurge": 1, "maxUnavailable": 1}})).await;
    web.add_revision("v1", 4).await;
    let group = bed.expose("web").await;
    bed.elb.wait_for_healthy(&group, 4).await;
    bed.elb.stall_checks(&group);
    web.add_revision("v2", 1).await;
    eventually("v2 registers", async || bed.elb.count(&group, Health::Initial) == 1).await;
    // The testbed runs no quota controller.
    let five = json!({"pods": "5"});
    bed.kube.create(QUOTA.named("pods").with(json!({"spec": {"hard": five}}))).await;
    bed.kube.patch(QUOTA, "pods/status", json!({"status": {"hard": five, "used": five}})).await.assert_ok();

    web.scale("v1", 2).await.assert_caught("replacements-registering");
    bed.kube.wait_for_caught(2).await;
    web.scale("v2", 3).await.assert_ok();
    bed.elb.resume_checks(&group);
    bed.elb.wait_for_healthy(&group, 5).await;
    bed.kube
        .wait_for(kind::REPLICA_SET, "web-v2", "runs into the quota", |it| it.has_condition("ReplicaFailure"))
        .await;
    eventually("a caught pod makes room", async || bed.kube.caught_pods().await.len() < 2).await;
}

/// A policy engine rejects every update of one workload's pods, as it does for pods that predate a rule.
async fn another_policy_rejects_the_patch(bed: &Testbed) {
    let (web, other) = tokio::join!(Lagging::new(bed), bed.ping_pong("other", 2));
    let name = bed.kube.namespace();
    let pods = json!({"operations": ["UPDATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]});
    let passes = format!("request.namespace != '{name}' || object.metadata.labels.app != 'web'");
    let spec = json!({"matchConstraints": {"resourceRules": [pods]}, "validations": [{"expression": passes}]});
    bed.kube.create(POLICY.named(name).with(json!({"spec": spec}))).await;
    let spec = json!({"policyName": name, "validationActions": ["Deny"]});
    bed.kube.create(POLICY_BINDING.named(name).with(json!({"spec": spec}))).await;
    eventually("the policy is in force", async || {
        !bed.kube.dry_run().label(kind::POD, web.old.first().unwrap(), "a", "b").await.is_ok()
    })
    .await;

    bed.elb.rule_writes_to(&other.balancer()).stall();
    until_admitted("the other's weight moves", async || other.declare(0, 100).await).await;
    other.scale("v1", 0).await.assert_caught("traffic-leaving");
    let reply = web.scale("v1", 0).await;
    outlast_the_settle_time().await;
    let tally = web.meter.finish().await;
    assert_eq!(bed.kube.pod_names("app=web,version=v1").await, web.old, "{:?}, {tally:?}", reply.verdict());
    tally.assert_lossless();
}

async fn many_pods(bed: &Testbed) {
    let web = bed.ping_pong("web", 20).await;
    let meter = bed.meter(web.entrance()).await;
    let rule_writes = bed.elb.rule_writes_to(&web.balancer());
    rule_writes.stall();
    until_admitted("the weight moves", async || web.declare(0, 100).await).await;
    web.scale("v1", 0).await.assert_caught("traffic-leaving");
    web.wait_for_size("v1", 0).await;
    assert_eq!(bed.kube.caught_pods().await.len(), 20);
    rule_writes.resume();
    web.wait_for_pods("v1", 0).await;
    meter.finish().await.assert_lossless();
}

/// As during the upgrade that sets `guard.catch`, in either direction.
#[tokio::test]
async fn a_replica_with_catching_off_does_not_undo_anothers_catch() {
    let bed = Testbed::start().await;
    let off = launcher(&bed).allowing_catch().start().await;
    let _on = launcher(&bed).catching().start().await;
    off.register_for("pods.kube-belay.io").await;
    let web = Lagging::new(&bed).await;

    let reply = web.scale("v1", 0).await;
    outlast_the_settle_time().await;
    let tally = web.meter.finish().await;
    assert_eq!(tally.lost, 0, "{:?}, and then {tally:?}", reply.verdict());
}

/// `--on-unknown allow` is about writes that wait for an answer. Nobody waits for a release.
#[tokio::test]
async fn caught_pods_stay_while_the_guard_cannot_see() {
    let bed = Testbed::start().await;
    let mut guard = launcher(&bed).catching().flag("--on-unknown", "allow").start().await;
    let web = Lagging::caught(&bed).await;
    bed.elb.fail(Fault::AccessDenied);
    guard.restart().await;
    pause(5.0).await;
    assert_eq!(bed.kube.caught_pods().await, web.old);
    bed.elb.heal();
    web.assert_released().await;
}
