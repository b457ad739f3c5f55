use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use utoipa::{IntoParams, ToSchema};

use crate::model::{Name, NodePrefix, ServiceName};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"service": "web"}))]
pub struct PolicyCheckRequest {
    pub service: ServiceName,
    pub cluster: Option<Name>,
    pub namespace: Option<Name>,
    pub partition: Option<Name>,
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
    pub node: Option<Name>,
    pub node_prefix: Option<NodePrefix>,
    pub cluster: Option<Name>,
    pub namespace: Option<Name>,
    pub partition: Option<Name>,
    /// Tokens work in every datacenter. Needs `acl:write`.
    pub global: Option<bool>,
    /// Consul roles that tokens get besides their identity. Needs `acl:write`.
    #[schema(max_items = 32)]
    pub roles: Option<Vec<Name>>,
    /// Consul policies that tokens get besides their identity. Needs `acl:write`.
    #[schema(max_items = 32)]
    pub policies: Option<Vec<Name>>,
}

/// An operator's standing permission: these nodes may have tokens for this service.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub name: Name,
    pub service: ServiceName,
    pub node: Option<Name>,
    pub node_prefix: Option<NodePrefix>,
    pub cluster: Name,
    pub namespace: Option<Name>,
    pub partition: Option<Name>,
    pub global: bool,
    pub roles: Vec<Name>,
    pub policies: Vec<Name>,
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
}
