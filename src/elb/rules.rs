//! ELBv2's answers as the evidence's types.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_elasticloadbalancingv2::types::{Action, RuleCondition, TargetHealthDescription};

use crate::evidence::{Condition, Health, LiveRule, Matcher, Name, Share, Target, TargetDescription};

/// The rules of one load balancer, by the groups that they name.
#[derive(Default)]
pub(super) struct Rules(pub BTreeMap<Name, Vec<LiveRule>>);

impl Rules {
    /// Authentication actions may come before the forward. They name no group, and are passed over.
    pub(super) fn add(
        &mut self,
        id: &str,
        listener: Option<u16>,
        conditions: Option<&[RuleCondition]>,
        actions: &[Action],
    ) {
        for action in actions {
            let config = action.forward_config();
            let tuples = config.map_or(&[][..], |config| config.target_groups());
            let mut weights: Vec<_> =
                tuples.iter().filter_map(|it| Some((it.target_group_arn()?, it.weight()))).collect();
            if weights.is_empty() {
                weights.extend(action.target_group_arn().map(|arn| (arn, None)));
            }
            let known = |weight: Option<i32>| u64::try_from(weight?).ok();
            let total: Option<u64> = weights.iter().map(|(_, weight)| known(*weight)).sum();
            let sticky =
                config.and_then(|it| it.target_group_stickiness_config()).filter(|it| it.enabled() == Some(true));
            let stickiness = Duration::from_secs(sticky.and_then(|it| known(it.duration_seconds())).unwrap_or(0));
            for (arn, weight) in &weights {
                self.0.entry((*arn).into()).or_default().push(LiveRule {
                    id: id.into(),
                    share: known(*weight).zip(total).map_or(Share::ALL, |(weight, total)| Share::of(weight, total)),
                    groups: weights.len(),
                    stickiness,
                    matcher: conditions.map(matcher),
                    listener,
                });
            }
        }
    }
}

fn matcher(conditions: &[RuleCondition]) -> Matcher {
    let mut all = Vec::new();
    for it in conditions {
        let mut add = |lists: [&[String]; 2], condition: &dyn Fn(&str) -> Condition| {
            all.extend(lists.into_iter().flatten().map(|value| condition(value)));
        };
        let path = |value: &str| Condition::Path(value.into());
        match it.field() {
            Some("host-header") => add([it.values(), it.regex_values()], &Condition::host),
            Some("path-pattern") => add([it.values(), it.regex_values()], &path),
            _ => {}
        }
        it.host_header_config().into_iter().for_each(|it| add([it.values(), it.regex_values()], &Condition::host));
        it.path_pattern_config().into_iter().for_each(|it| add([it.values(), it.regex_values()], &path));
        it.http_request_method_config().into_iter().for_each(|it| add([it.values(), &[]], &Condition::method));
        it.source_ip_config().into_iter().for_each(|it| add([it.values(), &[]], &Condition::source));
        if let Some(header) = it.http_header_config() {
            let name = header.http_header_name().unwrap_or_default();
            add([header.values(), header.regex_values()], &|value| Condition::header(name, value));
        }
        let pairs = it.query_string_config().into_iter().flat_map(|config| config.values());
        all.extend(pairs.map(|it| Condition::query(it.key().unwrap_or_default(), it.value().unwrap_or_default())));
    }
    Matcher::of(all)
}

/// Absent if the description lacks its target or its state.
pub(super) fn target(description: &TargetHealthDescription) -> Option<TargetDescription> {
    let (state, target) = (description.target_health()?.state()?.as_str(), description.target()?);
    let health = match state {
        "healthy" => Health::Healthy,
        "unhealthy" => Health::Unhealthy,
        "draining" | "unhealthy.draining" => Health::Draining,
        "unused" => Health::Unused,
        // The other reason for this state is an error inside ELB, which proves nothing about the target.
        "unavailable" if description.target_health()?.reason().is_none_or(|it| it.as_str() != "Elb.InternalError") => {
            Health::Unchecked
        }
        // It may get traffic, and cannot be relied on.
        _ => Health::Initial,
    };
    // A zonal shift leaves the health as it was. `unknown` says that ELB could not tell whether there is one.
    let overridden = description.administrative_override().and_then(|it| it.state());
    let shifted = overridden.is_some_and(|it| !matches!(it.as_str(), "no_override" | "unknown"));
    let ip = target.id()?.parse().ok();
    Some(TargetDescription {
        target: Target { ip, health: if shifted { health.min(Health::Unused) } else { health } },
        port: target.port().and_then(|port| port.try_into().ok()),
        instance: target.id().filter(|_| ip.is_none()).map(Name::from),
        failing: state == "unhealthy.draining",
    })
}
