//! Reading allocations.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use sqlx::{FromRow, Row, postgres::PgRow, types::Json};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{Database, Result, Store, Target, Token, count, token::token_columns};
use crate::model::{AllocationState, Digest, EndReason, KeyId, Lease, Name, Salt, TaskShape};

#[derive(Debug, Clone)]
pub struct Allocation {
    pub id: Name,
    pub state: AllocationState,
    pub end_reason: Option<EndReason>,
    pub revision: Uuid,
    pub tasks: Vec<TaskShape>,
    /// Its current tokens, in the order of `tasks`. One that was given up long ago may have been purged.
    pub tokens: Vec<Token>,
    pub node: Option<Name>,
    pub owner: String,
    pub creator: Option<Creator>,
    pub lease_key_digest: Digest,
    /// What its lease key is derived from, unless the caller brought it.
    pub lease_key_derivation: Option<(KeyId, Salt)>,
    pub jwt_digest: Option<Digest>,
    pub lease: Option<Lease>,
    pub expires_at: Option<OffsetDateTime>,
    pub created_at: OffsetDateTime,
    pub ended_at: Option<OffsetDateTime>,
    /// The database's time when this was read.
    pub read_at: OffsetDateTime,
}

/// A caller's Consul token. Accessors can be chosen, so one means nothing outside its cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Creator {
    pub cluster: Name,
    pub accessor: Uuid,
}

impl fmt::Display for Creator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "token:{}:{}", self.cluster, self.accessor)
    }
}

impl Allocation {
    pub fn target(&self) -> Target {
        Target { id: self.id.clone(), created_at: self.created_at, expires_at: self.expires_at }
    }

    pub fn token_for(&self, task: &Name) -> Option<&Token> {
        self.tokens.iter().find(|token| token.task == *task)
    }

    fn without_tokens(row: &PgRow) -> sqlx::Result<Self> {
        let creator = Option::zip(row.try_get("creator_cluster")?, row.try_get("creator")?);
        Ok(Self {
            id: row.try_get("a_id")?,
            state: row.try_get("a_state")?,
            end_reason: row.try_get("end_reason")?,
            revision: row.try_get("revision")?,
            tasks: row.try_get::<Json<_>, _>("tasks")?.0,
            tokens: Vec::new(),
            node: row.try_get("a_node")?,
            owner: row.try_get("owner")?,
            creator: creator.map(|(cluster, accessor)| Creator { cluster, accessor }),
            lease_key_digest: row.try_get("lease_key_digest")?,
            lease_key_derivation: Option::zip(row.try_get("lease_key_id")?, row.try_get("lease_key_salt")?),
            jwt_digest: row.try_get("jwt_digest")?,
            lease: lease_from(row.try_get("lease_ms")?),
            expires_at: row.try_get("expires_at")?,
            created_at: row.try_get("a_created_at")?,
            ended_at: row.try_get("ended_at")?,
            read_at: row.try_get("read_at")?,
        })
    }
}

pub(super) fn lease_from(millis: Option<i64>) -> Option<Lease> {
    Duration::from_millis(count(millis?)).try_into().ok()
}

impl Store {
    pub async fn allocation_get(&self, id: &Name) -> Result<Option<Allocation>> {
        self.allocation_reads.submit(id.clone()).await
    }

    /// Those that exist, in the order given.
    pub async fn allocation_get_many(&self, ids: Vec<Name>) -> Result<Vec<Allocation>> {
        Ok(read_batch(self.db.clone(), ids.into()).await?.into_iter().flatten().collect())
    }

    pub async fn allocation_find_by_logout(&self, digest: Digest) -> Result<Option<Target>> {
        let query = sqlx::query("SELECT id, created_at, expires_at FROM allocations WHERE logout_digest = $1 LIMIT 1");
        Ok(self.db.all(query.bind(digest)).await?.pop())
    }
}

/// One statement, so that an allocation and its tokens are seen at one moment. `OFFSET 0` keeps the join a lookup.
pub(super) async fn read_batch(db: Database, ids: Arc<[Name]>) -> Result<Vec<Option<Allocation>>> {
    let query = sqlx::query(concat!(
        "SELECT a.id AS a_id, a.state AS a_state, a.node AS a_node, a.created_at AS a_created_at, a.end_reason,
                a.revision, a.tasks, a.owner, a.creator_cluster, a.creator, a.lease_key_digest, a.lease_key_id,
                a.lease_key_salt, a.jwt_digest, a.lease_ms, a.expires_at, a.ended_at, now() AS read_at, t.*
         FROM allocations a
         LEFT JOIN LATERAL (SELECT ",
        token_columns!(),
        " FROM tokens WHERE id = ANY(a.token_ids) OFFSET 0) t ON true
         WHERE a.id = ANY($1)"
    ));
    let mut found = HashMap::<Name, Allocation>::new();
    for row in db.rows(query.bind(&*ids)).await? {
        let allocation = Allocation::without_tokens(&row)?;
        let allocation = found.entry(allocation.id.clone()).or_insert(allocation);
        if row.try_get::<Option<Uuid>, _>("id")?.is_some() {
            allocation.tokens.push(Token::from_row(&row)?);
        }
    }
    for Allocation { tokens, tasks, .. } in found.values_mut() {
        tokens.sort_by_key(|token| tasks.iter().position(|task| task.name == token.task));
    }
    Ok(ids.iter().map(|id| found.get(id).cloned()).collect())
}
