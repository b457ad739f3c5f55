//! Removing an instance's entries by their IDs, from the agent and from the catalog.
//!
//! The agent passes a removal on to the catalog with the token that registered the entry, which may be dead. So
//! whatever the catalog still shows afterwards is removed there directly.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::{error::Error, ids::Ids};
use crate::{
    consul::{self, Calls, agent::Entry},
    model::backoff,
};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Removal {
    /// What no token was allowed to remove from the agent: a node's token cannot write services. With its own token
    /// dead, such an entry stays out of the catalog.
    pub left_at_agent: Ids,
}

impl Ids {
    /// Removes these entries, and returns once the catalog no longer shows them, or fails after `limit`.
    ///
    /// Each call is tried with each of `tokens` in turn: the instance's own, if it may still live, and then the node's.
    /// The agent's node name is taken from its checks. `node` serves where it has none, and must be this agent's name
    /// for certain, as other nodes use the same IDs. With no name at all, the catalog is left to the agent.
    pub async fn remove(&self, tokens: &[Calls<'_>], node: Option<&str>, limit: Duration) -> Result<Removal, Error> {
        let deadline = Instant::now() + limit;
        let mut remover = Remover { ids: self, tokens, node: node.map(String::from) };
        let mut last_error = Error::Consul {
            action: "remove the instance's services".into(),
            cause: consul::Error::Unreachable("no answer in time".into()),
        };
        let attempts = async {
            for failures in 0.. {
                match remover.attempt().await {
                    // An unknown token here is a dead one, and every token has been tried.
                    Err(
                        error @ Error::Consul {
                            cause: consul::Error::Unreachable(_) | consul::Error::NotReady(_), ..
                        },
                    ) => {
                        last_error = error;
                    }
                    outcome => return Some(outcome),
                }
                sleep(backoff(failures, Duration::from_millis(50), Duration::from_secs(1))).await;
            }
            None
        };
        timeout_at(deadline, attempts).await.ok().flatten().unwrap_or(Err(last_error))
    }
}

struct Remover<'a> {
    ids: &'a Ids,
    tokens: &'a [Calls<'a>],
    node: Option<String>,
}

impl<'a> Remover<'a> {
    async fn attempt(&mut self) -> Result<Removal, Error> {
        let mut left_at_agent = Ids::default();
        for (entry, id, owner) in self.entries() {
            if !self.remove_from_agent(entry, owner).await.map_err(Error::of("deregister", id, None))? {
                let Ids { services, checks } = &mut left_at_agent;
                let left = if matches!(entry, Entry::Service(_)) { services } else { checks };
                left.insert(id.into(), owner.into());
            }
        }
        if let Some(node) = &self.node {
            for (entry, id, owner) in self.entries() {
                let failed = Error::of("clear the catalog of", id, None);
                self.remove_from_catalog(node, entry, owner).await.map_err(failed)?;
            }
        }
        Ok(Removal { left_at_agent })
    }

    /// Each entry, its ID, and what it belongs to. The checks of our own services are left out, and go with those: a
    /// service that lost its checks first would count as healthy.
    fn entries(&self) -> Vec<(Entry<'a>, &'a str, &'a str)> {
        let Ids { services, checks } = self.ids;
        let checks = checks.iter().filter(|(_, service_id)| !services.contains_key(*service_id));
        let checks = checks.map(|(id, service_id)| (Entry::Check(id), id.as_str(), service_id.as_str()));
        services.iter().map(|(id, name)| (Entry::Service(id), id.as_str(), name.as_str())).chain(checks).collect()
    }

    /// Whether the agent is now without it.
    async fn remove_from_agent(&mut self, entry: Entry<'_>, owner: &str) -> Result<bool, consul::Error> {
        let service_id = if let Entry::Service(id) = entry { id } else { owner };
        let checks = self.with_any_token(|calls| calls.agent_checks(service_id)).await?;
        if let Some(check) = checks.values().next() {
            self.node = Some(check.node.clone());
        }
        let is_ours = match entry {
            Entry::Service(id) => {
                self.with_any_token(|calls| calls.agent_service(id)).await?.is_some_and(|it| it.name == owner)
            }
            Entry::Check(id) => checks.contains_key(id),
        };
        if !is_ours {
            return Ok(true);
        }
        match self.with_any_token(|calls| calls.deregister(entry)).await {
            Err(consul::Error::Denied(_) | consul::Error::NotFound) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn remove_from_catalog(&self, node: &str, entry: Entry<'_>, owner: &str) -> Result<(), consul::Error> {
        if !self.is_in_catalog(node, entry, owner).await? {
            return Ok(());
        }
        self.with_any_token(|calls| calls.deregister_from_catalog(node, entry)).await?;
        if self.is_in_catalog(node, entry, owner).await? {
            return Err(consul::Error::NotReady("the catalog still shows it".into()));
        }
        Ok(())
    }

    async fn is_in_catalog(&self, node: &str, entry: Entry<'_>, owner: &str) -> Result<bool, consul::Error> {
        let shown_owner = match entry {
            Entry::Service(id) => self.with_any_token(|calls| calls.catalog_service_name(node, id)).await?,
            Entry::Check(id) => {
                self.with_any_token(|calls| calls.catalog_check(node, id)).await?.map(|check| check.service_id)
            }
        };
        Ok(shown_owner.as_deref() == Some(owner))
    }

    /// The outcome with the first token that Consul knows and allows.
    async fn with_any_token<T, F: Future<Output = Result<T, consul::Error>>>(
        &self,
        call: impl Fn(&'a Calls<'a>) -> F,
    ) -> Result<T, consul::Error> {
        let mut outcome = Err(consul::Error::NotFound);
        for calls in self.tokens {
            outcome = call(calls).await;
            if !matches!(outcome, Err(consul::Error::Denied(_) | consul::Error::NotFound)) {
                break;
            }
        }
        outcome
    }
}
