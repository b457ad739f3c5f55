//! Whose turn it is to reconcile a cluster, and when that was last done.

use std::time::Duration;

use time::OffsetDateTime;
use uuid::Uuid;

use super::{Result, Store, millis, token::scope_of};
use crate::model::{Name, Scope};

impl Store {
    pub async fn reconciliation_register(&self, clusters: &[&Name]) -> Result<()> {
        let query =
            sqlx::query("INSERT INTO reconciliations (cluster) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING");
        self.db.rows(query.bind(clusters)).await.map(drop)
    }

    /// Takes the turn if nobody has it and the last whole pass is `interval` old; a failed pass is retried sooner.
    /// Returns when. The turn lapses after 15 seconds unless it is extended.
    pub async fn reconciliation_begin(
        &self,
        cluster: &Name,
        holder: Uuid,
        interval: Duration,
    ) -> Result<Option<OffsetDateTime>> {
        let query = sqlx::query(
            "UPDATE reconciliations SET holder = $2, held_until = now() + interval '15 s', attempted_at = now()
             WHERE cluster = $1 AND held_until <= now()
               AND (finished_at + $3 * interval '1 ms' > now()) IS NOT TRUE
               AND (attempted_at + least($3, 10000) * interval '1 ms' > now()) IS NOT TRUE
             RETURNING now()",
        );
        let begun: Vec<(OffsetDateTime,)> =
            self.db.all(query.bind(cluster).bind(holder).bind(millis(interval))).await?;
        Ok(begun.first().map(|(at,)| *at))
    }

    pub async fn reconciliation_extend(&self, cluster: &Name, holder: Uuid) -> Result<()> {
        let query = sqlx::query(
            "UPDATE reconciliations SET held_until = now() + interval '15 s' WHERE cluster = $1 AND holder = $2",
        );
        self.db.rows(query.bind(cluster).bind(holder)).await.map(drop)
    }

    pub async fn reconciliation_finish(
        &self,
        cluster: &Name,
        holder: Uuid,
        datacenter: &str,
        orphans: usize,
    ) -> Result<()> {
        let query = sqlx::query(
            "UPDATE reconciliations SET holder = NULL, held_until = now(), started_at = attempted_at,
                finished_at = now(), datacenter = $3, orphans = $4
             WHERE cluster = $1 AND holder = $2",
        );
        self.db.rows(query.bind(cluster).bind(holder).bind(datacenter).bind(orphans as i64)).await.map(drop)
    }

    pub async fn reconciliation_give_up(&self, cluster: &Name, holder: Uuid) -> Result<()> {
        let query = sqlx::query(
            "UPDATE reconciliations SET holder = NULL, held_until = now() WHERE cluster = $1 AND holder = $2",
        );
        self.db.rows(query.bind(cluster).bind(holder)).await.map(drop)
    }

    pub async fn reconciliation_clear_orphans(&self, cluster: &Name) -> Result<()> {
        self.db
            .rows(sqlx::query("UPDATE reconciliations SET orphans = 0 WHERE cluster = $1").bind(cluster))
            .await
            .map(drop)
    }

    /// The scopes in which a cluster has tokens on record.
    pub async fn token_scopes(&self, cluster: &Name) -> Result<Vec<Scope>> {
        let query = sqlx::query(
            "SELECT namespace, partition FROM token_counts WHERE cluster = $1 GROUP BY 1, 2 HAVING sum(n) > 0",
        );
        Ok(self.db.rows(query.bind(cluster)).await?.iter().map(scope_of).collect::<sqlx::Result<_>>()?)
    }
}
