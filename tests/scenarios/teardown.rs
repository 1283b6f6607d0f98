//! Deleting things that still get traffic, with the real garbage collector and namespace controller.

use testbed::{NAMESPACE, eventually, json, kind, until_verdict};

use crate::support::{guarded, try_zero};

#[tokio::test]
async fn a_deleted_owner_takes_its_routed_pods_with_it() {
    let (bed, _guard) = guarded().await;
    tokio::join!(bed.web_app("background", 1), bed.web_app("foreground", 1), bed.ping_pong("web", 1));

    let replica_set = bed.kube.list(kind::REPLICA_SET, "app=background").await.remove(0);
    let name = testbed::Json::name(&replica_set);
    until_verdict("refuse (last-pods)", async || bed.kube.dry_run().delete(kind::REPLICA_SET, name).await).await;

    bed.kube.delete(kind::DEPLOYMENT, "background").await.assert_warned("routed-delete");
    let foreground = json!({"propagationPolicy": "Foreground"});
    bed.kube.delete_with(kind::DEPLOYMENT, "foreground", foreground).await.assert_warned("routed-delete");
    bed.kube.delete(kind::ROLLOUT, "web").await.assert_warned("routed-delete");

    for kind in [kind::POD, kind::REPLICA_SET, kind::DEPLOYMENT] {
        eventually(&format!("every {} is collected", kind.name), async || bed.kube.list(kind, "").await.is_empty())
            .await;
    }
}

#[tokio::test]
async fn a_namespace_is_deleted_with_a_hold_standing_in_it() {
    let (bed, guard) = guarded().await;
    let (web, _) = tokio::join!(bed.ping_pong("web", 1), bed.web_app("api", 1));
    until_verdict("refuse (last-pods)", async || try_zero(&bed.kube, "api").await).await;
    bed.elb.rule_writes.stall();
    web.declare(0, 100).await.assert_allowed();
    web.scale("v1", 0).await.assert_held("traffic-leaving");

    bed.kube.delete(kind::NAMESPACE, NAMESPACE).await.assert_allowed();
    bed.kube.wait_until_gone(kind::REPLICA_SET, "web-v1").await;
    // The Ingress keeps its finalizer until the stalled reconcile has ended.
    bed.elb.rule_writes.resume();
    bed.kube.wait_until_gone(kind::NAMESPACE, NAMESPACE).await;
    assert_eq!(guard.admin.get("/readyz").await.code, 200);
}
