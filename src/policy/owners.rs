//! The workloads behind a backend, whose keys count on every table, and the floor that `min-healthy` sets them.

use std::collections::BTreeMap;

use super::case::Case;
use super::pods::backends_near;
use super::subject::Subject;
use super::{Action, Count, Grounds, Reason, Verdict};
use crate::evidence::{Amount, Backend, BackendId, Evidence, Kind, Labels, Mode, ObjectId, Share, Workload};

/// The Rollout that names a Service. Otherwise the owners of the pods that it picks, or if there are none, would pick.
fn behind<'a>(
    evidence: &'a Evidence,
    service: &ObjectId,
    selector: &Labels,
    subset: Option<&Labels>,
) -> BTreeMap<ObjectId, &'a Workload> {
    let Some(namespace) = evidence.namespace(&service.namespace) else { return BTreeMap::new() };
    if let Some((name, owner, _)) = namespace.rollout_naming(&service.name) {
        return [(service.beside(Kind::Rollout, name), &owner.workload)].into();
    }
    let pods = namespace.pods_selected_by(selector).filter(|pod| subset.is_none_or(|it| it.may_include(&pod.labels)));
    let ports = namespace.service(&service.name).map_or(&[][..], |service| &service.ports);
    let pods = pods.filter(|pod| ports.is_empty() || ports.iter().any(|port| port.on(pod).is_some()));
    let mut owners: Vec<_> = pods.filter_map(|pod| namespace.workload_of(pod)).collect();
    if owners.is_empty() {
        let (selector, subset) = (selector.without_hashes(), subset.map(Labels::without_hashes).unwrap_or_default());
        let would_pick = |labels: &Labels| selector.selects(labels) && subset.may_include(labels);
        let all = namespace.living_owners().filter(|(.., owner)| would_pick(&owner.template_labels));
        owners.extend(all.map(|(kind, name, owner)| (kind, name, &owner.workload)));
    }
    owners.into_iter().map(|(kind, name, workload)| (service.beside(kind, name), workload)).collect()
}

/// Orders workloads by how much their keys ask of the guard.
fn demands(workload: &Workload) -> impl Ord + use<> {
    let keys = workload.settings.values();
    let mode = match keys.and_then(|keys| keys.mode) {
        Some(Mode::Off) => 0,
        Some(Mode::Audit) => 1,
        None => 2,
        Some(Mode::Enforce) => 3,
    };
    let needs_pods = keys.is_none_or(|keys| keys.allow_zero != Some(true));
    let exacting = keys.map(|keys| (keys.strict == Some(true), keys.min_healthy.is_some())).unwrap_or_default();
    (mode, needs_pods, exacting, workload.replicas)
}

/// Heeds the workloads that a Service has with this selector: the keys of the most demanding, and the override of
/// any. Returns the replicas that a need is of.
pub(super) fn heed_behind(case: &mut Case<'_>, service: &ObjectId, selector: &Labels, subset: Option<&Labels>) -> u32 {
    let workloads = behind(case.evidence, service, selector, subset);
    let strictest = workloads.iter().max_by_key(|(_, workload)| demands(workload));
    strictest.into_iter().for_each(|(id, workload)| case.heed(id, &workload.settings));
    for (id, workload) in &workloads {
        case.heed_override_of(&workload.settings);
        case.rest_on(id.clone());
    }
    if service.namespace != case.change.object.namespace {
        let keys = case.evidence.namespace_settings(&service.namespace);
        keys.into_iter().for_each(|keys| case.heed(&service.its_namespace(), keys));
    }
    strictest.map_or(0, |(_, workload)| workload.replicas)
}

/// The same for every Service of a backend.
pub(super) fn heed_backend(case: &mut Case<'_>, backend: &Backend) -> u32 {
    let evidence = case.evidence;
    let subset = match &backend.id {
        BackendId::Service { service, subset: Some(name) } => evidence.subset(service, name),
        _ => None,
    };
    let services = backend.services.iter().filter_map(|id| Some((id, evidence.service(id)?)));
    services.map(|(id, service)| heed_behind(case, id, &service.selector, subset)).max().unwrap_or(0)
}

/// The proven pods that a backend must have to be given a share, and at least one. A count is scaled by the share, or
/// no canary could take its first step.
pub(super) fn floor(min_healthy: Option<Amount>, replicas: u32, share: Share) -> u32 {
    let need = share.need(replicas);
    let asked = min_healthy.map_or(1, |floor| floor.rounded_up(need));
    asked.min(need.max(share.need(asked))).max(1)
}

/// A Deployment or Rollout that shrinks is judged when that reaches its ReplicaSets. By then its need has fallen
/// too, and with it a floor that is a percentage, so this is the one chance to warn of that.
pub(super) fn judge_decrease(case: &mut Case<'_>, from: u32, to: u32) {
    let Some(subject) = Subject::find(case) else { return };
    case.allow(Reason::NoWorse);
    let Some(min_healthy) = case.setting(|keys| keys.min_healthy) else { return };
    for backend in backends_near(case.evidence, &case.change.object.namespace, &subject.pods, Vec::new()) {
        let endpoints = case.endpoints(backend);
        let (own, others): (Vec<_>, Vec<_>) = endpoints
            .members()
            .into_iter()
            .filter(|it| it.pod.is_ready() && it.pod.caught.is_none())
            .partition(|it| subject.owns(*it));
        for (backend_ref, shares) in
            endpoints.shares().filter(|(_, shares)| !own.is_empty() && !shares.declared.is_none())
        {
            let (remaining, needed) = (to + others.len() as u32, floor(Some(min_healthy), from, shares.declared));
            if remaining < needed {
                let verdict =
                    Verdict::new(Action::Warn, Reason::BelowFloor, case.mode_for(backend, backend_ref.route.as_ref()));
                case.find(verdict.on(Grounds::new(
                    &endpoints,
                    backend_ref,
                    shares,
                    Count { remaining, needed, ..Count::default() },
                )));
            }
        }
    }
}
