//! Forgetting what is over, at most one batch a statement.

use std::time::Duration;

use super::{BATCH_SIZE, Result, Store, millis};

impl Store {
    /// Only rows that a whole reconcile pass has looked for since they were revoked: a late create would otherwise
    /// come back as an orphan.
    pub async fn purge_tokens(&self, retention: Duration) -> Result<usize> {
        let sql = "DELETE FROM tokens WHERE id = ANY(ARRAY(
                SELECT t.id FROM reconciliations r, LATERAL (
                    SELECT id FROM tokens
                    WHERE cluster = r.cluster AND datacenter = r.datacenter
                      AND revoked_at < least(now() - $1 * interval '1 ms', r.started_at)
                    ORDER BY revoked_at LIMIT $2 FOR UPDATE SKIP LOCKED) t
                WHERE r.started_at IS NOT NULL LIMIT $2))
            RETURNING true";
        self.purge(sql, retention).await
    }

    /// An ended allocation goes after its tokens.
    pub async fn purge_allocations(&self, retention: Duration) -> Result<usize> {
        let sql = "DELETE FROM allocations WHERE id = ANY(ARRAY(
                SELECT id FROM allocations a
                WHERE ended_at < now() - $1 * interval '1 ms'
                  AND NOT EXISTS (SELECT FROM tokens WHERE id = ANY(a.token_ids) OFFSET 0)
                ORDER BY ended_at LIMIT $2 FOR UPDATE SKIP LOCKED))
            RETURNING true";
        self.purge(sql, retention).await
    }

    pub async fn purge_grants(&self, retention: Duration) -> Result<usize> {
        let sql = "DELETE FROM grants WHERE id = ANY(ARRAY(
                SELECT id FROM grants g
                WHERE deleted_at < now() - $1 * interval '1 ms'
                  AND NOT EXISTS (SELECT FROM tokens WHERE grant_id = g.id OFFSET 0)
                LIMIT $2 FOR UPDATE SKIP LOCKED))
            RETURNING true";
        self.purge(sql, retention).await
    }

    /// Events are numbered in order of time, so the oldest are found without an index on it.
    pub async fn purge_audit(&self, retention: Duration) -> Result<usize> {
        let sql = "DELETE FROM audit WHERE id = ANY(ARRAY(
                SELECT id FROM (SELECT id, at FROM audit ORDER BY id LIMIT $2) AS oldest
                WHERE at < now() - $1 * interval '1 ms'))
            RETURNING true";
        self.purge(sql, retention).await
    }

    pub async fn purge_replicas(&self, silence: Duration) -> Result<usize> {
        let sql = "DELETE FROM replicas WHERE id = ANY(ARRAY(
                SELECT id FROM replicas WHERE beat_at < now() - $1 * interval '1 ms' LIMIT $2 FOR UPDATE SKIP LOCKED))
            RETURNING true";
        self.purge(sql, silence).await
    }

    /// Folds the changes in `token_counts` into one row for each count. One replica at a time is enough.
    pub async fn purge_count_changes(&self) -> Result<()> {
        let query = sqlx::query(
            "WITH changes AS (
                DELETE FROM token_counts
                WHERE (SELECT count(*) > count(DISTINCT (cluster, namespace, partition, key_id, state)) FROM token_counts)
                  AND (SELECT pg_try_advisory_xact_lock('token_counts'::regclass::bigint))
                RETURNING *)
            INSERT INTO token_counts
            SELECT cluster, namespace, partition, key_id, state, sum(n) FROM changes
            GROUP BY 1, 2, 3, 4, 5 HAVING sum(n) <> 0",
        );
        self.db.rows(query).await.map(drop)
    }

    async fn purge(&self, sql: &'static str, age: Duration) -> Result<usize> {
        Ok(self.db.rows(sqlx::query(sql).bind(millis(age)).bind(BATCH_SIZE as i64)).await?.len())
    }
}
