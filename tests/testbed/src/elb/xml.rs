//! The XML of ELBv2's answers.

use std::fmt::Display;

use super::model::{Action, Balancer, BalancerType, GroupSpec, Health, Sidelined, TargetId, dns_name};
use super::{Condition, Field};

const XMLNS: &str = "http://elasticloadbalancing.amazonaws.com/doc/2015-12-01/";
const REQUEST_ID: &str = "<RequestId>00000000-0000-0000-0000-000000000000</RequestId>";
const VPC: &str = "vpc-0123456789abcdef0";

pub const GROUP_PORT: u16 = 8080;

/// An element that holds text.
pub fn tag(name: &str, text: impl Display) -> String {
    nest(name, &text.to_string().replace('&', "&amp;").replace('<', "&lt;"))
}

fn nest(name: &str, xml: &str) -> String {
    format!("<{name}>{xml}</{name}>")
}

pub fn list(name: &str, members: impl IntoIterator<Item = String>) -> String {
    nest(name, &members.into_iter().map(|member| nest("member", &member)).collect::<String>())
}

pub fn pair(key: &str, value: &str) -> String {
    tag("Key", key) + &tag("Value", value)
}

pub fn response(action: &str, result: &str) -> String {
    let body = nest(&format!("{action}Result"), result) + &nest("ResponseMetadata", REQUEST_ID);
    format!(r#"<{action}Response xmlns="{XMLNS}">{body}</{action}Response>"#)
}

pub fn error(code: &str, message: &str) -> String {
    let error = nest("Error", &[tag("Type", "Sender"), tag("Code", code), tag("Message", message)].concat());
    format!(r#"<ErrorResponse xmlns="{XMLNS}">{error}{REQUEST_ID}</ErrorResponse>"#)
}

fn protocol(balancer: Option<&Balancer>) -> String {
    tag("Protocol", if balancer.is_some_and(|b| b.kind == BalancerType::Network) { "TCP" } else { "HTTP" })
}

pub fn balancer(balancer: &Balancer) -> String {
    [
        tag("LoadBalancerArn", balancer.arn()),
        tag("LoadBalancerName", &balancer.name),
        tag("DNSName", dns_name(&balancer.name)),
        tag("Type", format!("{:?}", balancer.kind).to_lowercase()),
        tag("Scheme", "internal"),
        tag("VpcId", VPC),
        nest("State", &tag("Code", "active")),
    ]
    .concat()
}

pub fn group(spec: &GroupSpec, balancer: Option<&Balancer>) -> String {
    [
        tag("TargetGroupArn", spec.arn()),
        tag("TargetGroupName", &spec.name),
        protocol(balancer),
        tag("Port", GROUP_PORT),
        tag("VpcId", VPC),
        tag("HealthCheckEnabled", true),
        tag("TargetType", if spec.instance_targets { "instance" } else { "ip" }),
        tag("IpAddressType", if spec.ipv6 { "ipv6" } else { "ipv4" }),
        list("LoadBalancerArns", balancer.map(Balancer::arn)),
    ]
    .concat()
}

pub fn listener(balancer: &Balancer, port: u16) -> String {
    [
        tag("ListenerArn", balancer.listener_arn(port)),
        tag("LoadBalancerArn", balancer.arn()),
        tag("Port", port),
        protocol(Some(balancer)),
        list("DefaultActions", [action(&balancer.listeners[&port].current().default)]),
    ]
    .concat()
}

/// A listener's rules, the default last.
pub fn rules(balancer: &Balancer, port: u16) -> Vec<String> {
    let current = balancer.listeners[&port].current();
    let rule = |priority: usize, conditions: Vec<String>, does: &Action| {
        [
            tag("RuleArn", balancer.rule_arn(port, priority)),
            if priority == 0 { tag("Priority", "default") } else { tag("Priority", priority) },
            tag("IsDefault", priority == 0),
            list("Conditions", conditions),
            list("Actions", [action(does)]),
        ]
        .concat()
    };
    let numbered = current
        .rules
        .iter()
        .zip(1..)
        .map(|(its, priority)| rule(priority, its.conditions.iter().map(condition).collect(), &its.action));
    numbered.chain([rule(0, Vec::new(), &current.default)]).collect()
}

fn condition(Condition { field, values, regex }: &Condition) -> String {
    let (name, config) = match field {
        Field::Host => ("host-header", "HostHeaderConfig"),
        Field::Path => ("path-pattern", "PathPatternConfig"),
        Field::Header(_) => ("http-header", "HttpHeaderConfig"),
        Field::Method => ("http-request-method", "HttpRequestMethodConfig"),
        Field::Query => ("query-string", "QueryStringConfig"),
        Field::SourceIp => ("source-ip", "SourceIpConfig"),
    };
    let member = |value: &String| match (field, value.split_once('=')) {
        (Field::Query, Some((key, value))) => nest("member", &pair(key, value)),
        (Field::Query, None) => nest("member", &tag("Value", value)),
        _ => tag("member", value),
    };
    let values = nest(if *regex { "RegexValues" } else { "Values" }, &values.iter().map(member).collect::<String>());
    let header = if let Field::Header(header) = field { tag("HttpHeaderName", header) } else { String::new() };
    // Hosts and paths are also given in the older form, beside their config.
    let older = if matches!(field, Field::Host | Field::Path) { values.as_str() } else { "" };
    tag("Field", name) + older + &nest(config, &(header + &values))
}

fn action(action: &Action) -> String {
    match action {
        Action::Fixed(status) => {
            tag("Type", "fixed-response") + &nest("FixedResponseConfig", &tag("StatusCode", status))
        }
        Action::Forward { groups, stickiness } => {
            let lone = if let [(arn, _)] = &groups[..] { tag("TargetGroupArn", arn) } else { String::new() };
            let groups =
                list("TargetGroups", groups.iter().map(|(arn, w)| tag("TargetGroupArn", arn) + &tag("Weight", w)));
            let duration = stickiness.map(|seconds| tag("DurationSeconds", seconds)).unwrap_or_default();
            let sticky = nest("TargetGroupStickinessConfig", &(tag("Enabled", stickiness.is_some()) + &duration));
            tag("Type", "forward") + &lone + &nest("ForwardConfig", &(groups + &sticky))
        }
    }
}

/// `health` is `None` for a target that is not registered. The load balancer controller tells that by the reason alone.
pub fn target((id, port): &TargetId, health: Option<Health>, sidelined: Option<Sidelined>) -> String {
    let (registered, health) = (health.is_some(), health.unwrap_or(Health::Unused));
    let reason = match health {
        _ if !registered => tag("Reason", "Target.NotRegistered"),
        Health::Healthy => String::new(),
        Health::Initial => tag("Reason", "Elb.RegistrationInProgress"),
        Health::Unhealthy | Health::UnhealthyDraining => tag("Reason", "Target.FailedHealthChecks"),
        Health::Draining => tag("Reason", "Target.DeregistrationInProgress"),
        Health::Unused => tag("Reason", "Target.NotInUse"),
    };
    let state = tag("State", format!("{health:?}").replace("UnhealthyD", "Unhealthy.D").to_lowercase());
    let (overridden, why) = match sidelined {
        Some(Sidelined::ZonalShift) => ("zonal_shift_active", "ZonalShiftActive"),
        Some(Sidelined::ZonalShiftInDns) => ("zonal_shift_delegated_to_dns", "ZonalShiftDelegatedToDns"),
        Some(Sidelined::ZoneNotEnabled) | None => ("no_override", "NoOverride"),
    };
    let overridden = tag("State", overridden) + &tag("Reason", format!("AdministrativeOverride.{why}"));
    nest("Target", &(tag("Id", id) + &tag("Port", port)))
        + &nest("TargetHealth", &(state + &reason))
        + &nest("AdministrativeOverride", &overridden)
}
