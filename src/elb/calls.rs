//! The ELBv2 calls that make up one job. A reading is whole or it is an error.

use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_elasticloadbalancingv2::error::{ProvideErrorMetadata, SdkError};

use super::rules::{Rules, target};
use super::schedule::Job;
use super::{Error, Reader};
use crate::clock::now;
use crate::evidence::{Name, TargetDescription};

const PAGE_SIZE: i32 = 400;
/// More calls than this in one walk mean that the markers go round in a circle.
const MAX_CALLS: u32 = 1000;
const TRIES_WHEN_THROTTLED: u32 = 3;

pub(super) struct Calls<'a> {
    pub reader: &'a Reader,
    pub job: &'a mut Job,
    pub client: Client,
    pub made: u32,
}

impl Calls<'_> {
    async fn call<T, E, F>(&mut self, operation: &'static str, send: impl Fn(&Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        self.made += 1;
        if self.made > MAX_CALLS {
            return Err(Error::Incomplete(operation));
        }
        for _ in 0..TRIES_WHEN_THROTTLED {
            while let Some(wait) = { self.reader.schedule.lock().call(self.job, now()) } {
                tokio::time::sleep(wait).await;
            }
            let answer = send(&self.client).await.map_err(|error| Error::of(operation, &error));
            self.reader.count(operation, answer.as_ref().err());
            if !matches!(answer, Err(Error::Throttled(_))) {
                return answer;
            }
        }
        Err(Error::Throttled(operation))
    }

    /// The group's load balancer. Groups are asked for one at a time, because one bad ARN fails a whole batch.
    pub async fn locate(&mut self) -> Result<Option<Name>, Error> {
        let (operation, arn) = ("DescribeTargetGroups", self.job.group.clone());
        let answer =
            self.call(operation, |client| client.describe_target_groups().target_group_arns(&*arn).send()).await?;
        let group = answer.target_groups().iter().find(|group| group.target_group_arn() == Some(&arn));
        Ok(group.ok_or(Error::Incomplete(operation))?.load_balancer_arns().first().map(Name::from))
    }

    pub async fn walk(&mut self, balancer: &str) -> Result<Rules, Error> {
        let (mut rules, mut listeners, mut marker) = (Rules::default(), Vec::new(), None);
        let operation = "DescribeListeners";
        loop {
            let send = |client: &Client| {
                client
                    .describe_listeners()
                    .load_balancer_arn(balancer)
                    .page_size(PAGE_SIZE)
                    .set_marker(marker.clone())
                    .send()
            };
            let page = self.call(operation, send).await?;
            listeners.extend(page.listeners.ok_or(Error::Incomplete(operation))?);
            marker = page.next_marker.filter(|marker| !marker.is_empty());
            if marker.is_none() {
                break;
            }
        }
        for listener in listeners {
            let arn = listener.listener_arn().ok_or(Error::Incomplete(operation))?;
            let port = listener.port().and_then(|port| port.try_into().ok());
            rules.add(arn, port, None, listener.default_actions());
            self.rules_of(arn, port, &mut rules).await?;
        }
        Ok(rules)
    }

    async fn rules_of(&mut self, listener: &str, port: Option<u16>, rules: &mut Rules) -> Result<(), Error> {
        let (operation, mut marker) = ("DescribeRules", None);
        loop {
            let send = |client: &Client| {
                client.describe_rules().listener_arn(listener).page_size(PAGE_SIZE).set_marker(marker.clone()).send()
            };
            let page = self.call(operation, send).await?;
            for rule in page.rules.ok_or(Error::Incomplete(operation))? {
                // The default rule repeats the listener's default actions, as of a moment later. Both count.
                match rule.is_default() {
                    Some(true) => rules.add(listener, port, None, rule.actions()),
                    _ => rules.add(rule.rule_arn().unwrap_or(listener), port, Some(rule.conditions()), rule.actions()),
                }
            }
            marker = page.next_marker.filter(|marker| !marker.is_empty());
            if marker.is_none() {
                rules.0.values_mut().for_each(|all| all.sort_by(|a, b| a.id.cmp(&b.id)));
                rules.0.values_mut().for_each(Vec::dedup);
                return Ok(());
            }
        }
    }

    pub async fn health(&mut self) -> Result<Vec<TargetDescription>, Error> {
        let (operation, arn) = ("DescribeTargetHealth", self.job.group.clone());
        let answer =
            self.call(operation, |client| client.describe_target_health().target_group_arn(&*arn).send()).await?;
        let targets = answer.target_health_descriptions.and_then(|all| all.iter().map(target).collect());
        targets.ok_or(Error::Incomplete(operation))
    }
}
