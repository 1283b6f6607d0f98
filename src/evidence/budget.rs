//! PodDisruptionBudgets.

use super::{Amount, Labels, Name};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    /// A pod must meet them all. Absent for a budget without a selector, which covers no pod.
    pub selector: Option<Vec<Requirement>>,
    pub max_unavailable: Option<Amount>,
    pub min_available: Option<Amount>,
}

/// One term of a label selector.
#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    pub key: Name,
    /// Empty for any value.
    pub values: Vec<Name>,
    /// It is `NotIn` or `DoesNotExist`.
    pub negated: bool,
}

impl Budget {
    pub(super) fn covers(&self, labels: &Labels) -> bool {
        let is_met = |it: &Requirement| {
            labels.get(&it.key).is_some_and(|value| it.values.is_empty() || it.values.contains(value)) != it.negated
        };
        self.selector.as_ref().is_some_and(|selector| selector.iter().all(is_met))
    }

    pub(crate) fn permits_nothing(&self) -> bool {
        matches!(self.max_unavailable, Some(Amount::Count(0) | Amount::Percent(0)))
    }

    /// Whether it adds up the replicas of its pods' controllers to learn how many pods there should be.
    pub(crate) fn counts_replicas(&self) -> bool {
        self.max_unavailable.is_some() || matches!(self.min_available, Some(Amount::Percent(_)))
    }
}
