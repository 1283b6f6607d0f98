//! What a restart or an upgrade of the guard adds to a hold that stands meanwhile.

use futures::future::join_all;
use testbed::argo::{PingPong, Rollout};
use testbed::elb::BalancerType;
use testbed::{Testbed, json, pause, secs};

use super::rig::{self, Catching, LATE, Replicas, SETTLE};
use super::writes::{insist, retire};
use super::{Setting, release_after};
use crate::report::{Report, progress};

const REASONS: [&str; 2] = ["traffic-leaving", "still-registered"];
/// Seconds into the holds. Both are then about halfway through their settle time.
const DISTURBED_AT: f64 = 45.0;

#[derive(Clone, Copy, Debug)]
enum Disturbance {
    None,
    Restart,
    Upgrade,
}

pub async fn measure(setting: &Setting, report: &mut Report) {
    let sides = [Disturbance::None, Disturbance::Restart, Disturbance::Upgrade];
    let turn = setting.turn().await;
    let beds = join_all(sides.map(|_| rig::testbed())).await;
    let mut scenes = join_all(beds.iter().map(|bed| Scene::set(setting, bed))).await;
    drop(turn);
    join_all(scenes.iter().map(|scene| scene.replicas.rest(3))).await;
    let turn = setting.turn().await;
    progress("Restarts: the holds start");
    let runs = join_all(scenes.iter_mut().zip(sides).map(|(scene, side)| scene.play(setting, side)));
    let (runs, ()) = tokio::join!(runs, release_after(turn, DISTURBED_AT + 10.0));

    let alone = runs[0].0;
    for (side, (times, _)) in sides.iter().zip(&runs).skip(1) {
        for ((reason, took), alone) in REASONS.into_iter().zip(*times).zip(alone) {
            let added = took.zip(alone).map(|(took, alone)| took - alone);
            let times = format!("{}, and {} left alone", setting.spell(took), setting.spell(alone));
            let figure = added.map_or(times.clone(), |added| format!("{added:+.1} s: {times}"));
            let met = added.is_some_and(|added| added <= 10.0);
            report.judge(&format!("{side:?} during a `{reason}` hold"), figure, "at most 10 s added", met);
        }
    }
    runs.into_iter().for_each(|(_, calls)| report.append(calls));
}

/// A Rollout for each of the [`REASONS`].
struct Scene<'a> {
    bed: &'a Testbed,
    replicas: Replicas<'a>,
    weighted: PingPong,
    flipped: Rollout,
}

impl<'a> Scene<'a> {
    async fn set(setting: &'a Setting, bed: &'a Testbed) -> Self {
        let replicas = Replicas::start(setting, bed, Catching::Off).await;
        let (weighted, flipped) =
            tokio::join!(bed.ping_pong("weighted", 2), bed.blue_green("flipped", 2, BalancerType::Application));
        bed.elb.rule_writes.set_lag(secs(LATE));
        Self { bed, replicas, weighted, flipped }
    }

    /// How long each hold took, and the report on the calls.
    async fn play(&mut self, setting: &Setting, side: Disturbance) -> ([Option<f64>; 2], Report) {
        let Self { bed, replicas, weighted, flipped } = self;
        let meters = join_all([weighted.entrance(), flipped.entrance()].map(|entrance| bed.meter(entrance))).await;
        let quota = replicas.begin();
        insist(async || weighted.declare(0, 100).await).await;
        insist(async || flipped.select("flipped", "v2").await).await;
        flipped.set_status(json!({"stableRS": "v2", "blueGreen": {"activeSelector": "v2"}})).await;
        // The first denial is to be for its reason, and not for a reading that the edit has just made stale.
        pause(3.0).await;

        let hold = async |web: &Rollout, reason: &str| {
            let took = setting.time(retire(web, |denial| drop(denial.assert_held(reason)))).await;
            assert!(took.is_none_or(|took| took > SETTLE), "{side:?}: `{reason}` was released after {took:.1?} s");
            took
        };
        let disturb = async {
            pause(DISTURBED_AT).await;
            match side {
                Disturbance::None => {}
                Disturbance::Restart => replicas.restart().await,
                Disturbance::Upgrade => replicas.upgrade().await,
            }
        };
        let (leaving, registered, ()) = tokio::join!(hold(weighted, REASONS[0]), hold(flipped, REASONS[1]), disturb);
        let mut calls = Report::default();
        let case = if matches!(side, Disturbance::None) { "Holds left alone".into() } else { format!("{side:?}") };
        replicas.end(&case, quota, &mut calls).await;
        join_all(meters.into_iter().map(async |meter| meter.finish().await.assert_lossless())).await;
        ([leaving, registered], calls)
    }
}
