//! `make bench`: measures the guard beside a floor and OPA, and prints each figure with its target.
//!
//! A missed target is reported and is no failure. An answer other than the intended verdict is one.

mod account;
mod cluster;
mod floor;
#[expect(dead_code, reason = "only Argo Rollouts is run here")]
#[path = "../peers/kit.rs"]
mod kit;
mod load;
mod report;
mod review;
mod rows;
mod servers;
mod turns;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use cluster::{Cluster, Shape};
use report::Report;
use rows::delay::Case;
use servers::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Row {
    /// Reviews a second and p99, beside the floor and OPA
    Reviews,
    /// The same in the large cluster, and in one namespace
    Large,
    /// A scale through the API server
    Scale,
    /// A pod DELETE and an eviction that touch no backend, through the API server
    PodDelete,
    /// Time until ready
    Ready,
    /// Peak memory, in the usual cluster
    Memory,
    /// Peak memory, in the large cluster
    MemoryLarge,
    /// The sidecar's idle memory
    Sidecar,
    /// AWS calls at rest
    Rest,
    /// One rollout, from safe to released
    Release,
    /// 50 rollouts at once, which `delay` includes
    Rollouts,
    /// The time that the guard adds to a release
    Delay,
    /// Edits of a VirtualService with 100 and with 1,000 routes
    Routes,
    /// Memory and metric series under churn
    Churn,
}

#[derive(Parser)]
struct Flags {
    /// The rows to measure; all of them by default
    #[arg(value_delimiter = ',')]
    rows: Vec<Row>,

    /// The program to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_kube-belay"))]
    binary: PathBuf,

    /// Load balancers in the usual cluster. Each comes with 30 Services, 300 pods and 10 target groups
    #[arg(long, default_value = "50", value_parser = clap::value_parser!(u32).range(3..=500))]
    size: u32,

    /// Replay the usual cluster too, which saves minutes. `scale`, `pod-delete` and `ready` need the API server
    #[arg(long)]
    replay: bool,

    /// How long each load runs, in each of its rounds
    #[arg(long, default_value = "2")]
    seconds: f64,

    #[arg(long, default_value = "30", value_parser = clap::value_parser!(u32).range(6..))]
    churn_minutes: u32,

    /// The cases of `delay` to measure; all of them by default
    #[arg(long, value_delimiter = ',')]
    cases: Vec<Case>,

    /// The seconds after which `delay` stops waiting for a release, a hold or a caught pod, and `routes` for its edits
    #[arg(long, default_value = "300", value_parser = clap::value_parser!(u32).range(90..))]
    patience: u32,

    /// Print the timeline, and the guard's logs and status, after each case of `delay`
    #[arg(long)]
    trace: bool,

    /// Be the floor
    #[arg(long, hide = true, num_args = 3, value_names = ["ADDRESS", "CERT", "KEY"])]
    floor: Vec<String>,

    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let flags = Flags::parse();
    match &flags.floor[..] {
        [address, cert, key] => floor::run(address, cert, key),
        _ => measure(&flags),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn measure(flags: &Flags) {
    let wanted = |row| flags.rows.is_empty() || flags.rows.contains(&row);
    let (host, mut report, usual) = (Host::new(&flags.binary), Report::default(), Shape::spread(flags.size));

    if [Row::Reviews, Row::Large, Row::Scale, Row::PodDelete, Row::Ready, Row::Memory].into_iter().any(wanted) {
        let real = !flags.replay || [Row::Scale, Row::PodDelete, Row::Ready].into_iter().any(wanted);
        let cluster = if real { Cluster::real(usual).await } else { Cluster::replayed(usual).await };
        if wanted(Row::Ready) {
            rows::ready::measure(&host, &cluster, &mut report).await;
        }
        if wanted(Row::Scale) {
            rows::scale::measure(&host, &cluster, &mut report).await;
        }
        if wanted(Row::PodDelete) {
            rows::pod_delete::measure(&host, &cluster, &mut report).await;
        }
        if wanted(Row::Reviews) || wanted(Row::Large) {
            let sides = rows::reviews::Sides { peers: wanted(Row::Reviews), shapes: wanted(Row::Large) };
            rows::reviews::measure(&host, &cluster, sides, flags.seconds, &mut report).await;
        }
        if wanted(Row::Memory) {
            rows::memory::peak(&host, &cluster, ("usual", 48.0), &mut report).await;
        }
    }
    if wanted(Row::MemoryLarge) {
        rows::memory::peak(&host, &Cluster::replayed(usual.tenfold()).await, ("large", 192.0), &mut report).await;
    }
    if wanted(Row::Sidecar) {
        rows::memory::sidecar(&host, &mut report).await;
    }
    if wanted(Row::Rest) {
        rows::aws::at_rest(&host, &Cluster::replayed(usual).await, &mut report).await;
    }
    let (patience, trace) = (testbed::secs(flags.patience.into()), flags.trace);
    let setting = rows::delay::Setting::new(&host.binary, flags.size, patience, trace);
    if wanted(Row::Release) {
        rows::delay::rollouts::one(&setting, &mut report).await;
    }
    let chosen = |case: &Case| {
        (wanted(Row::Delay) && (flags.cases.is_empty() || flags.cases.contains(case)))
            || (wanted(Row::Rollouts) && *case == Case::Rollouts)
    };
    rows::delay::measure(&setting, Case::value_variants().iter().copied().filter(chosen).collect(), &mut report);
    if wanted(Row::Routes) {
        rows::routes::measure(&host, patience, &mut report).await;
    }
    if wanted(Row::Churn) {
        rows::churn::measure(&host, flags.size, flags.churn_minutes, &mut report).await;
    }
    println!("{report}");
}
