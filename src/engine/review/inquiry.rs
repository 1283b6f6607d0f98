//! How a review meets the needs of its changes, in the time that it has.

use std::time::Duration;

use super::Deadlines;
use crate::engine::context::{Asker, Context, NEVER};
use crate::engine::holds::Holds;
use crate::engine::judging::{Judging, Progress, judge};
use crate::engine::reservation::{Request, Reservations};
use crate::engine::{Answer, ApiCall, ApiError, Flip, Priority, ReviewId, Status};
use crate::evidence::{Name, Read, Time};
use crate::policy::{Action, Change, Need, Verdict, Waiver, Write};

/// How long a write waits for a reading whose last attempt failed.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(750);

/// The changes of a write, judged one after another.
pub(super) struct Inquiry {
    pub current: Judging,
    /// A flip comes first in a write and is judged last, so that a write that is denied gets no bridge.
    remaining: Vec<Change>,
    worst: Option<Answer>,
    dry_run: bool,
    /// The needs of the current change that wait for the API server, or for a reading that failed before.
    pub asked: Vec<(Need, Progress)>,
    retrying_until: Option<Time>,
}

impl Inquiry {
    pub(super) fn new(change: Change, remaining: Vec<Change>) -> Box<Self> {
        let (dry_run, current) = (change.dry_run, Judging::new(change));
        Box::new(Self { current, remaining, worst: None, dry_run, asked: Vec::new(), retrying_until: None })
    }

    /// The answer, or when to go on at the latest.
    pub(super) fn run(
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
                Need::Confirm(_) | Need::ConfirmBridge(_) => ApiCall::to_check(need),
                Need::Bridge { pods } => match flip(change, pods, cx) {
                    Some(flip) => Some(match cx.policy.follows(change, cx.evidence(), cx.now) {
                        Some(follows) => ApiCall::BuildFollowingBridge(Box::new(flip), follows),
                        None => ApiCall::BuildBridge(Box::new(flip)),
                    }),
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
        && (verdict.action >= Action::Catch || matches!(verdict.waiver, Some(Waiver::MaxHold(_))))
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
