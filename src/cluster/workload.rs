//! ReplicaSets, Deployments and StatefulSets.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Document;
use super::document::amount;
use super::hold::{HELD_LABEL, RECORD_LABEL};
use crate::evidence::{
    Amount, HoldRecord, Kind, Labels, Name, Owner, ROLLOUT_HASH, ReplicaSet, StatefulSet, Strategy, Workload,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec<'a> {
    replicas: Option<u32>,
    paused: bool,
    strategy: Value,
    #[serde(rename = "updateStrategy")]
    update_strategy: Value,
    ordinals: Value,
    #[serde(borrow)]
    template: Template<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template<'a> {
    metadata: TemplateMeta,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateMeta {
    labels: Labels,
    annotations: Labels,
}

impl Spec<'_> {
    /// The API server writes a Deployment's template and its ReplicaSet's alike, but for the hash label.
    fn digest(&self) -> u64 {
        let Template { metadata, spec } = &self.template;
        let mut hasher = DefaultHasher::new();
        (metadata.labels.without_hashes(), &metadata.annotations, spec.map(RawValue::get)).hash(&mut hasher);
        hasher.finish()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ReplicaSetStatus {
    observed_generation: Option<i64>,
}

pub(super) fn replica_set(document: &Document<'_, Spec<'_>, ReplicaSetStatus>) -> ReplicaSet {
    let Document { metadata: meta, spec, status } = document;
    let behind = status.observed_generation.map_or(0, |observed| meta.generation.saturating_sub(observed));
    let owner = meta.controller_among(&[Kind::Deployment, Kind::Rollout, Kind::Experiment]);
    let annotations = meta.annotations();
    let revision = ["rollout.argoproj.io/revision", "deployment.kubernetes.io/revision"];
    // The controller that made it copies its owner's annotations, and never takes one away.
    let settings = meta.settings_but_copies(|writer| writer.fields["f:metadata"]["f:ownerReferences"].is_object());
    ReplicaSet {
        workload: Workload {
            settings,
            unobserved_writes: behind.clamp(0, u8::MAX.into()) as u8,
            ..meta.workload(spec.replicas.unwrap_or(1), spec.digest())
        },
        owner,
        revision: revision.into_iter().find_map(|key| annotations.get(key)?.parse().ok()).unwrap_or(0),
        rollout_hash: meta.labels.get(ROLLOUT_HASH).or(spec.template.metadata.labels.get(ROLLOUT_HASH)).cloned(),
        held: meta.labels.get(HELD_LABEL).is_some(),
        hold: meta.labels.get(RECORD_LABEL).and_then(|record| HoldRecord::parse(record)),
    }
}

pub(super) fn deployment(document: &Document<'_, Spec<'_>, IgnoredAny>) -> Owner {
    let Document { metadata: meta, spec, .. } = document;
    let limit = |field: &str| amount(&spec.strategy["rollingUpdate"][field]).unwrap_or(Amount::Percent(25));
    // `kubectl rollout undo` copies a ReplicaSet's annotations back. Every other kubectl command that updates an object
    // gives a field manager of its own, such as `kubectl-annotate`.
    let settings = meta.settings_but_copies(|writer| writer.manager == "kubectl" && writer.operation == "Update");
    Owner {
        workload: Workload {
            settings,
            paused: spec.paused,
            ..meta.workload(spec.replicas.unwrap_or(1), spec.digest())
        },
        template_labels: spec.template.metadata.labels.clone(),
        strategy: match spec.strategy["type"].as_str() {
            Some("Recreate") => Strategy::Recreate,
            _ => Strategy::Rolling { max_unavailable: limit("maxUnavailable"), max_surge: limit("maxSurge") },
        },
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StatefulSetStatus {
    observed_generation: i64,
    update_revision: Option<Name>,
}

pub(super) fn stateful_set(document: &Document<'_, Spec<'_>, StatefulSetStatus>) -> Owner {
    let Document { metadata: meta, spec, status } = document;
    let count = |value: &Value| value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
    let update = &spec.update_strategy;
    let stateful_set = StatefulSet {
        update_revision: status.update_revision.clone().filter(|_| status.observed_generation >= meta.generation),
        first_ordinal: count(&spec.ordinals["start"]),
        partition: if update["type"] == "OnDelete" { u32::MAX } else { count(&update["rollingUpdate"]["partition"]) },
    };
    Owner {
        workload: meta.workload(spec.replicas.unwrap_or(1), 0),
        template_labels: spec.template.metadata.labels.clone(),
        strategy: Strategy::StatefulSet(Box::new(stateful_set)),
    }
}
