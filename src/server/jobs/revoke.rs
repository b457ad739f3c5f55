//! Emptying one cluster's revocation queue.
//!
//! A pass claims tokens and starts their deletions, each as a task of its own. It does not wait for them, so a token
//! that hangs holds one slot and nothing else. Their outcomes go to the settler, which confirms and records whatever
//! has arrived.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::sync::{Semaphore, mpsc};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use super::{EVERY_SECOND, Job, Pass};
use crate::{
    consul,
    model::{Name, Scope, backoff},
    server::{
        broker::{Broker, Cluster, Health, Lane, Miss, Result, Session},
        store::{BATCH_SIZE, BoundLogin, Failure, Token},
    },
};

/// A pass starts no deletion after this, so that all of them end within their claim.
const MAX_PASS: Duration = Duration::from_secs(4);
/// Lets outcomes gather, so that they share one check of our own token and one commit.
const SETTLE_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(5 * 60);
/// For failures that are the cluster's and not the token's, so that work resumes soon after it recovers.
const MAX_RETRY_IN_OUTAGE: Duration = Duration::from_secs(3);
/// After this many such failures with no success between them, one token a second probes for the rest.
const OUTAGE_STREAK: u32 = 8;
/// Requests in flight.
const CROWD: usize = 16;

pub struct Revoke {
    queue: Arc<Queue>,
    slots: Arc<Semaphore>,
    outcomes: mpsc::Sender<Outcome>,
    stop: CancellationToken,
}

struct Queue {
    broker: Arc<Broker>,
    cluster: Arc<Cluster>,
    outage_streak: AtomicU32,
}

/// The tokens of one pass, and the value of our own token that they are deleted with.
struct Claim {
    id: Uuid,
    session: Session,
}

struct Outcome {
    claim: Arc<Claim>,
    row: Token,
    result: std::result::Result<Miss, consul::Error>,
}

impl Revoke {
    pub fn start(
        broker: &Arc<Broker>,
        cluster: &Arc<Cluster>,
        stop: &CancellationToken,
        running: &TaskTracker,
    ) -> Self {
        let queue =
            Arc::new(Queue { broker: broker.clone(), cluster: cluster.clone(), outage_streak: AtomicU32::new(0) });
        let (outcomes, receiver) = mpsc::channel(BATCH_SIZE);
        running.spawn(queue.clone().settle_all(receiver));
        let slots = Arc::new(Semaphore::new(broker.settings.revoke_parallelism as usize));
        Self { queue, slots, outcomes, stop: stop.clone() }
    }

    /// Half as many deletions run while a crowd waits for tokens. Where no rate limit shares Consul out, this does.
    fn slots_for_one(&self) -> u32 {
        let broker = &self.queue.broker;
        if broker.detached.len() >= CROWD { broker.settings.revoke_parallelism.min(2) } else { 1 }
    }

    /// Starts as many of `rows` as time and the cluster allow, and returns the rest.
    async fn start_deletions(&self, claim: &Arc<Claim>, rows: Vec<(Uuid, Token)>) -> Vec<Uuid> {
        let deadline = Instant::now() + MAX_PASS;
        let mut rows = rows.into_iter().enumerate();
        while let Some((index, (accessor, row))) = rows.next() {
            let turn = async {
                let slot = self.slots.clone().acquire_many_owned(self.slots_for_one()).await.ok()?;
                self.queue.cluster.admit(Lane::Revoke, 1).await.ok().map(|()| slot)
            };
            let slot = tokio::time::timeout_at(deadline.into(), turn).await.ok().flatten();
            let must_stop =
                self.stop.is_cancelled() || Instant::now() > deadline || (index > 0 && self.queue.is_in_outage());
            let Some(slot) = slot.filter(|_| !must_stop) else {
                return [row.id].into_iter().chain(rows.map(|(_, (_, row))| row.id)).collect();
            };
            let (claim, outcomes) = (claim.clone(), self.outcomes.clone());
            tokio::spawn(async move {
                let result = claim.session.delete(&row, accessor).await;
                // If the settler is gone, the claim lapses.
                outcomes.send(Outcome { claim, row, result }).await.ok();
                drop(slot);
            });
        }
        Vec::new()
    }

    /// A login whose reply was lost has no accessor on record. Its token, if there is one, is found by its mark and
    /// queued again with the accessor. It is never adopted.
    async fn look_for_logins(&self, claim: &Arc<Claim>, rows: Vec<Token>) {
        let mut by_method = BTreeMap::<(Scope, Option<Name>), Vec<Token>>::new();
        for row in rows {
            by_method.entry((row.scope.clone(), row.auth_method.clone())).or_default().push(row);
        }
        for ((scope, method), rows) in by_method {
            let Ok(Ok(slot)) = tokio::time::timeout(MAX_PASS, self.slots.clone().acquire_owned()).await else { return };
            let (queue, claim, outcomes) = (self.queue.clone(), claim.clone(), self.outcomes.clone());
            tokio::spawn(async move {
                let listed = claim.session.list(queue.broker.deployment, &scope, method.as_ref()).await;
                let by_attempt = listed.map(|listed| {
                    listed.into_iter().filter_map(|token| Some((token.attempt?, token))).collect::<BTreeMap<_, _>>()
                });
                let mut found = Vec::new();
                for row in rows {
                    match by_attempt.as_ref().map(|tokens| tokens.get(&row.id)) {
                        Ok(Some(token)) => found.push(BoundLogin {
                            attempt: row.id,
                            accessor: token.accessor,
                            service: row.service,
                            global: token.global,
                            expires_at: None,
                        }),
                        absent_or_failed => {
                            let result = absent_or_failed.map(|_| Miss::default()).map_err(Clone::clone);
                            outcomes.send(Outcome { claim: claim.clone(), row, result }).await.ok();
                        }
                    }
                }
                let ids: Vec<_> = found.iter().map(|login| login.attempt).collect();
                match queue.broker.store.queue_again(&ids, &found).await {
                    Ok(_) => queue.cluster.revocations_due.notify_one(),
                    Err(cause) => {
                        tracing::warn!(%cause, "could not record the tokens of lost logins; they will be looked for again")
                    }
                }
                drop(slot);
            });
        }
    }
}

impl Job for Revoke {
    async fn pass(&mut self) -> Result<Pass> {
        let Queue { broker, cluster, .. } = &*self.queue;
        if *cluster.health() != Health::Up {
            return Ok(Pass::default());
        }
        let in_outage = self.queue.is_in_outage();
        let limit = cluster.writes_per_second().unwrap_or(BATCH_SIZE).min(BATCH_SIZE);
        let claim = Arc::new(Claim { id: Uuid::new_v4(), session: cluster.session().await? });
        let (name, datacenter) = (&cluster.name, claim.session.datacenter());
        let rows = if in_outage {
            broker.store.queue_claim_probe(name, datacenter, claim.id).await?
        } else {
            broker.store.queue_claim(name, datacenter, claim.id, limit).await?
        };
        let claimed = rows.len();

        let (mut known, mut lost_logins) = (Vec::new(), Vec::new());
        for row in rows {
            match row.accessor() {
                Some(accessor) => known.push((accessor, row)),
                None => lost_logins.push(row),
            }
        }
        self.look_for_logins(&claim, lost_logins).await;
        let untried = self.start_deletions(&claim, known).await;
        if !untried.is_empty() {
            broker.store.queue_unclaim(&untried, claim.id).await?;
        }
        if in_outage && claimed > 0 {
            tokio::time::sleep(EVERY_SECOND / 2).await;
        }
        Ok(Pass { done: claimed - untried.len(), more: claimed == limit && !self.queue.is_in_outage() })
    }

    async fn woken(&self) {
        self.queue.cluster.revocations_due.notified().await;
    }
}

impl Queue {
    fn is_in_outage(&self) -> bool {
        self.outage_streak.load(Ordering::Relaxed) >= OUTAGE_STREAK
    }

    async fn settle_all(self: Arc<Self>, mut outcomes: mpsc::Receiver<Outcome>) {
        let mut arrived = Vec::new();
        while outcomes.recv_many(&mut arrived, BATCH_SIZE).await > 0 {
            let next = Instant::now() + SETTLE_INTERVAL;
            let mut by_claim = BTreeMap::<Uuid, (Arc<Claim>, Vec<Outcome>)>::new();
            for outcome in arrived.drain(..) {
                by_claim.entry(outcome.claim.id).or_insert_with(|| (outcome.claim.clone(), Vec::new())).1.push(outcome);
            }
            let settled = by_claim.into_values().map(async |(claim, outcomes)| self.settle(&claim, outcomes).await);
            if let Some(error) =
                futures::future::join_all(settled.collect::<Vec<_>>()).await.into_iter().find_map(Result::err)
            {
                tracing::warn!(cluster = %self.cluster.name, cause = error.cause(), "could not record deletions; they will be made again");
            }
            tokio::time::sleep_until(next.into()).await;
        }
    }

    async fn settle(&self, claim: &Claim, outcomes: Vec<Outcome>) -> Result<()> {
        let (mut gone, mut misses, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        for Outcome { row, result, .. } in outcomes {
            match result {
                Ok(miss) => {
                    gone.push(row);
                    misses.push(miss);
                }
                Err(error) => failed.push((row, error)),
            }
        }
        if let Err(error) = claim.session.vouch(&misses).await {
            // Whatever the answer was, it is about the cluster or our own token.
            let error = consul::Error::NotReady(self.cluster.error(error).to_string());
            failed.extend(gone.drain(..).map(|row| (row, error.clone())));
        }

        let (store, metrics, cluster) = (&self.broker.store, &self.broker.metrics, self.cluster.name.as_str());
        if let Some((row, error)) = failed.first() {
            tracing::warn!(cluster, tokens = failed.len(), first = %row.id, %error, "deletions failed and will be tried again");
            metrics.revocation_failures_total.with_label_values(&[cluster]).inc_by(failed.len() as u64);
            // A global token also fails while only its primary datacenter is out.
            let outages = failed.iter().filter(|(row, error)| is_outage(error) && !row.global).count();
            self.outage_streak.fetch_add(outages as u32, Ordering::Relaxed);
            let failures = failed.into_iter().map(|(row, error)| Failure {
                id: row.id,
                claim: claim.id,
                retry_in: backoff(
                    row.failures,
                    FIRST_RETRY,
                    if is_outage(&error) { MAX_RETRY_IN_OUTAGE } else { MAX_RETRY },
                ),
                error: error.to_string(),
            });
            store.queue_postpone(&failures.collect::<Vec<_>>()).await?;
        }
        if !gone.is_empty() {
            if self.outage_streak.swap(0, Ordering::Relaxed) >= OUTAGE_STREAK {
                self.cluster.revocations_due.notify_one();
            }
            for handed_out in store.queue_finish(&gone.iter().map(|row| row.id).collect::<Vec<_>>(), claim.id).await? {
                metrics
                    .revocations_total
                    .with_label_values(&[cluster, if handed_out { "true" } else { "false" }])
                    .inc();
            }
        }
        Ok(())
    }
}

fn is_outage(error: &consul::Error) -> bool {
    use consul::Error::{AclDisabled, NotFound, NotReady, Unreachable};
    matches!(error, Unreachable(_) | NotReady(_) | NotFound | AclDisabled)
}
