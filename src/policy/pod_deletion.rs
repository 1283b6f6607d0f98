//! A pod's DELETE. It is judged only where the cluster shows that its controller wants it gone: as surplus to a
//! ReplicaSet, or as an old revision's pod in a StatefulSet. Any other passes, whoever asks.

use std::time::Duration;

use super::case::Case;
use super::pods::backends_near;
use super::subject::{Subject, Table, related_services};
use super::teardown::COLLECTORS;
use super::{Action, Detail, Need, Reason, Verdict, catch, eviction, scale_down};
use crate::evidence::{Backend, CatchCause, CatchRecord, Member, Mode, Name, Pod, StatefulSet, Strategy};

/// The ReplicaSet controller repeats a DELETE if it syncs before its own cache shows the catch.
const REPEAT: Duration = Duration::from_secs(30);
/// It deletes only its own surplus pods, so any other DELETE from it is out of date. The name never gets a pod caught.
const REPLICA_SET_CONTROLLER: &str = "system:serviceaccount:kube-system:replicaset-controller";
/// Where controllers have no accounts of their own, all of them have this name.
const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
const REVISION: &str = "controller-revision-hash";

/// Whether this replica would catch a pod, as opposed to letting every DELETE of it through.
pub(super) fn is_judged(case: &mut Case<'_>) -> bool {
    // The cache may not have the pod yet, and then the namespace's keys have to do.
    case.pod().into_iter().for_each(|member| drop(Subject::of_pod(case, member, Table::ScaleDown)));
    case.is_catching()
}

/// `ready` and `caught` are what the review says of the pod.
pub(super) fn judge(case: &mut Case<'_>, ready: bool, caught: bool) {
    let change = case.change;
    if COLLECTORS.contains(&change.user.as_str()) {
        return case.allow(Reason::Teardown);
    }
    let cached = case.pod();
    if (ready || caught) && cached.is_none_or(|it| it.pod.caught.is_some() != caught || (ready && !it.pod.ready)) {
        case.must_confirm = true;
        case.rest_on(change.object.clone());
        case.leniency = case.patience_with_a_pod();
    }
    let Some(member) = cached else { return };
    if let Some(record) = member.pod.catch_record() {
        return judge_repeat(case, record);
    }
    let backends = backends_near(case.evidence, member.namespace, &[member], services_of_its_owner(case, member.pod));
    let may_be_unseen = case.namespace().is_some_and(|it| it.unseen_edits().next().is_some());
    if member.pod.terminating || (backends.is_empty() && !may_be_unseen) {
        return;
    }
    if member.pod.replica_set.is_some() {
        judge_surplus(case, member, &backends);
    } else if member.pod.stateful_set.is_some() && !backends.is_empty() {
        judge_update(case, member);
    }
}

/// The cache may be behind a flip that has picked the pod, or has picked it and dropped it again.
fn services_of_its_owner<'a>(case: &Case<'a>, pod: &Pod) -> Vec<&'a Name> {
    let services = case.namespace().filter(|_| pod.ready).and_then(|namespace| {
        let owner = namespace.owner_of(namespace.replica_set(pod.replica_set.as_deref()?)?)?;
        Some(related_services(namespace, &owner.workload, owner.rollout()))
    });
    services.unwrap_or_default()
}

/// If that DELETE succeeded, the controller would wait minutes to see a pod go that is no longer its own.
fn judge_repeat(case: &mut Case<'_>, record: &CatchRecord) {
    // Someone else's DELETE may have come first, and be the one on record.
    let caller = &case.change.user;
    let repeats = record.cause == CatchCause::ScaleDown && (record.caller == *caller || caller == CONTROLLER_MANAGER);
    let is_stale = (repeats && case.now < record.since + REPEAT) || caller == REPLICA_SET_CONTROLLER;
    if is_stale && !case.change.preview {
        let reason = Reason::ALL.iter().find(|it| it.as_str() == record.reason).unwrap_or(&Reason::LastPods);
        case.find(Verdict::new(Action::Catch, *reason, Mode::Enforce));
    }
}

fn judge_surplus<'a>(case: &mut Case<'a>, member: Member<'a>, backends: &[&'a Backend]) {
    let Some(subject) = Subject::of_pod(case, member, Table::ScaleDown) else { return };
    let mut is_enforced = |backend: &&Backend| {
        backend.routes().map(Some).chain([None]).any(|route| case.mode_for(backend, route) == Mode::Enforce)
    };
    let is_enforced = backends.iter().any(&mut is_enforced) || case.mode() == Mode::Enforce;
    if !is_enforced || !case.is_catching() || !subject.may_be_doubled() {
        return;
    }
    case.leniency = case.patience_with_a_pod();
    match &case.change.cannot_catch {
        Some(failure) if failure.lasting => return case.note_that_it_cannot_catch(failure),
        Some(failure) => {
            let mut verdict = Verdict::new(Action::Hold, Reason::EvidenceUnavailable, Mode::Enforce);
            case.leniency.into_iter().for_each(|waiver| verdict.waive(waiver));
            return case
                .find(verdict.with(Detail::Cause(format!("it could not be caught ({})", failure.cause).into())));
        }
        None => {}
    }
    // The cache may not have the scale-down yet, or may lack some of the pods that make up the surplus.
    let serves = |backend: &&'a Backend| scale_down::serves(&case.endpoints(backend), member);
    case.must_confirm |= (member.pod.ready && !backends.is_empty()) || backends.iter().any(serves);
    // A scale-down that was taken back at once shows only in that the controller is still busy with it.
    let stored = case.evidence.workload(&subject.id);
    let (wanted, size) =
        stored.map_or((0, 0), |it| (it.replicas, if it.unobserved_writes < 2 { it.replicas } else { 0 }));
    if size < wanted && member.pod.ready && !backends.is_empty() && !case.change.preview {
        catch::prepare(case, &subject, size);
        let cause = Detail::Cause("its ReplicaSet may have grown again, so other writes may count on it".into());
        return case.find(Verdict::new(Action::Catch, Reason::EvidenceUnavailable, Mode::Enforce).with(cause));
    }
    if subject.pods.len() > size as usize {
        backends.iter().for_each(|backend| case.rest_on_backend(backend));
        return scale_down::judge(case, &subject, size);
    }
    let change = case.change;
    if change.met.contains(&Need::Confirm(subject.id.clone())) {
        case.rest_on(subject.id.its_pods());
        let is_sure = change.met.contains(&Need::Confirm(subject.id.its_pods()));
        if is_sure && change.user == REPLICA_SET_CONTROLLER && !change.preview {
            // There is nothing to patch: its ReplicaSet wants the pod again.
            return case.find(Verdict::new(Action::Catch, Reason::LastPods, Mode::Enforce));
        }
    }
    case.allow(Reason::NoWorse);
}

fn judge_update<'a>(case: &mut Case<'a>, member: Member<'a>) {
    let Some(subject) = Subject::of_pod(case, member, Table::Eviction).filter(|_| case.is_catching()) else { return };
    let Some(Strategy::StatefulSet(stateful_set)) = subject.owner.map(|owner| &owner.strategy) else { return };
    case.must_confirm |= member.pod.ready;
    case.leniency = case.patience_with_a_pod();
    if is_being_replaced(member.pod, stateful_set, subject.replicas()) {
        eviction::judge_removal(case, &subject);
    } else {
        case.allow(Reason::NoWorse);
    }
}

/// The controller deletes its first pod before it says in its status which revision is the new one.
fn is_being_replaced(pod: &Pod, stateful_set: &StatefulSet, replicas: u32) -> bool {
    let ordinal = pod.name.to_name().rsplit('-').next().and_then(|it| it.parse::<u32>().ok());
    let is_wanted = ordinal
        .and_then(|it| it.checked_sub(stateful_set.first_ordinal))
        .is_some_and(|it| (stateful_set.partition..replicas).contains(&it));
    is_wanted && stateful_set.update_revision.as_ref().is_none_or(|revision| pod.labels.get(REVISION) != Some(revision))
}
