//! Who wants a reading, and which of two is taken first.

use std::time::Duration;

use crate::evidence::Time;

/// For this long, whatever has been waited for longest is the likeliest to have happened.
const YOUNG: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A write is waiting for it, or it completes readings that would otherwise go stale.
    Urgent,
    /// A write that was denied cannot be judged again without it.
    Held,
    Hot,
    Sweep,
}

/// What a poll is for. They take turns, so that many of one sort cannot starve another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Bridge,
    Drain,
    Denial,
    Edit,
    /// Another replica is following the same hold.
    Standby,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Urgent,
    Held,
    Poll,
    /// It gets only the calls that the limiter would otherwise let lapse.
    Standby,
    Sweep,
}

impl Class {
    /// Polls take their turns among the namespaces that have holds, or many holds would starve every poll.
    pub(super) fn queue(self) -> Self {
        if self == Self::Poll { Self::Held } else { self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Want {
    pub(super) class: Class,
    /// For a poll, with when its wait began.
    pub(super) poll: Option<(Purpose, Time)>,
}

impl From<Priority> for Want {
    fn from(priority: Priority) -> Self {
        let class = match priority {
            Priority::Urgent => Class::Urgent,
            Priority::Held => Class::Held,
            Priority::Hot => Class::Poll,
            Priority::Sweep => Class::Sweep,
        };
        Self { class, poll: None }
    }
}

impl Want {
    /// One look for a change that has been waited for `since`.
    pub(crate) fn poll(purpose: Purpose, since: Time) -> Self {
        Self {
            class: if purpose == Purpose::Standby { Class::Standby } else { Class::Poll },
            poll: Some((purpose, since)),
        }
    }

    pub(crate) fn is_standby(self) -> bool {
        self.class == Class::Standby
    }

    /// Its place in its own queue. When calls are short, that spends none on a target too new to have passed its checks.
    pub(super) fn place(self, due: Time, attempted: Time, now: Time) -> Time {
        match self.poll {
            Some((_, since)) if now < since + YOUNG => since,
            Some((_, since)) => attempted.max(since),
            None => due,
        }
    }
}
