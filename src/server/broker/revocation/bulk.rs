//! Ending many allocations at once, a batch to each commit.

use std::sync::Arc;

use time::OffsetDateTime;

use crate::{
    model::{Actor, AllocationRef, AllocationState},
    server::{
        auth::policy::MayAdminister,
        broker::{Broker, Selection},
        error::Result,
        store::{BATCH_SIZE, Cause, Ended, TokenFilter},
    },
};

#[derive(Debug)]
pub enum RevocationTarget {
    Matching(Selection),
    /// The leases that are overdue now, whatever grace or hold protects them. They end as `expired`.
    Overdue,
}

/// A target, as the store can search for it.
enum Search {
    Matching(TokenFilter),
    OverdueAt(OffsetDateTime),
}

enum Mode<'a> {
    Count,
    End(&'a Actor),
}

impl Broker {
    /// With `dry_run`, it only counts.
    pub async fn revoke(
        self: &Arc<Self>,
        proof: MayAdminister,
        target: RevocationTarget,
        dry_run: bool,
    ) -> Result<Ended> {
        let search = match target {
            RevocationTarget::Matching(selection) => Search::Matching(self.filter(selection).await?),
            RevocationTarget::Overdue => Search::OverdueAt(self.store.deployment.read().await?.now),
        };
        let (broker, actor) = (self.clone(), proof.actor());
        self.detach(async move { broker.sweep(search, if dry_run { Mode::Count } else { Mode::End(&actor) }).await })
            .await
    }

    pub(in crate::server::broker) async fn revoke_matching(&self, filter: TokenFilter, actor: &Actor) -> Result<Ended> {
        self.sweep(Search::Matching(filter), Mode::End(actor)).await
    }

    async fn sweep(&self, search: Search, mode: Mode<'_>) -> Result<Ended> {
        const LIVE: [AllocationState; 2] = [AllocationState::Pending, AllocationState::Active];
        let (mut after, mut ended) = (None::<AllocationRef>, Ended::default());
        loop {
            let (batch, cause) = match &search {
                Search::Matching(filter) => {
                    let after = after.as_ref().map(|last| &last.id);
                    (self.store.allocations.list(filter, &LIVE, after, BATCH_SIZE).await?, Cause::Revoked)
                }
                Search::OverdueAt(now) => (self.store.leases.page_overdue(*now, after.as_ref()).await?, Cause::Expired),
            };
            after = batch.get(BATCH_SIZE - 1).cloned();
            ended += match mode {
                Mode::End(actor) => self.store.endings.end_many(batch, cause, actor).await?,
                Mode::Count => Ended {
                    allocations: batch.len() as u64,
                    tokens: self.store.allocations.count_live_tokens(&batch).await?,
                },
            };
            self.wake_deleters();
            if after.is_none() {
                return Ok(ended);
            }
        }
    }
}
