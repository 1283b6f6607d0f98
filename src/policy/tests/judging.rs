//! Puts a write to the policy and meets its needs, as the guard does.

use super::*;

pub(super) struct Outcome {
    pub verdict: Verdict,
    pub message: String,
    /// Every need that was asked for, in order.
    pub asked: Vec<Need>,
}

impl Outcome {
    /// Whatever a test is about, a hold must say what ends it, and a denial what an override would cost.
    fn new(change: &Change, verdict: Verdict, asked: Vec<Need>, now: Time) -> Self {
        let (message, is_hold) = (verdict.message(&change.object, now), verdict.action == Hold);
        assert_eq!(verdict.awaited(now).is_some(), is_hold, "{message}");
        assert!(!is_hold || message.contains(" This clears "), "{message}");
        assert_eq!(message.contains(" If overridden, "), verdict.is_denial(), "{message}");
        Self { verdict, message, asked }
    }

    #[track_caller]
    pub(crate) fn awaits(self, event: &str, now: Time) -> Self {
        assert_eq!(self.verdict.awaited(now).map(|(it, _)| it.as_str()), Some(event), "{}", self.message);
        self
    }

    #[track_caller]
    pub(crate) fn is(self, action: Action, reason: Reason) -> Self {
        assert_eq!((self.verdict.action, self.verdict.reason), (action, reason), "{}", self.message);
        self
    }

    #[track_caller]
    pub(crate) fn warns_of(self, reason: Reason, waiver: Waiver) -> Self {
        assert_eq!(self.verdict.waiver, Some(waiver), "{}", self.message);
        self.is(Warn, reason)
    }

    #[track_caller]
    pub(crate) fn warns_as_intended(self, intent: Intent) {
        assert_eq!(self.is(Warn, Intended).verdict.detail, Detail::Intent(intent));
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.message.contains(text), "{text:?} is not in {:?}", self.message);
        self
    }

    pub(crate) fn called_aws(&self) -> bool {
        self.asked.iter().any(|need| matches!(need, Need::Read { .. }))
    }

    pub(crate) fn confirmed(&self, kind: Kind, name: &str) -> bool {
        self.asked.contains(&Need::Confirm(id(kind, name)))
    }

    pub(crate) fn reserved(&self) -> bool {
        self.asked.iter().any(|need| matches!(need, Need::Reserve { .. }))
    }

    pub(crate) fn bridged(&self) -> Vec<&str> {
        let pods =
            self.asked.iter().filter_map(|need| if let Need::Bridge { pods } = need { Some(pods) } else { None });
        pods.flatten().map(Name::as_str).collect()
    }
}

/// An object's UID is its name.
pub(super) fn change(kind: Kind, name: &str, write: Write) -> Change {
    Change::new(id(kind, name), name.into(), write)
}

impl Shop {
    /// The write itself is not stored, but its reservation or bridge is.
    pub(crate) fn judge(&mut self, mut change: Change) -> Outcome {
        let mut asked = Vec::new();
        for _ in 0..6 {
            let needs = match self.policy.judge_unless_stale(&change, self.stale.as_ref(), &self.evidence, self.now) {
                Step::Ask { needs, .. } => needs,
                Step::Done(verdict) => return Outcome::new(&change, verdict, asked, self.now),
            };
            for need in needs {
                self.meet(&mut change, &need);
                asked.push(need);
            }
        }
        panic!("the policy never stops asking: {asked:#?}");
    }

    pub(crate) fn meet(&mut self, change: &mut Change, need: &Need) {
        match (need, &change.write) {
            (Need::Read { read, .. }, _) if !self.read(read) => return change.unreadable.push(read.clone()),
            (Need::Reserve { replicas }, _) => {
                let until = self.now + Duration::from_secs(30);
                let reservation = Reservation { uid: change.uid.clone(), generation: 1, replicas: *replicas, until };
                self.evidence.apply(Fact::Reserved(reservation));
            }
            (Need::Bridge { pods }, Write::Selector { new, .. }) => self.build_bridge(&change.object.name, pods, new),
            _ => {}
        }
        change.met.push(need.clone());
    }

    /// The answer if every need is met but those that are `withheld` until the deadline.
    pub(crate) fn judge_without(&mut self, mut change: Change, withheld: impl Fn(&Need) -> bool) -> Outcome {
        loop {
            let step = self.policy.judge(&change, &self.evidence, self.now);
            let Step::Ask { needs, otherwise } = step else { panic!("it never asked: {step:?}") };
            if needs.iter().all(&withheld) {
                return Outcome::new(&change, otherwise, needs, self.now);
            }
            needs.iter().filter(|need| !withheld(need)).for_each(|need| self.meet(&mut change, need));
        }
    }

    pub(crate) fn scaling(&self, kind: Kind, name: &str, to: u32) -> Change {
        let from = self.evidence.workload(&id(kind, name)).expect("no such workload").replicas;
        change(kind, name, Write::Scale { from, to })
    }

    pub(crate) fn scale(&mut self, replica_set: &str, to: u32) -> Outcome {
        self.judge(self.scaling(Kind::ReplicaSet, replica_set, to))
    }

    /// The same write, first denied so long ago.
    pub(crate) fn scale_again(&mut self, replica_set: &str, to: u32, after_secs: u64) -> Outcome {
        let denied_since = Some(self.now - Duration::from_secs(after_secs));
        self.judge(Change { denied_since, ..self.scaling(Kind::ReplicaSet, replica_set, to) })
    }

    pub(crate) fn flipping(&self, service: &str, new: Labels) -> Change {
        let old = self.evidence.service(&id(Kind::Service, service)).expect("no such Service").selector.clone();
        change(Kind::Service, service, Write::Selector { old, new })
    }

    pub(crate) fn flip(&mut self, service: &str, new: Labels) -> Outcome {
        self.judge(self.flipping(service, new))
    }

    pub(crate) fn rerouting(&self, rules: Vec<Rule>) -> Change {
        let edit = RouteEdit { old: self.stored_route(), new: self.route_of(rules), ..RouteEdit::default() };
        change(self.router, "web", Write::Route(Box::new(edit)))
    }

    pub(crate) fn reroute(&mut self, weights: &[(&str, u64)]) -> Outcome {
        self.judge(self.rerouting(vec![rule("main", weights)]))
    }

    /// As the pod's controller would.
    pub(crate) fn deleting(&self, pod: &str) -> Change {
        let stored = self.evidence.pod(&id(Kind::Pod, pod)).expect("no such pod");
        let write = Write::DeletePod { ready: stored.ready, caught: stored.caught.is_some() };
        Change { user: "controller".into(), ..change(Kind::Pod, pod, write) }
    }

    pub(crate) fn delete_pod(&mut self, pod: &str) -> Outcome {
        self.judge(self.deleting(pod))
    }

    pub(crate) fn evict(&mut self, pod: &str) -> Outcome {
        self.judge(change(Kind::Pod, pod, Write::Evict))
    }

    pub(crate) fn release_pod(&mut self, pod: &str) -> Outcome {
        self.judge(change(Kind::Pod, pod, Write::Release))
    }

    pub(crate) fn delete(&mut self, kind: Kind, name: &str) -> Outcome {
        self.judge(change(kind, name, Write::Delete))
    }
}
