//! Caught pods: those that their ReplicaSet has let go, and that the guard keeps serving.

use serde::{Deserialize, Serialize};

use super::{Name, OwnerRef, Time};

/// What a caught pod says of itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Caught {
    /// Its controller. Absent once it has been orphaned.
    pub owner: Option<OwnerRef>,
    /// Or why it cannot be read.
    pub record: Result<CatchRecord, Name>,
    /// A pod that has ended is terminating, but still has to be deleted.
    pub deleting: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatchRecord {
    pub replica_set: Name,
    pub caller: Name,
    pub cause: CatchCause,
    /// That of the verdict.
    pub reason: Name,
    pub since: Time,
}

/// What would have removed the pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CatchCause {
    ScaleDown,
    Eviction,
    /// Its owner was deleted in favour of another.
    Rename,
}

impl CatchCause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ScaleDown => "scale-down",
            Self::Eviction => "eviction",
            Self::Rename => "rename",
        }
    }
}
