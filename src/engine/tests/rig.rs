//! An engine, and one Deployment behind one target group. The Service picks the ReplicaSets `v1` and `v2`, each with
//! the one pod `v1-0` or `v2-0`. Only the first is a healthy target at the start.

use std::collections::VecDeque;
use std::net::IpAddr;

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
    pub health: [Health; 2],
    /// Checks of the cache pass at once, unless this is unset.
    pub cache_is_current: bool,
    /// The other calls to the API server, which the test answers.
    pub calls: VecDeque<(Ticket, ApiCall)>,
    pub answers: Vec<Verdict>,
    /// How many answers have been marked as repeats.
    pub repeats: u32,
    pub reports: Vec<Report>,
    inputs: VecDeque<Input>,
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
            calls: VecDeque::new(),
            answers: Vec::new(),
            repeats: 0,
            reports: Vec::new(),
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
        let (route, service) = (id(Kind::Ingress, "web"), id(Kind::Service, "web"));
        let destinations = Rule::split(vec![(Upstream::Service { service, port: None, subset: None }, 1)]);
        let rules = vec![Rule { id: "web".into(), destinations, ..Rule::default() }];
        let stack = Stack::Object(route.clone());
        rig.put(route, Object::Route(Route { rules, stacks: vec![stack.clone()], for_elb: true, ..Route::default() }));
        let binding = Binding {
            uid: "web".into(),
            group: "web".into(),
            service: "web".into(),
            port: None,
            ip_targets: Some(true),
            stack: Some(stack),
            nlb: false,
            role: None,
        };
        rig.put(id(Kind::Binding, "web"), Object::Binding(binding));
        rig.wait(120.0);
        rig
    }

    /// A new process, with the same cache.
    pub(crate) fn restart(&mut self) {
        self.engine = Engine::new(settings(), self.now);
        self.calls.clear();
        self.tell(Input::CacheChanged);
    }

    pub(crate) fn put(&mut self, id: ObjectId, object: Object) {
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
        self.put(
            id(Kind::Service, "web"),
            Object::Service(Service { uid: "web".into(), selector, ..Service::default() }),
        );
    }

    pub(crate) fn edit_replica_set(&mut self, name: &str, edit: impl FnOnce(&mut ReplicaSet)) {
        let mut replica_set = self.evidence.replica_set(&id(Kind::ReplicaSet, name)).unwrap().clone();
        edit(&mut replica_set);
        self.put(id(Kind::ReplicaSet, name), Object::ReplicaSet(replica_set));
    }

    pub(crate) fn answer_from_cache(&self, change: Change) -> Option<Verdict> {
        let cache = View { evidence: &self.evidence, loaded_at: Some(Time::default()), blind: None };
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
        self.edit_replica_set(&object.name.clone(), |it| (it.held, it.hold) = (held, record));
        self.reply(Ok(ApiReply::Labelled { version: 1 }));
        (held, record.is_some())
    }

    pub(crate) fn wait(&mut self, seconds: f64) {
        let until = self.now + Duration::from_secs_f64(seconds);
        while let Some(due) = self.engine.poll_timeout().filter(|due| *due <= until) {
            self.now = self.now.max(due);
            self.tell(Input::Timeout);
        }
        self.now = self.now.max(until);
    }

    /// Goes on until the engine waits for the test, or for time to pass.
    pub(crate) fn tell(&mut self, input: Input) {
        self.inputs.push_back(input);
        while let Some(input) = self.inputs.pop_front() {
            self.now = self.now + Duration::from_micros(1);
            let cache = View { evidence: &self.evidence, loaded_at: Some(Time::default()), blind: None };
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
            Effect::Api { ticket, call, .. } => self.calls.push_back((ticket, call)),
            Effect::Elb { job, call } => {
                let result = match self.aws {
                    Aws::Answers => Ok(self.describe(&call.operation)),
                    Aws::Fails => Err(ElbError::Failed("AWS is down".into())),
                    Aws::Waits => return,
                };
                self.inputs.push_back(Input::Elb { job, result });
            }
            Effect::Learn(fact) => self.evidence.apply(fact),
            Effect::Report(report) => self.reports.push(report),
        }
    }

    fn describe(&self, operation: &Operation) -> ElbReply {
        match operation {
            Operation::DescribeTargetGroups => ElbReply::Balancer(Some("loadbalancer/app/shop".into())),
            Operation::DescribeTargetHealth => ElbReply::Targets(
                [0, 1].map(|it| Target { ip: Some(address(it)), health: self.health[it] }.into()).into(),
            ),
            Operation::DescribeListeners { .. } | Operation::DescribeRules { .. } => {
                let rule = LiveRule { share: Share::ALL, groups: 1, ..LiveRule::default() };
                ElbReply::Page { listeners: Vec::new(), rules: vec![("web".into(), rule)], marker: None }
            }
        }
    }
}
