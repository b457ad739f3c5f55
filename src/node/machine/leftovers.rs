//! After a revocation, removing what the program registered by itself.
//!
//! Its token is dead, so the agent cannot report the stop. The broker removes nothing while the service has another live
//! token on this node, and Consul does not say which token registered what. But such an entry gives itself away: its
//! check fails at the agent, and the catalog never hears of it. That is a *leftover*. A live instance is never one, as
//! its check passes, or else its own token reports the failure.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use crate::{
    blocking,
    client::Connection,
    consul::{
        self, Calls,
        agent::{Check, Entry},
    },
    model::{Scope, ServiceName, printable},
    node::{local_agent::LocalAgent, log::note},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a failure must stay unreported. With a live token, the agent reports one at once.
const UNREPORTED_FOR: Duration = Duration::from_secs(3);

pub struct Leftovers {
    pub service: ServiceName,
    pub scope: Scope,
    pub agent: LocalAgent,
    /// It has the node's own token, which is used only for the entries of `service` and its sidecar.
    pub connection: Connection,
    /// As long as the token would have lingered.
    pub limit: Duration,
}

impl Leftovers {
    pub async fn remove(self) {
        let Self { service, scope, agent, connection, limit } = self;
        let removal = async {
            let Ok(Ok(token)) = blocking::run(move || connection.token()).await else { return Ok(()) };
            remove_as_they_turn_up(&agent.client().await.with_token(&token).in_scope(scope), service.as_str()).await
        };
        if let Ok(Err(error)) = timeout(limit, removal).await {
            note(format_args!("cannot see whether the catalog still shows the stopped command: {error}"));
        }
    }
}

/// Returns once it has removed some, or none can turn up any more.
async fn remove_as_they_turn_up(calls: &Calls<'_>, service: &str) -> Result<(), consul::Error> {
    let (mut unreported_since, mut has_removed) = (BTreeMap::new(), false);
    let mut is_first = true;
    loop {
        let healthy = healthy_in_the_catalog(calls, service).await?;
        unreported_since.retain(|id, _| healthy.get(id).is_some_and(Check::is_critical));
        if healthy.is_empty() || (has_removed && !healthy.values().any(Check::is_critical)) {
            return Ok(());
        }
        if std::mem::take(&mut is_first) {
            note("waiting up to --linger for the stopped command's checks to fail, to take it out of the catalog");
        }
        for (id, check) in healthy.into_iter().filter(|(_, check)| check.is_critical()) {
            if unreported_since.entry(id).or_insert_with(Instant::now).elapsed() >= UNREPORTED_FOR {
                calls.deregister_from_catalog(&check.node, Entry::Service(&check.service_id)).await?;
                note(format_args!("removed `{}` from the catalog", printable(&check.service_id, 200)));
                has_removed = true;
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// The service's checks as the agent has them, by ID, apart from those that the catalog lacks or shows as critical.
async fn healthy_in_the_catalog(calls: &Calls<'_>, service: &str) -> Result<BTreeMap<String, Check>, consul::Error> {
    let mut healthy = BTreeMap::new();
    for (id, check) in calls.agent_checks_by_name(service).await? {
        if calls.catalog_check(&check.node, &id).await?.is_some_and(|shown| !shown.is_critical()) {
            healthy.insert(id, check);
        }
    }
    Ok(healthy)
}
