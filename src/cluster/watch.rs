//! Lists and watches each kind into the cache.
//!
//! ```text
//! discover ──served──▶ list ──▶ watch ──ends or fails──▶ watch again
//!    ▲ ╰─absent─╮        ▲         ├──410 Gone──╯
//!    ╰──────────┴────────┴─────────╯ 404: the CRD was removed
//! ```
//!
//! kube's `watcher` is not used, because it hides what the guard has to know: whether a quiet watch is alive,
//! and which resource version it has reached.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::api::{escape, version_of};
use super::document::items;
use super::names::Names;
use super::page::Page;
use super::{Api, Cache, Error, Parsed, Parser, Resource, bridge};
use crate::clock::now;
use crate::evidence::{Fact, Kind, ObjectId, Time};

/// The API server is asked to end each watch after this long. One that outlives it is dead.
const WATCH_SECONDS: u64 = 20;
const SLACK: Duration = Duration::from_secs(8);
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// Small pages keep the peak of memory low.
const PAGE_SIZE: usize = 250;
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Watcher {
    api: Api,
    cache: Arc<Cache>,
    parser: Parser,
    /// The API groups, as last discovered. All absent kinds share one request.
    groups: Mutex<Option<(Instant, Value)>>,
    names: parking_lot::Mutex<Names>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Watcher {
    pub fn new(api: Api, cache: Arc<Cache>, parser: Parser) -> Self {
        Self { api, cache, parser, groups: Mutex::default(), names: parking_lot::Mutex::default() }
    }

    /// Keeps the cache current, for ever.
    pub async fn run(self) {
        let watcher = Arc::new(self);
        let mut tasks = tokio::task::JoinSet::new();
        for kind in Kind::ALL {
            let watcher = watcher.clone();
            tasks.spawn(async move { watcher.keep_up(kind).await });
        }
        tasks.join_next().await;
    }

    /// Lists one kind into the cache, and returns the API version in which it is served, if it is.
    pub async fn load(&self, kind: Kind) -> Result<Option<&'static str>, Error> {
        let served = self.discover(kind).await?;
        let (seen, hasher) = (&mut Vec::new(), RandomState::new());
        let version = match served {
            Some(served) => self.list(kind, served, |parsed| seen.push(hasher.hash_one(&parsed.id))).await?,
            None => 0,
        };
        seen.sort_unstable();
        let unseen = |id: &ObjectId| seen.binary_search(&hasher.hash_one(id)).is_err();
        let gone: Vec<_> = self.cache.evidence().ids(kind).filter(unseen).collect();
        gone.into_iter().for_each(|id| self.cache.apply(Fact::Gone { id, at: now() }));
        self.cache.advance(kind, served, version);
        Ok(served)
    }

    async fn keep_up(&self, kind: Kind) {
        let (mut served, mut failures) = (None, 0);
        loop {
            let outcome = match served {
                Some(version) => self.watch(kind, version).await,
                None => self.load(kind).await.map(|version| served = version),
            };
            match outcome {
                Ok(()) if served.is_none() => sleep(DISCOVERY_INTERVAL).await,
                Ok(()) => failures = 0,
                Err(error) => {
                    // 504 is the answer to a version that the API server has not reached: etcd was restored.
                    let relist = matches!(error.code(), Some(404 | 410 | 504)) && served.take().is_some();
                    if !relist || failures > 0 {
                        self.cache.broke(kind, &error);
                    }
                    sleep(Duration::from_millis(100 << failures.min(5))).await;
                    failures += 1;
                }
            }
        }
    }

    /// The API version in which a kind is served, if it is.
    pub async fn discover(&self, kind: Kind) -> Result<Option<&'static str>, Error> {
        let resource = Resource::of(kind);
        if !resource.is_custom() {
            return Ok(Some(resource.versions[0]));
        }
        let mut groups = self.groups.lock().await;
        let known = match groups.take().filter(|(at, _)| at.elapsed() < DISCOVERY_INTERVAL / 2) {
            Some(known) => known,
            None => (Instant::now(), self.api.get("/apis").await?),
        };
        let group = items(&known.1["groups"]).iter().find(|group| group["name"] == resource.group).cloned();
        *groups = Some(known);
        drop(groups);

        let offered = group.as_ref().map_or(&[][..], |group| items(&group["versions"]));
        for version in resource.versions.iter().filter(|version| offered.iter().any(|it| it["version"] == **version)) {
            match self.api.get(&format!("/apis/{}", resource.api_version(version))).await {
                Ok(list) if items(&list["resources"]).iter().any(|it| it["name"] == resource.plural) => {
                    return Ok(Some(version));
                }
                Err(error) if error.code() != Some(404) => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    async fn open(&self, kind: Kind, served: &str, query: &str) -> Result<impl AsyncBufRead + use<>, Error> {
        let filter = if kind == Kind::EndpointSlice {
            format!("&labelSelector={}", escape(bridge::SELECTOR))
        } else {
            String::new()
        };
        let request = http::Request::get(format!("{}?{query}{filter}", Resource::of(kind).path(served, None)));
        Ok(self.api.0.request_stream(request.body(Vec::new()).map_err(kube::Error::HttpError)?).await?)
    }

    async fn list(&self, kind: Kind, served: &str, mut seen: impl FnMut(&Parsed)) -> Result<u64, Error> {
        let known = self.cache.version(kind);
        let mut next = String::new();
        loop {
            let fetch = async {
                let query = format!("limit={PAGE_SIZE}&continue={}", escape(&next));
                let (mut stream, mut page) = (pin!(self.open(kind, served, &query).await?), Page::default());
                let mut objects = Vec::new();
                while let chunk @ [_, ..] = stream.fill_buf().await.map_err(broken)? {
                    page.feed(chunk, |item| {
                        let json = str::from_utf8(item).map_or_else(|_| String::from_utf8_lossy(item), Cow::from);
                        objects.extend(self.parse(kind, &json));
                    });
                    let length = chunk.len();
                    stream.consume_unpin(length);
                }
                Ok::<_, Error>((page.finish()?, objects))
            };
            let (page, objects) = timeout(PAGE_TIMEOUT, fetch).await.map_err(|_| Error::timed_out())??;
            let version = page.resource_version.parse().unwrap_or(0);
            for parsed in objects {
                seen(&parsed);
                let at = now();
                let missed = (parsed.version > known || version < known).then(|| parsed.changed.unwrap_or(at).min(at));
                self.store(parsed, at, missed);
            }
            if page.r#continue.is_empty() {
                return Ok(version);
            }
            next = page.r#continue;
        }
    }

    async fn watch(&self, kind: Kind, served: &'static str) -> Result<(), Error> {
        let mut version = self.cache.version(kind);
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}");
        let started = Instant::now();
        let stream = timeout(SLACK, self.open(kind, served, &query)).await.map_err(|_| Error::timed_out())??;
        let (mut stream, mut line) = (pin!(stream), String::new());
        loop {
            self.cache.advance(kind, Some(served), version);
            line.clear();
            let patience = Duration::from_secs(WATCH_SECONDS).saturating_sub(started.elapsed()) + SLACK;
            let silent = |_| Error::Unreachable("the watch has gone silent".into());
            if timeout(patience, stream.read_line(&mut line)).await.map_err(silent)?.map_err(broken)? == 0 {
                // A server that ends every watch at once must not be asked in a tight loop.
                tokio::time::sleep_until(started + Duration::from_millis(200)).await;
                return Ok(());
            }
            let event: Event<'_> = serde_json::from_str(&line)?;
            if !matches!(event.r#type, "ADDED" | "MODIFIED" | "DELETED") {
                let object: Value = serde_json::from_str(event.object.get())?;
                if event.r#type == "ERROR" {
                    let code = object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
                    return Err(Error::Refused {
                        code,
                        message: object["message"].as_str().unwrap_or_default().into(),
                    });
                }
                version = version.max(version_of(&object));
            } else if let Some(parsed) = self.parse(kind, event.object.get()) {
                version = version.max(parsed.version);
                match event.r#type {
                    "DELETED" => self.cache.apply(Fact::Gone { id: parsed.id, at: now() }),
                    _ => self.store(parsed, now(), None),
                }
            }
        }
    }

    /// An object whose body does not parse still has a name and a version, so that it spoils nothing else.
    fn parse(&self, kind: Kind, json: &str) -> Option<Parsed> {
        let parsed = self.parser.parse(kind, json).or_else(|cause| {
            let parsed = super::read::<serde::de::IgnoredAny, serde::de::IgnoredAny>(kind, json, |_| None)?;
            tracing::warn!(object = %parsed.id, "it does not parse, so what was known of it stands: {cause}");
            serde_json::Result::Ok(parsed)
        });
        parsed.inspect_err(|cause| tracing::warn!(%kind, "an object has no readable metadata: {cause}")).ok()
    }

    fn store(&self, parsed: Parsed, at: Time, missed: Option<Time>) {
        if let Some(mut object) = parsed.object {
            self.names.lock().share(&mut object);
            self.cache.apply(Fact::Stored { id: parsed.id, object, at, missed });
        }
    }
}

fn broken(cause: std::io::Error) -> Error {
    Error::Unreachable(super::explain(&cause))
}
