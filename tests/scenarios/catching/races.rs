//! A second write that comes while a catch is under way: a scale-up, a zero, a rollback, another DELETE.

use std::net::TcpListener;

use testbed::cluster::CONTROLLER_MANAGER;
use testbed::elb::Health;
use testbed::guard::webhooks;
use testbed::standin::kubelet::{BEHAVIOUR, PENDING};
use testbed::{Testbed, Value, With, cases, eventually, json, kind, manifest, pause, until_admitted};

use super::drains::OnOneNode;
use super::{Lagging, launcher, meter};
use crate::routing::cases::outlast_the_settle_time;

#[tokio::test]
async fn deletes_that_are_in_flight_lose_nothing() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).catching().start().await;
    cases!(&bed => down_and_up, a_person_deletes_first).await;
}

/// As when Argo aborts just after a step. The ReplicaSet controller has read 0 by then, and has sent its DELETEs.
async fn down_and_up(bed: &Testbed) {
    let (web, _silent) = tokio::join!(Lagging::new(bed), delay_the_controllers_deletes(bed));
    web.scale("v1", 0).await.assert_caught("traffic-leaving");
    pause(0.5).await;
    web.scale("v1", 2).await.assert_ok();
    pause(2.0).await;
    outlast_the_settle_time().await;
    web.meter.finish().await.assert_lossless();
}

/// The person's DELETE is of a surplus pod, so it is caught. A forged review with another user's name does the same.
async fn a_person_deletes_first(bed: &Testbed) {
    let (web, _silent) = tokio::join!(Lagging::new(bed), delay_the_controllers_deletes(bed));
    web.scale("v1", 0).await.assert_caught("traffic-leaving");
    pause(0.5).await;
    for pod in &web.old {
        assert_eq!(bed.kube.delete(kind::POD, pod).await.code, 404);
    }
    pause(2.0).await;
    outlast_the_settle_time().await;
    web.meter.tally().assert_lossless();
    web.assert_released().await;
}

/// Delays the ReplicaSet controller's pod DELETEs by 2 s, as its rate limit or a slow webhook does.
async fn delay_the_controllers_deletes(bed: &Testbed) -> TcpListener {
    let (silent, name) = (TcpListener::bind("127.0.0.1:0").unwrap(), bed.kube.namespace());
    let url = format!("https://{}", silent.local_addr().unwrap());
    let matches = format!("request.namespace == '{name}' && request.userInfo.username == '{CONTROLLER_MANAGER}'");
    let slow = webhooks::webhook("slow.testbed.invalid", &url, "", &[webhooks::rule(&["DELETE"], &[""], &["pods"])]);
    let slow = slow.with(json!({
        "failurePolicy": "Ignore", "timeoutSeconds": 2, "matchConditions": [{"name": "it", "expression": matches}],
    }));
    bed.kube.create(kind::MUTATING_WEBHOOKS.named(name).with(json!({"webhooks": [slow]}))).await;
    pause(2.0).await;
    silent
}

#[tokio::test]
async fn caught_pods_serve_through_what_comes_next() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).catching().start().await;
    cases!(&bed => a_rename_is_rolled_back, a_rename_is_fixed_by_a_third, zero_during_a_drain, zero_after_an_abort, an_abort_relies_on_caught_pods, a_drain_meets_caught_pods, a_deployment_goes_to_zero_and_back, the_owner_is_deleted_in_the_foreground, the_namespace_is_deleted).await;
}

/// As `helm upgrade --atomic` does. The Service selects the caught pods again, and their new owner is deleted.
async fn a_rename_is_rolled_back(bed: &Testbed) {
    let meter = a_bad_rename(bed).await;
    rename(bed, "v2", "v1", versioned("v1")).await;
    bed.kube.rolled_out("web-v1").await;
    bed.kube.wait_for_caught(0).await;
    outlast_the_settle_time().await;
    meter.finish().await.assert_lossless();
}

async fn a_rename_is_fixed_by_a_third(bed: &Testbed) {
    let meter = a_bad_rename(bed).await;
    rename(bed, "v2", "v3", versioned("v3")).await;
    bed.kube.wait_for_caught(0).await;
    bed.kube.wait_until_unbridged("web").await;
    meter.finish().await.assert_lossless();
}

/// Before and after the drain, this zero is refused.
async fn zero_during_a_drain(bed: &Testbed) {
    let web = caught_by_a_drain(bed).await;
    let reply = bed.kube.scale(kind::DEPLOYMENT, "web", 0).await;
    outlast_the_settle_time().await;
    assert!(reply.is_denied(), "{:?}, and then {:?}", reply.verdict(), web.meter.finish().await);
}

/// The weight has gone back to the caught pods, and Argo has yet to scale their ReplicaSet up.
async fn zero_after_an_abort(bed: &Testbed) {
    let web = Lagging::caught(bed).await;
    until_admitted("the weight goes back", async || web.declare(100, 0).await).await;
    web.rule_writes.resume();
    web.wait_for_live(100, 0).await;
    outlast_the_settle_time().await;
    let reply = bed.kube.scale(kind::ROLLOUT, "web", 0).await;
    outlast_the_settle_time().await;
    assert!(reply.is_denied(), "{:?}, and then {:?}", reply.verdict(), web.meter.finish().await);
}

async fn an_abort_relies_on_caught_pods(bed: &Testbed) {
    let web = Lagging::caught(bed).await;
    until_admitted("the weight goes back", async || web.declare(100, 0).await).await;
    web.rule_writes.resume();
    web.wait_for_live(100, 0).await;
    outlast_the_settle_time().await;
    assert_eq!(bed.kube.caught_pods().await, web.old);
    web.scale("v1", 2).await.assert_allowed();
    bed.kube.wait_for_caught(0).await;
    web.wait_for_pods("v1", 2).await;
    web.meter.finish().await.assert_lossless();
}

async fn a_drain_meets_caught_pods(bed: &Testbed) {
    let web = Lagging::caught(bed).await;
    let replies = futures::future::join_all(web.old.iter().map(|pod| bed.kube.evict(pod))).await;
    assert!(replies.iter().all(|reply| reply.code == 429), "{replies:?}");
    web.assert_released().await;
}

async fn a_deployment_goes_to_zero_and_back(bed: &Testbed) {
    tokio::join!(bed.unrouted_app("old", 2), bed.unrouted_app("new", 2));
    bed.kube.create(manifest::weighted_ingress("web", &[("old", 50), ("new", 50)])).await;
    let meter = meter(bed, "web").await;
    let rule_writes = bed.elb.rule_writes_to(&testbed::standin::rules::balancer_name(bed.kube.namespace(), "web"));
    rule_writes.stall();
    let (key, action) = (manifest::action_key("web"), manifest::forward(&[("old", 0), ("new", 100)]));
    until_admitted("the weight moves", async || bed.kube.annotate(kind::INGRESS, "web", &key, &*action).await).await;
    bed.kube.scale(kind::DEPLOYMENT, "old", 0).await.assert_caught("traffic-leaving");
    bed.kube.wait_for_caught(2).await;
    bed.kube.scale(kind::DEPLOYMENT, "old", 2).await.assert_allowed();
    bed.kube.wait_for_caught(0).await;
    bed.kube.wait_for_pods("app=old", 2).await;
    meter.finish().await.assert_lossless();
}

async fn the_owner_is_deleted_in_the_foreground(bed: &Testbed) {
    let _web = caught_by_a_drain(bed).await;
    bed.kube.delete_with(kind::DEPLOYMENT, "web", json!({"propagationPolicy": "Foreground"})).await.assert_ok();
    bed.kube.wait_for_pods("app=web", 0).await;
}

async fn the_namespace_is_deleted(bed: &Testbed) {
    let _web = caught_by_a_drain(bed).await;
    bed.kube.delete(kind::NAMESPACE, bed.kube.namespace()).await.assert_ok();
    bed.kube.wait_for_pods("app=web", 0).await;
}

fn versioned(version: &str) -> Value {
    manifest::deployment("web", version, 2).with(json!({
        "metadata": {"name": format!("web-{version}")}, "spec": {"selector": {"matchLabels": {"version": version}}},
    }))
}

/// Helm's writes, in its order.
async fn rename(bed: &Testbed, from: &str, to: &str, deployment: Value) {
    bed.kube.patch(kind::SERVICE, "web", json!({"spec": {"selector": {"version": to}}})).await.assert_ok();
    bed.kube.create(deployment).await;
    bed.kube.delete(kind::DEPLOYMENT, &format!("web-{from}")).await.assert_ok();
}

/// Renames `web-v1` to a `web-v2` whose pods never start. Returns the meter.
async fn a_bad_rename(bed: &Testbed) -> testbed::Meter {
    bed.kube.create(versioned("v1")).await;
    bed.kube.create(manifest::service("web", json!({"app": "web", "version": "v1"}))).await;
    bed.kube.create(manifest::ingress("web", "web")).await;
    let group = testbed::standin::rules::group(bed.kube.namespace(), "web", "web", "80").arn();
    bed.elb.wait_for_healthy(&group, 2).await;
    let meter = meter(bed, "web").await;
    let pending = manifest::template(manifest::pod("web", "v2").annotated(BEHAVIOUR, PENDING));
    rename(bed, "v1", "v2", versioned("v2").with(pending)).await;
    bed.kube.wait_for_caught(2).await;
    outlast_the_settle_time().await;
    meter.tally().assert_lossless();
    meter
}

/// Evicts an only pod, which is caught, and keeps its replacement from turning healthy.
async fn caught_by_a_drain(bed: &Testbed) -> OnOneNode<'_> {
    let web = OnOneNode::start(bed, manifest::deployment("web", "v1", 1)).await;
    let pod = bed.kube.pod_names("").await.pop_first().unwrap();
    bed.elb.stall_checks(&web.group);
    web.cordon().await;
    assert_eq!(bed.kube.evict(&pod).await.code, 429);
    bed.kube.wait_for_caught(1).await;
    bed.kube.wait_for_pods("app=web", 2).await;
    eventually("the replacement registers", async || bed.elb.count(&web.group, Health::Initial) == 1).await;
    web
}
