//! The table `reconciliations`: for each cluster, the lock that lets one replica at a time reconcile it, and when that
//! was last done. A *run* is one comparison of a whole cluster with the record.

use std::time::Duration;

use sqlx::query_file;
use time::OffsetDateTime;
use uuid::Uuid;

use super::{
    Database, Result,
    columns::{array, interval},
};
use crate::{model::ClusterName, server::timing};

pub struct Reconciliations(pub(super) Database);

impl Reconciliations {
    pub async fn register(&self, clusters: impl Iterator<Item = &ClusterName>) -> Result<()> {
        let clusters = array(clusters, ToString::to_string);
        self.0.run(query_file!("src/server/store/sql/reconciliation_register.sql", &clusters)).await.map(drop)
    }

    /// Takes the lock for `run` if nobody has it and the last whole run is `every` old. Returns when.
    pub async fn lock(&self, cluster: &ClusterName, run: Uuid, every: Duration) -> Result<Option<OffsetDateTime>> {
        let lock = query_file!(
            "src/server/store/sql/reconciliation_lock.sql",
            cluster.as_str(),
            run,
            interval(timing::RECONCILE_LOCK_DURATION),
            interval(every),
            interval(every.min(timing::RECONCILE_RETRY)),
        );
        Ok(self.0.run(lock).await?.pop().map(|row| row.at))
    }

    pub async fn extend(&self, cluster: &ClusterName, run: Uuid) -> Result<()> {
        let (cluster, duration) = (cluster.as_str(), interval(timing::RECONCILE_LOCK_DURATION));
        self.0
            .run(query_file!("src/server/store/sql/reconciliation_extend.sql", cluster, run, duration))
            .await
            .map(drop)
    }

    pub async fn finish(&self, cluster: &ClusterName, run: Uuid, datacenter: &str, orphans: usize) -> Result<()> {
        let (cluster, orphans) = (cluster.as_str(), orphans as i64);
        let finish = query_file!("src/server/store/sql/reconciliation_finish.sql", cluster, run, datacenter, orphans);
        self.0.run(finish).await.map(drop)
    }

    /// After a run that failed.
    pub async fn unlock(&self, cluster: &ClusterName, run: Uuid) -> Result<()> {
        self.0.run(query_file!("src/server/store/sql/reconciliation_unlock.sql", cluster.as_str(), run)).await.map(drop)
    }

    pub async fn clear_orphans(&self, cluster: &ClusterName) -> Result<()> {
        self.0
            .run(query_file!("src/server/store/sql/reconciliation_clear_orphans.sql", cluster.as_str()))
            .await
            .map(drop)
    }
}
