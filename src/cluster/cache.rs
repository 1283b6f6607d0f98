//! The evidence that the watches build, and how far each of them has got.

use std::sync::OnceLock;
use std::time::Duration;

use http::{Method, header};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde_json::Value;
use tokio::sync::Notify;

use super::api::{escape, version_of};
use super::document::{items, labels};
use super::{Api, Error, Resource, bridge};
use crate::clock::now;
use crate::evidence::{Evidence, Fact, Kind, Name, Namespace, ObjectId, Time, Timing};

/// An API server that restarts is back within this. Going unready sooner would take every replica out at once.
const TOLERATED_OUTAGE: Duration = Duration::from_secs(15);
/// One silent watch is a lost connection, and the next fixes it. This many in a row are not.
const SILENT_WATCHES: u32 = 2;
const LONGEST_NAME: usize = 253;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub struct Cache {
    evidence: RwLock<Evidence>,
    watches: Mutex<[Progress; Kind::WATCHED.len()]>,
    advanced: Notify,
    changed: Notify,
    loaded: OnceLock<Time>,
}

#[derive(Clone, Debug, Default)]
struct Progress {
    /// It has been listed, or found not to be served.
    loaded: bool,
    /// The API version in use.
    served: Option<&'static str>,
    /// Every change up to this resource version is in the evidence.
    version: u64,
    broken: Option<(Time, String)>,
    /// How many watches in a row have outlived their timeout without a word.
    silences: u32,
    /// The API server has gone back in time, as after a restore of etcd, and the kind has not been listed since.
    rewound: bool,
}

impl Progress {
    fn trouble(&self) -> Option<&str> {
        match &self.broken {
            Some((since, cause)) if !self.loaded || now() > *since + TOLERATED_OUTAGE => Some(cause),
            _ if !self.loaded => Some("not listed yet"),
            _ if self.rewound => Some("the API server's data is older than the cache, so it is being listed again"),
            _ => (self.silences >= SILENT_WATCHES).then_some("the watch has gone silent"),
        }
    }
}

/// What the guard does without an optional kind.
fn without(kind: Kind) -> &'static str {
    match kind {
        Kind::Node => "pods behind instance targets are judged on readiness, whatever their nodes' health",
        Kind::StatefulSet => "their updates and scale-downs are not judged",
        Kind::Budget => "evictions are judged as if no pod had a disruption budget",
        _ => "a route counts as sending to a Service in another namespace, with or without a grant",
    }
}

impl Cache {
    pub fn new(timing: Timing) -> Self {
        Self {
            evidence: RwLock::new(Evidence::new(timing)),
            watches: Mutex::default(),
            advanced: Notify::new(),
            changed: Notify::new(),
            loaded: OnceLock::new(),
        }
    }

    pub fn evidence(&self) -> RwLockReadGuard<'_, Evidence> {
        self.evidence.read()
    }

    pub fn apply(&self, fact: Fact) {
        self.evidence.write().apply(fact);
    }

    /// When every kind had first been loaded.
    pub fn loaded_at(&self) -> Option<Time> {
        self.loaded.get().copied()
    }

    pub async fn wait_until_loaded(&self) {
        self.wait(|| self.loaded_at().is_some()).await;
    }

    /// Why no verdict can be given: some kind is there, and has never been listed, or not since etcd was restored.
    pub fn blind(&self) -> Option<Name> {
        (self.loaded_at().is_none() || self.is_rewound()).then(|| {
            let missing = self.unready().into_iter().next().unwrap_or_default();
            format!("it has not loaded the cluster yet ({missing})").into()
        })
    }

    /// Why the evidence cannot show that a write is safe: some watch has been down or silent for a while.
    pub(crate) fn stale(&self) -> Option<Name> {
        self.unready().first().map(|trouble| format!("its cache is out of date ({trouble})").into())
    }

    fn is_rewound(&self) -> bool {
        let watches = self.watches.lock();
        Kind::required().any(|kind| watches[kind as usize].rewound)
    }

    /// One line for each kind that is not loaded, or whose watch has been down or silent for a while.
    pub fn unready(&self) -> Vec<String> {
        let watches = self.watches.lock();
        let line = |kind: Kind| Some(format!("{}: {}", Resource::of(kind), watches[kind as usize].trouble()?));
        Kind::required().filter_map(line).collect()
    }

    /// One line for each optional kind that is served and cannot be watched.
    pub(crate) fn cannot_see(&self, catching: bool) -> Vec<String> {
        let watches = self.watches.lock();
        let line = |kind: Kind| {
            let (_, cause) = watches[kind as usize].broken.as_ref()?;
            Some(format!("{}, so {}: {cause}", Resource::of(kind), without(kind)))
        };
        Kind::watched()
            .filter(|kind| kind.is_optional() && (catching || !kind.is_for_catching()))
            .filter_map(line)
            .collect()
    }

    /// The kinds that are served, and whether each one's watch is up. An optional one counts once it has been listed.
    pub fn watches(&self) -> Vec<(Kind, bool)> {
        let watches = self.watches.lock();
        let expected =
            |(kind, it): &(Kind, &Progress)| it.served.is_some() || (it.broken.is_some() && !kind.is_optional());
        let served = Kind::watched().zip(&*watches).filter(expected);
        served.map(|(kind, progress)| (kind, progress.broken.is_none() && progress.silences < SILENT_WATCHES)).collect()
    }

    /// The API version in which a kind is read.
    pub fn served(&self, kind: Kind) -> &'static str {
        self.watches.lock()[kind as usize].served.unwrap_or(Resource::of(kind).versions[0])
    }

    /// Waits until the cache is as new as the API server's copy of an object. The copy itself is not put in
    /// the cache: the watch would then arrive too late with the revisions in between. An empty name stands for every
    /// object of the kind in the namespace.
    pub async fn confirm(&self, api: &Api, id: &ObjectId) -> Result<(), Error> {
        let stored = match id.pods_of() {
            Some(selecting) => self.look_up_pods(api, &selecting).await?,
            None => self.look_up(api, id.kind, id, &self.path_of(id)).await?,
        };
        match stored.iter().map(version_of).max() {
            Some(version) => self.reach(id.kind, version).await,
            None => self.wait(|| !self.evidence().has(id)).await,
        }
        // Every verdict rests on pods, which are too many to confirm one by one.
        self.wait(|| self.watches.lock()[Kind::Pod as usize].broken.is_none()).await;
        Ok(())
    }

    /// Waits until the cache has the slices of a Service's bridge as the API server has them, and no others.
    pub async fn confirm_bridge(&self, api: &Api, service: &ObjectId) -> Result<(), Error> {
        let cached =
            |it: &Namespace| -> Vec<Name> { it.bridges_of(&service.name).map(|(name, _)| name.clone()).collect() };
        let known = self.evidence().namespace(&service.namespace).map(cached).unwrap_or_default();
        let stored = self.look_up(api, Kind::EndpointSlice, service, &bridge::slices_of(service)).await?;
        self.reach(Kind::EndpointSlice, stored.iter().map(version_of).max().unwrap_or(0)).await;
        for gone in known.iter().filter(|name| stored.iter().all(|it| it["metadata"]["name"] != name.as_str())) {
            self.wait(|| !self.evidence().has(&service.beside(Kind::EndpointSlice, gone))).await;
        }
        Ok(())
    }

    fn path_of(&self, id: &ObjectId) -> String {
        let collection = Resource::of(id.kind).path(self.served(id.kind), Some(&id.namespace));
        if id.name.is_empty() {
            collection
        } else {
            format!("{collection}?fieldSelector=metadata.name%3D{}", escape(&id.name))
        }
    }

    /// The metadata of the pods that a Service or workload selects.
    async fn look_up_pods(&self, api: &Api, id: &ObjectId) -> Result<Vec<Value>, Error> {
        let list = api.get(&self.path_of(id)).await?;
        let selector = &list["items"][0]["spec"]["selector"];
        let labels = labels(if id.kind == Kind::Service { selector } else { &selector["matchLabels"] });
        // A workload that selects by expressions alone, or by another's selector, may have any pod in its namespace.
        if list["items"][0].is_null() || (labels.is_empty() && id.kind == Kind::Service) {
            return Ok(Vec::new());
        }
        let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let pods = self.path_of(&ObjectId::every(Kind::Pod, &id.namespace));
        self.look_up(api, Kind::Pod, id, &format!("{pods}?labelSelector={}", escape(&pairs.join(",")))).await
    }

    /// The metadata of the objects at a path that is made from `id`. If the answer shows that the API server has gone
    /// back in time, this waits until everything has been listed again.
    async fn look_up(&self, api: &Api, kind: Kind, id: &ObjectId, path: &str) -> Result<Vec<Value>, Error> {
        // A route can name anything, at any length.
        if id.name.len().max(id.namespace.len()) > LONGEST_NAME {
            return Ok(Vec::new());
        }
        let known = self.version(kind);
        let list = match api.send(Method::GET, path, (header::ACCEPT, METADATA_ONLY), None).await {
            // No such CRD, or a name that no object can have.
            Err(error) if matches!(error.code(), Some(400 | 404)) => return Ok(Vec::new()),
            list => list?,
        };
        if (1..known).contains(&version_of(&list)) {
            self.rewind(kind, known);
        }
        self.wait(|| !self.is_rewound()).await;
        Ok(items(&list["items"]).to_vec())
    }

    /// Finds out whether a watch that has made no progress is waiting for a version from a future that has been undone.
    /// The API server gives such a watch no error.
    pub(super) async fn check_for_rewind(&self, api: &Api, kind: Kind) -> Result<(), Error> {
        let id = ObjectId::new(kind, "default", "kube-belay");
        self.look_up(api, kind, &id, &self.path_of(&id)).await.map(drop)
    }

    fn rewind(&self, kind: Kind, known: u64) {
        let mut watches = self.watches.lock();
        // Otherwise it has been listed again meanwhile.
        if watches[kind as usize].version >= known && !watches[kind as usize].rewound {
            tracing::warn!("the API server's data is older than the cache, as after a restore of etcd: listing again");
            watches.iter_mut().for_each(|progress| progress.rewound = progress.served.is_some());
        }
        drop(watches);
        self.advanced.notify_waiters();
    }

    pub(super) async fn wait_until_rewound(&self, kind: Kind) {
        self.wait(|| self.watches.lock()[kind as usize].rewound).await;
    }

    /// Waits until a kind's watch has delivered everything up to a resource version.
    pub async fn reach(&self, kind: Kind, version: u64) {
        self.wait(|| self.watches.lock()[kind as usize].version >= version).await;
    }

    /// Waits until a watch has moved since the last call. It serves one caller.
    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }

    async fn wait(&self, done: impl Fn() -> bool) {
        loop {
            let advanced = self.advanced.notified();
            if done() {
                return;
            }
            advanced.await;
        }
    }

    pub(super) fn version(&self, kind: Kind) -> u64 {
        self.watches.lock()[kind as usize].version
    }

    /// The kind has been listed at this version. One that is not served has none.
    pub(super) fn listed(&self, kind: Kind, served: Option<&'static str>, version: u64) {
        self.update(kind, |progress| {
            (progress.served, progress.rewound) = (served, false);
            // No watch will follow to end the silence.
            if served.is_none() {
                progress.silences = 0;
            }
        });
        self.advance(kind, version);
    }

    /// The watch is up and has got this far.
    pub(super) fn advance(&self, kind: Kind, version: u64) {
        self.update(kind, |progress| {
            (progress.loaded, progress.version) = (true, version);
            if progress.broken.take().is_some() {
                tracing::info!(resource = %Resource::of(kind), "the watch works again");
            }
        });
    }

    /// A watch has ended in silence, or has shown a sign of life.
    pub(super) fn heard(&self, kind: Kind, silent: bool) {
        let silences = &mut self.watches.lock()[kind as usize].silences;
        *silences = if silent { *silences + 1 } else { 0 };
    }

    /// An optional kind cannot be listed, and the guard goes on without it. Logs each cause once, but for the
    /// kinds that most guards have no right to.
    pub(super) fn do_without(&self, kind: Kind, error: &Error) {
        let cause = error.to_string();
        self.update(kind, |progress| {
            if !kind.is_for_catching() && progress.broken.as_ref().is_none_or(|(_, earlier)| *earlier != cause) {
                tracing::warn!(resource = %Resource::of(kind), "cannot see {}, so {}: {cause}", Resource::of(kind), without(kind));
            }
            *progress = Progress { loaded: true, broken: Some((now(), cause)), ..Progress::default() };
        });
    }

    fn update(&self, kind: Kind, change: impl FnOnce(&mut Progress)) {
        let mut watches = self.watches.lock();
        change(&mut watches[kind as usize]);
        if self.loaded_at().is_none() && watches.iter().all(|progress| progress.loaded) {
            self.loaded.get_or_init(now);
        }
        drop(watches);
        self.advanced.notify_waiters();
        self.changed.notify_one();
    }

    /// Logs each cause once.
    pub(super) fn broke(&self, kind: Kind, error: &Error) {
        let cause = match error.code() {
            Some(403) => format!("an RBAC permission is missing: {error}"),
            _ => error.to_string(),
        };
        let mut watches = self.watches.lock();
        let known = |progress: &Progress| progress.broken.as_ref().is_some_and(|(_, earlier)| *earlier == cause);
        if !watches.iter().any(known) {
            tracing::error!(resource = %Resource::of(kind), "cannot watch: {cause}");
        }
        let broken = &mut watches[kind as usize].broken;
        *broken = Some((broken.as_ref().map_or_else(now, |(since, _)| *since), cause));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silent_watches_make_it_stale_until_their_kind_is_no_longer_served() {
        let cache = Cache::new(Timing::default());
        Kind::watched().for_each(|kind| cache.listed(kind, Some("v1"), 1));
        (0..SILENT_WATCHES).for_each(|_| cache.heard(Kind::HttpRoute, true));
        assert!(cache.stale().is_some_and(|cause| cause.contains("httproutes")) && cache.blind().is_none());
        cache.listed(Kind::HttpRoute, None, 0);
        assert_eq!(cache.stale(), None);
    }
}
