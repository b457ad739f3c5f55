//! Consul's errors are plain text, mostly with status 500, and differ by version. They are all read here.

use crate::model::printable;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No answer. A write may have happened, or may still.
    #[error("cannot reach Consul: {0}")]
    Unreachable(String),
    /// The cluster as a whole cannot work now: no leader, starting, or rate limiting.
    #[error("Consul is not ready: {0}")]
    NotReady(String),
    /// Either the token asked about or the token that asked is unknown. Consul does not say which.
    #[error("Consul does not know the token")]
    NotFound,
    #[error("Consul denied the request: {0}")]
    Denied(String),
    #[error("ACLs are disabled in Consul; set acl.enabled = true")]
    AclDisabled,
    #[error("the token's ID is already in use")]
    AlreadyInUse,
    #[error("Consul rejected the JWT: {0}")]
    BadJwt(String),
    /// Refused for good, with nothing written.
    #[error("Consul rejected the request: {0}")]
    Rejected(String),
    #[error("namespaces and partitions need Consul Enterprise ({0})")]
    NotEnterprise(String),
    /// An answer that we do not know. Nothing follows from it: a write may have happened.
    #[error("unexpected answer from Consul: {0}")]
    Unexpected(String),
}

const NOT_READY: &[&str] = &[
    "No cluster leader",
    "No known Consul servers",
    "No path to datacenter",
    "rpc error getting client",
    "Remote DC has no server",
    "in legacy mode",
    "must be bootstrapped",
    "Not ready to serve consistent reads",
    "leadership lost",
    "node is not the leader",
    "Failed to initialize authorizer",
    "rate limit exceeded",
    "fetching keys",
];
const NOT_FOUND: &[&str] =
    &["ACL not found", "Cannot find token to delete", "token does not exist", "Cannot resolve root ACL"];
const BAD_JWT: &[&str] = &[
    "missing jwt",
    "error parsing token",
    "no known key successfully validated",
    "error verifying token",
    "error validating claims",
    "error validating signature",
    "time encoded in token",
    "audience claim found in JWT",
    "invalid bearer token",
];
const REJECTED: &[&str] = &[
    "No such ACL",
    "has an invalid name",
    "Invalid Token",
    "bind name for bind target is invalid",
    "Namespace not found",
    "Partition not found",
];
const NEEDS_REPLICATION: &[&str] = &["Local tokens are disabled", "Token replication is required"];

impl Error {
    /// `body` must already be free of the secrets that the request carried.
    pub(super) fn from_answer(status: u16, body: &str) -> Self {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
        let text = printable(body.trim_start_matches("rpc error making call: "), 300);
        let with_status = || format!("{status} {text}").trim_end().to_owned();
        match status {
            // JWT errors quote the caller's text, so they come first: a JWT must not pass for any other answer.
            400..=500 if says(BAD_JWT) && !says(&["fetching keys"]) => Self::BadJwt(text),
            429 | 502..=504 => Self::NotReady(with_status()),
            _ if says(NOT_READY) => Self::NotReady(text),
            401 if says(&["ACL support disabled"]) => Self::AclDisabled,
            401 | 403 | 404 if says(NOT_FOUND) => Self::NotFound,
            500 if says(&["Cannot resolve root ACL"]) => Self::NotFound,
            403 if says(&["Permission denied"]) => Self::Denied(text),
            500 if says(&["is already in use"]) => Self::AlreadyInUse,
            500 if says(NEEDS_REPLICATION) => Self::Rejected(format!(
                "{text}; set acl.enable_token_replication = true on the servers of this datacenter"
            )),
            400 if says(&["Enterprise feature", "field \"Namespace\"", "field \"Partition\""]) => {
                Self::NotEnterprise(text)
            }
            400 if says(&["HTTP request to an HTTPS server"]) => Self::Unreachable(text),
            400 | 413 => Self::Rejected(text),
            500 if says(REJECTED) => Self::Rejected(text),
            _ => Self::Unexpected(with_status()),
        }
    }

    pub(super) fn from_transport(error: reqwest::Error) -> Self {
        Self::Unreachable(printable(&crate::tls::transport_cause(&error), 300))
    }

    /// Whether Consul said no before it wrote anything.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Unreachable(_) | Self::NotReady(_) | Self::AlreadyInUse | Self::Unexpected(_))
    }

    pub fn label(&self) -> &'static str {
        match self {
            Self::Unreachable(_) => "unreachable",
            Self::NotReady(_) => "not_ready",
            Self::NotFound => "not_found",
            Self::Unexpected(_) => "unexpected",
            _ => "refused",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_consuls_own_words_mean_not_found() {
        for (status, body, label) in [
            (403, "rpc error making call: ACL not found", "not_found"),
            (403, "token does not exist: ACL not found", "not_found"),
            (404, "Cannot find token to delete", "not_found"),
            (404, "Supplied token does not exist", "not_found"),
            (404, "<html>no such route</html>", "unexpected"),
            (403, "<html>blocked</html>", "unexpected"),
            (403, "ACL system must be bootstrapped before making any requests: ACL not found", "not_ready"),
            (500, "The ACL system is currently in legacy mode.", "not_ready"),
            (429, "", "not_ready"),
            (500, "error verifying token: failed to verify signature: fetching keys oidc: timeout", "not_ready"),
            (500, "error validating claims: No cluster leader", "refused"),
            (500, "something new", "unexpected"),
        ] {
            assert_eq!(Error::from_answer(status, body).label(), label, "{status} {body}");
        }
    }
}
