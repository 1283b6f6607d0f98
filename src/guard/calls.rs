//! Each of the engine's calls, as requests to the API server.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::clock::now;
use crate::cluster::history::Store;
use crate::cluster::lease::Ledger;
use crate::cluster::{Api, Cache, Error, bridge, catch, hold};
use crate::elb;
use crate::engine::{ApiCall, ApiError, ApiReply};
use crate::evidence::{Name, Time};

/// Each write takes a connection, and a replica that starts may find hundreds of labels to take off.
const CONCURRENT_WRITES: usize = 32;

pub(super) struct Calls {
    pub api: Api,
    pub elb: elb::Caller,
    cache: Arc<Cache>,
    /// The guard's own, where the Lease and the history are.
    namespace: Name,
    /// Each as it was last read.
    lease: Mutex<Option<Ledger>>,
    history: Mutex<Option<Store>>,
    writes: Semaphore,
}

impl Calls {
    pub(super) fn new(api: Api, elb: elb::Caller, cache: Arc<Cache>, namespace: Name) -> Self {
        let (lease, history) = Default::default();
        Self { api, elb, cache, namespace, lease, history, writes: Semaphore::new(CONCURRENT_WRITES) }
    }

    pub(super) async fn call(&self, call: ApiCall, by: Time) -> Result<ApiReply, ApiError> {
        let result = tokio::time::timeout(by.since(now()), self.send(call)).await.map_err(|_| ApiError::timed_out())?;
        result.map_err(|error| ApiError { code: error.code(), message: error.to_string().into() })
    }

    async fn send(&self, call: ApiCall) -> Result<ApiReply, Error> {
        let Self { api, cache, .. } = self;
        let unread = || Error::Refused { code: 409, message: "it has not been read".into() };
        match call {
            ApiCall::Confirm(id) => cache.confirm(api, &id).await?,
            ApiCall::ConfirmBridge(service) => cache.confirm_bridge(api, &service).await?,
            ApiCall::AwaitVersion { kind, version } => cache.reach(kind, version).await,
            ApiCall::Label { object, uid, held, record } => {
                let version = self.in_turn(hold::label(api, &object, &uid, held, record)).await?;
                return Ok(ApiReply::Labelled { version });
            }
            ApiCall::ReadLease => {
                let ledger = Ledger::read(api, &self.namespace, now()).await?;
                let listed = ledger.reservations.clone();
                *self.lease.lock() = Some(ledger);
                return Ok(ApiReply::Lease(listed));
            }
            ApiCall::WriteLease(listed) => {
                let ledger = self.lease.lock().take().ok_or_else(unread)?;
                ledger.replace(api, &listed).await?;
            }
            ApiCall::ReadHistory => {
                let store = Store::read(api, &self.namespace).await?;
                let history = store.history();
                *self.history.lock() = Some(store);
                let trouble = history.as_ref().err().cloned();
                return Ok(ApiReply::History(history.unwrap_or_default().into(), trouble));
            }
            ApiCall::WriteHistory(history) => {
                let store = self.history.lock().take().ok_or_else(unread)?;
                store.replace(api, &history).await?;
            }
            ApiCall::BuildBridge(flip) => flip.bridge(api).await?,
            ApiCall::BuildFollowingBridge(flip, follows) => flip.bridge_following(api, Some(&follows)).await?,
            // A review waits for these two, so they do not queue behind the other writes.
            ApiCall::Catch(pod) => catch::catch(api, &pod).await?,
            ApiCall::Probe(pod) => catch::probe(api, &pod).await?,
            ApiCall::Release { pod, uid, evict: true } => self.in_turn(catch::evict(api, &pod, &uid)).await?,
            ApiCall::Release { pod, uid, evict: false } => self.in_turn(catch::release(api, &pod, &uid)).await?,
            ApiCall::WakePod { pod, uid } => self.in_turn(catch::wake(api, &pod, &uid, now())).await?,
            ApiCall::UpdateSlice { id, seen, pods } => self.in_turn(bridge::update(api, &id, &seen, &pods)).await?,
            ApiCall::DeleteSlice { id, seen } => self.in_turn(bridge::delete(api, &id, &seen)).await?,
        }
        Ok(ApiReply::Done)
    }

    async fn in_turn<T>(&self, write: impl Future<Output = T>) -> T {
        let _turn = self.writes.acquire().await;
        write.await
    }
}
