//! Asking Consul who a caller is and what it may do. We parse no ACL rule.

use std::{sync::Arc, time::Duration};

use moka::future::Cache;

use super::{Broker, Cluster, Error, Lane, Result};
use crate::{
    consul::{self, Right},
    model::{Digest, Mark, Name, Secret},
    server::store::Creator,
};

const MAX_VERDICTS: u64 = 8192;
const MAX_FAMILIAR: u64 = 65_536;
const FAMILIAR_FOR: Duration = Duration::from_secs(24 * 60 * 60);

/// A caller that Consul knows, and those of the rights asked about that it has.
#[derive(Debug)]
pub struct Verdict {
    pub caller: Creator,
    granted: Vec<Right>,
}

impl Verdict {
    pub fn has(&self, right: &Right) -> bool {
        self.granted.contains(right)
    }
}

/// A cluster, a credential, and the rights asked about.
type Question = (Name, Digest, Vec<Right>);

pub struct VerdictCache {
    verdicts: Option<Cache<Question, Arc<Verdict>>>,
    /// Credentials that were good recently. This only picks their line at the rate limit; it grants nothing.
    familiar: Cache<Digest, ()>,
}

impl VerdictCache {
    pub fn new(ttl: Duration) -> Self {
        Self {
            verdicts: (!ttl.is_zero()).then(|| Cache::builder().max_capacity(MAX_VERDICTS).time_to_live(ttl).build()),
            familiar: Cache::builder().max_capacity(MAX_FAMILIAR).time_to_live(FAMILIAR_FOR).build(),
        }
    }

    pub fn is_familiar(&self, credential: &Secret) -> bool {
        self.familiar.contains_key(&credential.digest())
    }

    pub async fn set_familiar(&self, credential: &Secret, good: bool) {
        let digest = credential.digest();
        if good { self.familiar.insert(digest, ()).await } else { self.familiar.invalidate(&digest).await }
    }
}

impl Broker {
    /// As [`Self::judge`], but a verdict may be `auth_cache_ttl` old, and concurrent misses share a call.
    pub(super) async fn judge_cached(
        &self,
        cluster: &Cluster,
        credential: &Secret,
        rights: Vec<Right>,
    ) -> Result<Arc<Verdict>> {
        let Some(cache) = &self.verdicts.verdicts else {
            return self.judge(cluster, credential, &rights).await.map(Arc::new);
        };
        let key = (cluster.name.clone(), credential.digest(), rights);
        let cached = cache.get(&key).await;
        self.metrics.auth_cache_lookups_total.with_label_values(&[if cached.is_some() { "hit" } else { "miss" }]).inc();
        if let Some(verdict) = cached {
            return Ok(verdict);
        }
        let ask = async { self.judge(cluster, credential, &key.2).await.map(Arc::new) };
        Box::pin(cache.try_get_with_by_ref(&key, ask)).await.map_err(Arc::unwrap_or_clone)
    }

    pub(super) async fn judge(&self, cluster: &Cluster, credential: &Secret, rights: &[Right]) -> Result<Verdict> {
        let unknown = || Error::Unauthenticated(format!("cluster {} does not know this Consul token", cluster.name));
        if !credential.is_header_safe() || credential.expose() == "anonymous" {
            return Err(unknown());
        }
        cluster.admit(Lane::Check { familiar: self.verdicts.is_familiar(credential) }, 1).await?;

        // `authorize` alone would believe an agent's cache, which keeps a deleted token for 30 seconds.
        let calls = cluster.client.with_token(credential);
        let token = match calls.token_self().await {
            Ok(token) if !token.is_anonymous() => token,
            Ok(_) | Err(consul::Error::NotFound | consul::Error::Denied(_)) => {
                self.verdicts.set_familiar(credential, false).await;
                return Err(unknown());
            }
            Err(error) => return Err(cluster.error(error)),
        };
        if Mark::find(&token.description, self.deployment).is_some() {
            // It can write its own service, so a stolen one could otherwise mint its successors.
            return Err(Error::Denied(
                "a token that this broker issued is not a credential here; use a node or operator token".into(),
            ));
        }
        self.verdicts.set_familiar(credential, true).await;

        let allowed = calls.authorize(rights, &token.home()).await.map_err(|error| match error {
            consul::Error::NotFound | consul::Error::Denied(_) => Error::Unavailable(format!(
                "the agent of cluster {} does not know this token yet; try again",
                cluster.name
            )),
            error => cluster.error(error),
        })?;
        let granted = rights.iter().zip(allowed).filter(|(_, allowed)| *allowed).map(|(right, _)| right.clone());
        Ok(Verdict {
            caller: Creator { cluster: cluster.name.clone(), accessor: token.accessor },
            granted: granted.collect(),
        })
    }
}
