//! One history: a clock, the events that are due, and the two promises that are checked as it runs.
//!
//! ```text
//! flow ─write─▶ guard ─admits─▶ cluster ─▶ load balancer controller ─▶ ELBv2 ─▶ data plane
//!                 ▲◀────watches────┘                                     │
//!                 └──────────────────────────readings────────────────────┘
//! ```

use std::collections::BTreeMap;
use std::time::Duration;

use kube_belay::evidence::{Fact, Kind, Read, Router, Time};
use kube_belay::policy::{Action, Reason, Verdict};

use crate::balancer::Balancer;
use crate::choices::{Choices, Site};
use crate::cluster::{Cluster, Neighbour, SERVICES, Shape, Weights, Write};
use crate::guard::{Guard, Rules};
use crate::objects::percent;

pub const START: Time = Time::from_secs(1_800_000_000);
/// How long after the last fault a write may still be held: the stale-write window, the longest settle time,
/// and time for the writer to ask again after each.
const PATIENCE: Duration = secs(600 + 180 + 2 * 150 + 20);

pub const fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

/// Adds a line to the trace, and costs nothing where none is kept.
macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        if $world.trace.is_some() {
            let line = format!("{:8.1}s  {}", $world.now.since($crate::world::START).as_secs_f64(), format_args!($($text)*));
            $world.trace.iter_mut().for_each(|trace| trace.push(line.clone()));
        }
    };
}
pub(crate) use note;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Requests went to a backend that had no pod to serve them.
    Emptied,
    /// A ReplicaSet's last pods went while a Service that no longer selects them still sent them requests.
    CutOff,
    /// A controller's write was still denied long after the last fault.
    Wedged,
    /// A bridge still stood long after the last write and the last fault.
    BridgeLeft,
    /// The policy asked for things that it had been given.
    EndlessAsking,
}

pub type Outcome<T = ()> = Result<T, Failure>;

pub enum Event {
    PodsStart(Vec<usize>),
    RuleLands { listener: usize, weights: Weights },
    RuleWriteEnds,
    TargetsLand { service: usize, pods: Vec<usize> },
    TargetsPass { service: usize, pods: Vec<usize>, registered: Time },
    ShiftEnds { service: usize, pod: usize },
    WatchCatchesUp(Kind),
    Poll,
    ReadArrives { read: Read, sent: Time, return_trip: Duration },
    ReadAnswered { read: Read, sent: Time, facts: Vec<Fact> },
    BridgeUpkeep,
}

/// What happened, so that a run can show that it was not vacuous.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub histories: u64,
    pub admitted: u64,
    /// Writes that were denied at least once, by the first reason given.
    pub denied: BTreeMap<Reason, u64>,
    pub bridges: u64,
    pub restarts: u64,
    /// Histories that lost requests where the rules make no promise.
    pub excused: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.histories += other.histories;
        self.admitted += other.admitted;
        other.denied.iter().for_each(|(reason, count)| *self.denied.entry(*reason).or_default() += count);
        self.bridges += other.bridges;
        self.restarts += other.restarts;
        self.excused += other.excused;
    }
}

pub struct World {
    pub now: Time,
    pub choices: Choices,
    pub cluster: Cluster,
    pub balancer: Balancer,
    pub guard: Guard,
    pub tally: Tally,
    pub trace: Option<Vec<String>>,
    /// When the last fault so far ends.
    calm_from: Time,
    /// Services that the rules make no promise for at present: a write was let through with a warning or on readiness
    /// alone, or a stale deregistration has landed that a restart hid from the guard.
    pub excused: [bool; 2],
    events: BTreeMap<(Time, u32), Event>,
    scheduled: u32,
}

impl World {
    pub fn new(shape: Shape, rules: Rules, mut choices: Choices, traced: bool) -> Self {
        let router = choices.pick(Site::Router, &[Router::Alb, Router::Nlb, Router::TimerOnly]);
        let replicas = choices.pick(Site::Replicas, &[2, 1, 3]);
        let neighbour = choices.pick(Site::Neighbour, &[Neighbour::None, Neighbour::Workers, Neighbour::SecondIngress]);
        let cluster = Cluster::new(shape, router, replicas, neighbour);
        let mut world = Self {
            now: START,
            choices,
            balancer: Balancer::new(&cluster),
            cluster,
            guard: Guard::new(rules),
            tally: Tally { histories: 1, ..Tally::default() },
            trace: traced.then(Vec::new),
            calm_from: START,
            excused: [false; 2],
            events: BTreeMap::new(),
            scheduled: 0,
        };
        note!(world, "{router:?}; {replicas} pods of v0 get all traffic through main; neighbour: {neighbour:?}");
        world.start_guard();
        world
    }

    pub fn schedule(&mut self, after: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + after, self.scheduled), event);
    }

    /// Something is at fault for this long.
    pub fn disturb(&mut self, duration: Duration) {
        self.calm_from = self.calm_from.max(self.now + duration);
    }

    /// Picks how long something takes.
    pub fn delay(&mut self, site: Site, options: &[Duration]) -> Duration {
        let delay = self.choices.pick(site, options);
        self.disturb(delay);
        delay
    }

    /// No two things happen at the same instant.
    pub fn advance(&mut self, to: Time) {
        self.now = to.max(self.now + Duration::from_micros(1));
    }

    /// Runs the next event if it is due by `limit`, and otherwise lets the time pass.
    pub fn step(&mut self, limit: Time) -> Outcome<bool> {
        let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= limit) else {
            self.advance(limit);
            return Ok(false);
        };
        let ((at, _), event) = entry.remove_entry();
        self.advance(at);
        match event {
            Event::PodsStart(pods) => self.start_pods(&pods),
            Event::RuleLands { listener, weights } => self.land_rule(listener, weights),
            Event::RuleWriteEnds => self.end_rule_write(),
            Event::TargetsLand { service, pods } => self.land_targets(service, &pods),
            Event::TargetsPass { service, pods, registered } => self.pass_targets(service, &pods, registered),
            Event::ShiftEnds { service, pod } => self.end_shift(service, pod),
            Event::WatchCatchesUp(kind) => self.catch_up(kind),
            Event::Poll => self.poll(),
            Event::ReadArrives { read, sent, return_trip } => self.serve_read(read, sent, return_trip),
            Event::ReadAnswered { read, sent, facts } => self.take_answer(&read, sent, facts),
            Event::BridgeUpkeep => self.keep_up_bridges(),
        }
        self.check().map(|()| true)
    }

    pub fn run_until(&mut self, limit: Time) -> Outcome {
        while self.step(limit)? {}
        Ok(())
    }

    /// Safety: a backend that gets requests has a pod that serves them.
    fn check(&mut self) -> Outcome {
        for service in self.cluster.services() {
            self.excused[service] &= !self.is_secure(service);
            if self.can_serve(service) || !self.gets_requests(service) {
                continue;
            }
            if self.excused[service] || self.balancer.is_forgotten(service, self.now) {
                self.tally.excused = 1;
            } else {
                note!(self, "LOST: {} gets requests and has no healthy pod", SERVICES[service]);
                return Err(Failure::Emptied);
            }
        }
        Ok(())
    }

    /// Stores a write that was admitted. It carries no promise for the Services that it leaves `unproven`.
    fn commit(&mut self, write: Write, unproven: [bool; 2]) -> Outcome {
        self.tally.admitted += 1;
        // Moving traffic off a backend that has no pods is no worse, wherever it goes.
        let no_worse = matches!(write, Write::Weigh(_) | Write::DropMain) && self.excused.contains(&true);
        for service in self.cluster.services() {
            let touched = match write {
                Write::Scale { revision, to } => {
                    let lingers = self.lingers(service, revision) && !self.balancer.is_forgotten(service, self.now);
                    if lingers && to == 0 && !unproven[service] {
                        note!(self, "LOST: {} still sends requests to the pods of v{revision}", SERVICES[service]);
                        return Err(Failure::CutOff);
                    }
                    lingers || self.cluster.selects(service, revision)
                }
                Write::Flip { service: flipped, .. } => service == flipped,
                Write::Weigh(_) | Write::NameSide | Write::DropMain => {
                    percent(service, self.cluster.route_after(write).side) > percent(service, self.cluster.route.0.side)
                }
            };
            self.excused[service] |= touched && (unproven[service] || no_worse);
        }
        self.store(write);
        self.check()
    }

    /// Sends a write again and again, as controllers do. Returns whether it was admitted by `limit`.
    pub fn try_until(&mut self, write: Write, limit: impl Fn(&Self) -> Time) -> Outcome<bool> {
        let (mut denied_since, mut said, mut backoff) = (None, None, secs(3));
        loop {
            self.maybe_restart();
            let Some((verdict, unproven)) = self.review(write, denied_since)? else {
                note!(self, "{write}");
                return self.commit(write, [false; 2]).map(|()| true);
            };
            if said.replace((verdict.action, verdict.reason)) != Some((verdict.action, verdict.reason)) {
                note!(self, "{write}: {} ({})", verdict.action.as_str(), verdict.reason.as_str());
            }
            if !verdict.is_denial() {
                return self.commit(write, unproven.map(|it| it || verdict.action == Action::Warn)).map(|()| true);
            }
            if denied_since.is_none() {
                denied_since = Some(self.now);
                *self.tally.denied.entry(verdict.reason).or_default() += 1;
            }
            if self.now >= limit(self) {
                note!(self, "{write} is given up: {}", verdict.message(&self.cluster.subject(write), self.now));
                return Ok(false);
            }
            self.wait_to_retry(&verdict, backoff)?;
            backoff = (backoff * 4).min(secs(150));
        }
    }

    /// A writer is at its most dangerous if it asks again as soon as anything has changed.
    fn wait_to_retry(&mut self, verdict: &Verdict, backoff: Duration) -> Outcome {
        let promised = verdict.expected_end().filter(|end| *end > self.now);
        let (limit, before) = (promised.into_iter().fold(self.now + backoff, Time::min), self.balancer.changes);
        while self.step(limit)? && self.balancer.changes == before {}
        Ok(())
    }

    /// Progress: a controller's write goes through once faults have stopped.
    pub fn insist(&mut self, write: Write) -> Outcome {
        let asked = self.now;
        let admitted = self.try_until(write, |world| world.calm_from.max(asked) + PATIENCE)?;
        admitted.then_some(()).ok_or(Failure::Wedged)
    }

    /// The time between a controller's steps, which is `usual` unless it hurries or dawdles.
    pub fn pause(&mut self, usual: u64) -> Outcome {
        let pause = self.choices.pick(Site::Pause, &[usual, 0, 2, 12, 70, 700]);
        self.run_until(self.now + secs(pause))
    }

    /// Lets everything that is under way land. After a flow that ends in good order, every bridge must go.
    pub fn finish(&mut self, in_good_order: bool) -> Outcome {
        let ended = self.now;
        while !self.events.is_empty() {
            let limit = self.calm_from.max(ended) + if in_good_order { PATIENCE } else { secs(30) };
            if !self.step(limit)? {
                break;
            }
        }
        if in_good_order && self.cluster.bridges.iter().any(Option::is_some) {
            note!(self, "STUCK: a bridge still stands");
            return Err(Failure::BridgeLeft);
        }
        Ok(())
    }
}
