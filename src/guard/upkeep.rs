//! The guard's tasks, and what happens when one dies.
//!
//! | Task | If it dies |
//! |---|---|
//! | The watches | The guard stops: it is not ready, and judges nothing by its cache |
//! | The engine's driver | A new engine takes over, and finds the holds and bridges in the cache |
//! | Events, metrics, decision records, the check of its rights, the relay of cache changes | It is started again |
//!
//! A task that keeps dying stops the guard too.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Guard;
use super::driver::{Driver, Message};
use super::report::KeyedEvent;
use crate::clock::now;
use crate::cluster::Watcher;
use crate::engine::Engine;
use crate::evidence::Name;

/// A task is given up when it has died this many times, each within `STEADY` of its start.
const MOST_DEATHS: u32 = 5;
const STEADY: Duration = Duration::from_secs(60);
const RESTART_DELAY: Duration = Duration::from_millis(100);

/// The guard's work in the background. It ends only if a part of it has failed.
pub struct Upkeep {
    running: Running,
    messages: mpsc::UnboundedReceiver<Message>,
    events: mpsc::Receiver<KeyedEvent>,
}

/// However the upkeep ends, the guard hears of it.
struct Running(Arc<Guard>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stopped.get_or_init(|| Name::new_static("its background work has stopped"));
    }
}

impl Upkeep {
    pub(super) fn new(
        guard: Arc<Guard>,
        messages: mpsc::UnboundedReceiver<Message>,
        events: mpsc::Receiver<KeyedEvent>,
    ) -> Self {
        Self { running: Running(guard), messages, events }
    }

    pub async fn run(self) {
        let Self { running, messages, events } = self;
        let (guard, mut tasks) = (&running.0, JoinSet::new());
        tasks.spawn(Watcher::new(guard.calls.api.clone(), guard.cache.clone(), guard.parser.clone()).run());

        let (messages, events) = (Arc::new(Mutex::new(messages)), Arc::new(Mutex::new(events)));
        tasks.spawn(supervise("engine", guard.clone(), move |guard| drive(guard, messages.clone())));
        tasks.spawn(supervise("changes", guard.clone(), async |guard| guard.pass_on_changes().await));
        tasks.spawn(supervise("metrics", guard.clone(), async |guard| guard.keep_up_metrics().await));
        tasks.spawn(supervise("outcomes", guard.clone(), async |guard| guard.follow_decisions().await));
        tasks.spawn(supervise("records", guard.clone(), async |guard| guard.store_records().await));
        tasks.spawn(supervise("rights", guard.clone(), async |guard| guard.follow_rights().await));
        tasks.spawn(supervise("holds", guard.clone(), async |guard| guard.tell_of_holds().await));
        tasks.spawn(supervise("events", guard.clone(), move |guard| {
            let events = events.clone();
            async move { guard.send_events(&mut *events.lock().await).await }
        }));

        let announce = async {
            guard.cache.wait_until_loaded().await;
            tracing::info!(mode = %guard.policy.mode, "ready");
            std::future::pending().await
        };
        tokio::select! {
            _ = tasks.join_next() => tracing::error!("a task has failed for good, so the guard stops"),
            () = announce => {}
        }
    }
}

/// An engine that was in the middle of a step cannot be trusted, and has nothing that the cache cannot give back.
async fn drive(guard: Arc<Guard>, messages: Arc<Mutex<mpsc::UnboundedReceiver<Message>>>) {
    *guard.engine.lock() = Engine::new(guard.settings.clone(), now());
    Driver::new(guard).run(&mut *messages.lock().await).await;
}

/// Runs a task again whenever it ends or panics. Returns once that has happened too often.
async fn supervise<S: Clone, F: Future<Output = ()>>(name: &'static str, state: S, start: impl Fn(S) -> F) {
    let mut deaths = 0;
    while deaths < MOST_DEATHS {
        let started = Instant::now();
        // The panic's own message has been printed.
        let panicked = AssertUnwindSafe(start(state.clone())).catch_unwind().await.is_err();
        tracing::error!(task = name, panicked, "a task has died");
        deaths = if started.elapsed() < STEADY { deaths + 1 } else { 1 };
        sleep(RESTART_DELAY).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;
    use crate::cluster::{Api, Parser};
    use crate::evidence::{Kind, Mode, ObjectId, Timing};
    use crate::guard::Config;
    use crate::policy::{Change, Policy, Reason, Write};

    #[tokio::test]
    async fn a_task_that_panics_is_started_again() {
        let (starts, (survived, survival)) = (AtomicU32::new(0), tokio::sync::watch::channel(false));
        let task = async |()| {
            assert!(starts.fetch_add(1, Ordering::Relaxed) >= 2, "the first two runs die");
            survived.send_replace(true);
            std::future::pending().await
        };
        let mut survival = survival;
        tokio::select! {
            () = supervise("test", (), task) => panic!("it was given up"),
            _ = survival.wait_for(|survived| *survived) => assert_eq!(starts.load(Ordering::Relaxed), 3),
        }
    }

    #[tokio::test]
    async fn a_task_that_keeps_dying_is_given_up() {
        let starts = AtomicU32::new(0);
        supervise("test", (), async |()| _ = starts.fetch_add(1, Ordering::Relaxed)).await;
        assert_eq!(starts.load(Ordering::Relaxed), MOST_DEATHS);
    }

    #[tokio::test]
    async fn without_its_upkeep_the_guard_is_unready_and_trusts_no_evidence() {
        let unused = tower::service_fn(async |_| Err::<http::Response<kube::client::Body>, _>("no call is expected"));
        let config = Config {
            policy: Policy { mode: Mode::Enforce, ..Policy::default() },
            timing: Timing::default(),
            parser: Parser::default(),
            aws: crate::elb::Config { rate: 1.0, burst: 1, roles: Vec::new() },
        };
        let api = Api(kube::Client::new(unused, "default"));
        let (guard, upkeep) = Guard::new(config, api, &prometheus::Registry::new()).unwrap();
        drop(upkeep);

        assert_eq!(guard.unready()[0], "its background work has stopped");
        let id = ObjectId::new(Kind::ReplicaSet, "shop", "web");
        let change = Change::new(id, "uid".into(), Write::Scale { from: 1, to: 0 });
        let decision = guard.decide(vec![change], Duration::from_secs(3)).await.unwrap();
        assert!(decision.verdict.is_denial() && decision.verdict.reason == Reason::EvidenceUnavailable);
        assert!(decision.message.contains("its background work has stopped"), "{}", decision.message);
    }
}
