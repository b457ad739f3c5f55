//! What `doctor` found: a line for each check, and a fix for each one that did not pass.

use std::fmt::Display;

use time::OffsetDateTime;

use crate::model::printable;

/// Clocks this far apart break certificates, JWTs and Consul's expiry. Leases use the database's clock alone.
const MAX_CLOCK_SKEW: time::Duration = time::Duration::seconds(5);

#[derive(Default)]
pub struct Report {
    pub lines: Vec<String>,
    pub warnings: usize,
    pub failures: usize,
}

impl Report {
    pub fn ok(&mut self, subject: &str, finding: impl Display) {
        self.add("ok", subject, finding);
    }

    pub fn warn(&mut self, subject: &str, finding: impl Display, fix: &str) {
        self.warnings += 1;
        self.add("warn", subject, finding);
        self.add("", "fix", fix);
    }

    pub fn fail(&mut self, subject: &str, finding: impl Display, fix: &str) {
        self.failures += 1;
        self.add("FAIL", subject, finding);
        self.add("", "fix", fix);
    }

    /// The value, or a failure on the report.
    pub fn require<T>(&mut self, subject: &str, outcome: Result<T, impl Display>, fix: &str) -> Option<T> {
        outcome.map_err(|error| self.fail(subject, format_args!("{error:#}"), fix)).ok()
    }

    pub fn clock(&mut self, subject: &str, theirs: OffsetDateTime) {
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
