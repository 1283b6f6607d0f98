//! Keeps a thing from being said twice in a short while.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::quality::RandomState;
use parking_lot::Mutex;

use crate::clock::now;
use crate::evidence::Time;

/// Past this many different things in one interval, nothing more is new.
const CAPACITY: usize = 8192;

pub(super) struct Recent {
    interval: Duration,
    hasher: RandomState,
    said: Mutex<HashMap<u64, Time, RandomState>>,
}

impl Recent {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, hasher: RandomState::default(), said: Mutex::default() }
    }

    /// True at most once an interval for each key.
    pub(super) fn is_new(&self, key: impl Hash) -> bool {
        let (key, now, mut said) = (self.hasher.hash_one(key), now(), self.said.lock());
        if said.get(&key).is_some_and(|at| now < *at + self.interval) {
            return false;
        }
        if said.len() >= CAPACITY {
            said.retain(|_, at| now < *at + self.interval);
        }
        let room = said.len() < CAPACITY;
        said.extend(room.then_some((key, now)));
        room
    }
}
