//! Sending definitions to the agent, for the first time or with a new token, without changing anyone's health.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    body::Body,
    definitions::{Definitions, Form, Service, put_sidecar, sidecar_id},
    error::Error,
    ids::Ids,
};
use crate::consul::{
    Calls,
    agent::{self, Entry},
};

/// The TTL of a check that must keep its status.
const TEN_YEARS: &str = "87600h";

/// What the agent has now under the IDs of some definitions.
#[derive(Default)]
pub struct AtAgent {
    services: BTreeMap<String, agent::Service>,
    /// With the other checks of those services.
    checks: BTreeMap<String, agent::Check>,
}

impl AtAgent {
    pub async fn read(definitions: &Definitions, calls: &Calls<'_>) -> Result<Self, Error> {
        let mut found = Self::default();
        for (id, service) in &definitions.services {
            let failed = Error::of("look up the service", id, service.file.as_deref());
            found.services.extend(calls.agent_service(id).await.map_err(failed)?.map(|service| (id.clone(), service)));
        }
        let with_checks = definitions.checks.values().map(|check| &check.service_id);
        for id in definitions.services.keys().chain(with_checks).collect::<BTreeSet<_>>() {
            found.checks.extend(calls.agent_checks(id).await.map_err(Error::of("look up the checks of", id, None))?);
        }
        Ok(found)
    }

    /// Drops the definitions of what has been deregistered, or has become another service's.
    pub fn keep_only_present(&self, definitions: &mut Definitions) {
        for (id, name) in definitions.ids().services {
            if self.services.get(&id).is_none_or(|service| service.name != name) {
                definitions.forget_service(&id);
            }
        }
        definitions.checks.retain(|id, ours| self.checks.get(id).is_some_and(|it| it.service_id == ours.service_id));
    }

    /// Drops the definitions of those of `entries` that the agent had already.
    pub fn drop_present(&self, entries: &Ids, definitions: &mut Definitions) {
        for id in entries.services.keys().filter(|id| self.services.contains_key(*id)) {
            definitions.forget_service(id);
        }
        definitions.checks.retain(|id, _| !(entries.checks.contains_key(id) && self.checks.contains_key(id)));
    }

    /// The agent restores the status of a check that it replaces, but may sync to the catalog just before.
    fn with_status(&self, id: &str, mut check: Body) -> Body {
        if let Some(current) = self.checks.get(id) {
            check.set("Status", current.status.as_str());
        }
        check
    }
}

/// Registers every entry with the token of `calls`. An entry that Consul refuses is added to `refused`, and holds back
/// only its own checks.
pub async fn register(
    definitions: &Definitions,
    at_agent: &AtAgent,
    calls: &Calls<'_>,
    refused: &mut Ids,
) -> Result<(), Error> {
    let mut first_refusal = None;
    let mut is_accepted = |outcome: Result<(), Error>| match outcome {
        Err(error) if !error.is_transient() => {
            first_refusal.get_or_insert(error);
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    };
    for (id, service) in definitions.services.iter().filter(|(_, service)| !service.is_sidecar) {
        let outcome = register_service(id, service, definitions, at_agent, calls).await;
        if !is_accepted(outcome.map_err(Error::of("register the service", id, service.file.as_deref())))? {
            refused.services.insert(id.clone(), service.name.clone());
            refused.services.extend(definitions.sidecar_of(id).map(|sidecar| (sidecar_id(id), sidecar.name.clone())));
        }
    }
    for (id, check) in definitions.checks.iter().filter(|(_, check)| !refused.services.contains_key(&check.service_id))
    {
        let Form::Separate(body) = &check.form else { continue };
        let outcome = calls.register_check(&at_agent.with_status(id, Body::clone(body))).await;
        if !is_accepted(outcome.map_err(Error::of("register the check", id, check.file.as_deref())))? {
            refused.checks.insert(id.clone(), check.service_id.clone());
        }
    }
    for id in definitions.services.keys().filter(|id| !refused.services.contains_key(*id)) {
        is_accepted(take_over_maintenance(id, calls).await.map_err(Error::of(
            "keep the maintenance mode of",
            id,
            None,
        )))?;
    }
    first_refusal.map_or(Ok(()), Err)
}

async fn register_service(
    id: &str,
    service: &Service,
    definitions: &Definitions,
    at_agent: &AtAgent,
    calls: &Calls<'_>,
) -> Result<(), crate::consul::Error> {
    let mut body = service_body(id, service, inline_checks(id, definitions, at_agent), at_agent);
    let (sidecar_id, mut placeholder) = (sidecar_id(id), None);
    if let Some(sidecar) = definitions.sidecar_of(id) {
        let mut checks = inline_checks(&sidecar_id, definitions, at_agent);
        let defaults = default_checks(id, definitions, at_agent);
        // The agent makes up both default checks whenever a sidecar comes with none. So if only some are wanted, they
        // are spelled out, and if none is, a check that passes stands in for the moment of the registration.
        if !checks.is_empty() || defaults.len() < 2 {
            checks.extend(defaults);
            if checks.is_empty() {
                let id = placeholder.insert(format!("service:{sidecar_id}:placeholder"));
                checks.push(json!({"CheckID": id, "TTL": TEN_YEARS, "Status": "passing"}));
            }
        }
        put_sidecar(&mut body, service_body(&sidecar_id, sidecar, checks, at_agent));
    }
    calls.register_service(&body).await?;
    match placeholder {
        Some(id) => calls.deregister(Entry::Check(&id)).await,
        None => Ok(()),
    }
}

fn service_body(id: &str, service: &Service, checks: Vec<Value>, at_agent: &AtAgent) -> Body {
    let mut body = Body::clone(&service.body);
    body.set("Checks", checks);
    // With `enable_tag_override`, the tags are for others to change.
    let allows_override = body.get("EnableTagOverride").is_some_and(|allows| allows == true);
    if let Some(current) = at_agent.services.get(id).filter(|current| allows_override && current.enable_tag_override) {
        body.set("Tags", current.tags.clone());
    }
    body
}

/// Each has its ID spelled out, as the agent would number them anew once one is missing.
fn inline_checks(service_id: &str, definitions: &Definitions, at_agent: &AtAgent) -> Vec<Value> {
    let checks = definitions.checks.iter().filter(|(_, check)| check.service_id == service_id);
    let bodies = checks.filter_map(|(id, check)| {
        let Form::Inline(body) = &check.form else { return None };
        let mut body = at_agent.with_status(id, Body::clone(body));
        body.set("CheckID", id.as_str());
        Some(body.into())
    });
    bodies.collect()
}

/// The default checks that the sidecar of this service should have, as the agent defines them.
fn default_checks(service_id: &str, definitions: &Definitions, at_agent: &AtAgent) -> Vec<Value> {
    let sidecar_id = sidecar_id(service_id);
    let sidecar = at_agent.services.get(&sidecar_id);
    let host = sidecar.and_then(|it| it.proxy.as_ref()?.local_service_address.as_deref()).unwrap_or("127.0.0.1");
    let port = sidecar.map_or(0, |sidecar| sidecar.port);
    let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let checks = definitions.checks.iter().filter(|(_, check)| check.service_id == sidecar_id);
    let bodies = checks.filter_map(|(id, check)| {
        let mut body = match check.form {
            Form::SidecarListening => json!({"Name": "Connect Sidecar Listening", "TCP": address, "Interval": "10s"}),
            Form::SidecarAliasing => {
                json!({"Name": format!("Connect Sidecar Aliasing {service_id}"), "AliasService": service_id})
            }
            Form::Inline(_) | Form::Separate(_) => return None,
        };
        body["CheckID"] = id.as_str().into();
        body["Status"] = at_agent.checks.get(id).map(|current| current.status.as_str()).into();
        Some(body)
    });
    bodies.collect()
}

/// Maintenance mode is a check, which keeps the token that turned it on. If that token is deleted, the mode can never
/// be turned off in the catalog. Turning it on again changes nothing, and turning it off first would let traffic in.
/// So the check is replaced by one with the same ID, by which Consul knows it, that stays critical.
async fn take_over_maintenance(service_id: &str, calls: &Calls<'_>) -> Result<(), crate::consul::Error> {
    let id = format!("_service_maintenance:{service_id}");
    // Read just now, so as not to undo the work of someone who has turned the mode off meanwhile.
    let Some(check) = calls.agent_checks(service_id).await?.remove(&id) else { return Ok(()) };
    let body = json!({
        "ID": id,
        "ServiceID": service_id,
        "Name": check.name,
        "Notes": check.notes,
        "Status": "critical",
        "TTL": TEN_YEARS,
    });
    calls.register_check(&body).await
}
