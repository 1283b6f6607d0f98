//! The rules: one file for each table. A policy owns no socket and no clock, and asks for what it lacks.

mod audit;
mod bridge;
mod case;
mod change;
mod drain;
mod emptied;
mod entrance;
mod gainer;
mod message;
mod overwrite;
mod owners;
mod pods;
mod ports;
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

use std::time::Duration;

pub use self::audit::still_waiting;
pub use self::bridge::{BridgeState, Trouble, bridge_state};
use self::case::Case;
pub use self::case::LONGEST_OVERRIDE;
pub use self::change::{Change, Need, RouteEdit, Step, Write};
pub use self::drain::{Drain, Release, drain};
pub use self::message::brief;
use self::subject::Subject;
pub use self::verdict::{Action, Count, Detail, Grounds, Intent, Kept, Missing, Reason, Verdict, Waiver};
use crate::evidence::{Evidence, Mode, Name, Namespace, Time};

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
        }
    }
}

impl Policy {
    pub fn judge(&self, change: &Change, evidence: &Evidence, now: Time) -> Step {
        let mut case = Case::new(self, change, evidence, now);
        match &change.write {
            _ if case.namespace().is_some_and(Namespace::is_terminating) => case.allow(Reason::Teardown),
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
            Write::Malformed(cause) => return Step::Done(self.judge_blind(change, cause, evidence, now)),
        }
        case.conclude()
    }

    /// The verdict when the write or the cluster cannot be read at all.
    pub fn judge_blind(&self, change: &Change, cause: &Name, evidence: &Evidence, now: Time) -> Verdict {
        let mut case = Case::new(self, change, evidence, now);
        let shown = change.settings.iter().chain(&change.old_settings);
        shown.for_each(|settings| case.heed(&change.object, settings));
        let action = if change.can_be_denied() { Action::Hold } else { Action::Allow };
        case.find(Verdict::new(action, Reason::EvidenceUnavailable, case.mode()).with(Detail::Cause(cause.clone())));
        case.conclude().into_verdict()
    }
}
