//! Durable servers, and a fleet of nodes that asks for tokens as real ones do: by node token and grant, with a lease.

use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::{load::CALLERS, support::*};

const LEASE_KEY: &str = "the-benchmark-has-one-lease-key-for-all";
const RENEWALS_IN_A_BATCH: usize = 1000;

pub struct Rig {
    pub stack: Stack,
    node_tokens: Vec<String>,
}

impl Rig {
    pub async fn start() -> Self {
        // Vault opens more connections than Consul allows by default.
        let config = json!({"limits": {"http_max_conns_per_client": 4000}});
        let consul =
            Consul::start(ConsulOptions { role: ConsulRole::Disk, config, ..Default::default() }).await.unwrap();
        let settings = [("shared_buffers", "512MB"), ("max_wal_size", "4GB"), ("synchronous_commit", "on")];
        let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let postgres = Postgres::start(PostgresOptions { fsync: true, settings, tls: None }).await.unwrap();
        let stack = Stack::on(postgres, consul).await;
        let mut node_tokens = Vec::new();
        for node in 0..CALLERS {
            node_tokens.push(stack.consul.node_token(&format!("web-{node}")).await);
        }
        Self { stack, node_tokens }
    }

    /// Everything else is as shipped, the quota too.
    pub fn without_rate_limits(&self) -> BrokerSetup {
        let limits = ["rate_limit", "check_rate_limit", "caller_rate_limit"];
        limits.into_iter().fold(self.stack.setup(), |setup, limit| setup.set(limit, "0"))
    }

    /// Returns once it has the grant and its first reconcile pass is over.
    pub async fn broker(&self, setup: BrokerSetup) -> Broker {
        let broker = setup.start().await;
        self.stack.grant_web(&broker).await;
        eventually("a reconcile pass", async || {
            self.stack.status(&broker).await["clusters"][0]["reconciled_at"].is_string()
        })
        .await;
        broker
    }

    pub fn issue(&self, broker: &Broker, id: &str, index: usize) -> Request {
        let node = index % CALLERS;
        issue_to(broker, id, node, &self.node_tokens[node])
    }

    /// The token that the broker would make, straight from Consul.
    pub fn create_directly(&self, consul: &Http, accessor: Uuid) -> Request {
        let (secret, description) =
            (Uuid::new_v4(), format!("direct [{accessor}] [web.{}] [app] [web-00]", accessor.simple()));
        let body = format!(
            r#"{{"AccessorID":"{accessor}","SecretID":"{secret}","Description":"{description}","Local":true,"ServiceIdentities":[{{"ServiceName":"web"}}]}}"#
        );
        consul.put("/v1/acl/token").token(&self.stack.broker_token).body(body)
    }

    pub fn delete_directly(&self, consul: &Http, accessor: Uuid) -> Request {
        consul.delete(&format!("/v1/acl/token/{accessor}")).token(&self.stack.broker_token)
    }

    /// Queues every token of `service`, and returns how many.
    pub async fn start_revoking(&self, broker: &Broker, service: &str) -> f64 {
        let ended =
            broker.post("/v1/revocations").token(&self.stack.admin).json(json!({"service": service})).await.expect(200);
        ended["tokens"].as_f64().unwrap()
    }

    /// Revokes every token of `web`. Returns tokens a second, from the request until the last is confirmed gone.
    pub async fn revoke_all(&self, broker: &Broker) -> f64 {
        let started = Instant::now();
        let tokens = self.start_revoking(broker, "web").await;
        wait_for_empty_backlog(broker).await;
        let rate = tokens / started.elapsed().as_secs_f64();
        // Clearing the catalog comes after the deletions, and would otherwise land in the next measurement.
        let is_cleared = async || broker.metric("sibroker_catalog_removal_oldest_age_seconds", &[]).await == 0.0;
        eventually("the catalog is cleared", is_cleared).await;
        rate
    }

    pub async fn tokens_in_consul(&self) -> usize {
        self.stack.consul.get("/v1/acl/tokens?consistent").await.as_array().unwrap().len()
    }
}

pub async fn backlog(broker: &Broker) -> f64 {
    broker.metric("sibroker_tokens", &[("state", "revoking")]).await
}

pub async fn wait_for_empty_backlog(broker: &Broker) {
    let deadline = Instant::now() + Duration::from_secs(900);
    loop {
        let waiting = backlog(broker).await;
        if waiting == 0.0 {
            return;
        }
        assert!(Instant::now() < deadline, "{waiting} revocations are stuck");
        // Seldom while the end is far off, so that asking costs nothing.
        tokio::time::sleep(Duration::from_secs_f64((waiting / 10_000.0).clamp(0.02, 1.0))).await;
    }
}

pub fn issue_to(broker: &Http, id: &str, node: usize, node_token: &str) -> Request {
    let body =
        format!(r#"{{"node":"web-{node}","lease":"24h","tasks":[{{"name":"app","kind":"connect-native:web"}}]}}"#);
    broker.put(&format!("/v1/allocations/{id}")).token(node_token).lease_key(LEASE_KEY).body(body)
}

/// Allocations renewed a second, by a scheduler that sends one full batch after another.
pub async fn renew_in_batches(broker: &Broker, ids: &[String]) -> f64 {
    let request = |ids: &[String]| {
        let allocations: Vec<_> = ids.iter().map(|id| json!({"id": id, "lease_key": LEASE_KEY})).collect();
        broker.post("/v1/renewals").json(json!({"allocations": allocations}))
    };
    let (requests, mut replies): (Vec<_>, _) = (ids.chunks(RENEWALS_IN_A_BATCH).map(request).collect(), Vec::new());
    let started = Instant::now();
    for request in requests {
        replies.push(request.0.send().await.unwrap().text().await.unwrap());
    }
    let rate = ids.len() as f64 / started.elapsed().as_secs_f64();
    assert_eq!(replies.concat().matches(r#""status":200"#).count(), ids.len(), "some were not renewed");
    rate
}

pub fn renew(broker: &Broker, id: &str) -> Request {
    broker.renew(id, LEASE_KEY)
}

pub fn release(broker: &Broker, id: &str) -> Request {
    broker.release(id, LEASE_KEY)
}

/// Random, as the node commands make them.
pub fn new_ids(count: usize) -> Vec<String> {
    (0..count).map(|_| format!("web.{}", Uuid::new_v4().simple())).collect()
}
