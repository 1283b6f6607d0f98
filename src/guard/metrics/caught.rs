//! The gauges of caught pods. They are by owner, so that a release of many pods makes few series.

use super::{Gauges, raise};
use crate::engine::CaughtStatus;
use crate::evidence::Time;

pub(super) fn add(gauges: &Gauges, pods: &[CaughtStatus], now: Time) -> prometheus::Result<()> {
    let count = gauges.add(
        "kube_belay_caught_pods",
        "Pods that are kept after their ReplicaSet has let them go.",
        &["namespace", "kind", "name", "cause"],
    )?;
    let age = gauges.add(
        "kube_belay_caught_pod_age_seconds",
        "How long an owner's oldest caught pod has been kept, by why it stays.",
        &["namespace", "kind", "name", "reason"],
    )?;
    let overdue = gauges.add(
        "kube_belay_caught_pods_overdue",
        "Caught pods that have outlasted --max-catch.",
        &["namespace", "kind", "name"],
    )?;
    let unreadable = gauges.add(
        "kube_belay_caught_pods_unreadable",
        "Pods that are labelled as caught, and whose record cannot be read.",
        &["namespace"],
    )?;
    for status in pods {
        let id = status.owner.as_ref().unwrap_or(&status.pod);
        let (namespace, kind, name) = (id.namespace.as_str(), id.kind.as_str(), id.name.as_str());
        let unreadable = unreadable.with_label_values(&[namespace]);
        let Ok(record) = &status.record else {
            unreadable.inc();
            continue;
        };
        count.with_label_values(&[namespace, kind, name, record.cause.as_str()]).inc();
        let reason = status.verdict.as_ref().map_or(record.reason.as_str(), |verdict| verdict.reason.as_str());
        raise(&age, &[namespace, kind, name, reason], now.since(record.since).as_secs_f64());
        let is_overdue = status.deadline.is_some_and(|deadline| deadline <= now);
        overdue.with_label_values(&[namespace, kind, name]).add(f64::from(u8::from(is_overdue)));
    }
    Ok(())
}
