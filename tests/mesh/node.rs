//! The node `web-01`: a client agent with the node's token, and the servers that it belongs to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use crate::support::*;

pub struct Node {
    pub agent: Consul,
    pub broker: Broker,
    pub stack: Stack,
}

impl Node {
    pub async fn start() -> Self {
        Self::with(json!({})).await
    }

    /// `config` is added to the client agent's.
    pub async fn with(mut config: Value) -> Self {
        let stack = Stack::start().await;
        config["node_name"] = "web-01".into();
        config["acl"]["tokens"]["agent"] = stack.node.as_str().into();
        let setup = stack.setup();
        let (agent, broker) = tokio::join!(stack.consul.client_agent_with(config), setup.start());
        stack.grant_web(&broker).await;
        Self { agent, broker, stack }
    }

    /// Lets the node have tokens for a service other than `web`. Returns the token of that service's operator.
    pub async fn grant(&self, service: &str) -> String {
        let operator = self.stack.consul.operator_token(service).await;
        let grant = json!({"service": service, "node": "web-01"});
        self.broker.put(&format!("/v1/grants/{service}")).token(&operator).json(grant).await.expect(201);
        operator
    }

    /// Posts to `/v1/rotations` or `/v1/revocations`, for the allocation that has this token.
    pub async fn order(&self, route: &str, secret: &str) {
        let token = self.stack.consul.token_self(secret).await.expect("the token is gone already");
        let selection = json!({"accessor_id": token["AccessorID"]});
        assert_eq!(self.broker.post(route).token(&self.stack.admin).json(selection).await.expect(200)["tokens"], 1);
    }

    /// The IDs of the services that the catalog has on this node.
    pub async fn catalog(&self) -> Vec<String> {
        keys(&self.stack.consul.get("/v1/catalog/node/web-01").await["Services"])
    }

    /// The catalog's checks on this node's services, by ID.
    pub async fn checks(&self) -> BTreeMap<String, Value> {
        let checks = self.stack.consul.get("/v1/health/node/web-01").await;
        let of_services = checks.as_array().unwrap().iter().filter(|check| check["ServiceID"] != "");
        of_services.map(|check| (text(&check["CheckID"]), check.clone())).collect()
    }

    pub async fn check_becomes(&self, id: &str, status: &str) {
        let has_status = async || self.checks().await.get(id).is_some_and(|check| check["Status"] == status);
        eventually(&format!("the catalog shows {id} as {status}"), has_status).await;
    }

    /// Sets a TTL check at the agent, and waits until the catalog shows that. The agent can report it only while the
    /// token that registered the check lives.
    pub async fn reports(&self, id: &str, status: &str) {
        self.agent.put(&format!("/v1/agent/check/update/{id}"), json!({"Status": status})).await;
        self.check_becomes(id, status).await;
    }

    /// The IDs of the instances of a service that Consul would send traffic to.
    pub async fn passing(&self, service: &str) -> Vec<String> {
        let found = self.stack.consul.get(&format!("/v1/health/service/{service}?passing")).await;
        found.as_array().unwrap().iter().map(|entry| text(&entry["Service"]["ID"])).collect()
    }

    /// The tokens that the agent keeps with its services and checks. No route shows them, but its data folder does.
    pub fn stored_tokens(&self) -> BTreeSet<String> {
        let folders = ["data/services", "data/checks"].map(|folder| self.agent.scratch.join(folder));
        let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten();
        let files = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        files.map(|file| text(&serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap()["Token"])).collect()
    }
}

pub fn keys(object: &Value) -> Vec<String> {
    object.as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
