//! kube-belay: a Kubernetes admission webhook that keeps pods serving while a load balancer still sends them traffic.
//!
//! Imports point down this list:
//!
//! ```text
//! cli       flags, wiring and the commands
//! sidecar   the in-pod program
//! server    TLS and HTTP: reviews in, responses out
//! guard     the engine's driver: effects to calls, results to inputs; Events, metrics and status
//! cluster   Kubernetes objects to facts and changes; the guard's own writes
//! elb       calls to ELBv2
//! engine    reviews in flight, holds, bridges, catches, reservations, history, and what to read next
//! records   what was decided, what followed, and what that adds up to
//! policy    the rules, one table a file
//! evidence  what is known, built from facts
//! ```
//!
//! The program is [`cli`]. To judge writes without a cluster, build an [`evidence::Evidence`] from facts, and ask a
//! [`policy::Policy`] or drive an [`engine::Engine`], as the simulation does. The rest is public for the project's own
//! tests and benchmarks.

#![warn(unreachable_pub)]

pub mod cli;
pub mod clock;
pub mod cluster;
mod compat;
pub mod elb;
pub mod engine;
pub mod evidence;
pub mod guard;
pub mod policy;
mod records;
pub mod server;
pub mod sidecar;
