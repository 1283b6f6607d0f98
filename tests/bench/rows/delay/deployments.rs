//! Rolling updates under the guard, beside the same ones with readiness gates and no guard.

use std::cell::Cell;

use futures::future::join_all;
use testbed::elb::Health;
use testbed::guard::OTHER_REPLICA;
use testbed::standin::rules;
use testbed::{Entrance, Testbed, Value, With, json, kind, manifest};

use super::rig::{self, Catching, Replicas};
use super::{Setting, until};
use crate::report::{Report, median, progress};

/// One in so many Deployments has a meter.
const METERED: usize = 5;

#[derive(Clone, Copy)]
pub struct Fleet {
    case: &'static str,
    deployments: usize,
    replicas: u32,
    /// The most that it may take, in times of the gated release.
    target: f64,
}

pub const LARGE: Fleet = Fleet { case: "A 50-replica Deployment", deployments: 1, replicas: 50, target: 1.2 };
pub const MANY: Fleet = Fleet { case: "30 Deployments at once", deployments: 30, replicas: 4, target: 1.5 };

pub async fn measure(setting: &Setting, fleet: Fleet, report: &mut Report) {
    let (case, turn) = (fleet.case, setting.turn().await);
    let (bed, gated_bed) = tokio::join!(rig::testbed(), rig::testbed());
    let replicas = Replicas::start(setting, &bed, Catching::Off).await;
    let create = async |bed, gated| join_all((0..fleet.deployments).map(|n| App::create(bed, n, fleet, gated))).await;
    let (apps, gated_apps) = tokio::join!(create(&bed, false), create(&gated_bed, true));
    drop(turn);
    join_all(apps.iter().chain(&gated_apps).map(App::wait_until_healthy)).await;
    replicas.rest(apps.len()).await;

    let turn = setting.turn().await;
    let meters = join_all(apps.iter().step_by(METERED).map(|app| app.bed.meter(app.entrance()))).await;
    progress(format!("{case}: the release starts"));
    let quota = replicas.begin();
    let release = async |apps: &[App]| join_all(apps.iter().map(|app| setting.time(app.release()))).await;
    let gated = async {
        let times = release(&gated_apps).await;
        // Whatever the guarded side has left to do by then is waiting.
        drop(turn);
        times
    };
    let (times, gated_times) = tokio::join!(release(&apps), gated);

    let last = |times: &[Option<f64>]| times.iter().try_fold(0.0, |last, took| took.map(|took| took.max(last)));
    let (took, gated) = (last(&times), last(&gated_times).expect("the gated release did not end"));
    let ratio = took.map_or(String::new(), |took| format!("{:.2} ×: ", took / gated));
    let figure = format!("{ratio}{}, and {gated:.1} s with readiness gates", setting.spell(took));
    let met = took.is_some_and(|took| took <= gated * fleet.target);
    report.judge(case, figure, &format!("at most {} ×", fleet.target), met);
    if fleet.deployments > 1 {
        let middle = |times: &[Option<f64>]| median(times.iter().map(|took| took.unwrap_or(f64::INFINITY)));
        let figure = format!("{:.1} s, and {:.1} s with readiness gates", middle(&times), middle(&gated_times));
        report.note(&format!("{case}: the median one"), figure);
    }
    // The default `maxUnavailable` is a quarter, rounded down.
    let need = (fleet.replicas - fleet.replicas / 4) as usize;
    let fewest = |apps: &[App]| apps.iter().map(|app| app.fewest_healthy.get()).min().unwrap();
    let short = apps.iter().filter(|app| app.fewest_healthy.get() < need).count();
    let figure = format!("{short}; fewest healthy targets {}, and {} with gates", fewest(&apps), fewest(&gated_apps));
    report.judge(&format!("{case}: below the need of {need}"), figure, "0", short == 0);
    replicas.end(case, quota, report).await;
    join_all(meters.into_iter().map(async |meter| meter.finish().await.assert_lossless())).await;
}

/// The Deployment `web`, with a namespace and a load balancer of its own.
struct App {
    bed: Testbed,
    group: String,
    replicas: usize,
    gates: Value,
    fewest_healthy: Cell<usize>,
}

impl App {
    async fn create(bed: &Testbed, number: usize, fleet: Fleet, gated: bool) -> Self {
        let namespace = format!("team-{number}");
        let bed = bed.beside(&namespace).await;
        if number % 2 == 1 {
            bed.kube.label(kind::NAMESPACE, &namespace, OTHER_REPLICA, "true").await.assert_ok();
        }
        let gate = manifest::readiness_gate(&rules::group(&namespace, "web", "web", "80").name);
        let gates = if gated { json!([{"conditionType": gate}]) } else { Value::Null };
        let (group, replicas) = (bed.expose("web").await, fleet.replicas as usize);
        let app = Self { bed, group, replicas, gates, fewest_healthy: Cell::new(replicas) };
        app.bed.kube.create(manifest::deployment("web", "v1", fleet.replicas).with(app.template("v1"))).await;
        app
    }

    fn template(&self, version: &str) -> Value {
        manifest::template(manifest::pod("web", version).with(json!({"spec": {"readinessGates": self.gates}})))
    }

    fn entrance(&self) -> Entrance {
        Entrance::of("web").within(self.bed.kube.namespace())
    }

    async fn wait_until_healthy(&self) {
        self.bed.elb.wait_for_healthy(&self.group, self.replicas).await;
        self.bed.kube.rolled_out("web").await;
    }

    /// Ends when the Deployment has rolled out and every new pod is a healthy target. Without gates the first can
    /// come sooner, which would flatter the guard.
    async fn release(&self) {
        let Testbed { kube, elb, kubelet, .. } = &self.bed;
        kube.patch(kind::DEPLOYMENT, "web", self.template("v2")).await.assert_ok();
        until(async || {
            let mut healthy = elb.targets(&self.group);
            healthy.retain(|_, health| *health == Health::Healthy);
            self.fewest_healthy.set(self.fewest_healthy.get().min(healthy.len()));
            let is_new = |(address, _): &(String, u16)| kubelet.answer(address).as_deref() == Some("v2");
            healthy.len() == self.replicas && healthy.keys().all(is_new)
        })
        .await;
        until(async || {
            let status = kube.get(kind::DEPLOYMENT, "web").await["status"].take();
            ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == self.replicas)
        })
        .await;
    }
}
