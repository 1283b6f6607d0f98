//! Two scale-downs that each rely on the other's pods must not both pass. Each is judged again with what the Lease
//! lists, and is then added to it only if nobody has written in between. A replica makes one reservation at a time,
//! so that it never races itself.
//!
//! ```text
//! Idle ──▶ Reading ──▶ Judging ──still needed──▶ Writing ──▶ Done ──▶ Idle
//!             ▲           ╰──no longer──────────────┼─────────▲
//!             ╰──────────────conflict───────────────╯
//! ```

use std::collections::VecDeque;
use std::time::Duration;

use super::context::{Asker, Context, NEVER};
use super::judging::{Progress, judge};
use super::{ApiCall, ApiError, ApiReply, Effect, ReviewId};
use crate::evidence::{Fact, Reservation, Time};
use crate::policy::{Change, Need, Step};

/// How long an admitted decrease counts without being seen stored.
const LIFETIME: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) struct Request {
    pub review: ReviewId,
    pub change: Change,
    pub replicas: u32,
    /// When the review stops waiting.
    pub by: Time,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Idle,
    Reading(Request),
    /// What the Lease lists is on its way into the evidence.
    Judging(Request, Result<Vec<Reservation>, ApiError>),
    Writing(Request, Reservation),
    /// Its review is told once the reservation is in the evidence.
    Done(ReviewId, Progress),
}

enum Event {
    Replied(Result<ApiReply, ApiError>),
    /// Everything that was learned is in the evidence.
    Due,
}

#[derive(Default)]
pub(super) struct Reservations {
    state: State,
    queue: VecDeque<Request>,
    /// The reviews that have yet to be told.
    ended: Vec<(ReviewId, Progress)>,
}

impl Reservations {
    pub(super) fn ask(&mut self, request: Request, cx: &mut Context<'_>) {
        self.queue.push_back(request);
        if matches!(self.state, State::Idle) {
            self.step(Event::Due, cx);
        }
    }

    pub(super) fn replied(&mut self, result: Result<ApiReply, ApiError>, cx: &mut Context<'_>) {
        self.step(Event::Replied(result), cx);
    }

    /// Returns the requests that have ended.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) -> Vec<(ReviewId, Progress)> {
        while self.due() < NEVER && !cx.outbox.has_facts() {
            self.step(Event::Due, cx);
        }
        std::mem::take(&mut self.ended)
    }

    pub(super) fn due(&self) -> Time {
        match self.state {
            State::Judging(..) | State::Done(..) => Time::default(),
            State::Idle if !self.queue.is_empty() => Time::default(),
            State::Idle | State::Reading(_) | State::Writing(..) => NEVER,
        }
    }

    fn step(&mut self, event: Event, cx: &mut Context<'_>) {
        self.state = match (std::mem::take(&mut self.state), event) {
            (State::Idle, Event::Due) => self.queue.pop_front().map_or(State::Idle, |request| read(request, cx)),
            (State::Reading(request), Event::Replied(result)) => {
                let listed = result.map(|reply| match reply {
                    ApiReply::Lease(listed) => listed.into_iter().filter(|it| cx.now < it.until).collect(),
                    _ => Vec::new(),
                });
                listed.iter().flatten().for_each(|it| cx.outbox.push(Effect::Learn(Fact::Reserved(it.clone()))));
                State::Judging(request, listed)
            }
            (State::Judging(request, listed), Event::Due) => match (still_needed(&request, cx), listed) {
                (None, _) => State::Done(request.review, Progress::Overtaken),
                (Some(reservation), Err(error)) => written(request, reservation, Err(error), cx),
                (Some(reservation), Ok(listed)) => {
                    let call = ApiCall::WriteLease(with_reservation(listed, reservation.clone()));
                    cx.call(Asker::Reservation, call, request.by);
                    State::Writing(request, reservation)
                }
            },
            (State::Writing(request, reservation), Event::Replied(result)) => written(request, reservation, result, cx),
            (State::Done(review, progress), Event::Due) => {
                self.ended.push((review, progress));
                State::Idle
            }
            (state @ (State::Reading(_) | State::Writing(..)), Event::Due) => state,
            (state @ (State::Idle | State::Judging(..) | State::Done(..)), Event::Replied(_)) => state,
        };
    }
}

fn read(request: Request, cx: &mut Context<'_>) -> State {
    if request.by <= cx.now {
        return State::Done(request.review, Progress::Failed(ApiError::timed_out()));
    }
    cx.call(Asker::Reservation, ApiCall::ReadLease, request.by);
    State::Reading(request)
}

/// The reservation, if it is still all that stands between the write and its verdict.
fn still_needed(request: &Request, cx: &Context<'_>) -> Option<Reservation> {
    let Request { change, replicas, .. } = request;
    let Step::Ask { needs, .. } = judge(cx.policy, change, cx.cache, cx.now) else { return None };
    let (uid, generation) = match cx.evidence().pod(&change.object).filter(|_| change.is_of_a_pod()) {
        Some(pod) => (pod.uid.to_string().into(), 0),
        None => (change.uid.clone(), cx.evidence().workload(&change.object)?.generation),
    };
    let reservation = Reservation { uid, generation, replicas: *replicas, until: cx.now + LIFETIME };
    (needs == [Need::Reserve { replicas: *replicas }]).then_some(reservation)
}

fn written(
    request: Request,
    reservation: Reservation,
    result: Result<ApiReply, ApiError>,
    cx: &mut Context<'_>,
) -> State {
    match result {
        Ok(_) => {}
        Err(ApiError { code: Some(409), .. }) => return read(request, cx),
        // Waiting cures neither a missing permission or namespace nor an admission policy, and would wedge every rolling update.
        // Within this replica the reservation still holds.
        Err(error) if error.is_lasting() => {
            cx.complain("cannot write the Lease, so other replicas do not see reservations", &error);
        }
        Err(error) => return State::Done(request.review, Progress::Failed(error)),
    }
    cx.outbox.push(Effect::Learn(Fact::Reserved(reservation)));
    State::Done(request.review, Progress::Met)
}

/// A workload's earlier reservation stays only if it goes further.
pub(crate) fn with_reservation(mut listed: Vec<Reservation>, new: Reservation) -> Vec<Reservation> {
    listed.retain(|it| it.uid != new.uid || it.replicas < new.replicas);
    listed.push(new);
    listed
}
