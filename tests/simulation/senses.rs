//! How the guard learns things: watches that fall behind, and ELBv2 readings that are slow or throttled.

use std::time::Duration;

use kube_belay::evidence::{Aspect, BackendId, Fact, Kind, Object, ObjectId, Read, Router, Stamp, Time, Timing};

use crate::choices::Site;
use crate::cluster::{LONG_AGO, MAIN};
use crate::guard::Rules;
use crate::objects::{Key, SECOND, SERVICE_NAMES};
use crate::world::{Event, Outcome, World, note, secs};

const INSTANT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Senses {
    /// The kinds whose watch is behind, and what it has yet to deliver.
    stalled: Vec<Kind>,
    backlog: Vec<(ObjectId, Option<Object>)>,
    /// Requests that await an answer, and when each was sent.
    in_flight: Vec<(Read, Time)>,
    throttled_until: Time,
    polling: bool,
}

impl Senses {
    pub fn is_behind_on(&self, id: &ObjectId) -> bool {
        self.backlog.iter().any(|(waiting, _)| waiting == id)
    }

    /// One walk of the rules serves both groups.
    fn awaits(&self, read: &Read) -> bool {
        self.in_flight.iter().any(|(it, _)| it == read || (it.what, read.what) == (Aspect::Rules, Aspect::Rules))
    }
}

fn all_rules() -> Read {
    Read { group: SERVICE_NAMES[MAIN].clone(), what: Aspect::Rules }
}

impl World {
    /// The guard has watched the objects since they were made, and has read their target groups.
    pub fn start_guard(&mut self) {
        for key in self.cluster.keys() {
            let Some(object) = self.shown(key) else { continue };
            self.guard.evidence.apply(Fact::Stored { id: self.cluster.id(key), object, at: LONG_AGO, missed: None });
        }
        let groups = self.cluster.services().map(|it| SERVICE_NAMES[it].clone()).chain([SECOND]);
        let health = groups.map(|group| Read { group, what: Aspect::Health });
        for read in health.chain([all_rules()]).filter(|_| self.cluster.router != Router::TimerOnly) {
            let facts = self.describe(&read, Stamp { sent: LONG_AGO, answered: LONG_AGO });
            facts.into_iter().for_each(|fact| self.guard.evidence.apply(fact));
        }
    }

    /// Whatever the watches had yet to deliver is lost, and a new process gets no answer to an old one's requests.
    pub fn relist(&mut self, is_new_process: bool) {
        self.advance(self.now);
        self.guard.senses.backlog.clear();
        self.guard.senses.in_flight.retain(|_| !is_new_process);
        for key in self.cluster.keys() {
            let forgets = self.guard.rules == Rules::ForgetsAtRestart;
            let missed = Some(if forgets { LONG_AGO } else { self.cluster.last_changed(key) });
            self.deliver(self.cluster.id(key), self.shown(key), missed);
        }
        self.look_at_bridges(INSTANT);
    }

    fn shown(&self, key: Key) -> Option<Object> {
        match (key, self.guard.rules) {
            (Key::Route, Rules::LiveWeightOnly) => {
                Some(Object::Route(self.cluster.ingress(self.balancer.listeners[1])))
            }
            _ => self.cluster.object(key),
        }
    }

    fn deliver(&mut self, id: ObjectId, object: Option<Object>, missed: Option<Time>) {
        let at = self.now;
        self.guard.evidence.apply(match object {
            Some(object) => Fact::Stored { id, object, at, missed },
            None => Fact::Gone { id, at },
        });
    }

    /// Hands objects of one kind to their watch.
    pub fn publish(&mut self, keys: impl IntoIterator<Item = Key>) {
        for (index, key) in keys.into_iter().enumerate() {
            let (id, object) = (self.cluster.id(key), self.shown(key));
            if index == 0 && !self.guard.senses.stalled.contains(&id.kind) {
                // The rules assume that a pod is seen before it is Ready.
                let lags = &[Duration::ZERO, secs(3), secs(90)][..if id.kind == Kind::Pod { 2 } else { 3 }];
                let lag = self.delay(Site::Watch, lags);
                if !lag.is_zero() {
                    note!(self, "the {} watch stalls for {lag:?}", id.kind);
                    self.guard.senses.stalled.push(id.kind);
                    self.schedule(lag, Event::WatchCatchesUp(id.kind));
                }
            }
            if self.guard.senses.stalled.contains(&id.kind) {
                self.guard.senses.backlog.push((id, object));
            } else {
                self.deliver(id, object, None);
            }
        }
    }

    /// Whether the watch had delivered all that is due about an object in time.
    pub fn await_watch(&mut self, id: &ObjectId, deadline: Time) -> Outcome<bool> {
        while self.guard.senses.is_behind_on(id) && self.step(deadline)? {}
        Ok(!self.guard.senses.is_behind_on(id))
    }

    pub fn catch_up(&mut self, kind: Kind) {
        let senses = &mut self.guard.senses;
        senses.stalled.retain(|stalled| *stalled != kind);
        for (id, object) in senses.backlog.extract_if(.., |(id, _)| id.kind == kind).collect::<Vec<_>>() {
            self.advance(self.now);
            self.deliver(id, object, None);
        }
        self.notice_rules();
        self.notice_targets();
    }

    /// `serve` polls all the time while a load balancer is unsettled. Here a poll follows each change, unless it is
    /// missed, and the polls that would show nothing new are left out.
    pub fn notice_rules(&mut self) {
        if self.guard.rules == Rules::LiveWeightOnly {
            self.deliver(self.cluster.id(Key::Route), self.shown(Key::Route), None);
        }
        if self.cluster.router != Router::TimerOnly && !std::mem::replace(&mut self.guard.senses.polling, true) {
            let after = self.choices.pick(Site::Poll, &[INSTANT, secs(30)]);
            self.schedule(after, Event::Poll);
        }
    }

    pub fn notice_targets(&mut self) {
        self.look_at_bridges(secs(1));
    }

    pub fn poll(&mut self) {
        self.guard.senses.polling = false;
        if self.guard.evidence.restless().next().is_some() {
            self.refresh(&all_rules());
        }
    }

    fn last_sent(&self, read: &Read) -> Option<Time> {
        let group = self.guard.evidence.backend(&BackendId::Group(read.group.clone()))?.group.as_ref()?;
        Some(group.stamp(read.what)?.sent)
    }

    /// A timer-only router has nothing to read.
    pub fn is_fresh(&self, read: &Read) -> bool {
        self.cluster.router == Router::TimerOnly
            || self.last_sent(read).is_some_and(|sent| self.now <= sent + Timing::FRESH)
    }

    /// Reads in the background, unless that has only just been done.
    pub fn refresh(&mut self, read: &Read) {
        let just_read = self.last_sent(read).is_some_and(|sent| self.now < sent + Duration::from_millis(500));
        if !just_read && !self.guard.senses.awaits(read) {
            self.send(read);
        }
    }

    /// Whether a reading that was sent no earlier than `since` came in time.
    pub fn await_reading(&mut self, read: &Read, since: Time, deadline: Time) -> Outcome<bool> {
        while self.last_sent(read).is_none_or(|sent| sent < since) {
            let under_way = self.guard.senses.awaits(read) || (self.now < deadline && self.send(read));
            if !under_way || !self.step(deadline)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the request got past the throttle.
    fn send(&mut self, read: &Read) -> bool {
        if self.now >= self.guard.senses.throttled_until {
            // The way there, the way back, and how long ELBv2 throttles from now on.
            let options = [(0, 0, 0), (6, 0, 0), (0, 6, 0), (0, 20, 0), (0, 0, 30), (0, 0, 400)];
            let (there, back, throttled) = self.choices.pick(Site::Read, &options);
            if there + back + throttled > 0 {
                self.disturb(secs(there + back + throttled));
            }
            if throttled == 0 {
                let (read, sent, return_trip) = (read.clone(), self.now, secs(back) + INSTANT);
                self.guard.senses.in_flight.push((read.clone(), sent));
                self.schedule(secs(there) + INSTANT, Event::ReadArrives { read, sent, return_trip });
                return true;
            }
            note!(self, "ELBv2 throttles the guard for {throttled}s");
            self.guard.senses.throttled_until = self.now + secs(throttled);
        }
        self.guard.evidence.apply(Fact::Unreadable { read: read.clone(), cause: "throttled".into() });
        false
    }

    pub fn serve_read(&mut self, read: Read, sent: Time, return_trip: Duration) {
        let stamp = Stamp { sent, answered: self.now + return_trip };
        if stamp.answered > sent + secs(1) {
            let took = stamp.answered.since(sent);
            note!(self, "a reading of the {} of {} is taken, of {took:.0?} in all", read.what.as_str(), read.group);
        }
        let facts = self.describe(&read, stamp);
        self.schedule(return_trip, Event::ReadAnswered { read, sent, facts });
    }

    pub fn take_answer(&mut self, read: &Read, sent: Time, facts: Vec<Fact>) {
        let in_flight = &mut self.guard.senses.in_flight;
        let Some(at) = in_flight.iter().position(|it| (&it.0, it.1) == (read, sent)) else { return };
        in_flight.remove(at);
        facts.into_iter().for_each(|fact| self.guard.evidence.apply(fact));
        // A late answer is no reason to ask again at once.
        if self.now < sent + Duration::from_millis(400) {
            self.look_at_bridges(INSTANT);
        }
    }
}
