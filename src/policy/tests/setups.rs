//! The set-ups that the tests start from, each at rest with no history left.

use super::*;

pub(super) const DEPLOYMENT: (Kind, &str) = (Kind::Deployment, "web");
pub(super) const ROLLOUT: (Kind, &str) = (Kind::Rollout, "web");

pub(super) fn rolling(max_unavailable: u32) -> Strategy {
    Strategy::Rolling { max_unavailable: Amount::Count(max_unavailable), max_surge: Amount::Count(1) }
}

/// Weights for the Services `ping` and `pong`.
pub(super) fn split(ping: u64, pong: u64) -> [(&'static str, u64); 2] {
    [("ping", ping), ("pong", pong)]
}

impl Shop {
    /// Deployment `web`, whose three pods of `v1` get all traffic through Service `web`.
    pub(crate) fn deployment() -> Self {
        let mut shop = Self::new(Kind::Ingress);
        shop.add_owner(Kind::Deployment, "web", 3, rolling(0));
        shop.add_revision(DEPLOYMENT, "v1", 3, &labels("app=web"));
        shop.add_service("web", labels("app=web"));
        shop.at_rest(&[("web", 1)])
    }

    /// The same, with `v2` beside it in this state.
    pub(crate) fn updating(pods: u32, health: Health) -> Self {
        let mut shop = Self::deployment();
        shop.add_revision(DEPLOYMENT, "v2", pods, &labels("app=web"));
        shop.set_health("web", "v2", health);
        shop
    }

    /// Rollout `web` of four replicas, with four pods each of `v1`, which is stable, and `v2`.
    fn rollout(router: Kind, main: &[&str], side: &[&str]) -> Self {
        let mut shop = Self::new(router);
        let rollout = Rollout {
            stable_hash: Some("v1".into()),
            main_services: main.iter().map(Name::new).collect(),
            side_services: side.iter().map(Name::new).collect(),
            managed_rules: vec!["main".into(), "header".into()],
            ..Rollout::default()
        };
        shop.add_owner(Kind::Rollout, "web", 4, Strategy::Rollout(Box::new(rollout)));
        shop.add_revision(ROLLOUT, "v1", 4, &revision("v1"));
        shop.add_revision(ROLLOUT, "v2", 4, &revision("v2"));
        shop
    }

    /// Service `ping` selects `v1`, and `pong` selects `v2`.
    pub(crate) fn ping_pong_on(router: Kind, ping: u64, pong: u64) -> Self {
        let mut shop = Self::rollout(router, &[], &["ping", "pong"]);
        shop.add_service("ping", revision("v1"));
        shop.add_service("pong", revision("v2"));
        shop.at_rest(&split(ping, pong))
    }

    pub(crate) fn ping_pong(ping: u64, pong: u64) -> Self {
        Self::ping_pong_on(Kind::Ingress, ping, pong)
    }

    /// `ping` has just been declared idle, and the load balancer still sends it half.
    pub(crate) fn leaving_ping() -> Self {
        let mut shop = Self::ping_pong(50, 50);
        shop.declare(&split(0, 100));
        shop
    }

    /// Service `active` selects `v1` and gets all traffic. `preview` selects `v2` and is not routed.
    pub(crate) fn blue_green_on(router: Kind) -> Self {
        let mut shop = Self::rollout(router, &["active"], &["preview"]);
        shop.edit_rollout(|rollout| rollout.blue_green = true);
        shop.add_service("active", revision("v1"));
        shop.add_service("preview", revision("v2"));
        shop.at_rest(&[("active", 1)])
    }

    pub(crate) fn blue_green() -> Self {
        Self::blue_green_on(Kind::Ingress)
    }

    /// `active` has been flipped to `v2` over a bridge, and the new targets are `initial`.
    pub(crate) fn bridging() -> Self {
        let mut shop = Self::blue_green();
        shop.flip("active", revision("v2")).is(Action::Bridge, ColdFlip);
        shop.select("active", revision("v2"));
        shop.set_health("active", "v2", Initial);
        shop
    }

    /// One Service, which Istio divides into `stable` with `v1` and `canary` with `v2`.
    pub(crate) fn subsets(stable: u64, canary: u64) -> Self {
        let mut shop = Self::rollout(Kind::VirtualService, &[], &[]);
        shop.add_service("web", labels("app=web"));
        shop.define_subsets("v1", "v2");
        shop.at_rest(&[("web/stable", stable), ("web/canary", canary)])
    }

    pub(crate) fn define_subsets(&mut self, stable: &str, canary: &str) {
        let subsets = vec![("stable".into(), revision(stable)), ("canary".into(), revision(canary))];
        self.put(Kind::DestinationRule, "web", Object::Subsets(Subsets { service: id(Kind::Service, "web"), subsets }));
    }

    /// A live Flagger Canary on Istio, with all traffic on the primary.
    pub(crate) fn flagger() -> Self {
        let mut shop = Self::new(Kind::VirtualService);
        for (owner, replica_set) in [("web-primary", "primary"), ("web", "canary")] {
            shop.add_owner(Kind::Deployment, owner, 2, rolling(0));
            shop.add_revision((Kind::Deployment, owner), replica_set, 2, &labels(&format!("app={owner}")));
        }
        for (service, app) in [("web", "web-primary"), ("web-primary", "web-primary"), ("web-canary", "web")] {
            shop.add_service(service, labels(&format!("app={app}")));
        }
        let (labels, annotations) = (labels("team=shop"), Labels::default());
        let canary = Canary { target: "web".into(), apex: "web".into(), stage: Stage::Live, labels, annotations };
        shop.put(Kind::Canary, "web", Object::Canary(canary));
        shop.at_rest(&[("web-primary", 100), ("web-canary", 0)])
    }

    pub(crate) fn catching(mut self) -> Self {
        self.policy.catch = true;
        self
    }

    pub(crate) fn resize(&mut self, replica_set: &str, replicas: u32) {
        self.edit_replica_set(replica_set, |it| it.workload.replicas = replicas);
    }

    /// Stores the catch of the pods whose names start with `prefix`.
    pub(crate) fn catch(&mut self, prefix: &str, (kind, owner): (Kind, &str), cause: CatchCause) {
        let since = self.now;
        self.edit_pods(prefix, |pod| {
            let replica_set = Name::clone(&pod.replica_set.take().expect("it has no ReplicaSet"));
            let record = CatchRecord {
                replica_set,
                caller: "controller".into(),
                cause,
                reason: "traffic-leaving".into(),
                since,
            };
            let owner = Some(OwnerRef { kind, name: owner.into(), uid: owner.into() });
            pod.caught = Some(Caught { owner, record: Ok(record), deleting: false }.into());
        });
    }

    /// `leaving_ping`, once `v1` is at 0 and its pods are caught.
    pub(crate) fn with_v1_caught() -> Self {
        let mut shop = Self::leaving_ping().catching();
        shop.resize("v1", 0);
        shop.catch("v1", ROLLOUT, CatchCause::ScaleDown);
        shop
    }

    fn at_rest(mut self, weights: &[(&str, u64)]) -> Self {
        self.declare(weights);
        self.calm_down();
        self
    }
}
