//! The evidence that the watches build, and how far each of them has got.

use std::sync::OnceLock;
use std::time::Duration;

use http::{Method, header};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde_json::Value;
use tokio::sync::Notify;

use super::api::{escape, version_of};
use super::document::items;
use super::{Api, Error, Resource, bridge};
use crate::clock::now;
use crate::evidence::{Evidence, Fact, Kind, Name, Namespace, ObjectId, Time, Timing};

/// An API server that restarts is back within this. Going unready sooner would take every replica out at once.
const TOLERATED_OUTAGE: Duration = Duration::from_secs(15);
const LONGEST_NAME: usize = 253;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub struct Cache {
    evidence: RwLock<Evidence>,
    watches: Mutex<[Progress; Kind::ALL.len()]>,
    advanced: Notify,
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
}

impl Cache {
    pub fn new(timing: Timing) -> Self {
        Self {
            evidence: RwLock::new(Evidence::new(timing)),
            watches: Mutex::default(),
            advanced: Notify::new(),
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

    /// Why no verdict can be given: some kind is there, and has never been listed.
    pub fn blind(&self) -> Option<Name> {
        self.loaded_at().is_none().then(|| {
            let missing = self.unready().into_iter().next().unwrap_or_default();
            format!("it has not loaded the cluster yet ({missing})").into()
        })
    }

    /// One line for each kind that is not loaded, or whose watch has been down for a while.
    pub fn unready(&self) -> Vec<String> {
        let watches = self.watches.lock();
        let line = |(kind, progress): (&Kind, &Progress)| match &progress.broken {
            Some((since, cause)) if !progress.loaded || now() > *since + TOLERATED_OUTAGE => {
                Some(format!("{}: {cause}", Resource::of(*kind)))
            }
            _ => (!progress.loaded).then(|| format!("{}: not listed yet", Resource::of(*kind))),
        };
        Kind::ALL.iter().zip(&*watches).filter_map(line).collect()
    }

    /// The kinds that are served, and whether each one's watch is up.
    pub fn watches(&self) -> Vec<(Kind, bool)> {
        let watches = self.watches.lock();
        let served = Kind::ALL.iter().zip(&*watches).filter(|(_, it)| it.served.is_some() || it.broken.is_some());
        served.map(|(kind, progress)| (*kind, progress.broken.is_none())).collect()
    }

    /// The API version in which a kind is read.
    pub fn served(&self, kind: Kind) -> &'static str {
        self.watches.lock()[kind as usize].served.unwrap_or(Resource::of(kind).versions[0])
    }

    /// Waits until the cache is as new as the API server's copy of an object. The copy itself is not put in
    /// the cache: the watch would then arrive too late with the revisions in between.
    pub async fn confirm(&self, api: &Api, id: &ObjectId) -> Result<(), Error> {
        let collection = Resource::of(id.kind).path(self.served(id.kind), Some(&id.namespace));
        let path = format!("{collection}?fieldSelector=metadata.name%3D{}", escape(&id.name));
        match look_up(api, id, &path).await?.first().map(version_of) {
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
        let stored = look_up(api, service, &bridge::slices_of(service)).await?;
        self.reach(Kind::EndpointSlice, stored.iter().map(version_of).max().unwrap_or(0)).await;
        for gone in known.iter().filter(|name| stored.iter().all(|it| it["metadata"]["name"] != name.as_str())) {
            self.wait(|| !self.evidence().has(&service.beside(Kind::EndpointSlice, gone))).await;
        }
        Ok(())
    }

    /// Waits until a kind's watch has delivered everything up to a resource version.
    pub async fn reach(&self, kind: Kind, version: u64) {
        self.wait(|| self.watches.lock()[kind as usize].version >= version).await;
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

    /// The watch is up and has got this far. A kind that is not served has no version.
    pub(super) fn advance(&self, kind: Kind, served: Option<&'static str>, version: u64) {
        let mut watches = self.watches.lock();
        let was =
            std::mem::replace(&mut watches[kind as usize], Progress { loaded: true, served, version, broken: None });
        if was.broken.is_some() {
            tracing::info!(resource = %Resource::of(kind), "the watch works again");
        }
        if !was.loaded && watches.iter().all(|progress| progress.loaded) {
            self.loaded.get_or_init(now);
        }
        drop(watches);
        self.advanced.notify_waiters();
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

/// The metadata of the objects at a path that is made from `id`.
async fn look_up(api: &Api, id: &ObjectId, path: &str) -> Result<Vec<Value>, Error> {
    // A route can name anything, at any length.
    if id.name.len().max(id.namespace.len()) > LONGEST_NAME {
        return Ok(Vec::new());
    }
    match api.send(Method::GET, path, (header::ACCEPT, METADATA_ONLY), None).await {
        Ok(list) => Ok(items(&list["items"]).to_vec()),
        // No such CRD, or a name that no object can have.
        Err(error) if matches!(error.code(), Some(400 | 404)) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
