//! Flags that more than one command takes.

use std::path::PathBuf;
use std::time::Duration;

use crate::cluster::{self, DEFAULT_ALB_PREFIX, Parser};
use crate::elb;
use crate::evidence::{Name, Proxy};

/// Which cluster to talk to, chosen as with kubectl.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file to use [default: KUBECONFIG, the pod's account, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

impl Connection {
    pub async fn connect(&self) -> Result<kube::Client, cluster::Error> {
        cluster::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "AWS")]
pub struct Aws {
    /// ELBv2 calls a second, retries included; the whole account has 10
    #[arg(long, env = "KUBE_BELAY_AWS_RATE", value_name = "CALLS", default_value = "1", value_parser = rate)]
    pub aws_rate: f64,

    /// ELBv2 calls that may be made at once after a quiet spell
    #[arg(long, env = "KUBE_BELAY_AWS_BURST", value_name = "CALLS", default_value = "10")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub aws_burst: u32,

    /// IAM roles that a TargetGroupBinding may have the guard assume, comma-separated
    #[arg(long, env = "KUBE_BELAY_AWS_ROLES", value_name = "ARNS", value_delimiter = ',')]
    pub aws_roles: Vec<String>,

    /// The load balancer controller's annotation prefix
    #[arg(long, env = "KUBE_BELAY_ALB_ANNOTATION_PREFIX", value_name = "PREFIX", default_value = DEFAULT_ALB_PREFIX)]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub alb_annotation_prefix: String,
}

impl Aws {
    pub fn config(&self) -> elb::Config {
        elb::Config { rate: self.aws_rate, burst: self.aws_burst, roles: names(&self.aws_roles) }
    }

    pub fn parser(&self) -> Parser {
        Parser { alb_prefix: self.alb_annotation_prefix.trim_end_matches('/').into(), ..Parser::default() }
    }
}

/// Under its own name, clap would take the option for a flag that may have no value.
type Entry = Option<Proxy>;

#[derive(Clone, Debug, clap::Args)]
pub(super) struct Routers {
    /// Routers to guard besides ALBs, NLBs, Istio and Gateway API, comma-separated: ingress (any other class), nginx,
    /// traefik
    #[arg(long, env = "KUBE_BELAY_ROUTERS", value_name = "NAMES", value_delimiter = ',', value_parser = router)]
    routers: Vec<Entry>,
}

impl Routers {
    pub(super) fn parser(&self, aws: &Aws) -> Parser {
        Parser { routers: self.routers.iter().flatten().copied().collect(), ..aws.parser() }
    }
}

/// An empty entry names none.
fn router(text: &str) -> Result<Option<Proxy>, String> {
    match Proxy::ALL.iter().copied().find(|proxy| proxy.as_str() == text.trim()) {
        None if !text.trim().is_empty() => {
            let mut names: Vec<_> = Proxy::ALL.iter().map(|proxy| proxy.as_str()).collect();
            let last = names.pop().unwrap_or_default();
            Err(format!("expected {} or {last}", names.join(", ")))
        }
        found => Ok(found),
    }
}

/// The entries of a comma-separated flag, without spaces or empty ones.
pub fn names(list: &[String]) -> Vec<Name> {
    list.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).map(Name::from).collect()
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.trim().trim_end_matches("/s").parse().ok().filter(|rate| (0.01..=10_000.0).contains(rate));
    rate.ok_or("expected a number of calls a second, from 0.01 to 10000")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text.trim()).or(Err("expected a duration such as 90s or 10m"))?;
    if duration > Duration::from_secs(30 * 24 * 3600) { Err("expected at most 30 days") } else { Ok(duration) }
}
