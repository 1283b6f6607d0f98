//! Which load balancer each target group is on, and what a walk of it costs.

use std::collections::BTreeSet;

use super::HashMap;
use crate::evidence::{Aspect, Name, Read};

/// The listeners, and the rules of one for HTTP and one for HTTPS.
const USUAL_WALK: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Task {
    /// Find the group's load balancer.
    Locate,
    /// Read every rule of a load balancer, which serves all its groups at once.
    Walk(Name),
    Health,
}

struct Location {
    balancer: Name,
    /// ELBv2 has just said so, so a walk that does not find the group means that no rule names it.
    vouched: bool,
}

#[derive(Default)]
pub(super) struct Locations {
    groups: HashMap<Name, Location>,
    /// How many calls each load balancer's last walk took.
    costs: HashMap<Name, u32>,
}

impl Locations {
    /// What a reading takes next, and how many calls that is likely to be.
    pub(super) fn task(&self, read: &Read) -> (Task, u32) {
        match (read.what, self.groups.get(&read.group)) {
            (Aspect::Health, _) => (Task::Health, 1),
            (Aspect::Rules, None) => (Task::Locate, 1),
            (Aspect::Rules, Some(Location { balancer, .. })) => {
                (Task::Walk(balancer.clone()), self.costs.get(balancer).copied().unwrap_or(USUAL_WALK))
            }
        }
    }

    pub(super) fn located(&mut self, group: Name, balancer: Name) {
        self.groups.insert(group, Location { balancer, vouched: true });
    }

    pub(super) fn walked(&mut self, balancer: &Name, named: &BTreeSet<Name>, calls: u32) {
        self.costs.insert(balancer.clone(), calls);
        for group in named {
            self.groups.insert(group.clone(), Location { balancer: balancer.clone(), vouched: false });
        }
    }

    /// A walk has not found a group. Returns false if it may have moved, which only ELBv2 can say.
    pub(super) fn is_unnamed(&mut self, group: &Name) -> bool {
        self.groups.remove(group).is_some_and(|location| location.vouched)
    }

    /// A load balancer that is gone says nothing about where its groups are.
    pub(super) fn lost(&mut self, balancer: &Name) {
        self.groups.retain(|_, location| location.balancer != *balancer);
    }

    pub(super) fn retain(&mut self, bound: impl Fn(&Name) -> bool) {
        self.groups.retain(|group, _| bound(group));
        let balancers: BTreeSet<_> = self.groups.values().map(|location| &location.balancer).collect();
        self.costs.retain(|balancer, _| balancers.contains(balancer));
    }
}
