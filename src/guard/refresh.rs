//! Which target groups are hot. One turns hot when a watch or a write touches it, is read less often the longer
//! nothing happens, and is left to the slow sweep once it has settled.

use std::time::Duration;

use super::{Guard, TICK};
use crate::clock::now;
use crate::elb::Source;
use crate::evidence::{Aspect, Evidence, Kind, Lag, ObjectId, Read, Roster, Share};
use crate::policy::{Action, Reason, Verdict};

/// What has been restless for eight minutes is read once a minute.
const COOLING: u32 = 8;

impl Guard {
    pub(super) fn warm<'a>(&self, reads: impl IntoIterator<Item = &'a Read>, every: Duration, evidence: &Evidence) {
        for read in reads {
            Source::of(read, evidence).into_iter().for_each(|source| self.reader.warm(read, &source, every));
        }
    }

    /// Keeps reading whatever could clear a denial.
    pub(super) fn watch_denial(&self, verdict: &Verdict, age: Duration, evidence: &Evidence) {
        let Some((grounds, backend)) =
            verdict.grounds.as_ref().and_then(|it| Some((it, evidence.backend(&it.backend)?)))
        else {
            return;
        };
        let rules = match grounds.shares.lag {
            Some(Lag::Live | Lag::StaleWrite(_)) => true,
            Some(Lag::Unseen(until)) => now() >= until,
            Some(Lag::Settling(_)) => false,
            // Where no route declares the share, only a reading shows that it has changed.
            None => grounds.route.is_none() && grounds.shares.declared > Share::NONE,
        };
        let health = match verdict.reason {
            Reason::StillRegistered => verdict.expected_end().is_none(),
            Reason::TrafficLeaving => grounds.pods.registering > 0,
            reason => !matches!(reason, Reason::EvidenceUnavailable | Reason::Strict),
        };
        let every = match verdict.action {
            Action::Hold => (age / 30).min(Duration::from_secs(5)),
            _ => age / COOLING,
        };
        let reads_health = Roster::new(evidence, backend, None, now()).reads_health();
        self.warm(&backend.read(Aspect::Rules).filter(|_| rules), every, evidence);
        self.warm(&backend.read(Aspect::Health).filter(|_| health && reads_health), every, evidence);
    }

    pub(super) async fn refresh(&self) {
        loop {
            self.refresh_once(&self.cache.evidence());
            tokio::time::sleep(TICK).await;
        }
    }

    fn refresh_once(&self, evidence: &Evidence) {
        let (now, loaded) = (now(), self.cache.loaded_at().unwrap_or_default());
        for backend in evidence.restless() {
            let Some(group) = &backend.group else { continue };
            // Being listed at start is no touch, or each start would read the whole account at full rate.
            let in_flux = || {
                let shares = backend.most(Duration::ZERO, now);
                shares.indicated > shares.declared
            };
            if group.stirred > loaded || in_flux() {
                self.warm(&backend.read(Aspect::Rules), now.since(group.stirred) / COOLING, evidence);
            }
        }
        // A settle time starts only at the reading that shows the old pods draining, so that is looked for.
        for (name, namespace) in evidence.namespaces() {
            for (service, left) in namespace.services_left_since(now - evidence.timing().stale_write_window) {
                for backend in evidence.backends_of(&ObjectId::new(Kind::Service, name.clone(), service.clone())) {
                    if Roster::new(evidence, backend, None, now).awaits_drain(left) {
                        self.warm(&backend.read(Aspect::Health), now.since(left) / COOLING, evidence);
                    }
                }
            }
        }
        self.follow_audit(evidence, now);
        self.follow_drains(evidence, now);
        self.reader.sweep(evidence);
    }
}
