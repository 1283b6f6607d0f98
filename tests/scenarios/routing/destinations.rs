//! Routes to subsets, ports and Services that do not exist, and edits of DestinationRules.

use testbed::argo::HASH;
use testbed::releases::Split;
use testbed::{Tally, Testbed, Value, With, json, kind, manifest};

use super::cases::*;
use super::routers::Router::{Alb, Grpc, Http, Istio, Nlb};
use super::routers::{Router, nlb_action};
use crate::incidents::Protection;

side_by_side! { a_route_moves_only_to_what_exists:
    everything_moves_to_an_undefined_subset,
    everything_moves_to_a_port_that_the_service_lacks(Istio),
    everything_moves_to_a_port_that_the_service_lacks(Http),
    everything_moves_to_a_port_that_the_service_lacks(Grpc),
    everything_moves_to_a_port_that_the_service_lacks(Alb),
    everything_moves_to_a_port_that_the_service_lacks(Nlb),
    a_dry_run_names_a_service_that_the_same_commit_creates(Alb),
    a_dry_run_names_a_service_that_the_same_commit_creates(Http),
    a_dry_run_names_a_service_that_the_same_commit_creates(Nlb),
    one_upgrade_empties_an_app_and_removes_its_route,
    one_upgrade_creates_an_app_and_sends_it_everything,
}

side_by_side! { a_destination_rule_keeps_the_subset_that_has_traffic:
    an_edit_is_refused(json!({"subsets": [{"name": "green", "labels": {"app": "green"}}]})),
    an_edit_is_refused(json!({"subsets": null})),
    an_edit_is_refused(json!({"host": "other"})),
    an_edit_is_refused(json!({"subsets": [{"name": "blue", "labels": {"app": "misspelt"}}]})),
    a_subset_goes_once_its_traffic_has_settled,
    another_rule_defines_the_same_subset,
    argo_relabels_its_subsets,
    the_rule_is_deleted,
    an_override_lifts_the_refusal,
}

crate::needs_the_guard!(a_routed_subset_is_removed, replay);

async fn replay(bed: &Testbed, protection: Protection) -> Tally {
    subsets(bed).await;
    let meter = bed.meter(Istio.entrance(bed)).await;
    protection.expect(bed.kube.apply(defining(&["green"])).await, "refuse", "empty-backend");
    meter.finish().await
}

fn defining(subsets: &[&str]) -> Value {
    manifest::destination_rule("web", &subsets.iter().map(|name| (*name, json!({"app": name}))).collect::<Vec<_>>())
}

/// The Service `web` has the subsets `blue`, with all the traffic, and `green`.
async fn subsets(bed: &Testbed) {
    tokio::join!(part_of_web(bed, "blue", json!({})), part_of_web(bed, "green", json!({})));
    bed.kube.create(manifest::service("web", json!({"part-of": "web"}))).await;
    bed.kube.apply(defining(&["blue", "green"])).await.assert_ok();
    Istio.weigh(bed, &[("web/blue", 100), ("web/green", 0)]).await.assert_ok();
}

async fn guarded_subsets(bed: &Testbed) {
    subsets(bed).await;
    emptying_gets(bed, "blue", LAST_PODS).await;
}

async fn defining_gets(bed: &Testbed, subsets: &[&str], verdict: &str) -> String {
    settles_on(verdict, async || bed.kube.dry_run().apply(defining(subsets)).await).await
}

async fn everything_moves_to_an_undefined_subset(bed: &Testbed) {
    guarded_subsets(bed).await;
    Istio.weigh(bed, &[("web/red", 100)]).await.assert_refused("empty-backend");
    Istio.weights_get(bed, &[("web/red", 100)], "warn (empty-backend)").await;
    Istio.weigh(bed, &[("web/blue", 100), ("web/red", 0)]).await.assert_allowed();
}

async fn everything_moves_to_a_port_that_the_service_lacks(bed: &Testbed, router: Router) {
    router.blue_and_green(bed).await;
    let weights = &[("blue", 100)];
    let mut route = router.route(weights);
    match router {
        Istio => route["spec"]["http"][0]["route"][0]["destination"]["port"] = json!({"number": 81}),
        Alb => route = route.annotated(&manifest::action_key("front"), &manifest::forward(weights).replace("80", "81")),
        Nlb => route = route.annotated("service.beta.kubernetes.io/actions.TCP-80", &nlb_action(weights, 81)),
        Http | Grpc | Router::AlbGateway => route["spec"]["rules"][0]["backendRefs"][0]["port"] = 81.into(),
    }
    bed.kube.apply(route.clone()).await.assert_refused("empty-backend");
    bed.kube.dry_run().apply(route).await.assert_warned("empty-backend");
}

async fn a_dry_run_names_a_service_that_the_same_commit_creates(bed: &Testbed, router: Router) {
    router.blue_and_green(bed).await;
    router.weights_get(bed, &[("renamed", 100)], "warn (empty-backend)").await;
    router.weigh(bed, &[("renamed", 100)]).await.assert_refused("empty-backend");
}

/// Helm writes the Deployment first.
async fn one_upgrade_empties_an_app_and_removes_its_route(bed: &Testbed) {
    Alb.blue_and_green(bed).await;
    assert_says(&emptying_gets(bed, "blue", LAST_PODS).await, "two steps");
}

async fn one_upgrade_creates_an_app_and_sends_it_everything(bed: &Testbed) {
    Http.blue_and_green(bed).await;
    bed.kube.create(manifest::service("new", json!({"app": "new"}))).await;
    let pending = manifest::pod("new", "v1").annotated("testbed/behaviour", "pending");
    bed.kube.create(manifest::deployment("new", "v1", 1).with(manifest::template(pending))).await;
    assert_says(&Http.weigh(bed, &[("new", 100)]).await.assert_refused("empty-backend"), "two steps");
}

async fn an_edit_is_refused(bed: &Testbed, edit: Value) {
    guarded_subsets(bed).await;
    patch_gets(bed, kind::DESTINATION_RULE, "web", spec(edit), EMPTY_BACKEND).await;
    let policy = spec(json!({"trafficPolicy": {"loadBalancer": {"simple": "LEAST_REQUEST"}}}));
    patch_gets(bed, kind::DESTINATION_RULE, "web", policy, ALLOW).await;
    defining_gets(bed, &["blue"], ALLOW).await;
}

async fn a_subset_goes_once_its_traffic_has_settled(bed: &Testbed) {
    settle_slowly(bed).await;
    guarded_subsets(bed).await;
    Istio.weigh(bed, &[("web/green", 100)]).await.assert_allowed();
    defining_gets(bed, &["green"], LEAVING).await;
    settle_quickly(bed).await;
    defining_gets(bed, &["green"], ALLOW).await;
}

/// Istio merges the subsets of all the rules for a host.
async fn another_rule_defines_the_same_subset(bed: &Testbed) {
    guarded_subsets(bed).await;
    bed.kube.create(defining(&["blue"]).with(json!({"metadata": {"name": "successor"}}))).await;
    defining_gets(bed, &["green"], ALLOW).await;
    bed.kube.apply(defining(&["green"])).await.assert_allowed();
    patch_gets(bed, kind::DESTINATION_RULE, "successor", spec(json!({"subsets": []})), EMPTY_BACKEND).await;
}

async fn argo_relabels_its_subsets(bed: &Testbed) {
    let web = bed.mesh_canary("web", Split::Subsets).await;
    let relabel = async |stable: &str, canary: &str| {
        let rule =
            manifest::destination_rule("web", &[("stable", json!({HASH: stable})), ("canary", json!({HASH: canary}))]);
        web.kube.dry_run().apply(rule).await
    };
    settles_on("warn (empty-backend)", async || relabel("v1", "v3").await).await;
    settles_on(ALLOW, async || relabel("v2", "v2").await).await;
}

async fn the_rule_is_deleted(bed: &Testbed) {
    guarded_subsets(bed).await;
    bed.kube.delete(kind::DESTINATION_RULE, "web").await.assert_warned("routed-delete");
}

async fn an_override_lifts_the_refusal(bed: &Testbed) {
    guarded_subsets(bed).await;
    assert_says(&defining_gets(bed, &["green"], EMPTY_BACKEND).await, "kube-belay allow destinationrule/web");
    belay(bed, "allow destinationrule/web --for 15m").await.assert_success();
    assert_says(&defining_gets(bed, &["green"], "warn (empty-backend)").await, "allow-until");
}
