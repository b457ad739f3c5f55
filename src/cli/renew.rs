use std::process::ExitCode;

use anyhow::Result;

use crate::{client::Connection, node};

/// Renew the lease of a token that `fetch` wrote. It needs no Consul token
#[derive(clap::Args)]
#[command(after_help = "Example:
  sibroker renew --secrets-dir /run/web

Exit codes: 75 try again later; 77 the token is lost or revoked; 2 usage.")]
pub struct Args {
    #[command(flatten)]
    instance: node::InstanceOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        Ok(node::exit_code(node::renew(&self.instance, &self.connection).await))
    }
}
