//! Says what was decided: in a metric, a log line and an Event, the last two without repeats.

use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

use tokio::sync::mpsc;

use super::hold_events::workloads_behind;
use super::{Decision, Guard, Recent};
use crate::clock::now;
use crate::cluster::events::{self, Event};
use crate::engine::{Answer, Report, unreadable};
use crate::evidence::{Fact, Kind, Mode, Name, ObjectId, Time, clip, excerpt};
use crate::policy::{Action, Change, Reason, Trouble, Verdict, brief};

/// Events that wait for the API server. Past this, they are dropped: the log has them too.
const BACKLOG: usize = 256;
const EVENT_MINUTES: u64 = 10;

/// With what tells it from other Events, on every replica alike.
pub(super) type KeyedEvent = (Event, u64);

pub(super) struct Reporter {
    queue: mpsc::Sender<KeyedEvent>,
    events: Recent,
    lines: Recent,
    complaints: Recent,
}

impl Reporter {
    pub(super) fn new() -> (Self, mpsc::Receiver<KeyedEvent>) {
        let (queue, events) = mpsc::channel(BACKLOG);
        let every = |minutes: u64| Recent::new(Duration::from_secs(minutes * 60));
        (Self { queue, events: every(EVENT_MINUTES), lines: every(1), complaints: every(10) }, events)
    }

    /// Logs a failure of the guard's own, once for each cause.
    pub(super) fn complain(&self, what: &'static str, cause: &dyn Display) {
        let cause = cause.to_string();
        if self.complaints.is_new((what, &cause)) {
            tracing::error!("{what}: {cause}");
        }
    }
}

impl Guard {
    pub(super) fn conclude(&self, Answer { change, verdict, repeat }: Answer, took: Duration) -> Decision {
        let (evidence, now, object) = (self.cache.evidence(), now(), &change.object);
        let plain = verdict.action == Action::Allow;
        let workload =
            (!plain || !verdict.notes.is_empty()).then(|| evidence.workload_of(object, &change.uid)).flatten();
        let message = match &workload {
            _ if plain => String::new(),
            Some((owner, _)) if change.is_of_a_pod() && owner != object => verdict.message_about(object, owner, now),
            _ => verdict.message(object, now),
        };
        let wants_conflict = workload.as_ref().is_some_and(|(id, _)| id.kind == Kind::Experiment);
        // A namespace that does not exist must not make a series.
        let namespace = if evidence.namespace_settings(&object.namespace).is_some() { &object.namespace } else { "" };
        drop(evidence);

        // Whatever the mutating webhook lets by unchanged is validated next, and counted then.
        if change.mutating && (plain || verdict.mode != Mode::Enforce) {
            return Decision { verdict, message, wants_conflict };
        }
        if !repeat {
            self.metrics.decided(namespace, object.kind, &verdict, took);
        }
        self.log(&change, &verdict, &message);
        if let Some((about, uid)) = workload.as_ref().filter(|_| !change.dry_run) {
            for note in &verdict.notes {
                self.event((about, uid), note, (Action::Warn, "bad-setting"), || format!("kube-belay: {note}"));
            }
            if !plain {
                self.tell_of_verdict(&change, &verdict, (about, uid), || message.clone());
            }
        }
        // A denial may be of any length, and a warning may not.
        let advice = self.advice(&verdict, &object.namespace);
        let message = if verdict.is_denial() { advice.after(message) } else { advice.after_cutting(message) };
        Decision { verdict, message, wants_conflict }
    }

    pub(super) fn report(&self, report: Report) {
        match report {
            Report::Released { object, since, held_for, went_through } => {
                let outcome = if went_through { "released" } else { "no longer asked for" };
                tracing::info!(%object, held_for = brief(held_for), "{outcome}");
                self.tell_of_release(&object, since, held_for, went_through);
            }
            Report::HoldEnded { object, mode, reason, lasted } => {
                self.metrics.hold_ended(mode, reason, lasted);
                if mode == Mode::Audit {
                    let (reason, seconds) = (reason.as_str(), lasted.as_secs_f64());
                    tracing::info!(%object, reason, mode = "audit", seconds, "the hold would have lasted {}", brief(lasted));
                }
            }
            Report::BridgeRemoved { service, stood_for } => {
                tracing::info!(object = %service, stood_for = brief(stood_for), "bridge removed");
            }
            Report::BridgeTrouble { service, trouble } => self.report_trouble(&service, &trouble),
            Report::PodReleased { pod, cause, kept_for } => {
                self.metrics.pod_released(cause, kept_for);
                tracing::info!(object = %pod, cause = cause.as_str(), kept_for = brief(kept_for), "caught pod released");
            }
            Report::UnreadableRecord { pod, why } => {
                let Some(about) = self.cache.evidence().workload_of(&pod, &Name::default()) else { return };
                let message = || format!("kube-belay: {}", unreadable(&pod, &why));
                if self.reporter.complaints.is_new((&pod, &why)) {
                    tracing::warn!(object = %pod, "{}", message());
                }
                self.event((&about.0, &about.1), &pod.name, (Action::Warn, "unreadable-record"), message);
            }
            Report::HistoryTrouble(cause) => {
                tracing::warn!("cannot use the route history, so a restart may lengthen a hold: {cause}");
            }
            Report::Failed { what, error } => self.reporter.complain(what, &error),
        }
    }

    /// On the Service, and on the workloads behind it.
    fn report_trouble(&self, service: &ObjectId, trouble: &Trouble) {
        let (reason, failing) = match trouble {
            Trouble::Waiting { unhealthy, .. } => ("bridge-waiting", *unhealthy > 0),
            Trouble::Ignored { .. } => ("bridge-ignored", true),
        };
        let evidence = self.cache.evidence();
        let Some(uid) = evidence.uid(service) else { return };
        for (about, uid) in workloads_behind(service, &evidence).into_iter().chain([(service.clone(), uid.clone())]) {
            let message = || self.link().after_cutting(trouble.message(service));
            self.event((&about, &uid), (&service.name, failing), (Action::Warn, reason), message);
        }
    }

    /// Logs a reading that failed, once for each cause.
    pub(super) fn note_unreadable(&self, fact: &Fact) {
        if let Fact::Unreadable { read, cause } = fact
            && self.reporter.complaints.is_new(cause)
        {
            tracing::error!(target_group = %clip(&read.group, 200), "cannot read ELBv2: {cause}");
        }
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
        about: (&ObjectId, &Name),
        key: impl Hash,
        what: (Action, &'static str),
        message: impl FnOnce() -> String,
    ) {
        self.event_since(Time::default(), about, key, what, message);
    }

    /// Replicas share one Event in each period, and the periods are counted from when the thing `began`. Returns
    /// whether it is new to this replica.
    pub(super) fn event_since(
        &self,
        began: Time,
        (about, uid): (&ObjectId, &Name),
        key: impl Hash,
        (action, reason): (Action, &'static str),
        message: impl FnOnce() -> String,
    ) -> bool {
        // A hold record rounds its time up.
        let key = (uid, key, action, reason, (began + Duration::from_micros(999_999)).secs());
        let is_new = self.reporter.events.is_new(&key);
        if is_new {
            let period = now().since(began).as_secs() / 60 / EVENT_MINUTES;
            let is_routine = matches!(action, Action::Allow | Action::Bridge | Action::Catch);
            let event = Event {
                about: about.clone(),
                uid: uid.clone(),
                version: self.cache.served(about.kind),
                warning: !is_routine || reason == Reason::EmptySelector.as_str(),
                action: action.as_str(),
                reason,
                message: message(),
                at: now(),
            };
            let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((key, period));
            drop(self.reporter.queue.try_send((event, key)));
        }
        is_new
    }

    pub(super) async fn send_events(&self, queue: &mut mpsc::Receiver<KeyedEvent>) {
        while let Some((event, key)) = queue.recv().await {
            if let Err(error) = events::create_once(&self.calls.api, &event, key).await {
                self.reporter.complain("cannot create an Event", &error);
            }
        }
    }
}
