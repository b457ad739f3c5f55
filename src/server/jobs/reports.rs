//! How the last pass of each job went, for `GET /v1/status`.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use time::OffsetDateTime;

use crate::model::ClusterName;

#[derive(Debug, Clone)]
pub struct JobReport {
    pub name: &'static str,
    /// For a job that each cluster has.
    pub cluster: Option<ClusterName>,
    pub at: OffsetDateTime,
    pub took: Duration,
    /// How many rows it changed, or why it failed.
    pub outcome: Result<usize, String>,
}

#[derive(Default)]
pub struct JobReports(Mutex<BTreeMap<(&'static str, Option<ClusterName>), JobReport>>);

impl JobReports {
    pub fn all(&self) -> Vec<JobReport> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    /// Returns the job's report before this one.
    pub(super) fn replace(&self, report: JobReport) -> Option<JobReport> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert((report.name, report.cluster.clone()), report)
    }
}
