//! The ways in which Consul and the record can differ, and the tally of them.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::{
    model::{AllocationId, ClusterName, TaskName, Token, TokenDraft},
    server::error::Error,
};

const MAX_SAMPLES: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    /// In Consul with no row, as after a restore of Postgres. It may be in use, so it is only reported.
    Orphan,
    /// Handed out, and not in Consul. It is marked, so that its holder asks for a new one.
    Missing,
    /// Revoked, and in Consul, by a late create or a restore of Consul. It is deleted again.
    Resurrected,
    /// It was missing, and is back.
    Recovered,
    /// Made by a login that was given up before its token showed. It is deleted.
    AbandonedLogin,
}

#[derive(Debug)]
pub struct Sample {
    pub finding: Finding,
    pub cluster: ClusterName,
    pub accessor: Uuid,
    pub allocation: AllocationId,
    pub task: TaskName,
}

impl Sample {
    pub(super) fn of_row(finding: Finding, row: &Token, accessor: Uuid) -> Self {
        Self {
            finding,
            cluster: row.cluster.clone(),
            accessor,
            allocation: row.allocation.clone(),
            task: row.task.clone(),
        }
    }

    pub(super) fn of_orphan(TokenDraft { id, cluster, allocation, task, .. }: TokenDraft) -> Self {
        Self { finding: Finding::Orphan, cluster, accessor: id, allocation, task }
    }
}

#[derive(Debug, Default)]
pub struct Reconciled {
    /// How many of this deployment's tokens Consul listed.
    pub checked: usize,
    pub counts: BTreeMap<Finding, usize>,
    pub samples: Vec<Sample>,
    pub orphans_deleted: u64,
    pub failed_clusters: BTreeMap<ClusterName, Error>,
    /// No more are kept than an administrator has allowed to be deleted.
    pub(super) orphans: Vec<TokenDraft>,
}

impl Reconciled {
    pub fn count(&self, finding: Finding) -> usize {
        self.counts.get(&finding).copied().unwrap_or(0)
    }

    pub(super) fn note(&mut self, sample: Sample) {
        let count = self.counts.entry(sample.finding).or_default();
        *count += 1;
        if *count <= MAX_SAMPLES {
            self.samples.push(sample);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.checked += other.checked;
        other.counts.into_iter().for_each(|(finding, count)| *self.counts.entry(finding).or_default() += count);
        self.samples.extend(other.samples);
        self.orphans.extend(other.orphans);
    }
}
