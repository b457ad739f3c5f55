//! Token rows, and the changes to them that do not concern their allocation.

use sqlx::{FromRow, Row, postgres::PgRow};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{Result, SYSTEM_ACTOR, Store, audit::audit_changed_tokens};
use crate::model::{KeyId, Name, Salt, Scope, ServiceName, TokenState};

#[derive(Debug, Clone)]
pub struct Token {
    /// The accessor; for a login, the attempt's ID.
    pub id: Uuid,
    pub state: TokenState,
    pub allocation: Name,
    pub task: Name,
    pub node: Option<Name>,
    pub service: Option<ServiceName>,
    pub cluster: Name,
    pub datacenter: String,
    pub scope: Scope,
    pub global: bool,
    pub grant: Option<(i64, Name)>,
    /// What its secret is derived from, unless Consul chose it.
    pub derivation: Option<(KeyId, Salt)>,
    pub auth_method: Option<Name>,
    pub login_accessor: Option<Uuid>,
    /// Past the expiry that its auth method gave it.
    pub expired: bool,
    pub created_at: OffsetDateTime,
    pub failures: u32,
    pub last_error: Option<String>,
}

impl Token {
    /// A `pending` row that is not on record yet, with nothing but its names and its place.
    pub fn new(id: Uuid, allocation: Name, task: Name, cluster: Name, datacenter: &str, scope: Scope) -> Self {
        Self {
            id,
            state: TokenState::Pending,
            allocation,
            task,
            node: None,
            service: None,
            cluster,
            datacenter: datacenter.to_owned(),
            scope,
            global: false,
            grant: None,
            derivation: None,
            auth_method: None,
            login_accessor: None,
            expired: false,
            created_at: OffsetDateTime::UNIX_EPOCH,
            failures: 0,
            last_error: None,
        }
    }

    /// `None` for a login that Consul has not answered.
    pub fn accessor(&self) -> Option<Uuid> {
        if self.auth_method.is_some() { self.login_accessor } else { Some(self.id) }
    }

    pub fn grant_id(&self) -> Option<i64> {
        self.grant.as_ref().map(|(id, _)| *id)
    }
}

macro_rules! token_columns {
    () => {
        "id, state, allocation_id, task, node, service, cluster, datacenter, namespace, partition, global, grant_id,
         grant_name, key_id, salt, auth_method, login_accessor, (expires_at < now()) IS TRUE AS expired, created_at,
         failures, last_error"
    };
}
pub(super) use token_columns;

impl FromRow<'_, PgRow> for Token {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            state: row.try_get("state")?,
            allocation: row.try_get("allocation_id")?,
            task: row.try_get("task")?,
            node: row.try_get("node")?,
            service: row.try_get("service")?,
            cluster: row.try_get("cluster")?,
            datacenter: row.try_get("datacenter")?,
            scope: scope_of(row)?,
            global: row.try_get("global")?,
            grant: Option::zip(row.try_get("grant_id")?, row.try_get("grant_name")?),
            derivation: Option::zip(row.try_get("key_id")?, row.try_get("salt")?),
            auth_method: row.try_get("auth_method")?,
            login_accessor: row.try_get("login_accessor")?,
            expired: row.try_get("expired")?,
            created_at: row.try_get("created_at")?,
            failures: row.try_get::<i32, _>("failures")?.unsigned_abs(),
            last_error: row.try_get("last_error")?,
        })
    }
}

pub(super) fn scope_of(row: &PgRow) -> sqlx::Result<Scope> {
    Ok(Scope { namespace: row.try_get("namespace")?, partition: row.try_get("partition")? })
}

impl Store {
    pub async fn token_get_many(&self, ids: &[Uuid]) -> Result<Vec<Token>> {
        self.db
            .all(sqlx::query(concat!("SELECT ", token_columns!(), " FROM tokens WHERE id = ANY($1)")).bind(ids))
            .await
    }

    /// `active` to `missing`. Returns the rows that changed.
    pub async fn token_mark_missing(&self, ids: &[Uuid]) -> Result<Vec<Uuid>> {
        self.token_move(ids, TokenState::Active, TokenState::Missing, "token.missing").await
    }

    /// `missing` to `active`. Returns the rows that changed.
    pub async fn token_mark_recovered(&self, ids: &[Uuid]) -> Result<Vec<Uuid>> {
        self.token_move(ids, TokenState::Missing, TokenState::Active, "token.recovered").await
    }

    async fn token_move(&self, ids: &[Uuid], from: TokenState, to: TokenState, action: &str) -> Result<Vec<Uuid>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let query = sqlx::query(concat!(
            "WITH changed AS (UPDATE tokens SET state = $3 WHERE id = ANY($1) AND (state = $2) IS TRUE RETURNING *), ",
            audit_changed_tokens!("$4", "$5"),
            " SELECT id FROM changed"
        ));
        let changed: Vec<(Uuid,)> =
            self.db.all(query.bind(ids).bind(from).bind(to).bind(action).bind(SYSTEM_ACTOR)).await?;
        Ok(changed.into_iter().map(|(id,)| id).collect())
    }
}
