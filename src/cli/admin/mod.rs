//! The commands for operators and administrators. They use the HTTP API and nothing else.

mod allocation;
mod audit;
mod caller;
mod check;
mod grant;
mod reconcile;
mod revoke;
mod status;
mod token;

use std::process::ExitCode;

use anyhow::Result;

use super::output;
use crate::{
    client,
    exit::{REFUSED, TRY_LATER},
    model::{Name, ServiceName},
    wire::code,
};

#[derive(clap::Subcommand)]
pub enum Command {
    Status(status::Args),
    Check(check::Args),
    Grant(grant::Args),
    Allocation(allocation::Args),
    Token(token::Args),
    Revoke(revoke::Args),
    Reconcile(reconcile::Args),
    Audit(audit::Args),
}

impl Command {
    pub async fn run(self) -> Result<ExitCode> {
        let outcome = match self {
            Self::Status(args) => args.run().await,
            Self::Check(args) => args.run().await,
            Self::Grant(args) => args.run().await,
            Self::Allocation(args) => args.run().await,
            Self::Token(args) => args.run().await,
            Self::Revoke(args) => args.run().await,
            Self::Reconcile(args) => args.run().await,
            Self::Audit(args) => args.run().await,
        };
        outcome.or_else(|error| match error.downcast_ref().and_then(exit_code) {
            Some(code) => Ok(give_up(code, format_args!("{error:#}"))),
            None => Err(error),
        })
    }
}

/// The failures that a script may want to tell from the rest.
fn exit_code(error: &client::Error) -> Option<u8> {
    let refused = error.has_code(code::UNAUTHENTICATED) || error.has_code(code::PERMISSION_DENIED);
    error.is_passing().then_some(TRY_LATER).or(refused.then_some(REFUSED))
}

fn give_up(code: u8, why: impl std::fmt::Display) -> ExitCode {
    output::tell(format_args!("sibroker: {why}\n"));
    code.into()
}

/// Where in Consul a service is.
#[derive(clap::Args)]
struct Place {
    /// The Consul cluster, by its name in the server's settings [default: default]
    #[arg(long)]
    cluster: Option<Name>,
    /// The Consul Enterprise namespace
    #[arg(long)]
    namespace: Option<Name>,
    /// The Consul Enterprise partition
    #[arg(long)]
    partition: Option<Name>,
}

/// What allocations and tokens can be picked by.
#[derive(clap::Args)]
struct Filters {
    /// Only those on this node
    #[arg(long)]
    node: Option<Name>,
    /// Only those for this service
    #[arg(long)]
    service: Option<ServiceName>,
    /// Only those that came through this grant
    #[arg(long)]
    grant: Option<Name>,
}
