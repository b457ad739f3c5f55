//! The command line: a file for each command.

mod keygen;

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
    }
}
