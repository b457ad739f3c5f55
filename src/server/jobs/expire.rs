//! The time-outs: tokens that were never handed out, and leases that ran out while they could have been renewed.

use std::sync::Arc;

use super::{Job, Pass};
use crate::{
    model::Lease,
    server::{
        broker::{Broker, Result},
        store::{BATCH_SIZE, Cause, SYSTEM_ACTOR, Target},
    },
};

/// This many silent owners never hold expiry by their number.
const FEW_OWNERS: u64 = 20;
/// Nor does one in this many.
const SMALL_SHARE: u64 = 5;
/// With fewer owners than this, total silence is as likely to mean that they are dead.
const SMALLEST_FLEET: u64 = 3;

pub struct Expire(pub Arc<Broker>);

impl Job for Expire {
    async fn pass(&mut self) -> Result<Pass> {
        let Self(broker) = &*self;
        let counts = [
            broker.store.allocation_abandon_stale(broker.settings.pending_timeout.0).await?,
            self.end(broker.store.login_expired().await?, Cause::Expired).await?,
            self.end(self.lapsed().await?, Cause::Lapsed).await?,
        ];
        let done = counts.iter().sum();
        if done > 0 {
            broker.wake_revokers();
        }
        Ok(Pass { done, more: counts.contains(&BATCH_SIZE) })
    }
}

impl Expire {
    /// Silence from many is more likely a partition or a broken load balancer than a dead fleet.
    async fn lapsed(&self) -> Result<Vec<Target>> {
        let store = &self.0.store;
        let Some(overdue) = store.lease_overdue().await? else {
            return self.set_hold(false).await.map(|()| Vec::new());
        };
        // Nodes that fall silent together become overdue over one renewal interval. Looking that far ahead sees the
        // whole outage before its first lease is ended.
        let silent = store.lease_silent_owners((overdue.longest_lease / 4).min(Lease::MAX_RENEWAL_INTERVAL)).await?;
        let owners = store.lease_owners((silent * SMALL_SHARE).max(SMALLEST_FLEET)).await?;
        let held = must_hold(silent, owners, overdue.in_silence);
        self.set_hold(held).await?;
        if held { Ok(Vec::new()) } else { Ok(store.lease_lapsed(overdue.as_of).await?) }
    }

    async fn set_hold(&self, held: bool) -> Result<()> {
        match (self.0.store.lease_set_hold(held).await?, held) {
            (true, true) => tracing::warn!("expiry is held: too many lease holders are silent at once"),
            (true, false) => tracing::info!("expiry is no longer held"),
            (false, _) => {}
        }
        Ok(())
    }

    async fn end(&self, targets: Vec<Target>, cause: Cause) -> Result<usize> {
        Ok(self.0.store.allocation_end_many(targets, cause, SYSTEM_ACTOR).await?.allocations as usize)
    }
}

fn must_hold(silent_owners: u64, owners: u64, in_silence: bool) -> bool {
    let many_are_silent = silent_owners > FEW_OWNERS && silent_owners * SMALL_SHARE > owners;
    let all_are_silent = owners >= SMALLEST_FLEET && in_silence;
    many_are_silent || all_are_silent
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_begins_exactly_at_its_limits() {
        for (silent, owners, in_silence, held) in [
            (20, 21, false, false),
            (21, 104, false, true),
            (21, 105, false, false),
            (2, 2, true, false),
            (3, 3, true, true),
        ] {
            assert_eq!(must_hold(silent, owners, in_silence), held, "{silent} of {owners}");
        }
    }
}
