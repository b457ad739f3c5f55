//! `sibroker fetch`: its flags and help. The work is done by [`node::fetch`].

use std::process::ExitCode;

use anyhow::Result;

use super::{
    connection_flags::ConnectionFlags,
    node_flags::{InstanceFlags, LifeFlags, TokenFlags},
};
use crate::{model::Lease, node};

/// Get a token and write it to a directory, with consul.env beside it. Safe to run again
#[derive(clap::Args)]
#[command(after_help = "Example:
  sibroker fetch --service web --node web-01 --secrets-dir /run/web

The local Consul agent is found through the CONSUL_* variables.
Exit codes: 75 try again later; 77 refused; 2 usage.")]
pub struct Args {
    #[command(flatten)]
    token: TokenFlags,
    /// How long the token outlives the last `renew` or `fetch` [default: until it is released]
    #[arg(long, value_name = "DURATION", help_heading = "Token")]
    lease: Option<Lease>,
    #[command(flatten)]
    life: LifeFlags,
    #[command(flatten)]
    instance: InstanceFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let instance = self.instance.into_options(self.connection);
        let (token, task) = self.token.into_options();
        Ok(node::report(node::fetch(instance, token, task, self.life.into_options(), self.lease).await))
    }
}
