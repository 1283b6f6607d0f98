//! How a scripted Argo goes on after a write that was denied, or that no replica answered in time.

use testbed::argo::Rollout;
use testbed::{Reply, Value, kind, pause};

/// Repeats a write until it is stored. It has no limit, since a long hold is a figure here and no failure.
pub async fn insist(mut write: impl AsyncFnMut() -> Reply) {
    let mut reply = answered(&mut write).await;
    while reply.is_denied() {
        pause(0.5).await;
        reply = answered(&mut write).await;
    }
    reply.assert_ok();
}

/// Scales `v1` to 0, which must be denied, and ends when that write is admitted. It tries again only when the
/// ReplicaSet changes, as Argo does for a retired one.
pub async fn retire(web: &Rollout, check_denial: impl FnOnce(Reply)) {
    let scale = async || answered(async || web.scale("v1", 0).await).await;
    let (mut tried, denial) = (version(web).await, scale().await);
    assert!(denial.is_denied(), "the early scale-down was not held: {denial:?}");
    check_denial(denial);
    loop {
        pause(0.5).await;
        let stored = version(web).await;
        if stored != std::mem::replace(&mut tried, stored.clone()) {
            let reply = scale().await;
            if !reply.is_denied() {
                reply.assert_allowed();
                return;
            }
        }
    }
}

async fn answered(mut write: impl AsyncFnMut() -> Reply) -> Reply {
    loop {
        let reply = write().await;
        if !reply.message().contains("failed calling webhook") {
            return reply;
        }
        pause(0.5).await;
    }
}

async fn version(web: &Rollout) -> Value {
    web.kube.get(kind::REPLICA_SET, &web.replica_set("v1")).await["metadata"]["resourceVersion"].take()
}
