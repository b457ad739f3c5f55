//! For load balancers and Prometheus. None needs a token.

use std::sync::Arc;

use axum::{extract::State, http::header, response::IntoResponse};

use super::problem::Refusal;
use crate::server::broker::Broker;

/// Is the process alive
#[utoipa::path(get, path = "/healthz", tag = "probes", responses((status = 200, description = "It is.", body = String, example = "ok")), security(()))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Should this replica get requests
///
/// A Consul outage leaves it ready, as renewal and release still work.
#[utoipa::path(
    get, path = "/readyz", tag = "probes", security(()),
    responses((status = 200, description = "The database answers, and it is not draining.", body = String, example = "ok"), (status = 503)),
)]
pub async fn readyz(State(broker): State<Arc<Broker>>) -> Result<&'static str, Refusal> {
    broker.check_ready().await?;
    Ok("ok\n")
}

/// Prometheus metrics
///
/// With `metrics_listen`, they are on that port alone.
#[utoipa::path(
    get, path = "/metrics", tag = "probes", security(()),
    responses((status = 200, description = "The text format.", body = String, example = "sibroker_expiry_held 0")),
)]
pub async fn metrics(State(broker): State<Arc<Broker>>) -> Result<impl IntoResponse, Refusal> {
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], broker.scrape().await?))
}
