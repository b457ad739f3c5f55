//! Request bodies and set-ups that several files use.

pub use std::time::{Duration, Instant};

pub use futures::future::join_all;

pub use crate::support::*;

/// Well-formed, and unknown to Consul.
pub const UNKNOWN_TOKEN: &str = "6f1d0c52-90c1-4be0-9d1e-3a5b7c2e8f40";
pub const OWN_LEASE_KEY: &str = "a-lease-key-that-the-caller-made-up";

/// Long enough for each of the server's loops to pass twice.
pub const TWO_PASSES: Duration = Duration::from_millis(2500);

/// `base` with these fields added or replaced.
pub fn with(mut base: Value, fields: Value) -> Value {
    base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    base
}

pub fn task(name: &str, service: &str) -> Value {
    json!({"name": name, "kind": format!("connect-native:{service}")})
}

pub fn login_task(name: &str, jwt: &str) -> Value {
    json!({"name": name, "login": {"auth_method": AUTH_METHOD, "jwt": jwt}})
}

pub fn on_node(node: &str, service: &str) -> Value {
    with(allocation_of(service), json!({"node": node}))
}

/// One task for `web`, with these fields.
pub fn web_with(fields: Value) -> Value {
    json!({"tasks": [with(task("app", "web"), fields)]})
}

pub fn many_tasks(count: usize) -> Value {
    json!({"tasks": (0..count).map(|index| task(&format!("t{index}"), "web")).collect::<Vec<_>>()})
}

/// One string field of each item.
pub fn column<'a>(items: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<&'a str> {
    items.into_iter().map(|item| item[field].as_str().unwrap_or("null")).collect()
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

pub fn rule(resource: &str, name: &str, policy: &str) -> String {
    format!("{resource} \"{name}\" {{ policy = \"{policy}\" }}\n")
}

/// A `[clusters.<name>]` table. More keys can be appended.
pub fn cluster_table(name: &str, address: &str, token: &str) -> String {
    format!("[clusters.{name}]\naddress = \"{address}\"\ntoken = \"{token}\"\n")
}

impl Reply {
    pub fn tokens(&self) -> &[Value] {
        self["tokens"].as_array().unwrap()
    }
}

impl Http {
    pub fn check(&self, token: &str, service: &str) -> Request {
        self.post("/v1/policy/check").token(token).json(json!({"service": service}))
    }

    pub fn grant(&self, name: &str, token: &str, terms: Value) -> Request {
        self.put(&format!("/v1/grants/{name}")).token(token).json(terms)
    }

    /// A PUT with no Consul token.
    pub fn log_in(&self, id: &str, tasks: &[Value]) -> Request {
        self.put(&format!("/v1/allocations/{id}")).json(json!({"tasks": tasks}))
    }
}

impl Stack {
    /// A proxy before Consul, and the settings of a server that uses it.
    pub fn proxied(&self) -> (ConsulProxy, BrokerSetup) {
        let proxy = ConsulProxy::start(self.consul.url());
        let setup = self.setup().consul_at(proxy.url());
        (proxy, setup)
    }

    pub async fn list(&self, broker: &Http, path: &str) -> Vec<Value> {
        broker.list(path, &self.admin).await
    }

    pub async fn wait_until_revoked(&self, broker: &Http, accessor: &str) {
        let path = format!("/v1/tokens?accessor_id={accessor}");
        eventually("its row says revoked", async || self.list(broker, &path).await[0]["state"] == "revoked").await;
    }

    pub async fn assert_nothing_was_made(&self) {
        let rows = "select (select count(*) from allocations) + (select count(*) from tokens)";
        assert_eq!(self.postgres.number(rows).await, 0);
        assert_eq!(self.consul.issued_tokens().await, [] as [Value; 0]);
    }

    /// A token's whole life, checked in Consul.
    pub async fn issue_use_and_release(&self, broker: &Broker, id: &str) {
        let issued = self.issue(broker, id).await;
        assert!(self.consul.can_register(issued.secret(), "web").await);
        broker.release(id, issued.lease_key()).await.expect(202);
        self.consul.wait_until_gone(issued.secret()).await;
    }
}
