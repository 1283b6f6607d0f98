//! Label sets, which also serve as equality selectors.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::Name;

/// The label by which Argo Rollouts points a Service at one revision.
pub const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";
/// The label that the Deployment controller adds to each revision.
pub const DEPLOYMENT_HASH: &str = "pod-template-hash";

/// Istio gives each endpoint labels that say where it runs. No pod need have them.
fn is_added_by_istio(key: &str) -> bool {
    key.starts_with("topology.istio.io/")
        || key.starts_with("topology.kubernetes.io/")
        || key == "kubernetes.io/hostname"
}

pub type Label = (Name, Name);

/// Sorted by key, and cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[Label]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Name> {
        self.0.iter().find(|(k, _)| k == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Label> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the two are one copy, which is quicker to tell than whether they are equal.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether `labels` has every pair of this set.
    pub fn within(&self, labels: &Self) -> bool {
        self.missing_from(labels).next().is_none()
    }

    /// As a Service's selector, where an empty one selects nothing.
    pub fn selects(&self, labels: &Self) -> bool {
        !self.is_empty() && self.within(labels)
    }

    /// As an Istio subset's labels: whether a pod with `labels` may be in it.
    pub(crate) fn may_include(&self, labels: &Self) -> bool {
        self.missing_from(labels).all(|(key, _)| is_added_by_istio(key) && labels.get(key).is_none())
    }

    /// As an Istio subset's labels: whether it picks by where endpoints run, which may be another cluster.
    pub(crate) fn picks_by_place(&self) -> bool {
        self.iter().any(|(key, _)| is_added_by_istio(key))
    }

    pub fn missing_from<'a>(&'a self, labels: &'a Self) -> impl Iterator<Item = &'a Label> {
        self.iter().filter(|(key, value)| labels.get(key) != Some(value))
    }

    /// Whether changing one value of this selector, and keeping another, would select `labels`.
    pub fn nearly_selects(&self, labels: &Self) -> bool {
        let mut missing = self.missing_from(labels);
        match (missing.next(), missing.next()) {
            (Some((key, value)), None) => labels.get(key).is_some_and(|theirs| {
                self.0.len() > 1 || key == ROLLOUT_HASH || value.strip_suffix("-primary") == Some(theirs.as_str())
            }),
            _ => false,
        }
    }

    /// Without the labels that a controller adds to each revision of a pod template.
    pub fn without_hashes(&self) -> Self {
        self.iter().filter(|(key, _)| key != ROLLOUT_HASH && key != DEPLOYMENT_HASH).cloned().collect()
    }
}

/// Where a key repeats, the later value wins.
impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<Label> = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        pairs.reverse();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        Self(pairs.into())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let map = Option::<std::collections::BTreeMap<Name, Name>>::deserialize(deserializer)?;
        Ok(Self(map.into_iter().flatten().collect()))
    }
}

/// As kubectl takes a selector: `app=web,tier=front`.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("(none)");
        }
        for (i, (key, value)) in self.iter().enumerate() {
            write!(f, "{}{key}={value}", if i == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}
