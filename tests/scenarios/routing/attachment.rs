//! A route counts only where it can attach, and speaks only for its own namespace.

use testbed::{Testbed, Value, With, json, kind, manifest};

use super::cases::*;
use super::routers::Router::{Grpc, Http, Istio};
use super::routers::{FRONT, Router};

side_by_side! { a_route_that_cannot_attach_sends_nothing:
    a_stray_route_asks_to_enforce_where_the_guard_is_off,
    a_route_has_no_parent(Http),
    a_route_has_no_parent(Grpc),
    every_parent_rejects_the_route,
    a_backend_elsewhere_needs_a_grant(Http),
    a_backend_elsewhere_needs_a_grant(Grpc),
    a_revoked_grant_settles,
    a_mesh_route_needs_no_grant,
    another_namespace_cannot_set_the_mode(Http, "off", "enforce", ALLOW),
    another_namespace_cannot_set_the_mode(Istio, "off", "enforce", ALLOW),
    another_namespace_cannot_set_the_mode(Istio, "enforce", "off", LAST_PODS),
}

/// Makes the app `web`, and another namespace whose route sends it everything, with this patch. Returns that namespace.
async fn routed_from_elsewhere(bed: &Testbed, router: Router, patch: Value) -> Testbed {
    let namespace = bed.kube.namespace();
    let edge = bed.beside(&format!("{namespace}-edge")).await;
    bed.unrouted_app("web", 1).await;
    let mut route = router.route(&[(&format!("web.{namespace}.svc.cluster.local"), 100)]);
    if router != Istio {
        route["spec"]["rules"][0]["backendRefs"] = json!([{"name": "web", "namespace": namespace, "port": 80}]);
    }
    edge.kube.create(route.with(patch)).await;
    wait_until_seen(&edge, router).await;
    edge
}

/// Waits until the guard has seen every route of this kind so far.
async fn wait_until_seen(bed: &Testbed, router: Router) {
    bed.unrouted_app("witness", 1).await;
    bed.kube.create(router.route(&[("witness", 100)]).with(json!({"metadata": {"name": "witness"}}))).await;
    bed.kube.until_emptying_gets("witness", LAST_PODS).await;
}

async fn set_mode(bed: &Testbed, mode: &str) {
    bed.kube.label(kind::NAMESPACE, bed.kube.namespace(), "kube-belay.io/mode", mode).await.assert_ok();
}

async fn grant(bed: &Testbed, router: Router, from: &Testbed, patch: Value) {
    bed.kube.apply(manifest::reference_grant(router.kind(), from.kube.namespace()).with(patch)).await.assert_ok();
}

async fn a_stray_route_asks_to_enforce_where_the_guard_is_off(bed: &Testbed) {
    set_mode(bed, "off").await;
    routed_from_elsewhere(bed, Http, spec(json!({"parentRefs": []})).annotated("kube-belay.io/mode", "enforce")).await;
    emptying_gets(bed, "web", ALLOW).await;
}

async fn a_route_has_no_parent(bed: &Testbed, router: Router) {
    bed.unrouted_app("web", 1).await;
    bed.kube.create(router.route(&[("web", 1)]).with(spec(json!({"parentRefs": null})))).await;
    wait_until_seen(bed, router).await;
    emptying_gets(bed, "web", ALLOW).await;
    router.weigh(bed, &[("web", 1)]).await.assert_allowed();
    emptying_gets(bed, "web", LAST_PODS).await;
}

async fn every_parent_rejects_the_route(bed: &Testbed) {
    bed.unrouted_app("web", 1).await;
    let parents = [json!({"name": "public"}), json!({"name": "private"})];
    bed.kube.create(Http.route(&[("web", 1)]).with(spec(json!({"parentRefs": parents})))).await;
    let reject = async |parents: &[Value]| {
        let condition =
            json!({"type": "Accepted", "status": "False", "reason": "NotAllowedByListeners", "observedGeneration": 1});
        let parents: Vec<_> = parents.iter().map(|it| json!({"parentRef": it, "conditions": [condition]})).collect();
        bed.kube.patch(kind::HTTP_ROUTE, "front/status", json!({"status": {"parents": parents}})).await.assert_ok();
    };
    reject(&parents[..1]).await;
    emptying_gets(bed, "web", LAST_PODS).await;
    reject(&parents).await;
    emptying_gets(bed, "web", ALLOW).await;

    // The edit may be what the parents wanted, and they have yet to say.
    bed.kube.patch(kind::HTTP_ROUTE, FRONT, spec(json!({"hostnames": ["shop.example"]}))).await.assert_ok();
    emptying_gets(bed, "web", LAST_PODS).await;
}

async fn a_backend_elsewhere_needs_a_grant(bed: &Testbed, router: Router) {
    let edge = routed_from_elsewhere(bed, router, json!({})).await;
    emptying_gets(bed, "web", ALLOW).await;
    grant(bed, if router == Http { Grpc } else { Http }, &edge, json!({})).await;
    emptying_gets(bed, "web", ALLOW).await;
    let only = |name| spec(json!({"to": [{"group": "", "kind": "Service", "name": name}]}));
    grant(bed, router, &edge, only("other")).await;
    emptying_gets(bed, "web", ALLOW).await;
    grant(bed, router, &edge, only("web")).await;
    emptying_gets(bed, "web", LAST_PODS).await;
}

async fn a_revoked_grant_settles(bed: &Testbed) {
    settle_slowly(bed).await;
    let edge = routed_from_elsewhere(bed, Http, json!({})).await;
    grant(bed, Http, &edge, json!({})).await;
    emptying_gets(bed, "web", LAST_PODS).await;
    bed.kube.delete(kind::REFERENCE_GRANT, "routes").await.assert_warned("routed-delete");
    emptying_gets(bed, "web", LEAVING).await;
    settle_quickly(bed).await;
    emptying_gets(bed, "web", ALLOW).await;
}

async fn a_mesh_route_needs_no_grant(bed: &Testbed) {
    let parent = json!({"group": "", "kind": "Service", "name": "web", "namespace": bed.kube.namespace()});
    routed_from_elsewhere(bed, Http, spec(json!({"parentRefs": [parent]}))).await;
    emptying_gets(bed, "web", LAST_PODS).await;
}

async fn another_namespace_cannot_set_the_mode(bed: &Testbed, router: Router, own: &str, its: &str, verdict: &str) {
    let edge = routed_from_elsewhere(bed, router, json!({})).await;
    grant(bed, Http, &edge, json!({})).await;
    emptying_gets(bed, "web", LAST_PODS).await;
    set_mode(bed, own).await;
    set(&edge, router.kind(), FRONT, "mode", its).await;
    emptying_gets(bed, "web", verdict).await;
}
