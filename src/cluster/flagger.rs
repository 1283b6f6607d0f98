//! Flagger's Canaries.

use super::document::{labels, text};
use super::{Document, Meta};
use crate::evidence::{Canary, Stage};

pub(super) fn canary(document: &Document<'_>) -> Option<Canary> {
    let Document { metadata: meta, spec, status } = document;
    let (target, service) = (text(&spec["targetRef"]["name"])?, &spec["service"]);
    let has_analysis = !spec["analysis"].is_null() || !spec["canaryAnalysis"].is_null();
    Some(Canary {
        apex: text(&service["name"]).unwrap_or_else(|| target.clone()),
        target,
        stage: match status["phase"].as_str().unwrap_or_default() {
            _ if meta.is_deleting() => Stage::Leaving,
            "Terminating" | "Terminated" => Stage::Leaving,
            "" | "Initializing" => Stage::Initializing,
            _ if spec["skipAnalysis"] == true || !has_analysis => Stage::SkippingAnalysis,
            _ => Stage::Live,
        },
        labels: labels(&service["apex"]["labels"]),
        annotations: labels(&service["apex"]["annotations"]),
    })
}

/// Whether Flagger has written a route: it owns those that it creates, and annotates those that it adopts.
pub(super) fn has_written(meta: &Meta<'_>) -> bool {
    let annotations = meta.annotations();
    meta.owner_references.iter().any(|owner| owner.kind == "Canary")
        || annotations.get("flagger.kubernetes.io/original-configuration").is_some()
        || annotations.get("kustomize.toolkit.fluxcd.io/reconcile").is_some_and(|value| value == "disabled")
}
