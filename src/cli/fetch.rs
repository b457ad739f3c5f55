use std::process::ExitCode;

use anyhow::Result;

use crate::{client::Connection, model::Lease, node};

/// Get a token and write it to a directory, with consul.env beside it. Safe to run again
#[derive(clap::Args)]
#[command(after_help = "Example:
  sibroker fetch --service web --node web-01 --secrets-dir /run/web

The local Consul agent is found through the CONSUL_* variables.
Exit codes: 75 try again later; 77 refused; 2 usage.")]
pub struct Args {
    #[command(flatten)]
    token: node::TokenOptions,
    /// How long the token outlives the last `renew` or `fetch` [default: until it is released]
    #[arg(long, value_name = "DURATION", help_heading = "Token")]
    lease: Option<Lease>,
    #[command(flatten)]
    instance: node::InstanceOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        Ok(node::exit_code(node::fetch(&self.token, self.lease, &self.instance, &self.connection).await))
    }
}
