//! Whether a pod that is being deleted may stop serving: the answer that its sidecar waits for.

use super::pods::{backends_near, setting_of};
use crate::evidence::{Aspect, Endpoints, Evidence, Linger, Member, ObjectId, Pod, Read, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Drain {
    /// Not yet. These readings will show when.
    Waiting(Vec<Read>),
    Released(Release),
}

/// From the least evidence to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// Some backend offers no view of single pods, so a settle time had to do.
    Timer,
    /// Every target group has shown it draining or absent for a settle time.
    Drained,
    /// No backend can send it traffic.
    Unguarded,
}

pub fn drain(id: &ObjectId, pod: &Pod, evidence: &Evidence, now: Time) -> Drain {
    let member = Member { pod, namespace: &id.namespace };
    let settle = setting_of(evidence, member, |keys| keys.settle);

    let (mut release, mut waiting, mut reads) = (Release::Unguarded, false, Vec::new());
    for backend in backends_near(evidence, &id.namespace, &[member], Vec::new()) {
        let endpoints = Endpoints::new(evidence, backend, settle, now);
        let shares = backend.most(endpoints.settle, now);
        if shares.possible.is_none() {
            continue;
        }
        let included = endpoints.includes(member);
        let linger = if included { endpoints.draining(pod, Some(pod.changed)) } else { endpoints.lingering(member) };
        if included || linger.is_some() {
            release = release.min(if endpoints.has_ip_targets() { Release::Drained } else { Release::Timer });
        }
        waiting |= linger.is_some();
        if linger.is_some_and(|linger| !matches!(linger, Linger::Until(_))) {
            reads.extend(backend.read(Aspect::Health));
        }
        if linger.is_some() && shares.indicated.is_none() {
            reads.extend(backend.read(Aspect::Rules));
        }
    }
    if waiting { Drain::Waiting(reads) } else { Drain::Released(release) }
}
