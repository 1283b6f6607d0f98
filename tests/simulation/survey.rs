//! Runs a range of seeds on every core, and tells of failures and progress as it goes.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use crate::flows::Flow;
use crate::rules::Rules;
use crate::search::{Counterexample, from_seeds};
use crate::world::Tally;

const PROGRESS_EVERY: u64 = 10_000;

#[derive(Default)]
struct Findings {
    /// Of the histories that kept their promises.
    tally: Tally,
    failures: u64,
    first: Option<Counterexample>,
}

/// Stops early once `most_failures` seeds have failed, and panics at the end if any has.
pub fn survey(
    rules: Rules,
    flows: impl Iterator<Item = &'static Flow>,
    seeds: Range<u64>,
    most_failures: u64,
) -> Tally {
    let flows: Vec<_> = flows.collect();
    let (next, findings, began) = (AtomicU64::new(seeds.start), Mutex::new(Findings::default()), Instant::now());
    let search = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|it| *it < seeds.end) {
            let result = catch_unwind(|| from_seeds(rules, &flows, seed..=seed));
            let Findings { tally, failures, first } = &mut *findings.lock();
            match result {
                Ok(Ok(one)) => tally.add(&one),
                Ok(Err(found)) => {
                    println!("seed {seed}: {:?}: make simulate-replay HISTORY='{}'", found.failure, found.history);
                    *failures += 1;
                    first.get_or_insert(found);
                }
                Err(_) => {
                    println!("seed {seed}: a panic: make simulate FIRST_SEED={seed} HISTORIES=1");
                    *failures += 1;
                }
            }
            let done = tally.histories + *failures;
            if done.is_multiple_of(PROGRESS_EVERY) {
                println!("{done} histories in {:.0?}: {failures} failed, {} excused", began.elapsed(), tally.excused);
            }
            if *failures >= most_failures.max(1) {
                next.fetch_max(seeds.end, Ordering::Relaxed);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(search))));

    let Findings { tally, failures, first } = findings.into_inner();
    println!("seeds {seeds:?}: {failures} failed, and the others have {tally:#?}");
    if let Some(found) = first {
        panic!("{found:?}");
    }
    assert_eq!(failures, 0, "a history panicked");
    tally
}
