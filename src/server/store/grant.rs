//! Grants.

use std::sync::Arc;

use sqlx::{FromRow, Postgres, QueryBuilder, Row, postgres::PgRow};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{
    Database, Result, Store,
    connection::{Query, decode},
    token::scope_of,
};
use crate::model::{Name, NodePrefix, Scope, ServiceName};

/// What a grant allows. Exactly one of `node` and `node_prefix` is set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GrantTerms {
    pub service: ServiceName,
    pub cluster: Name,
    pub scope: Scope,
    pub node: Option<Name>,
    pub node_prefix: Option<NodePrefix>,
    pub global: bool,
    pub roles: Vec<Name>,
    pub policies: Vec<Name>,
}

#[derive(Debug, Clone)]
pub struct Grant {
    pub id: i64,
    pub name: Name,
    pub terms: GrantTerms,
    version: i64,
    pub deleted: bool,
    pub created_at: OffsetDateTime,
    pub updated_at: OffsetDateTime,
}

/// The live grants for one service, in every cluster and scope.
#[derive(Debug, Clone, Default)]
pub struct ServiceGrants {
    pub grants: Arc<[Grant]>,
    /// Of all grants together, as these were read. Nil if there are none.
    pub revision: Uuid,
}

impl FromRow<'_, PgRow> for Grant {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            name: row.try_get("name")?,
            terms: GrantTerms {
                service: row.try_get("service")?,
                cluster: row.try_get("cluster")?,
                scope: scope_of(row)?,
                node: row.try_get("node")?,
                node_prefix: row.try_get("node_prefix")?,
                global: row.try_get("global")?,
                roles: row.try_get("roles")?,
                policies: row.try_get("policies")?,
            },
            version: row.try_get("version")?,
            deleted: row.try_get::<Option<OffsetDateTime>, _>("deleted_at")?.is_some(),
            created_at: row.try_get("created_at")?,
            updated_at: row.try_get("updated_at")?,
        })
    }
}

/// Named, since `*` in a prepared statement fails once a migration adds a column.
macro_rules! grant_columns {
    () => {
        "id, name, service, cluster, namespace, partition, node, node_prefix, global, roles, policies, version,
         created_at, updated_at, deleted_at"
    };
}

/// Makes the `$change`, audits it with the actor in `$1`, and returns the grant if there was one to change.
macro_rules! change_grant {
    ($action:literal, $change:literal) => {
        sqlx::query(concat!(
            "WITH changed AS (",
            $change,
            " RETURNING *),
            audited AS (
                INSERT INTO audit (action, actor, service, node, grant_name, detail)
                SELECT '",
            $action,
            "', $1, service, node, name, json_strip_nulls(json_build_object('cluster', cluster,
                    'namespace', namespace, 'partition', partition, 'node', node, 'node_prefix', node_prefix,
                    'global', global, 'roles', roles, 'policies', policies))::text
                FROM changed)
            SELECT ",
            grant_columns!(),
            " FROM changed"
        ))
    };
}

/// `$2` to `$6`: the terms that can change.
fn bind_changeable<'q>(query: Query<'q>, terms: &GrantTerms) -> Query<'q> {
    query.bind(&terms.node).bind(&terms.node_prefix).bind(terms.global).bind(&terms.roles).bind(&terms.policies)
}

impl Store {
    pub async fn grant_list_for(&self, service: &ServiceName) -> Result<ServiceGrants> {
        self.grant_reads.submit(service.clone()).await
    }

    /// The live grant of this name, or else the one deleted last.
    pub async fn grant_get(&self, name: &Name) -> Result<Option<Grant>> {
        let query = sqlx::query(concat!(
            "SELECT ",
            grant_columns!(),
            " FROM grants WHERE name = $1 ORDER BY deleted_at DESC NULLS FIRST LIMIT 1"
        ));
        Ok(self.db.all(query.bind(name)).await?.pop())
    }

    /// What a name means in a filter: the live grant, or if there is none, all the deleted ones.
    pub async fn grant_ids(&self, name: &Name) -> Result<Vec<i64>> {
        let query = sqlx::query("SELECT id, deleted_at IS NULL FROM grants WHERE name = $1");
        let found: Vec<(i64, bool)> = self.db.all(query.bind(name)).await?;
        let any_live = found.iter().any(|(_, live)| *live);
        Ok(found.into_iter().filter(|(_, live)| *live == any_live).map(|(id, _)| id).collect())
    }

    /// `None` if the name is taken.
    pub async fn grant_create(&self, name: &Name, terms: &GrantTerms, actor: &str) -> Result<Option<Grant>> {
        let query = change_grant!(
            "grant.created",
            "INSERT INTO grants (node, node_prefix, global, roles, policies, name, service, cluster, namespace, partition)
             VALUES ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
             ON CONFLICT (name) WHERE deleted_at IS NULL DO NOTHING"
        );
        let query = bind_changeable(query.bind(actor), terms).bind(name).bind(&terms.service).bind(&terms.cluster);
        Ok(self.db.all(query.bind(&terms.scope.namespace).bind(&terms.scope.partition)).await?.pop())
    }

    /// `None` if it has changed since `grant` was read.
    pub async fn grant_update(&self, grant: &Grant, terms: &GrantTerms, actor: &str) -> Result<Option<Grant>> {
        let query = change_grant!(
            "grant.updated",
            "UPDATE grants SET node = $2, node_prefix = $3, global = $4, roles = $5, policies = $6,
                version = version + 1, updated_at = now()
             WHERE id = $7 AND version = $8"
        );
        Ok(self.db.all(bind_changeable(query.bind(actor), terms).bind(grant.id).bind(grant.version)).await?.pop())
    }

    /// False if it has changed since `grant` was read.
    pub async fn grant_delete(&self, grant: &Grant, actor: &str) -> Result<bool> {
        let query = change_grant!(
            "grant.deleted",
            "UPDATE grants SET deleted_at = now(), version = version + 1 WHERE id = $2 AND version = $3"
        );
        Ok(!self.db.rows(query.bind(actor).bind(grant.id).bind(grant.version)).await?.is_empty())
    }

    pub async fn grant_list(
        &self,
        service: Option<&ServiceName>,
        after: Option<&Name>,
        limit: usize,
    ) -> Result<Vec<Grant>> {
        let mut sql = QueryBuilder::<Postgres>::new(concat!(
            "SELECT ",
            grant_columns!(),
            " FROM grants WHERE deleted_at IS NULL"
        ));
        if let Some(service) = service {
            sql.push(" AND service = ").push_bind(service);
        }
        sql.push(" AND name > ").push_bind(after.map_or("", Name::as_str));
        sql.push(format_args!(" ORDER BY name LIMIT {limit}"));
        decode(&self.db.search(sql.build()).await?)
    }
}

pub(super) async fn read_batch(db: Database, services: Arc<[ServiceName]>) -> Result<Vec<ServiceGrants>> {
    let query = sqlx::query(concat!(
        "SELECT (SELECT revision FROM grants_revision), ",
        grant_columns!(),
        " FROM grants WHERE service = ANY($1) AND (deleted_at IS NULL) IS TRUE ORDER BY service"
    ));
    let rows = db.rows(query.bind(&*services)).await?;
    let revision = rows.first().map(|row| row.try_get("revision")).transpose()?.unwrap_or_default();
    let grants: Vec<Grant> = decode(&rows)?;
    let groups: Vec<Arc<[Grant]>> = grants.chunk_by(|a, b| a.terms.service == b.terms.service).map(Arc::from).collect();
    let group_for = |service: &ServiceName| {
        let grants = groups.iter().find(|group| group[0].terms.service == *service)?.clone();
        Some(ServiceGrants { grants, revision })
    };
    Ok(services.iter().map(|service| group_for(service).unwrap_or_default()).collect())
}
