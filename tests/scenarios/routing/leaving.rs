//! Traffic that outlasts the object that declared it, and traffic that ends with its target group.

use testbed::argo::HASH;
use testbed::elb::{Action, GroupSpec};
use testbed::{Testbed, Value, With, eventually, json, kind, manifest, pause, until_admitted};

use super::cases::*;
use super::routers::Router::{Alb, AlbGateway, Grpc, Http, Istio, Nlb};
use super::routers::{FRONT, Router, group, hand_made_group, terraform, wait_for_live};
use crate::support::release;

side_by_side! { evidence_outlives_the_object_that_carried_it:
    blue_leaves_the_rule_and_its_binding_goes(Alb),
    blue_leaves_the_rule_and_its_binding_goes(Nlb),
    blue_leaves_the_rule_and_its_binding_goes(AlbGateway),
    terraform_takes_blue_off_its_listener_and_deletes_the_binding,
    the_route_is_deleted(Alb),
    the_route_is_deleted(Istio),
    the_route_is_deleted(Grpc),
}

side_by_side! { a_group_that_is_gone_gets_no_traffic:
    a_release_follows_the_deletion_of_a_group,
    a_flip_and_a_scale_down_follow_the_deletion_of_a_group,
    a_binding_names_a_group_that_never_was,
}

side_by_side! { a_cookie_keeps_pods_but_not_a_selector:
    argo_flips_the_stable_service_of_a_sticky_rule,
    a_person_flips_a_service_behind_terraforms_sticky_listener,
    sessions_outlast_the_weight(Http, json!({"absoluteTimeout": "1h"}), LEAVING),
    sessions_outlast_the_weight(Grpc, json!({"idleTimeout": "30m"}), LEAVING),
    sessions_outlast_the_weight(Http, json!({"type": "Header", "sessionName": "shop"}), LEAVING),
    sessions_outlast_the_weight(Http, json!({"absoluteTimeout": "1500ms", "idleTimeout": "1h"}), ALLOW),
}

async fn assert_blue_settles(bed: &Testbed) {
    emptying_gets(bed, "blue", LEAVING).await;
    settle_quickly(bed).await;
    emptying_gets(bed, "blue", ALLOW).await;
}

async fn blue_leaves_the_rule_and_its_binding_goes(bed: &Testbed, router: Router) {
    settle_slowly(bed).await;
    router.blue_and_green(bed).await;
    until_admitted("blue leaves", async || router.weigh(bed, &[("green", 100)]).await).await;
    bed.kube.wait_until_gone(kind::BINDING, "k8s-front-blue-80").await;
    assert_blue_settles(bed).await;
}

async fn terraform_takes_blue_off_its_listener_and_deletes_the_binding(bed: &Testbed) {
    settle_slowly(bed).await;
    apps(bed, &["blue", "green"]).await;
    let (blue, green) = (hand_made_group(bed, "blue").await, hand_made_group(bed, "green").await);
    terraform(bed, Action::forward(&[(&blue, 100), (&green, 0)]));
    bed.elb.wait_for_healthy(&blue, 1).await;
    emptying_gets(bed, "blue", LAST_PODS).await;
    terraform(bed, Action::forward(&[(&green, 100)]));
    pause(1.5).await;
    bed.kube.delete(kind::BINDING, "blue").await.assert_ok();
    assert_blue_settles(bed).await;
}

async fn the_route_is_deleted(bed: &Testbed, router: Router) {
    settle_slowly(bed).await;
    router.blue_and_green(bed).await;
    bed.kube.delete(router.kind(), FRONT).await.assert_ok();
    bed.kube.wait_until_gone(router.kind(), FRONT).await;
    assert_blue_settles(bed).await;
}

/// Terraform sends the app `web` traffic, and then deletes its ALB and group but not the binding.
async fn forget_a_binding(bed: &Testbed) {
    let arn = hand_made_group(bed, "web").await;
    let balancer = terraform(bed, Action::forward(&[(&arn, 1)]));
    bed.elb.wait_for_healthy(&arn, 1).await;
    emptying_gets(bed, "web", LAST_PODS).await;
    bed.elb.delete_balancer(&balancer);
    bed.elb.delete_group(&arn);
}

async fn a_release_follows_the_deletion_of_a_group(bed: &Testbed) {
    bed.web_app("web", 1).await;
    forget_a_binding(bed).await;
    release(bed, "web", "v2").await;
    bed.kube.wait_for_pods("app=web,version=v1", 0).await;
    emptying_gets(bed, "web", LAST_PODS).await;
    assert_says(&scan(bed).await, "target-group-gone");
}

async fn a_flip_and_a_scale_down_follow_the_deletion_of_a_group(bed: &Testbed) {
    apps(bed, &["web"]).await;
    forget_a_binding(bed).await;
    emptying_gets(bed, "web", ALLOW).await;
    patch_gets(bed, kind::SERVICE, "web", spec(json!({"selector": {"app": "nothing"}})), ALLOW).await;
}

async fn a_binding_names_a_group_that_never_was(bed: &Testbed) {
    bed.kube.create(manifest::binding("restored", "web", &GroupSpec::named("of-another-cluster").arn())).await;
    bed.web_app("web", 1).await;
    release(bed, "web", "v2").await;
    bed.kube.wait_for_pods("app=web,version=v1", 0).await;
}

async fn argo_flips_the_stable_service_of_a_sticky_rule(bed: &Testbed) {
    let web = Alb.canary(bed, 1, json!({})).await;
    for weights in [[("stable", 100), ("canary", 0)], [("stable", 0), ("canary", 100)]] {
        let sticky =
            json!({"ForwardConfig": {"TargetGroupStickinessConfig": {"Enabled": true, "DurationSeconds": 3600}}});
        let action = serde_json::from_str::<Value>(&manifest::forward(&weights)).unwrap().with(sticky).to_string();
        let ingress = Alb.route(&[]).annotated(&manifest::action_key(FRONT), &action);
        until_admitted("the weight moves", async || bed.kube.apply(ingress.clone()).await).await;
        wait_for_live(bed, &Alb.balancer(bed).unwrap(), &weights).await;
        let verdict = if weights[0].1 == 0 { LEAVING } else { LAST_PODS };
        patch_gets(bed, kind::REPLICA_SET, "web-v1", spec(json!({"replicas": 0})), verdict).await;
    }
    web.set_status(json!({"stableRS": "v2", "currentStepIndex": 3})).await;
    patch_gets(bed, kind::SERVICE, "stable", spec(json!({"selector": {HASH: "v2"}})), BRIDGED).await;

    web.select("stable", "v2").await.assert_verdict(true, BRIDGED);
    web.scale_when_woken("v1", 0).await;
    eventually("the group has the new pod alone", async || bed.elb.targets(&group(bed, "stable")).len() == 1).await;
}

async fn a_person_flips_a_service_behind_terraforms_sticky_listener(bed: &Testbed) {
    apps(bed, &["blue", "green"]).await;
    let (blue, green) = (hand_made_group(bed, "blue").await, hand_made_group(bed, "green").await);
    terraform(bed, Action::forward(&[(&blue, 100), (&green, 0)]).sticky(3600));
    bed.elb.wait_for_healthy(&blue, 1).await;
    emptying_gets(bed, "blue", LAST_PODS).await;
    terraform(bed, Action::forward(&[(&blue, 0), (&green, 100)]).sticky(3600));
    emptying_gets(bed, "blue", LEAVING).await;
    let onto = |app| spec(json!({"selector": {"app": app}}));
    patch_gets(bed, kind::SERVICE, "blue", onto("green"), BRIDGED).await;
    let reply = bed.kube.patch(kind::SERVICE, "blue", onto("nothing")).await;
    assert!(reply.is_denied(), "{reply:?}");
}

async fn sessions_outlast_the_weight(bed: &Testbed, router: Router, persistence: Value, verdict: &str) {
    router.blue_and_green(bed).await;
    for (blue, green) in [(100, 0), (0, 100)] {
        let mut route = router.route(&[("blue", blue), ("green", green)]);
        route["spec"]["rules"][0]["sessionPersistence"] = persistence.clone();
        bed.kube.apply(route).await.assert_allowed();
    }
    outlast_the_settle_time().await;
    emptying_gets(bed, "blue", verdict).await;
}
