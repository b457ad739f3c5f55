//! Recording what came of one cluster's deletions.
//!
//! A token that fails by itself is tried again less and less often. One that fails with the whole cluster is tried
//! again within seconds, so that work resumes soon after the cluster does.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use tokio::{sync::mpsc, time::Instant};
use uuid::Uuid;

use super::report::{Claim, FailureStreak, Report, Sighting};
use crate::{
    consul,
    model::{Token, backoff},
    server::{
        broker::{Broker, JobOutcome},
        clusters::Cluster,
        error::{Error, Result},
        store::{BATCH_SIZE, FailedDeletion, LoginResult},
        timing,
    },
};

pub struct Settler {
    broker: Arc<Broker>,
    cluster: Arc<Cluster>,
    inbox: mpsc::Receiver<Report>,
    /// Taken from the inbox, and not settled yet.
    arrived: Vec<Report>,
    next_pass: Instant,
    last_failure: Option<(Instant, Error)>,
    streak: Arc<FailureStreak>,
}

impl Settler {
    pub(super) fn new(
        broker: Arc<Broker>,
        cluster: Arc<Cluster>,
        inbox: mpsc::Receiver<Report>,
        streak: Arc<FailureStreak>,
    ) -> Self {
        Self { broker, cluster, inbox, arrived: Vec::new(), next_pass: Instant::now(), last_failure: None, streak }
    }

    /// Resolves when there are reports, and they have had time to gather.
    pub async fn work_arrived(&mut self) {
        tokio::time::sleep_until(self.next_pass).await;
        self.inbox.recv_many(&mut self.arrived, BATCH_SIZE).await;
    }

    /// Whether the deleter and all of its tasks have ended, and all that they reported has been settled.
    pub fn is_finished(&self) -> bool {
        self.inbox.is_closed() && self.inbox.is_empty() && self.arrived.is_empty()
    }

    /// If this fails, the claims lapse and the deletions are made again.
    pub async fn settle_arrived(&mut self) -> Result<JobOutcome> {
        while self.arrived.len() < BATCH_SIZE
            && let Ok(report) = self.inbox.try_recv()
        {
            self.arrived.push(report);
        }
        let done = self.arrived.len();
        if done == 0 {
            // Having nothing to do does not show that a failure is over. Its tokens come back when their claim lapses.
            let is_recent = |(at, _): &(Instant, Error)| at.elapsed() < 2 * timing::CLAIM_DURATION;
            return self
                .last_failure
                .clone()
                .filter(is_recent)
                .map_or(Ok(JobOutcome::default()), |(_, error)| Err(error));
        }
        self.next_pass = Instant::now() + timing::SETTLE_INTERVAL;
        let mut by_claim = BTreeMap::<Uuid, (Arc<Claim>, Vec<(Token, Sighting)>)>::new();
        for Report { claim, token, sighting } in self.arrived.drain(..) {
            by_claim.entry(claim.id).or_insert_with(|| (claim, Vec::new())).1.push((token, sighting));
        }
        let settling: Vec<_> = by_claim.into_values().map(|(claim, sightings)| self.settle(claim, sightings)).collect();
        let settled = join_all(settling).await.into_iter().collect::<Result<()>>();
        self.last_failure = settled.clone().err().map(|error| (Instant::now(), error));
        settled.map(|()| JobOutcome { done, more: false })
    }

    async fn settle(&self, claim: Arc<Claim>, sightings: Vec<(Token, Sighting)>) -> Result<()> {
        let (mut gone, mut misses, mut logins, mut failed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (token, sighting) in sightings {
            match sighting {
                Sighting::Missed(miss) => {
                    gone.push(token);
                    misses.push(miss);
                }
                Sighting::LoginFound(login) => logins.push(login),
                Sighting::Failed(error) => failed.push((token, error)),
            }
        }
        if let Err(error) = claim.consul.confirm(&misses).await {
            // Whatever the answer was, it is about the cluster or the broker's own token, and not about these tokens.
            let error = consul::Error::NotReady(self.cluster.error(error).to_string());
            failed.extend(gone.drain(..).map(|token| (token, error.clone())));
        }
        self.record_failures(&claim, failed).await?;
        self.record_gone(&claim, &gone).await?;
        self.record_logins(&logins).await
    }

    async fn record_failures(&self, claim: &Claim, failed: Vec<(Token, consul::Error)>) -> Result<()> {
        let Some((first, error)) = failed.first() else { return Ok(()) };
        let cluster = self.cluster.name.as_str();
        tracing::warn!(cluster, tokens = failed.len(), first = %first.id, %error, "deletions failed and will be tried again");
        self.broker.metrics.revocation_failures_total.with_label_values(&[cluster]).inc_by(failed.len() as u64);
        // A global token also fails while only its primary datacenter is out, so it says nothing of this cluster.
        self.streak
            .note_failures(failed.iter().filter(|(token, error)| is_the_clusters(error) && !token.global).count());

        let postponed = |(token, error): (Token, consul::Error)| {
            let longest = if is_the_clusters(&error) {
                timing::MAX_DELETION_RETRY_FOR_CLUSTER
            } else {
                timing::MAX_DELETION_RETRY
            };
            let retry_in = backoff(token.failures, timing::FIRST_DELETION_RETRY, longest);
            FailedDeletion { id: token.id, retry_in, error: error.to_string() }
        };
        let failures: Vec<_> = failed.into_iter().map(postponed).collect();
        Ok(self.broker.store.queue.postpone(&failures, claim.id).await?)
    }

    async fn record_gone(&self, claim: &Claim, gone: &[Token]) -> Result<()> {
        if gone.is_empty() {
            return Ok(());
        }
        if self.streak.note_success() {
            self.cluster.deletions_due.notify_one();
        }
        let ids: Vec<_> = gone.iter().map(|token| token.id).collect();
        for handed_out in self.broker.store.queue.finish(&ids, claim.id).await? {
            let labels = [self.cluster.name.as_str(), if handed_out { "true" } else { "false" }];
            self.broker.metrics.revocations_total.with_label_values(&labels).inc();
        }
        Ok(())
    }

    /// With their accessors on record, the next pass can delete them.
    async fn record_logins(&self, logins: &[LoginResult]) -> Result<()> {
        let ids: Vec<_> = logins.iter().map(|login| login.id).collect();
        if self.broker.store.queue.add_again(&ids, logins).await? > 0 {
            self.cluster.deletions_due.notify_one();
        }
        Ok(())
    }
}

fn is_the_clusters(error: &consul::Error) -> bool {
    use consul::Error::{AclDisabled, NotFound, NotReady, Unreachable};
    matches!(error, Unreachable(_) | NotReady(_) | NotFound | AclDisabled)
}
