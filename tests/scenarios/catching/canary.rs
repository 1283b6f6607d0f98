//! A canary with `dynamicStableScale` behind an ALB that follows late. The demo replays it too.

use std::time::{Duration, Instant};

use testbed::{Tally, Testbed, secs, until_admitted};

/// Each moves the weight of one pod, and takes that pod from the stable ReplicaSet.
pub(super) const STEPS: u32 = 4;

/// How long each write of weights takes to reach ELBv2.
pub(super) const LAG: f64 = 5.0;

pub(super) struct Release {
    pub tally: Tally,
    /// Until Argo has promoted the canary.
    pub took: Duration,
    /// How many steps had their scale-down denied.
    pub denied: u32,
}

pub(super) async fn replay(bed: &Testbed) -> Release {
    let web = bed.ping_pong("web", STEPS).await;
    let (meter, rule_writes) = (bed.meter(web.entrance()).await, bed.elb.rule_writes_to(&web.balancer()));
    bed.timeline.restart();
    bed.timeline.note("AWS", format!("is throttling the load balancer controller: each write takes {LAG}s"));
    rule_writes.set_lag(secs(LAG));

    let (start, mut denied) = (Instant::now(), 0);
    for left in (0..STEPS).rev() {
        let stable = 100 * left / STEPS;
        until_admitted("Argo moves the weight", async || web.declare(stable, 100 - stable).await).await;
        if web.scale("v1", left).await.is_denied() {
            denied += 1;
            web.scale_when_woken("v1", left).await;
        }
        web.wait_for_size("v1", left).await;
    }
    web.promote().await;
    let took = start.elapsed();
    bed.timeline.note("Argo", "promotes v2: the release is done");

    web.wait_for_live(0, 100).await;
    web.wait_for_pods("v1", 0).await;
    bed.timeline.note("kubelet", "has stopped the last pod of v1");
    Release { tally: meter.finish().await, took, denied }
}
