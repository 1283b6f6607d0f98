//! Virtual time: the events that are due, the choices that a history makes, and its trace.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use kube_belay::evidence::Time;

use crate::choices::{Choices, Site};
use crate::world::Event;

pub const START: Time = Time::from_secs(1_800_000_000);

pub const fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Adds a line to the trace, and costs nothing where none is kept.
macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        if $world.clock.trace.is_some() {
            let at = $world.clock.now.since($crate::clock::START).as_secs_f64();
            let line = format!("{at:9.2}s  {}{}", $world.speaker(), format_args!($($text)*));
            $world.clock.trace.iter_mut().for_each(|trace| trace.push(line.clone()));
        }
    };
}
pub(crate) use note;

pub struct Clock {
    pub now: Time,
    pub choices: Choices,
    pub trace: Option<Vec<String>>,
    /// When the last fault so far ends.
    pub calm_from: Time,
    /// How many of the events are the cluster's or a load balancer's. The guard's own never run out.
    pub unsettled: u32,
    /// When, in which order, and in which slot.
    queue: BinaryHeap<Reverse<(Time, u32, u32)>>,
    slots: Vec<Option<Event>>,
    free: Vec<u32>,
    scheduled: u32,
}

impl Clock {
    pub fn new(choices: Choices, traced: bool) -> Self {
        let (queue, slots, free) = Default::default();
        let trace = traced.then(Vec::new);
        Self { now: START, choices, trace, calm_from: START, unsettled: 0, queue, slots, free, scheduled: 0 }
    }

    pub fn schedule(&mut self, after: Duration, event: Event) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.scheduled += 1;
        self.unsettled += u32::from(event.is_the_worlds());
        self.slots[slot as usize] = Some(event);
        self.queue.push(Reverse((self.now + after, self.scheduled, slot)));
    }

    pub fn next_due(&self) -> Option<Time> {
        self.queue.peek().map(|Reverse((at, ..))| *at)
    }

    /// Lets the time pass until the next event.
    pub fn pop(&mut self) -> Option<Event> {
        let Reverse((at, _, slot)) = self.queue.pop()?;
        self.advance(at);
        self.free.push(slot);
        let event = self.slots[slot as usize].take();
        self.unsettled -= u32::from(event.as_ref().is_some_and(Event::is_the_worlds));
        event
    }

    /// No two things happen at the same instant.
    pub fn advance(&mut self, to: Time) {
        self.now = to.max(Time(self.now.0 + 1));
    }

    /// Something is at fault for this long.
    pub fn disturb(&mut self, duration: Duration) {
        self.calm_from = self.calm_from.max(self.now + duration);
    }

    /// Picks how long something takes.
    pub fn delay(&mut self, site: Site, options: &[Duration]) -> Duration {
        let delay = self.choices.pick(site, options);
        self.disturb(delay);
        delay
    }
}
