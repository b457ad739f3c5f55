//! A released replica and one of today's, on one database and one Consul.

use crate::support::*;

pub struct Fleet {
    pub stack: Stack,
    pub issuer: Issuer,
    pub old: Broker,
    pub new: Broker,
}

impl Fleet {
    /// In the order of a real upgrade: the release makes the schema and the grant `web`, and is serving when today's
    /// replica migrates.
    pub async fn start() -> Self {
        Self::start_after(async |_, _| ()).await.0
    }

    /// The same, with `before` done on the released replica while it is still alone.
    pub async fn start_after<T>(before: impl AsyncFnOnce(&Stack, &Broker) -> T) -> (Self, T) {
        let stack = Stack::start().await;
        let issuer = Issuer::trusted_by(&stack.consul).await;
        let setup = stack.setup().set("auth_methods", AUTH_METHOD);
        let old = setup.clone().build(Build::Released).start().await;
        stack.grant_web(&old).await;
        let outcome = before(&stack, &old).await;
        let new = setup.start().await;
        (Self { stack, issuer, old, new }, outcome)
    }

    /// Each replica with the other one, and a name for that direction which suits an ID.
    pub fn both_ways(&self) -> [(&'static str, &Broker, &Broker); 2] {
        [("old-to-new", &self.old, &self.new), ("new-to-old", &self.new, &self.old)]
    }

    /// Each build's commands with the other build's server.
    pub fn crossed(&self) -> [(Build, &Broker); 2] {
        [(Build::Released, &self.new), (Build::Current, &self.old)]
    }
}

/// The body of a PUT in the recommended set-up, for the node's token.
pub fn on_node(lease: &str) -> Value {
    json!({"node": "web-01", "lease": lease, "tasks": [{"name": "app", "kind": "connect-native:web"}]})
}
