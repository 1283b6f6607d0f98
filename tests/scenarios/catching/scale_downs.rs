//! Scale-downs whose denial would slow, abort or wedge a release. `tests/peers` has Argo's with the real controller.

use testbed::cluster::CONTROLLER_MANAGER;
use testbed::elb::Health;
use testbed::releases::Split;
use testbed::standin::kubelet::{BEHAVIOUR, UNHEALTHY};
use testbed::{Json, Testbed, Value, With, eventually, json, kind, manifest, until_admitted};

use super::{Lagging, assert_caught_under, canary, meter};
use crate::incidents::Protection;
use crate::routing::cases::outlast_the_settle_time;

need_catching! { releases:
    no_step_of_a_dynamic_canary_waits,
    a_step_makes_progress_while_the_alb_lags,
    an_autoscaler_gets_its_pods_while_the_alb_lags,
    a_second_route_names_the_stable_service,
    a_third_revision_fixes_a_bad_second,
}

async fn no_step_of_a_dynamic_canary_waits(bed: &Testbed, protection: Protection) {
    let release = canary::replay(bed).await;
    assert_eq!(release.denied, 0, "the release took {:?}", release.took);
    protection.assert_outcome(&release.tally);
}

/// Argo's progress deadline runs until the ReplicaSet reports its new size.
async fn a_step_makes_progress_while_the_alb_lags(bed: &Testbed, protection: Protection) {
    let web = Lagging::new(bed).await;
    protection.expect(web.scale("v1", 0).await, "catch", "traffic-leaving");
    web.wait_for_size("v1", 0).await;
    outlast_the_settle_time().await;
    assert!(!web.wait_for_size("v1", 0).await.has_condition("ReplicaFailure"));

    if protection == Protection::Enforced {
        assert_eq!(bed.kube.caught_pods().await, web.old);
        for pod in &web.old {
            let record = assert_caught_under(bed, pod, "Rollout/web", "scale-down").await;
            assert_eq!([record["replicaSet"].text(), record["reason"].text()], ["web-v1", "traffic-leaving"]);
            assert_eq!(record["caller"], CONTROLLER_MANAGER);
        }
        assert_eq!(bed.elb.count(&web.group(&web.ping), Health::Healthy), 2);
        bed.kube.wait_for_guard_event("web", "catch (traffic-leaving)").await;
    }
    web.rule_writes.resume();
    web.wait_for_pods("v1", 0).await;
    protection.assert_outcome(&web.meter.finish().await);
}

/// Argo scales the canary up only once the stable ReplicaSet's scale-down is stored.
async fn an_autoscaler_gets_its_pods_while_the_alb_lags(bed: &Testbed, protection: Protection) {
    let web = Lagging::new(bed).await;
    bed.kube.scale(kind::ROLLOUT, "web", 6).await.assert_allowed();
    protection.expect(web.scale("v1", 0).await, "catch", "traffic-leaving");
    web.scale("v2", 6).await.assert_allowed();
    web.wait_for_size("v1", 0).await;
    bed.elb.wait_for_healthy(&web.group(&web.pong), 6).await;

    web.rule_writes.resume();
    web.wait_for_pods("v1", 0).await;
    protection.assert_outcome(&web.meter.finish().await);
}

/// Argo flips the stable Service only once the stable ReplicaSet is empty.
async fn a_second_route_names_the_stable_service(bed: &Testbed, protection: Protection) {
    let web = bed.mesh_canary("web", Split::Hosts).await;
    bed.kube.create(manifest::ingress("second", "web-stable")).await;
    let (own, second) = (bed.meter(web.entrance()).await, meter(bed, "second").await);

    until_admitted("Argo moves the weight", async || web.declare(0, 100).await).await;
    let reply = web.scale("v1", 0).await;
    assert_eq!(reply.verdict().is_some_and(|it| it.contains("catch (")), protection == Protection::Enforced);
    reply.assert_ok();
    web.wait_for_size("v1", 0).await;
    outlast_the_settle_time().await;
    web.select("web-stable", "v2").await.assert_ok();
    web.set_status(json!({"stableRS": "v2", "currentStepIndex": 2})).await;

    web.wait_for_pods("v1", 0).await;
    bed.kube.wait_until_unbridged("web-stable").await;
    eventually("v2 serves the second route", async || second.tally().served_by("v2") > 0).await;
    protection.assert_outcome(&second.finish().await);
    if protection == Protection::Enforced {
        own.tally().assert_lossless();
    }
}

/// The second revision's pod is Ready and fails the ALB's check. With the first one's, it uses up `maxSurge`.
async fn a_third_revision_fixes_a_bad_second(bed: &Testbed, protection: Protection) {
    let group = bed.web_app("web", 1).await;
    let meter = meter(bed, "web").await;
    let release = async |pod: Value| {
        bed.kube.update(kind::DEPLOYMENT, "web", |it| it["spec"]["template"] = pod.clone()).await.assert_allowed();
    };

    release(manifest::pod("web", "v2").annotated(BEHAVIOUR, UNHEALTHY)).await;
    eventually("v2 fails its check", async || bed.elb.count(&group, Health::Unhealthy) == 1).await;
    if protection == Protection::Enforced {
        // A bad update still fails in plain sight.
        bed.kube.wait_for_guard_event("web", "refuse (last-pods)").await;
        assert!(bed.kube.caught_pods().await.is_empty());
    }

    release(manifest::pod("web", "v3")).await;
    bed.kube.rolled_out("web").await;
    bed.kube.wait_for_pods("app=web", 1).await;
    eventually("v3 serves", async || meter.tally().served_by("v3") > 0).await;
    protection.assert_outcome(&meter.finish().await);
}
