//! Follows pods in and out of IP target groups: by readings, and by what the load balancer controller is told.

use std::collections::HashSet;
use std::net::IpAddr;

use super::group::{Arrival, Deregistration};
use super::reading::is_active;
use super::{
    BackendId, Bridge, Departed, Endpoints, Evidence, Health, Kind, ObjectId, Pod, Stamp, TargetDescription, Targets,
    Time,
};

/// The addresses that a Service's endpoints give each of its IP target groups.
pub(super) type Addresses = Vec<(BackendId, Vec<IpAddr>)>;

impl Evidence {
    pub(super) fn observe_targets(&mut self, id: &BackendId, reading: &[TargetDescription], stamp: Stamp) {
        let Some(backend) = self.backend(id) else { return };
        let mut targets = backend.group.as_ref().and_then(|group| group.targets.clone()).unwrap_or_default();
        if targets.stamp.answered > stamp.sent {
            return;
        }
        let before: Vec<_> = targets.recent().collect();
        let endpoints = Endpoints::new(self, backend, None, stamp.answered);
        let leavers = endpoints.leavers(targets.stamp.sent, stamp.sent);
        targets.update(reading, stamp, leavers.into_iter().flat_map(Pod::addresses));
        if backend.services.iter().any(|id| self.service(id).is_some_and(|service| service.node_local)) {
            targets.keep_instances(reading);
        }

        before.iter().for_each(|ip| self.strays.remove(ip, |other| other == id));
        let window = self.timing.stale_write_window;
        if let Some(group) = self.group_mut(id) {
            group.doomed.retain(|ip, deregistration| {
                if stamp.sent < deregistration.at {
                    return true;
                }
                let health = targets.health([*ip].into_iter());
                if is_active(health) || (health.is_some() && deregistration.arrival == Arrival::Listed) {
                    deregistration.arrival = Arrival::Seen;
                }
                let landed = deregistration.was_registered && !is_established(&targets, *ip);
                let lapsed = stamp.sent >= deregistration.at + window;
                if lapsed && deregistration.arrival != Arrival::Seen {
                    targets.may_have_left(*ip);
                }
                !landed && !lapsed
            });
            (group.targets, group.health_error) = (Some(targets), None);
        }
        self.note_strays(id, stamp.answered);
    }

    /// Files a group under those of its targets that are not the address of a selected pod.
    pub(super) fn note_strays(&mut self, id: &BackendId, now: Time) {
        let Some(endpoints) = self.backend(id).map(|backend| Endpoints::new(self, backend, None, now)) else { return };
        let selected = endpoints.members().into_iter().filter(|member| endpoints.selects(*member));
        let selected: HashSet<_> = selected.flat_map(|member| member.pod.addresses()).collect();
        let recent = endpoints.latest().into_iter().flat_map(Targets::recent);
        for ip in recent.filter(|ip| !selected.contains(ip)).collect::<Vec<_>>() {
            self.strays.insert(ip, id.clone());
        }
    }

    pub(super) fn addresses(&self, service: &ObjectId, now: Time) -> Addresses {
        let endpoints = self.backends_of(service).map(|backend| Endpoints::new(self, backend, None, now));
        let addresses = |endpoints: &Endpoints<'_>| {
            let living = endpoints.members().into_iter().filter(|it| it.pod.containers_ready && !it.pod.terminating);
            living.flat_map(|member| member.pod.addresses()).filter(|ip| endpoints.may_register(*ip)).collect()
        };
        endpoints
            .filter(Endpoints::has_ip_targets)
            .map(|endpoints| (endpoints.backend.id.clone(), addresses(&endpoints)))
            .collect()
    }

    /// Notes the addresses that were among a Service's endpoints `before`, and no longer are or have been `out`.
    pub(super) fn expect_deregistration(&mut self, service: &ObjectId, before: &Addresses, out: &[IpAddr], at: Time) {
        for (id, after) in self.addresses(service, at) {
            let (after, Some(group)) = (HashSet::<IpAddr>::from_iter(after), self.group_mut(&id)) else { continue };
            let before = before.iter().filter(|(other, _)| *other == id).flat_map(|(_, addresses)| addresses);
            for ip in before.filter(|ip| !after.contains(ip) || out.contains(ip)) {
                let established = group.targets.as_ref().is_some_and(|targets| is_established(targets, *ip));
                let again = group.doomed.contains_key(ip);
                let arrival = match group.targets.as_ref().and_then(|targets| targets.health([*ip].into_iter())) {
                    None if !again => Arrival::Listed,
                    health if !again && is_active(health) => Arrival::Seen,
                    _ => Arrival::Registered,
                };
                group.doomed.insert(*ip, Deregistration { at, was_registered: established && !again, arrival });
            }
        }
    }

    /// The addresses of a slice that has gone, if it may have gone before a flip that the other watch delivered first.
    /// A flip back to bridged pods renews their slice, so one that it was not written for may not have found it.
    pub(super) fn may_have_been_out(&self, service: &ObjectId, slice: &Bridge) -> Vec<IpAddr> {
        let departures = self.namespace(&service.namespace).map_or(&[][..], |it| it.departures(&service.name));
        let flipped = departures.iter().filter(|it| matches!(it.who, Departed::Selector(_))).map(|it| it.at).max();
        let has_its_selector = self.service(service).is_some_and(|it| it.selector == slice.selector);
        let expected = |at| at < slice.flipped || (has_its_selector && at < slice.flipped + Bridge::TIME_TO_STORE);
        if flipped.is_none_or(expected) { Vec::new() } else { slice.pods.iter().map(|pod| pod.ip).collect() }
    }

    /// A bridge is made before its flip, but the two watches may deliver them the other way round.
    pub(super) fn cancel_deregistration(&mut self, slice: &ObjectId, bridge: &Bridge) {
        let service = slice.beside(Kind::Service, &bridge.service);
        // Slices come in order, so pods that an earlier one took with it have really been out.
        let departures = self.namespace(&service.namespace).map_or(&[][..], |it| it.departures(&service.name));
        let unbridged = departures.iter().filter(|it| matches!(it.who, Departed::Bridged(_))).map(|it| it.at).max();
        let stands = |deregistration: &Deregistration| {
            deregistration.at < bridge.flipped || Some(deregistration.at) <= unbridged
        };
        for id in self.backends_of(&service).map(|backend| backend.id.clone()).collect::<Vec<_>>() {
            let Some(group) = self.group_mut(&id) else { continue };
            group
                .doomed
                .retain(|ip, deregistration| stands(deregistration) || bridge.pods.iter().all(|pod| pod.ip != *ip));
        }
    }
}

/// Registered, and past its first health checks.
fn is_established(targets: &Targets, ip: IpAddr) -> bool {
    let health = targets.health([ip].into_iter());
    is_active(health) && health != Some(Health::Initial)
}
