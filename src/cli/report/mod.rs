//! `kube-belay report`: what the stored decision records add up to.

mod markdown;
mod render;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use serde::Serialize;

use self::markdown::Markdown;
use super::Failure;
use super::objects::{self, Cluster, GuardPlace};
use super::options::{Connection, duration};
use super::output::{self, Output};
use crate::clock::now;
use crate::cluster::config_map::ConfigMap;
use crate::evidence::{Kind, Mode, Name, Settings, Span};
use crate::records::{KEPT_FOR, SHARDS, Shard, Summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// For a ticket
    Markdown,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "report")]
pub(super) struct Flags {
    /// How far back to look; records are kept for 14 days
    #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = duration)]
    since: Duration,

    /// Report on this namespace alone [default: all]
    #[arg(long, short, value_name = "NAME", value_parser = objects::name)]
    namespace: Option<Name>,

    /// Report on every namespace, which is the default
    #[arg(long, short = 'A')]
    all_namespaces: bool,

    /// Output format
    #[arg(long = "output", short = 'o', value_name = "FORMAT", default_value = "text")]
    format: Format,

    #[command(flatten)]
    guard: GuardPlace,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    guard_namespace: Name,
    /// Absent for all.
    namespace: Option<Name>,
    #[serde(flatten)]
    summary: Summary,
    /// What could not be read.
    problems: Vec<String>,
    /// They enforce the namespaces that are ready.
    commands: Vec<String>,
}

pub(super) async fn run(flags: Flags, connection: &Connection) -> Result<(), Failure> {
    let cluster = Cluster::connect(connection).await?;
    let (guard_namespace, _) = flags.guard.find(&cluster).await?;
    let reads = (0..SHARDS).map(|shard| ConfigMap::decisions(&cluster.api, &guard_namespace, shard));
    let stored = try_join_all(reads).await.map_err(|error| format!("cannot read the decision records: {error}"))?;

    let (mut shards, mut problems, now) = (Vec::new(), Vec::new(), now());
    for config_map in stored {
        let (shard, unusable) = Shard::open(&config_map.data, now);
        shards.push(shard);
        problems.extend(unusable.iter().map(|what| format!("ConfigMap {} {what}", config_map.name())));
    }
    if flags.since > KEPT_FOR {
        output::warn("records are kept for 14 days, so the report goes back no further");
    }
    let namespace = flags.namespace.filter(|_| !flags.all_namespaces);
    let mut summary =
        Summary::new(&shards, Span { from: now - flags.since.min(KEPT_FOR), to: now }, namespace.as_ref());
    let mut undecided = BTreeSet::new();
    let note = |item: serde_json::Value| {
        let keys = ["annotations", "labels"].into_iter().filter_map(|map| item["metadata"][map].as_object()).flatten();
        let settings = Settings::parse(keys.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))));
        let enforces = settings.values().is_some_and(|values| values.mode == Some(Mode::Enforce));
        undecided.extend(item["metadata"]["name"].as_str().filter(|_| !enforces).map(Name::from));
    };
    // A namespace that has been deleted, or enforces by now, needs no advice. Whoever may not list them gets them all.
    if cluster.list(Kind::Namespace, None, ("labelSelector", ""), note).await.is_ok() {
        summary.namespaces.retain(|name| undecided.contains(name));
    }
    let commands = commands(&guard_namespace, &summary.namespaces.ready);
    let report = Report { guard_namespace, namespace, summary, problems, commands };

    match flags.format {
        Format::Json => Output { format: output::Format::Json }.show(&report, |_| ())?,
        Format::Text => Output { format: output::Format::Text }.show(&report, |page| render::render(page, &report))?,
        Format::Markdown => {
            let mut markdown = Markdown::default();
            render::render(&mut markdown, &report);
            output::print(&markdown.0)?
        }
    };
    Ok(())
}

/// They are meant to be pasted into a shell, so a name that no namespace can have is left out.
fn commands(guard_namespace: &str, ready: &[Name]) -> Vec<String> {
    let names: Vec<_> = ready.iter().filter(|name| objects::name(name).is_ok()).map(Name::as_str).collect();
    let grant = format!(
        "helm upgrade kube-belay deploy/helm/kube-belay --namespace {guard_namespace} --reuse-values --set allowEnforce=true"
    );
    let label =
        |names: &[&str]| format!("kubectl label namespace {} kube-belay.io/mode=enforce --overwrite", names.join(" "));
    (!names.is_empty()).then_some(grant).into_iter().chain(names.chunks(25).map(label)).collect()
}
