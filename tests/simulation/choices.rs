//! Every point at which a history can go more than one way. Option 0 is the ordinary one, so a history is told
//! in full by its flow and its few departures from the ordinary.

use std::fmt;
use std::str::FromStr;

macro_rules! sites {
    ($($(#[$doc:meta])* $variant:ident => $name:literal, $odds:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Site {
            $($(#[$doc])* $variant,)*
        }

        const SITES: &[(Site, &str, Odds)] = &[$((Site::$variant, $name, $odds),)*];
    };
}

/// How a seeded history picks at a site.
#[derive(Clone, Copy)]
enum Odds {
    Even,
    /// Departs this many times in a hundred, times the history's own level of bad luck.
    Fault(u8),
}

sites! {
    Router => "router", Odds::Even;
    Replicas => "replicas", Odds::Even;
    /// What else the cluster holds.
    Neighbour => "neighbour", Odds::Even;
    /// What a writer without a plan does next.
    Whim => "whim", Odds::Even;
    /// Whether a controller that is denied sleeps until its ReplicaSet changes, or keeps asking.
    Temper => "temper", Odds::Even;
    /// Which replica gets a review.
    Replica => "replica", Odds::Even;
    /// How long a fault of AWS or of the API server lasts.
    Outage => "outage", Odds::Even;
    /// After which effect a replica dies.
    Fuse => "fuse", Odds::Even;
    /// When a write that was admitted and not stored is made again.
    Retry => "retry", Odds::Even;
    Pause => "pause", Odds::Fault(12);
    PodStart => "pod-start", Odds::Fault(3);
    RuleWrite => "rule-write", Odds::Fault(14);
    SecondListener => "second-listener", Odds::Fault(4);
    TargetWrite => "target-write", Odds::Fault(7);
    HealthCheck => "health-check", Odds::Fault(7);
    ZonalShift => "zonal-shift", Odds::Fault(3);
    DataPlane => "data-plane", Odds::Fault(20);
    Watch => "watch", Odds::Fault(2);
    Store => "store", Odds::Fault(3);
    Aws => "aws", Odds::Fault(3);
    ApiRead => "api-read", Odds::Fault(2);
    ApiWrite => "api-write", Odds::Fault(3);
    Relist => "relist", Odds::Fault(1);
    Kill => "kill", Odds::Fault(2);
    /// Whether a Deployment updates to its newest revision, or has a later one that is waiting for room.
    Newest => "newest", Odds::Even;
    /// Whether the ReplicaSet controller repeats the DELETE of a pod that has been caught.
    Repeat => "repeat", Odds::Even;
    /// How late the ReplicaSet controller hears of a change.
    Sync => "sync", Odds::Fault(2);
    /// How long a pod's DELETE or eviction takes to reach the API server, and then to be stored.
    PodRequest => "pod-request", Odds::Fault(3);
    PodStore => "pod-store", Odds::Fault(3);
    TurnOff => "turn-off", Odds::Fault(2);
    HistoryWrite => "history-write", Odds::Fault(1);
    /// Whether every replica is down when a weight moves.
    Blackout => "blackout", Odds::Fault(1);
}

/// Faults stop, or no hold would ever have to clear.
const MOST_FAULTS: u8 = 12;

/// The `nth` time that a history came to `site`, it took `option`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub site: Site,
    pub nth: u16,
    pub option: u8,
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}={}", SITES[self.site as usize].1, self.nth, self.option)
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (name, rest) = text.split_once('.')?;
            let (nth, option) = rest.split_once('=')?;
            let site = SITES.iter().find(|site| site.1 == name)?.0;
            Some(Self { site, nth: nth.parse().ok()?, option: option.parse().ok()? })
        };
        parse().ok_or_else(|| format!("{text:?} is not a choice such as rule-write.2=1"))
    }
}

enum Source {
    Seeded { random: fastrand::Rng, bad_luck: u8, faults_left: u8, one_in: usize },
    Given(Vec<Choice>),
}

pub struct Choices {
    source: Source,
    visits: [u16; SITES.len()],
    /// Every choice so far, with how many options it had.
    pub made: Vec<(Choice, u8)>,
}

impl Choices {
    /// Among several `workloads`, each meets fewer faults, or they would all fall on the first step.
    pub fn seeded(seed: u64, workloads: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self::from(Source::Seeded {
            bad_luck: random.u8(1..=4),
            faults_left: MOST_FAULTS,
            one_in: 100 * workloads,
            random,
        })
    }

    pub fn given(departures: &[Choice]) -> Self {
        Self::from(Source::Given(departures.to_vec()))
    }

    fn from(source: Source) -> Self {
        Self { source, visits: [0; SITES.len()], made: Vec::with_capacity(128) }
    }

    pub fn pick<T: Copy>(&mut self, site: Site, options: &[T]) -> T {
        let (nth, count) = (self.visits[site as usize], options.len() as u8);
        self.visits[site as usize] = nth.saturating_add(1);
        let option = match (&mut self.source, SITES[site as usize].2) {
            (Source::Given(given), _) => {
                given.iter().find(|it| it.site == site && it.nth == nth).map_or(0, |it| it.option.min(count - 1))
            }
            (Source::Seeded { random, .. }, Odds::Even) => random.u8(..count),
            (Source::Seeded { random, bad_luck, faults_left, one_in }, Odds::Fault(odds)) => {
                let departs = *faults_left > 0 && random.usize(..*one_in) < usize::from(odds * *bad_luck);
                *faults_left -= u8::from(departs);
                if departs { random.u8(1..count) } else { 0 }
            }
        };
        self.made.push((Choice { site, nth, option }, count));
        options[usize::from(option)]
    }

    pub fn departures(&self) -> Vec<Choice> {
        self.made.iter().map(|(choice, _)| *choice).filter(|choice| choice.option != 0).collect()
    }
}
