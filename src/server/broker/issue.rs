//! A PUT: authorize, put the tokens on record, and only then let [`super::mint`] make them.
//!
//! The work goes in rounds. Each reads the allocation, decides, and commits only if nothing has moved since; a round
//! that loses a race is simply run again. So any number of repeats, on any replicas, agree on one set of tokens.
//! The first round, [`Round::guess`], skips the read.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use time::OffsetDateTime;
use uuid::Uuid;

use super::{
    Broker, Cluster, Error, Lane, REQUEST_BUDGET, Result,
    access::{Authority, GrantSource},
    mint::Slot,
};
use crate::{
    model::{
        AllocationState, Digest, Key, Keyring, Lease, Name, Salt, Secret, Task, TokenState, backoff, random_bytes,
    },
    server::store::{Allocation, Grant, Recorded, Token},
};

/// How long a repeat leaves another request's login attempt alone before it takes that request for dead.
const LOGIN_PATIENCE: Duration = Duration::from_secs(5);

/// A request for an allocation's tokens. Task names are unique, and there is at least one task.
#[derive(Debug)]
pub struct Order {
    pub id: Name,
    pub node: Option<Name>,
    pub lease: Option<Lease>,
    pub tasks: Vec<Task>,
    pub credential: Option<Secret>,
    pub lease_key: Option<Secret>,
    /// Set for Consul's own login route, with the node that the caller claims to be on.
    pub login_route: Option<Option<Name>>,
}

impl Order {
    /// Stands for all of its JWTs, whatever the order of the tasks.
    pub(super) fn jwt_digest(&self) -> Option<Digest> {
        let jwts: BTreeMap<_, _> = self
            .tasks
            .iter()
            .filter_map(|task| Some((task.name.as_str(), task.login.as_ref()?.jwt.expose())))
            .collect();
        (!jwts.is_empty()).then(|| Digest::of(jwts.into_iter().flat_map(<[&str; 2]>::from)))
    }
}

#[derive(Debug)]
pub struct Issued {
    /// With its tokens in the order asked.
    pub allocation: Allocation,
    /// One for each token.
    pub secrets: Vec<Secret>,
    /// `None` if the caller brought its own, or the key that it came from is gone.
    pub lease_key: Option<Secret>,
    /// Whether this call activated it.
    pub first: bool,
    /// For Consul's own login route, Consul's answer.
    pub login_answer: Option<Secret>,
}

/// One attempt at an order.
pub(super) struct Round<'a> {
    pub broker: &'a Broker,
    pub order: &'a Order,
    pub authority: Authority,
    pub keys: Arc<Keyring>,
    pub deadline: Instant,
}

impl Broker {
    /// All of the order's tokens, or none.
    pub async fn issue(self: &Arc<Self>, order: Order) -> Result<Issued> {
        for task in &order.tasks {
            let cluster = self.cluster(task.cluster.as_str())?;
            if let Some(login) = task.login.as_ref().filter(|login| !cluster.auth_methods.contains(&login.auth_method))
            {
                return Err(Error::Denied(format!(
                    "auth method {} is not among the auth_methods of cluster {}",
                    login.auth_method, cluster.name
                )));
            }
        }
        self.check_not_draining()?;
        let broker = self.clone();
        self.detach(async move {
            let issued = broker.run_rounds(&order).await;
            // A PUT counts as a renewal, and a holder that relies on that must not lose its lease to a Consul outage.
            if let (Err(Error::Unavailable(_)), Some(lease_key)) = (&issued, &order.lease_key) {
                Box::pin(broker.renew_if_active(&order.id, lease_key)).await.ok();
            }
            issued
        })
        .await
    }

    async fn run_rounds(&self, order: &Order) -> Result<Issued> {
        let deadline = Instant::now() + REQUEST_BUDGET;
        let authority = self.authorize_order(order, GrantSource::Memory).await?;
        let round = Round { broker: self, order, authority, keys: self.keys.get(), deadline };
        if let Some(owner) = round.owner() {
            self.admit_caller(&owner)?;
        }
        if let Some(issued) = round.guess().await? {
            return Ok(issued);
        }
        Box::pin(self.run_careful_rounds(round)).await
    }

    async fn run_careful_rounds(&self, mut round: Round<'_>) -> Result<Issued> {
        let (order, mut lost) = (round.order, 0);
        while Instant::now() < round.deadline {
            if lost > 0 || round.authority.grants_revision.is_some() {
                round.authority = self.authorize_order(order, GrantSource::Database).await?;
            }
            let issued = match self.store.allocation_get(&order.id).await? {
                None => round.begin().await?,
                Some(allocation) => round.resume(allocation).await?,
            };
            if let Some(issued) = issued {
                return Ok(issued);
            }
            tokio::time::sleep(backoff(lost, Duration::from_millis(2), Duration::from_millis(250))).await;
            lost += 1;
        }
        Err(Error::Unavailable("the tokens were not ready in time; try again".into()))
    }

    pub(super) fn admit_caller(&self, owner: &String) -> Result<()> {
        match &self.callers {
            Some(callers) if callers.check_key(owner).is_err() => Err(Error::RateLimited(format!(
                "{owner} sends more than {} PUTs a second (caller_rate_limit); slow down",
                self.settings.caller_rate_limit
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn over_quota(&self, owner: &str) -> Error {
        Error::QuotaExceeded(format!(
            "{owner} would hold more than {} live tokens (caller_quota); release some",
            self.settings.caller_quota
        ))
    }
}

impl Round<'_> {
    /// `None` where only a login can tell.
    fn owner(&self) -> Option<String> {
        let node = self.order.node.as_ref().map(|node| format!("node:{node}"));
        node.or_else(|| self.authority.caller.as_ref().map(ToString::to_string))
    }

    fn tasks(&self) -> impl Iterator<Item = (&Task, Option<&Grant>)> {
        self.order.tasks.iter().zip(self.authority.grants.iter().map(Option::as_ref))
    }

    /// Most orders are for a new ID, under grants that have not changed. This round takes both for granted and reads
    /// nothing, since the insert checks them. It never waits at a rate limit, which a repeat need not pass, and leaves
    /// out the orders whose turn there is too dear to waste, or that may be refused for a grant's terms.
    async fn guess(&self) -> Result<Option<Issued>> {
        let is_plain = |(task, grant): (&Task, Option<&Grant>)| {
            task.login.is_none() && grant.is_none_or(|grant| !grant.terms.global)
        };
        let is_admitted = |cluster: &Arc<Cluster>| {
            let creates = self.order.tasks.iter().filter(|task| task.cluster == cluster.name).count();
            creates == 0 || cluster.admit_at_once(creates)
        };
        if !self.tasks().all(is_plain) || !self.broker.clusters.values().all(is_admitted) {
            return Ok(None);
        }
        self.record(self.new_slots().await?).await
    }

    /// The ID is free. `None` here and below means that the round lost a race.
    async fn begin(&self) -> Result<Option<Issued>> {
        let slots = self.new_slots().await?;
        self.admit(&slots).await?;
        self.record(slots).await
    }

    fn node(&self) -> Option<&Name> {
        self.order.node.as_ref().or_else(|| self.order.login_route.as_ref()?.as_ref())
    }

    async fn new_slots(&self) -> Result<Vec<Slot<'_>>> {
        let mut slots = Vec::with_capacity(self.order.tasks.len());
        for (task, grant) in self.tasks() {
            slots.push(self.new_slot(task, grant, self.node(), OffsetDateTime::UNIX_EPOCH).await?);
        }
        Ok(slots)
    }

    async fn record(&self, mut slots: Vec<Slot<'_>>) -> Result<Option<Issued>> {
        let order = self.order;
        let (key, salt) = (self.keys.current(), Salt::random());
        let mut allocation = Allocation {
            id: order.id.clone(),
            state: AllocationState::Pending,
            end_reason: None,
            revision: Uuid::new_v4(),
            tasks: order.tasks.iter().map(Task::shape).collect(),
            tokens: slots.iter().map(|slot| slot.row.clone()).collect(),
            node: self.node().cloned(),
            owner: self.owner().unwrap_or_else(|| "login".into()),
            creator: self.authority.caller.clone(),
            lease_key_digest: order.lease_key.as_ref().map_or_else(|| key.lease_key(salt).digest(), Secret::digest),
            lease_key_derivation: order.lease_key.is_none().then_some((key.id(), salt)),
            jwt_digest: order.jwt_digest().filter(|_| order.login_route.is_none()),
            lease: order.lease,
            // The database sets the times.
            expires_at: None,
            created_at: OffsetDateTime::UNIX_EPOCH,
            ended_at: None,
            read_at: OffsetDateTime::UNIX_EPOCH,
        };
        match self.broker.store.allocation_record(allocation.clone(), self.authority.grants_revision).await? {
            Recorded::At(now) => {
                allocation.created_at = now;
                slots.iter_mut().for_each(|slot| slot.row.created_at = now);
                self.mint(allocation, slots).await
            }
            Recorded::Outdated => Ok(None),
            // Remembered grants do not show that the caller may ask at all.
            Recorded::OverQuota if self.authority.grants_revision.is_some() => Ok(None),
            Recorded::OverQuota => Err(self.broker.over_quota(&allocation.owner)),
        }
    }

    /// The ID is taken, perhaps by an earlier try of this very request.
    async fn resume(&self, before: Allocation) -> Result<Option<Issued>> {
        let order = self.order;
        self.broker.authorize_repeat(order, &self.authority, &before)?;
        if let Some(reason) = before.end_reason {
            return Err(Error::Ended(reason));
        }
        let same_tasks = before.tasks.len() == order.tasks.len()
            && order.tasks.iter().all(|task| before.tasks.contains(&task.shape()));
        if !same_tasks || before.node != order.node {
            return Err(Error::Conflict(format!(
                "allocation {} has another node or other tasks; use a new ID",
                order.id
            )));
        }
        let is_logging_in = |token: &Token| {
            token.state == TokenState::Pending
                && token.auth_method.is_some()
                && before.read_at - token.created_at < LOGIN_PATIENCE
        };
        if before.tokens.iter().any(is_logging_in) {
            return Ok(None);
        }
        if self.owner().is_none() && before.state == AllocationState::Active {
            self.broker.admit_caller(&before.owner)?;
        }

        let slots: Vec<_> = self.tasks().map(|(task, grant)| self.resumed_slot(&before, task, grant)).collect();
        let slots = try_join_all(slots).await?;
        self.admit(&slots).await?;

        let mut after = before.clone();
        if slots.iter().any(|slot| before.token_for(&slot.task.name).is_none_or(|old| old.id != slot.row.id)) {
            after.revision = Uuid::new_v4();
            after.tokens = slots.iter().map(|slot| slot.row.clone()).collect();
            if !self.broker.store.allocation_replace_tokens(&before, &after, &self.actor(&before)).await? {
                return Ok(None);
            }
            self.broker.wake_revokers();
        }
        self.mint(after, slots).await
    }

    /// A task's token as it stands, or a new one in its place.
    async fn resumed_slot<'s>(
        &'s self,
        allocation: &Allocation,
        task: &'s Task,
        grant: Option<&'s Grant>,
    ) -> Result<Slot<'s>> {
        let cluster = self.broker.cluster(task.cluster.as_str())?;
        let session = cluster.session().await?;
        if let Some(row) = allocation.token_for(&task.name) {
            let derived = row.derivation.and_then(|(key, salt)| Some(self.keys.get(key)?.token_secret(row.id, salt)));
            let kept = |secret, in_consul| Slot {
                task,
                grant,
                cluster,
                session: session.clone(),
                row: row.clone(),
                secret,
                in_consul,
            };
            match row.state {
                // Only the identical token may be sent again: the same secret, on the same terms, to the same place.
                TokenState::Pending => {
                    let same_terms = row.grant_id() == grant.map(|grant| grant.id)
                        && row.global == grant.is_some_and(|grant| grant.terms.global)
                        && grant.is_none_or(|grant| grant.updated_at <= row.created_at);
                    if derived.is_some() && same_terms && row.datacenter == session.datacenter() {
                        return Ok(kept(derived, false));
                    }
                }
                TokenState::Active | TokenState::Missing => {
                    if let Some(found) =
                        session.find(&[row]).await.map_err(|error| cluster.error(error))?.pop().flatten()
                    {
                        let secret = derived.or_else(|| found.secret().cloned());
                        let secret = secret.ok_or_else(|| {
                            cluster.error(crate::consul::Error::Denied("the secret is hidden".into()))
                        })?;
                        if row.state == TokenState::Missing {
                            self.broker.store.token_mark_recovered(&[row.id]).await?;
                        }
                        return Ok(kept(Some(secret), true));
                    }
                }
                TokenState::Revoking | TokenState::Revoked => {}
            }
        }
        self.new_slot(task, grant, allocation.node.as_ref(), allocation.read_at).await
    }

    async fn new_slot<'s>(
        &'s self,
        task: &'s Task,
        grant: Option<&'s Grant>,
        node: Option<&Name>,
        now: OffsetDateTime,
    ) -> Result<Slot<'s>> {
        let cluster = self.broker.cluster(task.cluster.as_str())?;
        let session = cluster.session().await?;
        let global = grant.is_some_and(|grant| grant.terms.global);
        if global && !session.can_manage_global_tokens().await.map_err(|error| cluster.error(error))? {
            return Err(Error::ConsulRejected(format!(
                "a global grant needs the broker's own token for cluster {} to be global too",
                cluster.name
            )));
        }
        let id = new_token_id();
        let derivation: Option<(&Key, Salt)> = task.login.is_none().then(|| (self.keys.current(), Salt::random()));
        let row = Token {
            node: node.cloned(),
            service: task.service().cloned(),
            global,
            grant: grant.map(|grant| (grant.id, grant.name.clone())),
            derivation: derivation.map(|(key, salt)| (key.id(), salt)),
            auth_method: task.login.as_ref().map(|login| login.auth_method.clone()),
            created_at: now,
            ..Token::new(
                id,
                self.order.id.clone(),
                task.name.clone(),
                task.cluster.clone(),
                session.datacenter(),
                task.scope.clone(),
            )
        };
        let secret = derivation.map(|(key, salt)| key.token_secret(id, salt));
        Ok(Slot { task, grant, cluster, session, row, secret, in_consul: false })
    }

    /// Waits for the rate limits before anything is recorded, so that a refusal leaves nothing behind.
    async fn admit(&self, slots: &[Slot<'_>]) -> Result<()> {
        for cluster in self.broker.clusters.values() {
            let to_make = slots.iter().filter(|slot| !slot.in_consul && slot.task.cluster == cluster.name);
            let (logins, creates): (Vec<_>, Vec<_>) =
                to_make.map(|slot| slot.task.login.as_ref()).partition(Option::is_some);
            let familiar = logins.iter().flatten().all(|login| self.broker.verdicts.is_familiar(&login.jwt));
            cluster.admit(Lane::Login { familiar }, logins.len()).await?;
            cluster.admit(Lane::Issue, creates.len()).await?;
        }
        Ok(())
    }
}

/// Ordered by time, which keeps the index compact, with 74 random bits, so that a login attempt cannot be guessed.
fn new_token_id() -> Uuid {
    let millis = OffsetDateTime::now_utc().unix_timestamp_nanos() / 1_000_000;
    uuid::Builder::from_unix_timestamp_millis(millis as u64, &random_bytes()).into_uuid()
}
