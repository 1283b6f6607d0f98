//! A pod's name. Those of one controller differ only in their last characters, and share the rest.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::Name;

/// The length of what the API server appends to a `generateName`.
const SUFFIX: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodName {
    stem: Arc<Name>,
    suffix: Option<[u8; SUFFIX]>,
}

impl PodName {
    pub fn to_name(&self) -> Name {
        smol_str::format_smolstr!("{self}")
    }

    pub(super) fn share_with(&mut self, sibling: &Self) {
        if self.stem == sibling.stem {
            self.stem = sibling.stem.clone();
        }
    }
}

impl From<&str> for PodName {
    fn from(text: &str) -> Self {
        let split = text.len().checked_sub(SUFFIX).and_then(|at| text.split_at_checked(at));
        let (stem, suffix) = split.unwrap_or((text, ""));
        Self { stem: Arc::new(stem.into()), suffix: suffix.as_bytes().try_into().ok() }
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.stem)?;
        self.suffix.map_or(Ok(()), |suffix| f.write_str(&String::from_utf8_lossy(&suffix)))
    }
}

impl Serialize for PodName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_as_it_was() {
        for text in ["checkout-7d9f8c6b5d-x7k2p", "web-0", "db-1", "", "aéééé", "éabcé"] {
            assert_eq!(PodName::from(text).to_name(), text);
        }
    }
}
