//! Whether the pods of each workload can be caught, as the latest dry runs have shown. A scale-down is admitted as a catch
//! only if they can, since nothing else would keep its pods.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::ApiError;
use crate::evidence::{ObjectId, Time};
use crate::policy::{CannotCatch, Change, Write};

/// How long a result counts, and how long a failure does that may pass by itself.
const LIFETIME: Duration = Duration::from_secs(30);
const AFTER_A_HICCUP: Duration = Duration::from_secs(2);

/// Until when each workload's result counts, and the failure if it was one.
#[derive(Default)]
pub(in crate::engine) struct Probes(BTreeMap<ObjectId, (Time, Option<CannotCatch>)>);

impl Probes {
    fn latest(&self, change: &Change, now: Time) -> Option<&Option<CannotCatch>> {
        let known = self.0.get(&change.object).filter(|_| matches!(change.write, Write::Scale { .. }));
        known.filter(|(until, _)| now < *until).map(|(_, failure)| failure)
    }

    pub(in crate::engine) fn has_passed(&self, change: &Change, now: Time) -> bool {
        self.latest(change, now).is_some_and(Option::is_none)
    }

    pub(in crate::engine) fn failure_for(&self, change: &Change, now: Time) -> Option<CannotCatch> {
        self.latest(change, now)?.clone()
    }

    pub(in crate::engine) fn record(&mut self, workload: &ObjectId, error: Option<&ApiError>, now: Time) {
        let is_a_hiccup = error.is_some_and(|error| error.is_overtaken() || !error.is_lasting());
        let until = now + if is_a_hiccup { AFTER_A_HICCUP } else { LIFETIME };
        self.0.retain(|_, (until, _)| now < *until);
        self.0.insert(workload.clone(), (until, error.map(ApiError::cannot_catch)));
    }
}
