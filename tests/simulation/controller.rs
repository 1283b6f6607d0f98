//! A writer that follows a script, and the promise of progress that is made to it.

use std::collections::VecDeque;
use std::time::Duration;

use kube_belay::engine::ReviewId;
use kube_belay::evidence::Time;
use kube_belay::policy::{Action, Reason, Verdict};

use crate::choices::Site;
use crate::clock::{millis, note, secs};
use crate::cluster::Write;
use crate::flows::Act;
use crate::replica::Process;
use crate::replica_sets::Admission;
use crate::rules::{Rules, WEBHOOK_TIMEOUT};
use crate::world::{Event, Failure, Outcome, PATIENCE, World};

/// From a change of a ReplicaSet, or an error, to its controller's next try.
const REACTION: Duration = millis(10);
/// How long after a denial a ReplicaSet may lack the held label.
const LABEL_DUE: Duration = secs(2);
/// The same after a write of the label has failed: that call's timeout, and time to make it again.
const LABEL_DUE_AFTER_FAILURE: Duration = secs(15);

pub struct Controller {
    workload: usize,
    script: VecDeque<Act>,
    state: State,
    /// Cues of an earlier turn are void.
    turn: u32,
    effort: Option<Effort>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It goes on at its next cue.
    Pausing,
    AwaitingPods(usize),
    InReview(Process),
    Storing(Admission),
    /// It was denied, and its load balancer had changed this many times by then.
    Denied {
        at: Time,
        changes: u32,
    },
    Done,
}

/// The write that it is trying to make.
struct Effort {
    write: Write,
    began: Time,
    /// When it gives up. Otherwise it is owed progress.
    until: Option<Time>,
    /// As Argo with a retired ReplicaSet, it does not ask again unless that changes. Any other writer asks again as
    /// soon as its load balancer changes, which is when it is most dangerous.
    sleeps: bool,
    backoff: Duration,
    tries: u32,
    /// When the present try began, and the ReplicaSet's resource version then.
    tried: (Time, u64),
    said: Option<(Action, Reason)>,
}

#[derive(Clone, Copy)]
pub struct Cue {
    turn: u32,
    what: Due,
}

#[derive(Clone, Copy)]
enum Due {
    Next,
    Label,
    Deadline,
}

impl Controller {
    pub fn is_busy(&self) -> bool {
        self.state != State::Done
    }
}

impl World {
    pub fn start_controller(&mut self, workload: usize, script: Vec<Act>) {
        self.controllers.push(Controller {
            workload,
            script: script.into(),
            state: State::Pausing,
            turn: 0,
            effort: None,
        });
        self.enter(self.controllers.len() - 1, State::Pausing, Some(Duration::ZERO));
    }

    fn enter(&mut self, index: usize, state: State, next: Option<Duration>) {
        let controller = &mut self.controllers[index];
        (controller.state, controller.turn) = (state, controller.turn + 1);
        next.into_iter().for_each(|after| self.remind(index, after, Due::Next));
    }

    fn remind(&mut self, index: usize, after: Duration, what: Due) {
        self.clock.schedule(after, Event::Controller(index, Cue { turn: self.controllers[index].turn, what }));
    }

    fn effort(&mut self, index: usize) -> &mut Effort {
        self.controllers[index].effort.as_mut().expect("it is making a write")
    }

    pub fn cue(&mut self, index: usize, cue: Cue) -> Outcome {
        let controller = &self.controllers[index];
        match (controller.state, cue.what) {
            _ if cue.turn != controller.turn => Ok(()),
            (State::InReview(_), _) => {
                note!(self, "STUCK: a review has no answer");
                Err(Failure::Unanswered)
            }
            (State::Storing(admission), _) => self.store(index, admission),
            (State::Denied { at, .. }, Due::Label) => self.check_label(index, at),
            (_, Due::Deadline) => self.check_progress(index),
            _ if controller.effort.is_some() => self.try_write(index),
            _ => self.next_act(index),
        }
    }

    fn next_act(&mut self, index: usize) -> Outcome {
        let workload = self.controllers[index].workload;
        while let Some(act) = self.controllers[index].script.pop_front() {
            let cluster = &self.workloads[workload].cluster;
            match act {
                Act::Write { write, .. } if cluster.has(write) => {}
                Act::Write { write, patience } => {
                    let (now, scales) = (self.clock.now, matches!(write, Write::Scale { .. }));
                    let may_sleep = scales && patience.is_none() && cluster.change(write).is_some();
                    self.controllers[index].effort = Some(Effort {
                        write,
                        began: now,
                        until: patience.map(|patience| now + patience),
                        sleeps: may_sleep && self.clock.choices.pick(Site::Temper, &[true, false]),
                        backoff: secs(3),
                        tries: 0,
                        tried: (now, 0),
                        said: None,
                    });
                    return self.try_write(index);
                }
                Act::AwaitPods(revision) if cluster.is_available(revision) => {}
                Act::AwaitPods(revision) => {
                    self.enter(index, State::AwaitingPods(revision), None);
                    return Ok(());
                }
                Act::Pause(usual) => {
                    let pause = self.clock.choices.pick(Site::Pause, &[usual, 0, 2, 12, 70, 700]);
                    self.enter(index, State::Pausing, Some(secs(pause)));
                    return Ok(());
                }
                Act::Abort => self.app(workload).abort(),
                Act::Drain { returns } => self.app(workload).drain(returns),
                Act::Meanwhile(script) => self.start_controller(workload, script),
            }
        }
        self.enter(index, State::Done, None);
        Ok(())
    }

    fn try_write(&mut self, index: usize) -> Outcome {
        let (workload, now, write) = (self.controllers[index].workload, self.clock.now, self.effort(index).write);
        let cluster = &self.workloads[workload].cluster;
        let (change, version) =
            (cluster.change(write).filter(|_| self.rules != Rules::NoGuard), cluster.version_of(write));
        let woken = cluster.hold_on(write).is_some_and(|(held, record)| !held && record.is_some());
        let effort = self.effort(index);
        (effort.tries, effort.tried) = (effort.tries + 1, (now, version));
        let tries = effort.tries;
        let Some(change) = change else {
            let app = &mut self.app(workload);
            note!(app, "{write}");
            return self.store(index, Admission::default());
        };
        if self.fails_open(workload, write, tries == 1) {
            return self.store(index, Admission { unproven: true, ..Admission::default() });
        }
        // Faults fall on the tries that are most likely to pass.
        if tries <= 2 || (woken && tries < 12) {
            self.tempt_fate();
        }
        let first = usize::from(self.clock.choices.pick(Site::Replica, &[false, true])) + tries as usize + index;
        let running = [first % 2, (first + 1) % 2]
            .map(|it| self.replicas[it].process)
            .into_iter()
            .find(|it| self.is_running(*it));
        let Some(process) = running else {
            self.enter(index, State::Pausing, Some(secs(1)));
            return Ok(());
        };
        self.enter(index, State::InReview(process), Some(WEBHOOK_TIMEOUT));
        let id = ReviewId((index as u64) << 32 | u64::from(self.controllers[index].turn));
        self.review(process, id, change)
    }

    /// A replica has answered. `unproven` says that AWS has been failing its calls.
    pub fn hear(&mut self, review: ReviewId, verdict: &Verdict, unproven: bool) -> Outcome {
        let (index, now) = ((review.0 >> 32) as usize, self.clock.now);
        let (workload, effort) = (self.controllers[index].workload, self.effort(index));
        let (write, earlier) = (effort.write, effort.said.replace((verdict.action, verdict.reason)));
        let (sleeps, until, backoff, version) = (effort.sleeps, effort.until, effort.backoff, effort.tried.1);
        if let (true, State::InReview(by)) = (earlier != effort.said, self.controllers[index].state) {
            let app = &mut self.app(workload);
            note!(app, "{write}: {} ({}), says {by}", verdict.action.as_str(), verdict.reason.as_str());
        }
        if !verdict.is_denial() {
            self.tally.woken += u64::from(sleeps && earlier.is_some());
            // With AWS unreadable, last pods and flips are still promised all that they ever are.
            let on_readiness =
                unproven && matches!(write, Write::Weigh(_) | Write::DropMain | Write::Scale { to: 1.., .. });
            let unread = match self.controllers[index].state {
                State::InReview(by) => {
                    let app = self.app(workload);
                    app.keeps_shifted_pod_unread(write, by) || app.takes_forgotten_pod(write, by)
                }
                _ => false,
            };
            let (as_catch, reviewed) = (verdict.action == Action::Catch, Some(self.effort(index).tried.0));
            let unproven = !as_catch && (on_readiness || unread || verdict.action == Action::Warn);
            // Another webhook is slow, or turns the write away.
            match self.clock.choices.pick(Site::Store, &[Some(millis(3)), Some(secs(2)), None]) {
                Some(after) => {
                    self.enter(index, State::Storing(Admission { unproven, as_catch, reviewed }), Some(after))
                }
                None => {
                    note!(self, "{write} is not stored");
                    let after = self.clock.delay(Site::Retry, &[secs(1), secs(30)]);
                    self.enter(index, State::Pausing, Some(after));
                }
            }
            return Ok(());
        }
        if earlier.is_none() {
            *self.tally.denied.entry(verdict.reason).or_default() += 1;
        }
        if until.is_some_and(|until| now >= until) {
            self.controllers[index].effort = None;
            self.enter(index, State::Pausing, Some(Duration::ZERO));
            return Ok(());
        }
        let patience = self.check_progress(index).map(|()| self.deadline(index).since(now))?;
        let state = State::Denied { at: now, changes: self.workloads[workload].balancer.changes };
        if self.workloads[workload].cluster.version_of(write) != version {
            self.enter(index, state, Some(REACTION));
        } else if sleeps {
            self.enter(index, state, None);
            self.remind(index, LABEL_DUE, Due::Label);
            self.remind(index, patience, Due::Deadline);
        } else {
            let promised = verdict.expected_end().filter(|end| *end > now).map(|end| end.since(now));
            self.enter(index, state, Some(promised.into_iter().fold(backoff, Duration::min)));
            self.effort(index).backoff = (backoff * 4).min(secs(150));
        }
        Ok(())
    }

    fn store(&mut self, index: usize, admission: Admission) -> Outcome {
        let (workload, Effort { write, tried, .. }) = (self.controllers[index].workload, &*self.effort(index));
        let (write, version) = (*write, tried.1);
        // The API server stores a write only over the version that was reviewed.
        if self.workloads[workload].cluster.version_of(write) != version {
            self.enter(index, State::Pausing, Some(REACTION));
            return Ok(());
        }
        let shrinks = matches!(write, Write::Scale { .. }) && self.workloads[workload].cluster.change(write).is_some();
        self.app(workload).commit(write, admission)?;
        if shrinks && self.rules != Rules::Catching && !admission.unproven {
            self.app(workload).check_need()?;
        }
        self.controllers[index].effort = None;
        self.enter(index, State::Pausing, Some(Duration::ZERO));
        Ok(())
    }

    fn deadline(&mut self, index: usize) -> Time {
        self.effort(index).began.max(self.clock.calm_from) + PATIENCE
    }

    /// Progress: a controller's write goes through once faults have stopped.
    fn check_progress(&mut self, index: usize) -> Outcome {
        let (left, write) = (self.deadline(index).since(self.clock.now), self.effort(index).write);
        if left.is_zero() {
            let app = &mut self.app(self.controllers[index].workload);
            note!(app, "STUCK: {write} has still not gone through");
            return Err(Failure::Wedged);
        }
        if matches!(self.controllers[index].state, State::Denied { .. }) {
            self.remind(index, left, Due::Deadline);
        }
        Ok(())
    }

    /// Progress: a controller that has stopped retrying has the held label on its ReplicaSet. Only its removal will
    /// wake it.
    fn check_label(&mut self, index: usize, denied: Time) -> Outcome {
        let (workload, Effort { write, tried, .. }) = (self.controllers[index].workload, &*self.effort(index));
        let (write, began, now) = (*write, tried.0, self.clock.now);
        if self.workloads[workload].cluster.hold_on(write).is_some_and(|(held, _)| held) {
            return Ok(());
        }
        match self.workloads[workload].label_failed.filter(|failed| *failed >= began) {
            Some(failed) if now < failed + LABEL_DUE_AFTER_FAILURE => self.remind(index, LABEL_DUE, Due::Label),
            Some(_) if self.replicas.iter().any(|replica| replica.killed >= denied) => {
                note!(self, "the label could not be written before its replica died, so the controller must resync");
                self.tally.excused = 1;
                self.enter(index, State::Pausing, Some(REACTION));
            }
            _ => {
                let app = &mut self.app(workload);
                note!(app, "STUCK: {write} was denied, and nothing will wake its controller");
                return Err(Failure::NotWoken);
            }
        }
        Ok(())
    }

    /// Has the controllers go on that were waiting for a workload's pods, ReplicaSets or load balancer to change.
    pub fn stir_controllers(&mut self, workload: usize) {
        for index in 0..self.controllers.len() {
            let (controller, it) = (&self.controllers[index], &self.workloads[workload]);
            let stirred = match (controller.state, &controller.effort) {
                _ if controller.workload != workload => false,
                (State::AwaitingPods(revision), _) => it.cluster.is_available(revision),
                (State::Denied { changes, .. }, Some(Effort { write, tried, sleeps, .. })) => {
                    it.cluster.version_of(*write) != tried.1 || (!sleeps && it.balancer.changes != changes)
                }
                _ => false,
            };
            if stirred {
                self.enter(index, State::Pausing, Some(REACTION));
            }
        }
    }

    /// The reviews of a replica that dies fail, and their writers try again.
    pub fn fail_reviews(&mut self, process: Process) {
        for index in 0..self.controllers.len() {
            if self.controllers[index].state == State::InReview(process) {
                self.enter(index, State::Pausing, Some(REACTION));
            }
        }
    }
}
