//! The possible share of one backend in one rule: the most that it may be getting now or soon.
//!
//! ```text
//! declared ──replaced──▶ may still be written ──ruled out by a reading──▶ settling ──▶ gone
//!                                        live ──lower in a later reading──┘
//! ```

mod merge;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Share, Stamp, Time};

/// More revisions than this are folded into one unknown one, which errs on the safe side.
const MAX_REVISIONS: usize = 64;

/// Its fields are part of the stored history's format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    /// Absent where no route declares anything.
    declared: Option<Share>,
    /// Earlier declarations that the load balancer controller may still be writing, oldest first.
    replaced: Vec<Revision>,
    live: Option<Live>,
    /// The live share changed to one that no known revision asks for: the watch is behind the reading.
    unexplained: bool,
    settling: Vec<Settling>,
    /// Until when an unknown revision could have been written.
    unknown_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Revision {
    /// Absent for the unknown revision, which matches any reading.
    share: Option<Share>,
    /// When a write of it can no longer land.
    lapses: Time,
}

/// What the listeners show. They differ from each other while a write is under way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Live {
    pub least: Share,
    pub most: Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Settling {
    /// Absent where the guard does not know what came before its first reading.
    share: Option<Share>,
    /// When the settle time starts to run, stickiness included.
    from: Time,
}

/// What keeps a possible share above the declared one, from the furthest from clearing to the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lag {
    /// The load balancer has not followed the route.
    Live,
    /// An earlier revision may still be written, until this time.
    StaleWrite(Time),
    /// The guard did not see the route's latest edits, which may still be written until this time.
    Unseen(Time),
    /// The data plane may lag until this time.
    Settling(Time),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shares {
    pub declared: Share,
    pub live: Option<Share>,
    /// The most that there is some sign of.
    pub indicated: Share,
    /// The same, but everything where nothing rules that out.
    pub possible: Share,
    pub lag: Option<Lag>,
}

impl Timeline {
    pub fn declared(&self) -> Option<Share> {
        self.declared
    }

    pub fn live(&self) -> Option<Live> {
        self.live
    }

    /// The route now asks for `share`. A write of what it replaces may land for `window` longer; a timer-only
    /// router has no such window, and starts to settle at once.
    pub fn declare(&mut self, share: Share, at: Time, window: Option<Duration>) {
        if let Some(old) = self.declared.replace(share).filter(|old| *old != share) {
            self.retire(Some(old), at, window);
        }
    }

    /// The route had revisions that no watch saw, the last of them replaced at `at`.
    pub fn missed(&mut self, at: Time, window: Option<Duration>) {
        if let Some(old) = self.declared.take() {
            self.retire(Some(old), at, window);
        }
        self.retire(None, at, window);
        self.unknown_until = self.unknown_until.max(Some(at + window.unwrap_or_default()));
    }

    fn retire(&mut self, share: Option<Share>, at: Time, window: Option<Duration>) {
        let Some(window) = window else { return self.settle(share, at) };
        self.replaced.push(Revision { share, lapses: at + window });
        if self.replaced.len() > MAX_REVISIONS {
            self.replaced.remove(0);
            self.replaced[0].share = None;
            self.unknown_until = self.unknown_until.max(Some(self.replaced[0].lapses));
        }
    }

    /// The first reading of a group that was there before the guard looked: anything may have preceded it.
    pub fn doubt_the_past(&mut self, answered: Time, stickiness: Duration) {
        if self.replaced.iter().all(|revision| revision.share.is_some()) {
            self.settle(None, answered + stickiness);
        }
    }

    /// Sets what the next reading is compared with, for a rule that was first named after the last one.
    pub fn seed(&mut self, live: Live) {
        self.live.get_or_insert(live);
    }

    pub fn observe(&mut self, live: Live, stamp: Stamp, stickiness: Duration) {
        let previous = self.live.replace(live);
        let mut superseded = 0;
        // Only a change proves that a write landed. An unchanged reading may predate a write in flight.
        if self.unexplained || previous.is_some_and(|previous| previous != live) {
            let matches = |share: Option<Share>| share.is_none_or(|share| live == Live { least: share, most: share });
            let earliest = self.replaced.iter().position(|revision| matches(revision.share)).or_else(|| {
                self.declared.is_some_and(|declared| matches(Some(declared))).then_some(self.replaced.len())
            });
            self.unexplained = earliest.is_none() && self.declared.is_some();
            superseded = earliest.unwrap_or(0);
        }

        if let Some(previous) = previous.filter(|previous| previous.most > live.most) {
            self.settle(Some(previous.most), stamp.answered + stickiness);
        }
        for (at, revision) in std::mem::take(&mut self.replaced).into_iter().enumerate() {
            if at >= superseded && stamp.sent < revision.lapses {
                self.replaced.push(revision);
            } else if revision.share.is_some() {
                self.settle(revision.share, stamp.answered + stickiness);
            } else {
                // Cookies can last a week. Counting that from every restart could hold a rollout for good.
                self.settle(None, stamp.answered.max(revision.lapses.min(stamp.answered) + stickiness));
            }
        }
    }

    /// The target group has lost its targets for good. Whatever it may have had settles from `at`, cookies or not.
    pub(super) fn end(&mut self, at: Time) {
        let earlier = std::mem::take(&mut self.replaced).into_iter().map(|revision| revision.share);
        let present =
            [self.declared.as_mut().map(std::mem::take), self.live.as_mut().map(|it| std::mem::take(it).most)];
        earlier.chain(present.into_iter().flatten().map(Some)).for_each(|share| self.settle(share, at));
        self.settling.iter_mut().for_each(|settling| settling.from = settling.from.min(at));
        self.unknown_until = self.unknown_until.map(|until| until.min(at));
    }

    /// Drops what was only asked for, and keeps what readings have shown.
    pub(super) fn withdraw(&mut self) {
        (self.declared, self.unknown_until) = (self.declared.map(|_| Share::NONE), None);
        self.replaced.clear();
    }

    fn settle(&mut self, share: Option<Share>, from: Time) {
        let new = Settling { share, from };
        let covers = |a: &Settling, b: &Settling| {
            a.from >= b.from && a.share.is_some() == b.share.is_some() && a.share >= b.share
        };
        if share != Some(Share::NONE) && !self.settling.iter().any(|old| covers(old, &new)) {
            self.settling.retain(|old| !covers(&new, old));
            self.settling.push(new);
        }
    }

    /// `declared` is what the share is heading for, which for a rule that has gone is not its own.
    pub fn shares(&self, declared: Share, settle: Duration, now: Time) -> Shares {
        let live = self.live.map(|live| live.most);
        let settling = self.settling.iter().filter(|settling| now < settling.from + settle);
        let earlier = || self.replaced.iter().map(|old| old.share).chain(settling.clone().map(|old| old.share));

        let recently_unknown = self.unknown_until.is_some_and(|until| now < until + settle);
        let known = earlier().flatten().chain(live).fold(declared, Share::max);
        let indicated = if recently_unknown { Share::ALL } else { known };
        let possible = if earlier().any(|share| share.is_none()) { Share::ALL } else { indicated };

        let above = |share: Option<Share>| share.unwrap_or(Share::ALL) > declared;
        let stale = self.replaced.iter().filter(|old| above(old.share)).max_by_key(|old| old.lapses);
        let lag = if live.is_some_and(|live| live > declared) {
            Some(Lag::Live)
        } else if let Some(old) = stale {
            Some(if old.share.is_some() { Lag::StaleWrite(old.lapses) } else { Lag::Unseen(old.lapses) })
        } else {
            settling.filter(|old| above(old.share)).map(|old| old.from + settle).max().map(Lag::Settling)
        };
        Shares { declared, live, indicated, possible, lag }
    }

    /// Whether a further reading could lower the share, or show that the route was followed.
    pub fn awaits_reading(&self) -> bool {
        !self.replaced.is_empty() || self.disagrees()
    }

    pub fn disagrees(&self) -> bool {
        self.declared.zip(self.live).is_some_and(|(share, live)| live != Live { least: share, most: share })
    }

    pub(super) fn forget(&mut self, before: Time) {
        self.settling.retain(|settling| settling.from > before);
    }

    /// Whether nothing is left that could give it a share.
    pub(super) fn is_spent(&self) -> bool {
        self.replaced.is_empty()
            && self.settling.is_empty()
            && self.declared.is_none_or(Share::is_none)
            && self.live.is_none_or(|live| live.most.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Option<Duration> = Some(Duration::from_secs(600));
    const SETTLE: Duration = Duration::from_secs(60);

    struct Case(Timeline);

    impl Case {
        fn steady(percent: u64) -> Self {
            Self(Timeline::default()).declare(percent, 0).read(percent, 1)
        }

        fn declare(mut self, percent: u64, at: i64) -> Self {
            self.0.declare(Share::percent(percent), Time::from_secs(at), WINDOW);
            self
        }

        fn read(self, percent: u64, at: i64) -> Self {
            self.read_listeners(percent, percent, at, 0)
        }

        fn read_listeners(mut self, least: u64, most: u64, at: i64, sticky: u64) -> Self {
            let live = Live { least: Share::percent(least), most: Share::percent(most) };
            let stamp = Stamp { sent: Time::from_secs(at), answered: Time::from_secs(at + 1) };
            self.0.observe(live, stamp, Duration::from_secs(sticky));
            self
        }

        #[track_caller]
        fn expect(self, percent: u64, at: i64) -> Self {
            let shares = self.0.shares(self.0.declared.unwrap(), SETTLE, Time::from_secs(at));
            assert_eq!(shares.possible, Share::percent(percent));
            self
        }
    }

    #[test]
    fn settling_runs_from_the_answer_that_shows_the_share_gone() {
        Case::steady(50).declare(0, 10).read(50, 500).expect(50, 501).read(0, 502).expect(50, 562).expect(0, 563);
    }

    #[test]
    fn an_unchanged_reading_does_not_rule_out_a_write_in_flight() {
        let case = Case::steady(0).declare(100, 10).declare(0, 11).read(0, 12).expect(100, 300);
        case.read(100, 301).expect(100, 400).read(0, 401).expect(100, 461).expect(0, 462);
    }

    #[test]
    fn a_change_drops_only_what_precedes_its_earliest_match() {
        Case::steady(50).declare(0, 10).declare(100, 11).declare(0, 12).read(0, 13).expect(100, 300);
    }

    #[test]
    fn a_revision_lapses_at_a_reading_and_not_by_the_clock() {
        let case = Case::steady(0).declare(100, 10).declare(0, 11).read(0, 610).expect(100, 5000);
        case.read(0, 5000).expect(100, 5060).expect(0, 5061);
    }

    #[test]
    fn listeners_that_disagree_match_no_revision() {
        Case::steady(50).declare(0, 10).read_listeners(0, 50, 11, 0).expect(50, 500).read(0, 500).expect(0, 561);
    }

    #[test]
    fn a_reading_that_outruns_the_watch_still_counts() {
        Case::steady(50).read(0, 10).declare(0, 12).read(0, 13).expect(50, 73).expect(0, 74);
    }

    #[test]
    fn stickiness_lengthens_the_wait() {
        Case::steady(50).declare(0, 10).read_listeners(0, 0, 11, 300).expect(50, 371).expect(0, 372);
    }

    #[test]
    fn after_a_restart_nothing_is_ruled_out_until_the_window_has_passed() {
        let mut timeline = Timeline::default();
        timeline.missed(Time::from_secs(0), WINDOW);
        let case = Case(timeline).declare(0, 5).read(50, 6).read(0, 7).expect(100, 599);
        case.read(0, 600).expect(100, 660).expect(0, 661);
    }

    #[test]
    fn a_timer_only_share_settles_from_the_edit() {
        let mut timeline = Timeline::default();
        timeline.declare(Share::percent(25), Time::from_secs(0), None);
        timeline.declare(Share::NONE, Time::from_secs(10), None);
        Case(timeline).expect(25, 69).expect(0, 70);
    }
}
