//! Which ELBv2 call is made next, and which facts its answer gives. `schedule` picks a reading, `job` turns it into
//! calls, and each call takes a token from the `limiter`.

mod job;
mod limiter;
mod locations;
mod schedule;
mod want;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::job::{ElbCall, ElbError, ElbReply, Listener, Operation};
use self::job::{Found, Running};
pub(super) use self::limiter::Limiter;
use self::locations::Task;
pub use self::schedule::Status;
use self::schedule::{Job, Schedule};
pub use self::want::Priority;
pub(crate) use self::want::{Purpose, Want};
use super::LOOK_GAP;
use super::context::NEVER;
use crate::evidence::{Aspect, BackendId, Evidence, Fact, LiveRule, Name, Read, Role, Stamp, Time, Timing};

type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

/// Goes back with the result of a call to ELBv2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId(u64);

/// On whose behalf a group is read.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Namespaces are served in turn.
    pub namespace: Name,
    pub role: Option<Role>,
}

impl Source {
    /// Absent for a group that no binding names: those are never read.
    pub fn of(read: &Read, evidence: &Evidence) -> Option<Self> {
        let bindings = &evidence.backend(&BackendId::Group(read.group.clone()))?.group.as_ref()?.bindings;
        // The oldest binding speaks for the group, so that a later one cannot spoil its readings.
        let (id, binding) = bindings.first()?;
        Some(Self { namespace: id.namespace.clone(), role: binding.role.clone() })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Rates {
    /// Calls a second.
    pub rate: f64,
    pub burst: u32,
}

pub(crate) struct Readings {
    schedule: Schedule,
    jobs: BTreeMap<JobId, Running>,
    started: u64,
    due: Time,
}

impl Readings {
    pub(crate) fn new(Rates { rate, burst }: Rates, now: Time) -> Self {
        Self { schedule: Schedule::new(rate, burst, now), jobs: BTreeMap::new(), started: 0, due: NEVER }
    }

    pub(crate) fn rate(&self) -> f64 {
        self.schedule.limiter.rate()
    }

    /// When `poll_call` may have more, as of its last answer.
    pub(crate) fn due(&self) -> Time {
        self.due
    }

    /// Asks for a reading sent no earlier than `since`. Those who ask share one.
    pub(crate) fn urge(
        &mut self,
        read: &Read,
        source: &Source,
        want: impl Into<Want>,
        since: Time,
        now: Time,
    ) -> Status {
        self.schedule.urge(read, source, want.into(), since, now)
    }

    /// Has something read again if the last attempt was `every` ago. Otherwise returns when it will have been.
    pub(crate) fn warm(
        &mut self,
        read: &Read,
        source: &Source,
        want: impl Into<Want>,
        every: Duration,
        now: Time,
    ) -> Time {
        self.schedule.warm(read, source, want.into(), every, now)
    }

    /// Drops a reading that has been queued since `before`.
    pub(super) fn withdraw(&mut self, read: &Read, before: Time) {
        self.schedule.withdraw(read, before);
    }

    /// Has the stalest reading taken, if the sweep's share of the rate allows. Returns when to sweep again, unless a
    /// reading ends before.
    pub(crate) fn sweep(&mut self, evidence: &Evidence, now: Time) -> Time {
        match self.schedule.sweep_may_read(now) {
            Some(at) if at <= now => {}
            later => return later.unwrap_or(NEVER),
        }
        let reads = evidence.backends().flat_map(|it| [it.read(Aspect::Rules), it.read(Aspect::Health)]).flatten();
        match self.schedule.stalest(reads) {
            Some((read, due)) if due <= now => {
                self.schedule.sweep(&read, &Source::of(&read, evidence).unwrap_or_default(), now);
                now + LOOK_GAP
            }
            later => later.map_or(NEVER, |(_, due)| due),
        }
    }

    pub(crate) fn forget_unbound(&mut self, evidence: &Evidence) {
        self.schedule.retain(|group| evidence.backend(&BackendId::Group(group.clone())).is_some());
    }

    /// The next call to make now. Jobs that have begun come first, so that a walk is not stale at birth.
    pub(crate) fn poll_call(&mut self, now: Time) -> Option<(JobId, ElbCall)> {
        loop {
            self.due = NEVER;
            let waiting = self.jobs.iter_mut().filter(|(_, running)| running.awaits_token());
            if let Some((id, running)) = waiting.min_by_key(|(_, running)| running.job.rank()) {
                match self.schedule.call(&mut running.job, now) {
                    None => return Some((*id, running.send(now))),
                    Some(wait) => self.due = now + wait,
                }
            }
            match self.schedule.next(now) {
                Ok(job) => {
                    self.started += 1;
                    self.jobs.insert(JobId(self.started), Running::new(job));
                }
                Err(at) => {
                    self.due = self.due.min(at);
                    return None;
                }
            }
        }
    }

    /// Returns each reading that the call completes, or its failure. They must be in the evidence before anything
    /// is judged again.
    pub(crate) fn replied(&mut self, id: JobId, result: Result<ElbReply, ElbError>, now: Time) -> Vec<Fact> {
        match &result {
            Ok(_) => self.schedule.limiter.succeeded(now),
            Err(ElbError::Throttled(_)) => {
                self.schedule.limiter.throttled(now);
                self.jobs.get_mut(&id).into_iter().for_each(|running| self.schedule.retry(&mut running.job));
            }
            Err(ElbError::NotFound(_) | ElbError::Failed(_)) => {}
        }
        self.due = now;
        let Some(outcome) = self.jobs.get_mut(&id).and_then(|running| running.step(result)) else { return Vec::new() };
        let Some(Running { job, .. }) = self.jobs.remove(&id) else { return Vec::new() };
        self.schedule.end(&job);
        match outcome {
            Ok(found) => self.deliver(&job, found, Stamp { sent: job.started, answered: now }),
            Err(error) => {
                self.schedule.failed(&job, now);
                if let (Task::Walk(balancer), ElbError::NotFound(_)) = (&job.task, &error) {
                    self.schedule.locations.lost(balancer);
                }
                job.reads.into_iter().map(|read| Fact::Unreadable { read, cause: error.cause().clone() }).collect()
            }
        }
    }

    fn deliver(&mut self, job: &Job, found: Found, stamp: Stamp) -> Vec<Fact> {
        // Such a walk can never be had any fresher, so its age counts from its last call. One that was kept waiting can.
        let limiter = &self.schedule.limiter;
        let is_long = matches!(found, Found::Rules { calls, .. }
            if f64::from(calls) > limiter.burst() && stamp.answered.since(stamp.sent) <= limiter.interval() * 2 * calls);
        let (balancer, rules): (_, Vec<(Name, Vec<LiveRule>)>) = match found {
            Found::NoGroup => {
                for what in [Aspect::Rules, Aspect::Health] {
                    self.schedule.delivered(Read { group: job.group.clone(), what }, stamp.sent);
                }
                return vec![Fact::GroupNotFound { group: job.group.clone(), stamp }];
            }
            Found::Targets(targets) => {
                self.schedule.delivered(Read { group: job.group.clone(), what: Aspect::Health }, stamp.sent);
                return vec![Fact::Targets { group: job.group.clone(), targets, stamp }];
            }
            Found::Balancer(Some(balancer)) => {
                self.schedule.located(job, balancer);
                return Vec::new();
            }
            Found::Balancer(None) => (None, vec![(job.group.clone(), Vec::new())]),
            Found::Rules { balancer, by_group, calls } => {
                let unnamed = self.schedule.walked(job, &balancer, &by_group.keys().cloned().collect(), calls);
                (Some(balancer), by_group.into_iter().chain(unnamed.into_iter().map(|it| (it, Vec::new()))).collect())
            }
        };
        let mut facts = Vec::new();
        for (group, rules) in rules {
            let read = Read { group: group.clone(), what: Aspect::Rules };
            self.schedule.delivered(read.clone(), stamp.sent);
            facts.push(Fact::Rules { group, balancer: balancer.clone(), rules, stamp });
            facts.extend(is_long.then(|| Fact::Kept { read, until: stamp.answered + Timing::FRESH }));
        }
        facts
    }
}
