//! Runs histories, from seeds or one after another, and makes a failing one short enough to read.

use std::fmt;
use std::str::FromStr;

use crate::choices::{Choice, Choices};
use crate::clock::Clock;
use crate::flows::{self, Flow};
use crate::rules::Rules;
use crate::world::{Failure, Outcome, Tally, World};

/// All that is needed to run a history again.
#[derive(Clone)]
pub struct History {
    pub rules: Rules,
    pub flow: &'static Flow,
    pub departures: Vec<Choice>,
}

/// A history that breaks a promise, with every departure taken out that it can do without.
pub struct Counterexample {
    pub history: History,
    pub failure: Failure,
}

pub type Search = Result<Tally, Counterexample>;

fn run(rules: Rules, flow: &Flow, choices: Choices, traced: bool) -> (World, Outcome) {
    let mut world = World::new(flow, rules, choices, traced);
    let outcome =
        world.run().and_then(|()| if rules == Rules::Catching { world.compare_with_no_guard(flow) } else { Ok(()) });
    (world, outcome)
}

impl History {
    pub fn seeded(rules: Rules, flow: &'static Flow, seed: u64) -> (Self, Vec<String>) {
        let (world, _) = run(rules, flow, Choices::seeded(seed, flow.workloads), true);
        (Self { rules, flow, departures: world.clock.choices.departures() }, world.clock.trace.unwrap_or_default())
    }

    pub fn outcome(&self) -> Outcome {
        run(self.rules, self.flow, Choices::given(&self.departures), false).1
    }

    pub fn trace(&self) -> Vec<String> {
        run(self.rules, self.flow, Choices::given(&self.departures), true).0.clock.trace.unwrap_or_default()
    }

    /// Histories with one departure fewer. Those that follow it at the same site may then come one visit sooner.
    fn simpler(&self) -> impl Iterator<Item = Self> {
        (0..self.departures.len()).flat_map(move |at| {
            [0, 1, 2].map(|sooner| {
                let mut simpler = self.clone();
                let gone = simpler.departures.remove(at);
                for later in simpler.departures.iter_mut().filter(|it| it.site == gone.site && it.nth > gone.nth) {
                    later.nth = later.nth.saturating_sub(sooner);
                }
                simpler
            })
        })
    }

    fn shrink(mut self, failure: Failure) -> Counterexample {
        loop {
            let simpler = self.simpler().find(|simpler| simpler.outcome() == Err(failure));
            let Some(simpler) = simpler else { return Counterexample { history: self, failure } };
            self = simpler;
        }
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", Rules::NAMES[self.rules as usize].1, self.flow.name)?;
        self.departures.iter().try_for_each(|choice| write!(f, " {choice}"))
    }
}

impl FromStr for History {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let (rules, flow) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        Ok(Self {
            rules: Rules::NAMES.iter().find(|it| it.1 == rules).ok_or(format!("{rules:?} names no set of rules"))?.0,
            flow: flows::all().find(|it| it.name == flow).ok_or(format!("{flow:?} names no flow"))?,
            departures: words.map(str::parse).collect::<Result<_, _>>()?,
        })
    }
}

/// Debug, because that is what a failing test prints.
impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { history, failure } = self;
        writeln!(f, "{failure:?} in {}\n{}", history.flow.name, history.trace().join("\n"))?;
        write!(f, "To replay: make simulate-replay HISTORY='{history}'")
    }
}

fn check(rules: Rules, flow: &'static Flow, choices: Choices) -> Result<World, Counterexample> {
    let (world, outcome) = run(rules, flow, choices, false);
    match outcome {
        Ok(()) => Ok(world),
        Err(failure) => Err(History { rules, flow, departures: world.clock.choices.departures() }.shrink(failure)),
    }
}

/// One history for each seed, taking the flows in turn.
pub fn from_seeds(rules: Rules, flows: &[&'static Flow], seeds: impl Iterator<Item = u64>) -> Search {
    let mut tally = Tally::default();
    for seed in seeds {
        let flow = flows[(seed % flows.len() as u64) as usize];
        tally.add(&check(rules, flow, Choices::seeded(seed, flow.workloads))?.tally);
    }
    Ok(tally)
}

/// Every history of a flow that begins with these departures and has at most `more` after them.
pub fn exhaustively(rules: Rules, flow: &'static Flow, departures: &mut Vec<Choice>, more: usize) -> Search {
    let World { clock: Clock { choices, .. }, mut tally, .. } = check(rules, flow, Choices::given(departures))?;
    let after_the_last = choices.made.iter().rposition(|(choice, _)| choice.option != 0).map_or(0, |at| at + 1);
    for &(choice, options) in choices.made[after_the_last..].iter().filter(|_| more > 0) {
        for option in 1..options {
            departures.push(Choice { option, ..choice });
            tally.add(&exhaustively(rules, flow, departures, more - 1)?);
            departures.pop();
        }
    }
    Ok(tally)
}
