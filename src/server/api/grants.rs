//! The SI policy, and one grant.

use axum::{extract::State, http::StatusCode};

use super::{
    Shared,
    extract::{Credential, Json, NoQuery, PathName, Query},
    openapi::examples,
    problem::Refusal,
    view,
};
use crate::{
    model::{Name, Scope, default_cluster},
    server::store::GrantTerms,
    wire::{Grant, GrantDeleteQuery, GrantRequest, PolicyCheck, PolicyCheckRequest, Revoked},
};

const MAX_LINKS: usize = 32;

/// Ask whether your token is an operator for a service
///
/// The verdict is Consul's own.
#[utoipa::path(
    post, path = "/v1/policy/check", tag = "grants", request_body = PolicyCheckRequest,
    responses((status = 200, description = "The verdict.", body = PolicyCheck)),
)]
pub async fn check_policy(
    State(broker): State<Shared>,
    Credential(token): Credential,
    _: NoQuery,
    Json(request): Json<PolicyCheckRequest>,
) -> Result<axum::Json<PolicyCheck>, Refusal> {
    let PolicyCheckRequest { service, cluster, namespace, partition } = request;
    let cluster = cluster.unwrap_or_else(default_cluster);
    let allowed = broker.policy_check(&token, &cluster, &Scope { namespace, partition }, &service).await?;
    Ok(axum::Json(PolicyCheck { allowed }))
}

/// Write a grant
///
/// Needs an operator token for its service, or `acl:write` if it has `roles`, `policies` or `global`.
#[utoipa::path(
    put, path = "/v1/grants/{name}", tag = "grants", operation_id = "put_grant",
    params(("name" = Name, Path)), request_body = GrantRequest,
    responses(
        (status = 201, description = "It is new.", body = Grant, example = json!(examples::grant())),
        (status = 200, description = "It was there.", body = Grant, example = json!(examples::grant())),
        (status = 409),
    ),
)]
pub async fn put(
    State(broker): State<Shared>,
    Credential(token): Credential,
    PathName(name): PathName,
    _: NoQuery,
    Json(request): Json<GrantRequest>,
) -> Result<(StatusCode, axum::Json<Grant>), Refusal> {
    let (grant, is_new) = broker.grant_put(&token, &name, &terms(request)?).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, axum::Json(view::grant(grant))))
}

/// Read a grant
///
/// Needs an operator token for its service.
#[utoipa::path(
    get, path = "/v1/grants/{name}", tag = "grants", operation_id = "get_grant", params(("name" = Name, Path)),
    responses((status = 200, description = "The grant.", body = Grant, example = json!(examples::grant())), (status = 404)),
)]
pub async fn get(
    State(broker): State<Shared>,
    Credential(token): Credential,
    PathName(name): PathName,
    _: NoQuery,
) -> Result<axum::Json<Grant>, Refusal> {
    Ok(axum::Json(view::grant(broker.grant_get(&token, &name).await?)))
}

/// Delete a grant
///
/// That stops new tokens, and leaves the running ones unless `revoke` is true. Needs the same as writing it.
#[utoipa::path(
    delete, path = "/v1/grants/{name}", tag = "grants", operation_id = "delete_grant",
    params(("name" = Name, Path), GrantDeleteQuery),
    responses((status = 200, description = "What was ended with it. Also on a repeat.", body = Revoked), (status = 404)),
)]
pub async fn delete(
    State(broker): State<Shared>,
    Credential(token): Credential,
    PathName(name): PathName,
    Query(query): Query<GrantDeleteQuery>,
) -> Result<axum::Json<Revoked>, Refusal> {
    Ok(axum::Json(view::revoked(broker.grant_delete(&token, &name, query.revoke.unwrap_or(false)).await?)))
}

fn terms(request: GrantRequest) -> Result<GrantTerms, Refusal> {
    let GrantRequest { service, node, node_prefix, cluster, namespace, partition, global, roles, policies } = request;
    if node.is_some() == node_prefix.is_some() {
        return Err(Refusal::invalid("node", "give exactly one of node and node_prefix"));
    }
    let links = |field, names: Option<Vec<Name>>| match names.unwrap_or_default() {
        names if names.len() > MAX_LINKS => Err(Refusal::invalid(field, "there can be at most 32")),
        names => Ok(names),
    };
    Ok(GrantTerms {
        service,
        cluster: cluster.unwrap_or_else(default_cluster),
        scope: Scope { namespace, partition },
        node,
        node_prefix,
        global: global.unwrap_or(false),
        roles: links("roles", roles)?,
        policies: links("policies", policies)?,
    })
}
