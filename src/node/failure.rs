//! Why a node command stops, and the exit code that tells its supervisor what to do about it.

use std::process::ExitCode;

use anyhow::anyhow;
use rustix::process::Signal;

use super::note;
use crate::{exit, model::Name};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A flag, a variable or a file that one of them names is wrong.
    #[error("{0:#}")]
    Usage(anyhow::Error),
    #[error("{0:#}")]
    TryLater(anyhow::Error),
    #[error("{0:#}")]
    Refused(anyhow::Error),
    #[error(
        "ACLs are disabled in Consul, so there is no token to get; set acl.enabled = true, or give `run` --allow-no-acl"
    )]
    AclDisabled,
    #[error("stopped by signal {} before the command started", .0.as_raw())]
    Interrupted(Signal),
    #[error("cannot start {program}: {cause}")]
    CannotStart { program: String, cause: std::io::Error },
    /// Something on this machine failed, such as a write to a full disk.
    #[error("{0:#}")]
    Local(anyhow::Error),
}

impl Failure {
    pub(super) fn revoked(id: &Name) -> Self {
        Self::Refused(anyhow!("an administrator revoked the allocation {id}"))
    }

    fn code(&self) -> u8 {
        match self {
            Self::Local(_) => 1,
            Self::Usage(_) => 2,
            Self::TryLater(_) => exit::TRY_LATER,
            Self::Refused(_) | Self::AclDisabled => exit::REFUSED,
            Self::CannotStart { cause, .. } => exit::cannot_start(cause),
            Self::Interrupted(signal) => exit::by_signal(signal.as_raw()),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Local(error)
    }
}

/// Reports a failure, if there was one.
pub fn exit_code(outcome: Result<ExitCode, Failure>) -> ExitCode {
    outcome.unwrap_or_else(|failure| {
        note(&failure);
        failure.code().into()
    })
}
