//! Which pods a backend has: those that its Services select and that have its port, and those that a bridge lists.
//!
//! Every table asks here whether a pod can serve a backend. `health` has what ELBv2 says of them, and `departures` the
//! pods that have left.

mod departures;
mod health;

use std::time::Duration;

pub use self::departures::Linger;
use super::{
    Backend, BackendId, BackendRef, Bridge, Evidence, Labels, Name, Namespace, ObjectId, Pod, Port, ServicePort,
    Shares, Targets, Time,
};

/// A backend's pods at one moment.
#[derive(Clone)]
pub struct Endpoints<'a> {
    pub backend: &'a Backend,
    pub settle: Duration,
    evidence: &'a Evidence,
    now: Time,
    sources: Vec<Source<'a>>,
    /// The subset's name and labels. An undefined subset is taken as the whole Service.
    subset: Option<(&'a Name, Option<&'a Labels>)>,
    ip_targets: bool,
    /// Its targets are nodes that serve only from their own pods, so each one's health speaks for those pods.
    node_targets: bool,
    /// The latest reading of either sort of target, however old.
    latest: Option<&'a Targets>,
}

/// One of the Services behind a backend.
#[derive(Clone)]
struct Source<'a> {
    id: &'a ObjectId,
    namespace: &'a Namespace,
    selector: &'a Labels,
    bridged: Vec<&'a Pod>,
    ports: &'a [ServicePort],
    /// The ones among them that the backend sends to. Empty for all.
    routed: Vec<Port>,
}

impl Source<'_> {
    fn routed_ports(&self) -> impl Iterator<Item = &ServicePort> {
        self.ports.iter().filter(|port| self.routed.is_empty() || self.routed.iter().any(|it| port.is(it)))
    }

    /// Whether the backend's port leads to a port of the pod that passes the test. One that the guard cannot find on
    /// the Service may lead anywhere.
    fn reaches(&self, pod: &Pod, test: impl Fn(u16) -> bool) -> bool {
        self.routed_ports().next().is_none() || self.routed_ports().filter_map(|port| port.on(pod)).any(test)
    }

    fn selects(&self, pod: &Pod) -> bool {
        self.selector.selects(&pod.labels) && self.reaches(pod, |_| true)
    }
}

/// A pod, and the namespace that it is in.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub pod: &'a Pod,
    pub namespace: &'a Name,
}

impl<'a> Endpoints<'a> {
    /// `settle` overrides the router's own settle time. Services that are gone or going are left out.
    pub fn new(evidence: &'a Evidence, backend: &'a Backend, settle: Option<Duration>, now: Time) -> Self {
        let source = |id: &'a ObjectId| {
            let namespace = evidence.namespace(&id.namespace)?;
            let service = namespace.service(&id.name).filter(|service| !service.deleting)?;
            let listed = namespace.bridges_of(&id.name).flat_map(|it| &it.1.pods);
            let bridged = listed.filter_map(|it| namespace.pod(&it.name).filter(|pod| pod.uid == it.uid)).collect();
            let routed = backend.ports_of(id);
            Some(Source { id, namespace, selector: &service.selector, bridged, ports: &service.ports, routed })
        };
        let subset = match &backend.id {
            BackendId::Service { service, subset: Some(name) } => Some((name, evidence.subset(service, name))),
            _ => None,
        };
        let ip_targets = backend.group.as_ref().is_some_and(|group| group.has_ip_targets());
        let node_local = |id| evidence.service(id).is_some_and(|service| service.node_local);
        let node_targets = backend.group.is_some()
            && !ip_targets
            && !evidence.nodes.is_empty()
            && backend.services.iter().any(node_local);
        Self {
            backend,
            settle: settle.unwrap_or_else(|| backend.settle(evidence.timing())),
            evidence,
            now,
            sources: backend.services.iter().filter_map(source).collect(),
            subset,
            ip_targets,
            node_targets,
            latest: backend.group.as_ref().and_then(|it| it.targets.as_ref()).filter(|_| ip_targets || node_targets),
        }
    }

    fn with(&self, service: &ObjectId, edit: impl Fn(&mut Source<'a>)) -> Self {
        let mut endpoints = self.clone();
        endpoints.sources.iter_mut().filter(|source| source.id == service).for_each(edit);
        endpoints
    }

    /// The same backend as it would be if `service` had this selector.
    pub fn with_selector(&self, service: &ObjectId, selector: &'a Labels) -> Self {
        self.with(service, |source| source.selector = selector)
    }

    /// The same backend as it would be if `service` had these ports.
    pub(crate) fn with_ports(&self, service: &ObjectId, ports: &'a [ServicePort]) -> Self {
        self.with(service, |source| source.ports = ports)
    }

    /// The same backend as it would be if its subset had these labels.
    pub(crate) fn with_subset(&self, labels: &'a Labels) -> Self {
        Self { subset: self.subset.map(|(name, _)| (name, Some(labels))), ..self.clone() }
    }

    /// The same backend, as far as it is reached through these ports of its Service. A target group has its own.
    pub(crate) fn through(mut self, ports: &[Port]) -> Self {
        if self.backend.group.is_none() {
            self.sources.iter_mut().for_each(|source| source.routed = ports.to_vec());
        }
        self
    }

    /// A timer-only backend has every port of its Service, and named ones may lead to different pods. This gives one
    /// set of endpoints for each such port.
    pub(crate) fn by_port(self) -> Vec<Self> {
        let ports = self.sources.iter().filter(|_| self.backend.group.is_none()).flat_map(Source::routed_ports);
        let ports: Vec<_> = ports.collect();
        if ports.len() < 2 || ports.iter().all(|port| matches!(port.target, Port::Number(_))) {
            return vec![self];
        }
        ports.iter().map(|port| self.clone().through(&[Port::Number(port.number)])).collect()
    }

    /// The backend's shares in each rule that sends to the ports of these endpoints.
    pub(crate) fn shares(&self) -> impl Iterator<Item = (&'a BackendRef, Shares)> {
        let elsewhere = |backend_ref: &BackendRef, source: &Source<'_>| {
            let names = |port: &ServicePort| backend_ref.ports.iter().any(|it| port.is(it));
            self.backend.group.is_none() && source.ports.iter().any(names) && !source.routed_ports().any(names)
        };
        let all = self.backend.shares(self.settle, self.now);
        all.filter(move |(backend_ref, _)| !self.sources.iter().any(|source| elsewhere(backend_ref, source)))
    }

    pub fn has_ip_targets(&self) -> bool {
        self.ip_targets
    }

    pub fn has_service(&self) -> bool {
        !self.sources.is_empty()
    }

    /// A timer-only backend is remembered long after its route has let go of it, and may name any host at all.
    pub fn is_worth_showing(&self) -> bool {
        let backend = self.backend;
        let in_use = backend.lanes.iter().any(|it| it.named) || !backend.most(self.settle, self.now).possible.is_none();
        !backend.is_unbound() && (backend.group.is_some() || (self.has_service() && in_use))
    }

    /// Whether the guard can tell which pods it sends to.
    pub fn is_visible(&self) -> bool {
        self.sources.iter().any(|source| !source.selector.is_empty())
            && self.subset.is_none_or(|(_, labels)| labels.is_some_and(|labels| !labels.picks_by_place()))
    }

    fn sources_in(&self, namespace: &Name) -> impl Iterator<Item = &Source<'a>> {
        self.sources.iter().filter(move |source| source.id.namespace == *namespace)
    }

    fn in_subset(&self, pod: &Pod) -> bool {
        self.subset.and_then(|(_, labels)| labels).is_none_or(|labels| labels.may_include(&pod.labels))
    }

    /// Whether Kubernetes makes it an endpoint of the backend, once it is Ready.
    pub fn selects(&self, member: Member<'_>) -> bool {
        self.sources_in(member.namespace).any(|source| source.selects(member.pod)) && self.in_subset(member.pod)
    }

    pub fn bridges(&self, member: Member<'_>) -> bool {
        self.sources_in(member.namespace).any(|source| source.bridged.iter().any(|pod| pod.uid == member.pod.uid))
            && self.in_subset(member.pod)
    }

    pub fn includes(&self, member: Member<'_>) -> bool {
        self.selects(member) || self.bridges(member)
    }

    /// Whether a flip that has been admitted, and may yet be stored, would take it out of the backend.
    pub(crate) fn is_about_to_drop(&self, member: Member<'_>) -> bool {
        let drops = |source: &Source<'_>| {
            // A wrong clock must not keep pods from counting for long.
            let is_recent = |slice: &&Bridge| slice.flipped < self.now + Bridge::TIME_TO_STORE;
            let pending = source.namespace.pending_flip(&source.id.name, self.now).filter(is_recent);
            pending.is_some_and(|slice| source.selects(member.pod) && !slice.selector.selects(&member.pod.labels))
        };
        self.sources_in(member.namespace).any(drops) && !self.bridges(member)
    }

    /// Every pod that is selected or bridged, terminating or not.
    pub fn members(&self) -> Vec<Member<'a>> {
        let mut members = Vec::with_capacity(16);
        for source in &self.sources {
            let selected =
                source.namespace.pods_selected_by(source.selector).filter(|pod| source.reaches(pod, |_| true));
            let pods = selected.chain(source.bridged.iter().copied()).filter(|pod| self.in_subset(pod));
            members.extend(pods.map(|pod| Member { pod, namespace: &source.id.namespace }));
        }
        if self.sources.len() > 1 || self.sources.iter().any(|source| !source.bridged.is_empty()) {
            members.sort_by_key(|member| &member.pod.uid);
            members.dedup_by_key(|member| &member.pod.uid);
        }
        members
    }

    /// Whether it is reached through its Service's first port, alone or among others.
    pub(crate) fn has_first_port(&self) -> bool {
        self.sources.iter().any(|source| source.routed_ports().next() == source.ports.first())
    }

    /// Whether it has a Ready pod behind a port with the number of one of `other`'s.
    pub(crate) fn serves_a_port_of(&self, other: &Self) -> bool {
        let theirs = |port: &&ServicePort| {
            other.sources.iter().flat_map(Source::routed_ports).any(|it| it.number == port.number)
        };
        let shared: Vec<_> = self.sources.iter().flat_map(|source| source.ports).filter(theirs).collect();
        self.members().iter().any(|it| it.pod.is_ready() && shared.iter().any(|port| port.on(it.pod).is_some()))
    }

    /// A named port that keeps Ready pods with the right labels out of the backend.
    pub(crate) fn unresolved_port(&self) -> Option<&Name> {
        let picked = self.sources.iter().flat_map(|source| source.namespace.pods_selected_by(source.selector));
        picked.filter(|pod| pod.is_ready()).find_map(|pod| self.port_lacked_by(pod))
    }

    /// The named port that keeps a pod out of the backend, though it has the right labels.
    pub(crate) fn port_lacked_by(&self, pod: &Pod) -> Option<&Name> {
        let lacks = |it: &&Source<'_>| it.selector.selects(&pod.labels) && self.in_subset(pod) && !it.selects(pod);
        let mut ports = self.sources.iter().filter(lacks).flat_map(Source::routed_ports);
        ports.find_map(|port| if let Port::Name(name) = &port.target { Some(name) } else { None })
    }
}
