//! Forgetting what is past its retention.

use std::{sync::Arc, time::Duration};

use super::{Job, Pass};
use crate::server::{
    broker::{Broker, Result},
    store::BATCH_SIZE,
};

const DEAD_REPLICA_RETENTION: Duration = Duration::from_secs(60);

pub struct Purge(pub Arc<Broker>);

impl Job for Purge {
    async fn pass(&mut self) -> Result<Pass> {
        let Broker { store, settings, .. } = &*self.0;
        store.purge_count_changes().await?;
        let counts = [
            store.purge_tokens(settings.retention.0).await?,
            store.purge_allocations(settings.retention.0).await?,
            store.purge_grants(settings.retention.0).await?,
            store.purge_audit(settings.audit_retention.0).await?,
            store.purge_replicas(DEAD_REPLICA_RETENTION).await?,
        ];
        Ok(Pass { done: counts.iter().sum(), more: counts.contains(&BATCH_SIZE) })
    }
}
