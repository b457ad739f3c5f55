//! Pages of tokens and allocations by filter. Only this file's own words go into the SQL; every value is bound.

use std::{fmt, str::FromStr};

use sqlx::{Postgres, QueryBuilder};
use uuid::Uuid;

use super::{Result, Store, Target, Token, connection::decode, token::token_columns};
use crate::model::{AllocationState, Invalid, Name, ServiceName, TokenState};

/// A token matches if it meets every part. An allocation matches if one of its current tokens does.
#[derive(Debug, Default)]
pub struct Filter {
    pub node: Option<Name>,
    pub service: Option<ServiceName>,
    pub cluster: Option<Name>,
    pub grant_ids: Option<Vec<i64>>,
    pub accessor: Option<Uuid>,
}

impl Filter {
    fn is_empty(&self) -> bool {
        matches!(self, Self { node: None, service: None, cluster: None, grant_ids: None, accessor: None })
    }

    fn push_onto(&self, sql: &mut QueryBuilder<Postgres>) {
        if let Some(node) = &self.node {
            sql.push(" AND t.node = ").push_bind(node);
        }
        if let Some(service) = &self.service {
            sql.push(" AND t.service = ").push_bind(service);
        }
        if let Some(cluster) = &self.cluster {
            sql.push(" AND t.cluster = ").push_bind(cluster);
        }
        match self.grant_ids.as_deref() {
            // Only `=` lets the index return the rows in order.
            Some([id]) => sql.push(" AND t.grant_id = ").push_bind(id),
            Some(ids) => sql.push(" AND t.grant_id = ANY(").push_bind(ids).push(")"),
            None => sql,
        };
        if let Some(accessor) = self.accessor {
            sql.push(" AND t.id = ANY(ARRAY(SELECT id FROM tokens WHERE auth_method IS NULL AND id = ")
                .push_bind(accessor);
            sql.push(" UNION ALL SELECT id FROM tokens WHERE login_accessor = ").push_bind(accessor).push("))");
        }
    }
}

#[derive(Debug, Clone)]
pub struct TokenCursor(Name, Uuid);

impl From<&Token> for TokenCursor {
    fn from(token: &Token) -> Self {
        Self(token.allocation.clone(), token.id)
    }
}

impl fmt::Display for TokenCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}~{}", self.0, self.1)
    }
}

impl FromStr for TokenCursor {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let parts = text.split_once('~').and_then(|(allocation, id)| allocation.parse().ok().zip(id.parse().ok()));
        parts.map(|(allocation, id)| Self(allocation, id)).ok_or(Invalid("is not a cursor"))
    }
}

impl Store {
    pub async fn token_list(
        &self,
        filter: &Filter,
        state: Option<TokenState>,
        after: Option<&TokenCursor>,
        limit: usize,
    ) -> Result<Vec<Token>> {
        let mut sql = QueryBuilder::new(concat!("SELECT ", token_columns!(), " FROM tokens t WHERE true"));
        filter.push_onto(&mut sql);
        match state {
            // No index tells `pending` from `active`, but an allocation knows whether it has such tokens.
            Some(TokenState::Pending) => sql.push(
                " AND state = 'pending'
                  AND id = ANY(ARRAY(SELECT unnest(token_ids) FROM allocations WHERE pending_since IS NOT NULL))",
            ),
            Some(state) => sql.push(" AND (state <> 'pending') IS TRUE AND stage = ").push_bind(state),
            None => &mut sql,
        };
        if let Some(TokenCursor(allocation, id)) = after {
            sql.push(" AND allocation_id >= ").push_bind(allocation);
            sql.push(" AND (allocation_id <> ").push_bind(allocation).push(" OR id > ").push_bind(id).push(")");
        }
        sql.push(format_args!(" ORDER BY allocation_id, id LIMIT {limit}"));
        decode(&self.db.search(sql.build()).await?)
    }

    /// Allocations in any of `states`, by ID.
    pub async fn allocation_list(
        &self,
        filter: &Filter,
        states: &[AllocationState],
        after: Option<&Name>,
        limit: usize,
    ) -> Result<Vec<Target>> {
        // `OFFSET 0` keeps the join a lookup for each token, where a merge would walk every allocation between them.
        const BY_TOKEN: &str = "tokens t, LATERAL (
            SELECT * FROM allocations WHERE id = t.allocation_id AND t.id = ANY(token_ids) OFFSET 0) a";
        let (from, id) = if filter.is_empty() { ("allocations a", "a.id") } else { (BY_TOKEN, "t.allocation_id") };
        let mut sql =
            QueryBuilder::new(format!("SELECT DISTINCT ON ({id}) a.id, a.created_at, a.expires_at FROM {from}"));
        sql.push(format_args!(" WHERE {id} > ")).push_bind(after.map_or("", Name::as_str));
        match states {
            [AllocationState::Pending] => sql.push(" AND a.state = 'pending' AND a.pending_since IS NOT NULL"),
            [state] => sql.push(" AND a.state = ").push_bind(state),
            _ => sql.push(" AND a.state = ANY(").push_bind(states).push(")"),
        };
        filter.push_onto(&mut sql);
        sql.push(format_args!(" ORDER BY {id} LIMIT {limit}"));
        decode(&self.db.search(sql.build()).await?)
    }
}
