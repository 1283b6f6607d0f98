//! Nodes, for the EC2 instances that they are, and for whether they are being drained.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Document;
use crate::evidence::{Name, Object};

/// How the keys begin with which the cluster autoscaler, Karpenter and AWS's termination handler taint a node that is to go.
const REMOVAL_TAINTS: [&str; 4] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "aws-node-termination-handler/",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    /// `aws:///us-east-1a/i-0123456789abcdef0`
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: Name,
}

pub(super) fn parse(document: &Document<'_, Spec, IgnoredAny>) -> Object {
    let last = document.spec.provider_id.strip_prefix("aws://").and_then(|path| path.rsplit('/').next());
    let instance = last.filter(|id| id.starts_with("i-")).map(Name::from);
    let is_for_removal = |taint: &Taint| REMOVAL_TAINTS.iter().any(|start| taint.key.starts_with(start));
    if document.spec.unschedulable || document.spec.taints.iter().any(is_for_removal) {
        Object::DrainingNode { instance }
    } else {
        Object::Node { instance }
    }
}
