//! The state of the whole deployment, for status and metrics. Its cost does not grow with the number of tokens.

use std::{collections::BTreeMap, sync::Arc};

use time::OffsetDateTime;

use super::{Database, Replica, Result, Store, count, replica::replica_is_live};
use crate::model::{KeyId, Name, TokenState};

#[derive(Debug)]
pub struct Summary {
    pub now: OffsetDateTime,
    pub expiry_held: bool,
    pub clusters: BTreeMap<Name, ClusterSummary>,
    pub live_tokens_by_key: BTreeMap<KeyId, u64>,
    pub replicas: Vec<Replica>,
}

#[derive(Debug, Clone, Default)]
pub struct ClusterSummary {
    tokens: BTreeMap<TokenState, u64>,
    /// How long the oldest revocation has waited, or 0.
    pub backlog_seconds: f64,
    pub orphans: u64,
    pub reconciled_at: Option<OffsetDateTime>,
}

impl ClusterSummary {
    /// Nothing but revoked tokens, if any.
    pub fn is_empty(&self) -> bool {
        self.tokens.keys().all(|state| *state == TokenState::Revoked)
    }

    pub fn tokens(&self, state: TokenState) -> u64 {
        self.tokens.get(&state).copied().unwrap_or(0)
    }
}

impl Store {
    pub async fn ping(&self) -> Result<()> {
        self.pings.submit(()).await
    }

    pub async fn summary(&self) -> Result<Arc<Summary>> {
        self.summaries.submit(()).await
    }
}

// Both serve routes that need no token, so however many ask at once, they take one connection.

pub(super) async fn ping_batch(db: Database, waiting: Arc<[()]>) -> Result<Vec<()>> {
    db.rows(sqlx::query("SELECT FROM deployment")).await.map(|_| waiting.to_vec())
}

pub(super) async fn summary_batch(db: Database, waiting: Arc<[()]>) -> Result<Vec<Arc<Summary>>> {
    let (now, expiry_held) = db.one(sqlx::query("SELECT now(), expiry_held FROM deployment")).await?;
    let mut clusters = BTreeMap::<Name, ClusterSummary>::new();
    let mut live_tokens_by_key = BTreeMap::new();

    let query = sqlx::query(
        "SELECT cluster, state, key_id, sum(n)::bigint FROM token_counts GROUP BY 1, 2, 3 HAVING sum(n) > 0",
    );
    for (cluster, state, key, n) in db.all::<(Name, TokenState, Option<KeyId>, i64)>(query).await? {
        *clusters.entry(cluster).or_default().tokens.entry(state).or_default() += count(n);
        if let Some(key) = key.filter(|_| state.is_live()) {
            *live_tokens_by_key.entry(key).or_default() += count(n);
        }
    }

    let query = sqlx::query(
        "SELECT cluster, orphans, finished_at,
            (SELECT extract(epoch FROM clock_timestamp() - queued_at)::float8 FROM tokens
             WHERE cluster = r.cluster AND queued_at IS NOT NULL ORDER BY queued_at LIMIT 1)
         FROM reconciliations r",
    );
    for (name, orphans, reconciled_at, waited) in db.all::<(Name, i64, _, Option<f64>)>(query).await? {
        let cluster = clusters.entry(name).or_default();
        cluster.orphans = count(orphans);
        cluster.reconciled_at = reconciled_at;
        cluster.backlog_seconds = waited.unwrap_or(0.0);
    }

    let query = concat!(
        "SELECT id, host, version, started_at FROM replicas WHERE ",
        replica_is_live!(),
        " ORDER BY started_at"
    );
    let replicas = db.all(sqlx::query(query)).await?;
    let summary = Arc::new(Summary { now, expiry_held, clusters, live_tokens_by_key, replicas });
    Ok(vec![summary; waiting.len()])
}
