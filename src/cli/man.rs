//! `sibroker man`: writes man pages, made from the definition of the command line.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};

use super::output;

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sibroker man | man -l -\n  sibroker man --dir /usr/local/share/man/man1")]
pub struct Args {
    /// Write sibroker.1, sibroker-run.1 and the rest into this folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Args {
    pub fn run(self, command_line: clap::Command) -> Result<ExitCode> {
        let command = command_line.disable_help_subcommand(true);
        if let Some(dir) = self.dir {
            let written = fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(command, &dir));
            written.with_context(|| format!("cannot write to {}", dir.display()))?;
        } else {
            let mut page = Vec::new();
            clap_mangen::Man::new(command).render(&mut page)?;
            output::print(page)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
