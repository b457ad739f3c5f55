use std::process::ExitCode;

use anyhow::Result;

use crate::{client::Connection, node};

/// Give back a token that `fetch` wrote, and remove its files. It needs no Consul token
#[derive(clap::Args)]
#[command(after_help = "Example:
  sibroker release --secrets-dir /run/web

Exit codes: 75 try again later; 77 refused; 2 usage.")]
pub struct Args {
    #[command(flatten)]
    instance: node::InstanceOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        Ok(node::exit_code(node::release(&self.instance, &self.connection).await))
    }
}
