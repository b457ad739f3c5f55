use std::process::ExitCode;

use anyhow::Result;

use crate::{agent, client::Connection};

/// Give back a token that `fetch` wrote, and remove its files. It needs no Consul token
#[derive(clap::Args)]
#[command(after_help = "Example:
  sibroker release --secrets-dir /run/web

Exit codes: 75 try again later; 77 refused; 2 usage.")]
pub struct Args {
    #[command(flatten)]
    instance: agent::InstanceOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        Ok(agent::exit_code(agent::release(&self.instance, &self.connection).await))
    }
}
