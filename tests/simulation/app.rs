//! One workload in a namespace of its own, behind its own load balancer, and the promise of safety that is made to it.

use std::fmt;
use std::time::Duration;

use kube_belay::evidence::{BackendId, Endpoints, Time};

use crate::balancer::Balancer;
use crate::clock::{Clock, note};
use crate::cluster::{Cluster, MAIN, REVISIONS, SERVICES, SIDE, Shape, Weights, Write};
use crate::flows::Owed;
use crate::objects::percent;
use crate::replica::{Process, Replica};
use crate::replica_sets::{Admission, Worker};
use crate::rules::Rules;
use crate::world::{Event, Failure, Outcome, Tally};

/// Why the rules make no promise for a Service at present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Excuse {
    /// A write was let through with a warning or while AWS was failing, a pod's removal has raced another write, or a
    /// stale deregistration has landed that a restart hid from the guard.
    Limit,
    /// One of its pods was to be caught or was evicted, and the request met a replica that was down or had catching off.
    Unjudged,
}

pub struct Workload {
    pub cluster: Cluster,
    pub balancer: Balancer,
    pub workers: [Worker; REVISIONS],
    /// For each Service.
    pub excused: [Option<Excuse>; 2],
    /// The first loss that did not end the history, because it had an excuse or there is no guard.
    pub lost: Option<Failure>,
    /// The latest of the guard's writes to a ReplicaSet's labels that the API server failed.
    pub label_failed: Option<Time>,
}

impl Workload {
    pub fn new(cluster: Cluster) -> Self {
        let (balancer, workers) = (Balancer::new(&cluster), Default::default());
        Self { balancer, cluster, workers, excused: [None; 2], lost: None, label_failed: None }
    }
}

/// A workload, with as much of the world as it can touch.
pub struct App<'w> {
    pub clock: &'w mut Clock,
    pub cluster: &'w mut Cluster,
    pub balancer: &'w mut Balancer,
    pub workers: &'w mut [Worker; REVISIONS],
    pub excused: &'w mut [Option<Excuse>; 2],
    pub lost: &'w mut Option<Failure>,
    pub replicas: &'w mut [Replica; 2],
    pub tally: &'w mut Tally,
    pub rules: Rules,
    pub owed: Owed,
    /// It is the history's only workload.
    pub alone: bool,
}

pub enum AppEvent {
    /// The ReplicaSet controller looks at a revision.
    Sync(usize),
    PodsStart(Vec<usize>),
    PodEnds(usize),
    RuleLands {
        listener: usize,
        weights: Weights,
    },
    RuleWriteEnds,
    TargetsLand {
        service: usize,
        pods: Vec<usize>,
    },
    TargetsPass {
        service: usize,
        pods: Vec<usize>,
        registered: Time,
    },
    ShiftEnds {
        service: usize,
        pod: usize,
    },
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
            AppEvent::Sync(revision) => self.sync(revision),
            AppEvent::PodEnds(pod) => self.end_pod(pod),
            AppEvent::RuleLands { listener, weights } => self.land_rule(listener, weights),
            AppEvent::RuleWriteEnds => self.end_rule_write(),
            AppEvent::TargetsLand { service, pods } => self.land_targets(service, &pods),
            AppEvent::TargetsPass { service, pods, registered } => self.pass_targets(service, &pods, registered),
            AppEvent::ShiftEnds { service, pod } => self.end_shift(service, pod),
        }
        self.check()
    }

    /// Ends the history, unless the loss has an excuse. With no guard it goes on, to show how the release ends.
    fn lose(&mut self, failure: Failure, excuse: Option<Excuse>, what: fmt::Arguments<'_>) -> Outcome {
        let is_fatal = excuse.is_none() && self.rules != Rules::NoGuard;
        if is_fatal || self.lost.is_none() {
            note!(self, "LOST{}: {what}", if excuse.is_some() { ", with an excuse" } else { "" });
        }
        self.lost.get_or_insert(failure);
        self.tally.excused |= u64::from(excuse.is_some());
        self.tally.unjudged |= u64::from(excuse == Some(Excuse::Unjudged));
        if is_fatal { Err(failure) } else { Ok(()) }
    }

    /// Safety: a backend that gets requests has a pod that serves them.
    pub fn check(&mut self) -> Outcome {
        for service in self.cluster.services() {
            self.excused[service] = self.excused[service].filter(|_| !self.is_secure(service));
            if !self.can_serve(service) && self.gets_requests(service) {
                let forgotten = self.balancer.is_forgotten(service, self.clock.now).then_some(Excuse::Limit);
                let what = format_args!("{} gets requests and has no healthy pod", SERVICES[service]);
                self.lose(Failure::Emptied, self.excused[service].or(forgotten), what)?;
            }
        }
        Ok(())
    }

    /// Safety: the last pods of a revision do not go while a Service that has dropped them still sends them requests.
    fn check_cut_off(&mut self, service: usize, revision: usize, excuse: Option<Excuse>) -> Outcome {
        let what = format_args!("{} still sends requests to the pods of v{revision}", SERVICES[service]);
        let late = self.balancer.has_late_targets(service, self.clock.now).then_some(Excuse::Limit);
        self.lose(Failure::CutOff, late.or(excuse), what)
    }

    /// The old pods behind a following bridge go as in any rolling update, and are owed the need in place of this.
    fn is_cut_off(&self, service: usize, pod: usize) -> bool {
        self.cluster.shape != Shape::Versioned
            && self.lingers(service, pod)
            && !self.balancer.is_forgotten(service, self.clock.now)
    }

    /// Stores a write that was admitted.
    pub fn commit(&mut self, write: Write, admission: Admission) -> Outcome {
        self.tally.admitted += 1;
        // A flip or a weight move may have counted on a pod that has gone since its review began.
        let is_overtaken = !matches!(write, Write::Scale { .. })
            && admission.reviewed.is_some_and(|began| began <= self.cluster.overtaken_at);
        let unproven = (admission.unproven || is_overtaken).then_some(Excuse::Limit);
        // Moving traffic off a backend that has no pods is no worse, wherever it goes.
        let no_worse =
            self.excused[0].or(self.excused[1]).filter(|_| matches!(write, Write::Weigh(_) | Write::DropMain));
        for service in self.cluster.services() {
            let touched = match write {
                // Its pods go later, one by one.
                Write::Scale { revision, .. } if self.rules == Rules::Catching => {
                    let orders = &mut self.workers[revision].orders;
                    orders.unproven |= admission.unproven;
                    orders.as_catch |= admission.as_catch;
                    orders.reviewed = orders.reviewed.or(admission.reviewed);
                    false
                }
                Write::Scale { revision, to } => {
                    let lingers = self.cluster.active(revision).any(|pod| self.is_cut_off(service, pod));
                    if lingers && to == 0 {
                        self.check_cut_off(service, revision, unproven)?;
                    }
                    lingers || self.cluster.selects(service, revision)
                }
                Write::Flip { service: flipped, .. } => service == flipped,
                Write::Weigh(_) | Write::NameSide | Write::DropMain => {
                    percent(service, self.cluster.route_after(write).side) > percent(service, self.cluster.route.0.side)
                }
            };
            self.excused[service] = self.excused[service].or(unproven.or(no_worse).filter(|_| touched));
            if let Some(excuse) = self.excused[service].filter(|_| touched && !matches!(write, Write::Scale { .. })) {
                self.cluster.excused_changes[service] = Some((self.clock.now, excuse));
            }
        }
        self.store(write);
        self.check()
    }

    /// Stores a pod's DELETE or eviction. An excuse covers only the Services that the pod is behind. An eviction
    /// is promised only to leave its backends a healthy pod.
    pub fn delete_pod(&mut self, pod: usize, judged: Time, evicted: bool, excuse: Option<Excuse>) -> Outcome {
        let (revision, healthy) = (self.cluster.pods[pod].revision, self.healthy_pods(MAIN));
        if !self.cluster.pods[pod].is_alive() {
            return Ok(());
        }
        // Its verdict may have relied on a pod that has gone unjudged since.
        let inherited = (judged < self.cluster.unjudged_at).then_some(Excuse::Unjudged);
        if excuse == Some(Excuse::Unjudged) {
            self.cluster.unjudged_at = self.clock.now;
        }
        let excuse = excuse.or(inherited);
        for service in self.cluster.services() {
            if !evicted && self.cluster.wanted[revision] == 0 && self.is_cut_off(service, pod) {
                // Nothing orders a route change or a flip against a removal that has been admitted and not stored.
                let changed = self.balancer.routed_since(service).max(self.cluster.selectors[service].1);
                let raced = (judged < changed).then_some(Excuse::Limit);
                self.check_cut_off(service, revision, excuse.or(raced))?;
            }
            // A pod that had been let go before such a write gave it traffic does not end that write's excuse.
            let earlier = self.cluster.excused_changes[service].filter(|(at, _)| judged <= *at).map(|(_, it)| it);
            self.excused[service] =
                self.excused[service].or(excuse.or(earlier).filter(|_| self.is_behind(service, pod)));
        }
        self.terminate(pod);
        if excuse.is_none() && self.healthy_pods(MAIN) < healthy {
            self.check_need()?;
        }
        self.check()
    }

    fn is_routed(&self, service: usize) -> bool {
        self.gets_requests(service)
            || percent(service, self.cluster.route.0.side) > 0
            || (service == SIDE && self.cluster.has_second_ingress())
    }

    /// After an abort, a bridge is no leftover while it is all that a routed Service has.
    pub fn has_leftovers(&self) -> bool {
        let cluster = &self.cluster;
        let is_needed = |service: usize| {
            self.is_routed(service) && cluster.active(cluster.selectors[service].0).next().is_none() && cluster.aborted
        };
        cluster.caught().next().is_some()
            || cluster.services().any(|service| cluster.bridges[service].is_some() && !is_needed(service))
            || cluster.holds.iter().any(|hold| *hold != (false, None))
    }

    /// Whether a caught pod is behind no Service that has traffic, or is to get any.
    pub fn has_idle_caught_pod(&self) -> bool {
        let is_routed = |service: &usize| self.is_routed(*service);
        self.cluster.caught().any(|pod| self.cluster.services().filter(is_routed).all(|it| !self.is_behind(it, pod)))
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

    /// Whether the process that admits this scale-down started after a bridge had let go of its pods.
    pub fn takes_forgotten_pod(&self, write: Write, by: Process) -> bool {
        let Write::Scale { revision, .. } = write else { return false };
        self.cluster.active(revision).any(|pod| self.balancer.has_forgotten(by, pod, self.clock.now))
    }

    /// A rolling update that may have no pod unavailable has as many healthy pods as its Deployment asks for.
    pub fn check_need(&mut self) -> Outcome {
        let (healthy, need) = (self.healthy_pods(MAIN), self.cluster.replicas as usize);
        if healthy < need && self.owed == Owed::Need && self.rules != Rules::NoGuard {
            note!(self, "LOST: {healthy} pods are healthy, and the need is {need}");
            return Err(Failure::BelowNeed);
        }
        Ok(())
    }
}
