//! Small cases that share a testbed and its guard, each in a namespace of its own.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};

use crate::{Testbed, Timeline, pause};

/// Runs each `async fn(&Testbed, ..)` with the arguments that follow its name, as [`Cases::run`] does.
#[macro_export]
macro_rules! cases {
    ($bed:expr => $($case:ident$(($($argument:expr),*))?),+ $(,)?) => {
        $crate::Cases::on($bed)
            $(.with(stringify!($case$(($($argument),*))?), async |bed| $case(bed$($(, $argument)*)?).await))+
            .run()
    };
}

pub struct Cases<'a> {
    bed: &'a Testbed,
    /// Each gives the account of its failure.
    attempts: Vec<LocalBoxFuture<'a, Option<String>>>,
}

impl<'a> Cases<'a> {
    pub fn on(bed: &'a Testbed) -> Self {
        // The cases would otherwise throttle each other.
        bed.elb.set_quota(1000.0, 1000.0);
        Self { bed, attempts: Vec::new() }
    }

    pub fn with(mut self, name: &'a str, case: impl AsyncFnOnce(&Testbed) + 'a) -> Self {
        let (bed, index) = (self.bed, self.attempts.len());
        self.attempts.push(Box::pin(async move {
            // A burst of new namespaces and Services can stall a busy API server.
            pause(0.4 * index as f64).await;
            let mut own = bed.beside(&format!("shop{index}")).await;
            own.timeline = Timeline::default();
            let panic = AssertUnwindSafe(case(&own)).catch_unwind().await.err()?;
            let said = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
            Some(format!("case {name} in shop{index}: {}\n{}", said.unwrap_or_default(), own.timeline))
        }));
        self
    }

    /// Runs every case to its end, and panics with the list of those that did not pass.
    pub async fn run(self) {
        let count = self.attempts.len();
        let failures: Vec<_> = join_all(self.attempts).await.into_iter().flatten().collect();
        assert!(failures.is_empty(), "{} of {count} cases failed:\n{}", failures.len(), failures.concat());
    }
}
