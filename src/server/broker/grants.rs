//! Grants: an operator's standing permission, so that operator tokens stay off the nodes.

use std::{cmp::Reverse, sync::Arc};

use moka::future::Cache;
use uuid::Uuid;

use super::{Broker, Error, Result, access::Intent};
use crate::{
    model::{Name, Secret, ServiceName, Task},
    server::store::{Cause, Ended, Filter, Grant, GrantTerms, ServiceGrants},
};

/// How often a write starts over because another got in between its check and its commit.
const MAX_RACES: usize = 8;
const MAX_REMEMBERED: u64 = 16_384;

/// Each service's grants as they were last read. They may be out of date, so whatever rests on them is committed only
/// while their revision is current.
pub struct RememberedGrants(Cache<ServiceName, ServiceGrants>);

impl RememberedGrants {
    pub fn new() -> Self {
        let weight = |_: &ServiceName, list: &ServiceGrants| list.grants.len().try_into().unwrap_or(u32::MAX);
        Self(Cache::builder().max_capacity(MAX_REMEMBERED).weigher(weight).build())
    }

    /// The grant for this task on this node, if one is remembered, and its revision.
    pub async fn best(&self, task: &Task, node: &Name) -> Option<(Grant, Uuid)> {
        let list = self.0.get(task.service()?).await?;
        Some((best(&list.grants, task, node)?.clone(), list.revision))
    }
}

/// Whether its tokens can do more than a local service identity, and so more than its operator.
pub fn adds_rights(terms: &GrantTerms) -> bool {
    terms.global || !terms.roles.is_empty() || !terms.policies.is_empty()
}

/// Of one service's grants, the one for this task on this node: one that adds rights first, then an exact node, then
/// the longest prefix, then the first name.
fn best<'a>(grants: &'a [Grant], task: &Task, node: &Name) -> Option<&'a Grant> {
    let covers = |terms: &GrantTerms| {
        let by_prefix = terms.node_prefix.as_ref().is_some_and(|prefix| node.as_str().starts_with(prefix.as_str()));
        (by_prefix || terms.node.as_ref() == Some(node))
            && terms.cluster == task.cluster
            && terms.scope.same_as(&task.scope)
    };
    grants.iter().filter(|grant| covers(&grant.terms)).max_by_key(|Grant { terms, name, .. }| {
        let prefix_length = terms.node_prefix.as_ref().map(|prefix| prefix.as_str().len());
        (adds_rights(terms), terms.node.is_some(), prefix_length, Reverse(name))
    })
}

impl Broker {
    /// The grant for this task on this node, as the database has it now.
    pub(super) async fn grant_covering(
        &self,
        service: &ServiceName,
        task: &Task,
        node: &Name,
    ) -> Result<Option<Grant>> {
        let list = self.store.grant_list_for(service).await?;
        let grant = best(&list.grants, task, node).cloned();
        let RememberedGrants(remembered) = &self.remembered_grants;
        if list.grants.is_empty() {
            remembered.invalidate(service).await;
        } else {
            remembered.insert(service.clone(), list).await;
        }
        Ok(grant)
    }

    pub async fn grant_get(&self, credential: &Secret, name: &Name) -> Result<Grant> {
        let (grant, _) = self.grant_for(credential, name, Intent::Read).await?;
        if grant.deleted { Err(no_grant(name)) } else { Ok(grant) }
    }

    /// Returns the grant, and whether it is new.
    pub async fn grant_put(&self, credential: &Secret, name: &Name, terms: &GrantTerms) -> Result<(Grant, bool)> {
        let actor = self.authorize_grant(credential, terms, Intent::Write).await?.to_string();
        for _ in 0..MAX_RACES {
            let Some(old) = self.store.grant_get(name).await?.filter(|grant| !grant.deleted) else {
                match self.store.grant_create(name, terms, &actor).await? {
                    Some(grant) => return Ok((grant, true)),
                    None => continue,
                }
            };
            if old.terms.service != terms.service
                || old.terms.cluster != terms.cluster
                || !old.terms.scope.same_as(&terms.scope)
            {
                return Err(Error::Conflict(format!(
                    "grant {name} is for another service, cluster, namespace or partition, and these cannot change; \
                     use another name"
                )));
            }
            if old.terms == *terms {
                return Ok((old, false));
            }
            if adds_rights(&old.terms) && !adds_rights(terms) {
                self.authorize_grant(credential, &old.terms, Intent::Write).await?;
            }
            if let Some(grant) = self.store.grant_update(&old, terms, &actor).await? {
                return Ok((grant, false));
            }
        }
        Err(contended(name))
    }

    /// Stops new tokens. With `revoke` it ends the running ones too, also when the grant was deleted earlier.
    pub async fn grant_delete(self: &Arc<Self>, credential: &Secret, name: &Name, revoke: bool) -> Result<Ended> {
        for _ in 0..MAX_RACES {
            let (grant, actor) = self.grant_for(credential, name, Intent::Write).await?;
            let broker = self.clone();
            let delete = async move {
                if !grant.deleted && !broker.store.grant_delete(&grant, &actor).await? {
                    return Ok(None);
                }
                if !revoke {
                    return Ok(Some(Ended::default()));
                }
                let filter = Filter { grant_ids: Some(vec![grant.id]), ..Filter::default() };
                broker.end_matching(Some(&filter), Some((Cause::Revoked, &actor))).await.map(Some)
            };
            if let Some(ended) = self.detach(delete).await? {
                return Ok(ended);
            }
        }
        Err(contended(name))
    }

    /// The grant of this name, live or deleted, and the caller as an actor.
    async fn grant_for(&self, credential: &Secret, name: &Name, intent: Intent) -> Result<(Grant, String)> {
        let Some(grant) = self.store.grant_get(name).await? else {
            self.judge(self.default_cluster()?, credential, &[]).await?;
            return Err(no_grant(name));
        };
        let caller = self.authorize_grant(credential, &grant.terms, intent).await?;
        Ok((grant, caller.to_string()))
    }
}

fn no_grant(name: &Name) -> Error {
    Error::NotFound(format!("there is no grant {name}"))
}

fn contended(name: &Name) -> Error {
    Error::Unavailable(format!("grant {name} keeps changing under this request; try again"))
}
