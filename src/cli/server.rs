//! `sibroker server`: one replica of the broker.

use std::process::ExitCode;

use anyhow::Result;

use crate::server::settings::Sources;

/// Run the broker
///
/// Each setting is a flag, a variable and a key in the --config file, in that order of precedence. The default cluster
/// comes from Consul's own CONSUL_* variables, and its token needs acl:write.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  CONSUL_HTTP_TOKEN_FILE=/etc/sibroker/consul-token DATABASE_URL=postgres://sibroker@db/sibroker \\\n    \
                        sibroker server --key-file /etc/sibroker/keys"
)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        crate::server::run(self.sources.load()?).await.map(|()| ExitCode::SUCCESS)
    }
}
