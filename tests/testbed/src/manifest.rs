//! The objects that most scenarios need. Change them with [`With`].
//!
//! Pods listen on 8080 and Services on 80, both under the name `http`.

use serde_json::{Value, json};

use crate::{Kind, With, kind};

/// How long a deleted pod goes on serving: long enough to be deregistered, as a well-run workload's `preStop` is.
pub const PRE_STOP_SECONDS: u32 = 4;

/// A pod template with the labels `app` and `version`, and `version` as its image tag.
pub fn pod(app: &str, version: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": app, "version": version}},
        "spec": {"containers": [{
            "name": "app",
            "image": format!("{app}:{version}"),
            "ports": [{"name": "http", "containerPort": 8080}],
            "lifecycle": {"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS}}},
        }]},
    })
}

/// A patch that gives a workload this pod template.
pub fn template(pod: Value) -> Value {
    json!({"spec": {"template": pod}})
}

/// A Deployment of [`pod`]s, selected by `app: name`.
pub fn deployment(name: &str, version: &str, replicas: u32) -> Value {
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod(name, version)});
    kind::DEPLOYMENT.named(name).with(json!({"spec": spec}))
}

/// A StatefulSet of [`pod`]s, selected by `app: name`.
pub fn stateful_set(name: &str, version: &str, replicas: u32) -> Value {
    deployment(name, version, replicas)
        .with(kind::STATEFUL_SET.named(name))
        .with(json!({"spec": {"serviceName": name}}))
}

/// A PodDisruptionBudget for the pods with `app: name`, with a limit such as `{"minAvailable": 1}`.
pub fn budget(name: &str, limit: Value) -> Value {
    kind::BUDGET.named(name).with(json!({"spec": limit.with(json!({"selector": {"matchLabels": {"app": name}}}))}))
}

pub fn service(name: &str, selector: Value) -> Value {
    let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
    kind::SERVICE.named(name).with(json!({"spec": {"selector": selector, "ports": ports}}))
}

/// A Service with an NLB of its own, and `ip` targets.
pub fn nlb_service(name: &str, selector: Value) -> Value {
    service(name, selector)
        .annotated("service.beta.kubernetes.io/aws-load-balancer-type", "external")
        .annotated("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "ip")
        .with(json!({"spec": {"type": "LoadBalancer"}}))
}

/// An Ingress that sends everything to port 80 of one Service.
pub fn ingress(name: &str, service: &str) -> Value {
    ingress_to(name, json!({"name": service, "port": {"number": 80}}))
}

/// An Ingress that sends everything to the action of its own name, which splits it among Services.
pub fn weighted_ingress(name: &str, weights: &[(&str, u32)]) -> Value {
    ingress_to(name, json!({"name": name, "port": {"name": "use-annotation"}}))
        .annotated(&action_key(name), &forward(weights))
}

fn ingress_to(name: &str, service: Value) -> Value {
    let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": service}});
    (kind::INGRESS.named(name).annotated("alb.ingress.kubernetes.io/target-type", "ip"))
        .with(json!({"spec": {"ingressClassName": "alb", "rules": [{"http": {"paths": [path]}}]}}))
}

/// The annotation that holds an Ingress action.
pub fn action_key(action: &str) -> String {
    format!("alb.ingress.kubernetes.io/actions.{action}")
}

/// A forward action, spelled as Argo Rollouts spells it.
pub fn forward(weights: &[(&str, u32)]) -> String {
    let group =
        |(service, weight): &(&str, u32)| json!({"ServiceName": service, "ServicePort": "80", "Weight": weight});
    json!({"Type": "forward", "ForwardConfig": {"TargetGroups": weights.iter().map(group).collect::<Vec<_>>()}})
        .to_string()
}

/// A TargetGroupBinding of `ip` targets, for port 80 of a Service.
pub fn binding(name: &str, service: &str, arn: &str) -> Value {
    let spec = json!({"targetGroupARN": arn, "targetType": "ip", "serviceRef": {"name": service, "port": 80}});
    kind::BINDING.named(name).with(json!({"spec": spec}))
}

/// The condition that a pod's readiness gate names to wait for a binding's target group.
pub fn readiness_gate(binding: &str) -> String {
    format!("target-health.elbv2.k8s.aws/{binding}")
}

/// A VirtualService with one `http` route. A destination is `host` or `host/subset`.
pub fn virtual_service(name: &str, weights: &[(&str, u32)]) -> Value {
    let entry = |(destination, weight): &(&str, u32)| match destination.split_once('/') {
        Some((host, subset)) => json!({"destination": {"host": host, "subset": subset}, "weight": weight}),
        None => json!({"destination": {"host": destination}, "weight": weight}),
    };
    let route: Vec<_> = weights.iter().map(entry).collect();
    kind::VIRTUAL_SERVICE
        .named(name)
        .with(json!({"spec": {"hosts": [name], "http": [{"name": "primary", "route": route}]}}))
}

/// A DestinationRule for the Service `host`, with each subset's name and labels.
pub fn destination_rule(host: &str, subsets: &[(&str, Value)]) -> Value {
    let subsets: Vec<_> = subsets.iter().map(|(name, labels)| json!({"name": name, "labels": labels})).collect();
    kind::DESTINATION_RULE.named(host).with(json!({"spec": {"host": host, "subsets": subsets}}))
}

/// An HTTPRoute with one rule.
pub fn http_route(name: &str, weights: &[(&str, u32)]) -> Value {
    let backends: Vec<_> =
        weights.iter().map(|(service, weight)| json!({"name": service, "port": 80, "weight": weight})).collect();
    kind::HTTP_ROUTE
        .named(name)
        .with(json!({"spec": {"parentRefs": [{"name": "gateway"}], "rules": [{"backendRefs": backends}]}}))
}

/// A ReferenceGrant that lets one kind of route in the namespace `from` name any Service in its own.
pub fn reference_grant(route: Kind, from: &str) -> Value {
    let from = json!([{"group": route.group(), "kind": route.name, "namespace": from}]);
    kind::REFERENCE_GRANT
        .named("routes")
        .with(json!({"spec": {"from": from, "to": [{"group": "", "kind": "Service"}]}}))
}

/// The `ownerReferences` of something that a stored object controls.
pub fn controlled_by(owner: &Value) -> Value {
    json!([{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true, "blockOwnerDeletion": true,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    }])
}
