//! What a person does to a Rollout that the real controller runs.

use testbed::host::Process;
use testbed::{Json, Testbed, With, eventually, json, kind, manifest, secs};

use super::observer::declared;
use super::{CANARY, Release, assert_b_is_unshown, until};
use crate::kit::{Kit, Peer, configure_argo};

pub async fn set(bed: &Testbed, release: Release, kit: &Kit) -> Process {
    let mut command = bed.command(kit.binary(Peer::Argo));
    configure_argo(&mut command, false);
    let mut process = Process::spawn(&mut command, bed.files.path("argo.log"));
    for service in release.services().iter().chain((release != Release::BlueGreen).then_some(&"web")) {
        bed.kube.create(manifest::service(service, json!({"app": "web"}))).await;
    }
    bed.kube.create(release.ingress()).await;
    let rollout = manifest::deployment("web", "v1", release.replicas()).with(kind::ROLLOUT.named("web"));
    bed.kube.create(rollout.with(json!({"spec": {"strategy": release.strategy()}}))).await;
    eventually("the Rollout is first healthy", async || {
        process.assert_running();
        has_phase(bed, "Healthy").await
    })
    .await;
    process
}

pub async fn play(bed: &Testbed, release: Release) {
    bed.kube.patch(kind::ROLLOUT, "web", manifest::template(manifest::pod("web", "v2"))).await.assert_ok();
    if release == Release::Aba {
        until(async || declared(&bed.mirror, CANARY) == Some(50)).await;
        abort(bed).await;
        assert_b_is_unshown(bed);
    }
    until(async || has_phase(bed, if release == Release::Aba { "Degraded" } else { "Healthy" }).await).await;
}

/// Argo can lose a command that comes during one of its passes, guard or no guard, until the Rollout changes again.
async fn abort(bed: &Testbed) {
    for attempt in 0.. {
        bed.kube.patch(kind::ROLLOUT, "web/status", json!({"status": {"abort": true}})).await.assert_ok();
        if tokio::time::timeout(secs(0.5), until(async || declared(&bed.mirror, CANARY) == Some(0))).await.is_ok() {
            return;
        }
        bed.kube.label(kind::ROLLOUT, "web", "touched", attempt.to_string().as_str()).await.assert_ok();
    }
}

/// In a status that answers to the latest spec.
async fn has_phase(bed: &Testbed, phase: &str) -> bool {
    let rollout = bed.kube.get(kind::ROLLOUT, "web").await;
    let status = &rollout["status"];
    status["observedGeneration"].text() == rollout["metadata"]["generation"].spelled() && status["phase"] == phase
}
