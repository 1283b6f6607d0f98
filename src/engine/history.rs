//! Keeps the stored route history in step with the evidence. It spares a replica that starts the wait for edits that
//! it did not see, and tells each replica what the others have read. Nothing else depends on it.
//!
//! ```text
//! Idle ──there is news, or something is held──▶ Reading ──▶ Merging ──news for the store──▶ Writing
//!   ▲                                              │           │                               │
//!   ╰──────────────────────────────────────────────┴───────────┴───────────────────────────────╯
//! ```

use std::sync::Arc;
use std::time::Duration;

use super::context::{Asker, Context, NEVER};
use super::readings::Limiter;
use super::{ApiCall, ApiError, ApiReply, Effect, Report};
use crate::evidence::{Aspect, Fact, History, Name, Read, Time};

/// A replica writes no more often than this, beyond a few at once.
const WRITES_A_SECOND: f64 = 12.0 / 60.0;
const WRITES_AT_ONCE: f64 = 3.0;
/// How soon news is looked for while something is held or caught, and otherwise.
const PROMPTLY: Duration = Duration::from_secs(1);
const LAZILY: Duration = Duration::from_secs(10);
/// How often the store is read while something is held or caught.
const READ_GAP: Duration = Duration::from_secs(4);
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
enum State {
    Idle,
    Reading,
    /// What was read is on its way into the evidence.
    Merging,
    Writing(Arc<History>),
}

enum Event {
    Replied(Result<ApiReply, ApiError>),
    Due,
}

pub(super) struct StoredHistory {
    state: State,
    /// As it was last read or written.
    stored: Arc<History>,
    due: Time,
    /// When it was last compared with the evidence, and last read.
    looked: Time,
    read: Option<Time>,
    rest_until: Time,
    /// How many holds and catches stood at the last look.
    waiting: usize,
    writes: Limiter,
    reported: Vec<Name>,
}

impl StoredHistory {
    pub(super) fn new(now: Time) -> Self {
        let (stored, looked, rest_until, reported) = Default::default();
        let writes = Limiter::new(WRITES_A_SECOND, WRITES_AT_ONCE, now);
        Self { state: State::Idle, stored, due: now, looked, read: None, rest_until, waiting: 0, writes, reported }
    }

    pub(super) fn due(&self) -> Time {
        match self.state {
            State::Idle => self.due.max(self.rest_until),
            State::Merging => Time::default(),
            State::Reading | State::Writing(_) => NEVER,
        }
    }

    /// An entry is taken only beside a reading of this replica's own, so each reading gives it another chance.
    pub(super) fn to_check_against(&self, reading: &Fact, now: Time) -> Option<Fact> {
        let (Fact::Rules { group, .. } | Fact::Targets { group, .. }) = reading else { return None };
        (!self.stored.is_empty()).then(|| Fact::History {
            stored: self.stored.clone(),
            group: Some(group.clone()),
            at: now,
        })
    }

    /// Returns whether the evidence is about to change.
    pub(super) fn replied(&mut self, result: Result<ApiReply, ApiError>, cx: &mut Context<'_>) -> bool {
        self.step(Event::Replied(result), cx);
        cx.outbox.has_facts()
    }

    /// `waiting` is how many holds and catches stand.
    pub(super) fn advance(&mut self, changed: bool, waiting: usize, cx: &mut Context<'_>) {
        let before = std::mem::replace(&mut self.waiting, waiting);
        if changed || waiting != before {
            self.due = self.due.min(self.looked + if waiting.max(before) > 0 { PROMPTLY } else { LAZILY });
        }
        if self.due() <= cx.now {
            self.step(Event::Due, cx);
        }
    }

    fn step(&mut self, event: Event, cx: &mut Context<'_>) {
        self.state = match (self.state.clone(), event) {
            (State::Idle, Event::Due) => self.look(cx),
            (State::Reading, Event::Replied(Ok(ApiReply::History(stored, trouble)))) => {
                trouble.into_iter().for_each(|cause| self.report(cause, cx));
                self.take(stored, cx);
                State::Merging
            }
            (State::Merging, Event::Due) => match self.news(cx) {
                Some(history) => {
                    self.writes.spend(1.0, cx.now);
                    cx.call(Asker::History, ApiCall::WriteHistory(history.clone()), cx.now + CALL_TIMEOUT);
                    State::Writing(history)
                }
                None => State::Idle,
            },
            (State::Writing(history), Event::Replied(Ok(_))) => {
                self.stored = history;
                State::Idle
            }
            (State::Reading | State::Writing(_), Event::Replied(result)) => {
                let error = result.err().filter(|error| error.code != Some(409));
                let lasts = error.as_ref().is_some_and(ApiError::is_lasting);
                (self.due, self.rest_until) = (cx.now, cx.now + if lasts { REST_AFTER_REFUSAL } else { PROMPTLY });
                error.into_iter().for_each(|error| self.report(error.message, cx));
                State::Idle
            }
            (state @ (State::Reading | State::Writing(_)), Event::Due) => state,
            (state @ (State::Idle | State::Merging), Event::Replied(_)) => state,
        };
    }

    fn look(&mut self, cx: &mut Context<'_>) -> State {
        let read_at = self.read.map_or(cx.now, |read| if self.waiting > 0 { read + READ_GAP } else { NEVER });
        (self.looked, self.due) = (cx.now, read_at);
        if cx.now < read_at && self.news(cx).is_none() {
            return State::Idle;
        }
        cx.call(Asker::History, ApiCall::ReadHistory, cx.now + CALL_TIMEOUT);
        State::Reading
    }

    fn take(&mut self, stored: Arc<History>, cx: &mut Context<'_>) {
        // Another replica has looked, so a reading that has long been queued may no longer be needed.
        for group in stored.read_later_than(&self.stored) {
            cx.readings.withdraw(&Read { group: group.clone(), what: Aspect::Rules }, cx.now - READ_GAP);
        }
        if !stored.is_empty() {
            cx.outbox.push(Effect::Learn(Fact::History { stored: stored.clone(), group: None, at: cx.now }));
        }
        (self.stored, self.read) = (stored, Some(cx.now));
        self.due = if self.waiting > 0 { cx.now + READ_GAP } else { NEVER };
    }

    /// What to store, if the evidence has something to add and may write now.
    fn news(&mut self, cx: &Context<'_>) -> Option<Arc<History>> {
        let history = cx.evidence().history_beyond(&self.stored, cx.now)?;
        let wait = self.writes.wait_for(1.0, cx.now);
        self.due = wait.map_or(self.due, |wait| self.due.min(cx.now + wait));
        wait.is_none().then(|| history.into())
    }

    fn report(&mut self, cause: Name, cx: &mut Context<'_>) {
        const MOST: usize = 16;
        if self.reported.len() < MOST && !self.reported.contains(&cause) {
            self.reported.push(cause.clone());
            cx.report(Report::HistoryTrouble(cause));
        }
    }
}
