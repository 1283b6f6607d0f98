//! What the guard is configured with.

use std::time::Duration;

use kube_belay::engine::Settings;
use kube_belay::evidence::{Mode, Timing};
use kube_belay::policy::Policy;

use crate::clock::secs;

/// The chart's `webhook.timeoutSeconds`.
pub const WEBHOOK_TIMEOUT: Duration = secs(3);

/// The defaults of `serve`, in enforce mode.
pub fn settings(catch: bool) -> Settings {
    let policy = Policy { mode: Mode::Enforce, catch, ..Policy::default() };
    Settings { policy, aws_rate: Settings::AWS_RATE, aws_burst: Settings::AWS_BURST }
}

/// The rules as they are, or with one part taken away by what they are configured with or told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    Whole,
    NoGuard,
    /// The route is shown as asking for whatever is live.
    LiveWeightOnly,
    /// The stale-write window is zero.
    NoRevisionHistory,
    NoSettleTime,
    /// A list says that every object last changed a day ago.
    ForgetsAtRestart,
    /// The whole rules, with `--catch on`.
    Catching,
}

impl Rules {
    pub const NAMES: [(Self, &str); 7] = [
        (Self::Whole, "whole"),
        (Self::NoGuard, "no-guard"),
        (Self::LiveWeightOnly, "live-weight-only"),
        (Self::NoRevisionHistory, "no-revision-history"),
        (Self::NoSettleTime, "no-settle-time"),
        (Self::ForgetsAtRestart, "forgets-at-restart"),
        (Self::Catching, "catching"),
    ];

    pub fn timing(self) -> Timing {
        let (usual, zero) = (Timing::default(), Duration::ZERO);
        match self {
            Self::LiveWeightOnly | Self::NoRevisionHistory => Timing { stale_write_window: zero, ..usual },
            Self::NoSettleTime => Timing { settle_alb: zero, settle_nlb: zero, settle_timer_only: zero, ..usual },
            _ => usual,
        }
    }
}

#[test]
fn the_guard_has_the_settings_that_ship() {
    use clap::CommandFactory;

    let values = include_str!("../../deploy/helm/kube-belay/values.yaml");
    assert!(values.contains(&format!("\n  timeoutSeconds: {}\n", WEBHOOK_TIMEOUT.as_secs())));

    let cli = kube_belay::cli::Cli::command();
    let default = |flag: &str| {
        let mut flags = cli.find_subcommand("serve").unwrap().get_arguments();
        flags.find(|it| it.get_long() == Some(flag)).unwrap().get_default_values()[0].to_str().unwrap().to_owned()
    };
    let time = |flag| humantime::parse_duration(&default(flag)).unwrap();
    let settings = settings(false);
    assert_eq!(default("aws-rate").parse(), Ok(settings.aws_rate));
    assert_eq!(default("aws-burst").parse(), Ok(settings.aws_burst));
    assert_eq!(time("max-hold"), settings.policy.max_hold);
    assert_eq!(time("max-catch"), settings.policy.max_catch);
    assert_eq!(time("stale-write-window"), Rules::Whole.timing().stale_write_window);
}
