//! Reading `--register` files, with the meaning that they have in the agent's configuration folder.
//!
//! That meaning differs from the API's in small ways, which are all made up for here. What the agent would drop in
//! silence is an error.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};

use super::{
    body::Body,
    definitions::{Definitions, put_sidecar, sidecar_id, take_sidecar},
    error::Error,
    hcl, schema,
};
use crate::{files, model::printable};

const KINDS: [&str; 5] = ["connect-proxy", "mesh-gateway", "terminating-gateway", "ingress-gateway", "api-gateway"];
/// The keys that say what a check does.
const CHECK_TYPES: [&str; 8] = ["args", "http", "tcp", "udp", "grpc", "h2ping", "os_service", "ttl"];

impl Definitions {
    /// An error names the file and the remedy.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut all = Self::default();
        for path in paths {
            let (text, name) = (files::read_text(path.as_ref())?, path.as_ref().display().to_string());
            all = all.with_file(&text, name.as_str().into()).with_context(|| format!("cannot register {name}"))?;
        }
        Ok(all)
    }

    fn with_file(mut self, text: &str, name: Arc<str>) -> Result<Self> {
        let document = if text.trim_start().starts_with(['{', '[']) {
            serde_json::from_str(text).context("it is not valid JSON")?
        } else {
            hcl::parse(text)?
        };
        let mut file = Body::new(schema::translate(document)?)?;
        let mut found = Vec::new();
        for service in take_all(&mut file, "Service")? {
            let id = service.text("ID").or_else(|| service.text("Name")).unwrap_or_default();
            found.push(Self::of_service(service_body(service, &id)?, Some(name.clone()))?);
        }
        for mut check in take_all(&mut file, "Check")? {
            ensure_one_type(&check)?;
            // The API insists on a name.
            if let (None, Some(id)) = (check.text("Name"), check.text("ID")) {
                check.set("Name", id);
            }
            found.push(Self::of_check(check, Some(name.clone()))?);
        }
        ensure!(!found.is_empty(), "it defines nothing; give it a `service` block");
        for definitions in found {
            if let Some(id) = definitions.ids().shared_with(&self.ids()) {
                bail!("the ID `{}` is defined twice; give each service and check its own `id`", printable(id, 200));
            }
            self = self.with(definitions);
            ensure!(self.is_within_bounds(), Error::TooMany);
        }
        Ok(self)
    }
}

/// The agent numbers the checks of a file's `checks` before its `check`.
fn take_all(body: &mut Body, singular: &str) -> Result<Vec<Body>> {
    Ok([body.take_list(&format!("{singular}s"))?, body.take_list(singular)?].concat())
}

fn service_body(mut service: Body, id: &str) -> Result<Body> {
    let kind = service.text("Kind");
    ensure!(kind.is_none_or(|kind| KINDS.contains(&kind.as_str())), "`kind` must be one of {}", KINDS.join(", "));
    if let Some(mut weights) = service.take("Weights").map(Body::new).transpose()? {
        for name in ["Passing", "Warning"] {
            let weight = weights.take(name).unwrap_or(1.into());
            weights.set(name, weight);
        }
        service.set("Weights", weights);
    }
    let mut checks = take_all(&mut service, "Check")?;
    for check in &mut checks {
        ensure_one_type(check)?;
        ensure!(
            check.text("ServiceID").is_none_or(|named| named == id),
            "a check inside a service has another `service_id`; remove that, or move the check to the top level"
        );
        // Such a check takes these from its service, and the API does not know them here.
        for name in ["ServiceID", "Namespace", "Partition"] {
            check.take(name);
        }
        if let Some(id) = check.take("ID") {
            check.set("CheckID", id);
        }
    }
    service.set("Checks", checks);
    if let Some(mut sidecar) = take_sidecar(&mut service)? {
        ensure!(sidecar.text("ID").is_none(), "remove the `id` of `sidecar_service`: the agent chooses it");
        ensure!(take_sidecar(&mut sidecar)?.is_none(), "a `sidecar_service` cannot have one of its own; remove it");
        put_sidecar(&mut service, service_body(sidecar, &sidecar_id(id))?);
    }
    Ok(service)
}

/// The agent would run only one of two types, and its API ignores a check that has none.
fn ensure_one_type(check: &Body) -> Result<()> {
    let has = |key: &str| check.get(key).is_some_and(|value| value != "");
    let types = CHECK_TYPES.into_iter().filter(|key| has(key)).count();
    let types = types + usize::from(has("alias_service") || has("alias_node"));
    ensure!(types == 1, "each check needs exactly one of {} and alias_service", CHECK_TYPES.join(", "));
    Ok(())
}
