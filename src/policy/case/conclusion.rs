//! From what a case has found to its verdict, or to what must be done first.

use std::mem::{discriminant, take};

use super::Case;
use crate::evidence::{Kind, Mode, Name, ObjectId};
use crate::policy::catch::{self, Scope};
use crate::policy::{Action, Detail, Need, Reason, Step, Verdict, Waiver, Write};

/// What has yet to be done, and why the write may not pass without it, if it may not.
#[derive(Default)]
struct Owed {
    needs: Vec<Need>,
    cause: Option<&'static str>,
}

impl Case<'_> {
    pub(in crate::policy) fn conclude(mut self, stale: Option<&Name>) -> Step {
        for (id, keys) in self.namespaces() {
            self.note(&id, keys);
        }
        let mut verdict =
            self.worst.take().unwrap_or_else(|| Verdict::new(Action::Allow, Reason::Unguarded, self.mode()));
        if self.uncatchable {
            verdict.mark_as_catchable(false);
        }
        if let Some(cause) = stale.filter(|_| self.passes_on_the_caches_word(&verdict)) {
            // A catch would keep nothing, since the same cache would then let each pod go.
            self.scope = Scope::Nothing;
            self.overrides.append(&mut self.overrides_apart);
            self.do_without(cause, &mut verdict);
        }
        let mut owed = self.readings_for(&verdict);
        self.add_checks(&verdict, &mut owed);
        self.add_duty(&verdict, &mut owed);
        if let Some(cause) = owed.cause.filter(|_| verdict.mode != Mode::Off && !self.keeps_pods(&verdict)) {
            self.do_without(cause, &mut verdict);
        }
        verdict.notes = take(&mut self.notes);
        if owed.needs.is_empty() { Step::Done(verdict) } else { Step::Ask { needs: owed.needs, otherwise: verdict } }
    }

    /// Whether the write is enforced, and might be denied by a cache that knew more. A pod's removal fails open instead.
    fn passes_on_the_caches_word(&self, verdict: &Verdict) -> bool {
        // The guard releases caught pods in audit mode too.
        let is_release = matches!(self.change.write, Write::Release);
        verdict.action <= Action::Warn
            && (verdict.mode == Mode::Enforce || (is_release && verdict.mode == Mode::Audit))
            && verdict.waiver.is_none()
            && verdict.reason != Reason::Teardown
            && self.change.can_be_denied()
            && !self.change.fails_open()
    }

    /// The catch of a scale-down is safe whatever else may be true. That of an eviction makes a pod move.
    fn keeps_pods(&self, verdict: &Verdict) -> bool {
        verdict.action == Action::Catch && !matches!(self.change.write, Write::Evict)
    }

    fn is_off(&self, verdict: &Verdict) -> bool {
        verdict.mode == Mode::Off && self.mode() == Mode::Off
    }

    fn readings_for(&mut self, verdict: &Verdict) -> Owed {
        if self.keeps_pods(verdict) && verdict.reason != Reason::EvidenceUnavailable {
            return Owed::default();
        }
        let (passes, mut needs) = (!verdict.action.denies(), take(&mut self.reads));
        if passes && !self.is_off(verdict) {
            needs.append(&mut self.last_reads);
        }
        // Only a reading that has failed may be done without. A flip needs none to be made safe by a bridge.
        let waits = self.change.can_be_denied() && !matches!(self.change.write, Write::Selector { .. });
        let cause = (passes && waits && !needs.is_empty()).then_some("a reading of ELBv2 is still on its way");
        Owed { needs, cause }
    }

    fn add_checks(&mut self, verdict: &Verdict, owed: &mut Owed) {
        // A pod that is caught in vain is released a moment later.
        if self.keeps_pods(verdict) && self.change.is_of_a_pod() {
            return;
        }
        // The cache may be behind in the writer's favour too, so an objection is checked as well. So is an override
        // that lifts one, which may just have been revoked.
        let lifted = matches!(verdict.waiver, Some(Waiver::Override { .. }));
        let objects = (verdict.action >= Action::Keep || lifted) && !self.change.checked;
        if objects {
            self.rest_on(self.change.object.its_namespace());
            self.rest_on(ObjectId::new(Kind::Namespace, self.policy.namespace.clone(), self.policy.namespace.clone()));
        }
        if objects || (!verdict.action.denies() && self.must_confirm && !self.is_off(verdict)) {
            let before = owed.needs.len();
            owed.needs.extend(self.rests_on.drain(..).filter(|need| !self.change.met.contains(need)));
            if (!objects || verdict.action == Action::Catch) && owed.needs.len() > before {
                owed.cause.get_or_insert("the guard's cache could not be checked against the API server");
            }
        }
    }

    fn add_duty(&mut self, verdict: &Verdict, owed: &mut Owed) {
        let binding = !verdict.is_denial() && !self.change.dry_run;
        let met = |duty: &Need| self.change.met.iter().any(|it| discriminant(it) == discriminant(duty));
        let Some(duty) = self.duty.take().filter(|duty| binding && !met(duty)) else { return };
        owed.cause.get_or_insert(match duty {
            Need::Bridge { .. } => "the bridge could not be created",
            _ => "the decrease could not be recorded in the guard's Lease",
        });
        if owed.needs.is_empty() {
            owed.needs.push(duty);
        }
    }

    /// Makes the verdict the one to give if what is owed cannot be done in time.
    fn do_without(&mut self, cause: &str, verdict: &mut Verdict) {
        (verdict.action, verdict.reason, verdict.waiver) = (Action::Hold, Reason::EvidenceUnavailable, None);
        verdict.detail = Detail::Cause(cause.into());
        // A surplus pod has been let go already, so there is no refusal left for a catch to hide.
        let is_surplus = self.scope != Scope::Nothing && self.change.is_of_a_pod();
        catch::replace(self, verdict, is_surplus);
        if verdict.action == Action::Hold || self.leniency == Some(Waiver::DryRun) {
            self.leniency.into_iter().for_each(|waiver| verdict.waive(waiver));
        }
        self.waive(verdict);
    }
}
