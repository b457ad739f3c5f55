//! A request for an allocation's tokens, after its form has been checked and before anyone has been authorized.

use std::collections::BTreeMap;

use super::{AllocationId, Digest, Lease, NodeName, Task};

#[derive(Debug)]
pub struct IssueRequest {
    pub id: AllocationId,
    pub route: Route,
    pub lease: Option<Lease>,
    /// There is at least one, and their names are unique.
    pub tasks: Vec<Task>,
}

/// The route by which a request came.
#[derive(Debug)]
pub enum Route {
    /// `PUT /v1/allocations/{id}`. A caller that names a node must show that node's token.
    Allocations { node: Option<NodeName> },
    /// `POST /v1/acl/login`, as Consul's own client calls it. Nobody checks the node that the caller says it is on.
    ConsulLogin { node_label: Option<NodeName> },
}

impl IssueRequest {
    /// The node that goes on record, whether it is checked or only a label.
    pub fn node(&self) -> Option<&NodeName> {
        let (Route::Allocations { node } | Route::ConsulLogin { node_label: node }) = &self.route;
        node.as_ref()
    }

    /// Stands for all of its JWTs, whatever the order of the tasks, so that a repeat can be recognized by them.
    /// `None` if it has none, or if it came by the login route, where nothing can be repeated.
    pub fn jwt_digest(&self) -> Option<Digest> {
        let jwts: BTreeMap<_, _> =
            self.tasks.iter().filter_map(|task| Some((task.name.as_str(), task.login()?.jwt.expose()))).collect();
        let can_be_repeated = matches!(self.route, Route::Allocations { .. });
        (can_be_repeated && !jwts.is_empty()).then(|| Digest::of(jwts.into_iter().flat_map(<[&str; 2]>::from)))
    }
}
