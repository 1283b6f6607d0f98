//! What every step function is given: the evidence, the time, and the ways to ask for something.

use std::collections::VecDeque;
use std::time::Duration;

use super::catch::Probes;
use super::readings::Want;
use super::{ApiCall, ApiError, Effect, Readings, Report, ReviewId, Source, Status, Ticket, View};
use crate::evidence::{Evidence, ObjectId, PodUid, Read, Time};
use crate::policy::{Need, Policy};

/// When something is due that waits for an input, or for nothing.
pub(super) const NEVER: Time = Time(i64::MAX);

/// What is waiting for a call to the API server.
#[derive(Debug)]
pub(super) enum Asker {
    Review(ReviewId, Need),
    /// Only the hold's latest call counts. A review's denial may be waiting for it too.
    Hold {
        object: ObjectId,
        serial: u64,
        review: Option<ReviewId>,
    },
    /// By its Service.
    Bridge(ObjectId),
    Reservation,
    History,
    /// A review that catches pods, or tests whether it could.
    Catching(ReviewId),
    /// An owner's caught pods, with the one that the call releases.
    Catch {
        owner: ObjectId,
        pod: Option<(ObjectId, PodUid)>,
    },
}

#[derive(Default)]
pub(super) struct Outbox {
    effects: VecDeque<Effect>,
    serials: u64,
}

impl Outbox {
    pub(super) fn push(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub(super) fn pop(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub(super) fn has_facts(&self) -> bool {
        self.effects.iter().any(|effect| matches!(effect, Effect::Learn(_)))
    }

    /// A number that no other call has.
    pub(super) fn serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }
}

pub(super) struct Context<'a> {
    pub policy: &'a Policy,
    pub cache: &'a View<'a>,
    pub now: Time,
    pub readings: &'a mut Readings,
    pub probes: &'a mut Probes,
    pub outbox: &'a mut Outbox,
}

impl<'a> Context<'a> {
    pub(super) fn evidence(&self) -> &'a Evidence {
        self.cache.evidence
    }

    pub(super) fn call(&mut self, asker: Asker, call: ApiCall, by: Time) {
        self.outbox.push(Effect::Api { ticket: Ticket(asker), call, by });
    }

    pub(super) fn report(&mut self, report: Report) {
        self.outbox.push(Effect::Report(report));
    }

    pub(super) fn complain(&mut self, what: &'static str, error: &ApiError) {
        self.report(Report::Failed { what, error: error.clone() });
    }

    /// Asks for a reading sent no earlier than `since`. A group that no binding names cannot be read.
    pub(super) fn urge(&mut self, read: &Read, want: impl Into<Want>, since: Time) -> Status {
        let source = Source::of(read, self.evidence());
        source.map_or(Status::Failed, |source| self.readings.urge(read, &source, want, since, self.now))
    }

    /// Has each read again if its last attempt was `every` ago. Returns when to ask again: what is not kept warm cools.
    pub(super) fn warm<'r>(&mut self, reads: impl IntoIterator<Item = &'r Read>, want: Want, every: Duration) -> Time {
        let evidence = self.evidence();
        let sourced = reads.into_iter().filter_map(|read| Some((read, Source::of(read, evidence)?)));
        sourced.map(|(read, source)| self.readings.warm(read, &source, want, every, self.now)).fold(NEVER, Time::min)
    }

    /// When to look again at something of this age, in case the mere passing of time has changed its verdict.
    pub(super) fn in_a_while(&self, age: Duration) -> Time {
        self.now + (age / 30).clamp(Duration::from_secs(1), Duration::from_secs(5))
    }
}
