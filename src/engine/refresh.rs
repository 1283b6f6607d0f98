//! Which target groups are hot. One turns hot when a watch or a write touches it, is read less often the longer
//! nothing happens, and is left to the slow sweep once it has settled.

use std::time::Duration;

use super::context::{Context, NEVER};
use super::readings::{Priority, Purpose, Want};
use crate::evidence::{Aspect, Endpoints, Kind, Lag, ObjectId, Read, Share, Time};
use crate::policy::{Action, Reason, Verdict};

/// What has been restless for eight minutes is read once a minute.
const COOLING: u32 = 8;
/// The reading that a write needs at the end of its settle time is asked for this much sooner, so that it is not late.
const LEAD: Duration = Duration::from_secs(8);

/// Keeps reading whatever could clear a denial of this age. Returns when the next of those readings is due.
pub(super) fn watch_denial(verdict: &Verdict, poll: Want, age: Duration, cx: &mut Context<'_>) -> Time {
    let every = match verdict.action {
        Action::Hold => (age / 30).min(Duration::from_secs(5)),
        _ => age / COOLING,
    };
    cx.warm(&could_clear(verdict, cx), poll, every).min(read_ahead(verdict, poll, cx))
}

fn read_ahead(verdict: &Verdict, poll: Want, cx: &mut Context<'_>) -> Time {
    let Some((grounds, end)) = verdict.grounds.as_ref().zip(verdict.expected_end()) else { return NEVER };
    let what = match (verdict.reason, grounds.shares.lag) {
        (Reason::StillRegistered, _) => Aspect::Health,
        (Reason::TrafficLeaving, Some(Lag::Settling(_))) => Aspect::Rules,
        _ => return NEVER,
    };
    let backend = cx.evidence().backend(&grounds.backend).filter(|backend| backend.ended().is_none());
    match backend.and_then(|backend| backend.read(what)) {
        Some(_) if cx.now < end - LEAD => return end - LEAD,
        Some(read) => _ = cx.urge(&read, if poll.is_standby() { poll } else { Priority::Held.into() }, end - LEAD),
        None => {}
    }
    NEVER
}

/// The readings that could show a change that clears a denial.
pub(super) fn could_clear(verdict: &Verdict, cx: &Context<'_>) -> Vec<Read> {
    let Some(grounds) = &verdict.grounds else { return Vec::new() };
    let Some(backend) = cx.evidence().backend(&grounds.backend) else { return Vec::new() };
    let rules = match grounds.shares.lag {
        Some(Lag::Live | Lag::StaleWrite(_)) => true,
        Some(Lag::Unseen(until)) => cx.now >= until,
        Some(Lag::Settling(_)) => false,
        // Where no route declares the share, only a reading shows that it has changed.
        None => grounds.route.is_none() && grounds.shares.declared > Share::NONE,
    };
    let health = match verdict.reason {
        Reason::StillRegistered => verdict.expected_end().is_none(),
        Reason::TrafficLeaving => grounds.pods.registering > 0,
        Reason::EvidenceUnavailable | Reason::Strict => false,
        // Whatever else is denied waits for healthy targets.
        _ => true,
    };
    let reads_health = Endpoints::new(cx.evidence(), backend, None, cx.now).reads_health();
    let reads = [(Aspect::Rules, rules), (Aspect::Health, health && reads_health)];
    reads.into_iter().filter(|(_, wanted)| *wanted).filter_map(|(what, _)| backend.read(what)).collect()
}

/// The readings that no write, hold or bridge asks for.
#[derive(Default)]
pub(super) struct Refresh {
    warm_at: Time,
    sweep_at: Time,
}

impl Refresh {
    pub(super) fn due(&self) -> Time {
        self.warm_at.min(self.sweep_at)
    }

    pub(super) fn advance(&mut self, changed: bool, cx: &mut Context<'_>) {
        if changed || self.warm_at <= cx.now {
            self.warm_at = follow_edits(cx).min(follow_departures(cx));
        }
        if changed || self.sweep_at <= cx.now {
            self.sweep_at = cx.readings.sweep(cx.cache.evidence, cx.now);
        }
    }
}

fn follow_edits(cx: &mut Context<'_>) -> Time {
    let (now, loaded, mut next) = (cx.now, cx.cache.loaded_at.unwrap_or_default(), NEVER);
    for backend in cx.evidence().restless() {
        let Some(group) = &backend.group else { continue };
        // Being listed at start is no touch, or each start would read the whole account at full rate.
        let in_flux = || {
            let shares = backend.most(Duration::ZERO, now);
            shares.indicated > shares.declared
        };
        if group.stirred > loaded || in_flux() {
            let poll = Want::poll(Purpose::Edit, group.stirred);
            next = next.min(cx.warm(&backend.read(Aspect::Rules), poll, now.since(group.stirred) / COOLING));
        }
    }
    next
}

/// A settle time starts only at the reading that shows the old pods draining, so that is looked for.
fn follow_departures(cx: &mut Context<'_>) -> Time {
    let (evidence, now, mut next) = (cx.evidence(), cx.now, NEVER);
    for (name, namespace) in evidence.namespaces() {
        for (service, left) in namespace.services_left_since(now - evidence.timing().stale_write_window) {
            for backend in evidence.backends_of(&ObjectId::new(Kind::Service, name.clone(), service.clone())) {
                if Endpoints::new(evidence, backend, None, now).awaits_drain(left) {
                    let poll = Want::poll(Purpose::Edit, left);
                    next = next.min(cx.warm(&backend.read(Aspect::Health), poll, now.since(left) / COOLING));
                }
            }
        }
    }
    next
}
