//! What audit mode would have done, summed up for each workload, with how long each hold would have lasted.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Report;
use super::context::{Context, NEVER};
use super::readings::{Purpose, Want};
use crate::evidence::{Evidence, Mode, ObjectId, Time};
use crate::policy::{Action, Change, Reason, Verdict, still_waiting};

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
    look_at: Time,
}

#[derive(Default)]
pub(super) struct Audit {
    entries: BTreeMap<Key, AuditEntry>,
    /// By the object written. Later writes to it would not have come while the first was held.
    waits: BTreeMap<ObjectId, Wait>,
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
    pub(super) fn record(&mut self, workload: &ObjectId, change: &Change, verdict: &Verdict, now: Time) {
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
        (entry.count, entry.last, entry.message) = (entry.count + 1, now, verdict.message(&change.object, now));

        if action == Action::Hold {
            let new = || Wait { workload: workload.clone(), verdict: verdict.clone(), since: now, look_at: now };
            let wait = self.waits.entry(change.object.clone()).or_insert_with(new);
            // A hold on the last pods takes over from one that would have lapsed.
            if wait.verdict.reason == reason {
                wait.verdict = verdict.clone();
            }
        }
    }

    pub(super) fn forget_gone(&mut self, evidence: &Evidence) {
        self.entries.retain(|(workload, ..), _| evidence.has(workload));
    }

    pub(super) fn summary(&self, now: Time) -> Vec<AuditEntry> {
        let mut entries = self.entries.clone();
        self.waits.values().for_each(|wait| wait.add_to(&mut entries, now));
        entries.into_values().collect()
    }

    pub(super) fn due(&self) -> Time {
        self.waits.values().map(|wait| wait.look_at).fold(NEVER, Time::min)
    }

    /// Looks at the waits that are due, and at all if the evidence has `changed`.
    pub(super) fn advance(&mut self, changed: bool, cx: &mut Context<'_>) {
        let (Self { entries, waits }, now) = (self, cx.now);
        waits.retain(|object, wait| {
            if !changed && now < wait.look_at {
                return true;
            }
            let (lasted, reason) = (now.since(wait.since), wait.verdict.reason);
            let partial = wait.verdict.grounds.as_ref().is_some_and(|grounds| grounds.pods.partial);
            let limit = wait.since + if partial { cx.policy.max_hold } else { LONGEST_WAIT };
            if let Some(reads) = still_waiting(&wait.verdict, wait.since, cx.evidence(), now).filter(|_| now < limit) {
                // Nothing says when such a wait will end, and its length is the point, so it is looked at often.
                wait.look_at =
                    cx.warm(&reads, Want::poll(Purpose::Denial, wait.since), lasted / 30).min(now + super::LOOK_GAP);
                return true;
            }
            wait.add_to(entries, now);
            cx.report(Report::HoldEnded { object: object.clone(), mode: Mode::Audit, reason, lasted });
            false
        });
    }
}
