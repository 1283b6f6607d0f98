//! Writes that were denied. Each is judged again until it would pass, and a ReplicaSet's controller is then
//! woken, because by then it has stopped retrying.
//!
//! ```text
//! denied ──▶ held label + record ──would pass, or may be unwanted──▶ record only ──stored or dropped──▶ nothing
//!                     ▲───────────────────────denied again───────────────╯
//! ```

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Guard, TICK};
use crate::clock::now;
use crate::cluster::hold;
use crate::elb::Priority;
use crate::evidence::{Evidence, HoldRecord, Kind, Mode, Name, ObjectId, Read, ReplicaSet, Time};
use crate::policy::{Action, Change, Verdict, Waiver, Write, brief};

/// A write that nobody asks for again within this is no longer wanted. Flagger asks once a minute.
const ABANDONED: Duration = Duration::from_secs(90);
/// A held ReplicaSet's controller is woken this often regardless, to learn whether it still wants the write.
const PROBE: Duration = Duration::from_secs(300);
/// After this many denials in a row, the cache is checked against the API server only once a second.
const CHECKED_DENIALS: u32 = 8;

#[derive(Clone, Debug)]
pub struct Hold {
    pub change: Change,
    pub since: Time,
    /// The latest verdict. Absent until a hold that was found on a ReplicaSet has been judged here.
    pub verdict: Option<Verdict>,
    /// Whether it is being denied now, as opposed to released and not yet stored.
    pub active: bool,
    /// The last time that it was.
    active_at: Time,
    asked: Time,
    denials: u32,
    checked: Time,
    /// It was denied after the labels were last written.
    unrecorded: bool,
    /// Wake-ups that led to another denial, as happens while replicas disagree.
    releases: u32,
    retry_at: Time,
    /// The readings that its next verdict waits for.
    awaited: Vec<Read>,
    /// Once one of them has come the rest are urgent, or in a long queue it would be stale before they came.
    priority: Priority,
}

impl Hold {
    fn new(change: Change, since: Time) -> Self {
        let never = Time::default();
        let (denials, releases) = (0, 0);
        Self {
            change,
            since,
            verdict: None,
            active: true,
            active_at: since,
            asked: never,
            denials,
            checked: never,
            unrecorded: false,
            releases,
            retry_at: never,
            awaited: Vec::new(),
            priority: Priority::Held,
        }
    }

    fn now_awaits(&mut self, reads: Vec<Read>) {
        if reads.is_empty() {
            self.priority = Priority::Held;
        } else if self.awaited.iter().any(|read| !reads.contains(read)) {
            self.priority = Priority::Urgent;
        }
        self.awaited = reads;
    }

    /// A hold on a ReplicaSet is about the count that it had when it was denied.
    fn is_current(&self, evidence: &Evidence) -> bool {
        let (id, uid) = (&self.change.object, &self.change.uid);
        evidence.is_stored(id, uid)
            && match self.change.write {
                Write::Scale { from, .. } => evidence.workload(id).is_some_and(|workload| workload.replicas == from),
                _ => true,
            }
    }
}

#[derive(Default)]
pub(super) struct Holds(Mutex<HashMap<ObjectId, Hold, foldhash::fast::RandomState>>);

fn record_of(replica_set: &ReplicaSet) -> Option<HoldRecord> {
    replica_set.hold.filter(|record| record.from == replica_set.workload.replicas)
}

impl Holds {
    /// Tells a change whether it has been denied before, here or by another replica.
    pub fn recall(&self, change: &mut Change, evidence: &Evidence) {
        let stored = evidence.replica_set(&change.object).filter(|_| change.object.kind == Kind::ReplicaSet);
        change.denied_since = stored.and_then(record_of).map(|record| record.since);
        if let Some(hold) = self.0.lock().get_mut(&change.object).filter(|hold| hold.is_current(evidence)) {
            let now = now();
            change.denied_since = Some(change.denied_since.map_or(hold.since, |since| since.min(hold.since)));
            change.checked = hold.denials >= CHECKED_DENIALS && now < hold.checked + Duration::from_secs(1);
            if !change.checked {
                hold.checked = now;
            }
        }
    }

    /// Notes the verdict on a write. It is absent for an allow, and for an object that is not stored.
    pub fn record(&self, change: Change, verdict: Option<&Verdict>, now: Time) {
        let Some(verdict) = verdict.filter(|verdict| verdict.is_denial()) else {
            if change.denied_since.is_some() {
                let mut holds = self.0.lock();
                let same = holds.get_mut(&change.object).filter(|hold| hold.change.uid == change.uid);
                same.into_iter().for_each(|hold| (hold.active, hold.asked) = (false, Time::default()));
            }
            return;
        };
        let mut holds = self.0.lock();
        let since = change.denied_since.unwrap_or(now);
        let earlier = holds.remove(&change.object).filter(|_| change.denied_since.is_some());
        let mut hold = match earlier {
            Some(earlier) => Hold { change, since, ..earlier },
            None => Hold::new(change, since),
        };
        (hold.verdict, hold.active, hold.asked, hold.unrecorded) = (Some(verdict.clone()), true, now, true);
        hold.denials = hold.denials.saturating_add(1);
        holds.insert(hold.change.object.clone(), hold);
    }
}

/// What a ReplicaSet's labels should become.
struct Relabel {
    id: ObjectId,
    uid: Name,
    held: bool,
    record: Option<HoldRecord>,
}

impl Guard {
    /// The writes that are being denied now.
    pub fn holds(&self) -> Vec<Hold> {
        let holds = self.holds.0.lock();
        let mut active: Vec<_> = holds.values().filter(|hold| hold.active && hold.verdict.is_some()).cloned().collect();
        active.sort_by(|a, b| a.change.object.cmp(&b.change.object));
        active
    }

    pub(super) async fn keep_up_holds(&self) {
        loop {
            let mut relabels = self.take_stock();
            let asked = |hold: &Hold| (Change { denied_since: Some(hold.since), ..hold.change.clone() }, hold.priority);
            let changes: Vec<_> = self.holds.0.lock().values().map(asked).collect();
            for (change, priority) in changes {
                relabels.extend(self.review_hold(change, priority));
            }
            futures::stream::iter(relabels).for_each_concurrent(8, |relabel| self.relabel(relabel)).await;
            sleep(TICK).await;
        }
    }

    /// Drops the holds that are over, and takes up those that other replicas or an earlier process recorded.
    fn take_stock(&self) -> Vec<Relabel> {
        let (evidence, now) = (self.cache.evidence(), now());
        let mut holds = self.holds.0.lock();
        holds.retain(|id, hold| {
            if hold.active {
                hold.active_at = now;
            }
            let recorded = id.kind == Kind::ReplicaSet && evidence.replica_set(id).and_then(record_of).is_some();
            let keep = hold.is_current(&evidence) && (recorded || now < hold.asked + ABANDONED);
            if let Some(verdict) = hold.verdict.as_ref().filter(|_| !keep && hold.denials > 0) {
                self.metrics.hold_ended(Mode::Enforce, verdict.reason, hold.active_at.since(hold.since));
            }
            keep
        });
        let mut stale = Vec::new();
        for (id, replica_set) in evidence.held() {
            let uid = replica_set.workload.uid.clone();
            match record_of(replica_set) {
                Some(HoldRecord { from, to, since, .. }) => {
                    let change = || Change::new(id.clone(), uid, Write::Scale { from, to });
                    let hold = holds.entry(id.clone()).or_insert_with(|| Hold::new(change(), since));
                    if !hold.unrecorded {
                        hold.change.write = Write::Scale { from, to };
                    }
                }
                None if holds.contains_key(id) => {}
                None => stale.push(Relabel { id: id.clone(), uid, held: false, record: None }),
            }
        }
        stale
    }

    fn review_hold(&self, mut change: Change, priority: Priority) -> Option<Relabel> {
        // From now on the stored keys count: an override may have been put on the object since.
        (change.settings, change.old_settings) = (None, None);
        let (verdict, pending) = self.rejudge(&change, priority);
        let (evidence, now, id) = (self.cache.evidence(), now(), &change.object);
        let mut holds = self.holds.0.lock();
        let hold = holds.get_mut(id)?;
        // While a reading is on its way, only the lapse of a hold or an override is news.
        let undecided = !pending.is_empty() && verdict.waiver.is_none_or(|waiver| waiver == Waiver::OnUnknown);
        hold.now_awaits(pending);
        let denied = undecided || verdict.is_denial();
        let hardened = !undecided
            && verdict.action == Action::Refuse
            && hold.verdict.as_ref().is_some_and(|it| it.action == Action::Hold);
        if verdict.is_denial() && (!undecided || hold.verdict.is_none()) {
            hold.verdict = Some(verdict);
        }
        if let Some(verdict) = hold.verdict.as_ref().filter(|_| denied) {
            self.watch_denial(verdict, now.since(hold.since), &evidence);
        }
        let Some(replica_set) = evidence.replica_set(id).filter(|_| id.kind == Kind::ReplicaSet) else {
            hold.active &= denied;
            return None;
        };

        let stored = record_of(replica_set);
        hold.active = denied && (replica_set.held || hold.unrecorded);
        let owner = evidence.namespace(&id.namespace)?.owner_of(replica_set);
        let record = HoldRecord {
            from: replica_set.workload.replicas,
            to: if let Write::Scale { to, .. } = change.write { to } else { 0 },
            since: stored.map_or(hold.since, |stored| stored.since),
            touched: now,
            owner_generation: owner.map_or(0, |owner| owner.workload.generation),
        };
        if now < hold.retry_at {
            return None;
        }
        let unrecorded = std::mem::take(&mut hold.unrecorded);
        let (held, record) = match stored {
            // Written even if it would pass by now: that may have been the controller's last try.
            None => (denied, Some(record)),
            Some(stored) if unrecorded && (!replica_set.held || stored.to != record.to) => (denied, Some(record)),
            Some(stored) if replica_set.held => {
                let in_doubt =
                    hardened || stored.owner_generation != record.owner_generation || now > stored.touched + PROBE;
                if denied && !in_doubt {
                    return None;
                }
                if !denied {
                    tracing::info!(object = %id, held_for = brief(now.since(hold.since)), "released");
                    hold.retry_at = now + TICK * (1 << hold.releases.min(6));
                    hold.releases += 1;
                }
                (false, Some(record))
            }
            Some(stored) if now > stored.touched + ABANDONED => (false, None),
            Some(_) => return None,
        };
        if record.is_none() {
            hold.asked = Time::default();
        }
        (stored.is_some() || unrecorded).then(|| Relabel { id: id.clone(), uid: change.uid.clone(), held, record })
    }

    async fn relabel(&self, Relabel { id, uid, held, record }: Relabel) {
        match hold::label(&self.api, &id, &uid, held, record).await {
            // The next round must see this write, or it would make it again.
            Ok(version) => drop(timeout(Duration::from_secs(2), self.cache.reach(Kind::ReplicaSet, version)).await),
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            Err(error) => {
                self.reporter.complain("cannot label a held ReplicaSet, so its controller may not be woken", &error);
                if let Some(hold) = self.holds.0.lock().get_mut(&id) {
                    // Kept alive, since the controller may never ask again.
                    (hold.unrecorded, hold.asked, hold.retry_at) =
                        (record.is_some(), now(), now() + Duration::from_secs(2));
                }
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
