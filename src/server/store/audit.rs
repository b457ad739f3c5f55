//! Who did what to which token or grant. Each event is written by the statement that makes the change.

use sqlx::{FromRow, Postgres, QueryBuilder};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{Result, Store, connection::decode};
use crate::model::{Name, ServiceName};

/// The actor of background work.
pub const SYSTEM_ACTOR: &str = "sibroker";

/// A `WITH` clause that writes an event for each token that the clause named `changed` returns.
macro_rules! audit_changed_tokens {
    ($action:literal, $actor:literal) => {
        concat!(
            "audited AS (
                INSERT INTO audit (action, actor, allocation_id, accessor_id, service, node, grant_name) SELECT ",
            $action,
            ", ",
            $actor,
            ", allocation_id, CASE WHEN auth_method IS NULL THEN id ELSE login_accessor END, service, node, grant_name
                FROM changed)"
        )
    };
}
pub(super) use audit_changed_tokens;

#[derive(Debug, FromRow)]
pub struct AuditEvent {
    pub id: i64,
    pub at: OffsetDateTime,
    pub action: String,
    pub actor: String,
    pub allocation_id: Option<Name>,
    pub accessor_id: Option<Uuid>,
    pub service: Option<ServiceName>,
    pub node: Option<Name>,
    pub grant_name: Option<Name>,
    pub detail: Option<String>,
}

#[derive(Debug)]
pub struct AuditFilter {
    pub allocation: Option<Name>,
    pub grant: Option<Name>,
    pub newest_first: bool,
}

impl Store {
    pub async fn audit_list(&self, filter: &AuditFilter, after: Option<i64>, limit: usize) -> Result<Vec<AuditEvent>> {
        let (past, order) = if filter.newest_first { (" AND id < ", "DESC") } else { (" AND id > ", "ASC") };
        let mut sql = QueryBuilder::<Postgres>::new("SELECT * FROM audit WHERE true");
        if let Some(allocation) = &filter.allocation {
            sql.push(" AND allocation_id = ").push_bind(allocation);
        }
        if let Some(grant) = &filter.grant {
            sql.push(" AND allocation_id IS NULL AND grant_name = ").push_bind(grant);
        }
        if let Some(after) = after {
            sql.push(past).push_bind(after);
        }
        sql.push(format_args!(" ORDER BY id {order} LIMIT {limit}"));
        decode(&self.db.search(sql.build()).await?)
    }
}
