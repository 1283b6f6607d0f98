//! Pods that a Service selects, and that cannot serve it.

use testbed::standin::mesh::CLUSTER;
use testbed::{Tally, Testbed, Value, With, json, kind, manifest};

use super::cases::*;
use super::routers::Router;
use super::routers::Router::{Alb, AlbGateway, Grpc, Http, Istio, Nlb};
use crate::incidents::Protection;
use crate::support::release;

side_by_side! { a_pod_that_lacks_the_port_is_no_capacity:
    only_a_worker_would_remain(Alb),
    only_a_worker_would_remain(Nlb),
    only_a_worker_would_remain(AlbGateway),
    only_a_worker_would_remain(Istio),
    only_a_worker_would_remain(Grpc),
    a_recreate_does_not_wait_for_the_worker,
    the_worker_itself_may_go(Istio),
    the_selector_flips_to_the_worker(Alb),
    the_selector_flips_to_the_worker(Http),
    weight_moves_onto_the_worker(Alb),
    weight_moves_onto_the_worker(Istio),
    the_worker_has_another_port_of_the_service,
    the_worker_has_the_name_for_udp,
}

side_by_side! { a_subset_may_use_labels_that_istio_adds:
    all_traffic_goes_to("topology.istio.io/cluster", CLUSTER),
    all_traffic_goes_to("topology.kubernetes.io/zone", "us-east-1a"),
    all_traffic_goes_to("topology.istio.io/network", "main"),
    the_subsets_other_labels_still_count,
}

crate::needs_the_guard!(a_worker_behind_the_service, replay);

async fn replay(bed: &Testbed, protection: Protection) -> Tally {
    web_and_worker(bed, Istio).await;
    let meter = bed.meter(Istio.entrance(bed)).await;
    protection.expect(bed.kube.scale(kind::DEPLOYMENT, "web", 0).await, "refuse", "last-pods");
    meter.finish().await
}

fn listening_on(port: Value) -> Value {
    spec(json!({"containers": [{"name": "app", "image": "worker:v1", "ports": [port]}]}))
}

fn by_name(name: &str, selector: Value) -> Value {
    manifest::service(name, selector).with(spec(json!({"ports": [{"name": "http", "port": 80, "targetPort": "http"}]})))
}

/// The routed Service `web` selects both, and asks for the port `http`, which the worker lacks.
async fn web_and_worker(bed: &Testbed, router: Router) {
    let metrics = listening_on(json!({"name": "metrics", "containerPort": 9090}));
    tokio::join!(part_of_web(bed, "web", json!({})), part_of_web(bed, "worker", metrics));
    bed.kube.create(by_name("web", json!({"part-of": "web"}))).await;
    router.weigh(bed, &[("web", 100)]).await.assert_ok();
    router.wait_for_healthy(bed, "web", 1).await;
}

async fn only_a_worker_would_remain(bed: &Testbed, router: Router) {
    web_and_worker(bed, router).await;
    emptying_gets(bed, "web", LAST_PODS).await;
}

async fn a_recreate_does_not_wait_for_the_worker(bed: &Testbed) {
    web_and_worker(bed, Alb).await;
    let recreate = spec(json!({"strategy": {"type": "Recreate", "rollingUpdate": null}}));
    bed.kube.patch(kind::DEPLOYMENT, "web", recreate).await.assert_allowed();
    release(bed, "web", "v2").await;
    bed.kube.wait_for_pods("app=web,version=v2", 1).await;
}

async fn the_worker_itself_may_go(bed: &Testbed, router: Router) {
    web_and_worker(bed, router).await;
    set(bed, kind::NAMESPACE, bed.kube.namespace(), "strict", "true").await;
    emptying_gets(bed, "web", "refuse (strict)").await;
    emptying_gets(bed, "worker", ALLOW).await;
}

async fn the_selector_flips_to_the_worker(bed: &Testbed, router: Router) {
    web_and_worker(bed, router).await;
    patch_gets(bed, kind::SERVICE, "web", spec(json!({"selector": {"app": "worker"}})), "refuse (empty-selector)")
        .await;
}

async fn weight_moves_onto_the_worker(bed: &Testbed, router: Router) {
    web_and_worker(bed, router).await;
    bed.kube.create(by_name("worker", json!({"app": "worker"}))).await;
    router.weigh(bed, &[("web", 100), ("worker", 0)]).await.assert_allowed();
    router.weights_get(bed, &[("web", 50), ("worker", 50)], EMPTY_BACKEND).await;
}

async fn the_worker_has_another_port_of_the_service(bed: &Testbed) {
    web_and_worker(bed, Http).await;
    let ports =
        [("metrics", 9090), ("http", 80)].map(|(name, port)| json!({"name": name, "port": port, "targetPort": name}));
    bed.kube.patch(kind::SERVICE, "web", spec(json!({"ports": ports}))).await.assert_allowed();
    emptying_gets(bed, "web", LAST_PODS).await;
    emptying_gets(bed, "worker", ALLOW).await;
}

/// A named port is looked up by its protocol too.
async fn the_worker_has_the_name_for_udp(bed: &Testbed) {
    let udp = listening_on(json!({"name": "http", "containerPort": 8443, "protocol": "UDP"}));
    tokio::join!(part_of_web(bed, "web", json!({})), part_of_web(bed, "worker", udp));
    bed.kube.create(by_name("web", json!({"part-of": "web"}))).await;
    Http.weigh(bed, &[("web", 100)]).await.assert_ok();
    emptying_gets(bed, "web", LAST_PODS).await;
}

async fn with_a_local_subset(bed: &Testbed, labels: Value) {
    bed.unrouted_app("web", 1).await;
    bed.kube.create(manifest::destination_rule("web", &[("all", json!({"app": "web"})), ("local", labels)])).await;
    Istio.weigh(bed, &[("web/all", 100), ("web/local", 0)]).await.assert_ok();
    emptying_gets(bed, "web", LAST_PODS).await;
}

async fn all_traffic_goes_to(bed: &Testbed, label: &str, value: &str) {
    with_a_local_subset(bed, json!({label: value})).await;
    Istio.weigh(bed, &[("web/all", 0), ("web/local", 100)]).await.assert_allowed();
    outlast_the_settle_time().await;
    emptying_gets(bed, "web", LAST_PODS).await;
}

async fn the_subsets_other_labels_still_count(bed: &Testbed) {
    with_a_local_subset(bed, json!({"topology.istio.io/cluster": CLUSTER, "version": "v2"})).await;
    Istio.weigh(bed, &[("web/all", 0), ("web/local", 100)]).await.assert_allowed();
    emptying_gets(bed, "web", ALLOW).await;
}
