//! The half of the load balancer controller that keeps each TargetGroupBinding's group filled from its Service's
//! EndpointSlices, and opens readiness gates.
//!
//! Like the real one, it merges every slice of the Service, deregisters before it registers, and never waits for health.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use super::Workers;
use super::kubelet::condition;
use crate::cluster::{Mirror, instance_of};
use crate::elb::{Elb, Health, TargetId};
use crate::wait::TICK;
use crate::{Json, Kube, kind, manifest};

/// Each target, with its pod if it is one.
type Wanted = BTreeMap<TargetId, Option<Arc<Value>>>;

pub async fn run(kube: Kube, mirror: Mirror, elb: Elb) {
    let mut workers = Workers::default();
    // What this cluster has registered, by group.
    let mut ours: HashMap<String, BTreeSet<TargetId>> = HashMap::new();
    loop {
        let busy = workers.busy();
        // A group whose binding is gone is emptied of our targets, as if it were shared.
        let mut groups: HashMap<String, (Wanted, bool)> =
            ours.keys().map(|arn| (arn.clone(), (Wanted::new(), true))).collect();
        for binding in [mirror.all(kind::BINDING), mirror.all(kind::AUTO_MODE_BINDING)].concat() {
            let Some(arn) = binding["spec"]["targetGroupARN"].as_str() else { continue };
            let wanted = wanted(&binding, &mirror).unwrap_or_default();
            let gate = manifest::readiness_gate(binding.name());
            for pod in gated(&wanted, &gate, &elb.targets(arn)).filter(|pod| !busy.contains(pod.name())) {
                let (kube, path) = (kube.within(pod.namespace()), format!("{}/status", pod.name()));
                let patch = json!({"status": {"conditions": [condition(&gate, true)]}});
                workers.start(pod.name(), async move { drop(kube.strategic_patch(kind::POD, &path, patch).await) });
            }
            let group = groups.entry(arn.to_owned()).or_default();
            group.0.extend(wanted);
            group.1 = binding["spec"]["multiClusterTargetGroup"] == true;
        }
        for (arn, (wanted, shared)) in groups.into_iter().filter(|(arn, _)| !busy.contains(arn)) {
            let mut present = elb.targets(&arn);
            present.retain(|_, health| !matches!(health, Health::Draining | Health::UnhealthyDraining));
            let ours = ours.entry(arn.clone()).or_default();
            ours.extend(wanted.keys().cloned());
            let surplus: Vec<_> = present
                .keys()
                .filter(|id| !wanted.contains_key(id) && (!shared || ours.contains(id)))
                .cloned()
                .collect();
            let missing: Vec<_> = wanted.into_keys().filter(|id| !present.contains_key(id)).collect();
            if !surplus.is_empty() || !missing.is_empty() {
                workers.start(&arn, write(elb.clone(), arn.clone(), surplus, missing));
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

async fn write(elb: Elb, arn: String, surplus: Vec<TargetId>, missing: Vec<TargetId>) {
    elb.target_writes_to(&arn).pass(|| ()).await;
    if !surplus.is_empty() {
        elb.target_writes.pass(|| surplus.iter().for_each(|id| elb.deregister(&arn, id))).await;
    }
    if !missing.is_empty() {
        elb.target_writes.pass(|| missing.into_iter().for_each(|id| elb.register(&arn, id))).await;
    }
}

fn wanted(binding: &Value, mirror: &Mirror) -> Option<Wanted> {
    let (namespace, spec) = (binding.namespace(), &binding["spec"]);
    let service = mirror.get(kind::SERVICE, namespace, spec["serviceRef"]["name"].text())?;
    let named = &spec["serviceRef"]["port"];
    let port = service["spec"]["ports"].items().iter().find(|port| port["port"] == *named || port["name"] == *named)?;
    let number = |value: &Value| u16::try_from(value.as_u64()?).ok();
    if spec["targetType"] == "instance" {
        let node_port = number(&port["nodePort"])?;
        let nodes = mirror.all(kind::NODE);
        return Some(nodes.iter().map(|node| ((instance_of(node).to_owned(), node_port), None)).collect());
    }
    let family = if spec["ipAddressType"] == "ipv6" { "IPv6" } else { "IPv4" };
    let mut wanted = Wanted::new();
    for slice in mirror.slices(namespace, service.name()).iter().filter(|slice| slice["addressType"] == family) {
        let its_port = slice["ports"].items().iter().find(|its| its["name"].text() == port["name"].text());
        let Some(its_port) = its_port.and_then(|its| number(&its["port"])) else { continue };
        for endpoint in slice["endpoints"].items() {
            let Some(pod) = mirror.get(kind::POD, namespace, endpoint["targetRef"]["name"].text()) else { continue };
            if endpoint["conditions"]["ready"] != false
                || (pod.has_condition("ContainersReady") && !pod.is_terminating())
            {
                wanted.insert((endpoint["addresses"][0].text().to_owned(), its_port), Some(pod));
            }
        }
    }
    Some(wanted)
}

/// The pods that are healthy, and still wait at `gate`.
fn gated<'a>(
    wanted: &'a Wanted,
    gate: &'a str,
    health: &'a BTreeMap<TargetId, Health>,
) -> impl Iterator<Item = &'a Arc<Value>> {
    let healthy =
        wanted.iter().filter(|(id, _)| health.get(id) == Some(&Health::Healthy)).filter_map(|(_, pod)| pod.as_ref());
    healthy.filter(move |pod| {
        !pod.has_condition(gate) && pod["spec"]["readinessGates"].items().iter().any(|its| its["conditionType"] == gate)
    })
}
