//! ELBv2 clients, one for each region and role, and errors that say what to do.

use std::collections::HashMap;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_elasticloadbalancingv2::config::interceptors::AfterDeserializationInterceptorContextRef;
use aws_sdk_elasticloadbalancingv2::config::{Builder, ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_elasticloadbalancingv2::error::{BoxError, ProvideErrorMetadata, SdkError};
use tokio::sync::{Mutex, OnceCell};

use crate::engine::ElbCall;
use crate::evidence::{Name, Role, clip, excerpt};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the TargetGroupBinding has no valid targetGroupARN")]
    NoArn,
    #[error("the TargetGroupBinding asks for the role {0}, which is not listed in --aws-roles")]
    RoleNotListed(String),
    #[error("AWS denied elasticloadbalancing:{operation} ({code}): add it to the guard's IAM policy")]
    Denied { operation: &'static str, code: String },
    #[error("AWS is throttling {0}")]
    Throttled(&'static str),
    #[error("{operation} answered {code}")]
    NotFound { operation: &'static str, code: String },
    #[error("{0} did not answer in time")]
    TimedOut(&'static str),
    #[error("{0} gave an incomplete answer")]
    Incomplete(&'static str),
    #[error("{operation} failed: {cause}")]
    Failed { operation: &'static str, cause: String },
}

impl Error {
    pub(super) fn of<E>(operation: &'static str, error: &SdkError<E>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let status = error.raw_response().map(|response| response.status().as_u16());
        match error.code().map(excerpt) {
            Some(code) if code.contains("Throttl") || code == "RequestLimitExceeded" => Self::Throttled(operation),
            Some(code) if code.starts_with("AccessDenied") || code == "UnauthorizedOperation" => {
                Self::Denied { operation, code }
            }
            Some(code) if code.ends_with("NotFound") => Self::NotFound { operation, code },
            Some(code) => {
                Self::Failed { operation, cause: format!("{code}: {}", excerpt(error.message().unwrap_or_default())) }
            }
            None if status == Some(429) => Self::Throttled(operation),
            None if matches!(error, SdkError::TimeoutError(_)) => Self::TimedOut(operation),
            None => {
                // The SDK's outer errors say only which phase failed.
                let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
                let causes: Vec<_> = causes.map(ToString::to_string).collect();
                let cause = causes[causes.len().saturating_sub(2)..].join(": ");
                let status = status.map(|status| format!("HTTP {status}: ")).unwrap_or_default();
                Self::Failed { operation, cause: clip(&format!("{status}{cause}"), 240) }
            }
        }
    }

    /// For the `outcome` label of the call counter.
    pub(super) fn outcome(&self) -> &'static str {
        match self {
            Self::Denied { .. } => "denied",
            Self::Throttled(_) => "throttled",
            Self::NotFound { .. } => "not-found",
            Self::TimedOut(_) => "timeout",
            _ => "error",
        }
    }
}

pub(super) struct Clients {
    /// The roles that a binding may have the guard assume.
    roles: Vec<Name>,
    /// Loaded at the first reading, so that a cluster with no load balancer needs no AWS at all.
    base: OnceCell<SdkConfig>,
    clients: Mutex<HashMap<(Name, Option<Role>), Client>>,
}

impl Clients {
    pub(super) fn new(roles: Vec<Name>) -> Self {
        Self { roles, base: OnceCell::new(), clients: Mutex::default() }
    }

    pub(super) async fn for_group(&self, arn: &str, role: Option<&Role>) -> Result<Client, Error> {
        let region = region(arn).ok_or(Error::NoArn)?;
        if let Some(role) = role.filter(|role| !self.roles.contains(&role.arn)) {
            return Err(Error::RoleNotListed(excerpt(&role.arn)));
        }
        let base = self.base.get_or_init(load).await;
        let mut clients = self.clients.lock().await;
        let key = (Name::from(region), role.cloned());
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let mut config = Builder::from(base).region(Region::new(region.to_owned())).interceptor(WholeAnswer);
        if let Some(role) = role {
            let mut provider =
                AssumeRoleProvider::builder(role.arn.as_str()).session_name("kube-belay").configure(base);
            if let Some(id) = &role.external_id {
                provider = provider.external_id(id.as_str());
            }
            config = config.credentials_provider(provider.build().await);
        }
        // Users write the regions and external ids, so their number has no bound of its own.
        if clients.len() >= 256 {
            clients.clear();
        }
        Ok(clients.entry(key).or_insert(Client::from_conf(config.build())).clone())
    }
}

/// Each call goes to the region in its ARN. The configured one serves only for credentials.
async fn load() -> SdkConfig {
    let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else("us-east-1");
    aws_config::defaults(BehaviorVersion::latest())
        .region(region)
        // Retries have to go through the limiter.
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::builder().operation_timeout(ElbCall::TIMEOUT).build())
        .load()
        .await
}

/// The region becomes part of a host name, so it may hold nothing else.
fn region(arn: &str) -> Option<&str> {
    let region = arn.strip_prefix("arn:").filter(|rest| rest.contains(":targetgroup/"))?.split(':').nth(2)?;
    let plain = region.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    (plain && (1..32).contains(&region.len())).then_some(region)
}

/// The SDK reads XML that breaks off as a shorter list, and a rule that is missing would read as no traffic.
#[derive(Debug)]
struct WholeAnswer;

impl Intercept for WholeAnswer {
    fn name(&self) -> &'static str {
        "WholeAnswer"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        let whole = response.body().bytes().is_some_and(|body| body.trim_ascii_end().ends_with(b"Response>"));
        if whole || !response.status().is_success() { Ok(()) } else { Err("the answer is not a whole document".into()) }
    }
}
