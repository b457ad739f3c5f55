//! `sibroker status`: shows the state of the whole deployment. The *backlog* is the tokens that wait to be deleted from
//! Consul, and a *replica* is one running broker.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;

use super::caller::{Options, Row};
use crate::{
    cli::output::{count, fields, moment, or_dash},
    model::Span,
    wire::{Backlog, ClusterStatus, KeyStatus, LoopStatus, ReplicaStatus, RotationStatus, Status},
};

/// Show tokens by state, the revocation backlog, clusters, replicas, keys and background loops
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sibroker status\n  sibroker status --json")]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let caller = self.options.caller()?;
        caller.show(&caller.calls().status().await?, describe)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(status: &Status) -> String {
    let tokens: Vec<_> = status.tokens.iter().map(|(state, number)| format!("{number} {state}")).collect();
    let expiry = if status.expiry_held { "HELD: too many holders are silent at once" } else { "running" };
    let summary = fields([
        ("Deployment", status.deployment.to_string()),
        ("Version", status.version.clone()),
        ("Tokens", tokens.join(", ")),
        ("Backlog", backlog(&status.backlog)),
        ("Catalog", catalog(status.catalog_backlog_seconds)),
        ("Expiry", expiry.into()),
        ("Rotation", rotation(&status.rotation)),
    ]);
    let Status { clusters, replicas, keys, loops, .. } = status;
    [summary, Row::table(clusters), Row::table(replicas), Row::table(keys), Row::table(loops)].join("\n")
}

fn catalog(oldest_seconds: Option<f64>) -> String {
    match oldest_seconds {
        None => "nothing to remove".into(),
        Some(seconds) => format!("a removal has waited {}", Span(Duration::from_secs(seconds as u64))),
    }
}

fn rotation(rotation: &RotationStatus) -> String {
    let span = |seconds: f64| Span(Duration::from_secs(seconds as u64));
    let overdue = match rotation.overdue {
        0 => "none overdue".into(),
        overdue => format!("{overdue} overdue, the first by {}", span(rotation.longest_overdue_seconds)),
    };
    format!("{overdue}; the oldest token is {} old", span(rotation.oldest_token_seconds))
}

fn backlog(backlog: &Backlog) -> String {
    let oldest = Span(Duration::from_secs(backlog.oldest_seconds as u64));
    if backlog.tokens == 0 { "none".into() } else { format!("{}, oldest {oldest}", count(backlog.tokens, "token")) }
}

impl Row for ClusterStatus {
    const HEADER: &[&str] = &["CLUSTER", "HEALTH", "DATACENTER", "BACKLOG", "ORPHANS", "RECONCILED", "ERROR"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.to_string(),
            self.health.clone(),
            or_dash(self.datacenter.as_ref()),
            backlog(&self.backlog),
            self.orphans.to_string(),
            or_dash(self.reconciled_at.map(moment)),
            or_dash(self.error.as_ref()),
        ]
    }
}

impl Row for ReplicaStatus {
    const HEADER: &[&str] = &["REPLICA", "HOST", "VERSION", "STARTED"];

    fn cells(&self) -> Vec<String> {
        vec![self.id.to_string(), self.host.clone(), self.version.clone(), moment(self.started_at)]
    }
}

impl Row for KeyStatus {
    const HEADER: &[&str] = &["KEY", "LIVE", "USE"];

    fn cells(&self) -> Vec<String> {
        let usage = match (self.current, self.loaded) {
            (true, _) => "current",
            (false, true) => "loaded",
            (false, false) => "not in the key file",
        };
        vec![self.fingerprint.clone(), self.live_tokens.to_string(), usage.into()]
    }
}

impl Row for LoopStatus {
    const HEADER: &[&str] = &["LOOP", "CLUSTER", "FINISHED", "TOOK", "DONE", "ERROR"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            or_dash(self.cluster.as_ref()),
            moment(self.last_pass_at),
            format!("{:.3}s", self.seconds),
            self.done.to_string(),
            or_dash(self.error.as_ref()),
        ]
    }
}
