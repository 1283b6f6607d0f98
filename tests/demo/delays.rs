//! What a hold and a catch each add to the same release.

use std::path::Path;

use futures::future::join_all;
use testbed::{Testbed, Timeline};

use crate::canary::{self, LAG, Release, STEPS};

pub(super) const NAME: &str = "hold-or-catch";

/// Each run's label, and the guard's `--catch` if there is a guard.
const RUNS: [(&str, Option<&str>); 3] = [("no guard", None), ("hold", Some("off")), ("catch", Some("on"))];

pub(super) struct Comparison(Vec<(Release, Timeline)>);

impl Comparison {
    /// Makes the three runs at once, so that a busy machine slows them alike.
    pub(super) async fn replay(binary: &Path) -> Self {
        let stages = join_all(RUNS.map(async |(_, catch)| {
            let bed = Testbed::start().await;
            let guard = match catch {
                Some(catch) => Some(bed.guard(binary).allowing_catch().flag("--catch", catch).start().await),
                None => None,
            };
            (bed, guard)
        }))
        .await;
        let runs = stages.iter().map(async |(bed, guard)| {
            let release = canary::replay(bed).await;
            if guard.is_some() {
                release.tally.assert_lossless()
            } else {
                release.tally.assert_lossy()
            }
            (release, bed.timeline.clone())
        });
        Self(join_all(runs).await)
    }

    pub(super) fn print_timelines(&self) {
        println!("\n=== {NAME} ===");
        println!("A canary of {STEPS} steps takes a stable pod at each, while the ALB follows {LAG}s late.");
        for ((label, _), (release, timeline)) in RUNS.iter().zip(&self.0) {
            print!("\n--- {label}: {} ---\n{timeline}", crate::lost_of(&release.tally));
        }
    }

    pub(super) fn print_table(&self) {
        let row = |name, cell: &dyn Fn(&Release) -> String| crate::print_row(name, self.0.iter().map(|it| cell(&it.0)));
        let seconds = |release: &Release| release.took.as_secs_f64();
        println!();
        crate::print_row(NAME, RUNS.map(|(label, _)| label.to_owned()));
        row("Requests", &|it| crate::lost_of(&it.tally));
        row("Steps denied", &|it| format!("{} of {STEPS}", it.denied));
        row("The release took", &|it| format!("{:.1}s", seconds(it)));
        row("Time added", &|it| format!("{:+.1}s", seconds(it) - seconds(&self.0[0].0)));
    }
}
