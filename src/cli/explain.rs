//! `kube-belay explain`: the guard's verdict on a write, by a server-side dry run. That takes the path that the real
//! write would, so it also shows whether the guard is called at all.

use std::process::ExitCode;
use std::time::Duration;

use http::{Request, header};
use kube::client::Body;
use serde_json::{Value, json};

use super::Failure;
use super::objects::{Cluster, Named, about};
use super::options::Connection;
use super::output::{BOLD, Output, Page, count, shares, span, style_of, warn};
use crate::cluster::Error;
use crate::evidence::{HoldRecord, Kind, ObjectId, clip};
use crate::guard::status::Reference;
use crate::server::explain::{Explanation, FIELD_MANAGER};

/// Two webhooks in turn may each take 30 s.
const TIMEOUT: Duration = Duration::from_secs(65);
const DENIED: u8 = 3;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "explain")]
#[command(group = clap::ArgGroup::new("what").arg("object").required(true))]
#[command(
    after_help = "Exits with 0 if the write would go through, 3 if it would be denied, and 1 if no guard answered."
)]
pub(super) struct Flags {
    #[command(flatten)]
    named: Named,

    /// The write is a scale to this many pods [default: what a held ReplicaSet was asked for, or 0]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    replicas: Option<u32>,

    /// The write is this JSON merge patch, such as {"spec":{"selector":{"version":"v2"}}}
    #[arg(long, short, value_name = "JSON", conflicts_with = "replicas", value_parser = merge_patch)]
    patch: Option<Value>,

    #[command(flatten)]
    output: Output,
}

fn merge_patch(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map(Value::Object).map_err(|cause| format!("expected a JSON object: {cause}"))
}

pub(super) async fn run(flags: Flags, connection: &Connection) -> Result<ExitCode, Failure> {
    let (kind, _) = flags.named.parse()?;
    if flags.patch.is_none() && !kind.is_scalable() {
        return Err(format!("only workloads have replicas: describe the write to this {kind} with --patch").into());
    }
    let cluster = Cluster::connect(connection).await?;
    let id = flags.named.id(&cluster)?;
    let path = cluster.place(&id).await?.path;
    let stored = cluster.api.get(&path).await.map_err(|error| about(&id, error))?;

    let (write, answer) = match &flags.patch {
        Some(patch) => (format!("Patching {id}"), dry_run(&cluster, &path, patch).await?),
        None => {
            let from = stored["spec"]["replicas"].as_u64().unwrap_or(1);
            let held = stored["metadata"]["labels"]["kube-belay.io/hold"].as_str().and_then(HoldRecord::parse);
            let to = flags.replicas.or(held.map(|record| record.to)).unwrap_or(0);
            let write = format!("Scaling {id} from {from} to {to}");
            if let Some(why) = unjudged(&id, from, to.into()) {
                let result = json!({"object": Reference::from(&id), "write": write, "judged": false, "denied": false, "message": why});
                flags.output.show(&result, |page| {
                    page.styled("", BOLD, &write);
                    page.paragraph("", &why);
                })?;
                return Ok(ExitCode::SUCCESS);
            }
            (write, dry_run(&cluster, &format!("{path}/scale"), &json!({"spec": {"replicas": to}})).await?)
        }
    };

    let explanation = match answer {
        Answer { explanation: Some(explanation), failure } => {
            failure
                .filter(|_| !explanation.denied)
                .into_iter()
                .for_each(|it| warn(format!("it fails all the same: {it}")));
            explanation
        }
        Answer { failure: Some(failure), .. } if failure.contains("failed calling webhook") => {
            return Err(format!("no guard answered, and the write would be rejected: {failure}").into());
        }
        Answer { failure: Some(failure), .. } => return Err(failure.into()),
        Answer { .. } => {
            let or_idle = if flags.patch.is_some() { ", or the patch changes nothing that it judges" } else { "" };
            return Err(format!(
                "no guard answered, so this write would go through unjudged. The guard is down or not installed, \
                 or its webhooks leave out the namespace {}{or_idle}",
                id.namespace
            )
            .into());
        }
    };
    let mut result = json!(explanation);
    (result["object"], result["write"], result["judged"]) = (json!(Reference::from(&id)), json!(write), json!(true));
    flags.output.show(&result, |page| describe(page, &write, &explanation))?;
    Ok(if explanation.denied { ExitCode::from(DENIED) } else { ExitCode::SUCCESS })
}

/// Why the guard would never deny it.
fn unjudged(id: &ObjectId, from: u64, to: u64) -> Option<String> {
    if to >= from {
        return Some("Not judged: it takes no pod away.".into());
    }
    (to > 0 && id.kind != Kind::ReplicaSet).then(|| {
        format!(
            "Not judged: a {} is judged only when it goes to 0. The scale-down of its ReplicaSet is, so ask about \
             that: kube-belay explain rs/NAME -n {} --replicas {to}",
            id.kind, id.namespace
        )
    })
}

struct Answer {
    explanation: Option<Explanation>,
    /// The API server's message, if it would not store the write.
    failure: Option<String>,
}

async fn dry_run(cluster: &Cluster, path: &str, patch: &Value) -> Result<Answer, Error> {
    let request = Request::patch(format!("{path}?dryRun=All&fieldManager={FIELD_MANAGER}"))
        .header(header::CONTENT_TYPE, "application/merge-patch+json")
        .body(Body::from(patch.to_string().into_bytes()))
        .map_err(kube::Error::HttpError)?;
    let exchange = async {
        let (head, body) = cluster.api.0.send(request).await?.into_parts();
        Ok::<_, kube::Error>((head, body.collect_bytes().await?))
    };
    let (head, body) = tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| Error::timed_out())??;

    // A warning is `299 - "text"`, quoted as JSON would.
    let warnings = head.headers.get_all(header::WARNING).iter();
    let texts = warnings.filter_map(|it| serde_json::from_slice::<String>(it.as_bytes().strip_prefix(b"299 - ")?).ok());
    let explanation = texts.into_iter().find_map(|text| Explanation::from_warning(&text)).transpose()?;
    let failure = (!head.status.is_success()).then(|| {
        let status: Value = serde_json::from_slice(&body).unwrap_or_default();
        status["message"]
            .as_str()
            .map_or_else(|| format!("the API server answered {}", head.status), |it| clip(it, 900))
    });
    Ok(Answer { explanation, failure })
}

fn describe(page: &mut Page, write: &str, explanation: &Explanation) {
    let Explanation { verdict, reason, mode, .. } = explanation;
    let outcome = match (explanation.denied, mode.as_str(), verdict.as_str()) {
        (true, ..) => "it would be denied",
        (_, _, "allow" | "warn") => "it would go through",
        (_, "audit", _) => "it would go through unchanged, because the mode is audit",
        (_, _, "catch") => "it would go through, and its pods would be kept",
        (_, _, "keep") => "it would go through in part",
        _ => "it would go through",
    };
    page.styled("", BOLD, write);
    page.styled("", style_of(verdict), format!("{verdict} ({reason}): {outcome}"));
    page.message("  ", &explanation.message);
    explanation.notes.iter().for_each(|note| page.paragraph("  ", &format!("Note: {note}")));

    let Some(basis) = &explanation.evidence else { return };
    page.heading("Evidence");
    page.line(format!(
        "  backend  {} ({}, settle time {})",
        basis.backend,
        basis.traffic.router,
        span(basis.settle_seconds)
    ));
    page.line(format!("  route    {}", basis.route.as_deref().unwrap_or("none in the cluster")));
    page.line(format!("  shares   {}", shares(&basis.traffic)));
    let counts = [
        (basis.pods_taken, "serving pod", "taken"),
        (basis.pods_remaining, "proven pod", "left"),
        (basis.pods_registering, "pod", "registering"),
    ];
    // A row that needs no count leaves it at zero.
    let counts =
        counts.iter().filter(|it| it.0 > 0).map(|(pods, noun, verb)| format!("{} {verb}", count(*pods as usize, noun)));
    let counts: Vec<_> = counts.collect();
    if !counts.is_empty() {
        page.line(format!("  pods     {}", counts.join(", ")));
    }
}
