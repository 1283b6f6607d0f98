//! The writes that Argo Rollouts makes, for a scenario to make in the order of the flow that it replays.
//!
//! A revision goes by its version, which is also its hash: `web-v1` is the ReplicaSet of `v1`.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::elb::{Action, Elb};
use crate::standin::rules;
use crate::{Entrance, Json, Kube, Reply, Testbed, Timeline, With, eventually, kind, manifest};

pub const HASH: &str = "rollouts-pod-template-hash";
pub const USER: &str = "system:serviceaccount:argo-rollouts:argo-rollouts";
const DESIRED_REPLICAS: &str = "rollout.argoproj.io/desired-replicas";

pub struct Rollout {
    pub name: String,
    /// Writes as the controller.
    pub kube: Kube,
    timeline: Timeline,
}

impl Rollout {
    /// Creates the Rollout object alone. `strategy` is its `spec.strategy`.
    pub async fn create(bed: &Testbed, name: &str, replicas: u32, strategy: Value) -> Self {
        let object = manifest::deployment(name, "v1", replicas).with(kind::ROLLOUT.named(name));
        bed.kube.create(object.with(json!({"spec": {"strategy": strategy}}))).await;
        let kube = bed.kube.as_user(USER).as_manager("rollouts-controller");
        Self { name: name.into(), kube, timeline: bed.timeline.clone() }
    }

    pub fn replica_set(&self, version: &str) -> String {
        format!("{}-{version}", self.name)
    }

    /// Creates a Service that the Rollout manages, on one revision.
    pub async fn add_service(&self, service: &str, version: &str) {
        self.kube.create(self.service(service, version)).await;
    }

    /// The manifest that [`Rollout::add_service`] creates.
    pub fn service(&self, service: &str, version: &str) -> Value {
        manifest::service(service, json!({"app": self.name, HASH: version}))
            .annotated("argo-rollouts.argoproj.io/managed-by-rollouts", &self.name)
    }

    /// Makes `version` the newest revision, and waits for its pods to be Ready. The first one is also the stable one.
    pub async fn add_revision(&self, version: &str, replicas: u32) {
        self.add_revision_of(version, replicas, manifest::pod(&self.name, version)).await;
        self.wait_for_pods(version, replicas as usize).await;
    }

    /// The same with a pod template of your own, and without waiting.
    pub async fn add_revision_of(&self, version: &str, replicas: u32, pod: Value) {
        let rollout = self.kube.patch(kind::ROLLOUT, &self.name, manifest::template(pod.clone())).await.assert_ok();
        let revision = self.kube.list(kind::REPLICA_SET, &format!("app={}", self.name)).await.len() + 1;
        let labels = json!({"app": self.name, HASH: version});
        let replica_set = (kind::REPLICA_SET.named(&self.replica_set(version)))
            .annotated("rollout.argoproj.io/revision", &revision.to_string())
            .annotated(DESIRED_REPLICAS, &rollout["spec"]["replicas"].spelled())
            .with(json!({
                "metadata": {"labels": labels, "ownerReferences": manifest::controlled_by(&rollout)},
                "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": pod.labelled(HASH, version)},
            }));
        self.kube.create(replica_set).await;
        let stable = rollout["status"]["stableRS"].as_str().unwrap_or(version);
        self.set_status(json!({"currentPodHash": version, "stableRS": stable})).await;
    }

    /// Waits until the revision has exactly this many pods, all Ready.
    pub async fn wait_for_pods(&self, version: &str, count: usize) {
        self.kube.wait_for_pods(&format!("app={},{HASH}={version}", self.name), count).await;
    }

    /// Waits until the revision's ReplicaSet reports this many pods, which is all that Argo waits for after a scale-down.
    pub async fn wait_for_size(&self, version: &str, count: u32) -> Value {
        let reports = |it: &Value| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"] && it["status"]["replicas"] == count
        };
        self.kube.wait_for(kind::REPLICA_SET, &self.replica_set(version), &format!("has {count} pods"), reports).await
    }

    /// Merges `status` into the Rollout's.
    pub async fn set_status(&self, status: Value) {
        self.kube.patch(kind::ROLLOUT, &format!("{}/status", self.name), json!({"status": status})).await.assert_ok();
    }

    /// One attempt to scale a revision: a full Update, which also refreshes `desired-replicas`.
    pub async fn scale(&self, version: &str, replicas: u32) -> Reply {
        let reply = self.write_scale(version, replicas).await;
        self.note(format!("scales {} to {replicas}", self.replica_set(version)), reply)
    }

    /// Scales a revision, and after a denial tries again only when the ReplicaSet changes. That is all that Argo does
    /// for a retired one, so this ends only if the guard wakes it. Returns the denials on the way.
    pub async fn scale_when_woken(&self, version: &str, replicas: u32) -> Vec<String> {
        let name = self.replica_set(version);
        let (mut tried, mut denials) = (Value::Null, Vec::new());
        eventually(&format!("{name} is woken and may scale to {replicas}"), async || {
            let stored = self.kube.get(kind::REPLICA_SET, &name).await["metadata"]["resourceVersion"].take();
            if std::mem::replace(&mut tried, stored) == tried {
                return false;
            }
            let reply = self.write_scale(version, replicas).await;
            if reply.is_denied() {
                denials.extend(reply.verdict().map(String::from));
                return false;
            }
            self.note(format!("scales {name} to {replicas}"), reply).assert_ok();
            true
        })
        .await;
        denials
    }

    /// Points a Service at a revision, by a patch of the hash alone.
    pub async fn select(&self, service: &str, version: &str) -> Reply {
        let reply =
            self.kube.strategic_patch(kind::SERVICE, service, json!({"spec": {"selector": {HASH: version}}})).await;
        self.note(format!("points Service {service} at {version}"), reply)
    }

    /// Writes the weights of Services into the Ingress, and action, that have the Rollout's name.
    pub async fn set_weights(&self, weights: &[(&str, u32)]) -> Reply {
        let action = manifest::forward(weights);
        let reply =
            self.kube.annotate(kind::INGRESS, &self.name, &manifest::action_key(&self.name), action.as_str()).await;
        let weights: Vec<_> = weights.iter().map(|(service, weight)| format!("{service} {weight}%")).collect();
        self.note(format!("sets the Ingress to {}", weights.join(", ")), reply)
    }

    /// The ALB of the Ingress that has the Rollout's name.
    pub fn entrance(&self) -> Entrance {
        Entrance::of(&self.name).within(self.kube.namespace())
    }

    /// Its name.
    pub fn balancer(&self) -> String {
        rules::balancer_name(self.kube.namespace(), &self.name)
    }

    /// The ARN of that Ingress's target group for a Service.
    pub fn group(&self, service: &str) -> String {
        rules::group(self.kube.namespace(), &self.name, service, "80").arn()
    }

    async fn write_scale(&self, version: &str, replicas: u32) -> Reply {
        let desired = self.kube.get(kind::ROLLOUT, &self.name).await["spec"]["replicas"].spelled();
        let change = |replica_set: &mut Value| {
            replica_set["spec"]["replicas"] = replicas.into();
            replica_set["metadata"]["annotations"][DESIRED_REPLICAS] = desired.as_str().into();
        };
        self.kube.update(kind::REPLICA_SET, &self.replica_set(version), change).await
    }

    /// Puts a write, and what the guard said to it, on the timeline.
    pub fn note(&self, what: String, reply: Reply) -> Reply {
        self.timeline.note("Argo", if reply.is_ok() { what } else { format!("{what}: DENIED") });
        if let Some(verdict) = reply.verdict() {
            self.timeline.note("kube-belay", verdict.trim_start_matches("kube-belay: "));
        }
        reply
    }
}

/// A ping-pong Rollout behind an ALB, at the start of a release: `v1` is stable behind `<name>-ping` with all the
/// traffic, and `v2` is fully scaled and healthy behind `<name>-pong` with none.
pub struct PingPong {
    rollout: Rollout,
    pub ping: String,
    pub pong: String,
    elb: Elb,
}

impl Deref for PingPong {
    type Target = Rollout;

    fn deref(&self) -> &Rollout {
        &self.rollout
    }
}

impl Testbed {
    pub async fn ping_pong(&self, name: &str, replicas: u32) -> PingPong {
        let (ping, pong) = (format!("{name}-ping"), format!("{name}-pong"));
        let strategy = json!({"canary": {
            "pingPong": {"pingService": ping, "pongService": pong},
            "trafficRouting": {"alb": {"ingress": name, "rootService": name, "servicePort": 80}},
            "steps": [{"setWeight": 50}, {"pause": {}}, {"setWeight": 100}],
        }});
        let rollout = Rollout::create(self, name, replicas, strategy).await;
        rollout.set_status(json!({"currentStepIndex": 0, "canary": {"stablePingPong": "ping"}})).await;
        for (service, version) in [(&ping, "v1"), (&pong, "v2")] {
            rollout.add_service(service, version).await;
            rollout.add_revision_of(version, replicas, manifest::pod(name, version)).await;
        }
        let managed = json!({name: [manifest::action_key(name)]}).to_string();
        let ingress = manifest::weighted_ingress(name, &[(&pong, 0), (&ping, 100)]);
        self.kube.create(ingress.annotated("rollouts.argoproj.io/managed-alb-annotations", &managed)).await;
        for service in [&ping, &pong] {
            self.elb.wait_for_healthy(&rollout.group(service), replicas as usize).await;
        }
        PingPong { rollout, ping, pong, elb: self.elb.clone() }
    }
}

impl PingPong {
    /// Writes the weights of `v1` and `v2` into the Ingress.
    pub async fn declare(&self, old: u32, new: u32) -> Reply {
        self.set_weights(&[(&self.pong, new), (&self.ping, old)]).await
    }

    /// Declares the weights, which must be allowed, and waits until ELBv2 shows them.
    pub async fn shift(&self, old: u32, new: u32) {
        self.declare(old, new).await.assert_ok();
        self.wait_for_live(old, new).await;
    }

    pub async fn wait_for_live(&self, old: u32, new: u32) {
        let wanted = Action::forward(&[(&self.group(&self.pong), new), (&self.group(&self.ping), old)]);
        let balancer = self.balancer();
        let shown =
            || self.elb.rules(&balancer, 80).is_some_and(|rules| rules.actions().any(|action| *action == wanted));
        eventually(&format!("the ALB has the weights {old} and {new}"), async || shown()).await;
    }

    /// Marks `v2` stable, which retires `v1`.
    pub async fn promote(&self) {
        self.set_status(json!({"stableRS": "v2", "currentStepIndex": 3, "canary": {"stablePingPong": "pong"}})).await;
    }
}
