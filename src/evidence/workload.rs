//! Pods and the objects that control them.
//!
//! ```text
//! Canary ─targets─▶ Owner (Deployment, Rollout, Experiment) ─▶ ReplicaSet ─▶ Pod
//!                   Owner (StatefulSet, or any of a caught pod) ────────────▶ Pod
//! ```

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Amount, CatchRecord, Caught, Kind, Labels, Name, ObjectId, PodName, PodUid, Settings, Time};

/// Pods are most of the guard's memory, so what they can share is behind a thin pointer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: PodName,
    pub uid: PodUid,
    pub labels: Labels,
    pub replica_set: Option<Arc<Name>>,
    pub stateful_set: Option<Arc<Name>>,
    pub caught: Option<Arc<Caught>>,
    /// It has a host port or a claimed volume, so its replacement may be unable to start beside it.
    pub exclusive: bool,
    /// At most one for each IP family.
    pub ips: [Option<IpAddr>; 2],
    pub node: Option<Arc<Name>>,
    pub named_ports: Arc<Vec<(Name, u16)>>,
    /// The protocol of each named port that is not TCP.
    pub protocols: Option<Arc<Labels>>,
    pub ready: bool,
    pub containers_ready: bool,
    pub terminating: bool,
    pub has_sidecar: bool,
    /// When something last changed that makes the load balancer controller register or deregister it.
    /// The evidence sets this.
    pub changed: Time,
    /// It may once have been in a Service that does not select it now: it is older than the watch, was relabelled, or
    /// was dropped by a selector. The evidence sets this too.
    pub may_have_left: bool,
}

impl Pod {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ips.into_iter().flatten()
    }

    pub fn is_ready(&self) -> bool {
        self.ready && !self.terminating
    }

    pub(crate) fn catch_record(&self) -> Option<&CatchRecord> {
        self.caught.as_ref()?.record.as_ref().ok()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerRef {
    pub kind: Kind,
    pub name: Name,
    pub uid: Name,
}

/// What ReplicaSets and their owners have in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub uid: Name,
    pub generation: i64,
    pub replicas: u32,
    pub deleting: bool,
    pub settings: Settings,
    /// Equal for a Deployment and the ReplicaSet of its present pod template.
    pub template_digest: u64,
    /// A paused Deployment's strategy is not running, so whoever empties its ReplicaSets is someone else.
    pub paused: bool,
    /// How many writes to a ReplicaSet's spec its controller has yet to finish acting on.
    pub unobserved_writes: u8,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaSet {
    pub workload: Workload,
    /// Absent also where the controller is of a kind that the guard does not know.
    pub owner: Option<OwnerRef>,
    pub revision: u64,
    pub rollout_hash: Option<Name>,
    /// Whether it carries the held label.
    pub held: bool,
    pub hold: Option<HoldRecord>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub workload: Workload,
    pub template_labels: Labels,
    pub strategy: Strategy,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Strategy {
    Recreate,
    Rolling { max_unavailable: Amount, max_surge: Amount },
    Rollout(Box<Rollout>),
    Experiment,
    StatefulSet(Box<StatefulSet>),
}

/// What a StatefulSet's spec and status say about which pods it will replace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatefulSet {
    /// Absent while its status is older than its spec.
    pub update_revision: Option<Name>,
    pub first_ordinal: u32,
    /// How many of its first pods its controller does not update.
    pub partition: u32,
}

impl Owner {
    pub fn rollout(&self) -> Option<&Rollout> {
        match &self.strategy {
            Strategy::Rollout(rollout) => Some(rollout),
            _ => None,
        }
    }

    /// Whether its strategy lets the last old pod go before a new one serves.
    pub(crate) fn permits_a_gap(&self) -> bool {
        match &self.strategy {
            Strategy::Recreate | Strategy::Rolling { .. } => {
                !self.workload.paused && self.max_unavailable() >= self.workload.replicas
            }
            Strategy::Rollout(rollout) => rollout.basic_canary,
            Strategy::Experiment | Strategy::StatefulSet(_) => false,
        }
    }

    /// Whether its strategy lets it have more pods than replicas.
    pub(crate) fn may_surge(&self) -> bool {
        match &self.strategy {
            Strategy::Rolling { max_surge, .. } => max_surge.rounded_up(1) > 0,
            Strategy::Rollout(rollout) => !rollout.no_surge,
            Strategy::Recreate | Strategy::Experiment | Strategy::StatefulSet(_) => false,
        }
    }

    /// How many pods its strategy lets go before their replacements are there.
    pub fn max_unavailable(&self) -> u32 {
        let replicas = self.workload.replicas;
        match &self.strategy {
            Strategy::Recreate => replicas,
            // With no room either way, the Deployment controller allows itself one.
            Strategy::Rolling { max_unavailable, max_surge } => {
                max_unavailable.rounded_down(replicas).max(u32::from(max_surge.rounded_up(replicas) == 0))
            }
            Strategy::Rollout(rollout) => rollout.max_unavailable.map_or(0, |amount| amount.rounded_down(replicas)),
            Strategy::Experiment | Strategy::StatefulSet(_) => 0,
        }
    }
}

/// What an Argo Rollout's spec and status say about its intent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    pub max_unavailable: Option<Amount>,
    pub blue_green: bool,
    /// A canary that has no traffic router.
    pub basic_canary: bool,
    pub aborted: bool,
    pub stable_hash: Option<Name>,
    /// The present step asks for no canary pods.
    pub wants_no_canary: bool,
    /// The stable, active and root Services.
    pub main_services: Vec<Name>,
    /// The canary, preview, ping and pong Services.
    pub side_services: Vec<Name>,
    pub canary_subset: Option<Name>,
    /// Names of the ALB actions and Istio routes that the controller writes.
    pub managed_rules: Vec<Name>,
    /// The root Service, if it has no other part. Argo leaves its selector alone, or strips the hash from it.
    pub root_only: Option<Name>,
    pub stable_subset: Option<Name>,
    /// The routes and the DestinationRule that the controller writes.
    pub routes: Vec<(Kind, Name)>,
    /// The labels that only canary or preview pods have, from `canaryMetadata` or `previewMetadata`.
    pub canary_labels: Labels,
    pub dynamic_stable_scale: bool,
    /// It is a basic canary with `maxSurge: 0`. No other strategy heeds that field.
    pub no_surge: bool,
    /// The time of a restart that has not finished.
    pub restart_at: Option<Time>,
}

impl Rollout {
    pub fn services(&self) -> impl Iterator<Item = &Name> {
        self.main_services.iter().chain(&self.side_services)
    }

    /// Whether Argo keeps a revision's hash in this Service's selector.
    pub(crate) fn sets_hash_on(&self, service: &Name) -> bool {
        self.services().any(|named| named == service) && self.root_only.as_ref() != Some(service)
    }

    pub(crate) fn writes(&self, id: &ObjectId) -> bool {
        // A VirtualService in another namespace goes by `name.namespace`.
        let is_it = |name: &str| name == id.name || name.split('.').take(2).eq([&*id.name, &*id.namespace]);
        self.routes.iter().any(|(kind, name)| *kind == id.kind && is_it(name))
    }
}

/// A Flagger Canary.
#[derive(Clone, Debug)]
pub struct Canary {
    pub target: Name,
    pub apex: Name,
    pub stage: Stage,
    /// The labels and annotations that it asks for on its route.
    pub labels: Labels,
    pub annotations: Labels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Initializing,
    Live,
    Leaving,
    /// Live, with `skipAnalysis` or no analysis: Flagger does not wait for the primary to be ready.
    SkippingAnalysis,
}

impl Canary {
    pub(crate) fn is_live(&self) -> bool {
        matches!(self.stage, Stage::Live | Stage::SkippingAnalysis)
    }

    /// Whether a Service is its apex, primary or canary Service.
    pub(crate) fn has_service(&self, name: &str) -> bool {
        matches!(name.strip_prefix(self.apex.as_str()), Some("" | "-primary" | "-canary"))
    }
}

/// What a denied ReplicaSet was asked to do, and since when.
///
/// It is stored as a label's value, because `kubectl rollout undo` copies a ReplicaSet's annotations to the
/// Deployment, whose controller would then write a finished record back for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HoldRecord {
    pub from: u32,
    pub to: u32,
    pub since: Time,
    /// When the held label was last put on or taken off.
    pub touched: Time,
    pub owner_generation: i64,
}

impl HoldRecord {
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.strip_prefix("v1_")?.split('_').map(|number| number.parse::<i64>().ok());
        let [from, to, since, touched, owner_generation] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self {
            from: from.try_into().ok()?,
            to: to.try_into().ok()?,
            since: Time::from_secs(since),
            touched: Time::from_secs(touched),
            owner_generation,
        })
    }
}

impl fmt::Display for HoldRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rounded up, so that a restart cannot shorten the hold.
        let since = Time(self.since.0.saturating_add(999_999)).secs();
        write!(f, "v1_{}_{}_{since}_{}_{}", self.from, self.to, self.touched.secs(), self.owner_generation)
    }
}

/// A decrease that some replica has admitted, and that may not be stored yet. An eviction is a pod's decrease to 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub uid: Name,
    /// The generation that the write replaces. A later one in the cache means that it has been seen.
    pub generation: i64,
    pub replicas: u32,
    pub until: Time,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hold_record_v1_opens_and_is_written_the_same() {
        let text = "v1_3_0_1798192512_1798192600_7";
        let record = HoldRecord::parse(text).unwrap();
        assert_eq!((record.from, record.to, record.since.secs(), record.owner_generation), (3, 0, 1_798_192_512, 7));
        assert_eq!(record.to_string(), text);
        assert_eq!(HoldRecord::parse("v1_3_0"), None);
    }
}
