//! The scheduler: a pod goes to its namespace's own Node, else to [`NODE`], else to any other that is open.
//!
//! A Node is closed by a cordon or a `NoSchedule` taint. Resources, affinities and tolerations play no part.

use serde_json::Value;

use crate::cluster::{Mirror, NODE, node};
use crate::{Json, Testbed, With, eventually, kind};

/// The label that keeps a Node for the pods of one namespace.
const RESERVED_FOR: &str = "testbed/reserved-for";

/// The API server gives every new Node this taint, and the controller that lifts it does not run here.
const NOT_READY: &str = "node.kubernetes.io/not-ready";

impl Testbed {
    /// Adds a Node that gets this namespace's new pods, and no others, until it is cordoned or tainted. Returns its name.
    pub async fn own_node(&self) -> String {
        let name = format!("node-{}", self.kube.namespace());
        let instance = format!("i-{:017x}", fastrand::u64(..));
        self.kube.create(node(&name, &instance).labelled(RESERVED_FOR, self.kube.namespace())).await;
        eventually("the scheduler knows the Node", async || self.mirror.get(kind::NODE, "", &name).is_some()).await;
        name
    }
}

pub(super) fn place(mirror: &Mirror, pod: &Value) -> Option<String> {
    let rank = |node: &Value| match node["metadata"]["labels"][RESERVED_FOR].as_str() {
        Some(namespace) => (namespace == pod.namespace()).then_some(0),
        None => Some(if node.name() == NODE { 1 } else { 2 }),
    };
    let nodes = mirror.all(kind::NODE);
    let ranked = nodes.iter().filter(|node| is_open(node)).filter_map(|node| Some((rank(node)?, node.name())));
    ranked.min().map(|(_, name)| name.to_owned())
}

fn is_open(node: &Value) -> bool {
    let repels = |taint: &Value| taint["effect"] == "NoSchedule" && taint["key"] != NOT_READY;
    node.has_condition("Ready")
        && node["spec"]["unschedulable"] != true
        && !node["spec"]["taints"].items().iter().any(repels)
}
