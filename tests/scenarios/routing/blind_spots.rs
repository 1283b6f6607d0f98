//! What the guard cannot read, or no longer hears of, is never taken as sending nothing.

use testbed::{Testbed, Value, With, eventually, json, kind, manifest, until_admitted};

use super::cases::*;
use super::routers::Router::{Alb, Http, Istio};
use super::routers::{ALB, FRONT, Router};
use super::targets::green_on_a_cold_node;
use crate::BINARY;
use crate::commands::account;

side_by_side! { a_field_that_makes_no_sense_is_named_and_the_pods_stay_guarded:
    a_route_gets(Istio, spec(json!({"http": [{"name": "primary", "delegate": "green"}]})), "delegate"),
    a_route_gets(Http, spec(json!({"parentRefs": "gateway"})), "parentRefs"),
    a_route_gets(Http, spec(json!({"parentRefs": [{"name": 7}]})), "parentRefs"),
    a_route_gets(Http, persistence(json!({"absoluteTimeout": "soon"})), "sessionPersistence"),
    a_route_gets(Alb, json!({}).annotated(&format!("{ALB}/conditions.{FRONT}"), "[{"), "conditions.front"),
    a_route_gets(Alb, json!({}).annotated(&format!("{ALB}/listen-ports"), "80"), "listen-ports"),
    a_destination_rule_has_no_list_of_subsets,
    a_grant_has_no_lists,
}

fn persistence(persistence: Value) -> Value {
    let mut route = Http.route(&[("blue", 100), ("green", 0)]);
    route["spec"]["rules"][0]["sessionPersistence"] = persistence;
    route
}

async fn assert_blue_stays(bed: &Testbed) {
    outlast_the_settle_time().await;
    let reply = bed.kube.scale(kind::DEPLOYMENT, "blue", 0).await;
    assert!(reply.is_denied(), "blue was emptied: {:?}", reply.warnings);
}

async fn a_route_gets(bed: &Testbed, router: Router, patch: Value, field: &str) {
    router.blue_and_green(bed).await;
    assert_says(&bed.kube.patch(router.kind(), FRONT, patch).await.assert_warned("unparsable"), field);
    assert_blue_stays(bed).await;
}

async fn a_destination_rule_has_no_list_of_subsets(bed: &Testbed) {
    apps(bed, &["blue"]).await;
    bed.kube.create(manifest::destination_rule("blue", &[("old", json!({"version": "v1"}))])).await;
    Istio.weigh(bed, &[("blue/old", 100)]).await.assert_ok();
    emptying_gets(bed, "blue", LAST_PODS).await;
    let reply = bed.kube.patch(kind::DESTINATION_RULE, "blue", spec(json!({"subsets": "old"}))).await;
    assert_says(&reply.assert_warned("unparsable"), "subsets");
    assert_blue_stays(bed).await;
}

/// An HTTPRoute in another namespace that sends the app `name` everything.
async fn route_from_elsewhere(bed: &Testbed, name: &str) {
    let mut route = Http.route(&[(name, 1)]);
    route["spec"]["rules"][0]["backendRefs"][0]["namespace"] = bed.kube.namespace().into();
    bed.kube.create_namespace(&format!("{}-edge", bed.kube.namespace())).await.create(route).await;
}

async fn a_grant_has_no_lists(bed: &Testbed) {
    apps(bed, &["blue"]).await;
    bed.kube.create(kind::REFERENCE_GRANT.named("routes").with(spec(json!({"from": "edge", "to": "all"})))).await;
    route_from_elsewhere(bed, "blue").await;
    emptying_gets(bed, "blue", LAST_PODS).await;
}

#[tokio::test]
async fn without_the_rights_to_nodes_and_grants_the_guard_says_so_and_judges_without_them() {
    let bed = Testbed::start().await;
    let rule = |groups: &[&str], resources: &[&str], verbs: &[&str]| json!({"apiGroups": groups, "resources": resources, "verbs": verbs});
    let read = |group, resources| rule(&[group], resources, &["get", "list", "watch"]);
    let rules = json!([
        rule(&[""], &["pods"], &["list", "watch"]),
        read("", &["namespaces", "services"]),
        read("apps", &["replicasets", "deployments"]),
        read("discovery.k8s.io", &["endpointslices"]),
        read("networking.k8s.io", &["ingresses"]),
        read("elbv2.k8s.aws", &["targetgroupbindings"]),
        read("eks.amazonaws.com", &["targetgroupbindings"]),
        read("argoproj.io", &["rollouts", "experiments"]),
        read("flagger.app", &["canaries"]),
        read("networking.istio.io", &["virtualservices", "destinationrules"]),
        read("gateway.networking.k8s.io", &["httproutes", "grpcroutes"]),
        rule(&[""], &["events"], &["create"]),
        rule(&["apps"], &["replicasets"], &["patch"]),
        rule(&["discovery.k8s.io"], &["endpointslices"], &["create", "update", "delete"]),
        rule(&["coordination.k8s.io"], &["leases"], &["get", "create", "update"]),
    ]);
    let flag = account(&bed, "guard", rules).await;
    let guard = bed.guard(BINARY).kubeconfig(flag.trim_start_matches("--kubeconfig ")).start().await;

    apps(&bed, &["web"]).await;
    route_from_elsewhere(&bed, "web").await;
    emptying_gets(&bed, "web", LAST_PODS).await;
    green_on_a_cold_node(&bed, json!({"part-of": "web"})).await;
    until_admitted("blue goes on readiness", async || bed.kube.scale(kind::DEPLOYMENT, "blue", 0).await).await;
    emptying_gets(&bed, "green", LAST_PODS).await;

    assert_eq!(guard.admin.get("/readyz").await.code, 200);
    for unseen in ["nodes", "referencegrants"] {
        let lines = guard.process.log().lines().filter(|line| line.to_lowercase().contains(unseen)).count();
        assert!((1..=3).contains(&lines), "{lines} lines name {unseen}");
    }
}

#[tokio::test]
async fn a_restore_of_etcd_brings_an_old_route_back() {
    let bed = Testbed::builder().exclusive().start().await;
    let guard = bed.guard(BINARY).start().await;
    apps(&bed, &["blue", "green"]).await;
    Http.weigh(&bed, &[("blue", 50), ("green", 50)]).await.assert_ok();
    emptying_gets(&bed, "blue", LAST_PODS).await;
    let backup = bed.plane().back_up_etcd().await;

    for index in 0..400 {
        bed.kube.apply(kind::CONFIG_MAP.named("busy").labelled("write", &index.to_string())).await.assert_ok();
    }
    Http.weigh(&bed, &[("green", 100)]).await.assert_allowed();
    emptying_gets(&bed, "blue", ALLOW).await;
    // From here on, nothing that the guard knows connects blue to the route.
    bed.kube.delete(kind::HTTP_ROUTE, FRONT).await.assert_ok();
    emptying_gets(&bed, "green", ALLOW).await;

    bed.plane().restore_etcd(&backup).await;
    emptying_gets(&bed, "blue", LAST_PODS).await;
    eventually("the guard is ready", async || guard.admin.get("/readyz").await.code == 200).await;
}
