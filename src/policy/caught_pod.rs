//! When a caught pod may go.

use super::case::Case;
use super::scale_down::{self, Terms};
use super::subject::{Subject, Table};
use super::{Action, Count, Intent, Reason, eviction};
use crate::evidence::{CatchCause, Kind, Share, Shares};

/// What its record says about a caught pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Caught {
    pub cause: CatchCause,
    /// It has outlasted `--max-catch`.
    pub overdue: bool,
}

/// It may go if the verdict is no graver than a warning, whatever the mode.
pub(super) fn judge(case: &mut Case<'_>) {
    let Some((member, record)) = case.pod().and_then(|member| Some((member, member.pod.catch_record()?))) else {
        return;
    };
    let caught = Caught { cause: record.cause, overdue: record.since + case.policy.max_catch <= case.now };
    case.must_confirm = true;
    let former = case.evidence.workload(&case.change.object.beside(Kind::ReplicaSet, &record.replica_set));
    former.into_iter().for_each(|former| case.heed_override_of(&former.settings));
    if let Some(subject) = Subject::of_pod(case, member, Table::Release(caught)) {
        scale_down::judge(case, &subject, 0);
    }
}

/// The table. No caught pod is among those that remain.
pub(super) fn row(caught: Caught, terms: &Terms, pods: &Count, shares: &Shares, share: Share) -> (Action, Reason, u32) {
    let need = share.need(terms.replicas);
    let needed = match caught {
        Caught { overdue: true, .. } => 1,
        Caught { cause: CatchCause::Eviction, .. } => eviction::needed(terms, share),
        _ if share > shares.declared => need.max(terms.floor(need)),
        // Caught pods may be filling the room that the rest of their replacements need.
        _ => terms.during_update(need),
    };
    let may_be_empty = terms.intent == Some(Intent::OwnerAtZero)
        || (terms.intent.is_some() && pods.remaining == 0 && pods.registering == 0);

    if shares.possible.is_none() {
        (Action::Allow, Reason::NoTraffic, 0)
    } else if pods.linger.is_some() && !(caught.overdue && pods.remaining > 0) {
        (Action::Hold, Reason::StillRegistered, needed)
    } else if pods.taken == 0 {
        (Action::Allow, Reason::NoWorse, 0)
    } else if pods.remaining >= needed {
        (Action::Allow, Reason::CapacityRemains, needed)
    } else if share > shares.declared {
        (Action::Hold, Reason::TrafficLeaving, needed)
    } else if may_be_empty {
        (Action::Warn, Reason::Intended, needed)
    } else if pods.registering > 0 {
        (Action::Hold, Reason::ReplacementsRegistering, needed)
    } else {
        (Action::Hold, Reason::NoReplacement, needed)
    }
}
