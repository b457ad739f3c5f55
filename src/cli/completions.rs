use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, output};

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sibroker completions bash > /etc/bash_completion.d/sibroker")]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        // Into memory first: the generator panics when a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "sibroker", &mut script);
        output::print(script)?;
        Ok(ExitCode::SUCCESS)
    }
}
