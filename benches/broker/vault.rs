//! The peer: Vault's Consul secrets engine, on Raft storage.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use crate::support::*;

pub struct Vault {
    pub process: Process,
    http: Http,
    token: String,
    _held: (Scratch, Port, Port),
}

impl Vault {
    /// Only where `scripts/bench` has cut off the network, and says so by this variable.
    pub async fn start(stack: &Stack) -> Option<Self> {
        let binary = std::env::var_os("BENCH_ISOLATED_VAULT")?;
        let (scratch, api, cluster) =
            (Scratch::new("vault").unwrap(), Port::reserve().unwrap(), Port::reserve().unwrap());
        let config = json!({
            "storage": {"raft": {"path": scratch.path(), "node_id": "bench", "performance_multiplier": 1}},
            "listener": {"tcp": {"address": api.address(), "cluster_address": cluster.address(), "tls_disable": true}},
            "api_addr": format!("http://{}", api.address()),
            "cluster_addr": format!("https://{}", cluster.address()),
            "disable_mlock": true,
            "log_level": "warn",
        });
        let config = scratch.write("vault.json", config.to_string()).unwrap();
        let mut command = Command::new(binary);
        command.env("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true").args(["server", "-config"]).arg(config);
        let process = Process::spawn(&mut command, &scratch.join("log"), Signal::KILL).unwrap();

        let http = Http::new(format!("http://{}", api.address()));
        let health = async || http.get("/v1/sys/health").try_send().await.map(|reply| reply.status).ok();
        eventually("Vault listens", async || health().await.is_some()).await;
        let init = http.put("/v1/sys/init").json(json!({"secret_shares": 1, "secret_threshold": 1})).await.expect(200);
        http.put("/v1/sys/unseal").json(json!({"key": init.string("/keys/0")})).await.expect(200);
        eventually("Vault leads", async || health().await == Some(200)).await;

        let vault =
            Self { process, token: init.string("/root_token").to_owned(), http, _held: (scratch, api, cluster) };
        for (path, body) in [
            ("sys/mounts/consul", json!({"type": "consul"})),
            ("consul/config/access", json!({"address": stack.consul.address(), "token": stack.broker_token})),
            ("consul/roles/web", json!({"service_identities": ["web"], "local": true, "ttl": "24h"})),
        ] {
            crate::load::succeed(vault.signed(vault.http.post(&format!("/v1/{path}"))).json(body)).await;
        }
        Some(vault)
    }

    pub fn issue(&self) -> Request {
        self.signed(self.http.get("/v1/consul/creds/web"))
    }

    /// Returns the seconds until it has no lease left. In the background it revokes in parallel, which is its fastest.
    pub async fn revoke_all(&self) -> f64 {
        let started = Instant::now();
        let revoke =
            self.signed(self.http.put("/v1/sys/leases/revoke-prefix/consul/creds/web")).json(json!({"sync": false}));
        revoke.0.timeout(Duration::from_secs(600)).send().await.unwrap().error_for_status().unwrap();
        while self.signed(self.http.get("/v1/sys/leases/lookup/consul/creds/web?list=true")).await.status != 404 {
            assert!(started.elapsed() < Duration::from_secs(900), "Vault's revocations are stuck");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        started.elapsed().as_secs_f64()
    }

    fn signed(&self, request: Request) -> Request {
        request.header("X-Vault-Token", &self.token)
    }
}
