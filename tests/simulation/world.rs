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
use crate::history::ConfigMap;
use crate::removals::{RemovalEvent, Removals};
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
    /// A bridge, a label or a caught pod was still there long after the last write and the last fault.
    LeftBehind,
    /// A review outlasted the webhook's timeout.
    Unanswered,
    /// A replica called ELBv2 more often than its rate and burst allow.
    OverQuota,
    /// The release ended otherwise than with no guard, or the guard took a pod that would have stayed.
    Worse,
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
        sent: Time,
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
    /// A replica is restarted with new flags.
    Replace(usize),
    Removal(RemovalEvent),
}

impl Event {
    /// Whether it is the cluster's or a load balancer's, and not the guard's.
    pub fn is_the_worlds(&self) -> bool {
        matches!(self, Self::App(..) | Self::Removal(_))
    }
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
    /// Those of them in which that case was a pod's removal that no replica judged.
    pub unjudged: u64,
    /// Those of them that lose nothing with no guard.
    pub lost_only_with_guard: u64,
    pub catches: u64,
    pub releases: u64,
    /// DELETEs that were repeated after a catch.
    pub repeats: u64,
    /// DELETEs and evictions whose first answer was 500 or 429.
    pub pods_delayed: u64,
    /// Times that the ReplicaSet controller deleted a caught pod, and then stood still.
    pub stalls: u64,
    pub turn_offs: u64,
    pub following_bridges: u64,
    /// Weight moves that were made while every replica was down.
    pub unseen_edits: u64,
    pub histories_taken: u64,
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
        self.unjudged += other.unjudged;
        self.catches += other.catches;
        self.releases += other.releases;
        self.repeats += other.repeats;
        self.pods_delayed += other.pods_delayed;
        self.stalls += other.stalls;
        self.turn_offs += other.turn_offs;
        self.following_bridges += other.following_bridges;
        self.unseen_edits += other.unseen_edits;
        self.histories_taken += other.histories_taken;
        self.lost_only_with_guard += other.lost_only_with_guard;
    }
}

pub struct World {
    pub clock: Clock,
    pub rules: Rules,
    /// What `--catch` is for a replica that starts now.
    pub catching: bool,
    pub owed: Owed,
    pub workloads: Vec<Workload>,
    pub controllers: Vec<Controller>,
    pub replicas: [Replica; 2],
    pub removals: Removals,
    pub lease: Lease,
    pub history: ConfigMap,
    pub blackout_until: Time,
    pub aws: Aws,
    pub tally: Tally,
}

impl World {
    pub fn new(flow: &Flow, rules: Rules, mut choices: Choices, traced: bool) -> Self {
        let router = choices.pick(Site::Router, &[Router::Alb, Router::Nlb, Router::TimerOnly]);
        let pods = choices.pick(Site::Replicas, &[2, 1, 3]);
        let neighbour = choices.pick(Site::Neighbour, &[Neighbour::None, Neighbour::Workers, Neighbour::SecondIngress]);
        let paced =
            rules == Rules::Catching && flow.shape.is_deployment() && choices.pick(Site::Newest, &[true, false]);
        let cluster = |index| Cluster {
            selectors: [(0, LONG_AGO), (flow.side, LONG_AGO)],
            revisions: if paced { [1, 2, 0] } else { [0, 1, 2] },
            has_node: rules == Rules::Catching && flow.workloads == 1,
            ..Cluster::new(index, flow.shape, router, pods, neighbour)
        };
        let mut world = Self {
            clock: Clock::new(choices, traced),
            rules,
            catching: rules == Rules::Catching,
            owed: flow.owed,
            workloads: (0..flow.workloads).map(cluster).map(Workload::new).collect(),
            controllers: Vec::new(),
            replicas: [0, 1].map(|index| Replica::new(index, rules)),
            removals: Removals::default(),
            lease: Lease::default(),
            history: ConfigMap::default(),
            blackout_until: LONG_AGO,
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
        let Workload { cluster, balancer, workers, excused, lost, .. } = &mut self.workloads[index];
        let Self { clock, replicas, tally, rules, owed, .. } = self;
        App { clock, cluster, balancer, workers, excused, lost, replicas, tally, rules: *rules, owed: *owed, alone }
    }

    /// Runs the controllers to their end, and then lets everything that is under way land.
    pub fn run(&mut self) -> Outcome {
        while self.controllers.iter().any(Controller::is_busy) {
            self.step()?;
        }
        let (ended, in_good_order) = (self.clock.now, self.owed >= Owed::Progress);
        while self.clock.unsettled > 0 || self.has_leftovers() {
            let patience = if in_good_order || self.has_leftovers() { PATIENCE } else { secs(30) };
            if self.clock.now > self.clock.calm_from.max(ended) + patience {
                break;
            }
            self.step()?;
        }
        self.tally.histories_taken = self.histories_taken();
        if self.has_leftovers() {
            note!(self, "STUCK: a bridge, a label or a caught pod is still there");
            return Err(Failure::LeftBehind);
        }
        self.workloads.iter().find_map(|it| it.lost).filter(|_| self.rules == Rules::NoGuard).map_or(Ok(()), Err)
    }

    /// After a reckless writer, only a caught pod that no request can reach is sure to be owed its end.
    fn has_leftovers(&mut self) -> bool {
        (0..self.workloads.len()).any(|index| match self.owed {
            Owed::Safety => self.app(index).has_idle_caught_pod(),
            Owed::Progress | Owed::Need => self.app(index).has_leftovers(),
        })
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
            Event::ApiCall { from, call, ticket, sent, by, outlives_caller } => {
                if outlives_caller || self.is_running(from) {
                    self.serve_api(from, call, ticket, sent, by)?;
                }
            }
            Event::ApiReply(process, ticket, result) => self.tell(process, Input::Api { ticket, result })?,
            Event::WaitEnds(process) => self.end_waits(process),
            Event::ElbCall { from, job, call, way_back } => self.serve_elb(from, job, &call, way_back),
            Event::Input(process, input) => self.tell(process, input)?,
            Event::Restart(index) => self.restart(index),
            Event::Replace(index) => self.replace(index),
            Event::Removal(event) => self.handle_removal(event)?,
        }
        for index in 0..self.replicas.len() {
            if std::mem::take(&mut self.replicas[index].changed) {
                self.tell(self.replicas[index].process, Input::CacheChanged)?;
            }
        }
        Ok(())
    }
}
