//! One history: workloads and their controllers, two replicas of the guard, and all that lies between them.
//!
//! ```text
//! controller ─write─▶ API server ─▶ cluster ─▶ load balancer controller ─▶ ELBv2 ─▶ data plane
//!     ▲                │  ▲  │                                               ▲
//!     ╰───wake-up──────╯  │  ╰─reviews, watches─▶ replica: the real engine ──╯ calls
//!                         ╰────labels, Lease, bridges────╯
//! ```

use std::collections::BTreeMap;
use std::time::Duration;

use kube_belay::engine::{ApiCall, ApiError, ApiReply, ElbCall, Input, JobId, Ticket};
use kube_belay::evidence::{Kind, Router, Time};
use kube_belay::policy::Reason;

use crate::api::Lease;
use crate::app::{App, AppEvent, Workload};
use crate::aws::Aws;
use crate::choices::{Choices, Site};
use crate::clock::{Clock, note, secs};
use crate::cluster::{Cluster, LONG_AGO, Neighbour};
use crate::controller::{Controller, Cue};
use crate::flows::{Flow, Owed};
use crate::replica::{Process, Replica};
use crate::rules::Rules;

/// How long after the last fault a write may still be held: the stale-write window, the longest settle time,
/// and time for the writer to ask again after each.
pub const PATIENCE: Duration = secs(600 + 180 + 2 * 150 + 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Requests went to a backend that had no pod to serve them.
    Emptied,
    /// A ReplicaSet's last pods went while a Service that no longer selects them still sent them requests.
    CutOff,
    /// A rolling update left fewer healthy pods than its Deployment asks for.
    BelowNeed,
    /// A controller's write was still denied long after the last fault.
    Wedged,
    /// A controller had stopped retrying, and its ReplicaSet had no held label whose removal would wake it.
    NotWoken,
    /// A bridge or a label was still there long after the last write and the last fault.
    LeftBehind,
    /// A review outlasted the webhook's timeout.
    Unanswered,
    /// A replica called ELBv2 more often than its rate and burst allow.
    OverQuota,
}

pub type Outcome<T = ()> = Result<T, Failure>;

pub enum Event {
    App(usize, AppEvent),
    Controller(usize, Cue),
    WatchCatchesUp(Process, Kind),
    /// A call of the guard's reaches the API server. It has no ticket if its answer will not be heard.
    ApiCall {
        from: Process,
        call: ApiCall,
        ticket: Option<Ticket>,
        by: Time,
        outlives_caller: bool,
    },
    ApiReply(Process, Ticket, Result<ApiReply, ApiError>),
    /// The calls that wait for a watch and have run out of time fail.
    WaitEnds(Process),
    ElbCall {
        from: Process,
        job: JobId,
        call: ElbCall,
        way_back: Duration,
    },
    Input(Process, Input),
    Restart(usize),
}

/// What happened, so that a run can show that it was not vacuous.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub histories: u64,
    pub admitted: u64,
    /// Writes that were denied at least once, by the first reason given.
    pub denied: BTreeMap<Reason, u64>,
    /// Writes that went through after the guard had woken a controller that had stopped retrying.
    pub woken: u64,
    pub bridges: u64,
    pub reservations: u64,
    /// Writes of the guard's that met another's.
    pub conflicts: u64,
    pub kills: u64,
    pub aws_calls: u64,
    /// Histories that broke a promise in a case that docs/limits.md leaves out of it.
    pub excused: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.histories += other.histories;
        self.admitted += other.admitted;
        other.denied.iter().for_each(|(reason, count)| *self.denied.entry(*reason).or_default() += count);
        self.woken += other.woken;
        self.bridges += other.bridges;
        self.reservations += other.reservations;
        self.conflicts += other.conflicts;
        self.kills += other.kills;
        self.aws_calls += other.aws_calls;
        self.excused += other.excused;
    }
}

pub struct World {
    pub clock: Clock,
    pub rules: Rules,
    pub owed: Owed,
    pub workloads: Vec<Workload>,
    pub controllers: Vec<Controller>,
    pub replicas: [Replica; 2],
    pub lease: Lease,
    pub aws: Aws,
    pub tally: Tally,
}

impl World {
    pub fn new(flow: &Flow, rules: Rules, mut choices: Choices, traced: bool) -> Self {
        let router = choices.pick(Site::Router, &[Router::Alb, Router::Nlb, Router::TimerOnly]);
        let pods = choices.pick(Site::Replicas, &[2, 1, 3]);
        let neighbour = choices.pick(Site::Neighbour, &[Neighbour::None, Neighbour::Workers, Neighbour::SecondIngress]);
        let cluster = |index| Cluster {
            selectors: [(0, LONG_AGO), (flow.side, LONG_AGO)],
            ..Cluster::new(index, flow.shape, router, pods, neighbour)
        };
        let mut world = Self {
            clock: Clock::new(choices, traced),
            rules,
            owed: flow.owed,
            workloads: (0..flow.workloads).map(cluster).map(Workload::new).collect(),
            controllers: Vec::new(),
            replicas: [0, 1].map(|index| Replica::new(index, rules)),
            lease: Lease::default(),
            aws: Aws::default(),
            tally: Tally { histories: 1, ..Tally::default() },
        };
        note!(world, "{router:?}; {pods} pods of v0 get all traffic through main; neighbour: {neighbour:?}");
        for index in 0..flow.workloads {
            world.app(index).introduce();
            let script = flow.script(pods, &mut world.clock.choices);
            world.start_controller(index, script);
        }
        world
    }

    pub fn speaker(&self) -> &'static str {
        ""
    }

    pub fn app(&mut self, index: usize) -> App<'_> {
        let alone = self.workloads.len() == 1;
        let Workload { cluster, balancer, excused, .. } = &mut self.workloads[index];
        let Self { clock, replicas, tally, rules, .. } = self;
        App { clock, cluster, balancer, excused, replicas, tally, rules: *rules, alone }
    }

    /// Runs the controllers to their end, and then lets everything that is under way land.
    pub fn run(&mut self) -> Outcome {
        while self.controllers.iter().any(Controller::is_busy) {
            self.step()?;
        }
        let (ended, in_good_order) = (self.clock.now, self.owed >= Owed::Progress);
        let left_behind = |world: &Self| in_good_order && world.workloads.iter().any(|it| it.cluster.has_leftovers());
        while self.clock.unsettled > 0 || left_behind(self) {
            if self.clock.now > self.clock.calm_from.max(ended) + if in_good_order { PATIENCE } else { secs(30) } {
                break;
            }
            self.step()?;
        }
        if left_behind(self) {
            note!(self, "STUCK: a bridge or a label is still there");
            return Err(Failure::LeftBehind);
        }
        Ok(())
    }

    /// Runs the next event, or the next timeout of an engine.
    fn step(&mut self) -> Outcome {
        let timeouts = self.replicas.iter().filter_map(|replica| Some((replica.timeout?, replica.process)));
        let event = match timeouts.min().filter(|(at, _)| self.clock.next_due().is_none_or(|due| *at < due)) {
            Some((at, process)) => {
                self.clock.advance(at);
                Event::Input(process, Input::Timeout)
            }
            None => self.clock.pop().expect("a controller is waiting for nothing"),
        };
        match event {
            Event::App(index, event) => {
                self.app(index).happen(event)?;
                self.stir_controllers(index);
            }
            Event::Controller(index, cue) => self.cue(index, cue)?,
            Event::WatchCatchesUp(process, kind) => self.catch_up(process, kind),
            Event::ApiCall { from, call, ticket, by, outlives_caller } => {
                if outlives_caller || self.is_running(from) {
                    self.serve_api(from, call, ticket, by)?;
                }
            }
            Event::ApiReply(process, ticket, result) => self.tell(process, Input::Api { ticket, result })?,
            Event::WaitEnds(process) => self.end_waits(process),
            Event::ElbCall { from, job, call, way_back } => self.serve_elb(from, job, &call, way_back),
            Event::Input(process, input) => self.tell(process, input)?,
            Event::Restart(index) => self.restart(index),
        }
        for index in 0..self.replicas.len() {
            if std::mem::take(&mut self.replicas[index].changed) {
                self.tell(self.replicas[index].process, Input::CacheChanged)?;
            }
        }
        Ok(())
    }
}
