//! HTTPRoutes and GRPCRoutes.

use testbed::elb::{Action, BalancerType, GroupSpec, Rules};
use testbed::releases::Split;
use testbed::{
    Entrance, Kind, Tally, Testbed, Value, With, json, kind, manifest, pause, until_admitted, until_verdict,
};

use super::assert_routed;
use crate::incidents::{Protection, no_drain_time};
use crate::support::guarded;

crate::needs_the_guard!(no_drain_time_through_an_http_route, async |bed, protection| {
    no_drain_time::last_step(bed, protection, Split::HttpRoute).await
});

/// A backend reference with some more fields.
fn to(service: &str, more: Value) -> Value {
    json!({"name": service, "port": 80}).with(more)
}

/// A route whose one rule has `other` at weight 9, and one more backend.
fn route(kind: Kind, name: &str, backend: Value) -> Value {
    let rule = json!({"backendRefs": [to("other", json!({"weight": 9})), backend]});
    kind.named(name).with(json!({"spec": {"parentRefs": [{"name": "gateway"}], "rules": [rule]}}))
}

#[tokio::test]
async fn every_spelling_of_a_backend_is_read_as_gateway_api_defines_it() {
    let (bed, _guard) = guarded().await;
    let beta = Kind::new("gateway.networking.k8s.io/v1beta1", "HTTPRoute");
    let case = |name, routed, kind, more| (name, routed, route(kind, name, to(name, more)));
    let elsewhere =
        |(name, routed, route): super::Spelling| (name, routed, route.with(json!({"metadata": {"namespace": "edge"}})));
    let mut mirrored = manifest::http_route("mirror", &[("other", 1)]);
    mirrored["spec"]["rules"][0]["filters"] =
        json!([{"type": "RequestMirror", "requestMirror": {"backendRef": to("mirror", json!({}))}}]);
    let spellings = vec![
        case("absent", true, kind::HTTP_ROUTE, json!({})),
        case("zero", false, kind::HTTP_ROUTE, json!({"weight": 0})),
        case("defaulted", true, beta, json!({"group": "", "kind": "Service", "weight": 1})),
        case("imported", false, kind::HTTP_ROUTE, json!({"group": "multicluster.x-k8s.io", "kind": "ServiceImport"})),
        case("grpc", true, kind::GRPC_ROUTE, json!({})),
        case("grpc-zero", false, kind::GRPC_ROUTE, json!({"weight": 0})),
        elsewhere(case("remote", true, kind::HTTP_ROUTE, json!({"namespace": "shop"}))),
        elsewhere(case("namesake", false, kind::HTTP_ROUTE, json!({}))),
        ("mirror", false, mirrored),
    ];
    bed.kube.create(manifest::reference_grant(kind::HTTP_ROUTE, "edge")).await;
    assert_routed(&bed, spellings).await;

    bed.unrouted_app("empty", 0).await;
    for (kind, name, namespace) in
        [(beta, "defaulted", "shop"), (kind::GRPC_ROUTE, "grpc", "shop"), (kind::HTTP_ROUTE, "remote", "edge")]
    {
        let dry_run = bed.kube.within(namespace).dry_run();
        let onto = |gainer| route(kind, name, to(gainer, json!({"namespace": "shop"})));
        until_verdict("refuse (empty-backend)", async || dry_run.apply(onto("empty")).await).await;
        dry_run.apply(onto("absent")).await.assert_allowed();
    }

    bed.kube.annotate(kind::DEPLOYMENT, "grpc", "kube-belay.io/settle", "5m").await.assert_allowed();
    bed.kube.apply(route(kind::GRPC_ROUTE, "grpc", to("grpc", json!({"weight": 0})))).await.assert_allowed();
    let message = bed.kube.scale(kind::DEPLOYMENT, "grpc", 0).await.assert_held("traffic-leaving");
    assert!(message.contains("timer-only, so that is a wait, not a proof"), "{message}");
}

crate::needs_the_guard!(a_gateway_whose_alb_lags_by_more_than_the_settle_time, gateway_on_an_alb);

/// The scenario plays the AWS Load Balancer Controller's Gateway reconciler.
async fn gateway_on_an_alb(bed: &Testbed, protection: Protection) -> Tally {
    let [old, new] = ["old", "new"].map(|name| bed.elb.create_group(GroupSpec::named(name)));
    let program = |weights: [u32; 2]| {
        let action = Action::forward(&[(&old, weights[0]), (&new, weights[1])]);
        bed.elb.set_rules("gateway", BalancerType::Application, 80, Rules::only(Action::Fixed(404)).path("/", action));
    };
    bed.kube.create(manifest::http_route("web", &[("old", 100), ("new", 0)])).await;
    program([100, 0]);
    for (name, group, replicas) in [("old", &old, 1), ("new", &new, 0)] {
        bed.unrouted_app(name, replicas).await;
        let binding = manifest::binding(name, name, group).labelled("gateway.k8s.aws.alb/stack-namespace", "shop");
        bed.kube.create(binding.labelled("gateway.k8s.aws.alb/stack-name", "gateway")).await;
    }
    let meter = bed.meter(Entrance::balancer("gateway", 80, "/")).await;

    // A timer-only router would take a Ready pod for a healthy one.
    bed.elb.target_writes.stall();
    bed.kube.scale(kind::DEPLOYMENT, "new", 1).await.assert_allowed();
    bed.kube.rolled_out("new").await;
    pause(1.0).await;
    let shifted = manifest::http_route("web", &[("old", 0), ("new", 100)]);
    protection.expect(bed.kube.dry_run().apply(shifted.clone()).await, "hold", "replacements-registering");
    bed.elb.target_writes.resume();
    bed.elb.wait_for_healthy(&new, 1).await;
    until_admitted("the weight moves", async || bed.kube.apply(shifted.clone()).await).await;

    pause(4.0).await;
    let reply = bed.kube.scale(kind::DEPLOYMENT, "old", 0).await;
    if protection == Protection::Enforced {
        let message = reply.assert_held("traffic-leaving");
        assert!(message.contains("HTTPRoute shop/web asks for 0%, but the ALB sent it 100%"), "{message}");
    }
    meter.send(100).await;
    program([0, 100]);
    until_admitted("the old pods go", async || bed.kube.scale(kind::DEPLOYMENT, "old", 0).await).await;
    meter.finish().await
}
