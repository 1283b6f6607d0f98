//! Edits of a routed Service's ports and type.

use testbed::elb::Action;
use testbed::{Tally, Testbed, Value, With, json, kind, manifest};

use super::cases::*;
use super::routers::Router::{Alb, AlbGateway, Http, Istio, Nlb};
use super::routers::{ALB, FRONT, Router, group, hand_made_group, terraform};
use crate::incidents::Protection;

side_by_side! { a_service_keeps_the_port_that_is_routed:
    the_target_port_becomes_a_name_that_the_pods_lack(Alb),
    the_target_port_becomes_a_name_that_the_pods_lack(Nlb),
    the_target_port_becomes_a_name_that_the_pods_lack(Istio),
    the_port_is_renumbered(Alb),
    the_port_is_renumbered(AlbGateway),
    the_port_is_renumbered(Http),
    a_port_that_an_ingress_names_is_renamed,
    the_target_port_becomes_another_number,
    the_selector_and_the_target_port_change_together,
    node_ports_go_from_under_instance_targets,
    the_service_becomes_an_external_name(Alb),
    the_service_becomes_an_external_name(AlbGateway),
    an_nlb_loses_its_listener_or_its_type,
    flagger_changes_its_own_services,
    a_binding_is_pointed_at_another_service,
}

crate::needs_the_guard!(a_target_port_that_no_pod_has, replay);

async fn replay(bed: &Testbed, protection: Protection) -> Tally {
    bed.web_app("web", 1).await;
    let meter = bed.meter(testbed::Entrance::of("web")).await;
    let reply = bed.kube.patch(kind::SERVICE, "web", port("http", 80, json!("web"))).await;
    protection.expect(reply, "refuse", "empty-backend");
    meter.finish().await
}

fn port(name: &str, number: u16, target: Value) -> Value {
    spec(json!({"ports": [{"name": name, "port": number, "targetPort": target}]}))
}

async fn blue_gets(bed: &Testbed, patch: Value, verdict: &str) -> String {
    patch_gets(bed, kind::SERVICE, "blue", patch, verdict).await
}

async fn the_target_port_becomes_a_name_that_the_pods_lack(bed: &Testbed, router: Router) {
    router.blue_and_green(bed).await;
    assert_says(
        &blue_gets(bed, port("http", 80, json!("web")), EMPTY_BACKEND).await,
        "name the port in the pods first",
    );
    blue_gets(bed, port("http", 80, json!("http")), ALLOW).await;
    patch_gets(bed, kind::SERVICE, "green", port("http", 80, json!("web")), ALLOW).await;
}

async fn the_port_is_renumbered(bed: &Testbed, router: Router) {
    router.blue_and_green(bed).await;
    blue_gets(bed, port("http", 8080, json!(8080)), EMPTY_BACKEND).await;
    blue_gets(bed, port("web", 80, json!(8080)), ALLOW).await;
}

async fn a_port_that_an_ingress_names_is_renamed(bed: &Testbed) {
    apps(bed, &["blue"]).await;
    let mut ingress = manifest::ingress(FRONT, "blue");
    ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = json!({"name": "http"});
    bed.kube.create(ingress).await;
    bed.elb
        .wait_for_healthy(&testbed::standin::rules::group(bed.kube.namespace(), FRONT, "blue", "http").arn(), 1)
        .await;
    blue_gets(bed, port("web", 80, json!(8080)), EMPTY_BACKEND).await;
    blue_gets(bed, port("http", 8080, json!(8080)), ALLOW).await;
}

async fn the_target_port_becomes_another_number(bed: &Testbed) {
    Alb.blue_and_green(bed).await;
    blue_gets(bed, port("http", 80, json!(9090)), "warn (cold-flip)").await;
}

async fn the_selector_and_the_target_port_change_together(bed: &Testbed) {
    Istio.blue_and_green(bed).await;
    let ports = json!([{"name": "web", "containerPort": 3000}]);
    part_of_web(bed, "next", spec(json!({"containers": [{"name": "app", "image": "next:v1", "ports": ports}]}))).await;
    let onto = |app| port("http", 80, json!("web")).with(spec(json!({"selector": {"app": app}})));
    blue_gets(bed, onto("green"), "refuse (empty-").await;
    blue_gets(bed, onto("next"), ALLOW).await;
}

async fn node_ports_go_from_under_instance_targets(bed: &Testbed) {
    apps(bed, &["blue"]).await;
    bed.kube.patch(kind::SERVICE, "blue", spec(json!({"type": "NodePort"}))).await.assert_allowed();
    bed.kube.create(manifest::ingress(FRONT, "blue").annotated(&format!("{ALB}/target-type"), "instance")).await;
    bed.elb.wait_for_healthy(&group(bed, "blue"), 1).await;
    blue_gets(bed, spec(json!({"type": "ClusterIP"})), EMPTY_BACKEND).await;
}

async fn the_service_becomes_an_external_name(bed: &Testbed, router: Router) {
    router.blue_and_green(bed).await;
    blue_gets(bed, spec(json!({"type": "ExternalName", "externalName": "shop.example.com"})), "refuse (empty-").await;
}

async fn an_nlb_loses_its_listener_or_its_type(bed: &Testbed) {
    bed.kube.create(manifest::deployment(FRONT, "v1", 1)).await;
    // One that asks for its NLB by annotation would keep it as a ClusterIP.
    let by_class = spec(json!({"type": "LoadBalancer", "loadBalancerClass": "service.k8s.aws/nlb"}));
    bed.kube.create(manifest::service(FRONT, json!({"app": FRONT})).with(by_class)).await;
    Nlb.wait_for_healthy(bed, FRONT, 1).await;
    for patch in [port("http", 81, json!(8080)), spec(json!({"type": "ClusterIP", "loadBalancerClass": null}))] {
        patch_gets(bed, kind::SERVICE, FRONT, patch, "warn (routed-delete)").await;
    }
}

async fn a_binding_is_pointed_at_another_service(bed: &Testbed) {
    tokio::join!(apps(bed, &["blue", "green"]), bed.unrouted_app("empty", 0));
    let arn = hand_made_group(bed, "blue").await;
    terraform(bed, Action::forward(&[(&arn, 1)]));
    bed.elb.wait_for_healthy(&arn, 1).await;
    for (service, verdict) in [("empty", EMPTY_BACKEND), ("green", "warn (cold-flip)")] {
        patch_gets(bed, kind::BINDING, "blue", spec(json!({"serviceRef": {"name": service}})), verdict).await;
    }
}

/// It writes its Services before its route, and gives up the tick at the first error.
async fn flagger_changes_its_own_services(bed: &Testbed) {
    let web = bed.flagger("web", 1, kind::HTTP_ROUTE).await;
    bed.kube.patch(kind::CANARY, "web", spec(json!({"service": {"port": 8080}}))).await.assert_ok();
    let (flagger, renumbered) = (web.kube.dry_run(), port("http", 8080, json!(8080)));
    web.kube.patch(kind::SERVICE, "web-canary", renumbered.clone()).await.assert_ok();
    settles_on("warn", async || flagger.patch(kind::SERVICE, &web.primary(), renumbered.clone()).await).await;
}
