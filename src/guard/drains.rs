//! Answers sidecars: may this pod stop serving?

use std::collections::HashMap;
use std::time::Duration;

use super::Guard;
use crate::clock::now;
use crate::engine::Input;
use crate::evidence::{Evidence, Name, Time};
use crate::policy::{Drain, Release, drain};

/// A sidecar that has been silent for this long is asking another replica.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub struct DrainQuery {
    /// The kubelet has begun to end the pod, whatever the cache says.
    pub terminating: bool,
    /// The sidecar has released the pod without being told to.
    pub gave_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainAnswer {
    Yes,
    No,
    UnknownPod,
    CannotTell,
}

/// The terminating pods that have asked this replica, by UID.
#[derive(Default)]
pub(super) struct Drains(HashMap<Name, Asked>);

struct Asked {
    last: Time,
    /// Its outcome has been counted.
    over: bool,
}

impl Guard {
    pub async fn drained(&self, uid: &str, query: DrainQuery) -> DrainAnswer {
        if !self.unready().is_empty() {
            return DrainAnswer::CannotTell;
        }
        let found = self.cache.evidence().pod_with_sidecar(uid).map(|(id, pod)| (id.clone(), pod.terminating));
        let Some((id, terminating)) = found else { return DrainAnswer::UnknownPod };
        // The kubelet may have seen a deletion that the cache has not.
        let confirm = tokio::time::timeout(Duration::from_secs(1), self.cache.confirm(&self.calls.api, &id));
        if !terminating && !matches!(confirm.await, Ok(Ok(()))) {
            return DrainAnswer::CannotTell;
        }
        self.answer(uid, query, &self.cache.evidence())
    }

    fn answer(&self, uid: &str, query: DrainQuery, evidence: &Evidence) -> DrainAnswer {
        let Some((id, pod)) = evidence.pod_with_sidecar(uid) else { return DrainAnswer::UnknownPod };
        if !pod.terminating {
            return if query.terminating { DrainAnswer::CannotTell } else { DrainAnswer::Yes };
        }
        let now = now();
        let (answer, outcome) = match drain(id, pod, evidence, now) {
            Drain::Released(Release::Drained) => (DrainAnswer::Yes, Some("drained")),
            Drain::Released(Release::Timer) => (DrainAnswer::Yes, Some("timer")),
            Drain::Released(Release::Unguarded) => (DrainAnswer::Yes, Some("unguarded")),
            Drain::Waiting(reads) => {
                // Warmed and not urged: however many pods ask, their group is read at one pace.
                self.tell(Input::Draining(reads));
                (DrainAnswer::No, query.gave_up.then_some("no-evidence"))
            }
        };
        let mut drains = self.drains.lock();
        let asked = drains.0.entry(uid.into()).or_insert(Asked { last: now, over: false });
        asked.last = now;
        if let Some(outcome) = outcome.filter(|_| !asked.over) {
            asked.over = true;
            self.metrics.drained(outcome, Some(now.since(pod.changed)));
        }
        answer
    }

    /// Counts the pods that ended while they were still being told no.
    pub(super) fn follow_drains(&self, evidence: &Evidence, now: Time) {
        self.drains.lock().0.retain(|uid, asked| {
            let exists = evidence.pod_with_sidecar(uid).is_some();
            if !exists && !asked.over && now < asked.last + SILENCE {
                self.metrics.drained("no-evidence", None);
            }
            exists
        });
    }
}
