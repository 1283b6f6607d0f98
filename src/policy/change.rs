//! A write that awaits a verdict, and what a policy may ask for before it gives one.

use super::{CannotCatch, Verdict};
use crate::evidence::{Kind, Labels, Name, ObjectId, Port, Read, Route, Service, ServicePort, Settings, Subsets, Time};

#[derive(Clone, Debug)]
pub struct Change {
    pub object: ObjectId,
    pub uid: Name,
    pub write: Write,
    /// The object's keys as this write leaves them. A Scale does not show them.
    pub settings: Option<Settings>,
    /// Its keys before the write, if the review shows them.
    pub old_settings: Option<Settings>,
    /// A Service's ports as this write leaves them.
    pub ports: Vec<ServicePort>,
    pub user: Name,
    /// Nothing will be stored, so nothing is reserved or bridged.
    pub dry_run: bool,
    /// A client's dry run. It may be one of a set, and name objects that the others would create.
    pub preview: bool,
    /// It came through the mutating webhook, which asks only whether something is to be kept.
    pub mutating: bool,
    /// Since when the same write has been denied.
    pub denied_since: Option<Time>,
    /// The cache was checked a moment ago for the same denial.
    pub checked: bool,
    /// What has been done for it so far.
    pub met: Vec<Need>,
    /// Readings that were asked for and could not be had in time.
    pub unreadable: Vec<Read>,
    pub cannot_catch: Option<CannotCatch>,
}

impl Change {
    pub fn new(object: ObjectId, uid: Name, write: Write) -> Self {
        Self {
            object,
            uid,
            write,
            settings: None,
            old_settings: None,
            preview: false,
            ports: Vec::new(),
            checked: false,
            user: Name::default(),
            dry_run: false,
            mutating: false,
            denied_since: None,
            met: Vec::new(),
            unreadable: Vec::new(),
            cannot_catch: None,
        }
    }

    /// Whether it lowers an owner's replicas, but not to zero.
    pub(super) fn shrinks_an_owner(&self) -> bool {
        self.object.kind != Kind::ReplicaSet && matches!(self.write, Write::Scale { to: 1.., .. })
    }

    pub(super) fn can_be_denied(&self) -> bool {
        match self.write {
            Write::Template { .. } | Write::Unparsable(_) => false,
            Write::Scale { .. } => !self.shrinks_an_owner(),
            Write::Delete => self.object.kind == Kind::ReplicaSet,
            _ => !self.mutating,
        }
    }

    /// Whether it passes when the guard is blind, as it would if the guard were down.
    pub(super) fn fails_open(&self) -> bool {
        matches!(self.object.kind, Kind::Pod | Kind::StatefulSet) && !matches!(self.write, Write::Release)
    }

    pub(crate) fn is_of_a_pod(&self) -> bool {
        self.object.kind == Kind::Pod
    }

    pub(super) fn has_read(&self, wanted: &Read) -> bool {
        self.met.iter().any(|need| matches!(need, Need::Read { read, .. } if read == wanted))
    }
}

#[derive(Clone, Debug)]
pub enum Write {
    Scale {
        from: u32,
        to: u32,
    },
    Delete,
    Selector {
        old: Labels,
        new: Labels,
    },
    Route(Box<RouteEdit>),
    /// An edit to the labels of an owner's pod template.
    Template {
        old: Labels,
        new: Labels,
    },
    /// A write of a kind that the guard judges, in a shape that it cannot read.
    Malformed(Name),
    /// An edit to a Service's ports or type.
    Ports {
        old: Box<Service>,
        new: Box<Service>,
    },
    /// An edit to a DestinationRule.
    Subsets {
        old: Subsets,
        new: Subsets,
    },
    /// A TargetGroupBinding is pointed at another Service or port.
    Rebind {
        service: Name,
        port: Option<Port>,
    },
    /// It stores a field that the guard cannot interpret.
    Unparsable(Name),
    /// With what the review says of the pod.
    DeletePod {
        ready: bool,
        caught: bool,
    },
    Evict,
    /// The guard's own removal of a caught pod, before it is sent.
    Release,
}

#[derive(Clone, Debug, Default)]
pub struct RouteEdit {
    pub old: Route,
    pub new: Route,
    /// The labels and annotations that the write adds or changes.
    pub labels: Labels,
    pub annotations: Labels,
    /// The stored object has none of the marks that Flagger leaves on a route that it writes.
    pub never_flaggers: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// A reading whose request is sent no earlier than `since`.
    Read { read: Read, since: Time },
    /// The cache must be as new as the API server's copy of this object.
    Confirm(ObjectId),
    /// The same for this Service's bridge, whose slices the cache may not even know by name.
    ConfirmBridge(ObjectId),
    /// Record the decrease where every replica will see it.
    Reserve { replicas: u32 },
    /// Keep these pods, by name, in the Service's endpoints.
    Bridge { pods: Vec<Name> },
}

#[derive(Clone, Debug)]
pub enum Step {
    Done(Verdict),
    /// Meet the needs and judge again. If that cannot be done in time, answer `otherwise`.
    Ask {
        needs: Vec<Need>,
        otherwise: Verdict,
    },
}

impl Step {
    /// The answer if nothing more is done.
    pub fn into_verdict(self) -> Verdict {
        match self {
            Self::Done(verdict) | Self::Ask { otherwise: verdict, .. } => verdict,
        }
    }
}
