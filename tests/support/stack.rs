use serde_json::{Value, json};

use super::{Broker, BrokerSetup, Consul, Postgres, Reply, consul, policy, postgres};

/// A Postgres and a Consul of one test's own, with a token for each kind of caller.
///
/// ```text
/// let (stack, broker) = Stack::with_broker().await;
/// let replica = stack.setup().set("rate_limit", "0").consul_at(proxy).start().await;
/// ```
pub struct Stack {
    pub postgres: Postgres,
    pub consul: Consul,
    /// The broker's own token.
    pub broker_token: String,
    pub admin: String,
    /// An operator of the service `web`.
    pub operator: String,
    /// The token of the node `web-01`.
    pub node: String,
    setup: BrokerSetup,
}

impl Stack {
    pub async fn start() -> Self {
        let (postgres, consul) = tokio::join!(postgres(), consul());
        Self::on(postgres, consul).await
    }

    pub async fn with_broker() -> (Self, Broker) {
        let stack = Self::start().await;
        let broker = stack.setup().start().await;
        (stack, broker)
    }

    /// On servers that the test set up its own way.
    pub async fn on(postgres: Postgres, consul: Consul) -> Self {
        let (broker_token, admin) = (consul.token(policy::BROKER).await, consul.token(policy::ADMIN).await);
        let (operator, node) = (consul.operator_token("web").await, consul.node_token("web-01").await);
        let setup = BrokerSetup::new(&postgres.url(), &consul.url(), &broker_token);
        Self { postgres, consul, broker_token, admin, operator, node, setup }
    }

    /// Settings for a server on this stack, always with the same key.
    pub fn setup(&self) -> BrokerSetup {
        self.setup.clone()
    }

    /// Writes the grant `web`: nodes named `web-*` may have tokens for `web`.
    pub async fn grant_web(&self, broker: &Broker) {
        let grant = json!({"service": "web", "node_prefix": "web-"});
        broker.put("/v1/grants/web").token(&self.operator).json(grant).await.expect(201);
    }

    /// A new allocation with one token for `web`, by the operator.
    pub async fn issue(&self, broker: &Broker, id: &str) -> Reply {
        broker.allocate(id, &self.operator, &allocation_of("web")).await.expect(201)
    }

    pub async fn status(&self, broker: &Broker) -> Value {
        broker.get("/v1/status").token(&self.admin).await.expect(200).json
    }
}

/// The body of a PUT with one task, `app`.
pub fn allocation_of(service: &str) -> Value {
    json!({"tasks": [{"name": "app", "kind": format!("connect-native:{service}")}]})
}
