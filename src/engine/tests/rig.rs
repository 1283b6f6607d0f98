//! An engine, and one Deployment behind one target group. The Service picks the ReplicaSets `v1` and `v2`, each with
//! the one pod `v1-0` or `v2-0`. Only the first is a healthy target at the start.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use super::*;
use crate::policy::Verdict;

pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aws {
    Answers,
    Fails,
    /// Calls stay in flight.
    Waits,
}

pub(super) struct Rig {
    pub engine: Engine,
    pub evidence: Evidence,
    pub now: Time,
    pub aws: Aws,
    pub account: Account,
    pub health: [Health; 2],
    /// What is stored, or what reading it says.
    pub history: Result<ApiReply, ApiError>,
    pub history_writes: u32,
    /// What the next process starts with.
    pub timing: Timing,
    /// Checks of the cache pass at once, unless this is unset.
    pub cache_is_current: bool,
    pub stale: Option<Name>,
    /// The other calls to the API server, which the test answers.
    pub calls: VecDeque<(Ticket, ApiCall)>,
    pub answers: Vec<Verdict>,
    /// How many answers have been marked as repeats.
    pub repeats: u32,
    pub reports: Vec<Report>,
    inputs: VecDeque<Input>,
    /// The answers that AWS has yet to give.
    in_flight: BTreeMap<(Time, JobId), Result<ElbReply, ElbError>>,
    /// With when each was written.
    objects: BTreeMap<ObjectId, (Object, Time)>,
    loaded_at: Time,
    reviews: u64,
}

pub(super) fn id(kind: Kind, name: &str) -> ObjectId {
    ObjectId::new(kind, "shop", name)
}

pub(super) fn revision(name: &str) -> Labels {
    [("app", "web"), ("version", name)].into_iter().collect()
}

pub(super) fn address(index: usize) -> IpAddr {
    [10, 0, 0, index as u8].into()
}

pub(super) fn to_zero(name: &str) -> Change {
    Change::new(id(Kind::ReplicaSet, name), name.into(), Write::Scale { from: 1, to: 0 })
}

pub(super) fn refused(code: u16) -> Result<ApiReply, ApiError> {
    Err(ApiError { code: Some(code), message: "refused".into() })
}

fn settings() -> Settings {
    let policy = Policy { mode: Mode::Enforce, ..Policy::default() };
    Settings { policy, aws_rate: Settings::AWS_RATE, aws_burst: Settings::AWS_BURST }
}

impl Rig {
    pub(crate) fn new() -> Self {
        let now = Time::from_secs(1_800_000_000);
        let mut rig = Self {
            engine: Engine::new(settings(), now),
            evidence: Evidence::new(Timing::default()),
            now,
            aws: Aws::Answers,
            health: [Health::Healthy, Health::Initial],
            cache_is_current: true,
            stale: None,
            calls: VecDeque::new(),
            answers: Vec::new(),
            repeats: 0,
            reports: Vec::new(),
            account: Account::new(),
            history: Ok(ApiReply::History(Arc::default(), None)),
            history_writes: 0,
            timing: Timing::default(),
            in_flight: BTreeMap::new(),
            objects: BTreeMap::new(),
            loaded_at: Time::default(),
            inputs: VecDeque::new(),
            reviews: 0,
        };
        rig.put(id(Kind::Namespace, "shop"), Object::Namespace(NamespaceInfo::default()));
        let workload = Workload { uid: "web".into(), replicas: 1, ..Workload::default() };
        let strategy = Strategy::Rolling { max_unavailable: Amount::Count(0), max_surge: Amount::Count(1) };
        rig.put(
            id(Kind::Deployment, "web"),
            Object::Owner(Owner { workload, template_labels: revision("v2"), strategy }),
        );
        for (index, name) in ["v1", "v2"].into_iter().enumerate() {
            let replica_set = ReplicaSet {
                workload: Workload { uid: name.into(), replicas: 1, ..Workload::default() },
                owner: Some(OwnerRef { kind: Kind::Deployment, name: "web".into(), uid: "web".into() }),
                ..ReplicaSet::default()
            };
            rig.put(id(Kind::ReplicaSet, name), Object::ReplicaSet(replica_set));
            rig.put_pod(index, true);
        }
        rig.select([("app", "web")].into_iter().collect());
        rig.add_group("shop", "web");
        rig.wait(120.0);
        rig
    }

    /// An Ingress, a target group and a load balancer of this name, for a namespace's Service.
    pub(crate) fn add_group(&mut self, namespace: &str, name: &str) {
        self.account.groups.insert(name.into(), format!("loadbalancer/app/{name}").into());
        let route = ObjectId::new(Kind::Ingress, namespace, name);
        self.declare_in(&route, 100);
        let binding = Binding {
            uid: name.into(),
            group: name.into(),
            service: "web".into(),
            port: None,
            ip_targets: Some(true),
            stack: Some(Stack::Object(route)),
            nlb: false,
            role: None,
        };
        self.put(ObjectId::new(Kind::Binding, namespace, name), Object::Binding(binding));
    }

    /// The same Deployment and Service in another namespace, behind a target group of its name.
    pub(crate) fn copy_to(&mut self, namespace: &str) {
        let is_copied = |id: &ObjectId| id.namespace == "shop" && !matches!(id.kind, Kind::Ingress | Kind::Binding);
        for (id, (object, _)) in self.objects.clone().into_iter().filter(|(id, _)| is_copied(id)) {
            let name = if id.kind == Kind::Namespace { namespace } else { &id.name };
            self.put(ObjectId::new(id.kind, namespace, name), object);
        }
        self.add_group(namespace, namespace);
    }

    pub(crate) fn declare(&mut self, percent: u64) {
        self.declare_in(&id(Kind::Ingress, "web"), percent);
    }

    fn declare_in(&mut self, route: &ObjectId, percent: u64) {
        let service =
            Upstream::Service { service: route.beside(Kind::Service, &"web".into()), port: None, subset: None };
        let destinations = Rule::split(vec![(service, percent), (Upstream::Elsewhere("other".into()), 100 - percent)]);
        let rules = vec![Rule { id: "web".into(), destinations, ..Rule::default() }];
        let (stacks, version) = (vec![Stack::Object(route.clone())], self.now.0 as u64);
        self.put(route.clone(), Object::Route(Route { rules, stacks, for_elb: true, version, ..Route::default() }));
    }

    /// A new process, which lists every object anew after `meanwhile` has changed some.
    pub(crate) fn replace(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        let (stored, aws) = (self.history.clone(), std::mem::replace(&mut self.aws, Aws::Waits));
        meanwhile(self);
        (self.history, self.aws, self.evidence) = (stored, aws, Evidence::new(self.timing));
        for (id, (object, written)) in self.objects.clone() {
            self.evidence.apply(Fact::Stored { id, object, at: self.now, missed: Some(written) });
        }
        self.loaded_at = self.now;
        self.restart();
    }

    /// A new process, with the same cache.
    pub(crate) fn restart(&mut self) {
        self.engine = Engine::new(settings(), self.now);
        self.calls.clear();
        self.in_flight.clear();
        self.tell(Input::CacheChanged);
    }

    pub(crate) fn put(&mut self, id: ObjectId, object: Object) {
        self.objects.insert(id.clone(), (object.clone(), self.now));
        self.evidence.apply(Fact::Stored { id, object, at: self.now, missed: None });
        self.tell(Input::CacheChanged);
    }

    pub(crate) fn put_pod(&mut self, index: usize, ready: bool) {
        let (replica_set, name) = (format!("v{}", index + 1), format!("v{}-0", index + 1));
        let pod = Pod {
            name: name.as_str().into(),
            uid: name.as_str().into(),
            labels: revision(&replica_set),
            replica_set: Some(Name::from(replica_set).into()),
            ips: [Some(address(index)), None],
            ready,
            containers_ready: ready,
            ..Pod::default()
        };
        self.put(id(Kind::Pod, &name), Object::Pod(pod));
    }

    pub(crate) fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) {
        let mut pod = self.evidence.pod(&id(Kind::Pod, name)).unwrap().clone();
        edit(&mut pod);
        self.put(id(Kind::Pod, name), Object::Pod(pod));
    }

    pub(crate) fn select(&mut self, selector: Labels) {
        let (edited, version) = (self.objects.contains_key(&id(Kind::Service, "web")), self.now.0 as u64);
        let service = Service { uid: "web".into(), selector, edited, version, ..Service::default() };
        self.put(id(Kind::Service, "web"), Object::Service(service));
    }

    pub(crate) fn edit_replica_set(&mut self, name: &str, edit: impl FnOnce(&mut ReplicaSet)) {
        let mut replica_set = self.evidence.replica_set(&id(Kind::ReplicaSet, name)).unwrap().clone();
        edit(&mut replica_set);
        self.put(id(Kind::ReplicaSet, name), Object::ReplicaSet(replica_set));
    }

    pub(crate) fn answer_from_cache(&self, change: Change) -> Option<Verdict> {
        let cache =
            View { evidence: &self.evidence, loaded_at: Some(self.loaded_at), blind: None, stale: self.stale.clone() };
        settings().answer_from_cache(vec![change], &cache, self.now).ok().map(|answer| answer.verdict)
    }

    pub(crate) fn review(&mut self, change: Change) {
        self.reviews += 1;
        self.tell(Input::Review { id: ReviewId(self.reviews), changes: vec![change], timeout: TIMEOUT });
    }

    /// The one answer that has been given since the last was taken.
    #[track_caller]
    pub(crate) fn answer(&mut self) -> (Action, Reason) {
        assert_eq!(self.answers.len(), 1, "{:?}", self.calls);
        self.answers.pop().map(|verdict| (verdict.action, verdict.reason)).unwrap()
    }

    /// Ends the oldest call, and returns it.
    #[track_caller]
    pub(crate) fn reply(&mut self, result: Result<ApiReply, ApiError>) -> ApiCall {
        let (ticket, call) = self.calls.pop_front().expect("no call has been made");
        self.tell(Input::Api { ticket, result });
        call
    }

    /// Stores the labels that the oldest call asks for, and returns whether they are the held label and a record.
    #[track_caller]
    pub(crate) fn store_labels(&mut self) -> (bool, bool) {
        let Some(&(_, ApiCall::Label { ref object, held, record, .. })) = self.calls.front() else {
            panic!("no labels are being written: {:?}", self.calls);
        };
        let stored = self.evidence.replica_set(object).unwrap().clone();
        self.put(object.clone(), Object::ReplicaSet(ReplicaSet { held, hold: record, ..stored }));
        self.reply(Ok(ApiReply::Labelled { version: 1 }));
        (held, record.is_some())
    }

    pub(crate) fn wait(&mut self, seconds: f64) {
        let until = self.now + Duration::from_secs_f64(seconds);
        loop {
            let answer = self.in_flight.first_key_value().map(|((at, _), _)| *at);
            let next = self.engine.poll_timeout().into_iter().chain(answer).min();
            let Some(due) = next.filter(|due| *due <= until) else { break };
            self.now = self.now.max(due);
            match self.in_flight.first_entry().filter(|_| answer == next).map(|it| it.remove_entry()) {
                Some(((_, job), result)) => self.tell(Input::Elb { job, result }),
                None => self.tell(Input::Timeout),
            }
        }
        self.now = self.now.max(until);
    }

    /// The seconds until the engine makes a call that the test has to answer.
    #[track_caller]
    pub(crate) fn wait_for_a_call(&mut self) -> f64 {
        let start = self.now;
        while self.calls.is_empty() {
            assert!(self.now < start + Duration::from_secs(1200), "no call is ever made");
            self.wait(0.1);
        }
        self.now.since(start).as_secs_f64()
    }

    /// Has a ReplicaSet's scale-down held, and its label stored.
    #[track_caller]
    pub(crate) fn hold(&mut self, change: Change) {
        self.review(change);
        self.wait_for_a_call();
        assert_eq!(self.store_labels(), (true, true));
        assert_eq!(self.answer().0, Action::Hold);
    }

    /// The seconds until the held label is taken off.
    #[track_caller]
    pub(crate) fn wait_for_the_wake_up(&mut self) -> f64 {
        let seconds = self.wait_for_a_call();
        assert_eq!(self.store_labels(), (false, true));
        seconds
    }

    /// Goes on until the engine waits for the test, or for time to pass.
    pub(crate) fn tell(&mut self, input: Input) {
        self.inputs.push_back(input);
        while let Some(input) = self.inputs.pop_front() {
            self.now = self.now + Duration::from_micros(1);
            let cache = View {
                evidence: &self.evidence,
                loaded_at: Some(self.loaded_at),
                blind: None,
                stale: self.stale.clone(),
            };
            self.engine.handle(input, &cache, self.now);
            while let Some(effect) = self.engine.poll_effect() {
                self.carry_out(effect);
            }
            self.inputs.extend(self.engine.poll_timeout().filter(|due| *due <= self.now).map(|_| Input::Timeout));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Answer { answer, .. } => {
                self.repeats += u32::from(answer.repeat);
                self.answers.push(answer.verdict);
            }
            Effect::Api {
                ticket,
                call: ApiCall::Confirm(_) | ApiCall::ConfirmBridge(_) | ApiCall::AwaitVersion { .. },
                ..
            } if self.cache_is_current => {
                self.inputs.push_back(Input::Api { ticket, result: Ok(ApiReply::Done) });
            }
            Effect::Api { ticket, call: ApiCall::ReadHistory, .. } => {
                self.inputs.push_back(Input::Api { ticket, result: self.history.clone() });
            }
            Effect::Api { ticket, call: ApiCall::WriteHistory(history), .. } => {
                (self.history, self.history_writes) = (Ok(ApiReply::History(history, None)), self.history_writes + 1);
                self.inputs.push_back(Input::Api { ticket, result: Ok(ApiReply::Done) });
            }
            Effect::Api { ticket, call, .. } => self.calls.push_back((ticket, call)),
            Effect::Elb { job, call } => {
                let result = match self.aws {
                    Aws::Answers => self.account.answer(call, self.health, self.now),
                    Aws::Fails => Err(ElbError::Failed("AWS is down".into())),
                    Aws::Waits => return,
                };
                match self.account.latency() {
                    Duration::ZERO => self.inputs.push_back(Input::Elb { job, result }),
                    latency => drop(self.in_flight.insert((self.now + latency, job), result)),
                }
            }
            Effect::Learn(fact) => self.evidence.apply(fact),
            Effect::Report(report) => self.reports.push(report),
        }
    }
}
