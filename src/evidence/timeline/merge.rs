//! Two processes' timelines of one share, for the same revision of its route. Each is a bound that holds, so a process
//! may go on from the other's where that says more.

use std::time::Duration;

use super::Timeline;
use crate::evidence::{Share, Stamp, Time};

impl Timeline {
    /// Until when revisions that no watch saw can keep its share up, or settle from.
    pub(in crate::evidence) fn doubt(&self) -> Option<Time> {
        let unseen = self.replaced.iter().filter(|it| it.share.is_none()).map(|it| it.lapses);
        let settling = self.settling.iter().filter(|it| it.share.is_none()).map(|it| it.from);
        unseen.chain(settling).chain(self.unknown_until).max()
    }

    /// How many earlier revisions may still be written.
    pub(in crate::evidence) fn in_flight(&self) -> usize {
        self.replaced.len()
    }

    /// The most that it is known to have had, or to be able to get, after this time.
    pub(in crate::evidence) fn most_since(&self, since: Time) -> Share {
        let settling = self.settling.iter().filter(|it| it.from > since).map(|it| it.share);
        let all = self.replaced.iter().map(|it| it.share).chain(settling).chain([self.live.map(|it| it.most)]);
        all.flatten().max().unwrap_or_default()
    }

    /// The most that it has been seen to lose after this time.
    pub(in crate::evidence) fn lost_since(&self, since: Time) -> Share {
        self.settling.iter().filter(|it| it.from > since).filter_map(|it| it.share).max().unwrap_or_default()
    }

    /// Whether no write can land after the first time, and nothing starts to settle after the second.
    pub(in crate::evidence) fn ends_by(&self, lapses: Time, settles: Time) -> bool {
        self.replaced.iter().map(|it| it.lapses).chain(self.unknown_until).all(|at| at <= lapses)
            && self.settling.iter().all(|it| it.from <= settles)
    }

    /// Whether it accounts for a reading that shows this share.
    fn explains(&self, share: Share) -> bool {
        let present = self.live.into_iter().flat_map(|it| [it.least, it.most]).chain(self.declared);
        present.chain(self.settling.iter().filter_map(|it| it.share)).any(|it| it == share)
            || self.replaced.iter().any(|it| it.share.is_none_or(|it| it == share))
    }

    /// `theirs`, with what this one has seen for itself. Absent if their latest readings do not bear each other out.
    pub(in crate::evidence) fn going_on_from(
        &self,
        theirs: &Self,
        [read_here, read_there]: [Stamp; 2],
        stickiness: Duration,
    ) -> Option<Self> {
        let (mut merged, live) = (theirs.clone(), self.live.unwrap_or_default());
        if read_here.sent >= read_there.answered {
            let gone_since = self.settling.iter().filter(|it| it.from > read_there.answered).filter_map(|it| it.share);
            let mut seen_since = gone_since.chain([live.least, live.most]);
            seen_since.all(|share| theirs.explains(share)).then(|| merged.observe(live, read_here, stickiness))?;
        } else if read_there.sent < read_here.answered && theirs.live.unwrap_or_default() != live {
            return None;
        }
        // They may have missed a share that came and went, or one that was live at the last reading here.
        let since_then = Some(live.most).filter(|most| *most > theirs.most_since(read_here.sent));
        let since_then = since_then.filter(|_| read_there.sent >= read_here.answered);
        let seen = self.settling.iter().filter(|it| it.share.is_some()).map(|it| (it.share, it.from));
        let unexplained = since_then.map(|most| (Some(most), read_there.answered + stickiness));
        seen.chain(unexplained).for_each(|(share, from)| merged.settle(share, from));
        Some(merged)
    }

    /// Another process has seen every revision that there was.
    pub(in crate::evidence) fn end_doubt(&mut self) {
        self.replaced.retain(|it| it.share.is_some());
        self.settling.retain(|it| it.share.is_some());
        self.unknown_until = None;
    }
}
