//! A Consul server, and a client agent whose own token is a node token.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    consul::{Calls, Client, Endpoint},
    model::Secret,
    node::registration::{Definitions, Ids, Registrations},
    sandbox::{Consul, ConsulOptions, ConsulRole, policy},
};

pub const NODE: &str = "web-01";

pub struct Rig {
    pub agent: Consul,
    pub server: Consul,
    pub node_token: Secret,
    client: Arc<Client>,
}

impl Rig {
    /// `config` is added to the client agent's.
    pub async fn with(config: Value) -> Self {
        let server = Consul::start(ConsulOptions::default()).await.unwrap();
        let (agent, node_token) = client_agent(&server, NODE, config).await;
        let client = Client::new(&Endpoint { address: Some(agent.url()), ..Endpoint::default() }, None).unwrap();
        Self { agent, server, node_token, client }
    }

    pub fn calls<'a>(&'a self, token: &'a Secret) -> Calls<'a> {
        self.client.with_token(token)
    }

    /// A new Service Identity token.
    pub async fn token(&self, service: &str) -> Secret {
        let token = self.put("/v1/acl/token", json!({"ServiceIdentities": [{"ServiceName": service}]})).await;
        Secret::new(token["SecretID"].as_str().unwrap())
    }

    /// At the client agent, with the management token; likewise `put`.
    pub async fn get(&self, path: &str) -> Value {
        self.agent.manage(Method::GET, path, None).await.unwrap()
    }

    pub async fn put(&self, path: &str, body: Value) -> Value {
        self.agent.manage(Method::PUT, path, Some(body)).await.unwrap()
    }

    /// The status of each check of a service on the node, as the catalog has it.
    pub async fn health(&self) -> BTreeMap<String, String> {
        let checks = self.get(&format!("/v1/health/node/{NODE}")).await;
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let checks = checks.as_array().unwrap().iter().filter(|check| check["CheckID"] != "serfHealth");
        checks.map(|check| (text(&check["CheckID"]), text(&check["Status"]))).collect()
    }

    pub async fn catalog(&self) -> Vec<String> {
        keys(&self.get(&format!("/v1/catalog/node/{NODE}")).await["Services"])
    }
}

pub async fn client_agent(server: &Consul, node: &str, mut config: Value) -> (Consul, Secret) {
    let node_token = server.create_token(&policy::node(node)).await.unwrap().secret;
    config["node_name"] = node.into();
    config["retry_join"] = json!([server.ports.serf_lan.address()]);
    config["acl"]["tokens"]["agent"] = node_token.as_str().into();
    let management_token = Some(server.management_token.clone());
    let options = ConsulOptions { role: ConsulRole::Client, management_token, config, binary: None };
    let agent = Consul::start(options).await.unwrap();
    // Until then, the agent judges tokens by Consul's legacy rules.
    eventually("the agent uses the new ACL system", async || {
        let this = agent.manage(Method::GET, "/v1/agent/self", None).await.unwrap();
        this["Member"]["Tags"].get("acls").is_none_or(|mode| mode == "1")
    })
    .await;
    (agent, Secret::new(node_token))
}

pub fn definitions(text: impl AsRef<[u8]>) -> anyhow::Result<Definitions> {
    let file = tempfile::Builder::new().suffix("-web.hcl").tempfile().unwrap();
    std::fs::write(&file, text).unwrap();
    Definitions::read(&[file])
}

/// Registrations, and the IDs that they last had recorded.
pub fn recorded() -> (Registrations, Arc<Mutex<Ids>>) {
    let record = Arc::new(Mutex::new(Ids::default()));
    let writer = record.clone();
    let registrations = Registrations::new(move |ids| {
        *writer.lock().unwrap() = ids;
        async { Ok(()) }
    });
    (registrations, record)
}

pub fn keys(object: &Value) -> Vec<String> {
    object.as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
