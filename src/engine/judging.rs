//! The judging loop: judge, meet what the policy asks for, and judge again. Reviews and holds differ only in how
//! they meet a need.

use super::{Answer, ApiError, Input, Settings, View};
use crate::evidence::Time;
use crate::policy::{Action, Change, Detail, Need, Policy, Step, Verdict, Write};

/// Each round meets every need that is known, so more than a few mean that the evidence keeps changing.
const MAX_ROUNDS: u32 = 12;

/// How far a need has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Pending,
    Met,
    /// The evidence has changed, and the need may be gone.
    Overtaken,
    /// The policy is to do without this reading.
    Unreadable,
    /// The reading is still waiting for the limiter or for its answer, and the write cannot.
    Late,
    Failed(ApiError),
}

pub(super) fn judge(policy: &Policy, change: &Change, cache: &View<'_>, now: Time) -> Step {
    match (&cache.blind, &cache.stale) {
        (Some(cause), _) => Step::Done(policy.judge_blind(change, cause, cache.evidence, now)),
        (None, stale) => policy.judge_unless_stale(change, stale.as_ref(), cache.evidence, now),
    }
}

/// One change on its way to a verdict.
#[derive(Debug)]
pub(super) struct Judging {
    pub change: Change,
    /// The needs of this round, as they were first asked for.
    pending: Vec<Need>,
    rounds: u32,
    /// A need of this round will not be met.
    given_up: bool,
    pub failure: Option<ApiError>,
}

impl Judging {
    pub(super) fn new(change: Change) -> Self {
        Self { change, pending: Vec::new(), rounds: 0, given_up: false, failure: None }
    }

    pub(super) fn pending(&self) -> &[Need] {
        &self.pending
    }

    /// Goes on for as long as needs can be met at once. The verdict is absent while some are pending.
    pub(super) fn run(
        &mut self,
        policy: &Policy,
        cache: &View<'_>,
        now: Time,
        mut meet: impl FnMut(&Need, &Change) -> Progress,
    ) -> Option<Verdict> {
        loop {
            for need in std::mem::take(&mut self.pending) {
                match (meet(&need, &self.change), need) {
                    (Progress::Pending, need) => self.pending.push(need),
                    (Progress::Met, need) => self.change.met.push(need),
                    (Progress::Unreadable, Need::Read { read, .. }) => self.change.unreadable.push(read),
                    (Progress::Unreadable | Progress::Overtaken, _) => {}
                    (Progress::Late, _) => self.given_up = true,
                    (Progress::Failed(error), _) => (self.given_up, self.failure) = (true, Some(error)),
                }
            }
            if !self.pending.is_empty() {
                return None;
            }
            match judge(policy, &self.change, cache, now) {
                Step::Done(verdict) => return Some(verdict),
                Step::Ask { mut otherwise, .. } if self.given_up || self.rounds == MAX_ROUNDS => {
                    if let (Detail::Cause(cause), Some(error)) = (&mut otherwise.detail, &self.failure) {
                        *cause = format!("{cause} ({error})").into();
                    }
                    return Some(otherwise);
                }
                Step::Ask { needs, .. } => {
                    self.rounds += 1;
                    for need in needs {
                        if !self.pending.contains(&need) {
                            self.pending.push(need);
                        }
                    }
                }
            }
        }
    }
}

impl Settings {
    /// The answer to a write that needs nothing done and leaves nothing behind, as most do. It takes no engine, so
    /// reviews can ask for it in parallel. Any other write is handed back, for an [`Input::Review`].
    ///
    /// An earlier denial of the same write can only make the verdict milder, so one that passes without knowing of
    /// it stands.
    pub fn answer_from_cache(
        &self,
        mut changes: Vec<Change>,
        cache: &View<'_>,
        now: Time,
    ) -> Result<Answer, Vec<Change>> {
        let mut worst: Option<(usize, Verdict)> = None;
        for (at, change) in changes.iter().enumerate().rev() {
            match judge(&self.policy, change, cache, now) {
                Step::Done(verdict) if verdict.action <= Action::Warn => {
                    if worst.as_ref().is_none_or(|(_, worst)| verdict.rank() > worst.rank()) {
                        worst = Some((at, verdict));
                    }
                }
                _ => return Err(changes),
            }
        }
        match worst {
            Some((at, verdict)) => Ok(Answer { change: changes.swap_remove(at), verdict, repeat: false }),
            None => Err(changes),
        }
    }
}

impl Answer {
    /// What the engine has to be told of an answer from the cache. A hold on a scale-down or on a pod needs no word: it
    /// ends when the count changes, or the pod goes.
    pub fn follow_up(&self) -> Option<Input> {
        let Change { object, uid, write, dry_run, mutating, .. } = &self.change;
        let may_end_hold = !matches!(write, Write::Scale { .. } | Write::Delete)
            && !self.change.is_of_a_pod()
            && !dry_run
            && !mutating;
        may_end_hold.then(|| Input::Admitted { object: object.clone(), uid: uid.clone() })
    }
}
