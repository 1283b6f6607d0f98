//! `kube-belay status`: what the running guard knows, from all its replicas.

mod caught;
mod fetch;
mod render;

use std::io::IsTerminal;
use std::time::Duration;

use futures::future::join_all;

use self::fetch::Source;
use super::Failure;
use super::objects::{Cluster, GuardPlace, Scope};
use super::options::Connection;
use super::output::{Format, Output, warn};
use crate::evidence::Name;
use crate::guard::status::Snapshot;

const REFRESH: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "status")]
pub(super) struct Flags {
    #[command(flatten)]
    scope: Scope,

    /// Show it again every 2s, until interrupted
    #[arg(long, short)]
    watch: bool,

    /// Read this status listener and no cluster, such as http://127.0.0.1:8081; repeat it for each replica
    #[arg(long, value_name = "URL", value_parser = url)]
    url: Vec<http::uri::Authority>,

    #[command(flatten)]
    guard: GuardPlace,
    #[command(flatten)]
    output: Output,
}

fn url(text: &str) -> Result<http::uri::Authority, &'static str> {
    let address = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
    let authority = address.parse().ok().filter(|it: &http::uri::Authority| it.port().is_some());
    authority.ok_or("expected http://HOST:PORT")
}

pub(super) async fn run(flags: Flags, connection: &Connection) -> Result<(), Failure> {
    let mut guard = None;
    let mut namespace = flags.scope.namespace.clone().filter(|_| !flags.scope.all_namespaces);
    if flags.url.is_empty() {
        let cluster = Cluster::connect(connection).await?;
        namespace = flags.scope.resolve(&cluster);
        guard = Some((flags.guard.find(&cluster).await?.0, cluster));
    }

    let redraws = flags.watch && flags.output.format != Format::Json && std::io::stdout().is_terminal();
    for round in 0_u64.. {
        let sources = match &guard {
            Some((place, cluster)) => Source::pods(cluster, place).await,
            None => Ok(flags.url.iter().cloned().map(Source::Direct).collect()),
        };
        let outcome = async { gather(&sources?, namespace.as_ref()).await }.await;
        if redraws {
            print!("\x1b[H\x1b[2J");
        }
        match outcome {
            Ok((snapshot, missing)) => {
                let wide = flags.output.format == Format::Wide;
                let read =
                    flags.output.show(&snapshot, |page| render::render(page, &snapshot, namespace.as_ref(), wide))?;
                missing.iter().for_each(|cause| warn(format!("holds and the audit summary may lack a part: {cause}")));
                if !read || !flags.watch {
                    break;
                }
            }
            // A watch outlives a restart of the guard.
            Err(failure) if round > 0 => warn(failure),
            Err(failure) => return Err(failure),
        }
        tokio::time::sleep(REFRESH).await;
    }
    Ok(())
}

/// What the replicas that answer say, and why the others do not.
async fn gather(sources: &[Source], namespace: Option<&Name>) -> Result<(Snapshot, Vec<String>), Failure> {
    let (mut snapshots, mut missing) = (Vec::new(), Vec::new());
    for (source, answer) in sources.iter().zip(join_all(sources.iter().map(|it| it.read(namespace))).await) {
        match answer {
            Ok(snapshot) => snapshots.push(snapshot),
            Err(cause) => missing.push(format!("cannot read {source}: {cause}")),
        }
    }
    if snapshots.is_empty() { Err(missing.join("; ").into()) } else { Ok((Snapshot::merge(snapshots), missing)) }
}
