//! One namespace's objects, indexed so that no look-up on the request path grows with their number.
//!
//! An object that comes again unchanged keeps its old copy. Otherwise a relist would move all of them, and leave the heap
//! full of holes.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::index::{HashMap, Index};
use super::{
    Bridge, Budget, Canary, Departed, Departure, Follows, Kind, Label, Labels, Name, NamespaceInfo, ObjectId, Owner,
    OwnerRef, Pod, PodName, PodUid, ReplicaSet, Rollout, Service, Time, Workload,
};

/// A selector that flaps would otherwise add departures without end.
const MAX_DEPARTURES: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Namespace {
    pub info: Option<NamespaceInfo>,
    pods: HashSet<ByName>,
    pods_by_labels: Index<Labels, Arc<Pod>>,
    label_sets: Index<Label, Labels>,
    pods_by_replica_set: Index<Name, Arc<Pod>>,
    pods_by_stateful_set: Index<Name, Arc<Pod>>,
    replica_sets: HashMap<Name, Box<ReplicaSet>>,
    replica_sets_by_owner: Index<Name, Name>,
    pub(super) owners: BTreeMap<Kind, HashMap<Name, Owner>>,
    pub(super) canaries: HashMap<Name, Canary>,
    pub(super) budgets: BTreeMap<Name, Budget>,
    services: HashMap<Name, Box<Service>>,
    /// Each Service is filed under the one pair of its selector that was least used when it came.
    services_by_label: Index<Label, Name>,
    pub(super) bridges: BTreeMap<Name, Bridge>,
    /// By slice.
    pub(super) follows: BTreeMap<Name, Follows>,
    departures: Index<Name, Departure>,
    /// Services and timer-only routes that were edited while no watch was running, and when they last were.
    pub(super) unseen_edits: BTreeMap<ObjectId, Time>,
}

/// A pod that is its own key, and so takes a quarter of the room in a table.
#[derive(Clone, Debug)]
struct ByName(Arc<Pod>);

impl Borrow<PodName> for ByName {
    fn borrow(&self) -> &PodName {
        &self.0.name
    }
}

impl Hash for ByName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for ByName {}

impl Namespace {
    pub fn is_terminating(&self) -> bool {
        self.info.as_ref().is_some_and(|info| info.terminating)
    }

    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.pods.get(&PodName::from(name)).map(|pod| &*pod.0)
    }

    pub fn pods_of(&self, replica_set: &str) -> impl Iterator<Item = &Pod> {
        self.pods_by_replica_set.get(replica_set).iter().map(Arc::as_ref)
    }

    pub(crate) fn pods_of_stateful_set(&self, name: &str) -> impl Iterator<Item = &Pod> {
        self.pods_by_stateful_set.get(name).iter().map(Arc::as_ref)
    }

    pub fn pods_selected_by<'a>(&'a self, selector: &Labels) -> impl Iterator<Item = &'a Pod> {
        let fewest = selector.iter().map(|pair| self.label_sets.get(pair)).min_by_key(|sets| sets.len());
        let sets = fewest.unwrap_or_default().iter().filter(|labels| selector.selects(labels));
        sets.flat_map(|labels| self.pods_by_labels.get(labels)).map(Arc::as_ref)
    }

    /// The pods whose labels pass a test that no index can answer.
    pub fn pods_where(&self, test: impl Fn(&Labels) -> bool) -> impl Iterator<Item = &Pod> {
        self.pods_by_labels.iter().filter(move |(labels, _)| test(labels)).flat_map(|it| it.1).map(Arc::as_ref)
    }

    pub fn replica_set(&self, name: &str) -> Option<&ReplicaSet> {
        self.replica_sets.get(name).map(Box::as_ref)
    }

    pub(crate) fn named_replica_set(&self, name: &str) -> Option<(&Name, &ReplicaSet)> {
        self.replica_sets.get_key_value(name).map(|(name, replica_set)| (name, replica_set.as_ref()))
    }

    pub fn replica_sets_of(&self, owner_uid: &str) -> impl Iterator<Item = (&Name, &ReplicaSet)> {
        self.replica_sets_by_owner.get(owner_uid).iter().filter_map(|name| Some((name, self.replica_set(name)?)))
    }

    pub fn owner(&self, kind: Kind, name: &str) -> Option<&Owner> {
        self.owners.get(&kind)?.get(name)
    }

    /// A ReplicaSet's owner, unless that is gone or another object has taken its name.
    pub fn owner_of(&self, replica_set: &ReplicaSet) -> Option<&Owner> {
        self.referred_to(replica_set.owner.as_ref()?)
    }

    pub(crate) fn referred_to(&self, reference: &OwnerRef) -> Option<&Owner> {
        self.owner(reference.kind, &reference.name).filter(|owner| owner.workload.uid == reference.uid)
    }

    /// The owner of a caught pod or of a pod's ReplicaSet, or that ReplicaSet if it has none.
    pub(crate) fn workload_of<'a>(&'a self, pod: &'a Pod) -> Option<(Kind, &'a Name, &'a Workload)> {
        let resolve = |it: &'a OwnerRef| Some((it.kind, &it.name, &self.referred_to(it)?.workload));
        if let Some(caught) = &pod.caught {
            return resolve(caught.owner.as_ref()?);
        }
        let (name, replica_set) = self.named_replica_set(pod.replica_set.as_ref()?)?;
        replica_set.owner.as_ref().and_then(resolve).or(Some((Kind::ReplicaSet, name, &replica_set.workload)))
    }

    pub(crate) fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Budget> {
        self.budgets.values().filter(|budget| budget.covers(&pod.labels))
    }

    /// The Rollout that names a Service and is not being deleted.
    pub fn rollout_naming(&self, service: &Name) -> Option<(&Name, &Owner, &Rollout)> {
        self.owners.get(&Kind::Rollout)?.iter().find_map(|(name, owner)| {
            let rollout = owner.rollout().filter(|rollout| rollout.services().any(|named| named == service))?;
            (!owner.workload.deleting).then_some((name, owner, rollout))
        })
    }

    /// Every Deployment and Rollout that is not being deleted.
    pub(crate) fn living_owners(&self) -> impl Iterator<Item = (Kind, &Name, &Owner)> {
        let all = self.owners.iter().flat_map(|(kind, owners)| owners.iter().map(|(name, owner)| (*kind, name, owner)));
        all.filter(|(kind, _, owner)| matches!(kind, Kind::Deployment | Kind::Rollout) && !owner.workload.deleting)
    }

    pub fn canaries(&self) -> impl Iterator<Item = (&Name, &Canary)> {
        self.canaries.iter()
    }

    pub fn service(&self, name: &str) -> Option<&Service> {
        self.services.get(name).map(Box::as_ref)
    }

    pub fn services_selecting<'a>(&'a self, labels: &Labels) -> impl Iterator<Item = &'a Name> {
        let filed = labels.iter().flat_map(|pair| self.services_by_label.get(pair));
        filed.filter(|name| self.service(name).is_some_and(|service| service.selector.selects(labels)))
    }

    pub fn bridges(&self) -> impl Iterator<Item = (&Name, &Bridge)> {
        self.bridges.iter()
    }

    /// The slices of one Service's bridge.
    pub fn bridges_of(&self, service: &Name) -> impl Iterator<Item = (&Name, &Bridge)> {
        self.bridges().filter(move |(_, slice)| slice.service == *service)
    }

    /// The slice that records a flip which was admitted, and may yet be stored.
    pub(crate) fn pending_flip(&self, service: &Name, now: Time) -> Option<&Bridge> {
        let (_, latest) = self.bridges_of(service).max_by_key(|(_, slice)| slice.flipped)?;
        let is_stored = self.service(service)?.selector == latest.selector;
        (!is_stored && now < latest.flipped + Bridge::TIME_TO_STORE).then_some(latest)
    }

    /// What those of a Service's slices record that follow a selector.
    pub(crate) fn followed_by<'a>(&'a self, service: &Name) -> impl Iterator<Item = &'a Follows> + use<'a> {
        let service = service.clone();
        let is_its = move |name: &Name| self.bridges.get(name).is_some_and(|slice| slice.service == service);
        self.follows.iter().filter(move |(name, _)| is_its(name)).map(|(_, follows)| follows)
    }

    pub fn departures(&self, service: &str) -> &[Departure] {
        self.departures.get(service)
    }

    pub fn unseen_edits(&self) -> impl Iterator<Item = (&ObjectId, Time)> {
        self.unseen_edits.iter().map(|(id, at)| (id, *at))
    }

    /// The Services that a pod with these labels may have left lately.
    pub fn services_left_by<'a>(&'a self, labels: &Labels) -> impl Iterator<Item = &'a Name> {
        let picked = |name: &Name, departure: &Departure| match &departure.who {
            Departed::Selector(selector) => selector.selects(labels),
            Departed::Unknown => self.service(name).is_some_and(|service| service.selector.nearly_selects(labels)),
            Departed::Subset(..) | Departed::Bridged(_) => false,
        };
        self.departures.iter().filter(move |(name, all)| all.iter().any(|it| picked(name, it))).map(|(name, _)| name)
    }

    /// The Services that pods have left since some time, and when they last did.
    pub fn services_left_since(&self, since: Time) -> impl Iterator<Item = (&Name, Time)> {
        let latest = self.departures.iter().filter_map(|(name, all)| Some((name, all.iter().map(|it| it.at).max()?)));
        latest.filter(move |(_, at)| *at >= since)
    }

    /// The Services whose bridge lists, or lately listed, a pod whose UID passes the test.
    pub fn services_that_bridged(&self, test: impl Fn(&PodUid) -> bool + Copy) -> impl Iterator<Item = &Name> {
        let standing = self.bridges.values().filter(move |bridge| bridge.pods.iter().any(|pod| test(&pod.uid)));
        let listed = move |it: &Departure| matches!(&it.who, Departed::Bridged(uids) if uids.iter().any(test));
        let gone = self.departures.iter().filter(move |(_, all)| all.iter().any(listed)).map(|(name, _)| name);
        standing.map(|bridge| &bridge.service).chain(gone)
    }

    pub fn names(&self, kind: Kind) -> Vec<Name> {
        match kind {
            Kind::Pod => self.pods.iter().map(|pod| pod.0.name.to_name()).collect(),
            Kind::ReplicaSet => self.replica_sets.keys().cloned().collect(),
            Kind::Canary => self.canaries.keys().cloned().collect(),
            Kind::Budget => self.budgets.keys().cloned().collect(),
            Kind::Service => self.services.keys().cloned().collect(),
            Kind::EndpointSlice => self.bridges.keys().cloned().collect(),
            _ => self.owners.get(&kind).into_iter().flat_map(HashMap::keys).cloned().collect(),
        }
    }

    /// `listed` is whether the watch may have missed some of its past.
    pub(super) fn put_pod(&mut self, mut pod: Pod, at: Time, listed: bool) {
        let registration = |pod: &Pod| (pod.uid.clone(), pod.ips, pod.containers_ready, pod.terminating);
        let old = self.pods.get(&pod.name).map(|old| &*old.0);
        pod.changed = match old {
            Some(old) if old.terminating && old.uid == pod.uid => old.changed,
            Some(old) if registration(old) == registration(&pod) && old.labels == pod.labels => old.changed,
            _ => at,
        };
        let earlier = old.filter(|old| old.uid == pod.uid);
        pod.may_have_left = listed || earlier.is_some_and(|old| old.may_have_left || !old.labels.within(&pod.labels));
        if old != Some(&pod) {
            self.file_pod(pod);
        }
    }

    /// Notes that the pods that a Service selects are about to leave it, or one of its target groups.
    pub(super) fn unselect(&mut self, service: &Name) {
        let Some(selector) = self.service(service).map(|service| &service.selector) else { return };
        for pod in self.pods_selected_by(selector).filter(|pod| !pod.may_have_left).cloned().collect::<Vec<_>>() {
            self.file_pod(Pod { may_have_left: true, ..pod });
        }
    }

    fn file_pod(&mut self, mut pod: Pod) {
        self.take_pod(&pod.name);
        // Pods of one template share one copy of what they have in common.
        match self.pods_by_labels.get(&pod.labels).first() {
            Some(sibling) => {
                pod.labels = sibling.labels.clone();
                if sibling.named_ports == pod.named_ports {
                    pod.named_ports = sibling.named_ports.clone();
                }
                if sibling.replica_set == pod.replica_set {
                    pod.replica_set = sibling.replica_set.clone();
                }
            }
            None => pod.labels.iter().for_each(|pair| self.label_sets.push(pair.clone(), pod.labels.clone())),
        }
        let pod = Arc::new(pod);
        if let Some(replica_set) = &pod.replica_set {
            self.pods_by_replica_set.push(Name::clone(replica_set), pod.clone());
        }
        if let Some(stateful_set) = &pod.stateful_set {
            self.pods_by_stateful_set.push(Name::clone(stateful_set), pod.clone());
        }
        self.pods_by_labels.push(pod.labels.clone(), pod.clone());
        self.pods.insert(ByName(pod));
    }

    pub(super) fn take_pod(&mut self, name: &PodName) -> Option<Arc<Pod>> {
        let ByName(pod) = self.pods.take(name)?;
        if let Some(replica_set) = &pod.replica_set {
            self.pods_by_replica_set.remove(replica_set, |other| Arc::ptr_eq(other, &pod));
        }
        if let Some(stateful_set) = &pod.stateful_set {
            self.pods_by_stateful_set.remove(stateful_set, |other| Arc::ptr_eq(other, &pod));
        }
        self.pods_by_labels.remove(&pod.labels, |other| Arc::ptr_eq(other, &pod));
        if self.pods_by_labels.get(&pod.labels).is_empty() {
            pod.labels.iter().for_each(|pair| self.label_sets.remove(pair, |labels| *labels == pod.labels));
        }
        Some(pod)
    }

    pub(super) fn set_replica_set(&mut self, name: &Name, replica_set: Option<ReplicaSet>) {
        if self.replica_set(name) == replica_set.as_ref() {
            return;
        }
        if let Some(owner) = self.replica_sets.remove(name).and_then(|old| old.owner) {
            self.replica_sets_by_owner.remove(&owner.uid, |other| other == name);
        }
        let Some(mut replica_set) = replica_set else { return };
        if let Some(owner) = &mut replica_set.owner {
            // One copy of the owner's name and UID serves all its revisions.
            let known = self.replica_sets_of(&owner.uid).find_map(|(_, it)| it.owner.clone().filter(|it| it == owner));
            known.into_iter().for_each(|known| *owner = known);
            self.replica_sets_by_owner.push(owner.uid.clone(), name.clone());
        }
        self.replica_sets.insert(name.clone(), Box::new(replica_set));
    }

    pub(super) fn put_owner(&mut self, id: &ObjectId, owner: Owner) {
        if self.owner(id.kind, &id.name) != Some(&owner) {
            self.owners.entry(id.kind).or_default().insert(id.name.clone(), owner);
        }
    }

    pub(super) fn put_service(&mut self, name: &Name, service: Service) {
        if self.service(name) == Some(&service) {
            return;
        }
        self.take_service(name);
        if let Some(pair) = service.selector.iter().min_by_key(|pair| self.services_by_label.get(*pair).len()) {
            self.services_by_label.push(pair.clone(), name.clone());
        }
        self.services.insert(name.clone(), Box::new(service));
    }

    pub(super) fn take_service(&mut self, name: &Name) -> Option<Box<Service>> {
        let service = self.services.remove(name)?;
        service.selector.iter().for_each(|pair| self.services_by_label.remove(pair, |other| other == name));
        Some(service)
    }

    pub(super) fn depart(&mut self, service: &Name, who: Departed, at: Time) {
        self.departures.remove(service, |earlier| earlier.who == who);
        if self.departures(service).len() >= MAX_DEPARTURES {
            let oldest = self.departures(service)[0].who.clone();
            self.departures.remove(service, |earlier| earlier.who == oldest);
        }
        self.departures.push(service.clone(), Departure { who, at });
    }

    pub(super) fn forget(&mut self, now: Time, memory: Duration) {
        self.departures.retain(|_, departure| now < departure.at + memory);
        self.unseen_edits.retain(|_, at| now < *at + memory);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.info.is_none()
            && self.pods.is_empty()
            && self.replica_sets.is_empty()
            && self.owners.values().all(HashMap::is_empty)
            && self.canaries.is_empty()
            && self.budgets.is_empty()
            && self.services.is_empty()
            && self.bridges.is_empty()
            && self.departures.is_empty()
    }
}
