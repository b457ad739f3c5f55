//! `sibroker revoke`: ends allocations in bulk, after a preview and a question. Their tokens join the *backlog*, the
//! queue of tokens that the brokers have yet to delete from Consul.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use uuid::Uuid;

use super::{
    caller::{Options, Row},
    catalog,
    confirm::confirm,
    failure::give_up,
    flags::{Filters, NOTHING_MATCHED, NodePartition},
};
use crate::{
    cli::output::{self, count},
    client::Calls,
    exit::TRY_LATER,
    model::{Span, TokenState},
    wire::{Backlog, RevocationRequest, Revoked, TokenQuery},
};

const FILTERS: [&str; 4] = ["node", "service", "grant", "accessor_id"];
const PREVIEW_ROWS: u16 = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// End the allocations that match every filter given, and delete their tokens from Consul
///
/// It shows what it would end, and asks first. Revoking is not banning: to keep a node out, first remove its grant or
/// its Consul token.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sibroker revoke --node web-01 --wait\n  sibroker revoke --service web --dry-run")]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(FILTERS).arg("overdue"))]
pub struct Args {
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    node_partition: NodePartition,
    /// Only the one that holds the token with this accessor ID
    #[arg(long = "accessor", alias = "accessor-id", value_name = "ID")]
    accessor_id: Option<Uuid>,
    /// In place of filters: those whose lease has run out, while expiry is held
    #[arg(long, conflicts_with_all = FILTERS)]
    overdue: bool,
    /// Leave the services' entries in Consul's catalog
    #[arg(long, conflicts_with = "overdue")]
    keep_catalog: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Only show what it would end
    #[arg(long)]
    dry_run: bool,
    /// Return only once these tokens, and all that were queued before them, are gone from Consul, and its catalog is cleared
    #[arg(long)]
    wait: bool,
    /// How long to wait. After that it exits 75, and the brokers carry on
    #[arg(long, requires = "wait", value_name = "DURATION", default_value = "10m")]
    timeout: Span,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let caller = self.options.caller()?;
        let calls = caller.calls();
        let Filters { node, service, grant } = self.filters;
        let overdue = self.overdue.then_some(true);
        let request = RevocationRequest {
            node,
            partition: self.node_partition.partition,
            service,
            grant,
            accessor_id: self.accessor_id,
            overdue,
            keep_catalog: self.keep_catalog.then_some(true),
            dry_run: None,
        };

        if self.dry_run {
            let (matching, preview) = preview(calls, &request).await?;
            caller.show(&matching, |_| preview)?;
            if matching.allocations == 0 {
                explain_no_match(calls, &request).await;
            }
            return Ok(ExitCode::SUCCESS);
        }
        let (matching, ended) =
            if self.yes { revoke_unasked(calls, &request).await? } else { ask_and_revoke(calls, &request).await? };
        caller.show(&ended, |ended| format!("Ended {}.\n", summary(ended)))?;
        let has_tokens = ended.allocations > 0 || explain_no_match(calls, &request).await;
        let [before, after] = [matching.catalog, ended.catalog].map(Option::unwrap_or_default);
        let left = catalog::describe_in_use(&before) + &catalog::describe_skipped(&after);
        output::tell(&left);
        let is_clean = left.is_empty() && !before.partial && !self.keep_catalog && !self.overdue;
        let when_done = match (has_tokens, is_clean) {
            (false, _) => "",
            (true, true) => "Consul is clean.\n",
            (true, false) => "The tokens are gone from Consul.\n",
        };
        if self.wait { wait_until_clean(calls, self.timeout, when_done).await } else { Ok(ExitCode::SUCCESS) }
    }
}

pub fn summary(ended: &Revoked) -> String {
    format!("{} with {}", count(ended.allocations, "allocation"), count(ended.tokens, "token"))
}

/// A mistyped name must not pass for a job well done. Returns whether the filters match tokens that ended earlier, as
/// they do when a revocation is repeated.
async fn explain_no_match(calls: Calls<'_>, request: &RevocationRequest) -> bool {
    if request.overdue.is_some() {
        output::tell("Nothing matched: no lease is overdue.\n");
        return false;
    }
    let on_record = calls.token_list(&TokenQuery { limit: Some(1), ..tokens_of(request) }).await;
    let ended_earlier = on_record.is_ok_and(|page| !page.items.is_empty());
    output::tell(if ended_earlier { "Nothing matched that had not ended already.\n" } else { NOTHING_MATCHED });
    ended_earlier
}

fn tokens_of(request: &RevocationRequest) -> TokenQuery {
    let RevocationRequest { node, partition, service, grant, accessor_id, .. } = request.clone();
    TokenQuery { node, partition, service, grant, accessor_id, ..Default::default() }
}

/// Returns what matched beforehand, which alone says what stays in the catalog, and what was ended.
async fn revoke_unasked(calls: Calls<'_>, request: &RevocationRequest) -> Result<(Revoked, Revoked)> {
    let matching = calls.revoke(&RevocationRequest { dry_run: Some(true), ..request.clone() }).await?;
    Ok((matching, calls.revoke(request).await?))
}

/// It counts again after a yes, and asks again if more match: many leases can fall overdue while a prompt waits.
async fn ask_and_revoke(calls: Calls<'_>, request: &RevocationRequest) -> Result<(Revoked, Revoked)> {
    let mut agreed = 0;
    loop {
        let (matching, preview) = preview(calls, request).await?;
        if matching.allocations == 0 {
            return Ok((matching.clone(), matching));
        }
        if matching.allocations <= agreed {
            return Ok((matching, calls.revoke(request).await?));
        }
        if agreed > 0 {
            output::tell("More match now.\n");
        }
        confirm(&preview, "revoked")?;
        agreed = matching.allocations;
    }
}

/// The exact counts, and for people, the first of the tokens that match.
async fn preview(calls: Calls<'_>, request: &RevocationRequest) -> Result<(Revoked, String)> {
    let matching = calls.revoke(&RevocationRequest { dry_run: Some(true), ..request.clone() }).await?;
    let mut text = String::new();
    if matching.tokens > 0 && request.overdue.is_none() {
        let query = TokenQuery { state: Some(TokenState::Active), limit: Some(PREVIEW_ROWS), ..tokens_of(request) };
        let mut sample = calls.token_list(&query).await?.items;
        let ended = calls.token_list(&TokenQuery { state: Some(TokenState::Revoking), ..query }).await?.items;
        sample.extend(ended.into_iter().filter(|token| token.delete_at.is_some()));
        sample.truncate(PREVIEW_ROWS.into());
        text += &Row::table(&sample);
        if let unlisted @ 1.. = matching.tokens.saturating_sub(sample.len() as u64) {
            text += &format!("... and {unlisted} more\n");
        }
    }
    text.extend(matching.catalog.as_ref().map(catalog::describe));
    text += &format!("This would end {}.\n", summary(&matching));
    Ok((matching, text))
}

async fn wait_until_clean(calls: Calls<'_>, timeout: Span, when_done: &str) -> Result<ExitCode> {
    let queued = Instant::now();
    // It draws on stderr, and only if that is a terminal.
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template("Deleting {wide_bar} {pos}/{len}")?);
    let outcome = loop {
        let waited = queued.elapsed();
        let obstacle = match calls.status().await {
            Ok(status) if is_clean(&status.backlog, waited) => match status.catalog_backlog_seconds {
                Some(oldest) if oldest >= waited.as_secs_f64() => "entries wait to be removed from the catalog".into(),
                _ => break Ok(()),
            },
            Ok(status) => {
                let left = status.backlog.tokens;
                let total = left.max(bar.length().unwrap_or(0));
                bar.set_length(total);
                bar.set_position(total - left);
                format!("{} left; `sibroker token list --state revoking` says why", count(left, "token"))
            }
            Err(error) if error.is_transient() => error.to_string(),
            Err(error) => return Err(error).context("revoked, but cannot follow the deletion"),
        };
        if queued.elapsed() >= timeout.0 {
            break Err(obstacle);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    bar.finish_and_clear();
    if let Err(obstacle) = outcome {
        return Ok(give_up(TRY_LATER, format_args!("Consul is not clean after {timeout}: {obstacle}")));
    }
    output::tell(when_done);
    Ok(ExitCode::SUCCESS)
}

/// A busy fleet's backlog is never empty. The tokens that we revoked have left it once its oldest entry is younger than
/// our revocation.
fn is_clean(backlog: &Backlog, waited: Duration) -> bool {
    backlog.tokens == 0 || backlog.oldest_seconds < waited.as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_queued_first_is_waited_for() {
        let after_ten_seconds =
            |tokens, oldest_seconds| is_clean(&Backlog { tokens, oldest_seconds }, Duration::from_secs(10));
        assert!(after_ten_seconds(0, 0.0) && after_ten_seconds(500, 9.0));
        assert!(!after_ten_seconds(1, 10.1));
    }
}
