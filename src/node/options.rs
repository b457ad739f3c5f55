//! The flags that the node commands share.

use std::{ffi::OsString, path::PathBuf, str::FromStr};

use rustix::process::Signal;

use super::signals;
use crate::model::{KIND_PREFIXES, Name, ServiceName, Span};

#[derive(clap::Args)]
#[command(next_help_heading = "Instance")]
pub struct InstanceOptions {
    /// Where the token is written. One directory is one instance
    #[arg(long, value_name = "DIR")]
    pub(super) secrets_dir: PathBuf,
    /// Where the allocation's ID and lease key are kept. It must survive a reboot [default: $STATE_DIRECTORY, else
    /// /var/lib/sibroker for root, else ~/.local/state/sibroker]
    #[arg(long, value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
    /// How long to keep trying while no broker can serve the request
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub(super) timeout: Span,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Token")]
pub struct TokenOptions {
    /// The service whose identity the token has. Leave it out only for a login that gives roles alone
    #[arg(long, required_unless_present = "jwt_file")]
    pub(super) service: Option<ServiceName>,
    /// This node's name in Consul. A grant needs it, and it needs this node's token
    #[arg(long)]
    pub(super) node: Option<Name>,
    /// What the task is
    #[arg(long, default_value = "connect-native", value_parser = KIND_PREFIXES)]
    pub(super) kind: String,
    /// The broker's name for the Consul cluster that the local agent belongs to [default: default]
    #[arg(long)]
    pub(super) cluster: Option<Name>,
    /// The namespace, on Consul Enterprise
    #[arg(long)]
    pub(super) namespace: Option<Name>,
    /// The admin partition, on Consul Enterprise
    #[arg(long)]
    pub(super) partition: Option<Name>,
    /// Log in with the workload JWT in this file, in place of a node token. It is read again for each try
    #[arg(long, value_name = "FILE", requires = "auth_method")]
    pub(super) jwt_file: Option<PathBuf>,
    /// The Consul auth method that verifies the JWT
    #[arg(long, value_name = "NAME", requires = "jwt_file")]
    pub(super) auth_method: Option<Name>,

    /// Who owns the files, and whom `run` starts the command as, with that user's groups. Names or numbers
    #[arg(long, value_name = "USER[:GROUP]", help_heading = "Task")]
    pub(super) user: Option<String>,
    /// A variable for the task. It wins over those that sibroker sets. May be repeated
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Task")]
    pub(super) env: Vec<String>,
    /// How the task reaches Consul: at the node's address, or through --consul-socket
    #[arg(long, value_enum, default_value = "host", help_heading = "Task")]
    pub(super) network: Network,
    /// Consul's unix socket as the task sees it, for --network bridge
    #[arg(long, value_name = "PATH", required_if_eq("network", "bridge"), help_heading = "Task")]
    pub(super) consul_socket: Option<String>,
    /// The secrets directory as the task sees it, such as /secrets in a container
    #[arg(long, value_name = "DIR", help_heading = "Task")]
    pub(super) task_secrets_dir: Option<PathBuf>,
    /// Keep the node's Consul TLS files and settings from the task
    #[arg(long, help_heading = "Task")]
    pub(super) no_share_tls: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Network {
    Host,
    Bridge,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Task")]
pub struct RunOptions {
    /// What to do once the token has been replaced: restart, signal:HUP (or another signal), or none
    #[arg(long, value_name = "ACTION", default_value = "restart")]
    pub(super) on_change: OnChange,
    /// How long the command has between SIGTERM and SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub(super) kill_timeout: Span,
    /// If ACLs are disabled in Consul, start the command without a token
    #[arg(long)]
    pub(super) allow_no_acl: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", help_heading = None)]
    pub(super) command: Vec<OsString>,
}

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
