//! All the SQL. Time is the database's, and every change of state is a compare-and-set.
//!
//! Statements are planned once for each connection, perhaps while the tables are still empty. So they are written to
//! leave the planner no bad choice: rows are found by `id = ANY(...)`, never by a join, and a guard on such rows is
//! spelled `(...) IS TRUE`, which no index can serve.

mod allocation;
mod audit;
mod batch;
mod connection;
mod ending;
mod grant;
mod issuance;
mod lease;
mod listing;
mod pool;
mod purge;
mod queue;
mod reconciliation;
mod replica;
mod summary;
mod token;
mod types;

use std::sync::Arc;

pub use allocation::{Allocation, Creator};
pub use audit::{AuditEvent, AuditFilter, SYSTEM_ACTOR};
pub use connection::{Database, Error};
pub use ending::{Abandonment, Cause, Ended, Ending, Target};
pub use grant::{Grant, GrantTerms, ServiceGrants};
pub use issuance::{Activation, BoundLogin, Recorded};
pub use listing::{Filter, TokenCursor};
pub use queue::Failure;
pub use replica::Replica;
pub use summary::{ClusterSummary, Summary};
pub use token::Token;

use self::batch::{Batcher, Turn};
use crate::model::{Name, ServiceName};

pub type Result<T> = std::result::Result<T, Error>;

/// The most rows that one background statement changes.
pub const BATCH_SIZE: usize = 1000;

/// The database, with the statements that requests in flight share.
pub struct Store {
    db: Database,
    allocation_reads: Batcher<Name, Option<Allocation>>,
    grant_reads: Batcher<ServiceName, ServiceGrants>,
    records: Batcher<issuance::Recording, Recorded>,
    activations: Batcher<Activation, Option<issuance::Activated>>,
    renewals: Batcher<Target, Option<lease::Renewed>>,
    endings: Batcher<Ending, ()>,
    pings: Batcher<(), ()>,
    summaries: Batcher<(), Arc<Summary>>,
}

impl Store {
    /// `quota` is the most live tokens for one owner; 0 is no limit.
    pub fn new(db: Database, quota: u32) -> Self {
        let issuing = Turn::default();
        Self {
            allocation_reads: Batcher::start(&db, allocation::read_batch),
            grant_reads: Batcher::start(&db, grant::read_batch),
            records: Batcher::start_in(issuing.clone(), &db, move |db, batch| issuance::record_batch(db, batch, quota)),
            activations: Batcher::start_in(issuing, &db, issuance::activate_batch),
            renewals: Batcher::start(&db, lease::renew_batch),
            endings: Batcher::start(&db, ending::end_batch),
            pings: Batcher::start(&db, summary::ping_batch),
            summaries: Batcher::start(&db, summary::summary_batch),
            db,
        }
    }
}

/// One field of every row, as an array for `unnest` or `ANY`.
fn column<'a, R: 'a, T>(rows: impl IntoIterator<Item = &'a R>, field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.into_iter().map(field).collect()
}

fn millis(duration: std::time::Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// A count from Postgres, which has no unsigned integers.
fn count(n: i64) -> u64 {
    n.try_into().unwrap_or(0)
}
