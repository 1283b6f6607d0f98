//! Services, the bridges that the guard puts on them, and Istio's subsets of them.

use std::net::IpAddr;

use super::{Labels, Name, ObjectId, PodUid, Route, Settings, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub uid: Name,
    /// Empty where Kubernetes picks no pods for it: selectorless and ExternalName Services.
    pub selector: Labels,
    pub ports: Vec<ServicePort>,
    pub ipv4: bool,
    pub ipv6: bool,
    pub deleting: bool,
    /// Whether it has changed since it was created, as far as can be told.
    pub edited: bool,
    pub settings: Settings,
    /// The listeners of its NLB, if it has one.
    pub route: Option<Box<Route>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Number(u16),
    Name(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServicePort {
    pub name: Name,
    pub number: u16,
    pub protocol: Name,
    pub app_protocol: Option<Name>,
    pub target: Port,
}

impl Service {
    /// Whether two spellings, such as `80` and `http`, are one port.
    pub fn same_port(&self, a: &Port, b: &Port) -> bool {
        let names = |port: &ServicePort, spelling: &Port| match spelling {
            Port::Number(number) => port.number == *number,
            Port::Name(name) => port.name == *name,
        };
        self.ports.iter().any(|port| names(port, a) && names(port, b))
    }
}

/// One of the guard's EndpointSlices.
#[derive(Clone, Debug)]
pub struct Bridge {
    pub service: Name,
    pub uid: Name,
    pub version: Name,
    pub created: Time,
    /// When the latest flip that rests on it was admitted, and to which selector.
    pub flipped: Time,
    pub selector: Labels,
    pub pods: Vec<BridgedPod>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BridgedPod {
    pub name: Name,
    pub uid: PodUid,
    pub ip: IpAddr,
    pub ready: bool,
}

/// A DestinationRule.
#[derive(Clone, Debug)]
pub struct Subsets {
    pub service: ObjectId,
    pub subsets: Vec<(Name, Labels)>,
}

/// Pods that left a Service or one of its subsets, and when.
#[derive(Clone, Debug)]
pub struct Departure {
    pub who: Departed,
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Departed {
    /// Those that a former selector picked.
    Selector(Labels),
    /// Those that a subset's former labels picked. Unknown labels are empty, and pick the whole Service.
    Subset(Name, Labels),
    /// Those that a bridge listed, by UID.
    Bridged(Vec<PodUid>),
    /// The selector may have changed while no watch was running.
    Unknown,
}
