//! The real `kubectl drain`. Each case has a node to itself, and its pods come back on another.

use testbed::host::Output;
use testbed::standin::kubelet::{BEHAVIOUR, PENDING};
use testbed::{Json, Meter, Testbed, Value, With, cases, eventually, json, kind, manifest, pause};

use super::{assert_caught_under, launcher, meter};
use crate::incidents::Protection;
use crate::routing::cases::{assert_says, outlast_the_settle_time};

need_catching! { of_a_node:
    a_deployment(1, None),
    a_deployment(1, Some(json!({"maxUnavailable": 1}))),
    a_deployment(3, None),
    a_stateful_set_of_two,
    an_only_pod_that_its_budget_must_keep,
}

#[tokio::test]
async fn an_eviction_moves_a_pod_only_when_it_is_real_and_permitted() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).catching().start().await;
    cases!(&bed => a_dry_run, a_budget_that_allows_nothing, a_caller_that_never_returns).await;
}

#[tokio::test]
async fn a_drain_ends_though_the_replacements_never_turn_healthy() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).catching().flag("--max-hold", "8s").start().await;
    cases!(&bed =>
        replacements_never_turn_healthy(manifest::deployment("web", "v1", 1)),
        replacements_never_turn_healthy(manifest::deployment("web", "v1", 3)),
        replacements_never_turn_healthy(manifest::stateful_set("web", "v1", 2)),
    )
    .await;
}

#[tokio::test]
async fn a_second_drain_of_a_node_gets_the_whole_of_max_hold() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).catching().flag("--max-hold", "15s").start().await;
    let web = OnOneNode::start(&bed, manifest::deployment("web", "v1", 1)).await;
    bed.kubectl(&["drain", &web.node]).await.assert_success();
    web.wait_until_moved().await;

    bed.kubectl(&["uncordon", &web.node]).await.assert_success();
    bed.kube.patch(kind::DEPLOYMENT, "web", manifest::template(manifest::pod("web", "v2"))).await.assert_ok();
    bed.kube.rolled_out("web").await;
    bed.kube.wait_for_pods("app=web", 1).await;
    assert_eq!(bed.kube.list(kind::POD, "").await[0]["spec"]["nodeName"].text(), web.node);
    pause(10.0).await;
    web.meter.take().assert_lossless();

    bed.kubectl(&["drain", &web.node]).await.assert_success();
    web.wait_until_moved().await;
    web.meter.finish().await.assert_lossless();
}

/// A bad update is stuck with its new pod Pending. That pod replaces nothing, but the old ReplicaSet could.
#[tokio::test]
async fn a_drain_during_a_stuck_update_catches_the_last_good_pod() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).catching().flag("--max-hold", "15s").start().await;
    let web = OnOneNode::start(&bed, manifest::deployment("web", "v1", 1)).await;
    web.cordon().await;
    let stuck = manifest::template(manifest::pod("web", "v2").annotated(BEHAVIOUR, PENDING));
    bed.kube.patch(kind::DEPLOYMENT, "web", stuck).await.assert_ok();
    eventually("v2 has a pod", async || !bed.kube.pod_names("version=v2").await.is_empty()).await;

    bed.kubectl(&["drain", &web.node]).await.assert_success();
    web.meter.finish().await.assert_lossless();
}

/// The workload `web` behind an ALB, with all its pods on one node.
pub(super) struct OnOneNode<'a> {
    bed: &'a Testbed,
    pub node: String,
    pub group: String,
    pub meter: Meter,
    replicas: usize,
}

impl<'a> OnOneNode<'a> {
    pub(super) async fn start(bed: &'a Testbed, workload: Value) -> Self {
        let node = bed.own_node().await;
        let replicas = bed.kube.create(workload).await["spec"]["replicas"].as_u64().unwrap() as usize;
        let group = bed.expose("web").await;
        bed.elb.wait_for_healthy(&group, replicas).await;
        Self { bed, node, group, meter: meter(bed, "web").await, replicas }
    }

    async fn add_budget(&self, limit: Value) {
        self.bed.kube.create(manifest::budget("web", limit)).await;
        let counted = |it: &Value| it["status"]["currentHealthy"] == self.replicas;
        self.bed.kube.wait_for(kind::BUDGET, "web", "counts its pods", counted).await;
    }

    async fn drain(&self, flags: &[&str]) -> Output {
        self.bed.kubectl(&[&["drain", &self.node], flags].concat()).await
    }

    pub(super) async fn cordon(&self) {
        self.bed.kube.patch(kind::NODE, &self.node, json!({"spec": {"unschedulable": true}})).await.assert_ok();
    }

    /// Waits until the workload has all its pods, none of them caught or on the node.
    pub(super) async fn wait_until_moved(&self) {
        let kube = &self.bed.kube;
        eventually("the node is empty", async || {
            kube.list(kind::POD, "").await.iter().all(|pod| pod["spec"]["nodeName"] != self.node)
        })
        .await;
        kube.wait_for_pods("app=web", self.replicas).await;
        assert!(kube.caught_pods().await.is_empty());
    }

    async fn assert_drains(self, protection: Protection) {
        self.drain(&[]).await.assert_success();
        self.wait_until_moved().await;
        self.bed.elb.wait_for_healthy(&self.group, self.replicas).await;
        protection.assert_outcome(&self.meter.finish().await);
    }
}

/// The name and resourceVersion of each pod.
pub(super) async fn pod_versions(bed: &Testbed) -> Vec<String> {
    let pods = bed.kube.list(kind::POD, "").await;
    pods.iter().map(|pod| format!("{} {}", pod.name(), pod["metadata"]["resourceVersion"])).collect()
}

async fn a_deployment(bed: &Testbed, protection: Protection, replicas: u32, budget: Option<Value>) {
    let web = OnOneNode::start(bed, manifest::deployment("web", "v1", replicas)).await;
    if let Some(limit) = budget {
        web.add_budget(limit).await;
    }
    web.assert_drains(protection).await;
}

async fn a_stateful_set_of_two(bed: &Testbed, protection: Protection) {
    OnOneNode::start(bed, manifest::stateful_set("web", "v1", 2)).await.assert_drains(protection).await;
}

/// With no guard, this drain loses nothing because it never ends.
async fn an_only_pod_that_its_budget_must_keep(bed: &Testbed, protection: Protection) {
    let web = OnOneNode::start(bed, manifest::deployment("web", "v1", 1)).await;
    web.add_budget(json!({"minAvailable": 1})).await;
    if protection == Protection::Enforced {
        return web.assert_drains(protection).await;
    }
    let drain = web.drain(&["--timeout=8s"]).await;
    assert!(!drain.succeeded() && drain.stderr.contains("disruption budget"), "{drain:?}");
}

/// The node is cordoned for real, so the same drain would catch the pod if it were not a dry run.
async fn a_dry_run(bed: &Testbed) {
    let web = OnOneNode::start(bed, manifest::deployment("web", "v1", 1)).await;
    web.cordon().await;
    let (before, pod) = (pod_versions(bed).await, bed.kube.pod_names("").await.pop_first().unwrap());

    let by_query = async || bed.kube.dry_run().evict(&pod).await;
    eventually("the guard warns of the eviction", async || by_query().await.verdict().is_some()).await;
    by_query().await.assert_ok();
    assert_says(&web.drain(&["--dry-run=server"]).await.assert_success().stderr, "kube-belay: ");
    outlast_the_settle_time().await;
    assert_eq!(pod_versions(bed).await, before);
    web.assert_drains(Protection::Enforced).await;
}

async fn a_budget_that_allows_nothing(bed: &Testbed) {
    let web = OnOneNode::start(bed, manifest::deployment("web", "v1", 1)).await;
    web.add_budget(json!({"maxUnavailable": 0})).await;
    let before = pod_versions(bed).await;

    let drain = web.drain(&["--timeout=8s"]).await;
    assert!(!drain.succeeded() && drain.stderr.contains("disruption budget"), "{drain:?}");
    assert_eq!(pod_versions(bed).await, before);
}

/// As the descheduler does, it asks once for each pod, and then goes away.
async fn a_caller_that_never_returns(bed: &Testbed) {
    let web = OnOneNode::start(bed, manifest::deployment("web", "v1", 1)).await;
    let pod = bed.kube.pod_names("").await.pop_first().unwrap();
    bed.elb.stall_checks(&web.group);
    web.cordon().await;

    let reply = bed.kube.evict(&pod).await;
    assert!(reply.code == 429 && reply.is_denied(), "{reply:?}");
    assert_caught_under(bed, &pod, "Deployment/web", "eviction").await;
    bed.kube.wait_for_pods("app=web", 2).await;
    outlast_the_settle_time().await;
    assert_eq!(bed.kube.caught_pods().await, [pod].into());

    bed.elb.resume_checks(&web.group);
    web.wait_until_moved().await;
    web.meter.finish().await.assert_lossless();
}

async fn replacements_never_turn_healthy(bed: &Testbed, workload: Value) {
    let web = OnOneNode::start(bed, workload).await;
    bed.elb.stall_checks(&web.group);
    let drain = web.drain(&[]).await.assert_success();
    assert_says(&drain.stderr, "will retry");
    web.wait_until_moved().await;
}
