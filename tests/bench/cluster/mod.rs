//! A generated cluster and its AWS account, behind the real API server or a replay.

mod parts;
pub mod replay;
pub mod team;

use std::collections::HashMap;
use std::path::PathBuf;

use futures::{StreamExt, stream};
use testbed::cluster::ControlPlane;
use testbed::guard::{self, Metrics};
use testbed::{Json, Kube, Value, With, eventually_within, json, kind, secs};

use self::replay::Replay;
use self::team::{OBJECTS, Team};
use crate::account::Account;
use crate::report::progress;

const REQUESTS: &str = "apiserver_request_total";

/// The kinds that the cluster has objects of.
pub const KINDS: [kind::Kind; 8] = [
    kind::NAMESPACE,
    kind::POD,
    kind::SERVICE,
    kind::REPLICA_SET,
    kind::DEPLOYMENT,
    kind::ROLLOUT,
    kind::INGRESS,
    kind::BINDING,
];

#[derive(Clone, Copy)]
pub struct Shape {
    teams: u32,
    /// Every so many teams, one is in the namespace that they share.
    share_every: Option<u32>,
}

impl Shape {
    /// A namespace for each team.
    pub fn spread(teams: u32) -> Self {
        Self { teams, share_every: None }
    }

    pub fn tenfold(self) -> Self {
        Self { teams: self.teams * 10, ..self }
    }

    pub fn sharing(self, every: u32) -> Self {
        Self { share_every: Some(every), ..self }
    }

    pub fn team(self, number: u32) -> Team {
        let shares = self.share_every.is_some_and(|every| number.is_multiple_of(every));
        Team { number, namespace: if shares { "shared".into() } else { format!("team-{number}") }, version: 1 }
    }

    pub fn teams(self) -> Vec<Team> {
        (0..self.teams).map(|number| self.team(number)).collect()
    }
}

pub enum Source {
    Real(Box<ControlPlane>),
    Replayed(Replay),
}

pub struct Cluster {
    pub shape: Shape,
    pub kube: Kube,
    pub account: Account,
    pub source: Source,
}

impl Cluster {
    pub async fn replayed(shape: Shape) -> Self {
        let replay = Replay::start(shape.teams()).await;
        Self {
            shape,
            kube: replay.kube(),
            account: Account::new(&shape.teams()).await,
            source: Source::Replayed(replay),
        }
    }

    pub async fn real(shape: Shape) -> Self {
        progress(format!("loading {} objects through the API server", shape.teams as usize * OBJECTS.len()));
        let mut plane = ControlPlane::start(true).await;
        plane.stop_controllers();
        let kube = plane.kube("");
        kube.create_namespace(guard::NAMESPACE).await;
        stream::iter(shape.teams()).for_each_concurrent(8, |team| load(&kube, team)).await;
        progress("loaded");
        Self { shape, kube, account: Account::new(&shape.teams()).await, source: Source::Real(Box::new(plane)) }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        match &self.source {
            Source::Real(plane) => plane.kubeconfig(),
            Source::Replayed(replay) => replay.kubeconfig(),
        }
    }

    /// The real API server's counts of the requests that it has answered.
    pub async fn requests(&self) -> Metrics {
        let text = self.kube.read("/metrics").await.message().to_owned();
        Metrics::parse(&text.lines().filter(|line| line.starts_with(REQUESTS)).collect::<Vec<_>>().join("\n"))
    }

    /// Makes a guard's watches expire, and waits until it is listing the pods again.
    pub async fn force_relist(&self) {
        let before = match &self.source {
            Source::Replayed(replay) => replay.expire_watches(),
            // A new API server cannot resume a watch from before the latest write.
            Source::Real(plane) => {
                self.kube.within("default").apply(kind::CONFIG_MAP.named("latest-write")).await.assert_ok();
                plane.restart_api_server().await;
                0
            }
        };
        let pages = async || match &self.source {
            Source::Replayed(replay) => replay.pod_pages() as f64,
            Source::Real(_) => self.requests().await.sum(REQUESTS, &[("verb", "LIST"), ("resource", "pods")]),
        };
        eventually_within(secs(600.0), "the pods are listed again", async || pages().await >= (before + 3) as f64)
            .await;
    }
}

async fn load(kube: &Kube, team: Team) {
    let (kube, mut uids) = (kube.create_namespace(&team.namespace).await, HashMap::<String, Value>::new());
    for template in OBJECTS.iter() {
        let mut object: Value = serde_json::from_str(&team.fill(&template.to_string())).unwrap();
        if let Some(owner) = object.pointer_mut("/metadata/ownerReferences/0") {
            owner["uid"] = uids[owner["name"].text()].clone();
        }
        let stored = create_with_status(&kube, object).await;
        if template["spec"].get("replicas").is_some() {
            uids.insert(stored.name().into(), stored["metadata"]["uid"].clone());
        }
    }
}

/// Creates an object anew, and then writes its status as its controller would.
pub(crate) async fn create_with_status(kube: &Kube, object: Value) -> Value {
    let assigned = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
    let mut object = object.with(json!({"metadata": assigned}));
    let status = object.as_object_mut().unwrap().remove("status");
    let stored = kube.as_manager("controller").create(object).await;
    let Some(status) = status.filter(|status| status["replicas"] != 0) else { return stored };
    let kind = KINDS.into_iter().find(|kind| stored["kind"] == kind.name).unwrap();
    let path = kube.path(kind, &format!("{}/status", stored.name()));
    let reported = stored.with(json!({"status": status, "metadata": {"managedFields": null}}));
    kube.as_manager("reporter").request("PUT", &path, "application/json", &reported).await.assert_ok()
}
