//! What the holder of an allocation does with it: read, renew, release. With the lease key, none of it needs Consul.

use super::{
    Broker, Error, Result,
    access::{Intent, Standing, holds_lease_key, no_allocation, wrong_lease_key},
};
use crate::{
    model::{AllocationState, Name, Secret},
    server::store::{Activation, Allocation, Cause, Ending},
};

const LEASE_KEY_ACTOR: &str = "lease-key";

/// What a caller brought to show that an allocation is its to touch.
#[derive(Debug)]
pub struct Holder {
    pub lease_key: Option<Secret>,
    pub credential: Option<Secret>,
}

impl Broker {
    pub async fn read(&self, id: &Name, holder: &Holder) -> Result<Allocation> {
        Ok(self.authorize_holder(id, holder, Intent::Read).await?.0)
    }

    /// Returns once the ending is durable. The tokens leave Consul in the background.
    pub async fn release(&self, id: &Name, holder: &Holder) -> Result<Allocation> {
        let (allocation, standing) = self.authorize_holder(id, holder, Intent::Write).await?;
        if allocation.state == AllocationState::Ended {
            return Ok(allocation);
        }
        let (cause, actor) = match standing {
            Standing::LeaseKey => (Cause::Released, LEASE_KEY_ACTOR.to_owned()),
            Standing::Owner(caller) => (Cause::Released, caller.to_string()),
            Standing::Administrator(caller) => (Cause::Revoked, caller.to_string()),
        };
        self.store.allocation_end(Ending { target: allocation.target(), cause, actor }).await?;
        self.wake_revokers();
        self.read_again(&allocation).await
    }

    /// An overdue lease can be renewed until it has been ended.
    pub async fn renew(&self, id: &Name, lease_key: &Secret) -> Result<Allocation> {
        let mut allocation = self.store.allocation_get(id).await?.ok_or_else(|| no_allocation(id))?;
        if !holds_lease_key(Some(lease_key), &allocation) {
            return Err(wrong_lease_key());
        }
        match allocation.state {
            AllocationState::Active => {
                if let Some(renewed) = self.store.lease_renew(&allocation).await? {
                    self.note_renewal(renewed.at);
                    return Ok(Allocation { expires_at: renewed.target.expires_at, ..allocation });
                }
                allocation = self.read_again(&allocation).await?;
            }
            AllocationState::Pending => {
                Box::pin(self.activate_if_in_consul(&allocation)).await?;
                allocation = self.read_again(&allocation).await?;
            }
            AllocationState::Ended => {}
        }
        allocation.end_reason.map_or(Ok(allocation), |reason| Err(Error::Ended(reason)))
    }

    pub(super) async fn renew_if_active(&self, id: &Name, lease_key: &Secret) -> Result<()> {
        let held =
            self.store.allocation_get(id).await?.filter(|allocation| holds_lease_key(Some(lease_key), allocation));
        if let Some(allocation) = held
            && let Some(renewed) = self.store.lease_renew(&allocation).await?
        {
            self.note_renewal(renewed.at);
        }
        Ok(())
    }

    /// Whoever renews a `pending` allocation probably holds its tokens, and Postgres lost the commit that said so.
    async fn activate_if_in_consul(&self, allocation: &Allocation) -> Result<()> {
        let confirm = async {
            for row in &allocation.tokens {
                let cluster = self.cluster(row.cluster.as_str())?;
                cluster.admit(super::Lane::Check { familiar: false }, 1).await?;
                if row.accessor().is_none()
                    || cluster.session().await?.find(&[row]).await.map_err(|error| cluster.error(error))?[0].is_none()
                {
                    return Ok(false);
                }
            }
            Ok::<_, Error>(true)
        };
        match tokio::time::timeout(super::REQUEST_BUDGET / 3, confirm).await {
            Ok(Ok(true)) => {
                let Allocation { id, revision, .. } = allocation;
                let activation =
                    Activation { id: id.clone(), revision: *revision, lease: None, actor: LEASE_KEY_ACTOR.into() };
                if let Some(activated) = self.store.allocation_activate(activation).await? {
                    self.note_renewal(activated.at);
                }
            }
            Ok(Ok(false)) => {}
            // Consul cannot say. Tokens that may be in use must not time out meanwhile.
            Ok(Err(_)) | Err(_) => self.store.lease_restart_pending(allocation).await?,
        }
        Ok(())
    }

    /// The same allocation, and not a later one with its ID.
    async fn read_again(&self, allocation: &Allocation) -> Result<Allocation> {
        let now = self.store.allocation_get(&allocation.id).await?;
        now.filter(|now| now.created_at == allocation.created_at).ok_or_else(|| no_allocation(&allocation.id))
    }
}
