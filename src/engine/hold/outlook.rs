//! Whether a write that was denied would pass now.

use super::Hold;
use crate::engine::context::{Context, NEVER};
use crate::engine::judging::{Judging, Progress, judge};
use crate::engine::refresh::watch_denial;
use crate::engine::{Priority, Status};
use crate::evidence::Time;
use crate::policy::{Action, Change, Need, Verdict, Waiver};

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
        let mut judging = Judging::new(Change {
            denied_since: Some(self.since),
            dry_run: true,
            checked: true,
            // From now on the stored keys count: an override may have been put on the object since.
            settings: None,
            old_settings: None,
            met: Vec::new(),
            unreadable: Vec::new(),
            ..self.change.clone()
        });
        let (policy, cache, now) = (cx.policy, cx.cache, cx.now);
        let verdict = judging.run(policy, cache, now, |need, _| match need {
            Need::Read { read, since } => match cx.urge(read, self.priority, *since) {
                Status::Done => Progress::Met,
                Status::Pending => Progress::Pending,
                Status::Retrying | Status::Failed => Progress::Unreadable,
            },
            _ => Progress::Met,
        });
        self.now_awaits(judging.pending());
        // While a reading is on its way, only the lapse of a hold or an override is news.
        let waiting = verdict.is_none();
        let verdict = verdict.unwrap_or_else(|| judge(policy, &judging.change, cache, now).into_verdict());
        let undecided = waiting && verdict.waiver.is_none_or(|waiver| waiver == Waiver::OnUnknown);

        let was_hold = self.verdict.as_ref().is_some_and(|it| it.action == Action::Hold);
        let outlook = match verdict.action {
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
        let next_reading = standing.map_or(NEVER, |verdict| watch_denial(verdict, age, cx));
        self.due =
            ends.into_iter().flatten().filter(|end| now < *end).fold(cx.in_a_while(age), Time::min).min(next_reading);
        outlook
    }

    fn now_awaits(&mut self, needs: &[Need]) {
        let reads = needs.iter().filter_map(|need| if let Need::Read { read, .. } = need { Some(read) } else { None });
        let reads: Vec<_> = reads.cloned().collect();
        if reads.is_empty() {
            self.priority = Priority::Held;
        } else if self.awaited.iter().any(|read| !reads.contains(read)) {
            self.priority = Priority::Urgent;
        }
        self.awaited = reads;
    }
}
