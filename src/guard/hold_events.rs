//! The Events that tell a developer why a Deployment or Rollout waits, and when it no longer does. They are all that
//! someone with rights in one namespace sees in `kubectl describe`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Guard, Hold};
use crate::clock::now;
use crate::evidence::{Evidence, Kind, Name, ObjectId, Time};
use crate::policy::{Action, Change, Reason, Verdict, brief};

const LOOK_GAP: Duration = Duration::from_secs(2);
/// A replica that finds a hold may have no reading for this long, which is no news about the hold.
const WARM_UP: Duration = Duration::from_secs(150);
/// A Service that selects more workloads than this tells only some of them, and is looked at through this many pods.
const MOST_WORKLOADS: usize = 8;
const MOST_PODS: usize = 256;

/// Objects that get an Event, with their UIDs.
type Audience = BTreeSet<(ObjectId, Name)>;

impl Guard {
    /// On the workload, Service or route that a write is about, and on the workloads that wait with it.
    pub(super) fn tell_of_verdict(
        &self,
        change: &Change,
        verdict: &Verdict,
        (about, uid): (&ObjectId, &Name),
        message: impl Fn() -> String,
    ) {
        let (object, advice) = (&change.object, self.advice(verdict, &about.namespace));
        // A hundred pods of one workload get one Event. A right that is granted or taken away makes a new one.
        let key = ((!change.is_of_a_pod()).then_some(&object.name), verdict.mode, &advice);
        // Only a ReplicaSet's record tells every replica when its hold began.
        let began = change.denied_since.filter(|_| object.kind == Kind::ReplicaSet).unwrap_or_default();
        let what = (verdict.action, verdict.reason.as_str());
        let message = || advice.after_cutting(message());
        if self.event_since(began, (about, uid), key, what, message) {
            let audience = waiting_with(about, verdict, &self.cache.evidence());
            for (workload, uid) in &audience {
                self.event((workload, uid), (about.kind, key), what, message);
            }
        }
    }

    /// Keeps the Event of each held ReplicaSet current, for ever. Its controller stops asking, while the reason may
    /// change and an Event expires. Any other writer retries by itself.
    pub(super) async fn tell_of_holds(&self) {
        self.cache.wait_until_loaded().await;
        loop {
            tokio::time::sleep(LOOK_GAP).await;
            if self.unready().is_empty() {
                let holds = self.holds().into_iter().filter(|hold| hold.change.object.kind == Kind::ReplicaSet);
                holds.for_each(|hold| self.tell_of_hold(hold));
            }
        }
    }

    fn tell_of_hold(&self, Hold { change, since, verdict, .. }: Hold) {
        let is_warm = now() > since.max(self.cache.loaded_at().unwrap_or_default()) + WARM_UP;
        let Some(verdict) = verdict.filter(|it| is_warm || it.reason != Reason::EvidenceUnavailable) else { return };
        let Some((about, uid)) = self.cache.evidence().workload_of(&change.object, &change.uid) else { return };
        let change = Change { denied_since: Some(since), ..change };
        self.tell_of_verdict(&change, &verdict, (&about, &uid), || verdict.message(&change.object, now()));
    }

    pub(super) fn tell_of_release(&self, replica_set: &ObjectId, since: Time, held_for: Duration, went_through: bool) {
        let evidence = self.cache.evidence();
        let workload = evidence.uid(replica_set).and_then(|uid| evidence.workload_of(replica_set, uid));
        drop(evidence);
        let Some((about, uid)) = workload else { return };
        let outcome = match went_through {
            true => "Its scale-down has gone through.",
            false => "Its controller has stopped asking to scale it down.",
        };
        let message = || format!("kube-belay: {replica_set} no longer waits, after {}. {outcome}", brief(held_for));
        self.event_since(since, (&about, &uid), &replica_set.name, (Action::Allow, "released"), message);
    }
}

/// Whoever waits for a write to a Service or route looks at their workload, and not at that object. Another
/// namespace's workloads are not told.
fn waiting_with(id: &ObjectId, verdict: &Verdict, evidence: &Evidence) -> Audience {
    let waits = verdict.action.denies() || verdict.action == Action::Bridge;
    if !waits || id.kind.is_scalable() || id.kind == Kind::Pod {
        return Audience::new();
    }
    let backend = verdict.grounds.as_ref().and_then(|grounds| evidence.backend(&grounds.backend));
    let services = backend.into_iter().flat_map(|backend| &backend.services).chain([id]);
    let services: BTreeSet<_> =
        services.filter(|it| it.kind == Kind::Service && it.namespace == id.namespace).collect();
    services.into_iter().flat_map(|service| workloads_behind(service, evidence)).collect()
}

/// The Rollout that names a Service, and the owners of the pods that it selects or that its bridge keeps.
pub(super) fn workloads_behind(id: &ObjectId, evidence: &Evidence) -> Audience {
    let Some((namespace, service)) = evidence.namespace(&id.namespace).zip(evidence.service(id)) else {
        return Audience::new();
    };
    let bridged = namespace.bridges_of(&id.name).flat_map(|(_, slice)| &slice.pods);
    let bridged = bridged.filter_map(|listed| namespace.pod(&listed.name)).take(MOST_PODS);
    let pods = bridged.chain(namespace.pods_selected_by(&service.selector).take(MOST_PODS));
    let rollout = namespace.rollout_naming(&id.name).map(|(name, owner, _)| (Kind::Rollout, name, &owner.workload));
    let workloads = rollout.into_iter().chain(pods.filter_map(|pod| namespace.workload_of(pod)));
    let workloads: BTreeSet<_> = workloads.map(|(kind, name, workload)| (kind, name, &workload.uid)).collect();
    workloads.into_iter().take(MOST_WORKLOADS).map(|(kind, name, uid)| (id.beside(kind, name), uid.clone())).collect()
}
