//! `kube-belay scan`: what a guard would see, from one listing of the cluster and one reading of ELBv2. It has no
//! history, so it goes by declared and live shares alone.

mod coverage;
mod findings;
mod survey;
mod weights;

use std::process::ExitCode;

use serde::Serialize;

use self::coverage::Workload;
use self::findings::{Finding, Severity};
use self::survey::Survey;
use super::Failure;
use super::objects::{Cluster, Scope};
use super::options::{Aws, Connection};
use super::output::{Output, Page, RED, YELLOW, count, percent, progress};
use crate::evidence::Name;

const RISKY: u8 = 3;
const INCOMPLETE: u8 = 4;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "scan")]
#[command(
    after_help = "Exits with 3 if there is a finding that --fail-on covers, else with 4 if something could not be read."
)]
pub(super) struct Flags {
    #[command(flatten)]
    scope: Scope,

    /// The mildest finding that fails the scan
    #[arg(long, value_name = "SEVERITY", default_value = "error")]
    fail_on: FailOn,

    /// Read the cluster only, and leave live weights out
    #[arg(long)]
    no_aws: bool,

    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    aws: Aws,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum FailOn {
    Error,
    Warning,
    Never,
}

#[derive(Serialize)]
struct Report {
    /// Absent for all.
    namespace: Option<Name>,
    workloads: Vec<Workload>,
    findings: Vec<Finding>,
    /// What could not be read, and so was not checked.
    unchecked: Vec<String>,
}

pub(super) async fn run(flags: Flags, connection: &Connection) -> Result<ExitCode, Failure> {
    let cluster = Cluster::connect(connection).await?;
    let surveyed = async {
        let mut survey = Survey::take(&cluster, flags.scope.resolve(&cluster), &flags.aws.parser()).await?;
        if !flags.no_aws {
            weights::read(&mut survey, flags.aws.config()).await?;
        }
        Ok::<_, Failure>(survey)
    };
    let survey = surveyed.await;
    progress("");
    let survey = survey?;

    let workloads = coverage::workloads(&survey);
    let findings = findings::find(&survey, &workloads);
    let report = Report { namespace: survey.namespace, workloads, findings, unchecked: survey.unchecked };
    flags.output.show(&report, |page| render(page, &report))?;

    let fails = |finding: &Finding| match flags.fail_on {
        FailOn::Error => finding.severity == Severity::Error,
        FailOn::Warning => true,
        FailOn::Never => false,
    };
    Ok(match (report.findings.iter().any(fails), report.unchecked.is_empty()) {
        (true, _) => ExitCode::from(RISKY),
        (false, false) => ExitCode::from(INCOMPLETE),
        (false, true) => ExitCode::SUCCESS,
    })
}

fn render(page: &mut Page, report: &Report) {
    let (guarded, others): (Vec<_>, Vec<_>) = report.workloads.iter().partition(|it| it.unguarded.is_none());
    if !guarded.is_empty() {
        page.heading("Would be guarded");
        let rows = guarded.iter().flat_map(|workload| {
            workload.backends.iter().enumerate().map(|(index, it)| {
                let share = |share: Option<f64>| share.map_or("-".into(), |share| percent(share).to_string());
                let name = if index == 0 { workload.object.to_string() } else { String::new() };
                [name, it.backend.clone(), it.router.into(), share(it.declared_share), share(it.live_share)]
            })
        });
        page.table(["WORKLOAD", "BACKEND", "ROUTER", "DECLARED", "LIVE"], rows);
    }
    if !others.is_empty() {
        page.heading("Would not be guarded");
        page.table(
            ["WORKLOAD", "WHY"],
            others.iter().map(|it| [it.object.to_string(), it.unguarded.clone().unwrap_or_default()]),
        );
    }
    if !report.findings.is_empty() {
        page.heading("Findings");
    }
    for Finding { severity, check, object, problem, fix } in &report.findings {
        let (style, word) = if *severity == Severity::Error { (RED, "error") } else { (YELLOW, "warning") };
        page.styled("  ", style, format!("{word} ({check}): {object}"));
        page.paragraph("    ", problem);
        page.paragraph("    ", &format!("Fix: {fix}"));
    }
    if !report.unchecked.is_empty() {
        page.heading("Not checked");
        report.unchecked.iter().for_each(|line| page.styled("  ", YELLOW, line));
    }

    let errors = report.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    page.heading(format!(
        "{} of {} in {} would be guarded; {}, {}.",
        guarded.len(),
        count(report.workloads.len(), "workload"),
        report.namespace.as_ref().map_or("the cluster".into(), |name| format!("the namespace {name}")),
        count(errors, "error"),
        count(report.findings.len() - errors, "warning"),
    ));
}
