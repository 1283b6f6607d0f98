//! Reads ELBv2 into facts, within one rate limit. It knows nothing of Kubernetes.

mod aws;
mod calls;
mod limiter;
mod rules;
mod schedule;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{Gauge, IntCounter, IntCounterVec, Registry, opts};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use self::aws::Clients;
pub use self::aws::Error;
use self::calls::Calls;
use self::limiter::Limiter;
use self::schedule::{Job, Schedule, Task};
pub use self::schedule::{Priority, Status};
use crate::clock::now;
use crate::evidence::{Aspect, BackendId, Evidence, Fact, LiveRule, Name, Read, Role, Stamp, TargetDescription, Time};

/// How long a write waits for a reading whose last attempt failed.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(750);

#[derive(Clone, Debug)]
pub struct Config {
    /// Calls a second.
    pub rate: f64,
    pub burst: u32,
    /// The roles that a binding may have the guard assume.
    pub roles: Vec<Name>,
}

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

pub struct Reader {
    clients: Clients,
    schedule: Mutex<Schedule>,
    deliver: Box<dyn Fn(Fact) + Send + Sync>,
    wanted: Notify,
    finished: Notify,
    calls: IntCounterVec,
    throttles: IntCounter,
    rate: Gauge,
}

enum Found {
    Balancer(Option<Name>),
    Rules(Name, rules::Rules, u32),
    Targets(Vec<TargetDescription>),
}

impl Reader {
    /// Each reading, and each failure, is handed to `deliver` before those who wait for it are woken.
    pub fn new(
        config: Config,
        registry: &Registry,
        deliver: impl Fn(Fact) + Send + Sync + 'static,
    ) -> prometheus::Result<Arc<Self>> {
        let calls = opts!("kube_belay_aws_calls_total", "ELBv2 calls, retries included.");
        let reader = Self {
            clients: Clients::new(config.roles),
            schedule: Mutex::new(Schedule::new(config.rate, config.burst, now())),
            deliver: Box::new(deliver),
            wanted: Notify::new(),
            finished: Notify::new(),
            calls: IntCounterVec::new(calls, &["operation", "outcome"])?,
            throttles: IntCounter::new("kube_belay_aws_throttles_total", "ELBv2 calls that AWS throttled.")?,
            rate: Gauge::new("kube_belay_aws_rate_limit", "ELBv2 calls a second that the limiter allows now.")?,
        };
        reader.rate.set(config.rate);
        registry.register(Box::new(reader.calls.clone()))?;
        registry.register(Box::new(reader.throttles.clone()))?;
        registry.register(Box::new(reader.rate.clone()))?;
        Ok(Arc::new(reader))
    }

    /// Takes the readings that are asked for, for ever.
    pub async fn run(self: Arc<Self>) {
        loop {
            let next = self.schedule.lock().next(now());
            match next {
                Ok(job) => drop(tokio::spawn(self.clone().perform(job))),
                Err(wait) => drop(timeout(wait, self.wanted.notified()).await),
            }
        }
    }

    /// Asks for a reading sent no earlier than `since`, and does not wait.
    pub fn urge(&self, read: &Read, source: &Source, priority: Priority, since: Time) -> Status {
        let status = self.schedule.lock().urge(read, source, priority, since, now());
        self.wanted.notify_one();
        status
    }

    /// Whether such a reading was delivered before the deadline. If not, it is still taken.
    pub async fn read(&self, read: &Read, source: &Source, since: Time, mut deadline: Instant) -> bool {
        loop {
            let finished = self.finished.notified();
            match self.urge(read, source, Priority::Urgent, since) {
                Status::Done => return true,
                Status::Failed => return false,
                Status::Retrying => deadline = deadline.min(Instant::now() + PATIENCE_AFTER_FAILURE),
                Status::Pending => {}
            }
            if timeout_at(deadline, finished).await.is_err() {
                return false;
            }
        }
    }

    /// Has something read again if the last attempt was `every` ago. What is not kept warm cools.
    pub fn warm(&self, read: &Read, source: &Source, every: Duration) {
        self.schedule.lock().warm(read, source, every, now());
        self.wanted.notify_one();
    }

    /// Has the stalest reading taken, if the sweep's share of the rate allows.
    pub fn sweep(&self, evidence: &Evidence) {
        let (mut schedule, now) = (self.schedule.lock(), now());
        if !schedule.sweep_is_due(now) {
            return;
        }
        let reads = evidence.backends().flat_map(|it| [it.read(Aspect::Rules), it.read(Aspect::Health)]).flatten();
        if let Some((source, read)) = schedule.stalest(reads, now).and_then(|it| Some((Source::of(&it, evidence)?, it)))
        {
            schedule.sweep(&read, &source, now);
            self.wanted.notify_one();
        }
    }

    pub fn forget_unbound(&self, evidence: &Evidence) {
        self.schedule.lock().retain(|group| evidence.backend(&BackendId::Group(group.clone())).is_some());
    }

    fn count(&self, operation: &str, error: Option<&Error>) {
        self.calls.with_label_values(&[operation, error.map_or("ok", Error::outcome)]).inc();
        let limiter = &mut self.schedule.lock().limiter;
        match error {
            None => limiter.succeeded(now()),
            Some(Error::Throttled(_)) => {
                self.throttles.inc();
                limiter.throttled(now());
            }
            Some(_) => {}
        }
        self.rate.set(limiter.rate());
    }

    async fn fetch(&self, job: &mut Job) -> Result<Found, Error> {
        let client = self.clients.for_group(&job.group, job.source.role.as_ref()).await?;
        let task = job.task.clone();
        let mut calls = Calls { reader: self, job, client, made: 0 };
        Ok(match task {
            Task::Locate => Found::Balancer(calls.locate().await?),
            Task::Health => Found::Targets(calls.health().await?),
            Task::Walk(balancer) => {
                let rules = calls.walk(&balancer).await?;
                Found::Rules(balancer, rules, calls.made)
            }
        })
    }

    async fn perform(self: Arc<Self>, mut job: Job) {
        let found = self.fetch(&mut job).await;
        let stamp = Stamp { sent: job.started, answered: now() };
        let mut delivered = Vec::new();
        let mut rules = |group: Name, balancer: Option<&Name>, rules: Vec<LiveRule>| {
            delivered.push(Read { group: group.clone(), what: Aspect::Rules });
            (self.deliver)(Fact::Rules { group, balancer: balancer.cloned(), rules, stamp });
        };
        // The evidence is never locked while the schedule is.
        match found {
            Ok(Found::Balancer(Some(balancer))) => self.schedule.lock().located(&job, balancer),
            Ok(Found::Balancer(None)) => rules(job.group.clone(), None, Vec::new()),
            Ok(Found::Rules(balancer, found, calls)) => {
                let unnamed = self.schedule.lock().walked(&job, &balancer, &found.0.keys().cloned().collect(), calls);
                let all = found.0.into_iter().chain(unnamed.into_iter().map(|group| (group, Vec::new())));
                all.for_each(|(group, named_by)| rules(group, Some(&balancer), named_by));
            }
            Ok(Found::Targets(targets)) => {
                delivered.push(Read { group: job.group.clone(), what: Aspect::Health });
                (self.deliver)(Fact::Targets { group: job.group.clone(), targets, stamp });
            }
            Err(Error::NotFound { code, .. }) if code == "TargetGroupNotFound" => {
                delivered.extend([Aspect::Rules, Aspect::Health].map(|what| Read { group: job.group.clone(), what }));
                (self.deliver)(Fact::GroupNotFound { group: job.group.clone(), stamp });
            }
            Err(error) => {
                let cause = Name::from(error.to_string());
                job.reads
                    .iter()
                    .for_each(|read| (self.deliver)(Fact::Unreadable { read: read.clone(), cause: cause.clone() }));
                let mut schedule = self.schedule.lock();
                schedule.failed(&job, now());
                if let (Task::Walk(balancer), Error::NotFound { .. }) = (&job.task, error) {
                    schedule.lost(balancer);
                }
            }
        }
        let mut schedule = self.schedule.lock();
        schedule.end(&job);
        delivered.into_iter().for_each(|read| schedule.delivered(read, stamp.sent));
        drop(schedule);
        self.finished.notify_waiters();
        self.wanted.notify_one();
    }
}
