//! Catching: the write goes through, and the pods stay. Most scenarios here are cases that run side by side.

/// Makes a module of two tests from cases that are each an `async fn(&Testbed, Protection, ..)`: one runs them with no
/// guard, and one under a guard that catches.
macro_rules! need_catching {
    ($name:ident: $($case:ident$(($($argument:expr),*))?),+ $(,)?) => {
        mod $name {
            use super::*;

            async fn check(bed: &Testbed, protection: Protection) {
                testbed::cases!(bed => $($case(protection$($(, $argument)*)?)),+).await;
            }

            #[tokio::test]
            async fn lose_requests_with_no_guard() {
                check(&Testbed::start().await, Protection::None).await;
            }

            #[tokio::test]
            async fn lose_none_with_catching() {
                let bed = Testbed::start().await;
                let _guard = $crate::catching::launcher(&bed).catching().start().await;
                check(&bed, Protection::Enforced).await;
            }
        }
    };
}

mod canary;
mod charts;
mod drains;
mod forgeries;
mod obstacles;
mod races;
mod release;
mod scale_downs;
mod settings;
mod stateful_sets;

use std::collections::BTreeSet;
use std::ops::Deref;

use testbed::argo::PingPong;
use testbed::elb::Gate;
use testbed::guard::Launcher;
use testbed::traces::CATCH_RECORD;
use testbed::{Entrance, Json, Kind, Meter, Testbed, Value, kind};

use crate::BINARY;

const POLICY: Kind = Kind::new("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");
const POLICY_BINDING: Kind = Kind::new("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding");

/// A guard that can serve many cases at once.
fn launcher(bed: &Testbed) -> Launcher {
    bed.guard(BINARY).flag("--aws-rate", "200")
}

/// Meters the ALB of an Ingress in the case's namespace.
async fn meter(bed: &Testbed, ingress: &str) -> Meter {
    bed.meter(Entrance::of(ingress).within(bed.kube.namespace())).await
}

/// Asserts that a pod is caught for this cause, under a controller such as `Rollout/web`. Returns its record.
async fn assert_caught_under(bed: &Testbed, pod: &str, owner: &str, cause: &str) -> Value {
    let metadata = bed.kube.get(kind::POD, pod).await["metadata"].take();
    let controllers = metadata["ownerReferences"].items().iter().filter(|it| it["controller"] == true);
    let controllers: Vec<_> = controllers.map(|it| format!("{}/{}", it["kind"].text(), it["name"].text())).collect();
    assert_eq!(controllers, [owner], "{pod}");
    let record: Value = serde_json::from_str(metadata["annotations"][CATCH_RECORD].text()).expect("a record is JSON");
    assert_eq!(record["cause"], cause, "{record}");
    record
}

/// A ping-pong Rollout of two pods whose Ingress gives `v2` everything, while its ALB still sends `v1` half.
struct Lagging {
    web: PingPong,
    rule_writes: Gate,
    meter: Meter,
    /// The pods of `v1`.
    old: BTreeSet<String>,
}

impl Lagging {
    async fn new(bed: &Testbed) -> Self {
        let web = bed.ping_pong("web", 2).await;
        testbed::until_admitted("Argo moves half the weight", async || web.declare(50, 50).await).await;
        web.wait_for_live(50, 50).await;
        let (rule_writes, meter) = (bed.elb.rule_writes_to(&web.balancer()), bed.meter(web.entrance()).await);
        rule_writes.stall();
        web.declare(0, 100).await.assert_allowed();
        Self { old: bed.kube.pod_names("app=web,version=v1").await, web, rule_writes, meter }
    }

    /// The same, once `v1` has been scaled to 0 and its pods are caught.
    async fn caught(bed: &Testbed) -> Self {
        let web = Self::new(bed).await;
        web.catch().await;
        web
    }

    async fn catch(&self) {
        self.scale("v1", 0).await.assert_caught("traffic-leaving");
        self.wait_for_size("v1", 0).await;
        assert_eq!(self.kube.caught_pods().await, self.old);
    }

    /// Lets the ALB follow. The pods of `v1` must then go, and no request may have been lost.
    async fn assert_released(self) {
        self.rule_writes.resume();
        self.wait_for_pods("v1", 0).await;
        self.meter.finish().await.assert_lossless();
    }
}

impl Deref for Lagging {
    type Target = PingPong;

    fn deref(&self) -> &PingPong {
        &self.web
    }
}
