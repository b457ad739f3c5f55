//! Who may read and write grants, and which grant covers a task.
//!
//! A grant is its service's operators' to read and write, in the grant's own cluster and scope. A grant that *adds
//! rights*, by roles, policies or `global`, gives more than an operator has, so changing one needs `acl:write` there.

use std::cmp::Reverse;

use super::{
    decision::{Decision, Denial, GrantAdvice, Proof},
    roles::{ServiceAt, caller},
};
use crate::{
    consul::Right,
    model::{
        Actor, ClusterName, Grant, GrantName, GrantTerms, NodeName, Nodes, Principal, Scope, ServiceName,
        default_cluster,
    },
    server::auth::facts::{Facts, Freshness},
};

/// The answer to a caller who asks whether it is an operator. It allows nothing.
#[derive(Debug)]
pub struct OperatorCheck {
    pub allowed: bool,
}

#[derive(Debug)]
pub struct MayReadGrant(Grant);

#[derive(Debug)]
pub struct MayPutGrant {
    name: GrantName,
    terms: GrantTerms,
    existing: Option<Grant>,
    by: Principal,
}

#[derive(Debug)]
pub struct MayDeleteGrant {
    grant: Grant,
    by: Principal,
}

pub fn check_operator(
    facts: &Facts,
    service: &ServiceName,
    cluster: &ClusterName,
    scope: &Scope,
) -> Decision<OperatorCheck> {
    let service = ServiceAt { service, cluster, scope };
    let caller = caller(facts, cluster, service.operator_rights(facts), Freshness::Current)?;
    Ok(OperatorCheck { allowed: service.has_operator(facts, caller) })
}

pub fn read_grant(facts: &Facts, name: &GrantName) -> Decision<MayReadGrant> {
    let grant = named(facts, name)?;
    operator(facts, &grant.terms)?;
    if grant.deleted { Err(Denial::NoGrant(name.clone()).into()) } else { Ok(MayReadGrant(grant.clone())) }
}

pub fn put_grant(facts: &Facts, name: &GrantName, terms: &GrantTerms) -> Decision<MayPutGrant> {
    let by = writer(facts, terms)?;
    let existing = facts.grant(name)?.filter(|grant| !grant.deleted);
    if let Some(Grant { terms: old, .. }) = existing {
        if old.service != terms.service || old.cluster != terms.cluster || !old.scope.same_as(&terms.scope) {
            return Err(Denial::GrantNameTaken(name.clone()).into());
        }
        // Taking the added rights away is a change to them too.
        if adds_rights(old) && !adds_rights(terms) {
            writer(facts, old)?;
        }
    }
    Ok(MayPutGrant { name: name.clone(), terms: terms.clone(), existing: existing.cloned(), by })
}

/// Also for a grant that is already deleted, so that its tokens can still be revoked.
pub fn delete_grant(facts: &Facts, name: &GrantName) -> Decision<MayDeleteGrant> {
    let grant = named(facts, name)?;
    Ok(MayDeleteGrant { by: writer(facts, &grant.terms)?, grant: grant.clone() })
}

/// Of one service's grants, the one that gives `node` its token. If several cover it, the broker prefers:
/// 1. one that adds rights; 2. one for that exact node; 3. the longest prefix; 4. the first by name.
pub(super) fn covering<'a>(grants: &'a [Grant], service: ServiceAt, node: &NodeName) -> Option<&'a Grant> {
    let covers = |terms: &GrantTerms| {
        let has_node = match &terms.nodes {
            Nodes::Exactly(name) => name == node,
            Nodes::StartingWith(prefix) => node.as_str().starts_with(prefix.as_str()),
        };
        has_node
            && terms.service == *service.service
            && terms.cluster == *service.cluster
            && terms.scope.same_as(service.scope)
    };
    grants.iter().filter(|grant| covers(&grant.terms)).max_by_key(|Grant { terms, name, .. }| {
        let closeness = match &terms.nodes {
            Nodes::Exactly(_) => usize::MAX,
            Nodes::StartingWith(prefix) => prefix.as_str().len(),
        };
        (adds_rights(terms), closeness, Reverse(name))
    })
}

fn adds_rights(terms: &GrantTerms) -> bool {
    terms.global || !terms.roles.is_empty() || !terms.policies.is_empty()
}

/// The grant of this name, live or deleted. Only a token that Consul knows hears that there is none.
fn named<'a>(facts: &'a Facts, name: &GrantName) -> Decision<&'a Grant> {
    if let Some(grant) = facts.grant(name)? {
        return Ok(grant);
    }
    caller(facts, &default_cluster(), Vec::new(), Freshness::Current)?;
    Err(Denial::NoGrant(name.clone()).into())
}

fn writer(facts: &Facts, terms: &GrantTerms) -> Decision<Principal> {
    if !adds_rights(terms) {
        return operator(facts, terms);
    }
    let right = Right::AclWrite(terms.scope.clone());
    let caller = caller(facts, &terms.cluster, vec![right.clone()], Freshness::Current)?;
    if caller.has(&right) {
        Ok(caller.principal.clone())
    } else {
        Err(Denial::GrantAddsRights(terms.cluster.clone(), terms.scope.clone()).into())
    }
}

fn operator(facts: &Facts, terms: &GrantTerms) -> Decision<Principal> {
    let service = ServiceAt { service: &terms.service, cluster: &terms.cluster, scope: &terms.scope };
    let caller = caller(facts, service.cluster, service.operator_rights(facts), Freshness::Current)?;
    if service.has_operator(facts, caller) {
        Ok(caller.principal.clone())
    } else {
        Err(service.not_an_operator(facts, GrantAdvice::None))
    }
}

impl Proof for OperatorCheck {
    fn operator_checks(&self) -> impl Iterator<Item = bool> {
        std::iter::once(self.allowed)
    }
}

impl Proof for MayReadGrant {
    fn operator_checks(&self) -> impl Iterator<Item = bool> {
        std::iter::once(true)
    }
}

impl Proof for MayPutGrant {
    fn operator_checks(&self) -> impl Iterator<Item = bool> {
        (!adds_rights(&self.terms)).then_some(true).into_iter()
    }
}

impl Proof for MayDeleteGrant {
    fn operator_checks(&self) -> impl Iterator<Item = bool> {
        (!adds_rights(&self.grant.terms)).then_some(true).into_iter()
    }
}

impl MayReadGrant {
    pub fn into_grant(self) -> Grant {
        self.0
    }
}

impl MayPutGrant {
    pub fn name(&self) -> &GrantName {
        &self.name
    }

    pub fn terms(&self) -> &GrantTerms {
        &self.terms
    }

    /// The live grant of that name. The proof holds only for this very version of it, or if there is still none.
    pub fn existing(&self) -> Option<&Grant> {
        self.existing.as_ref()
    }

    pub fn actor(&self) -> Actor {
        Actor::Token(self.by.clone())
    }
}

impl MayDeleteGrant {
    /// The proof holds only for this very version of it.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn actor(&self) -> Actor {
        Actor::Token(self.by.clone())
    }
}
