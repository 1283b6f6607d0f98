//! What the cluster declares about where traffic goes, whichever router it is written for.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Name, ObjectId, Port, Settings, Share, Time, clip};

/// An Ingress, a VirtualService, an HTTPRoute or GRPCRoute, or the listeners of an NLB Service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    pub uid: Name,
    pub rules: Vec<Rule>,
    /// The load balancer stacks that it may be part of.
    pub stacks: Vec<Stack>,
    /// Whether it is evidently meant for ELBv2, and so may declare the share of a group that has no stack.
    pub for_elb: bool,
    /// Whether its spec has changed since it was created. Only timer-only routes say.
    pub edited: bool,
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    /// Stays the same while the rule matches the same requests.
    pub id: Name,
    /// The ALB action's or the Istio route's name.
    pub name: Option<Name>,
    pub matcher: Option<Matcher>,
    pub destinations: Vec<Destination>,
    pub stickiness: Duration,
    /// Why it does not parse. Its destinations are then a guess, and each may get everything.
    pub unparsable: Option<Name>,
}

/// The requests that an ALB rule takes, as far as is needed to tell its live twin from other rules.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matcher {
    pub host: Name,
    pub path: Name,
    /// It has conditions besides host and path.
    pub conditional: bool,
}

impl Matcher {
    pub fn new(host: &str, path: &str, conditional: bool) -> Self {
        Self { host: host.into(), path: path.trim_end_matches(['*', '/']).into(), conditional }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub to: Upstream,
    pub share: Share,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Upstream {
    /// The port is kept only where it tells target groups apart.
    Service { service: ObjectId, port: Option<Port>, subset: Option<Name> },
    /// A target group's ARN or name.
    Group(Name),
    /// A host outside the cluster, or a backend of a kind that the guard does not know.
    Elsewhere(Name),
}

impl Upstream {
    pub fn service(&self) -> Option<&ObjectId> {
        match self {
            Self::Service { service, .. } => Some(service),
            _ => None,
        }
    }
}

impl Rule {
    /// Turns weights into shares. A lone destination gets everything, and one named twice gets the sum.
    pub fn split(weights: Vec<(Upstream, u64)>) -> Vec<Destination> {
        let total = weights.iter().map(|(_, weight)| weight).fold(0u64, |sum, weight| sum.saturating_add(*weight));
        let mut merged: Vec<(Upstream, u64)> = Vec::with_capacity(weights.len());
        for (to, weight) in weights {
            match merged.iter_mut().find(|(other, _)| *other == to) {
                Some((_, sum)) => *sum = sum.saturating_add(weight),
                None => merged.push((to, weight)),
            }
        }
        merged.into_iter().map(|(to, weight)| Destination { to, share: Share::of(weight, total) }).collect()
    }

    /// A rule that does not parse, and so may send everything to each of the upstreams that it mentions.
    pub fn unparsable(cause: &str, mentioned: impl IntoIterator<Item = Upstream>) -> Self {
        let destinations = mentioned.into_iter().map(|to| Destination { to, share: Share::ALL }).collect();
        Self { destinations, unparsable: Some(clip(cause, 240).into()), ..Self::default() }
    }

    /// An id for a rule that is known only by what it matches.
    pub fn id_for(list: &str, matches: &impl fmt::Display) -> Name {
        match matches.to_string().as_str() {
            "null" | "[]" => list.into(),
            matches => format!("{list} {matches}").into(),
        }
    }

    /// Tells apart rules that match the same requests.
    pub fn numbered(mut rules: Vec<Self>) -> Vec<Self> {
        let mut seen = HashMap::new();
        for rule in rules.iter_mut().filter(|rule| !rule.id.is_empty()) {
            let nth = seen.entry(rule.id.clone()).and_modify(|nth| *nth += 1).or_insert(1);
            if *nth > 1 {
                rule.id = format!("{} #{nth}", rule.id).into();
            }
        }
        rules.shrink_to_fit();
        rules
    }

    pub fn share_of(&self, to: &Upstream) -> Share {
        self.destinations.iter().find(|destination| destination.to == *to).map_or(Share::NONE, |found| found.share)
    }
}

/// The load balancer controller's unit of work, which it labels its bindings with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stack {
    /// An Ingress on its own, or an NLB Service.
    Object(ObjectId),
    IngressGroup(Name),
    Gateway {
        namespace: Name,
        name: Name,
    },
}

/// A TargetGroupBinding.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub uid: Name,
    /// The target group's ARN. Where the binding has none, a stand-in that no reading succeeds for.
    pub group: Name,
    pub service: Name,
    pub port: Option<Port>,
    /// Absent until the controller fills it in.
    pub ip_targets: Option<bool>,
    pub stack: Option<Stack>,
    pub nlb: bool,
    pub role: Option<Role>,
}

/// An IAM role in the account that owns a target group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Role {
    pub arn: Name,
    pub external_id: Option<Name>,
}

/// The name in `arn:…:targetgroup/NAME/ID`. Anything else is returned whole.
pub fn group_name(arn: &str) -> &str {
    let mut parts = arn.split('/');
    parts.find(|part| part.ends_with(":targetgroup")).and_then(|_| parts.next()).unwrap_or(arn)
}

/// A route's recent revisions, oldest first. They are replayed for a backend that appears after them.
#[derive(Clone, Debug, Default)]
pub(super) struct RouteHistory {
    pub past: Vec<Past>,
    /// Absent once the route is deleted.
    pub current: Option<Arc<Route>>,
    /// When the guard last saw it change.
    pub seen: Time,
}

#[derive(Clone, Debug)]
pub(super) struct Past {
    /// Absent for the revisions that no watch saw.
    pub route: Option<Arc<Route>>,
    pub replaced: Time,
}

impl RouteHistory {
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.past.iter().filter_map(|past| past.route.as_deref()).chain(self.current.as_deref())
    }
}
