//! Says what was decided: in a metric, a log line and an Event, the last two without repeats.

use std::fmt::Display;
use std::time::Duration;

use tokio::sync::mpsc;

use super::{Decision, Guard, Recent};
use crate::clock::now;
use crate::cluster::events::{self, Event};
use crate::evidence::{Evidence, Kind, Mode, Name, ObjectId, clip, excerpt};
use crate::policy::{Action, Change, Verdict};

/// Events that wait for the API server. Past this, they are dropped: the log has them too.
const BACKLOG: usize = 256;

pub(super) struct Reporter {
    queue: mpsc::Sender<Event>,
    events: Recent,
    lines: Recent,
    complaints: Recent,
}

impl Reporter {
    pub fn new() -> (Self, mpsc::Receiver<Event>) {
        let (queue, events) = mpsc::channel(BACKLOG);
        let every = |minutes: u64| Recent::new(Duration::from_secs(minutes * 60));
        (Self { queue, events: every(10), lines: every(1), complaints: every(10) }, events)
    }

    /// Logs a failure of the guard's own, once for each cause.
    pub fn complain(&self, what: &'static str, cause: &dyn Display) {
        let cause = cause.to_string();
        if self.complaints.is_new((what, &cause)) {
            tracing::error!("{what}: {cause}");
        }
    }
}

/// The object that people look at: a ReplicaSet's owner, or else the object itself. Absent if it is not stored.
pub(super) fn workload_of(id: &ObjectId, uid: &Name, evidence: &Evidence) -> Option<(ObjectId, Name)> {
    evidence.is_stored(id, uid).then_some(())?;
    let owner = evidence.replica_set(id).filter(|_| id.kind == Kind::ReplicaSet).and_then(|it| it.owner.as_ref());
    Some(
        owner
            .map_or_else(|| (id.clone(), uid.clone()), |owner| (id.beside(owner.kind, &owner.name), owner.uid.clone())),
    )
}

impl Guard {
    pub(super) fn conclude(&self, change: Change, verdict: Verdict, took: Duration) -> Decision {
        let (evidence, now, object) = (self.cache.evidence(), now(), &change.object);
        let plain = verdict.action == Action::Allow;
        let message = if plain { String::new() } else { verdict.message(object, now) };
        let workload =
            (!plain || !verdict.notes.is_empty()).then(|| workload_of(object, &change.uid, &evidence)).flatten();
        let wants_conflict = workload.as_ref().is_some_and(|(id, _)| id.kind == Kind::Experiment);
        // A namespace that does not exist must not make a series.
        let namespace = if evidence.namespace_settings(&object.namespace).is_some() { &object.namespace } else { "" };
        drop(evidence);

        // Whatever the mutating webhook lets by unchanged is validated next, and counted then.
        if change.mutating && (plain || verdict.mode != Mode::Enforce) {
            return Decision { verdict, message, wants_conflict };
        }
        self.metrics.decided(namespace, object.kind, &verdict, took);
        self.log(&change, &verdict, &message);
        if !change.dry_run {
            if let Some((about, uid)) = &workload {
                for note in &verdict.notes {
                    self.event((about, uid), note, (Action::Warn, "bad-setting"), || format!("kube-belay: {note}"));
                }
                if !plain {
                    let key = (&object.name, verdict.mode);
                    self.event((about, uid), key, (verdict.action, verdict.reason.as_str()), || message.clone());
                }
                if verdict.mode == Mode::Audit && verdict.action > Action::Warn {
                    self.audit.lock().record(about, &change, &verdict, &message, now);
                }
            }
            self.holds.record(change, workload.is_some().then_some(&verdict), now);
        }
        Decision { verdict, message, wants_conflict }
    }

    fn log(&self, change: &Change, verdict: &Verdict, message: &str) {
        macro_rules! line {
            ($level:ident) => {
                tracing::$level!(
                    namespace = excerpt(&change.object.namespace),
                    kind = change.object.kind.as_str(),
                    name = clip(&change.object.name, 253),
                    user = excerpt(&change.user),
                    verdict = verdict.action.as_str(),
                    reason = verdict.reason.as_str(),
                    mode = verdict.mode.as_str(),
                    dry_run = change.dry_run,
                    "{}",
                    if message.is_empty() { "allowed".into() } else { clip(message, 1024) }
                )
            };
        }
        let key = (&change.object, verdict.action, verdict.reason, verdict.mode, change.dry_run);
        if verdict.action != Action::Allow && self.reporter.lines.is_new(key) { line!(info) } else { line!(debug) }
    }

    /// Queues an Event, unless one with the same object, key, action and reason was queued lately.
    pub(super) fn event(
        &self,
        (about, uid): (&ObjectId, &Name),
        key: impl std::hash::Hash,
        (action, reason): (Action, &'static str),
        message: impl FnOnce() -> String,
    ) {
        if self.reporter.events.is_new((uid, key, action, reason)) {
            drop(self.reporter.queue.try_send(Event {
                about: about.clone(),
                uid: uid.clone(),
                version: self.cache.served(about.kind),
                warning: action != Action::Bridge,
                action: action.as_str(),
                reason,
                message: message(),
                at: now(),
            }));
        }
    }

    pub(super) async fn send_events(&self, mut queue: mpsc::Receiver<Event>) {
        while let Some(event) = queue.recv().await {
            if let Err(error) = events::create(&self.api, &event).await {
                self.reporter.complain("cannot create an Event", &error);
            }
        }
    }
}
