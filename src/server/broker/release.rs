//! Ending one allocation. Its tokens are queued in the same commit, and leave Consul in the background.

use super::Broker;
use crate::{
    model::{Allocation, AllocationState},
    server::{
        auth::policy::MayRelease,
        error::Result,
        store::{Cause, Ending},
    },
};

impl Broker {
    /// Returns the allocation as it has ended. That is durable by then.
    pub async fn release(&self, proof: MayRelease) -> Result<Allocation> {
        if proof.allocation().state == AllocationState::Ended {
            return Ok(proof.allocation().clone());
        }
        self.end(&proof).await?;
        self.read_again(proof.allocation()).await
    }

    pub(super) async fn end(&self, proof: &MayRelease) -> Result<()> {
        let cause = if proof.is_revocation() { Cause::Revoked } else { Cause::Released };
        let ending = Ending { allocation: proof.allocation().reference(), cause, actor: proof.actor() };
        self.store.endings.end(ending).await?;
        self.wake_deleters();
        Ok(())
    }
}
