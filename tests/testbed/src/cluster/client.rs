//! Reads and writes, in each of the ways that controllers and people make them.

use serde_json::{Value, json};

use super::kind::{self, Kind, collection_of};
use super::reply::Reply;
use crate::host::Http;
use crate::{Json, With, eventually};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

/// An administrator's client, tied to one namespace. Writes return a [`Reply`]; reads panic if they fail.
#[derive(Clone)]
pub struct Kube {
    http: Http,
    namespace: String,
    user: Option<String>,
    manager: String,
    dry_run: bool,
}

impl Kube {
    pub fn new(http: Http, namespace: &str) -> Self {
        Self { http, namespace: namespace.into(), user: None, manager: "testbed".into(), dry_run: false }
    }

    /// The same client in another namespace; "" lists across all of them.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// The same rights under another user's name.
    pub fn as_user(&self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self.clone() }
    }

    /// Writes as another field manager.
    pub fn as_manager(&self, manager: &str) -> Self {
        Self { manager: manager.into(), ..self.clone() }
    }

    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// For whatever the methods here do not cover.
    pub fn client(&self) -> kube::Client {
        self.http.0.clone()
    }

    /// The URL path of an object. `name` may end in a subresource, here and in every method: `web/status`.
    pub fn path(&self, kind: Kind, name: &str) -> String {
        format!("{}/{name}", kind.collection(&self.namespace))
    }

    pub async fn request(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Reply {
        let mut url = path.to_owned();
        if method != "GET" {
            url += if path.contains('?') { "&" } else { "?" };
            url += &format!("fieldManager={}{}", self.manager, if self.dry_run { "&dryRun=All" } else { "" });
        }
        let mut headers = vec![("content-type", content_type)];
        if let Some(user) = &self.user {
            headers.extend([("impersonate-user", user.as_str()), ("impersonate-group", "system:masters")]);
        }
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.http.send(method, &url, &headers, body).await.into()
    }

    pub async fn read(&self, path: &str) -> Reply {
        self.request("GET", path, JSON, &Value::Null).await
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Option<Value> {
        let reply = self.read(&self.path(kind, name)).await;
        (reply.code != 404).then(|| reply.assert_ok())
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Value {
        self.find(kind, name).await.unwrap_or_else(|| panic!("there is no {} {name}", kind.name))
    }

    /// The objects that match a label selector such as `app=web`; "" matches all.
    pub async fn list(&self, kind: Kind, labels: &str) -> Vec<Value> {
        let labels: String = form_urlencoded::byte_serialize(labels.as_bytes()).collect();
        let list = self.read(&format!("{}?labelSelector={labels}", kind.collection(&self.namespace))).await.assert_ok();
        let typed = |item: &Value| item.clone().with(json!({"apiVersion": kind.api_version, "kind": kind.name}));
        list["items"].items().iter().map(typed).collect()
    }

    /// Waits until the object exists and satisfies `condition`, and returns it.
    pub async fn wait_for(&self, kind: Kind, name: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let mut found = None;
        eventually(&format!("{} {name} {what}", kind.name), async || {
            found = self.find(kind, name).await.filter(&condition);
            found.is_some()
        })
        .await;
        found.expect("the wait ended")
    }

    pub async fn wait_until_gone(&self, kind: Kind, name: &str) {
        eventually(&format!("{} {name} is gone", kind.name), async || self.find(kind, name).await.is_none()).await;
    }

    pub async fn try_create(&self, object: Value) -> Reply {
        self.request("POST", &collection_of(&object, &self.namespace), JSON, &object).await
    }

    /// Creates an object, which must succeed, and returns it as stored.
    pub async fn create(&self, object: Value) -> Value {
        self.try_create(object).await.assert_ok()
    }

    /// Posts to a subresource, such as `web-1/eviction`.
    pub async fn post(&self, kind: Kind, name: &str, body: Value) -> Reply {
        self.request("POST", &self.path(kind, name), JSON, &body).await
    }

    /// Server-side apply, taking over fields that others own.
    pub async fn apply(&self, object: Value) -> Reply {
        let path = format!("{}/{}?force=true", collection_of(&object, &self.namespace), object.name());
        self.request("PATCH", &path, "application/apply-patch+yaml", &object).await
    }

    /// One full Update, with the object as given.
    pub async fn replace(&self, object: Value) -> Reply {
        let path = format!("{}/{}", collection_of(&object, &self.namespace), object.name());
        self.request("PUT", &path, JSON, &object).await
    }

    /// Reads, changes and writes back with a full Update, again if another writer came between.
    pub async fn update(&self, kind: Kind, name: &str, change: impl Fn(&mut Value)) -> Reply {
        loop {
            let mut object = self.get(kind, name).await;
            change(&mut object);
            let reply = self.request("PUT", &self.path(kind, name), JSON, &object).await;
            if reply.code != 409 || !reply.message().contains("the object has been modified") {
                return reply;
            }
        }
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Reply {
        self.request("PATCH", &self.path(kind, name), MERGE_PATCH, &patch).await
    }

    pub async fn strategic_patch(&self, kind: Kind, name: &str, patch: Value) -> Reply {
        self.request("PATCH", &self.path(kind, name), "application/strategic-merge-patch+json", &patch).await
    }

    /// Sets an annotation, or removes it given `None`.
    pub async fn annotate<'a>(&self, kind: Kind, name: &str, key: &str, value: impl Into<Option<&'a str>>) -> Reply {
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value.into()}}})).await
    }

    /// Sets a label, or removes it given `None`.
    pub async fn label<'a>(&self, kind: Kind, name: &str, key: &str, value: impl Into<Option<&'a str>>) -> Reply {
        self.patch(kind, name, json!({"metadata": {"labels": {key: value.into()}}})).await
    }

    /// An Update of `/scale`, as an autoscaler makes.
    pub async fn scale(&self, kind: Kind, name: &str, replicas: u32) -> Reply {
        self.update(kind, &format!("{name}/scale"), |scale| scale["spec"]["replicas"] = replicas.into()).await
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> Reply {
        self.delete_with(kind, name, json!({})).await
    }

    /// Deletes with DeleteOptions such as `{"propagationPolicy": "Foreground"}`.
    pub async fn delete_with(&self, kind: Kind, name: &str, mut options: Value) -> Reply {
        if self.dry_run {
            // The query string is ignored when there is a body.
            options["dryRun"] = json!(["All"]);
        }
        self.request("DELETE", &self.path(kind, name), JSON, &options).await
    }

    /// One call of the Eviction API.
    pub async fn evict(&self, pod: &str) -> Reply {
        let eviction = Kind::new("policy/v1", "Eviction").named(pod);
        self.post(kind::POD, &format!("{pod}/eviction"), eviction).await
    }

    /// Creates a namespace that can take pods at once, and returns a client for it.
    pub async fn create_namespace(&self, name: &str) -> Self {
        self.create(kind::NAMESPACE.named(name)).await;
        let inside = self.within(name);
        eventually("the namespace has its ServiceAccount", async || {
            matches!(inside.try_create(kind::SERVICE_ACCOUNT.named("default")).await.code, 201 | 409)
        })
        .await;
        inside
    }

    /// The Events about the object of this name.
    pub async fn events(&self, name: &str) -> Vec<Value> {
        let mut events = self.list(kind::EVENT, "").await;
        events.retain(|event| event["involvedObject"]["name"] == name);
        events
    }

    /// Waits until a Deployment has only pods of its current template, all of them available.
    pub async fn rolled_out(&self, deployment: &str) {
        let done = |object: &Value| {
            let count = |field: &str| object["status"][field].as_u64().unwrap_or(0);
            object["status"]["observedGeneration"] == object["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "availableReplicas"]
                    .iter()
                    .all(|f| object["spec"]["replicas"] == count(f))
        };
        self.wait_for(kind::DEPLOYMENT, deployment, "has rolled out", done).await;
    }

    /// Waits until exactly `count` pods match the label selector, all Ready and none terminating.
    pub async fn wait_for_pods(&self, labels: &str, count: usize) {
        eventually(&format!("there are {count} Ready pods with {labels}"), async || {
            let pods = self.list(kind::POD, labels).await;
            pods.len() == count && pods.iter().all(|pod| pod.has_condition("Ready") && !pod.is_terminating())
        })
        .await;
    }
}
