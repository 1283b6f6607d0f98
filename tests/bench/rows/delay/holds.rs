//! Argo's part in a hold.

use testbed::argo::Rollout;
use testbed::{Reply, Value, kind, pause};

/// Scales `v1` to 0, which must be denied, and ends when that write is admitted. It tries again only when the
/// ReplicaSet changes, as Argo does for a retired one, or when no replica answered.
pub async fn retire(web: &Rollout, check_denial: impl FnOnce(Reply)) {
    let (mut tried, denial) = (version(web).await, web.scale("v1", 0).await);
    assert!(denial.is_denied(), "the early scale-down was not held: {denial:?}");
    check_denial(denial);
    loop {
        pause(0.5).await;
        let stored = version(web).await;
        if stored != tried {
            let reply = web.scale("v1", 0).await;
            if reply.is_denied() {
                tried = stored;
            } else if !reply.message().contains("failed calling webhook") {
                reply.assert_allowed();
                return;
            }
        }
    }
}

async fn version(web: &Rollout) -> Value {
    web.kube.get(kind::REPLICA_SET, &web.replica_set("v1")).await["metadata"]["resourceVersion"].take()
}
