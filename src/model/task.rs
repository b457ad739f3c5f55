use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

use super::{Invalid, Name, Scope, Secret, ServiceName, serde_as_text};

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

/// A part of an allocation that gets one token. It has a `kind`, a `login`, or both.
#[derive(Debug, Clone)]
pub struct Task {
    pub name: Name,
    pub kind: Option<Kind>,
    pub cluster: Name,
    pub scope: Scope,
    pub login: Option<Login>,
}

#[derive(Debug, Clone)]
pub struct Login {
    pub auth_method: Name,
    pub jwt: Secret,
    pub meta: BTreeMap<String, String>,
}

/// A task without its secrets: what a repeat must match. Its JSON is part of the stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskShape {
    pub name: Name,
    pub cluster: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_method: Option<Name>,
}

impl Task {
    pub fn service(&self) -> Option<&ServiceName> {
        self.kind.as_ref().map(Kind::service)
    }

    pub fn shape(&self) -> TaskShape {
        TaskShape {
            name: self.name.clone(),
            cluster: self.cluster.clone(),
            kind: self.kind.clone(),
            namespace: self.scope.namespace.clone(),
            partition: self.scope.partition.clone(),
            auth_method: self.login.as_ref().map(|login| login.auth_method.clone()),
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
