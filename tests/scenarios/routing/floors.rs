//! `min-healthy` and `strict`, on writes other than a ReplicaSet's scale-down.

use testbed::argo::HASH;
use testbed::elb::BalancerType;
use testbed::standin::rules;
use testbed::{Entrance, Testbed, With, json, kind, manifest, until_admitted};

use super::cases::*;
use super::routers::Router::{Alb, Http, Istio};
use super::routers::{Router, group};

const BELOW_FLOOR: &str = "refuse (below-floor)";
const FLOOR_FALLS: &str = "warn (below-floor)";

side_by_side! { a_floor_holds_on_every_table:
    everything_returns_to_a_shrunken_stable(Istio),
    everything_returns_to_a_shrunken_stable(Alb),
    weight_waits_for_pods_that_are_on_their_way,
    a_flip_picks_too_few_pods(Http),
    a_flip_picks_too_few_pods(Alb),
    a_chart_drops_its_replicas,
    an_autoscaler_shrinks_a_rollout,
    a_preview_service_has_users(&[("strict", "true"), ("min-healthy", "1")]),
    a_preview_service_has_users(&[("min-healthy", "1")]),
    a_preview_service_has_users(&[("strict", "true")]),
}

async fn everything_returns_to_a_shrunken_stable(bed: &Testbed, router: Router) {
    let web = router.canary(bed, 4, json!({"dynamicStableScale": true})).await;
    web.scale("v2", 3).await.assert_allowed();
    web.wait_for_pods("v2", 3).await;
    until_admitted("most to the canary", async || router.weigh(bed, &[("stable", 25), ("canary", 75)]).await).await;
    set(bed, kind::ROLLOUT, "web", "min-healthy", "100%").await;
    let back = [("stable", 100), ("canary", 0)];
    router.weights_get(bed, &back, BELOW_FLOOR).await;
    web.scale("v1", 4).await.assert_allowed();
    router.weights_get(bed, &back, ALLOW).await;
}

async fn weight_waits_for_pods_that_are_on_their_way(bed: &Testbed) {
    Alb.blue_and_green(bed).await;
    set(bed, kind::DEPLOYMENT, "green", "min-healthy", "2").await;
    bed.elb.stall_checks(&group(bed, "green"));
    bed.kube.scale(kind::DEPLOYMENT, "green", 2).await.assert_allowed();
    let moved = [("blue", 0), ("green", 100)];
    Alb.weights_get(bed, &moved, REGISTERING).await;
    bed.elb.resume_checks(&group(bed, "green"));
    Alb.weights_get(bed, &moved, ALLOW).await;
}

async fn a_flip_picks_too_few_pods(bed: &Testbed, router: Router) {
    router.blue_and_green(bed).await;
    bed.kube.scale(kind::DEPLOYMENT, "blue", 2).await.assert_allowed();
    bed.kube.rolled_out("blue").await;
    router.wait_for_healthy(bed, "blue", 2).await;
    set(bed, kind::NAMESPACE, bed.kube.namespace(), "min-healthy", "2").await;
    let flip = spec(json!({"selector": {"app": "green"}}));
    patch_gets(bed, kind::SERVICE, "blue", flip.clone(), BELOW_FLOOR).await;
    bed.kube.scale(kind::DEPLOYMENT, "green", 2).await.assert_allowed();
    patch_gets(bed, kind::SERVICE, "blue", flip, if router == Alb { BRIDGED } else { ALLOW }).await;
}

async fn a_chart_drops_its_replicas(bed: &Testbed) {
    bed.web_app("web", 6).await;
    set(bed, kind::DEPLOYMENT, "web", "min-healthy", "50%").await;
    patch_gets(bed, kind::DEPLOYMENT, "web", spec(json!({"replicas": null})), FLOOR_FALLS).await;
    patch_gets(bed, kind::DEPLOYMENT, "web", spec(json!({"replicas": 3})), ALLOW).await;
}

async fn an_autoscaler_shrinks_a_rollout(bed: &Testbed) {
    let web = Istio.canary(bed, 4, json!({})).await;
    web.scale("v1", 4).await.assert_allowed();
    web.wait_for_pods("v1", 4).await;
    set(bed, kind::ROLLOUT, "web", "min-healthy", "50%").await;
    settles_on(FLOOR_FALLS, async || bed.kube.dry_run().scale(kind::ROLLOUT, "web", 1).await).await;
}

async fn a_preview_service_has_users(bed: &Testbed, keys: &[(&str, &str)]) {
    let web = bed.blue_green("web", 1, BalancerType::Application).await;
    let preview = spec(json!({"strategy": {"blueGreen": {"previewService": "preview"}}}));
    let keyed = keys.iter().fold(preview, |it, (key, value)| it.annotated(&format!("kube-belay.io/{key}"), value));
    bed.kube.patch(kind::ROLLOUT, "web", keyed).await.assert_allowed();
    web.add_service("preview", "v2").await;
    bed.kube.create(manifest::ingress("preview", "preview")).await;
    bed.elb.wait_for_healthy(&rules::group(bed.kube.namespace(), "preview", "preview", "80").arn(), 1).await;
    let meter = bed.meter(Entrance::of("preview").within(bed.kube.namespace())).await;

    web.add_revision("v3", 0).await;
    patch_gets(bed, kind::SERVICE, "preview", spec(json!({"selector": {HASH: "v3"}})), BRIDGED).await;
    web.select("preview", "v3").await.assert_verdict(true, BRIDGED);
    meter.send(100).await;
    web.scale("v3", 1).await.assert_allowed();
    bed.kube.wait_until_unbridged("preview").await;
    meter.finish().await.assert_lossless();
}
