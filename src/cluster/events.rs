//! Events. kube's recorder is not used, because it folds repeats without regard to their text.

use http::Method;
use serde_json::{Value, json};

use super::api::escape;
use super::{Api, Error, Resource};
use crate::evidence::{Name, ObjectId, Time, clip};

#[derive(Debug)]
pub struct Event {
    pub about: ObjectId,
    pub uid: Name,
    /// The API version in which the object is served.
    pub version: &'static str,
    pub warning: bool,
    pub action: &'static str,
    pub reason: &'static str,
    pub message: String,
    pub at: Time,
}

pub async fn create(api: &Api, event: &Event) -> Result<(), Error> {
    post(api, event, json!({ "generateName": "kube-belay-" })).await
}

/// Replicas that see the same thing give it the same `key`, so only the first of them creates the Event.
pub(crate) async fn create_once(api: &Api, event: &Event, key: u64) -> Result<(), Error> {
    match post(api, event, json!({ "name": format!("kube-belay-{key:016x}") })).await {
        Err(error) if error.code() == Some(409) => Ok(()),
        result => result,
    }
}

async fn post(api: &Api, event: &Event, metadata: Value) -> Result<(), Error> {
    let Event { about, at, .. } = event;
    let body = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": metadata,
        "involvedObject": {
            "apiVersion": Resource::of(about.kind).api_version(event.version),
            "kind": about.kind.as_str(),
            "namespace": about.namespace,
            "name": about.name,
            "uid": event.uid,
        },
        "type": if event.warning { "Warning" } else { "Normal" },
        "action": event.action,
        "reason": event.reason,
        "message": clip(&event.message, 1024),
        "count": 1,
        "firstTimestamp": at.to_string(),
        "lastTimestamp": at.to_string(),
        "source": { "component": "kube-belay" },
        "reportingComponent": "kube-belay",
    });
    api.write(Method::POST, &format!("/api/v1/namespaces/{}/events", escape(&about.namespace)), &body).await.map(drop)
}
