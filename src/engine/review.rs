//! A write that is waiting for its answer.
//!
//! ```text
//! Judging ──a ReplicaSet is denied──▶ Labelling ──stored, failed or out of time──▶ Answered
//!  │  ▲ ╰──────────────────────────────anything else─────────────────────────────────▲
//!  ╰──╯ the write's next change
//! ```

use std::time::Duration;

use super::audit::{Audit, workload_of};
use super::context::{Asker, Context, NEVER};
use super::holds::Holds;
use super::judging::{Judging, Progress, judge};
use super::reservation::{Request, Reservations};
use super::{Answer, ApiCall, ApiError, ApiReply, Effect, Flip, Priority, ReviewId, Status};
use crate::evidence::{Mode, Name, Read, Time};
use crate::policy::{Action, Change, Need, Verdict, Waiver, Write};

/// A controller's worker is tied up for as long as its write waits.
const LONGEST_READ: Duration = Duration::from_secs(5);
/// How long a write waits for a reading whose last attempt failed.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(750);

pub(super) struct Review {
    id: ReviewId,
    deadlines: Deadlines,
    due: Time,
    state: State,
}

/// Each leaves time for the next, and the last for the answer's way back.
#[derive(Clone, Copy)]
struct Deadlines {
    readings: Time,
    needs: Time,
    label: Time,
}

enum State {
    Judging(Box<Inquiry>),
    /// Its controller may never ask again, so the denial waits until the label that will wake it is stored.
    Labelling(Box<Answer>),
    Answered,
}

/// The changes of a write, judged one after another.
struct Inquiry {
    current: Judging,
    /// A flip comes first in a write and is judged last, so that a write that is denied gets no bridge.
    remaining: Vec<Change>,
    worst: Option<Answer>,
    dry_run: bool,
    /// The needs of the current change that wait for the API server, or for a reading that failed before.
    asked: Vec<(Need, Progress)>,
    retrying_until: Option<Time>,
}

impl Review {
    /// Absent if there are no changes.
    pub(super) fn new(
        id: ReviewId,
        mut changes: Vec<Change>,
        timeout: Duration,
        holds: &mut Holds,
        cx: &Context<'_>,
    ) -> Option<Self> {
        let mut change = changes.pop()?;
        holds.recall(&mut change, cx);
        let deadlines = Deadlines {
            readings: cx.now + timeout.mul_f64(0.6).min(LONGEST_READ),
            needs: cx.now + timeout.mul_f64(0.8),
            label: cx.now + timeout.mul_f64(0.9),
        };
        let inquiry = Inquiry {
            dry_run: change.dry_run,
            current: Judging::new(change),
            remaining: changes,
            worst: None,
            asked: Vec::new(),
            retrying_until: None,
        };
        Some(Self { id, deadlines, due: cx.now, state: State::Judging(Box::new(inquiry)) })
    }

    pub(super) fn due(&self) -> Time {
        self.due
    }

    pub(super) fn is_answered(&self) -> bool {
        matches!(self.state, State::Answered)
    }

    pub(super) fn replied(&mut self, need: &Need, result: &Result<ApiReply, ApiError>, now: Time) {
        let progress = match result {
            Ok(_) => Progress::Met,
            // Another replica has taken the standing bridge down, or added to it.
            Err(error) if error.is_overtaken() && matches!(need, Need::Bridge { .. }) => Progress::Overtaken,
            Err(error) => Progress::Failed(error.clone()),
        };
        self.note(|asked| asked == need, progress, now);
    }

    pub(super) fn reserved(&mut self, progress: Progress, now: Time) {
        self.note(|asked| matches!(asked, Need::Reserve { .. }), progress, now);
    }

    fn note(&mut self, which: impl Fn(&Need) -> bool, progress: Progress, now: Time) {
        if let State::Judging(inquiry) = &mut self.state
            && let Some((_, known)) = inquiry.asked.iter_mut().find(|(need, _)| which(need))
        {
            (*known, self.due) = (progress, now);
        }
    }

    pub(super) fn reading_ended(&mut self, now: Time) {
        let is_read = |need: &Need| matches!(need, Need::Read { .. });
        if matches!(&self.state, State::Judging(inquiry) if inquiry.current.pending().iter().any(is_read)) {
            self.due = now;
        }
    }

    /// The label has been stored, or could not be.
    pub(super) fn labelled(&mut self, now: Time) {
        self.due = now;
    }

    pub(super) fn step(
        &mut self,
        reservations: &mut Reservations,
        holds: &mut Holds,
        audit: &mut Audit,
        cx: &mut Context<'_>,
    ) {
        (self.state, self.due) = match std::mem::replace(&mut self.state, State::Answered) {
            State::Judging(mut inquiry) => match inquiry.run(self.id, self.deadlines, reservations, holds, cx) {
                Err(due) => (State::Judging(inquiry), due),
                Ok(mut answer) => {
                    if self.follow_up(&mut answer, holds, audit, cx) {
                        (State::Labelling(Box::new(answer)), self.deadlines.label)
                    } else {
                        self.answer(Box::new(answer), cx)
                    }
                }
            },
            State::Labelling(answer) => self.answer(answer, cx),
            State::Answered => (State::Answered, NEVER),
        };
    }

    fn answer(&self, answer: Box<Answer>, cx: &mut Context<'_>) -> (State, Time) {
        cx.outbox.push(Effect::Answer { review: self.id, answer });
        (State::Answered, NEVER)
    }

    /// Starts what outlives the review. Returns whether the answer has to wait for a label.
    fn follow_up(&self, answer: &mut Answer, holds: &mut Holds, audit: &mut Audit, cx: &mut Context<'_>) -> bool {
        let Answer { change, verdict, repeat } = answer;
        // Whatever the mutating webhook lets by unchanged is validated next.
        let is_final = !change.mutating || (verdict.action != Action::Allow && verdict.mode == Mode::Enforce);
        // Anyone can send a review, so one of an object that is not stored leaves nothing behind.
        let workload = workload_of(&change.object, &change.uid, cx.evidence());
        let Some((workload, _)) = workload.filter(|_| is_final && !change.dry_run) else { return false };
        if verdict.mode == Mode::Audit && verdict.action > Action::Warn {
            audit.record(&workload, change, verdict, cx.now);
        }
        if !verdict.is_denial() {
            holds.admitted(&change.object, &change.uid, cx);
            return false;
        }
        *repeat = holds.is_repeat(change, cx.now);
        holds.denied(change, verdict, self.id, cx)
    }
}

impl Inquiry {
    /// The answer, or when to go on at the latest.
    fn run(
        &mut self,
        id: ReviewId,
        deadlines: Deadlines,
        reservations: &mut Reservations,
        holds: &mut Holds,
        cx: &mut Context<'_>,
    ) -> Result<Answer, Time> {
        loop {
            let verdict = self.judge_current(id, deadlines, reservations, cx)?;
            if let Some(error) = self.current.failure.take() {
                cx.complain("cannot check a write against the API server", &error);
            }
            let change = Change { dry_run: self.dry_run, ..self.current.change.clone() };
            let worst = match self.worst.take() {
                Some(worst) if worst.verdict.rank() >= verdict.rank() => worst,
                _ => Answer { change, verdict, repeat: false },
            };
            let Some(mut next) = self.remaining.pop() else { return Ok(worst) };
            next.dry_run |= worst.verdict.is_denial();
            holds.recall(&mut next, cx);
            (self.current, self.worst, self.retrying_until) = (Judging::new(next), Some(worst), None);
        }
    }

    fn judge_current(
        &mut self,
        id: ReviewId,
        deadlines: Deadlines,
        reservations: &mut Reservations,
        cx: &mut Context<'_>,
    ) -> Result<Verdict, Time> {
        let Self { current, asked, retrying_until, .. } = self;
        let verdict = current.run(cx.policy, cx.cache, cx.now, |need, change| {
            let call = match need {
                Need::Read { read, since } => {
                    return await_reading(read, *since, change, deadlines, retrying_until, cx);
                }
                _ if let Some(at) = asked.iter().position(|(asked, _)| asked == need) => {
                    return match asked[at].1 {
                        Progress::Pending if cx.now < deadlines.needs => Progress::Pending,
                        Progress::Pending => Progress::Failed(ApiError::timed_out()),
                        _ => asked.swap_remove(at).1,
                    };
                }
                _ if cx.now >= deadlines.needs => return Progress::Failed(ApiError::timed_out()),
                Need::Confirm(object) => Some(ApiCall::Confirm(object.clone())),
                Need::ConfirmBridge(service) => Some(ApiCall::ConfirmBridge(service.clone())),
                Need::Bridge { pods } => match flip(change, pods, cx) {
                    Some(flip) => Some(ApiCall::BuildBridge(Box::new(flip))),
                    None => return Progress::Overtaken,
                },
                Need::Reserve { replicas } => {
                    let (change, replicas) = (change.clone(), *replicas);
                    reservations.ask(Request { review: id, change, replicas, by: deadlines.needs }, cx);
                    None
                }
            };
            call.into_iter().for_each(|call| cx.call(Asker::Review(id, need.clone()), call, deadlines.needs));
            asked.push((need.clone(), Progress::Pending));
            Progress::Pending
        });
        verdict.ok_or_else(|| {
            let limits = [retrying_until.unwrap_or(NEVER), deadlines.readings, deadlines.needs];
            limits.into_iter().filter(|limit| cx.now < *limit).min().unwrap_or(cx.now)
        })
    }
}

/// A reading that does not come in time is still taken, for the writer's next try.
fn await_reading(
    read: &Read,
    since: Time,
    change: &Change,
    deadlines: Deadlines,
    retrying_until: &mut Option<Time>,
    cx: &mut Context<'_>,
) -> Progress {
    match cx.urge(read, Priority::Urgent, since) {
        Status::Done => Progress::Met,
        Status::Failed => Progress::Unreadable,
        Status::Retrying => {
            let until = *retrying_until.get_or_insert(deadlines.readings.min(cx.now + PATIENCE_AFTER_FAILURE));
            if cx.now < until { Progress::Pending } else { Progress::Unreadable }
        }
        Status::Pending if cx.now < deadlines.readings => Progress::Pending,
        // The guard's own queue says nothing about AWS, so it is no ground for judging on readiness.
        Status::Pending if waits_for_readings(change, cx) => Progress::Late,
        Status::Pending => Progress::Unreadable,
    }
}

/// A flip that lacks a reading is bridged, which is safe whatever the reading would have shown. A write whose denial
/// would be waived has nothing to wait for either, but one that has run out of `--max-hold` is owed its warning.
fn waits_for_readings(change: &Change, cx: &Context<'_>) -> bool {
    let verdict = judge(cx.policy, change, cx.cache, cx.now).into_verdict();
    !matches!(change.write, Write::Selector { .. })
        && (verdict.action.denies() || matches!(verdict.waiver, Some(Waiver::MaxHold(_))))
}

fn flip(change: &Change, pods: &[Name], cx: &Context<'_>) -> Option<Flip> {
    let (evidence, id) = (cx.evidence(), &change.object);
    let (namespace, Write::Selector { new, .. }) = (evidence.namespace(&id.namespace)?, &change.write) else {
        return None;
    };
    Some(Flip {
        id: id.clone(),
        service: evidence.service(id)?.clone(),
        selector: new.clone(),
        ports: change.ports.clone(),
        pods: pods.iter().filter_map(|name| namespace.pod(name)).cloned().collect(),
        at: cx.now,
    })
}
