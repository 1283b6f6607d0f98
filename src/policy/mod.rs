//! The rules: one file for each table. A policy owns no socket and no clock, and asks for what it lacks.

mod audit;
mod awaited;
mod bridge;
mod case;
mod catch;
mod caught_pod;
mod change;
mod drain;
mod emptied;
mod entrance;
mod eviction;
mod gainer;
mod message;
mod overwrite;
mod owners;
mod pod_deletion;
mod pods;
mod ports;
mod rename;
mod route;
mod scale_down;
mod selector;
mod subject;
mod subsets;
mod teardown;
#[cfg(test)]
mod tests;
mod unseen;
mod verdict;
mod when_empty;

use std::time::Duration;

pub use self::audit::still_waiting;
pub(crate) use self::audit::{LONGEST_WAIT, hold_lapses, wait_step};
pub(crate) use self::awaited::Awaited;
pub use self::bridge::{BridgeState, Trouble};
pub(crate) use self::bridge::{judge_bridge, newcomers};
use self::case::Case;
pub use self::case::LONGEST_OVERRIDE;
pub use self::catch::{CannotCatch, Catch};
pub use self::change::{Change, Need, RouteEdit, Step, Write};
pub use self::drain::{Drain, Release, drain};
pub use self::message::brief;
pub(crate) use self::pods::TIME_TO_SEE_A_WRITE;
use self::subject::Subject;
pub use self::verdict::{Action, Count, Detail, Grounds, Intent, Kept, Missing, Reason, Verdict, Waiver};
#[allow(deprecated)]
pub use crate::compat::bridge_state;
use crate::evidence::{Evidence, Follows, Kind, Mode, Name, Namespace, Time};

/// KEDA's operator, as its Helm chart and manifests name it.
pub const KEDA: &str = "system:serviceaccount:keda:keda-operator";

/// What to answer when the evidence for a write cannot be had in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnUnknown {
    Hold,
    Allow,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub mode: Mode,
    /// The guard's own namespace. An override on it covers the whole cluster.
    pub namespace: Name,
    pub max_hold: Duration,
    pub on_unknown: OnUnknown,
    pub allow_zero_users: Vec<Name>,
    pub bridges: bool,
    pub catch: bool,
    pub max_catch: Duration,
    /// Only the API server can send a review.
    pub proven_callers: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: Mode::Audit,
            namespace: "kube-belay".into(),
            max_hold: Duration::from_secs(180),
            on_unknown: OnUnknown::Hold,
            allow_zero_users: vec![KEDA.into()],
            bridges: true,
            catch: false,
            max_catch: Duration::from_secs(3600),
            proven_callers: false,
        }
    }
}

impl Policy {
    pub fn judge(&self, change: &Change, evidence: &Evidence, now: Time) -> Step {
        self.judge_unless_stale(change, None, evidence, now)
    }

    /// If there is a cause to call the evidence `stale`, a write that it would let pass is held for want of evidence.
    pub(crate) fn judge_unless_stale(
        &self,
        change: &Change,
        stale: Option<&Name>,
        evidence: &Evidence,
        now: Time,
    ) -> Step {
        match &change.write {
            Write::Malformed(cause)
                if !evidence.namespace(&change.object.namespace).is_some_and(Namespace::is_terminating) =>
            {
                Step::Done(self.judge_blind(change, cause, evidence, now))
            }
            _ => self.examine(change, evidence, now).conclude(stale),
        }
    }

    /// The pods that have yet to be caught for a verdict of `catch`. For a scale-down, it is one to try that on.
    pub(crate) fn catches(&self, change: &Change, reason: Reason, evidence: &Evidence, now: Time) -> Vec<Catch> {
        self.examine(change, evidence, now).into_catches(reason)
    }

    pub(crate) fn judges_deletion(&self, change: &Change, evidence: &Evidence, now: Time) -> bool {
        pod_deletion::is_judged(&mut Case::new(self, change, evidence, now))
    }

    /// What a flip's bridge is to follow, if anything.
    pub(crate) fn follows(&self, change: &Change, evidence: &Evidence, now: Time) -> Option<Follows> {
        self.examine(change, evidence, now).follows
    }

    fn examine<'a>(&'a self, change: &'a Change, evidence: &'a Evidence, now: Time) -> Case<'a> {
        let mut case = Case::new(self, change, evidence, now);
        match &change.write {
            _ if case.namespace().is_some_and(Namespace::is_terminating) => case.allow(Reason::Teardown),
            // Without the right to list StatefulSets, none is stored.
            Write::Scale { .. } if change.object.kind == Kind::StatefulSet && !case.is_catching_for_its_object() => {}
            Write::Scale { from, to } if change.shrinks_an_owner() => owners::judge_decrease(&mut case, *from, *to),
            Write::Scale { to, .. } => {
                if let Some(subject) = Subject::find(&mut case) {
                    scale_down::judge(&mut case, &subject, *to);
                }
            }
            Write::Selector { old, new } => selector::judge(&mut case, old, new),
            Write::Route(edit) => route::judge(&mut case, edit),
            Write::Ports { old, new } => ports::judge(&mut case, old, new),
            Write::Rebind { service, port } => ports::judge_rebind(&mut case, service, port.as_ref()),
            Write::Subsets { old, new } => subsets::judge(&mut case, old, new),
            Write::Delete => teardown::judge_delete(&mut case),
            Write::Unparsable(cause) => {
                case.heed_object(None);
                case.warn_unparsable(cause);
            }
            Write::Template { old, new } => teardown::judge_template(&mut case, old, new),
            Write::DeletePod { ready, caught } => pod_deletion::judge(&mut case, *ready, *caught),
            Write::Evict => eviction::judge(&mut case),
            Write::Release => caught_pod::judge(&mut case),
            Write::Malformed(_) => {}
        }
        case
    }

    /// The verdict when the write or the cluster cannot be read at all.
    pub fn judge_blind(&self, change: &Change, cause: &Name, evidence: &Evidence, now: Time) -> Verdict {
        let mut case = Case::new(self, change, evidence, now);
        let shown = change.settings.iter().chain(&change.old_settings);
        shown.for_each(|settings| case.heed(&change.object, settings));
        let action = if change.can_be_denied() && !change.fails_open() { Action::Hold } else { Action::Allow };
        case.find(Verdict::new(action, Reason::EvidenceUnavailable, case.mode()).with(Detail::Cause(cause.clone())));
        case.conclude(None).into_verdict()
    }
}
