//! Samples the simulated ELBv2 for cold targets, and the cluster for caught pods.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use testbed::cluster::Mirror;
use testbed::elb::{Elb, Health};
use testbed::standin::kubelet::Kubelet;
use testbed::standin::rules;
use testbed::traces::CAUGHT;
use testbed::{Json, NAMESPACE, Testbed, Value, kind, manifest, pause};
use tokio::task::JoinSet;

use super::Release;

/// All in seconds, but for `most_caught`.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    /// While a target group had `initial` targets of `v2`, and no healthy one.
    pub cold: f64,
    /// The part of that in which the Ingress had yet to give the group any weight. Only that can have kept the release waiting.
    pub waited: f64,
    /// Summed over the pods.
    pub caught_seconds: f64,
    pub most_caught: usize,
    /// From the start to the last sight of a caught pod.
    pub last_caught: f64,
}

pub struct Observer {
    seen: Arc<Mutex<Seen>>,
    _task: JoinSet<()>,
}

impl Observer {
    pub fn start(bed: &Testbed, release: Release) -> Self {
        let (seen, mut task) = (Arc::<Mutex<Seen>>::default(), JoinSet::new());
        task.spawn(sample(bed.elb.clone(), bed.kubelet.clone(), bed.mirror.clone(), release, seen.clone()));
        Self { seen, _task: task }
    }

    pub fn seen(&self) -> Seen {
        *self.seen.lock()
    }
}

async fn sample(elb: Elb, kubelet: Kubelet, mirror: Mirror, release: Release, seen: Arc<Mutex<Seen>>) {
    let is_cold = |service: &&&str| {
        let mut new = elb.targets(&group(service));
        new.retain(|(address, _), _| kubelet.answer(address).as_deref() == Some("v2"));
        new.values().any(|health| *health == Health::Initial) && new.values().all(|health| *health != Health::Healthy)
    };
    let (start, mut before) = (Instant::now(), 0.0);
    // The Services that have got weight while cold.
    let mut weighted = BTreeSet::<&str>::new();
    loop {
        pause(0.05).await;
        let now = start.elapsed().as_secs_f64();
        let step = now - std::mem::replace(&mut before, now);
        let (cold, caught): (Vec<_>, _) = (release.services().iter().filter(is_cold).collect(), caught(&mirror));
        let mut seen = seen.lock();
        if !cold.is_empty() {
            seen.cold += step;
        }
        weighted.extend(cold.iter().map(|service| **service).filter(|service| declared(&mirror, service) != Some(0)));
        if cold.iter().any(|service| !weighted.contains(**service)) {
            seen.waited += step;
        }
        if caught > 0 {
            seen.caught_seconds += caught as f64 * step;
            (seen.most_caught, seen.last_caught) = (seen.most_caught.max(caught), now);
        }
    }
}

/// The ARN of a Service's target group.
pub fn group(service: &str) -> String {
    rules::group(NAMESPACE, "web", service, "80").arn()
}

/// A Service's weight in the Ingress, if that has weights.
pub fn declared(mirror: &Mirror, service: &str) -> Option<u64> {
    let ingress = mirror.get(kind::INGRESS, NAMESPACE, "web")?;
    let action: Value =
        serde_json::from_str(ingress["metadata"]["annotations"][manifest::action_key("web")].text()).ok()?;
    action["ForwardConfig"]["TargetGroups"].items().iter().find(|it| it["ServiceName"] == service)?["Weight"].as_u64()
}

/// How many pods are caught, and not yet deleted.
pub fn caught(mirror: &Mirror) -> usize {
    let pods = mirror.all(kind::POD);
    pods.iter().filter(|pod| !pod["metadata"]["labels"][CAUGHT].is_null() && !pod.is_terminating()).count()
}
