//! The caught pods of one owner, until they are released. The pods hold all that is known of them, so every replica
//! looks after every pod, and it does no harm if two release the same one.
//!
//! ```text
//! Keeping ──some may go──▶ Confirming ──and still may──▶ Releasing ──▶ Resting ──▶ Keeping
//!    ▲                         ╰──no longer, or failed─────────────────────▲
//! ```

mod probes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) use self::probes::Probes;
use super::context::{Asker, Context, NEVER};
use super::readings::{Purpose, Want};
use super::refresh::{could_clear, watch_denial};
use super::rejudge::{AwaitedReadings, Judged};
use super::{ApiCall, ApiError, ApiReply, LOOK_GAP, Report};
use crate::evidence::{CatchCause, CatchRecord, Evidence, Name, ObjectId, Pod, PodUid, Time};
use crate::policy::{Action, Change, Need, Policy, TIME_TO_SEE_A_WRITE, Verdict, Waiver, Write};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// A write that was admitted before a catch may have counted on the pod.
const SHORTEST_CATCH: Duration = TIME_TO_SEE_A_WRITE;
/// Each pod is judged against all the others, so a look at very many is made less often.
const PODS_PER_LOOK_GAP: usize = 50;

/// A caught pod, and why it stays.
#[derive(Clone, Debug)]
pub struct CaughtStatus {
    pub pod: ObjectId,
    pub owner: Option<ObjectId>,
    /// Or why it cannot be read.
    pub record: Result<CatchRecord, Name>,
    /// Absent until it has been judged, and once it may go.
    pub verdict: Option<Verdict>,
    /// When `--max-catch` runs out.
    pub deadline: Option<Time>,
}

impl CaughtStatus {
    pub fn message(&self, now: Time) -> String {
        match (&self.record, &self.verdict) {
            (Err(why), _) => unreadable(&self.pod, why),
            (Ok(_), Some(verdict)) => verdict.explanation(&self.pod, now),
            (Ok(_), None) => "Nothing is known to stand in its way.".into(),
        }
    }
}

pub(crate) fn unreadable(pod: &ObjectId, why: &str) -> String {
    let ObjectId { namespace, name, .. } = pod;
    format!("{pod} is never deleted on a guess, and {why}. If it may go: kubectl delete pod {name} -n {namespace}")
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    Keeping {
        look_at: Time,
    },
    /// A cache that is behind could show the backend as idle, or other pods as serving.
    Confirming {
        checks: Vec<Need>,
        calls: usize,
        failed: bool,
    },
    Releasing {
        calls: usize,
        failed: bool,
    },
    Resting {
        until: Time,
    },
}

enum Event {
    /// With the pod, if the call was to release one.
    Replied(Option<(ObjectId, PodUid)>, Result<ApiReply, ApiError>),
    /// The evidence has changed, or time has passed.
    Look,
}

type Pods<'a> = [(&'a ObjectId, &'a Pod)];

/// A pod that may go.
struct Going<'a> {
    id: &'a ObjectId,
    pod: &'a Pod,
    evict: bool,
    unchecked: Vec<Need>,
}

struct Group {
    state: State,
    awaited: AwaitedReadings,
    /// When it was last judged.
    looked: Time,
    /// Why each pod stays.
    verdicts: BTreeMap<PodUid, Verdict>,
    /// Those whose release the cache may not show yet.
    released: BTreeSet<PodUid>,
}

/// By owner. An orphaned pod is a group of its own.
#[derive(Default)]
pub(super) struct Catches(BTreeMap<ObjectId, Group>);

fn owner_of(id: &ObjectId, pod: &Pod) -> Option<ObjectId> {
    pod.caught.as_ref()?.owner.as_ref().map(|owner| id.beside(owner.kind, &owner.name))
}

fn key_of(id: &ObjectId, pod: &Pod) -> ObjectId {
    owner_of(id, pod).unwrap_or_else(|| id.clone())
}

impl Catches {
    pub(super) fn due(&self) -> Time {
        self.0.values().map(Group::due).fold(NEVER, Time::min)
    }

    /// How many owners have caught pods.
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn status(&self, policy: &Policy, evidence: &Evidence) -> Vec<CaughtStatus> {
        let status = |(id, pod): (&ObjectId, &Pod)| {
            Some(CaughtStatus {
                pod: id.clone(),
                owner: owner_of(id, pod),
                record: pod.caught.as_ref()?.record.clone(),
                verdict: self.0.get(&key_of(id, pod)).and_then(|group| group.verdicts.get(&pod.uid)).cloned(),
                deadline: pod.catch_record().map(|record| record.since + policy.max_catch),
            })
        };
        evidence.caught().filter_map(status).collect()
    }

    pub(super) fn replied(
        &mut self,
        owner: &ObjectId,
        pod: Option<(ObjectId, PodUid)>,
        result: Result<ApiReply, ApiError>,
        cx: &mut Context<'_>,
    ) {
        if let Some(group) = self.0.get_mut(owner) {
            // Only the last check of the cache leads to another look.
            let looks = matches!(group.state, State::Confirming { calls: 1, .. });
            let its = cx.evidence().caught().take_while(|_| looks).filter(|(id, pod)| key_of(id, pod) == *owner);
            group.step(owner, &its.collect::<Vec<_>>(), Event::Replied(pod, result), cx);
        }
    }

    /// Looks at those that are due, and at all if the evidence has `changed`.
    pub(super) fn advance(&mut self, changed: bool, cx: &mut Context<'_>) {
        if !changed && cx.now < self.due() {
            return;
        }
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        cx.evidence().caught().for_each(|(id, pod)| by_owner.entry(key_of(id, pod)).or_default().push((id, pod)));
        self.0.retain(|owner, group| by_owner.contains_key(owner) || group.due() == NEVER);
        for owner in by_owner.keys() {
            self.0.entry(owner.clone()).or_insert_with(|| Group::new(cx.now));
        }
        for (owner, group) in &mut self.0 {
            if changed || group.due() <= cx.now {
                group.step(owner, by_owner.get(owner).map_or(&[], Vec::as_slice), Event::Look, cx);
            }
        }
    }
}

impl Group {
    fn new(now: Time) -> Self {
        let (awaited, looked, verdicts, released) = Default::default();
        Self { state: State::Keeping { look_at: now }, awaited, looked, verdicts, released }
    }

    fn due(&self) -> Time {
        match self.state {
            State::Keeping { look_at: at } | State::Resting { until: at } => at,
            State::Confirming { .. } | State::Releasing { .. } => NEVER,
        }
    }

    fn step(&mut self, owner: &ObjectId, pods: &Pods<'_>, event: Event, cx: &mut Context<'_>) {
        let rested = self.looked + LOOK_GAP * (self.verdicts.len() / PODS_PER_LOOK_GAP) as u32;
        self.state = match (self.state.clone(), event) {
            (state @ State::Resting { until }, Event::Look) if cx.now < until => state,
            (State::Keeping { .. }, Event::Look) if cx.now < rested => State::Keeping { look_at: rested },
            (State::Keeping { .. } | State::Resting { .. }, Event::Look) => self.go_on(owner, pods, &[], cx),
            (State::Confirming { checks, calls, failed }, Event::Replied(_, result)) => {
                let complain = |error: &ApiError| cx.complain("cannot check whether a caught pod may go", error);
                match (calls - 1, result.inspect_err(complain).is_err() || failed) {
                    (0, true) => State::Resting { until: cx.now + REST_AFTER_FAILURE },
                    (0, false) => self.go_on(owner, pods, &checks, cx),
                    (calls, failed) => State::Confirming { checks, calls, failed },
                }
            }
            (State::Releasing { calls, failed }, Event::Replied(pod, result)) => {
                let failed = !pod.is_some_and(|pod| self.has_gone(pod, result, cx)) || failed;
                match calls - 1 {
                    0 => State::Resting { until: cx.now + if failed { REST_AFTER_FAILURE } else { LOOK_GAP } },
                    calls => State::Releasing { calls, failed },
                }
            }
            (state @ (State::Confirming { .. } | State::Releasing { .. }), Event::Look) => state,
            (state @ (State::Keeping { .. } | State::Resting { .. }), Event::Replied(..)) => state,
        };
    }

    /// Releases the pods that may go by what has been `checked`, or else checks what they rest on.
    fn go_on(&mut self, owner: &ObjectId, pods: &Pods<'_>, checked: &[Need], cx: &mut Context<'_>) -> State {
        let (going, look_at) = self.judge(pods, cx);
        let (sure, unsure): (Vec<_>, Vec<_>) =
            going.into_iter().partition(|it| it.unchecked.iter().all(|check| checked.contains(check)));
        let by = cx.now + CALL_TIMEOUT;
        for Going { id, pod, evict, .. } in &sure {
            let asker = Asker::Catch { owner: owner.clone(), pod: Some(((*id).clone(), pod.uid.clone())) };
            cx.call(asker, ApiCall::Release { pod: (*id).clone(), uid: pod.uid.to_string().into(), evict: *evict }, by);
        }
        if !sure.is_empty() {
            return State::Releasing { calls: sure.len(), failed: false };
        }
        let mut checks = Vec::new();
        for check in unsure.into_iter().flat_map(|it| it.unchecked) {
            if let Some(call) = ApiCall::to_check(&check).filter(|_| !checks.contains(&check)) {
                cx.call(Asker::Catch { owner: owner.clone(), pod: None }, call, by);
                checks.push(check);
            }
        }
        match checks.len() {
            0 => State::Keeping { look_at },
            calls => State::Confirming { checks, calls, failed: false },
        }
    }

    /// The pods that may go, and when to look at the others again. It keeps their readings coming.
    fn judge<'a>(&mut self, pods: &Pods<'a>, cx: &mut Context<'_>) -> (Vec<Going<'a>>, Time) {
        let (now, mut going, mut look_at) = (cx.now, Vec::new(), cx.in_a_while(Duration::MAX));
        let mut earlier = std::mem::take(&mut self.verdicts);
        self.released.retain(|uid| pods.iter().any(|(_, pod)| pod.uid == *uid));
        for (id, pod) in pods.iter().copied().filter(|(_, pod)| !self.released.contains(&pod.uid)) {
            let record = match pod.caught.as_ref().map(|caught| &caught.record) {
                Some(Ok(record)) => record,
                Some(Err(why)) => {
                    cx.report(Report::UnreadableRecord { pod: id.clone(), why: why.clone() });
                    continue;
                }
                None => continue,
            };
            let change = Change::new(id.clone(), pod.uid.to_string().into(), Write::Release);
            let poll = Want::poll(Purpose::Denial, record.since);
            let polled = earlier.get(&pod.uid).map(|verdict| could_clear(verdict, cx)).unwrap_or_default();
            let Judged { verdict, undecided, unchecked } =
                self.awaited.judge(Change { denied_since: Some(record.since), ..change }, (poll, &polled), cx);
            let (age, deadline) = (now.since(record.since), record.since + cx.policy.max_catch);
            if verdict.action <= Action::Warn && !undecided {
                // A budget that never permits it must not keep the pod for ever.
                let is_forced = deadline <= now || matches!(verdict.waiver, Some(Waiver::Override { .. }));
                if age < SHORTEST_CATCH && !is_forced {
                    look_at = look_at.min(record.since + SHORTEST_CATCH);
                } else {
                    going.push(Going { id, pod, evict: record.cause == CatchCause::Eviction && !is_forced, unchecked });
                }
                continue;
            }
            let verdict = earlier.remove(&pod.uid).filter(|_| undecided).unwrap_or(verdict);
            let ends = [verdict.expected_end(), Some(deadline)].into_iter().flatten().filter(|end| now < *end);
            look_at = ends.fold(look_at, Time::min).min(cx.in_a_while(age)).min(watch_denial(&verdict, poll, age, cx));
            self.verdicts.insert(pod.uid.clone(), verdict);
        }
        self.awaited.end_look(cx);
        self.looked = now;
        (going, look_at)
    }

    fn has_gone(
        &mut self,
        (pod, uid): (ObjectId, PodUid),
        result: Result<ApiReply, ApiError>,
        cx: &mut Context<'_>,
    ) -> bool {
        match result {
            Ok(_) => {
                let record = cx.evidence().pod(&pod).and_then(Pod::catch_record);
                if let Some(record) = record {
                    cx.report(Report::PodReleased { pod, cause: record.cause, kept_for: cx.now.since(record.since) });
                }
                self.released.insert(uid);
                true
            }
            // A budget or another replica asks for patience, or the pod has gone already.
            Err(error) if error.code == Some(429) || error.is_overtaken() => false,
            Err(error) => {
                cx.complain("cannot release a caught pod", &error);
                false
            }
        }
    }
}
