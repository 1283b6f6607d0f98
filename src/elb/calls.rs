//! One ELBv2 call, and its answer in the engine's terms.

use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_elasticloadbalancingv2::error::{ProvideErrorMetadata, SdkError};
use prometheus::{Gauge, IntCounter, IntCounterVec, Registry, opts};

use super::aws::Clients;
use super::rules::{Rules, target};
use super::{Config, Error};
use crate::engine::{ElbCall, ElbError, ElbReply, Listener, Operation};
use crate::evidence::Name;

const PAGE_SIZE: i32 = 400;

pub(crate) struct Caller {
    clients: Clients,
    calls: IntCounterVec,
    throttles: IntCounter,
    /// The limiter is the engine's, so its driver sets this.
    pub rate: Gauge,
}

impl Caller {
    pub(crate) fn new(config: &Config, registry: &Registry) -> prometheus::Result<Self> {
        let calls = opts!("kube_belay_aws_calls_total", "ELBv2 calls, retries included.");
        let caller = Self {
            clients: Clients::new(config.roles.clone()),
            calls: IntCounterVec::new(calls, &["operation", "outcome"])?,
            throttles: IntCounter::new("kube_belay_aws_throttles_total", "ELBv2 calls that AWS throttled.")?,
            rate: Gauge::new("kube_belay_aws_rate_limit", "ELBv2 calls a second that the limiter allows now.")?,
        };
        caller.rate.set(config.rate);
        registry.register(Box::new(caller.calls.clone()))?;
        registry.register(Box::new(caller.throttles.clone()))?;
        registry.register(Box::new(caller.rate.clone()))?;
        Ok(caller)
    }

    pub(crate) async fn call(&self, call: &ElbCall) -> Result<ElbReply, ElbError> {
        let reply = async { self.send(&self.clients.for_group(&call.group, call.role.as_ref()).await?, call).await };
        match reply.await {
            Ok(reply) => Ok(reply),
            Err(Error::NotFound { code, .. }) if code == "TargetGroupNotFound" => Ok(ElbReply::GroupNotFound),
            Err(error @ Error::NotFound { .. }) => Err(ElbError::NotFound(error.to_string().into())),
            Err(error @ Error::Throttled(_)) => Err(ElbError::Throttled(error.to_string().into())),
            Err(error) => Err(ElbError::Failed(error.to_string().into())),
        }
    }

    fn count<T, E>(&self, operation: &'static str, answer: Result<T, SdkError<E>>) -> Result<T, Error>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let answer = answer.map_err(|error| Error::of(operation, &error));
        self.calls.with_label_values(&[operation, answer.as_ref().map_or_else(Error::outcome, |_| "ok")]).inc();
        self.throttles.inc_by(matches!(answer, Err(Error::Throttled(_))).into());
        answer
    }

    async fn send(&self, client: &Client, call: &ElbCall) -> Result<ElbReply, Error> {
        let (name, arn) = (call.operation.as_str(), call.group.as_str());
        let incomplete = || Error::Incomplete(name);
        match &call.operation {
            Operation::DescribeTargetGroups => {
                let answer = self.count(name, client.describe_target_groups().target_group_arns(arn).send().await)?;
                let group = answer.target_groups().iter().find(|group| group.target_group_arn() == Some(arn));
                Ok(ElbReply::Balancer(group.ok_or_else(incomplete)?.load_balancer_arns().first().map(Name::from)))
            }
            Operation::DescribeTargetHealth => {
                let answer = self.count(name, client.describe_target_health().target_group_arn(arn).send().await)?;
                let targets = answer.target_health_descriptions.and_then(|all| all.iter().map(target).collect());
                Ok(ElbReply::Targets(targets.ok_or_else(incomplete)?))
            }
            Operation::DescribeListeners { balancer, marker } => {
                let request = client.describe_listeners().load_balancer_arn(balancer.as_str());
                let page = self.count(name, request.page_size(PAGE_SIZE).set_marker(marker.clone()).send().await)?;
                let (mut listeners, mut rules) = (Vec::new(), Rules::default());
                for listener in page.listeners.ok_or_else(incomplete)? {
                    let arn = listener.listener_arn().ok_or_else(incomplete)?;
                    let port = listener.port().and_then(|port| port.try_into().ok());
                    rules.add(arn, port, None, listener.default_actions());
                    listeners.push(Listener { arn: arn.into(), port });
                }
                Ok(page_of(listeners, rules, page.next_marker))
            }
            Operation::DescribeRules { listener, marker } => {
                let request = client.describe_rules().listener_arn(listener.arn.as_str());
                let page = self.count(name, request.page_size(PAGE_SIZE).set_marker(marker.clone()).send().await)?;
                let mut rules = Rules::default();
                for rule in page.rules.ok_or_else(incomplete)? {
                    match rule.is_default() {
                        Some(true) => rules.add(&listener.arn, listener.port, None, rule.actions()),
                        _ => rules.add(
                            rule.rule_arn().unwrap_or(&listener.arn),
                            listener.port,
                            Some(rule.conditions()),
                            rule.actions(),
                        ),
                    }
                }
                Ok(page_of(Vec::new(), rules, page.next_marker))
            }
        }
    }
}

fn page_of(listeners: Vec<Listener>, rules: Rules, marker: Option<String>) -> ElbReply {
    let rules = rules.0.into_iter().flat_map(|(group, all)| all.into_iter().map(move |rule| (group.clone(), rule)));
    ElbReply::Page { listeners, rules: rules.collect(), marker: marker.filter(|marker| !marker.is_empty()) }
}
