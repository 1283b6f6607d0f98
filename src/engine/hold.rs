//! A write that was denied. It is judged again until it would pass, and a ReplicaSet's controller is then woken,
//! because by then it has stopped retrying.
//!
//! ```text
//!                 ╭──failed──▶ Unlabelled
//!                 │  ╭───────────╯
//! a ReplicaSet ─▶ Writing ──▶ CatchingUp ──▶ Held ──would pass, or may be unwanted──▶ Writing
//!   is denied                      ╰───────▶ Released ──stored, or not asked for──▶ Writing ──▶ Over
//!
//! anything else is denied ──▶ Retried ──admitted, or not asked for──▶ Over
//! ```
//!
//! No wake-up is lost, whatever other replicas write and whenever this one dies, because of one rule: a ReplicaSet is
//! denied only once it has had the held label at some moment since the review began. Whoever takes the label off
//! after that changes the ReplicaSet, and until then every replica can see that it is held.

mod outlook;

use std::time::Duration;

use self::outlook::Outlook;
use super::context::{Asker, Context, NEVER};
use super::{ApiCall, ApiError, ApiReply, LOOK_GAP, Priority, Report, ReviewId};
use crate::evidence::{Evidence, HoldRecord, Kind, Mode, Name, ObjectId, Read, ReplicaSet, Time};
use crate::policy::{Change, Need, Verdict, Write};

/// A write that nobody asks for again within this is no longer wanted. Flagger asks once a minute.
const ABANDONED: Duration = Duration::from_secs(90);
/// A held ReplicaSet's controller is woken this often regardless, to learn whether it still wants the write.
const PROBE: Duration = Duration::from_secs(300);
/// Past this many reviews of one write in a second, the rest of that second's make no call to the API server. No
/// controller's backoff comes near it.
const REVIEWS_A_SECOND: u32 = 16;
const SECOND: Duration = Duration::from_secs(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for a write to show in the cache, and before a failed one is made again.
const PATIENCE: Duration = Duration::from_secs(2);

/// A write that is being denied.
#[derive(Clone, Debug)]
pub struct HoldStatus {
    pub change: Change,
    pub since: Time,
    /// The latest verdict. Absent until a hold that was found on a ReplicaSet has been judged here.
    pub verdict: Option<Verdict>,
    /// Whether it is being denied now, as opposed to released and not yet stored.
    pub active: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Not a ReplicaSet. Its writer retries by itself, and the hold only keeps its readings fresh.
    Retried {
        denied: bool,
    },
    /// It has been denied, and may lack the held label.
    Unlabelled {
        write_at: Time,
    },
    Writing {
        serial: u64,
        held: bool,
        review: Option<ReviewId>,
    },
    /// The next look must see that write, or it would make it again.
    CatchingUp {
        serial: u64,
        held: bool,
    },
    /// The cache shows the held label.
    Held,
    /// The cache shows the record alone: the controller has been woken.
    Released,
    Over,
}

pub(super) enum Event<'a> {
    Denied {
        change: &'a Change,
        verdict: &'a Verdict,
        review: ReviewId,
    },
    Admitted {
        uid: &'a Name,
    },
    /// Another write to the object has been denied.
    Replaced,
    Replied {
        serial: u64,
        result: Result<ApiReply, ApiError>,
    },
    /// The evidence has changed, or time has passed.
    Look,
}

pub(super) struct Hold {
    state: State,
    due: Time,
    change: Change,
    since: Time,
    verdict: Option<Verdict>,
    /// When this replica last denied it, if it has.
    asked: Option<Time>,
    /// When a review put the held label on, if no other has been denied since.
    labelled: Option<Time>,
    /// When it was last seen being denied.
    active_at: Time,
    /// When the present second of reviews began, and how many it has had.
    reviews: (Time, u32),
    /// Wake-ups lead to further denials while replicas disagree, so each waits longer than the one before.
    releases: u32,
    rest_until: Time,
    /// The readings that its next verdict waits for.
    awaited: Vec<Read>,
    /// Once one of them has come the rest are urgent, or in a long queue it would be stale before they came.
    priority: Priority,
}

/// A record is about the count that the ReplicaSet had when it was denied.
pub(super) fn record_of(replica_set: &ReplicaSet) -> Option<HoldRecord> {
    replica_set.hold.filter(|record| record.from == replica_set.workload.replicas)
}

impl Hold {
    pub(super) fn new(change: Change, since: Time) -> Self {
        Self {
            state: if change.object.kind == Kind::ReplicaSet {
                State::Released
            } else {
                State::Retried { denied: true }
            },
            due: NEVER,
            change,
            since,
            verdict: None,
            asked: None,
            labelled: None,
            active_at: since,
            reviews: (Time::default(), 0),
            releases: 0,
            rest_until: Time::default(),
            awaited: Vec::new(),
            priority: Priority::Held,
        }
    }

    /// Labels without a record that fits make a hold whose only step is to take them off.
    pub(super) fn found(id: &ObjectId, replica_set: &ReplicaSet, now: Time) -> Self {
        let from = replica_set.workload.replicas;
        let (to, since) = record_of(replica_set).map_or((from, now), |record| (record.to, record.since));
        Self::new(Change::new(id.clone(), replica_set.workload.uid.clone(), Write::Scale { from, to }), since)
    }

    pub(super) fn due(&self) -> Time {
        self.due
    }

    pub(super) fn since(&self) -> Time {
        self.since
    }

    pub(super) fn is_over(&self) -> bool {
        self.state == State::Over
    }

    pub(super) fn is_labelling_for(&self, id: ReviewId) -> bool {
        matches!(self.state, State::Writing { review, .. } if review == Some(id))
    }

    /// Whether a change is another try at what was denied.
    pub(super) fn is_about(&self, change: &Change) -> bool {
        self.change.uid == change.uid
            && match (&self.change.write, &change.write) {
                (Write::Scale { from, to }, Write::Scale { from: again, .. }) => from == again && from != to,
                _ => true,
            }
    }

    /// Counts a review.
    pub(super) fn is_asked_too_often(&mut self, now: Time) -> bool {
        let (began, count) = if now < self.reviews.0 + SECOND { self.reviews } else { (now, 0) };
        self.reviews = (began, count.saturating_add(1));
        count >= REVIEWS_A_SECOND
    }

    /// True at most once for each time that a review has put the label on.
    pub(super) fn was_just_labelled(&mut self, now: Time) -> bool {
        self.labelled.take().is_some_and(|at| now < at + WRITE_TIMEOUT)
    }

    fn is_active(&self) -> bool {
        match self.state {
            State::Retried { denied } => denied,
            State::Writing { held, .. } | State::CatchingUp { held, .. } => held,
            State::Unlabelled { .. } | State::Held => true,
            State::Released | State::Over => false,
        }
    }

    pub(super) fn status(&self) -> Option<HoldStatus> {
        (self.is_active() && self.verdict.is_some()).then(|| HoldStatus {
            change: self.change.clone(),
            since: self.since,
            verdict: self.verdict.clone(),
            active: true,
        })
    }

    pub(super) fn step(&mut self, event: Event<'_>, cx: &mut Context<'_>) {
        if self.is_active() {
            self.active_at = cx.now;
        }
        self.state = match (self.state, event) {
            (_, Event::Denied { change, verdict, review }) => self.deny(change, verdict, review, cx),
            (_, Event::Replaced) => State::Over,
            (State::Retried { .. }, Event::Admitted { uid }) if *uid == self.change.uid => State::Over,
            (State::Unlabelled { .. }, Event::Admitted { uid }) if *uid == self.change.uid => State::Released,
            (State::Writing { serial, held, .. }, Event::Replied { serial: of, result }) if serial == of => {
                self.written(held, result, cx)
            }
            (State::CatchingUp { serial, held }, Event::Replied { serial: of, .. }) if serial == of => {
                self.due = cx.now;
                if held { State::Held } else { State::Released }
            }
            (state, Event::Admitted { .. } | Event::Replied { .. }) => state,
            (State::Retried { .. }, Event::Look) if !self.is_current(cx.evidence()) || self.is_abandoned(cx.now) => {
                State::Over
            }
            (State::Retried { denied }, Event::Look) => {
                State::Retried { denied: self.rejudge(cx) != Outlook::Passes && denied }
            }
            // Until then, it may be the cache that is behind.
            (State::Unlabelled { .. }, Event::Look) if !self.is_current(cx.evidence()) && self.is_abandoned(cx.now) => {
                State::Over
            }
            (State::Unlabelled { write_at }, Event::Look) if write_at <= cx.now => self.label(None, cx),
            (state @ State::Unlabelled { write_at }, Event::Look) => {
                self.rejudge(cx);
                self.due = self.due.min(write_at);
                state
            }
            (State::Held | State::Released, Event::Look) => self.follow_labels(cx),
            (state @ (State::Writing { .. } | State::CatchingUp { .. } | State::Over), Event::Look) => state,
        };
        if let (State::Over, Some(verdict), Some(_)) = (self.state, &self.verdict, self.asked) {
            let (object, lasted) = (self.change.object.clone(), self.active_at.since(self.since));
            cx.report(Report::HoldEnded { object, mode: Mode::Enforce, reason: verdict.reason, lasted });
        }
    }

    fn replica_set<'a>(&self, evidence: &'a Evidence) -> Option<&'a ReplicaSet> {
        evidence.replica_set(&self.change.object).filter(|it| it.workload.uid == self.change.uid)
    }

    fn is_current(&self, evidence: &Evidence) -> bool {
        let id = &self.change.object;
        evidence.is_stored(id, &self.change.uid)
            && match self.change.write {
                Write::Scale { from, .. } => evidence.workload(id).is_some_and(|workload| workload.replicas == from),
                _ => true,
            }
    }

    fn is_abandoned(&self, now: Time) -> bool {
        self.asked.is_none_or(|asked| now >= asked + ABANDONED)
    }

    fn deny(&mut self, change: &Change, verdict: &Verdict, review: ReviewId, cx: &mut Context<'_>) -> State {
        (self.change, self.verdict, self.asked) = (change.clone(), Some(verdict.clone()), Some(cx.now));
        self.since = change.denied_since.unwrap_or(self.since);
        self.due = self.due.min(cx.now + LOOK_GAP);
        let confirmed = change.met.contains(&Need::Confirm(change.object.clone()));
        match self.state {
            State::Retried { .. } => State::Retried { denied: true },
            state @ State::Unlabelled { .. } if change.checked => state,
            _ if change.checked => State::Unlabelled { write_at: cx.now + SECOND },
            _ if confirmed && self.standing_record(cx.evidence()).is_some() => State::Held,
            _ => self.label(Some(review), cx),
        }
    }

    /// The record that the cache shows beside the held label, if it is of this very write.
    fn standing_record(&self, evidence: &Evidence) -> Option<HoldRecord> {
        let stored = self.replica_set(evidence).filter(|it| it.held).and_then(record_of)?;
        let new = self.record(evidence, stored.touched);
        ((stored.from, stored.to) == (new.from, new.to)).then_some(stored)
    }

    fn record(&self, evidence: &Evidence, touched: Time) -> HoldRecord {
        let replica_set = self.replica_set(evidence);
        let (from, to) = match self.change.write {
            Write::Scale { from, to } => (from, to),
            _ => (replica_set.map_or(0, |it| it.workload.replicas), 0),
        };
        let stored = replica_set.and_then(record_of).filter(|stored| stored.from == from);
        let owner = replica_set.and_then(|it| evidence.namespace(&self.change.object.namespace)?.owner_of(it));
        let owner_generation = owner.map_or(0, |owner| owner.workload.generation);
        HoldRecord { from, to, since: stored.map_or(self.since, |stored| stored.since), touched, owner_generation }
    }

    /// Puts the label on even if the write would pass by now. If it is on already, the same record changes nothing,
    /// and so wakes nobody.
    fn label(&mut self, review: Option<ReviewId>, cx: &mut Context<'_>) -> State {
        let standing = self.standing_record(cx.evidence());
        self.labelled = (review.is_some() && standing.is_none()).then_some(cx.now);
        let record = standing.unwrap_or_else(|| self.record(cx.evidence(), cx.now));
        self.write(true, Some(record), review, cx)
    }

    fn write(
        &mut self,
        held: bool,
        record: Option<HoldRecord>,
        review: Option<ReviewId>,
        cx: &mut Context<'_>,
    ) -> State {
        let (object, serial) = (self.change.object.clone(), cx.outbox.serial());
        let call = ApiCall::Label { object: object.clone(), uid: self.change.uid.clone(), held, record };
        cx.call(Asker::Hold { object, serial, review }, call, cx.now + WRITE_TIMEOUT);
        self.due = NEVER;
        State::Writing { serial, held, review }
    }

    fn written(&mut self, held: bool, result: Result<ApiReply, ApiError>, cx: &mut Context<'_>) -> State {
        let error = match result {
            Ok(reply) => {
                let version = if let ApiReply::Labelled { version } = reply { version } else { 0 };
                let (object, serial) = (self.change.object.clone(), cx.outbox.serial());
                let call = ApiCall::AwaitVersion { kind: Kind::ReplicaSet, version };
                cx.call(Asker::Hold { object, serial, review: None }, call, cx.now + PATIENCE);
                self.due = NEVER;
                return State::CatchingUp { serial, held };
            }
            Err(error) => error,
        };
        (self.due, self.rest_until, self.labelled) = (cx.now, cx.now + PATIENCE, None);
        if error.is_overtaken() {
            return State::Released;
        }
        cx.complain("cannot label a held ReplicaSet, so its controller may not be woken", &error);
        if held { State::Unlabelled { write_at: self.rest_until } } else { State::Released }
    }

    /// The labels are shared with other replicas, so what the cache shows of them counts for more than what was
    /// written here.
    fn follow_labels(&mut self, cx: &mut Context<'_>) -> State {
        let (evidence, now) = (cx.evidence(), cx.now);
        let Some(replica_set) = self.replica_set(evidence).filter(|it| it.held || it.hold.is_some()) else {
            return State::Over;
        };
        let shown = if replica_set.held { State::Held } else { State::Released };
        let (held, record) = match record_of(replica_set) {
            Some(_) if !self.is_current(evidence) => return State::Over,
            Some(stored) => {
                if let Write::Scale { to, .. } = &mut self.change.write {
                    *to = stored.to;
                }
                let (outlook, record) = (self.rejudge(cx), self.record(evidence, now));
                let expiry = stored.touched + if replica_set.held { PROBE } else { ABANDONED };
                let in_doubt = outlook == Outlook::Hardened || stored.owner_generation != record.owner_generation;
                if now < expiry && (!replica_set.held || (outlook == Outlook::Denied && !in_doubt)) {
                    self.due = self.due.min(expiry);
                    return shown;
                }
                if outlook == Outlook::Passes && replica_set.held && now >= self.rest_until {
                    cx.report(Report::Released { object: self.change.object.clone(), held_for: now.since(self.since) });
                    self.rest_until = now + LOOK_GAP * (1 << self.releases.min(6));
                    self.releases += 1;
                    return self.write(false, Some(record), None, cx);
                }
                (false, replica_set.held.then_some(record))
            }
            None => (false, None),
        };
        if now < self.rest_until {
            self.due = self.rest_until;
            return shown;
        }
        self.write(held, record, None, cx)
    }
}
