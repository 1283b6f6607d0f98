//! Pods that have left a backend, and may still be getting its requests.

use super::{Endpoints, Member, Source};
use crate::evidence::group::Arrival;
use crate::evidence::reading::is_active;
use crate::evidence::{Departed, Departure, Pod, Time};

/// Why a pod that is no longer selected may still be getting traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linger {
    /// It has left, and the data plane may lag until this time.
    Until(Time),
    /// It has left the Service, and the target group has not been read since.
    Unread,
    Registered,
    Bridged,
}

impl<'a> Endpoints<'a> {
    pub(super) fn departures(&self) -> impl Iterator<Item = (&Source<'a>, &'a Departure)> {
        self.sources.iter().flat_map(|source| {
            source.namespace.departures(&source.id.name).iter().map(move |departure| (source, departure))
        })
    }

    fn departed(&self, source: &Source<'_>, who: &Departed, pod: &Pod) -> bool {
        match who {
            Departed::Selector(selector) => selector.selects(&pod.labels) && self.in_subset(pod),
            Departed::Bridged(uids) => uids.contains(&pod.uid) && self.in_subset(pod),
            Departed::Unknown => source.selector.nearly_selects(&pod.labels) && self.in_subset(pod),
            Departed::Subset(name, labels) => {
                self.subset.is_some_and(|(subset, _)| subset == name)
                    && labels.may_include(&pod.labels)
                    && source.selector.selects(&pod.labels)
            }
        }
    }

    fn departures_of(&self, member: Member<'_>) -> impl Iterator<Item = &'a Departure> {
        let of_pod = move |(source, departure): &(&Source<'a>, &Departure)| {
            source.id.namespace == *member.namespace && self.departed(source, &departure.who, member.pod)
        };
        self.departures().filter(of_pod).map(|(_, departure)| departure)
    }

    pub(super) fn was_seen_to_leave(&self, member: Member<'_>) -> bool {
        self.departures_of(member).any(|departure| departure.who != Departed::Unknown)
    }

    /// Each time within the settle time that the backend was pointed at other pods, and the pods that it had before.
    pub(crate) fn recent_flips(&self) -> impl Iterator<Item = (Time, Vec<Member<'a>>)> {
        self.departures().filter_map(|(source, departure)| {
            let at = match &departure.who {
                Departed::Selector(_) => departure.at,
                Departed::Subset(name, _) if self.subset.is_some_and(|(subset, _)| subset == name) => departure.at,
                Departed::Unknown => source.namespace.unseen_edits().find(|(id, _)| *id == source.id)?.1,
                Departed::Subset(..) | Departed::Bridged(_) => return None,
            };
            (self.now < at + self.settle).then(|| {
                let before =
                    source.namespace.pods_where(|_| true).filter(|pod| self.departed(source, &departure.who, pod));
                (at, before.map(|pod| Member { pod, namespace: &source.id.namespace }).collect())
            })
        })
    }

    /// The pods that left after `after`, and no later than `until`.
    pub(in crate::evidence) fn leavers(&self, after: Time, until: Time) -> Vec<&'a Pod> {
        let between = |at: Time| after < at && at <= until;
        let mut pods: Vec<_> = self.members().into_iter().map(|member| member.pod).collect();
        pods.retain(|pod| pod.terminating && between(pod.changed));
        for (source, departure) in self.departures().filter(|(_, departure)| between(departure.at)) {
            let unselected = source.namespace.pods_where(|labels| !source.selector.selects(labels));
            pods.extend(unselected.filter(|pod| self.departed(source, &departure.who, pod)));
        }
        pods
    }

    /// The pods that have left, and that could still serve.
    pub(in crate::evidence) fn former_pods(&self) -> Vec<&'a Pod> {
        let mut pods = self.leavers(Time(i64::MIN), Time(i64::MAX));
        pods.retain(|pod| !pod.terminating);
        pods
    }

    /// Whether pods that left at `left` have yet to be seen draining.
    pub fn awaits_drain(&self, left: Time) -> bool {
        let expected =
            self.backend.group.as_ref().is_some_and(|group| group.doomed.values().any(|it| it.was_registered));
        self.ip_targets && self.reads_health() && (expected || self.latest.is_none_or(|it| it.stamp.sent < left))
    }

    /// Absent for a pod that is selected, or that has drained.
    pub fn lingering(&self, member: Member<'_>) -> Option<Linger> {
        if self.selects(member) {
            return None;
        }
        if self.bridges(member) {
            // A bridge that follows a selector keeps its pods in the backend until they are replaced, one by one.
            let mut followed = self.sources_in(member.namespace).flat_map(|it| it.namespace.followed_by(&it.id.name));
            return (!followed.any(|it| it.selector.selects(&member.pod.labels))).then_some(Linger::Bridged);
        }
        let linger = self.draining(member.pod, self.left(member)).max(self.may_be_registered_late(member.pod));
        linger.filter(|_| !self.ip_targets || self.owns_target(member))
    }

    /// A pod can join and leave while the write that registers it is still in flight.
    fn may_be_registered_late(&self, pod: &Pod) -> Option<Linger> {
        let (doomed, window) = (&self.backend.group.as_ref()?.doomed, self.evidence.timing().stale_write_window);
        let unseen = pod.addresses().filter_map(|ip| doomed.get(&ip)).filter(|it| it.arrival != Arrival::Seen);
        let left = unseen.map(|it| it.at).max()?;
        let joined = self.departures().map(|(_, it)| it.at).filter(|at| *at < left).fold(pod.changed, Time::max);
        (left < joined + window)
            .then(|| if self.now < left + window { Linger::Until(left + window + self.settle) } else { Linger::Unread })
    }

    /// When a pod last left, as far as that is remembered.
    pub fn left(&self, member: Member<'_>) -> Option<Time> {
        self.departures_of(member).map(|departure| departure.at).max()
    }

    /// How far along a pod is that left the Service at `left`, or at a time that the guard did not see.
    pub fn draining(&self, pod: &Pod, left: Option<Time>) -> Option<Linger> {
        let settling = |from: Option<Time>| {
            from.map(|from| from + self.settle).filter(|until| self.now < *until).map(Linger::Until)
        };
        if !self.ip_targets {
            return settling(left);
        }
        let deregistered = self.latest.and_then(|targets| targets.left_at(pod.addresses()));
        if !self.reads_health() {
            return settling(left.max(deregistered));
        }
        if left.is_some_and(|left| self.latest.is_none_or(|targets| targets.stamp.sent < left)) {
            return Some(Linger::Unread);
        }
        if is_active(self.health(pod)) {
            return Some(Linger::Registered);
        }
        settling(deregistered)
    }
}
