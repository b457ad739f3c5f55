//! Renewing leases, and the facts about them that `broker/expiry` asks for.

use std::{collections::HashMap, sync::Arc};

use futures::future::try_join_all;
use sqlx::{query_file, query_file_as};
use time::OffsetDateTime;

use crate::{
    model::{Allocation, AllocationId, AllocationRef},
    server::store::{
        BATCH_SIZE, Batcher, Database, Result,
        columns::{array, count},
        database::only,
        failed_renewals::FailedRenewals,
    },
};

/// A batch of up to this many renewals stays one statement, as each statement has a cost of its own.
const SPLIT_ABOVE: usize = 48;

#[derive(Debug, Clone, Copy)]
pub struct Renewed {
    pub expires_at: Option<OffsetDateTime>,
    pub at: OffsetDateTime,
}

pub struct Leases {
    db: Database,
    failures: FailedRenewals,
    /// `None` renews nothing: see [`Self::renew_nothing`].
    renewals: Batcher<Option<AllocationRef>, Option<Renewed>>,
    /// Those that the first batch skipped wait for their rows here, where they hold up no other renewal.
    locked_renewals: Batcher<AllocationRef, Option<Renewed>>,
}

impl Leases {
    pub fn new(db: &Database, failures: &FailedRenewals) -> Self {
        let (renewals, locked_renewals) = (Batcher::start(db, renew_batch), Batcher::start(db, renew_locked_batch));
        Self { db: db.clone(), failures: failures.clone(), renewals, locked_renewals }
    }

    /// `None` unless the allocation is `active`.
    pub async fn renew(&self, allocation: &Allocation) -> Result<Option<Renewed>> {
        let renewal = async {
            match self.renewals.submit(Some(allocation.reference())).await? {
                None => self.locked_renewals.submit(allocation.reference()).await,
                renewed => Ok(renewed),
            }
        };
        self.failures.watch(&allocation.id, renewal).await
    }

    /// Waits in the same batch as [`Self::renew`], to show that renewals get through.
    pub async fn renew_nothing(&self) -> Result<()> {
        self.renewals.probe(None).await
    }

    /// One batch of all the leases that were overdue at `at`, going on from the last of the batch before.
    pub async fn page_overdue(&self, at: OffsetDateTime, after: Option<&AllocationRef>) -> Result<Vec<AllocationRef>> {
        let page = query_file_as!(
            AllocationRef,
            "src/server/store/sql/lease_page_overdue.sql",
            at,
            after.and_then(|last| last.expires_at),
            after.map(|last| last.id.as_str()),
            BATCH_SIZE as i64,
        );
        self.db.search(page).await
    }

    /// Counts the owners that have a lease, and stops at `enough`.
    pub async fn count_owners(&self, enough: u64) -> Result<u64> {
        let owners = self.db.run(query_file!("src/server/store/sql/lease_count_owners.sql", enough as i64)).await?;
        Ok(count(only(owners)?.count))
    }

    /// One batch of the allocations from Consul's login route whose token had expired at `at`. None is locked.
    pub async fn list_expired_logins(&self, at: OffsetDateTime) -> Result<Vec<AllocationRef>> {
        let limit = BATCH_SIZE as i64;
        self.db.run(query_file_as!(AllocationRef, "src/server/store/sql/login_list_expired.sql", at, limit)).await
    }
}

struct RenewedRow {
    id: AllocationId,
    expires_at: Option<OffsetDateTime>,
    at: OffsetDateTime,
}

fn by_id(rows: impl IntoIterator<Item = RenewedRow>) -> HashMap<AllocationId, Renewed> {
    rows.into_iter().map(|RenewedRow { id, expires_at, at }| (id, Renewed { expires_at, at })).collect()
}

/// Writing is the slowest step of a renewal, so a large batch goes to two of Postgres's processes. It is still one
/// batch: if either half is stuck, so is [`Leases::renew_nothing`], which makes it an outage.
async fn renew_batch(db: Database, batch: Arc<[Option<AllocationRef>]>) -> Result<Vec<Option<Renewed>>> {
    let renew = |part: &[Option<AllocationRef>]| {
        db.write(query_file_as!(
            RenewedRow,
            "src/server/store/sql/lease_renew.sql",
            &array(part.iter().flatten(), |allocation| allocation.id.to_string()),
            &array(part.iter().flatten(), |allocation| allocation.created_at),
        ))
    };
    let parts: Vec<_> = batch.chunks(batch.len().div_ceil(2).max(SPLIT_ABOVE)).map(renew).collect();
    let renewed = by_id(try_join_all(parts).await?.into_iter().flatten());
    Ok(batch.iter().map(|allocation| renewed.get(&allocation.as_ref()?.id).copied()).collect())
}

async fn renew_locked_batch(db: Database, batch: Arc<[AllocationRef]>) -> Result<Vec<Option<Renewed>>> {
    let renew = query_file_as!(
        RenewedRow,
        "src/server/store/sql/lease_renew_locked.sql",
        &array(batch.iter(), |allocation| allocation.id.to_string()),
        &array(batch.iter(), |allocation| allocation.created_at),
    );
    let renewed = by_id(db.write(renew).await?);
    Ok(batch.iter().map(|allocation| renewed.get(&allocation.id).copied()).collect())
}
