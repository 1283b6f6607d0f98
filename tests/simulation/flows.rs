//! The writes of rollout controllers, in the order in which they make them. Each starts with all traffic on `v0`
//! through `main`, and none waits for the load balancer.

use crate::choices::Site;
use crate::cluster::{MAIN, Phase, SIDE, Shape, Write};
use crate::world::{Outcome, World, secs};

pub struct Flow {
    pub name: &'static str,
    pub shape: Shape,
    pub run: fn(&mut World) -> Outcome,
}

const fn flow(name: &'static str, shape: Shape, run: fn(&mut World) -> Outcome) -> Flow {
    Flow { name, shape, run }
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
    flow("rolling-update", Shape::Rolling, rolling_update),
];

/// It is owed safety, but not progress.
pub const NO_PLAN: Flow = flow("no-plan", Shape::Split, no_plan);

pub fn all() -> impl Iterator<Item = &'static Flow> + Clone {
    CONTROLLERS.iter().chain([&NO_PLAN])
}

impl World {
    fn write(&mut self, write: Write) -> Outcome {
        if self.cluster.has(write) { Ok(()) } else { self.insist(write) }
    }

    /// Returns once the pods are Ready.
    fn scale(&mut self, revision: usize, to: u32) -> Outcome {
        self.write(Write::Scale { revision, to })?;
        while self.cluster.pods_of(revision, Phase::Starting).next().is_some() {
            self.step(self.now + secs(60))?;
        }
        Ok(())
    }

    fn scale_to_full(&mut self, revision: usize) -> Outcome {
        self.scale(revision, self.cluster.replicas)
    }

    fn scale_to_half(&mut self, revision: usize) -> Outcome {
        self.scale(revision, self.cluster.replicas.div_ceil(2))
    }

    fn flip(&mut self, service: usize, revision: usize) -> Outcome {
        self.write(Write::Flip { service, revision })
    }

    fn weigh(&mut self, side: u64) -> Outcome {
        self.write(Write::Weigh(side))
    }

    /// Brings a revision up behind `side`, and gives it half the traffic.
    fn begin_canary(&mut self, revision: usize) -> Outcome {
        self.flip(SIDE, revision)?;
        self.scale_to_half(revision)?;
        self.weigh(50)?;
        self.pause(20)
    }

    /// Argo's scale-down delay, and then the scale-down.
    fn retire(&mut self, revision: usize) -> Outcome {
        self.pause(30)?;
        self.scale(revision, 0)
    }

    fn promote(&mut self, revision: usize) -> Outcome {
        self.scale_to_full(revision)?;
        self.weigh(100)
    }
}

fn ping_pong(world: &mut World) -> Outcome {
    world.begin_canary(1)?;
    world.promote(1)?;
    world.retire(0)
}

/// A stable pod restarts at the wrong moment, and the weights go new, old, new.
fn ping_pong_wavering(world: &mut World) -> Outcome {
    world.begin_canary(1)?;
    world.promote(1)?;
    world.pause(5)?;
    world.weigh(0)?;
    world.weigh(100)?;
    world.retire(0)
}

fn ping_pong_abort(world: &mut World) -> Outcome {
    world.begin_canary(1)?;
    world.abort();
    world.weigh(0)?;
    world.retire(1)
}

/// The weighted Service is pointed at a revision that has no pods, before the weight is reset.
fn ping_pong_new_revision(world: &mut World) -> Outcome {
    world.begin_canary(1)?;
    world.flip(SIDE, 2)?;
    world.weigh(0)?;
    world.scale_to_half(2)?;
    world.scale(1, 0)?;
    world.promote(2)?;
    world.retire(0)
}

fn dynamic_stable_scale(world: &mut World) -> Outcome {
    world.begin_canary(1)?;
    world.scale_to_half(0)?;
    world.promote(1)?;
    world.scale(0, 0)
}

fn dynamic_abort(world: &mut World) -> Outcome {
    world.begin_canary(1)?;
    world.promote(1)?;
    world.scale(0, 0)?;
    world.abort();
    world.scale_to_half(0)?;
    world.weigh(50)?;
    world.scale_to_half(1)?;
    world.scale_to_full(0)?;
    world.weigh(0)?;
    world.scale(1, 0)
}

/// At the end the stable Service is flipped, and at once gets all the weight back.
fn canary(world: &mut World) -> Outcome {
    world.begin_canary(1)?;
    world.promote(1)?;
    world.flip(MAIN, 1)?;
    world.weigh(0)?;
    world.retire(0)
}

/// The canary Service is flipped before its weight goes, and flaps on the next pass.
fn canary_abort(world: &mut World) -> Outcome {
    world.begin_canary(1)?;
    world.abort();
    for revision in [0, 1, 0] {
        world.flip(SIDE, revision)?;
        world.pause(0)?;
    }
    world.weigh(0)?;
    world.retire(1)
}

/// The stable Service is flipped at whatever weight it has.
fn promote_full(world: &mut World) -> Outcome {
    world.begin_canary(1)?;
    world.scale_to_full(1)?;
    world.flip(MAIN, 1)?;
    world.weigh(0)?;
    world.retire(0)
}

/// The route names only the Services that it needs, so their bindings come and go.
fn sparse_route(world: &mut World) -> Outcome {
    world.flip(SIDE, 1)?;
    world.scale_to_full(1)?;
    world.write(Write::NameSide)?;
    world.pause(20)?;
    world.weigh(50)?;
    world.pause(20)?;
    world.write(Write::DropMain)?;
    world.pause(2)?;
    world.scale(0, 0)
}

fn blue_green(world: &mut World) -> Outcome {
    world.scale_to_full(1)?;
    world.flip(MAIN, 1)?;
    world.retire(0)
}

fn blue_green_rollback(world: &mut World) -> Outcome {
    world.scale_to_full(1)?;
    world.flip(MAIN, 1)?;
    world.pause(20)?;
    world.abort();
    world.flip(MAIN, 0)?;
    world.retire(1)
}

/// One pod of surge, none unavailable, and no readiness gate.
fn rolling_update(world: &mut World) -> Outcome {
    let replicas = world.cluster.replicas;
    for new in 1..=replicas {
        world.scale(1, new)?;
        world.pause(0)?;
        world.scale(0, replicas - new)?;
    }
    Ok(())
}

/// Any write at any time, from someone who soon gives up.
fn no_plan(world: &mut World) -> Outcome {
    world.scale_to_full(1)?;
    let mut writes = vec![None];
    for revision in [0, 1] {
        writes.extend([0, 0, 1, world.cluster.replicas].map(|to| Some(Write::Scale { revision, to })));
        writes.extend([MAIN, SIDE].map(|service| Some(Write::Flip { service, revision })));
    }
    writes.extend([0, 0, 50, 100, 100].map(|side| Some(Write::Weigh(side))));
    for _ in 0..12 {
        let Some(write) = world.choices.pick(Site::Whim, &writes).filter(|it| !world.cluster.has(*it)) else {
            continue;
        };
        let limit = world.now + secs(world.choices.pick(Site::Whim, &[0, 70]));
        world.try_until(write, |_| limit)?;
        world.pause(1)?;
    }
    Ok(())
}
