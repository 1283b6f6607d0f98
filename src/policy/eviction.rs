//! Evictions: the removal of one pod, which its controller will replace.

use std::time::Duration;

use super::case::Case;
use super::catch::Candidates;
use super::pods::backends_near;
use super::scale_down::{self, Terms};
use super::subject::{Subject, Table};
use super::{Action, Count, Detail, Need, Reason, Verdict, Write};
use crate::evidence::{Budget, CatchCause, Kind, Member, Mode, Name, ObjectId, Pod, Share, Shares};

pub(super) fn judge(case: &mut Case<'_>) {
    let Some(member) = case.pod() else {
        case.must_confirm = true;
        case.leniency = case.patience_with_a_pod();
        return case.rest_on(case.change.object.clone());
    };
    if member.pod.terminating || backends_near(case.evidence, member.namespace, &[member], Vec::new()).is_empty() {
        return;
    }
    let Some(subject) = Subject::of_pod(case, member, Table::Eviction).filter(|_| case.is_catching()) else { return };
    if subject.namespace.budgets_of(member.pod).any(Budget::permits_nothing) {
        return case.allow(Reason::Budget);
    }
    judge_removal(case, &subject);
}

pub(super) fn judge_removal<'a>(case: &mut Case<'a>, subject: &Subject<'a>) {
    case.leniency = case.patience_with_a_pod();
    scale_down::judge(case, subject, 0);
}

/// A backend may be as short as in a rolling update, and one pod short in any case.
pub(super) fn needed(terms: &Terms, share: Share) -> u32 {
    let need = share.need(terms.replicas);
    need.saturating_sub(terms.max_unavailable.max(1)).max(terms.floor(need)).max(1)
}

/// The table. `resolve` has the last word on a pod that nothing is about to replace.
pub(super) fn row(terms: &Terms, pods: &Count, shares: &Shares, share: Share) -> (Action, Reason, u32) {
    let needed = needed(terms, share);
    if shares.possible.is_none() {
        (Action::Allow, Reason::NoTraffic, 0)
    } else if pods.taken == 0 {
        (Action::Allow, Reason::NoWorse, 0)
    } else if pods.remaining >= needed {
        (Action::Allow, Reason::CapacityRemains, needed)
    } else if terms.intent.is_some() {
        (Action::Warn, Reason::Intended, needed)
    } else if pods.awaits_replacement {
        (Action::Hold, Reason::ReplacementsRegistering, needed)
    } else {
        (Action::Hold, Reason::NoReplacement, needed)
    }
}

/// Whether a replacement exists or is owed. `others` are the backend's other pods.
pub(super) fn awaits_replacement(
    case: &Case<'_>,
    subject: &Subject<'_>,
    others: &[Member<'_>],
    settle: Duration,
) -> bool {
    let (evidence, namespace, name) = (case.evidence, subject.namespace, &subject.id.name);
    // Another revision's pod that has long been unready is a stuck update, and replaces nothing.
    let is_starting = |pod: &Pod| {
        let is_sibling = pod.replica_set.as_ref().or(pod.stateful_set.as_ref()).is_some_and(|it| **it == *name);
        !pod.ready && (is_sibling || case.now < pod.changed + settle)
    };
    let is_coming = |pod: &Pod| pod.caught.is_none() && (is_starting(pod) || evidence.is_evicted(pod, case.now));
    let siblings = match subject.id.kind {
        Kind::ReplicaSet => namespace.pods_of(name).filter(|pod| !pod.terminating).count(),
        Kind::StatefulSet => namespace.pods_of_stateful_set(name).filter(|pod| !pod.terminating).count(),
        _ => usize::MAX,
    };
    let is_owed = evidence.workload(&subject.id).is_some_and(|it| siblings < evidence.wanted(it, case.now) as usize);
    // Some callers ask for every pod in turn, so an owner has one pod caught for them at a time.
    let is_moving = |pod: &Pod| pod.catch_record().is_some_and(|record| record.cause == CatchCause::Eviction);
    is_owed
        || others.iter().any(|member| is_coming(member.pod))
        || subject.pods.iter().any(|member| member.pod.caught.is_some())
        || subject.owner.is_some_and(|it| evidence.caught_under(&subject.id.namespace, &it.workload.uid).any(is_moving))
}

/// Catches a pod that is needed and has no replacement, or lets it go if that cannot be done.
pub(super) fn resolve<'a>(case: &mut Case<'a>, subject: &Subject<'a>, verdict: &mut Verdict) {
    if let Some(member) =
        subject.pod.filter(|_| (verdict.action, verdict.reason) == (Action::Hold, Reason::NoReplacement))
    {
        match (obstacle(case, subject, member.pod), &case.change.cannot_catch) {
            (Some(obstacle), _) => (verdict.action, verdict.detail) = (Action::Warn, Detail::Cause(obstacle.into())),
            (None, Some(failure)) => {
                verdict.action = if failure.lasting { Action::Warn } else { Action::Hold };
                verdict.detail = Detail::Cause(failure.cause.clone());
            }
            (None, None) => {
                verdict.action = Action::Catch;
                let candidates = |owner| Candidates { pods: vec![member], owner, cause: CatchCause::Eviction };
                case.candidates = subject.owner_ref().map(candidates);
            }
        }
        // A drain cordons its node and evicts at once.
        let node = member.pod.node.as_deref().map(|node| ObjectId::new(Kind::Node, "", Name::clone(node)));
        node.filter(|node| case.evidence.has(node)).into_iter().for_each(|node| case.rest_on(node));
        case.must_confirm = true;
        if verdict.mode == Mode::Enforce {
            case.duty = Some(Need::Reserve { replicas: 0 });
        }
    }
    case.leniency.into_iter().for_each(|waiver| verdict.waive(waiver));
}

/// Why the pod cannot be kept while its ReplicaSet makes another.
fn obstacle(case: &Case<'_>, subject: &Subject<'_>, pod: &Pod) -> Option<&'static str> {
    let rollout = subject.rollout();
    let is_restarting = rollout.and_then(|rollout| rollout.restart_at).is_some_and(|at| at <= case.now);
    if !matches!(case.change.write, Write::Evict) || subject.owner_ref().is_none() {
        Some("only the pods of a Deployment or Rollout can be")
    } else if !subject.may_be_doubled() {
        Some("its strategy, a host port or a claimed volume leaves no room for a second pod")
    } else if rollout.is_some() && subject.namespace.budgets_of(pod).any(Budget::counts_replicas) {
        Some("its disruption budget would then count the Rollout's replicas twice")
    } else if !case.evidence.is_being_drained(pod) && !is_restarting && !case.policy.proven_callers {
        Some("its node is not being drained, and no --client-ca proves who asks")
    } else {
        None
    }
}
