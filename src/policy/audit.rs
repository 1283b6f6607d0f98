//! How long a hold would have lasted. In audit mode the write goes through and its pods are gone, so the
//! write cannot be judged again: what it would have waited for is watched instead.

use super::{Reason, Verdict};
use crate::evidence::{Aspect, Endpoints, Evidence, Linger, Read, Time};

/// Absent once the wait is over. Until then, the readings that will show when it is.
pub fn still_waiting(verdict: &Verdict, since: Time, evidence: &Evidence, now: Time) -> Option<Vec<Read>> {
    let grounds = verdict.grounds.as_ref()?;
    let backend = evidence.backend(&grounds.backend)?;
    let endpoints = Endpoints::new(evidence, backend, Some(grounds.settle), now);
    let read_since = |what| backend.group.as_ref().is_none_or(|it| it.stamp(what).is_some_and(|it| it.sent >= since));
    let (waiting, what) = match (verdict.reason, grounds.pods.linger) {
        (Reason::TrafficLeaving, _) => {
            (backend.shares(endpoints.settle, now).any(|(_, shares)| shares.lag.is_some()), Aspect::Rules)
        }
        (Reason::StillRegistered, Some(Linger::Until(until))) => return (now < until).then(Vec::new),
        // The pods began to drain when the write removed them, at the latest.
        (Reason::StillRegistered, _) => return (now < since + endpoints.settle).then(Vec::new),
        (Reason::ReplacementsRegistering, _) => {
            let members = endpoints.members();
            let sound = members.iter().filter(|member| endpoints.is_sound(member.pod, endpoints.latest())).count();
            let registering = members.iter().any(|member| endpoints.is_registering(*member, endpoints.latest()));
            (registering && sound < grounds.pods.needed.max(1) as usize, Aspect::Health)
        }
        (Reason::EvidenceUnavailable, _) => (!read_since(Aspect::Rules), Aspect::Rules),
        _ => return None,
    };
    waiting.then(|| backend.read(what).into_iter().collect())
}
