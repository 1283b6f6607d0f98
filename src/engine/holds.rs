//! Every hold that this replica knows of: those that it made, and those that it found on ReplicaSets.

use std::collections::BTreeMap;

use super::context::{Context, NEVER};
use super::evictions::Evictions;
use super::hold::{Event, Hold, record_of};
use super::{ApiError, ApiReply, HoldStatus, ReviewId};
use crate::evidence::{Kind, Name, ObjectId, Time};
use crate::policy::{Change, Verdict, Write};

#[derive(Default)]
pub(super) struct Holds {
    all: BTreeMap<ObjectId, Hold>,
    pub evictions: Evictions,
}

impl Holds {
    pub(super) fn due(&self) -> Time {
        self.all.values().map(Hold::due).fold(NEVER, Time::min)
    }

    pub(super) fn len(&self) -> usize {
        self.all.values().filter(|hold| hold.is_active()).count()
    }

    pub(super) fn active(&self) -> Vec<HoldStatus> {
        self.all.values().filter_map(Hold::status).collect()
    }

    /// Tells a change whether it has been denied before, here or by another replica.
    pub(super) fn recall(&mut self, change: &mut Change, cx: &Context<'_>) {
        let stored = cx.evidence().replica_set(&change.object).filter(|_| change.object.kind == Kind::ReplicaSet);
        // In a cache that is behind, the record may be about the step before.
        let record = stored.and_then(record_of).filter(|record| match change.write {
            Write::Scale { from, .. } => from == record.from,
            _ => true,
        });
        let hold = self.all.get_mut(&change.object).filter(|hold| hold.is_about(change));
        let (evictions, own) = (self.evictions.denied_since(change, cx), hold.as_ref().map(|it| it.since()));
        change.denied_since = [record.map(|record| record.since), own, evictions].into_iter().flatten().min();
        change.cannot_catch = cx.probes.failure_for(change, cx.now);
        change.checked = hold.is_some_and(|hold| hold.is_asked_too_often(cx.now));
    }

    /// Whether this denial directly follows the one that put the held label on.
    pub(super) fn is_repeat(&mut self, change: &Change, now: Time) -> bool {
        self.all.get_mut(&change.object).is_some_and(|hold| hold.is_about(change) && hold.was_just_labelled(now))
    }

    /// Returns whether the review has to wait for the ReplicaSet's label.
    pub(super) fn denied(
        &mut self,
        change: &Change,
        verdict: &Verdict,
        review: ReviewId,
        cx: &mut Context<'_>,
    ) -> bool {
        if self.all.get(&change.object).is_some_and(|hold| !hold.is_about(change)) {
            self.step(&change.object, Event::Replaced, cx);
        }
        let new = || Hold::new(change.clone(), change.denied_since.unwrap_or(cx.now));
        let hold = self.all.entry(change.object.clone()).or_insert_with(new);
        hold.step(Event::Denied { change, verdict, review }, cx);
        hold.is_labelling_for(review)
    }

    pub(super) fn admitted(&mut self, object: &ObjectId, uid: &Name, cx: &mut Context<'_>) {
        self.step(object, Event::Admitted { uid }, cx);
    }

    pub(super) fn replied(
        &mut self,
        object: &ObjectId,
        serial: u64,
        result: Result<ApiReply, ApiError>,
        cx: &mut Context<'_>,
    ) {
        self.step(object, Event::Replied { serial, result }, cx);
    }

    fn step(&mut self, object: &ObjectId, event: Event<'_>, cx: &mut Context<'_>) {
        let Some(hold) = self.all.get_mut(object) else { return };
        hold.step(event, cx);
        if hold.is_over() {
            self.all.remove(object);
        }
    }

    /// Looks at those that are due, and at all if the evidence has `changed`.
    pub(super) fn advance(&mut self, changed: bool, cx: &mut Context<'_>) {
        let mut ended = false;
        self.all.retain(|_, hold| {
            if changed || hold.due() <= cx.now {
                hold.step(Event::Look, cx);
            }
            ended |= hold.is_over();
            !hold.is_over()
        });
        if !changed && !ended {
            return;
        }
        self.evictions.forget(cx);
        // Other replicas and earlier processes leave their holds on the ReplicaSets.
        for (id, replica_set) in cx.evidence().held() {
            if !self.all.contains_key(id) {
                let mut hold = Hold::found(id, replica_set, cx);
                hold.step(Event::Look, cx);
                self.all.insert(id.clone(), hold);
            }
        }
    }
}
