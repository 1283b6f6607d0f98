//! Pods. There are many and they are large, so nothing else of them is parsed.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Document, catch};
use crate::evidence::{Kind, Labels, Name, Pod, Time};

/// The init container by which a pod is known to have the sidecar.
const SIDECAR: &str = "kube-belay";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    node_name: Option<Name>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Name,
    restart_policy: Name,
    ports: Vec<ContainerPort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: Option<Name>,
    container_port: u16,
    host_port: u16,
    protocol: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    phase: Name,
    conditions: Vec<Condition>,
    #[serde(rename = "podIP")]
    ip: Name,
    #[serde(rename = "podIPs")]
    ips: Vec<Ip>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Name,
    status: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ip {
    ip: Name,
}

pub(super) fn parse(document: &Document<'_, Spec, Status>) -> Pod {
    let Document { metadata: meta, spec, status } = document;
    // A pod that has ended gives its address back, and no longer counts towards its ReplicaSet.
    let ended = status.phase == "Succeeded" || status.phase == "Failed";
    let holds = |name: &str| !ended && status.conditions.iter().any(|it| it.r#type == name && it.status == "True");
    let listed = status.ips.iter().map(|it| &it.ip).chain(status.ips.is_empty().then_some(&status.ip));
    let mut ips = listed.filter(|_| !ended).filter_map(|ip| ip.parse().ok());
    let sidecars = spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
    let ports = spec.containers.iter().chain(sidecars).flat_map(|container| &container.ports);
    let protocols = ports.clone().filter_map(|port| port.name.clone().zip(port.protocol.clone()));
    let protocols: Labels = protocols.filter(|(_, protocol)| protocol != "TCP").collect();
    let claims = spec.volumes.iter().any(|volume| volume.persistent_volume_claim.is_some());
    let exclusive = claims || ports.clone().any(|port| port.host_port != 0);
    let caught = catch::parse(meta).map(Arc::new);
    let mut named_ports: Vec<_> = ports.filter_map(|port| Some((port.name.clone()?, port.container_port))).collect();
    named_ports.shrink_to_fit();
    Pod {
        name: meta.name.as_str().into(),
        uid: meta.uid.as_str().into(),
        // Being caught changes nothing for a load balancer, so it must not look like a change of labels.
        labels: match caught {
            Some(_) => meta.labels.iter().filter(|(key, _)| key != catch::LABEL).cloned().collect(),
            None => meta.labels.clone(),
        },
        caught,
        exclusive,
        stateful_set: meta.controller_among(&[Kind::StatefulSet]).map(|owner| owner.name.into()),
        replica_set: meta
            .controller()
            .filter(|owner| owner.kind == "ReplicaSet")
            .map(|owner| owner.name.clone().into()),
        ips: [ips.next(), ips.next()],
        node: spec.node_name.clone().map(Arc::new),
        named_ports: Arc::new(named_ports),
        protocols: (!protocols.is_empty()).then(|| Arc::new(protocols)),
        ready: holds("Ready"),
        containers_ready: holds("Ready") || holds("ContainersReady"),
        terminating: ended || meta.is_deleting(),
        has_sidecar: spec.init_containers.iter().any(|container| container.name == SIDECAR),
        changed: Time::default(),
        may_have_left: false,
    }
}
