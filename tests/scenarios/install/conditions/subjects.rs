//! An object of each kind that the guard reads, and the edits that can be made to it.
//!
//! The edits are those that people make, whether or not the guard cares: leaving out the harmless ones would assume
//! what is to be shown.

use testbed::{Kind, Value, With, json, kind, manifest};

const ALB: &str = "alb.ingress.kubernetes.io";
const NLB: &str = "service.beta.kubernetes.io";

pub struct Subject {
    pub kind: Kind,
    pub object: Value,
    pub edits: Vec<Edit>,
}

/// Sets the field at a JSON pointer, or removes it given null.
#[derive(Clone)]
pub struct Edit {
    pub pointer: String,
    pub value: Value,
}

impl Edit {
    /// Makes the maps on the way. It does nothing if a list on the way lacks the item.
    pub fn apply(&self, object: &mut Value) {
        let steps: Vec<_> = self.pointer.split('/').skip(1).map(|step| step.replace("~1", "/")).collect();
        set(object, &steps, &self.value);
    }
}

fn set(at: &mut Value, steps: &[String], value: &Value) {
    let [step, rest @ ..] = steps else { return *at = value.clone() };
    match (step.parse::<usize>(), at) {
        (Ok(index), Value::Array(items)) if index < items.len() && rest.is_empty() && value.is_null() => {
            items.remove(index);
        }
        (Ok(index), Value::Array(items)) if index < items.len() => set(&mut items[index], rest, value),
        (Err(_), Value::Object(map)) if rest.is_empty() && value.is_null() => drop(map.remove(step)),
        (Err(_), Value::Object(map)) if map.contains_key(step) || !(value.is_null() || names_an_item(rest)) => {
            set(map.entry(step).or_insert(json!({})), rest, value);
        }
        _ => {}
    }
}

fn names_an_item(steps: &[String]) -> bool {
    steps.iter().any(|step| step.parse::<usize>().is_ok())
}

fn field(pointer: &str, values: Value) -> Vec<Edit> {
    let edit = |value: &Value| Edit { pointer: pointer.into(), value: value.clone() };
    values.as_array().expect("a list of values").iter().map(edit).collect()
}

fn annotation(key: &str, values: Value) -> Vec<Edit> {
    field(&format!("/metadata/annotations/{}", key.replace('/', "~1")), values)
}

fn subject(kind: Kind, object: Value, edits: impl IntoIterator<Item = Vec<Edit>>) -> Subject {
    let common = [
        field("/metadata/labels/team", json!(["new"])),
        field("/metadata/finalizers", json!([["example.com/keep"]])),
        field("/metadata/annotations", json!([null])),
        annotation("team", json!(["new"])),
        annotation("kube-belay.io/min-healthy", json!(["50%"])),
        annotation("kube-belay.io/mode", json!(["enforce"])),
    ];
    let object = object.with(json!({"apiVersion": kind.api_version, "kind": kind.name}));
    Subject { kind, object, edits: edits.into_iter().chain(common).flatten().collect() }
}

pub fn all() -> Vec<Subject> {
    let (nlb, node_port) = (manifest::nlb_service("web", json!({"app": "web"})), json!({"spec": {"type": "NodePort"}}));
    let plain = || manifest::service("web", json!({"app": "web"}));
    // Argo Rollouts and Flagger write older versions of Istio's kinds.
    let older = |kind: Kind, api_version| Kind::new(api_version, kind.name);
    vec![
        workload(kind::REPLICA_SET),
        workload(kind::DEPLOYMENT),
        workload(kind::ROLLOUT),
        service(plain()),
        service(plain().with(node_port)),
        service(nlb),
        ingress(),
        virtual_service(older(kind::VIRTUAL_SERVICE, "networking.istio.io/v1beta1")),
        destination_rule(older(kind::DESTINATION_RULE, "networking.istio.io/v1alpha3")),
        gateway_route(kind::HTTP_ROUTE),
        gateway_route(kind::GRPC_ROUTE),
        reference_grant(),
        canary(),
        binding(kind::BINDING),
        binding(kind::AUTO_MODE_BINDING),
    ]
}

fn workload(kind: Kind) -> Subject {
    let mut edits = vec![
        field("/spec/replicas", json!([null, 0, 1, 2, 4])),
        field("/spec/minReadySeconds", json!([5])),
        field("/spec/template/metadata/labels/version", json!([null, "v2"])),
        field("/spec/template/metadata/labels/tier", json!(["front"])),
        field("/spec/template/metadata/annotations/restarted", json!(["now"])),
        field("/spec/template/spec/containers/0/image", json!(["web:v2"])),
        field("/spec/template/spec/containers/0/ports", json!([null])),
        field("/spec/template/spec/containers/0/ports/0/name", json!(["web"])),
        field("/spec/template/spec/containers/0/ports/0/containerPort", json!([9090])),
    ];
    match kind {
        kind::DEPLOYMENT => {
            edits.extend([field("/spec/paused", json!([true])), field("/spec/strategy", json!([{"type": "Recreate"}]))])
        }
        kind::ROLLOUT => edits.extend([
            field("/spec", json!([null])),
            field("/spec/template", json!([null])),
            field("/spec/workloadRef", json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}])),
            field("/spec/strategy/canary/stableService", json!(["web"])),
        ]),
        _ => {}
    }
    // An app of its own, so that no Deployment adopts the ReplicaSets.
    subject(kind, manifest::deployment(&kind.plural(), "v1", 3), edits)
}

fn service(object: Value) -> Subject {
    let nlb = |key: &str, values| annotation(&format!("{NLB}/{key}"), values);
    let split = |base: u32| {
        let groups = json!([{"serviceName": "green", "servicePort": 80, "weight": 100 - base}]);
        json!({"type": "forward", "forwardConfig": {"baseServiceWeight": base, "targetGroups": groups}}).to_string()
    };
    // The name is allowed under every type, so that a change of type can be the only change.
    let object = object.with(json!({"spec": {"externalName": "web.example.com"}}));
    let two_ports = json!([{"name": "http", "port": 80, "targetPort": 8080}, {"name": "admin", "port": 81}]);
    let edits = [
        field("/spec/selector", json!([null])),
        field("/spec/selector/app", json!(["other"])),
        field("/spec/selector/rollouts-pod-template-hash", json!([null, "abc"])),
        field("/spec/type", json!(["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"])),
        field("/spec/ports", json!([two_ports])),
        field("/spec/ports/0/port", json!([8000])),
        field("/spec/ports/0/name", json!(["web"])),
        field("/spec/ports/0/protocol", json!(["UDP"])),
        field("/spec/ports/0/targetPort", json!([9090, "http"])),
        field("/spec/externalTrafficPolicy", json!(["Local"])),
        field("/spec/publishNotReadyAddresses", json!([true])),
        field("/spec/sessionAffinity", json!(["ClientIP"])),
        field("/spec/ipFamilyPolicy", json!(["PreferDualStack"])),
        field("/metadata/finalizers", json!([["service.k8s.aws/resources"]])),
        annotation("argo-rollouts.argoproj.io/managed-by-rollouts", json!(["web"])),
        nlb("actions.TCP-80", json!([split(100), split(0), "{"])),
        nlb("aws-load-balancer-type", json!([null, "external", "nlb-ip"])),
        nlb("aws-load-balancer-nlb-target-type", json!([null, "instance"])),
        nlb("aws-load-balancer-scheme", json!(["internet-facing"])),
        nlb("aws-load-balancer-internal", json!(["true"])),
        nlb("aws-load-balancer-name", json!(["edge"])),
        nlb("aws-load-balancer-ssl-cert", json!(["arn:aws:acm:us-east-1:111122223333:certificate/web"])),
        nlb("aws-load-balancer-target-group-attributes", json!(["stickiness.enabled=true"])),
        annotation(&format!("{ALB}/target-type"), json!(["instance"])),
    ];
    subject(kind::SERVICE, object, edits)
}

fn ingress() -> Subject {
    let alb = |key: &str, values| annotation(&format!("{ALB}/{key}"), values);
    let split = |blue, green| manifest::forward(&[("blue", blue), ("green", green)]);
    let header = json!([{"field": "http-header", "httpHeaderConfig": {"httpHeaderName": "beta", "values": ["1"]}}]);
    let backend = json!({"service": {"name": "green", "port": {"number": 80}}});
    let edits = [
        alb("actions.web", json!([null, split(50, 50), split(0, 100), split(0, 0), "{"])),
        alb("conditions.web", json!([header.to_string(), "{"])),
        alb("group.name", json!(["edge", "other"])),
        alb("scheme", json!(["internet-facing"])),
        alb("load-balancer-name", json!(["edge"])),
        alb("target-type", json!([null, "instance"])),
        alb("listen-ports", json!([r#"[{"HTTPS": 443}]"#])),
        annotation("kubernetes.io/ingress.class", json!(["alb"])),
        field("/metadata/finalizers", json!([null, ["group.ingress.k8s.aws/edge"], ["ingress.k8s.aws/resources"]])),
        field("/metadata/finalizers", json!([["group.ingress.eks.amazonaws.com/other"]])),
        field("/spec/ingressClassName", json!([null, "nginx"])),
        field("/spec/defaultBackend", json!([backend])),
        field("/spec/rules/0/host", json!(["web.example.com"])),
        field("/spec/rules/0/http/paths/0/path", json!(["/api"])),
        field("/spec/rules/0/http/paths/0/backend", json!([backend])),
    ];
    subject(kind::INGRESS, manifest::weighted_ingress("web", &[("blue", 100), ("green", 0)]), edits)
}

fn owned_by_a_canary() -> Vec<Edit> {
    let owner = json!({"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "name": "web", "uid": "1"});
    field("/metadata/ownerReferences", json!([[owner]]))
}

fn virtual_service(kind: Kind) -> Subject {
    let edits = [
        field("/spec", json!([null])),
        field("/spec/hosts", json!([null, ["other"]])),
        field("/spec/gateways", json!([["edge"]])),
        field("/spec/http", json!([[], "none", [{"delegate": {"name": "inner"}}]])),
        field("/spec/http/0/match", json!([[{"uri": {"prefix": "/api"}}]])),
        field("/spec/http/0/timeout", json!(["5s"])),
        field("/spec/http/0/route/0", json!([null])),
        field("/spec/http/0/route/0/weight", json!([0, "all"])),
        field("/spec/http/0/route/1/weight", json!([100])),
        field("/spec/http/0/route/0/destination/host", json!(["other"])),
        field("/spec/http/0/route/0/destination/subset", json!(["v2"])),
        field("/spec/http/0/route/0/destination/port", json!([{"number": 81}])),
        owned_by_a_canary(),
    ];
    subject(kind, manifest::virtual_service("web", &[("web-primary", 100), ("web-canary", 0)]), edits)
}

fn destination_rule(kind: Kind) -> Subject {
    let edits = [
        field("/spec", json!([null])),
        field("/spec/host", json!(["other"])),
        field("/spec/exportTo", json!([["."]])),
        field("/spec/trafficPolicy", json!([{"loadBalancer": {"simple": "RANDOM"}}])),
        field("/spec/subsets", json!([null, "none"])),
        field("/spec/subsets/0", json!([null])),
        field("/spec/subsets/0/name", json!(["other"])),
        field("/spec/subsets/0/labels/version", json!([null, "v3"])),
        field("/spec/subsets/1/labels/rollouts-pod-template-hash", json!(["abc"])),
    ];
    subject(kind, manifest::destination_rule("web", &["v1", "v2"].map(|it| (it, json!({"version": it})))), edits)
}

fn gateway_route(kind: Kind) -> Subject {
    let edits = [
        field("/spec", json!([null])),
        field("/spec/hostnames", json!([["web.example.com"]])),
        field("/spec/parentRefs", json!([null, [{"name": "other"}], "none"])),
        field("/spec/rules/0/matches", json!([[{"headers": [{"name": "beta", "value": "1"}]}]])),
        field("/spec/rules/0/sessionPersistence", json!([{"absoluteTimeout": "1h"}])),
        field("/spec/rules/0/backendRefs", json!([null])),
        field("/spec/rules/0/backendRefs/0/weight", json!([0])),
        field("/spec/rules/0/backendRefs/1/weight", json!([null, 100])),
        field("/spec/rules/0/backendRefs/0/name", json!(["other"])),
        field("/spec/rules/0/backendRefs/0/namespace", json!(["other"])),
        field("/spec/rules/0/backendRefs/0/port", json!([81])),
        owned_by_a_canary(),
    ];
    subject(kind, manifest::http_route("web", &[("web-primary", 100), ("web-canary", 0)]), edits)
}

fn reference_grant() -> Subject {
    let from = json!([{"group": kind::HTTP_ROUTE.group(), "kind": "HTTPRoute", "namespace": "edge"}]);
    let spec = json!({"from": from, "to": [{"group": "", "kind": "Service"}]});
    let edits = [field("/spec/from/0/namespace", json!(["other"])), field("/spec/to/0/name", json!(["other"]))];
    subject(kind::REFERENCE_GRANT, kind::REFERENCE_GRANT.named("web").with(json!({"spec": spec})), edits)
}

fn canary() -> Subject {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let edits = [
        field("/spec/skipAnalysis", json!([true])),
        field("/spec/revertOnDeletion", json!([true])),
        field("/spec/targetRef/name", json!(["other"])),
        field("/spec/service/name", json!(["other"])),
    ];
    let object = kind::CANARY.named("web").with(json!({"spec": {"targetRef": target, "service": {"port": 80}}}));
    subject(kind::CANARY, object, edits)
}

fn binding(kind: Kind) -> Subject {
    let arn = "arn:aws:elasticloadbalancing:us-east-1:111122223333:targetgroup/web/1";
    let edits = [
        field("/spec/serviceRef/name", json!(["other"])),
        field("/spec/serviceRef/port", json!([81])),
        field("/spec/targetType", json!(["instance"])),
    ];
    subject(kind, manifest::binding("web", "web", arn), edits)
}
