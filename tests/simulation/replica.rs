//! A replica of the guard: the real engine and evidence, driven as `guard` drives them. It can be killed after any
//! effect.

use std::fmt;

use kube_belay::engine::{Effect, Engine, Input, Report, ReviewId, Settings, View};
use kube_belay::evidence::{Evidence, Time};
use kube_belay::policy::Change;

use crate::aws::Account;
use crate::choices::Site;
use crate::clock::{START, note, secs};
use crate::cluster::LONG_AGO;
use crate::rules::{Rules, WEBHOOK_TIMEOUT, settings};
use crate::watches::Watches;
use crate::world::{Event, Outcome, World};

/// From a kill until the next process has listed the cluster.
pub const DOWNTIME: std::time::Duration = secs(2);
/// A kill comes after one of the next so many effects.
const FUSES: [u8; 16] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16];

/// One life of a replica. What was meant for an earlier one is not heard.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub replica: usize,
    life: u32,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "replica {}", ["A", "B"][self.replica])
    }
}

pub struct Replica {
    pub process: Process,
    /// Absent while it is down.
    engine: Option<Engine>,
    settings: Settings,
    pub evidence: Evidence,
    loaded_at: Time,
    pub timeout: Option<Time>,
    /// A watch has delivered something that the engine has not been told of.
    pub changed: bool,
    pub watches: Watches,
    pub account: Account,
    /// The resource versions of the Lease and of the history when each was last read.
    pub lease_read: u64,
    pub history_read: u64,
    /// Until when the API server fails its reads.
    pub cut_off_until: Time,
    /// How many more effects it lives for.
    fuse: Option<u8>,
    pub killed: Time,
}

impl Replica {
    pub fn new(replica: usize, rules: Rules) -> Self {
        Self::start(Process { replica, life: 0 }, rules, rules == Rules::Catching, START, LONG_AGO)
    }

    fn start(process: Process, rules: Rules, catch: bool, now: Time, loaded_at: Time) -> Self {
        Self {
            process,
            engine: (rules != Rules::NoGuard).then(|| Engine::new(settings(catch), now)),
            settings: settings(catch),
            evidence: Evidence::new(rules.timing()),
            loaded_at,
            timeout: None,
            changed: true,
            watches: Watches::default(),
            account: Account::new(now),
            lease_read: 0,
            history_read: 0,
            cut_off_until: LONG_AGO,
            fuse: None,
            killed: LONG_AGO,
        }
    }

    pub fn catches(&self) -> bool {
        self.settings.policy.catch
    }

    pub fn is_up(&self) -> bool {
        self.engine.is_some()
    }
}

impl World {
    pub fn is_running(&self, process: Process) -> bool {
        self.replicas[process.replica].process == process && self.replicas[process.replica].is_up()
    }

    pub fn review(&mut self, process: Process, id: ReviewId, change: Change) -> Outcome {
        let Replica { settings, evidence, loaded_at, .. } = &self.replicas[process.replica];
        let cache = View { evidence, loaded_at: Some(*loaded_at), blind: None, stale: None };
        match settings.answer_from_cache(vec![change], &cache, self.clock.now) {
            Ok(answer) => {
                let follow_up = answer.follow_up();
                self.carry_out(process, Effect::Answer { review: id, answer: Box::new(answer) })?;
                follow_up.map_or(Ok(()), |input| self.tell(process, input))
            }
            Err(changes) => self.tell(process, Input::Review { id, changes, timeout: WEBHOOK_TIMEOUT }),
        }
    }

    pub fn tell(&mut self, process: Process, input: Input) -> Outcome {
        let Replica { process: current, engine, evidence, loaded_at, timeout, .. } =
            &mut self.replicas[process.replica];
        let Some(engine) = engine.as_mut().filter(|_| *current == process) else { return Ok(()) };
        self.clock.advance(self.clock.now);
        engine.handle(input, &View { evidence, loaded_at: Some(*loaded_at), blind: None, stale: None }, self.clock.now);
        *timeout = engine.poll_timeout();
        while let Some(effect) = self.replicas[process.replica].engine.as_mut().and_then(Engine::poll_effect) {
            self.carry_out(process, effect)?;
        }
        Ok(())
    }

    fn carry_out(&mut self, process: Process, effect: Effect) -> Outcome {
        match effect {
            Effect::Answer { review, answer } => {
                let unproven = self.replicas[process.replica].account.is_failing(self.clock.now);
                if self.removals.has(review) {
                    self.hear_of_pod(review, &answer.verdict, unproven);
                } else {
                    self.hear(review, &answer.verdict, unproven)?;
                }
            }
            Effect::Api { ticket, call, by } => self.call_api(process, ticket, call, by),
            Effect::Elb { job, call } => self.call_elb(process, job, call)?,
            Effect::Learn(fact) => self.replicas[process.replica].evidence.apply(fact),
            Effect::Report(Report::Failed { what, error }) => note!(self, "{process} {what}: {error}"),
            Effect::Report(_) => {}
        }
        let fuse = &mut self.replicas[process.replica].fuse;
        *fuse = fuse.map(|left| left - 1);
        if *fuse == Some(0) {
            self.kill(process);
        }
        Ok(())
    }

    /// Picks what goes wrong around a review.
    pub fn tempt_fate(&mut self) {
        self.change_aws_weather();
        if let Some(index) = self.clock.choices.pick(Site::ApiRead, &[None, Some(0), Some(1)]) {
            let lasts = self.clock.delay(Site::Outage, &[secs(1), secs(20)]);
            note!(self, "the API server fails the reads of {} for {lasts:?}", self.replicas[index].process);
            self.replicas[index].cut_off_until = self.clock.now + lasts;
        }
        if let Some(index) = self.clock.choices.pick(Site::Relist, &[None, Some(0), Some(1)]) {
            note!(self, "{} relists", self.replicas[index].process);
            self.relist(index);
        }
        if let Some(index) = self.clock.choices.pick(Site::Kill, &[None, Some(0), Some(1)]) {
            self.light_fuse(index, &FUSES);
        }
    }

    /// Picks whether a replica dies around one of its own writes.
    pub fn tempt_fate_of(&mut self, process: Process) {
        if self.clock.choices.pick(Site::Kill, &[false, true]) {
            self.light_fuse(process.replica, &FUSES[..4]);
        }
    }

    fn light_fuse(&mut self, index: usize, fuses: &[u8]) {
        self.replicas[index].fuse = Some(self.clock.choices.pick(Site::Fuse, fuses));
    }

    pub fn kill(&mut self, process: Process) {
        note!(self, "{process} is killed");
        let replica = &mut self.replicas[process.replica];
        (replica.engine, replica.timeout, replica.fuse, replica.killed) = (None, None, None, self.clock.now);
        self.tally.kills += 1;
        self.clock.schedule(DOWNTIME, Event::Restart(process.replica));
        self.fail_reviews(process);
        self.fail_pod_reviews(process);
    }

    /// Ends a process that has the old settings. One that is down will start with the new.
    pub fn replace(&mut self, index: usize) {
        if self.replicas[index].is_up() && self.replicas[index].catches() != self.catching {
            self.kill(self.replicas[index].process);
        }
    }

    pub fn restart(&mut self, index: usize) {
        let Replica { process, killed, .. } = self.replicas[index];
        let (process, now) = (Process { life: process.life + 1, ..process }, self.clock.now);
        self.replicas[index] = Replica { killed, ..Replica::start(process, self.rules, self.catching, now, now) };
        for it in &mut self.workloads {
            it.balancer.forget_deleted_bindings(it.cluster.bound);
            it.balancer.forget_removed_bridges(&it.cluster, process, now);
        }
        self.relist(index);
        self.replicas[index].loaded_at = self.clock.now;
    }
}
