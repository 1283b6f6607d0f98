//! For one Service: since when the pods that it used to select have all been gone from its backends.

use std::collections::HashSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::evidence::reading::is_active;
use crate::evidence::{BackendId, Departed, Departure, Endpoints, Evidence, Kind, Name, ObjectId, Pod, Time, Timing};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ServiceHistory {
    uid: Name,
    version: u64,
    pub gone: Time,
}

/// The addresses of the pods that have left each IP target group, and when the last of them was first read as gone.
struct Drained {
    addresses: Vec<(BackendId, Vec<IpAddr>)>,
    since: Time,
}

impl Evidence {
    pub(super) fn services_left_lately(&self, now: Time) -> impl Iterator<Item = ObjectId> {
        self.namespaces().flat_map(move |(name, namespace)| {
            let left = namespace.services_left_since(now - self.timing.stale_write_window);
            left.map(|(service, _)| ObjectId::new(Kind::Service, name.clone(), service.clone()))
        })
    }

    /// Absent while some of them are bridged or registered, or may yet be.
    fn drained(&self, id: &ObjectId, now: Time) -> Option<Drained> {
        let namespace = self.namespace(&id.namespace).filter(|it| it.bridges_of(&id.name).next().is_none())?;
        let left = namespace.departures(&id.name).iter().map(|it| it.at).max()?;
        let mut drained = Drained { addresses: Vec::new(), since: left };
        self.backends_of(id).next()?;
        for endpoints in self.backends_of(id).map(|it| Endpoints::new(self, it, None, now)) {
            // Only a reading rules out a bridge that the slice watch has yet to deliver.
            endpoints.has_ip_targets().then_some(())?;
            let group =
                endpoints.backend.group.as_ref().filter(|group| group.doomed.is_empty() && group.ended.is_none());
            let targets = group?.targets.as_ref().filter(|targets| targets.stamp.sent >= left)?;
            let addresses: Vec<_> = endpoints.former_pods().into_iter().flat_map(Pod::addresses).collect();
            (!is_active(targets.health(addresses.iter().copied()))).then_some(())?;
            drained.since =
                targets.left_at(addresses.iter().copied()).map_or(drained.since, |at| at.max(drained.since));
            drained.addresses.push((endpoints.backend.id.clone(), addresses));
        }
        Some(drained)
    }

    pub(super) fn service_history(&self, id: &ObjectId, now: Time) -> Option<ServiceHistory> {
        let (service, Drained { mut since, addresses }) = (self.service(id)?, self.drained(id, now)?);
        // A pod watch that is behind hides former pods, so every target that no member accounts for may be one.
        for (backend, former) in addresses {
            let endpoints = Endpoints::new(self, self.backend(&backend)?, None, now);
            let members: HashSet<_> = endpoints.members().iter().flat_map(|it| it.pod.addresses()).collect();
            let targets = endpoints.latest().filter(|_| !former.is_empty())?;
            let others = || targets.recent().filter(|ip| !members.contains(ip));
            (!is_active(targets.health(others()))).then_some(())?;
            since = since.max(targets.left_at(others()).unwrap_or_default());
        }
        Some(ServiceHistory { uid: service.uid.clone(), version: service.version, gone: since })
    }

    /// Whether the entry is of this very Service, and a pod that it calls gone has since been read as registered.
    pub(super) fn belies(&self, id: &ObjectId, entry: &ServiceHistory, now: Time) -> bool {
        let has_one = |endpoints: Endpoints<'_>| {
            let later = endpoints.latest().filter(|targets| targets.stamp.sent > entry.gone);
            later.is_some_and(|it| is_active(it.health(endpoints.former_pods().into_iter().flat_map(Pod::addresses))))
        };
        self.service(id).is_some_and(|it| it.version == entry.version)
            && self.backends_of(id).map(|it| Endpoints::new(self, it, None, now)).any(has_one)
    }

    /// Replicas see the same pods go at different times, so only pods that were seen to go much later are news.
    pub(super) fn adds_to(&self, id: &ObjectId, own: &ServiceHistory, stored: &ServiceHistory) -> bool {
        let is_later = own.gone > stored.gone + Timing::FRESH && self.unseen_departure(id).is_none();
        own.version > stored.version || (own.version == stored.version && is_later)
    }

    /// When the Service was listed, if that is all that is known of the pods that left it.
    fn unseen_departure(&self, id: &ObjectId) -> Option<Time> {
        match self.namespace(&id.namespace)?.departures(&id.name) {
            [Departure { who: Departed::Unknown, at }] => Some(*at),
            _ => None,
        }
    }

    /// Only a process that did not see the pods leave has a use for it.
    pub(super) fn take_service_history(&mut self, id: &ObjectId, entry: &ServiceHistory, now: Time) {
        let Some(listed) = self.unseen_departure(id) else { return };
        let is_unwritten = self.service(id).is_some_and(|it| (&it.uid, it.version) == (&entry.uid, entry.version));
        let drained = (is_unwritten && entry.version > 0).then(|| self.drained(id, now)).flatten();
        let Some(Drained { addresses, .. }) = drained.filter(|it| entry.gone < it.since) else { return };
        let left = listed.min(entry.gone);
        for (backend, addresses) in addresses {
            let Some(targets) = self.group_mut(&backend).and_then(|group| group.targets.as_mut()) else { continue };
            addresses.into_iter().for_each(|ip| targets.left_by(ip, entry.gone));
        }
        self.namespaces.entry(id.namespace.clone()).or_default().depart(&id.name, Departed::Unknown, left);
    }
}
