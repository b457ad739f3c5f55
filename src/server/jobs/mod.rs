//! Background work. Each job is one bounded, idempotent pass, and the next pass is its retry.

mod expire;
mod purge;
mod reload;
mod revoke;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use time::OffsetDateTime;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    files::Watched,
    server::broker::{Broker, Cluster, Health, PassReport, Result},
};

const EVERY_SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Pass {
    /// Rows or files that it changed.
    done: usize,
    /// It stopped at its bound, so the next pass starts at once.
    more: bool,
}

/// One kind of background work.
trait Job: Send + 'static {
    fn pass(&mut self) -> impl Future<Output = Result<Pass>> + Send;

    /// Resolves when there is work before the next poll.
    fn woken(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// The running loops.
pub struct Jobs {
    broker: Arc<Broker>,
    stop: CancellationToken,
    running: TaskTracker,
}

impl Jobs {
    pub fn start(broker: &Arc<Broker>, tls: Option<Arc<Watched<rustls::ServerConfig>>>) -> Self {
        let jobs = Self { broker: broker.clone(), stop: CancellationToken::new(), running: TaskTracker::new() };
        jobs.drive("heartbeat", None, Heartbeat(broker.clone()));
        jobs.drive("expire", None, expire::Expire(broker.clone()));
        jobs.drive("purge", None, purge::Purge(broker.clone()));
        jobs.drive("reload", None, reload::Reload { broker: broker.clone(), tls });
        // Each cluster has loops of its own, so that one being down or slow delays no other.
        for cluster in broker.clusters.values() {
            jobs.drive("probe", Some(cluster), Probe(cluster.clone()));
            jobs.drive("revoke", Some(cluster), revoke::Revoke::start(broker, cluster, &jobs.stop, &jobs.running));
            jobs.drive("reconcile", Some(cluster), Reconcile(broker.clone(), cluster.clone()));
        }
        jobs
    }

    /// Lets the passes in progress end, for at most `patience`. What they leave, another replica picks up.
    pub async fn stop(self, patience: Duration) {
        self.stop.cancel();
        self.running.close();
        if tokio::time::timeout(patience, self.running.wait()).await.is_err() {
            tracing::warn!("stopping with background work in progress; its claims will lapse");
        }
    }

    fn drive(&self, name: &'static str, cluster: Option<&Cluster>, mut job: impl Job) {
        let (broker, stop, cluster) =
            (self.broker.clone(), self.stop.clone(), cluster.map(|cluster| cluster.name.clone()));
        let label = cluster.as_ref().map_or(String::new(), ToString::to_string);
        let last_success = broker.metrics.loop_last_success_timestamp_seconds.with_label_values(&[name, &label]);
        let failures = broker.metrics.loop_failures_total.with_label_values(&[name, &label]);
        last_success.set(OffsetDateTime::now_utc().unix_timestamp());

        self.running.spawn(async move {
            while !stop.is_cancelled() {
                let started = Instant::now();
                let pass = job.pass().await;
                let at = OffsetDateTime::now_utc();
                let outcome = pass.as_ref().map(|pass| pass.done).map_err(|error| error.cause());
                let report = PassReport {
                    name,
                    cluster: cluster.clone(),
                    at,
                    took: started.elapsed(),
                    outcome: outcome.clone(),
                };
                // An outage is logged when it begins, changes and ends, and not every second.
                match (outcome, broker.report_pass(report).and_then(|before| before.outcome.err())) {
                    (Err(cause), before) if before.as_ref() != Some(&cause) => {
                        tracing::warn!(job = name, cluster = label, cause, "failing")
                    }
                    (Ok(_), Some(_)) => tracing::info!(job = name, cluster = label, "working again"),
                    _ => {}
                }
                match pass {
                    Ok(_) => last_success.set(at.unix_timestamp()),
                    Err(_) => failures.inc(),
                }
                if !pass.as_ref().is_ok_and(|pass| pass.more) {
                    tokio::select! {
                        () = tokio::time::sleep_until((started + EVERY_SECOND).into()) => {}
                        () = job.woken(), if pass.is_ok() => {}
                        () = stop.cancelled() => {}
                    }
                }
            }
        });
    }
}

struct Heartbeat(Arc<Broker>);

impl Job for Heartbeat {
    async fn pass(&mut self) -> Result<Pass> {
        self.0.forget_idle_callers();
        self.0.beat().await.map(|()| Pass::default())
    }
}

/// While a cluster is down, this is the only call that it gets from the background.
struct Probe(Arc<Cluster>);

impl Job for Probe {
    async fn pass(&mut self) -> Result<Pass> {
        self.0.probe().await.map(|()| Pass::default())
    }
}

struct Reconcile(Arc<Broker>, Arc<Cluster>);

impl Job for Reconcile {
    async fn pass(&mut self) -> Result<Pass> {
        let Self(broker, cluster) = self;
        if *cluster.health() != Health::Up || broker.draining.is_cancelled() {
            return Ok(Pass::default());
        }
        let found = broker.reconcile_if_due(cluster, broker.settings.reconcile_interval.0, 0).await?;
        Ok(Pass { done: found.map_or(0, |found| found.counts.values().sum()), more: false })
    }
}
