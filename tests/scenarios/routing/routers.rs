//! One weighted route, in the spelling of each router.

use testbed::argo::Rollout;
use testbed::elb::{Action, BalancerType, GroupSpec, Rules};
use testbed::standin::rules;
use testbed::{Entrance, Kind, Reply, Testbed, Value, With, eventually, json, kind, manifest};

use super::cases::{LAST_PODS, apps, emptying_gets, settles_on, spec};

/// The name of every such route.
pub const FRONT: &str = "front";
pub const ALB: &str = "alb.ingress.kubernetes.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Router {
    /// An Ingress.
    Alb,
    /// A `LoadBalancer` Service that has no pods of its own.
    Nlb,
    /// An HTTPRoute of a Gateway that is an ALB.
    AlbGateway,
    Istio,
    Http,
    Grpc,
}

impl Router {
    pub fn kind(self) -> Kind {
        match self {
            Self::Alb => kind::INGRESS,
            Self::Nlb => kind::SERVICE,
            Self::AlbGateway | Self::Http => kind::HTTP_ROUTE,
            Self::Istio => kind::VIRTUAL_SERVICE,
            Self::Grpc => kind::GRPC_ROUTE,
        }
    }

    pub fn route(self, weights: &[(&str, u32)]) -> Value {
        match self {
            Self::Alb => manifest::weighted_ingress(FRONT, weights),
            Self::Nlb => manifest::nlb_service(FRONT, json!({"app": FRONT}))
                .annotated("service.beta.kubernetes.io/actions.TCP-80", &nlb_action(weights, 80)),
            Self::AlbGateway => {
                manifest::http_route(FRONT, weights).with(spec(json!({"parentRefs": [{"name": rules::GATEWAY}]})))
            }
            Self::Istio => manifest::virtual_service(FRONT, weights),
            Self::Http | Self::Grpc => manifest::http_route(FRONT, weights).with(self.kind().named(FRONT)),
        }
    }

    pub async fn weigh(self, bed: &Testbed, weights: &[(&str, u32)]) -> Reply {
        bed.kube.apply(self.route(weights)).await
    }

    /// What these weights get, in a dry run.
    pub async fn weights_get(self, bed: &Testbed, weights: &[(&str, u32)], verdict: &str) -> String {
        settles_on(verdict, async || bed.kube.dry_run().apply(self.route(weights)).await).await
    }

    /// Makes the apps `blue` and `green`, gives blue everything, and waits until the guard knows.
    pub async fn blue_and_green(self, bed: &Testbed) {
        apps(bed, &["blue", "green"]).await;
        self.weigh(bed, &[("blue", 100), ("green", 0)]).await.assert_ok();
        tokio::join!(self.wait_for_healthy(bed, "blue", 1), self.wait_for_healthy(bed, "green", 1));
        emptying_gets(bed, "blue", LAST_PODS).await;
    }

    /// A Rollout at the start of a release: `v1` is behind the Service `stable` with everything, and `v2` behind
    /// `canary` with nothing. Each has one pod. `more` is merged into the canary strategy.
    pub async fn canary(self, bed: &Testbed, replicas: u32, more: Value) -> Rollout {
        let routing = match self {
            Self::Alb => json!({"alb": {"ingress": FRONT, "rootService": FRONT, "servicePort": 80}}),
            Self::Istio => json!({"istio": {"virtualService": {"name": FRONT, "routes": ["primary"]}}}),
            Self::AlbGateway | Self::Http => json!({"plugins": {"argoproj-labs/gatewayAPI": {"httpRoute": FRONT}}}),
            Self::Grpc => json!({"plugins": {"argoproj-labs/gatewayAPI": {"grpcRoute": FRONT}}}),
            Self::Nlb => json!({"plugins": {"example/nlb": {"service": FRONT}}}),
        };
        let strategy = json!({
            "stableService": "stable", "canaryService": "canary", "trafficRouting": routing,
            "steps": [{"setWeight": 50}, {"setWeight": 100}, {"pause": {}}],
        });
        let web = Rollout::create(bed, "web", replicas, json!({"canary": strategy.with(more)})).await;
        for (service, version) in [("stable", "v1"), ("canary", "v2")] {
            web.add_service(service, version).await;
            web.add_revision(version, 1).await;
        }
        web.set_status(json!({"currentStepIndex": 0})).await;
        self.weigh(bed, &[("stable", 100), ("canary", 0)]).await.assert_ok();
        tokio::join!(self.wait_for_healthy(bed, "stable", 1), self.wait_for_healthy(bed, "canary", 1));
        web
    }

    /// The name of its balancer, unless it is timer-only.
    pub fn balancer(self, bed: &Testbed) -> Option<String> {
        match self {
            Self::Alb | Self::Nlb => Some(rules::balancer_name(bed.kube.namespace(), FRONT)),
            Self::AlbGateway => Some(rules::balancer_name(bed.kube.namespace(), rules::GATEWAY)),
            Self::Istio | Self::Http | Self::Grpc => None,
        }
    }

    pub fn entrance(self, bed: &Testbed) -> Entrance {
        match self.balancer(bed) {
            Some(balancer) => Entrance::balancer(&balancer, 80, "/"),
            None => Entrance::route(self.kind(), FRONT).within(bed.kube.namespace()),
        }
    }

    pub async fn wait_for_healthy(self, bed: &Testbed, service: &str, count: usize) {
        if self.balancer(bed).is_some() {
            bed.elb.wait_for_healthy(&group(bed, service), count).await;
        }
    }
}

/// The ARN of the route's target group for a Service.
pub fn group(bed: &Testbed, service: &str) -> String {
    rules::group(bed.kube.namespace(), FRONT, service, "80").arn()
}

pub fn nlb_action(weights: &[(&str, u32)], port: u16) -> String {
    let group = |(name, weight): &(&str, u32)| json!({"serviceName": name, "servicePort": port, "weight": weight});
    let groups: Vec<_> = weights.iter().map(group).collect();
    json!({"type": "forward", "forwardConfig": {"baseServiceWeight": 0, "targetGroups": groups}}).to_string()
}

/// An Ingress path to the action, or the Service port, of this name.
pub fn path(path: &str, path_type: &str, name: &str, port: &str) -> Value {
    json!({"path": path, "pathType": path_type, "backend": {"service": {"name": name, "port": {"name": port}}}})
}

/// Waits until some rule of port 80 has these weights.
pub async fn wait_for_live(bed: &Testbed, balancer: &str, weights: &[(&str, u32)]) {
    let wanted: Vec<_> = weights.iter().map(|(service, weight)| (group(bed, service), *weight)).collect();
    eventually("the balancer has the weights", async || {
        bed.elb.rules(balancer, 80).is_some_and(|rules| rules.actions().any(|action| action.groups() == wanted))
    })
    .await;
}

/// Makes a group, and a binding of the Service's name, as Terraform would. Returns the ARN.
pub async fn hand_made_group(bed: &Testbed, service: &str) -> String {
    let arn = bed.elb.create_group(GroupSpec { scope: bed.kube.namespace().into(), ..GroupSpec::named(service) });
    bed.kube.create(manifest::binding(service, service, &arn)).await;
    arn
}

/// Makes port 80 of an ALB that no route describes do one thing. Returns its name.
pub fn terraform(bed: &Testbed, action: Action) -> String {
    let name = format!("terraform-{}", bed.kube.namespace());
    bed.elb.set_rules(&name, BalancerType::Application, 80, Rules::only(action));
    name
}
