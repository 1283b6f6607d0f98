//! A real Kubernetes control plane, with AWS, the kubelet and the data plane simulated around it.
//!
//! ```text
//!  scenario ──writes──> kube-apiserver ──reviews──> guard ──reads──┐
//!                        │ watches                                 v
//!                        ├─> load balancer controller ──writes──> ELBv2 ─┐
//!                        ├─> mesh ───────────────────────────────────────┼─> traffic meter
//!                        └─> kubelet ────────────────────────────────────┘
//! ```
//!
//! A scenario starts from [`Testbed`]:
//!
//! ```ignore
//! let bed = Testbed::start().await;
//! let guard = bed.guard(BINARY).start().await; // before the objects: it distrusts routes edited before it began
//! let web = bed.ping_pong("web", 2).await;
//! web.shift(50, 50).await;
//! let meter = bed.meter(web.entrance()).await;
//! bed.elb.rule_writes.stall();
//! web.declare(0, 100).await.assert_allowed();
//! web.scale("v1", 0).await.assert_held("traffic-leaving");
//! bed.elb.rule_writes.resume();
//! web.scale_when_woken("v1", 0).await;
//! meter.finish().await.assert_lossless();
//! ```
//!
//! Objects are plain JSON: [`manifest`] has the usual ones, and [`With::with`] changes them. Whatever cannot be set
//! up panics with the cause, and a failing scenario prints its timeline and the logs of its processes.

pub mod argo;
mod bed;
mod cases;
pub mod cluster;
pub mod elb;
pub mod flagger;
pub mod guard;
pub mod host;
mod json;
pub mod manifest;
pub mod meter;
pub mod moto;
pub mod releases;
pub mod standin;
mod timeline;
pub mod traces;
mod wait;

pub use bed::{Builder, NAMESPACE, StandIn, Testbed};
pub use cases::Cases;
pub use cluster::{Kind, Kube, Reply, kind};
pub use guard::Guard;
pub use json::{Json, With};
pub use meter::{Entrance, Meter, Tally};
pub use serde_json::{Value, json};
pub use timeline::Timeline;
pub use wait::{PATIENCE, eventually, eventually_within, pause, secs, until_admitted, until_verdict};
