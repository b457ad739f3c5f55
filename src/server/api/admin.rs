//! Administrators' routes. Reading needs `acl:read` in the default cluster, and the rest `acl:write`.

use std::str::FromStr;

use axum::extract::State;

use super::{
    Shared,
    extract::{Credential, Json, NoQuery, Query},
    openapi::examples,
    problem::Refusal,
    view,
};
use crate::{
    server::{broker::Selection, store::AuditFilter},
    wire::{
        Allocation, AllocationQuery, AuditEvent, AuditQuery, Grant, GrantQuery, Page, ReconcileRequest, Reconciled,
        RevocationRequest, Revoked, Status, Token, TokenQuery,
    },
};

type Reply<T> = Result<axum::Json<T>, Refusal>;

/// List allocations, by ID
#[utoipa::path(
    get, path = "/v1/allocations", tag = "admin", params(AllocationQuery),
    responses((status = 200, description = "A page.", body = Page<Allocation>, example = json!(examples::page(examples::allocation())))),
)]
pub async fn list_allocations(
    State(broker): State<Shared>,
    Credential(token): Credential,
    Query(query): Query<AllocationQuery>,
) -> Reply<Page<Allocation>> {
    let AllocationQuery { node, service, state, grant, cluster, limit, after } = query;
    let selection = Selection { node, service, grant, cluster, accessor: None };
    let page = broker.allocation_list(&token, selection, state, cursor(after)?, page_size(limit)?).await?;
    Ok(axum::Json(view::page(page, view::allocation)))
}

/// List tokens, by allocation
#[utoipa::path(
    get, path = "/v1/tokens", tag = "admin", params(TokenQuery),
    responses((status = 200, description = "A page.", body = Page<Token>, example = json!(examples::page(examples::token())))),
)]
pub async fn list_tokens(
    State(broker): State<Shared>,
    Credential(token): Credential,
    Query(query): Query<TokenQuery>,
) -> Reply<Page<Token>> {
    let TokenQuery { node, service, state, grant, cluster, accessor_id, limit, after } = query;
    let selection = Selection { node, service, grant, cluster, accessor: accessor_id };
    let page = broker.token_list(&token, selection, state, cursor(after)?, page_size(limit)?).await?;
    Ok(axum::Json(view::page(page, view::token)))
}

/// List grants, by name
#[utoipa::path(
    get, path = "/v1/grants", tag = "admin", params(GrantQuery),
    responses((status = 200, description = "A page.", body = Page<Grant>, example = json!(examples::page(examples::grant())))),
)]
pub async fn list_grants(
    State(broker): State<Shared>,
    Credential(token): Credential,
    Query(query): Query<GrantQuery>,
) -> Reply<Page<Grant>> {
    let page = broker.grant_list(&token, query.service, cursor(query.after)?, page_size(query.limit)?).await?;
    Ok(axum::Json(view::page(page, view::grant)))
}

/// Read the audit trail, oldest first
#[utoipa::path(
    get, path = "/v1/audit", tag = "admin", params(AuditQuery),
    responses((status = 200, description = "A page.", body = Page<AuditEvent>, example = json!(examples::page(examples::audit_event())))),
)]
pub async fn list_audit(
    State(broker): State<Shared>,
    Credential(token): Credential,
    Query(query): Query<AuditQuery>,
) -> Reply<Page<AuditEvent>> {
    let AuditQuery { allocation, grant, newest_first, limit, after } = query;
    if allocation.is_some() && grant.is_some() {
        return Err(Refusal::invalid(
            "grant",
            "cannot be combined with allocation: it picks changes to the grant itself",
        ));
    }
    let filter = AuditFilter { allocation, grant, newest_first: newest_first.unwrap_or(false) };
    let page = broker.audit_list(&token, filter, cursor(after)?, page_size(limit)?).await?;
    Ok(axum::Json(view::page(page, view::audit_event)))
}

/// See how the deployment is doing
#[utoipa::path(get, path = "/v1/status", tag = "admin", responses((status = 200, description = "The status.", body = Status, example = json!(examples::status()))))]
pub async fn status(State(broker): State<Shared>, Credential(token): Credential, _: NoQuery) -> Reply<Status> {
    Ok(axum::Json(view::status(&broker, broker.status(&token).await?)))
}

/// End allocations in bulk
///
/// Revoking is not banning: to keep a node out, remove its grant or its Consul token first.
#[utoipa::path(
    post, path = "/v1/revocations", tag = "admin", request_body = RevocationRequest,
    responses((status = 200, description = "What was ended, or would be.", body = Revoked)),
)]
pub async fn revoke(
    State(broker): State<Shared>,
    Credential(token): Credential,
    _: NoQuery,
    Json(request): Json<RevocationRequest>,
) -> Reply<Revoked> {
    let RevocationRequest { node, service, grant, accessor_id, overdue, dry_run } = request;
    let selection = Selection { node, service, grant, cluster: None, accessor: accessor_id };
    let selection = Some(selection).filter(|selection| *selection != Selection::default());
    match (&selection, overdue.unwrap_or(false)) {
        (Some(_), true) => {
            Err(Refusal::invalid("overdue", "cannot be combined with node, service, grant or accessor_id"))
        }
        (None, false) => {
            Err(Refusal::invalid("body", "give at least one of node, service, grant and accessor_id, or overdue"))
        }
        _ => Ok(axum::Json(view::revoked(broker.revoke(&token, selection, dry_run.unwrap_or(false)).await?))),
    }
}

/// Compare Consul with the record now
#[utoipa::path(
    post, path = "/v1/reconcile", tag = "admin", request_body = Option<ReconcileRequest>,
    responses((status = 200, description = "The findings.", body = Reconciled, example = json!(Reconciled::default()))),
)]
pub async fn reconcile(
    State(broker): State<Shared>,
    Credential(token): Credential,
    _: NoQuery,
    Json(request): Json<ReconcileRequest>,
) -> Reply<Reconciled> {
    let found = broker.reconcile_now(&token, request.delete_orphans.map(|most| most as usize)).await?;
    Ok(axum::Json(view::reconciled(found)))
}

fn page_size(limit: Option<u16>) -> Result<usize, Refusal> {
    match limit.unwrap_or(100) {
        limit @ 1..=1000 => Ok(limit.into()),
        _ => Err(Refusal::invalid("limit", "must be from 1 to 1000")),
    }
}

fn cursor<T: FromStr>(after: Option<String>) -> Result<Option<T>, Refusal> {
    let cursor = after.filter(|text| !text.is_empty()).map(|text| text.parse()).transpose();
    cursor.map_err(|_| Refusal::invalid("after", "must be the `next` of an earlier page of this list"))
}
