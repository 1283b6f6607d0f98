//! A pod's name.

use std::fmt;

use serde::Serialize;

use super::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct PodName(Name);

impl PodName {
    pub fn to_name(&self) -> Name {
        self.0.clone()
    }
}

impl From<&str> for PodName {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
