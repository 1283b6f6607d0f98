//! Edits of DestinationRules: a subset that is removed, or whose labels pick no pod, has no endpoints.

use super::case::Case;
use super::{Missing, Reason, Waiver, emptied, owners};
use crate::evidence::{Backend, BackendId, Evidence, Labels, Name, ObjectId, ROLLOUT_HASH, Subsets};

/// The routed subsets whose labels come from this DestinationRule, each with its Service and name.
pub(super) fn defined_by<'a>(evidence: &'a Evidence, rule: &ObjectId) -> Vec<(&'a Backend, &'a ObjectId, &'a Name)> {
    let Some(host) = evidence.subset_host(rule) else { return Vec::new() };
    let candidates: Vec<_> =
        if host.name == "*" { evidence.backends().collect() } else { evidence.backends_of(host).collect() };
    let subsets = candidates.into_iter().filter_map(|backend| match &backend.id {
        BackendId::Service { service, subset: Some(name) } => Some((backend, service, name)),
        _ => None,
    });
    subsets
        .filter(|(_, service, name)| evidence.definitions_of(service, name).first().is_some_and(|it| it.0 == rule))
        .collect()
}

pub(super) fn judge<'a>(case: &mut Case<'a>, old: &'a Subsets, new: &'a Subsets) {
    let (id, evidence) = (&case.change.object, case.evidence);
    if !case.is_stored() {
        return;
    }
    case.heed_object(None);
    for (backend, service, name) in defined_by(evidence, id) {
        let Some(before) = old.labels(name) else { continue };
        let fallback = || evidence.definitions_of(service, name).into_iter().find(|it| it.0 != id).map(|it| it.1);
        let after = new.labels(name).filter(|_| new.covers(service)).or_else(fallback);
        case.apart(|case| {
            let replicas = owners::heed_backend(case, backend);
            case.allow(Reason::NoWorse);
            if after == Some(before) {
                return;
            }
            let waiver = is_argos(case, name, before, after).then_some(Waiver::Controller);
            for endpoints in case.endpoints(backend).by_port() {
                let Some(labels) = after else {
                    emptied::judge(case, &endpoints, &Missing::Subset, waiver, |_| true);
                    continue;
                };
                let changed = endpoints.with_subset(labels);
                match emptied::ready(&changed).as_slice() {
                    _ if !changed.is_visible() => {}
                    [] => emptied::judge(case, &endpoints, &Missing::Pods(labels.clone()), waiver, |_| true),
                    kept => emptied::judge_loss(case, &endpoints, (kept, replicas), waiver, |_| true),
                }
            }
        });
    }
}

/// Argo changes a subset's hash before it has made the pods, and drops an Experiment's subset before its weight.
fn is_argos(case: &mut Case<'_>, subset: &Name, before: &Labels, after: Option<&Labels>) -> bool {
    if let Some(after) = after {
        return after.get(ROLLOUT_HASH).is_some_and(|hash| !is_stale(case, subset, hash))
            && after.without_hashes() == before.without_hashes();
    }
    let mut rollouts = case.namespace().into_iter().flat_map(|it| it.living_owners()).filter_map(|it| it.2.rollout());
    before.get(ROLLOUT_HASH).is_some()
        && rollouts.any(|rollout| {
            rollout.writes(&case.change.object)
                && [&rollout.stable_subset, &rollout.canary_subset].iter().all(|it| it.as_ref() != Some(subset))
        })
}

/// Argo gives its stable subset only the stable revision's hash, or the latest one's.
fn is_stale(case: &mut Case<'_>, subset: &Name, hash: &Name) -> bool {
    let (id, Some(namespace)) = (&case.change.object, case.namespace()) else { return false };
    namespace.living_owners().any(|(kind, name, owner)| {
        let rollout = owner.rollout().filter(|it| it.writes(id) && it.stable_subset.as_ref() == Some(subset));
        let latest = namespace.replica_sets_of(&owner.workload.uid).map(|(_, it)| it).max_by_key(|it| it.revision);
        rollout.is_some_and(|rollout| {
            case.rest_on(id.beside(kind, name));
            [rollout.stable_hash.as_ref(), latest.and_then(|it| it.rollout_hash.as_ref())]
                .iter()
                .all(|it| *it != Some(hash))
        })
    })
}
