//! What the evidence is built from: objects seen in the cluster, and readings of ELBv2.

use std::fmt;
use std::sync::Arc;

use super::{
    Binding, Bridge, Budget, Canary, Follows, Grant, History, Kind, LiveRule, Name, NamespaceInfo, Owner, Pod, Read,
    ReplicaSet, Reservation, Route, Service, Stamp, Subsets, Target, TargetDescription, Time,
};

/// Names one object. A Namespace is filed under itself, and a Node under no namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    pub kind: Kind,
    pub namespace: Name,
    pub name: Name,
}

impl ObjectId {
    pub fn new(kind: Kind, namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    /// Another object in the same namespace.
    pub fn beside(&self, kind: Kind, name: &Name) -> Self {
        Self::new(kind, self.namespace.clone(), name.clone())
    }

    /// Stands for every object of a kind in a namespace, to confirm that the cache lacks none of them.
    pub(crate) fn every(kind: Kind, namespace: &Name) -> Self {
        Self::new(kind, namespace.clone(), "")
    }

    /// Stands for every pod that this Service or workload selects, to confirm that the cache lacks none of them. No
    /// pod can have such a name.
    pub(crate) fn its_pods(&self) -> Self {
        Self::new(Kind::Pod, self.namespace.clone(), format!("{}/{}", self.kind, self.name))
    }

    /// The Service or workload whose pods this stands for, if it does not name one object.
    pub fn pods_of(&self) -> Option<Self> {
        let (kind, name) = self.name.split_once('/').filter(|_| self.kind == Kind::Pod)?;
        Some(Self::new(Kind::watched().find(|it| it.as_str() == kind)?, self.namespace.clone(), name))
    }

    pub fn its_namespace(&self) -> Self {
        self.beside(Kind::Namespace, &self.namespace)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Namespace | Kind::Node => write!(f, "{} {}", self.kind, self.name),
            kind => write!(f, "{kind} {}/{}", self.namespace, self.name),
        }
    }
}

/// A Kubernetes object, cut down to what the rules use.
#[derive(Clone, Debug)]
pub enum Object {
    Namespace(NamespaceInfo),
    Pod(Pod),
    ReplicaSet(ReplicaSet),
    Owner(Owner),
    Canary(Canary),
    Service(Service),
    Bridge(Bridge),
    Route(Route),
    Subsets(Subsets),
    Binding(Binding),
    /// `instance` is absent for a node that is not an EC2 instance.
    Node {
        instance: Option<Name>,
    },
    Grant(Grant),
    Budget(Budget),
    FollowingBridge(Bridge, Follows),
    /// A node that is cordoned, or tainted for removal.
    DrainingNode {
        instance: Option<Name>,
    },
}

#[derive(Clone, Debug)]
pub enum Fact {
    /// An object was seen at `at`. If it came from a list, and so may have had revisions that were never
    /// seen, `missed` is the time of its last change.
    Stored {
        id: ObjectId,
        object: Object,
        at: Time,
        missed: Option<Time>,
    },
    Gone {
        id: ObjectId,
        at: Time,
    },
    /// Every rule that names a target group, from a complete walk of its load balancer.
    Rules {
        group: Name,
        balancer: Option<Name>,
        rules: Vec<LiveRule>,
        stamp: Stamp,
    },
    /// Every target of a group, by address and state alone.
    Health {
        group: Name,
        targets: Vec<Target>,
        stamp: Stamp,
    },
    /// Every target of a group, as ELBv2 describes it.
    Targets {
        group: Name,
        targets: Vec<TargetDescription>,
        stamp: Stamp,
    },
    /// ELBv2 says that there is no such target group. That is a reading of both its rules and its targets.
    GroupNotFound {
        group: Name,
        stamp: Stamp,
    },
    /// Whether the guard can list a kind, and so knows that the objects it lacks do not exist.
    Listed {
        kind: Kind,
        visible: bool,
        at: Time,
    },
    /// A reading failed. The last good one is kept, and goes stale.
    Unreadable {
        read: Read,
        cause: Name,
    },
    Reserved(Reservation),
    /// The latest such reading counts as fresh until then, because no fresher one can be had together with the rest.
    Kept {
        read: Read,
        until: Time,
    },
    /// What replicas have stored, to be taken as far as it fits: for one target group, or for all.
    History {
        stored: Arc<History>,
        group: Option<Name>,
        at: Time,
    },
    /// Time has passed, so history that can no longer matter may go.
    Tick(Time),
}
