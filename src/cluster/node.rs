//! Nodes, for the EC2 instances that they are.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Document;
use crate::evidence::{Name, Object};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    /// `aws:///us-east-1a/i-0123456789abcdef0`
    #[serde(rename = "providerID")]
    provider_id: String,
}

pub(super) fn parse(document: &Document<'_, Spec, IgnoredAny>) -> Object {
    let last = document.spec.provider_id.strip_prefix("aws://").and_then(|path| path.rsplit('/').next());
    Object::Node { instance: last.filter(|id| id.starts_with("i-")).map(Name::from) }
}
