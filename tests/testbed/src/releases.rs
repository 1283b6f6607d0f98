//! Argo Rollouts in the middle of a release, for the strategies other than ping-pong.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::argo::{HASH, Rollout};
use crate::elb::BalancerType;
use crate::{Entrance, Reply, Testbed, With, kind, manifest};

/// How a mesh or gateway tells the stable pods from the canary's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// A VirtualService over the Services `<name>-stable` and `<name>-canary`.
    Hosts,
    /// A VirtualService over the subsets `stable` and `canary` of the Service `<name>`.
    Subsets,
    /// An HTTPRoute over the same two Services as `Hosts`.
    HttpRoute,
}

/// A canary behind a timer-only router. The route has the Rollout's name.
pub struct MeshCanary {
    rollout: Rollout,
    split: Split,
}

impl Testbed {
    /// A blue-green Rollout about to be promoted: the Service `name` is on `v1`, whose pods are healthy targets, and
    /// the pods of `v2` are Ready.
    pub async fn blue_green(&self, name: &str, replicas: u32, balancer: BalancerType) -> Rollout {
        let rollout = Rollout::create(self, name, replicas, json!({"blueGreen": {"activeService": name}})).await;
        if balancer == BalancerType::Network {
            rollout.kube.create(rollout.service(name, "v1").with(manifest::nlb_service(name, json!({})))).await;
        } else {
            rollout.add_service(name, "v1").await;
            self.kube.create(manifest::ingress(name, name)).await;
        }
        rollout.add_revision("v1", replicas).await;
        rollout.add_revision("v2", replicas).await;
        rollout.set_status(json!({"blueGreen": {"activeSelector": "v1"}})).await;
        self.elb.wait_for_healthy(&rollout.group(name), replicas as usize).await;
        rollout
    }

    /// A canary with `dynamicStableScale` at its last step but one: `v1` has one pod and 25%, `v2` four pods and 75%.
    pub async fn mesh_canary(&self, name: &str, split: Split) -> MeshCanary {
        let (stable, canary) = (format!("{name}-stable"), format!("{name}-canary"));
        let services = json!({"stableService": stable, "canaryService": canary});
        let istio = json!({"trafficRouting": {"istio": {"virtualService": {"name": name, "routes": ["primary"]}}}});
        let routing = match split {
            Split::Hosts => istio.with(services),
            Split::Subsets => istio.with(json!({"trafficRouting": {"istio": {"destinationRule": {
                "name": name, "stableSubsetName": "stable", "canarySubsetName": "canary",
            }}}})),
            Split::HttpRoute => {
                services.with(json!({"trafficRouting": {"plugins": {"argoproj-labs/gatewayAPI": {"httpRoute": name}}}}))
            }
        };
        let steps = json!({"dynamicStableScale": true, "steps": [{"setWeight": 75}, {"setWeight": 100}]});
        let rollout = Rollout::create(self, name, 4, json!({"canary": routing.with(steps)})).await;
        let release = MeshCanary { rollout, split };
        if split == Split::Subsets {
            self.kube.create(manifest::service(name, json!({"app": name}))).await;
            let subsets = [("stable", json!({HASH: "v1"})), ("canary", json!({HASH: "v2"}))];
            self.kube.create(manifest::destination_rule(name, &subsets)).await;
        } else {
            release.add_service(&stable, "v1").await;
            release.add_service(&canary, "v2").await;
        }
        self.kube.create(release.route(25, 75)).await;
        release.add_revision("v1", 1).await;
        release.add_revision("v2", 4).await;
        release.set_status(json!({"currentStepIndex": 0})).await;
        release
    }
}

impl Deref for MeshCanary {
    type Target = Rollout;

    fn deref(&self) -> &Rollout {
        &self.rollout
    }
}

impl MeshCanary {
    /// Writes the weights of `v1` and `v2` into the route.
    pub async fn declare(&self, old: u32, new: u32) -> Reply {
        let spec = self.route(old, new)["spec"].take();
        let reply = self.kube.update(self.kind(), &self.name, |route| route["spec"] = spec.clone()).await;
        self.note(format!("sets the {} to stable {old}%, canary {new}%", self.kind().name), reply)
    }

    pub fn entrance(&self) -> Entrance {
        Entrance::route(self.kind(), &self.name).within(self.kube.namespace())
    }

    fn kind(&self) -> kind::Kind {
        if self.split == Split::HttpRoute { kind::HTTP_ROUTE } else { kind::VIRTUAL_SERVICE }
    }

    fn route(&self, old: u32, new: u32) -> Value {
        let joint = if self.split == Split::Subsets { '/' } else { '-' };
        let [stable, canary] = ["stable", "canary"].map(|role| format!("{}{joint}{role}", self.name));
        let build = if self.split == Split::HttpRoute { manifest::http_route } else { manifest::virtual_service };
        build(&self.name, &[(&stable, old), (&canary, new)])
    }
}
