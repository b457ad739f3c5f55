//! `sibroker doctor`: would a server with these settings work? It only reads.

mod consul;
mod database;
mod tls;

use std::{fmt::Display, process::ExitCode};

use anyhow::Result;
use time::OffsetDateTime;

use super::output;
use crate::{
    model::printable,
    server::settings::{Settings, Sources},
};

/// Clocks this far apart break certificates, JWTs and Consul's expiry. Leases use the database's clock alone.
const MAX_CLOCK_SKEW: time::Duration = time::Duration::seconds(5);

/// Check a server's settings, and say how to fix what is wrong
///
/// It takes the same settings as `sibroker server`, changes nothing, and exits 1 if the server could not work.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sibroker doctor --config /etc/sibroker/sibroker.toml")]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let mut report = Report::default();
        if let Some(settings) =
            report.require("settings", Settings::load(&self.sources), "correct it; `sibroker server --help` lists them")
        {
            report.ok("settings", "all are valid");
            report.require("listen", settings.check_transport(), "set tls_cert and tls_key");
            tls::check(&mut report, &settings);
            let keys = report.require(
                "keys",
                settings.watch_keys(),
                "(umask 077; sibroker keygen > FILE), the same file on every replica",
            );
            database::check(&mut report, &settings, keys.map(|keys| keys.get()).as_deref()).await;
            for (name, cluster) in &settings.clusters {
                consul::check(&mut report, name, cluster).await;
            }
        }
        report.lines.push(match (report.failures, report.warnings) {
            (0, 0) => "\nThe server should work.".into(),
            (0, warnings) => format!("\nThe server should work. Warnings: {warnings}."),
            (failures, _) => format!("\nThe server could not work. Failures: {failures}."),
        });
        output::print(report.lines.join("\n") + "\n")?;
        Ok(if report.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

#[derive(Default)]
struct Report {
    lines: Vec<String>,
    warnings: usize,
    failures: usize,
}

impl Report {
    fn ok(&mut self, subject: &str, finding: impl Display) {
        self.add("ok", subject, finding);
    }

    fn warn(&mut self, subject: &str, finding: impl Display, fix: &str) {
        self.warnings += 1;
        self.add("warn", subject, finding);
        self.add("", "fix", fix);
    }

    fn fail(&mut self, subject: &str, finding: impl Display, fix: &str) {
        self.failures += 1;
        self.add("FAIL", subject, finding);
        self.add("", "fix", fix);
    }

    /// The value, or a failure on the report.
    fn require<T>(&mut self, subject: &str, outcome: Result<T, impl Display>, fix: &str) -> Option<T> {
        outcome.map_err(|error| self.fail(subject, format_args!("{error:#}"), fix)).ok()
    }

    fn clock(&mut self, subject: &str, theirs: OffsetDateTime) {
        let skew = (theirs - OffsetDateTime::now_utc()).abs();
        if skew > MAX_CLOCK_SKEW {
            self.warn(
                subject,
                format_args!("its clock is {} s from this machine's", skew.whole_seconds()),
                "run NTP on both",
            );
        } else {
            self.ok(subject, "its clock agrees with this machine's");
        }
    }

    fn add(&mut self, verdict: &str, subject: &str, finding: impl Display) {
        self.lines.push(format!("{verdict:<5} {subject}: {}", printable(&finding.to_string(), 1000)));
    }
}
