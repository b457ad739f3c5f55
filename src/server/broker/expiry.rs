//! When a lease expires. All times are the database's.
//!
//! A lease is *overdue* once its length has passed since it was last renewed. A repeated PUT counts as a renewal.
//! An overdue lease expires at the next pass, within about a second, unless one of these protects it:
//!
//! 1. **An outage.** If no replica has had a heartbeat for 3 s, nobody could have renewed, so nothing expires.
//! 2. **A grace.** After an outage, and after a hold, each holder gets time to renew: the length of its lease, or 10
//!    minutes if that is less.
//! 3. **A hold.** When many owners fall silent together, a broken path to the broker is more likely than their death,
//!    so nothing expires. An owner is *silent* if a lease of its is overdue, is in its last quarter and within 5
//!    minutes of its end, or expired within the last hour. Expiry is held if either of these is true:
//!    - More than 20 owners are silent, and they are more than a fifth of the owners that have leases.
//!    - At least 3 owners have leases, and nobody at all has renewed anything since an overdue lease was half over.
//!
//!    A hold lasts for as long as that is so. An administrator can end the overdue leases with `revoke --overdue`.
//! 4. **A late renewal.** An overdue lease can be renewed up to the moment at which it is ended.
//!
//! A lease that expires by this rule has *lapsed*; one that an administrator ends has not, and makes no owner silent.
//!
//! An allocation without a lease never expires. Two other things time out here:
//!
//! - A token that was never handed out is given up after `pending_timeout`, which starts again after an outage.
//! - An allocation from Consul's login route ends when Consul has expired its token.

use std::time::Duration;

use time::OffsetDateTime;

use super::{Broker, JobOutcome};
use crate::{
    model::{Actor, AllocationRef, Lease},
    server::{
        error::Result,
        store::{Cause, DeploymentState, Ending, LeaseFilter},
        timing,
    },
};

/// Many are silent only if they are more than this many owners,
const FEW_OWNERS: u64 = 20;
/// and more than one in this many.
const SMALL_SHARE: u64 = 5;
/// With fewer owners than this, total silence is as likely to mean that they are dead.
const SMALLEST_FLEET: u64 = 3;
/// A node renews at least this many times in each lease. A lease with less than one such interval left has missed
/// several renewals, and is close to its end.
const RENEWALS_PER_LEASE: u32 = 4;

impl Broker {
    pub async fn expire(&self) -> Result<JobOutcome> {
        let deployment = self.store.deployment.read().await?;
        let abandoned = match pending_cutoff(&deployment, self.settings.pending_timeout.0) {
            Some(cutoff) => self.store.endings.abandon_pending_since(cutoff).await?,
            None => 0,
        };
        let logins = self.store.leases.list_expired_logins(deployment.now - timing::CONSUL_CLOCK_MARGIN).await?;
        let logins = self.end_expired(logins, Cause::Expired).await?;
        let leases = self.end_expired(self.lapsed_leases(&deployment).await?, Cause::Lapsed).await?;

        let outcome = JobOutcome::of_batches(&[abandoned, logins, leases]);
        if outcome.done > 0 {
            self.wake_deleters();
        }
        Ok(outcome)
    }

    /// One batch of the leases that expire now. It also begins or ends the hold.
    async fn lapsed_leases(&self, deployment: &DeploymentState) -> Result<Vec<AllocationRef>> {
        let Some(silence) = self.measure_silence(deployment).await? else {
            if deployment.expiry_held {
                self.set_hold(false).await?;
            }
            return Ok(Vec::new());
        };
        self.set_hold(silence.calls_for_a_hold()).await?;
        // It is read again, as a hold or an outage may have begun or ended while this replica was counting.
        match past_every_grace(&self.store.deployment.read().await?, deployment.now) {
            Some(filter) if !silence.calls_for_a_hold() => Ok(self.store.leases.list_overdue(filter).await?),
            _ => Ok(Vec::new()),
        }
    }

    /// `None` if no lease would expire even without a hold.
    async fn measure_silence(&self, deployment: &DeploymentState) -> Result<Option<Silence>> {
        let (leases, now) = (&self.store.leases, deployment.now);
        let Some(up_since) = up_since(deployment) else { return Ok(None) };
        let Some(overdue) = leases.summarize_overdue(past_grace(up_since, now)).await? else { return Ok(None) };
        // Nodes that fall silent together become overdue over one renewal interval. By looking that far ahead, we see
        // all of them before the first one's lease is ended.
        let look_ahead = (overdue.longest_lease / RENEWALS_PER_LEASE).min(Lease::MAX_RENEWAL_INTERVAL);
        let silent_owners = leases.count_silent_owners(now, look_ahead, RENEWALS_PER_LEASE, timing::SILENT_FOR).await?;
        Ok(Some(Silence {
            silent_owners,
            owners: leases.count_owners((silent_owners * SMALL_SHARE).max(SMALLEST_FLEET)).await?,
            nobody_renews: deployment.last_renewal < overdue.latest_half_time,
        }))
    }

    async fn set_hold(&self, held: bool) -> Result<()> {
        match (self.store.deployment.set_hold(held).await?, held) {
            (true, true) => tracing::warn!("expiry is held: too many lease holders are silent at once"),
            (true, false) => tracing::info!("expiry is no longer held"),
            (false, _) => {}
        }
        Ok(())
    }

    /// Those that have been renewed since they were read are left alone.
    async fn end_expired(&self, allocations: Vec<AllocationRef>, cause: Cause) -> Result<usize> {
        Ok(self.store.endings.end_many(allocations, &Ending::at_once(cause, Actor::Broker)).await?.allocations as usize)
    }
}

struct Silence {
    silent_owners: u64,
    /// The owners that have leases. They are counted only as far as could matter.
    owners: u64,
    nobody_renews: bool,
}

impl Silence {
    fn calls_for_a_hold(&self) -> bool {
        let many_are_silent = self.silent_owners > FEW_OWNERS && self.silent_owners * SMALL_SHARE > self.owners;
        let all_are_silent = self.owners >= SMALLEST_FLEET && self.nobody_renews;
        many_are_silent || all_are_silent
    }
}

/// When the last outage ended, or `None` during one.
fn up_since(deployment: &DeploymentState) -> Option<OffsetDateTime> {
    (deployment.now - deployment.last_heartbeat <= timing::MAX_HEARTBEAT_GAP).then_some(deployment.up_since)
}

/// The leases that are overdue at `at`, and whose grace since `start` is over by then.
fn past_grace(start: OffsetDateTime, at: OffsetDateTime) -> LeaseFilter {
    let elapsed = Duration::try_from(at - start).unwrap_or(Duration::ZERO);
    LeaseFilter { overdue_at: at, shorter_than: (elapsed <= timing::MAX_GRACE).then_some(elapsed) }
}

/// The same since both the last outage and the last hold. `None` during either.
fn past_every_grace(deployment: &DeploymentState, at: OffsetDateTime) -> Option<LeaseFilter> {
    let up_since = up_since(deployment).filter(|_| !deployment.expiry_held)?;
    Some(past_grace(deployment.hold_changed_at.map_or(up_since, |hold_ended| hold_ended.max(up_since)), at))
}

/// Tokens that have been `pending` since before this time are given up. `None` if none are yet.
fn pending_cutoff(deployment: &DeploymentState, timeout: Duration) -> Option<OffsetDateTime> {
    let cutoff = deployment.now - timeout;
    (up_since(deployment)? < cutoff).then_some(cutoff)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: OffsetDateTime = time::macros::datetime!(2026-03-01 12:00 UTC);

    fn ago(seconds: u64) -> OffsetDateTime {
        NOW - Duration::from_secs(seconds)
    }

    fn up_for(seconds: u64) -> DeploymentState {
        DeploymentState {
            id: uuid::Uuid::nil(),
            now: NOW,
            last_heartbeat: ago(1),
            up_since: ago(seconds),
            last_renewal: ago(1),
            expiry_held: false,
            hold_changed_at: None,
        }
    }

    /// Whether an overdue lease of this many seconds may expire.
    fn may_expire(deployment: &DeploymentState, lease: u64) -> bool {
        let filter = past_every_grace(deployment, NOW);
        filter.is_some_and(|filter| filter.shorter_than.is_none_or(|limit| Duration::from_secs(lease) < limit))
    }

    #[test]
    fn a_hold_begins_exactly_at_its_limits() {
        for (silent_owners, owners, nobody_renews, held) in [
            (20, 21, false, false),
            (21, 104, false, true),
            (21, 105, false, false),
            (2, 2, true, false),
            (3, 3, true, true),
        ] {
            let silence = Silence { silent_owners, owners, nobody_renews };
            assert_eq!(silence.calls_for_a_hold(), held, "{silent_owners} of {owners}");
        }
    }

    #[test]
    fn nothing_times_out_during_an_outage_and_no_lease_during_a_hold() {
        let outage = DeploymentState { last_heartbeat: ago(4), ..up_for(9999) };
        assert!(!may_expire(&outage, 5) && pending_cutoff(&outage, Duration::from_secs(1)).is_none());
        assert!(!may_expire(&DeploymentState { expiry_held: true, ..up_for(9999) }, 5));
    }

    #[test]
    fn a_grace_is_the_lease_or_ten_minutes_since_the_last_outage_or_hold() {
        for (since, lease, expires) in [(60, 60, false), (61, 60, true), (600, 86_400, false), (601, 86_400, true)] {
            assert_eq!(may_expire(&up_for(since), lease), expires, "after an outage: {since}, {lease}");
            let after_hold = DeploymentState { hold_changed_at: Some(ago(since)), ..up_for(9999) };
            assert_eq!(may_expire(&after_hold, lease), expires, "after a hold: {since}, {lease}");
        }
    }

    #[test]
    fn the_pending_timeout_starts_again_after_an_outage() {
        assert_eq!(pending_cutoff(&up_for(600), Duration::from_secs(600)), None);
        assert_eq!(pending_cutoff(&up_for(601), Duration::from_secs(600)), Some(ago(600)));
    }
}
