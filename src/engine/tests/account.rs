//! The rig's AWS account. Every target group has the same two targets, and one rule on its load balancer's first listener.

use std::collections::BTreeMap;

use super::*;

pub(super) struct Account {
    /// Each group's load balancer.
    pub groups: BTreeMap<Name, Name>,
    /// For the groups whose targets differ from the rig's.
    pub health: BTreeMap<Name, [Health; 2]>,
    pub share: Share,
    /// On each load balancer. With none, the rules come as default actions.
    pub listeners: usize,
    /// The part of the calls that is throttled.
    pub throttles: f64,
    /// Calls take 100 to 400 ms.
    pub is_slow: bool,
    pub dice: fastrand::Rng,
    pub calls: Vec<(Time, ElbCall)>,
}

impl Account {
    pub(super) fn new() -> Self {
        let (groups, health, calls) = Default::default();
        let dice = fastrand::Rng::with_seed(0);
        Self { groups, health, share: Share::ALL, listeners: 0, throttles: 0.0, is_slow: false, dice, calls }
    }

    pub(super) fn latency(&mut self) -> Duration {
        Duration::from_millis(if self.is_slow { self.dice.u64(100..=400) } else { 0 })
    }

    pub(super) fn answer(&mut self, call: ElbCall, usual: [Health; 2], now: Time) -> Result<ElbReply, ElbError> {
        let (balancer, health) = (&self.groups[&call.group], self.health.get(&call.group).unwrap_or(&usual));
        let page = |listeners: usize, has_rules: bool| {
            let rule = LiveRule { share: self.share, groups: 1, ..LiveRule::default() };
            let its = self.groups.iter().filter(|(_, other)| has_rules && *other == balancer);
            let listeners = (0..listeners).map(|it| Listener { arn: it.to_string().into(), port: None }).collect();
            ElbReply::Page {
                listeners,
                rules: its.map(|(group, _)| (group.clone(), rule.clone())).collect(),
                marker: None,
            }
        };
        let reply = match &call.operation {
            Operation::DescribeTargetGroups => ElbReply::Balancer(Some(balancer.clone())),
            Operation::DescribeTargetHealth => {
                ElbReply::Targets([0, 1].map(|it| Target { ip: Some(address(it)), health: health[it] }.into()).into())
            }
            Operation::DescribeListeners { .. } => page(self.listeners, self.listeners == 0),
            Operation::DescribeRules { listener, .. } => page(0, listener.arn == "0"),
        };
        self.calls.push((now, call));
        if self.dice.f64() < self.throttles { Err(ElbError::Throttled("throttled".into())) } else { Ok(reply) }
    }
}
