//! A bridge that stands. It follows its pods, and is taken down when it has done its work. Its slices hold all that
//! is known of it, so every replica looks after every bridge, and the API server lets one of them win.
//!
//! ```text
//! Standing ──a pod has turned Ready, or is to be added───▶ Writing ──▶ Resting ──▶ Standing, or Gone
//!     ╰──a pod is to go──▶ Confirming ──and still is──────────▲
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::context::{Asker, Context, NEVER};
use super::readings::{Purpose, Want};
use super::round::Round;
use super::{ApiCall, ApiError, ApiReply, Flip, LOOK_GAP, Report};
use crate::evidence::{Backend, Bridge, BridgedPod, Evidence, Kind, Namespace, ObjectId, Time};
use crate::policy::{BridgeState, judge_bridge, newcomers};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    Standing {
        look_at: Time,
    },
    /// A cache that is behind could show the flip as never stored, the pods as gone, their replacements as
    /// wanted, or the route as idle.
    Confirming {
        checks: BTreeSet<ObjectId>,
        calls: usize,
        failed: bool,
    },
    /// `removes` is when the bridge was built, if these calls take all of it down.
    Writing {
        calls: usize,
        failed: bool,
        removes: Option<Time>,
    },
    /// The watch is given a moment to bring the writes back.
    Resting {
        until: Time,
    },
    Gone,
}

enum Event {
    Replied(Result<ApiReply, ApiError>),
    /// The evidence has changed, or time has passed.
    Look,
}

/// By Service.
#[derive(Default)]
pub(super) struct Bridges(BTreeMap<ObjectId, (State, Round)>);

impl Bridges {
    pub(super) fn due(&self) -> Time {
        self.0.values().map(|(state, _)| state.due()).fold(NEVER, Time::min)
    }

    pub(super) fn replied(&mut self, service: &ObjectId, result: Result<ApiReply, ApiError>, cx: &mut Context<'_>) {
        if let Some((state, round)) = self.0.get_mut(service) {
            *state = state.clone().step(service, Event::Replied(result), round, cx);
        }
    }

    /// Looks at those that are due, and at all if the evidence has `changed`.
    pub(super) fn advance(&mut self, changed: bool, cx: &mut Context<'_>) {
        for (name, namespace) in cx.evidence().namespaces().take_while(|_| changed) {
            for (_, slice) in namespace.bridges() {
                let service = ObjectId::new(Kind::Service, name.clone(), slice.service.clone());
                self.0.entry(service).or_insert((State::Standing { look_at: cx.now }, Round::default()));
            }
        }
        self.0.retain(|service, (state, round)| {
            if changed || state.due() <= cx.now {
                *state = state.clone().step(service, Event::Look, round, cx);
            }
            *state != State::Gone
        });
    }
}

impl State {
    fn due(&self) -> Time {
        match *self {
            Self::Standing { look_at: at } | Self::Resting { until: at } => at,
            Self::Confirming { .. } | Self::Writing { .. } | Self::Gone => NEVER,
        }
    }

    fn step(self, service: &ObjectId, event: Event, round: &mut Round, cx: &mut Context<'_>) -> Self {
        match (self, event) {
            (state @ Self::Resting { until }, Event::Look) if cx.now < until => state,
            (Self::Standing { .. } | Self::Resting { .. }, Event::Look) => {
                Self::go_on(service, &BTreeSet::new(), round, cx)
            }
            (Self::Confirming { checks, calls, failed }, Event::Replied(result)) => {
                match (calls - 1, result.inspect_err(|error| complain(error, cx)).is_err() || failed) {
                    (0, true) => Self::Resting { until: cx.now + REST_AFTER_FAILURE },
                    (0, false) => Self::go_on(service, &checks, round, cx),
                    (calls, failed) => Self::Confirming { checks, calls, failed },
                }
            }
            (Self::Writing { calls, failed, removes }, Event::Replied(result)) => {
                let failed = result.inspect_err(|error| complain(error, cx)).is_err() || failed;
                match (calls - 1, removes) {
                    (0, _) if failed => Self::Resting { until: cx.now + REST_AFTER_FAILURE },
                    (0, built) => {
                        let stood_for = built.map(|built| cx.now.since(built));
                        let removed =
                            stood_for.map(|stood_for| Report::BridgeRemoved { service: service.clone(), stood_for });
                        removed.into_iter().for_each(|report| cx.report(report));
                        Self::Resting { until: cx.now + LOOK_GAP }
                    }
                    (calls, removes) => Self::Writing { calls, failed, removes },
                }
            }
            (state @ (Self::Confirming { .. } | Self::Writing { .. } | Self::Gone), Event::Look) => state,
            (state @ (Self::Standing { .. } | Self::Resting { .. } | Self::Gone), Event::Replied(_)) => state,
        }
    }

    /// Carries out the plan if all that it rests on has been `checked`. The checks may have changed the plan.
    fn go_on(service: &ObjectId, checked: &BTreeSet<ObjectId>, round: &mut Round, cx: &mut Context<'_>) -> Self {
        let Some(plan) = Plan::new(service, round, cx) else { return Self::Gone };
        let checks = plan.rests_on(service, cx.evidence());
        if checks.is_subset(checked) {
            return plan.carry_out(service, cx);
        }
        for id in &checks {
            cx.call(Asker::Bridge(service.clone()), ApiCall::Confirm(id.clone()), cx.now + CALL_TIMEOUT);
        }
        Self::Confirming { calls: checks.len(), checks, failed: false }
    }
}

/// It is no fault that another replica was faster, or that another flip has come.
fn complain(error: &ApiError, cx: &mut Context<'_>) {
    if !error.is_overtaken() {
        cx.complain("cannot update a bridge", error);
    }
}

/// What is to become of a Service's slices.
struct Plan<'a> {
    /// The call that adds the pods that it follows. That comes first, or the last of the others could take it along.
    addition: Option<ApiCall>,
    edits: Vec<Edit<'a>>,
    slices: usize,
    look_at: Time,
}

/// A slice, and the pods that it should list from now on.
struct Edit<'a> {
    id: ObjectId,
    seen: &'a Bridge,
    pods: Vec<BridgedPod>,
}

impl<'a> Plan<'a> {
    /// Also keeps the readings coming that will show when the bridge can go. Absent if it has gone.
    fn new(service: &ObjectId, round: &mut Round, cx: &mut Context<'a>) -> Option<Self> {
        let namespace = cx.evidence().namespace(&service.namespace)?;
        let slices = || namespace.bridges_of(&service.name);
        let age = cx.now.since(slices().map(|(_, slice)| slice.flipped).max()?);
        let (state, mut look_at) = (judge_bridge(service, cx.evidence(), cx.policy.catch, cx.now), cx.in_a_while(age));
        let is_needed = state != BridgeState::Finished;
        // Another replica may have built it for a route that this one has not heard of.
        let finished = !is_needed && cx.cache.blind.is_none() && cx.cache.stale.is_none();
        if let BridgeState::Needed { reads, trouble } = state {
            let poll = Want::poll(Purpose::Bridge, cx.now - age);
            look_at = look_at.min(cx.warm(&reads, poll, (age / 30).min(Duration::from_secs(10))));
            let lacking: Vec<_> = reads.into_iter().filter(|read| !cx.evidence().has_fresh(read, cx.now)).collect();
            round.go_on(&lacking, cx);
            trouble
                .into_iter()
                .for_each(|trouble| cx.report(Report::BridgeTrouble { service: service.clone(), trouble }));
        }
        let addition = if is_needed { addition(service, cx) } else { None };
        let edits = slices().filter(|_| addition.is_none()).filter_map(|(name, seen)| {
            let pods = if finished { Vec::new() } else { living(seen, namespace) };
            (pods.is_empty() || pods != seen.pods).then(|| Edit {
                id: service.beside(Kind::EndpointSlice, name),
                seen,
                pods,
            })
        });
        Some(Self { edits: edits.collect(), addition, slices: slices().count(), look_at })
    }

    /// The objects on whose word it would take a pod out of service.
    fn rests_on(&self, service: &ObjectId, evidence: &Evidence) -> BTreeSet<ObjectId> {
        let mut doubts = BTreeSet::new();
        let Some(namespace) = evidence.namespace(&service.namespace) else { return doubts };
        // A pod that the cache shows terminating does not come back.
        let may_serve_on = |listed: &&BridgedPod| {
            listed.ready
                && namespace
                    .pod(&listed.name)
                    .is_none_or(|pod| !pod.terminating && (!pod.ready || pod.uid != listed.uid))
        };
        let listed = self.edits.iter().flat_map(|edit| &edit.seen.pods);
        doubts.extend(listed.filter(may_serve_on).map(|pod| service.beside(Kind::Pod, &pod.name)));
        if self.edits.iter().any(|edit| edit.pods.is_empty()) {
            doubts.extend([service.clone(), service.its_pods()]);
            doubts.extend(evidence.backends_of(service).flat_map(Backend::routes).cloned());
            doubts.extend(owners_of_selected_pods(service, namespace));
        }
        doubts
    }

    fn carry_out(self, service: &ObjectId, cx: &mut Context<'_>) -> State {
        if let Some(call) = self.addition {
            cx.call(Asker::Bridge(service.clone()), call, cx.now + CALL_TIMEOUT);
            return State::Writing { calls: 1, failed: false, removes: None };
        }
        let calls = self.edits.len();
        let removes_all = calls == self.slices && self.edits.iter().all(|edit| edit.pods.is_empty());
        let removes = self.edits.iter().map(|edit| edit.seen.created).min().filter(|_| removes_all);
        for Edit { id, seen, pods } in self.edits {
            let seen = Box::new(seen.clone());
            let call = if pods.is_empty() {
                ApiCall::DeleteSlice { id, seen }
            } else {
                ApiCall::UpdateSlice { id, seen, pods }
            };
            cx.call(Asker::Bridge(service.clone()), call, cx.now + CALL_TIMEOUT);
        }
        if calls == 0 {
            State::Standing { look_at: self.look_at }
        } else {
            State::Writing { calls, failed: false, removes }
        }
    }
}

/// The pods that take over from a bridge count only while their ReplicaSets, and the owners of those, want them.
fn owners_of_selected_pods(service: &ObjectId, namespace: &Namespace) -> BTreeSet<ObjectId> {
    let pods = namespace.service(&service.name).into_iter().flat_map(|it| namespace.pods_selected_by(&it.selector));
    let mut owners = BTreeSet::new();
    for name in pods.filter(|pod| !pod.terminating).filter_map(|pod| pod.replica_set.as_deref()) {
        owners.insert(service.beside(Kind::ReplicaSet, name));
        let owner = namespace.replica_set(name).and_then(|it| it.owner.as_ref());
        owners.extend(owner.map(|it| service.beside(it.kind, &it.name)));
    }
    owners
}

/// It repeats the latest flip, with the pods that the old selector has picked since.
fn addition(id: &ObjectId, cx: &Context<'_>) -> Option<ApiCall> {
    let ((follows, pods), service) = newcomers(id, cx.evidence()).zip(cx.evidence().service(id))?;
    let slices = cx.evidence().namespace(&id.namespace)?.bridges_of(&id.name);
    let (_, latest) = slices.max_by_key(|(_, slice)| slice.flipped)?;
    let flip = Flip {
        id: id.clone(),
        service: service.clone(),
        selector: latest.selector.clone(),
        ports: Vec::new(),
        pods: pods.into_iter().cloned().collect(),
        at: latest.flipped,
    };
    Some(ApiCall::BuildFollowingBridge(Box::new(flip), follows.clone()))
}

/// The listed pods that still have their address, with their present readiness.
fn living(slice: &Bridge, namespace: &Namespace) -> Vec<BridgedPod> {
    let alive = slice.pods.iter().filter_map(|listed| {
        let pod = namespace.pod(&listed.name).filter(|pod| pod.uid == listed.uid && !pod.terminating)?;
        pod.addresses().any(|ip| ip == listed.ip).then(|| BridgedPod { ready: pod.ready, ..listed.clone() })
    });
    alive.collect()
}
