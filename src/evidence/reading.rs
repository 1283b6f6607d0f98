//! What ELBv2 says: live rules and target health.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Matcher, Name, Share, Time};

/// One thing to ask ELBv2 about a target group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Read {
    pub group: Name,
    pub what: Aspect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Aspect {
    Rules,
    Health,
}

impl Aspect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rules => "rules",
            Self::Health => "health",
        }
    }
}

/// A reading shows a state from somewhere between these two times. Freshness counts from the first and
/// settling from the second, so that each errs on the safe side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub sent: Time,
    pub answered: Time,
}

/// One listener rule, seen from one of the groups that it names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LiveRule {
    /// The rule's ARN, or the listener's for a default action.
    pub id: Name,
    pub share: Share,
    /// How many groups it names.
    pub groups: usize,
    pub stickiness: Duration,
    pub matcher: Option<Matcher>,
    /// Its listener's port.
    pub listener: Option<u16>,
}

/// Ordered from least to most able to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Draining,
    /// ELB sends it nothing: no rule names its group, its zone is not enabled, or traffic is shifted away from it.
    Unused,
    Unhealthy,
    Initial,
    /// Health checks are off.
    Unchecked,
    Healthy,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// Absent for an instance.
    pub ip: Option<IpAddr>,
    pub health: Health,
}

/// One target of a DescribeTargetHealth answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TargetDescription {
    pub target: Target,
    pub port: Option<u16>,
    /// The EC2 instance, where that is what is registered.
    pub instance: Option<Name>,
    /// It drains because it failed its checks, and not because it was deregistered.
    pub failing: bool,
}

impl From<Target> for TargetDescription {
    fn from(target: Target) -> Self {
        Self { target, port: None, instance: None, failing: false }
    }
}

/// An IP target.
#[derive(Clone, Copy, Debug)]
pub(super) struct IpTarget {
    ip: IpAddr,
    pub port: Option<u16>,
    pub health: Health,
    pub failing: bool,
}

/// The latest reading of a group's targets, and which ones have left it lately.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    pub stamp: Stamp,
    pub healthy: u32,
    pub has_instances: bool,
    /// ELB would use none of them, so no choice among them can make things worse.
    pub(super) none_in_use: bool,
    /// Sorted by address, and then with the best state first.
    states: Vec<IpTarget>,
    /// Sorted likewise. They are many, and are kept only where a node's health speaks for its pods.
    instances: Vec<(Name, Health)>,
    /// When each address was first read as draining or absent.
    left: HashMap<IpAddr, Time>,
}

impl Targets {
    /// `leavers` are addresses that may have been registered since the previous reading without its knowing.
    pub(super) fn update(
        &mut self,
        targets: &[TargetDescription],
        stamp: Stamp,
        leavers: impl IntoIterator<Item = IpAddr>,
    ) {
        let by_address = |it: &TargetDescription| {
            Some(IpTarget { ip: it.target.ip?, port: it.port, health: it.target.health, failing: it.failing })
        };
        let mut states: Vec<_> = targets.iter().filter_map(by_address).collect();
        states.sort_by_key(|target| (target.ip, Reverse(target.health)));
        let before = std::mem::replace(&mut self.states, states);

        let was_draining = |ip: &IpAddr| find(&before, *ip) == Some(Health::Draining);
        let was_active = before.iter().filter(|it| it.health != Health::Draining).map(|it| it.ip);
        let began_draining =
            self.states.iter().filter(|it| it.health == Health::Draining && !was_draining(&it.ip)).map(|it| it.ip);
        for ip in was_active.chain(began_draining).chain(leavers.into_iter().filter(|ip| !was_draining(ip))) {
            if !is_active(find(&self.states, ip)) {
                self.left.insert(ip, stamp.answered);
            }
        }
        self.left.retain(|ip, _| !is_active(find(&self.states, *ip)));

        self.stamp = stamp;
        let states = || targets.iter().map(|it| it.target.health);
        self.healthy = states().filter(|health| *health == Health::Healthy).count() as u32;
        self.none_in_use = states().all(|health| health <= Health::Unused);
        self.has_instances = targets.iter().any(|it| it.target.ip.is_none());
        self.instances = Vec::new();
    }

    /// An address may have come and gone unseen, up to this reading.
    pub(super) fn may_have_left(&mut self, ip: IpAddr) {
        self.left.insert(ip, self.stamp.answered);
    }

    /// An address that is read as gone is known to have been so since earlier.
    pub(super) fn left_by(&mut self, ip: IpAddr, by: Time) {
        self.left.entry(ip).and_modify(|at| *at = by.min(*at));
    }

    pub(super) fn keep_instances(&mut self, targets: &[TargetDescription]) {
        self.instances = targets.iter().filter_map(|it| Some((it.instance.clone()?, it.target.health))).collect();
        self.instances.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
    }

    pub(super) fn instance(&self, id: &Name) -> Option<Health> {
        let first = self.instances.get(self.instances.partition_point(|(other, _)| other < id));
        first.filter(|(other, _)| other == id).map(|(_, health)| *health)
    }

    /// The targets at these addresses, on whichever port.
    pub(super) fn at(&self, addresses: impl Iterator<Item = IpAddr>) -> impl Iterator<Item = &IpTarget> {
        addresses.flat_map(|ip| at(&self.states, ip))
    }

    pub(super) fn forget(&mut self, before: Time) {
        self.left.retain(|_, at| *at > before);
        self.left.shrink_to_fit();
    }

    pub fn health(&self, addresses: impl Iterator<Item = IpAddr>) -> Option<Health> {
        addresses.filter_map(|ip| find(&self.states, ip)).max()
    }

    pub fn left_at(&self, addresses: impl Iterator<Item = IpAddr>) -> Option<Time> {
        addresses.filter_map(|ip| self.left.get(&ip).copied()).max()
    }

    pub(super) fn is_recent(&self, ip: IpAddr) -> bool {
        is_active(find(&self.states, ip)) || self.left.contains_key(&ip)
    }

    /// Addresses that are registered and not draining, or that left lately.
    pub(super) fn recent(&self) -> impl Iterator<Item = IpAddr> {
        let active = self.states.iter().filter(|it| it.health != Health::Draining).map(|it| it.ip);
        active.chain(self.left.keys().copied())
    }
}

/// Registered and not draining.
pub(super) fn is_active(health: Option<Health>) -> bool {
    health.is_some_and(|health| health != Health::Draining)
}

fn at(states: &[IpTarget], ip: IpAddr) -> impl Iterator<Item = &IpTarget> {
    states[states.partition_point(|target| target.ip < ip)..].iter().take_while(move |target| target.ip == ip)
}

/// The best state of an address.
fn find(states: &[IpTarget], ip: IpAddr) -> Option<Health> {
    at(states, ip).next().map(|target| target.health)
}
