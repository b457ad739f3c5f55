//! Clearing Consul's catalog after a revocation.
//!
//! An agent reports a service's health with the token that registered it. Once that token is deleted, the catalog
//! keeps what it last heard, and a compromised node will not tidy up. So a revocation notes each *site* that it
//! touches, which is one service on one proven node, in the commit that ends the allocation. This job then removes the
//! service and its sidecar from that node:
//!
//! - It waits until the site's revoked tokens are gone, as an agent would put the entries back with them.
//! - It leaves a site that still has a live token, as Consul does not say which token registered what.
//! - If a token still lingers there, it does all that again once that token is gone too.
//!
//! A release or an expiry notes no site.

use std::sync::atomic::Ordering;

use futures::{StreamExt, stream};
use time::OffsetDateTime;

use crate::{
    model::{Site, TokenState},
    server::{
        broker::{Broker, JobOutcome},
        clusters::{Class, Cluster, ManagementClient},
        error::Result,
        store::{Removal, Removed},
        timing,
    },
};

const SITES_PER_PASS: usize = 64;
/// A deletion waits behind this many removals for each site at most, as they share a rate limit.
const ENTRIES_AT_A_TIME: usize = 4;
pub(super) const PARALLELISM: usize = 8;
pub(super) const LACKS_RIGHTS: &str =
    "the broker's token lacks write on services or read on nodes; see deploy/consul/broker.hcl";

#[derive(Debug, PartialEq)]
enum SiteState {
    InUse,
    /// A token is being deleted or made there.
    Changing,
    /// No token is left there, apart from those that linger until this time.
    Abandoned {
        lingering_until: Option<OffsetDateTime>,
    },
}

impl SiteState {
    /// From each token's state, and the time until which it lingers.
    fn of(tokens: impl Iterator<Item = (TokenState, Option<OffsetDateTime>)>) -> Self {
        tokens.fold(Self::Abandoned { lingering_until: None }, |site, token| match (site, token) {
            (Self::InUse, _) | (_, (TokenState::Active | TokenState::Missing, _)) => Self::InUse,
            (Self::Changing, _) | (_, (TokenState::Pending, _) | (TokenState::Revoking, None)) => Self::Changing,
            (Self::Abandoned { lingering_until }, (_, until)) => {
                Self::Abandoned { lingering_until: lingering_until.max(until) }
            }
        })
    }
}

impl Broker {
    pub async fn clear_catalog(&self, cluster: &Cluster) -> Result<JobOutcome> {
        // Deletions go first. Removals share the rate limit, Consul and Postgres with them, and mostly wait for them.
        let is_deleting =
            cluster.limits.has_deletions_waiting() || cluster.has_deletion_backlog.load(Ordering::Relaxed);
        if !cluster.is_up() || is_deleting {
            return Ok(JobOutcome::default());
        }
        let consul = cluster.management_client().await?;
        let removals = self.store.catalog_removals.claim(&cluster.name, consul.datacenter(), SITES_PER_PASS).await?;
        let clearing: Vec<_> = removals.iter().map(|removal| self.clear_site(cluster, &consul, removal)).collect();
        // One that fails comes back when its claim lapses, and does not stop the others.
        let outcomes: Vec<_> = stream::iter(clearing).buffer_unordered(PARALLELISM).collect().await;
        let done = outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().filter(|is_done| *is_done).count();
        Ok(JobOutcome { done, more: removals.len() == SITES_PER_PASS && done > 0 })
    }

    /// Returns false if the removal was postponed, as a token is being made or deleted at the site.
    async fn clear_site(&self, cluster: &Cluster, consul: &ManagementClient, removal: &Removal) -> Result<bool> {
        let (removals, site) = (&self.store.catalog_removals, &removal.site);
        let mut removed = Vec::new();
        let again_at = match self.remove_entries(cluster, consul, site, &mut removed).await {
            Ok(None) => return Ok(removals.finish(removal, Removed::Skipped, None).await.map(|()| true)?),
            Ok(Some(SiteState::Abandoned { lingering_until })) => lingering_until,
            Ok(Some(SiteState::InUse)) => None,
            // What it has removed so far goes into the audit trail now, as the next try will not find it.
            unfinished if !removed.is_empty() => {
                let now = self.store.deployment.read().await?.now;
                removals.finish(removal, Removed::Entries(removed), Some(now)).await?;
                return unfinished.map(|_| false);
            }
            Ok(Some(SiteState::Changing)) => {
                return Ok(removals.postpone(removal, timing::JOB_INTERVAL / 2).await.map(|()| false)?);
            }
            Err(error) => return Err(error),
        };
        let removed = if removed.is_empty() { Removed::Nothing } else { Removed::Entries(removed) };
        Ok(removals.finish(removal, removed, again_at).await.map(|()| true)?)
    }

    /// Goes on for as long as the site is abandoned. Returns its last state, or `None` if the broker lacks the rights.
    async fn remove_entries(
        &self,
        cluster: &Cluster,
        consul: &ManagementClient,
        site: &Site,
        removed: &mut Vec<String>,
    ) -> Result<Option<SiteState>> {
        let mut state = self.site_state(site).await?;
        let SiteState::Abandoned { .. } = state else { return Ok(Some(state)) };
        let Some(ids) = consul.catalog_ids(site).await.map_err(|error| cluster.error(error))? else {
            tracing::warn!(cluster = %site.cluster, node = %site.node, service = %site.service, "not clearing the catalog: {LACKS_RIGHTS}");
            return Ok(None);
        };
        for ids in ids.chunks(ENTRIES_AT_A_TIME) {
            cluster.limits.acquire(Class::Revoke, ids.len()).await?;
            // A new instance may have started while we waited, and the entries may be its own by now.
            state = self.site_state(site).await?;
            let SiteState::Abandoned { .. } = state else { break };
            consul.remove_from_catalog(site, ids).await.map_err(|error| cluster.error(error))?;
            removed.extend_from_slice(ids);
        }
        Ok(Some(state))
    }

    async fn site_state(&self, site: &Site) -> Result<SiteState> {
        let tokens = self.store.catalog_removals.tokens_at(site).await?;
        Ok(SiteState::of(tokens.into_iter().map(|token| (token.state, token.lingers_until))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_cleared_only_when_no_token_is_left_there() {
        use TokenState::*;
        let abandoned = |lingering_until| SiteState::Abandoned { lingering_until };
        let [soon, later] = [1, 2].map(|seconds| OffsetDateTime::from_unix_timestamp(seconds).ok());
        for (tokens, expected) in [
            (&[][..], abandoned(None)),
            (&[(Revoked, None)], abandoned(None)),
            (&[(Revoking, later), (Revoking, soon)], abandoned(later)),
            (&[(Revoking, None), (Revoking, soon)], SiteState::Changing),
            (&[(Pending, None)], SiteState::Changing),
            (&[(Active, None), (Revoking, None)], SiteState::InUse),
            (&[(Revoking, None), (Missing, None)], SiteState::InUse),
        ] {
            assert_eq!(SiteState::of(tokens.iter().copied()), expected, "{tokens:?}");
        }
    }
}
