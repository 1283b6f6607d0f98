//! The ReplicaSet controller. With catching on it sends a DELETE for each surplus pod, and heeds the answers.
//! Otherwise no webhook hears of pods, so they come and go with the write that resizes their ReplicaSet.

use std::time::Duration;

use kube_belay::evidence::Time;

use crate::app::{App, AppEvent};
use crate::choices::Site;
use crate::clock::{millis, note, secs};
use crate::cluster::{Phase, Pod};
use crate::objects::Key;
use crate::removals::{Caller, Removal, Reply};
use crate::rules::Rules;

/// How long it waits to see a pod go that it has deleted.
const EXPECTATION: Duration = secs(300);
/// How long its cache may take to show a catch.
const CACHE_LAG: Duration = secs(1);
/// From the DELETE of a pod until the kubelet has removed it.
const GRACE_PERIOD: Duration = secs(30);

/// What the controller has under way for one ReplicaSet.
#[derive(Default)]
pub struct Worker {
    /// It does not look at the ReplicaSet again until these DELETEs have their answers.
    unanswered: usize,
    /// That of the ReplicaSet when this pass began.
    generation: i64,
    failed: bool,
    /// How many passes in a row have had an error.
    failures: u32,
    /// Caught pods that its cache still shows as its own, and until when.
    repeats: Vec<(usize, Time)>,
    stalled_until: Time,
    /// How the scale-downs passed that it has yet to carry out.
    pub orders: Admission,
}

/// What the verdict on an admitted write has left open.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Admission {
    /// It carries no promise for the Services that it touches.
    pub unproven: bool,
    /// It is safe only if its pods are caught.
    pub as_catch: bool,
    /// When its review began.
    pub reviewed: Option<Time>,
}

impl App<'_> {
    pub fn resize(&mut self, revision: usize, to: u32) {
        let template = self.cluster.template();
        if std::mem::replace(&mut self.cluster.wanted[revision], to) < to {
            self.cluster.grew[revision] = self.clock.now;
        }
        self.cluster.generations[revision] += 1;
        self.cluster.versions[revision] += 1;
        if self.cluster.template() != template {
            self.publish([Key::Owner]);
        }
        if self.rules == Rules::Catching {
            self.publish([Key::ReplicaSet(revision)]);
            return self.wake(revision);
        }
        let (mut pods, surplus) = (self.create_pods(revision), self.cluster.surplus(revision));
        surplus.iter().for_each(|pod| self.cluster.pods[*pod].phase = Phase::Deleted);
        pods.extend(surplus);
        self.cluster.observed[revision] = self.cluster.generations[revision];
        self.publish([Key::ReplicaSet(revision)]);
        self.publish(pods.into_iter().map(Key::Pod));
    }

    /// The ReplicaSet or one of its pods has changed.
    pub fn wake(&mut self, revision: usize) {
        let delay = self.clock.delay(Site::Sync, &[Duration::ZERO, secs(1), secs(20)]);
        self.schedule(delay, AppEvent::Sync(revision));
    }

    pub fn sync(&mut self, revision: usize) {
        let worker = &mut self.workers[revision];
        if worker.unanswered > 0 || self.clock.now < worker.stalled_until {
            return;
        }
        let mut going: Vec<_> = worker.repeats.drain(..).filter(|it| self.clock.now < it.1).map(|it| it.0).collect();
        let repeat = !going.is_empty();
        if !repeat {
            let new = self.create_pods(revision);
            self.publish(new.into_iter().map(Key::Pod));
            going = self.cluster.surplus(revision);
        }
        self.tally.repeats += u64::from(repeat);
        if going.is_empty() {
            self.workers[revision] = Worker::default();
            return self.write_status(revision, self.cluster.generations[revision]);
        }
        self.workers[revision].generation = self.cluster.generations[revision];
        self.workers[revision].unanswered = going.len();
        let tries = self.workers[revision].failures;
        going.into_iter().for_each(|pod| self.ask_to_remove(pod, Caller::ReplicaSet { repeat }, tries));
    }

    pub fn answer_replica_set(&mut self, Removal { pod, caller, .. }: Removal, reply: Reply) {
        let Pod { revision, .. } = self.cluster.pods[pod];
        let is_taken = self.cluster.pods[pod].caught.is_some();
        if reply == Reply::Done && is_taken {
            note!(self, "the controller of v{revision} waits to see a pod go that is no longer its own");
            self.tally.stalls += 1;
            self.workers[revision].stalled_until = self.clock.now + EXPECTATION;
            self.clock.disturb(EXPECTATION);
            self.schedule(EXPECTATION, AppEvent::Sync(revision));
        } else if is_taken
            && caller == (Caller::ReplicaSet { repeat: false })
            && self.clock.choices.pick(Site::Repeat, &[false, true])
        {
            self.workers[revision].repeats.push((pod, self.clock.now + CACHE_LAG));
        }
        let worker = &mut self.workers[revision];
        worker.failed |= reply == Reply::TryAgain;
        worker.unanswered -= 1;
        if worker.unanswered == 0 {
            worker.failures = if std::mem::take(&mut worker.failed) { worker.failures + 1 } else { 0 };
            let backoff = (millis(5) * (1 << worker.failures.min(18))).min(secs(1000));
            let generation = worker.generation;
            self.write_status(revision, generation);
            self.schedule(backoff, AppEvent::Sync(revision));
        }
    }

    /// Every pass ends with this, even one that has failed.
    fn write_status(&mut self, revision: usize, generation: i64) {
        if std::mem::replace(&mut self.cluster.observed[revision], generation) != generation {
            self.publish([Key::ReplicaSet(revision)]);
        }
    }

    fn create_pods(&mut self, revision: usize) -> Vec<usize> {
        let missing = (self.cluster.wanted[revision] as usize).saturating_sub(self.cluster.active(revision).count());
        let first = self.cluster.pods.len();
        self.cluster.pods.extend(std::iter::repeat_n(Pod::new(revision, Phase::Starting), missing));
        let pods: Vec<_> = (first..first + missing).collect();
        if missing > 0 {
            let delay = self.clock.delay(Site::PodStart, &[secs(5), secs(60)]);
            self.schedule(delay, AppEvent::PodsStart(pods.clone()));
        }
        pods
    }

    pub fn start_pods(&mut self, pods: &[usize]) {
        let started: Vec<_> =
            pods.iter().copied().filter(|it| self.cluster.pods[*it].phase == Phase::Starting).collect();
        if !started.is_empty() {
            note!(self, "{} Ready", self.cluster.list(&started));
            started.iter().for_each(|pod| self.cluster.pods[*pod].phase = Phase::Ready);
            self.publish(started.into_iter().map(Key::Pod));
            self.reconcile_targets();
        }
    }

    pub fn terminate(&mut self, pod: usize) {
        self.cluster.pods[pod].phase = Phase::Deleted;
        self.publish([Key::Pod(pod)]);
        self.reconcile_targets();
        self.schedule(GRACE_PERIOD, AppEvent::PodEnds(pod));
        if self.cluster.pods[pod].caught.is_none() {
            self.wake(self.cluster.pods[pod].revision);
        }
    }

    pub fn end_pod(&mut self, pod: usize) {
        self.cluster.pods[pod].phase = Phase::Gone;
        self.publish([Key::Pod(pod)]);
    }
}
