//! Drives the engine's readings alone, for a command that reads ELBv2 and judges nothing.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Caller, Config, Priority, Source, Status};
use crate::clock::now;
use crate::engine::{Rates, Readings};
use crate::evidence::{Fact, Read, Time};

pub struct Reader {
    caller: Caller,
    readings: Mutex<Readings>,
    deliver: Box<dyn Fn(Fact) + Send + Sync>,
    /// Held while facts are on their way, so that no reading counts as done before it has been delivered.
    delivering: tokio::sync::Mutex<()>,
    wanted: Notify,
    finished: Notify,
}

impl Reader {
    /// Each reading, and each failure, is handed to `deliver` before those who wait for it are woken.
    pub fn new(
        config: Config,
        registry: &Registry,
        deliver: impl Fn(Fact) + Send + Sync + 'static,
    ) -> prometheus::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            caller: Caller::new(&config, registry)?,
            readings: Mutex::new(Readings::new(Rates { rate: config.rate, burst: config.burst }, now())),
            deliver: Box::new(deliver),
            delivering: tokio::sync::Mutex::default(),
            wanted: Notify::new(),
            finished: Notify::new(),
        }))
    }

    /// Takes the readings that are asked for, for ever.
    pub async fn run(self: Arc<Self>) {
        let (caller, mut calls) = (&self.caller, FuturesUnordered::new());
        loop {
            let wait = {
                let mut readings = self.readings.lock();
                while let Some((job, call)) = readings.poll_call(now()) {
                    calls.push(async move { (job, caller.call(&call).await) });
                }
                caller.rate.set(readings.rate());
                readings.due().since(now()).min(Duration::from_secs(3600))
            };
            tokio::select! {
                Some((job, result)) = calls.next() => {
                    let _delivering = self.delivering.lock().await;
                    let facts = self.readings.lock().replied(job, result, now());
                    facts.into_iter().for_each(&self.deliver);
                    self.finished.notify_waiters();
                }
                () = self.wanted.notified() => {}
                () = sleep(wait) => {}
            }
        }
    }

    /// Asks for a reading sent no earlier than `since`, and does not wait.
    pub fn urge(&self, read: &Read, source: &Source, priority: Priority, since: Time) -> Status {
        self.ask(|readings| readings.urge(read, source, priority, since, now()))
    }

    /// Whether such a reading was delivered before the deadline. If not, it is still taken.
    pub async fn read(&self, read: &Read, source: &Source, since: Time, deadline: Instant) -> bool {
        loop {
            let finished = self.finished.notified();
            let delivering = self.delivering.lock().await;
            match self.urge(read, source, Priority::Urgent, since) {
                Status::Done => return true,
                Status::Failed => return false,
                Status::Pending | Status::Retrying => drop(delivering),
            }
            if timeout_at(deadline, finished).await.is_err() {
                return false;
            }
        }
    }

    pub(crate) fn ask<T>(&self, ask: impl FnOnce(&mut Readings) -> T) -> T {
        let answer = ask(&mut self.readings.lock());
        self.wanted.notify_one();
        answer
    }
}
