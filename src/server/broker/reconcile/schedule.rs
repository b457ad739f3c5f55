//! When a run is made, and by which replica: the one that gets the cluster's lock in Postgres.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Finding, Reconciled, run::ReconcileRun};
use crate::server::{
    auth::policy::MayAdminister,
    broker::{Broker, JobOutcome},
    clusters::Cluster,
    error::{Error, Result},
    store::BATCH_SIZE,
    timing,
};

impl Broker {
    /// The background job. Most of its passes only see that no run is due.
    pub async fn reconcile_if_due(&self, cluster: &Cluster) -> Result<JobOutcome> {
        if !cluster.is_up() || self.draining.is_cancelled() {
            return Ok(JobOutcome::default());
        }
        let found = self.try_reconcile(cluster, self.settings.reconcile_interval.0, 0).await?;
        Ok(JobOutcome { done: found.map_or(0, |found| found.counts.values().sum()), more: false })
    }

    /// A run over every cluster, after any that is in progress. The orphans are deleted if there are at most
    /// `max_orphans` in all, and otherwise none is.
    pub async fn reconcile_now(self: &Arc<Self>, proof: MayAdminister, max_orphans: usize) -> Result<Reconciled> {
        let (broker, hung_up) = (self.clone(), CancellationToken::new());
        let _caller_is_waiting = hung_up.clone().drop_guard();
        self.detach(async move {
            let mut found = broker.reconcile_all(max_orphans, &hung_up).await?;
            if found.count(Finding::Orphan) <= max_orphans {
                found.orphans_deleted = broker.delete_orphans(&found, &proof).await?;
            }
            Ok(found)
        })
        .await
    }

    /// It fails only if every cluster does.
    async fn reconcile_all(&self, max_orphans: usize, hung_up: &CancellationToken) -> Result<Reconciled> {
        let clusters: Vec<_> = self.clusters.all().collect();
        let runs: Vec<_> =
            clusters.iter().map(|cluster| self.reconcile_when_free(cluster, max_orphans, hung_up)).collect();
        let mut all = Reconciled::default();
        for (cluster, outcome) in clusters.iter().zip(join_all(runs).await) {
            match outcome {
                Ok(found) => all.merge(found),
                Err(error) if all.failed_clusters.len() + 1 == clusters.len() => return Err(error),
                Err(error) => drop(all.failed_clusters.insert(cluster.name.clone(), error)),
            }
        }
        Ok(all)
    }

    /// A run that has begun is finished, but none begins for a caller that has hung up.
    async fn reconcile_when_free(
        &self,
        cluster: &Cluster,
        max_orphans: usize,
        hung_up: &CancellationToken,
    ) -> Result<Reconciled> {
        // Half of the time is for the run that is in progress, and half for ours.
        let give_up_at = Instant::now() + timing::SWEEP_BUDGET / 2;
        if !cluster.is_up() {
            cluster.probe().await?;
        }
        while Instant::now() < give_up_at && !hung_up.is_cancelled() {
            if let Some(found) = self.try_reconcile(cluster, Duration::ZERO, max_orphans).await? {
                return Ok(found);
            }
            self.check_not_draining()?;
            tokio::time::sleep(timing::POLL_INTERVAL).await;
        }
        Err(Error::Unavailable(format!("another pass over cluster {} is still running; try again", cluster.name)))
    }

    /// `None` if another replica has the lock, or if the last run is less than `every` old.
    async fn try_reconcile(
        &self,
        cluster: &Cluster,
        every: Duration,
        max_orphans: usize,
    ) -> Result<Option<Reconciled>> {
        let (locks, name, run_id) = (&self.store.reconciliations, &cluster.name, Uuid::new_v4());
        let consul = &cluster.management_client().await?;
        let Some(started_at) = locks.lock(name, run_id, every).await? else { return Ok(None) };
        let mut run =
            ReconcileRun { broker: self, cluster, consul, started_at, max_orphans, found: Reconciled::default() };
        let keep_lock = async {
            loop {
                tokio::time::sleep(timing::RECONCILE_LOCK_EXTENSION_INTERVAL).await;
                locks.extend(name, run_id).await?;
            }
        };
        let outcome = tokio::select! {
            outcome = run.compare() => outcome,
            failed = keep_lock => failed,
            () = self.draining.cancelled() => self.check_not_draining(),
        };
        if let Err(error) = outcome {
            locks.unlock(name, run_id).await?;
            return Err(error);
        }
        let found = run.found;
        locks.finish(name, run_id, consul.datacenter(), found.count(Finding::Orphan)).await?;
        if !found.counts.is_empty() {
            tracing::warn!(cluster = %name, findings = ?found.counts, "Consul and the record differ");
        }
        Ok(Some(found))
    }

    async fn delete_orphans(&self, found: &Reconciled, proof: &MayAdminister) -> Result<u64> {
        let mut queued = 0;
        for orphans in found.orphans.chunks(BATCH_SIZE) {
            queued += self.store.queue.add_orphans(orphans, &proof.actor()).await?;
        }
        for cluster in found.orphans.iter().map(|orphan| &orphan.cluster).collect::<BTreeSet<_>>() {
            self.store.reconciliations.clear_orphans(cluster).await?;
        }
        self.wake_deleters();
        Ok(queued)
    }
}
