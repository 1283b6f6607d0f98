//! What the API server holds: an owner, three revisions, one or two Services and a route. `objects` turns these
//! into what the guard is shown.

use std::fmt;
use std::ops::Range;

use kube_belay::evidence::{Bridge, CatchRecord, Follows, HoldRecord, Name, OwnerRef, Router, Time};

use crate::app::{App, Excuse};
use crate::clock::{START, note};
use crate::objects::Key;

pub const SERVICES: [&str; 2] = ["main", "side"];
pub const MAIN: usize = 0;
pub const SIDE: usize = 1;
/// One target group for each Service, and that of the second Ingress.
pub const GROUPS: [&str; 3] = ["main", "side", "second"];
pub const SECOND_GROUP: usize = 2;
pub const REVISIONS: usize = 3;
pub const LONG_AGO: Time = Time::from_secs(START.secs() - 86_400);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// A Rollout with two Services, between which the route splits traffic.
    Split,
    /// The same, but the route names `side` only once it is needed, and drops `main` once it is not.
    Sparse,
    /// A Rollout with one routed Service.
    BlueGreen,
    /// A Deployment, whose Service selects every revision.
    Rolling,
    /// A Deployment, whose Service has the version in its selector.
    Versioned,
}

impl Shape {
    pub fn is_deployment(self) -> bool {
        matches!(self, Self::Rolling | Self::Versioned)
    }
}

/// Something beside the release that a kinder cluster would not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neighbour {
    None,
    /// For each revision, a Ready pod with the same labels that lacks the Services' named port.
    Workers,
    /// A second Ingress in the same group gives `side` a host of its own, and so a second target group.
    SecondIngress,
}

/// One revision of the route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Weights {
    /// The percentage for `side`.
    pub side: u64,
    /// Which Services it names.
    pub names: [bool; 2],
}

impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [main, side] = [(MAIN, 100 - self.side), (SIDE, self.side)]
            .map(|(it, weight)| if self.names[it] { weight.to_string() } else { "-".into() });
        write!(f, "{main}/{side}")
    }
}

#[derive(Clone, Copy)]
pub enum Write {
    Scale {
        revision: usize,
        to: u32,
    },
    Flip {
        service: usize,
        revision: usize,
    },
    /// The percentage for `side`.
    Weigh(u64),
    /// Adds `side` to the rule, at weight 0.
    NameSide,
    /// Takes `main` out of the rule, which leaves `side` everything.
    DropMain,
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scale { revision, to } => write!(f, "scale v{revision} to {to}"),
            Self::Flip { service, revision } => write!(f, "point {} at v{revision}", SERVICES[*service]),
            Self::Weigh(side) => write!(f, "declare {}/{side}", 100 - side),
            Self::NameSide => write!(f, "name side at 0"),
            Self::DropMain => write!(f, "drop main from the rule"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Ready,
    /// It serves nothing from the moment that it is deleted.
    Deleted,
    Gone,
}

#[derive(Clone)]
pub struct Pod {
    pub revision: usize,
    pub phase: Phase,
    /// Its new controller and its record.
    pub caught: Option<(OwnerRef, CatchRecord)>,
    /// Someone has sent its DELETE or its eviction.
    pub unwanted: bool,
}

impl Pod {
    pub fn new(revision: usize, phase: Phase) -> Self {
        Self { revision, phase, caught: None, unwanted: false }
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Ready)
    }
}

pub struct Cluster {
    /// Which of the history's workloads it is. The names that must differ between them are made from that.
    pub index: usize,
    pub namespace: Name,
    pub balancer: Name,
    pub groups: [Name; 3],
    pub shape: Shape,
    pub router: Router,
    /// The owner's.
    pub replicas: u32,
    pub aborted: bool,
    /// The number that its owner has given each ReplicaSet.
    pub revisions: [u64; REVISIONS],
    pub wanted: [u32; REVISIONS],
    /// When each ReplicaSet was last scaled up.
    pub grew: [Time; REVISIONS],
    pub generations: [i64; REVISIONS],
    /// The generation that the ReplicaSet controller's latest finished pass began with.
    pub observed: [i64; REVISIONS],
    /// Each ReplicaSet's resource version, its held label and its hold record.
    pub versions: [u64; REVISIONS],
    pub holds: [(bool, Option<HoldRecord>); REVISIONS],
    pub pods: Vec<Pod>,
    /// The revision that each Service selects, and when that last changed.
    pub selectors: [(usize, Time); 2],
    /// The route, and when it last changed.
    pub route: (Weights, Time),
    /// Which Services have a TargetGroupBinding, if the router needs one.
    pub bound: [bool; 2],
    pub neighbour: Neighbour,
    /// Each Service's bridge, and the pods that it lists.
    pub bridges: [Option<(Bridge, Vec<usize>)>; 2],
    pub follows: [Option<Follows>; 2],
    /// Whether the guard is shown the node of the first pods. Later pods run on another.
    pub has_node: bool,
    pub cordoned: bool,
    /// Someone waits for that node to be empty.
    pub awaits_drain: bool,
    /// When a pod last went unjudged.
    pub unjudged_at: Time,
    /// When a pod last went whose ReplicaSet had grown again since its verdict.
    pub overtaken_at: Time,
    /// For each Service, the latest flip or weight move that was stored with an excuse.
    pub excused_changes: [Option<(Time, Excuse)>; 2],
}

impl Cluster {
    pub fn new(index: usize, shape: Shape, router: Router, replicas: u32, neighbour: Neighbour) -> Self {
        let names = [true, shape == Shape::Split];
        Self {
            index,
            namespace: format!("shop-{index}").into(),
            balancer: format!("loadbalancer/{}/{index}", if router == Router::Nlb { "net" } else { "app" }).into(),
            groups: GROUPS.map(|group| format!("{group}-{index}").into()),
            shape,
            router,
            replicas,
            aborted: false,
            revisions: [0, 1, 2],
            wanted: [replicas, 0, 0],
            grew: [LONG_AGO; REVISIONS],
            observed: [1; REVISIONS],
            generations: [1; REVISIONS],
            versions: [1; REVISIONS],
            holds: [(false, None); REVISIONS],
            pods: vec![Pod::new(0, Phase::Ready); replicas as usize],
            selectors: [(0, LONG_AGO); 2],
            route: (Weights { side: 0, names }, LONG_AGO),
            bound: names,
            neighbour,
            bridges: [None, None],
            follows: [None, None],
            has_node: false,
            cordoned: false,
            awaits_drain: false,
            unjudged_at: LONG_AGO,
            overtaken_at: LONG_AGO,
            excused_changes: [None; 2],
        }
    }

    pub fn services(&self) -> Range<usize> {
        0..if matches!(self.shape, Shape::Split | Shape::Sparse) { 2 } else { 1 }
    }

    pub fn has_second_ingress(&self) -> bool {
        self.neighbour == Neighbour::SecondIngress && self.shape == Shape::Split && self.router == Router::Alb
    }

    /// The route as a write would leave it.
    pub fn route_after(&self, write: Write) -> Weights {
        match write {
            Write::Scale { .. } | Write::Flip { .. } => self.route.0,
            Write::Weigh(side) => Weights { side, ..self.route.0 },
            Write::NameSide => Weights { side: 0, names: [true, true] },
            Write::DropMain => Weights { side: 100, names: [false, true] },
        }
    }

    pub fn selects(&self, service: usize, revision: usize) -> bool {
        self.shape == Shape::Rolling || self.selectors[service].0 == revision
    }

    /// The Ready pods in all of a Service's EndpointSlices.
    pub fn endpoints(&self, service: usize) -> impl Iterator<Item = usize> {
        let bridged = self.bridges[service].as_ref().map_or(&[][..], |(_, pods)| pods);
        (0..self.pods.len()).filter(move |index| {
            let pod = &self.pods[*index];
            pod.phase == Phase::Ready && (self.selects(service, pod.revision) || bridged.contains(index))
        })
    }

    pub fn pods_of(&self, revision: usize, phase: Phase) -> impl Iterator<Item = usize> {
        (0..self.pods.len()).filter(move |it| self.pods[*it].revision == revision && self.pods[*it].phase == phase)
    }

    /// The pods that a ReplicaSet counts, with those first that it would keep longest.
    pub fn active(&self, revision: usize) -> impl Iterator<Item = usize> {
        let by_worth = self.pods_of(revision, Phase::Ready).chain(self.pods_of(revision, Phase::Starting));
        by_worth.filter(|pod| self.pods[*pod].caught.is_none())
    }

    /// As the ReplicaSet controller does, it removes unready pods first and then the newest.
    pub fn surplus(&self, revision: usize) -> Vec<usize> {
        self.active(revision).skip(self.wanted[revision] as usize).collect()
    }

    /// Whether a ReplicaSet has all the pods that it wants, and they are Ready.
    pub fn is_available(&self, revision: usize) -> bool {
        self.active(revision).filter(|pod| self.pods[*pod].phase == Phase::Ready).count()
            >= self.wanted[revision] as usize
    }

    pub fn caught(&self) -> impl Iterator<Item = usize> {
        (0..self.pods.len()).filter(|pod| self.pods[*pod].is_alive() && self.pods[*pod].caught.is_some())
    }

    pub fn pods_on_first_node(&self) -> Range<usize> {
        0..self.replicas as usize
    }

    /// The revision whose labels the owner's template has, where they show the version.
    pub fn template(&self) -> Option<usize> {
        self.wanted.iter().rposition(|wanted| *wanted > 0).filter(|_| self.shape == Shape::Versioned)
    }

    /// Only a ReplicaSet is written by anyone but its own controller.
    pub fn version_of(&self, write: Write) -> u64 {
        if let Write::Scale { revision, .. } = write { self.versions[revision] } else { 0 }
    }

    pub fn hold_on(&self, write: Write) -> Option<(bool, Option<HoldRecord>)> {
        if let Write::Scale { revision, .. } = write { Some(self.holds[revision]) } else { None }
    }

    /// Whether something of the guard's is still there.
    pub fn has(&self, write: Write) -> bool {
        match write {
            Write::Scale { revision, to } => self.wanted[revision] == to,
            Write::Flip { service, revision } => self.selectors[service].0 == revision,
            Write::Weigh(_) | Write::NameSide | Write::DropMain => self.route.0 == self.route_after(write),
        }
    }
}

impl App<'_> {
    pub fn store(&mut self, write: Write) {
        self.clock.advance(self.clock.now);
        match write {
            Write::Scale { revision, to } => self.resize(revision, to),
            Write::Flip { service, revision } => {
                self.cluster.selectors[service] = (revision, self.clock.now);
                self.publish([Key::Service(service)]);
            }
            Write::Weigh(_) | Write::NameSide | Write::DropMain => {
                self.cluster.route = (self.cluster.route_after(write), self.clock.now);
                self.publish([Key::Route]);
                self.reconcile_rules();
            }
        }
        self.reconcile_targets();
    }

    pub fn abort(&mut self) {
        note!(self, "the Rollout is aborted");
        self.cluster.aborted = true;
        self.publish([Key::Owner]);
    }
}
