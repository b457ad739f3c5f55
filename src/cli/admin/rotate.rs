//! `sibroker rotate`: asks the holders of allocations to get new tokens. The broker ends nothing for it: each holder
//! hears of it at its next renewal, gets a new allocation, and releases the old one.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use uuid::Uuid;

use super::{
    caller::{Options, Row},
    confirm::confirm,
    failure::give_up,
    flags::{Filters, NOTHING_MATCHED, Place},
};
use crate::{
    cli::output::{self, count, moment, or_dash},
    client::Calls,
    exit::{TRY_LATER, USAGE},
    model::{Lease, Span},
    wire::{Rotated, RotationHolder, RotationRequest},
};

const SELECTORS: [&str; 6] = ["node", "service", "grant", "accessor_id", "older_than", "stale"];
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Ask the holders of the allocations that match every filter given to get new tokens
///
/// It counts them, and asks first. A node hears of it at its next renewal, within 5 minutes. An administrator may
/// rotate anything, and an operator its own --service.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sibroker rotate --service web --over 10m --wait\n  sibroker rotate --stale --dry-run"
)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(SELECTORS))]
pub struct Args {
    #[command(flatten)]
    filters: Filters,
    /// Only the one that holds the token with this accessor ID
    #[arg(long = "accessor", alias = "accessor-id", value_name = "ID")]
    accessor_id: Option<Uuid>,
    /// Only those with a token that is older than this. 0s matches all
    #[arg(long, value_name = "DURATION")]
    older_than: Option<Span>,
    /// Only those whose grant has changed, no longer covers their node, or is deleted
    #[arg(long)]
    stale: bool,
    #[command(flatten)]
    place: Place,
    /// Spread the rotations over this long. Required if more than one allocation matches; 0s is all at once
    #[arg(long, value_name = "DURATION")]
    over: Option<Span>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
    /// Return only once all of them have rotated or ended
    #[arg(long)]
    wait: bool,
    /// How long to wait. After that it names the holders that have not rotated, and exits 75 [default: --over and 10m]
    #[arg(long, requires = "wait", value_name = "DURATION")]
    timeout: Option<Span>,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let caller = self.options.caller()?;
        let calls = caller.calls();
        let (Filters { node, service, grant }, Place { cluster, namespace, partition }) = (self.filters, self.place);
        let Self { accessor_id, older_than, over, .. } = self;
        let stale = self.stale.then_some(true);
        let request = RotationRequest {
            node,
            service,
            grant,
            accessor_id,
            older_than,
            stale,
            cluster,
            namespace,
            partition,
            over,
            ..Default::default()
        };

        let matching = calls.rotate(&RotationRequest { dry_run: Some(true), ..request.clone() }).await?;
        let preview = format!("This would rotate {}.\n", summary(&matching));
        if matching.allocations == 0 {
            output::tell(NOTHING_MATCHED);
        }
        if self.dry_run {
            return caller.show(&matching, |_| preview).map(|()| ExitCode::SUCCESS);
        }
        if matching.allocations == 0 {
            return caller.show(&matching, |_| "Nothing matches.\n".into()).map(|()| ExitCode::SUCCESS);
        }
        if matching.allocations > 1 && over.is_none() {
            let why = "a rotation may restart a service, so spread them with --over, such as --over 10m";
            return Ok(give_up(USAGE, format_args!("{} match; {why}", count(matching.allocations, "allocation"))));
        }
        if !self.yes {
            confirm(&preview, "rotated")?;
        }
        let asked = calls.rotate(&request).await?;
        caller.show(&asked, |asked| format!("Asked {} to rotate.\n", summary(asked)))?;
        if !self.wait {
            return Ok(ExitCode::SUCCESS);
        }
        let long_enough = Span(over.map_or(Duration::ZERO, |over| over.0) + 2 * Lease::MAX_RENEWAL_INTERVAL);
        wait_until_rotated(calls, request, asked.allocations, self.timeout.unwrap_or(long_enough)).await
    }
}

fn summary(rotated: &Rotated) -> String {
    format!("{} with {}", count(rotated.allocations, "allocation"), count(rotated.tokens, "token"))
}

async fn wait_until_rotated(calls: Calls<'_>, request: RotationRequest, total: u64, timeout: Span) -> Result<ExitCode> {
    let (began, request) = (Instant::now(), RotationRequest { requested: Some(true), dry_run: Some(true), ..request });
    // It draws on stderr, and only if that is a terminal.
    let bar = ProgressBar::new(total).with_style(ProgressStyle::with_template("Rotating {wide_bar} {pos}/{len}")?);
    loop {
        let asked_at = Instant::now();
        let left = match calls.rotate(&request).await {
            Err(error) if !error.is_transient() => return Err(error).context("asked, but cannot follow the rotations"),
            left => left,
        };
        if left.as_ref().is_ok_and(|left| left.allocations == 0) {
            bar.finish_and_clear();
            output::tell("All have rotated.\n");
            return Ok(ExitCode::SUCCESS);
        }
        if began.elapsed() >= timeout.0 {
            bar.finish_and_clear();
            return Ok(match left {
                Ok(left) => name_the_late(&left, timeout),
                Err(error) => give_up(TRY_LATER, format_args!("cannot follow the rotations: {error}")),
            });
        }
        left.iter().for_each(|left| bar.set_position(total.saturating_sub(left.allocations)));
        // Counting a large fleet takes the broker a while, so it is then asked less often.
        tokio::time::sleep(POLL_INTERVAL.max(10 * asked_at.elapsed()).min(timeout.0.saturating_sub(began.elapsed())))
            .await;
    }
}

fn name_the_late(left: &Rotated, timeout: Span) -> ExitCode {
    let holders = left.holders.as_deref().unwrap_or_default();
    output::tell(Row::table(holders));
    if let unlisted @ 1.. = left.allocations.saturating_sub(holders.len() as u64) {
        output::tell(format_args!("... and {unlisted} more\n"));
    }
    let advice = "their tokens stay valid. `fetch`, and `run --on-change none`, rotate only with --rotate";
    give_up(
        TRY_LATER,
        format_args!("{} did not rotate within {timeout}; {advice}", count(left.allocations, "allocation")),
    )
}

impl Row for RotationHolder {
    const HEADER: &[&str] = &["ALLOCATION", "NODE", "OWNER", "DUE"];

    fn cells(&self) -> Vec<String> {
        let due = or_dash(self.rotate_at.map(moment));
        vec![self.allocation.to_string(), or_dash(self.node.as_ref()), self.owner.clone(), due]
    }
}
