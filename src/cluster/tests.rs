use serde_json::{Value, json};

use super::*;
use crate::evidence::{Port, Route, Share, Stack, Upstream};

fn object(kind: Kind, mut json: Value) -> Object {
    json["metadata"]["namespace"] = "shop".into();
    json["metadata"]["name"] = "web".into();
    Parser::default().parse(kind, &json.to_string()).unwrap().object.unwrap()
}

fn route(kind: Kind, json: Value) -> Route {
    match object(kind, json) {
        Object::Route(route) => route,
        Object::Service(service) => *service.route.unwrap(),
        other => panic!("{other:?} is no route"),
    }
}

/// Each rule as `name=share …`, with `!` in front if it does not parse.
fn shares(route: &Route) -> Vec<String> {
    let name = |to: &Upstream| match to {
        Upstream::Service { service, subset: Some(subset), .. } => format!("{}/{subset}", service.name),
        Upstream::Service { service, .. } if service.namespace == "shop" => service.name.to_string(),
        Upstream::Service { service, .. } => format!("{}.{}", service.name, service.namespace),
        Upstream::Group(name) | Upstream::Elsewhere(name) => format!("<{name}>"),
    };
    let rules = route.rules.iter().map(|rule| {
        let shares: Vec<_> = rule.destinations.iter().map(|it| format!("{}={}", name(&it.to), it.share)).collect();
        format!("{}{}", if rule.unparsable.is_some() { "!" } else { "" }, shares.join(" "))
    });
    rules.collect()
}

fn ingress(action: &str) -> Route {
    let backend = json!({ "service": { "name": "root", "port": { "name": "use-annotation" } } });
    let spec = json!({ "rules": [{ "http": { "paths": [{ "path": "/", "backend": backend }] } }] });
    let annotations =
        json!({ "alb.ingress.kubernetes.io/actions.root": action, "alb.ingress.kubernetes.io/actions.unused": "{" });
    route(Kind::Ingress, json!({ "metadata": { "annotations": annotations }, "spec": spec }))
}

fn forward(groups: &str) -> String {
    format!(r#"{{"type":"forward","forwardConfig":{{"targetGroups":[{groups}]}}}}"#)
}

#[test]
fn every_spelling_that_the_controller_accepts_is_read() {
    let argo = r#" {"Type":"forward","ForwardConfig":{"TargetGroups":[
        {"ServiceName":"a","ServicePort":"80","Weight":0},{"Weight":100,"ServicePort":"http","ServiceName":"b"}]}} "#;
    for (action, expected) in [
        (argo.into(), "a=0% b=100%"),
        (
            forward(r#"{"serviceName":"a","servicePort":80,"weight":1},{"targetGroupArn":"x","weight":3}"#),
            "a=25% <x>=75%",
        ),
        (forward(r#"{"targetGroupName":"name","targetGroupARN":"arn"}"#), "<arn>=100%"),
        (forward(r#"{"serviceName":"a","servicePort":80,"weight":0}"#), "a=100%"),
        (
            forward(r#"{"serviceName":"a","servicePort":80,"weight":0},{"targetGroupName":"x","weight":0}"#),
            "a=100% <x>=100%",
        ),
        (forward(r#"{"serviceName":"a","SERVICENAME":"b","servicePort":80,"other":[1.5]}"#), "b=100%"),
        (r#"{"type":"forward","targetGroupName":"x"}"#.into(), "<x>=100%"),
        (r#"{"type":"fixed-response","fixedResponseConfig":{"statusCode":"503"}}"#.into(), ""),
        (r#"{"type":"redirect"}"#.into(), ""),
    ] {
        assert_eq!(shares(&ingress(&action)), [expected], "{action}");
    }
}

#[test]
fn what_the_controller_rejects_may_send_everything_to_whatever_it_mentions() {
    let a = r#"{"serviceName":"a","servicePort":80,"weight":0}"#;
    for action in [
        forward(&format!(r#"{a},{{"targetGroupName":"x"}}"#)),
        forward(r#"{"serviceName":"a"}"#),
        forward(r#"{"serviceName":"a","servicePort":80,"weight":"50"}"#),
        forward(r#"{"serviceName":"a","servicePort":80,"weight":-1}"#),
        forward(a).replace("forward\"", "Forward\""),
        forward(a).replace("]", r#"],"targetGroupStickinessConfig":{"Enabled":"True"}"#),
        forward(a).replace(r#""type""#, r#""targetGroupARN":"x","type""#),
        format!("[{}]", forward(a)),
        forward(a).replace("]}}", ""),
    ] {
        let rule = &shares(&ingress(&action))[0];
        assert!(rule.starts_with('!') && rule.contains("a=100%"), "{action} gave {rule}");
    }
}

#[test]
fn a_port_in_digits_is_a_number() {
    let forward = parse_action(&forward(r#"{"serviceName":"a","servicePort":"80"}"#), &"shop".into(), None).unwrap();
    assert!(matches!(forward.destinations[0].to, Upstream::Service { port: Some(Port::Number(80)), .. }));
}

#[test]
fn an_nlb_action_weighs_its_own_service_first() {
    let action = r#"{"type":"forward","forwardConfig":{"baseServiceWeight":30,
        "targetGroups":[{"serviceName":"green","servicePort":80,"weight":10}]}}"#;
    let metadata = json!({ "annotations": { "service.beta.kubernetes.io/actions.TCP-80": action } });
    let spec = json!({ "type": "LoadBalancer", "ports": [{ "port": 80 }, { "port": 443 }] });
    assert_eq!(
        shares(&route(Kind::Service, json!({ "metadata": metadata, "spec": spec }))),
        ["web=75% green=25%", "web=100%"]
    );
}

#[test]
fn istio_gives_an_absent_weight_everything_alone_and_nothing_among_several() {
    let to = |host: &str| json!({ "destination": { "host": host } });
    let spec = json!({
        "http": [
            { "route": [to("a.shop.svc.cluster.local")], "mirror": { "host": "m" } },
            { "route": [to("a.other"), { "destination": { "host": "b", "subset": "v2" }, "weight": 100 }] },
            { "route": [{ "destination": { "host": "c" }, "weight": "half" }] },
        ],
        "tcp": [{ "route": [to("db.example.com")] }],
    });
    let route = route(Kind::VirtualService, json!({ "spec": spec }));
    assert_eq!(shares(&route), ["a=100%", "a.other=0% b/v2=100%", "!c=100%", "<db.example.com>=100%"]);
    assert_ne!(route.rules[0].id, route.rules[1].id);
}

#[test]
fn gateway_api_gives_an_absent_weight_one() {
    let rules = json!([
        { "backendRefs": [{ "name": "a", "port": 80 }, { "name": "b", "namespace": "other", "port": 80, "weight": 3 }] },
        { "backendRefs": [{ "name": "a", "port": 80, "weight": 0 }] },
    ]);
    let route = route(Kind::HttpRoute, json!({ "spec": { "parentRefs": [{ "name": "edge" }], "rules": rules } }));
    assert_eq!(shares(&route), ["a=25% b.other=75%", "a=0%"]);
    assert_eq!(route.rules[1].destinations[0].share, Share::NONE);
    assert_eq!(route.stacks, [Stack::Gateway { namespace: "shop".into(), name: "edge".into() }]);
}

#[test]
fn a_step_asks_for_no_canary_pods_by_its_scale_or_else_its_weight() {
    let steps = json!([
        { "pause": {} }, { "setWeight": 20 }, { "setCanaryScale": { "replicas": 0 } },
        { "setCanaryScale": { "matchTrafficWeight": true } }, { "setWeight": 0 },
    ]);
    let wants_none = |index: u32| {
        let json = json!({ "spec": { "strategy": { "canary": { "steps": steps } } }, "status": { "currentStepIndex": index } });
        matches!(object(Kind::Rollout, json), Object::Owner(owner) if owner.rollout().unwrap().wants_no_canary)
    };
    assert_eq!([0, 1, 2, 3, 4, 5].map(wants_none), [true, false, true, false, true, false]);
}

#[test]
fn bridge_v1_opens() {
    let slice = json!({
        "metadata": {
            "labels": { "kubernetes.io/service-name": "web" },
            "annotations": { "kube-belay.io/bridge.v1": r#"{"flipped":1798192512000000,"selector":{"app":"green"}}"# },
        },
        "endpoints": [{ "addresses": ["10.0.0.1"], "targetRef": { "name": "p", "uid": "u" } }],
    });
    let Object::Bridge(bridge) = object(Kind::EndpointSlice, slice) else { panic!("no bridge") };
    assert_eq!((bridge.flipped.secs(), bridge.selector.to_string()), (1_798_192_512, "app=green".into()));
    assert!(bridge.pods[0].ready && bridge.pods[0].uid == "u".into());
}
