//! Releases by Argo Rollouts with catching on, beside the same ones with no guard.

mod observer;
mod real;
mod scripted;

use testbed::argo::Rollout;
use testbed::elb::Health;
use testbed::host::Process;
use testbed::{Entrance, Json, Testbed, Value, eventually, json, kind, manifest, secs};

use self::observer::{Observer, declared};
use super::rig::{self, Catching, LATE, Replicas};
use super::{Setting, until};
use crate::kit::{Kit, Peer};
use crate::report::{Report, progress};

const STABLE: &str = "web-stable";
const CANARY: &str = "web-canary";
const TARGET: f64 = 1.15;

/// Each is of the Rollout `web` from `v1` to `v2`, with Argo's default delays.
#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    /// Ten steps with `dynamicStableScale`, and no pauses.
    Canary,
    /// With automatic promotion.
    BlueGreen,
    /// An abort as soon as the Ingress has the first step's weights, which the ALB is late to follow.
    Aba,
}

impl Release {
    fn case(self) -> &'static str {
        match self {
            Self::Canary => "Ten-step canary",
            Self::BlueGreen => "Blue-green promotion",
            Self::Aba => "A, B, A",
        }
    }

    fn replicas(self) -> u32 {
        if self == Self::Canary { 10 } else { 4 }
    }

    fn strategy(self) -> Value {
        let canary = |steps: Vec<Value>| {
            let alb = json!({"ingress": "web", "rootService": "web", "servicePort": 80});
            json!({"canary": {
                "stableService": STABLE, "canaryService": CANARY, "trafficRouting": {"alb": alb},
                "dynamicStableScale": self == Self::Canary, "steps": steps,
            }})
        };
        match self {
            Self::Canary => canary((1..=10).map(|step| json!({"setWeight": step * 10})).collect()),
            Self::BlueGreen => json!({"blueGreen": {"activeService": "web"}}),
            Self::Aba => canary(vec![json!({"setWeight": 50}), json!({"pause": {}})]),
        }
    }

    /// Those that have a target group.
    fn services(self) -> &'static [&'static str] {
        if self == Self::BlueGreen { &["web"] } else { &[STABLE, CANARY] }
    }

    fn ingress(self) -> Value {
        match self {
            Self::BlueGreen => manifest::ingress("web", "web"),
            Self::Canary | Self::Aba => manifest::weighted_ingress("web", &[(CANARY, 0), (STABLE, 100)]),
        }
    }
}

pub async fn measure(setting: &Setting, release: Release, report: &mut Report) {
    let kit = std::env::var_os("PEERS_DIR").filter(|it| !it.is_empty()).map(|_| Kit::find([Peer::Argo].into()));
    let (case, kit) = (release.case(), kit.as_ref());
    let turn = setting.turn().await;
    let testbed = async || {
        let bed = rig::testbed().await;
        if let Some(kit) = kit {
            kit.install_crds(&bed, &[Peer::Argo].into()).await;
        }
        bed
    };
    let (bed, bare_bed) = tokio::join!(testbed(), testbed());
    let replicas = Replicas::start(setting, &bed, Catching::On).await;
    let (scene, bare_scene) = tokio::join!(Scene::set(&bed, release, kit), Scene::set(&bare_bed, release, kit));
    drop(turn);
    tokio::join!(scene.wait_until_healthy(), bare_scene.wait_until_healthy());
    replicas.rest(release.services().len()).await;

    // The others spend their time in Argo's delay.
    let turn = if release == Release::Canary { Some(setting.turn().await) } else { None };
    let (meter, bare_meter) = tokio::join!(bed.meter(Entrance::of("web")), bare_bed.meter(Entrance::of("web")));
    progress(format!("{case}: the release starts"));
    let quota = replicas.begin();
    let (observer, bare_observer) = (Observer::start(&bed, release), Observer::start(&bare_bed, release));
    let play = async |scene: &Scene<'_>, observer: &Observer| (setting.time(scene.play()).await, observer.seen());
    let ((took, seen), (bare, bare_seen)) = tokio::join!(play(&scene, &observer), play(&bare_scene, &bare_observer));
    drop(turn);

    let (bare, owed) = (bare.expect("the release with no guard did not end"), seen.waited);
    let ratio = took.map_or(String::new(), |took| format!("{:.2} ×: ", (took - owed) / bare));
    let figure =
        format!("{ratio}{} less {owed:.1} s for cold targets, and {bare:.1} s with no guard", setting.spell(took));
    let argo = kit.map_or("scripted Argo".into(), |kit| kit.release(Peer::Argo));
    let met = took.is_some_and(|took| took - owed <= bare * TARGET);
    report.judge(&format!("{case} ({argo})"), figure, &format!("at most {TARGET} ×"), met);
    let figure = format!(
        "{:.1} s, with traffic kept off them for {:.1} s; {:.1} s and {:.1} s with no guard",
        seen.cold, seen.waited, bare_seen.cold, bare_seen.waited
    );
    report.note(&format!("{case}: new targets were cold"), figure);
    let lost = bare_meter.finish().await.lost;
    report.note(&format!("{case}: requests lost with no guard"), lost);
    drop((bare_observer, bare_scene));
    drop(bare_bed);

    let gone = setting.time(until(async || observer::caught(&bed.mirror) == 0)).await;
    let seen = observer.seen();
    if gone.is_none() {
        progress(format!("{case}: pods are still caught for {:?}", replicas.reasons_for_catches().await));
    }
    let figure = format!(
        "{}{:.1}; at most {} pods at once, the last for {} after the release",
        if gone.is_some() { "" } else { "over " },
        seen.caught_seconds / 60.0,
        seen.most_caught,
        setting.spell(gone.map(|_| seen.last_caught - took.unwrap_or_default()).map(|after| after.max(0.0))),
    );
    report.note(&format!("{case}: extra pod-minutes"), figure);
    replicas.end(case, quota, report).await;
    // The last pods serve through their `preStop` sleep, and only then could a request miss them.
    meter.send(u64::from(manifest::PRE_STOP_SECONDS) * 100).await;
    meter.finish().await.assert_lossless();
}

enum Controller {
    Real { _process: Process },
    Scripted(Rollout),
}

struct Scene<'a> {
    bed: &'a Testbed,
    release: Release,
    controller: Controller,
}

impl<'a> Scene<'a> {
    async fn set(bed: &'a Testbed, release: Release, kit: Option<&Kit>) -> Self {
        let controller = match kit {
            Some(kit) => Controller::Real { _process: real::set(bed, release, kit).await },
            None => Controller::Scripted(scripted::set(bed, release).await),
        };
        Self { bed, release, controller }
    }

    async fn wait_until_healthy(&self) {
        for service in self.release.services() {
            let (group, replicas) = (observer::group(service), self.release.replicas() as usize);
            eventually("v1 is healthy", async || self.bed.elb.count(&group, Health::Healthy) == replicas).await;
        }
        if self.release == Release::Aba {
            self.bed.elb.rule_writes.set_lag(secs(LATE));
        }
    }

    /// From the new template until Argo has made its last write, and the retired ReplicaSet reports no pods.
    async fn play(&self) {
        let Self { bed, release, controller } = self;
        match controller {
            Controller::Real { .. } => real::play(bed, *release).await,
            Controller::Scripted(web) => scripted::play(bed, web, *release).await,
        }
        let retired = if *release == Release::Aba { "v2" } else { "v1" };
        until(async || {
            let mut sets = bed.kube.list(kind::REPLICA_SET, "").await;
            sets.retain(|set| set["spec"]["template"]["metadata"]["labels"]["version"] == retired);
            sets.iter().all(|set| set["spec"]["replicas"] == 0 && set["status"]["replicas"].spelled() == "0")
        })
        .await;
        until(async || *release == Release::BlueGreen || declared(&bed.mirror, STABLE) == Some(100)).await;
        bed.timeline.note("Argo", "is done");
    }
}

/// Panics if the case is not the one that it is meant to be.
fn assert_b_is_unshown(bed: &Testbed) {
    let rules = bed.elb.rules(&testbed::standin::rules::balancer_name(testbed::NAMESPACE, "web"), 80).unwrap();
    let canary = observer::group(CANARY);
    let shown = rules.actions().flat_map(|action| action.groups()).any(|(arn, weight)| *arn == canary && *weight > 0);
    assert!(!shown, "the ALB showed the first step's weights before the abort took them back");
}
