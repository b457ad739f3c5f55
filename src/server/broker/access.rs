//! Who may do what.
//!
//! | Action | Needs | Decided in |
//! |---|---|---|
//! | name a node | a node token for it | [`Broker::authorize_order`] |
//! | get a task's token | a grant that covers the node, an operator token, or a JWT | [`Broker::authorize_order`] |
//! | repeat a PUT | the same again, and the lease key or to be the owner | [`Broker::authorize_repeat`] |
//! | renew | the lease key | [`Broker::renew`] |
//! | release or read an allocation | the lease key, the owner's token, or an administrator | [`Broker::authorize_holder`] |
//! | read, write or delete a grant | an operator token; `acl:write` to change one that adds rights | [`Broker::authorize_grant`] |
//! | list, audit, status, bulk revoke, reconcile | an administrator | [`Broker::authorize_admin`] |

use std::{collections::BTreeSet, sync::Arc};

use uuid::Uuid;

use super::{Broker, Error, Holder, Order, Result, grants, judge::Verdict};
use crate::{
    consul::Right,
    model::{DEFAULT_CLUSTER, Name, Scope, Secret, ServiceName, Task},
    server::store::{Allocation, Creator, Grant, GrantTerms},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Read,
    Write,
}

/// What an order's Consul token has been shown to allow.
#[derive(Debug)]
pub struct Authority {
    /// `None` for an order of logins alone, with no node.
    pub caller: Option<Creator>,
    /// The caller is the order's node, and not merely one of many with the same token.
    is_the_node: bool,
    /// For each task, the grant that it gets its token through, if any.
    pub grants: Vec<Option<Grant>>,
    /// Set if any of those came from memory. This authority then holds only while that revision is current.
    pub grants_revision: Option<Uuid>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GrantSource {
    Memory,
    Database,
}

/// In what capacity a caller may touch one allocation.
#[derive(Debug)]
pub enum Standing {
    LeaseKey,
    Owner(Creator),
    Administrator(Creator),
}

impl Broker {
    /// The SI policy, as a plain yes or no.
    pub async fn policy_check(
        &self,
        credential: &Secret,
        cluster: &Name,
        scope: &Scope,
        service: &ServiceName,
    ) -> Result<bool> {
        let verdict =
            self.judge(self.cluster(cluster.as_str())?, credential, &self.operator_rights(service, scope)).await?;
        Ok(self.is_operator(&verdict, service, scope))
    }

    /// Logins are left to Consul, when they are made.
    pub(super) async fn authorize_order(&self, order: &Order, source: GrantSource) -> Result<Authority> {
        let mut authority = Authority {
            caller: None,
            is_the_node: false,
            grants: vec![None; order.tasks.len()],
            grants_revision: None,
        };
        let mut wanted: Vec<(usize, &Task, &ServiceName)> = (order.tasks.iter().enumerate())
            .filter_map(|(index, task)| Some((index, task, task.service().filter(|_| task.login.is_none())?)))
            .collect();
        if order.node.is_none() && wanted.is_empty() {
            return Ok(authority);
        }
        let credential = order.credential.as_ref().ok_or_else(no_token)?;
        let rights_in = |cluster: &str, wanted: &[(usize, &Task, &ServiceName)]| -> Vec<Right> {
            let there = wanted.iter().filter(|(_, task, _)| task.cluster.as_str() == cluster);
            there.flat_map(|(_, task, service)| self.operator_rights(service, &task.scope)).collect()
        };

        let mut verdicts = Vec::<Arc<Verdict>>::new();
        if let Some(node) = &order.node {
            let rights = [node_rights(node).into(), rights_in(DEFAULT_CLUSTER, &wanted)].concat();
            let verdict = self.judge_cached(self.default_cluster()?, credential, rights).await?;
            if !verdict.has(&Right::NodeWrite(node.clone())) {
                return Err(Error::Denied(format!(
                    "this token is not node {node}'s: it needs the rule node \"{node}\" {{ policy = \"write\" }}"
                )));
            }
            authority.is_the_node = self.proves_node(&verdict, node);
            verdicts.push(verdict);
            if authority.is_the_node {
                for (index, task, service) in &wanted {
                    let remembered = match source {
                        GrantSource::Memory => self.remembered_grants.best(task, node).await,
                        GrantSource::Database => None,
                    };
                    authority.grants[*index] = match remembered {
                        Some((grant, revision)) if *authority.grants_revision.get_or_insert(revision) == revision => {
                            Some(grant)
                        }
                        _ => self.grant_covering(service, task, node).await?,
                    };
                }
                // A token is shown to another cluster only for a task there that no grant covers.
                wanted.retain(|(index, ..)| authority.grants[*index].is_none());
            }
        }

        for cluster in wanted.iter().map(|(_, task, _)| &task.cluster).collect::<BTreeSet<_>>() {
            if verdicts.iter().all(|verdict| verdict.caller.cluster != *cluster) {
                let rights = rights_in(cluster.as_str(), &wanted);
                match self.judge_cached(self.cluster(cluster.as_str())?, credential, rights).await {
                    Ok(verdict) => verdicts.push(verdict),
                    // Another cluster may know it, and then it is a known caller without rights here.
                    Err(Error::Unauthenticated(_)) if !verdicts.is_empty() => {}
                    Err(error) => return Err(error),
                }
            }
        }
        for (_, task, service) in wanted {
            let verdict = verdicts.iter().find(|verdict| verdict.caller.cluster == task.cluster);
            if !verdict.is_some_and(|verdict| self.is_operator(verdict, service, &task.scope)) {
                let remedy = match &order.node {
                    Some(node) if authority.is_the_node => {
                        format!("or an operator must add a grant that covers node {node}")
                    }
                    Some(_) => {
                        "and cannot use a grant, as it can write other nodes too (see allow_shared_node_tokens)".into()
                    }
                    None => "or the request must name a node that a grant covers".into(),
                };
                return Err(Error::Denied(format!(
                    "{}, {remedy}",
                    self.not_an_operator(service, &task.cluster, &task.scope)
                )));
            }
        }
        authority.caller = verdicts.first().map(|verdict| verdict.caller.clone());
        Ok(authority)
    }

    /// Says nothing of the allocation but that it exists, until the caller has shown that it is theirs.
    pub(super) fn authorize_repeat(&self, order: &Order, authority: &Authority, allocation: &Allocation) -> Result<()> {
        if holds_lease_key(order.lease_key.as_ref(), allocation) {
            return Ok(());
        }
        let same_jwts = allocation.jwt_digest.is_some()
            && allocation.jwt_digest == order.jwt_digest()
            && allocation.read_at - allocation.created_at < self.settings.pending_timeout.0;
        let is_owner = match &allocation.creator {
            Some(creator) => {
                authority.caller.as_ref() == Some(creator) || (authority.is_the_node && order.node == allocation.node)
            }
            None => same_jwts,
        };
        if !is_owner {
            Err(Error::Conflict(format!(
                "allocation {} is held by another owner; use another ID, or send its lease key in X-Lease-Key",
                allocation.id
            )))
        } else if order.lease_key.is_some() {
            // Answering would leave the caller renewing with a key that does not work.
            Err(wrong_lease_key())
        } else if allocation.jwt_digest.is_some() && !same_jwts {
            // A node's token must not fetch the token that a workload's JWT earned.
            Err(Error::Unauthenticated("repeating a login needs the allocation's lease key in X-Lease-Key".into()))
        } else {
            Ok(())
        }
    }

    /// Finds an allocation for someone who may release or read it.
    pub(super) async fn authorize_holder(
        &self,
        id: &Name,
        holder: &Holder,
        intent: Intent,
    ) -> Result<(Allocation, Standing)> {
        if holder.lease_key.is_none() && holder.credential.is_none() {
            return Err(Error::Unauthenticated(
                "send the lease key in X-Lease-Key, or a Consul token in X-Consul-Token".into(),
            ));
        }
        let Some(allocation) = self.store.allocation_get(id).await? else {
            if let (None, Some(credential)) = (&holder.lease_key, &holder.credential) {
                self.judge(self.default_cluster()?, credential, &[]).await?;
            }
            return Err(no_allocation(id));
        };
        if holds_lease_key(holder.lease_key.as_ref(), &allocation) {
            return Ok((allocation, Standing::LeaseKey));
        }
        let credential = holder.credential.as_ref().ok_or_else(wrong_lease_key)?;

        // Without a creator, the node is only a label that a caller wrote.
        let node = allocation.creator.as_ref().and(allocation.node.as_ref());
        let rights: Vec<_> = node.into_iter().flat_map(node_rights).chain([admin_right(intent)]).collect();
        let mut refusal = match self.judge(self.default_cluster()?, credential, &rights).await {
            Ok(verdict) => {
                let is_owner = match node {
                    Some(node) if !verdict.has(&Right::NodeWrite(node.clone())) => false,
                    Some(node) if self.proves_node(&verdict, node) => true,
                    _ => allocation.creator.as_ref() == Some(&verdict.caller),
                };
                // A management token can write every node, and must still end others' allocations as `revoked`.
                let is_administrator = verdict.has(&admin_right(intent));
                if is_owner && (!is_administrator || allocation.creator.as_ref() == Some(&verdict.caller)) {
                    return Ok((allocation, Standing::Owner(verdict.caller)));
                } else if is_administrator {
                    return Ok((allocation, Standing::Administrator(verdict.caller)));
                }
                not_the_holder(id)
            }
            Err(error) => error,
        };
        // Last, so that an administrator's token is never shown to another cluster.
        let elsewhere = allocation.creator.as_ref().filter(|creator| creator.cluster.as_str() != DEFAULT_CLUSTER);
        if let Some(cluster) = elsewhere.and_then(|creator| self.clusters.get(&creator.cluster)) {
            match self.judge(cluster, credential, &[]).await {
                Ok(verdict) if elsewhere == Some(&verdict.caller) => {
                    return Ok((allocation, Standing::Owner(verdict.caller)));
                }
                Ok(_) if !refusal.is_retryable() => refusal = not_the_holder(id),
                Ok(_) | Err(Error::Unauthenticated(_)) => {}
                Err(error) => refusal = error,
            }
        }
        Err(refusal)
    }

    /// Judged in the grant's own cluster and scope. Never cached.
    pub(super) async fn authorize_grant(
        &self,
        credential: &Secret,
        terms: &GrantTerms,
        intent: Intent,
    ) -> Result<Creator> {
        let GrantTerms { service, cluster, scope, .. } = terms;
        let in_cluster = self.cluster(cluster.as_str())?;
        if intent == Intent::Write && grants::adds_rights(terms) {
            let right = Right::AclWrite(scope.clone());
            let verdict = self.judge(in_cluster, credential, std::slice::from_ref(&right)).await?;
            let why = format!(
                "a grant with roles, policies or global needs acl:write (acl = \"write\") in cluster {cluster}{scope}"
            );
            return if verdict.has(&right) { Ok(verdict.caller) } else { Err(Error::Denied(why)) };
        }
        let verdict = self.judge(in_cluster, credential, &self.operator_rights(service, scope)).await?;
        if self.is_operator(&verdict, service, scope) {
            Ok(verdict.caller)
        } else {
            Err(Error::Denied(self.not_an_operator(service, cluster, scope)))
        }
    }

    /// Never cached.
    pub(super) async fn authorize_admin(&self, credential: &Secret, intent: Intent) -> Result<Creator> {
        let verdict = self.judge(self.default_cluster()?, credential, &[admin_right(intent)]).await?;
        if verdict.has(&admin_right(intent)) {
            return Ok(verdict.caller);
        }
        let access = if intent == Intent::Write { "write" } else { "read" };
        Err(Error::Denied(format!(
            "this needs an administrator: a token with acl:{access} (acl = \"{access}\") in the default cluster"
        )))
    }

    fn operator_rights(&self, service: &ServiceName, scope: &Scope) -> Vec<Right> {
        let mut rights = vec![Right::ServiceWrite(service.clone(), scope.clone())];
        rights.extend(self.settings.strict_policy.then(|| Right::SidecarWrite(service.clone(), scope.clone())));
        rights
    }

    fn is_operator(&self, verdict: &Verdict, service: &ServiceName, scope: &Scope) -> bool {
        let allowed = self.operator_rights(service, scope).iter().all(|right| verdict.has(right));
        self.metrics.policy_checks_total.with_label_values(&[if allowed { "allowed" } else { "denied" }]).inc();
        allowed
    }

    fn not_an_operator(&self, service: &ServiceName, cluster: &Name, scope: &Scope) -> String {
        let sidecar = if self.settings.strict_policy {
            format!(" and the same for {service}-sidecar-proxy")
        } else {
            String::new()
        };
        format!(
            "this token is not an operator for service {service} in cluster {cluster}{scope}: it needs \
             service:write, by a rule such as service \"{service}\" {{ policy = \"write\" }}{sidecar}"
        )
    }

    /// A token that can write other nodes by prefix does not show which of them is calling.
    fn proves_node(&self, verdict: &Verdict, node: &Name) -> bool {
        verdict.has(&Right::NodeWrite(node.clone()))
            && (self.settings.allow_shared_node_tokens || !verdict.has(&Right::NodePrefixWrite(node.clone())))
    }
}

fn node_rights(node: &Name) -> [Right; 2] {
    [Right::NodeWrite(node.clone()), Right::NodePrefixWrite(node.clone())]
}

fn admin_right(intent: Intent) -> Right {
    match intent {
        Intent::Read => Right::AclRead,
        Intent::Write => Right::AclWrite(Scope::default()),
    }
}

pub fn holds_lease_key(key: Option<&Secret>, allocation: &Allocation) -> bool {
    key.is_some_and(|key| key.digest() == allocation.lease_key_digest)
}

pub fn no_token() -> Error {
    Error::Unauthenticated("send a Consul token in X-Consul-Token, or as Authorization: Bearer".into())
}

pub fn wrong_lease_key() -> Error {
    Error::Unauthenticated("X-Lease-Key is not this allocation's lease key".into())
}

pub fn no_allocation(id: &Name) -> Error {
    Error::NotFound(format!("there is no allocation {id}"))
}

fn not_the_holder(id: &Name) -> Error {
    Error::Denied(format!("allocation {id} needs its lease key, its owner's Consul token, or an administrator"))
}
