//! Ingress updates, and the ways in which several rules reach one Service.

use testbed::elb::Health;
use testbed::standin::kubelet::{CRASH_LOOP, UNHEALTHY};
use testbed::standin::rules;
use testbed::{
    Entrance, NAMESPACE, Tally, Testbed, Value, With, eventually, json, kind, manifest, pause, until_admitted,
    until_verdict,
};

use super::{ailing_app, weigh};
use crate::incidents::Protection;
use crate::support::{guarded, try_zero};

fn group(service: &str) -> String {
    rules::group(NAMESPACE, "web", service, "80").arn()
}

#[tokio::test]
async fn weight_moves_only_onto_a_backend_that_can_take_it() {
    let (bed, _guard) = guarded().await;
    ailing_app(&bed.kube, "sick", UNHEALTHY).await;
    ailing_app(&bed.kube, "crashing", CRASH_LOOP).await;
    for (name, replicas) in [("live", 1), ("empty", 0), ("unnamed", 1)] {
        bed.unrouted_app(name, replicas).await;
    }
    let onto = |gainer: &str| {
        let others = ["empty", "sick", "crashing"].map(|name| (name, if name == gainer { 10 } else { 0 }));
        [&[("live", 90)], &others[..]].concat()
    };
    bed.kube.create(manifest::weighted_ingress("web", &onto(""))).await;
    bed.kube.create(manifest::ingress("plain", "live")).await;
    let meter = bed.meter(Entrance::of("web")).await;
    eventually("the sick pod is unhealthy", async || bed.elb.count(&group("sick"), Health::Unhealthy) == 1).await;

    for (gainer, cause) in [("empty", "no Ready pod"), ("crashing", "no Ready pod"), ("sick", "health check")] {
        let message =
            until_verdict("refuse (empty-backend)", async || weigh(&bed.kube, "web", &onto(gainer)).await).await;
        assert!(message.contains(cause) && message.contains(gainer), "{message}");
    }
    bed.kube.apply(manifest::ingress("plain", "empty")).await.assert_refused("empty-backend");
    bed.kube.apply(manifest::ingress("plain", "misspelt")).await.assert_refused("empty-backend");

    let dry_run = bed.kube.dry_run();
    weigh(&dry_run, "web", &[("live", 90), ("unnamed", 10)]).await.assert_warned("no-target-group");
    dry_run.apply(manifest::ingress("plain", "unnamed")).await.assert_warned("no-target-group");
    weigh(&dry_run, "web", &[("live", 100), ("unnamed", 0)]).await.assert_allowed();
    dry_run.annotate(kind::INGRESS, "web", &manifest::action_key("web"), "{").await.assert_warned("unparsable");

    bed.elb.target_writes.stall();
    bed.kube.scale(kind::DEPLOYMENT, "empty", 1).await.assert_allowed();
    bed.kube.rolled_out("empty").await;
    until_verdict("hold (replacements-registering)", async || weigh(&bed.kube, "web", &onto("empty")).await).await;
    bed.elb.target_writes.resume();
    until_admitted("the weight moves", async || weigh(&bed.kube, "web", &onto("empty")).await).await;
    meter.send(100).await;
    meter.finish().await.assert_lossless();
}

crate::needs_the_guard!(an_ingress_group_frozen_by_a_broken_member, frozen_group);

async fn frozen_group(bed: &Testbed, protection: Protection) -> Tally {
    let member = |weights: &[(&str, u32)], order: &str| {
        (manifest::weighted_ingress("web", weights).annotated("alb.ingress.kubernetes.io/group.name", "shared"))
            .annotated("alb.ingress.kubernetes.io/group.order", order)
    };
    // The neighbour has the same names, and gives "old" all its traffic throughout.
    let neighbour = bed.kube.create_namespace("neighbour").await;
    neighbour.create(manifest::deployment("old", "v1", 1)).await;
    neighbour.create(manifest::service("old", json!({"app": "old"}))).await;
    bed.unrouted_app("old", 1).await;
    bed.unrouted_app("new", 1).await;
    bed.kube.create(member(&[("old", 100), ("new", 0)], "1")).await;
    neighbour.create(member(&[("old", 100)], "2")).await;
    bed.elb.wait_for_healthy(&group("new"), 1).await;
    bed.elb.wait_for_healthy(&rules::group("neighbour", "web", "old", "80").arn(), 1).await;
    let meter = bed.meter(Entrance::balancer("shared", 80, "/")).await;

    let broken = neighbour.annotate(kind::INGRESS, "web", &manifest::action_key("web"), "{").await;
    protection.expect(broken, "warn", "unparsable");
    weigh(&bed.kube, "web", &[("old", 0), ("new", 100)]).await.assert_allowed();
    pause(4.0).await;
    protection.expect(bed.kube.scale(kind::DEPLOYMENT, "old", 0).await, "hold", "traffic-leaving");
    meter.send(100).await;

    weigh(&neighbour, "web", &[("old", 100)]).await.assert_allowed();
    until_admitted("the old pods go", async || bed.kube.scale(kind::DEPLOYMENT, "old", 0).await).await;
    protection.expect(try_zero(&neighbour, "old").await, "refuse", "last-pods");
    meter.finish().await
}

crate::needs_the_guard!(a_second_ingress_left_on_the_old_weights, second_ingress);

async fn second_ingress(bed: &Testbed, protection: Protection) -> Tally {
    let web = bed.ping_pong("web", 1).await;
    let weights = |old, new| [(web.pong.as_str(), new), (web.ping.as_str(), old)];
    bed.kube.create(manifest::weighted_ingress("internal", &weights(100, 0))).await;
    let meter = bed.meter(Entrance::of("internal")).await;

    web.shift(0, 100).await;
    web.promote().await;
    let reply = web.scale("v1", 0).await;
    if protection == Protection::Enforced {
        let message = reply.assert_refused("last-pods");
        assert!(message.contains("Ingress shop/internal asks for 100%"), "{message}");
    }
    meter.send(100).await;
    until_admitted("the other Ingress follows", async || weigh(&bed.kube, "internal", &weights(0, 100)).await).await;
    web.scale_when_woken("v1", 0).await;
    meter.finish().await
}

#[tokio::test]
async fn a_header_rule_is_traffic_although_the_main_rule_says_zero() {
    let (bed, _guard) = guarded().await;
    bed.unrouted_app("empty", 0).await;
    let web = bed.ping_pong("web", 1).await;
    let managed = json!({"spec": {"strategy": {"canary": {"trafficRouting": {"managedRoutes": [{"name": "beta"}]}}}}});
    bed.kube.patch(kind::ROLLOUT, "web", managed).await.assert_allowed();
    let plain = bed.kube.get(kind::INGRESS, "web").await["spec"].take();
    let header_route = async |service: &str| {
        let header = json!([{"field": "http-header", "httpHeaderConfig": {"httpHeaderName": "beta", "values": ["1"]}}]);
        let mut spec = plain.clone();
        let main = spec["rules"][0]["http"]["paths"][0].take();
        let beta = main.clone().with(json!({"backend": {"service": {"name": "beta"}}}));
        spec["rules"][0]["http"]["paths"] = Value::from([beta, main]);
        let patch = (json!({"spec": spec})
            .annotated(&manifest::action_key("beta"), &manifest::forward(&[(service, 100)])))
        .annotated("alb.ingress.kubernetes.io/conditions.beta", &header.to_string());
        web.kube.patch(kind::INGRESS, "web", patch).await
    };

    header_route(&web.pong).await.assert_allowed();
    web.scale("v2", 0).await.assert_refused("last-pods");
    header_route("empty").await.assert_refused("empty-backend");

    let live = || bed.elb.rules("shop-web", 80).is_some_and(|it| it.rules.iter().any(|rule| rule.conditions.len() > 1));
    eventually("the ALB has the header rule", async || live()).await;
    bed.elb.rule_writes.stall();
    web.kube.patch(kind::INGRESS, "web", json!({"spec": plain})).await.assert_allowed();
    web.scale("v2", 0).await.assert_held("traffic-leaving");
    bed.elb.rule_writes.resume();
    web.scale_when_woken("v2", 0).await;
}
