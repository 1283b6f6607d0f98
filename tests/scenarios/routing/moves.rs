//! Writes that take a whole route away, or move weight sooner than endpoints follow.

use testbed::argo::HASH;
use testbed::releases::Split;
use testbed::{Json, Kind, Tally, Testbed, Value, With, json, kind, manifest, secs, until_admitted};

use super::cases::*;
use super::routers::Router::{Alb, AlbGateway, Grpc, Http, Istio, Nlb};
use super::routers::{ALB, FRONT, Router};
use crate::incidents::Protection;

const MOVED: &str = "warn (route-moved)";
const NO_WEIGHT: &str = "warn (no-weight)";

side_by_side! { a_write_that_takes_a_route_away_says_so:
    the_route_is_deleted(Alb),
    the_route_is_deleted(Istio),
    the_route_is_deleted(Http),
    the_route_is_deleted(Grpc),
    a_canary_is_deleted(kind::VIRTUAL_SERVICE),
    an_edit_gets(Alb, annotation(&format!("{ALB}/group.name"), "shared"), MOVED),
    an_edit_gets(Alb, annotation(&format!("{ALB}/scheme"), "internet-facing"), MOVED),
    an_edit_gets(Alb, spec(json!({"ingressClassName": "nginx"})), MOVED),
    an_edit_gets(Nlb, annotation("service.beta.kubernetes.io/aws-load-balancer-scheme", "internet-facing"), MOVED),
    an_edit_gets(Http, spec(json!({"parentRefs": []})), MOVED),
    an_edit_gets(Alb, Alb.route(&[("blue", 0), ("green", 0)]), NO_WEIGHT),
    an_edit_gets(Alb, json!({"metadata": {"annotations": {manifest::action_key(FRONT): null}}}), NO_WEIGHT),
    an_edit_gets(AlbGateway, AlbGateway.route(&[("blue", 0), ("green", 0)]), NO_WEIGHT),
    an_edit_gets(Istio, Istio.route(&[("blue", 0), ("green", 0)]), NO_WEIGHT),
    an_edit_gets(Grpc, Grpc.route(&[]), NO_WEIGHT),
}

side_by_side! { weight_waits_until_the_proxies_know_a_flipped_services_pods:
    weight_returns_just_after_the_stable_service_flips(Http),
    weight_returns_just_after_the_stable_service_flips(Grpc),
    weight_returns_just_after_the_stable_service_flips(Istio),
    weight_returns_just_after_the_stable_subset_is_relabelled,
    a_canary_starts_just_after_its_service_leaves_the_stable_pods,
    a_paused_deployment_is_not_replacing_its_pods(json!({"type": "Recreate", "rollingUpdate": null})),
    a_paused_deployment_is_not_replacing_its_pods(json!({"rollingUpdate": {"maxUnavailable": "100%"}})),
}

crate::needs_the_guard!(a_gateway_that_learns_weights_before_endpoints, replay);

async fn replay(bed: &Testbed, protection: Protection) -> Tally {
    let web = bed.mesh_canary("web", Split::HttpRoute).await;
    web.declare(0, 100).await.assert_allowed();
    web.scale_when_woken("v1", 0).await;
    web.set_status(json!({"stableRS": "v2"})).await;
    web.wait_for_pods("v1", 0).await;
    bed.mesh.set_lag(secs(0.1));
    bed.mesh.set_endpoint_lag(secs(2.0));
    let meter = bed.meter(web.entrance()).await;

    web.select("web-stable", "v2").await.assert_allowed();
    let denials = until_admitted("the weight returns", async || web.declare(100, 0).await).await;
    assert!(protection == Protection::None || denials.iter().all(|it| it.contains(REGISTERING)), "{denials:?}");
    meter.finish().await
}

fn annotation(key: &str, value: &str) -> Value {
    json!({}).annotated(key, value)
}

async fn the_route_is_deleted(bed: &Testbed, router: Router) {
    router.blue_and_green(bed).await;
    let collector = bed.kube.as_user("system:serviceaccount:kube-system:generic-garbage-collector");
    collector.dry_run().delete(router.kind(), FRONT).await.assert_allowed();
    assert_says(&bed.kube.delete(router.kind(), FRONT).await.assert_warned("routed-delete"), FRONT);
}

async fn a_canary_is_deleted(bed: &Testbed, router: Kind) {
    bed.flagger("web", 1, router).await;
    settles_on("warn (routed-delete)", async || bed.kube.dry_run().delete(kind::CANARY, "web").await).await;
}

async fn an_edit_gets(bed: &Testbed, router: Router, edit: Value, verdict: &str) {
    router.blue_and_green(bed).await;
    patch_gets(bed, router.kind(), FRONT, edit, verdict).await;
    bed.kube.annotate(router.kind(), FRONT, "example.com/team", "shop").await.assert_allowed();
}

async fn weight_returns_just_after_the_stable_service_flips(bed: &Testbed, router: Router) {
    let web = router.canary(bed, 1, json!({})).await;
    until_admitted("all to the canary", async || router.weigh(bed, &[("stable", 0), ("canary", 100)]).await).await;
    web.set_status(json!({"stableRS": "v2", "currentStepIndex": 3})).await;
    settle_slowly(bed).await;
    web.select("stable", "v2").await.assert_allowed();
    let back = [("stable", 100), ("canary", 0)];
    router.weigh(bed, &back).await.assert_held("replacements-registering");
    settle_quickly(bed).await;
    router.weights_get(bed, &back, ALLOW).await;
}

async fn weight_returns_just_after_the_stable_subset_is_relabelled(bed: &Testbed) {
    let web = bed.mesh_canary("web", Split::Subsets).await;
    web.declare(0, 100).await.assert_allowed();
    web.set_status(json!({"stableRS": "v2", "currentStepIndex": 2})).await;
    settle_slowly(bed).await;
    let subsets = ["stable", "canary"].map(|name| (name, json!({HASH: "v2"})));
    web.kube.apply(manifest::destination_rule("web", &subsets)).await.assert_allowed();
    web.declare(100, 0).await.assert_held("replacements-registering");
    settle_quickly(bed).await;
    until_admitted("the weight returns", async || web.declare(100, 0).await).await;
}

/// A proxy that has yet to follow sends the canary's share to the stable pods, which is harmless.
async fn a_canary_starts_just_after_its_service_leaves_the_stable_pods(bed: &Testbed) {
    let web = Http.canary(bed, 1, json!({})).await;
    web.select("canary", "v1").await.assert_allowed();
    outlast_the_settle_time().await;
    web.add_revision("v3", 1).await;
    web.select("canary", "v3").await.assert_allowed();
    Http.weigh(bed, &[("stable", 50), ("canary", 50)]).await.assert_allowed();
}

/// Kruise pauses a Deployment, and scales its ReplicaSets itself.
async fn a_paused_deployment_is_not_replacing_its_pods(bed: &Testbed, strategy: Value) {
    apps(bed, &["web", "new"]).await;
    bed.kube.patch(kind::SERVICE, "web", spec(json!({"selector": {"version": "v1"}}))).await.assert_allowed();
    Http.weigh(bed, &[("web", 50), ("new", 50)]).await.assert_ok();
    let paused = spec(json!({"paused": true, "strategy": strategy, "template": manifest::pod("web", "v2")}));
    bed.kube.patch(kind::DEPLOYMENT, "web", paused).await.assert_ok();
    let old = bed.kube.list(kind::REPLICA_SET, "app=web").await.remove(0);
    patch_gets(bed, kind::REPLICA_SET, old.name(), spec(json!({"replicas": 0})), LAST_PODS).await;
}
