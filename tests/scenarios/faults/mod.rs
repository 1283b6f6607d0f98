//! Faults in the guard, the API server, the network and AWS: no unsafe write passes, and every hold clears.

mod aws;
mod claims;
mod dead_watch;
mod history;
mod reservations;
mod restarts;

use testbed::argo::{PingPong, Rollout};
use testbed::elb::BalancerType;
use testbed::{Meter, Testbed, pause, until_admitted};

/// Two releases whose last steps the stalled load balancer controller makes unsafe: one moves weight, and one flips.
struct Releases<'a> {
    bed: &'a Testbed,
    weighted: PingPong,
    flipped: Rollout,
    meters: [Meter; 2],
}

impl<'a> Releases<'a> {
    async fn new(bed: &'a Testbed) -> Self {
        let (weighted, flipped) =
            tokio::join!(bed.ping_pong("web", 1), bed.blue_green("api", 1, BalancerType::Application));
        let meters = [bed.meter(weighted.entrance()).await, bed.meter(flipped.entrance()).await];
        Self { bed, weighted, flipped, meters }
    }

    /// The ALB keeps its old weights, and the new pods of the flip stay unregistered.
    async fn promote(&self) {
        self.bed.elb.rule_writes.stall();
        until_admitted("Argo moves the weight", async || self.weighted.declare(0, 100).await).await;
        self.weighted.promote().await;
        self.bed.elb.target_writes.stall();
        self.flipped.select("api", "v2").await.assert_ok();
    }

    /// Asks for both old ReplicaSets to go, for longer than the settle time.
    async fn assert_both_stay(&self) {
        for wait in [0.0, 4.0] {
            pause(wait).await;
            let replies = tokio::join!(self.weighted.scale("v1", 0), self.flipped.scale("v1", 0));
            for reply in [replies.0, replies.1] {
                assert!(reply.is_denied() && reply.message().contains("kube-belay: hold"), "{reply:?}");
            }
            assert_eq!(self.bed.kube.bridged_pods("api").await, self.bed.kube.pod_names("app=api,version=v1").await);
        }
        for name in ["web-v1", "api-v1"] {
            self.bed.kube.wait_for_held(name, true).await;
        }
    }

    /// Lets the controller catch up. With no write to prompt it, the guard must end the bridge and lift both holds.
    async fn assert_both_clear(self) {
        self.bed.elb.rule_writes.resume();
        self.bed.elb.target_writes.resume();
        self.bed.kube.wait_until_unbridged("api").await;
        for rollout in [&*self.weighted, &self.flipped] {
            self.bed.kube.wait_for_held(&rollout.replica_set("v1"), false).await;
            rollout.scale_when_woken("v1", 0).await;
        }
        for meter in self.meters {
            meter.finish().await.assert_lossless();
        }
    }
}
