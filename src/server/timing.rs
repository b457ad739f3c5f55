//! Every time limit of the running server that is not a setting, and the order that they must keep.
//!
//! Statements take these as parameters, so no limit is written in `store/sql/`. The assertions at the end fail the
//! build if a change to one limit breaks what another relies on.

use std::time::Duration;

const fn seconds(n: u64) -> Duration {
    Duration::from_secs(n)
}

const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

// Connections

/// For the TLS handshake and the first request's headers.
pub const FIRST_REQUEST_TIMEOUT: Duration = seconds(10);
/// Longer than the 60 s for which load balancers usually keep a connection, so that they close first.
pub const IDLE_CONNECTION_TIMEOUT: Duration = seconds(75);
/// When all connections are taken, those that have been quiet this long are closed to make room.
pub const CROWDED_CONNECTION_TIMEOUT: Duration = millis(500);
pub const BODY_TIMEOUT: Duration = seconds(5);

// Requests

/// How long a request may take to do its work.
pub const REQUEST_BUDGET: Duration = seconds(13);
/// The same for a request that may go through every token: reconcile, bulk revoke, rotate, list the inventory, or
/// delete a grant.
pub const SWEEP_BUDGET: Duration = seconds(9 * 60);
/// This long after its budget, a request is answered whatever happens.
pub const REPLY_MARGIN: Duration = seconds(1);
/// The longest wait at a rate limit.
pub const LIMITER_WAIT: Duration = seconds(8);
/// A PUT that has taken longer than this since it was authorized is authorized again before it makes any token.
pub const RIGHTS_FRESH_FOR: Duration = millis(250);
/// A refusal for quota names the service that holds most of the owner's tokens. That answer is cached for this long.
pub const QUOTA_HINT_TTL: Duration = seconds(5);
/// An owner that was counted far below its quota gets a few more tokens without a count, for at most this long.
pub const QUOTA_ALLOWANCE_FOR: Duration = seconds(1);
/// The first and the longest pause before a PUT that lost a race starts over.
pub const FIRST_RACE_PAUSE: Duration = millis(2);
pub const MAX_RACE_PAUSE: Duration = millis(250);
/// How long a repeated PUT waits for a login that another request has begun, before it takes that request for dead.
pub const LOGIN_PATIENCE: Duration = seconds(5);
/// The part of its budget that a login keeps for its last two commits, while it waits for Consul's followers.
pub const LOGIN_COMMIT_RESERVE: Duration = seconds(2);
/// `consul logout` is expected to have taken effect when it returns, so it waits this long for the deletion.
pub const LOGOUT_PATIENCE: Duration = seconds(3);
/// How long a replica tries to end a login that its caller did not receive. It outlasts a failover of Postgres.
pub const UNDELIVERED_PATIENCE: Duration = seconds(60);
pub const LOGOUT_POLL_INTERVAL: Duration = millis(25);
/// The pause between two looks at anything else that is waited for, such as a lock or a follower of Consul's.
pub const POLL_INTERVAL: Duration = millis(100);
/// How long a renewal of a `pending` allocation may spend on asking Consul about its tokens.
pub const PENDING_CHECK_TIMEOUT: Duration = seconds(4);
/// How long a credential that Consul accepted counts as known in the queues.
pub const FAMILIAR_FOR: Duration = seconds(24 * 60 * 60);
/// How long `/readyz` and `/metrics` wait for Postgres.
pub const PROBE_DATABASE_PATIENCE: Duration = seconds(2);
/// How far a login's lifetime may exceed `max_lease`. Consul reads its clock once for a token's creation, and once more
/// for its expiry.
pub const LOGIN_LIFETIME_MARGIN: Duration = seconds(1);

// The audit trail

/// For this long, a replica does not record a refusal again that has the same caller and the same reason.
pub const REFUSAL_WINDOW: Duration = seconds(10 * 60);
/// How long the reply to a refused request waits for the refusal to be recorded.
pub const REFUSAL_RECORD_PATIENCE: Duration = seconds(2);
/// While a follower of the trail waits for the transactions that are writing events, it looks this often.
pub const AUDIT_WRITER_POLL_INTERVAL: Duration = millis(10);

// Postgres

pub const CONNECT_TIMEOUT: Duration = seconds(3);
/// How long the last primary has to give a connection, before the other hosts in the URL are tried too.
pub const PRIMARY_HEAD_START: Duration = seconds(1);
/// After Postgres has refused a connection, the pool does without that one for this long.
pub const POOL_SHRINKS_FOR: Duration = seconds(2);
/// One locked row must not hold up the others in its batch for long.
pub const LOCK_TIMEOUT: Duration = millis(500);
pub const STATEMENT_TIMEOUT: Duration = seconds(8);
/// Our own limit for a statement, for a server that cannot even say that it gave up.
pub const ANSWER_TIMEOUT: Duration = seconds(9);
/// A replica that freezes inside a transaction loses its row locks after this long.
pub const IDLE_TRANSACTION_TIMEOUT: Duration = seconds(10);
/// How long a request waits for the batch that it joined.
pub const BATCH_WAIT: Duration = seconds(12);
/// A connection that has been idle this long must answer a ping, within as long again.
pub const CONNECTION_TRUSTED_FOR: Duration = seconds(1);
/// A firewall may have forgotten an idle connection by then, and each unanswered ping would cost a second.
pub const CONNECTION_MAX_IDLE: Duration = seconds(60);
/// Connections are replaced at this age, so that a changed address is followed in the end.
pub const CONNECTION_MAX_AGE: Duration = seconds(30 * 60);

// Background work

/// The time from the start of one pass of a job to the start of the next, unless there is more to do.
pub const JOB_INTERVAL: Duration = seconds(1);
/// Short, so that a cluster's return is noticed soon, even if its outage swallows requests.
pub const CLUSTER_PROBE_TIMEOUT: Duration = seconds(3);

// Replicas and leases: `broker/expiry/rule.rs` has the rule

/// A longer time with no heartbeat from any replica is an outage: no lease could have been renewed in it.
pub const MAX_HEARTBEAT_GAP: Duration = seconds(3);
/// A renewal that has waited this long counts as failed, so that its lease cannot run out before it has an answer.
pub const SLOW_RENEWAL: Duration = seconds(2);
/// A replica counts as live for this long after its last heartbeat.
pub const REPLICA_LIVE_FOR: Duration = seconds(5);
pub const DEAD_REPLICA_RETENTION: Duration = seconds(60);
/// The longest time that holders get to renew after an outage or a hold.
pub const MAX_GRACE: Duration = seconds(10 * 60);
/// The longest time from a renewal until its lease is silent. The function `silent_at` in the database has it too.
pub const MAX_TIME_TO_SILENCE: Duration = seconds(450);
/// How long a count of those who fell silent may be used again.
pub const MAX_CENSUS_AGE: Duration = seconds(60);
/// The longest time between two looks at a lease that has run out, and that waits for a lock or for others' renewals.
pub const MAX_EXPIRY_RETRY: Duration = seconds(15);
/// A lease that has been due for longer than this is part of a backlog.
pub const EXPIRY_LATE_AFTER: Duration = seconds(3);
/// A step of the database's clock counts as a jump only if it is larger than this. A smaller one may still count as an
/// outage.
pub const MIN_CLOCK_JUMP: Duration = seconds(5);
/// After the clock has jumped ahead, purging waits as long as the jump was, and at most this long.
pub const MAX_PURGE_PAUSE: Duration = seconds(24 * 60 * 60);
/// How far Consul's clock may be behind the database's, when we judge that Consul has expired a token.
pub const CONSUL_CLOCK_MARGIN: Duration = seconds(2);

// Revocation

/// How long other workers leave alone the tokens, or the removals from the catalog, that one worker has claimed.
pub const CLAIM_DURATION: Duration = seconds(15);
/// A worker starts no deletion later than this after it took the tokens.
pub const DELETION_START_WINDOW: Duration = seconds(4);
/// For each call to Consul that deletes a token or confirms a deletion. Most other short calls in `clusters` use it
/// too, such as those that read or rewrite a token's links, or remove an entry from the catalog.
pub const DELETION_CALL_TIMEOUT: Duration = seconds(4);
/// The results of deletions gather for this long, so that they share one check of our own token and one commit.
pub const SETTLE_INTERVAL: Duration = millis(100);
/// The first and the longest wait before a failed deletion is tried again.
pub const FIRST_DELETION_RETRY: Duration = seconds(1);
pub const MAX_DELETION_RETRY: Duration = seconds(5 * 60);
/// The longest wait if the whole cluster was at fault, so that work resumes soon after it recovers.
pub const MAX_DELETION_RETRY_FOR_CLUSTER: Duration = seconds(3);

/// How long a revoked token whose create was never answered is looked for, and the first and the last time between two
/// looks. After that, only a reconcile run finds it.
pub const RECHECK_FOR: Duration = seconds(15 * 60);
pub const FIRST_RECHECK_INTERVAL: Duration = millis(1500);
pub const LAST_RECHECK_INTERVAL: Duration = seconds(9);

/// The longest that tokens may linger in Consul after a delayed release.
pub const MAX_LINGER: Duration = seconds(10 * 60);
/// The longest time over which rotations may be spread.
pub const MAX_SPREAD: Duration = seconds(30 * 24 * 60 * 60);
/// When a removal from the catalog that keeps failing is given up.
pub const CATALOG_REMOVAL_GIVEN_UP_AFTER: Duration = seconds(24 * 60 * 60);
/// How long the preview of a revocation spends on looking up entries in the catalog.
pub const CATALOG_PREVIEW_TIMEOUT: Duration = seconds(5);

// Reconciling

/// How long a replica has a cluster's reconcile lock, unless it extends it.
pub const RECONCILE_LOCK_DURATION: Duration = seconds(15);
pub const RECONCILE_LOCK_EXTENSION_INTERVAL: Duration = seconds(4);
/// A failed run is tried again after this long, or after `reconcile_interval` if that is shorter.
pub const RECONCILE_RETRY: Duration = seconds(10);

// The inventory

/// How long a replica keeps a listing that nobody reads.
pub const IDLE_LISTING_KEPT_FOR: Duration = seconds(5 * 60);
/// How long the deletion of a global token waits to reach the secondary datacenter in which it was asked for.
pub const REPLICATION_WAIT: Duration = seconds(3);
/// For this long after the intent to delete a suspended token, the deletion may be on its way to Consul.
pub const DELETION_IN_FLIGHT_FOR: Duration = seconds(30);

// Starting and stopping

/// How long a replica waits for Postgres at its start, as containers start in any order.
pub const DATABASE_START_WAIT: Duration = seconds(30);
/// How long a replica that is stopping waits for its requests, then its jobs, then to leave the list of replicas.
pub const DRAIN_REQUESTS: Duration = seconds(15);
pub const DRAIN_JOBS: Duration = seconds(3);
pub const DRAIN_LEAVE: Duration = seconds(1);

/// Asserts, at build time, that the limits on the left add up to less than the one on the right.
macro_rules! assert_order {
    ($([$($part:expr),+] < $whole:expr, $why:literal;)+) => {
        $(const _: () = assert!(0 $(+ $part.as_millis())+ < $whole.as_millis(), $why);)+
    };
}

assert_order! {
    [PRIMARY_HEAD_START, CONNECTION_TRUSTED_FOR] < CONNECT_TIMEOUT, "a silent host must leave time for the others";
    [LOCK_TIMEOUT] < STATEMENT_TIMEOUT, "a locked row must be told from a slow statement";
    [STATEMENT_TIMEOUT] < ANSWER_TIMEOUT, "Postgres must get to cancel a statement before we hang up";
    [ANSWER_TIMEOUT] < BATCH_WAIT, "a request must outwait its batch's statement";
    [BATCH_WAIT] < REQUEST_BUDGET, "a request must hear that its batch failed";
    [BODY_TIMEOUT] < REQUEST_BUDGET, "a slow body must get an error of its own";
    [LIMITER_WAIT, LOGIN_COMMIT_RESERVE] < REQUEST_BUDGET, "a request that waited must have time left to work";
    [LOGIN_PATIENCE, LOGIN_COMMIT_RESERVE] < REQUEST_BUDGET, "a repeat must have time left to log in itself";
    [PENDING_CHECK_TIMEOUT, STATEMENT_TIMEOUT] < REQUEST_BUDGET, "a renewal must have time left to be recorded";
    [REQUEST_BUDGET, REPLY_MARGIN] < DRAIN_REQUESTS, "a replica that stops must outwait its requests";
    [SWEEP_BUDGET, REPLY_MARGIN] < seconds(10 * 60), "clients wait 10 minutes for a sweep";
    [JOB_INTERVAL, JOB_INTERVAL] < MAX_HEARTBEAT_GAP, "one late heartbeat must not count as an outage";
    [LOCK_TIMEOUT, LOCK_TIMEOUT] < SLOW_RENEWAL, "a connection that waits for a locked row must not cause an outage";
    [SLOW_RENEWAL] < MAX_HEARTBEAT_GAP, "a slow renewal must be reported before the report is overdue";
    [JOB_INTERVAL, JOB_INTERVAL] < EXPIRY_LATE_AFTER, "one late pass must not make a backlog";
    [MAX_HEARTBEAT_GAP] < REPLICA_LIVE_FOR, "a replica that is only slow must keep its share of the limits";
    [MAX_HEARTBEAT_GAP] < MIN_CLOCK_JUMP, "a clock that has jumped must be past the time up to which it is trusted";
    [crate::model::Lease::MAX_RENEWAL_INTERVAL] < MAX_TIME_TO_SILENCE, "a holder that renews on time must not be silent";
    [REPLICA_LIVE_FOR] < DEAD_REPLICA_RETENTION, "a live replica must not be purged";
    [crate::model::Lease::MAX_RENEWAL_INTERVAL] < MAX_GRACE, "every holder must get to renew within its grace";
    [DELETION_START_WINDOW, DELETION_CALL_TIMEOUT, DELETION_CALL_TIMEOUT, SETTLE_INTERVAL] < CLAIM_DURATION,
        "a deletion and its read must end within their claim";
    [MAX_DELETION_RETRY_FOR_CLUSTER] < MAX_DELETION_RETRY, "an outage must not cause a long backoff";
    [RECONCILE_LOCK_EXTENSION_INTERVAL, ANSWER_TIMEOUT] < RECONCILE_LOCK_DURATION,
        "a slow extension must land before the lock lapses";
}
