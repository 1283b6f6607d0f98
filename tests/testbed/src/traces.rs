//! What the guard leaves in the cluster: bridges, caught pods, labels and Events.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Json, Kube, eventually, kind, until_verdict};

/// The label on a ReplicaSet whose scale-down was denied.
pub const HELD: &str = "kube-belay.io/held";

/// The label on a pod that the guard has taken from its ReplicaSet.
pub const CAUGHT: &str = "kube-belay.io/caught";
/// The annotation that says why.
pub const CATCH_RECORD: &str = "kube-belay.io/caught.v1";

impl Kube {
    /// The guard's EndpointSlices on a Service.
    pub async fn bridges(&self, service: &str) -> Vec<Value> {
        let labels =
            format!("endpointslice.kubernetes.io/managed-by=kube-belay.io,kubernetes.io/service-name={service}");
        self.list(kind::ENDPOINT_SLICE, &labels).await
    }

    /// The names of the pods that they list.
    pub async fn bridged_pods(&self, service: &str) -> BTreeSet<String> {
        let slices = self.bridges(service).await;
        let endpoints = slices.iter().flat_map(|slice| slice["endpoints"].items());
        endpoints.map(|endpoint| endpoint["targetRef"]["name"].text().to_owned()).collect()
    }

    /// The names of the pods that match a label selector, and are not terminating.
    pub async fn pod_names(&self, labels: &str) -> BTreeSet<String> {
        let pods = self.list(kind::POD, labels).await;
        pods.iter().filter(|pod| !pod.is_terminating()).map(|pod| pod.name().to_owned()).collect()
    }

    /// The names of the caught pods that are not terminating.
    pub async fn caught_pods(&self) -> BTreeSet<String> {
        self.pod_names(CAUGHT).await
    }

    /// Waits until there are exactly `count` of them, and returns their names.
    pub async fn wait_for_caught(&self, count: usize) -> BTreeSet<String> {
        let mut caught = BTreeSet::new();
        eventually(&format!("{count} pods are caught"), async || {
            caught = self.caught_pods().await;
            caught.len() == count
        })
        .await;
        caught
    }

    pub async fn wait_until_unbridged(&self, service: &str) {
        eventually(&format!("Service {service} has no bridge"), async || self.bridges(service).await.is_empty()).await;
    }

    /// Waits until a ReplicaSet has the label [`HELD`], or until it has not.
    pub async fn wait_for_held(&self, replica_set: &str, held: bool) {
        let what = if held { "is labelled as held" } else { "is no longer labelled as held" };
        self.wait_for(kind::REPLICA_SET, replica_set, what, |it| it["metadata"]["labels"][HELD].is_null() != held)
            .await;
    }

    /// Waits until a dry run that scales a Deployment to 0 gets `verdict`, and returns the message.
    pub async fn until_emptying_gets(&self, deployment: &str, verdict: &str) -> String {
        until_verdict(verdict, async || self.dry_run().scale(kind::DEPLOYMENT, deployment, 0).await).await
    }

    /// Waits for an Event from the guard about the object of this name, with `text` in it. Returns its message.
    pub async fn wait_for_guard_event(&self, name: &str, text: &str) -> String {
        let mut found = None;
        eventually(&format!("an Event about {name} says `{text}`"), async || {
            let events = self.events(name).await;
            let ours = events.iter().filter(|event| event["source"]["component"] == "kube-belay");
            found = ours.map(|event| event["message"].text().to_owned()).find(|message| message.contains(text));
            found.is_some()
        })
        .await;
        found.expect("the wait ended")
    }
}
