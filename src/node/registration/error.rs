//! Why registering or removing failed.

use crate::{consul, model::printable};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}{}", remedy(action, cause))]
    Consul { action: String, cause: consul::Error },
    /// The owner of the registrations refused the IDs, or could not save them. Nothing was registered.
    #[error("{0:#}")]
    NotRecorded(anyhow::Error),
    #[error("an instance may register at most 1024 services and checks, of 8 MiB in all; deregister some")]
    TooMany,
}

impl Error {
    /// For `map_err`. It reads "cannot register the service `web` of web.hcl".
    pub(super) fn of(verb: &str, id: &str, file: Option<&str>) -> impl FnOnce(consul::Error) -> Self + use<> {
        let origin = file.map(|file| format!(" of {file}")).unwrap_or_default();
        let action = format!("{verb} `{}`{origin}", printable(id, 200));
        |cause| Self::Consul { action, cause }
    }

    /// Whether the same call may succeed later. An agent may not know a new token at first.
    pub fn is_transient(&self) -> bool {
        use consul::Error::{NotFound, NotReady, Unreachable};
        matches!(self, Self::Consul { cause: Unreachable(_) | NotReady(_) | NotFound, .. })
    }
}

fn remedy(action: &str, cause: &consul::Error) -> &'static str {
    match cause {
        consul::Error::Denied(_) if action.starts_with("register") => {
            "; a token may write only its own service, that service's sidecar, and checks with their service_id, \
             unless its grant adds a policy"
        }
        _ => "",
    }
}
