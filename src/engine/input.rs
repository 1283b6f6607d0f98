//! What the engine is told.

use std::sync::Arc;
use std::time::Duration;

use super::{ElbError, ElbReply, JobId, Ticket};
use crate::evidence::{Evidence, History, Name, ObjectId, Read, Reservation, Time};
use crate::policy::{CannotCatch, Change};

/// The driver's own name for a review. No two in flight may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReviewId(pub u64);

#[derive(Debug)]
pub enum Input {
    /// The changes in one write, of which there is at least one. It is answered within `timeout`.
    Review {
        id: ReviewId,
        changes: Vec<Change>,
        timeout: Duration,
    },
    /// A write to this object has been let through without the engine.
    Admitted {
        object: ObjectId,
        uid: Name,
    },
    /// A watch has delivered something.
    CacheChanged,
    /// These readings will show when targets have drained, which a sidecar or a decision record is waiting to know.
    Draining(Vec<Read>),
    /// The end of an [`Effect::Api`](super::Effect::Api).
    Api {
        ticket: Ticket,
        result: Result<ApiReply, ApiError>,
    },
    /// The end of an [`Effect::Elb`](super::Effect::Elb).
    Elb {
        job: JobId,
        result: Result<ElbReply, ElbError>,
    },
    Timeout,
}

/// The cache as it stands.
pub struct View<'a> {
    pub evidence: &'a Evidence,
    /// When every kind had first been listed.
    pub loaded_at: Option<Time>,
    /// Why no verdict can rest on the evidence.
    pub blind: Option<Name>,
    /// Why it may lack what would speak against a write. What it does have still counts.
    pub stale: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApiReply {
    Done,
    /// The labels are stored, at this resource version.
    Labelled {
        version: u64,
    },
    /// What the Lease lists. A Lease that does not exist lists nothing.
    Lease(Vec<Reservation>),
    /// What is stored, which is nothing where it cannot be used, and then why not.
    History(Arc<History>, Option<Name>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// Absent if no answer came, in which case a write may or may not have been stored.
    pub code: Option<u16>,
    pub message: Name,
}

impl ApiError {
    pub fn timed_out() -> Self {
        Self { code: None, message: Name::new_static("cannot reach the API server: it did not answer in time") }
    }

    /// Trying again will not help, as with a missing right.
    pub(super) fn is_lasting(&self) -> bool {
        matches!(self.code, Some(400..=407 | 409..=428))
    }

    pub(super) fn cannot_catch(&self) -> CannotCatch {
        CannotCatch { cause: self.message.clone(), lasting: self.is_lasting() }
    }

    /// The object has changed or gone since it was seen.
    pub(super) fn is_overtaken(&self) -> bool {
        matches!(self.code, Some(404 | 409))
    }
}
