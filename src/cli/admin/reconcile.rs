//! `sibroker reconcile`: has a broker compare the tokens in Consul with its database now. An *orphan* is a token that
//! bears this deployment's mark in Consul and is not in the database.

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::{
    caller::{Options, Row},
    failure::give_up,
};
use crate::{
    cli::output::{count, fields},
    exit::TRY_LATER,
    model::printable,
    wire::{Finding, ReconcileRequest, Reconciled},
};

/// Compare Consul's tokens with the record now, and show the differences
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sibroker reconcile\n  sibroker reconcile --delete-orphans 3")]
pub struct Args {
    /// Delete the tokens that are in Consul and not on record, if there are at most N. They may be in use
    #[arg(long, value_name = "N")]
    delete_orphans: Option<u32>,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let caller = self.options.caller()?;
        let found = caller.calls().reconcile(&ReconcileRequest { delete_orphans: self.delete_orphans }).await?;
        caller.show(&found, describe)?;
        if !found.failed_clusters.is_empty() {
            let causes: Vec<_> = found.failed_clusters.iter().map(|(name, why)| format!("{name}: {why}")).collect();
            let causes = printable(&causes.join("; "), 2000);
            return Ok(give_up(TRY_LATER, format_args!("the counts leave out clusters that failed: {causes}")));
        }
        if let Some(most) = self.delete_orphans.filter(|&most| found.orphans > most.into()) {
            bail!("found {}, which is more than {most}, so none was deleted", count(found.orphans, "orphan"));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(found: &Reconciled) -> String {
    let counts = [
        ("Checked", found.checked),
        ("Orphans", found.orphans),
        ("Orphans deleted", found.orphans_deleted),
        ("Missing", found.missing),
        ("Recovered", found.recovered),
        ("Resurrected", found.resurrected),
        ("Abandoned logins", found.abandoned_logins),
    ];
    let counts = fields(counts.map(|(label, number)| (label, number.to_string())));
    if found.samples.is_empty() { counts } else { format!("{counts}\n{}", Finding::table(&found.samples)) }
}

impl Row for Finding {
    const HEADER: &[&str] = &["FINDING", "CLUSTER", "ACCESSOR", "ALLOCATION", "TASK"];

    fn cells(&self) -> Vec<String> {
        let Self { finding, cluster, accessor_id, allocation, task } = self;
        vec![finding.clone(), cluster.to_string(), accessor_id.to_string(), allocation.to_string(), task.to_string()]
    }
}
