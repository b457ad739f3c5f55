//! The calls about tokens that others made, and about what shows whether those are still of use.

use std::collections::{BTreeMap, HashSet};

use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};
use time::{OffsetDateTime, UtcOffset};
use uuid::Uuid;

use super::{
    Calls, Error, Links, ListOf,
    acl::MAX_QUESTIONS,
    links::{LINK_FIELDS, POLICIES, ROLES},
    sidecar::sidecar_name,
    token::{Scoped, accessor_or_nil},
};
use crate::model::{Scope, Secret, ServiceName};

type Result<T> = std::result::Result<T, Error>;

/// Consul sets these itself. The namespace and the partition are sent as the call's scope.
const NOT_WRITTEN_BACK: [&str; 5] = ["Hash", "CreateIndex", "ModifyIndex", "Namespace", "Partition"];

/// A token with every field that Consul gave it. An update replaces a whole token, so it must start from one of these.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct WholeToken {
    #[serde(rename = "AccessorID", deserialize_with = "accessor_or_nil")]
    pub accessor: Uuid,
    #[serde(rename = "SecretID")]
    secret: Option<Secret>,
    #[serde(default, with = "time::serde::rfc3339::option")]
    create_time: Option<OffsetDateTime>,
    #[serde(default, with = "time::serde::rfc3339::option")]
    expiration_time: Option<OffsetDateTime>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

impl WholeToken {
    /// `None` if the reader lacks `acl:write`.
    pub fn secret(&self) -> Option<&Secret> {
        self.secret.as_ref().filter(|secret| secret.expose() != "<hidden>")
    }

    pub fn description(&self) -> &str {
        self.text("Description").unwrap_or_default()
    }

    pub fn auth_method(&self) -> Option<&str> {
        self.text("AuthMethod")
    }

    pub fn is_global(&self) -> bool {
        self.fields.get("Local") != Some(&Value::Bool(true))
    }

    /// To the microsecond, as Postgres keeps it. A token from before Consul 1.4 has none, shown as year 1.
    pub fn created_at(&self) -> Option<OffsetDateTime> {
        let at = self.create_time.filter(|at| at.year() > 1)?.checked_to_offset(UtcOffset::UTC)?;
        at.replace_microsecond(at.microsecond()).ok()
    }

    pub fn expires_at(&self) -> Option<OffsetDateTime> {
        self.expiration_time?.checked_to_offset(UtcOffset::UTC)
    }

    /// Its namespace and partition, which only Enterprise reports.
    pub fn home(&self) -> Scope {
        Scope {
            namespace: self.text("Namespace").and_then(|name| name.parse().ok()),
            partition: self.text("Partition").and_then(|name| name.parse().ok()),
        }
    }

    pub fn links(&self) -> Links {
        Links::among(&self.fields)
    }

    /// Whether it has rules of its own, as before Consul 1.4. A read shows them, and a list only says so.
    pub fn is_legacy(&self) -> bool {
        self.text("Rules").is_some() || self.fields.get("Legacy") == Some(&Value::Bool(true))
    }

    /// A field that has entries and that we do not know, such as a kind of link in a newer Consul.
    pub fn unknown_field(&self) -> Option<&str> {
        let has_entries = |value: &Value| match value {
            Value::Array(entries) => !entries.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => false,
        };
        let mut fields = self.fields.iter().map(|(field, value)| (field.as_str(), value));
        fields.find(|(field, value)| has_entries(value) && !LINK_FIELDS.contains(field)).map(|(field, _)| field)
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str().filter(|text| !text.is_empty())
    }
}

#[derive(Deserialize)]
struct Identified {
    #[serde(rename = "ID")]
    id: String,
}

#[derive(Deserialize)]
struct OnNode {
    #[serde(rename = "Node")]
    node: String,
}

impl Calls<'_> {
    /// A consistent read. [`Error::NotFound`] may be about the calling token.
    pub async fn whole_token(&self, accessor: Uuid) -> Result<WholeToken> {
        self.large_json("token_read", self.request(Method::GET, &format!("/v1/acl/token/{accessor}?consistent"))).await
    }

    /// Writes `token` back with these links in place of its own. Its secret and its expiry stay, as they are left out.
    pub async fn token_set_links(&self, token: &WholeToken, links: &Links) -> Result<()> {
        let mut body = token.fields.clone();
        body.retain(|field, _| !LINK_FIELDS.contains(&field.as_str()) && !NOT_WRITTEN_BACK.contains(&field.as_str()));
        body.extend(links.fields());
        let request = self.write(Method::PUT, &format!("/v1/acl/token/{}", token.accessor), body);
        self.large_json::<IgnoredAny>("token_update", request).await.map(drop)
    }

    /// The IDs of those policies and roles in `links` that are not to be found here.
    pub async fn unknown_link_ids(&self, links: &Links) -> Result<Vec<String>> {
        let mut unknown = Vec::new();
        for (field, one, all) in [(POLICIES, "policy", "policies"), (ROLES, "role", "roles")] {
            let mut missed = Vec::new();
            for id in links.ids(field) {
                let read = self.request(Method::GET, &format!("/v1/acl/{one}/{id}?consistent"));
                match self.json::<Identified>("link_read", read).await {
                    Ok(_) => {}
                    Err(error @ (Error::Unreachable(_) | Error::NotReady(_))) => return Err(error),
                    Err(_) => missed.push(id.to_owned()),
                }
            }
            // Each version refuses such a read in its own way. Only the list is proof.
            if !missed.is_empty() {
                let list = self.request(Method::GET, &format!("/v1/acl/{all}?consistent"));
                let listed: Vec<Identified> = self.large_json("link_list", list).await?;
                unknown.extend(missed.into_iter().filter(|id| listed.iter().all(|known| known.id != *id)));
            }
        }
        Ok(unknown)
    }

    /// The IDs of the roles that carry `global-management`.
    pub async fn management_roles(&self, of: ListOf<'_>) -> Result<HashSet<String>> {
        let keep = |role: Map<String, Value>| {
            Some(role.get("ID")?.as_str()?.to_owned()).filter(|_| Links::among(&role).has_global_management())
        };
        let request = self.request(Method::GET, "/v1/acl/roles?consistent").query(&of.query());
        Ok(self.streamed_list("link_list", request, keep).await?.into_iter().collect())
    }

    /// The agent's verdict on reading each of these services or nodes. Consul leaves the others out of its catalog.
    pub async fn may_read(&self, resource: &str, names: &[&str], scope: &Scope) -> Result<Vec<bool>> {
        let question =
            |name| Scoped::new(json!({"Resource": resource, "Segment": name, "Access": "read"}), scope.clone());
        let mut verdicts = Vec::with_capacity(names.len());
        for names in names.chunks(MAX_QUESTIONS) {
            verdicts.extend(self.ask_agent(&names.iter().map(question).collect::<Vec<_>>()).await?);
        }
        Ok(verdicts)
    }

    pub async fn catalog_services(&self) -> Result<Vec<String>> {
        let request = self.request(Method::GET, "/v1/catalog/services?consistent");
        let services: BTreeMap<String, IgnoredAny> = self.large_json("catalog_list", request).await?;
        Ok(services.into_keys().collect())
    }

    pub async fn catalog_nodes(&self) -> Result<Vec<String>> {
        self.nodes_in("/v1/catalog/nodes?consistent").await
    }

    /// The node of each instance of a service, and of each of its sidecars.
    pub async fn catalog_nodes_of(&self, service: &ServiceName) -> Result<Vec<String>> {
        let mut nodes = self.nodes_in(&format!("/v1/catalog/service/{service}?consistent")).await?;
        let sidecar = sidecar_name(service);
        nodes.extend(self.nodes_in(&format!("/v1/catalog/service/{sidecar}?consistent")).await?);
        Ok(nodes)
    }

    async fn nodes_in(&self, path: &str) -> Result<Vec<String>> {
        let entries: Vec<OnNode> = self.large_json("catalog_list", self.request(Method::GET, path)).await?;
        Ok(entries.into_iter().map(|entry| entry.node).collect())
    }
}
