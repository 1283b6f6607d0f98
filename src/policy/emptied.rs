//! The table that writes share which cut a backend off from its pods without removing any: edits of a Service's ports,
//! of a DestinationRule and of a TargetGroupBinding.

use super::case::{Case, unavailable};
use super::pods::count;
use super::{Action, Count, Detail, Grounds, Intent, Missing, Reason, Verdict, Waiver, entrance};
use crate::evidence::{Lane, Mode, Roster};

/// Judges the rules for which `counts` holds. `waiver` is why the write must pass all the same.
pub(super) fn judge<'a>(
    case: &mut Case<'a>,
    roster: &Roster<'a>,
    missing: &Missing,
    waiver: Option<Waiver>,
    counts: impl Fn(&Lane) -> bool,
) {
    let backend = roster.backend;
    let taken = count(&roster.members(), |member| !member.pod.terminating && roster.may_serve(member));
    case.rest_on_backend(backend);
    case.must_confirm = true;
    for (lane, shares) in roster.shares().filter(|(lane, _)| counts(lane)) {
        let mode = case.mode_for(backend, lane.route.as_ref());
        let asked_for = lane.route.is_some() && lane.named && !shares.declared.is_none();
        let lacks_rules = taken > 0 && !asked_for && !backend.rules_are_fresh(case.now) && mode != Mode::Off;
        let about = |action, reason| Verdict::new(action, reason, mode).with(Detail::Missing(missing.clone()));

        let mut verdict = if shares.possible.is_none() {
            Verdict::new(Action::Allow, Reason::NoTraffic, mode)
        } else if taken == 0 && roster.is_visible() {
            Verdict::new(Action::Allow, Reason::NoWorse, mode)
        } else if lacks_rules {
            case.ask_rules(backend);
            unavailable(backend, mode)
        } else if shares.declared.is_none() {
            about(Action::Hold, Reason::TrafficLeaving)
        } else if case.is_set(|keys| keys.allow_zero) {
            Verdict::new(Action::Warn, Reason::Intended, mode).with(Detail::Intent(Intent::AllowZero))
        } else {
            about(Action::Refuse, Reason::EmptyBackend)
        };
        let for_tests = !case.is_exacting() && entrance::is_for_tests(case.evidence, backend, lane, None);
        waiver.or(for_tests.then_some(Waiver::TestEntrance)).into_iter().for_each(|waiver| verdict.waive(waiver));
        case.find(verdict.on(Grounds::new(roster, lane, shares, Count { taken, ..Count::default() })));
    }
}
