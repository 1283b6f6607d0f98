//! Which ELBv2 reading is taken next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::limiter::Limiter;
use super::locations::{Locations, Task};
use super::want::{Class, Priority, Purpose, Want};
use super::{HashMap, Source};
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
    want: Want,
}

impl Job {
    /// The lesser of two gets the next token.
    pub(super) fn rank(&self) -> (bool, Class) {
        (self.promised == 0, self.want.class)
    }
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
    /// With when it is due.
    want: Option<(Want, Time)>,
    running: bool,
    attempted: Time,
    succeeded: Time,
    failures: u32,
    retry_at: Time,
}

pub(super) struct Schedule {
    pub limiter: Limiter,
    sweep: Limiter,
    /// The least time between two hot readings of the same thing.
    pace: Duration,
    slots: HashMap<Read, Slot>,
    wanted: BTreeSet<Read>,
    pub locations: Locations,
    walking: Vec<Name>,
    in_flight: usize,
    promised: u32,
    /// The latest token went to a walk that had none set aside. Otherwise such a walk, of this class, is owed the next.
    long_walk_went_last: bool,
    owed: Option<Class>,
    /// When each namespace was last served, and each purpose of a poll.
    turns: HashMap<Name, Time>,
    poll_turns: BTreeMap<Purpose, Time>,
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
            locations: Locations::default(),
            walking: Vec::new(),
            in_flight: 0,
            promised: 0,
            long_walk_went_last: false,
            owed: None,
            turns: HashMap::default(),
            poll_turns: BTreeMap::new(),
            worked: Time::default(),
        }
    }

    fn want(&mut self, read: &Read, source: &Source, want: Want, due: Time) {
        let slot = self.slots.entry(read.clone()).or_default();
        slot.source = source.clone();
        let want = (want, due.max(slot.retry_at));
        slot.want = Some(slot.want.map_or(want, |earlier| earlier.min(want)));
        self.wanted.insert(read.clone());
    }

    /// Asks for a reading sent no earlier than `since`. Those who ask share one.
    pub(super) fn urge(&mut self, read: &Read, source: &Source, want: Want, since: Time, now: Time) -> Status {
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
            self.want(read, source, want, now);
        }
        status
    }

    /// Asks for one more reading if the last was `every` so long ago. If not, returns when it will have been.
    pub(super) fn warm(&mut self, read: &Read, source: &Source, want: Want, every: Duration, now: Time) -> Time {
        let slot = self.slots.entry(read.clone()).or_default();
        let due = slot.attempted + every.max(self.pace);
        if now < due {
            return due;
        }
        if !slot.running {
            self.want(read, source, want, now);
        }
        NEVER
    }

    /// When the sweep's share of the rate allows another reading. Absent while its last has yet to start.
    pub(super) fn sweep_may_read(&mut self, now: Time) -> Option<Time> {
        let busy =
            self.wanted.iter().any(|read| self.slots[read].want.is_some_and(|(want, _)| want.class == Class::Sweep));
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
        self.want(read, source, Priority::Sweep.into(), now);
    }

    /// Takes a reading out of the queue if it has been there since `before`. Whoever still needs it asks again.
    pub(super) fn withdraw(&mut self, read: &Read, before: Time) {
        if self.slots.get_mut(read).and_then(|slot| slot.want.take_if(|(_, due)| *due < before)).is_some() {
            self.wanted.remove(read);
        }
    }

    /// The reading that is first in line, of those that could start.
    fn first(&self, now: Time) -> Option<(Want, &Read)> {
        let ready = self.wanted.iter().filter_map(|read| {
            let slot = &self.slots[read];
            let (want, due) = slot.want.filter(|(_, due)| *due <= now && !slot.running)?;
            let turn = match want.poll {
                Some((purpose, _)) => self.poll_turns.get(&purpose),
                None => self.turns.get(&slot.source.namespace),
            };
            let blocked =
                matches!(self.locations.task(read).0, Task::Walk(balancer) if self.walking.contains(&balancer));
            (!blocked).then(|| (want.class.queue(), turn, want.place(due, slot.attempted, now), read, want))
        });
        ready.min().filter(|_| self.in_flight < MAX_IN_FLIGHT).map(|(.., read, want)| (want, read))
    }

    /// The tokens that a class must leave in the bucket. While AWS throttles, none build up that could be left.
    fn reserve(&self, class: Class, now: Time) -> f64 {
        match class {
            Class::Urgent => 0.0,
            Class::Held | Class::Poll if self.limiter.was_throttled_lately(now) => 0.0,
            _ => self.limiter.burst() * RESERVE,
        }
    }

    /// The job to start now, or when to ask again unless something is wanted or ends before.
    pub(super) fn next(&mut self, now: Time) -> Result<Job, Time> {
        let retries = self.wanted.iter().filter_map(|read| Some(self.slots[read].want?.1)).filter(|due| now < *due);
        let idle = retries.fold(NEVER, Time::min);
        let (want, read) =
            self.first(now).filter(|(it, _)| self.owed.is_none_or(|owed| it.class.queue() < owed)).ok_or(idle)?;
        let (read, (task, cost)) = (read.clone(), self.locations.task(read));
        let (burst, reserve) = (self.limiter.burst(), self.reserve(want.class, now));
        let cost = cost.min(((burst - reserve) as u32).max(1));
        // A throttled call empties the bucket, so it is no use to save up for the calls after it.
        let saved = if self.limiter.was_throttled_lately(now) { 1 } else { cost };
        let tokens = f64::from(self.promised + saved) + reserve;
        if self.promised > 0 && tokens > burst {
            return Err(idle);
        }
        if let Some(wait) = self.limiter.wait_for(if want.is_standby() { burst } else { tokens }, now) {
            return Err(idle.min(now + wait));
        }

        let mut reads = vec![read.clone()];
        if let Task::Walk(balancer) = &task {
            let along =
                |other: &&Read| **other != read && !self.slots[*other].running && self.locations.task(other).0 == task;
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
        match want.poll {
            _ if task == Task::Locate => None,
            Some((purpose, _)) => self.poll_turns.insert(purpose, now),
            None => self.turns.insert(source.namespace.clone(), now),
        };
        self.in_flight += 1;
        self.promised += cost;
        Ok(Job { task, group: read.group, source, started: now, reads, promised: cost, want })
    }

    /// Takes the token for one of a job's calls, or says how long to wait for it. A walk that is longer than was set
    /// aside for it gets every other token, unless something more pressing is wanted.
    pub(super) fn call(&mut self, job: &mut Job, now: Time) -> Option<Duration> {
        // Whoever wants the same load balancer walked has to wait for this walk to end.
        let blocked = self
            .wanted
            .iter()
            .filter(|read| matches!(job.task, Task::Walk(_)) && self.locations.task(read).0 == job.task);
        job.want = blocked.filter_map(|read| Some(self.slots[read].want?.0)).fold(job.want, Want::min);
        let class = job.want.class.queue();
        self.owed = None;
        let others = match job.promised {
            0 if self.first(now).is_some_and(|(want, _)| want.class.queue() < class) => {
                return Some(self.limiter.interval());
            }
            0 if class >= Class::Standby => f64::from(self.promised) + self.reserve(class, now),
            0 => f64::from(self.promised),
            _ => 0.0,
        };
        let wait = self.limiter.wait_for(1.0 + others, now);
        self.owed = (wait.is_some() && job.promised == 0 && !self.long_walk_went_last).then_some(class);
        if wait.is_none() {
            self.long_walk_went_last = job.promised == 0;
            self.limiter.spend(1.0, now);
            if class == Class::Sweep {
                self.sweep.spend(1.0, now);
            }
            let kept = u32::from(job.promised > 0);
            (job.promised, self.promised) = (job.promised - kept, self.promised - kept);
        }
        wait
    }

    /// A throttled call is to be made again, and before any job that has yet to start.
    pub(super) fn retry(&mut self, job: &mut Job) {
        (job.promised, self.promised) = (job.promised + 1, self.promised + 1);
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
            slot.want = slot.want.map(|(want, _)| (want, slot.retry_at));
        }
    }

    pub(super) fn located(&mut self, job: &Job, balancer: Name) {
        self.locations.located(job.group.clone(), balancer);
        self.again(job, &Read { group: job.group.clone(), what: Aspect::Rules });
    }

    /// Notes what a walk found. Returns the groups that it was for, and that no rule names.
    pub(super) fn walked(&mut self, job: &Job, balancer: &Name, named: &BTreeSet<Name>, calls: u32) -> Vec<Name> {
        self.locations.walked(balancer, named, calls);
        let missing = job.reads.iter().filter(|read| !named.contains(&read.group));
        let (unnamed, moved): (Vec<_>, Vec<_>) = missing.partition(|read| self.locations.is_unnamed(&read.group));
        moved.into_iter().for_each(|read| self.again(job, read));
        unnamed.into_iter().map(|read| read.group.clone()).collect()
    }

    fn again(&mut self, job: &Job, read: &Read) {
        let source = self.slots.get(read).map_or(&job.source, |slot| &slot.source).clone();
        self.want(read, &source, job.want, job.started);
    }

    /// Forgets the groups that are no longer bound.
    pub(super) fn retain(&mut self, bound: impl Fn(&Name) -> bool) {
        self.slots.retain(|read, slot| slot.running || bound(&read.group));
        self.wanted.retain(|read| self.slots.contains_key(read));
        self.locations.retain(bound);
        let namespaces: BTreeSet<_> = self.slots.values().map(|slot| &slot.source.namespace).collect();
        self.turns.retain(|namespace, _| namespaces.contains(namespace));
    }
}

#[cfg(test)]
mod tests;
