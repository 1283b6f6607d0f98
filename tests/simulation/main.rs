//! Searches for a history in which the rules lose traffic or wedge a rollout. See docs/simulation.md.

mod api;
mod app;
mod aws;
mod balancer;
mod catches;
mod choices;
mod clock;
mod cluster;
mod controller;
mod flows;
mod history;
mod interleavings;
mod objects;
mod regressions;
mod removals;
mod replica;
mod replica_sets;
mod rules;
mod search;
mod survey;
mod unguarded;
mod watches;
mod world;

use std::ops::Range;

use kube_belay::policy::Reason;

use crate::flows::{CAUGHT_ONLY, CONTROLLERS, CROWDS, Flow};
use crate::interleavings::Bounds;
use crate::rules::Rules;
use crate::search::{History, exhaustively, from_seeds};
use crate::survey::survey;
use crate::world::{Failure, Tally};

const FEW_EDITS: Bounds = Bounds { edits: 2, restarts: 1, busy_ticks: 1 };

/// With no fault but the load itself.
fn check_crowd(flow: &'static Flow) {
    let tally = exhaustively(Rules::Whole, flow, &mut Vec::new(), 0).unwrap();
    assert!(tally.denied.contains_key(&Reason::EvidenceUnavailable), "no write had to wait for the limiter");
    assert_eq!(tally.excused, 0);
}

fn check_seeds(seeds: Range<u64>, most_failures: u64) {
    let tally = survey(Rules::Whole, flows::single(), seeds, most_failures);
    use Reason::*;
    for reason in [TrafficLeaving, StillRegistered, ReplacementsRegistering, EvidenceUnavailable, LastPods] {
        assert!(tally.denied.contains_key(&reason), "no write was denied as {reason:?}");
    }
    let Tally { woken, bridges, reservations, conflicts, kills, unseen_edits, histories_taken, .. } = tally;
    assert!(
        [woken, bridges, reservations, conflicts, kills, unseen_edits, histories_taken].iter().all(|count| *count > 0),
        "something never happened"
    );
    assert!(tally.excused * 25 < tally.histories, "too many losses were excused");
}

fn check_catching_seeds(seeds: Range<u64>, most_failures: u64) {
    let tally = survey(Rules::Catching, flows::catching(), seeds, most_failures);
    let Tally { catches, releases, repeats, pods_delayed, turn_offs, following_bridges, kills, .. } = tally;
    assert!(
        [catches, releases, repeats, pods_delayed, turn_offs, following_bridges, kills].iter().all(|count| *count > 0),
        "something never happened"
    );
    assert!((tally.excused - tally.unjudged) * 20 < tally.histories, "too many losses were excused");
    assert!(tally.unjudged * 10 < tally.histories, "too many losses were put down to a guard that was down");
}

fn check_departures(rules: Rules, flows: impl Iterator<Item = &'static Flow> + Clone, most: usize) {
    let mut tally = Tally::default();
    flows.clone().for_each(|flow| tally.add(&exhaustively(rules, flow, &mut Vec::new(), most).unwrap()));
    println!("{rules:?}, up to {most} departures: {tally:#?}");
    assert!(tally.histories > 20 * flows.count() as u64 && !tally.denied.is_empty());
}

fn check_interleavings(bounds: Bounds) {
    let searched = interleavings::search(Rules::Whole, bounds).unwrap();
    println!("{} edits: {} states, and the pods may go in {}", bounds.edits, searched.states, searched.letting_go);
    assert!(searched.letting_go > 0);
}

/// Both searches must find a loss, and the whole rules must get through the history that shows it.
fn check_is_caught(rules: Rules) {
    let flows: Vec<_> = CONTROLLERS.iter().filter(|flow| flow.name.starts_with("ping-pong")).collect();
    let found = from_seeds(rules, &flows, 0..5000).expect_err("the weakened rules lost nothing");
    println!("{found:?}");
    assert!(matches!(found.failure, Failure::Emptied | Failure::CutOff));
    assert_eq!(History { rules: Rules::Whole, ..found.history }.outcome(), Ok(()));
    assert_eq!(interleavings::search(rules, FEW_EDITS).expect_err("no interleaving lost anything").0, "safety");
}

#[test]
fn seeded_histories_keep_both_promises() {
    check_seeds(0..210, 1);
}

#[test]
fn seeded_histories_with_catching_keep_all_three_promises() {
    check_catching_seeds(0..133, 1);
}

#[test]
fn thirty_rolling_updates_at_once_keep_their_need() {
    check_crowd(&CROWDS[0]);
}

#[test]
fn thirty_weight_moves_at_once_lose_nothing() {
    check_crowd(&CROWDS[1]);
}

#[test]
fn every_rolling_update_with_one_departure_keeps_both_promises() {
    check_departures(Rules::Whole, flows::all().filter(|flow| flow.name == "rolling-update"), 1);
}

#[test]
fn every_interleaving_of_two_edits_keeps_both_promises() {
    check_interleavings(FEW_EDITS);
}

#[test]
fn without_the_guard_every_flow_loses_traffic() {
    for flow in flows::all() {
        let found = from_seeds(Rules::NoGuard, &[flow], 0..200).expect_err(flow.name);
        assert!(matches!(found.failure, Failure::Emptied | Failure::CutOff), "{found:?}");
    }
}

#[test]
fn the_live_weight_alone_loses_traffic() {
    check_is_caught(Rules::LiveWeightOnly);
}

#[test]
fn rules_without_revision_history_lose_traffic() {
    check_is_caught(Rules::NoRevisionHistory);
}

#[test]
fn rules_without_a_settle_time_lose_traffic() {
    check_is_caught(Rules::NoSettleTime);
}

#[test]
fn a_guard_that_forgets_at_a_restart_loses_traffic() {
    check_is_caught(Rules::ForgetsAtRestart);
}

#[test]
fn a_printed_history_replays_line_for_line() {
    for (flow, seed) in flows::catching().zip(0..) {
        let catches = seed % 2 == 1 || flows::single().all(|it| it.name != flow.name);
        let (history, trace) = History::seeded(if catches { Rules::Catching } else { Rules::Whole }, flow, seed);
        assert_eq!(history.to_string().parse::<History>().unwrap().trace(), trace, "{history}");
    }
}

#[test]
#[ignore = "make simulate-replay HISTORY='...'"]
fn replay() {
    let history: History = std::env::var("HISTORY").expect("HISTORY is not set").parse().unwrap();
    println!("{}", history.trace().join("\n"));
    assert_eq!(history.outcome(), Ok(()));
}

mod long {
    use super::*;

    fn number(name: &str, default: u64) -> u64 {
        let text = std::env::var(name).unwrap_or(default.to_string());
        text.parse().unwrap_or_else(|error| panic!("{name}={text:?} is not a number: {error}"))
    }

    /// With catching off, and as many with it on.
    const HISTORIES: u64 = 500_000;

    #[test]
    #[ignore = "make simulate"]
    fn seeds() {
        let first = number("FIRST_SEED", 0);
        check_seeds(first..first + number("HISTORIES", HISTORIES), number("FAILURES", 1));
    }

    #[test]
    #[ignore = "make simulate"]
    fn catching() {
        let first = number("FIRST_SEED", 0);
        check_catching_seeds(first..first + number("HISTORIES", HISTORIES), number("FAILURES", 1));
    }

    /// Each of these takes as long as twenty others.
    #[test]
    #[ignore = "make simulate"]
    fn crowds() {
        let first = number("FIRST_SEED", 0);
        let seeds = first..first + number("HISTORIES", HISTORIES).div_ceil(1000);
        for rules in [Rules::Whole, Rules::Catching] {
            survey(rules, CROWDS.iter(), seeds.clone(), number("FAILURES", 1));
        }
    }

    #[test]
    #[ignore = "make simulate"]
    fn departures() {
        let most = number("DEPARTURES", 1) as usize;
        check_departures(Rules::Whole, CONTROLLERS.iter(), most);
        check_departures(Rules::Catching, CONTROLLERS.iter().chain(CAUGHT_ONLY), most);
    }

    #[test]
    #[ignore = "make simulate"]
    fn four_edits() {
        check_interleavings(Bounds { edits: 4, restarts: 1, busy_ticks: 1 });
        check_interleavings(Bounds { edits: 3, restarts: 1, busy_ticks: 2 });
    }
}
