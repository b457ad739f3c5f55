//! One allocation: issue, read, renew, release.

use axum::{
    Extension,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};

use super::{
    Shared,
    extract::{Json, NoQuery, PathName},
    middleware::Subject,
    openapi::examples,
    problem::Refusal,
    view,
};
use crate::{
    model::{Login, Name, Scope, Secret, Task, default_cluster},
    server::broker::{Error, Holder, Order},
    wire::{Allocation, AllocationRequest, IssuedAllocation, TaskRequest},
};

const MAX_TASKS: usize = 32;
const LEASE_KEY_LENGTHS: std::ops::RangeInclusive<usize> = 32..=512;

/// Get an allocation's tokens
///
/// All of them, or none. A repeat with the same node and tasks returns the same secrets, replaces a token that Consul
/// has lost, and counts as a renewal.
#[utoipa::path(
    put, path = "/v1/allocations/{id}", tag = "allocations", operation_id = "put_allocation",
    params(
        ("id" = Name, Path, description = "The caller picks it."),
        ("X-Lease-Key" = Option<String>, Header, nullable = false, min_length = 32, max_length = 512,
            description = "The caller's own random lease key, so that a lost reply loses nothing."),
    ),
    request_body = AllocationRequest,
    responses(
        (status = 201, description = "This call activated it.", body = IssuedAllocation, example = json!(examples::issued())),
        (status = 200, description = "A repeat.", body = IssuedAllocation, example = json!(examples::issued())),
        (status = 409), (status = 410),
    ),
    security(("consul_token" = []), ("bearer" = []), ()),
)]
pub async fn put(
    State(broker): State<Shared>,
    PathName(id): PathName,
    holder: Holder,
    _: NoQuery,
    Json(request): Json<AllocationRequest>,
) -> Response {
    let issue = async {
        let issued = broker.issue(order(id.clone(), holder, request)?).await?;
        Ok((if issued.first { StatusCode::CREATED } else { StatusCode::OK }, view::issued(issued)))
    };
    reply(issue.await, id)
}

/// Read an allocation, without its secrets
#[utoipa::path(
    get, path = "/v1/allocations/{id}", tag = "allocations", operation_id = "get_allocation",
    params(("id" = Name, Path)),
    responses((status = 200, description = "In any state.", body = Allocation, example = json!(examples::allocation())), (status = 404)),
    security(("lease_key" = []), ("consul_token" = []), ("bearer" = [])),
)]
pub async fn get(State(broker): State<Shared>, PathName(id): PathName, holder: Holder, _: NoQuery) -> Response {
    reply_with(StatusCode::OK, broker.read(&id, &holder).await, id)
}

/// End an allocation
///
/// It ends as `released`, or as `revoked` when an administrator does it. Its tokens leave Consul in the background.
#[utoipa::path(
    delete, path = "/v1/allocations/{id}", tag = "allocations", operation_id = "release_allocation",
    params(("id" = Name, Path)),
    responses(
        (status = 202, description = "The ending is durable. Also on a repeat.", body = Allocation, example = json!(examples::ended())),
        (status = 404),
    ),
    security(("lease_key" = []), ("consul_token" = []), ("bearer" = [])),
)]
pub async fn release(State(broker): State<Shared>, PathName(id): PathName, holder: Holder, _: NoQuery) -> Response {
    reply_with(StatusCode::ACCEPTED, broker.release(&id, &holder).await, id)
}

/// Renew an allocation's lease
///
/// If a token in the reply is not `active`, or is not the one that you hold, repeat the PUT.
#[utoipa::path(
    post, path = "/v1/allocations/{id}/renew", tag = "allocations", operation_id = "renew_allocation",
    params(("id" = Name, Path)),
    responses(
        (status = 200, description = "Also where there is no lease.", body = Allocation, example = json!(examples::allocation())),
        (status = 404), (status = 410),
    ),
    security(("lease_key" = [])),
)]
pub async fn renew(State(broker): State<Shared>, PathName(id): PathName, holder: Holder, _: NoQuery) -> Response {
    let renewed = match &holder.lease_key {
        Some(key) => broker.renew(&id, key).await,
        None => Err(Error::Unauthenticated("send the allocation's lease key in X-Lease-Key".into())),
    };
    reply_with(StatusCode::OK, renewed, id)
}

fn reply_with(status: StatusCode, outcome: Result<crate::server::store::Allocation, Error>, id: Name) -> Response {
    reply(outcome.map(|allocation| (status, view::allocation(allocation))).map_err(Refusal::from), id)
}

fn reply(outcome: Result<(StatusCode, impl serde::Serialize), Refusal>, id: Name) -> Response {
    (Extension(Subject(id)), outcome.map(|(status, body)| (status, axum::Json(body)))).into_response()
}

fn order(id: Name, holder: Holder, request: AllocationRequest) -> Result<Order, Refusal> {
    let Holder { lease_key, credential } = holder;
    let is_usable = |key: &Secret| key.is_header_safe() && LEASE_KEY_LENGTHS.contains(&key.expose().len());
    if !lease_key.as_ref().is_none_or(is_usable) {
        return Err(Refusal::invalid("X-Lease-Key", "must be 32 to 512 printable ASCII characters, without spaces"));
    }
    if !(1..=MAX_TASKS).contains(&request.tasks.len()) {
        return Err(Refusal::invalid("tasks", "there must be 1 to 32"));
    }
    let mut tasks = Vec::<Task>::new();
    for (index, TaskRequest { name, kind, cluster, namespace, partition, login }) in
        request.tasks.into_iter().enumerate()
    {
        let invalid = |field, why| Refusal::invalid(&format!("tasks[{index}].{field}"), why);
        if tasks.iter().any(|task| task.name == name) {
            return Err(invalid("name", "another task has the same name"));
        }
        if kind.is_none() && login.is_none() {
            return Err(invalid("kind", "is required, unless the task has a login"));
        }
        let login = match login {
            Some(login) => {
                let jwt = trimmed_jwt(&login.jwt).ok_or_else(|| invalid("login.jwt", "is empty"))?;
                Some(Login { auth_method: login.auth_method, jwt, meta: Default::default() })
            }
            None => None,
        };
        tasks.push(Task {
            name,
            kind,
            cluster: cluster.unwrap_or_else(default_cluster),
            scope: Scope { namespace, partition },
            login,
        });
    }
    Ok(Order { id, node: request.node, lease: request.lease, tasks, credential, lease_key, login_route: None })
}

/// Without the newline of the file that it came from.
pub fn trimmed_jwt(jwt: &Secret) -> Option<Secret> {
    Some(jwt.expose().trim_start_matches('\u{feff}').trim()).filter(|jwt| !jwt.is_empty()).map(Secret::new)
}
