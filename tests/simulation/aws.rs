//! ELBv2, as the guard's calls meet it: never at once, and at times slow, throttling or silent.

use std::time::Duration;

use kube_belay::engine::{ElbCall, ElbError, ElbReply, Input, JobId, Listener, Operation, Settings};
use kube_belay::evidence::{Name, Time};

use crate::choices::Site;
use crate::clock::{millis, note, secs};
use crate::cluster::LONG_AGO;
use crate::objects::{group_named, workload_in};
use crate::replica::Process;
use crate::world::{Event, Failure, Outcome, World};

/// How long after a failed call the guard may still take AWS for unreadable.
const FAILURE_REMEMBERED: Duration = secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Weather {
    Fair,
    /// A call takes four seconds to arrive.
    SlowThere,
    /// An answer takes four seconds to come back.
    SlowBack,
    Silent,
    /// So many calls in a hundred are throttled.
    Throttling(u8),
}

pub struct Aws {
    weather: Weather,
    until: Time,
    /// For what is not worth a choice of its own. It is the same in every history.
    noise: fastrand::Rng,
}

impl Default for Aws {
    fn default() -> Self {
        Self { weather: Weather::Fair, until: LONG_AGO, noise: fastrand::Rng::with_seed(0) }
    }
}

/// What AWS has seen of one process.
pub struct Account {
    /// The calls that its rate and burst would still allow, and as of when.
    allowance: (f64, Time),
    failed: Time,
    served: Time,
}

impl Account {
    pub fn new(now: Time) -> Self {
        Self { allowance: (Settings::AWS_BURST.into(), now), failed: LONG_AGO, served: LONG_AGO }
    }

    pub fn is_failing(&self, now: Time) -> bool {
        now < self.failed + FAILURE_REMEMBERED || self.served < self.failed
    }
}

impl World {
    pub fn change_aws_weather(&mut self) {
        use Weather::*;
        let weather =
            self.clock.choices.pick(Site::Aws, &[Fair, SlowThere, SlowBack, Silent, Throttling(60), Throttling(100)]);
        if weather != Fair {
            let lasts = self.clock.delay(Site::Outage, &[secs(30), secs(400)]);
            note!(self, "ELBv2 is {weather:?} for {lasts:?}");
            (self.aws.weather, self.aws.until) = (weather, self.clock.now + lasts);
        }
    }

    pub fn call_elb(&mut self, from: Process, job: JobId, call: ElbCall) -> Outcome {
        let (now, account) = (self.clock.now, &mut self.replicas[from.replica].account);
        let earned = now.since(account.allowance.1).as_secs_f64() * Settings::AWS_RATE;
        account.allowance = ((account.allowance.0 + earned).min(Settings::AWS_BURST.into()) - 1.0, now);
        if account.allowance.0 < -0.001 {
            note!(self, "{from} has exceeded its rate");
            return Err(Failure::OverQuota);
        }
        self.tally.aws_calls += 1;

        let (half, slow) = (millis(self.aws.noise.u64(50..=200)), secs(4));
        let mut fail = |after, error| {
            account.failed = account.failed.max(now + after);
            (after, Event::Input(from, Input::Elb { job, result: Err(error) }))
        };
        let (after, event) = match if now < self.aws.until { self.aws.weather } else { Weather::Fair } {
            Weather::Silent => fail(ElbCall::TIMEOUT, ElbError::Failed(Name::new_static("it did not answer in time"))),
            Weather::Throttling(share) if self.aws.noise.u8(..100) < share => {
                fail(half * 2, ElbError::Throttled(Name::new_static("AWS is throttling")))
            }
            Weather::SlowThere => (slow, Event::ElbCall { from, job, call, way_back: half }),
            Weather::SlowBack => (half, Event::ElbCall { from, job, call, way_back: slow }),
            Weather::Fair | Weather::Throttling(_) => (half, Event::ElbCall { from, job, call, way_back: half }),
        };
        self.clock.schedule(after, event);
        Ok(())
    }

    /// Each listener is read at its own moment, so a walk can see half of a write.
    pub fn serve_elb(&mut self, from: Process, job: JobId, call: &ElbCall, way_back: Duration) {
        self.replicas[from.replica].account.served = self.clock.now;
        let app = self.app(workload_in(&call.group));
        let reply = match &call.operation {
            Operation::DescribeTargetGroups => ElbReply::Balancer(Some(app.cluster.balancer.clone())),
            Operation::DescribeTargetHealth => ElbReply::Targets(app.describe_targets(group_named(&call.group))),
            Operation::DescribeListeners { .. } => {
                let listeners = crate::balancer::LISTENERS.map(|arn| Listener { arn, port: None }).into();
                ElbReply::Page { listeners, rules: Vec::new(), marker: None }
            }
            Operation::DescribeRules { listener, .. } => {
                ElbReply::Page { listeners: Vec::new(), rules: app.describe_rules(&listener.arn), marker: None }
            }
        };
        self.clock.schedule(way_back, Event::Input(from, Input::Elb { job, result: Ok(reply) }));
    }
}
