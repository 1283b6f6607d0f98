//! The engine's driver: it turns effects into calls and their results into inputs, and decides nothing. It also
//! says what was decided, in Events, logs, metrics and `status`.

mod advice;
mod calls;
mod drains;
mod driver;
mod hold_events;
mod metrics;
mod recent;
mod records;
mod report;
mod rights;
pub mod status;
mod upkeep;
mod visit;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

pub(crate) use self::advice::LONGEST_HELP_URL;
use self::calls::Calls;
use self::drains::Drains;
pub use self::drains::{DrainAnswer, DrainQuery};
use self::driver::Message;
use self::metrics::Metrics;
use self::recent::Recent;
use self::records::Recorder;
use self::report::Reporter;
use self::rights::Rights;
pub use self::upkeep::Upkeep;
use crate::clock::now;
use crate::cluster::resources::Limits;
use crate::cluster::{self, Api, Cache, Parser};
use crate::elb;
use crate::engine::{Answer, CaughtStatus, Engine, Input, Settings, View};
pub use crate::engine::{AuditEntry, HoldStatus as Hold};
use crate::evidence::{Kind, Mode, Name, ObjectId, Time, Timing};
use crate::policy::{Change, Policy, Verdict};

#[derive(Clone, Debug)]
pub struct Config {
    pub policy: Policy,
    pub timing: Timing,
    pub parser: Parser,
    pub aws: elb::Config,
}

pub struct Guard {
    pub policy: Policy,
    pub parser: Parser,
    pub cache: Arc<Cache>,
    settings: Settings,
    /// Only the driver's task steps it. Others lock it to copy out what it knows.
    engine: Mutex<Engine>,
    inbox: mpsc::UnboundedSender<Message>,
    calls: Calls,
    /// Why the evidence has stopped moving for good, if it has.
    stopped: OnceLock<Name>,
    metrics: Metrics,
    reporter: Reporter,
    rights: Rights,
    help_url: Option<String>,
    drains: Mutex<Drains>,
    recorder: Recorder,
}

/// The verdict that stands on a write.
#[derive(Debug)]
pub struct Decision {
    pub verdict: Verdict,
    /// Empty for a plain allow.
    pub message: String,
    /// An Experiment retries only a 409, and fails on any other denial.
    pub wants_conflict: bool,
}

impl Guard {
    pub fn new(config: Config, api: Api, registry: &Registry) -> prometheus::Result<(Arc<Self>, Upkeep)> {
        Self::with_help_url(config, None, api, registry)
    }

    /// The link ends every denial.
    pub(crate) fn with_help_url(
        config: Config,
        help_url: Option<String>,
        api: Api,
        registry: &Registry,
    ) -> prometheus::Result<(Arc<Self>, Upkeep)> {
        let cache = Arc::new(Cache::new(config.timing));
        let settings =
            Settings { policy: config.policy.clone(), aws_rate: config.aws.rate, aws_burst: config.aws.burst };
        let elb = elb::Caller::new(&config.aws, registry)?;
        let ((reporter, events), (inbox, messages)) = (Reporter::new(), mpsc::unbounded_channel());
        let guard = Arc::new(Self {
            calls: Calls::new(api, elb, cache.clone(), config.policy.namespace.clone()),
            policy: config.policy,
            parser: config.parser,
            cache,
            engine: Mutex::new(Engine::new(settings.clone(), now())),
            settings,
            inbox,
            stopped: OnceLock::new(),
            metrics: Metrics::new(registry)?,
            reporter,
            rights: Rights::default(),
            help_url,
            drains: Mutex::default(),
            recorder: Recorder::default(),
        });
        Ok((guard.clone(), Upkeep::new(guard, messages, events)))
    }

    /// Judges the changes in one write, and answers within `timeout`. Absent if there are none.
    pub async fn decide(&self, changes: Vec<Change>, timeout: Duration) -> Option<Decision> {
        if changes.is_empty() {
            return None;
        }
        let started = Instant::now();
        let answer = match self.with_view(|view| self.settings.answer_from_cache(changes, view, now())) {
            Ok(answer) => {
                answer.follow_up().into_iter().for_each(|input| self.tell(input));
                answer
            }
            // Boxed, or every review would pay for the size of this future.
            Err(changes) => Box::pin(self.ask_engine(changes, started, timeout)).await?,
        };
        self.record(&answer);
        Some(self.conclude(answer, started.elapsed()))
    }

    async fn ask_engine(&self, changes: Vec<Change>, started: Instant, timeout: Duration) -> Option<Answer> {
        let (first, (reply, answer)) = (changes.first()?.clone(), oneshot::channel());
        drop(self.inbox.send(Message::Review { changes, started, timeout, reply }));
        // The engine answers sooner than this, unless it has failed.
        if let Ok(Ok(answer)) = tokio::time::timeout_at(started + timeout.mul_f64(0.95), answer).await {
            return Some(*answer);
        }
        let cause = self.stopped.get().cloned().unwrap_or(Name::new_static("its engine did not answer"));
        let verdict = self.policy.judge_blind(&first, &cause, &self.cache.evidence(), now());
        Some(Answer { change: first, verdict, repeat: false })
    }

    /// Whether this replica would catch the pod that a DELETE is about, if that were needed.
    pub(crate) fn judges_deletion(&self, change: &Change) -> bool {
        self.with_view(|view| view.blind.is_none() && self.policy.judges_deletion(change, view.evidence, now()))
    }

    /// Nobody listens once the guard has stopped.
    fn tell(&self, input: Input) {
        drop(self.inbox.send(Message::Input(input)));
    }

    /// It holds the evidence's read lock meanwhile.
    fn with_view<T>(&self, look: impl FnOnce(&View<'_>) -> T) -> T {
        let (loaded_at, blind) = (self.cache.loaded_at(), self.stopped.get().cloned().or_else(|| self.cache.blind()));
        let stale = self.cache.stale();
        look(&View { evidence: &self.cache.evidence(), loaded_at, blind, stale })
    }

    /// One line for each reason why this replica should get no reviews.
    pub(crate) fn unready(&self) -> Vec<String> {
        self.stopped.get().map(Name::to_string).into_iter().chain(self.cache.unready()).collect()
    }

    /// The writes that are being denied now.
    pub fn holds(&self) -> Vec<Hold> {
        self.engine.lock().holds()
    }

    pub(crate) fn caught(&self) -> Vec<CaughtStatus> {
        self.engine.lock().caught(&self.cache.evidence())
    }

    /// What this replica would have held, refused, bridged or kept since it started.
    pub fn audit_summary(&self, now: Time) -> Vec<AuditEntry> {
        self.engine.lock().audit_summary(now)
    }

    /// The mode in which pods are created in a namespace, and whether it has opted in to the sidecar.
    pub async fn injection(&self, namespace: &Name, timeout: Duration) -> (Mode, bool) {
        if self.cache.evidence().namespace_settings(namespace).is_none() {
            let id = ObjectId::new(Kind::Namespace, namespace.clone(), namespace.clone());
            drop(tokio::time::timeout(timeout / 2, self.cache.confirm(&self.calls.api, &id)).await);
        }
        let evidence = self.cache.evidence();
        let keys = evidence.namespace_settings(namespace).and_then(|settings| settings.values());
        (keys.and_then(|keys| keys.mode).unwrap_or(self.policy.mode), keys.and_then(|keys| keys.sidecar) == Some(true))
    }

    /// A namespace's LimitRanges and ResourceQuotas, in the time that [`Self::injection`] leaves of `timeout`.
    pub(crate) async fn limits(&self, namespace: &Name, timeout: Duration) -> Result<Limits, cluster::Error> {
        let read = tokio::time::timeout(timeout.mul_f64(0.4), Limits::read(&self.calls.api, namespace));
        read.await.map_err(|_| cluster::Error::timed_out())?
    }
}
