//! The writes that Flagger makes, for a scenario to make in the order of the flow that it replays.
//!
//! The Canary, its target Deployment, the apex Service and the route share one name. The primary Deployment and the
//! other two Services add `-primary` and `-canary`.

use serde_json::{Value, json};

use crate::{Entrance, Json, Kind, Kube, Reply, Testbed, Timeline, With, kind, manifest, pause, until_admitted};

pub const USER: &str = "system:serviceaccount:flagger-system:flagger";

pub struct Canary {
    pub name: String,
    /// Writes as the controller.
    pub kube: Kube,
    /// A VirtualService or an HTTPRoute.
    pub router: Kind,
    replicas: u32,
    timeline: Timeline,
}

impl Testbed {
    /// Installs a chart with a Deployment at `v1`, a Service, a route and a Canary, and has Flagger adopt it. It ends
    /// between releases: the primary has all the traffic, and the target has no pods.
    pub async fn flagger(&self, name: &str, replicas: u32, router: Kind) -> Canary {
        let kube = self.kube.as_user(USER).as_manager("flagger");
        let canary = Canary { name: name.into(), kube, router, replicas, timeline: self.timeline.clone() };
        let (primary, git) = (canary.primary(), self.kube.as_manager("git"));
        let spec = json!({
            "provider": if router == kind::HTTP_ROUTE { "gatewayapi:v1" } else { "istio" },
            "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "service": {"port": 80, "targetPort": 8080},
            "analysis": {"interval": "1m", "threshold": 5, "maxWeight": 50, "stepWeight": 10},
            "revertOnDeletion": true,
        });
        let finalized = json!({"metadata": {"finalizers": ["finalizer.flagger.app"]}, "spec": spec});
        let owner = git.create(kind::CANARY.named(name).with(finalized)).await;
        for object in [manifest::deployment(name, "v1", replicas), canary.service_in_git(), canary.route_in_git()] {
            git.create(object).await;
        }

        canary.set_phase("Initializing").await;
        let owned = json!({"metadata": {"ownerReferences": manifest::controlled_by(&owner)}});
        for object in [
            manifest::service(&format!("{name}-canary"), json!({"app": name})),
            manifest::service(&primary, json!({"app": primary})),
            manifest::deployment(&primary, "v1", replicas),
        ] {
            canary.kube.create(object.with(owned.clone())).await;
        }
        self.kube.rolled_out(name).await;
        self.kube.rolled_out(&primary).await;
        canary.retry("adopts the apex Service", async || canary.select(&primary).await).await;
        canary.retry("empties the target", async || canary.scale_target(0).await).await;
        canary.retry("adopts the route", async || canary.set_weights(100, 0).await).await;
        canary.set_phase("Initialized").await;
        self.kube.wait_for_pods(&format!("app={name}"), 0).await;
        canary
    }
}

impl Canary {
    pub fn primary(&self) -> String {
        format!("{}-primary", self.name)
    }

    pub fn entrance(&self) -> Entrance {
        Entrance::route(self.router, &self.name).within(self.kube.namespace())
    }

    /// The apex Service as the chart has it: on the target's pods.
    pub fn service_in_git(&self) -> Value {
        manifest::service(&self.name, json!({"app": self.name}))
    }

    /// The route as the chart has it: everything to the apex Service.
    pub fn route_in_git(&self) -> Value {
        self.route(&[(&self.name, 100)])
    }

    pub async fn set_phase(&self, phase: &str) {
        let status = json!({"status": {"phase": phase}});
        self.kube.patch(kind::CANARY, &format!("{}/status", self.name), status).await.assert_ok();
    }

    /// Replaces the apex Service's whole selector.
    pub async fn select(&self, app: &str) -> Reply {
        self.kube.update(kind::SERVICE, &self.name, |it| it["spec"]["selector"] = json!({"app": app})).await
    }

    /// Writes the whole route, with the annotations that keep Flux away.
    pub async fn set_weights(&self, primary: u32, canary: u32) -> Reply {
        let spec = self.route(&[(&self.primary(), primary), (&format!("{}-canary", self.name), canary)])["spec"].take();
        let write = |route: &mut Value| {
            route["spec"] = spec.clone();
            for key in ["kustomize.toolkit.fluxcd.io/reconcile", "helm.toolkit.fluxcd.io/driftDetection"] {
                route["metadata"]["annotations"][key] = "disabled".into();
            }
        };
        self.kube.update(self.router, &self.name, write).await
    }

    /// The stored weights of the primary and the canary, if the route still names both.
    pub async fn weights(&self) -> Option<(u64, u64)> {
        let spec = self.kube.get(self.router, &self.name).await["spec"].take();
        let entries = [spec["http"][0]["route"].items(), spec["rules"][0]["backendRefs"].items()].concat();
        let weight = |role: &str| {
            let service = format!("{}-{role}", self.name);
            entries.iter().find(|it| it["name"] == service || it["destination"]["host"] == service)?["weight"].as_u64()
        };
        weight("primary").zip(weight("canary"))
    }

    /// Whether the apex Service is on the primary's pods.
    pub async fn apex_is_on_primary(&self) -> bool {
        self.kube.get(kind::SERVICE, &self.name).await["spec"]["selector"] == json!({"app": self.primary()})
    }

    pub async fn scale_target(&self, replicas: u32) -> Reply {
        self.kube.patch(kind::DEPLOYMENT, &self.name, json!({"spec": {"replicas": replicas}})).await
    }

    /// Brings up the target's pods at a new version, and gives them this much of the traffic.
    pub async fn start_analysis(&self, version: &str, weight: u32) {
        let template = manifest::template(manifest::pod(&self.name, version));
        self.kube.patch(kind::DEPLOYMENT, &self.name, template).await.assert_allowed();
        self.scale_target(self.replicas).await.assert_allowed();
        self.set_phase("Progressing").await;
        self.kube.rolled_out(&self.name).await;
        let what = format!("sends {weight}% to {version}");
        self.retry(&what, async || self.set_weights(100 - weight, weight).await).await;
    }

    /// Rolls the primary to `version`, gives it all the traffic and empties the target.
    pub async fn promote(&self, version: &str) {
        let primary = self.primary();
        self.set_phase("Promoting").await;
        let template = manifest::template(manifest::pod(&primary, version));
        self.kube.patch(kind::DEPLOYMENT, &primary, template).await.assert_allowed();
        self.kube.rolled_out(&primary).await;
        self.retry(&format!("has promoted {version}"), async || self.set_weights(100, 0).await).await;
        self.set_phase("Finalising").await;
        pause(2.0).await;
        self.retry("empties the target", async || self.scale_target(0).await).await;
        self.set_phase("Succeeded").await;
    }

    /// Makes a write at each tick until it is not denied. Returns the denials on the way.
    pub async fn retry(&self, what: &str, write: impl AsyncFnMut() -> Reply) -> Vec<String> {
        let denials = until_admitted(what, write).await;
        if let Some(denial) = denials.first() {
            self.timeline.note("kube-belay", denial.trim_start_matches("kube-belay: "));
        }
        self.timeline.note("Flagger", what);
        denials
    }

    fn route(&self, weights: &[(&str, u32)]) -> Value {
        let build = if self.router == kind::HTTP_ROUTE { manifest::http_route } else { manifest::virtual_service };
        build(&self.name, weights)
    }
}
