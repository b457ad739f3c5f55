use crate::{
    consul,
    model::{EndReason, Name},
    server::store,
};

/// Why a request was not carried out. Each text gives the cause and what to do, and is safe to show to the caller.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("this allocation has ended ({0}); use a new ID")]
    Ended(EndReason),
    #[error("{0}")]
    ConsulRejected(String),
    #[error("ACLs are disabled in cluster {0}, so it has no tokens; set acl.enabled = true on its servers")]
    AclDisabled(Name),
    #[error("{0}")]
    RateLimited(String),
    #[error("{0}")]
    QuotaExceeded(String),
    #[error("{0}")]
    Unavailable(String),
    /// The cause is for the log: it can name hosts, roles and tables.
    #[error("the broker's database is unavailable; try again")]
    Database(#[from] store::Error),
}

impl Error {
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::RateLimited(_) | Self::QuotaExceeded(_) | Self::Unavailable(_) | Self::Database(_))
    }

    /// The text for the log and for administrators.
    pub fn cause(&self) -> String {
        match self {
            Self::Database(cause) => format!("Postgres: {cause}"),
            other => other.to_string(),
        }
    }

    /// For a call made with our own token, where a refusal of the token is no fault of the caller's.
    pub(super) fn from_consul(cluster: &Name, error: consul::Error) -> Self {
        match error {
            consul::Error::AclDisabled => Self::AclDisabled(cluster.clone()),
            consul::Error::Rejected(_) | consul::Error::NotEnterprise(_) => {
                Self::ConsulRejected(format!("cluster {cluster}: {error}"))
            }
            consul::Error::NotFound | consul::Error::Denied(_) => Self::Unavailable(format!(
                "cluster {cluster} rejects the broker's own Consul token, which needs acl:write; an administrator \
                 must replace it"
            )),
            _ => Self::Unavailable(format!("cluster {cluster}: {error}")),
        }
    }
}
