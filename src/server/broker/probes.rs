//! What load balancers and Prometheus ask. None of it needs a token, so none of it waits long for Postgres.

use std::time::Duration;

use super::{Broker, Error, Result};
use crate::{
    model::TokenState,
    server::store::{self, Summary},
};

const DATABASE_PATIENCE: Duration = Duration::from_secs(2);

impl Broker {
    pub async fn check_ready(&self) -> Result<()> {
        self.check_not_draining()?;
        Ok(promptly(self.store.ping()).await?)
    }

    /// The metrics, as text. Without the database, its gauges keep their last values.
    pub async fn scrape(&self) -> Result<String> {
        let summary = promptly(self.store.summary()).await;
        self.metrics.database_up.set(summary.is_ok().into());
        if let Ok(summary) = summary {
            self.set_gauges(&summary);
        }
        self.metrics.render().map_err(|error| Error::Unavailable(error.to_string()))
    }

    fn set_gauges(&self, summary: &Summary) {
        let metrics = &self.metrics;
        metrics.expiry_held.set(summary.expiry_held.into());
        metrics.replicas.set(summary.replicas.len() as i64);
        for (name, cluster) in &summary.clusters {
            let label = name.as_str();
            for state in TokenState::ALL {
                metrics.tokens.with_label_values(&[label, state.as_str()]).set(cluster.tokens(*state) as i64);
            }
            metrics.revocation_oldest_age_seconds.with_label_values(&[label]).set(cluster.backlog_seconds);
            if self.clusters.contains_key(name) {
                let age = summary.now - cluster.reconciled_at.unwrap_or(self.replica.started_at);
                metrics.reconcile_age_seconds.with_label_values(&[label]).set(age.as_seconds_f64().max(0.0));
                metrics.orphans.with_label_values(&[label]).set(cluster.orphans as i64);
            }
        }
    }
}

async fn promptly<T>(answer: impl Future<Output = store::Result<T>>) -> store::Result<T> {
    tokio::time::timeout(DATABASE_PATIENCE, answer).await.unwrap_or(Err(store::Error::Timeout))
}
