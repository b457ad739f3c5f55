//! Ending allocations, giving up tokens that were never handed out, and forgetting what has ended.
//!
//! Each takes the allocation's lock in one statement and changes its tokens in a later one. A single statement would
//! not see a token that was added by whoever had the lock before.

use std::{collections::HashMap, sync::Arc, time::Duration};

use sqlx::query_file;
use time::OffsetDateTime;
use uuid::Uuid;

use crate::{
    model::{Actor, Allocation, AllocationRef, EndReason, TokenState},
    server::store::{
        BATCH_SIZE, Batcher, Database, LoginResult, Result,
        columns::{array, interval},
        database::Transaction,
        tokens,
    },
};

/// Why an allocation ends. The record keeps more than the [`EndReason`] that callers see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Released,
    Revoked,
    /// Its lease ran out. Its owner counts as silent for a while.
    Lapsed,
    /// Consul expired its token, or an administrator let an overdue lease end.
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
    pub allocation: AllocationRef,
    pub cause: Cause,
    pub actor: Actor,
}

/// How many were ended.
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
    /// The rows whose token may be in Consul.
    pub sent: Vec<Uuid>,
    pub logins: Vec<LoginResult>,
    /// The rows of the logins that Consul plainly refused.
    pub refused_logins: Vec<Uuid>,
}

pub struct Endings {
    db: Database,
    batcher: Batcher<Ending, ()>,
}

impl Endings {
    pub fn new(db: &Database) -> Self {
        Self { db: db.clone(), batcher: Batcher::start(db, end_batch) }
    }

    /// Ends it and queues its tokens for deletion, in one commit. One that has already ended is left as it is, and so
    /// is one that is to expire but has been renewed since it was read.
    pub async fn end(&self, ending: Ending) -> Result<()> {
        self.batcher.submit(ending).await
    }

    /// As [`Self::end`], for many at once.
    pub async fn end_many(&self, allocations: Vec<AllocationRef>, cause: Cause, actor: &Actor) -> Result<Ended> {
        let ending = |allocation| Ending { allocation, cause, actor: actor.clone() };
        end(&self.db, &allocations.into_iter().map(ending).collect::<Vec<_>>()).await
    }

    /// Gives up the `pending` tokens of a request that failed, unless the allocation has moved on to other tokens.
    pub async fn abandon(&self, allocation: &Allocation, attempt: &Abandonment, actor: &Actor) -> Result<()> {
        let mut transaction = self.db.begin().await?;
        let mut ids = vec![allocation.id.to_string()];
        let locked = transaction.run(query_file!("src/server/store/sql/allocation_lock.sql", &ids)).await?;
        ids.retain(|_| locked.iter().any(|row| row.revision == allocation.revision));

        tokens::note_logins(&mut transaction, &attempt.logins).await?;
        let given_up = give_up_pending(&mut transaction, &ids).await?;
        let refused = &attempt.refused_logins;
        if !refused.is_empty() {
            let close = if given_up.forgot_any {
                query_file!("src/server/store/sql/token_forget_refused.sql", refused)
            } else {
                query_file!("src/server/store/sql/token_close_refused.sql", refused)
            };
            transaction.run(close).await?;
        }
        tokens::enqueue_again(&mut transaction, &attempt.sent).await?;
        given_up.enqueue(&mut transaction, actor).await?;
        transaction.commit().await
    }

    /// Gives up the tokens that have been `pending` since before `cutoff`. Returns how many allocations had any.
    pub async fn abandon_pending_since(&self, cutoff: OffsetDateTime) -> Result<usize> {
        let mut transaction = self.db.begin().await?;
        let lock = query_file!("src/server/store/sql/allocation_lock_stale.sql", cutoff, BATCH_SIZE as i64);
        let ids = array(&transaction.run(lock).await?, |row| row.id.to_string());
        give_up_pending(&mut transaction, &ids).await?.enqueue(&mut transaction, &Actor::Broker).await?;
        transaction.commit().await.map(|()| ids.len())
    }

    pub async fn purge(&self, retention: Duration) -> Result<usize> {
        let (age, limit) = (interval(retention), BATCH_SIZE as i64);
        self.db.run(query_file!("src/server/store/sql/allocation_purge.sql", age, limit)).await
    }
}

#[derive(Default)]
struct GivenUp {
    /// All the tokens of those allocations, `pending` or not.
    token_ids: Vec<Uuid>,
    forgot_any: bool,
}

impl GivenUp {
    async fn enqueue(&self, transaction: &mut Transaction, actor: &Actor) -> Result<()> {
        tokens::enqueue(transaction, &self.token_ids, &[TokenState::Pending], "token.abandoned", actor).await.map(drop)
    }
}

async fn give_up_pending(transaction: &mut Transaction, locked_ids: &[String]) -> Result<GivenUp> {
    if locked_ids.is_empty() {
        return Ok(GivenUp::default());
    }
    let rows = transaction.run(query_file!("src/server/store/sql/allocation_give_up_pending.sql", locked_ids)).await?;
    let forgot_any = rows.iter().any(|row| row.forgotten);
    Ok(GivenUp { token_ids: rows.into_iter().flat_map(|row| row.token_ids).collect(), forgot_any })
}

async fn end_batch(db: Database, batch: Arc<[Ending]>) -> Result<Vec<()>> {
    end(&db, &batch).await.map(|_| vec![(); batch.len()])
}

/// The endings of one batch that share a cause and an actor, and so their statements.
struct Group<'a> {
    like: &'a Ending,
    ids: Vec<String>,
    token_ids: Vec<Uuid>,
}

async fn end(db: &Database, endings: &[Ending]) -> Result<Ended> {
    let mut ended = Ended::default();
    if endings.is_empty() {
        return Ok(ended);
    }
    let mut transaction = db.begin().await?;
    let ids = array(endings, |ending| ending.allocation.id.to_string());
    let locked = transaction.run(query_file!("src/server/store/sql/allocation_lock.sql", &ids)).await?;
    let mut locked: HashMap<_, _> = locked.iter().map(|row| ((&row.id, row.created_at), row)).collect();

    let mut groups = Vec::<Group>::new();
    for ending @ Ending { allocation, cause, actor } in endings {
        let key = (&allocation.id, allocation.created_at);
        let was_renewed = locked.get(&key).is_some_and(|row| row.expires_at != allocation.expires_at);
        if cause.reason() == EndReason::Expired && was_renewed {
            continue;
        }
        let Some(row) = locked.remove(&key) else { continue };
        match groups.iter_mut().find(|group| group.like.cause == *cause && group.like.actor == *actor) {
            Some(group) => {
                group.ids.push(row.id.to_string());
                group.token_ids.extend(&row.token_ids);
            }
            None => {
                groups.push(Group { like: ending, ids: vec![row.id.to_string()], token_ids: row.token_ids.clone() })
            }
        }
    }
    for Group { like: Ending { cause, actor, .. }, ids, token_ids } in groups {
        let (reason, lapsed) = (cause.reason().as_str(), *cause == Cause::Lapsed);
        transaction.run(query_file!("src/server/store/sql/allocation_end.sql", &ids, reason, lapsed)).await?;
        let action = format!("token.{reason}");
        let tokens = tokens::enqueue(&mut transaction, &token_ids, &TokenState::LIVE, &action, actor).await?;
        ended += Ended { allocations: ids.len() as u64, tokens };
    }
    transaction.commit().await.map(|()| ended)
}
