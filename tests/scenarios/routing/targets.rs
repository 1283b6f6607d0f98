//! Targets that get no traffic, that are not the pod's own, or that are its node.

use std::time::Instant;

use testbed::cluster::{INSTANCE, node};
use testbed::elb::Sidelined::{ZonalShift, ZonalShiftInDns, ZoneNotEnabled};
use testbed::elb::{Call, Health, Sidelined};
use testbed::standin::kubelet::{ADDRESS, BEHAVIOUR, UNHEALTHY};
use testbed::{Entrance, Json, Tally, Testbed, Value, With, eventually, json, kind, manifest, until_admitted};

use super::cases::*;
use super::routers::Router::{Alb, Nlb};
use super::routers::{FRONT, Router, group};
use crate::incidents::Protection;
use crate::support::try_zero;

side_by_side! { a_target_that_gets_nothing_is_no_capacity:
    only_a_sidelined_target_would_remain(Alb, ZonalShift),
    only_a_sidelined_target_would_remain(Nlb, ZonalShiftInDns),
    only_a_sidelined_target_would_remain(Alb, ZoneNotEnabled),
    weight_moves_onto_a_shifted_zone,
    a_selector_narrows_to_a_shifted_zone,
    only_an_unhealthy_draining_target_would_remain,
    a_worker_gets_the_address_of_a_leaked_target("10.244.200.1", 9090, Health::Unhealthy),
    a_worker_gets_the_address_of_a_leaked_target("10.244.200.2", 8080, Health::Healthy),
    a_pod_is_healthy_only_on_a_port_that_the_service_does_not_use,
}

side_by_side! { under_a_local_traffic_policy_a_pod_counts_once_its_node_is_healthy:
    the_old_pods_wait_for_the_new_node,
    a_flip_to_the_new_node_is_bridged,
    weight_waits_for_the_new_node,
    a_pod_on_a_healthy_node_counts_at_once,
}

async fn address_of(bed: &Testbed, app: &str) -> String {
    bed.kube.list(kind::POD, &format!("app={app}")).await[0]["status"]["podIP"].text().to_owned()
}

/// The Deployments `blue` and `green` behind the Service `web`. Returns its group.
async fn two_behind_one(bed: &Testbed, router: Router) -> String {
    tokio::join!(part_of_web(bed, "blue", json!({})), part_of_web(bed, "green", json!({})));
    bed.kube.create(manifest::service("web", json!({"part-of": "web"}))).await;
    router.weigh(bed, &[("web", 100)]).await.assert_ok();
    eventually("the group has both", async || bed.elb.targets(&group(bed, "web")).len() == 2).await;
    group(bed, "web")
}

async fn with_green_sidelined(bed: &Testbed, router: Router, why: Sidelined) {
    let group = two_behind_one(bed, router).await;
    bed.elb.sideline(&group, &address_of(bed, "green").await, why);
    bed.elb.wait_for_healthy(&group, if why == ZoneNotEnabled { 1 } else { 2 }).await;
}

async fn only_a_sidelined_target_would_remain(bed: &Testbed, router: Router, why: Sidelined) {
    with_green_sidelined(bed, router, why).await;
    emptying_gets(bed, "blue", LAST_PODS).await;
    emptying_gets(bed, "green", ALLOW).await;
}

async fn weight_moves_onto_a_shifted_zone(bed: &Testbed) {
    Alb.blue_and_green(bed).await;
    bed.elb.sideline(&group(bed, "green"), &address_of(bed, "green").await, ZonalShift);
    Alb.weights_get(bed, &[("blue", 0), ("green", 100)], EMPTY_BACKEND).await;
}

async fn a_selector_narrows_to_a_shifted_zone(bed: &Testbed) {
    with_green_sidelined(bed, Alb, ZonalShift).await;
    patch_gets(bed, kind::SERVICE, "web", spec(json!({"selector": {"app": "green"}})), BRIDGED).await;
}

async fn only_an_unhealthy_draining_target_would_remain(bed: &Testbed) {
    let group = two_behind_one(bed, Nlb).await;
    bed.elb.drain_unhealthy(&group);
    let green = bed.kube.list(kind::POD, "app=green").await.remove(0);
    bed.kube.annotate(kind::POD, green.name(), BEHAVIOUR, UNHEALTHY).await.assert_ok();
    eventually("green drains", async || bed.elb.count(&group, Health::UnhealthyDraining) == 1).await;
    bed.elb.wait_for_healthy(&group, 1).await;
    emptying_gets(bed, "blue", LAST_PODS).await;
}

async fn a_worker_gets_the_address_of_a_leaked_target(bed: &Testbed, address: &str, port: u16, health: Health) {
    let group = two_behind_one(bed, Alb).await;
    bed.elb.target_writes_to(&group).stall();
    bed.elb.register(&group, (address.into(), 8080));

    let worker = |version| {
        let mut pod = manifest::pod("worker", version);
        pod["spec"]["containers"][0]["ports"][0]["containerPort"] = port.into();
        manifest::deployment("worker", version, 1).with(manifest::template(pod))
    };
    bed.kube.apply(worker("v1").with(manifest::template(json!({}).annotated(ADDRESS, address)))).await.assert_ok();
    bed.kube.rolled_out("worker").await;
    let leaked = (address.to_owned(), 8080);
    eventually("the checks have settled", async || bed.elb.targets(&group)[&leaked] == health).await;
    let settled = Instant::now();
    eventually("the guard reads the targets", async || {
        let _ = try_zero(&bed.kube, "blue").await;
        let read = |call: &Call| call.action == "DescribeTargetHealth" && call.params["TargetGroupArn"] == group;
        bed.elb.calls().iter().any(|call| call.at > settled && read(call))
    })
    .await;

    bed.kube.apply(worker("v2")).await.assert_allowed();
    bed.kube.wait_for_pods("app=worker,version=v1", 0).await;
}

async fn a_pod_is_healthy_only_on_a_port_that_the_service_does_not_use(bed: &Testbed) {
    part_of_web(bed, "blue", json!({})).await;
    bed.kube.create(manifest::service("web", json!({"part-of": "web"}))).await;
    Alb.weigh(bed, &[("web", 100)]).await.assert_ok();
    Alb.wait_for_healthy(bed, "web", 1).await;
    let group = group(bed, "web");
    bed.elb.target_writes_to(&group).stall();
    part_of_web(bed, "green", spec(json!({"containers": [{"name": "app", "image": "green:v1"}]}))).await;
    bed.elb.register(&group, (address_of(bed, "green").await, 9090));
    bed.elb.wait_for_healthy(&group, 2).await;
    emptying_gets(bed, "blue", REGISTERING).await;
}

/// Adds a node, and returns the patch that puts a pod there.
async fn on_a_new_node(bed: &Testbed) -> Value {
    let name = bed.kube.namespace();
    bed.kube.create(node(name, &format!("{INSTANCE}{}", &name[4..]).replace("i-0", "i-1"))).await;
    spec(json!({"nodeName": name}))
}

fn local(service: Value) -> Value {
    (service.with(spec(json!({"externalTrafficPolicy": "Local"}))))
        .annotated("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "instance")
}

/// An NLB whose only healthy node is blue's, and whose checks then stand still. Green's pod is Ready on another node.
pub async fn green_on_a_cold_node(bed: &Testbed, selector: Value) -> String {
    let (elsewhere, group) = (on_a_new_node(bed).await, group(bed, FRONT));
    part_of_web(bed, "blue", json!({})).await;
    bed.kube.create(local(manifest::nlb_service(FRONT, selector))).await;
    bed.elb.wait_for_healthy(&group, 1).await;
    bed.elb.stall_checks(&group);
    part_of_web(bed, "green", elsewhere).await;
    group
}

crate::needs_the_guard!(a_node_that_does_not_pass_the_check_yet, replay);

async fn replay(bed: &Testbed, protection: Protection) -> Tally {
    let group = green_on_a_cold_node(bed, json!({"part-of": "web"})).await;
    let meter = bed.meter(Entrance::of(FRONT)).await;
    protection.expect(bed.kube.scale(kind::DEPLOYMENT, "blue", 0).await, "hold", "replacements-registering");
    meter.send(150).await;
    bed.elb.resume_checks(&group);
    meter.finish().await
}

async fn the_old_pods_wait_for_the_new_node(bed: &Testbed) {
    let group = green_on_a_cold_node(bed, json!({"part-of": "web"})).await;
    emptying_gets(bed, "blue", REGISTERING).await;
    bed.elb.resume_checks(&group);
    until_admitted("blue goes", async || bed.kube.scale(kind::DEPLOYMENT, "blue", 0).await).await;
    bed.kube.wait_for_pods("app=blue", 0).await;
}

async fn a_flip_to_the_new_node_is_bridged(bed: &Testbed) {
    let group = green_on_a_cold_node(bed, json!({"app": "blue"})).await;
    let meter = bed.meter(Nlb.entrance(bed)).await;
    let flip = bed.kube.patch(kind::SERVICE, FRONT, spec(json!({"selector": {"app": "green"}}))).await;
    flip.assert_verdict(true, BRIDGED);
    meter.send(150).await;
    meter.tally().assert_lossless();
    bed.elb.resume_checks(&group);
    bed.kube.wait_until_unbridged(FRONT).await;
}

async fn weight_waits_for_the_new_node(bed: &Testbed) {
    let elsewhere = on_a_new_node(bed).await;
    part_of_web(bed, "blue", json!({})).await;
    for name in ["blue", "green"] {
        let node_port = spec(json!({"type": "NodePort", "externalTrafficPolicy": "Local"}));
        bed.kube.create(manifest::service(name, json!({"app": name})).with(node_port)).await;
    }
    let route = |blue, green| {
        Alb.route(&[("blue", blue), ("green", green)]).annotated("alb.ingress.kubernetes.io/target-type", "instance")
    };
    bed.kube.apply(route(100, 0)).await.assert_ok();
    Alb.wait_for_healthy(bed, "blue", 1).await;
    bed.elb.stall_checks(&group(bed, "green"));
    part_of_web(bed, "green", elsewhere).await;
    settles_on(REGISTERING, async || bed.kube.dry_run().apply(route(0, 100)).await).await;
    bed.elb.resume_checks(&group(bed, "green"));
    settles_on(ALLOW, async || bed.kube.dry_run().apply(route(0, 100)).await).await;
}

async fn a_pod_on_a_healthy_node_counts_at_once(bed: &Testbed) {
    green_on_a_cold_node(bed, json!({"part-of": "web"})).await;
    part_of_web(bed, "red", json!({})).await;
    emptying_gets(bed, "blue", ALLOW).await;
    emptying_gets(bed, "green", ALLOW).await;
}
