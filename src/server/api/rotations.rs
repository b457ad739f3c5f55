//! The route that brings rotations forward.

use std::{sync::Arc, time::Duration};

use axum::extract::State;

use super::{
    extract::{Json, NoQuery, WithToken},
    problem::Refusal,
    view,
};
use crate::{
    model::{Scope, Selection, default_cluster},
    server::{
        auth::policy,
        broker::{Broker, RotationMode},
        timing::MAX_SPREAD,
    },
    wire::{Rotated, RotationRequest},
};

/// Bring rotations forward
///
/// It sets `rotate_at`, and ends nothing. Needs an administrator, or an operator that names its own `service`.
#[utoipa::path(
    post, path = "/v1/rotations", tag = "admin", request_body = RotationRequest,
    responses((status = 200, description = "What is due, or would be. Also on a repeat.", body = Rotated)),
)]
pub async fn rotate(
    State(broker): State<Arc<Broker>>,
    WithToken(credentials): WithToken,
    _: NoQuery,
    Json(request): Json<RotationRequest>,
) -> Result<axum::Json<Rotated>, Refusal> {
    let scope = Scope { namespace: request.namespace, partition: request.partition };
    // Only the default cluster's partitions have nodes. With a node and no namespace, one stands for all of its
    // namespaces, as it does in the lists.
    let has_nodes = request.cluster.as_ref().is_none_or(|cluster| *cluster == default_cluster());
    let node_partition = scope.partition.clone().filter(|_| has_nodes && request.node.is_some());
    let is_whole_node = node_partition.is_some() && scope.namespace.is_none();
    let selection = Selection {
        node: request.node,
        node_partition,
        service: request.service,
        grant: request.grant,
        cluster: request.cluster,
        scope: Some(scope).filter(|scope| *scope != Scope::default() && !is_whole_node),
        accessor: request.accessor_id,
        stale: request.stale,
        older_than: request.older_than.map(|age| age.0),
        rotation_requested: request.requested.unwrap_or(false),
        ..Selection::default()
    };
    // A place, or "not stale", is nearly everything. Whoever means that must say so.
    let narrowing =
        Selection { cluster: None, scope: None, stale: selection.stale.filter(|stale| *stale), ..selection.clone() };
    if narrowing == Selection::default() {
        let why =
            "give at least one of node, service, grant, accessor_id, older_than and stale; older_than 0s matches all";
        return Err(Refusal::invalid("body", why));
    }
    let mode = match request.over.map_or(Duration::ZERO, |over| over.0) {
        over if over > MAX_SPREAD => return Err(Refusal::invalid("over", "must be at most 30d")),
        _ if request.dry_run == Some(true) => RotationMode::Count,
        over => RotationMode::SpreadOver(over),
    };
    let proof = broker.auth.decide(&credentials, |facts| policy::rotate(facts, &selection)).await?;
    let rotated = broker.rotate(proof, mode).await?;
    Ok(axum::Json(view::rotated(&broker.rotation_schedule, rotated, selection.rotation_requested)))
}
