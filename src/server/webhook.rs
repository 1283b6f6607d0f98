//! The routes that the API server calls.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response as HttpResponse};
use axum::routing::post;
use http::{HeaderValue, StatusCode, header};
use serde_json::Value;

use super::explain::Explanation;
use super::inject::{self, Injection, Resources};
use super::inquiry::Findings;
use super::listener::read_body;
use super::review::{Caller, Response, Review};
use crate::cluster::change::restore;
use crate::cluster::resources::Limits;
use crate::evidence::{KEY_PREFIX, Mode, Name};
use crate::guard::Guard;
use crate::policy::{Action, Detail, Write};

/// The API server's default, for callers that do not say, and its limit.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);

struct Webhook {
    guard: Arc<Guard>,
    sidecar: inject::Flags,
    sidecar_resources: Option<Resources>,
}

pub fn router(guard: Arc<Guard>, sidecar: inject::Flags) -> Router {
    router_with(guard, sidecar, None)
}

pub(crate) fn router_with(guard: Arc<Guard>, sidecar: inject::Flags, sidecar_resources: Option<Resources>) -> Router {
    let mutate =
        post(|State(webhook): State<Arc<Webhook>>, request| async move { webhook.answer(request, true).await });
    Router::new()
        .route(
            "/validate",
            post(|State(webhook): State<Arc<Webhook>>, request| async move { webhook.answer(request, false).await }),
        )
        .route("/mutate", mutate.clone())
        .route("/inject", mutate)
        .with_state(Arc::new(Webhook { guard, sidecar, sidecar_resources }))
}

fn timeout(query: Option<&str>) -> Duration {
    let given = query.into_iter().flat_map(|query| query.split('&')).find_map(|pair| pair.strip_prefix("timeout="));
    given.and_then(|text| humantime::parse_duration(text).ok()).unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT)
}

impl Webhook {
    async fn answer(&self, request: Request, mutating: bool) -> HttpResponse {
        let timeout = timeout(request.uri().query());
        let body = match read_body(request.into_body()).await {
            Ok(body) => body,
            Err(error) => return error.into_response(),
        };
        let mut review = match Review::parse(&body, &self.guard.parser) {
            Ok(review) => review,
            Err(error) => return (StatusCode::BAD_REQUEST, format!("kube-belay: {error}\n")).into_response(),
        };
        let mut changes = std::mem::take(&mut review.changes);
        if mutating {
            changes.retain(|change| matches!(change.write, Write::Selector { .. } | Write::Route(_)));
            changes.iter_mut().for_each(|change| change.mutating = true);
        }

        let mut response = Response::allow(&review.uid);
        let explained = changes.first().filter(|_| review.wants_explanation).map(|change| change.object.clone());
        let caller = Caller::of(&changes);
        if let Some((id, uid)) = &review.inquiry {
            response
                .warnings
                .extend((!mutating).then(|| Findings::new(self.guard.standing_on(id, uid)).into_warning()));
        } else if review.is_probe && matches!(caller, Caller::DeletesAPod) {
            if changes.iter().all(|change| self.guard.judges_deletion(change)) {
                response = Response::probed(&review.uid);
            }
        } else if let Some(decision) = self.guard.decide(changes, timeout).await {
            let kept = match (&decision.verdict.detail, decision.verdict.action, decision.verdict.mode) {
                (Detail::Kept { what, .. }, Action::Keep, Mode::Enforce) => Some(*what),
                _ => None,
            };
            // What the mutating webhook lets by unchanged is validated next, and explained then.
            let is_final = !mutating || kept.is_some() || decision.verdict.is_denial();
            let explanation =
                explained.filter(|_| is_final).map(|id| Explanation::new(&id, &decision.verdict, &self.guard));
            response = Response::decided_for(&review.uid, caller, decision);
            if review.wants_explanation {
                response.warnings = explanation.iter().map(Explanation::to_warning).collect();
            }
            if let Some((what, (old, new))) = kept.and_then(|what| Some((what, review.objects().ok()?))) {
                response.patch(restore(what, &old, &new));
            }
        } else if let Some(namespace) = review.new_pod.as_ref().filter(|_| mutating) {
            // Boxed, or every review would pay for the size of this future.
            Box::pin(self.inject(&review, namespace, timeout, &mut response)).await;
        }
        // Readiness steers only new connections. Without this, every retry could come back to the same replica.
        let close = (!self.guard.unready().is_empty()).then_some([(header::CONNECTION, "close")]);
        ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], close, response.to_json())
            .into_response()
    }

    async fn inject(&self, review: &Review<'_>, namespace: &Name, timeout: Duration, response: &mut Response<'_>) {
        let (mode, by_namespace) = self.guard.injection(namespace, timeout).await;
        let Ok((_, pod)) = review.objects() else { return };
        let by_pod = pod["metadata"]["labels"][format!("{KEY_PREFIX}sidecar")].as_str().map(|value| value == "enabled");
        if mode == Mode::Enforce && by_pod.unwrap_or(by_namespace) {
            let injection = self.fitted(&pod, namespace, timeout).await;
            response.patch(injection.patch);
            response.warnings = injection.warnings;
        }
    }

    async fn fitted(&self, pod: &Value, namespace: &Name, timeout: Duration) -> Injection {
        let within = |limits| inject::inject_within(pod, &self.sidecar, self.sidecar_resources.as_ref(), &limits);
        if !inject::is_due(pod) {
            return within(Limits::default());
        }
        match self.guard.limits(namespace, timeout).await {
            Ok(limits) => within(limits),
            // Rights that were written for an earlier release still get their sidecars.
            Err(error) if error.code() == Some(403) => {
                let mut injection = within(Limits::default());
                injection.warn("the sidecar may not fit, as the guard may not list limitranges and resourcequotas");
                injection
            }
            Err(error) => Injection::declined(format_args!("the namespace's limits could not be read: {error}")),
        }
    }
}
