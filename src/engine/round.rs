//! A verdict on many target groups takes more readings than the limiter gives while the first is fresh. So those that
//! have come go on counting for as long as the others are on their way.

use std::time::Duration;

use super::Effect;
use super::context::Context;
use crate::evidence::{BackendId, Fact, Read, Timing};

/// No more than these are asked for one backend and the one that takes over from it. They never need keeping.
const FEW: usize = 4;
/// How long a reading that is kept stays fresh at the least. That covers the next look, and the write that follows it.
const MARGIN: Duration = Duration::from_secs(7);
const LONGEST: Duration = Duration::from_secs(300);

/// Every reading that one verdict has waited for since it last had them all.
#[derive(Default)]
pub(super) struct Round(Vec<Read>);

impl Round {
    pub(super) fn go_on(&mut self, pending: &[Read], cx: &mut Context<'_>) {
        let new: Vec<_> = pending.iter().filter(|read| !self.0.contains(read)).cloned().collect();
        self.0.extend(new);
        for read in self.0.iter().filter(|read| self.0.len() > FEW && !pending.contains(read)) {
            let backend = cx.evidence().backend(&BackendId::Group(read.group.clone()));
            let Some(group) = backend.and_then(|backend| backend.group.as_ref()) else { continue };
            let is_fresh_at =
                |at| group.stamp(read.what).is_some_and(|it| it.sent >= group.oldest_fresh(read.what, at));
            let is_recent = group.stamp(read.what).is_some_and(|stamp| cx.now < stamp.sent + LONGEST);
            if is_recent && is_fresh_at(cx.now) && !is_fresh_at(cx.now + MARGIN) {
                cx.outbox.push(Effect::Learn(Fact::Kept { read: read.clone(), until: cx.now + Timing::FRESH }));
            }
        }
        if pending.is_empty() {
            self.0.clear();
        }
    }
}
