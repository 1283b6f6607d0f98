//! The writes that Argo Rollouts makes in each release, in its order. A denied one is tried again every half second.

use testbed::argo::Rollout;
use testbed::{Testbed, With, json, manifest, pause};

use super::{CANARY, Release, STABLE, assert_b_is_unshown};
use crate::rows::delay::writes::insist;

/// Argo's default `scaleDownDelaySeconds` and `abortScaleDownDelaySeconds`.
const SCALE_DOWN_DELAY: f64 = 30.0;

pub async fn set(bed: &Testbed, release: Release) -> Rollout {
    let web = Rollout::create(bed, "web", release.replicas(), release.strategy()).await;
    for service in release.services() {
        web.add_service(service, "v1").await;
    }
    web.add_revision("v1", release.replicas()).await;
    if release == Release::BlueGreen {
        web.set_status(json!({"blueGreen": {"activeSelector": "v1"}})).await;
        bed.kube.create(release.ingress()).await;
    } else {
        let managed = json!({"web": [manifest::action_key("web")]}).to_string();
        bed.kube.create(release.ingress().annotated("rollouts.argoproj.io/managed-alb-annotations", &managed)).await;
    }
    web
}

pub async fn play(bed: &Testbed, web: &Rollout, release: Release) {
    match release {
        Release::Canary => {
            start_canary(web, 1).await;
            for step in 1..=10 {
                scale(web, "v2", step).await;
                web.wait_for_pods("v2", step as usize).await;
                weigh(web, step * 10).await;
                scale(web, "v1", 10 - step).await;
                web.wait_for_size("v1", 10 - step).await;
                web.set_status(json!({"currentStepIndex": step})).await;
            }
            web.set_status(json!({"stableRS": "v2"})).await;
            insist(async || web.select(STABLE, "v2").await).await;
            weigh(web, 0).await;
        }
        Release::BlueGreen => {
            web.add_revision("v2", release.replicas()).await;
            insist(async || web.select("web", "v2").await).await;
            web.set_status(json!({"stableRS": "v2", "blueGreen": {"activeSelector": "v2"}})).await;
            pause(SCALE_DOWN_DELAY).await;
            scale(web, "v1", 0).await;
        }
        Release::Aba => {
            start_canary(web, release.replicas() / 2).await;
            weigh(web, 50).await;
            // The load balancer controller is to have read that edit.
            bed.elb.rule_writes.wait_for_write().await;
            web.set_status(json!({"abort": true})).await;
            weigh(web, 0).await;
            assert_b_is_unshown(bed);
            insist(async || web.select(CANARY, "v1").await).await;
            pause(SCALE_DOWN_DELAY).await;
            scale(web, "v2", 0).await;
        }
    }
}

async fn start_canary(web: &Rollout, pods: u32) {
    web.set_status(json!({"currentStepIndex": 0})).await;
    web.add_revision("v2", pods).await;
    insist(async || web.select(CANARY, "v2").await).await;
}

async fn weigh(web: &Rollout, canary: u32) {
    insist(async || web.set_weights(&[(CANARY, canary), (STABLE, 100 - canary)]).await).await;
}

async fn scale(web: &Rollout, version: &str, replicas: u32) {
    insist(async || web.scale(version, replicas).await).await;
}
