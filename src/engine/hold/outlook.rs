//! Whether a write that was denied would pass now.

use super::Hold;
use crate::engine::context::{Context, NEVER};
use crate::engine::readings::{Purpose, Want};
use crate::engine::refresh::{could_clear, watch_denial};
use crate::engine::rejudge::Judged;
use crate::evidence::Time;
use crate::policy::{Action, Change, Verdict};

/// What judging it again has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outlook {
    Denied,
    /// A hold has become a refusal, which its controller should hear.
    Hardened,
    Passes,
}

impl Hold {
    /// Judges it as a dry run that nobody is waiting for, keeps its readings coming, and sets the next look.
    pub(super) fn rejudge(&mut self, cx: &mut Context<'_>) -> Outlook {
        let change = Change {
            denied_since: Some(self.since),
            // From now on the stored keys count: an override may have been put on the object since.
            settings: None,
            old_settings: None,
            met: Vec::new(),
            unreadable: Vec::new(),
            cannot_catch: cx.probes.failure_for(&self.change, cx.now),
            ..self.change.clone()
        };
        let (policy, now) = (cx.policy, cx.now);
        let is_anothers = self.asked.is_none() && now < self.standby_until;
        let poll = Want::poll(if is_anothers { Purpose::Standby } else { Purpose::Denial }, self.since);
        let was_hold = self.verdict.as_ref().is_some_and(|it| it.action == Action::Hold);
        let polled = self.verdict.as_ref().map(|it| could_clear(it, cx)).unwrap_or_default();
        let Judged { verdict, undecided, .. } = self.awaited.judge(change, (poll, &polled), cx);
        self.awaited.end_look(cx);

        let outlook = match verdict.action {
            // A scale-down need not wait for a reading to be caught.
            Action::Catch if !self.change.is_of_a_pod() => Outlook::Passes,
            _ if undecided => Outlook::Denied,
            _ if !verdict.is_denial() => Outlook::Passes,
            Action::Refuse if was_hold => Outlook::Hardened,
            _ => Outlook::Denied,
        };
        if verdict.is_denial() && (!undecided || self.verdict.is_none()) {
            self.verdict = Some(verdict);
        }

        let age = now.since(self.since);
        let standing = self.verdict.as_ref().filter(|_| outlook != Outlook::Passes);
        let ends = [standing.and_then(Verdict::expected_end), Some(self.since + policy.max_hold)];
        let next_reading = standing.map_or(NEVER, |verdict| watch_denial(verdict, poll, age, cx));
        self.due =
            ends.into_iter().flatten().filter(|end| now < *end).fold(cx.in_a_while(age), Time::min).min(next_reading);
        outlook
    }
}
