//! Lists and watches each kind into the cache.
//!
//! ```text
//! discover ──served──▶ list ──▶ watch ──ends or fails──▶ watch again
//!    ▲ ╰─absent─╮        ▲         ├── 410 Gone, a second failure, or an API server that has gone back in time
//!    │          │        ╰─────────┤
//!    ╰──────────┴──────────────────╯ 404: the CRD was removed
//! ```
//!
//! kube's `watcher` is not used, because it hides what the guard has to know: whether a quiet watch is alive,
//! and which resource version it has reached.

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
use super::page::Page;
use super::{Api, Cache, Error, Parsed, Parser, Resource, bridge};
use crate::clock::now;
use crate::evidence::{Fact, Kind, ObjectId, Time};

/// The API server is asked to end each watch after this long. One that outlives it is dead.
const WATCH_SECONDS: u64 = 20;
const SLACK: Duration = Duration::from_secs(8);
/// A watch that ends sooner than this, with no event, was cut short and has not shown that nothing happened.
const SHORTEST_WATCH: Duration = Duration::from_secs(15);
/// While watches keep failing, lists stand in for them, this far apart. A review has time to wait for the next.
const LIST_GAP: Duration = Duration::from_secs(1);
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// Small pages keep the peak of memory low.
const PAGE_SIZE: usize = 250;
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);
/// How often an optional kind that may not be listed is tried again.
const FORBIDDEN_INTERVAL: Duration = Duration::from_secs(30);

pub struct Watcher {
    api: Api,
    cache: Arc<Cache>,
    parser: Parser,
    /// The API groups, as last discovered. All absent kinds share one request.
    groups: Mutex<Option<(Instant, Value)>>,
}

/// What to do next about one kind, and in which API version.
#[derive(Clone, Copy)]
enum Step {
    Discover,
    List(&'static str),
    Watch(&'static str),
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Watcher {
    pub fn new(api: Api, cache: Arc<Cache>, parser: Parser) -> Self {
        Self { api, cache, parser, groups: Mutex::default() }
    }

    /// Keeps the cache current, for ever.
    pub async fn run(self) {
        let watcher = Arc::new(self);
        let mut tasks = tokio::task::JoinSet::new();
        for kind in Kind::watched() {
            if !watcher.parser.reads(kind) {
                watcher.cache.listed(kind, None, 0);
                continue;
            }
            let watcher = watcher.clone();
            tasks.spawn(async move { watcher.keep_up(kind).await });
        }
        tasks.join_next().await;
    }

    /// Lists one kind into the cache, and returns the API version in which it is served, if it is.
    pub async fn load(&self, kind: Kind) -> Result<Option<&'static str>, Error> {
        let served = self.discover(kind).await?;
        self.replace(kind, served, now()).await.map(|()| served)
    }

    /// Makes the cache hold what a list shows. Whatever has changed since the watch was last `heard` may have had
    /// revisions that it missed.
    async fn replace(&self, kind: Kind, served: Option<&'static str>, heard: Time) -> Result<(), Error> {
        let (seen, hasher) = (&mut Vec::new(), RandomState::new());
        let version = match served {
            Some(served) => self.list(kind, served, heard, |parsed| seen.push(hasher.hash_one(&parsed.id))).await?,
            None => 0,
        };
        seen.sort_unstable();
        self.keep_only(kind, served.is_some(), |id| seen.binary_search(&hasher.hash_one(id)).is_ok());
        self.cache.listed(kind, served, version);
        Ok(())
    }

    fn keep_only(&self, kind: Kind, visible: bool, listed: impl Fn(&ObjectId) -> bool) {
        self.cache.apply(Fact::Listed { kind, visible, at: now() });
        let gone: Vec<_> = self.cache.evidence().ids(kind).filter(|id| !listed(id)).collect();
        gone.into_iter().for_each(|id| self.cache.apply(Fact::Gone { id, at: now() }));
    }

    async fn keep_up(&self, kind: Kind) {
        let (mut step, mut failures, mut heard) = (Step::Discover, 0, now());
        let (mut listed, mut cut_short) = (Instant::now(), false);
        loop {
            let outcome = match step {
                Step::Discover => self.load(kind).await.map(|served| served.map_or(Step::Discover, Step::Watch)),
                Step::List(served) => self.replace(kind, Some(served), heard).await.map(|()| Step::Watch(served)),
                Step::Watch(served) => tokio::select! {
                    biased;
                    () = self.cache.wait_until_rewound(kind) => Ok(Step::List(served)),
                    ended = self.watch(kind, served, &mut heard) => ended.and_then(|is_whole| {
                        // A change to a CRD cuts one short, so that counts as a failure only once another follows.
                        let follows_one = std::mem::replace(&mut cut_short, !is_whole);
                        if is_whole || !follows_one {
                            return Ok(step);
                        }
                        failures += 1;
                        Err(Error::Unreachable("its watches end early, with no event".into()))
                    }),
                },
            };
            match outcome {
                Ok(Step::Discover) => sleep(DISCOVERY_INTERVAL).await,
                Ok(next) => {
                    if !matches!(step, Step::Watch(_)) {
                        (heard, listed) = (now(), Instant::now());
                    }
                    (step, failures) = (next, 0);
                }
                Err(error) => {
                    step = self.recover(kind, step, &error, failures, listed + LIST_GAP).await;
                    failures += 1;
                }
            }
        }
    }

    /// Reports a failure, waits, and says where to go on. `failures` is how many came straight before it.
    async fn recover(&self, kind: Kind, step: Step, error: &Error, failures: u32, next_list: Instant) -> Step {
        let forbidden = error.code() == Some(403);
        if kind.is_optional() && (forbidden || matches!(step, Step::Discover)) {
            self.keep_only(kind, false, |_| false);
            self.cache.do_without(kind, error);
            // An API server that is starting forbids everything for a moment.
            sleep(if forbidden && failures > 2 { FORBIDDEN_INTERVAL } else { DISCOVERY_INTERVAL }).await;
            return Step::Discover;
        }
        let (next, routine) = match (step, error) {
            (Step::Discover, _) => (step, false),
            (_, Error::Refused { code: 404, .. }) => (Step::Discover, true),
            // 504 is one answer to a version that the API server has not reached.
            (Step::Watch(served), Error::Refused { code: 410 | 504, .. }) => (Step::List(served), true),
            // While it was down, etcd may have been restored, and have passed the cache's version again since.
            // Or the watch opens, counts as up, and fails on the same event each time. A list gets past it, or fails.
            (Step::Watch(served), Error::Unreachable(_) | Error::Refused { code: 500, .. } | Error::Garbled(_))
                if failures > 0 =>
            {
                (Step::List(served), false)
            }
            _ => (step, false),
        };
        let rest = if matches!(next, Step::List(_)) {
            next_list.saturating_duration_since(Instant::now())
        } else {
            Duration::ZERO
        };
        if !routine || failures > 0 || !rest.is_zero() {
            self.cache.broke(kind, error);
        }
        sleep(rest.max(Duration::from_millis(100 << failures.min(5)))).await;
        next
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

    async fn list(&self, kind: Kind, served: &str, heard: Time, mut seen: impl FnMut(&Parsed)) -> Result<u64, Error> {
        let known = self.cache.version(kind);
        let mut next = String::new();
        loop {
            let fetch = async {
                let query = format!("limit={PAGE_SIZE}&continue={}", escape(&next));
                let (mut stream, mut page) = (pin!(self.open(kind, served, &query).await?), Page::default());
                let mut objects = Vec::new();
                while let chunk @ [_, ..] = stream.fill_buf().await.map_err(broken)? {
                    page.feed(chunk, |item| objects.extend(self.parse(kind, &String::from_utf8_lossy(item))));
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
                // After a restore, versions say nothing. The time of a change may be rounded up by a second.
                let unheard =
                    parsed.changed.map_or(version < known, |changed| changed > heard + Duration::from_secs(1));
                let missed = (parsed.version > known || unheard).then(|| parsed.changed.unwrap_or(at).min(at));
                self.store(parsed, at, missed);
            }
            if page.r#continue.is_empty() {
                return Ok(version);
            }
            next = page.r#continue;
        }
    }

    /// False if it was cut short with no event.
    async fn watch(&self, kind: Kind, served: &'static str, heard: &mut Time) -> Result<bool, Error> {
        let from = self.cache.version(kind);
        let mut version = from;
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}");
        let started = Instant::now();
        let stream = timeout(SLACK, self.open(kind, served, &query)).await.map_err(|_| Error::timed_out())??;
        let (mut stream, mut line) = (pin!(stream), String::new());
        loop {
            self.cache.advance(kind, version);
            line.clear();
            let patience = Duration::from_secs(WATCH_SECONDS).saturating_sub(started.elapsed()) + SLACK;
            let read = timeout(patience, stream.read_line(&mut line)).await;
            self.cache.heard(kind, read.is_err());
            if read.map_err(|_| Error::Unreachable("the watch has gone silent".into()))?.map_err(broken)? == 0 {
                // A server that ends every watch at once must not be asked in a tight loop.
                tokio::time::sleep_until(started + Duration::from_millis(200)).await;
                if version != from {
                    return Ok(true);
                }
                let is_whole = started.elapsed() >= SHORTEST_WATCH;
                return self.cache.check_for_rewind(&self.api, kind).await.map(|()| is_whole);
            }
            let event: Event<'_> = serde_json::from_str(&line)?;
            if !matches!(event.r#type, "ADDED" | "MODIFIED" | "DELETED") {
                let object: Value = serde_json::from_str(event.object.get())?;
                if event.r#type == "ERROR" {
                    // Only these codes say what to do next.
                    let code = [404, 410, 504].into_iter().find(|code| object["code"] == *code).unwrap_or(500);
                    return Err(Error::Refused {
                        code,
                        message: object["message"].as_str().unwrap_or_default().into(),
                    });
                }
                version = version.max(version_of(&object));
            } else if let Some(parsed) = self.parse(kind, event.object.get()) {
                (version, *heard) = (version.max(parsed.version), now());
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
        if let Some(object) = parsed.object {
            self.cache.apply(Fact::Stored { id: parsed.id, object, at, missed });
        }
    }
}

fn broken(cause: std::io::Error) -> Error {
    Error::Unreachable(super::explain(&cause))
}
