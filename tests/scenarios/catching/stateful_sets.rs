//! StatefulSets, with the real controller. Their pods are never caught.

use testbed::standin::rules::balancer_name;
use testbed::{Testbed, Value, json, kind, manifest, until_admitted, until_verdict};

use super::drains::OnOneNode;
use super::meter;
use crate::incidents::Protection;
use crate::routing::cases::{outlast_the_settle_time, set};

need_catching! { updates:
    a_rolling_update,
    a_scale_to_zero,
    a_scale_to_zero_after_the_traffic_has_moved,
}

async fn a_rolling_update(bed: &Testbed, protection: Protection) {
    let web = OnOneNode::start(bed, manifest::stateful_set("web", "v1", 2)).await;
    bed.elb.stall_checks(&web.group);
    bed.kube.patch(kind::STATEFUL_SET, "web", manifest::template(manifest::pod("web", "v2"))).await.assert_allowed();
    let updated = |pod: &Value| pod["metadata"]["labels"]["version"] == "v2" && pod["status"]["phase"] == "Running";
    bed.kube.wait_for(kind::POD, "web-1", "is updated", updated).await;
    outlast_the_settle_time().await;
    if protection == Protection::Enforced {
        assert_eq!(bed.kube.pod_names("version=v1").await, ["web-0".to_owned()].into());
        assert!(bed.kube.caught_pods().await.is_empty());
    }

    bed.elb.resume_checks(&web.group);
    bed.kube.wait_for_pods("version=v2", 2).await;
    bed.elb.wait_for_healthy(&web.group, 2).await;
    protection.assert_outcome(&web.meter.finish().await);
}

async fn a_scale_to_zero(bed: &Testbed, protection: Protection) {
    let web = OnOneNode::start(bed, manifest::stateful_set("web", "v1", 2)).await;
    let zero = async || bed.kube.patch(kind::STATEFUL_SET, "web", json!({"spec": {"replicas": 0}})).await;
    bed.kube.scale(kind::STATEFUL_SET, "web", 1).await.assert_allowed();
    bed.kube.wait_for_pods("app=web", 1).await;

    protection.expect(bed.kube.scale(kind::STATEFUL_SET, "web", 0).await, "refuse", "last-pods");
    protection.expect(zero().await, "refuse", "last-pods");
    outlast_the_settle_time().await;
    protection.assert_outcome(&web.meter.finish().await);

    if protection == Protection::Enforced {
        set(bed, kind::STATEFUL_SET, "web", "allow-zero", "true").await;
        until_verdict("warn (intended)", zero).await;
    }
    bed.kube.wait_for_pods("app=web", 0).await;
}

/// A Deployment's would be a catch.
async fn a_scale_to_zero_after_the_traffic_has_moved(bed: &Testbed, protection: Protection) {
    bed.kube.create(manifest::stateful_set("old", "v1", 1)).await;
    bed.kube.create(manifest::service("old", json!({"app": "old"}))).await;
    bed.unrouted_app("new", 1).await;
    bed.kube.create(manifest::weighted_ingress("web", &[("old", 50), ("new", 50)])).await;
    let meter = meter(bed, "web").await;
    let rule_writes = bed.elb.rule_writes_to(&balancer_name(bed.kube.namespace(), "web"));
    rule_writes.stall();
    let (key, action) = (manifest::action_key("web"), manifest::forward(&[("old", 0), ("new", 100)]));
    let shift = async || bed.kube.annotate(kind::INGRESS, "web", &key, action.as_str()).await;
    until_admitted("the weight moves", shift).await;

    let zero = async || bed.kube.scale(kind::STATEFUL_SET, "old", 0).await;
    protection.expect(zero().await, "hold", "traffic-leaving");
    outlast_the_settle_time().await;
    rule_writes.resume();
    until_verdict("allow", zero).await;
    bed.kube.wait_for_pods("app=old", 0).await;
    protection.assert_outcome(&meter.finish().await);
}
