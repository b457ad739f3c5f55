//! The command line: a file for each command.

mod admin;
mod completions;
mod fetch;
mod keygen;
mod man;
mod output;
mod release;
mod renew;
mod run;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// A token broker for Consul: one token for each running copy of a service, revoked when the copy ends
#[derive(Parser)]
#[command(name = "sibroker", version, after_help = "Example:\n  sibroker dev")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Keygen(keygen::Args),
    Run(run::Args),
    Fetch(fetch::Args),
    Renew(renew::Args),
    Release(release::Args),
    #[command(flatten)]
    Admin(admin::Command),
    Completions(completions::Args),
    Man(man::Args),
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(command))).unwrap_or_else(|error| {
        eprintln!("sibroker: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Keygen(args) => args.run(),
        Command::Run(args) => args.run().await,
        Command::Fetch(args) => args.run().await,
        Command::Renew(args) => args.run().await,
        Command::Release(args) => args.run().await,
        Command::Admin(command) => command.run().await,
        Command::Completions(args) => args.run(),
        Command::Man(args) => args.run(),
    }
}
