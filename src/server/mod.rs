//! One replica, from start to drain.

mod api;
mod broker;
mod jobs;
mod listener;
mod metrics;
pub mod settings;
pub mod store;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::Instant,
};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use self::{
    broker::{Broker, Cluster, REQUEST_BUDGET},
    jobs::Jobs,
    listener::Listeners,
    metrics::Metrics,
    settings::{LogFormat, Settings},
    store::{Database, Store},
};

/// Containers start in any order.
const DATABASE_WAIT: Duration = Duration::from_secs(30);
const JOBS_PATIENCE: Duration = Duration::from_secs(3);

pub async fn run(settings: Settings) -> Result<()> {
    // Everything that can be wrong without a network is found before anything is started.
    settings.check_transport()?;
    let database =
        Database::new(&settings.read_database_url()?, settings.database_connections, settings.database_pooler)?;
    let (keys, tls) = (settings.watch_keys()?, settings.watch_tls()?.map(Arc::new));
    let metrics = Arc::new(Metrics::new()?);
    let clusters = Cluster::all(&settings, &metrics)?;

    start_logging(&settings);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} }
    });
    let start = async {
        migrate(&database).await?;
        let store = Store::new(database, settings.caller_quota);
        let broker = Broker::new(settings, store, metrics, keys, clusters).await.context("cannot read the database")?;
        // Before the first request, so that this replica knows its share of the rate limits.
        broker.beat().await.map_err(|error| anyhow::anyhow!(error.cause()))?;
        anyhow::Ok(broker)
    };
    let broker = tokio::select! {
        broker = start => broker?,
        () = &mut stop => return Ok(()),
    };

    let connections = listener::connection_limit();
    let listeners = Listeners::new(connections);
    if let Some(address) = broker.settings.metrics_listen {
        let address = listeners.serve(address, api::metrics_router(&broker), None).context("metrics_listen")?;
        tracing::info!(metrics_address = %address, "serving metrics");
    }
    // Requests that wait for Consul must leave connections for renewals.
    let router = api::router(&broker, connections / 2);
    let address = listeners.serve(broker.settings.listen, router, tls.clone()).context("listen")?;
    tracing::info!(%address, tls = tls.is_some(), deployment = %broker.deployment, version = broker.replica.version, "listening");
    let jobs = Jobs::start(&broker, tls);

    stop.await;
    drain(&broker, listeners, jobs).await;
    Ok(())
}

async fn migrate(database: &Database) -> Result<()> {
    let give_up_at = Instant::now() + DATABASE_WAIT;
    loop {
        match database.migrate().await {
            Err(cause) if cause.may_pass() && Instant::now() < give_up_at => {
                tracing::warn!(%cause, "waiting for Postgres");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            outcome => return outcome.context("cannot use the database in database_url"),
        }
    }
}

async fn drain(broker: &Broker, listeners: Listeners, jobs: Jobs) {
    tracing::info!("draining");
    broker.draining.cancel();
    tokio::time::sleep(broker.settings.drain_delay.0).await;

    let in_flight = async {
        listeners.close().await;
        broker.detached.close();
        broker.detached.wait().await;
    };
    let finished = tokio::time::timeout(REQUEST_BUDGET + Duration::from_secs(2), in_flight).await.is_ok();
    jobs.stop(JOBS_PATIENCE).await;
    let left: store::Result<()> =
        tokio::time::timeout(Duration::from_secs(1), broker.store.replica_leave(broker.replica.id))
            .await
            .unwrap_or(Err(store::Error::Timeout));
    tracing::info!(requests_finished = finished, deregistered = left.is_ok(), "stopped");
}

fn start_logging(settings: &Settings) {
    // Libraries stay quiet at every level: nobody has checked their traces for secrets.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), settings.log_level);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let registry = tracing_subscriber::registry().with(filter);
    match settings.log_format {
        LogFormat::Text => registry.with(lines).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
}
