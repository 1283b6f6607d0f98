//! What strings the policy's answers together: reviews in flight, holds, bridges, catches, reservations, and the
//! choice of what to read next. It has no I/O, clock, lock or task, so the server and the simulation drive the same
//! code.
//!
//! ```text
//!            ┌─────────────────────────── Engine ───────────────────────────┐
//!  Input ──▶ │ review ──denied──▶ hold    bridge    catch    audit, refresh │ ──▶ Effect
//!            │   │ ╰──▶ reservation  │       │        │            │        │
//!            │   ╰───────────────────┴───┬───┴────────┴────────────╯        │
//!            │                        readings ◀──spares── history          │
//!            └──────────────────────────────────────────────────────────────┘
//! ```
//!
//! A driver hands it each [`Input`], carries out every [`Effect`], and hands it [`Input::Timeout`] when
//! [`Engine::poll_timeout`] says so. The evidence is lent with each input and not owned, so that
//! [`Settings::answer_from_cache`] can read it on other threads meanwhile.

mod audit;
mod bridge;
mod catch;
mod context;
mod effect;
mod evictions;
mod history;
mod hold;
mod holds;
mod input;
mod judging;
mod readings;
mod refresh;
mod rejudge;
mod reservation;
mod review;
mod round;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use self::audit::Audit;
pub use self::audit::AuditEntry;
use self::audit::WaitCause;
use self::bridge::Bridges;
pub use self::catch::CaughtStatus;
pub(crate) use self::catch::unreadable;
use self::catch::{Catches, Probes};
use self::context::{Asker, Context, NEVER, Outbox};
pub use self::effect::{Answer, ApiCall, Effect, Flip, Report, Ticket};
use self::history::StoredHistory;
pub use self::hold::HoldStatus;
use self::holds::Holds;
pub use self::input::{ApiError, ApiReply, Input, ReviewId, View};
pub use self::readings::{ElbCall, ElbError, ElbReply, JobId, Listener, Operation, Priority, Source, Status};
use self::readings::{Purpose, Want};
pub(crate) use self::readings::{Rates, Readings};
use self::refresh::Refresh;
use self::reservation::Reservations;
pub(crate) use self::reservation::with_reservation;
use self::review::Review;
use crate::evidence::{Evidence, Fact, Span, Time};
use crate::policy::Policy;

/// However fast the cluster changes, holds, bridges and readings are looked after no more often than this.
const LOOK_GAP: Duration = Duration::from_millis(250);
/// How often what can no longer matter is dropped, so that memory levels off.
const FORGET_GAP: Duration = Duration::from_secs(30);

/// What the operator has configured. Every other time is a constant of the engine.
#[derive(Clone, Debug)]
pub struct Settings {
    pub policy: Policy,
    /// ELBv2 calls a second.
    pub aws_rate: f64,
    pub aws_burst: u32,
}

impl Settings {
    /// The flags' defaults.
    pub const AWS_RATE: f64 = 1.0;
    pub const AWS_BURST: u32 = 10;
}

pub struct Engine {
    policy: Policy,
    reviews: BTreeMap<ReviewId, Review>,
    reservations: Reservations,
    holds: Holds,
    bridges: Bridges,
    catches: Catches,
    probes: Probes,
    history: StoredHistory,
    audit: Audit,
    refresh: Refresh,
    readings: Readings,
    outbox: Outbox,
    /// When the latest change of the evidence was taken into account, and when the next one will be.
    looked: Time,
    look_at: Time,
    forget_at: Time,
    /// Nothing is due before the cache has loaded, but reviews.
    loaded: bool,
}

impl Engine {
    pub fn new(settings: Settings, now: Time) -> Self {
        Self {
            policy: settings.policy,
            reviews: BTreeMap::new(),
            reservations: Reservations::default(),
            holds: Holds::default(),
            bridges: Bridges::default(),
            catches: Catches::default(),
            probes: Probes::default(),
            history: StoredHistory::new(now),
            audit: Audit::default(),
            refresh: Refresh::default(),
            readings: Readings::new(Rates { rate: settings.aws_rate, burst: settings.aws_burst }, now),
            outbox: Outbox::default(),
            looked: Time::default(),
            look_at: now,
            forget_at: now + FORGET_GAP,
            loaded: false,
        }
    }

    /// Takes in one input, and does what is due. The effects of the input before must have been polled.
    pub fn handle(&mut self, input: Input, cache: &View<'_>, now: Time) {
        self.take(input, cache, now);
        // What has just been learned is not in the evidence yet. Whatever waits for it is due at once.
        if !self.outbox.has_facts() {
            self.advance(cache, now);
        }
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.outbox.pop()
    }

    /// When [`Input::Timeout`] is next due. It may have passed already.
    pub fn poll_timeout(&self) -> Option<Time> {
        let mut due = self.reviews.values().map(Review::due).fold(self.reservations.due(), Time::min);
        due = due.min(self.readings.due());
        if self.loaded {
            let upkeep = [
                self.holds.due(),
                self.bridges.due(),
                self.catches.due(),
                self.history.due(),
                self.audit.due(),
                self.refresh.due(),
            ];
            due = upkeep.into_iter().fold(due.min(self.look_at).min(self.forget_at), Time::min);
        }
        (due < NEVER).then_some(due)
    }

    /// The writes that are being denied now.
    pub fn holds(&self) -> Vec<HoldStatus> {
        self.holds.active()
    }

    /// Every pod that is caught now, by whichever replica.
    pub fn caught(&self, evidence: &Evidence) -> Vec<CaughtStatus> {
        self.catches.status(&self.policy, evidence)
    }

    /// What this replica would have held, refused, bridged or kept since it started.
    pub fn audit_summary(&self, now: Time) -> Vec<AuditEntry> {
        self.audit.summary(now)
    }

    /// The latest of the waits that the audit summary adds up.
    pub(crate) fn audit_waits(&self, now: Time) -> Vec<(WaitCause, Span)> {
        self.audit.waits(now)
    }

    /// ELBv2 calls a second that the limiter allows now.
    pub fn aws_rate(&self) -> f64 {
        self.readings.rate()
    }

    fn take(&mut self, input: Input, cache: &View<'_>, now: Time) {
        let cx = &mut Context {
            policy: &self.policy,
            cache,
            now,
            readings: &mut self.readings,
            probes: &mut self.probes,
            outbox: &mut self.outbox,
        };
        let mut changed = false;
        match input {
            Input::Review { id, changes, timeout } => {
                self.reviews.extend(Review::new(id, changes, timeout, &mut self.holds, cx).map(|review| (id, review)));
            }
            Input::Admitted { object, uid } => self.holds.admitted(&object, &uid, cx),
            Input::CacheChanged => changed = true,
            Input::Draining(reads) => {
                cx.warm(&reads, Want::poll(Purpose::Drain, Time::default()), Duration::ZERO);
            }
            Input::Api { ticket: Ticket(asker), result } => match asker {
                Asker::Review(id, need) => {
                    self.reviews.get_mut(&id).into_iter().for_each(|review| review.replied(&need, &result, now));
                }
                Asker::Hold { object, serial, review } => {
                    review.and_then(|id| self.reviews.get_mut(&id)).into_iter().for_each(|it| it.labelled(now));
                    self.holds.replied(&object, serial, result, cx);
                }
                Asker::Bridge(service) => self.bridges.replied(&service, result, cx),
                Asker::Catching(id) => self.reviews.get_mut(&id).into_iter().for_each(|it| it.caught(&result, now)),
                Asker::Catch { owner, pod } => self.catches.replied(&owner, pod, result, cx),
                Asker::History => changed = self.history.replied(result, cx),
                Asker::Reservation => self.reservations.replied(result, cx),
            },
            Input::Elb { job, result } => {
                for fact in cx.readings.replied(job, result, now) {
                    let recalled = self.history.to_check_against(&fact, now);
                    [fact].into_iter().chain(recalled).for_each(|fact| cx.outbox.push(Effect::Learn(fact)));
                    changed = true;
                }
                self.reviews.values_mut().filter(|_| changed).for_each(|review| review.reading_ended(now));
            }
            Input::Timeout => {}
        }
        if changed {
            self.look_at = self.look_at.min(now.max(self.looked + LOOK_GAP));
        }
    }

    fn advance(&mut self, cache: &View<'_>, now: Time) {
        let cx = &mut Context {
            policy: &self.policy,
            cache,
            now,
            readings: &mut self.readings,
            probes: &mut self.probes,
            outbox: &mut self.outbox,
        };
        for (id, outcome) in self.reservations.advance(cx) {
            self.reviews.get_mut(&id).into_iter().for_each(|review| review.reserved(outcome.clone(), now));
        }
        self.reviews.retain(|_, review| {
            if review.due() <= now {
                review.step(&mut self.reservations, &mut self.holds, &mut self.audit, cx);
            }
            !review.is_answered()
        });

        // Acting on a cache that is half loaded would take down bridges that are needed.
        self.loaded = cache.loaded_at.is_some();
        if self.loaded {
            let changed = self.look_at <= now;
            if changed {
                (self.looked, self.look_at) = (now, NEVER);
            }
            self.holds.advance(changed, cx);
            self.bridges.advance(changed, cx);
            self.catches.advance(changed, cx);
            self.history.advance(changed, self.holds.len() + self.catches.len(), cx);
            self.audit.advance(changed, cx);
            self.refresh.advance(changed, cx);
            if self.forget_at <= now {
                self.forget_at = now + FORGET_GAP;
                cx.readings.forget_unbound(cache.evidence);
                self.audit.forget_gone(cache.evidence);
                cx.outbox.push(Effect::Learn(Fact::Tick(now)));
            }
        }
        while let Some((job, call)) = self.readings.poll_call(now) {
            self.outbox.push(Effect::Elb { job, call });
        }
    }
}
