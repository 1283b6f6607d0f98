//! The real control plane, and ways to read and write it.

mod client;
pub mod crds;
pub mod kind;
mod mirror;
mod plane;
pub(crate) mod pool;
mod reply;

pub use client::Kube;
pub use kind::Kind;
pub use mirror::Mirror;
pub use plane::{CONTROLLER_MANAGER, ControlPlane, INSTANCE, NODE, instance_of, node};
pub use reply::Reply;
