//! kube-belay: a Kubernetes admission webhook that keeps pods serving while a load balancer still sends them traffic.
//!
//! Imports point down this list:
//!
//! ```text
//! cli       flags, wiring and the commands
//! sidecar   the in-pod program
//! server    TLS and HTTP: reviews in, responses out
//! guard     judges a change, meets its needs, and keeps up holds, bridges, Events and metrics
//! cluster   Kubernetes objects to facts and changes; the guard's own writes
//! elb       ELBv2 readings to facts, within one rate limit
//! policy    the rules, one table a file
//! evidence  what is known, built from facts
//! ```

pub mod cli;
pub mod clock;
pub mod cluster;
mod compat;
pub mod elb;
pub mod evidence;
pub mod guard;
pub mod policy;
pub mod server;
pub mod sidecar;
