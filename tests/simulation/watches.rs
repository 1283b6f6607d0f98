//! Each replica's watches, which lag or go silent one kind at a time, and the calls that wait for them.

use std::time::Duration;

use kube_belay::engine::{ApiError, ApiReply, Ticket};
use kube_belay::evidence::{Fact, Kind, Object, ObjectId, Stamp, Time};

use crate::app::App;
use crate::choices::Site;
use crate::clock::{millis, note, secs};
use crate::cluster::LONG_AGO;
use crate::objects::Key;
use crate::replica::{Process, Replica};
use crate::rules::Rules;
use crate::world::{Event, World};

const LAGS: [Duration; 4] = [Duration::ZERO, millis(200), secs(3), secs(90)];

#[derive(Default)]
pub struct Watches {
    /// The kinds whose watch is behind, and what it has yet to deliver.
    stalled: Vec<Kind>,
    backlog: Vec<Delivery>,
    /// Calls that end when a kind's watch catches up, and until when they wait.
    waits: Vec<(Kind, Ticket, Time)>,
}

pub struct Delivery {
    pub id: ObjectId,
    pub object: Option<Object>,
}

impl Replica {
    fn deliver(&mut self, Delivery { id, object }: Delivery, at: Time, missed: Option<Time>) {
        self.changed = true;
        self.evidence.apply(match object {
            Some(object) => Fact::Stored { id, object, at, missed },
            None => Fact::Gone { id, at },
        });
    }
}

impl App<'_> {
    fn shown(&self, key: Key) -> Delivery {
        let object = match (key, self.rules) {
            (Key::Route, Rules::LiveWeightOnly) => {
                Some(Object::Route(self.cluster.ingress(self.balancer.listeners[1])))
            }
            _ => self.cluster.object(key),
        };
        Delivery { id: self.cluster.id(key), object }
    }

    /// Both replicas have watched the objects since they were made, and have read their target groups.
    pub fn introduce(&mut self) {
        for index in 0..self.replicas.len() {
            for key in self.cluster.keys() {
                let delivery = self.shown(key);
                self.replicas[index].deliver(delivery, LONG_AGO, None);
            }
            let readings = self.readings(Stamp { sent: LONG_AGO, answered: LONG_AGO });
            readings.into_iter().for_each(|fact| self.replicas[index].evidence.apply(fact));
        }
    }

    /// Hands objects of one kind to their watches.
    pub fn publish(&mut self, keys: impl IntoIterator<Item = Key>) {
        for (nth, key) in keys.into_iter().enumerate() {
            self.clock.advance(self.clock.now);
            for index in 0..self.replicas.len() {
                let (delivery, replica) = (self.shown(key), &self.replicas[index]);
                let (kind, process) = (delivery.id.kind, replica.process);
                if !replica.is_up() {
                    continue;
                }
                if nth == 0 && !replica.watches.stalled.contains(&kind) {
                    let lag = self.clock.delay(Site::Watch, &LAGS);
                    if !lag.is_zero() {
                        note!(self, "the {kind} watch of {process} is silent for {lag:?}");
                        self.replicas[index].watches.stalled.push(kind);
                        self.clock.schedule(lag, Event::WatchCatchesUp(process, kind));
                    }
                }
                match &mut self.replicas[index] {
                    replica if replica.watches.stalled.contains(&kind) => replica.watches.backlog.push(delivery),
                    replica => replica.deliver(delivery, self.clock.now, None),
                }
            }
        }
    }

    /// A listener's weights have changed.
    pub fn notice_rules(&mut self) {
        if self.rules == Rules::LiveWeightOnly {
            self.publish([Key::Route]);
        }
    }
}

impl World {
    /// Ends a call once a replica's watch of `kind` has delivered the changes that are `awaited`.
    pub fn await_watch(
        &mut self,
        from: Process,
        ticket: Ticket,
        by: Time,
        kind: Kind,
        awaited: impl Fn(&Delivery) -> bool,
    ) {
        let watches = &mut self.replicas[from.replica].watches;
        if watches.backlog.iter().any(|delivery| delivery.id.kind == kind && awaited(delivery)) {
            watches.waits.push((kind, ticket, by));
            self.clock.schedule(by.since(self.clock.now), Event::WaitEnds(from));
        } else {
            self.reply(from, Some(ticket), Ok(ApiReply::Done));
        }
    }

    pub fn end_waits(&mut self, process: Process) {
        let now = self.clock.now;
        self.release_waits(process, |_, by| by <= now, &Err(ApiError::timed_out()));
    }

    fn release_waits(
        &mut self,
        process: Process,
        over: impl Fn(Kind, Time) -> bool,
        result: &Result<ApiReply, ApiError>,
    ) {
        if self.is_running(process) {
            let waits = &mut self.replicas[process.replica].watches.waits;
            for (_, ticket, _) in waits.extract_if(.., |(kind, _, by)| over(*kind, *by)).collect::<Vec<_>>() {
                self.reply(process, Some(ticket), result.clone());
            }
        }
    }

    pub fn catch_up(&mut self, process: Process, kind: Kind) {
        if !self.is_running(process) {
            return;
        }
        let replica = &mut self.replicas[process.replica];
        replica.watches.stalled.retain(|stalled| *stalled != kind);
        for delivery in replica.watches.backlog.extract_if(.., |it| it.id.kind == kind).collect::<Vec<_>>() {
            self.clock.advance(self.clock.now);
            replica.deliver(delivery, self.clock.now, None);
        }
        self.release_waits(process, |awaited, _| awaited == kind, &Ok(ApiReply::Done));
    }

    /// Whatever the watches had yet to deliver is lost.
    pub fn relist(&mut self, index: usize) {
        self.clock.advance(self.clock.now);
        self.clock.disturb(Duration::ZERO);
        self.replicas[index].watches.backlog.clear();
        for workload in 0..self.workloads.len() {
            let app = self.app(workload);
            app.balancer.lose_sight_of_writes();
            for key in app.cluster.keys() {
                let changed =
                    if app.rules == Rules::ForgetsAtRestart { LONG_AGO } else { app.cluster.last_changed(key) };
                let delivery = app.shown(key);
                app.replicas[index].deliver(delivery, app.clock.now, Some(changed));
            }
        }
        self.release_waits(self.replicas[index].process, |_, _| true, &Ok(ApiReply::Done));
    }
}
