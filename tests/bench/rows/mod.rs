//! One file for each kind of figure.

pub mod aws;
pub mod churn;
pub mod delay;
pub mod memory;
pub mod pod_delete;
pub mod ready;
pub mod reviews;
pub mod routes;
pub mod scale;
