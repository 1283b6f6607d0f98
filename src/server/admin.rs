//! `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, header};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};

use crate::guard::Guard;

pub fn router(guard: Arc<Guard>, registry: Registry) -> Router {
    let ready = guard.clone();
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness(&ready)))
        .route("/metrics", get(async move || scrape(guard, registry).await))
}

/// AWS plays no part: a replica that cannot read it still has verdicts to give.
fn readiness(guard: &Guard) -> Response {
    match guard.unready().as_slice() {
        [] => "ok\n".into_response(),
        lines => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready:\n{}\n", lines.join("\n"))).into_response(),
    }
}

/// It visits every routed pod, which must not hold up a thread that reviews run on.
async fn scrape(guard: Arc<Guard>, registry: Registry) -> Response {
    let response = tokio::task::spawn_blocking(move || metrics(&guard, &registry)).await;
    response.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn metrics(guard: &Guard, registry: &Registry) -> Response {
    let text = guard.gauges().and_then(|mut families| {
        families.extend(registry.gather());
        TextEncoder::new().encode_to_string(&families)
    });
    match text {
        Ok(text) => {
            let pieces = [text].into_iter().chain(guard.backend_gauges()).map(Ok::<_, Infallible>);
            ([(header::CONTENT_TYPE, TEXT_FORMAT)], Body::from_stream(futures::stream::iter(pieces))).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
