//! Questions that the rest of the guard asks of the evidence.

use super::{
    Aspect, Backend, BackendId, Caught, Endpoints, Evidence, Kind, Labels, Name, Namespace, ObjectId, Pod, Read,
    ReplicaSet, Route, Service, Settings, Time, Timing, Workload,
};

impl Evidence {
    pub fn timing(&self) -> &Timing {
        &self.timing
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.get(name).map(Box::as_ref)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = (&Name, &Namespace)> {
        self.namespaces.iter().map(|(name, namespace)| (name, namespace.as_ref()))
    }

    pub fn namespace_settings(&self, name: &str) -> Option<&Settings> {
        Some(&self.namespace(name)?.info.as_ref()?.settings)
    }

    pub fn service(&self, id: &ObjectId) -> Option<&Service> {
        self.namespace(&id.namespace)?.service(&id.name)
    }

    pub fn replica_set(&self, id: &ObjectId) -> Option<&ReplicaSet> {
        self.namespace(&id.namespace)?.replica_set(&id.name)
    }

    pub(crate) fn pod(&self, id: &ObjectId) -> Option<&Pod> {
        self.namespace(&id.namespace)?.pod(&id.name)
    }

    /// A ReplicaSet, Deployment, Rollout, Experiment or StatefulSet.
    pub fn workload(&self, id: &ObjectId) -> Option<&Workload> {
        match id.kind {
            Kind::ReplicaSet => Some(&self.replica_set(id)?.workload),
            kind => Some(&self.namespace(&id.namespace)?.owner(kind, &id.name)?.workload),
        }
    }

    /// The object that people look at: a pod's or ReplicaSet's owner, or else the object itself. Absent if it is not stored.
    pub(crate) fn workload_of(&self, id: &ObjectId, uid: &Name) -> Option<(ObjectId, Name)> {
        self.is_stored(id, uid).then_some(())?;
        if let Some((namespace, pod)) = self.namespace(&id.namespace).zip(self.pod(id)).filter(|_| id.kind == Kind::Pod)
        {
            let stateful_set = || {
                let id = id.beside(Kind::StatefulSet, pod.stateful_set.as_ref()?);
                Some((id.clone(), self.uid(&id)?.clone()))
            };
            let owner = namespace.workload_of(pod).map(|(kind, name, it)| (id.beside(kind, name), it.uid.clone()));
            return owner.or_else(stateful_set).or_else(|| Some((id.clone(), pod.uid.to_string().into())));
        }
        let owner = self.replica_set(id).filter(|_| id.kind == Kind::ReplicaSet).and_then(|it| it.owner.as_ref());
        Some(
            owner.map_or_else(
                || (id.clone(), uid.clone()),
                |owner| (id.beside(owner.kind, &owner.name), owner.uid.clone()),
            ),
        )
    }

    pub fn route(&self, id: &ObjectId) -> Option<&Route> {
        self.routing.routes.get(id)?.route()
    }

    pub fn backend(&self, id: &BackendId) -> Option<&Backend> {
        self.routing.backends.get(id).map(Box::as_ref)
    }

    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.routing.backends.values().map(Box::as_ref)
    }

    pub(crate) fn has_fresh(&self, read: &Read, now: Time) -> bool {
        self.backend(&BackendId::Group(read.group.clone())).is_some_and(|backend| match read.what {
            Aspect::Rules => backend.rules_are_fresh(now),
            Aspect::Health => Endpoints::new(self, backend, None, now).fresh().is_some(),
        })
    }

    /// The target group that a binding ties to its Service.
    pub fn bound(&self, binding: &ObjectId) -> Option<&Backend> {
        self.backend(&BackendId::Group(self.routing.bindings.get(binding)?.clone()))
    }

    /// The DestinationRules that divide a Service.
    pub fn subset_rules(&self, service: &ObjectId) -> impl Iterator<Item = &ObjectId> {
        self.subsets.get(service).iter().map(|(rule, _)| rule)
    }

    /// The Service, or the wildcard, that a DestinationRule is for.
    pub(crate) fn subset_host(&self, rule: &ObjectId) -> Option<&ObjectId> {
        self.subset_hosts.get(rule)
    }

    /// A subset's labels.
    pub fn subset(&self, service: &ObjectId, name: &Name) -> Option<&Labels> {
        self.definitions_of(service, name).first().map(|(_, labels)| *labels)
    }

    /// The DestinationRules that define a subset, and its labels in each, with the one that counts first. A rule for
    /// the very host comes before a wildcard, and one beside the Service before one elsewhere.
    pub(crate) fn definitions_of(&self, service: &ObjectId, name: &Name) -> Vec<(&ObjectId, &Labels)> {
        let mut definitions = Vec::new();
        for host in [service, &service.beside(Kind::Service, &"*".into()), &ObjectId::new(Kind::Service, "*", "*")] {
            let earlier = definitions.len();
            definitions.extend(self.subsets.get(host).iter().filter_map(|(rule, it)| Some((rule, it.labels(name)?))));
            definitions[earlier..].sort_by_key(|(rule, _)| (rule.namespace != service.namespace, *rule));
        }
        definitions
    }

    /// The EC2 instance that a pod runs on.
    pub(super) fn instance_of(&self, pod: &Pod) -> Option<&Name> {
        self.nodes.get(pod.node.as_deref()?)?.as_ref()
    }

    /// The groups that have or lately had this pod's address without selecting it.
    pub fn groups_with_stray(&self, pod: &Pod) -> impl Iterator<Item = &Backend> {
        pod.addresses().flat_map(|ip| self.strays.get(&ip)).filter_map(|id| self.backend(id))
    }

    /// How many pods a workload wants, counting decreases that were admitted and are not in the cache yet.
    pub fn wanted(&self, workload: &Workload, now: Time) -> u32 {
        let pending = self.reservations.get(&workload.uid).iter();
        let pending = pending.filter(|it| now < it.until && workload.generation <= it.generation);
        if workload.deleting { 0 } else { pending.map(|it| it.replicas).fold(workload.replicas, u32::min) }
    }

    /// Whether its eviction was admitted, and may not be in the cache yet.
    pub(crate) fn is_evicted(&self, pod: &Pod, now: Time) -> bool {
        self.evicted.get(&pod.uid).is_some_and(|until| now < *until)
    }

    /// Whether its node is cordoned, or tainted for removal.
    pub(crate) fn is_being_drained(&self, pod: &Pod) -> bool {
        pod.node.as_deref().is_some_and(|node| self.is_draining(node))
    }

    pub(crate) fn is_draining(&self, node: &Name) -> bool {
        self.draining.contains(node)
    }

    /// The caught pods that are not being deleted.
    pub(crate) fn caught(&self) -> impl Iterator<Item = (&ObjectId, &Pod)> {
        self.caught.iter().filter_map(|id| Some((id, self.pod(id)?)))
    }

    /// Those of one owner, by its UID.
    pub(crate) fn caught_under<'a>(&'a self, namespace: &'a Name, owner: &'a Name) -> impl Iterator<Item = &'a Pod> {
        let near =
            self.caught.range(ObjectId::every(Kind::Pod, namespace)..).take_while(|id| id.namespace == *namespace);
        let is_its = |caught: &Caught| caught.owner.as_ref().is_some_and(|it| it.uid == *owner);
        near.filter_map(|id| self.pod(id)).filter(move |pod| pod.caught.as_deref().is_some_and(is_its))
    }

    /// The target groups whose rules are unread since an edit, disagree with a route, or have revisions pending.
    pub fn restless(&self) -> impl Iterator<Item = &Backend> {
        self.restless.iter().filter_map(|id| self.backend(id))
    }

    /// The ReplicaSets that carry the held label or a hold record.
    pub fn held(&self) -> impl Iterator<Item = (&ObjectId, &ReplicaSet)> {
        self.held.iter().filter_map(|id| Some((id, self.replica_set(id)?)))
    }

    /// Only pods that have the sidecar can be found by UID.
    pub fn pod_with_sidecar(&self, uid: &str) -> Option<(&ObjectId, &Pod)> {
        let id = self.sidecars.get(&uid.into())?;
        Some((id, self.namespace(&id.namespace)?.pod(&id.name)?))
    }

    /// The UID of a stored object of a kind that the guard judges writes to.
    pub fn uid(&self, id: &ObjectId) -> Option<&Name> {
        match id.kind {
            Kind::Service => Some(&self.service(id)?.uid),
            kind if kind.is_route() => Some(&self.route(id)?.uid),
            Kind::Binding | Kind::AutoModeBinding => {
                let bindings = &self.bound(id)?.group.as_ref()?.bindings;
                bindings.iter().find(|(other, _)| other == id).map(|(_, binding)| &binding.uid)
            }
            _ => Some(&self.workload(id)?.uid),
        }
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        let namespace = self.namespace(&id.namespace);
        match id.kind {
            Kind::Namespace => self.namespace_settings(&id.name).is_some(),
            Kind::Pod => namespace.is_some_and(|namespace| namespace.pod(&id.name).is_some()),
            Kind::Canary => namespace.is_some_and(|namespace| namespace.canaries.contains_key(&id.name)),
            Kind::Budget => namespace.is_some_and(|namespace| namespace.budgets.contains_key(&id.name)),
            Kind::EndpointSlice => namespace.is_some_and(|namespace| namespace.bridges.contains_key(&id.name)),
            Kind::DestinationRule => self.subset_hosts.contains_key(id),
            Kind::Node => self.nodes.contains_key(&id.name),
            Kind::ReferenceGrant => self.attachment.grants.get(&id.namespace).iter().any(|(other, _)| other == id),
            _ => self.uid(id).is_some(),
        }
    }

    /// Whether this very object is stored. For the kinds whose UID is not kept, its name has to do, as it
    /// does for an eviction, which gives none.
    pub(crate) fn is_stored(&self, id: &ObjectId, uid: &Name) -> bool {
        if id.kind == Kind::Pod {
            return self.pod(id).is_some_and(|pod| uid.is_empty() || pod.uid == uid.as_str().into());
        }
        self.uid(id).map_or_else(|| self.has(id), |stored| stored == uid)
    }

    /// Every stored object of a kind.
    pub fn ids(&self, kind: Kind) -> Box<dyn Iterator<Item = ObjectId> + '_> {
        let of_kind = move |id: &&ObjectId| id.kind == kind;
        match kind {
            Kind::Namespace => Box::new(
                self.namespaces()
                    .filter(|(_, namespace)| namespace.info.is_some())
                    .map(move |(name, _)| ObjectId::new(kind, name.clone(), name.clone())),
            ),
            kind if kind.is_route() => {
                Box::new(self.routing.routes.keys().filter(of_kind).filter(|id| self.route(id).is_some()).cloned())
            }
            Kind::DestinationRule => Box::new(self.subset_hosts.keys().cloned()),
            Kind::Node => Box::new(self.nodes.keys().map(move |name| ObjectId::new(kind, "", name.clone()))),
            Kind::ReferenceGrant => Box::new(self.attachment.grants.iter().flat_map(|it| it.1).map(|it| it.0.clone())),
            Kind::Binding | Kind::AutoModeBinding => Box::new(self.routing.bindings.keys().filter(of_kind).cloned()),
            _ => Box::new(self.namespaces().flat_map(move |(name, namespace)| {
                namespace.names(kind).into_iter().map(move |object| ObjectId::new(kind, name.clone(), object))
            })),
        }
    }
}
