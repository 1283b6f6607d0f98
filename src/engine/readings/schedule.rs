//! Which ELBv2 reading is taken next.
//!
//! A group's rules are read by walking its whole load balancer, which serves every group on it at once.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Source;
use super::limiter::Limiter;
use crate::engine::context::NEVER;
use crate::evidence::{Aspect, Name, Read, Time};

/// The share of the rate that the sweep may use.
const SWEEP_SHARE: f64 = 0.2;
/// The sweep reads nothing more often than this, however small the cluster.
const SWEEP_GAP: Duration = Duration::from_secs(10);
/// The share of the burst that is left for readings that a write is waiting for.
const RESERVE: f64 = 0.4;
const MAX_IN_FLIGHT: usize = 16;
/// Once other calls succeed, a failure speaks for its reading no longer than this.
const FAILURE_STANDS: Duration = Duration::from_secs(15);

type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A write is waiting for it, or it completes readings that would otherwise go stale.
    Urgent,
    /// A write that was denied cannot be judged again without it.
    Held,
    Hot,
    Sweep,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Task {
    /// Find the group's load balancer.
    Locate,
    Walk(Name),
    Health,
}

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub task: Task,
    pub group: Name,
    pub source: Source,
    pub started: Time,
    /// The readings that it is to deliver.
    pub reads: Vec<Read>,
    /// Tokens that are set aside for its calls, so that a walk is not drawn out by others and stale at birth.
    pub promised: u32,
    priority: Priority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done,
    /// It is waiting for the limiter or for its answer, and nothing says that AWS will fail it.
    Pending,
    /// The last attempt failed, and the next one is under way.
    Retrying,
    Failed,
}

#[derive(Default)]
struct Slot {
    source: Source,
    want: Option<(Priority, Time)>,
    running: bool,
    attempted: Time,
    succeeded: Time,
    failures: u32,
    retry_at: Time,
}

struct Location {
    balancer: Name,
    /// ELBv2 has just said so, so a walk that does not find the group means that no rule names it.
    vouched: bool,
}

pub(super) struct Schedule {
    pub limiter: Limiter,
    sweep: Limiter,
    /// The least time between two hot readings of the same thing.
    pace: Duration,
    slots: HashMap<Read, Slot>,
    wanted: BTreeSet<Read>,
    locations: HashMap<Name, Location>,
    /// How many calls each load balancer's last walk took.
    costs: HashMap<Name, u32>,
    walking: Vec<Name>,
    in_flight: usize,
    promised: u32,
    /// When each namespace was last served.
    turns: HashMap<Name, Time>,
    /// When any reading was last delivered.
    worked: Time,
}

impl Schedule {
    pub(super) fn new(rate: f64, burst: u32, now: Time) -> Self {
        Self {
            limiter: Limiter::new(rate, burst.into(), now),
            sweep: Limiter::new(rate * SWEEP_SHARE, f64::from(burst) * (1.0 - RESERVE), now),
            pace: Duration::from_secs_f64((3.0 / rate).clamp(0.5, 60.0)),
            slots: HashMap::default(),
            wanted: BTreeSet::new(),
            locations: HashMap::default(),
            costs: HashMap::default(),
            walking: Vec::new(),
            in_flight: 0,
            promised: 0,
            turns: HashMap::default(),
            worked: Time::default(),
        }
    }

    fn want(&mut self, read: &Read, source: &Source, priority: Priority, due: Time) {
        let slot = self.slots.entry(read.clone()).or_default();
        slot.source = source.clone();
        let want = (priority, due.max(slot.retry_at));
        slot.want = Some(slot.want.map_or(want, |earlier| earlier.min(want)));
        self.wanted.insert(read.clone());
    }

    /// Asks for a reading sent no earlier than `since`. Those who ask share one.
    pub(super) fn urge(&mut self, read: &Read, source: &Source, priority: Priority, since: Time, now: Time) -> Status {
        let slot = self.slots.entry(read.clone()).or_default();
        if slot.succeeded >= since {
            return Status::Done;
        }
        let status = match slot.failures {
            0 => Status::Pending,
            _ if now < slot.retry_at => Status::Failed,
            _ if now < slot.retry_at + FAILURE_STANDS || self.worked < slot.attempted => Status::Retrying,
            _ => Status::Pending,
        };
        if !(slot.running && slot.attempted >= since) {
            self.want(read, source, priority, now);
        }
        status
    }

    /// Asks for one more reading if the last was `every` so long ago. If not, returns when it will have been.
    pub(super) fn warm(&mut self, read: &Read, source: &Source, every: Duration, now: Time) -> Time {
        let slot = self.slots.entry(read.clone()).or_default();
        let due = slot.attempted + every.max(self.pace);
        if now < due {
            return due;
        }
        if !slot.running {
            self.want(read, source, Priority::Hot, now);
        }
        NEVER
    }

    /// When the sweep's share of the rate allows another reading. Absent while its last has yet to start.
    pub(super) fn sweep_may_read(&mut self, now: Time) -> Option<Time> {
        let busy = self.wanted.iter().any(|read| matches!(self.slots[read].want, Some((Priority::Sweep, _))));
        (!busy).then(|| now + self.sweep.wait_for(1.0, now).unwrap_or_default())
    }

    /// The reading that has waited longest, and when it will have waited long enough. Rules come before health.
    pub(super) fn stalest(&self, reads: impl Iterator<Item = Read>) -> Option<(Read, Time)> {
        let idle = reads.filter_map(|read| match self.slots.get(&read) {
            Some(slot) if slot.running || slot.want.is_some() => None,
            slot => Some((slot.map_or(Time::default(), |slot| slot.attempted), read.what, read)),
        });
        idle.min().map(|(attempted, _, read)| (read, attempted + SWEEP_GAP))
    }

    pub(super) fn sweep(&mut self, read: &Read, source: &Source, now: Time) {
        self.want(read, source, Priority::Sweep, now);
    }

    fn task(&self, read: &Read) -> (Task, u32) {
        match (read.what, self.locations.get(&read.group)) {
            (Aspect::Health, _) => (Task::Health, 1),
            (Aspect::Rules, None) => (Task::Locate, 1),
            (Aspect::Rules, Some(Location { balancer, .. })) => {
                (Task::Walk(balancer.clone()), self.costs.get(balancer).copied().unwrap_or(3))
            }
        }
    }

    /// The job to start now, or when to ask again unless something is wanted or ends before.
    pub(super) fn next(&mut self, now: Time) -> Result<Job, Time> {
        let retries = self.wanted.iter().filter_map(|read| Some(self.slots[read].want?.1)).filter(|due| now < *due);
        let idle = retries.fold(NEVER, Time::min);
        let ready = self.wanted.iter().filter_map(|read| {
            let slot = &self.slots[read];
            let (priority, due) = slot.want.filter(|(_, due)| *due <= now && !slot.running)?;
            let blocked = matches!(self.task(read).0, Task::Walk(balancer) if self.walking.contains(&balancer));
            (!blocked).then(|| (priority, self.turns.get(&slot.source.namespace).copied(), due, read))
        });
        let (priority, .., read) = ready.min().filter(|_| self.in_flight < MAX_IN_FLIGHT).ok_or(idle)?;
        let (read, (task, cost)) = (read.clone(), self.task(read));
        let reserve = if priority == Priority::Urgent { 0.0 } else { self.limiter.burst() * RESERVE };
        let tokens = f64::from(self.promised + cost) + reserve;
        if self.in_flight > 0 && tokens > self.limiter.burst() {
            return Err(idle);
        }
        if let Some(wait) = self.limiter.wait_for(tokens, now) {
            return Err(idle.min(now + wait));
        }

        let mut reads = vec![read.clone()];
        if let Task::Walk(balancer) = &task {
            let along = |other: &&Read| **other != read && !self.slots[*other].running && self.task(other).0 == task;
            reads.extend(self.wanted.iter().filter(along).cloned());
            self.walking.push(balancer.clone());
        }
        for read in &reads {
            let slot = self.slots.entry(read.clone()).or_default();
            (slot.want, slot.running, slot.attempted) = (None, true, now);
            self.wanted.remove(read);
        }
        let source = self.slots[&read].source.clone();
        // Finding the load balancer is half a turn: the walk that follows must not go to the back.
        if task != Task::Locate {
            self.turns.insert(source.namespace.clone(), now);
        }
        self.in_flight += 1;
        self.promised += cost;
        Ok(Job { task, group: read.group, source, started: now, reads, promised: cost, priority })
    }

    /// Takes the token for one of a job's calls, or says how long to wait for it.
    pub(super) fn call(&mut self, job: &mut Job, now: Time) -> Option<Duration> {
        let wait = self.limiter.wait_for(1.0, now);
        if wait.is_none() {
            self.limiter.spend(1.0, now);
            if job.priority == Priority::Sweep {
                self.sweep.spend(1.0, now);
            }
            let kept = u32::from(job.promised > 0);
            (job.promised, self.promised) = (job.promised - kept, self.promised - kept);
        }
        wait
    }

    /// Ends a job. Its readings are then marked as `delivered` or `failed`, or go on to their next step.
    pub(super) fn end(&mut self, job: &Job) {
        self.in_flight -= 1;
        self.promised -= job.promised;
        self.walking.retain(|balancer| job.task != Task::Walk(balancer.clone()));
        for read in &job.reads {
            self.slots.entry(read.clone()).or_default().running = false;
        }
    }

    pub(super) fn delivered(&mut self, read: Read, sent: Time) {
        self.worked = self.worked.max(sent);
        let slot = self.slots.entry(read.clone()).or_default();
        (slot.succeeded, slot.attempted) = (slot.succeeded.max(sent), slot.attempted.max(sent));
        (slot.failures, slot.retry_at) = (0, Time::default());
        // Whoever needs a later reading than this one asks again.
        slot.want = None;
        self.wanted.remove(&read);
    }

    pub(super) fn failed(&mut self, job: &Job, now: Time) {
        for read in &job.reads {
            let slot = self.slots.entry(read.clone()).or_default();
            slot.retry_at = now + Duration::from_millis(500 << slot.failures.min(4));
            slot.failures += 1;
            slot.want = slot.want.map(|(priority, _)| (priority, slot.retry_at));
        }
    }

    pub(super) fn located(&mut self, job: &Job, balancer: Name) {
        self.locations.insert(job.group.clone(), Location { balancer, vouched: true });
        self.again(job, &Read { group: job.group.clone(), what: Aspect::Rules });
    }

    /// Notes what a walk found. Returns the groups that it was for, and that no rule names.
    pub(super) fn walked(&mut self, job: &Job, balancer: &Name, named: &BTreeSet<Name>, calls: u32) -> Vec<Name> {
        self.costs.insert(balancer.clone(), calls);
        for group in named {
            self.locations.insert(group.clone(), Location { balancer: balancer.clone(), vouched: false });
        }
        let mut unnamed = Vec::new();
        for read in job.reads.iter().filter(|read| !named.contains(&read.group)) {
            // It may have moved to another load balancer, which only ELBv2 can say.
            match self.locations.remove(&read.group) {
                Some(Location { vouched: true, .. }) => unnamed.push(read.group.clone()),
                _ => self.again(job, read),
            }
        }
        unnamed
    }

    /// A load balancer that is gone says nothing about where its groups are.
    pub(super) fn lost(&mut self, balancer: &Name) {
        self.locations.retain(|_, location| location.balancer != *balancer);
    }

    fn again(&mut self, job: &Job, read: &Read) {
        let source = self.slots.get(read).map_or(&job.source, |slot| &slot.source).clone();
        self.want(read, &source, job.priority, job.started);
    }

    /// Forgets the groups that are no longer bound.
    pub(super) fn retain(&mut self, bound: impl Fn(&Name) -> bool) {
        self.slots.retain(|read, slot| slot.running || bound(&read.group));
        self.wanted.retain(|read| self.slots.contains_key(read));
        self.locations.retain(|group, _| bound(group));
        let balancers: BTreeSet<_> = self.locations.values().map(|location| &location.balancer).collect();
        self.costs.retain(|balancer, _| balancers.contains(balancer));
        let namespaces: BTreeSet<_> = self.slots.values().map(|slot| &slot.source.namespace).collect();
        self.turns.retain(|namespace, _| namespaces.contains(namespace));
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::{Held, Urgent};
    use super::*;

    const T0: Time = Time::from_secs(1000);

    fn read(group: &str, what: Aspect) -> Read {
        Read { group: group.into(), what }
    }

    fn from(namespace: &str) -> Source {
        Source { namespace: namespace.into(), role: None }
    }

    /// Runs health jobs until none is wanted, and returns their groups in order.
    fn drain(schedule: &mut Schedule) -> Vec<Name> {
        let (mut now, mut order) = (T0, Vec::new());
        while !schedule.wanted.is_empty() {
            now = now + Duration::from_millis(10);
            let Ok(mut job) = schedule.next(now) else { continue };
            assert_eq!(schedule.call(&mut job, now), None);
            schedule.end(&job);
            schedule.delivered(read(&job.group, Aspect::Health), now);
            order.push(job.group);
        }
        order
    }

    #[test]
    fn waiters_share_one_reading() {
        let (mut schedule, health) = (Schedule::new(1.0, 10, T0), read("a", Aspect::Health));
        (0..100).for_each(|_| assert_eq!(schedule.urge(&health, &from("shop"), Urgent, T0, T0), Status::Pending));
        assert_eq!(drain(&mut schedule), ["a"]);
        assert_eq!(schedule.urge(&health, &from("shop"), Urgent, T0, T0), Status::Done);
    }

    #[test]
    fn namespaces_take_turns_and_waiters_come_first() {
        let mut schedule = Schedule::new(1.0, 1, T0);
        schedule.warm(&read("0", Aspect::Health), &from("idle"), Duration::ZERO, T0);
        for (group, namespace) in [("a1", "busy"), ("a2", "busy"), ("a3", "busy"), ("b", "quiet")] {
            schedule.urge(&read(group, Aspect::Health), &from(namespace), Urgent, T0, T0);
        }
        assert_eq!(drain(&mut schedule), ["a1", "b", "a2", "a3", "0"]);
    }

    #[test]
    fn holds_leave_tokens_for_a_write_that_waits() {
        let mut schedule = Schedule::new(1.0, 10, T0);
        for group in 0..50 {
            schedule.urge(&read(&group.to_string(), Aspect::Health), &from("shop"), Held, T0, T0);
        }
        while schedule.next(T0).is_ok() {}
        schedule.urge(&read("9", Aspect::Health), &from("shop"), Urgent, T0, T0);
        assert_eq!(schedule.next(T0).unwrap().group, "9");
    }

    #[test]
    fn a_failure_is_reported_at_once_until_it_is_time_to_retry() {
        let (mut schedule, bad) = (Schedule::new(1.0, 10, T0), read("bad", Aspect::Rules));
        schedule.urge(&bad, &from("shop"), Urgent, T0, T0);
        let job = schedule.next(T0).unwrap();
        schedule.end(&job);
        schedule.failed(&job, T0);
        assert_eq!(schedule.urge(&bad, &from("shop"), Urgent, T0, T0), Status::Failed);
        assert!(schedule.next(T0).is_err());
        assert_eq!(schedule.next(T0 + Duration::from_secs(1)).unwrap().task, Task::Locate);
    }

    #[test]
    fn an_old_failure_stops_counting_once_other_readings_succeed() {
        let (mut schedule, bad) = (Schedule::new(1.0, 10, T0), read("bad", Aspect::Health));
        schedule.urge(&bad, &from("shop"), Urgent, T0, T0);
        let job = schedule.next(T0).unwrap();
        schedule.end(&job);
        schedule.failed(&job, T0);
        let later = T0 + Duration::from_secs(60);
        assert_eq!(schedule.urge(&bad, &from("shop"), Urgent, later, later), Status::Retrying);
        schedule.delivered(read("good", Aspect::Health), later);
        assert_eq!(schedule.urge(&bad, &from("shop"), Urgent, later, later), Status::Pending);
    }

    #[test]
    fn a_group_that_has_left_its_balancer_is_looked_for_before_it_counts_as_idle() {
        let (mut schedule, rules) = (Schedule::new(100.0, 100, T0), read("a", Aspect::Rules));
        schedule.locations.insert("a".into(), Location { balancer: "lb".into(), vouched: false });
        schedule.urge(&rules, &from("shop"), Urgent, T0, T0);
        let walk = schedule.next(T0).unwrap();
        schedule.end(&walk);
        assert!(schedule.walked(&walk, &"lb".into(), &BTreeSet::new(), 2).is_empty());
        assert_eq!(schedule.next(T0).unwrap().task, Task::Locate);
    }
}
