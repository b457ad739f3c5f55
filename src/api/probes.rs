//! For load balancers and Prometheus. None needs a token.

use std::time::Duration;

use axum::{extract::State, http::header, response::IntoResponse};

use super::{Shared, problem::Refusal};
use crate::{
    broker::{Broker, Error},
    model::TokenState,
    store::{self, Summary},
};

const DATABASE_PATIENCE: Duration = Duration::from_secs(2);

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
pub async fn readyz(State(broker): State<Shared>) -> Result<&'static str, Refusal> {
    broker.check_not_draining()?;
    promptly(broker.store.ping()).await.map_err(Error::from)?;
    Ok("ok\n")
}

/// Prometheus metrics
///
/// With `metrics_listen`, they are on that port alone.
#[utoipa::path(
    get, path = "/metrics", tag = "probes", security(()),
    responses((status = 200, description = "The text format.", body = String, example = "sibroker_expiry_held 0")),
)]
pub async fn metrics(State(broker): State<Shared>) -> Result<impl IntoResponse, Refusal> {
    // Without the database, its gauges keep their last values.
    let summary = promptly(broker.store.summary()).await;
    broker.metrics.database_up.set(summary.is_ok().into());
    if let Ok(summary) = summary {
        set_gauges(&broker, &summary);
    }
    let text = broker.metrics.render().map_err(|error| Error::Unavailable(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

fn set_gauges(broker: &Broker, summary: &Summary) {
    let metrics = &broker.metrics;
    metrics.expiry_held.set(summary.expiry_held.into());
    metrics.replicas.set(summary.replicas.len() as i64);
    for (name, cluster) in &summary.clusters {
        let label = name.as_str();
        for state in TokenState::ALL {
            metrics.tokens.with_label_values(&[label, state.as_str()]).set(cluster.tokens(*state) as i64);
        }
        metrics.revocation_oldest_age_seconds.with_label_values(&[label]).set(cluster.backlog_seconds);
        if broker.clusters.contains_key(name) {
            let age = summary.now - cluster.reconciled_at.unwrap_or(broker.replica.started_at);
            metrics.reconcile_age_seconds.with_label_values(&[label]).set(age.as_seconds_f64().max(0.0));
            metrics.orphans.with_label_values(&[label]).set(cluster.orphans as i64);
        }
    }
}

async fn promptly<T>(answer: impl Future<Output = store::Result<T>>) -> store::Result<T> {
    tokio::time::timeout(DATABASE_PATIENCE, answer).await.unwrap_or(Err(store::Error::Timeout))
}
