//! A target group: its bindings, and its latest readings.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Aspect, Binding, LiveRule, Name, ObjectId, Stamp, Targets, Time, Timing};

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub bindings: Vec<(ObjectId, Binding)>,
    pub balancer: Option<Name>,
    /// The latest reading of the rules that name it.
    pub rules: Option<(Stamp, Vec<LiveRule>)>,
    pub targets: Option<Targets>,
    /// Addresses that left the Service's endpoints, and when, and that no reading has shown leaving the group.
    /// Their deregistration may be in flight even if they are selected again.
    pub doomed: BTreeMap<IpAddr, Deregistration>,
    /// Why the latest attempt at each reading failed, if it did.
    pub rules_error: Option<Name>,
    pub health_error: Option<Name>,
    /// When a route last changed its share. No earlier reading of the rules is fresh.
    pub edited: Time,
    /// When its share last changed, declared or live.
    pub stirred: Time,
    pub disagreeing_since: Option<Time>,
    /// A route in the cluster names it, or once did.
    pub routed: bool,
    /// The controller created it while the guard was watching, so it has no unknown past.
    pub born_watched: bool,
    /// Routes that name its Service, but that its live rules show to be meant for another group.
    pub unrelated: Vec<ObjectId>,
    pub ended: Option<Ended>,
    /// For the rules and for the targets: when a reading was sent, and until when it counts as fresh all the same.
    pub kept: [Option<(Time, Time)>; 2],
    /// The reading of another process that its shares' history was last taken from.
    pub read_elsewhere: Option<Stamp>,
}

/// Why a target group can get no more traffic than is still settling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ended {
    /// Its last binding was deleted, and the controller has deregistered its targets. It is not read any more.
    Unbound,
    /// ELBv2 says that it does not exist.
    NotFound,
}

#[derive(Clone, Copy, Debug)]
pub struct Deregistration {
    pub at: Time,
    /// It was known to be registered when it left. Otherwise its registration may be in flight too, and no reading
    /// can tell which of the writes has landed.
    pub was_registered: bool,
    pub(super) arrival: Arrival,
}

/// What would show that no write is still to register an address that has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    Seen,
    /// Any reading that lists it.
    Listed,
    /// A reading that has it registered. It may be draining from an earlier time in the group.
    Registered,
}

impl Group {
    pub fn has_ip_targets(&self) -> bool {
        let stated = self.bindings.iter().find_map(|(_, binding)| binding.ip_targets);
        stated.unwrap_or_else(|| !self.targets.as_ref().is_some_and(|targets| targets.has_instances))
    }

    /// The load balancer controller did not create it.
    pub(crate) fn is_hand_made(&self) -> bool {
        self.bindings.iter().all(|(_, binding)| binding.stack.is_none())
    }

    /// Whether a live rule that no route declares is a leftover, and not the work of another tool.
    pub(crate) fn is_wholly_declared(&self) -> bool {
        self.routed && !self.is_hand_made()
    }

    pub fn stamp(&self, what: Aspect) -> Option<Stamp> {
        match what {
            Aspect::Rules => self.rules.as_ref().map(|(stamp, _)| *stamp),
            Aspect::Health => self.targets.as_ref().map(|targets| targets.stamp),
        }
    }

    pub fn error(&self, what: Aspect) -> Option<&Name> {
        match what {
            Aspect::Rules => self.rules_error.as_ref(),
            Aspect::Health => self.health_error.as_ref(),
        }
    }

    /// Whether the rules have been read at all since the route last changed.
    pub fn read_since_edit(&self) -> bool {
        self.stamp(Aspect::Rules).is_some_and(|stamp| stamp.sent >= self.edited)
    }

    /// The earliest that a fresh reading of the rules can have been sent.
    pub fn fresh_from(&self, now: Time) -> Time {
        self.edited.max(self.oldest_fresh(Aspect::Rules, now))
    }

    /// The same for either reading, by age alone.
    pub(crate) fn oldest_fresh(&self, what: Aspect, now: Time) -> Time {
        let kept = self.kept[what as usize].filter(|(_, until)| now < *until);
        kept.map_or(now, |(sent, _)| sent).min(now - Timing::FRESH)
    }

    pub(super) fn keep(&mut self, what: Aspect, until: Time) {
        self.kept[what as usize] = self.stamp(what).map(|stamp| (stamp.sent, until));
    }
}
