//! How long a rollout's old pods are held after the ALB has followed, with catching off.

use std::time::Instant;

use futures::future::join_all;
use futures::{StreamExt, stream};
use testbed::argo::PingPong;
use testbed::secs;

use super::rig::{self, Catching, LATE, Replicas, SETTLE};
use super::writes::{insist, retire};
use super::{Setting, release_after};
use crate::report::{Report, median, progress, quantile};

/// One in so many rollouts has a meter.
const METERED: usize = 10;

/// Moves all traffic and retires the old pods. Returns the seconds from the ALB's change to the admitted write, less
/// the settle time, or nothing if that has not come in 15 minutes.
async fn roll_out(web: &PingPong) -> Option<f64> {
    insist(async || web.declare(0, 100).await).await;
    let followed = async {
        web.wait_for_live(0, 100).await;
        Instant::now()
    };
    let released = async {
        retire(web, drop).await;
        Instant::now()
    };
    let (followed, released) = tokio::join!(followed, tokio::time::timeout(secs(900.0), released));
    let waited = (released.ok()? - followed).as_secs_f64();
    // The ALB's change is noticed here up to half a second late, and a write may be on its way for a moment.
    assert!(waited > SETTLE - 2.0, "the old pods were released only {waited:.1} s after the ALB followed");
    Some(waited - SETTLE)
}

pub async fn one(setting: &Setting, report: &mut Report) {
    let bed = rig::testbed().await;
    let replicas = Replicas::start(setting, &bed, Catching::Off).await;
    let web = bed.ping_pong("web", 2).await;
    replicas.rest(2).await;
    bed.elb.rule_writes.set_lag(secs(LATE));
    let meter = bed.meter(web.entrance()).await;
    let added = roll_out(&web).await.expect("the rollout was never released");
    meter.finish().await.assert_lossless();
    let measure = "One rollout, from the ALB's change to released";
    report.judge(measure, format!("60 s + {added:.1} s"), "settle time + 10 s", added <= 10.0);
}

pub(super) async fn many(setting: &Setting, report: &mut Report) {
    let (count, turn) = (setting.rollouts, setting.turn().await);
    let case = format!("{count} rollouts");
    let bed = rig::testbed().await;
    let replicas = Replicas::start(setting, &bed, Catching::Off).await;
    let create = async |number| bed.ping_pong(&format!("web{number}"), 1).await;
    let rollouts: Vec<_> = stream::iter(0..count).map(create).buffered(25).collect().await;
    drop(turn);
    progress(format!("{case}: waiting until the guards have read every load balancer"));
    replicas.rest(rollouts.len() * 2).await;
    // Every write of weights is late, so that each scale-down comes too early.
    bed.elb.rule_writes.set_lag(secs(LATE));
    let meters = join_all(rollouts.iter().step_by(METERED).map(|web| bed.meter(web.entrance()))).await;

    let turn = setting.turn().await;
    progress(format!("{case}: they start"));
    let quota = replicas.begin();
    let (waits, ()) = tokio::join!(join_all(rollouts.iter().map(roll_out)), release_after(turn, LATE));

    let added: Vec<_> = waits.iter().flatten().copied().collect();
    report.judge(&format!("{case}: released"), added.len(), "all", added.len() == waits.len());
    let waits = || waits.iter().map(|wait| wait.unwrap_or(f64::INFINITY));
    let figure = format!("median {:.0} s, longest {:.0} s", median(waits()), quantile(waits(), 1.0));
    let measure = format!("{case}: wait beyond the settle time");
    report.judge(&measure, figure, "a median of at most 45 s", median(waits()) <= 45.0);
    replicas.end(&case, quota, report).await;
    join_all(meters.into_iter().map(async |meter| meter.finish().await.assert_lossless())).await;
}
