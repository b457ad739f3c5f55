//! A node as users have it: a client agent of its own, named `web-01`, with the node's token.

use std::{collections::BTreeSet, fs};

use crate::{machine::*, support::*};

pub struct Site {
    pub agent: Consul,
    pub broker: Broker,
    pub stack: Stack,
}

impl Site {
    pub async fn start() -> Self {
        Self::on(Stack::start().await, |setup| setup).await
    }

    pub async fn with_max_token_age() -> Self {
        Self::on(Stack::start().await, |setup| setup.set("max_token_age", "5s")).await
    }

    pub async fn on(stack: Stack, settings: impl FnOnce(BrokerSetup) -> BrokerSetup) -> Self {
        let config = json!({"node_name": "web-01", "acl": {"tokens": {"agent": stack.node}}});
        let setup = settings(stack.setup());
        let (agent, broker) = tokio::join!(stack.consul.client_agent_with(config), setup.start());
        stack.grant_web(&broker).await;
        Self { agent, broker, stack }
    }

    /// It has the file `web.hcl`, which defines the instance `id` of `web`.
    pub fn machine(&self, id: &str) -> Machine {
        let mut machine = Machine::new(&self.stack, &self.broker);
        machine.set("CONSUL_HTTP_ADDR", self.agent.url());
        machine.scratch.write("web.hcl", definition(id)).unwrap();
        machine
    }

    /// Puts a proxy between a machine and the broker.
    pub fn proxy_for(&self, machine: &mut Machine) -> ConsulProxy {
        let proxy = ConsulProxy::start(&self.broker.url);
        machine.set("SIBROKER_ADDR", proxy.url());
        proxy
    }

    /// The IDs of the services that the catalog has on this node.
    pub async fn catalog(&self) -> Vec<String> {
        let node = self.stack.consul.get("/v1/catalog/node/web-01").await;
        node["Services"].as_object().into_iter().flatten().map(|(id, _)| id.clone()).collect()
    }

    pub async fn catalog_shows(&self, ids: &[&str]) {
        eventually(&format!("the catalog shows {ids:?}"), async || self.catalog().await == ids).await;
    }

    /// As a program that registers itself does. Its check passes until [`Self::reports`] changes that.
    pub async fn self_register(&self, id: &str, token: &str) {
        self.agent.http().put("/v1/agent/service/register").token(token).json(registration(id)).await.expect(200);
        self.catalog_shows(&[id]).await;
    }

    /// Changes an instance's health at the agent, and waits until the catalog shows that. It gets there only while the
    /// token that registered the instance lives.
    pub async fn reports(&self, id: &str, status: &str) {
        self.agent.put(&format!("/v1/agent/check/update/service:{id}"), json!({"Status": status})).await;
        eventually(&format!("the catalog shows {id} as {status}"), async || {
            let checks = self.stack.consul.get("/v1/health/node/web-01").await;
            checks.as_array().unwrap().iter().any(|check| check["ServiceID"] == id && check["Status"] == status)
        })
        .await;
    }

    /// Makes the rotation of this token due.
    pub async fn rotate(&self, secret: &str) {
        let token = self.stack.consul.token_self(secret).await.unwrap();
        let body = json!({"accessor_id": token["AccessorID"]});
        self.broker.post("/v1/rotations").token(&self.stack.admin).json(body).await.expect(200);
    }

    pub async fn is_valid(&self, secret: &str) -> bool {
        self.stack.consul.is_valid(secret).await
    }

    /// Every allocation that the broker has ever made.
    pub async fn allocations(&self) -> BTreeSet<String> {
        let mut ids = BTreeSet::new();
        for state in ["pending", "active", "ended"] {
            let listed = self.broker.list(&format!("/v1/allocations?state={state}"), &self.stack.admin).await;
            ids.extend(listed.iter().map(|allocation| allocation["id"].as_str().unwrap().to_owned()));
        }
        ids
    }
}

pub fn definition(id: &str) -> String {
    format!("service {{\n  name = \"web\"\n  id = \"{id}\"\n  check {{ ttl = \"1h\", status = \"passing\" }}\n}}\n")
}

/// The same, as the agent's API takes it.
pub fn registration(id: &str) -> Value {
    json!({"Name": "web", "ID": id, "Check": {"TTL": "1h", "Status": "passing"}})
}

/// A broker that is too old for `after` answers so.
pub fn refuse_delays(proxy: &ConsulProxy) {
    let problem = json!({"status": 400, "title": "Bad Request", "code": "invalid_request", "retryable": false,
        "detail": "unknown field `after`", "request_id": "1"});
    proxy.on(delayed_release(), Fault::answer(400, problem.to_string())).keep();
}

pub fn delayed_release() -> When {
    method("DELETE").and(|request| request.parameter("after").is_some())
}

impl Machine {
    pub fn state(&self) -> Value {
        serde_json::from_slice(&fs::read(self.state_file()).unwrap()).unwrap()
    }

    /// The real token, with or without the relay.
    pub fn real_token(&self) -> String {
        fs::read_to_string(self.secret_file("relay_token")).unwrap_or_else(|_| self.token())
    }

    #[track_caller]
    pub fn assert_no_files(&self) {
        assert_eq!([self.list("run/web"), self.list("state")].concat(), [""; 0]);
    }
}
