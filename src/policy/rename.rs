//! The deletion of a Deployment or Rollout whose pods a bridge or a catch keeps serving, as when a chart renames it.

use super::case::Case;
use super::catch::Candidates;
use super::pods::backends_near;
use super::subject::Subject;
use super::{Action, Count, Detail, Grounds, Need, Reason, Verdict, Waiver};
use crate::evidence::{CatchCause, Endpoints, Kind, Labels, Member, ObjectId, OwnerRef};

/// Catches those pods under the workload that their Service now picks, and refuses the deletion if there is none.
pub(super) fn judge<'a>(case: &mut Case<'a>, subject: &Subject<'a>) {
    let (id, evidence) = (&case.change.object, case.evidence);
    if subject.owner.is_none() || !case.is_catching() {
        return;
    }
    if let Some(failure) = &case.change.cannot_catch {
        return case.note_that_it_cannot_catch(failure);
    }
    let pods = &subject.pods;
    if pods.iter().any(|member| member.pod.exclusive) {
        return;
    }
    case.leniency = Some(Waiver::Teardown);
    for backend in backends_near(evidence, &id.namespace, pods, Vec::new()) {
        // The flip, its bridge and the new Deployment may be only a moment old.
        case.must_confirm = true;
        case.rest_on_backend(backend);
        backend.services.iter().for_each(|service| case.rest_on_need(Need::ConfirmBridge(service.clone())));
        let endpoints = case.endpoints(backend);
        // A rollback has the Service select the pods that the upgrade caught.
        let is_kept =
            |it: &Member<'_>| if endpoints.selects(*it) { it.pod.caught.is_some() } else { endpoints.bridges(*it) };
        let kept: Vec<_> = pods.iter().copied().filter(|it| it.pod.is_ready() && is_kept(it)).collect();
        if !kept.is_empty() {
            judge_backend(case, subject, &endpoints, &kept);
        }
    }
}

fn judge_backend<'a>(case: &mut Case<'a>, subject: &Subject<'a>, endpoints: &Endpoints<'a>, kept: &[Member<'a>]) {
    let (id, evidence, backend) = (&case.change.object, case.evidence, endpoints.backend);
    let selectors: Vec<_> = backend.services.iter().filter_map(|it| evidence.service(it)).collect();
    let picks = |labels: &Labels| selectors.iter().any(|it| it.selector.without_hashes().selects(labels));
    // Its own later revision was to take over, so this is the end of the whole app.
    if subject.owner.is_some_and(|owner| picks(&owner.template_labels)) {
        return;
    }
    let heirs =
        subject.namespace.living_owners().filter(|(.., it)| it.workload.replicas > 0 && picks(&it.template_labels));
    let heir = heirs.max_by_key(|(_, name, it)| (it.workload.replicas, *name));
    let heir = heir.map(|(kind, name, it)| OwnerRef { kind, name: name.clone(), uid: it.workload.uid.clone() });
    [Kind::Deployment, Kind::Rollout].into_iter().for_each(|kind| case.rest_on(ObjectId::every(kind, &id.namespace)));

    for (backend_ref, shares) in endpoints.shares().filter(|(_, shares)| !shares.indicated.is_none()) {
        let action = if heir.is_some() { Action::Catch } else { Action::Refuse };
        let mut verdict =
            Verdict::new(action, Reason::RoutedDelete, case.mode_for(backend, backend_ref.route.as_ref()))
                .with(Detail::Heir(heir.as_ref().map(|heir| id.beside(heir.kind, &heir.name))))
                .on(Grounds::new(
                    endpoints,
                    backend_ref,
                    shares,
                    Count { taken: kept.len() as u32, ..Count::default() },
                ));
        if let Some(owner) = heir.clone() {
            let all = case.candidates.get_or_insert(Candidates { pods: Vec::new(), owner, cause: CatchCause::Rename });
            all.pods.extend(kept);
            all.pods.sort_by_key(|member| &member.pod.uid);
            all.pods.dedup_by_key(|member| &member.pod.uid);
        } else if case.change.preview {
            verdict.waive(Waiver::Preview);
        }
        case.find(verdict);
    }
}
