//! Test entrances: rules that people look at a new version through, and that carry no production traffic.

use crate::evidence::{Backend, BackendId, BackendRef, Evidence, Labels, Rollout};

/// Whether a rule sends everything to a Rollout's or Canary's new pods alone, and is not the controller's own.
pub(super) fn is_for_tests(
    evidence: &Evidence,
    backend: &Backend,
    backend_ref: &BackendRef,
    rollout: Option<&Rollout>,
) -> bool {
    let ([id], 1, None) = (backend.services.as_slice(), backend_ref.width, &backend_ref.unparsable) else {
        return false;
    };
    let Some(namespace) = evidence.namespace(&id.namespace) else { return false };
    let manages =
        |rollout: &Rollout| backend_ref.rule_name.as_ref().is_some_and(|it| rollout.managed_rules.contains(it));
    let picks_canaries = |labels: Option<&Labels>, rollout: &Rollout| {
        labels.is_some_and(|labels| rollout.canary_labels.iter().any(|(key, value)| labels.get(key) == Some(value)))
    };
    if let BackendId::Service { subset: Some(subset), .. } = &backend.id {
        let is_canary =
            |it: &Rollout| it.canary_subset.as_ref() == Some(subset) || picks_canaries(evidence.subset(id, subset), it);
        return rollout.is_some_and(|rollout| is_canary(rollout) && !manages(rollout));
    }
    if let Some((_, _, rollout)) = namespace.rollout_naming(&id.name) {
        return !rollout.main_services.contains(&id.name) && !manages(rollout);
    }
    if rollout.is_some_and(|rollout| picks_canaries(evidence.service(id).map(|it| &it.selector), rollout)) {
        return true;
    }
    id.name.strip_suffix("-canary").is_some_and(|apex| {
        namespace.canaries().any(|(_, canary)| canary.apex == apex)
            && backend_ref.route.as_ref().is_none_or(|route| route.name != apex)
    })
}
