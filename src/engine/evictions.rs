//! Since when evictions have been denied for each workload on each node. `--max-hold` runs from then for all its pods
//! there, so that a drain ends however many they are.

use std::collections::BTreeMap;
use std::time::Duration;

use super::context::Context;
use crate::evidence::{CatchCause, Name, ObjectId, Pod, Time};
use crate::policy::{Change, Verdict, Write};

/// How long after `--max-hold` has run out a later drain gets the whole of it again. EKS gives one up after 15 minutes.
const MEMORY: Duration = Duration::from_secs(20 * 60);

/// A workload, and a node.
type Key = (ObjectId, Option<Name>);

#[derive(Default)]
pub(super) struct Evictions(BTreeMap<Key, Denied>);

struct Denied {
    since: Time,
    /// Its node was being drained then.
    drained: bool,
}

fn evicted<'a>(change: &Change, cx: &Context<'a>) -> Option<(&'a Pod, Key, Name)> {
    let pod = cx.evidence().pod(&change.object).filter(|_| matches!(change.write, Write::Evict))?;
    let (workload, uid) = cx.evidence().workload_of(&change.object, &change.uid)?;
    Some((pod, (workload, pod.node.as_deref().cloned()), uid))
}

impl Evictions {
    pub(super) fn denied_since(&self, change: &Change, cx: &Context<'_>) -> Option<Time> {
        let (pod, key, owner) = evicted(change, cx)?;
        // A catch is a denial that every replica can see.
        let beside = cx.evidence().caught_under(&change.object.namespace, &owner).filter(|it| it.node == pod.node);
        let records = beside.filter_map(Pod::catch_record).filter(|record| record.cause == CatchCause::Eviction);
        records.map(|record| record.since).chain(self.0.get(&key).map(|it| it.since)).min()
    }

    pub(super) fn answered(&mut self, change: &Change, verdict: &Verdict, cx: &Context<'_>) {
        let Some((pod, key, _)) = evicted(change, cx) else { return };
        if verdict.is_denial() || verdict.is_a_catch() {
            let (since, drained) = (change.denied_since.unwrap_or(cx.now), cx.evidence().is_being_drained(pod));
            self.0.entry(key).or_insert(Denied { since, drained });
        } else if verdict.waiver.is_none() && !cx.evidence().is_being_drained(pod) {
            // Whoever evicts the next pod has nothing to do with this one.
            self.0.remove(&key);
        }
    }

    /// A drain is over once its node takes pods again.
    pub(super) fn forget(&mut self, cx: &Context<'_>) {
        self.0.retain(|(_, node), Denied { since, drained }| {
            let goes_on = !*drained || node.as_ref().is_some_and(|node| cx.evidence().is_draining(node));
            goes_on && cx.now < *since + cx.policy.max_hold + MEMORY
        });
    }
}
