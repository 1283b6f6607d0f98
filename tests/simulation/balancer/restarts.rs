//! What a restart hides from the guard about the load balancer. docs/limits.md lists each, and a loss to one is excused.

use kube_belay::evidence::{Router, Time, Timing};

use super::{Balancer, State};
use crate::cluster::Cluster;
use crate::replica::Process;

impl Balancer {
    pub fn lose_sight_of_writes(&mut self) {
        self.groups.iter_mut().for_each(|group| group.out_of_sight = group.writing);
    }

    pub fn forget_deleted_bindings(&mut self, bound: [bool; 2]) {
        for (group, _) in self.groups.iter_mut().zip(bound).filter(|(_, bound)| !bound) {
            group.forgotten_until = group.used_until;
        }
    }

    /// Behind a timer-only router, a bridge that has gone leaves no trace but its flip, which counts only for the window.
    pub fn forget_removed_bridges(&mut self, cluster: &Cluster, by: Process, now: Time) {
        let is_traceless = |service: &usize| {
            cluster.router == Router::TimerOnly
                && cluster.bridges[*service].is_none()
                && cluster.selectors[*service].1 + Timing::default().stale_write_window <= now
        };
        let targets = cluster.services().filter(is_traceless).flat_map(|service| &self.groups[service].targets);
        let lingering = targets.filter(|it| matches!(it.state, State::Draining { .. }) && now < it.used_until);
        self.forgotten_pods.extend(lingering.map(|it| (by, it.pod, it.used_until)));
    }

    pub fn has_forgotten(&self, by: Process, pod: usize, now: Time) -> bool {
        self.forgotten_pods.iter().any(|(process, its, until)| (*process, *its) == (by, pod) && now < *until)
    }

    pub fn is_forgotten(&self, service: usize, now: Time) -> bool {
        now < self.groups[service].forgotten_until
    }

    /// Whether a stale write that a restart hid has registered pods after they had left the Service, and they are still targets.
    pub fn has_late_targets(&self, service: usize, now: Time) -> bool {
        let group = &self.groups[service];
        group.targets.iter().any(|it| group.late.contains(&it.pod) && it.is_target(now))
    }
}
