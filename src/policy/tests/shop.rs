//! One namespace and its load balancer. A target group is named after its Service, and the pods of ReplicaSet `v1`
//! are `v1-0`, `v1-1` and so on.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::*;

pub(super) struct Shop {
    pub evidence: Evidence,
    pub policy: Policy,
    pub now: Time,
    pub objects: BTreeMap<ObjectId, Object>,
    /// What ELBv2 would answer about each group.
    pub live: BTreeMap<Name, Vec<LiveRule>>,
    pub targets: BTreeMap<Name, BTreeMap<IpAddr, Health>>,
    pub balancer: &'static str,
    pub aws_down: bool,
    pub stale: Option<Name>,
    /// The kind of the route `web`.
    pub router: Kind,
    pods_made: u8,
}

pub(super) fn id(kind: Kind, name: &str) -> ObjectId {
    ObjectId::new(kind, if kind == Kind::Namespace { name } else { "shop" }, name)
}

/// `app=web,tier=front`
pub(super) fn labels(text: &str) -> Labels {
    text.split(',').filter_map(|pair| pair.split_once('=')).collect()
}

/// The labels of one revision's pods, which are also the selector that picks them alone.
pub(super) fn revision(name: &str) -> Labels {
    labels(&format!("app=web,{ROLLOUT_HASH}={name}"))
}

pub(super) fn keys(text: &str) -> Settings {
    let pairs: Vec<_> = labels(text).iter().map(|(key, value)| (format!("{KEY_PREFIX}{key}"), value.clone())).collect();
    Settings::parse(pairs.iter().map(|(key, value)| (key.as_str(), value.as_str())))
}

/// A destination is a Service, or `service/subset`.
pub(super) fn rule(name: &str, weights: &[(&str, u64)]) -> Rule {
    let upstream = |to: &str| {
        let (service, subset) = to.split_once('/').map_or((to, None), |(service, it)| (service, Some(it.into())));
        Upstream::Service { service: id(Kind::Service, service), port: None, subset }
    };
    Rule {
        id: name.into(),
        name: Some(name.into()),
        matcher: Some(Matcher::new("", name, false)),
        destinations: Rule::split(weights.iter().map(|(to, weight)| (upstream(to), *weight)).collect()),
        ..Rule::default()
    }
}

macro_rules! editors {
    ($($method:ident: $kind:ident, $variant:ident($type:ty);)*) => {$(
        pub(crate) fn $method(&mut self, name: &str, edit: impl FnOnce(&mut $type)) {
            let Some(Object::$variant(mut it)) = self.objects.remove(&id(Kind::$kind, name)) else { panic!("no {name}") };
            edit(&mut it);
            self.put(Kind::$kind, name, Object::$variant(it));
        }
    )*};
}

impl Shop {
    pub(crate) fn new(router: Kind) -> Self {
        let mut shop = Self {
            evidence: Evidence::new(Timing::default()),
            policy: Policy { mode: Mode::Enforce, ..Policy::default() },
            now: Time::from_secs(1_800_000_000),
            objects: BTreeMap::new(),
            live: BTreeMap::new(),
            targets: BTreeMap::new(),
            balancer: "arn:loadbalancer/app/shop/1",
            aws_down: false,
            stale: None,
            router,
            pods_made: 0,
        };
        for name in ["shop", "kube-belay"] {
            shop.put(Kind::Namespace, name, Object::Namespace(NamespaceInfo::default()));
        }
        shop
    }

    /// Everything that happens takes a microsecond, so that no two things tie.
    pub(crate) fn tick(&mut self) -> Time {
        self.now = self.now + Duration::from_micros(1);
        self.now
    }

    pub(crate) fn wait(&mut self, secs: u64) {
        self.now = self.now + Duration::from_secs(secs);
        self.evidence.apply(Fact::Tick(self.now));
    }

    pub(crate) fn put(&mut self, kind: Kind, name: &str, object: Object) {
        let (id, at) = (id(kind, name), self.tick());
        self.objects.insert(id.clone(), object.clone());
        self.evidence.apply(Fact::Stored { id, object, at, missed: None });
    }

    pub(crate) fn remove(&mut self, kind: Kind, name: &str) {
        let (id, at) = (id(kind, name), self.tick());
        self.objects.remove(&id);
        self.evidence.apply(Fact::Gone { id, at });
    }

    /// A new process lists every object, each last changed so long ago.
    pub(crate) fn restart(&mut self, changed_secs_ago: u64) {
        self.evidence = Evidence::new(Timing::default());
        self.relist(changed_secs_ago);
    }

    pub(crate) fn relist(&mut self, changed_secs_ago: u64) {
        let missed = Some(self.now - Duration::from_secs(changed_secs_ago));
        for (id, object) in self.objects.clone() {
            let at = self.tick();
            self.evidence.apply(Fact::Stored { id, object, at, missed });
        }
    }

    editors! {
        edit_namespace: Namespace, Namespace(NamespaceInfo);
        edit_pod: Pod, Pod(Pod);
        edit_replica_set: ReplicaSet, ReplicaSet(ReplicaSet);
        edit_deployment: Deployment, Owner(Owner);
        edit_rollout_owner: Rollout, Owner(Owner);
        edit_service: Service, Service(Service);
        edit_binding: Binding, Binding(Binding);
        edit_ingress: Ingress, Route(Route);
        edit_canary: Canary, Canary(Canary);
    }

    pub(crate) fn edit_rollout(&mut self, edit: impl FnOnce(&mut Rollout)) {
        self.edit_rollout_owner("web", |owner| match &mut owner.strategy {
            Strategy::Rollout(rollout) => edit(rollout),
            other => panic!("{other:?} is no Rollout"),
        });
    }

    pub(crate) fn annotate_namespace(&mut self, text: &str) {
        self.edit_namespace("shop", |namespace| namespace.settings = keys(text));
    }

    pub(crate) fn add_owner(&mut self, kind: Kind, name: &str, replicas: u32, strategy: Strategy) {
        let workload = Workload { uid: name.into(), generation: 1, replicas, ..Workload::default() };
        self.put(kind, name, Object::Owner(Owner { workload, template_labels: labels("app=web"), strategy }));
    }

    /// A ReplicaSet with Ready pods, of a later revision than all before it.
    pub(crate) fn add_revision(&mut self, (kind, owner): (Kind, &str), name: &str, replicas: u32, labels: &Labels) {
        let replica_set = ReplicaSet {
            workload: Workload { uid: name.into(), generation: 1, replicas, ..Workload::default() },
            owner: Some(OwnerRef { kind, name: owner.into(), uid: owner.into() }),
            revision: self.objects.len() as u64,
            rollout_hash: labels.get(ROLLOUT_HASH).cloned(),
            ..ReplicaSet::default()
        };
        self.put(Kind::ReplicaSet, name, Object::ReplicaSet(replica_set));
        for index in 0..replicas {
            self.pods_made += 1;
            let pod = Pod {
                name: format!("{name}-{index}").as_str().into(),
                uid: format!("{name}-{index}").as_str().into(),
                labels: labels.clone(),
                replica_set: Some(Name::from(name).into()),
                ips: [Some([10, 0, 0, self.pods_made].into()), None],
                ready: true,
                containers_ready: true,
                ..Pod::default()
            };
            self.put(Kind::Pod, &pod.name.to_name(), Object::Pod(pod));
        }
    }

    /// The pods whose names start with `prefix`.
    pub(crate) fn pods(&self, prefix: &str) -> Vec<Pod> {
        let pods = self.objects.values().filter_map(|it| if let Object::Pod(pod) = it { Some(pod) } else { None });
        pods.filter(|pod| pod.name.to_name().starts_with(prefix)).cloned().collect()
    }

    pub(crate) fn edit_pods(&mut self, prefix: &str, edit: impl Fn(&mut Pod)) {
        self.pods(prefix).iter().for_each(|pod| self.edit_pod(&pod.name.to_name(), &edit));
    }

    pub(crate) fn crash(&mut self, prefix: &str) {
        self.edit_pods(prefix, |pod| (pod.ready, pod.containers_ready) = (false, false));
    }

    /// Behind an Ingress it gets a target group, in which the pods that it selects are healthy.
    pub(crate) fn add_service(&mut self, name: &str, selector: Labels) {
        let selected: Vec<_> = self.pods("").into_iter().filter(|pod| selector.selects(&pod.labels)).collect();
        self.put(Kind::Service, name, Object::Service(Service { uid: name.into(), selector, ..Service::default() }));
        if self.router == Kind::Ingress {
            let binding = Binding {
                uid: name.into(),
                group: name.into(),
                service: name.into(),
                port: None,
                ip_targets: Some(true),
                stack: Some(Stack::Object(id(Kind::Ingress, "web"))),
                nlb: false,
                role: None,
            };
            self.put(Kind::Binding, name, Object::Binding(binding));
            self.targets
                .insert(name.into(), selected.iter().flat_map(Pod::addresses).map(|ip| (ip, Healthy)).collect());
        }
    }

    pub(crate) fn select(&mut self, service: &str, selector: Labels) {
        self.edit_service(service, |service| (service.selector, service.edited) = (selector, true));
    }

    pub(crate) fn set_health(&mut self, group: &str, prefix: &str, health: Health) {
        let pods = self.pods(prefix);
        self.targets
            .entry(group.into())
            .or_default()
            .extend(pods.iter().flat_map(Pod::addresses).map(|ip| (ip, health)));
    }

    pub(crate) fn route_of(&self, rules: Vec<Rule>) -> Route {
        let for_elb = self.router == Kind::Ingress;
        let stacks = for_elb.then(|| Stack::Object(id(Kind::Ingress, "web"))).into_iter().collect();
        Route { uid: "web".into(), rules, stacks, for_elb, ..Route::default() }
    }

    pub(crate) fn stored_route(&self) -> Route {
        self.evidence.route(&id(self.router, "web")).expect("no route").clone()
    }

    pub(crate) fn declare_rules(&mut self, rules: Vec<Rule>) {
        self.put(self.router, "web", Object::Route(self.route_of(rules)));
    }

    pub(crate) fn declare(&mut self, weights: &[(&str, u64)]) {
        self.declare_rules(vec![rule("main", weights)]);
    }

    /// The load balancer gets these rules, and the guard reads them.
    pub(crate) fn land_rules(&mut self, rules: &[Rule]) {
        self.live.clear();
        for rule in rules {
            for destination in &rule.destinations {
                let live = LiveRule {
                    id: rule.id.clone(),
                    share: destination.share,
                    groups: rule.destinations.len(),
                    stickiness: rule.stickiness,
                    matcher: rule.matcher.clone(),
                    listener: rule.listeners.first().copied(),
                };
                self.live.entry(destination.to.service().unwrap().name.clone()).or_default().push(live);
            }
        }
        self.read_all(Aspect::Rules);
    }

    pub(crate) fn land(&mut self, weights: &[(&str, u64)]) {
        self.land_rules(&[rule("main", weights)]);
    }

    pub(crate) fn follow(&mut self) {
        self.land_rules(&self.stored_route().rules);
    }

    /// Lets the load balancer follow the route, and waits until all history has run out.
    pub(crate) fn calm_down(&mut self) {
        self.follow();
        self.read_all(Aspect::Health);
        self.wait(601);
        self.read_all(Aspect::Rules);
        self.wait(181);
    }

    pub(crate) fn read_all(&mut self, what: Aspect) {
        for group in self.targets.keys().cloned().collect::<Vec<_>>() {
            self.read(&Read { group, what });
        }
    }

    /// Whether ELBv2 answered.
    pub(crate) fn read(&mut self, read: &Read) -> bool {
        let (group, stamp) = (read.group.clone(), Stamp { sent: self.tick(), answered: self.now });
        self.evidence.apply(match read.what {
            _ if self.aws_down => Fact::Unreadable { read: read.clone(), cause: "ELBv2 is throttling".into() },
            Aspect::Rules => {
                let rules = self.live.get(&group).cloned().unwrap_or_default();
                Fact::Rules { group, balancer: Some(self.balancer.into()), rules, stamp }
            }
            Aspect::Health => {
                let targets = self.targets[&group].iter().map(|(ip, health)| Target { ip: Some(*ip), health: *health });
                Fact::Health { targets: targets.collect(), group, stamp }
            }
        });
        !self.aws_down
    }

    /// Stores the bridge that a flip to `selector` asked for.
    pub(crate) fn build_bridge(&mut self, service: &str, pods: &[Name], selector: &Labels) {
        let listed = self.pods("").into_iter().filter(|pod| pods.contains(&pod.name.to_name()));
        let pods =
            listed.map(|it| BridgedPod { ip: it.ips[0].unwrap(), name: it.name.to_name(), uid: it.uid, ready: true });
        let bridge = Bridge {
            service: service.into(),
            uid: "bridge".into(),
            version: "1".into(),
            created: self.now,
            flipped: self.now,
            selector: selector.clone(),
            pods: pods.collect(),
        };
        self.put(Kind::EndpointSlice, service, Object::Bridge(bridge));
    }
}
