//! Heartbeats. They tell how many replicas share the rate limits, and whether a lease could have been renewed.

use sqlx::FromRow;
use time::OffsetDateTime;
use uuid::Uuid;

use super::{Result, Store, count};

/// On `deployment`: there is no gap in progress, which the next beat would only then put on record.
macro_rules! awake {
    () => {
        "beat_at >= clock_timestamp() - interval '3 s'"
    };
}
pub(super) use awake;

/// On `replicas`.
macro_rules! replica_is_live {
    () => {
        "beat_at > now() - interval '5 s'"
    };
}
pub(super) use replica_is_live;

#[derive(Debug, Clone, FromRow)]
pub struct Replica {
    pub id: Uuid,
    pub host: String,
    pub version: String,
    pub started_at: OffsetDateTime,
}

impl Store {
    pub async fn deployment_id(&self) -> Result<Uuid> {
        self.db.one(sqlx::query("SELECT id FROM deployment")).await.map(|(id,)| id)
    }

    /// `renewed_at` is the last renewal that this replica served. Returns how many replicas are live.
    pub async fn replica_beat(&self, replica: &Replica, renewed_at: OffsetDateTime) -> Result<u64> {
        let query = sqlx::query(concat!(
            "WITH beat AS (
                UPDATE deployment SET beat_at = clock_timestamp(), renewed_at = greatest(renewed_at, $5),
                    awake_since = CASE WHEN ",
            awake!(),
            " THEN awake_since ELSE clock_timestamp() END),
            present AS (
                INSERT INTO replicas (id, host, version, started_at) VALUES ($1, $2, $3, $4)
                ON CONFLICT (id) DO UPDATE SET beat_at = now())
            SELECT count(*) + 1 FROM replicas WHERE id <> $1 AND ",
            replica_is_live!()
        ));
        let query = query.bind(replica.id).bind(&replica.host).bind(&replica.version).bind(replica.started_at);
        self.db.one(query.bind(renewed_at)).await.map(|(live,)| count(live))
    }

    /// So that the others take over its share of the rate limits at once.
    pub async fn replica_leave(&self, id: Uuid) -> Result<()> {
        self.db.rows(sqlx::query("DELETE FROM replicas WHERE id = $1").bind(id)).await.map(drop)
    }
}
