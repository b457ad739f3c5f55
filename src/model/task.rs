//! A *task* is a part of an allocation that gets one token. Its *kind* says what it is, and for which service.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

use super::{
    AuthMethodName, ClusterName, Invalid, NamespaceName, PartitionName, Scope, Secret, ServiceName, TaskName,
    text::serde_as_text,
};

pub const KIND_PREFIXES: [&str; 5] =
    ["connect-proxy", "connect-native", "connect-ingress", "connect-terminating", "connect-mesh"];

/// `<prefix>:<service>`. The token's identity is the service, never its sidecar.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kind {
    prefix: &'static str,
    service: ServiceName,
}

impl utoipa::ToSchema for Kind {}

impl utoipa::PartialSchema for Kind {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(Type::String)
            .description(Some("`<prefix>:<service>`. The token's identity is the service, never its sidecar."))
            .pattern(Some(format!("^({}):[a-z0-9]([a-z0-9_-]{{0,254}}[a-z0-9])?$", KIND_PREFIXES.join("|"))))
            .examples(["connect-proxy:web"])
            .into()
    }
}

impl Kind {
    pub fn service(&self) -> &ServiceName {
        &self.service
    }
}

impl FromStr for Kind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const RULE: Invalid = Invalid(
            "must be <prefix>:<service>, with the prefix connect-proxy, connect-native, connect-ingress, \
             connect-terminating or connect-mesh",
        );
        let (prefix, service) = text.split_once(':').ok_or(RULE)?;
        let prefix = KIND_PREFIXES.into_iter().find(|known| *known == prefix).ok_or(RULE)?;
        Ok(Self { prefix, service: service.parse()? })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.prefix, self.service)
    }
}

serde_as_text!(Kind);

#[derive(Debug, Clone)]
pub struct Task {
    pub name: TaskName,
    pub cluster: ClusterName,
    pub scope: Scope,
    pub source: TokenSource,
}

/// How a task gets its token.
#[derive(Debug, Clone)]
pub enum TokenSource {
    /// The broker creates a token with the identity of the kind's service.
    Create(Kind),
    /// Consul makes a token from a JWT. If there is a kind, the token must turn out to be for that service.
    Login(Login, Option<Kind>),
}

#[derive(Debug, Clone)]
pub struct Login {
    pub auth_method: AuthMethodName,
    pub jwt: Secret,
    pub meta: BTreeMap<String, String>,
}

/// A task without its secrets: what a repeat must match. Its JSON is part of the stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskShape {
    pub name: TaskName,
    pub cluster: ClusterName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<NamespaceName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<PartitionName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_method: Option<AuthMethodName>,
}

impl Task {
    pub fn service(&self) -> Option<&ServiceName> {
        self.kind().map(Kind::service)
    }

    pub fn login(&self) -> Option<&Login> {
        if let TokenSource::Login(login, _) = &self.source { Some(login) } else { None }
    }

    fn kind(&self) -> Option<&Kind> {
        match &self.source {
            TokenSource::Create(kind) => Some(kind),
            TokenSource::Login(_, kind) => kind.as_ref(),
        }
    }

    pub fn shape(&self) -> TaskShape {
        TaskShape {
            name: self.name.clone(),
            cluster: self.cluster.clone(),
            kind: self.kind().cloned(),
            namespace: self.scope.namespace.clone(),
            partition: self.scope.partition.clone(),
            auth_method: self.login().map(|login| login.auth_method.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_kind_reads_back(text in "connect-(proxy|native|ingress|terminating|mesh):[a-z0-9]{1,20}") {
            prop_assert_eq!(text.parse::<Kind>()?.to_string(), text);
        }

        #[test]
        fn other_kinds_are_refused(text in "(connect-|Connect-proxy|proxy|):web|connect-proxy(:|::web|:web:|:Web|)") {
            prop_assert!(text.parse::<Kind>().is_err());
        }
    }
}
