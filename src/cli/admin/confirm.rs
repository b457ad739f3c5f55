//! Asking before a command changes many allocations.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, bail};

use crate::cli::output;

/// Shows `preview`, and fails unless the answer is yes. `done` is what would be done, such as "revoked".
pub fn confirm(preview: &str, done: &str) -> Result<()> {
    output::tell(format_args!("{preview}Go ahead? [y/N] "));
    let mut answer = String::new();
    io::stdin().lock().take(100).read_line(&mut answer).context("cannot read the answer")?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ if answer.is_empty() => bail!("no answer, so nothing was {done}; a script passes --yes"),
        _ => bail!("nothing was {done}"),
    }
}
