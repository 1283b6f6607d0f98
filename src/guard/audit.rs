//! What audit mode would have done, summed up for each workload, with how long each hold would have lasted.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::Guard;
use crate::evidence::{Evidence, Mode, ObjectId, Time};
use crate::policy::{Action, Change, Reason, Verdict, brief, still_waiting};

const MAX_ENTRIES: usize = 4096;
/// A wait that has not ended by then is counted as this long.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct AuditEntry {
    pub workload: ObjectId,
    pub action: Action,
    pub reason: Reason,
    /// How many writes got this verdict.
    pub count: u64,
    /// How long the holds would have lasted, those that still would included.
    pub total: Duration,
    pub longest: Duration,
    pub last: Time,
    pub message: String,
}

type Key = (ObjectId, Action, Reason);

struct Wait {
    workload: ObjectId,
    verdict: Verdict,
    since: Time,
}

#[derive(Default)]
pub(super) struct Audit {
    entries: BTreeMap<Key, AuditEntry>,
    /// By the object written. Later writes to it would not have come while the first was held.
    waits: HashMap<ObjectId, Wait>,
}

impl Wait {
    fn add_to(&self, entries: &mut BTreeMap<Key, AuditEntry>, now: Time) {
        if let Some(entry) = entries.get_mut(&(self.workload.clone(), self.verdict.action, self.verdict.reason)) {
            entry.total += now.since(self.since);
            entry.longest = entry.longest.max(now.since(self.since));
        }
    }
}

impl Audit {
    pub fn record(&mut self, workload: &ObjectId, change: &Change, verdict: &Verdict, message: &str, now: Time) {
        let (action, reason) = (verdict.action, verdict.reason);
        let key = (workload.clone(), action, reason);
        if self.entries.len() >= MAX_ENTRIES && !self.entries.contains_key(&key) {
            let oldest = self.entries.iter().min_by_key(|(_, entry)| entry.last).map(|(key, _)| key.clone());
            oldest.into_iter().for_each(|key| drop(self.entries.remove(&key)));
        }
        let entry = self.entries.entry(key).or_insert_with(|| {
            let (total, longest, message) = Default::default();
            AuditEntry { workload: workload.clone(), action, reason, count: 0, total, longest, last: now, message }
        });
        (entry.count, entry.last, entry.message) = (entry.count + 1, now, message.into());

        if action == Action::Hold {
            let new = || Wait { workload: workload.clone(), verdict: verdict.clone(), since: now };
            let wait = self.waits.entry(change.object.clone()).or_insert_with(new);
            // A hold on the last pods takes over from one that would have lapsed.
            if wait.verdict.reason == reason {
                wait.verdict = verdict.clone();
            }
        }
    }

    pub fn forget_gone(&mut self, evidence: &Evidence) {
        self.entries.retain(|(workload, ..), _| evidence.has(workload));
    }
}

impl Guard {
    /// What this replica would have held, refused, bridged or kept since it started.
    pub fn audit_summary(&self, now: Time) -> Vec<AuditEntry> {
        let audit = self.audit.lock();
        let mut entries = audit.entries.clone();
        audit.waits.values().for_each(|wait| wait.add_to(&mut entries, now));
        entries.into_values().collect()
    }

    pub(super) fn follow_audit(&self, evidence: &Evidence, now: Time) {
        let Audit { entries, waits } = &mut *self.audit.lock();
        waits.retain(|object, wait| {
            let (lasted, reason) = (now.since(wait.since), wait.verdict.reason);
            let partial = wait.verdict.grounds.as_ref().is_some_and(|grounds| grounds.pods.partial);
            let limit = if partial { self.policy.max_hold } else { LONGEST_WAIT };
            if let Some(reads) = still_waiting(&wait.verdict, wait.since, evidence, now).filter(|_| lasted < limit) {
                self.warm(&reads, lasted / 30, evidence);
                return true;
            }
            wait.add_to(entries, now);
            self.metrics.hold_ended(Mode::Audit, reason, lasted);
            let (name, seconds) = (reason.as_str(), lasted.as_secs_f64());
            tracing::info!(%object, reason = name, mode = "audit", seconds, "the hold would have lasted {}", brief(lasted));
            false
        });
    }
}
