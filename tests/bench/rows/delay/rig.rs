//! A testbed whose AWS is as slow as a real one, and the two replicas that guard it.

use std::collections::BTreeSet;

use futures::future::join_all;
use testbed::guard::Metrics;
use testbed::host::{Http, Port};
use testbed::{Guard, Testbed, eventually_within, pause, secs};

use super::Setting;
use super::quota::{self, Quota};
use crate::report::{Report, progress};

/// The guard's default, in seconds.
pub const SETTLE: f64 = 60.0;
/// How long a write of rules takes where the load balancer controller is to be late.
pub const LATE: f64 = 10.0;

pub async fn testbed() -> Testbed {
    let bed = Testbed::builder().exclusive().start().await;
    bed.elb.set_latency(100..=400, 1);
    bed.elb.set_timing(|timing| timing.initial = secs(15.0));
    // The stand-ins make no calls over the wire, so their writes take the mean.
    bed.elb.rule_writes.set_lag(secs(0.25));
    bed.elb.target_writes.set_lag(secs(0.25));
    bed
}

#[derive(Clone, Copy, PartialEq)]
pub enum Catching {
    On,
    Off,
}

/// The second replica gets the reviews of the namespaces that have the label [`testbed::guard::OTHER_REPLICA`].
pub struct Replicas<'a> {
    setting: &'a Setting,
    bed: &'a Testbed,
    catching: Catching,
    running: [Guard; 2],
    /// Those that `running` has replaced.
    former: Vec<Guard>,
    /// Where each of `running` serves its status.
    status: [Port; 2],
}

impl<'a> Replicas<'a> {
    /// Comes before the objects, or the guard would distrust them for the stale-write window.
    pub async fn start(setting: &'a Setting, bed: &'a Testbed, catching: Catching) -> Self {
        let (running, status) = pair(setting, bed, catching, 0).await;
        Self { setting, bed, catching, running, former: Vec::new(), status }
    }

    /// `kill -9` of both, and a new start.
    pub async fn restart(&mut self) {
        self.running.iter_mut().for_each(|guard| guard.process.kill());
        self.replace().await;
    }

    /// New replicas take the reviews, and then the old ones get SIGTERM.
    pub async fn upgrade(&mut self) {
        let old = self.replace().await;
        old.iter_mut().for_each(|guard| guard.process.signal("TERM"));
        for status in join_all(old.iter_mut().map(|guard| guard.process.exit())).await {
            assert!(status.success(), "an old replica ended badly: {status}");
        }
    }

    async fn replace(&mut self) -> &mut [Guard] {
        let replaced = self.former.len();
        let (new, status) = pair(self.setting, self.bed, self.catching, replaced / 2 + 1).await;
        self.former.extend(std::mem::replace(&mut self.running, new));
        self.status = status;
        self.bed.timeline.note("kube-belay", "has new replicas");
        &mut self.former[replaced..]
    }

    /// Waits until they are as they would be long after the objects were made: all is read, and the limiter is full.
    pub async fn rest(&self, groups: usize) {
        let has_read = async |guard: &Guard| {
            let metrics = guard.metrics().await;
            metrics.series("kube_belay_backend_live_share", &[]).len() >= groups
        };
        eventually_within(secs(900.0), "both replicas have read every load balancer", async || {
            pause(2.0).await;
            has_read(&self.running[0]).await && has_read(&self.running[1]).await
        })
        .await;
        pause(quota::BURST / quota::RATE).await;
    }

    /// Why pods are caught now, as either replica has it.
    pub async fn reasons_for_catches(&self) -> BTreeSet<String> {
        let metrics = join_all(self.running.iter().map(Guard::metrics)).await;
        let series = metrics.iter().flat_map(|its| its.series("kube_belay_caught_pod_age_seconds", &[]));
        series.map(|sample| sample.labels["reason"].clone()).collect()
    }

    /// Starts the timeline, the count of calls, and the load balancer controller's use of the quota.
    pub fn begin(&self) -> Quota {
        self.bed.timeline.restart();
        Quota::share(&self.bed.elb)
    }

    /// The reviews that failed or timed out, by the API server's count.
    async fn unanswered(&self) -> f64 {
        const NAME: &str = "apiserver_admission_webhook_";
        let text = self.bed.kube.read("/metrics").await.message().to_owned();
        let ours = text.lines().filter(|line| line.starts_with(NAME) && line.contains(".kube-belay.io"));
        let metrics = Metrics::parse(&ours.collect::<Vec<_>>().join("\n"));
        metrics.sum(&format!("{NAME}rejection_count"), &[("error_type", "calling_webhook_error")])
            + metrics.sum(&format!("{NAME}fail_open_count"), &[])
    }

    /// Reports on the calls since [`Replicas::begin`], and on anything that puts the times in doubt.
    pub async fn end(&self, case: &str, quota: Quota, report: &mut Report) {
        quota.judge(case, report);
        let unanswered = self.unanswered().await;
        if unanswered > 0.0 {
            report.note(&format!("{case}: reviews that no replica answered"), unanswered);
        }
        let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        progress(format!("{case}: done, at a load average of {}", load.split(' ').next().unwrap_or_default()));
        if self.setting.trace {
            eprintln!("--- {case}: timeline ---\n{}", self.bed.timeline);
            for (number, guard) in self.former.iter().chain(&self.running).enumerate() {
                eprintln!("--- {case}: replica {number} ---\n{}", guard.process.log());
            }
            for port in &self.status {
                eprintln!("--- {case}: status ---\n{}", Http::plain(port).get("/status").await.body);
            }
        }
    }
}

/// Each generation has an access key of its own, which tells its calls from those of the one before.
async fn pair(setting: &Setting, bed: &Testbed, catching: Catching, generation: usize) -> ([Guard; 2], [Port; 2]) {
    let status = [Port::reserve(), Port::reserve()];
    let mut guards = status.each_ref().map(|port| {
        let guard = bed.guard(&setting.binary).env("AWS_ACCESS_KEY_ID", format!("guard{generation}"));
        let guard = guard.without_flag("--settle").without_flag("--stale-write-window").without_flag("--aws-rate");
        let guard = guard.flag("--status-listen", port.to_string());
        if catching == Catching::On { guard.catching().spawn() } else { guard.spawn() }
    });
    join_all(guards.iter_mut().map(Guard::wait_until_ready)).await;
    guards[0].register_beside(&guards[1]).await;
    (guards, status)
}
