//! The cluster as the guard is shown it: objects for its watches, and changes for its reviews.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use kube_belay::evidence::{
    Amount, Binding, Caught, Kind, Labels, Matcher, Name, NamespaceInfo, Object, ObjectId, Owner, OwnerRef, Pod, Port,
    ROLLOUT_HASH, ReplicaSet, Rollout, Route, Router, Rule, Service, ServicePort, Stack, Strategy, Time, Upstream,
    Workload,
};
use kube_belay::policy::{self, Change, RouteEdit};

use crate::cluster::{
    Cluster, GROUPS, LONG_AGO, MAIN, Neighbour, Phase, REVISIONS, SERVICES, SIDE, Shape, Weights, Write,
};

const WEB: Name = Name::new_inline("web");
const HTTP: Name = Name::new_inline("http");
/// The second Ingress, its host and its binding.
pub const SECOND: Name = Name::new_inline("second");
/// The number of the first worker pod.
const WORKERS: usize = 250;
const REVISION_NAMES: [Name; REVISIONS] = [Name::new_inline("v0"), Name::new_inline("v1"), Name::new_inline("v2")];
/// A Service, its binding and its bridge all have one name.
pub const SERVICE_NAMES: [Name; 2] = [Name::new_inline(SERVICES[MAIN]), Name::new_inline(SERVICES[SIDE])];

static APP: LazyLock<Labels> = LazyLock::new(|| [("app", "web")].into_iter().collect());
static HASHED: LazyLock<[Labels; REVISIONS]> =
    LazyLock::new(|| REVISION_NAMES.map(|hash| [("app", WEB), (ROLLOUT_HASH, hash)].into_iter().collect()));
static VERSIONED: LazyLock<[Labels; REVISIONS]> =
    LazyLock::new(|| REVISION_NAMES.map(|version| [("app", WEB), ("version", version)].into_iter().collect()));
static NODES: LazyLock<[Arc<Name>; 2]> = LazyLock::new(|| ["first", "other"].map(|name| Arc::new(name.into())));
static PORTS: LazyLock<Arc<Vec<(Name, u16)>>> = LazyLock::new(|| Arc::new(vec![(HTTP, 8080)]));
static POD_NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| (0..=u8::MAX).map(|it| format!("p{it}").into()).collect());

#[derive(Clone, Copy)]
pub enum Key {
    Namespace,
    Owner,
    ReplicaSet(usize),
    Pod(usize),
    Service(usize),
    Route,
    Binding(usize),
    Bridge(usize),
    /// Of a revision.
    Worker(usize),
    SecondIngress,
    SecondBinding,
    /// That of the first pods.
    Node,
}

pub fn matcher(host: &str) -> Option<Matcher> {
    static MATCHERS: LazyLock<[Matcher; 2]> =
        LazyLock::new(|| [WEB, SECOND].map(|host| Matcher::new(&host, "/", false)));
    Some(MATCHERS[usize::from(host == SECOND)].clone())
}

pub fn pod_name(pod: usize) -> Name {
    POD_NAMES[pod].clone()
}

fn number_in(name: &str) -> usize {
    name.rsplit(['-', 'v', 'p']).next().and_then(|number| number.parse().ok()).expect("the name ends in a number")
}

/// The workload that a namespace or a target group belongs to.
pub fn workload_in(name: &str) -> usize {
    number_in(name)
}

pub fn revision_named(name: &str) -> usize {
    number_in(name)
}

pub fn pod_named(name: &str) -> usize {
    number_in(name)
}

/// Which of its workload's groups a target group or a binding is.
pub fn group_named(name: &str) -> usize {
    GROUPS.iter().position(|group| name.starts_with(group)).expect("there is such a group")
}

/// The percentage that a Service gets when `side` gets this many.
pub fn percent(service: usize, side: u64) -> u64 {
    if service == SIDE { side } else { 100 - side }
}

impl Cluster {
    pub fn address(&self, pod: usize) -> IpAddr {
        [10, 0, self.index as u8, pod as u8].into()
    }

    pub fn uid(&self, name: &Name) -> Name {
        name.chars().chain(['.']).chain(self.namespace.chars()).collect()
    }

    /// What a Service, a ReplicaSet or its owner picks its pods by.
    pub fn selector(&self, id: &ObjectId) -> Labels {
        match id.kind {
            Kind::Service => self.labels(self.selectors[usize::from(id.name == SERVICE_NAMES[SIDE])].0),
            Kind::ReplicaSet => self.labels(revision_named(&id.name)),
            _ => APP.clone(),
        }
    }

    /// Everything that a list would return.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys = vec![Key::Namespace, Key::Owner, Key::Route];
        keys.extend(self.has_node.then_some(Key::Node));
        keys.extend((0..REVISIONS).map(Key::ReplicaSet));
        keys.extend((0..self.pods.len()).map(Key::Pod));
        keys.extend(self.services().flat_map(|it| [Key::Service(it), Key::Bridge(it)]));
        keys.extend(self.services().filter(|_| self.router != Router::TimerOnly).map(Key::Binding));
        // Workers of a version that is yet to be released would be a reason to refuse the flip to it.
        let has_workers = self.neighbour == Neighbour::Workers && self.shape != Shape::Versioned;
        keys.extend((0..REVISIONS).filter(|_| has_workers).map(Key::Worker));
        keys.extend([Key::SecondIngress, Key::SecondBinding].into_iter().filter(|_| self.has_second_ingress()));
        keys
    }

    pub fn id(&self, key: Key) -> ObjectId {
        let (kind, name) = match key {
            Key::Namespace => (Kind::Namespace, self.namespace.clone()),
            Key::Node => return ObjectId::new(Kind::Node, "", Name::clone(&NODES[0])),
            Key::Owner if self.shape.is_deployment() => (Kind::Deployment, WEB),
            Key::Owner => (Kind::Rollout, WEB),
            Key::ReplicaSet(revision) => (Kind::ReplicaSet, REVISION_NAMES[revision].clone()),
            Key::Pod(pod) => (Kind::Pod, pod_name(pod)),
            Key::Service(service) => (Kind::Service, SERVICE_NAMES[service].clone()),
            Key::Route if self.router == Router::TimerOnly => (Kind::VirtualService, WEB),
            Key::Route => (Kind::Ingress, WEB),
            Key::Binding(service) => (Kind::Binding, SERVICE_NAMES[service].clone()),
            Key::Bridge(service) => (Kind::EndpointSlice, SERVICE_NAMES[service].clone()),
            Key::Worker(revision) => (Kind::Pod, pod_name(WORKERS + revision)),
            Key::SecondIngress => (Kind::Ingress, SECOND),
            Key::SecondBinding => (Kind::Binding, SECOND),
        };
        ObjectId { kind, namespace: self.namespace.clone(), name }
    }

    /// What `managedFields` would say, for the kinds where it matters.
    pub fn last_changed(&self, key: Key) -> Time {
        match key {
            Key::Service(service) => self.selectors[service].1,
            Key::Route => self.route.1,
            _ => LONG_AGO,
        }
    }

    pub fn object(&self, key: Key) -> Option<Object> {
        let name = self.id(key).name;
        let uid = self.uid(&name);
        Some(match key {
            Key::Namespace => Object::Namespace(NamespaceInfo::default()),
            Key::Owner => Object::Owner(Owner {
                workload: Workload { uid, replicas: self.replicas, ..Workload::default() },
                template_labels: self.template().map_or_else(|| APP.clone(), |revision| self.labels(revision)),
                strategy: self.strategy(),
            }),
            Key::ReplicaSet(revision) => Object::ReplicaSet(ReplicaSet {
                rollout_hash: (!self.shape.is_deployment()).then_some(name),
                workload: Workload {
                    uid,
                    generation: self.generations[revision],
                    unobserved_writes: (self.generations[revision] - self.observed[revision]) as u8,
                    replicas: self.wanted[revision],
                    ..Workload::default()
                },
                owner: Some(OwnerRef { kind: self.id(Key::Owner).kind, name: WEB, uid: self.uid(&WEB) }),
                revision: self.revisions[revision],
                held: self.holds[revision].0,
                hold: self.holds[revision].1,
            }),
            Key::Node if self.cordoned => Object::DrainingNode { instance: None },
            Key::Node => Object::Node { instance: None },
            Key::Pod(index) if self.pods[index].phase == Phase::Gone => return None,
            Key::Pod(index) => {
                let pod = &self.pods[index];
                let caught =
                    |(owner, record)| Caught { owner: Some(owner), record: Ok(record), deleting: !pod.is_alive() };
                Object::Pod(Pod {
                    uid: uid.as_str().into(),
                    name: name.as_str().into(),
                    labels: self.labels(pod.revision),
                    replica_set: pod.caught.is_none().then(|| REVISION_NAMES[pod.revision].clone().into()),
                    caught: pod.caught.clone().map(caught).map(Arc::new),
                    node: self
                        .has_node
                        .then(|| NODES[usize::from(!self.pods_on_first_node().contains(&index))].clone()),
                    ips: [Some(self.address(index)), None],
                    named_ports: PORTS.clone(),
                    ready: pod.phase == Phase::Ready,
                    containers_ready: pod.phase == Phase::Ready,
                    terminating: pod.phase == Phase::Deleted,
                    ..Pod::default()
                })
            }
            Key::Worker(revision) => Object::Pod(Pod {
                uid: uid.as_str().into(),
                name: name.as_str().into(),
                labels: self.labels(revision),
                ips: [Some(self.address(WORKERS + revision)), None],
                ready: true,
                containers_ready: true,
                ..Pod::default()
            }),
            Key::Service(service) => {
                let protocol = Name::new_inline("TCP");
                let ports = vec![ServicePort {
                    name: HTTP,
                    number: 80,
                    protocol,
                    app_protocol: None,
                    target: Port::Name(HTTP),
                }];
                let (revision, changed) = self.selectors[service];
                let (selector, edited) = (self.labels(revision), changed > LONG_AGO);
                Object::Service(Service {
                    uid,
                    selector,
                    ports,
                    edited,
                    ipv4: true,
                    version: changed.0 as u64,
                    ..Service::default()
                })
            }
            Key::Route => Object::Route(self.ingress(self.route.0)),
            Key::SecondIngress => Object::Route(self.route_to(SECOND, vec![(self.upstream(SIDE), 1)])),
            Key::Binding(service) if !self.bound[service] => return None,
            Key::Binding(_) | Key::SecondBinding => Object::Binding(Binding {
                group: self.groups[group_named(&name)].clone(),
                service: if name == SECOND { SERVICE_NAMES[SIDE].clone() } else { name },
                uid,
                port: None,
                ip_targets: Some(true),
                stack: Some(self.stack()),
                nlb: self.router == Router::Nlb,
                role: None,
            }),
            Key::Bridge(service) => match (self.bridges[service].as_ref()?.0.clone(), self.follows[service].clone()) {
                (slice, Some(follows)) => Object::FollowingBridge(slice, follows),
                (slice, None) => Object::Bridge(slice),
            },
        })
    }

    pub fn labels(&self, revision: usize) -> Labels {
        match self.shape {
            Shape::Rolling => APP.clone(),
            Shape::Versioned => VERSIONED[revision].clone(),
            _ => HASHED[revision].clone(),
        }
    }

    fn strategy(&self) -> Strategy {
        if self.shape.is_deployment() {
            return Strategy::Rolling { max_unavailable: Amount::Count(0), max_surge: Amount::Count(1) };
        }
        Strategy::Rollout(Box::new(Rollout {
            blue_green: self.shape == Shape::BlueGreen,
            aborted: self.aborted,
            stable_hash: Some(REVISION_NAMES[0].clone()),
            main_services: vec![SERVICE_NAMES[MAIN].clone()],
            side_services: vec![SERVICE_NAMES[SIDE].clone()],
            ..Rollout::default()
        }))
    }

    fn stack(&self) -> Stack {
        if self.has_second_ingress() {
            Stack::IngressGroup(self.namespace.clone())
        } else {
            Stack::Object(self.id(Key::Route))
        }
    }

    fn upstream(&self, service: usize) -> Upstream {
        Upstream::Service { service: self.id(Key::Service(service)), port: None, subset: None }
    }

    /// A route whose one rule is for the host of its own name.
    fn route_to(&self, name: Name, weights: Vec<(Upstream, u64)>) -> Route {
        let for_elb = self.router != Router::TimerOnly;
        Route {
            rules: vec![Rule {
                id: name.clone(),
                matcher: matcher(&name),
                destinations: Rule::split(weights),
                ..Rule::default()
            }],
            uid: self.uid(&name),
            stacks: for_elb.then(|| self.stack()).into_iter().collect(),
            for_elb,
            // Each write has a time of its own.
            version: (if name == SECOND { LONG_AGO } else { self.route.1 }).0 as u64,
            ..Route::default()
        }
    }

    /// The release's own route, which for a timer-only router is a VirtualService.
    pub fn ingress(&self, Weights { side, names }: Weights) -> Route {
        self.route_to(
            WEB,
            self.services().filter(|it| names[*it]).map(|it| (self.upstream(it), percent(it, side))).collect(),
        )
    }

    pub fn subject(&self, write: Write) -> ObjectId {
        self.id(match write {
            Write::Scale { revision, .. } => Key::ReplicaSet(revision),
            Write::Flip { service, .. } => Key::Service(service),
            Write::Weigh(_) | Write::NameSide | Write::DropMain => Key::Route,
        })
    }

    /// Absent for a scale-up, which the guard does not judge.
    pub fn change(&self, write: Write) -> Option<Change> {
        let judged = match write {
            Write::Scale { revision, to } if to >= self.wanted[revision] => return None,
            Write::Scale { revision, to } => policy::Write::Scale { from: self.wanted[revision], to },
            Write::Flip { service, revision } => {
                policy::Write::Selector { old: self.labels(self.selectors[service].0), new: self.labels(revision) }
            }
            Write::Weigh(_) | Write::NameSide | Write::DropMain => {
                let (old, new) = (self.ingress(self.route.0), self.ingress(self.route_after(write)));
                policy::Write::Route(Box::new(RouteEdit { old, new, ..RouteEdit::default() }))
            }
        };
        let id = self.subject(write);
        Some(Change::new(id.clone(), self.uid(&id.name), judged))
    }

    /// For the trace: `[v0-p0 v1-p2]`.
    pub fn list(&self, pods: &[usize]) -> String {
        let names: Vec<_> = pods.iter().map(|pod| format!("v{}-p{pod}", self.pods[*pod].revision)).collect();
        format!("[{}]", names.join(" "))
    }
}
