//! Judging a change that no review is waiting for, as holds and caught pods do again and again.

use super::context::Context;
use super::judging::{Judging, Progress, judge};
use super::readings::Want;
use super::round::Round;
use super::{Priority, Status};
use crate::evidence::Read;
use crate::policy::{Change, Need, Verdict, Waiver};

pub(super) struct Judged {
    pub verdict: Verdict,
    /// The verdict may change with a reading that is on its way.
    pub undecided: bool,
    /// The checks of the cache that were taken as made.
    pub unchecked: Vec<Need>,
}

/// The readings that the next verdicts wait for.
pub(super) struct AwaitedReadings {
    before: Vec<Read>,
    now: Vec<Read>,
    /// Once one of them has come the rest are urgent, or in a long queue it would be stale before they came.
    priority: Priority,
    round: Round,
}

impl Default for AwaitedReadings {
    fn default() -> Self {
        Self { before: Vec::new(), now: Vec::new(), priority: Priority::Held, round: Round::default() }
    }
}

impl AwaitedReadings {
    /// Judges it as a dry run, and asks for the readings that it lacks. `end_look` must follow the last of one look.
    /// The readings that are being `polled` anyway keep their place as polls.
    pub(super) fn judge(&mut self, change: Change, (poll, polled): (Want, &[Read]), cx: &mut Context<'_>) -> Judged {
        let mut judging = Judging::new(Change { dry_run: true, checked: true, ..change });
        let (policy, cache, now) = (cx.policy, cx.cache, cx.now);
        let is_polled = |read: &Read| poll.is_standby() || (self.priority == Priority::Held && polled.contains(read));
        let want = |read: &Read| if is_polled(read) { poll } else { self.priority.into() };
        let verdict = judging.run(policy, cache, now, |need, _| match need {
            Need::Read { read, since } => match cx.urge(read, want(read), *since) {
                Status::Done => Progress::Met,
                Status::Pending => Progress::Pending,
                Status::Retrying | Status::Failed => Progress::Unreadable,
            },
            _ => Progress::Met,
        });
        for need in judging.pending() {
            if let Need::Read { read, .. } = need
                && !self.now.contains(read)
            {
                self.now.push(read.clone());
            }
        }
        // While a reading is on its way, only the lapse of a hold or an override is news.
        let waiting = verdict.is_none();
        let verdict = verdict.unwrap_or_else(|| judge(policy, &judging.change, cache, now).into_verdict());
        let undecided = waiting && verdict.waiver.is_none_or(|waiver| waiver == Waiver::OnUnknown);
        let mut unchecked = judging.change.met;
        unchecked.retain(|need| matches!(need, Need::Confirm(_) | Need::ConfirmBridge(_)));
        Judged { verdict, undecided, unchecked }
    }

    pub(super) fn end_look(&mut self, cx: &mut Context<'_>) {
        self.round.go_on(&self.now, cx);
        if self.now.is_empty() {
            self.priority = Priority::Held;
        } else if self.before.iter().any(|read| !self.now.contains(read)) {
            self.priority = Priority::Urgent;
        }
        self.before = std::mem::take(&mut self.now);
    }
}
