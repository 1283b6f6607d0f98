//! Makes the ELBv2 calls that the engine asks for. It knows nothing of Kubernetes.

mod aws;
mod calls;
mod reader;
mod rules;

pub use self::aws::Error;
pub(crate) use self::calls::Caller;
pub use self::reader::Reader;
pub use crate::engine::{Priority, Source, Status};
use crate::evidence::Name;

#[derive(Clone, Debug)]
pub struct Config {
    /// Calls a second.
    pub rate: f64,
    pub burst: u32,
    /// The roles that a binding may have the guard assume.
    pub roles: Vec<Name>,
}
