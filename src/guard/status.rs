//! What one replica knows, as `kube-belay status` reads it. Spans of time are in seconds as of the snapshot, so the
//! reader's clock plays no part.

mod audit;
mod caught;
mod routes;
mod settings;
mod standing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::audit::{AuditView, AuditWait};
pub use self::caught::{CaughtView, RecordView};
pub use self::routes::{BackendView, PodView, RouteView, RuleView, Traffic, router_name};
pub use self::settings::ModeView;
pub(crate) use self::standing::{Standing, awaits};
use super::{Guard, Hold};
use crate::clock::now;
use crate::evidence::{Evidence, Kind, Name, ObjectId, Time, Values};
use crate::policy::{Awaited, BridgeState, Verdict, judge_bridge};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Snapshot {
    pub replicas: Vec<Replica>,
    /// That of the namespace asked about, or else the default. Absent from a guard of an earlier version.
    pub mode: Option<String>,
    pub modes: Vec<ModeView>,
    pub routes: Vec<RouteView>,
    pub holds: Vec<HoldView>,
    pub caught: Vec<CaughtView>,
    pub bridges: Vec<BridgeView>,
    pub overrides: Vec<OverrideView>,
    pub audit: Vec<AuditView>,
    /// Only until the snapshots are merged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub audit_waits: Vec<AuditWait>,
    /// The optional kinds that it cannot list, and what it does without them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cannot_see: Vec<String>,
    /// For each feature in use that lacks a right, which it is and how to grant it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_rights: Vec<String>,
    /// Why the API server does not store its decision records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cannot_record: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    /// The pod or URL that it was read from. The reader fills it in.
    pub name: String,
    pub version: String,
    /// Where no `kube-belay.io/mode` says otherwise.
    pub mode: String,
    /// How far back its audit summary reaches.
    pub watching_seconds: u64,
    /// Why it is not ready.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HoldView {
    pub object: Reference,
    pub verdict: String,
    pub reason: String,
    pub age_seconds: u64,
    /// Absent where more than time stands in its way.
    pub ends_in_seconds: Option<u64>,
    /// Absent for a refusal, which no wait ends.
    pub waits_for: Option<WaitsFor>,
    pub message: String,
}

/// What a hold, a bridge or a caught pod waits for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitsFor {
    pub event: String,
    /// It goes on from "waiting for".
    pub description: String,
    /// For how long it goes on after the event.
    pub then_seconds: u64,
}

impl WaitsFor {
    pub(crate) fn of(verdict: &Verdict, now: Time) -> Option<Self> {
        verdict.awaited(now).map(|(awaited, then)| Self::new(awaited, then))
    }

    pub(crate) fn new(awaited: Awaited, then: Duration) -> Self {
        Self { event: awaited.as_str().into(), description: awaited.description().into(), then_seconds: then.as_secs() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BridgeView {
    pub service: Reference,
    pub age_seconds: u64,
    pub pods: Vec<Name>,
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OverrideView {
    pub object: Reference,
    pub cluster_wide: bool,
    pub ends_in_seconds: u64,
}

impl From<&ObjectId> for Reference {
    fn from(id: &ObjectId) -> Self {
        Self { namespace: id.namespace.clone(), kind: id.kind.as_str().into(), name: id.name.clone() }
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kind.as_str() {
            "Namespace" => write!(f, "Namespace {}", self.name),
            kind => write!(f, "{kind} {}/{}", self.namespace, self.name),
        }
    }
}

/// Every object that has `kube-belay.io/` keys.
pub fn configured(evidence: &Evidence) -> impl Iterator<Item = (ObjectId, &Values)> {
    let ids =
        Kind::watched().filter(|kind| !matches!(kind, Kind::Pod | Kind::Node)).flat_map(|kind| evidence.ids(kind));
    ids.filter_map(|id| keys_of(&id, evidence).map(|keys| (id, keys)))
}

/// Rounded up, as in a message.
pub(crate) fn seconds_until(end: Time, now: Time) -> u64 {
    end.since(now).as_secs_f64().ceil() as u64
}

pub(super) fn keys_of<'a>(id: &ObjectId, evidence: &'a Evidence) -> Option<&'a Values> {
    let settings = match id.kind {
        Kind::Namespace => evidence.namespace_settings(&id.name),
        Kind::Service => evidence.service(id).map(|it| &it.settings),
        _ => evidence.workload(id).map(|it| &it.settings).or_else(|| evidence.route(id).map(|it| &it.settings)),
    };
    settings?.values()
}

impl Guard {
    /// Of one namespace, or of all.
    pub fn snapshot(&self, namespace: Option<&str>) -> Snapshot {
        let now = now();
        let wanted = |id: &ObjectId| namespace.is_none_or(|name| id.namespace == name);
        let replica = Replica {
            name: String::new(),
            version: env!("CARGO_PKG_VERSION").into(),
            mode: self.policy.mode.as_str().into(),
            watching_seconds: now.since(self.cache.loaded_at().unwrap_or(now)).as_secs(),
            problems: self.unready(),
        };
        let holds = self.holds().into_iter().filter(|hold| wanted(&hold.change.object));
        let (audit, audit_waits) = self.audit_views(wanted, now);
        let (modes, overrides) = self.setting_views(wanted, now);
        let own = namespace.and_then(|name| self.cache.evidence().namespace_settings(name)?.values()?.mode);
        Snapshot {
            replicas: vec![replica],
            mode: Some(own.unwrap_or(self.policy.mode).as_str().into()),
            modes,
            routes: self.route_views(wanted, now),
            holds: holds.filter_map(|hold| self.hold_view(&hold, now)).collect(),
            caught: self.caught_views(wanted, now),
            bridges: self.bridge_views(wanted, now),
            overrides,
            audit,
            audit_waits,
            cannot_see: self.cache.cannot_see(self.policy.catch),
            missing_rights: self.missing_rights(wanted),
            cannot_record: self.cannot_record(),
        }
    }

    fn hold_view(&self, Hold { change, since, verdict, .. }: &Hold, now: Time) -> Option<HoldView> {
        let (verdict, object) = (verdict.as_ref()?, &change.object);
        let end = self.policy.end_of_hold(verdict, object.kind, Some(*since));
        Some(HoldView {
            object: object.into(),
            verdict: verdict.action.as_str().into(),
            reason: verdict.reason.as_str().into(),
            age_seconds: now.since(*since).as_secs(),
            ends_in_seconds: end.map(|end| seconds_until(end, now)),
            waits_for: WaitsFor::of(verdict, now),
            message: verdict.message(object, now),
        })
    }

    fn bridge_views(&self, wanted: impl Fn(&ObjectId) -> bool, now: Time) -> Vec<BridgeView> {
        let mut views = BTreeMap::new();
        self.visit_namespaces(|evidence, name, namespace| {
            let services =
                namespace.bridges().map(|(_, it)| ObjectId::new(Kind::Service, name.clone(), it.service.clone()));
            for service in services.filter(&wanted) {
                let slices = || namespace.bridges_of(&service.name).map(|(_, slice)| slice);
                let pods: BTreeSet<_> = slices().flat_map(|it| &it.pods).map(|it| it.name.clone()).collect();
                let view = BridgeView {
                    service: (&service).into(),
                    age_seconds: slices().map(|slice| now.since(slice.created).as_secs()).max().unwrap_or(0),
                    pods: pods.into_iter().collect(),
                    trouble: match judge_bridge(&service, evidence, self.policy.catch, now) {
                        BridgeState::Needed { trouble, .. } => trouble.map(|trouble| trouble.message(&service)),
                        BridgeState::Finished => None,
                    },
                };
                views.insert(service, view);
            }
        });
        views.into_values().collect()
    }
}

impl Snapshot {
    /// Every replica watches the whole cluster, so one speaks for its state. But each sees only the writes that
    /// were sent to it, so holds are joined and audit summaries added up. Caught pods and modes are taken from any,
    /// since a replica of an earlier version gives none.
    pub fn merge(mut all: Vec<Self>) -> Self {
        all.sort_by_key(|one| one.replicas.iter().any(|replica| !replica.problems.is_empty()));
        let mut all = all.into_iter();
        let mut merged = all.next().unwrap_or_default();
        for other in all {
            if other.replicas.iter().all(|replica| replica.problems.is_empty()) {
                merged.caught.extend(other.caught);
                if merged.mode.is_none() {
                    (merged.mode, merged.modes) = (other.mode, other.modes);
                }
            }
            merged.replicas.extend(other.replicas);
            merged.holds.extend(other.holds);
            merged.audit.extend(other.audit);
            merged.audit_waits.extend(other.audit_waits);
            merged.cannot_record = merged.cannot_record.or(other.cannot_record);
            if merged.missing_rights.is_empty() {
                merged.missing_rights = other.missing_rights;
            }
        }
        merged
            .holds
            .sort_by_key(|hold| (hold.object.clone(), hold.waits_for.is_none(), std::cmp::Reverse(hold.age_seconds)));
        merged.holds.dedup_by(|later, first| later.object == first.object);
        merged.caught.sort_by_key(|view| (view.pod.clone(), view.record.is_none(), view.reason.is_none()));
        merged.caught.dedup_by(|later, first| later.pod == first.pod);
        audit::add_up(&mut merged.audit, &std::mem::take(&mut merged.audit_waits));
        merged
    }
}
