//! Renewals, and the facts by which expiry is decided.

use std::{sync::Arc, time::Duration};

use sqlx::FromRow;
use time::OffsetDateTime;

use super::{
    Allocation, BATCH_SIZE, Database, Result, Store, Target, column, connection::decode, count, millis, replica::awake,
};
use crate::model::Name;

#[derive(Debug, Clone, FromRow)]
pub struct Renewed {
    #[sqlx(flatten)]
    pub target: Target,
    pub at: OffsetDateTime,
}

/// The leases that are overdue, and were so while they could have been renewed.
#[derive(Debug)]
pub struct Overdue {
    pub as_of: OffsetDateTime,
    pub longest_lease: Duration,
    /// For one of them, nobody at all has renewed anything since its last half began.
    pub in_silence: bool,
}

/// On `allocations`: its grace is shorter than `$elapsed`, an interval over `deployment`, and no gap has begun.
macro_rules! past_grace {
    ($elapsed:literal) => {
        concat!(
            "least(lease_ms * interval '1 ms', interval '10 min') < (SELECT ",
            $elapsed,
            " FROM deployment WHERE ",
            awake!(),
            ")"
        )
    };
}

impl Store {
    /// `None` unless it is `active`.
    pub async fn lease_renew(&self, allocation: &Allocation) -> Result<Option<Renewed>> {
        self.renewals.submit(allocation.target()).await
    }

    /// Goes the way of a renewal, through both of its batches, and changes nothing.
    pub async fn lease_renew_nothing(&self) -> Result<()> {
        let nothing = Target { id: Name::known("-"), created_at: OffsetDateTime::UNIX_EPOCH, expires_at: None };
        futures::try_join!(self.allocation_reads.submit(nothing.id.clone()), self.renewals.submit(nothing)).map(drop)
    }

    /// Starts a `pending` allocation's time-out again.
    pub async fn lease_restart_pending(&self, allocation: &Allocation) -> Result<()> {
        let query = sqlx::query(
            "UPDATE allocations SET pending_since = now() WHERE id = $1 AND revision = $2 AND (state = 'pending') IS TRUE",
        );
        self.db.rows(query.bind(&allocation.id).bind(allocation.revision)).await.map(drop)
    }

    pub async fn lease_overdue(&self) -> Result<Option<Overdue>> {
        let query = sqlx::query(concat!(
            "SELECT now(), max(lease_ms),
                (max(expires_at - lease_ms / 2 * interval '1 ms') > (SELECT renewed_at FROM deployment)) IS TRUE
             FROM allocations WHERE ended_at IS NULL AND expires_at < now() AND lease_ms IS NOT NULL AND ",
            past_grace!("now() - awake_since")
        ));
        let (as_of, longest, in_silence): (_, Option<i64>, _) = self.db.one(query).await?;
        Ok(longest.map(|longest| Overdue { as_of, longest_lease: Duration::from_millis(count(longest)), in_silence }))
    }

    /// Owners with a lease that lapsed in the last hour, is overdue, or is in its last quarter and within `look_ahead`.
    pub async fn lease_silent_owners(&self, look_ahead: Duration) -> Result<u64> {
        let query = sqlx::query(
            "SELECT count(*) FROM (
                SELECT owner FROM allocations
                WHERE ended_at IS NULL AND expires_at < now() + $1 * interval '1 ms'
                  AND expires_at < now() + lease_ms / 4 * interval '1 ms'
                UNION SELECT owner FROM allocations WHERE lapsed AND ended_at > now() - interval '1 hour') AS silent",
        );
        self.db.one(query.bind(millis(look_ahead))).await.map(|(n,)| count(n))
    }

    /// Owners with leases. The count stops at `enough`.
    pub async fn lease_owners(&self, enough: u64) -> Result<u64> {
        let query = sqlx::query(
            "SELECT count(*) FROM (
                SELECT DISTINCT owner FROM allocations
                WHERE ended_at IS NULL AND (state = 'active' AND lease_ms IS NOT NULL) IS TRUE
                ORDER BY owner LIMIT $1) AS owners",
        );
        self.db.one(query.bind(enough as i64)).await.map(|(n,)| count(n))
    }

    /// Returns whether that is a change.
    pub async fn lease_set_hold(&self, held: bool) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE deployment SET expiry_held = $1, held_at = now() WHERE expiry_held <> $1 RETURNING true",
        );
        Ok(!self.db.rows(query.bind(held)).await?.is_empty())
    }

    /// Leases that were overdue at `as_of`, with their grace since the last gap and the last hold behind them.
    pub async fn lease_lapsed(&self, as_of: OffsetDateTime) -> Result<Vec<Target>> {
        let query = sqlx::query(concat!(
            "SELECT id, created_at, expires_at FROM allocations
             WHERE ended_at IS NULL AND expires_at < $1 AND lease_ms IS NOT NULL
               AND NOT (SELECT expiry_held FROM deployment) AND ",
            past_grace!("$1 - greatest(awake_since, held_at)"),
            " ORDER BY expires_at LIMIT $2"
        ));
        self.db.all(query.bind(as_of).bind(BATCH_SIZE as i64)).await
    }

    /// Leases that were overdue at `as_of`, whatever the grace or the hold, by ID.
    pub async fn lease_overdue_page(&self, as_of: OffsetDateTime, after: Option<&Name>) -> Result<Vec<Target>> {
        let query = sqlx::query(
            "SELECT id, created_at, expires_at FROM allocations
             WHERE ended_at IS NULL AND expires_at < $1 AND lease_ms IS NOT NULL AND id > $2 ORDER BY id LIMIT $3",
        );
        let query = query.bind(as_of).bind(after.map_or("", Name::as_str)).bind(BATCH_SIZE as i64);
        decode(&self.db.search(query).await?)
    }

    /// Allocations from Consul's own login route whose token Consul has expired. The margin is for its clock.
    pub async fn login_expired(&self) -> Result<Vec<Target>> {
        let query = sqlx::query(
            "SELECT id, created_at, expires_at FROM allocations
             WHERE ended_at IS NULL AND expires_at < now() - interval '2 s' AND lease_ms IS NULL
             ORDER BY expires_at LIMIT $1",
        );
        self.db.all(query.bind(BATCH_SIZE as i64)).await
    }

    pub async fn now(&self) -> Result<OffsetDateTime> {
        self.db.one(sqlx::query("SELECT now()")).await.map(|(now,)| now)
    }
}

pub(super) async fn renew_batch(db: Database, batch: Arc<[Target]>) -> Result<Vec<Option<Renewed>>> {
    let query = sqlx::query(
        "UPDATE allocations SET expires_at = coalesce(now() + lease_ms * interval '1 ms', expires_at)
         WHERE id = ANY(ARRAY(
            SELECT id FROM allocations WHERE id = ANY($1) AND created_at = ANY($2) AND (state = 'active') IS TRUE
            ORDER BY id FOR UPDATE))
         RETURNING id, created_at, expires_at, now() AS at",
    );
    let query = query.bind(column(&*batch, |target| &target.id)).bind(column(&*batch, |target| target.created_at));
    let renewed: Vec<Renewed> = db.all(query).await?;
    Ok(batch.iter().map(|target| renewed.iter().find(|row| row.target.id == target.id).cloned()).collect())
}
