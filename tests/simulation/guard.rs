//! The real policy and evidence, and a model of what surrounds them in `serve`: reviews with a deadline, restarts
//! and the upkeep of bridges. `senses` has its watches and readings.

use std::time::Duration;

use kube_belay::evidence::{
    Aspect, Bridge, BridgedPod, Evidence, Fact, Kind, Mode, Name, Read, Reservation, Time, Timing,
};
use kube_belay::policy::{BridgeState, Change, Need, Policy, Step, Verdict, bridge_state};

use crate::choices::Site;
use crate::cluster::{SERVICES, Write};
use crate::objects::{Key, SERVICE_NAMES, address, pod_name};
use crate::senses::Senses;
use crate::world::{Event, Failure, Outcome, World, note, secs};

/// How long a review may take.
const DEADLINE: Duration = secs(8);
const MOST_ROUNDS: usize = 12;

/// The rules as they are, or with one part taken away by what they are configured with or told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    Whole,
    NoGuard,
    /// The route is shown as asking for whatever is live.
    LiveWeightOnly,
    /// The stale-write window is zero.
    NoRevisionHistory,
    NoSettleTime,
    /// A list says that every object last changed a day ago.
    ForgetsAtRestart,
}

impl Rules {
    pub const NAMES: [(Self, &str); 6] = [
        (Self::Whole, "whole"),
        (Self::NoGuard, "no-guard"),
        (Self::LiveWeightOnly, "live-weight-only"),
        (Self::NoRevisionHistory, "no-revision-history"),
        (Self::NoSettleTime, "no-settle-time"),
        (Self::ForgetsAtRestart, "forgets-at-restart"),
    ];

    pub fn timing(self) -> Timing {
        let (usual, zero) = (Timing::default(), Duration::ZERO);
        match self {
            Self::LiveWeightOnly | Self::NoRevisionHistory => Timing { stale_write_window: zero, ..usual },
            Self::NoSettleTime => Timing { settle_alb: zero, settle_nlb: zero, settle_timer_only: zero, ..usual },
            _ => usual,
        }
    }
}

pub struct Guard {
    pub rules: Rules,
    pub evidence: Evidence,
    pub senses: Senses,
    policy: Policy,
    last_tick: Time,
    /// When the bridges are next looked at.
    upkeep: Option<Time>,
}

impl Guard {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            evidence: Evidence::new(rules.timing()),
            senses: Senses::default(),
            policy: Policy { mode: Mode::Enforce, ..Policy::default() },
            last_tick: Time::default(),
            upkeep: None,
        }
    }
}

impl World {
    pub fn maybe_restart(&mut self) {
        let Some(loses_memory) = self.choices.pick(Site::Restart, &[None, Some(true), Some(false)]) else { return };
        note!(self, "the guard {}", if loses_memory { "restarts" } else { "relists" });
        self.tally.restarts += 1;
        self.disturb(Duration::ZERO);
        if loses_memory {
            self.guard.evidence = Evidence::new(self.guard.rules.timing());
            self.balancer.forget_deleted_bindings(self.cluster.bound);
        }
        self.balancer.lose_sight_of_writes();
        self.relist(loses_memory);
    }

    /// The verdict, and the Services that the rules say it judges on readiness alone: a partial scale-down without
    /// fresh target health, and a weight move for which that could not be had. Absent for a write that is not judged.
    pub fn review(&mut self, write: Write, denied_since: Option<Time>) -> Outcome<Option<(Verdict, [bool; 2])>> {
        let change = self.cluster.change(write).filter(|_| self.guard.rules != Rules::NoGuard);
        let Some(mut change) = change.map(|change| Change { denied_since, ..change }) else { return Ok(None) };
        if self.now > self.guard.last_tick + secs(300) {
            self.guard.last_tick = self.now;
            self.guard.evidence.apply(Fact::Tick(self.now));
        }
        let deadline = self.now + DEADLINE;
        for _ in 0..MOST_ROUNDS {
            self.advance(self.now);
            let (verdict, unmet) = match self.guard.policy.judge(&change, &self.guard.evidence, self.now) {
                Step::Done(verdict) => (verdict, Vec::new()),
                Step::Ask { needs, otherwise } if self.now >= deadline => (otherwise, needs),
                Step::Ask { needs, .. } => {
                    self.meet(write, &mut change, needs, deadline)?;
                    continue;
                }
            };
            let unread = unmet.iter().filter_map(|it| if let Need::Read { read, .. } = it { Some(read) } else { None });
            let unread: Vec<_> = unread.chain(&change.unreadable).collect();
            let on_readiness = SERVICE_NAMES.map(|group| {
                let health = Read { group, what: Aspect::Health };
                match write {
                    Write::Scale { to, .. } => to > 0 && !self.is_fresh(&health),
                    Write::Flip { .. } => false,
                    Write::Weigh(_) | Write::NameSide | Write::DropMain => unread.contains(&&health),
                }
            });
            return Ok(Some((verdict, on_readiness)));
        }
        note!(self, "STUCK: {write} keeps asking, after {:?}", change.met);
        Err(Failure::EndlessAsking)
    }

    fn meet(&mut self, write: Write, change: &mut Change, needs: Vec<Need>, deadline: Time) -> Outcome {
        for need in needs {
            let met = match &need {
                Need::Read { read, since } => {
                    let answered = self.await_reading(read, *since, deadline)?;
                    change.unreadable.extend((!answered).then(|| read.clone()));
                    answered
                }
                Need::Confirm(id) => self.await_watch(id, deadline)?,
                Need::ConfirmBridge(id) => self.await_watch(&id.beside(Kind::EndpointSlice, &id.name), deadline)?,
                Need::Reserve { replicas } => {
                    let Write::Scale { revision, .. } = write else { unreachable!("only a scale-down reserves") };
                    let (uid, generation) = (change.uid.clone(), self.cluster.generations[revision]);
                    let reservation = Reservation { uid, generation, replicas: *replicas, until: self.now + secs(30) };
                    self.guard.evidence.apply(Fact::Reserved(reservation));
                    true
                }
                Need::Bridge { pods } => {
                    let Write::Flip { service, revision } = write else { unreachable!("only a flip is bridged") };
                    self.build_bridge(service, revision, pods);
                    true
                }
            };
            change.met.extend(met.then_some(need));
        }
        Ok(())
    }

    /// Creates the slice, or adds to the one that stands.
    fn build_bridge(&mut self, service: usize, revision: usize, names: &[Name]) {
        let (created, mut pods) =
            self.cluster.bridges[service].take().map_or((self.now, Vec::new()), |it| (it.0.created, it.1));
        pods =
            (0..self.cluster.pods.len()).filter(|pod| pods.contains(pod) || names.contains(&pod_name(*pod))).collect();
        note!(self, "a bridge on {} lists {}", SERVICES[service], self.cluster.list(&pods));
        let listed = |pod: &usize| BridgedPod {
            name: pod_name(*pod),
            uid: pod_name(*pod).as_str().into(),
            ip: address(*pod),
            ready: true,
        };
        let bridge = Bridge {
            service: SERVICE_NAMES[service].clone(),
            uid: SERVICE_NAMES[service].clone(),
            version: Name::default(),
            created,
            flipped: self.now,
            selector: self.cluster.labels(revision),
            pods: pods.iter().map(listed).collect(),
        };
        self.cluster.bridges[service] = Some((bridge, pods));
        self.tally.bridges += 1;
        self.publish([Key::Bridge(service)]);
        self.reconcile_targets();
    }

    /// Brings the next look at the bridges forward.
    pub fn look_at_bridges(&mut self, after: Duration) {
        let at = self.now + after;
        if self.cluster.bridges.iter().any(Option::is_some) && self.guard.upkeep.is_none_or(|planned| at < planned) {
            self.guard.upkeep = Some(at);
            self.schedule(after, Event::BridgeUpkeep);
        }
    }

    pub fn keep_up_bridges(&mut self) {
        if self.guard.upkeep.take_if(|planned| *planned <= self.now).is_none() {
            return;
        }
        for service in self.cluster.services() {
            let (id, slice) = (self.cluster.id(Key::Service(service)), self.cluster.id(Key::Bridge(service)));
            // The slice is deleted by compare-and-swap, and only once the Service is confirmed.
            let behind = self.guard.senses.is_behind_on(&id) || self.guard.senses.is_behind_on(&slice);
            if self.cluster.bridges[service].is_none() || behind {
                continue;
            }
            match bridge_state(&id, &self.guard.evidence, self.now) {
                BridgeState::Needed { reads, .. } => reads.iter().for_each(|read| self.refresh(read)),
                BridgeState::Finished => {
                    note!(self, "the bridge on {} is removed", SERVICES[service]);
                    self.cluster.bridges[service] = None;
                    self.publish([Key::Bridge(service)]);
                    self.reconcile_targets();
                }
            }
        }
        self.look_at_bridges(secs(100));
    }
}
