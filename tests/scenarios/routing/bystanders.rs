//! What stands beside a backend must neither stop its release nor excuse its outage: other ports, other rules, other
//! workloads and other writers.

use testbed::argo::HASH;
use testbed::cluster::node;
use testbed::elb::Action;
use testbed::releases::Split;
use testbed::{Json, Testbed, Value, With, json, kind, manifest};

use super::cases::*;
use super::routers::Router::*;
use super::routers::*;

const INTENDED: &str = "warn (intended)";

side_by_side! { what_carries_no_traffic_stops_no_release:
    a_port_that_no_pod_has,
    a_release_drops_a_port("http", INTENDED, "does not name"),
    a_release_drops_a_port("metrics", LAST_PODS, "no port named http"),
    a_split_that_argo_does_not_steer,
    a_node_that_is_no_target,
    a_recreated_app_renames_its_port,
}

side_by_side! { a_bystander_excuses_nothing:
    a_worker_has_a_key("allow-zero", "true"),
    a_worker_has_a_key("mode", "off"),
    a_sync_resets_argos_own_rule(Istio),
    a_sync_resets_argos_own_rule(Alb),
    a_person_edits_flaggers_service,
    a_sync_puts_a_stale_hash_in_the_stable_subset,
    the_other_subset_has_an_override,
    a_subset_is_relabelled("min-healthy", "2", "refuse (below-floor)"),
    a_subset_is_relabelled("strict", "true", "refuse (strict)"),
}

side_by_side! { a_write_that_cuts_a_port_off_is_not_silent:
    a_binding_takes_another_port,
    the_port_changes(json!({"port": 80, "targetPort": 8080, "protocol": "UDP"}), Http),
    the_port_changes(json!({"port": 8080, "targetPort": "typo"}), Istio),
    the_route_moves(Alb, json!({}).annotated(&format!("{ALB}/listen-ports"), r#"[{"HTTP": 8080}]"#)),
    the_route_moves(Istio, spec(json!({"hosts": null}))),
    a_route_has_only_the_default_gateway,
}

/// Each port's name is also its `targetPort`.
fn ports(names: &[&str]) -> Value {
    let port = |(name, port)| json!({"name": name, "port": port, "targetPort": name});
    spec(json!({"ports": names.iter().zip(80..).map(port).collect::<Vec<_>>()}))
}

fn listening_on(names: &[&str]) -> Value {
    let ports: Vec<_> =
        names.iter().zip(8080..).map(|(name, port)| json!({"name": name, "containerPort": port})).collect();
    spec(json!({"containers": [{"name": "app", "image": "web:v1", "ports": ports}]}))
}

fn zero() -> Value {
    spec(json!({"replicas": 0}))
}

async fn a_port_that_no_pod_has(bed: &Testbed) {
    Istio.canary(bed, 1, json!({})).await;
    for service in ["stable", "canary"] {
        bed.kube.patch(kind::SERVICE, service, ports(&["http", "metrics"])).await.assert_ok();
    }
    outlast_the_settle_time().await;
    Istio.weights_get(bed, &[("stable", 90), ("canary", 10)], ALLOW).await;
}

async fn a_release_drops_a_port(bed: &Testbed, kept: &str, verdict: &str, text: &str) {
    part_of_web(bed, "web", listening_on(&["http", "metrics"])).await;
    bed.kube.create(manifest::service("web", json!({"app": "web"})).with(ports(&["http", "metrics"]))).await;
    Istio.weigh(bed, &[("web", 100)]).await.assert_ok();
    emptying_gets(bed, "web", LAST_PODS).await;
    let old = bed.kube.list(kind::REPLICA_SET, "app=web").await.remove(0);
    // The new pod is not available for an hour, so the Deployment controller leaves the old one alone.
    let release = manifest::template(listening_on(&[kept]))
        .with(spec(json!({"minReadySeconds": 3600, "progressDeadlineSeconds": 7200})));
    bed.kube.patch(kind::DEPLOYMENT, "web", release).await.assert_ok();
    let said = async || patch_gets(bed, kind::REPLICA_SET, old.name(), zero(), verdict).await;
    testbed::eventually(text, async || said().await.contains(text)).await;
}

async fn a_split_that_argo_does_not_steer(bed: &Testbed) {
    Istio.canary(bed, 1, json!({"dynamicStableScale": true})).await;
    apps(bed, &["legacy"]).await;
    let mut route = Istio.route(&[("stable", 0), ("canary", 100)]);
    let mut old = Istio.route(&[("stable", 90), ("legacy", 10)])["spec"]["http"][0].take();
    (old["name"], old["match"]) = (json!("old"), json!([{"uri": {"prefix": "/old"}}]));
    route["spec"]["http"].as_array_mut().unwrap().insert(0, old);
    settles_on(ALLOW, async || bed.kube.apply(route.clone()).await).await;
    patch_gets(bed, kind::REPLICA_SET, "web-v1", zero(), INTENDED).await;
}

async fn a_node_that_is_no_target(bed: &Testbed) {
    let (group, name) = (group(bed, FRONT), bed.kube.namespace());
    part_of_web(bed, "blue", json!({})).await;
    let local =
        manifest::nlb_service(FRONT, json!({"part-of": "web"})).with(spec(json!({"externalTrafficPolicy": "Local"})));
    bed.kube.create(local.annotated("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "instance")).await;
    bed.elb.wait_for_healthy(&group, 1).await;
    bed.elb.target_writes_to(&group).stall();
    bed.kube.create(node(name, "i-1abcdef0123456789")).await;
    part_of_web(bed, "green", spec(json!({"nodeName": name}))).await;
    emptying_gets(bed, "blue", LAST_PODS).await;
    part_of_web(bed, "red", json!({})).await;
    bed.kube.scale(kind::DEPLOYMENT, "blue", 2).await.assert_ok();
    bed.kube.rolled_out("blue").await;
    emptying_gets(bed, "blue", ALLOW).await;
}

async fn a_recreated_app_renames_its_port(bed: &Testbed) {
    part_of_web(bed, "web", json!({})).await;
    let recreate = spec(json!({"strategy": {"type": "Recreate", "rollingUpdate": null}}));
    bed.kube.patch(kind::DEPLOYMENT, "web", recreate).await.assert_ok();
    bed.kube.create(manifest::service("web", json!({"app": "web"})).with(ports(&["http"]))).await;
    Http.weigh(bed, &[("web", 100)]).await.assert_ok();
    patch_gets(bed, kind::SERVICE, "web", ports(&["web"]), INTENDED).await;
}

async fn a_worker_has_a_key(bed: &Testbed, key: &str, value: &str) {
    tokio::join!(part_of_web(bed, "web", json!({})), part_of_web(bed, "worker", listening_on(&["metrics"])));
    set(bed, kind::DEPLOYMENT, "worker", key, value).await;
    bed.kube.create(manifest::service("web", json!({"part-of": "web"})).with(ports(&["http"]))).await;
    Http.weigh(bed, &[("web", 100)]).await.assert_ok();
    let typo = spec(json!({"selector": {"part-of": "typo"}}));
    patch_gets(bed, kind::SERVICE, "web", typo, "refuse (empty-selector)").await;
    patch_gets(bed, kind::SERVICE, "web", ports(&["typo"]), EMPTY_BACKEND).await;
}

async fn a_sync_resets_argos_own_rule(bed: &Testbed, router: Router) {
    router.canary(bed, 1, json!({"dynamicStableScale": true})).await;
    router.weigh(bed, &[("stable", 100)]).await.assert_ok();
    outlast_the_settle_time().await;
    patch_gets(bed, kind::REPLICA_SET, "web-v1", zero(), LAST_PODS).await;
}

async fn a_person_edits_flaggers_service(bed: &Testbed) {
    bed.flagger("web", 1, kind::HTTP_ROUTE).await;
    patch_gets(bed, kind::SERVICE, "web-primary", ports(&["typo"]), EMPTY_BACKEND).await;
    // Flagger begins with the canary Service.
    bed.kube.patch(kind::SERVICE, "web-canary", ports(&["renamed"])).await.assert_ok();
    patch_gets(bed, kind::SERVICE, "web-primary", ports(&["renamed"]), "warn (empty-backend)").await;
}

async fn a_sync_puts_a_stale_hash_in_the_stable_subset(bed: &Testbed) {
    bed.mesh_canary("web", Split::Subsets).await;
    let rule = manifest::destination_rule("web", &[("stable", json!({HASH: "v0"})), ("canary", json!({HASH: "v2"}))]);
    settles_on(EMPTY_BACKEND, async || bed.kube.dry_run().apply(rule.clone()).await).await;
}

/// Subsets, each with the app that it picks.
fn defining(subsets: &[(&str, &str)]) -> Value {
    let subsets: Vec<_> = subsets.iter().map(|(name, app)| (*name, json!({"app": app}))).collect();
    manifest::destination_rule("web", &subsets)
}

async fn two_subsets(bed: &Testbed, blue: u32) {
    tokio::join!(part_of_web(bed, "blue", json!({})), part_of_web(bed, "green", json!({})));
    bed.kube.create(manifest::service("web", json!({"part-of": "web"}))).await;
    bed.kube.create(defining(&[("blue", "blue"), ("green", "green")])).await;
    Istio.weigh(bed, &[("web/blue", blue), ("web/green", 100 - blue)]).await.assert_ok();
}

async fn the_other_subset_has_an_override(bed: &Testbed) {
    two_subsets(bed, 50).await;
    belay(bed, "allow deploy/blue --for 15m").await.assert_success();
    let keeping = async |name| bed.kube.dry_run().apply(defining(&[(name, name)])).await;
    settles_on("warn (empty-backend)", async || keeping("green").await).await;
    settles_on(EMPTY_BACKEND, async || keeping("blue").await).await;
}

async fn a_subset_is_relabelled(bed: &Testbed, key: &str, value: &str, verdict: &str) {
    two_subsets(bed, 100).await;
    let relabel = async || bed.kube.dry_run().apply(defining(&[("blue", "green"), ("green", "green")])).await;
    settles_on(ALLOW, relabel).await;
    set(bed, kind::DEPLOYMENT, "blue", key, value).await;
    settles_on(verdict, relabel).await;
}

async fn a_binding_takes_another_port(bed: &Testbed) {
    apps(bed, &["blue"]).await;
    let ports =
        json!([{"name": "http", "port": 80, "targetPort": 8080}, {"name": "other", "port": 81, "targetPort": 9090}]);
    bed.kube.patch(kind::SERVICE, "blue", spec(json!({"ports": ports}))).await.assert_ok();
    let group = hand_made_group(bed, "blue").await;
    terraform(bed, Action::forward(&[(&group, 1)]));
    emptying_gets(bed, "blue", LAST_PODS).await;
    patch_gets(bed, kind::BINDING, "blue", spec(json!({"serviceRef": {"port": 81}})), "warn (cold-flip)").await;
}

async fn the_port_changes(bed: &Testbed, port: Value, router: Router) {
    router.blue_and_green(bed).await;
    let ports = spec(json!({"ports": [port.with(json!({"name": "http"}))]}));
    patch_gets(bed, kind::SERVICE, "blue", ports, EMPTY_BACKEND).await;
}

async fn the_route_moves(bed: &Testbed, router: Router, patch: Value) {
    router.blue_and_green(bed).await;
    patch_gets(bed, router.kind(), FRONT, patch, "warn (route-moved)").await;
}

async fn a_route_has_only_the_default_gateway(bed: &Testbed) {
    apps(bed, &["blue"]).await;
    let parents = spec(json!({"parentRefs": null, "useDefaultGateways": "All"}));
    bed.kube.create(Http.route(&[("blue", 100)]).with(parents)).await;
    emptying_gets(bed, "blue", LAST_PODS).await;
}
