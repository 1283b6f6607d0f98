//! Which verdicts on a scale-down become a catch: the write goes through, and its pods are kept.

use super::case::Case;
use super::subject::Subject;
use super::{Action, Detail, Intent, Reason, Verdict, Write};
use crate::evidence::{CatchCause, CatchRecord, Kind, Member, Name, ObjectId, OwnerRef, Strategy, clip};

/// A pod that is to be taken from its controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Catch {
    pub pod: ObjectId,
    pub uid: Name,
    /// The UID of its present controller.
    pub from: Name,
    pub owner: OwnerRef,
    pub record: CatchRecord,
}

/// Why a catch, or the test of one, has failed.
#[derive(Clone, Debug)]
pub struct CannotCatch {
    pub cause: Name,
    /// Trying again will not help, as with a missing right.
    pub lasting: bool,
}

/// The pods that a verdict of `catch` would be about, and where they would go.
pub(super) struct Candidates<'a> {
    pub pods: Vec<Member<'a>>,
    pub owner: OwnerRef,
    pub cause: CatchCause,
}

/// Which of a write's verdicts a catch replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Nothing,
    /// A ReplicaSet of a Rollout that still wants pods.
    Rollout,
    /// A Deployment's rolling update, which a denial would not merely pace.
    Update,
    /// An owner that goes to zero, and then its ReplicaSets. Where traffic is declared, a hold can hide a refusal.
    Zero,
}

/// The table's rows that do not depend on the verdict.
fn scope(case: &Case<'_>, subject: &Subject<'_>, to: u32) -> Scope {
    let Some(owner) = subject.owner.filter(|_| subject.may_be_doubled()) else { return Scope::Nothing };
    let (replicas, of_pod) = (owner.workload.replicas, subject.pod.is_some());
    let is_over_the_cap = || {
        let caught = case.evidence.caught_under(&subject.id.namespace, &owner.workload.uid).count();
        let uncaught = subject.pods.iter().filter(|member| member.pod.caught.is_none()).count();
        caught + uncaught.saturating_sub(to as usize) > replicas as usize
    };
    if matches!(case.change.write, Write::Delete) || (!of_pod && replicas > 0 && is_over_the_cap()) {
        Scope::Nothing
    } else if replicas == 0 || subject.id.kind != Kind::ReplicaSet {
        Scope::Zero
    } else if owner.rollout().is_some() {
        Scope::Rollout
    } else if of_pod || has_no_room_to_surge(subject) {
        Scope::Update
    } else {
        Scope::Nothing
    }
}

/// Whether the Deployment's newest revision gets no pod until an older one has gone.
fn has_no_room_to_surge(subject: &Subject<'_>) -> bool {
    let Some(owner) = subject.owner else { return false };
    let Strategy::Rolling { max_surge, .. } = owner.strategy else { return false };
    let all = || subject.namespace.replica_sets_of(&owner.workload.uid).map(|(_, replica_set)| replica_set);
    let room = owner.workload.replicas.saturating_add(max_surge.rounded_up(owner.workload.replicas));
    all().max_by_key(|it| it.revision).is_some_and(|newest| newest.workload.replicas == 0)
        && all().fold(0, |sum: u32, it| sum.saturating_add(it.workload.replicas)) >= room
}

/// Tells the case what a catch would replace in this scale-down, and which pod it would be about. Before the pods'
/// DELETEs come, any of them will do to test the guard's rights on.
pub(super) fn prepare<'a>(case: &mut Case<'a>, subject: &Subject<'a>, to: u32) {
    case.scope = scope(case, subject, to);
    if case.scope != Scope::Nothing && case.is_catching() {
        let pods = subject.pod.or(subject.pods.first().copied()).into_iter().collect();
        case.candidates = subject.owner_ref().map(|owner| Candidates { pods, owner, cause: CatchCause::ScaleDown });
    }
}

/// Turns the verdict into a catch if the table says so. `idle` is whether the declared share is known to be 0.
pub(super) fn replace(case: &mut Case<'_>, verdict: &mut Verdict, idle: bool) {
    let is_hold = verdict.action == Action::Hold;
    // By the time of a pod's DELETE, the hold that was caught may have turned out to hide a floor.
    let is_needed = verdict.action == Action::Refuse
        && (verdict.reason == Reason::LastPods || (verdict.reason == Reason::BelowFloor && case.change.is_of_a_pod()));
    let is_a_gap =
        matches!(verdict.detail, Detail::Intent(Intent::Strategy | Intent::NoCanaryPods | Intent::FlipFollows));
    let covered = match case.scope {
        Scope::Nothing => false,
        Scope::Rollout => is_hold || is_needed || is_a_gap,
        Scope::Update => is_hold || is_needed,
        Scope::Zero => is_hold && idle,
    };
    match &case.change.cannot_catch {
        _ if !covered => {}
        _ if !case.is_catching() => verdict.mark_as_catchable(true),
        Some(failure) => case.note_that_it_cannot_catch(failure),
        None => verdict.action = Action::Catch,
    }
}

impl Case<'_> {
    pub(super) fn note_that_it_cannot_catch(&mut self, failure: &CannotCatch) {
        self.add_note(format!("catching is on, but no pod can be caught here: {}", failure.cause));
    }

    /// The patches that a verdict of `catch` for this reason stands for.
    pub(super) fn into_catches(self, reason: Reason) -> Vec<Catch> {
        let (namespace, Case { change, now, .. }) = (self.namespace(), &self);
        let Some((namespace, Candidates { pods, owner, cause })) = namespace.zip(self.candidates.as_ref()) else {
            return Vec::new();
        };
        let catch = |Member { pod, .. }: &Member<'_>| {
            let (from, record) = match &pod.caught {
                Some(caught) => (&caught.owner.as_ref()?.uid, caught.record.clone().ok()?),
                None => {
                    let (name, replica_set) = namespace.named_replica_set(pod.replica_set.as_ref()?)?;
                    let (caller, reason) = (clip(&change.user, 253).into(), reason.as_str().into());
                    let record = CatchRecord { replica_set: name.clone(), caller, cause: *cause, reason, since: *now };
                    (&replica_set.workload.uid, record)
                }
            };
            let (id, uid) = (change.object.beside(Kind::Pod, &pod.name.to_name()), pod.uid.to_string().into());
            Some(Catch { pod: id, uid, from: from.clone(), owner: owner.clone(), record })
        };
        pods.iter().filter_map(catch).collect()
    }
}
