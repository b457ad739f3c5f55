//! What the user asked of a node command, as plain data. `cli/node_flags.rs` fills it in, and has each flag's help.

use std::{ffi::OsString, path::PathBuf, str::FromStr, time::Duration};

use rustix::process::Signal;

use super::signals;
use crate::{
    client::Connection,
    model::{AuthMethodName, ClusterName, NamespaceName, NodeName, PartitionName, ServiceName},
};

/// Which instance is meant, and how to reach the brokers. Every node command has these.
pub struct InstanceOptions {
    pub secrets_dir: PathBuf,
    pub state_dir: Option<PathBuf>,
    /// How long to keep trying while no broker can serve the request.
    pub timeout: Duration,
    pub connection: Connection,
}

/// Which token to ask for.
pub struct TokenOptions {
    /// `None` for a login that gives only roles.
    pub service: Option<ServiceName>,
    pub node: Option<NodeName>,
    /// The part of a [`crate::model::Kind`] before the service, such as `connect-proxy`.
    pub kind_prefix: String,
    pub cluster: Option<ClusterName>,
    pub namespace: Option<NamespaceName>,
    pub partition: Option<PartitionName>,
    pub login: Option<Login>,
}

/// A workload identity, in place of a node token.
#[derive(Clone)]
pub struct Login {
    pub auth_method: AuthMethodName,
    pub jwt_file: PathBuf,
}

/// How the token is handed to the task.
pub struct TaskOptions {
    /// `USER[:GROUP]`.
    pub user: Option<String>,
    /// Each is `NAME=VALUE`.
    pub env: Vec<String>,
    pub network: Network,
    pub consul_socket: Option<String>,
    /// The secrets directory as the task sees it.
    pub task_secrets_dir: Option<PathBuf>,
    /// Whether the task gets the node's TLS files and settings for Consul.
    pub shares_tls: bool,
}

/// Whether the task shares the node's network, or has its own and reaches the agent through a unix socket.
#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Host,
    Bridge,
}

/// The command, and how `run` treats it.
pub struct RunOptions {
    pub command: Vec<OsString>,
    pub on_change: OnChange,
    pub kill_timeout: Duration,
    pub allow_no_acl: bool,
}

/// How the command is told that its token has been replaced.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OnChange {
    Restart,
    Signal(Signal),
    None,
}

impl FromStr for OnChange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "restart" => Ok(Self::Restart),
            "none" => Ok(Self::None),
            _ => text.strip_prefix("signal:").and_then(signals::named).map(Self::Signal).ok_or_else(|| {
                let names = signals::FORWARDED.map(|(name, _)| name).join(", ");
                format!("must be restart, none, or signal: and one of {names}")
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_named_as_kill_names_it() {
        for text in ["signal:HUP", "signal:SIGHUP", "signal:hup"] {
            assert_eq!(text.parse(), Ok(OnChange::Signal(Signal::HUP)));
        }
        for bad in ["HUP", "signal:", "signal:KILL", "reload"] {
            assert!(bad.parse::<OnChange>().unwrap_err().contains("USR1"));
        }
    }
}
