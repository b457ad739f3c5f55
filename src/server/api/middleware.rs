//! What every request gets: an ID, a deadline, a log line and its metrics.
//!
//! The log has the route and never the raw path, query or headers, where a caller may have put a token.

use std::{sync::Arc, time::Instant};

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderValue, Method, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tracing::Instrument;

use super::problem::Refusal;
use crate::{
    model::{AllocationId, Name},
    server::{
        broker::Broker,
        error::Error,
        timing::{REPLY_MARGIN, REQUEST_BUDGET, SWEEP_BUDGET},
    },
};

const REQUEST_ID_HEADER: &str = "x-request-id";

/// Set on a response by a handler, to name the allocation in the log.
#[derive(Clone)]
pub struct Subject(pub AllocationId);

pub async fn around(State(broker): State<Arc<Broker>>, request: Request, next: Next) -> Response {
    let started = Instant::now();
    let (method, route) = (method_label(request.method()), request.extensions().get::<MatchedPath>().cloned());
    let route = route.as_ref().map_or("unmatched", MatchedPath::as_str);
    let given_id = request.headers().get(REQUEST_ID_HEADER).and_then(|id| id.to_str().ok()?.parse::<Name>().ok());
    let request_id = given_id.map_or_else(|| format!("{:016x}", fastrand::u64(..)), |id| id.as_str().to_owned());

    let is_sweep = matches!(route, "/v1/reconcile" | "/v1/revocations" | "/v1/rotations" | "/v1/inventory")
        || (method, route) == ("DELETE", "/v1/grants/{name}");
    let budget = if is_sweep { SWEEP_BUDGET } else { REQUEST_BUDGET };
    // Whatever is logged while the request is served has its ID. The span has the highest level, so that it is there
    // at every `log_level`. The last line, below, has the ID as a field of its own.
    let served = next.run(request).instrument(tracing::error_span!("request", request_id));
    let mut response = tokio::time::timeout(budget + REPLY_MARGIN, served).await.unwrap_or_else(|_| {
        Refusal::from(Error::Unavailable(
            "the request took too long, and may yet take effect; it is safe to repeat".into(),
        ))
        .into_response()
    });

    let (status, took) = (response.status(), started.elapsed());
    let millis = took.as_micros() as f64 / 1000.0;
    let subject = response.extensions_mut().remove::<Subject>();
    let subject = subject.as_ref().map(|subject| subject.0.as_str());
    if let Some(refusal) = response.extensions_mut().remove::<Refusal>() {
        refusal.write_into(&mut response, &request_id);
        let (code, cause) = (refusal.status_and_code().1, refusal.cause());
        tracing::warn!(request_id, method, route, subject, status = status.as_u16(), millis, code, cause, "refused");
    } else if route.starts_with("/v1/") && !matches!(route, "/v1/allocations/{id}/renew" | "/v1/renewals") {
        tracing::info!(request_id, method, route, subject, status = status.as_u16(), millis, "served");
    } else {
        tracing::debug!(request_id, method, route, subject, status = status.as_u16(), millis, "served");
    }
    broker.metrics.http_requests_total.with_label_values(&[route, method, status.as_str()]).inc();
    broker.metrics.http_request_duration_seconds.with_label_values(&[route]).observe(took.as_secs_f64());

    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Ok(request_id) = HeaderValue::try_from(request_id) {
        headers.insert(REQUEST_ID_HEADER, request_id);
    }
    if broker.draining.is_cancelled() {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// A caller can invent methods, and each would be a new series.
fn method_label(method: &Method) -> &'static str {
    ["GET", "PUT", "POST", "DELETE", "HEAD"].into_iter().find(|known| method == known).unwrap_or("other")
}
