//! `sibroker release`: its flags and help. The work is done by [`node::release`].

use std::process::ExitCode;

use anyhow::Result;

use super::{
    connection_flags::ConnectionFlags,
    node_flags::{InstanceFlags, LingerFlag},
};
use crate::node;

/// Give back a token that `fetch` wrote, and remove its files and registrations. It needs no Consul token
#[derive(clap::Args)]
#[command(after_help = "Example:
  sibroker release --secrets-dir /run/web

The local Consul agent is found through the CONSUL_* variables.
Exit codes: 75 try again later; 77 refused; 2 usage.")]
pub struct Args {
    #[command(flatten)]
    instance: InstanceFlags,
    #[command(flatten)]
    linger: LingerFlag,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let instance = self.instance.into_options(self.connection);
        Ok(node::report(node::release(instance, self.linger.linger).await))
    }
}
