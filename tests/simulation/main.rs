//! Searches for a history in which the rules lose traffic or wedge a rollout. See docs/simulation.md.

mod api;
mod app;
mod aws;
mod balancer;
mod choices;
mod clock;
mod cluster;
mod controller;
mod flows;
mod interleavings;
mod objects;
mod replica;
mod rules;
mod search;
mod survey;
mod watches;
mod world;

use std::ops::Range;

use kube_belay::policy::Reason;

use crate::flows::{CONTROLLERS, CROWDS, Flow};
use crate::interleavings::Bounds;
use crate::rules::Rules;
use crate::search::{History, exhaustively, from_seeds};
use crate::survey::survey;
use crate::world::{Failure, Tally};

const FEW_EDITS: Bounds = Bounds { edits: 2, restarts: 1, busy_ticks: 1 };

/// With no fault but the load itself.
fn check_crowd(flow: &'static Flow) {
    let tally = exhaustively(flow, &mut Vec::new(), 0).unwrap();
    assert!(tally.denied.contains_key(&Reason::EvidenceUnavailable), "no write had to wait for the limiter");
    assert_eq!(tally.excused, 0);
}

fn check_seeds(seeds: Range<u64>, most_failures: u64) {
    let tally = survey(flows::single(), seeds, most_failures);
    use Reason::*;
    for reason in [TrafficLeaving, StillRegistered, ReplacementsRegistering, EvidenceUnavailable, LastPods] {
        assert!(tally.denied.contains_key(&reason), "no write was denied as {reason:?}");
    }
    let Tally { woken, bridges, reservations, conflicts, kills, .. } = tally;
    assert!(
        [woken, bridges, reservations, conflicts, kills].iter().all(|count| *count > 0),
        "something never happened"
    );
    assert!(tally.excused * 25 < tally.histories, "too many losses were excused");
}

fn check_departures(flows: &'static [Flow], most: usize) {
    let mut tally = Tally::default();
    flows.iter().for_each(|flow| tally.add(&exhaustively(flow, &mut Vec::new(), most).unwrap()));
    println!("up to {most} departures: {tally:#?}");
    assert!(tally.histories > 20 * flows.len() as u64 && !tally.denied.is_empty());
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
    check_seeds(0..300, 1);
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
    check_departures(std::slice::from_ref(flows::all().find(|flow| flow.name == "rolling-update").unwrap()), 1);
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
fn a_bridge_that_is_built_as_another_is_removed_does_not_vouch_for_its_pods() {
    let history: History = "whole canary-abort api-write.2=1 target-write.3=1 rule-write.1=3".parse().unwrap();
    assert!(history.trace().iter().any(|line| line.ends_with("is to be Slow")), "the history has changed");
    assert_eq!(history.outcome(), Ok(()));
}

#[test]
fn a_slice_watch_that_is_behind_a_rollback_does_not_hide_a_deregistration() {
    for watch in [6, 10] {
        let history: History = format!("whole blue-green-rollback watch.{watch}=3 target-write.1=2").parse().unwrap();
        let lags = |line: &String| line.contains("the EndpointSlice watch of replica A is silent");
        assert!(history.trace().iter().any(lags), "the history has changed");
        assert_eq!(history.outcome(), Ok(()));
    }
}

#[test]
fn a_printed_history_replays_line_for_line() {
    for (flow, seed) in flows::single().cycle().zip(0..15) {
        let (history, trace) = History::seeded(Rules::Whole, flow, seed);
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

    const HISTORIES: u64 = 1_000_000;

    #[test]
    #[ignore = "make simulate"]
    fn seeds() {
        let first = number("FIRST_SEED", 0);
        check_seeds(first..first + number("HISTORIES", HISTORIES), number("FAILURES", 1));
    }

    /// Each of these takes as long as twenty others.
    #[test]
    #[ignore = "make simulate"]
    fn crowds() {
        let first = number("FIRST_SEED", 0);
        survey(CROWDS.iter(), first..first + number("HISTORIES", HISTORIES).div_ceil(500), number("FAILURES", 1));
    }

    #[test]
    #[ignore = "make simulate"]
    fn departures() {
        check_departures(CONTROLLERS, number("DEPARTURES", 1) as usize);
    }

    #[test]
    #[ignore = "make simulate"]
    fn four_edits() {
        check_interleavings(Bounds { edits: 4, restarts: 1, busy_ticks: 1 });
        check_interleavings(Bounds { edits: 3, restarts: 1, busy_ticks: 2 });
    }
}
