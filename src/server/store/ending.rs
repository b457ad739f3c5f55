//! Every way by which a live token gets into the revocation queue.
//!
//! Each takes the allocation's lock in one statement and changes its tokens in a later one. A single statement would
//! not see a token that the lock's previous holder added.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use sqlx::FromRow;
use time::OffsetDateTime;
use uuid::Uuid;

use super::{
    Allocation, BATCH_SIZE, BoundLogin, Database, Result, SYSTEM_ACTOR, Store, audit::audit_changed_tokens, column,
    connection::Transaction, count, issuance, millis, queue, replica::awake,
};
use crate::model::{EndReason, Name, TokenState};

/// An allocation as it was judged. `created_at` tells it from a later one with the same ID.
#[derive(Debug, Clone, FromRow)]
pub struct Target {
    pub id: Name,
    pub created_at: OffsetDateTime,
    pub expires_at: Option<OffsetDateTime>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Released,
    Revoked,
    /// The lease ran out. Such endings count towards a hold.
    Lapsed,
    /// It ran out in Consul, or an administrator let a held expiry through.
    Expired,
}

impl Cause {
    fn reason(self) -> EndReason {
        match self {
            Self::Released => EndReason::Released,
            Self::Revoked => EndReason::Revoked,
            Self::Lapsed | Self::Expired => EndReason::Expired,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Ending {
    pub target: Target,
    pub cause: Cause,
    pub actor: String,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Ended {
    pub allocations: u64,
    pub tokens: u64,
}

impl std::ops::AddAssign for Ended {
    fn add_assign(&mut self, other: Self) {
        self.allocations += other.allocations;
        self.tokens += other.tokens;
    }
}

/// What a request that failed knows of the tokens that it tried to make.
#[derive(Debug, Default)]
pub struct Abandonment {
    /// May be in Consul.
    pub sent: Vec<Uuid>,
    pub logins: Vec<BoundLogin>,
    /// Login attempts that Consul plainly refused.
    pub refused_logins: Vec<Uuid>,
}

#[derive(FromRow)]
struct Locked {
    #[sqlx(flatten)]
    target: Target,
    token_ids: Vec<Uuid>,
}

impl Store {
    /// One commit. An allocation that has already ended is left as it is.
    pub async fn allocation_end(&self, ending: Ending) -> Result<()> {
        self.endings.submit(ending).await
    }

    pub async fn allocation_end_many(&self, targets: Vec<Target>, cause: Cause, actor: &str) -> Result<Ended> {
        let endings: Vec<_> =
            targets.into_iter().map(|target| Ending { target, cause, actor: actor.to_owned() }).collect();
        end(&self.db, &endings).await
    }

    /// What [`Self::allocation_end_many`] would end.
    pub async fn allocation_count_live(&self, targets: &[Target]) -> Result<Ended> {
        let query = sqlx::query(
            "SELECT count(*) FROM tokens
             WHERE id = ANY(ARRAY(SELECT unnest(token_ids) FROM allocations WHERE id = ANY($1)))
               AND (state = ANY($2)) IS TRUE",
        );
        let (tokens,) = self.db.one(query.bind(column(targets, |target| &target.id)).bind(TokenState::LIVE)).await?;
        Ok(Ended { allocations: targets.len() as u64, tokens: count(tokens) })
    }

    /// Gives up the `pending` tokens of a request that failed, unless the allocation has moved on to other tokens.
    pub async fn allocation_abandon(&self, allocation: &Allocation, attempt: &Abandonment, actor: &str) -> Result<()> {
        let mut transaction = self.db.begin().await?;
        let query =
            sqlx::query("SELECT id FROM allocations WHERE id = $1 AND revision = $2 AND state <> 'ended' FOR UPDATE");
        let ids: Vec<(Name,)> = transaction.all(query.bind(&allocation.id).bind(allocation.revision)).await?;
        issuance::bind_logins(&mut transaction, &attempt.logins).await?;
        let (token_ids, forgotten) = revise_or_forget(&mut transaction, &ids).await?;
        if !attempt.refused_logins.is_empty() {
            // Consul made nothing, so there is nothing to revoke. A row stays only for an allocation that shows it.
            let sql = if forgotten > 0 {
                "DELETE FROM tokens WHERE id = ANY($1) AND (state = 'pending') IS TRUE"
            } else {
                "UPDATE tokens SET state = 'revoked', revoked_at = now() WHERE id = ANY($1) AND (state = 'pending') IS TRUE"
            };
            transaction.rows(sqlx::query(sql).bind(&attempt.refused_logins)).await?;
        }
        queue::requeue(&mut transaction, &attempt.sent).await?;
        queue_tokens(&mut transaction, &token_ids, &[TokenState::Pending], "token.abandoned", actor).await?;
        transaction.commit().await
    }

    /// Gives up tokens that have been `pending` for `timeout`, counted from the last gap. Returns how many allocations.
    pub async fn allocation_abandon_stale(&self, timeout: Duration) -> Result<usize> {
        let mut transaction = self.db.begin().await?;
        let query = sqlx::query(concat!(
            "SELECT id FROM allocations
             WHERE pending_since < now() - $1 * interval '1 ms'
               AND (SELECT awake_since < now() - $1 * interval '1 ms' AND ",
            awake!(),
            " FROM deployment)
             ORDER BY pending_since LIMIT $2 FOR UPDATE SKIP LOCKED"
        ));
        let ids: Vec<(Name,)> = transaction.all(query.bind(millis(timeout)).bind(BATCH_SIZE as i64)).await?;
        let (token_ids, _) = revise_or_forget(&mut transaction, &ids).await?;
        queue_tokens(&mut transaction, &token_ids, &[TokenState::Pending], "token.abandoned", SYSTEM_ACTOR).await?;
        transaction.commit().await.map(|()| ids.len())
    }
}

/// For locked allocations whose `pending` tokens are being given up. One that never handed anything out is forgotten,
/// so that its ID can be used again. Returns their tokens, and how many were forgotten.
async fn revise_or_forget(transaction: &mut Transaction, ids: &[(Name,)]) -> Result<(Vec<Uuid>, usize)> {
    if ids.is_empty() {
        return Ok((Vec::new(), 0));
    }
    let query = sqlx::query(
        "WITH forgotten AS (
            DELETE FROM allocations WHERE id = ANY($1) AND (state = 'pending') IS TRUE RETURNING token_ids),
        revised AS (
            UPDATE allocations SET revision = gen_random_uuid(), pending_since = NULL
            WHERE id = ANY($1) AND (state = 'active') IS TRUE RETURNING token_ids)
        SELECT token_ids, true FROM forgotten UNION ALL SELECT token_ids, false FROM revised",
    );
    let rows: Vec<(Vec<Uuid>, bool)> = transaction.all(query.bind(column(ids, |(id,)| id))).await?;
    let forgotten = rows.iter().filter(|(_, forgotten)| *forgotten).count();
    Ok((rows.into_iter().flat_map(|(token_ids, _)| token_ids).collect(), forgotten))
}

pub(super) async fn end_batch(db: Database, batch: Arc<[Ending]>) -> Result<Vec<()>> {
    end(&db, &batch).await.map(|_| vec![(); batch.len()])
}

async fn end(db: &Database, endings: &[Ending]) -> Result<Ended> {
    let mut ended = Ended::default();
    if endings.is_empty() {
        return Ok(ended);
    }
    let mut transaction = db.begin().await?;
    let query = sqlx::query(
        "SELECT id, created_at, expires_at, token_ids FROM allocations
         WHERE id = ANY($1) AND state <> 'ended' ORDER BY id FOR UPDATE",
    );
    let locked: Vec<Locked> = transaction.all(query.bind(column(endings, |ending| &ending.target.id))).await?;
    let mut locked: HashMap<_, _> = locked.iter().map(|row| ((&row.target.id, row.target.created_at), row)).collect();

    let mut groups = BTreeMap::<(Cause, &str), Vec<&Locked>>::new();
    for Ending { target, cause, actor } in endings {
        let key = (&target.id, target.created_at);
        // A renewal that got the lock first wins over an expiry.
        let renewed =
            |row: &&Locked| cause.reason() == EndReason::Expired && row.target.expires_at != target.expires_at;
        if !locked.get(&key).is_some_and(renewed) {
            groups.entry((*cause, actor)).or_default().extend(locked.remove(&key));
        }
    }
    for ((cause, actor), rows) in groups {
        let query = sqlx::query(
            "UPDATE allocations SET state = 'ended', end_reason = $2, lapsed = $3, ended_at = now(), pending_since = NULL
             WHERE id = ANY($1)",
        );
        let query = query.bind(column(&rows, |row| &row.target.id)).bind(cause.reason()).bind(cause == Cause::Lapsed);
        transaction.rows(query).await?;
        let token_ids: Vec<_> = rows.iter().flat_map(|row| &row.token_ids).copied().collect();
        let tokens =
            queue_tokens(&mut transaction, &token_ids, &TokenState::LIVE, &format!("token.{}", cause.reason()), actor)
                .await?;
        ended += Ended { allocations: rows.len() as u64, tokens };
    }
    transaction.commit().await.map(|()| ended)
}

/// Moves those of `ids` that are in one of the states `from` to `revoking`. Their allocation must be locked.
pub(super) async fn queue_tokens(
    transaction: &mut Transaction,
    ids: &[Uuid],
    from: &[TokenState],
    action: &str,
    actor: &str,
) -> Result<u64> {
    if ids.is_empty() {
        return Ok(0);
    }
    let query = sqlx::query(concat!(
        "WITH changed AS (
            UPDATE tokens SET state = 'revoking', queued_at = now(), due_at = now()
            WHERE id = ANY($1) AND (state = ANY($2)) IS TRUE RETURNING *), ",
        audit_changed_tokens!("$3", "$4"),
        " SELECT count(*) FROM changed"
    ));
    let counts: Vec<(i64,)> = transaction.all(query.bind(ids).bind(from).bind(action).bind(actor)).await?;
    Ok(counts.into_iter().map(|(n,)| count(n)).sum())
}
