//! The workload that a scale-down is about, and what its controller means by it.

use super::case::Case;
use super::pods::{active, backends_near};
use super::{Detail, Intent, Reason, Waiver, Write};
use crate::evidence::{
    Backend, BackendRef, Endpoints, Kind, Labels, Member, Name, Namespace, ObjectId, Owner, ReplicaSet, Rollout, Share,
    Stage, Strategy, Workload,
};

pub(super) struct Subject<'a> {
    pub namespace: &'a Namespace,
    /// Absent where an owner itself is being scaled.
    replica_set: Option<&'a ReplicaSet>,
    /// Absent for a ReplicaSet that is its own owner.
    owner: Option<&'a Owner>,
    owner_id: ObjectId,
    /// The owner's, or that of a ReplicaSet without one.
    top: &'a Workload,
    pub pods: Vec<Member<'a>>,
}

impl<'a> Subject<'a> {
    /// Looks the workload up and heeds its keys. Where there is nothing to judge, it says so to the case.
    pub(super) fn find(case: &mut Case<'a>) -> Option<Self> {
        let id = &case.change.object;
        if !case.is_stored() {
            return None;
        }
        let (namespace, own) = case.namespace().zip(case.evidence.workload(id))?;
        let replica_set = namespace.replica_set(&id.name).filter(|_| id.kind == Kind::ReplicaSet);
        let reference = replica_set.and_then(|replica_set| replica_set.owner.as_ref());
        let owner_id = reference.map_or_else(|| id.clone(), |owner| id.beside(owner.kind, &owner.name));
        let owner = replica_set.map_or_else(|| namespace.owner(id.kind, &id.name), |it| namespace.owner_of(it));
        let top = owner.map_or(own, |owner| &owner.workload);
        if reference.is_some() {
            case.heed_override_only(Some(&own.settings));
            owner.into_iter().for_each(|owner| case.heed(&owner_id, &owner.workload.settings));
            case.rest_on(owner_id.clone());
        } else {
            case.heed_object(Some(&own.settings));
        }

        let orphaned = reference.is_some() && owner.is_none();
        if orphaned || own.deleting || top.deleting {
            case.must_confirm |= orphaned;
            case.allow(Reason::Teardown);
            return None;
        }
        let pods = match replica_set {
            Some(_) => active(namespace, &id.namespace, &id.name),
            None => namespace
                .replica_sets_of(&own.uid)
                .flat_map(|(name, _)| active(namespace, &id.namespace, name))
                .collect(),
        };
        Some(Self { namespace, replica_set, owner, owner_id, top, pods })
    }

    pub(super) fn is_owned(&self) -> bool {
        self.replica_set.is_some() && self.owner.is_some()
    }

    pub(super) fn rollout(&self) -> Option<&'a Rollout> {
        self.owner?.rollout()
    }

    /// How many pods the owner has stored. An Experiment has no count of its own.
    pub(super) fn replicas(&self) -> u32 {
        match (self.replica_set, self.owner.map(|owner| &owner.strategy)) {
            (Some(replica_set), Some(Strategy::Experiment)) => replica_set.workload.replicas,
            _ => self.top.replicas,
        }
    }

    pub(super) fn max_unavailable(&self) -> u32 {
        self.owner.map_or(0, Owner::max_unavailable)
    }

    pub(super) fn owns(&self, case: &Case<'_>, member: Member<'_>) -> bool {
        let id = &case.change.object;
        let Some(name) = member.pod.replica_set.as_deref().filter(|_| *member.namespace == id.namespace) else {
            return false;
        };
        match self.replica_set {
            Some(_) => *name == id.name,
            None => self.namespace.replica_sets_of(&self.top.uid).any(|(own, _)| own == name),
        }
    }

    /// The Services of its other revisions, and those that its controller names. One of them may have been
    /// pointed at these pods a moment ago.
    pub(super) fn related_services(&self) -> Vec<&'a Name> {
        let namespace = self.namespace;
        let revisions = namespace.replica_sets_of(&self.top.uid).filter_map(|(name, _)| namespace.pods_of(name).next());
        let selecting = revisions.flat_map(|pod| namespace.services_selecting(&pod.labels));
        selecting.chain(self.rollout().into_iter().flat_map(Rollout::services)).collect()
    }

    /// Whether the write says that more pods are Ready than the cache shows, and a backend could be using them.
    pub(super) fn may_have_unseen_pods(&self, case: &Case<'_>, to: u32) -> bool {
        let (id, namespace) = (&case.change.object, self.namespace);
        let stored = self.replica_set.map_or(self.top, |it| &it.workload).replicas;
        let from = if let Write::Scale { from, .. } = case.change.write { from } else { stored };
        let ready = self.pods.iter().filter(|member| member.pod.ready).count() as u32;
        // All that the cache shows to be serving would go, or all would stay.
        let unseen_here = ready < from && (to == 0 || ready == 0 || self.pods.len() <= to as usize);
        // A controller retires an old revision's pods only as others turn Ready.
        let unseen_elsewhere = self.replica_set.is_some_and(|it| self.is_superseded(it)) && {
            let staying = |(name, it): (&Name, &ReplicaSet)| {
                let ready = namespace.pods_of(name).filter(|pod| pod.is_ready()).count() as u32;
                ready.min(if *name == id.name { to } else { it.workload.replicas })
            };
            namespace.replica_sets_of(&self.top.uid).map(staying).sum::<u32>() + self.max_unavailable()
                < self.replicas()
        };
        let is_routed = |name: &Name| case.evidence.backends_of(&id.beside(Kind::Service, name)).next().is_some();
        let may_be_routed =
            || match self.owner.map(|it| &it.template_labels).or(self.pods.first().map(|it| &it.pod.labels)) {
                Some(labels) => namespace.services_selecting(labels).chain(self.related_services()).any(is_routed),
                None => true,
            };
        (unseen_here || unseen_elsewhere) && may_be_routed()
    }

    /// Stands for the pods of all its revisions. An Experiment has no selector of its own.
    pub(super) fn all_pods(&self, case: &Case<'_>) -> ObjectId {
        if self.owner_id.kind == Kind::Experiment { case.change.object.its_pods() } else { self.owner_id.its_pods() }
    }

    /// A denial freezes Argo's status, so one that leaves the ReplicaSet serving must not last.
    pub(super) fn leniency(&self, case: &Case<'_>) -> Option<Waiver> {
        let max_hold = case.policy.max_hold;
        if self.rollout().is_some_and(|rollout| rollout.aborted) {
            return Some(Waiver::Abort);
        }
        (case.now >= case.change.denied_since.unwrap_or(case.now) + max_hold).then_some(Waiver::MaxHold(max_hold))
    }

    pub(super) fn intent(&self, case: &Case<'_>) -> Option<Intent> {
        let initializing = |name: &Name| {
            self.namespace.canaries().any(|(_, canary)| canary.target == *name && canary.stage == Stage::Initializing)
        };
        if case.is_set(|keys| keys.allow_zero) {
            return Some(Intent::AllowZero);
        }
        if case.policy.allow_zero_users.contains(&case.change.user) {
            return Some(Intent::TrustedCaller);
        }
        if self.owner_id.kind == Kind::Deployment && initializing(&self.owner_id.name) {
            return Some(Intent::CanaryInitializing);
        }
        let (replica_set, owner) = self.replica_set.zip(self.owner)?;
        if owner.workload.replicas == 0 {
            return Some(Intent::OwnerAtZero);
        }
        let superseded = self.is_superseded(replica_set);
        match &owner.strategy {
            Strategy::Recreate | Strategy::Rolling { .. } => {
                // With Recreate, the new ReplicaSet exists only once the old one is empty.
                let old = superseded || replica_set.workload.template_digest != owner.workload.template_digest;
                (old && owner.permits_a_gap()).then_some(Intent::Strategy)
            }
            Strategy::Rollout(rollout) => {
                let stable = replica_set.rollout_hash == rollout.stable_hash;
                if rollout.basic_canary && (superseded || !stable) {
                    return Some(Intent::Strategy);
                }
                (rollout.wants_no_canary && !stable && !superseded).then_some(Intent::NoCanaryPods)
            }
            Strategy::Experiment => None,
        }
    }

    fn is_superseded(&self, replica_set: &ReplicaSet) -> bool {
        self.namespace.replica_sets_of(&self.top.uid).any(|(_, it)| it.revision > replica_set.revision)
    }

    /// The pods of the owner's later revisions.
    fn successors(&self, case: &Case<'a>) -> Vec<Member<'a>> {
        let later = |it: &ReplicaSet| self.replica_set.is_some_and(|own| it.revision > own.revision);
        let revisions = self.namespace.replica_sets_of(&self.top.uid).filter(|(_, it)| later(it));
        revisions.flat_map(|(name, _)| active(self.namespace, &case.change.object.namespace, name)).collect()
    }

    /// The intent that holds for one rule only.
    pub(super) fn intent_in(
        &self,
        case: &Case<'a>,
        endpoints: &Endpoints<'a>,
        backend_ref: &BackendRef,
    ) -> Option<Intent> {
        // A rule that names no port is taken to be there for the Service's first.
        let unnamed = endpoints.backend.group.is_none() && backend_ref.ports.is_empty() && !endpoints.has_first_port();
        if unnamed && self.dropped_port(case, endpoints).is_some() {
            return Some(Intent::PortDropped);
        }
        self.flip_follows(case, backend_ref).then_some(Intent::FlipFollows)
    }

    /// Argo empties a dynamic stable ReplicaSet once its own rule sends everything to the canary. Any other rule gets
    /// pods again only with the flip that comes after that.
    fn flip_follows(&self, case: &Case<'a>, backend_ref: &BackendRef) -> bool {
        let Some((replica_set, rollout)) = self.replica_set.zip(self.rollout()) else { return false };
        if !rollout.dynamic_stable_scale || rollout.aborted || replica_set.rollout_hash != rollout.stable_hash {
            return false;
        }
        let successors = self.successors(case);
        let writes = |route: &ObjectId| rollout.routes.is_empty() || rollout.writes(route);
        let mut steered = Vec::new();
        for backend in backends_near(case.evidence, &case.change.object.namespace, &successors, Vec::new()) {
            let endpoints = case.endpoints(backend);
            if successors.iter().any(|it| endpoints.selects(*it)) && !self.pods.iter().any(|it| endpoints.selects(*it))
            {
                steered
                    .extend(endpoints.shares().filter(|(it, _)| it.width > 1 && it.route.as_ref().is_some_and(writes)));
            }
        }
        let unseen_router = rollout.routes.is_empty() && steered.is_empty() && !successors.is_empty();
        let moved = unseen_router || steered.iter().any(|(_, shares)| shares.declared == Share::ALL);
        moved && !steered.iter().any(|(it, _)| (&it.route, &it.rule) == (&backend_ref.route, &backend_ref.rule))
    }

    /// A named `targetPort` that keeps the owner's new pods out of the backend.
    pub(super) fn dropped_port(&self, case: &Case<'a>, endpoints: &Endpoints<'a>) -> Option<Name> {
        let mut up = self.successors(case).into_iter().filter(|member| member.pod.containers_ready);
        up.find_map(|member| endpoints.port_lacked_by(member.pod).cloned())
    }

    /// The labels of a Service's selector that the owner's new pods lack.
    pub(super) fn drift(&self, backend: &Backend) -> Detail {
        let template = self.owner.map(|owner| &owner.template_labels).filter(|labels| !labels.is_empty());
        let ephemeral = |key: &str| self.rollout().is_some_and(|rollout| rollout.canary_labels.get(key).is_some());
        let drift = backend.services.iter().find_map(|id| {
            let selector = self.namespace.service(&id.name)?.selector.without_hashes();
            let missing: Labels =
                selector.missing_from(template?).filter(|(key, _)| !ephemeral(key)).cloned().collect();
            (!missing.is_empty()).then(|| Detail::Drift { service: id.name.clone(), missing })
        });
        drift.unwrap_or_default()
    }
}
