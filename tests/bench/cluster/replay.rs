//! Serves a generated cluster as lists and watches, where the real API server would not fit on the machine.
//!
//! It is a feed to measure with, and checks nothing. Objects are filled in from their templates as they are asked for.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode, Uri};
use testbed::host::{Http, Scratch};
use testbed::{Json, Kube, Value, With, guard, json, kind, secs};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::KINDS;
use super::team::{OBJECTS, Team};

/// How many batches of events a watch may fall behind by.
const HISTORY: usize = 512;

struct Template {
    object: &'static Value,
    json: String,
}

/// Each of a team's objects, by plural.
static TEMPLATES: LazyLock<HashMap<String, Vec<Template>>> = LazyLock::new(|| {
    let of = |kind: kind::Kind| OBJECTS.iter().filter(move |object| object["kind"] == kind.name);
    let template = |object| Template { object, json: Value::to_string(object) };
    KINDS.map(|kind| (kind.plural(), of(kind).map(template).collect())).into()
});

impl Template {
    /// Whether a team's copy has the labels of a selector such as `app=web,team=shop`.
    fn matches(&self, team: &Team, selector: &str) -> bool {
        let labels = &self.object["metadata"]["labels"];
        selector.split_terminator(',').all(|term| match term.split_once('=') {
            Some((key, value)) => team.fill(labels[key].text()) == value,
            None => !labels[term].is_null(),
        })
    }
}

#[derive(Default)]
struct Store {
    teams: BTreeMap<u32, Team>,
    namespaces: BTreeSet<String>,
    /// Objects that no longer are as their template has them, by plural and name.
    edited: HashMap<(String, String), String>,
    version: u64,
    /// A watch from before this version has expired.
    oldest: u64,
    events: VecDeque<(u64, String, Bytes)>,
    pod_pages: usize,
}

impl Store {
    fn namespace(&self, name: &str) -> String {
        let metadata = json!({"uid": name, "resourceVersion": "1"});
        let plain = || kind::NAMESPACE.named(name).with(json!({"metadata": metadata})).to_string();
        self.edited.get(&("namespaces".into(), name.into())).cloned().unwrap_or_else(plain)
    }

    fn fill(&self, plural: &str, team: &Team, template: &Template, json: &mut String) {
        match self.edited.get(&(plural.into(), team.fill(template.object.name()))) {
            Some(edited) => *json += edited,
            None => team.fill_into(&template.json, json),
        }
    }

    fn get(&self, plural: &str, name: &str) -> Option<String> {
        if plural == "namespaces" {
            return self.namespaces.contains(name).then(|| self.namespace(name));
        }
        let digits = name.trim_start_matches("k8s-").get(1..6)?;
        let (team, pattern) = (self.teams.get(&digits.parse().ok()?)?, name.replace(digits, "@N@"));
        let mut json = String::new();
        self.fill(plural, team, TEMPLATES.get(plural)?.iter().find(|it| it.object.name() == pattern)?, &mut json);
        Some(json)
    }

    fn list(&self, namespace: Option<&str>, plural: &str, query: &HashMap<String, String>) -> String {
        let number = |key: &str| query.get(key).and_then(|text| text.parse::<usize>().ok());
        let (mut items, mut next) = (String::new(), String::new());
        if let Some(name) = query.get("fieldSelector").and_then(|it| it.strip_prefix("metadata.name=")) {
            items = self.get(plural, name).unwrap_or_default();
        } else if plural == "namespaces" {
            items = self.namespaces.iter().map(|name| self.namespace(name)).collect::<Vec<_>>().join(",");
        } else if let Some(templates) = TEMPLATES.get(plural) {
            let selector = query.get("labelSelector").map_or("", String::as_str);
            let teams = self.teams.values().filter(|team| namespace.is_none_or(|it| it == team.namespace));
            let all = teams.flat_map(|team| templates.iter().map(move |template| (team, template)));
            let (start, limit) = (number("continue").unwrap_or(0), number("limit").unwrap_or(usize::MAX));
            let mut rest = all.filter(|(team, template)| template.matches(team, selector)).skip(start);
            for (team, template) in rest.by_ref().take(limit) {
                self.fill(plural, team, template, &mut items);
                items.push(',');
            }
            items.pop();
            if rest.next().is_some() {
                next = (start + limit).to_string();
            }
        }
        format!(r#"{{"metadata":{{"resourceVersion":"{}","continue":"{next}"}},"items":[{items}]}}"#, self.version)
    }

    fn announce(&mut self, plural: &str, change: &str, objects: impl IntoIterator<Item = String>) {
        let lines: String =
            objects.into_iter().map(|json| format!("{{\"type\":\"{change}\",\"object\":{json}}}\n")).collect();
        self.events.push_back((self.version, plural.into(), lines.into()));
        if self.events.len() > HISTORY {
            self.oldest = self.events.pop_front().map_or(0, |(version, ..)| version);
        }
    }

    fn announce_team(&mut self, change: &str, team: &Team, with_namespace: bool) {
        if with_namespace {
            self.announce("namespaces", change, [self.namespace(&team.namespace)]);
        }
        for (plural, templates) in TEMPLATES.iter().filter(|(_, templates)| !templates.is_empty()) {
            self.announce(plural, change, templates.iter().map(|template| team.fill(&template.json)));
        }
    }

    fn patch(&mut self, plural: &str, name: &str, patch: Value) -> Option<String> {
        let object: Value = serde_json::from_str(&self.get(plural, name)?).ok()?;
        self.version += 1;
        let json =
            object.with(patch).with(json!({"metadata": {"resourceVersion": self.version.to_string()}})).to_string();
        self.edited.insert((plural.into(), name.into()), json.clone());
        self.announce(plural, "MODIFIED", [json.clone()]);
        Some(json)
    }
}

type Shared = Arc<watch::Sender<Store>>;

pub struct Replay {
    store: Shared,
    address: String,
    files: Scratch,
    _server: JoinSet<()>,
}

impl Replay {
    pub async fn start(teams: Vec<Team>) -> Self {
        let namespaces = teams.iter().map(|team| team.namespace.clone()).chain([guard::NAMESPACE.into()]).collect();
        let teams = teams.into_iter().map(|team| (team.number, team)).collect();
        let store = Arc::new(watch::Sender::new(Store { teams, namespaces, version: 1, ..Store::default() }));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mut server) = (listener.local_addr().unwrap().to_string(), JoinSet::new());
        let router = Router::new().fallback(answer).with_state(store.clone());
        server.spawn(async move { axum::serve(listener, router).await.unwrap() });
        Self { store, address, files: Scratch::default(), _server: server }
    }

    pub fn kube(&self) -> Kube {
        Kube::new(Http::plain(&self.address), "")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "replay",
            "clusters": [{"name": "replay", "cluster": {"server": format!("http://{}", self.address)}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
        });
        self.files.write("kubeconfig", config.to_string())
    }

    pub fn add(&self, team: &Team) {
        self.store.send_modify(|store| {
            store.version += 1;
            let team = Team { version: store.version, ..team.clone() };
            let new_namespace = store.namespaces.insert(team.namespace.clone());
            store.announce_team("ADDED", &team, new_namespace);
            store.teams.insert(team.number, team);
        });
    }

    pub fn remove(&self, team: &Team) {
        self.store.send_modify(|store| {
            store.version += 1;
            store.teams.remove(&team.number);
            store.edited.retain(|(_, name), _| !name.contains(&team.name()));
            let last = store.teams.values().all(|other| other.namespace != team.namespace);
            store.namespaces.retain(|name| !last || *name != team.namespace);
            store.announce_team("DELETED", &Team { version: store.version, ..team.clone() }, last);
        });
    }

    /// Returns [`Replay::pod_pages`] so far.
    pub fn expire_watches(&self) -> usize {
        self.store.send_modify(|store| (store.version, store.oldest) = (store.version + 1, store.version + 1));
        self.pod_pages()
    }

    pub fn pod_pages(&self) -> usize {
        self.store.borrow().pod_pages
    }
}

async fn answer(
    State(store): State<Shared>,
    Query(query): Query<HashMap<String, String>>,
    (method, uri): (Method, Uri),
    body: Bytes,
) -> Response {
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    let custom = [kind::ROLLOUT, kind::BINDING];
    let found = match (method.as_str(), &path[..]) {
        ("GET", ["apis"]) => {
            let groups = custom.map(|kind| json!({"name": kind.group(), "versions": [{"version": kind.version()}]}));
            Some(json!({"groups": groups}).to_string())
        }
        ("GET", ["apis", group, _]) => (custom.iter().find(|kind| kind.group() == *group))
            .map(|kind| json!({"resources": [{"name": kind.plural()}]}).to_string()),
        ("GET", [.., plural]) if query.contains_key("watch") => return events(&store, plural, &query),
        ("GET", [.., "namespaces", _, plural, name]) => store.borrow().get(plural, name),
        ("GET", [.., "namespaces", namespace, plural]) => Some(store.borrow().list(Some(namespace), plural, &query)),
        ("GET", [.., plural]) => {
            store.send_modify(|store| store.pod_pages += usize::from(*plural == "pods" && query.contains_key("limit")));
            Some(store.borrow().list(None, plural, &query))
        }
        ("PATCH", [.., plural, name]) => {
            let mut patched = None;
            store.send_modify(|store| patched = store.patch(plural, name, serde_json::from_slice(&body).unwrap()));
            patched
        }
        ("POST", [.., "events"]) => Some("{}".into()),
        _ => None,
    };
    let missing = json!({"status": "Failure", "code": 404, "reason": "NotFound", "message": format!("no {uri}")});
    found.ok_or((StatusCode::NOT_FOUND, missing.to_string())).into_response()
}

fn events(store: &Shared, plural: &str, query: &HashMap<String, String>) -> Response {
    let until = Instant::now() + secs(query["timeoutSeconds"].parse().unwrap());
    let start = (store.subscribe(), plural.to_owned(), query["resourceVersion"].parse::<u64>().ok());
    let batches = futures::stream::unfold(start, move |(mut store, plural, seen)| async move {
        let seen = seen?;
        let news = timeout_at(until, store.wait_for(|store| store.version > seen)).await.ok()?.ok()?;
        let (batch, seen) = if seen < news.oldest {
            (format!("{}\n", json!({"type": "ERROR", "object": {"code": 410, "message": "expired"}})).into(), None)
        } else {
            let ours = news.events.iter().filter(|(version, of, _)| *version > seen && *of == plural);
            let mut batch = ours.map(|(.., lines)| &lines[..]).collect::<Vec<_>>().concat();
            let bookmark =
                json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": news.version.to_string()}}});
            batch.extend(format!("{bookmark}\n").bytes());
            (batch, Some(news.version))
        };
        drop(news);
        Some((Ok::<_, Infallible>(batch), (store, plural, seen)))
    });
    Body::from_stream(batches).into_response()
}
