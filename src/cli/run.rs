use std::process::ExitCode;

use anyhow::Result;

use crate::{client::Connection, model::Lease, node};

/// Run a command with a token of its own: get it, renew it, and release it after the command exits
#[derive(clap::Args)]
#[command(after_help = "Example:
  sibroker run --service web --node web-01 --secrets-dir /run/web -- ./web

The local Consul agent is found through the CONSUL_* variables.
Exit codes: the command's own; 75 try again later; 77 refused or revoked; 2 usage.")]
pub struct Args {
    #[command(flatten)]
    token: node::TokenOptions,
    /// How long the token outlives the last renewal, if this machine dies
    #[arg(long, value_name = "DURATION", default_value = "24h", help_heading = "Token")]
    lease: Lease,
    #[command(flatten)]
    options: node::RunOptions,
    #[command(flatten)]
    instance: node::InstanceOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        Ok(node::exit_code(node::run(&self.token, self.lease, &self.options, &self.instance, &self.connection).await))
    }
}
