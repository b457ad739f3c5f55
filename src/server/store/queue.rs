//! The revocation queue: the tokens in `revoking`.

use std::time::Duration;

use uuid::Uuid;

use super::{
    BoundLogin, Result, SYSTEM_ACTOR, Store, Token, audit::audit_changed_tokens, column, connection::Transaction,
    issuance, millis, token::token_columns,
};
use crate::model::Name;

/// A deletion that must be tried again.
#[derive(Debug)]
pub struct Failure {
    pub id: Uuid,
    pub claim: Uuid,
    pub retry_in: Duration,
    pub error: String,
}

/// The claim lapses after 15 seconds.
macro_rules! claim_in_order {
    ($order:literal) => {
        sqlx::query(concat!(
            "UPDATE tokens SET claim = $3, claimed_until = now() + interval '15 s'
             WHERE id = ANY(ARRAY(
                SELECT id FROM tokens
                WHERE cluster = $1 AND datacenter = $2 AND due_at <= now() AND (claim IS NULL OR claimed_until < now())
                ORDER BY ",
            $order,
            " LIMIT $4 FOR UPDATE SKIP LOCKED)) RETURNING ",
            token_columns!()
        ))
    };
}

impl Store {
    /// Takes the tokens that have been due the longest.
    pub async fn queue_claim(&self, cluster: &Name, datacenter: &str, claim: Uuid, limit: usize) -> Result<Vec<Token>> {
        self.db.all(claim_in_order!("due_at").bind(cluster).bind(datacenter).bind(claim).bind(limit as i64)).await
    }

    /// Takes the one token that is most likely to succeed, to learn whether a run of failures is the cluster's.
    pub async fn queue_claim_probe(&self, cluster: &Name, datacenter: &str, claim: Uuid) -> Result<Vec<Token>> {
        self.db
            .all(claim_in_order!("failures, queued_at DESC").bind(cluster).bind(datacenter).bind(claim).bind(1_i64))
            .await
    }

    /// Hands back claimed tokens that were not tried. They keep their place in the queue.
    pub async fn queue_unclaim(&self, ids: &[Uuid], claim: Uuid) -> Result<()> {
        let query = sqlx::query("UPDATE tokens SET claim = NULL WHERE id = ANY($1) AND claim = $2");
        self.db.rows(query.bind(ids).bind(claim)).await.map(drop)
    }

    /// `revoking` to `revoked`, for tokens still under this claim: one that was queued again has been seen in Consul
    /// since. Returns, for each, whether it had been handed out.
    pub async fn queue_finish(&self, ids: &[Uuid], claim: Uuid) -> Result<Vec<bool>> {
        let query = sqlx::query(concat!(
            "WITH changed AS (
                UPDATE tokens SET state = 'revoked', revoked_at = now(), queued_at = NULL, due_at = NULL, claim = NULL,
                    last_error = NULL
                WHERE id = ANY($1) AND claim = $2 RETURNING *), ",
            audit_changed_tokens!("'token.deleted'", "$3"),
            " SELECT handed_out FROM changed"
        ));
        let rows: Vec<(bool,)> = self.db.all(query.bind(ids).bind(claim).bind(SYSTEM_ACTOR)).await?;
        Ok(rows.into_iter().map(|(handed_out,)| handed_out).collect())
    }

    pub async fn queue_postpone(&self, failures: &[Failure]) -> Result<()> {
        let query = sqlx::query(
            "UPDATE tokens SET claim = NULL, failures = least(failures, 1000000) + 1,
                due_at = now() + ($3::bigint[])[array_position($1, id)] * interval '1 ms',
                last_error = ($4::text[])[array_position($1, id)]
             WHERE id = ANY($1) AND claim = ($2::uuid[])[array_position($1, id)]",
        );
        let query = query
            .bind(column(failures, |failure| failure.id))
            .bind(column(failures, |failure| failure.claim))
            .bind(column(failures, |failure| millis(failure.retry_in)))
            .bind(column(failures, |failure| failure.error.as_str()));
        self.db.rows(query).await.map(drop)
    }

    /// For tokens that are in Consul, or may be, whatever was confirmed before. `logins` names the accessors that were
    /// learnt on the way. Live tokens are left alone. Returns how many were queued.
    pub async fn queue_again(&self, ids: &[Uuid], logins: &[BoundLogin]) -> Result<usize> {
        if ids.is_empty() {
            return Ok(0);
        }
        let mut transaction = self.db.begin().await?;
        issuance::bind_logins(&mut transaction, logins).await?;
        let queued = requeue(&mut transaction, ids).await?;
        transaction.commit().await.map(|()| queued)
    }

    /// Puts tokens that have no row on record, as `revoking`. Returns how many.
    pub async fn queue_orphans(&self, orphans: &[Token], actor: &str) -> Result<usize> {
        let query = sqlx::query(concat!(
            "WITH changed AS (
                INSERT INTO tokens (id, allocation_id, task, service, cluster, datacenter, namespace, partition, global,
                    state, handed_out, queued_at, due_at)
                SELECT *, 'revoking', true, now(), now() FROM unnest($1::uuid[], $2::text[], $3::text[], $4::text[],
                    $5::text[], $6::text[], $7::text[], $8::text[], $9::bool[])
                ON CONFLICT (id) DO NOTHING RETURNING *), ",
            audit_changed_tokens!("'token.orphan_revoked'", "$10"),
            " SELECT FROM changed"
        ));
        let query = query
            .bind(column(orphans, |token| token.id))
            .bind(column(orphans, |token| &token.allocation))
            .bind(column(orphans, |token| &token.task))
            .bind(column(orphans, |token| token.service.as_ref()))
            .bind(column(orphans, |token| &token.cluster))
            .bind(column(orphans, |token| token.datacenter.as_str()))
            .bind(column(orphans, |token| token.scope.namespace.as_ref()))
            .bind(column(orphans, |token| token.scope.partition.as_ref()))
            .bind(column(orphans, |token| token.global));
        Ok(self.db.rows(query.bind(actor)).await?.len())
    }
}

/// Dropping the claim voids any confirmation that a worker has not written yet.
pub(super) async fn requeue(transaction: &mut Transaction, ids: &[Uuid]) -> Result<usize> {
    if ids.is_empty() {
        return Ok(0);
    }
    let query = sqlx::query(concat!(
        "WITH changed AS (
            UPDATE tokens SET state = 'revoking', queued_at = coalesce(queued_at, now()), due_at = now(), claim = NULL,
                failures = 0, revoked_at = NULL
            WHERE id = ANY($1) AND (state IN ('revoking', 'revoked')) IS TRUE RETURNING *), ",
        audit_changed_tokens!("'token.requeued'", "$2"),
        " SELECT FROM changed"
    ));
    Ok(transaction.rows(query.bind(ids).bind(SYSTEM_ACTOR)).await?.len())
}
