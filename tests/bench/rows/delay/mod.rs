//! The time that the guard adds to a release, at the shipped timers and limiter.
//!
//! Each guarded run has a cluster, an account and two replicas to itself, so no case spends another's calls.

mod argo;
mod deployments;
mod quota;
mod restarts;
mod rig;
pub mod rollouts;
pub mod writes;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use futures::{StreamExt, stream};
use testbed::pause;
use tokio::sync::{Mutex, MutexGuard};

use crate::report::{Report, progress};

/// How many cases run at a time. Most of a case is waiting.
const AT_ONCE: usize = 4;

/// In the order that they start in, with the longest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Case {
    /// 50 rollouts at once, with catching off
    Rollouts,
    /// 30 Deployments at once
    Deployments,
    /// A restart and an upgrade of the guard during a hold
    Restarts,
    /// An abort straight after a canary's first step, with catching on
    Aba,
    /// A ten-step dynamicStableScale canary, with catching on
    Canary,
    /// A blue-green promotion, with catching on
    BlueGreen,
    /// A Deployment of 50 replicas
    Deployment,
}

/// What the cases share.
pub struct Setting {
    binary: PathBuf,
    rollouts: u32,
    patience: Duration,
    trace: bool,
    cores: Mutex<()>,
}

impl Setting {
    pub fn new(binary: &Path, rollouts: u32, patience: Duration, trace: bool) -> Self {
        Self { binary: binary.into(), rollouts, patience, trace, cores: Mutex::default() }
    }

    /// Taken for work that keeps the cores busy, and for a release whose time such work would change.
    async fn turn(&self) -> MutexGuard<'_, ()> {
        self.cores.lock().await
    }

    /// The seconds that `work` takes, or nothing if that is beyond our patience.
    async fn time(&self, work: impl Future<Output = ()>) -> Option<f64> {
        let start = Instant::now();
        tokio::time::timeout(self.patience, work).await.ok().map(|()| start.elapsed().as_secs_f64())
    }

    fn spell(&self, seconds: Option<f64>) -> String {
        seconds.map_or_else(|| format!("over {} s", self.patience.as_secs()), |seconds| format!("{seconds:.1} s"))
    }
}

/// Blocks. The stand-ins of several clusters would starve each other on the one thread that the other rows use.
pub fn measure(setting: &Setting, cases: Vec<Case>, report: &mut Report) {
    let run_all = || {
        let runs = stream::iter(cases).map(async |case| (case, run(setting, case).await));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(AT_ONCE).enable_all().build();
        runtime.unwrap().block_on(runs.buffer_unordered(AT_ONCE).collect::<Vec<_>>())
    };
    let mut reports = std::thread::scope(|scope| scope.spawn(run_all).join().expect("a case failed"));
    reports.sort_by_key(|(case, _)| *case);
    reports.into_iter().for_each(|(_, its)| report.append(its));
}

async fn run(setting: &Setting, case: Case) -> Report {
    let mut report = Report::default();
    progress(format!("{case:?}: setting up"));
    match case {
        Case::Rollouts => rollouts::many(setting, &mut report).await,
        Case::Deployments => deployments::measure(setting, deployments::MANY, &mut report).await,
        Case::Restarts => restarts::measure(setting, &mut report).await,
        Case::Aba => argo::measure(setting, argo::Release::Aba, &mut report).await,
        Case::Canary => argo::measure(setting, argo::Release::Canary, &mut report).await,
        Case::BlueGreen => argo::measure(setting, argo::Release::BlueGreen, &mut report).await,
        Case::Deployment => deployments::measure(setting, deployments::LARGE, &mut report).await,
    }
    report
}

async fn release_after(turn: MutexGuard<'_, ()>, seconds: f64) {
    pause(seconds).await;
    drop(turn);
}

/// Waits with no limit, and at an even pace: `eventually` slows down, which would blur the times.
async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        pause(0.1).await;
    }
}
