//! Which live rule belongs to which declared one, where several name the same Services.

use testbed::argo::{HASH, Rollout};
use testbed::elb::{Action, BalancerType, Rules};
use testbed::standin::rules::{self, AUTO_MODE_CLASS, AUTO_MODE_GROUP};
use testbed::{Testbed, Value, With, eventually, json, kind, manifest, until_admitted};

use super::cases::*;
use super::routers::Router::{Alb, AlbGateway, Nlb};
use super::routers::{ALB, FRONT, group, hand_made_group, nlb_action, path, terraform, wait_for_live};

const IDLE: &[(&str, u32)] = &[("stable", 100), ("canary", 0)];
const HALF: &[(&str, u32)] = &[("stable", 50), ("canary", 50)];

side_by_side! { an_idle_canary_flips_although_another_ingress_rule_names_it:
    a_second_ingress_gives_the_canary_a_host,
    a_second_ingress_has_the_same_path_on_another_port,
    two_paths(("/api", "Prefix"), ("/api", "Exact"), false),
    two_paths(("/^/api/.*$", "ImplementationSpecific"), ("/^/beta/.*$", "ImplementationSpecific"), true),
    two_conditions(header("values", "staff"), header("values", "beta")),
    two_conditions(header("regexValues", "^staff"), header("regexValues", "^beta")),
    two_conditions(host("a.example.com"), host("b.example.com")),
    two_conditions(query("a"), query("b")),
    two_ports_of_an_nlb,
}

side_by_side! { an_idle_canary_flips_although_another_gateway_rule_names_it:
    two_matches(json!({"path": {"value": "/api"}}), json!({"path": {"value": "/beta"}})),
    two_matches(json!({}), json!({"headers": [{"name": "X-Beta", "value": "yes,1"}]})),
    two_matches(json!({"method": "POST"}), json!({"method": "GET"})),
    two_matches(json!({}), json!({"queryParams": [{"name": "beta", "value": "1"}]})),
    two_matches(expression("^/api/.*"), expression("^/beta/.*")),
    a_second_route_has_another_hostname,
    two_grpc_methods,
}

side_by_side! { a_group_answers_to_the_route_that_made_it:
    auto_mode_has_a_leftover_group_name,
    terraforms_alb_ignores(a_vpn()),
    terraforms_alb_ignores(an_ingress_with_no_class()),
    terraform_adds_a_listener_for_a_group_that_an_ingress_has_at_zero,
    two_rules_swap_their_weights_and_the_alb_lags,
}

/// Every rule is live as declared, so nothing is on its way that a flip should wait for.
async fn assert_in_step(bed: &Testbed, web: &Rollout) {
    web.add_revision("v3", 1).await;
    let flip = spec(json!({"selector": {HASH: "v3"}}));
    outlast_the_settle_time().await;
    until_admitted("the flip", async || web.kube.dry_run().patch(kind::SERVICE, "canary", flip.clone()).await).await;
    let report = scan(bed).await;
    assert!(report.contains("Would be guarded") && !report.contains("weights-disagree"), "{report}");
}

fn in_group(bed: &Testbed, ingress: Value) -> Value {
    ingress.annotated(&format!("{ALB}/group.name"), bed.kube.namespace())
}

async fn with_a_second_ingress(bed: &Testbed, second: Value) {
    let web = Alb.canary(bed, 1, json!({})).await;
    bed.kube.delete(kind::INGRESS, FRONT).await.assert_ok();
    bed.kube.wait_until_gone(kind::INGRESS, FRONT).await;
    bed.kube.create(in_group(bed, Alb.route(IDLE)).annotated(&format!("{ALB}/group.order"), "9")).await;
    bed.kube.create(in_group(bed, second)).await;
    let second = rules::group(bed.kube.namespace(), "second", "canary", "80").arn();
    tokio::join!(bed.elb.wait_for_healthy(&second, 1), Alb.wait_for_healthy(bed, "canary", 1));
    assert_in_step(bed, &web).await;
}

async fn a_second_ingress_gives_the_canary_a_host(bed: &Testbed) {
    let mut second = manifest::ingress("second", "canary");
    second["spec"]["rules"][0]["host"] = "canary.example.com".into();
    with_a_second_ingress(bed, second).await;
}

async fn a_second_ingress_has_the_same_path_on_another_port(bed: &Testbed) {
    let second = manifest::weighted_ingress("second", HALF);
    with_a_second_ingress(bed, second.annotated(&format!("{ALB}/listen-ports"), r#"[{"HTTP": 8080}]"#)).await;
}

/// An Ingress with a path to the action `front` and one to the action `beta`.
fn two_actions(main: (&str, &str), beta: (&str, &str)) -> Value {
    let paths = [path(main.0, main.1, FRONT, "use-annotation"), path(beta.0, beta.1, "beta", "use-annotation")];
    (Alb.route(IDLE).annotated(&manifest::action_key("beta"), &manifest::forward(HALF)))
        .with(spec(json!({"rules": [{"http": {"paths": paths}}]})))
}

async fn with_ingress(bed: &Testbed, ingress: Value) {
    let web = Alb.canary(bed, 1, json!({})).await;
    until_admitted("the rules change", async || bed.kube.apply(ingress.clone()).await).await;
    wait_for_live(bed, &Alb.balancer(bed).unwrap(), HALF).await;
    assert_in_step(bed, &web).await;
}

async fn two_paths(bed: &Testbed, main: (&str, &str), beta: (&str, &str), regex: bool) {
    let ingress = two_actions(main, beta).annotated(&format!("{ALB}/use-regex-path-match"), &regex.to_string());
    with_ingress(bed, ingress).await;
}

fn header(key: &str, value: &str) -> Value {
    json!({"field": "http-header", "httpHeaderConfig": {"httpHeaderName": "X-Group", key: [value]}})
}

fn host(host: &str) -> Value {
    json!({"Field": "host-header", "HostHeaderConfig": {"Values": [host]}})
}

fn query(value: &str) -> Value {
    json!({"field": "query-string", "queryStringConfig": {"values": [{"key": "group", "value": value}]}})
}

async fn two_conditions(bed: &Testbed, main: Value, beta: Value) {
    let ingress = two_actions(("/", "Prefix"), ("/", "Prefix"))
        .annotated(&format!("{ALB}/conditions.{FRONT}"), &json!([main]).to_string())
        .annotated(&format!("{ALB}/conditions.beta"), &json!([beta]).to_string());
    with_ingress(bed, ingress).await;
}

async fn two_ports_of_an_nlb(bed: &Testbed) {
    let web = Nlb.canary(bed, 1, json!({})).await;
    let ports = [80, 81].map(|port| json!({"name": format!("p{port}"), "port": port, "targetPort": 8080}));
    let service = Nlb.route(IDLE).annotated("service.beta.kubernetes.io/actions.TCP-81", &nlb_action(HALF, 80));
    bed.kube.apply(service.with(spec(json!({"ports": ports})))).await.assert_ok();
    eventually("the NLB has both", async || bed.elb.rules(&Nlb.balancer(bed).unwrap(), 81).is_some()).await;
    assert_in_step(bed, &web).await;
}

fn expression(path: &str) -> Value {
    json!({"path": {"type": "RegularExpression", "value": path}})
}

/// A route whose first rule is idle, and whose second is half and half.
fn two_rules(main: Value, beta: Value) -> Value {
    let rule =
        |weights, matched| AlbGateway.route(weights)["spec"]["rules"][0].take().with(json!({"matches": [matched]}));
    AlbGateway.route(IDLE).with(spec(json!({"rules": [rule(IDLE, main), rule(HALF, beta)]})))
}

async fn two_matches(bed: &Testbed, main: Value, beta: Value) {
    let web = AlbGateway.canary(bed, 1, json!({})).await;
    let route = two_rules(main, beta);
    until_admitted("the rules change", async || bed.kube.apply(route.clone()).await).await;
    wait_for_live(bed, &AlbGateway.balancer(bed).unwrap(), HALF).await;
    assert_in_step(bed, &web).await;
}

async fn with_a_second_route(bed: &Testbed, second: Value) {
    let web = AlbGateway.canary(bed, 1, json!({})).await;
    bed.kube.create(second.with(json!({"metadata": {"name": "second"}}))).await;
    bed.elb.wait_for_healthy(&rules::group(bed.kube.namespace(), "second", "canary", "80").arn(), 1).await;
    assert_in_step(bed, &web).await;
}

async fn a_second_route_has_another_hostname(bed: &Testbed) {
    with_a_second_route(bed, AlbGateway.route(HALF).with(spec(json!({"hostnames": ["beta.example.com"]})))).await;
}

async fn two_grpc_methods(bed: &Testbed) {
    let [pay, any] = [json!({"service": "shop.Cart", "method": "Pay"}), json!({"service": "shop.Search"})];
    let route = two_rules(json!({"method": pay}), json!({"method": any}));
    with_a_second_route(bed, route.with(kind::GRPC_ROUTE.named(FRONT))).await;
}

fn on_auto_mode(weights: &[(&str, u32)]) -> Value {
    let leftover = Alb.route(weights).annotated(&format!("{ALB}/group.name"), "leftover");
    leftover.with(spec(json!({"ingressClassName": AUTO_MODE_CLASS})))
}

async fn auto_mode_has_a_leftover_group_name(bed: &Testbed) {
    apps(bed, &["blue", "green"]).await;
    bed.kube.create(on_auto_mode(&[("blue", 0), ("green", 100)])).await;
    Alb.wait_for_healthy(bed, "blue", 1).await;
    emptying_gets(bed, "green", LAST_PODS).await;
    emptying_gets(bed, "blue", ALLOW).await;

    bed.elb.rule_writes_to(AUTO_MODE_GROUP).stall();
    bed.kube.apply(on_auto_mode(&[("blue", 100), ("green", 0)])).await.assert_allowed();
    emptying_gets(bed, "blue", LAST_PODS).await;
    emptying_gets(bed, "green", LEAVING).await;
}

fn a_vpn() -> Value {
    let class = spec(json!({"type": "LoadBalancer", "loadBalancerClass": "example.com/vpn"}));
    manifest::service("blue", json!({"app": "blue"})).with(class)
}

fn an_ingress_with_no_class() -> Value {
    let mut ingress = manifest::ingress("intranet", "blue");
    ingress["spec"]["rules"][0]["host"] = "blue.intranet.example".into();
    ingress.with(json!({"metadata": {"annotations": null}, "spec": {"ingressClassName": null}}))
}

async fn terraforms_alb_ignores(bed: &Testbed, other: Value) {
    apps(bed, &["blue", "green"]).await;
    bed.kube.apply(other).await.assert_ok();
    let (blue, green) = (hand_made_group(bed, "blue").await, hand_made_group(bed, "green").await);
    terraform(bed, Action::forward(&[(&blue, 0), (&green, 100)]));
    bed.elb.wait_for_healthy(&blue, 1).await;
    emptying_gets(bed, "green", LAST_PODS).await;
    emptying_gets(bed, "blue", ALLOW).await;
}

async fn terraform_adds_a_listener_for_a_group_that_an_ingress_has_at_zero(bed: &Testbed) {
    apps(bed, &["blue", "green"]).await;
    let (blue, green) = (hand_made_group(bed, "blue").await, hand_made_group(bed, "green").await);
    let groups = [(&blue, 0), (&green, 100)].map(|(arn, weight)| json!({"targetGroupARN": arn, "weight": weight}));
    let action = json!({"type": "forward", "forwardConfig": {"targetGroups": groups}}).to_string();
    bed.kube.create(Alb.route(&[]).annotated(&manifest::action_key(FRONT), &action)).await;
    let rules = Rules::only(Action::Fixed(404)).path("/admin", Action::forward(&[(&blue, 1)]));
    bed.elb.set_rules(&Alb.balancer(bed).unwrap(), BalancerType::Application, 8443, rules);
    bed.elb.wait_for_healthy(&blue, 1).await;
    emptying_gets(bed, "blue", LAST_PODS).await;
}

async fn two_rules_swap_their_weights_and_the_alb_lags(bed: &Testbed) {
    apps(bed, &["stable", "canary"]).await;
    let [api, beta] = ["/api", "/beta"].map(|path| json!({"path": {"value": path}}));
    bed.kube.apply(two_rules(api.clone(), beta.clone())).await.assert_ok();
    bed.elb.wait_for_healthy(&group(bed, "canary"), 1).await;
    bed.elb.rule_writes_to(&AlbGateway.balancer(bed).unwrap()).stall();
    until_admitted("the swap", async || bed.kube.apply(two_rules(beta.clone(), api.clone())).await).await;
    assert_says(&scan(bed).await, "weights-disagree");
    bed.elb.rule_writes_to(&AlbGateway.balancer(bed).unwrap()).resume();
    eventually("scan is quiet", async || !scan(bed).await.contains("weights-disagree")).await;
}
