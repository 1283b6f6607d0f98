//! What an earlier release of the library offered, and nothing here uses any more.
//! Each passes its call on, but for `hollow`, whose scanner has gone.

use std::time::Duration;

use serde_json::Value;

use crate::clock::now;
use crate::cluster::lease::Ledger;
use crate::cluster::{Api, Error};
use crate::elb::{Priority, Reader, Source};
use crate::engine::with_reservation;
use crate::evidence::{Evidence, Kind, Labels, Name, ObjectId, Read, Reservation, Time};
use crate::policy::{BridgeState, judge_bridge};

/// `json` with nothing inside some objects and arrays. `keys` names them for each depth, from 1 on.
#[deprecated = "`serde` skips what it is not asked for"]
pub fn hollow(json: &str, keys: &[&[&str]]) -> String {
    fn emptied(value: Value, key: &str, keys: &[&[&str]]) -> Value {
        let [named, deeper @ ..] = keys else { return value };
        let stays = !named.contains(&key);
        match value {
            Value::Array(items) => items.into_iter().filter(|_| stays).map(|it| emptied(it, "", deeper)).collect(),
            Value::Object(fields) => {
                fields.into_iter().filter(|_| stays).map(|(key, it)| (key.clone(), emptied(it, &key, deeper))).collect()
            }
            other => other,
        }
    }
    serde_json::from_str(json).map_or_else(|_| json.into(), |value| emptied(value, "", keys).to_string())
}

/// Judges all the slices on one Service together, with catching off.
#[deprecated = "`engine::Engine` decides when a bridge goes"]
pub fn bridge_state(id: &ObjectId, evidence: &Evidence, now: Time) -> BridgeState {
    judge_bridge(id, evidence, false, now)
}

impl Kind {
    /// The kinds that the guard had to list when this was released. It does not grow with later ones.
    pub const ALL: [Self; 16] = [
        Self::Namespace,
        Self::Pod,
        Self::ReplicaSet,
        Self::Deployment,
        Self::Rollout,
        Self::Experiment,
        Self::Canary,
        Self::Service,
        Self::EndpointSlice,
        Self::Ingress,
        Self::VirtualService,
        Self::DestinationRule,
        Self::HttpRoute,
        Self::GrpcRoute,
        Self::Binding,
        Self::AutoModeBinding,
    ];
}

impl Labels {
    /// Lets each key be swapped for another copy of it.
    #[deprecated = "nothing is gained by it"]
    pub fn share_keys(&mut self, mut share: impl FnMut(&mut Name)) {
        let mut labels: Vec<_> = self.iter().cloned().collect();
        labels.iter_mut().for_each(|(key, _)| share(key));
        *self = labels.into_iter().collect();
    }
}

impl Reader {
    /// Has something read again if the last attempt was `every` ago.
    #[deprecated = "`engine::Engine` chooses what to read next"]
    pub fn warm(&self, read: &Read, source: &Source, every: Duration) {
        self.ask(|readings| readings.warm(read, source, Priority::Hot, every, now()));
    }

    /// Has the stalest reading taken, if the sweep's share of the rate allows.
    #[deprecated = "`engine::Engine` chooses what to read next"]
    pub fn sweep(&self, evidence: &Evidence) {
        self.ask(|readings| readings.sweep(evidence, now()));
    }

    #[deprecated = "`engine::Engine` chooses what to read next"]
    pub fn forget_unbound(&self, evidence: &Evidence) {
        self.ask(|readings| readings.forget_unbound(evidence));
    }
}

impl Ledger {
    /// Fails with 409 if another replica has written since the Lease was read.
    #[deprecated = "`engine::Engine` makes reservations"]
    pub async fn add(self, api: &Api, reservation: Reservation) -> Result<(), Error> {
        let listed = with_reservation(self.reservations.clone(), reservation);
        self.replace(api, &listed).await
    }
}

#[deprecated = "renamed to `BackendRef`"]
pub type Lane = crate::evidence::BackendRef;

#[deprecated = "renamed to `Endpoints`"]
pub type Roster<'a> = crate::evidence::Endpoints<'a>;
