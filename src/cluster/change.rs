//! From the old and new object of a write to the changes that the policy judges, and back to a patch.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Parser;
use super::document::{Meta, settings};
use crate::evidence::{Kind, Labels, Name, Object, ObjectId, ROLLOUT_HASH, Route, excerpt};
use crate::policy::{Change, Kept, RouteEdit, Write};

/// All that a scale-down needs of an object. It is the common review, so it is read in one pass.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Skimmed<'a> {
    #[serde(borrow)]
    metadata: SkimmedMeta<'a>,
    spec: SkimmedSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SkimmedMeta<'a> {
    #[serde(borrow)]
    uid: Cow<'a, str>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SkimmedSpec {
    replicas: Option<u32>,
}

/// The scale-down in an update of a workload or, with `subresource`, of its Scale.
pub fn scale_down(id: &ObjectId, subresource: bool, old: &Skimmed<'_>, new: &Skimmed<'_>) -> Option<Change> {
    // A Scale leaves out a zero. A workload that leaves it out has one replica.
    let replicas = |object: &Skimmed<'_>| object.spec.replicas.unwrap_or(u32::from(!subresource));
    let (from, to) = (replicas(old), replicas(new));
    // An owner's other changes are judged when they reach its ReplicaSets.
    (to < from && (to == 0 || id.kind == Kind::ReplicaSet)).then(|| Change {
        settings: (!subresource).then(|| settings(new.metadata.annotations)),
        ..Change::new(id.clone(), Name::new(&old.metadata.uid), Write::Scale { from, to })
    })
}

#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
}

/// A collection's DELETE has no name, so the object's own is used.
pub fn deletion(id: &ObjectId, old: &str) -> serde_json::Result<Change> {
    let Head { metadata } = serde_json::from_str(old)?;
    Ok(Change::new(id.beside(id.kind, &metadata.name), metadata.uid, Write::Delete))
}

pub fn malformed(id: &ObjectId, cause: &dyn std::fmt::Display) -> Change {
    let cause = format!("the review does not parse: {}", excerpt(&cause.to_string()));
    Change::new(id.clone(), Name::default(), Write::Malformed(cause.into()))
}

/// The changes in an update, other than a scale-down. One write can hold several.
pub fn edits(parser: &Parser, id: &ObjectId, old: &str, new: &str) -> serde_json::Result<Vec<Change>> {
    let (Head { metadata: before }, Head { metadata: after }) =
        (serde_json::from_str(old)?, serde_json::from_str(new)?);
    let change =
        |write| Change { settings: Some(after.settings()), ..Change::new(id.clone(), before.uid.clone(), write) };
    let route = |old: Route, new: Route, with_metadata: bool| {
        let added = |old: &Labels, new: &Labels| new.missing_from(old).filter(|_| with_metadata).cloned().collect();
        let (labels, annotations) =
            (added(&before.labels, &after.labels), added(&before.annotations(), &after.annotations()));
        let edit = RouteEdit { old, new, labels, annotations };
        let matters = edit.old.rules != edit.new.rules || !edit.labels.is_empty() || !edit.annotations.is_empty();
        matters.then(|| change(Write::Route(Box::new(edit))))
    };

    let mut changes = Vec::new();
    match (parser.parse(id.kind, old)?.object, parser.parse(id.kind, new)?.object) {
        // A Rollout that hands its template to a workloadRef has no labels of its own left.
        (Some(Object::Owner(old)), Some(Object::Owner(new)))
            if old.template_labels != new.template_labels && !new.template_labels.is_empty() =>
        {
            changes.push(change(Write::Template { old: old.template_labels, new: new.template_labels }));
        }
        (Some(Object::Service(old)), Some(Object::Service(new))) => {
            if old.selector != new.selector {
                let flip = change(Write::Selector { old: old.selector, new: new.selector });
                changes.push(Change { ports: new.ports, ..flip });
            }
            changes.extend(old.route.zip(new.route).and_then(|(old, new)| route(*old, *new, false)));
        }
        (Some(Object::Route(old)), Some(Object::Route(new))) => {
            changes.extend(route(old, new, id.kind.is_timer_only()))
        }
        _ => {}
    }
    Ok(changes)
}

/// The JSON patch that puts a controller's fields back into an overwrite.
pub fn restore(what: Kept, old: &Value, new: &Value) -> Vec<Value> {
    let put = |path: &str, value: Option<&Value>| match value {
        Some(value) if new.pointer(path) != Some(value) => Some(json!({ "op": "add", "path": path, "value": value })),
        None if new.pointer(path).is_some() => Some(json!({ "op": "remove", "path": path })),
        _ => None,
    };
    let whole = |path: &str| put(path, old.pointer(path));
    let one_key = |path: &str, key: &str| {
        let mut map = new.pointer(path).and_then(Value::as_object).cloned().unwrap_or_default();
        map.insert(key.into(), old.pointer(path)?.get(key)?.clone());
        put(path, Some(&map.into()))
    };
    let operations = match what {
        Kept::Hash => vec![
            one_key("/spec/selector", ROLLOUT_HASH),
            one_key("/metadata/annotations", "argo-rollouts.argoproj.io/managed-by-rollouts"),
        ],
        Kept::Selector => vec![whole("/spec/selector")],
        Kept::Route => {
            ["/spec", "/metadata/labels", "/metadata/annotations", "/metadata/ownerReferences"].map(whole).into()
        }
    };
    operations.into_iter().flatten().collect()
}
