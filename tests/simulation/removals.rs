//! A pod's DELETE or eviction, on its way through the pod webhooks. They fail open.

use std::collections::BTreeMap;
use std::time::Duration;

use kube_belay::engine::ReviewId;
use kube_belay::evidence::{Name, Time};
use kube_belay::policy::{self, Action, Change, Verdict};

use crate::app::{App, Excuse};
use crate::choices::Site;
use crate::clock::{millis, note, secs};
use crate::cluster::{Phase, Write};
use crate::objects::Key;
use crate::replica::Process;
use crate::replica_sets::Admission;
use crate::rules::{Rules, WEBHOOK_TIMEOUT};
use crate::world::{Event, Failure, Outcome, World};

/// No controller's review has an id this high.
const FIRST_REVIEW: u64 = 1 << 63;
/// As `kubectl drain` does.
const DRAIN_RETRY: Duration = secs(5);
const REPLICA_SET_CONTROLLER: Name = Name::new_static("system:serviceaccount:kube-system:replicaset-controller");

#[derive(Clone, Copy)]
pub struct Removal {
    pub workload: usize,
    pub pod: usize,
    pub caller: Caller,
    /// How often its caller has been turned away.
    pub tries: u32,
    /// When the review began that lets the pod go: its own, or failing that its scale-down's.
    judged: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    ReplicaSet {
        repeat: bool,
    },
    /// It evicts. One that `returns` asks again after an error.
    Drain {
        returns: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Done,
    /// 404.
    NotFound,
    /// 429 or 500.
    TryAgain,
}

#[derive(Clone, Copy)]
pub enum RemovalEvent {
    Arrives(Removal),
    TimesOut(ReviewId),
    IsStored(Removal, Option<Excuse>),
    IsDenied(Removal, Reply),
}

#[derive(Default)]
pub struct Removals {
    in_review: BTreeMap<ReviewId, (Removal, Process)>,
    sent: u64,
}

impl Removals {
    pub fn has(&self, review: ReviewId) -> bool {
        self.in_review.contains_key(&review)
    }
}

impl App<'_> {
    pub fn ask_to_remove(&mut self, pod: usize, caller: Caller, tries: u32) {
        let pace = if tries > 0 && matches!(caller, Caller::Drain { .. }) { DRAIN_RETRY } else { millis(2) };
        let delay = if tries == 0 { self.clock.delay(Site::PodRequest, &[pace, secs(1), secs(20)]) } else { pace };
        let removal = Removal { workload: self.cluster.index, pod, caller, tries, judged: self.clock.now + delay };
        self.cluster.pods[pod].unwanted = true;
        self.clock.schedule(delay, Event::Removal(RemovalEvent::Arrives(removal)));
    }

    /// Cordons the node of the first pods, and evicts them all at once.
    pub fn drain(&mut self, returns: bool) {
        note!(self, "the node is cordoned");
        (self.cluster.cordoned, self.cluster.awaits_drain) = (true, returns);
        self.publish([Key::Node]);
        for pod in self.cluster.pods_on_first_node() {
            self.ask_to_remove(pod, Caller::Drain { returns }, 0);
        }
    }

    fn answer(&mut self, removal: Removal, reply: Reply) {
        match removal.caller {
            Caller::ReplicaSet { .. } => self.answer_replica_set(removal, reply),
            Caller::Drain { returns: true } if reply == Reply::TryAgain => {
                self.ask_to_remove(removal.pod, removal.caller, removal.tries + 1);
            }
            Caller::Drain { .. } => {}
        }
    }

    fn change(&self, Removal { pod, caller, .. }: Removal) -> Change {
        let (id, it) = (self.cluster.id(Key::Pod(pod)), &self.cluster.pods[pod]);
        let (uid, write, user) = match caller {
            Caller::ReplicaSet { .. } => {
                let write = policy::Write::DeletePod { ready: it.phase == Phase::Ready, caught: it.caught.is_some() };
                (self.cluster.uid(&id.name), write, REPLICA_SET_CONTROLLER)
            }
            Caller::Drain { .. } => (Name::default(), policy::Write::Evict, Name::new_static("an operator")),
        };
        Change { user, ..Change::new(id, uid, write) }
    }

    fn describe(&self, Removal { pod, caller, .. }: Removal) -> String {
        let verb = if matches!(caller, Caller::Drain { .. }) { "evict" } else { "delete" };
        format!("{verb} {}", self.cluster.list(&[pod]))
    }

    /// Admits a request that no replica with catching on has judged. If its scale-down was safe as it stood, that is
    /// no excuse, unless the pod has been caught since.
    fn admit_unjudged(&mut self, removal: Removal) {
        let Admission { unproven, as_catch, reviewed } = self.workers[self.cluster.pods[removal.pod].revision].orders;
        match removal.caller {
            Caller::Drain { .. } => self.admit(removal, Some(Excuse::Unjudged)),
            Caller::ReplicaSet { .. } => {
                let is_to_be_kept = as_catch || self.cluster.pods[removal.pod].caught.is_some();
                let excuse = unproven.then_some(Excuse::Limit).or(is_to_be_kept.then_some(Excuse::Unjudged));
                self.admit(Removal { judged: reviewed.unwrap_or(removal.judged), ..removal }, excuse);
            }
        }
    }

    /// Whether its ReplicaSet has grown since the pod was let go, so that other writes may have counted on the pod.
    fn is_overtaken(&self, Removal { pod, caller, judged, .. }: Removal) -> bool {
        let pod = &self.cluster.pods[pod];
        matches!(caller, Caller::ReplicaSet { .. }) && pod.caught.is_none() && judged < self.cluster.grew[pod.revision]
    }

    fn admit(&mut self, removal: Removal, excuse: Option<Excuse>) {
        let delay = self.clock.delay(Site::PodStore, &[millis(3), secs(2)]);
        self.clock.schedule(delay, Event::Removal(RemovalEvent::IsStored(removal, excuse)));
    }

    fn fail_open(&mut self, removal: Removal) {
        note!(self, "{}: no webhook answers", self.describe(removal));
        self.admit_unjudged(removal);
    }
}

impl World {
    pub fn handle_removal(&mut self, event: RemovalEvent) -> Outcome {
        match event {
            RemovalEvent::Arrives(removal) => return self.review_removal(removal),
            RemovalEvent::TimesOut(review) if self.removals.has(review) => {
                note!(self, "STUCK: the review of a pod has no answer");
                return Err(Failure::Unanswered);
            }
            RemovalEvent::TimesOut(_) => {}
            RemovalEvent::IsStored(removal, excuse) => {
                let is_overtaken = self.app(removal.workload).is_overtaken(removal);
                if is_overtaken {
                    self.workloads[removal.workload].cluster.overtaken_at = self.clock.now;
                }
                let excuse = excuse.or(is_overtaken.then_some(Excuse::Limit));
                let evicted = matches!(removal.caller, Caller::Drain { .. });
                self.app(removal.workload).delete_pod(removal.pod, removal.judged, evicted, excuse)?;
                self.app(removal.workload).answer(removal, Reply::Done);
            }
            RemovalEvent::IsDenied(removal, reply) => self.app(removal.workload).answer(removal, reply),
        }
        Ok(())
    }

    /// The replica that a request to a pod webhook reaches, if that one is up.
    pub fn pod_webhook(&mut self, tries: u32) -> Option<Process> {
        let index = usize::from(self.clock.choices.pick(Site::Replica, &[false, true])) + tries as usize;
        Some(self.replicas[index % 2].process).filter(|process| self.is_running(*process))
    }

    fn review_removal(&mut self, removal: Removal) -> Outcome {
        if self.workloads[removal.workload].cluster.pods[removal.pod].phase == Phase::Gone {
            self.app(removal.workload).answer(removal, Reply::NotFound);
            return Ok(());
        }
        if self.rules == Rules::Catching && removal.tries < 2 {
            self.tempt_fate();
        }
        let Some(process) = self.pod_webhook(removal.tries) else {
            self.app(removal.workload).fail_open(removal);
            return Ok(());
        };
        self.removals.sent += 1;
        let (id, change) = (ReviewId(FIRST_REVIEW + self.removals.sent), self.app(removal.workload).change(removal));
        self.removals.in_review.insert(id, (removal, process));
        self.clock.schedule(WEBHOOK_TIMEOUT, Event::Removal(RemovalEvent::TimesOut(id)));
        self.review(process, id, change)
    }

    /// A replica has answered, with the codes of `server::review`. `aws_fails` says that AWS has been failing its calls.
    pub fn hear_of_pod(&mut self, review: ReviewId, verdict: &Verdict, aws_fails: bool) {
        let (removal, by) = self.removals.in_review.remove(&review).expect("it is in review");
        let (catches, evicts) = (self.replicas[by.replica].catches(), matches!(removal.caller, Caller::Drain { .. }));
        let app = &mut self.app(removal.workload);
        let denial = match verdict.action {
            Action::Catch if !evicts => Some(Reply::NotFound),
            action => (action == Action::Catch || verdict.is_denial()).then_some(Reply::TryAgain),
        };
        if denial != Some(Reply::TryAgain) || removal.tries < 2 {
            let (action, reason) = (verdict.action.as_str(), verdict.reason.as_str());
            note!(app, "{}: {action} ({reason}), says {by}", app.describe(removal));
        }
        if let Some(reply) = denial {
            app.tally.pods_delayed += u64::from(reply == Reply::TryAgain && removal.tries == 0);
            return app.clock.schedule(millis(1), Event::Removal(RemovalEvent::IsDenied(removal, reply)));
        }
        if !catches {
            return app.admit_unjudged(removal);
        }
        // As for the scale-down itself, only last pods are promised anything without a reading.
        let revision = app.cluster.pods[removal.pod].revision;
        let to = app.cluster.wanted[revision];
        let unread = to > 0 && (aws_fails || app.keeps_shifted_pod_unread(Write::Scale { revision, to }, by));
        let is_forgotten = app.balancer.has_forgotten(by, removal.pod, app.clock.now);
        app.admit(removal, (unread || is_forgotten || verdict.action == Action::Warn).then_some(Excuse::Limit));
    }

    pub fn fail_pod_reviews(&mut self, process: Process) {
        let failed: Vec<_> = self.removals.in_review.extract_if(.., |_, (_, by)| *by == process).collect();
        failed.into_iter().for_each(|(_, (removal, _))| self.app(removal.workload).fail_open(removal));
    }
}
