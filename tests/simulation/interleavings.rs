//! Every interleaving of a few weight edits with everything that can go wrong around them, for the real `Timeline`
//! of one backend. Time moves in ticks, and states that are reached twice are searched once.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use kube_belay::evidence::{Live, Share, Stamp, Time, Timeline};

use crate::clock::secs;
use crate::rules::Rules;

const WEIGHTS: [u64; 3] = [0, 50, 100];
/// In ticks.
const WINDOW: u8 = 2;
const SETTLE: u8 = 1;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub edits: u8,
    pub restarts: u8,
    /// Edits and restarts fall in this many ticks, and the search goes on until the last could have run out.
    pub busy_ticks: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Edit(u64),
    WatchDelivers,
    ControllerReads,
    WriteLands,
    WriteFails,
    GuardReads,
    GuardRestarts,
    Tick,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    now: u8,
    edits: u8,
    restarts: u8,
    declared: u64,
    edited: u8,
    undelivered: VecDeque<u64>,
    /// The weight that the controller is writing, and the tick at which it must have landed or failed.
    writing: Option<(u64, u8)>,
    live: u64,
    /// The data plane may send requests until this tick.
    used_until: u8,
    timeline: Timeline,
    /// The guard has read the rules in this tick, and since the last edit that it knows of.
    fresh: bool,
    has_read: bool,
}

fn time(tick: u8) -> Time {
    Time::from_secs(tick.into())
}

fn share(percent: u64) -> Share {
    Share::percent(percent)
}

fn window(rules: Rules) -> Option<Duration> {
    Some(rules.timing().stale_write_window.min(secs(WINDOW.into())))
}

impl State {
    fn at_rest(weight: u64, rules: Rules) -> Self {
        let mut state = Self { declared: weight, live: weight, has_read: true, ..Self::default() };
        state.timeline.declare(share(weight), time(0), window(rules));
        state.timeline.seed(Live { least: share(weight), most: share(weight) });
        state
    }

    /// Whole states would take gigabytes to keep.
    fn fingerprint(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self)
    }

    fn tell(&mut self, declared: u64, rules: Rules) {
        let shown = if rules == Rules::LiveWeightOnly { self.live } else { declared };
        self.timeline.declare(share(shown), time(self.now), window(rules));
    }

    fn after(&self, step: Move, rules: Rules, bounds: Bounds) -> Option<Self> {
        let (mut next, now) = (self.clone(), time(self.now));
        let (busy, over) = (self.now < bounds.busy_ticks, self.now + 1 >= bounds.busy_ticks + WINDOW + SETTLE);
        match step {
            Move::Edit(weight) if busy && self.edits < bounds.edits && weight != self.declared => {
                (next.edits, next.declared, next.edited) = (self.edits + 1, weight, self.now);
                next.undelivered.push_back(weight);
            }
            Move::WatchDelivers => {
                let weight = next.undelivered.pop_front()?;
                next.tell(weight, rules);
                next.fresh = false;
            }
            Move::ControllerReads if self.writing.is_none() && self.declared != self.live => {
                next.writing = Some((self.declared, self.now + WINDOW));
            }
            Move::WriteLands => {
                next.live = next.writing.take()?.0;
                if self.live > 0 {
                    next.used_until = self.now + SETTLE;
                }
            }
            Move::WriteFails => drop(next.writing.take()?),
            Move::GuardReads => {
                if rules == Rules::LiveWeightOnly {
                    next.tell(self.live, rules);
                }
                if !self.has_read {
                    next.timeline.doubt_the_past(now, Duration::ZERO);
                }
                let live = Live { least: share(self.live), most: share(self.live) };
                next.timeline.observe(live, Stamp { sent: now, answered: now }, Duration::ZERO);
                (next.fresh, next.has_read) = (true, true);
            }
            Move::GuardRestarts if busy && self.restarts < bounds.restarts => {
                (next.restarts, next.fresh, next.has_read) = (self.restarts + 1, false, false);
                (next.timeline, next.undelivered) = Default::default();
                if rules != Rules::ForgetsAtRestart {
                    next.timeline.missed(time(self.edited), window(rules));
                }
                next.tell(self.declared, rules);
            }
            Move::Tick if !over && self.writing.is_none_or(|(_, due)| self.now + 1 < due) => {
                (next.now, next.fresh) = (self.now + 1, false);
            }
            _ => return None,
        }
        Some(next)
    }

    /// Whether the last pods could go: the route is confirmed, the reading is fresh, and no share is possible.
    fn lets_go(&self, rules: Rules) -> bool {
        let settle = rules.timing().settle_alb.min(secs(SETTLE.into()));
        let declared = self.timeline.declared().unwrap_or_default();
        self.fresh
            && self.undelivered.is_empty()
            && self.timeline.shares(declared, settle, time(self.now)).possible.is_none()
    }

    /// Whether requests come now, or will without a further edit.
    fn is_in_use(&self) -> bool {
        self.declared + self.live + self.writing.map_or(0, |(weight, _)| weight) > 0 || self.now < self.used_until
    }

    /// Whether the pods could go after a quiet spell, once the backend is idle and the controller has caught up.
    fn clears(&self, rules: Rules) -> bool {
        let unbounded = Bounds { edits: 0, restarts: 0, busy_ticks: 100 };
        let ticks = |count: u8| std::iter::repeat_n(Move::Tick, count.into()).chain([Move::GuardReads]);
        let quiet = ticks(WINDOW).chain(ticks(SETTLE));
        quiet.fold(self.clone(), |state, step| state.after(step, rules, unbounded).unwrap_or(state)).lets_go(rules)
    }
}

/// How many states were searched, and in how many the pods could go.
#[derive(Debug)]
pub struct Searched {
    pub states: usize,
    pub letting_go: usize,
}

/// The promise that is broken, the weight at the start, and the moves from there.
pub type Broken = (&'static str, u64, Vec<Move>);

pub fn search(rules: Rules, bounds: Bounds) -> Result<Searched, Broken> {
    use Move::*;
    let moves = [WatchDelivers, ControllerReads, WriteLands, WriteFails, GuardReads, GuardRestarts, Tick];
    let mut stack: Vec<_> = WEIGHTS.map(|weight| (State::at_rest(weight, rules), weight, Vec::new())).into();
    let (mut seen, mut letting_go) = (HashSet::new(), 0);
    while let Some((state, start, path)) = stack.pop() {
        let lets_go = state.lets_go(rules);
        if lets_go && state.is_in_use() {
            return Err(("safety", start, path));
        }
        if !state.is_in_use() && state.undelivered.is_empty() && !state.clears(rules) {
            return Err(("progress", start, path));
        }
        letting_go += usize::from(lets_go);
        for step in WEIGHTS.map(Edit).into_iter().chain(moves) {
            if let Some(next) = state.after(step, rules, bounds).filter(|next| seen.insert(next.fingerprint())) {
                stack.push((next, start, [&path[..], &[step]].concat()));
            }
        }
    }
    Ok(Searched { states: seen.len(), letting_go })
}
