//! The writes of rollout controllers, in the order in which they make them. Each starts with all traffic on `v0`
//! through `main`, and none waits for the load balancer.

use std::time::Duration;

use crate::choices::{Choices, Site};
use crate::clock::secs;
use crate::cluster::{MAIN, SIDE, Shape, Write};

pub struct Flow {
    pub name: &'static str,
    pub shape: Shape,
    /// How many workloads go through it at the same moment.
    pub workloads: usize,
    pub owed: Owed,
    /// The revision that `side` selects at the start.
    pub side: usize,
    plan: fn(&mut Script<'_>),
}

/// Each includes the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owed {
    Safety,
    Progress,
    /// No scale-down leaves fewer healthy pods than the Deployment asks for.
    Need,
}

pub enum Act {
    /// Without `patience`, it is made again until it goes through.
    Write {
        write: Write,
        patience: Option<Duration>,
    },
    /// Until a revision's pods are Ready.
    AwaitPods(usize),
    /// The time between a controller's steps, which is so many seconds unless it hurries or dawdles.
    Pause(u64),
    Abort,
    /// The node of the first pods is drained, by a caller that asks again after a 429 or by one that never returns.
    Drain {
        returns: bool,
    },
    /// Another writer begins.
    Meanwhile(Vec<Act>),
}

const fn flow(name: &'static str, shape: Shape, plan: fn(&mut Script<'_>)) -> Flow {
    Flow { name, shape, workloads: 1, owed: Owed::Progress, side: 0, plan }
}

impl Flow {
    pub fn script(&self, replicas: u32, choices: &mut Choices) -> Vec<Act> {
        let mut script = Script { acts: Vec::new(), replicas, choices };
        (self.plan)(&mut script);
        script.acts
    }
}

pub const CONTROLLERS: &[Flow] = &[
    flow("ping-pong", Shape::Split, ping_pong),
    flow("ping-pong-wavering", Shape::Split, ping_pong_wavering),
    flow("ping-pong-abort", Shape::Split, ping_pong_abort),
    flow("ping-pong-new-revision", Shape::Split, ping_pong_new_revision),
    flow("dynamic-stable-scale", Shape::Split, dynamic_stable_scale),
    flow("dynamic-abort", Shape::Split, dynamic_abort),
    flow("canary", Shape::Split, canary),
    flow("canary-abort", Shape::Split, canary_abort),
    flow("promote-full", Shape::Split, promote_full),
    flow("sparse-route", Shape::Sparse, sparse_route),
    flow("blue-green", Shape::BlueGreen, blue_green),
    flow("blue-green-rollback", Shape::BlueGreen, blue_green_rollback),
    Flow { owed: Owed::Need, ..flow("rolling-update", Shape::Rolling, rolling_update) },
];

/// Writers that may have to be turned away for good.
pub const RECKLESS: &[Flow] = &[
    Flow { owed: Owed::Safety, ..flow("no-plan", Shape::Split, no_plan) },
    Flow { owed: Owed::Safety, ..flow("both-to-zero", Shape::Rolling, both_to_zero) },
];

/// These are run only with catching on. Without it nothing judges an eviction, and the flip is refused for good.
pub const CAUGHT_ONLY: &[Flow] = &[
    flow("drain", Shape::Rolling, |script| script.drain(true)),
    flow("drain-and-leave", Shape::Rolling, |script| script.drain(false)),
    flow("drain-in-canary", Shape::Split, drain_in_canary),
    Flow { owed: Owed::Need, ..flow("versioned-selector", Shape::Versioned, versioned_selector) },
];

/// More readings are wanted at once than the limiter has.
pub const CROWDS: &[Flow] = &[
    Flow { workloads: 30, owed: Owed::Need, ..flow("thirty-rolling-updates", Shape::Rolling, rolling_update) },
    Flow { workloads: 30, side: 1, ..flow("thirty-weight-moves", Shape::Split, weight_move) },
];

/// Those with one workload.
pub fn single() -> impl Iterator<Item = &'static Flow> + Clone {
    CONTROLLERS.iter().chain(RECKLESS)
}

/// Those, and the ones that need catching.
pub fn catching() -> impl Iterator<Item = &'static Flow> + Clone {
    single().chain(CAUGHT_ONLY)
}

pub fn all() -> impl Iterator<Item = &'static Flow> + Clone {
    catching().chain(CROWDS)
}

pub struct Script<'a> {
    acts: Vec<Act>,
    /// The owner's.
    replicas: u32,
    choices: &'a mut Choices,
}

impl Script<'_> {
    fn write(&mut self, write: Write) {
        self.acts.push(Act::Write { write, patience: None });
    }

    fn pause(&mut self, usual: u64) {
        self.acts.push(Act::Pause(usual));
    }

    fn abort(&mut self) {
        self.acts.push(Act::Abort);
    }

    fn drain(&mut self, returns: bool) {
        self.acts.push(Act::Drain { returns });
    }

    /// It goes on once the pods are Ready.
    fn scale(&mut self, revision: usize, to: u32) {
        self.write(Write::Scale { revision, to });
        self.acts.push(Act::AwaitPods(revision));
    }

    fn scale_to_full(&mut self, revision: usize) {
        self.scale(revision, self.replicas);
    }

    fn scale_to_half(&mut self, revision: usize) {
        self.scale(revision, self.replicas.div_ceil(2));
    }

    fn flip(&mut self, service: usize, revision: usize) {
        self.write(Write::Flip { service, revision });
    }

    fn weigh(&mut self, side: u64) {
        self.write(Write::Weigh(side));
    }

    /// Brings a revision up behind `side`, and gives it half the traffic.
    fn begin_canary(&mut self, revision: usize) {
        self.flip(SIDE, revision);
        self.scale_to_half(revision);
        self.weigh(50);
        self.pause(20);
    }

    /// Argo's scale-down delay, and then the scale-down.
    fn retire(&mut self, revision: usize) {
        self.pause(30);
        self.scale(revision, 0);
    }

    fn promote(&mut self, revision: usize) {
        self.scale_to_full(revision);
        self.weigh(100);
    }
}

fn ping_pong(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.promote(1);
    script.retire(0);
}

/// A stable pod restarts at the wrong moment, and the weights go new, old, new.
fn ping_pong_wavering(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.promote(1);
    script.pause(5);
    script.weigh(0);
    script.weigh(100);
    script.retire(0);
}

fn ping_pong_abort(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.abort();
    script.weigh(0);
    script.retire(1);
}

/// The weighted Service is pointed at a revision that has no pods, before the weight is reset.
fn ping_pong_new_revision(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.flip(SIDE, 2);
    script.weigh(0);
    script.scale_to_half(2);
    script.scale(1, 0);
    script.promote(2);
    script.retire(0);
}

fn dynamic_stable_scale(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.scale_to_half(0);
    script.promote(1);
    script.scale(0, 0);
}

fn dynamic_abort(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.promote(1);
    script.scale(0, 0);
    script.abort();
    script.scale_to_half(0);
    script.weigh(50);
    script.scale_to_half(1);
    script.scale_to_full(0);
    script.weigh(0);
    script.scale(1, 0);
}

/// At the end the stable Service is flipped, and at once gets all the weight back.
fn canary(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.promote(1);
    script.flip(MAIN, 1);
    script.weigh(0);
    script.retire(0);
}

/// The canary Service is flipped before its weight goes, and flaps on the next pass.
fn canary_abort(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.abort();
    for revision in [0, 1, 0] {
        script.flip(SIDE, revision);
        script.pause(0);
    }
    script.weigh(0);
    script.retire(1);
}

/// The stable Service is flipped at whatever weight it has.
fn promote_full(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.scale_to_full(1);
    script.flip(MAIN, 1);
    script.weigh(0);
    script.retire(0);
}

/// The route names only the Services that it needs, so their bindings come and go.
fn sparse_route(script: &mut Script<'_>) {
    script.flip(SIDE, 1);
    script.scale_to_full(1);
    script.write(Write::NameSide);
    script.pause(20);
    script.weigh(50);
    script.pause(20);
    script.write(Write::DropMain);
    script.pause(2);
    script.scale(0, 0);
}

fn blue_green(script: &mut Script<'_>) {
    script.scale_to_full(1);
    script.flip(MAIN, 1);
    script.retire(0);
}

fn blue_green_rollback(script: &mut Script<'_>) {
    script.scale_to_full(1);
    script.flip(MAIN, 1);
    script.pause(20);
    script.abort();
    script.flip(MAIN, 0);
    script.retire(1);
}

/// One pod of surge, none unavailable, and no readiness gate.
fn rolling_update(script: &mut Script<'_>) {
    let replicas = script.replicas;
    for new in 1..=replicas {
        script.scale(1, new);
        script.pause(0);
        script.scale(0, replicas - new);
    }
}

/// A chart's upgrade writes the Service before the Deployment.
fn versioned_selector(script: &mut Script<'_>) {
    script.flip(MAIN, 1);
    script.pause(0);
    rolling_update(script);
}

/// The stable pods are evicted while the release takes their traffic away.
fn drain_in_canary(script: &mut Script<'_>) {
    script.begin_canary(1);
    script.drain(true);
    script.promote(1);
    script.retire(0);
}

fn weight_move(script: &mut Script<'_>) {
    script.begin_canary(1);
}

/// Two writers each rely on the other's pods, at the same moment.
fn both_to_zero(script: &mut Script<'_>) {
    script.scale_to_full(1);
    script.pause(30);
    let empty = |revision| Act::Write { write: Write::Scale { revision, to: 0 }, patience: Some(secs(20)) };
    script.acts.extend([Act::Meanwhile(vec![empty(0)]), empty(1)]);
}

/// Any write at any time, from someone who soon gives up.
fn no_plan(script: &mut Script<'_>) {
    script.scale_to_full(1);
    let mut writes = vec![None];
    for revision in [0, 1] {
        writes.extend([0, 0, 1, script.replicas].map(|to| Some(Write::Scale { revision, to })));
        writes.extend([MAIN, SIDE].map(|service| Some(Write::Flip { service, revision })));
    }
    writes.extend([0, 0, 50, 100, 100].map(|side| Some(Write::Weigh(side))));
    for _ in 0..12 {
        let Some(write) = script.choices.pick(Site::Whim, &writes) else { continue };
        let patience = Some(secs(script.choices.pick(Site::Whim, &[0, 70])));
        script.acts.push(Act::Write { write, patience });
        script.pause(1);
    }
}
