//! Whether the guard keeps to its limiter, and leaves the load balancer controller its part of the account's quota.

use std::collections::BTreeMap;
use std::time::Instant;

use testbed::elb::{Call, Elb, Fault};
use testbed::host::Http;
use testbed::secs;
use tokio::task::JoinSet;

use crate::report::Report;

const REPLICAS: f64 = 2.0;
/// Each replica's limiter.
pub const RATE: f64 = 1.0;
pub const BURST: f64 = 10.0;
/// The load balancer controller's calls a second.
const CONTROLLER_RATE: f64 = 7.0;

pub struct Quota {
    elb: Elb,
    start: Instant,
    _controller: JoinSet<()>,
}

impl Quota {
    /// The stand-ins make no calls over the wire, so this spends the quota in their place.
    pub fn share(elb: &Elb) -> Self {
        let mut controller = JoinSet::new();
        controller.spawn(call_as_controller(Http::new(elb.url(), Vec::new(), None)));
        Self { elb: elb.clone(), start: Instant::now(), _controller: controller }
    }

    pub fn judge(self, case: &str, report: &mut Report) {
        let took = self.start.elapsed().as_secs_f64();
        let (theirs, ours): (Vec<_>, Vec<_>) = self.elb.calls().into_iter().partition(|call| call.caller.is_empty());
        let (mut operations, mut generations) = (BTreeMap::<_, u32>::new(), BTreeMap::<_, Vec<_>>::new());
        for call in &ours {
            generations.entry(&call.caller).or_default().push(call);
            if call.at > self.start {
                *operations.entry(&call.action).or_default() += 1;
            }
        }
        let counts: Vec<_> = operations.iter().map(|(operation, count)| format!("{operation} {count}")).collect();
        let figure = format!("{} in {took:.0} s: {}", operations.values().sum::<u32>(), counts.join(", "));
        report.note(&format!("{case}: the guard's calls"), figure);

        let burst = generations.values().map(|calls| worst_burst(calls, REPLICAS * RATE)).fold(0.0, f64::max);
        let figure = format!("{burst:.1} calls beyond 2/s");
        report.judge(&format!("{case}: worst burst of two replicas"), figure, "20", burst <= REPLICAS * BURST);
        let throttled = theirs.iter().filter(|call| call.fault == Some(Fault::Throttle)).count();
        let figure = format!("{throttled} of {} ({:.1}/s)", theirs.len(), theirs.len() as f64 / took);
        report.judge(&format!("{case}: controller's calls throttled"), figure, "0", throttled == 0);
    }
}

/// Its calls are unsigned, which tells them from the guard's.
async fn call_as_controller(aws: Http) {
    let (mut ticks, mut calls) = (tokio::time::interval(secs(1.0 / CONTROLLER_RATE)), JoinSet::new());
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        while calls.try_join_next().is_some() {}
        let aws = aws.clone();
        calls.spawn(async move { aws.post("/", "Action=DescribeLoadBalancers&PageSize=1").await });
    }
}

/// The smallest token bucket, refilled at `rate`, that would have let all these calls through.
fn worst_burst(calls: &[&Call], rate: f64) -> f64 {
    let debts = calls.windows(2).scan(1.0, |debt: &mut f64, pair| {
        *debt = (*debt - (pair[1].at - pair[0].at).as_secs_f64() * rate).max(0.0) + 1.0;
        Some(*debt)
    });
    debts.fold(1.0, f64::max)
}
