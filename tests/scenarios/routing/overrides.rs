//! An override lifts every denial, and ends when it is revoked.

use testbed::argo::HASH;
use testbed::{Json, Reply, Testbed, Value, With, json, kind, manifest};

use super::cases::*;
use super::owners::with_a_dead_primary;
use super::routers::Router::{Alb, Http, Istio, Nlb};
use super::routers::{FRONT, Router};
use crate::support::release;

const UNTIL: &str = "kube-belay.io/allow-until";

side_by_side! { an_override_lifts_every_denial:
    flagger_rewrites_its_route_without_the_override,
    a_sync_replaces_the_route_without_the_override(Alb, "ingress"),
    a_sync_replaces_the_route_without_the_override(Nlb, "svc"),
    a_sync_replaces_the_service_without_the_override,
    an_override_lifts_keep_from_a_rollouts_service,
    an_override_lifts_keep_from_flaggers_route,
    a_cold_flip_is_bridged_all_the_same,
    a_key_on_the_gaining_workload_counts(Http, "mode", "audit", "audit: would refuse (empty-backend)"),
    a_key_on_the_gaining_workload_counts(Istio, "allow-zero", "true", "warn (intended)"),
    an_override_on_the_gaining_workload_counts,
    allow_zero_permits_an_empty_selector,
}

side_by_side! { a_copy_of_an_override_is_none:
    the_deployment_controller_copies_it,
    an_undo_copies_it_back,
    argo_copies_it,
}

/// A full Update, which like Flagger's and `kubectl replace` has none of the guard's annotations.
async fn rewrite(bed: &Testbed, kind: testbed::Kind, name: &str, patch: Value) -> Reply {
    let patch = patch.with(json!({"metadata": {"name": name}}));
    let forget = json!({"metadata": {"annotations": {UNTIL: null}}});
    bed.kube.update(kind, name, |it| *it = it.take().with(patch.clone()).with(forget.clone())).await
}

async fn flagger_rewrites_its_route_without_the_override(bed: &Testbed) {
    let (web, refusal) = with_a_dead_primary(bed, kind::VIRTUAL_SERVICE).await;
    assert_says(&refusal, "kube-belay allow virtualservice/web");
    belay(bed, "allow virtualservice/web --for 15m").await.assert_success();
    let back = manifest::virtual_service("web", &[("web-primary", 100), ("web-canary", 0)]);
    assert_says(&rewrite(bed, kind::VIRTUAL_SERVICE, "web", back).await.assert_warned("empty-backend"), "allow-until");
    assert_eq!(web.weights().await, Some((100, 0)));
}

/// Blue has all the traffic, and moving it to `empty` is refused.
async fn beside_an_empty_app(bed: &Testbed, router: Router) -> [(&'static str, u32); 2] {
    tokio::join!(bed.unrouted_app("blue", 1), bed.unrouted_app("empty", 0));
    router.weigh(bed, &[("blue", 100), ("empty", 0)]).await.assert_ok();
    router.wait_for_healthy(bed, "blue", 1).await;
    let onto_nothing = [("blue", 0), ("empty", 100)];
    router.weights_get(bed, &onto_nothing, EMPTY_BACKEND).await;
    onto_nothing
}

async fn a_sync_replaces_the_route_without_the_override(bed: &Testbed, router: Router, short: &str) {
    let weights = beside_an_empty_app(bed, router).await;
    belay(bed, &format!("allow {short}/{FRONT} --for 15m")).await.assert_success();
    let edit = json!({"metadata": router.route(&weights)["metadata"]});
    rewrite(bed, router.kind(), FRONT, edit).await.assert_warned("empty-backend");
}

async fn a_sync_replaces_the_service_without_the_override(bed: &Testbed) {
    Http.blue_and_green(bed).await;
    belay(bed, "allow svc/blue --for 15m").await.assert_success();
    rewrite(bed, kind::SERVICE, "blue", spec(json!({"selector": {"app": "none"}})))
        .await
        .assert_warned("empty-selector");
}

async fn an_override_lifts_keep_from_a_rollouts_service(bed: &Testbed) {
    Istio.canary(bed, 1, json!({})).await;
    let strip = spec(json!({"selector": {HASH: null}}));
    patch_gets(bed, kind::SERVICE, "stable", strip.clone(), "keep (overwrite)").await;
    belay(bed, "allow svc/stable --for 15m").await.assert_success();
    let stored = bed.kube.patch(kind::SERVICE, "stable", strip).await.assert_ok();
    assert_eq!(stored["spec"]["selector"], json!({"app": "web"}));
}

async fn an_override_lifts_keep_from_flaggers_route(bed: &Testbed) {
    let web = bed.flagger("web", 1, kind::HTTP_ROUTE).await;
    patch_gets(bed, kind::HTTP_ROUTE, "web", web.route_in_git(), "keep (overwrite)").await;
    belay(bed, "allow httproute/web --for 15m").await.assert_success();
    let stored = rewrite(bed, kind::HTTP_ROUTE, "web", web.route_in_git()).await.assert_ok();
    assert_eq!(stored["spec"], web.route_in_git()["spec"]);
}

async fn a_cold_flip_is_bridged_all_the_same(bed: &Testbed) {
    Alb.blue_and_green(bed).await;
    let meter = bed.meter(Alb.entrance(bed)).await;
    belay(bed, "allow svc/blue --for 15m").await.assert_success();
    rewrite(bed, kind::SERVICE, "blue", spec(json!({"selector": {"app": "green"}})))
        .await
        .assert_verdict(true, BRIDGED);
    bed.kube.wait_until_unbridged("blue").await;
    meter.finish().await.assert_lossless();
}

async fn a_key_on_the_gaining_workload_counts(bed: &Testbed, router: Router, key: &str, value: &str, verdict: &str) {
    let weights = beside_an_empty_app(bed, router).await;
    set(bed, kind::DEPLOYMENT, "empty", key, value).await;
    router.weights_get(bed, &weights, verdict).await;
}

async fn an_override_on_the_gaining_workload_counts(bed: &Testbed) {
    let weights = beside_an_empty_app(bed, Alb).await;
    belay(bed, "allow deploy/empty --for 15m").await.assert_success();
    assert_says(&Alb.weights_get(bed, &weights, "warn (empty-backend)").await, "allow-until");
}

async fn allow_zero_permits_an_empty_selector(bed: &Testbed) {
    Alb.blue_and_green(bed).await;
    set(bed, kind::DEPLOYMENT, "blue", "allow-zero", "true").await;
    patch_gets(bed, kind::SERVICE, "blue", spec(json!({"selector": {"app": "none"}})), "warn (intended)").await;
}

fn has_override(object: &Value) -> bool {
    object["metadata"]["annotations"][UNTIL].is_string()
}

/// Overrides the routed Deployment `blue` until its ReplicaSet has a copy. Returns that one's name.
async fn override_blue(bed: &Testbed) -> String {
    Http.blue_and_green(bed).await;
    let name = bed.kube.list(kind::REPLICA_SET, "app=blue").await[0].name().to_owned();
    belay(bed, "allow deploy/blue --for 2h").await.assert_success();
    bed.kube.wait_for(kind::REPLICA_SET, &name, "has a copy", has_override).await;
    name
}

async fn emptying_a_replica_set_gets(bed: &Testbed, name: &str, verdict: &str) {
    patch_gets(bed, kind::REPLICA_SET, name, spec(json!({"replicas": 0})), verdict).await;
}

async fn the_deployment_controller_copies_it(bed: &Testbed) {
    let replica_set = override_blue(bed).await;
    emptying_a_replica_set_gets(bed, &replica_set, "warn (last-pods)").await;
    belay(bed, "allow deploy/blue --revoke").await.assert_success();
    emptying_a_replica_set_gets(bed, &replica_set, LAST_PODS).await;
    belay(bed, &format!("allow rs/{replica_set} --for 15m")).await.assert_success();
    emptying_a_replica_set_gets(bed, &replica_set, "warn (last-pods)").await;
}

async fn an_undo_copies_it_back(bed: &Testbed) {
    override_blue(bed).await;
    release(bed, "blue", "v2").await;
    bed.kube.rolled_out("blue").await;
    belay(bed, "allow deploy/blue --revoke").await.assert_success();
    bed.kubectl(&["rollout", "undo", "deploy/blue", "-n", bed.kube.namespace()]).await.assert_success();
    bed.kube.rolled_out("blue").await;
    emptying_gets(bed, "blue", LAST_PODS).await;
}

/// Argo copies a Rollout's annotations to its newest ReplicaSet, and never their removal.
async fn argo_copies_it(bed: &Testbed) {
    let web = Istio.canary(bed, 1, json!({})).await;
    Istio.weigh(bed, &[("stable", 50), ("canary", 50)]).await.assert_allowed();
    belay(bed, "allow rollout/web --for 2h").await.assert_success();
    let copy =
        json!({"metadata": {"annotations": bed.kube.get(kind::ROLLOUT, "web").await["metadata"]["annotations"]}});
    assert!(has_override(&web.kube.patch(kind::REPLICA_SET, "web-v2", copy).await.assert_ok()));
    belay(bed, "allow rollout/web --revoke").await.assert_success();
    emptying_a_replica_set_gets(bed, "web-v2", LAST_PODS).await;
}
