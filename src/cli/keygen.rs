//! `sibroker keygen`: prints a new key, from which the server derives the secrets of tokens.

use std::process::ExitCode;

use anyhow::Result;

use super::output;
use crate::model::Key;

/// Print a new line for the server's key file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  (umask 077; sibroker keygen > /etc/sibroker/keys)")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        output::print(format!("{}\n", Key::generate().expose()))?;
        Ok(ExitCode::SUCCESS)
    }
}
