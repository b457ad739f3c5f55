use std::process::ExitCode;

use anyhow::Result;

use crate::{agent, client::Connection};

/// Renew the lease of a token that `fetch` wrote. It needs no Consul token
#[derive(clap::Args)]
#[command(after_help = "Example:
  sibroker renew --secrets-dir /run/web

Exit codes: 75 try again later; 77 the token is lost or revoked; 2 usage.")]
pub struct Args {
    #[command(flatten)]
    instance: agent::InstanceOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        Ok(agent::exit_code(agent::renew(&self.instance, &self.connection).await))
    }
}
