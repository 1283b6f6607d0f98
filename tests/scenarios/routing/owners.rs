//! The writes of the controller that owns a field stand, and its releases end.

use testbed::argo::{HASH, Rollout};
use testbed::elb::BalancerType;
use testbed::flagger::Canary;
use testbed::standin::kubelet::{BEHAVIOUR, CRASH_LOOP};
use testbed::{Json, Kind, Testbed, Value, With, json, kind, manifest, until_admitted};

use super::cases::*;
use super::routers::Router;
use super::routers::Router::{Alb, Http, Istio};

const MANAGED_BY: &str = "argo-rollouts.argoproj.io/managed-by-rollouts";

side_by_side! { keep_leaves_an_owners_own_write_alone:
    the_stable_service_becomes_the_root_service,
    the_service_is_marked_as_another_rollouts,
    flagger_adds_a_host_and_its_label(kind::VIRTUAL_SERVICE, "hosts"),
    flagger_adds_a_host_and_its_label(kind::HTTP_ROUTE, "hostnames"),
    a_route_has_the_canarys_name_but_flagger_never_wrote_it,
    a_canary_becomes_a_delegate,
}

side_by_side! { a_controller_is_not_denied_the_write_that_ends_its_release:
    flagger_skips_the_analysis(kind::VIRTUAL_SERVICE, json!({"skipAnalysis": true})),
    flagger_skips_the_analysis(kind::HTTP_ROUTE, json!({"skipAnalysis": true})),
    flagger_skips_the_analysis(kind::VIRTUAL_SERVICE, json!({"analysis": null})),
    a_second_route_names_a_stable_service_that_scales_away(Alb, Alb),
    a_second_route_names_a_stable_service_that_scales_away(Istio, Istio),
    a_second_route_names_a_stable_service_that_scales_away(Alb, Http),
    an_abort_empties_a_test_route(Alb),
    an_abort_empties_a_test_route(Istio),
    a_blue_green_abort_empties_a_test_route,
}

/// What Argo does to a Service that its Rollout no longer names.
async fn assert_argo_may_strip(web: &Rollout, service: &str) {
    let strip = json!({"metadata": {"annotations": {MANAGED_BY: null}}, "spec": {"selector": {HASH: null}}});
    let stored = web.kube.patch(kind::SERVICE, service, strip).await.assert_ok();
    assert_eq!(stored["spec"]["selector"], json!({"app": "web"}));
}

async fn the_stable_service_becomes_the_root_service(bed: &Testbed) {
    let web = Alb.canary(bed, 1, json!({})).await;
    web.add_service("next", "v1").await;
    let canary = json!({"stableService": "next", "trafficRouting": {"alb": {"rootService": "stable"}}});
    bed.kube.patch(kind::ROLLOUT, "web", spec(json!({"strategy": {"canary": canary}}))).await.assert_allowed();
    assert_argo_may_strip(&web, "stable").await;
    patch_gets(bed, kind::SERVICE, "next", spec(json!({"selector": {HASH: null}})), "keep (overwrite)").await;
}

/// Argo asks only the Rollout that the annotation names.
async fn the_service_is_marked_as_another_rollouts(bed: &Testbed) {
    let web = Istio.canary(bed, 1, json!({})).await;
    bed.kube.annotate(kind::SERVICE, "stable", MANAGED_BY, "deleted").await.assert_allowed();
    assert_argo_may_strip(&web, "stable").await;
}

/// Once a Canary has `apex` metadata, Flagger also puts its selector label on the route.
async fn flagger_adds_a_host_and_its_label(bed: &Testbed, router: Kind, hosts: &str) {
    let web = bed.flagger("web", 1, router).await;
    let service = json!({"hosts": ["shop.example"], "apex": {"annotations": {"example.com/team": "shop"}}});
    bed.kube.patch(kind::CANARY, "web", spec(json!({"service": service}))).await.assert_ok();
    let rewrite = spec(json!({hosts: ["shop.example"]})).labelled("app", "web").annotated("example.com/team", "shop");
    let stored = web.kube.patch(router, "web", rewrite).await.assert_allowed();
    assert_eq!(
        [&stored["spec"][hosts], &stored["metadata"]["labels"]],
        [&json!(["shop.example"]), &json!({"app": "web"})]
    );
    patch_gets(bed, router, "web", json!({}).labelled("commit", "abc"), "keep (overwrite)").await;
}

async fn a_route_has_the_canarys_name_but_flagger_never_wrote_it(bed: &Testbed) {
    let web = bed.flagger("web", 1, kind::VIRTUAL_SERVICE).await;
    bed.kube.create(manifest::http_route("web", &[(&web.primary(), 100), ("web-canary", 0)])).await;
    let edit = manifest::http_route("web", &[("web", 100)]).labelled("commit", "abc");
    patch_gets(bed, kind::HTTP_ROUTE, "web", edit, ALLOW).await;
}

async fn a_canary_becomes_a_delegate(bed: &Testbed) {
    let web = bed.flagger("web", 1, kind::VIRTUAL_SERVICE).await;
    let service = json!({"delegation": true, "apex": {"labels": {"tier": "front"}}});
    bed.kube.patch(kind::CANARY, "web", spec(json!({"service": service}))).await.assert_ok();
    let rewrite = spec(json!({"hosts": null})).labelled("app", "web").labelled("tier", "front");
    let stored = web.kube.patch(kind::VIRTUAL_SERVICE, "web", rewrite).await.assert_ok();
    assert!(stored["spec"]["hosts"].is_null() && stored.has_labels(&json!({"app": "web"})), "{stored}");
}

/// Flagger at 70/30, with no Ready pod in the primary. Returns the refusal of 100/0.
pub async fn with_a_dead_primary(bed: &Testbed, router: Kind) -> (Canary, String) {
    let web = bed.flagger("web", 1, router).await;
    web.start_analysis("v2", 30).await;
    let pod = bed.kube.list(kind::POD, "app=web-primary").await.remove(0);
    bed.kube.annotate(kind::POD, pod.name(), BEHAVIOUR, CRASH_LOOP).await.assert_ok();
    bed.kube.wait_for(kind::DEPLOYMENT, &web.primary(), "is down", |it| it["status"]["readyReplicas"].is_null()).await;
    let build = if router == kind::HTTP_ROUTE { manifest::http_route } else { manifest::virtual_service };
    let back = spec(build("web", &[("web-primary", 100), ("web-canary", 0)])["spec"].take());
    let refusal = patch_gets(bed, router, "web", back, EMPTY_BACKEND).await;
    (web, refusal)
}

async fn flagger_skips_the_analysis(bed: &Testbed, router: Kind, skip: Value) {
    let (web, _) = with_a_dead_primary(bed, router).await;
    bed.kube.patch(kind::CANARY, "web", spec(skip)).await.assert_ok();
    web.set_weights(100, 0).await.assert_warned("empty-backend");
}

async fn add_route(bed: &Testbed, router: Router, name: &str, service: &str) {
    let route = match router {
        Alb => manifest::ingress(name, service),
        _ => router.route(&[(service, 100)]).with(json!({"metadata": {"name": name}})),
    };
    // Istio calls a rule `primary` only where Argo manages it.
    bed.kube.create(serde_json::from_str(&route.to_string().replace("primary", name)).unwrap()).await;
    if router == Alb {
        let group = testbed::standin::rules::group(bed.kube.namespace(), name, service, "80");
        bed.elb.wait_for_healthy(&group.arn(), 1).await;
    }
}

async fn emptying_a_revision_gets(bed: &Testbed, version: &str, verdict: &str) {
    patch_gets(bed, kind::REPLICA_SET, &format!("web-{version}"), spec(json!({"replicas": 0})), verdict).await;
}

async fn a_second_route_names_a_stable_service_that_scales_away(bed: &Testbed, router: Router, second: Router) {
    let web = router.canary(bed, 1, json!({"dynamicStableScale": true})).await;
    add_route(bed, second, "internal", "stable").await;
    emptying_a_revision_gets(bed, "v1", LAST_PODS).await;
    until_admitted("all to the canary", async || router.weigh(bed, &[("stable", 0), ("canary", 100)]).await).await;
    let weights =
        json!({"canary": {"weight": 100, "podTemplateHash": "v2"}, "stable": {"weight": 0, "podTemplateHash": "v1"}});
    web.set_status(json!({"currentStepIndex": 1, "canary": {"weights": weights}})).await;
    emptying_a_revision_gets(bed, "v1", "warn (intended)").await;
}

/// Labels the pods of `v2`, as Argo does with ephemeral metadata, and gives them a Service and a route.
async fn add_test_route(bed: &Testbed, router: Router) {
    let role = json!({}).labelled("role", "test");
    bed.kube.patch(kind::REPLICA_SET, "web-v2", manifest::template(role.clone())).await.assert_ok();
    for pod in bed.kube.list(kind::POD, &format!("{HASH}=v2")).await {
        bed.kube.patch(kind::POD, pod.name(), role.clone()).await.assert_ok();
    }
    bed.kube.create(manifest::service("test", json!({"app": "web", "role": "test"}))).await;
    add_route(bed, router, "test", "test").await;
}

async fn an_abort_empties_a_test_route(bed: &Testbed, router: Router) {
    let web = router.canary(bed, 1, json!({"canaryMetadata": {"labels": {"role": "test"}}})).await;
    add_test_route(bed, router).await;
    web.set_status(json!({"abort": true})).await;
    until_admitted("the canary Service returns", async || web.select("canary", "v1").await).await;
    emptying_a_revision_gets(bed, "v2", "warn (last-pods)").await;
    emptying_a_revision_gets(bed, "v1", LAST_PODS).await;
}

async fn a_blue_green_abort_empties_a_test_route(bed: &Testbed) {
    let web = bed.blue_green("web", 1, BalancerType::Application).await;
    let strategy = json!({"blueGreen": {"previewMetadata": {"labels": {"role": "test"}}}});
    bed.kube.patch(kind::ROLLOUT, "web", spec(json!({"strategy": strategy}))).await.assert_allowed();
    add_test_route(bed, Http).await;
    web.set_status(json!({"abort": true})).await;
    emptying_a_revision_gets(bed, "v2", "warn (last-pods)").await;
}
