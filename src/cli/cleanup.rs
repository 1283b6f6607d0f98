//! `kube-belay cleanup`: releases caught pods and removes what the guard wrote, once the guard has stopped.

use std::{
    io::{self, Write},
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Event, Pod},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::caught;
use super::objects::Cluster;
use crate::cluster;
use crate::evidence::clip;

const GUARD_PODS: &str = "app.kubernetes.io/name=kube-belay";
const HOLD_LABELS: [&str; 2] = ["kube-belay.io/held", "kube-belay.io/hold"];
const BRIDGES: &str = "endpointslice.kubernetes.io/managed-by=kube-belay.io";
const OWN: &str = "app.kubernetes.io/managed-by=kube-belay";
const EVENTS: &str = "source=kube-belay";
const PAGE_SIZE: u32 = 500;
pub(super) const WRITES_AT_ONCE: usize = 8;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "cleanup")]
pub struct Flags {
    /// The guard's own namespace, where its pods, Leases and ConfigMaps are [default: look in all]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,

    /// How long to wait for the guard's pods to end
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = humantime::parse_duration)]
    wait: Duration,

    /// Go ahead although the guard is running, and may write again
    #[arg(long)]
    force: bool,

    /// List what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot list {plural}: {cause}")]
    List { plural: String, cause: Box<kube::Error> },
    #[error("the guard is still running (pod {0}) and could write again; uninstall it first, or pass --force")]
    StillRunning(String),
    #[error("cannot clean up {object}: {cause}")]
    Write { object: String, cause: Box<kube::Error> },
    #[error("cannot look for caught pods: {0}")]
    ListCaught(cluster::Error),
    #[error("cannot release caught {pod}: {cause}")]
    Release { pod: String, cause: cluster::Error },
    #[error("{first} ({} more failed; running cleanup again is safe)", .count - 1)]
    Several { first: Box<Self>, count: usize },
}

/// One sort of thing that the guard leaves in a cluster.
struct Trace<'a> {
    kind: ApiResource,
    namespace: Option<&'a str>,
    selector: ListParams,
    /// The label to take off. Without one, the object is the guard's own and is deleted.
    label: Option<&'static str>,
}

impl<'a> Trace<'a> {
    fn of<K: kube::Resource<DynamicType = ()>>(namespace: Option<&'a str>, selector: ListParams) -> Self {
        Self { kind: ApiResource::erase::<K>(&()), namespace, selector, label: None }
    }

    fn api(&self, client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.kind),
            None => Api::all_with(client.clone(), &self.kind),
        }
    }

    async fn find(&self, client: &Client) -> Result<Vec<ObjectMeta>, Error> {
        let api = self.api(client, self.namespace);
        let mut params = self.selector.clone().limit(PAGE_SIZE);
        let mut found = Vec::new();
        loop {
            let page = api.list_metadata(&params).await;
            let page = page.map_err(|cause| Error::List { plural: self.kind.plural.clone(), cause: cause.into() })?;
            found.extend(page.items.into_iter().map(|mut object| {
                object.managed_fields_mut().clear();
                object.metadata
            }));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(found);
            }
        }
    }

    async fn remove(&self, client: &Client, object: &ObjectMeta) -> Result<(), Error> {
        let (api, name) = (self.api(client, object.namespace.as_deref()), object.name.as_deref().unwrap_or_default());
        let result = match self.label {
            Some(label) => {
                let patch = Patch::Merge(json!({ "metadata": { "labels": { label: null } } }));
                api.patch_metadata(name, &PatchParams::default(), &patch).await.map(drop)
            }
            None => api.delete(name, &DeleteParams::default()).await.map(drop),
        };
        match result {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            other => other.map_err(|cause| Error::Write { object: self.describe(object), cause: cause.into() }),
        }
    }

    fn describe(&self, object: &ObjectMeta) -> String {
        let label = self.label.map(|label| format!("label {label} of ")).unwrap_or_default();
        format!("{label}{} {}", self.kind.kind, full_name(object))
    }
}

fn full_name(object: &ObjectMeta) -> String {
    format!("{}/{}", object.namespace.as_deref().unwrap_or_default(), object.name.as_deref().unwrap_or_default())
}

/// A closed pipe must not stop the job halfway.
fn say(line: std::fmt::Arguments) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub async fn run(flags: &Flags, client: Client) -> Result<(), Error> {
    if !flags.force && !flags.dry_run {
        await_guard_gone(flags, &client).await?;
    }
    let labelled = |selector| ListParams::default().labels(selector);
    let holds = HOLD_LABELS.map(|label| Trace { label: Some(label), ..Trace::of::<ReplicaSet>(None, labelled(label)) });
    let objects = [
        Trace::of::<EndpointSlice>(None, labelled(BRIDGES)),
        Trace::of::<Lease>(flags.namespace.as_deref(), labelled(OWN)),
        Trace::of::<ConfigMap>(flags.namespace.as_deref(), labelled(OWN)),
        Trace::of::<Event>(None, ListParams::default().fields(EVENTS)),
    ];

    // One failure does not stop the rest: a hold that stays would leave its controller asleep.
    let mut failures = Vec::new();
    let mut removed = release_caught(flags, &client, &mut failures).await;
    let verb = if flags.dry_run { "would remove" } else { "removed" };
    for trace in holds.iter().chain(&objects) {
        let found = trace.find(&client).await.unwrap_or_else(|error| {
            failures.push(error);
            Vec::new()
        });
        let removals = found.iter().map(async |object| {
            if flags.dry_run { Ok(object) } else { trace.remove(&client, object).await.map(|()| object) }
        });
        let mut removals = stream::iter(removals).buffered(WRITES_AT_ONCE);
        while let Some(result) = removals.next().await {
            match result {
                Ok(object) => {
                    removed += 1;
                    say(format_args!("{verb} {}", trace.describe(object)));
                }
                Err(error) => failures.push(error),
            }
        }
    }
    match (failures.len(), failures.into_iter().next()) {
        (1, Some(only)) => return Err(only),
        (count, Some(first)) => return Err(Error::Several { first: first.into(), count }),
        (_, None) if removed == 0 => say(format_args!("nothing to remove")),
        (_, None) => {}
    }
    Ok(())
}

/// Returns how many pods it released.
async fn release_caught(flags: &Flags, client: &Client, failures: &mut Vec<Error>) -> usize {
    let cluster = Cluster::new(cluster::Api(client.clone()));
    let pods = caught::find(&cluster, None).await.unwrap_or_else(|error| {
        match error.code() {
            // The chart gives its hook this right only where catching is allowed.
            Some(403) => say(format_args!(
                "did not look for caught pods, having no right to list pods; if catching was ever on, run cleanup \
                 again with that right"
            )),
            _ => failures.push(Error::ListCaught(error)),
        }
        Vec::new()
    });
    pods.iter().filter_map(|pod| pod.why_left()).for_each(|why| say(format_args!("{}", clip(&why, 1000))));

    let (verb, outcomes) = if flags.dry_run {
        ("would release", pods.iter().filter(|pod| pod.record.is_ok()).map(|pod| (pod, Ok(()))).collect())
    } else {
        ("released", caught::release(&cluster, &pods).await)
    };
    let mut released = 0;
    for (pod, outcome) in outcomes {
        match outcome {
            Ok(()) => {
                released += 1;
                say(format_args!("{verb} caught {}", pod.id));
            }
            Err(cause) => failures.push(Error::Release { pod: pod.id.to_string(), cause }),
        }
    }
    released
}

async fn await_guard_gone(flags: &Flags, client: &Client) -> Result<(), Error> {
    let alive = ListParams::default().labels(GUARD_PODS).fields("status.phase!=Succeeded,status.phase!=Failed");
    let pods = Trace::of::<Pod>(flags.namespace.as_deref(), alive);
    let began = Instant::now();
    let mut announced = false;
    while let Some(pod) = pods.find(client).await?.first() {
        if began.elapsed() >= flags.wait {
            return Err(Error::StillRunning(full_name(pod)));
        }
        if !std::mem::replace(&mut announced, true) {
            say(format_args!("waiting up to {} for the guard's pods to end", humantime::format_duration(flags.wait)));
        }
        sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}
