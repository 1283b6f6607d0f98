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

mod end;
mod labels;
mod outlook;
mod wake;

use std::time::Duration;

use self::outlook::Outlook;
use super::context::{Context, NEVER};
use super::rejudge::AwaitedReadings;
use super::{ApiError, ApiReply, LOOK_GAP, ReviewId};
use crate::evidence::{Evidence, HoldRecord, Kind, Name, ObjectId, ReplicaSet, Time};
use crate::policy::{Change, Need, Verdict, Write};

/// A write that nobody asks for again within this is no longer wanted. Flagger asks once a minute.
const ABANDONED: Duration = Duration::from_secs(90);
/// Past this many reviews of one write in a second, the rest of that second's make no call to the API server. No
/// controller's backoff comes near it.
const REVIEWS_A_SECOND: u32 = 16;
/// For how long a hold that another replica has made is left to that one, while calls to ELBv2 are short.
const STANDBY: Duration = Duration::from_secs(120);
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
    /// Not a ReplicaSet. Its writer retries by itself, and the hold keeps its readings fresh. A StatefulSet's
    /// controller retries ever more rarely, so it is woken through its pod.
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
    /// A write has been admitted since the last denial. Only reports depend on it.
    admitted: bool,
    /// When it was last seen being denied.
    active_at: Time,
    /// When the present second of reviews began, and how many it has had.
    reviews: (Time, u32),
    /// Wake-ups lead to further denials while replicas disagree, so each waits longer than the one before.
    releases: u32,
    rest_until: Time,
    standby_until: Time,
    awaited: AwaitedReadings,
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
            admitted: false,
            active_at: since,
            reviews: (Time::default(), 0),
            releases: 0,
            rest_until: Time::default(),
            standby_until: Time::default(),
            awaited: AwaitedReadings::default(),
        }
    }

    /// Labels without a record that fits make a hold whose only step is to take them off.
    pub(super) fn found(id: &ObjectId, replica_set: &ReplicaSet, cx: &Context<'_>) -> Self {
        let from = replica_set.workload.replicas;
        let (to, since) = record_of(replica_set).map_or((from, cx.now), |record| (record.to, record.since));
        let change = Change::new(id.clone(), replica_set.workload.uid.clone(), Write::Scale { from, to });
        // One that is older than this process may be its predecessor's.
        let standby_until = if Some(since) > cx.cache.loaded_at { since + STANDBY } else { Time::default() };
        Self { standby_until, ..Self::new(change, since) }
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

    pub(super) fn is_active(&self) -> bool {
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
        match event {
            Event::Admitted { uid } => self.admitted |= *uid == self.change.uid,
            Event::Denied { .. } => self.admitted = false,
            Event::Replaced | Event::Replied { .. } | Event::Look => {}
        }
        let is_replaced = matches!(event, Event::Replaced);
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
            (state @ State::Retried { .. }, Event::Replied { result: Err(error), .. }) if !error.is_overtaken() => {
                cx.complain("cannot wake a StatefulSet's controller", &error);
                state
            }
            (state, Event::Admitted { .. } | Event::Replied { .. }) => state,
            (State::Retried { .. }, Event::Look) if !self.is_current(cx.evidence()) || self.is_abandoned(cx) => {
                State::Over
            }
            (State::Retried { denied }, Event::Look) => {
                let passes = self.rejudge(cx) == Outlook::Passes;
                if passes {
                    self.wake_stateful_set(cx);
                }
                State::Retried { denied: denied && !passes }
            }
            // Until then, it may be the cache that is behind.
            (State::Unlabelled { .. }, Event::Look) if !self.is_current(cx.evidence()) && self.is_abandoned(cx) => {
                State::Over
            }
            (State::Unlabelled { write_at }, Event::Look) if write_at <= cx.now => self.label(None, cx),
            (state @ State::Unlabelled { write_at }, Event::Look) => {
                if self.rejudge(cx) == Outlook::Passes && self.is_abandoned(cx) {
                    // Only the wake-up is still owed.
                    self.verdict = None;
                }
                self.due = self.due.min(write_at);
                state
            }
            (State::Held | State::Released, Event::Look) => self.follow_labels(cx),
            (state @ (State::Writing { .. } | State::CatchingUp { .. } | State::Over), Event::Look) => state,
        };
        if self.state == State::Over {
            self.report_end(is_replaced, cx);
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
                Write::DeletePod { .. } | Write::Evict => evidence.pod(id).is_some_and(|pod| !pod.terminating),
                _ => true,
            }
    }

    fn is_abandoned(&self, cx: &Context<'_>) -> bool {
        let backoff =
            if matches!(self.change.write, Write::DeletePod { .. }) { cx.policy.max_hold } else { Duration::ZERO };
        self.asked.is_none_or(|asked| cx.now >= asked + ABANDONED + backoff)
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
}
