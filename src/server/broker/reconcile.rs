//! Comparing a cluster's tokens with the record.
//!
//! Issuing and revoking go on beside a pass, so the list only raises suspicions. Each is confirmed by reading the row
//! first and the token after it, and acted on by a compare-and-set. Only tokens with our mark are ever listed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use time::OffsetDateTime;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Broker, Cluster, Error, Health, Result, SWEEP_BUDGET, Session, access::Intent, session::Listed};
use crate::{
    consul,
    model::{Mark, Name, Scope, Secret, TokenState},
    server::store::{BATCH_SIZE, BoundLogin, Filter, Token, TokenCursor},
};

const MAX_SAMPLES: usize = 20;
const TURN_EXTENSION_INTERVAL: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    /// In Consul with no row, as after a Postgres restore. It may be in use, so it is only reported.
    Orphan,
    /// Handed out, and not in Consul.
    Missing,
    /// Revoked, and in Consul: a late create, or a Consul restore.
    Resurrected,
    /// Was missing, and is back.
    Recovered,
    /// Made by a login whose reply was lost.
    AbandonedLogin,
}

#[derive(Debug, Default)]
pub struct Reconciled {
    pub checked: usize,
    pub counts: BTreeMap<Finding, usize>,
    pub samples: Vec<(Finding, Token)>,
    pub orphans_deleted: usize,
    pub failed_clusters: BTreeMap<Name, Error>,
    /// As rows that could be put on record. No more are kept than an administrator allowed to be deleted.
    orphans: Vec<Token>,
}

impl Reconciled {
    pub fn count(&self, finding: Finding) -> usize {
        self.counts.get(&finding).copied().unwrap_or(0)
    }

    fn note(&mut self, finding: Finding, row: &Token) {
        let count = self.counts.entry(finding).or_default();
        *count += 1;
        if *count <= MAX_SAMPLES {
            self.samples.push((finding, row.clone()));
        }
    }

    fn merge(&mut self, other: Self) {
        self.checked += other.checked;
        other.counts.into_iter().for_each(|(finding, count)| *self.counts.entry(finding).or_default() += count);
        self.samples.extend(other.samples);
        self.orphans.extend(other.orphans);
    }
}

impl Broker {
    /// A pass over every cluster, after any that is running. Orphans are deleted if there are at most `delete_orphans`.
    pub async fn reconcile_now(
        self: &Arc<Self>,
        credential: &Secret,
        delete_orphans: Option<usize>,
    ) -> Result<Reconciled> {
        let actor = self.authorize_admin(credential, Intent::Write).await?.to_string();
        let (broker, hung_up) = (self.clone(), CancellationToken::new());
        let _waiting = hung_up.clone().drop_guard();
        self.detach(async move { broker.reconcile_all(&actor, delete_orphans.unwrap_or(0), &hung_up).await }).await
    }

    /// A pass that has begun is finished, but none begins for a caller that has hung up.
    async fn reconcile_all(
        &self,
        actor: &str,
        delete_orphans: usize,
        hung_up: &CancellationToken,
    ) -> Result<Reconciled> {
        // Half for the pass that is running, and half for ours.
        let give_up_at = Instant::now() + SWEEP_BUDGET / 2;
        let passes = self.clusters.values().map(async |cluster| {
            if *cluster.health() != Health::Up {
                cluster.probe().await?;
            }
            while Instant::now() < give_up_at && !hung_up.is_cancelled() {
                if let Some(found) = self.reconcile_if_due(cluster, Duration::ZERO, delete_orphans).await? {
                    return Ok(found);
                }
                self.check_not_draining()?;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Err(Error::Unavailable(format!("another pass over cluster {} is still running; try again", cluster.name)))
        });
        let mut all = Reconciled::default();
        for (name, outcome) in self.clusters.keys().zip(join_all(passes.collect::<Vec<_>>()).await) {
            match outcome {
                Ok(found) => all.merge(found),
                Err(error) if all.failed_clusters.len() + 1 == self.clusters.len() => return Err(error),
                Err(error) => drop(all.failed_clusters.insert(name.clone(), error)),
            }
        }
        if all.count(Finding::Orphan) <= delete_orphans {
            for orphans in all.orphans.chunks(BATCH_SIZE) {
                all.orphans_deleted += self.store.queue_orphans(orphans, actor).await?;
            }
            for cluster in all.orphans.iter().map(|orphan| &orphan.cluster).collect::<BTreeSet<_>>() {
                self.store.reconciliation_clear_orphans(cluster).await?;
            }
            self.wake_revokers();
        }
        Ok(all)
    }

    /// One pass, unless another replica is at it or the last one is less than `interval` old.
    pub async fn reconcile_if_due(
        &self,
        cluster: &Cluster,
        interval: Duration,
        keep_orphans: usize,
    ) -> Result<Option<Reconciled>> {
        let (name, holder, session) = (&cluster.name, Uuid::new_v4(), cluster.session().await?);
        let Some(started_at) = self.store.reconciliation_begin(name, holder, interval).await? else { return Ok(None) };
        let mut pass =
            Pass { broker: self, cluster, session: &session, started_at, keep_orphans, found: Reconciled::default() };
        let keep_turn = async {
            loop {
                tokio::time::sleep(TURN_EXTENSION_INTERVAL).await;
                self.store.reconciliation_extend(name, holder).await?;
            }
        };
        let outcome = tokio::select! {
            outcome = pass.run() => outcome,
            failed = keep_turn => failed,
            () = self.draining.cancelled() => self.check_not_draining(),
        };
        if let Err(error) = outcome {
            self.store.reconciliation_give_up(name, holder).await?;
            return Err(error);
        }
        let found = pass.found;
        self.store.reconciliation_finish(name, holder, session.datacenter(), found.count(Finding::Orphan)).await?;
        if !found.counts.is_empty() {
            tracing::warn!(cluster = %name, findings = ?found.counts, "Consul and the record differ");
        }
        Ok(Some(found))
    }
}

struct Pass<'a> {
    broker: &'a Broker,
    cluster: &'a Cluster,
    session: &'a Session,
    started_at: OffsetDateTime,
    keep_orphans: usize,
    found: Reconciled,
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<()> {
        let mut scopes = BTreeSet::from([Scope::default()]);
        scopes.extend(self.broker.store.token_scopes(&self.cluster.name).await?);
        let (mut in_consul, mut refused) = (HashSet::new(), BTreeSet::new());
        for scope in scopes {
            let mut listed = match self.session.list(self.broker.deployment, &scope, None).await {
                // One deleted namespace must not stop the comparison of all the others.
                Err(cause) if cause.is_refusal() && scope != Scope::default() => {
                    tracing::warn!(%cause, "not comparing cluster {}{scope}", self.cluster.name);
                    refused.insert(scope);
                    continue;
                }
                listed => listed.map_err(|error| self.cluster.error(error))?,
            };
            // The default scope has two spellings.
            listed.retain(|token| in_consul.insert(token.accessor));
            listed.sort_unstable_by_key(|token| token.accessor);
            for chunk in listed.chunks(BATCH_SIZE) {
                self.check_listed(chunk, &scope).await?;
            }
        }
        self.found.checked = in_consul.len();

        // `missing` goes first, so that the rows which this pass marks are not counted twice.
        for state in [TokenState::Missing, TokenState::Active] {
            let filter = Filter { cluster: Some(self.cluster.name.clone()), ..Filter::default() };
            let mut after = None;
            loop {
                let rows = self.broker.store.token_list(&filter, Some(state), after.as_ref(), BATCH_SIZE).await?;
                let is_unlisted = |row: &&Token| row.accessor().is_some_and(|accessor| !in_consul.contains(&accessor));
                let suspects = rows
                    .iter()
                    .filter(|row| {
                        self.is_here(row) && !refused.contains(&row.scope) && row.created_at < self.started_at
                    })
                    .filter(is_unlisted);
                self.check_unlisted(suspects.collect()).await?;
                after = rows.get(BATCH_SIZE - 1).map(TokenCursor::from);
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// From Consul to the record.
    async fn check_listed(&mut self, listed: &[Listed], scope: &Scope) -> Result<()> {
        let store = &self.broker.store;
        let ids: Vec<_> = listed.iter().flat_map(|token| token.attempt.into_iter().chain([token.accessor])).collect();
        let rows: HashMap<_, _> = store.token_get_many(&ids).await?.into_iter().map(|row| (row.id, row)).collect();

        let mut suspects = Vec::new();
        for Listed { accessor, attempt, global } in listed {
            // Anyone with a JWT can copy an attempt's ID into a login of their own, so it binds only one accessor.
            let of_attempt = attempt
                .and_then(|attempt| rows.get(&attempt))
                .filter(|row| row.accessor().is_none_or(|own| own == *accessor));
            match rows.get(accessor).or(of_attempt) {
                None => suspects.push((Finding::Orphan, self.stand_in(*accessor, scope))),
                Some(row) if !self.is_here(row) => {
                    if row.cluster == self.cluster.name && !global {
                        tracing::warn!(%accessor, cluster = %row.cluster, "a token is on record for another datacenter than the one that has it");
                    }
                }
                Some(row) => match (row.state, row.accessor()) {
                    (TokenState::Revoked, None) => {
                        suspects
                            .push((Finding::AbandonedLogin, Token { login_accessor: Some(*accessor), ..row.clone() }));
                    }
                    (TokenState::Revoked, Some(_)) => suspects.push((Finding::Resurrected, row.clone())),
                    (TokenState::Missing, _) => suspects.push((Finding::Recovered, row.clone())),
                    _ => {}
                },
            }
        }

        let tokens = self.find(&suspects.iter().map(|(_, row)| row).collect::<Vec<_>>()).await?;
        let (mut requeue, mut logins, mut recovered) = (Vec::new(), Vec::new(), Vec::new());
        for ((finding, mut row), token) in suspects.into_iter().zip(tokens) {
            let Some(token) = token else { continue };
            let service = token.services().min().and_then(|service| service.parse().ok());
            match finding {
                Finding::Orphan => {
                    let Some(Mark { allocation, task, .. }) = Mark::find(&token.description, self.broker.deployment)
                    else {
                        continue;
                    };
                    row = Token { allocation, task, service, global: !token.local, ..row };
                    if self.found.orphans.len() < self.keep_orphans {
                        self.found.orphans.push(row.clone());
                    }
                }
                Finding::AbandonedLogin => {
                    logins.push(BoundLogin {
                        attempt: row.id,
                        accessor: token.accessor,
                        service,
                        global: !token.local,
                        expires_at: None,
                    });
                    requeue.push(row.id);
                }
                Finding::Resurrected => requeue.push(row.id),
                Finding::Recovered | Finding::Missing => recovered.push(row.id),
            }
            self.found.note(finding, &row);
        }
        store.token_mark_recovered(&recovered).await?;
        if store.queue_again(&requeue, &logins).await? > 0 {
            self.cluster.revocations_due.notify_one();
        }
        Ok(())
    }

    /// From the record to Consul.
    async fn check_unlisted(&mut self, rows: Vec<&Token>) -> Result<()> {
        let tokens = self.find(&rows).await?;
        let absent: Vec<&Token> =
            rows.into_iter().zip(tokens).filter(|(_, token)| token.is_none()).map(|(row, _)| row).collect();
        let was_active: Vec<_> =
            absent.iter().filter(|row| row.state == TokenState::Active).map(|row| row.id).collect();
        // A row that does not change was revoked meanwhile, and is rightly absent.
        let marked: BTreeSet<_> = self.broker.store.token_mark_missing(&was_active).await?.into_iter().collect();
        for row in absent.into_iter().filter(|row| row.state == TokenState::Missing || marked.contains(&row.id)) {
            self.found.note(Finding::Missing, row);
        }
        Ok(())
    }

    async fn find(&self, rows: &[&Token]) -> Result<Vec<Option<consul::Token>>> {
        self.session.find(rows).await.map_err(|error| self.cluster.error(error))
    }

    /// A global token shows in every datacenter, and two clusters may name one Consul.
    fn is_here(&self, row: &Token) -> bool {
        row.cluster == self.cluster.name && row.datacenter == self.session.datacenter()
    }

    /// A row for a token that has none. Its names are filled in from its mark once it has been read.
    fn stand_in(&self, accessor: Uuid, scope: &Scope) -> Token {
        let unknown = Name::known("unknown");
        Token::new(
            accessor,
            unknown.clone(),
            unknown,
            self.cluster.name.clone(),
            self.session.datacenter(),
            scope.clone(),
        )
    }
}
