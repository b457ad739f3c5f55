//! The JSON of grants, and of the check whether a token is an operator.

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use utoipa::{IntoParams, ToSchema};

use crate::model::{
    ClusterName, GrantName, NamespaceName, NodeName, NodePrefix, PartitionName, PolicyName, RoleName, ServiceName,
};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"service": "web"}))]
pub struct PolicyCheckRequest {
    pub service: ServiceName,
    pub cluster: Option<ClusterName>,
    pub namespace: Option<NamespaceName>,
    pub partition: Option<PartitionName>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"allowed": true}))]
pub struct PolicyCheck {
    pub allowed: bool,
}

/// Give either `node` or `node_prefix`. The service and its scope cannot change later.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"service": "web", "node_prefix": "web-"}))]
pub struct GrantRequest {
    pub service: ServiceName,
    pub node: Option<NodeName>,
    pub node_prefix: Option<NodePrefix>,
    pub cluster: Option<ClusterName>,
    pub namespace: Option<NamespaceName>,
    pub partition: Option<PartitionName>,
    /// Tokens work in every datacenter. Needs `acl:write`.
    pub global: Option<bool>,
    /// Consul roles that tokens get besides their identity. Needs `acl:write`.
    #[schema(max_items = 32)]
    pub roles: Option<Vec<RoleName>>,
    /// Consul policies that tokens get besides their identity. Needs `acl:write`.
    #[schema(max_items = 32)]
    pub policies: Option<Vec<PolicyName>>,
}

/// An operator's standing permission: these nodes may have tokens for this service.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub name: GrantName,
    pub service: ServiceName,
    pub node: Option<NodeName>,
    pub node_prefix: Option<NodePrefix>,
    pub cluster: ClusterName,
    pub namespace: Option<NamespaceName>,
    pub partition: Option<PartitionName>,
    pub global: bool,
    pub roles: Vec<RoleName>,
    pub policies: Vec<PolicyName>,
    #[serde(with = "time::serde::rfc3339")]
    pub created_at: OffsetDateTime,
    #[serde(with = "time::serde::rfc3339")]
    pub updated_at: OffsetDateTime,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GrantQuery {
    pub service: Option<ServiceName>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<u16>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GrantDeleteQuery {
    /// Also end the allocations that got a token through it.
    pub revoke: Option<bool>,
    /// With `revoke`: leave their entries in Consul's catalog.
    pub keep_catalog: Option<bool>,
}
