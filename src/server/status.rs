//! The route that `kube-belay status` reads. It is served on loopback only, so the right to port-forward guards it.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use serde::Deserialize;

use crate::guard::Guard;

#[derive(Deserialize)]
struct Scope {
    namespace: Option<String>,
}

pub fn router(guard: Arc<Guard>) -> Router {
    Router::new().route("/status", get(status)).with_state(guard)
}

async fn status(State(guard): State<Arc<Guard>>, Query(scope): Query<Scope>) -> Result<Response, StatusCode> {
    // It visits every routed pod, which must not hold up a thread that reviews run on.
    let snapshot =
        tokio::task::spawn_blocking(move || Json(guard.snapshot(scope.namespace.as_deref())).into_response());
    snapshot.await.or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}
