//! The half of the load balancer controller that turns Ingresses, `LoadBalancer` Services and Gateway API routes into
//! listeners, target groups and TargetGroupBindings.
//!
//! As in the real one, a reconcile reads its objects once and then writes, however long that takes; one broken member
//! freezes its whole Ingress group; and a group and its binding go as soon as no rule names them. Unlike the real one,
//! it defaults to `ip` targets, and its classes and Gateways are the constants below and not objects.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Workers;
use super::stack::{ALB, Member, Stack, annotation, ingress_class, ingress_group};
use crate::cluster::Mirror;
use crate::elb::{BalancerType, Elb, GroupSpec, dns_name};
use crate::wait::TICK;
use crate::{Json, Kind, Kube, kind};

/// The Ingress class of EKS Auto Mode. The self-managed controller's is `alb`.
pub const AUTO_MODE_CLASS: &str = "auto-mode";
/// The Ingress group that that class's parameters set.
pub const AUTO_MODE_GROUP: &str = "real";
/// In each namespace, the Gateway that is an ALB. It listens on port 80.
pub const GATEWAY: &str = "alb";

const ROUTES: [Kind; 2] = [kind::HTTP_ROUTE, kind::GRPC_ROUTE];

/// The balancer of an Ingress or a `LoadBalancer` Service. An Ingress group's has the group's name.
pub fn balancer_name(namespace: &str, name: &str) -> String {
    format!("{namespace}-{name}")
}

/// The target group that `route`, an Ingress or a `LoadBalancer` Service, has for a Service port as spelled. Its
/// TargetGroupBinding has the same name.
pub fn group(namespace: &str, route: &str, service: &str, port: &str) -> GroupSpec {
    GroupSpec { scope: namespace.into(), ..GroupSpec::named(&format!("k8s-{route}-{service}-{port}")) }
}

fn wanted(mirror: &Mirror) -> HashMap<String, Stack> {
    let mut stacks: HashMap<String, Stack> = HashMap::new();
    let mut ingresses = mirror.all(kind::INGRESS);
    ingresses.retain(|it| !it.is_terminating() && matches!(ingress_class(it), "alb" | AUTO_MODE_CLASS));
    ingresses.sort_by_key(|i| annotation(i, &format!("{ALB}/group.order")).and_then(|n| n.parse().ok()).unwrap_or(0));
    for ingress in ingresses {
        let name =
            ingress_group(&ingress).map_or_else(|| balancer_name(ingress.namespace(), ingress.name()), Into::into);
        let stack = stacks.entry(name).or_default();
        stack.broken |= stack.add_ingress(&ingress, mirror).is_none();
    }
    for service in mirror.all(kind::SERVICE).iter().filter(|service| wants_an_nlb(service)) {
        let stack = stacks.entry(balancer_name(service.namespace(), service.name())).or_default();
        stack.broken |= stack.add_service(service, mirror).is_none();
    }
    for kind in ROUTES {
        let attached = |route: &Value| route["spec"]["parentRefs"].items().iter().any(|it| it["name"] == GATEWAY);
        for route in mirror.all(kind).iter().filter(|route| attached(route)) {
            let stack = stacks.entry(balancer_name(route.namespace(), GATEWAY)).or_default();
            stack.broken |= stack.add_route(kind, route, mirror).is_none();
        }
    }
    stacks
}

/// Without a class, the annotation asks for one whatever the type. The real controller's webhook gives its own class to
/// a `LoadBalancer` that has neither.
fn wants_an_nlb(service: &Value) -> bool {
    let annotated = annotation(service, "service.beta.kubernetes.io/aws-load-balancer-type");
    match service["spec"]["loadBalancerClass"].as_str() {
        Some(class) => class == "service.k8s.aws/nlb",
        None => annotated.map_or(service["spec"]["type"] == "LoadBalancer", |it| matches!(it, "external" | "nlb-ip")),
    }
}

pub(crate) async fn run(kube: Kube, mirror: Mirror, elb: Elb) {
    let mut workers = Workers::default();
    let deployed: Arc<Mutex<HashMap<String, Stack>>> = Arc::default();
    let mut seen = Vec::new();
    let mut stacks = HashMap::new();
    loop {
        let inputs: Vec<_> =
            [kind::INGRESS, kind::SERVICE].into_iter().chain(ROUTES).flat_map(|it| mirror.all(it)).collect();
        if !inputs.iter().map(Arc::as_ptr).eq(seen.iter().map(Arc::as_ptr)) {
            (seen, stacks) = (inputs, wanted(&mirror));
            for name in deployed.lock().keys() {
                stacks.entry(name.clone()).or_default();
            }
        }
        let busy = workers.busy();
        for (name, stack) in stacks.iter().filter(|(name, stack)| !stack.broken && !busy.contains(*name)) {
            let old = deployed.lock().entry(name.clone()).or_default().clone();
            if !old.same_as(stack) {
                let (kube, elb, deployed, key, stack) =
                    (kube.clone(), elb.clone(), deployed.clone(), name.clone(), stack.clone());
                workers.start(name, async move {
                    if deploy(&kube, &elb, &key, &old, &stack).await.is_some() {
                        deployed.lock().insert(key, stack);
                    }
                });
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

/// `None` if it must be tried again.
async fn deploy(kube: &Kube, elb: &Elb, name: &str, old: &Stack, new: &Stack) -> Option<()> {
    let joined = || new.members.iter().filter(|member| !old.members.contains(member));
    for member in joined() {
        set_finalizer(kube, member, &new.finalizer, true).await?;
    }
    let added = || new.groups.iter().filter(|(arn, _)| !old.groups.contains_key(*arn)).map(|(_, group)| group);
    added().for_each(|(spec, _)| drop(elb.create_group(spec.clone())));
    let write = || {
        let kind = if new.network { BalancerType::Network } else { BalancerType::Application };
        new.listeners.iter().for_each(|(port, rules)| elb.set_rules(name, kind, *port, rules.clone()));
        old.listeners
            .keys()
            .filter(|port| !new.listeners.contains_key(port))
            .for_each(|it| elb.delete_listener(name, *it));
    };
    if new.members.is_empty() {
        elb.delete_balancer(name);
    } else if old.members.is_empty() {
        write();
    } else {
        elb.rule_writes_to(name).pass(|| ()).await;
        elb.rule_writes.pass(write).await;
    }
    for (_, binding) in added() {
        matches!(kube.try_create(binding.clone()).await.code, 201 | 409).then_some(())?;
    }
    for (arn, (_, binding)) in old.groups.iter().filter(|(arn, _)| !new.groups.contains_key(*arn)) {
        let auto_mode = binding["apiVersion"] == kind::AUTO_MODE_BINDING.api_version;
        let kind = if auto_mode { kind::AUTO_MODE_BINDING } else { kind::BINDING };
        let reply = kube.within(binding.namespace()).delete(kind, binding.name()).await;
        (reply.is_ok() || reply.code == 404).then_some(())?;
        elb.delete_group(arn);
    }
    for Member { kind, namespace, name: member } in joined().filter(|member| !ROUTES.contains(&member.kind)) {
        let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": dns_name(name)}]}}});
        let reply = kube.within(namespace).patch(*kind, &format!("{member}/status"), status).await;
        (reply.is_ok() || reply.code == 404).then_some(())?;
    }
    for member in old.members.iter().filter(|member| !new.members.contains(member)) {
        set_finalizer(kube, member, &old.finalizer, false).await?;
    }
    Some(())
}

async fn set_finalizer(kube: &Kube, member: &Member, finalizer: &str, present: bool) -> Option<()> {
    if member.kind != kind::INGRESS {
        return Some(());
    }
    let key = if present { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
    let patch = json!({"metadata": {key: [finalizer]}});
    let reply = kube.within(&member.namespace).strategic_patch(member.kind, &member.name, patch).await;
    // An Ingress that is being deleted takes no new finalizer.
    (reply.is_ok() || matches!(reply.code, 404 | 422)).then_some(())
}
