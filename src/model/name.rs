use std::{fmt, str::FromStr};

use super::{Invalid, serde_as_text};

macro_rules! validated_text {
    ($(#[$attribute:meta])* $type:ident, $is_valid:expr, $rule:literal) => {
        $(#[$attribute])*
        pub struct $type(String);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                if $is_valid(text) { Ok(Self(text.to_owned())) } else { Err(Invalid($rule)) }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        serde_as_text!($type);
    };
}

validated_text!(
    /// The name of an allocation, task, node, grant, cluster, namespace or other Consul object. Not dots alone.
    #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
    #[schema(pattern = "^[A-Za-z0-9._-]{1,128}$", example = "web-01")]
    Name,
    |text: &str| is_name_prefix(text) && !text.bytes().all(|byte| byte == b'.'),
    "must be 1 to 128 characters of A-Z, a-z, 0-9, '.', '_' and '-', and not dots alone"
);

validated_text!(
    /// The start of a node's name. The empty prefix covers every node, as it does in Consul.
    #[derive(Debug, Clone, PartialEq, Eq, utoipa::ToSchema)]
    #[schema(pattern = "^[A-Za-z0-9._-]{0,128}$", example = "web-")]
    NodePrefix,
    is_name_prefix,
    "must be at most 128 characters of A-Z, a-z, 0-9, '.', '_' and '-'"
);

validated_text!(
    /// A service that Consul accepts in a service identity. Never folded to lower case: `DB` and `db` have separate rules.
    #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
    #[schema(pattern = "^[a-z0-9]([a-z0-9_-]{0,254}[a-z0-9])?$", example = "web")]
    ServiceName,
    is_service_name,
    "a service name must be 1 to 256 characters of a-z, 0-9, '_' and '-', and start and end with a letter or digit"
);

#[allow(dead_code)]
pub type AllocationId = Name;
#[allow(dead_code)]
pub type TaskName = Name;
#[allow(dead_code)]
pub type NodeName = Name;
#[allow(dead_code)]
pub type GrantName = Name;
#[allow(dead_code)]
pub type ClusterName = Name;
#[allow(dead_code)]
pub type AuthMethodName = Name;
#[allow(dead_code)]
pub type NamespaceName = Name;
#[allow(dead_code)]
pub type PartitionName = Name;
#[allow(dead_code)]
pub type RoleName = Name;
#[allow(dead_code)]
pub type PolicyName = Name;

fn is_name_prefix(text: &str) -> bool {
    text.len() <= 128 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn is_service_name(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 256
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || c == '_' || c == '-')
}

impl Name {
    /// For names that this program spells itself.
    pub fn known(text: impl Into<String>) -> Self {
        let name = Self(text.into());
        debug_assert!(name.0.parse::<Self>().is_ok());
        name
    }
}

impl std::borrow::Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_follow_their_rules() {
        for bad in ["", ".", "..", "a b", "a/b", "a\n", "é", "a]", &"a".repeat(129)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        for bad in ["", "Web", "a.b", "-a", "a_", "*", "web\n", &"a".repeat(257)] {
            assert!(bad.parse::<ServiceName>().is_err(), "{bad:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn valid_names_are_kept_as_given(name in "[A-Za-z0-9_-][A-Za-z0-9._-]{0,127}", service in "[a-z0-9]([a-z0-9_-]{0,254}[a-z0-9])?") {
            prop_assert_eq!(name.parse::<Name>()?.to_string(), name);
            prop_assert_eq!(service.parse::<ServiceName>()?.to_string(), service);
        }

        #[test]
        fn an_accepted_name_needs_no_escaping(text in "[a-c. /%\\]\né]{0,4}") {
            if text.parse::<Name>().is_ok() {
                prop_assert_eq!(form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>(), text);
            }
        }
    }
}
