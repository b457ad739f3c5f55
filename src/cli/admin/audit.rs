//! `sibroker audit`: lists the audit log, which has an event for each change to a token or a grant.

use std::process::ExitCode;

use anyhow::Result;

use super::caller::{Limit, Options, Row};
use crate::{
    cli::output::{moment, or_dash},
    model::{AllocationId, GrantName},
    wire::{AuditEvent, AuditQuery},
};

/// List who did what to which token or grant, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sibroker audit --newest-first --limit 20\n  sibroker audit --grant web --json")]
pub struct Args {
    /// Only what happened to this allocation's tokens
    #[arg(long, value_name = "ID")]
    allocation: Option<AllocationId>,
    /// Only what happened to grants of this name
    #[arg(long, conflicts_with = "allocation")]
    grant: Option<GrantName>,
    /// Start with the latest event
    #[arg(long)]
    newest_first: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { allocation, grant, newest_first, limit, options } = self;
        let caller = options.caller()?;
        let query = AuditQuery { allocation, grant, newest_first: Some(newest_first), ..Default::default() };
        let fetch = async |limit, after| caller.calls().audit_list(&AuditQuery { limit, after, ..query.clone() }).await;
        caller.list(limit, fetch).await?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Row for AuditEvent {
    const HEADER: &[&str] =
        &["TIME", "ACTION", "ACTOR", "SERVICE", "NODE", "GRANT", "ALLOCATION", "ACCESSOR", "DETAIL"];

    fn cells(&self) -> Vec<String> {
        vec![
            moment(self.at),
            self.action.clone(),
            self.actor.clone(),
            or_dash(self.service.as_ref()),
            or_dash(self.node.as_ref()),
            or_dash(self.grant.as_ref()),
            or_dash(self.allocation.as_ref()),
            or_dash(self.accessor_id),
            or_dash(self.detail.as_ref()),
        ]
    }
}
