//! PodDisruptionBudgets.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::Document;
use super::document::{amount, items, labels};
use crate::evidence::{Budget, Name, Requirement};

pub(super) fn parse(Document { spec, .. }: &Document<'_, Value, IgnoredAny>) -> Budget {
    let (selector, equal) = (&spec["selector"], labels(&spec["selector"]["matchLabels"]));
    let equal = equal.iter().cloned().map(|(key, value)| Requirement { key, values: vec![value], negated: false });
    let expressions = items(&selector["matchExpressions"]).iter().map(|it| Requirement {
        key: it["key"].as_str().unwrap_or_default().into(),
        values: items(&it["values"]).iter().filter_map(Value::as_str).map(Name::from).collect(),
        negated: it["operator"] == "NotIn" || it["operator"] == "DoesNotExist",
    });
    Budget {
        selector: selector.is_object().then(|| equal.chain(expressions).collect()),
        max_unavailable: amount(&spec["maxUnavailable"]),
        min_available: amount(&spec["minAvailable"]),
    }
}
