//! One workload in a namespace of its own, behind its own load balancer, and the promise of safety that is made to it.

use std::time::Duration;

use kube_belay::evidence::{BackendId, Endpoints, Time};

use crate::balancer::Balancer;
use crate::clock::{Clock, note};
use crate::cluster::{Cluster, MAIN, SERVICES, Weights, Write};
use crate::objects::percent;
use crate::replica::{Process, Replica};
use crate::rules::Rules;
use crate::world::{Event, Failure, Outcome, Tally};

pub struct Workload {
    pub cluster: Cluster,
    pub balancer: Balancer,
    /// Services that the rules make no promise for at present: a write was let through with a warning or while AWS
    /// was failing, or a stale deregistration has landed that a restart hid from the guard.
    pub excused: [bool; 2],
    /// The latest of the guard's writes to a ReplicaSet's labels that the API server failed.
    pub label_failed: Option<Time>,
}

impl Workload {
    pub fn new(cluster: Cluster) -> Self {
        Self { balancer: Balancer::new(&cluster), cluster, excused: [false; 2], label_failed: None }
    }
}

/// A workload, with as much of the world as it can touch.
pub struct App<'w> {
    pub clock: &'w mut Clock,
    pub cluster: &'w mut Cluster,
    pub balancer: &'w mut Balancer,
    pub excused: &'w mut [bool; 2],
    pub replicas: &'w mut [Replica; 2],
    pub tally: &'w mut Tally,
    pub rules: Rules,
    /// It is the history's only workload.
    pub alone: bool,
}

pub enum AppEvent {
    PodsStart(Vec<usize>),
    RuleLands { listener: usize, weights: Weights },
    RuleWriteEnds,
    TargetsLand { service: usize, pods: Vec<usize> },
    TargetsPass { service: usize, pods: Vec<usize>, registered: Time },
    ShiftEnds { service: usize, pod: usize },
}

impl App<'_> {
    pub fn speaker(&self) -> String {
        if self.alone { String::new() } else { format!("{}: ", self.cluster.namespace) }
    }

    pub fn schedule(&mut self, after: Duration, event: AppEvent) {
        self.clock.schedule(after, Event::App(self.cluster.index, event));
    }

    pub fn happen(&mut self, event: AppEvent) -> Outcome {
        match event {
            AppEvent::PodsStart(pods) => self.start_pods(&pods),
            AppEvent::RuleLands { listener, weights } => self.land_rule(listener, weights),
            AppEvent::RuleWriteEnds => self.end_rule_write(),
            AppEvent::TargetsLand { service, pods } => self.land_targets(service, &pods),
            AppEvent::TargetsPass { service, pods, registered } => self.pass_targets(service, &pods, registered),
            AppEvent::ShiftEnds { service, pod } => self.end_shift(service, pod),
        }
        self.check()
    }

    /// Safety: a backend that gets requests has a pod that serves them.
    pub fn check(&mut self) -> Outcome {
        for service in self.cluster.services() {
            self.excused[service] &= !self.is_secure(service);
            if self.can_serve(service) || !self.gets_requests(service) {
                continue;
            }
            if self.excused[service] || self.balancer.is_forgotten(service, self.clock.now) {
                self.tally.excused = 1;
            } else {
                note!(self, "LOST: {} gets requests and has no healthy pod", SERVICES[service]);
                return Err(Failure::Emptied);
            }
        }
        Ok(())
    }

    /// Stores a write that was admitted. If it is `unproven`, it carries no promise for the Services that it touches.
    pub fn commit(&mut self, write: Write, unproven: bool) -> Outcome {
        self.tally.admitted += 1;
        // Moving traffic off a backend that has no pods is no worse, wherever it goes.
        let no_worse = matches!(write, Write::Weigh(_) | Write::DropMain) && self.excused.contains(&true);
        for service in self.cluster.services() {
            let touched = match write {
                Write::Scale { revision, to } => {
                    let lingers =
                        self.lingers(service, revision) && !self.balancer.is_forgotten(service, self.clock.now);
                    if lingers && to == 0 && self.balancer.has_late_targets(service, self.clock.now) {
                        self.tally.excused = 1;
                    } else if lingers && to == 0 && !unproven {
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
            self.excused[service] |= touched && (unproven || no_worse);
        }
        self.store(write);
        self.check()
    }

    /// A partial scale-down at a steady share makes no call to AWS, so it can keep the one pod that a zonal shift has
    /// taken out of use.
    pub fn keeps_shifted_pod_unread(&self, write: Write, by: Process) -> bool {
        let (Write::Scale { revision, to: 1.. }, evidence) = (write, &self.replicas[by.replica].evidence) else {
            return false;
        };
        self.cluster.services().filter(|service| self.has_shifted_pod(*service, revision)).any(|service| {
            let backend = evidence.backend(&BackendId::Group(self.cluster.groups[service].clone()));
            backend.is_some_and(|backend| Endpoints::new(evidence, backend, None, self.clock.now).fresh().is_none())
        })
    }

    /// A rolling update that may have no pod unavailable has as many healthy pods as its Deployment asks for.
    pub fn check_need(&mut self) -> Outcome {
        let (healthy, need) = (self.healthy_pods(MAIN), self.cluster.replicas as usize);
        if healthy < need {
            note!(self, "LOST: {healthy} pods are healthy, and the need is {need}");
            return Err(Failure::BelowNeed);
        }
        Ok(())
    }
}
