//! Where catching is off, or cannot work, the verdict is the one without it.

use testbed::{Testbed, cases, kind, manifest, until_verdict};

use super::drains::OnOneNode;
use super::{Lagging, launcher};
use crate::routing::cases::{assert_says, set};

const HINT: &str = "With catching on, this would go through and the pods would be kept.";

#[tokio::test]
async fn catching_is_off_unless_a_key_turns_it_on() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).allowing_catch().start().await;
    cases!(&bed =>
        a_hold_says_that_catching_would_avoid_it,
        a_refusal_that_would_stand_does_not,
        an_eviction_passes,
        an_owner_outranks_its_namespace,
        audit_mode_only_reports,
    )
    .await;
}

async fn a_hold_says_that_catching_would_avoid_it(bed: &Testbed) {
    let web = Lagging::new(bed).await;
    assert_says(&web.scale("v1", 0).await.assert_held("traffic-leaving"), HINT);
    web.rule_writes.resume();
    web.scale_when_woken("v1", 0).await;
    web.assert_released().await;
}

async fn a_refusal_that_would_stand_does_not(bed: &Testbed) {
    bed.web_app("web", 1).await;
    let refusal = bed.kube.until_emptying_gets("web", "refuse (last-pods)").await;
    assert!(!refusal.contains(HINT), "{refusal}");
    set(bed, kind::DEPLOYMENT, "web", "catch", "true").await;
    bed.kube.scale(kind::DEPLOYMENT, "web", 0).await.assert_refused("last-pods");
}

async fn an_eviction_passes(bed: &Testbed) {
    let web = OnOneNode::start(bed, manifest::deployment("web", "v1", 1)).await;
    web.cordon().await;
    bed.kube.evict(&bed.kube.pod_names("").await.pop_first().unwrap()).await.assert_allowed();
    web.wait_until_moved().await;
}

async fn an_owner_outranks_its_namespace(bed: &Testbed) {
    set(bed, kind::NAMESPACE, bed.kube.namespace(), "catch", "true").await;
    let web = Lagging::new(bed).await;
    let try_zero = async || web.kube.dry_run().scale(kind::REPLICA_SET, "web-v1", 0).await;
    until_verdict("catch (traffic-leaving)", try_zero).await;
    set(bed, kind::ROLLOUT, "web", "catch", "false").await;
    until_verdict("hold (traffic-leaving)", try_zero).await;
    set(bed, kind::ROLLOUT, "web", "catch", "true").await;
    until_verdict("catch (traffic-leaving)", try_zero).await;
    web.catch().await;
    web.assert_released().await;
}

async fn audit_mode_only_reports(bed: &Testbed) {
    set(bed, kind::NAMESPACE, bed.kube.namespace(), "catch", "true").await;
    bed.kube.label(kind::NAMESPACE, bed.kube.namespace(), "kube-belay.io/mode", "audit").await.assert_ok();
    let web = Lagging::new(bed).await;
    web.scale("v1", 0).await.assert_audited("catch", "traffic-leaving");
    web.wait_for_pods("v1", 0).await;
    web.meter.finish().await.assert_lossy();
}

#[tokio::test]
async fn without_its_pod_webhook_the_guard_holds() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).flag("--catch", "on").start().await;
    let web = Lagging::new(&bed).await;

    web.scale("v1", 0).await.assert_held("traffic-leaving");
    bed.kube.wait_for_guard_event("web", "webhook").await;
    assert_eq!(bed.kube.pod_names("version=v1").await, web.old, "the guard's test of the webhook deleted a pod");
    web.rule_writes.resume();
    web.scale_when_woken("v1", 0).await;
    web.assert_released().await;
}
