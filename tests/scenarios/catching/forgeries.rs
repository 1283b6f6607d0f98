//! Reviews that no API server sent. Only what the cluster itself shows may make the guard touch a pod.

use testbed::argo::Rollout;
use testbed::cluster::CONTROLLER_MANAGER;
use testbed::traces::{CATCH_RECORD, CAUGHT};
use testbed::{Guard, Json, Kind, Testbed, Value, With, cases, eventually, json, kind, manifest};

use super::drains::{OnOneNode, pod_versions};
use super::{Lagging, POLICY, POLICY_BINDING, assert_caught_under, launcher, meter};
use crate::routing::cases::outlast_the_settle_time;

#[tokio::test]
async fn change_nothing_without_a_cause_and_lose_no_request_with_one() {
    let bed = Testbed::start().await;
    let guard = &launcher(&bed).catching().start().await;
    let taint = json!({"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]});
    cases!(&bed =>
        with_no_cause(guard, manifest::deployment("web", "v1", 1)),
        with_no_cause(guard, manifest::stateful_set("web", "v1", 2)),
        of_caught_pods(guard),
        with_a_surplus(guard),
        with_a_node_that_is_going(guard, json!({"unschedulable": true})),
        with_a_node_that_is_going(guard, taint),
        with_a_restart(guard),
        with_a_standing_bridge(guard),
    )
    .await;
}

fn request(of: Kind, object: &Value) -> Value {
    let (group, version) = (of.group(), of.version());
    json!({
        "uid": "forged", "name": object.name(), "namespace": object.namespace(),
        "kind": {"group": group, "version": version, "kind": of.name},
        "resource": {"group": group, "version": version, "resource": of.plural()},
        "userInfo": {"username": CONTROLLER_MANAGER},
    })
}

fn deletion(of: Kind, object: &Value) -> Value {
    request(of, object).with(json!({"operation": "DELETE", "oldObject": object}))
}

fn eviction(pod: &Value) -> Value {
    let object = Kind::new("policy/v1", "Eviction").named(pod.name());
    request(kind::POD, pod).with(json!({
        "operation": "CREATE", "subResource": "eviction", "kind": {"group": "policy", "kind": "Eviction"},
        "object": object.with(json!({"metadata": {"namespace": pod.namespace()}})),
    }))
}

/// Claims that each pod is being deleted and evicted, and that each Deployment is being deleted.
async fn forge_everything(bed: &Testbed, guard: &Guard) {
    let record = json!({
        "replicaSet": "web", "caller": "someone", "cause": "eviction", "reason": "last-pods",
        "since": "2020-01-01T00:00:00Z",
    });
    for pod in bed.kube.list(kind::POD, "").await {
        let caught = pod.clone().labelled(CAUGHT, "true").annotated(CATCH_RECORD, &record.to_string());
        let outdated = pod.clone().labelled("controller-revision-hash", "web-older");
        for review in [&pod, &caught, &outdated].map(|it| deletion(kind::POD, it)).into_iter().chain([eviction(&pod)]) {
            guard.review(review).await;
        }
    }
    for deployment in bed.kube.list(kind::DEPLOYMENT, "").await {
        guard.review(deletion(kind::DEPLOYMENT, &deployment)).await;
    }
}

async fn assert_forgeries_change_nothing(bed: &Testbed, guard: &Guard) {
    let before = pod_versions(bed).await;
    for _ in 0..2 {
        forge_everything(bed, guard).await;
        outlast_the_settle_time().await;
    }
    assert_eq!(pod_versions(bed).await, before);
}

/// Repeats a forgery until the guard has seen the cause, and has caught this many pods.
async fn forge_until_caught(bed: &Testbed, guard: &Guard, count: usize) {
    eventually("a forged review is believed", async || {
        forge_everything(bed, guard).await;
        bed.kube.caught_pods().await.len() == count
    })
    .await;
}

async fn with_no_cause(bed: &Testbed, guard: &Guard, workload: Value) {
    let web = OnOneNode::start(bed, workload).await;
    assert_forgeries_change_nothing(bed, guard).await;
    web.meter.finish().await.assert_lossless();
}

async fn of_caught_pods(bed: &Testbed, guard: &Guard) {
    let web = Lagging::caught(bed).await;
    assert_forgeries_change_nothing(bed, guard).await;
    web.assert_released().await;
}

/// A policy keeps the ReplicaSet controller's own DELETEs from the guard, so that the forged ones come first.
async fn with_a_surplus(bed: &Testbed, guard: &Guard) {
    let (web, name) = (Lagging::new(bed).await, bed.kube.namespace());
    let pods = json!({"operations": ["DELETE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]});
    let passes = format!("request.namespace != '{name}' || request.userInfo.username != '{CONTROLLER_MANAGER}'");
    let spec = json!({"matchConstraints": {"resourceRules": [pods]}, "validations": [{"expression": passes}]});
    bed.kube.create(POLICY.named(name).with(json!({"spec": spec}))).await;
    let spec = json!({"policyName": name, "validationActions": ["Deny"]});
    bed.kube.create(POLICY_BINDING.named(name).with(json!({"spec": spec}))).await;
    let controller = bed.kube.as_user(CONTROLLER_MANAGER).dry_run();
    eventually("the policy is in force", async || {
        controller.delete(kind::POD, web.old.first().unwrap()).await.message().contains(POLICY.name)
    })
    .await;

    web.scale("v1", 0).await.assert_caught("traffic-leaving");
    forge_until_caught(bed, guard, 2).await;
    assert_eq!(bed.kube.caught_pods().await, web.old);
    web.assert_released().await;
}

async fn with_a_node_that_is_going(bed: &Testbed, guard: &Guard, spec: Value) {
    let web = OnOneNode::start(bed, manifest::deployment("web", "v1", 1)).await;
    bed.elb.stall_checks(&web.group);
    bed.kube.patch(kind::NODE, &web.node, json!({"spec": spec})).await.assert_ok();
    forge_until_caught(bed, guard, 1).await;
    bed.kube.wait_for_pods("app=web", 2).await;
    assert_forgeries_change_nothing(bed, guard).await;

    bed.elb.resume_checks(&web.group);
    web.wait_until_moved().await;
    web.meter.finish().await.assert_lossless();
}

async fn with_a_restart(bed: &Testbed, guard: &Guard) {
    let web = Rollout::create(bed, "web", 1, json!({"canary": {}})).await;
    web.add_revision("v1", 1).await;
    let group = bed.expose("web").await;
    let (meter, old) = (meter(bed, "web").await, bed.kube.pod_names("").await.pop_first().unwrap());
    assert_forgeries_change_nothing(bed, guard).await;

    bed.elb.stall_checks(&group);
    let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    bed.kube.patch(kind::ROLLOUT, "web", json!({"spec": {"restartAt": now}})).await.assert_allowed();
    forge_until_caught(bed, guard, 1).await;
    assert_caught_under(bed, &old, "Rollout/web", "eviction").await;

    bed.elb.resume_checks(&group);
    bed.kube.wait_until_gone(kind::POD, &old).await;
    web.wait_for_pods("v1", 1).await;
    meter.finish().await.assert_lossless();
}

/// The old Deployment is not really deleted, so it makes a new pod in place of the one that was caught.
async fn with_a_standing_bridge(bed: &Testbed, guard: &Guard) {
    let group = bed.web_app("web", 1).await;
    let (meter, old) = (meter(bed, "web").await, bed.kube.pod_names("").await.pop_first().unwrap());
    bed.elb.stall_checks(&group);
    let flip = json!({"spec": {"selector": {"app": "next"}}});
    bed.kube.patch(kind::SERVICE, "web", flip).await.assert_verdict(true, "bridge (empty-selector)");
    bed.kube.create(manifest::deployment("next", "v2", 1)).await;

    let claim = deletion(kind::DEPLOYMENT, &bed.kube.get(kind::DEPLOYMENT, "web").await);
    eventually("a forged review is believed", async || {
        guard.review(claim.clone()).await;
        bed.kube.caught_pods().await.contains(&old)
    })
    .await;
    assert_caught_under(bed, &old, "Deployment/next", "rename").await;

    bed.elb.resume_checks(&group);
    bed.kube.wait_until_unbridged("web").await;
    bed.kube.wait_until_gone(kind::POD, &old).await;
    bed.kube.wait_for_pods("app=web", 1).await;
    meter.finish().await.assert_lossless();
}
