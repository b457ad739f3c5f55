//! Taking one cluster's tokens from the queue, and starting their deletions.
//!
//! While the cluster is failing, each pass tries only one token, to learn when it is back.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    Settler,
    report::{Claim, FailureStreak, Report, Sighting},
};
use crate::{
    consul,
    model::{AuthMethodName, Scope, Token},
    server::{
        broker::{Broker, JobOutcome},
        clusters::{Class, Cluster, Listed, LoginSearch, Miss},
        error::Result,
        store::{BATCH_SIZE, LoginResult},
        timing,
    },
};

/// With this many detached requests in flight, such as PUTs and releases, half as many deletions run.
const BUSY_REQUESTS: usize = 16;
/// And no more than this many.
const MOST_WHILE_BUSY: u32 = 32;

pub struct Deleter {
    broker: Arc<Broker>,
    cluster: Arc<Cluster>,
    /// One for each deletion that may run at a time.
    slots: Arc<Semaphore>,
    reports: mpsc::Sender<Report>,
    streak: Arc<FailureStreak>,
    stop: CancellationToken,
}

impl Deleter {
    /// Once `stop` is cancelled, it starts no more deletions.
    pub fn with_settler(broker: &Arc<Broker>, cluster: &Arc<Cluster>, stop: CancellationToken) -> (Self, Settler) {
        let (reports, inbox) = mpsc::channel(BATCH_SIZE);
        let streak = Arc::<FailureStreak>::default();
        let settler = Settler::new(broker.clone(), cluster.clone(), inbox, streak.clone());
        let slots = Arc::new(Semaphore::new(broker.settings.revoke_parallelism as usize));
        (Self { broker: broker.clone(), cluster: cluster.clone(), slots, reports, streak, stop }, settler)
    }

    /// Resolves when this replica has queued something.
    pub async fn work_arrived(&self) {
        self.cluster.deletions_due.notified().await;
    }

    pub async fn delete_due(&self) -> Result<JobOutcome> {
        let (queue, cluster) = (&self.broker.store.queue, &self.cluster);
        if !cluster.is_up() {
            return Ok(JobOutcome::default());
        }
        let is_failing = self.streak.is_failing();
        // One second's worth, so that the other replicas find something to do.
        let limit = cluster.limits.writes_per_second().unwrap_or(BATCH_SIZE).min(BATCH_SIZE);
        let claim = Arc::new(Claim { id: Uuid::new_v4(), consul: cluster.management_client().await? });
        let tokens = if is_failing {
            queue.claim_easiest(&cluster.name, claim.consul.datacenter(), claim.id).await?
        } else {
            queue.claim(&cluster.name, claim.consul.datacenter(), claim.id, limit).await?
        };
        let claimed = tokens.len();

        let (mut known, mut lost_logins) = (Vec::new(), Vec::new());
        for token in tokens {
            match token.accessor() {
                Some(accessor) => known.push((accessor, token)),
                None => lost_logins.push(token),
            }
        }
        let deadline = Instant::now() + timing::DELETION_START_WINDOW;
        self.look_for_logins(&claim, lost_logins, deadline).await;
        cluster.has_deletion_backlog.store(claimed == BATCH_SIZE, Ordering::Relaxed);
        let untried = self.start_deletions(&claim, known, deadline).await;
        cluster.has_deletion_backlog.store(false, Ordering::Relaxed);
        if !untried.is_empty() {
            queue.unclaim(&untried, claim.id).await?;
        }
        // Each release wakes this job, and must not become one more call to a cluster that is failing.
        if is_failing && claimed > 0 {
            tokio::time::sleep(timing::JOB_INTERVAL / 2).await;
        }
        Ok(JobOutcome { done: claimed - untried.len(), more: claimed == limit && !self.streak.is_failing() })
    }

    /// Starts as many as time and the cluster allow, and returns the IDs of the rest.
    async fn start_deletions(&self, claim: &Arc<Claim>, tokens: Vec<(Uuid, Token)>, deadline: Instant) -> Vec<Uuid> {
        let (mut tokens, mut started_any) = (tokens.into_iter(), false);
        while let Some((accessor, token)) = tokens.next() {
            let slot = timeout_at(deadline, self.acquire_slot_and_permit()).await.ok().flatten();
            let must_stop =
                self.stop.is_cancelled() || Instant::now() > deadline || (started_any && self.streak.is_failing());
            let Some(slot) = slot.filter(|_| !must_stop) else {
                return [token.id].into_iter().chain(tokens.map(|(_, token)| token.id)).collect();
            };
            started_any = true;
            let (claim, reports) = (claim.clone(), self.reports.clone());
            tokio::spawn(async move {
                let deleted = claim.consul.delete(token.address_of(accessor)).await;
                let sighting = deleted.map_or_else(Sighting::Failed, Sighting::Missed);
                // If the settler is gone, the claim lapses.
                reports.send(Report { claim, token, sighting }).await.ok();
                drop(slot);
            });
        }
        Vec::new()
    }

    async fn acquire_slot_and_permit(&self) -> Option<OwnedSemaphorePermit> {
        // While the replica is busy, a deletion takes several slots. That leaves Consul room for issuing even where
        // there is no rate limit.
        let is_busy = self.broker.detached.len() >= BUSY_REQUESTS;
        let all = self.broker.settings.revoke_parallelism;
        let slots = if is_busy { all.div_ceil(MOST_WHILE_BUSY).max(2).min(all) } else { 1 };
        let slot = self.slots.clone().acquire_many_owned(slots).await.ok()?;
        self.cluster.limits.acquire(Class::Revoke, 1).await.ok().map(|()| slot)
    }

    /// A login whose reply was lost has no accessor on record. Its token, if there is one, is found in Consul's list by
    /// the row's ID in its description. It is never handed out, as nobody can say who else has seen it.
    async fn look_for_logins(&self, claim: &Arc<Claim>, logins: Vec<Token>, deadline: Instant) {
        let mut by_method = BTreeMap::<(Scope, Option<AuthMethodName>), Vec<Token>>::new();
        for login in logins {
            by_method.entry((login.scope.clone(), login.origin.auth_method().cloned())).or_default().push(login);
        }
        for ((scope, method), logins) in by_method {
            let Ok(Ok(slot)) = timeout_at(deadline, self.slots.clone().acquire_owned()).await else {
                return;
            };
            let (deployment, claim, reports) = (self.broker.deployment, claim.clone(), self.reports.clone());
            tokio::spawn(async move {
                let search = claim.consul.search_logins(deployment, &scope, method.as_ref()).await;
                let by_id = search.map(|LoginSearch { listed, gap }| {
                    let by_id = listed.into_iter().filter_map(|token| Some((token.login_id?, token)));
                    (by_id.collect::<BTreeMap<_, _>>(), gap)
                });
                for token in logins {
                    let sighting = match &by_id {
                        Ok((by_id, gap)) => sighting_of(&token, by_id.get(&token.id), gap.as_ref()),
                        Err(error) => Sighting::Failed(error.clone()),
                    };
                    reports.send(Report { claim: claim.clone(), token, sighting }).await.ok();
                }
                drop(slot);
            });
        }
    }
}

fn sighting_of(login: &Token, listed: Option<&Listed>, gap: Option<&consul::Error>) -> Sighting {
    let Some(&Listed { accessor, ref scope, global, .. }) = listed else {
        return gap.cloned().map_or(Sighting::Missed(Miss::default()), Sighting::Failed);
    };
    Sighting::LoginFound(LoginResult {
        id: login.id,
        accessor,
        service: login.service.clone(),
        scope: Scope::clone(scope),
        global,
        expires_at: None,
    })
}
