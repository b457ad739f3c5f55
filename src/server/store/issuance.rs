//! The two commits of an issue, one before Consul is called and one after, and the replacement of a token.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use sqlx::{FromRow, types::Json};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{
    Allocation, Database, Result, Store, Token,
    allocation::lease_from,
    audit::audit_changed_tokens,
    column,
    connection::{Query, Transaction},
    count, ending, millis,
};
use crate::model::{Digest, Lease, Name, ServiceName};

#[derive(Debug, Clone)]
pub(super) struct Recording {
    allocation: Allocation,
    grants_revision: Option<Uuid>,
}

#[derive(Debug, Clone, Copy)]
pub enum Recorded {
    At(OffsetDateTime),
    /// The ID is taken, or the grants are not what the caller saw.
    Outdated,
    OverQuota,
}

#[derive(Debug, Clone)]
pub struct Activation {
    pub id: Name,
    pub revision: Uuid,
    /// `None` keeps the lease that it has.
    pub lease: Option<Lease>,
    pub actor: String,
}

#[derive(Debug, Clone, FromRow)]
pub struct Activated {
    revision: Uuid,
    /// Whether this very call took it out of `pending`.
    pub first: bool,
    lease_ms: Option<i64>,
    pub expires_at: Option<OffsetDateTime>,
    pub at: OffsetDateTime,
}

impl Activated {
    pub fn lease(&self) -> Option<Lease> {
        lease_from(self.lease_ms)
    }
}

/// What Consul answered to a login attempt.
#[derive(Debug, Clone)]
pub struct BoundLogin {
    pub attempt: Uuid,
    pub accessor: Uuid,
    pub service: Option<ServiceName>,
    pub global: bool,
    pub expires_at: Option<OffsetDateTime>,
}

/// `WITH` clauses over `$1` to `$14` (see [`bind_tokens`]). The lock on the grants makes their deletion wait for this
/// commit, so that revoking a grant's tokens afterwards misses none.
macro_rules! new_tokens {
    () => {
        "new_tokens AS (
            SELECT * FROM unnest($1::uuid[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[],
                $8::text[], $9::text[], $10::bool[], $11::bigint[], $12::bytea[], $13::bytea[], $14::text[])
            AS t (id, allocation_id, task, node, service, cluster, datacenter, namespace, partition,
                global, grant_id, key_id, salt, auth_method)),
        live_grants AS (SELECT id, name FROM grants WHERE id = ANY($11) AND (deleted_at IS NULL) IS TRUE FOR SHARE)"
    };
}

macro_rules! insert_new_tokens {
    () => {
        "INSERT INTO tokens (id, allocation_id, task, node, service, cluster, datacenter, namespace, partition, global,
            grant_id, grant_name, key_id, salt, auth_method)
        SELECT id, allocation_id, task, node, service, cluster, datacenter, namespace, partition, global, grant_id,
            (SELECT name FROM live_grants WHERE live_grants.id = grant_id), key_id, salt, auth_method
        FROM new_tokens"
    };
}

fn bind_tokens<'q>(query: Query<'q>, tokens: &[&Token]) -> Query<'q> {
    query
        .bind(column(tokens, |token| token.id))
        .bind(column(tokens, |token| &token.allocation))
        .bind(column(tokens, |token| &token.task))
        .bind(column(tokens, |token| token.node.as_ref()))
        .bind(column(tokens, |token| token.service.as_ref()))
        .bind(column(tokens, |token| &token.cluster))
        .bind(column(tokens, |token| token.datacenter.as_str()))
        .bind(column(tokens, |token| token.scope.namespace.as_ref()))
        .bind(column(tokens, |token| token.scope.partition.as_ref()))
        .bind(column(tokens, |token| token.global))
        .bind(column(tokens, |token| token.grant_id()))
        .bind(column(tokens, |token| token.derivation.map(|(key, _)| key)))
        .bind(column(tokens, |token| token.derivation.map(|(_, salt)| salt)))
        .bind(column(tokens, |token| token.auth_method.as_ref()))
}

impl Store {
    /// Commits a new allocation and its tokens as `pending`; with `grants_revision`, only if that is still current.
    pub async fn allocation_record(&self, allocation: Allocation, grants_revision: Option<Uuid>) -> Result<Recorded> {
        self.records.submit(Recording { allocation, grants_revision }).await
    }

    /// Moves it and its `pending` tokens to `active`, and renews its lease. `None` if it has ended or has other tokens.
    pub async fn allocation_activate(&self, activation: Activation) -> Result<Option<Activated>> {
        self.activations.submit(activation).await
    }

    /// Gives `before` the tokens and revision of `after`: in one commit the new tokens are recorded and the ones they
    /// replace are queued for revocation. False, with nothing changed, if anything moved since `before` was read.
    pub async fn allocation_replace_tokens(
        &self,
        before: &Allocation,
        after: &Allocation,
        actor: &str,
    ) -> Result<bool> {
        let is_in = |allocation: &Allocation, token: &Token| allocation.tokens.iter().any(|other| other.id == token.id);
        let added: Vec<_> = after.tokens.iter().filter(|token| !is_in(before, token)).collect();
        let dropped: Vec<_> =
            before.tokens.iter().filter(|token| token.state.is_live() && !is_in(after, token)).collect();

        let mut transaction = self.db.begin().await?;
        let query = sqlx::query(concat!(
            "WITH ",
            new_tokens!(),
            ", revised AS (
                UPDATE allocations SET revision = $17, token_ids = $18, pending_since = now()
                WHERE id = $15 AND revision = $16 AND state <> 'ended'
                  AND array_remove($11, NULL) <@ ARRAY(SELECT id FROM live_grants)
                RETURNING id) ",
            insert_new_tokens!(),
            " WHERE EXISTS (SELECT FROM revised) RETURNING id"
        ));
        let query = bind_tokens(query, &added).bind(&before.id).bind(before.revision).bind(after.revision);
        if transaction.rows(query.bind(column(&after.tokens, |token| token.id))).await?.is_empty() {
            return transaction.rollback().await.map(|()| false);
        }
        for token in dropped {
            // Only from the state that was judged: a token that has been handed out since is in use.
            if ending::queue_tokens(&mut transaction, &[token.id], &[token.state], "token.replaced", actor).await? == 0
            {
                return transaction.rollback().await.map(|()| false);
            }
        }
        transaction.commit().await.map(|()| true)
    }

    /// Notes what Consul made of an allocation's logins. `logout` is for Consul's own login route, whose allocation
    /// ends by logout or with its token.
    pub async fn allocation_bind_logins(
        &self,
        allocation: &Allocation,
        logins: &[BoundLogin],
        logout: Option<Digest>,
    ) -> Result<()> {
        let mut transaction = self.db.begin().await?;
        let query = sqlx::query(
            "UPDATE allocations SET owner = $3, logout_digest = $4, expires_at = coalesce($5, expires_at)
             WHERE id = $1 AND revision = $2",
        );
        let expires_at = logout.and(logins.first()).and_then(|login| login.expires_at);
        let query = query.bind(&allocation.id).bind(allocation.revision).bind(&allocation.owner);
        transaction.rows(query.bind(logout).bind(expires_at)).await?;
        bind_logins(&mut transaction, logins).await?;
        transaction.commit().await
    }

    /// How many live tokens its owner has on record.
    pub async fn owner_live_tokens(&self, allocation: &Allocation) -> Result<u64> {
        Ok(holdings(&self.db, &[allocation]).await?.0.into_values().sum())
    }
}

/// In any state, as a row that was given up meanwhile needs its accessor all the more.
pub(super) async fn bind_logins(transaction: &mut Transaction, logins: &[BoundLogin]) -> Result<()> {
    for login in logins {
        let query = sqlx::query(
            "UPDATE tokens SET login_accessor = $2, service = $3, global = $4, expires_at = $5
             WHERE id = $1 AND auth_method IS NOT NULL",
        );
        let query = query.bind(login.attempt).bind(login.accessor).bind(&login.service);
        transaction.rows(query.bind(login.global).bind(login.expires_at)).await?;
    }
    Ok(())
}

/// The live tokens of these allocations' owners, and those of their IDs that are taken: a repeat adds to no count.
async fn holdings(db: &Database, allocations: &[&Allocation]) -> Result<(HashMap<String, u64>, HashSet<String>)> {
    let (mut live, mut taken) = (HashMap::new(), HashSet::new());
    if allocations.is_empty() {
        return Ok((live, taken));
    }
    let query = sqlx::query(
        "SELECT owner, sum(cardinality(token_ids)) FROM allocations
         WHERE owner = ANY($1) AND ended_at IS NULL GROUP BY owner
         UNION ALL SELECT id, NULL FROM allocations WHERE id = ANY($2)",
    );
    let query = query.bind(column(allocations, |a| a.owner.as_str())).bind(column(allocations, |a| &a.id));
    for (name, tokens) in db.all::<(String, Option<i64>)>(query).await? {
        match tokens {
            Some(tokens) => drop(live.insert(name, count(tokens))),
            None => drop(taken.insert(name)),
        }
    }
    Ok((live, taken))
}

/// The quota is exact on one replica, whose batches take turns. Replicas can overshoot it by one batch each.
pub(super) async fn record_batch(db: Database, batch: Arc<[Recording]>, quota: u32) -> Result<Vec<Recorded>> {
    // A login's owner is not known before Consul has answered, and is counted then.
    let counted = |allocation: &&Allocation| quota > 0 && allocation.creator.is_some();
    let to_count: Vec<_> = batch.iter().map(|recording| &recording.allocation).filter(counted).collect();
    let (mut live, mut taken) = holdings(&db, &to_count).await?;

    let mut outcomes = vec![Recorded::Outdated; batch.len()];
    let mut admitted = Vec::new();
    for (recording @ Recording { allocation, .. }, outcome) in batch.iter().zip(&mut outcomes) {
        if taken.contains(allocation.id.as_str()) {
            continue;
        }
        if counted(&allocation) {
            let live = live.entry(allocation.owner.clone()).or_default();
            let wanted = *live + allocation.tokens.len() as u64;
            if wanted > quota.into() {
                *outcome = Recorded::OverQuota;
                continue;
            }
            *live = wanted;
        }
        taken.insert(allocation.id.to_string());
        admitted.push(recording);
    }

    let recorded = if admitted.is_empty() { HashMap::new() } else { insert(&db, &admitted).await? };
    for (Recording { allocation, .. }, outcome) in batch.iter().zip(&mut outcomes) {
        *outcome = recorded.get(&allocation.revision).map_or(*outcome, |at| Recorded::At(*at));
    }
    Ok(outcomes)
}

/// Returns the revisions that were inserted, and when. Rows go in by ID, so that replicas cannot deadlock.
async fn insert(db: &Database, recordings: &[&Recording]) -> Result<HashMap<Uuid, OffsetDateTime>> {
    let allocations = &column(recordings, |recording| &recording.allocation);
    let tokens: Vec<_> = allocations.iter().flat_map(|allocation| &allocation.tokens).collect();
    // Each allocation's tokens are the slice `first:last` of the token arrays.
    let (mut firsts, mut lasts) = (Vec::new(), Vec::new());
    for allocation in allocations {
        let before = lasts.last().copied().unwrap_or(0);
        firsts.push(before + 1);
        lasts.push(before + allocation.tokens.len() as i32);
    }
    let query = sqlx::query(concat!(
        "WITH ",
        new_tokens!(),
        ", recorded AS (
            INSERT INTO allocations (id, revision, tasks, node, owner, creator_cluster, creator, lease_key_digest,
                lease_key_id, lease_key_salt, jwt_digest, lease_ms, token_ids)
            SELECT id, revision, tasks, node, owner, creator_cluster, creator, lease_key_digest,
                lease_key_id, lease_key_salt, jwt_digest, lease_ms, ($1)[first:last]
            FROM unnest($15::text[], $16::uuid[], $17::jsonb[], $18::text[], $19::text[], $20::text[], $21::uuid[],
                $22::bytea[], $23::bytea[], $24::bytea[], $25::bytea[], $26::bigint[], $27::int[], $28::int[], $29::uuid[])
              AS a (id, revision, tasks, node, owner, creator_cluster, creator, lease_key_digest,
                lease_key_id, lease_key_salt, jwt_digest, lease_ms, first, last, grants_revision)
            WHERE array_remove(($11)[first:last], NULL) <@ ARRAY(SELECT id FROM live_grants)
              AND (grants_revision IS NULL OR grants_revision = (SELECT g.revision FROM grants_revision g))
            ORDER BY id COLLATE \"C\"
            ON CONFLICT (id) DO NOTHING
            RETURNING revision, token_ids),
        inserted AS (",
        insert_new_tokens!(),
        " WHERE id = ANY(ARRAY(SELECT unnest(token_ids) FROM recorded)))
        SELECT revision, now() FROM recorded"
    ));
    let query = bind_tokens(query, &tokens)
        .bind(column(allocations, |a| &a.id))
        .bind(column(allocations, |a| a.revision))
        .bind(column(allocations, |a| Json(&a.tasks)))
        .bind(column(allocations, |a| a.node.as_ref()))
        .bind(column(allocations, |a| a.owner.as_str()))
        .bind(column(allocations, |a| a.creator.as_ref().map(|creator| &creator.cluster)))
        .bind(column(allocations, |a| a.creator.as_ref().map(|creator| creator.accessor)))
        .bind(column(allocations, |a| a.lease_key_digest))
        .bind(column(allocations, |a| a.lease_key_derivation.map(|(key, _)| key)))
        .bind(column(allocations, |a| a.lease_key_derivation.map(|(_, salt)| salt)))
        .bind(column(allocations, |a| a.jwt_digest))
        .bind(column(allocations, |a| a.lease.map(|lease| millis(lease.duration()))))
        .bind(firsts)
        .bind(lasts)
        .bind(column(recordings, |recording| recording.grants_revision));
    Ok(db.all(query).await?.into_iter().collect())
}

/// An unchanged revision means that none of the allocation's tokens has been queued for revocation.
pub(super) async fn activate_batch(db: Database, batch: Arc<[Activation]>) -> Result<Vec<Option<Activated>>> {
    let query = sqlx::query(concat!(
        "WITH locked AS (
            SELECT id, state FROM allocations WHERE id = ANY($1) AND revision = ANY($2) AND state <> 'ended'
            ORDER BY id FOR UPDATE),
        activated AS (
            UPDATE allocations SET state = 'active', pending_since = NULL,
                lease_ms = coalesce(($3::bigint[])[array_position($2, revision)], lease_ms),
                expires_at = coalesce(
                    now() + coalesce(($3::bigint[])[array_position($2, revision)], lease_ms) * interval '1 ms',
                    expires_at)
            WHERE id = ANY(ARRAY(SELECT id FROM locked))
            RETURNING id, revision, token_ids, lease_ms, expires_at),
        changed AS (
            UPDATE tokens SET state = 'active', handed_out = true
            WHERE id = ANY(ARRAY(SELECT unnest(token_ids) FROM activated)) AND (state = 'pending') IS TRUE
            RETURNING *), ",
        audit_changed_tokens!("'token.issued'", "($4::text[])[array_position($1, allocation_id)]"),
        " SELECT revision, id = ANY(ARRAY(SELECT id FROM locked WHERE state = 'pending')) AS first,
            lease_ms, expires_at, now() AS at
        FROM activated"
    ));
    // Of several repeats, the statement sees the first, so that must be one that names a lease if any does.
    let mut asked: Vec<_> = batch.iter().collect();
    asked.sort_by_key(|activation| activation.lease.is_none());
    let query = query
        .bind(column(&asked, |activation| &activation.id))
        .bind(column(&asked, |activation| activation.revision))
        .bind(column(&asked, |activation| activation.lease.map(|lease| millis(lease.duration()))))
        .bind(column(&asked, |activation| activation.actor.as_str()));
    let rows: Vec<Activated> = db.all(query).await?;
    let mut activated: HashMap<_, _> = rows.into_iter().map(|row| (row.revision, row)).collect();
    let outcome = |activation: &Activation| {
        let row = activated.get_mut(&activation.revision)?;
        // Of several repeats in one batch, only one was first.
        Some(Activated { first: std::mem::take(&mut row.first), ..row.clone() })
    };
    Ok(batch.iter().map(outcome).collect())
}
