//! A short history, lived through by the released binary, that leaves allocations, tokens, grants and the files of
//! instances in every state. Each allocation's ID says what happened to it.

use std::collections::BTreeMap;

use time::OffsetDateTime;

use crate::{
    fixture::{InstanceFiles, Put, Stored, block_deletes, server_setup},
    support::{
        instance::{Instance, WEB},
        sandbox::output_of,
        *,
    },
};

const LISTS: [&str; 9] = [
    "/v1/allocations",
    "/v1/tokens",
    "/v1/grants",
    "/v1/audit",
    "/v1/allocations?grant=deleted",
    "/v1/allocations?state=pending",
    "/v1/tokens?cluster=east",
    "/v1/tokens?state=missing",
    "/v1/audit?grant=web",
];
const OWN_LEASE_KEY: &str = "a-lease-key-that-the-caller-chose";

/// Returns the database as SQL, and all that goes with it.
pub async fn live_through() -> (String, Stored) {
    let stack = Stack::start().await;
    let (proxy, issuer) = (ConsulProxy::start(stack.consul.url()), Issuer::trusted_by(&stack.consul).await);
    let old_key = new_key();
    let broker = server_setup(&stack, &proxy, &old_key).build(Build::Released).start().await;
    let mut history = History { stack, proxy, issuer, broker, puts: BTreeMap::new() };

    history.write_grants().await;
    history.issue("under-the-old-key", Some("node"), on_node("web")).await;
    let key_file = format!("{}\n{old_key}\n", new_key());
    history.broker.scratch.write("keys", &key_file).unwrap();
    history.broker.terminate().await;
    history.broker.restart().await;

    history.issue_live_ones().await;
    let login_route_secret = history.use_login_route().await;
    let instances = history.run_node_commands().await;
    history.end_some().await;
    history.lose_some().await;
    let _blocked = block_deletes(&history.proxy);
    history.leave_some_revoking().await;

    // These two are in Consul, and the broker hears so only after the dump.
    let held = [When::create(), When::login()].map(|call| history.proxy.on(call, Fault::HoldAnswer));
    let (created, login) = (on_node("web"), history.login("web"));
    let (pending, _, (dump, mut stored)) = tokio::join!(
        history.put("pending", Some("node"), created, true),
        history.put("pending-login", None, login, true),
        async {
            futures::future::join_all(held.iter().map(|rule| rule.hit(1))).await;
            let snapshot = (history.dump(), history.snapshot(key_file, login_route_secret, instances).await);
            drop(held);
            snapshot
        }
    );
    stored.puts = history.puts;
    stored.puts.insert("pending".into(), pending);
    let counts = stored.status["tokens"].as_object().unwrap();
    assert!(counts.values().all(|count| count != 0), "some state has no token: {counts:?}");
    (dump, stored)
}

struct History {
    stack: Stack,
    proxy: ConsulProxy,
    issuer: Issuer,
    broker: Broker,
    puts: BTreeMap<String, Put>,
}

fn on_node(service: &str) -> Value {
    json!({"node": "web-01", "lease": "24h", "tasks": [{"name": "app", "kind": format!("connect-proxy:{service}")}]})
}

impl History {
    async fn write_grants(&self) {
        self.stack.grant_web(&self.broker).await;
        self.stack.consul.create_role("gateway", r#"operator = "read""#).await;
        let gateway = json!({
            "service": "gateway", "node": "web-01", "global": true, "roles": ["gateway"], "policies": ["gateway"],
        });
        for (name, terms, status) in [
            ("web", json!({"service": "web", "node_prefix": "web-0"}), 200),
            ("gateway", gateway, 201),
            ("east", json!({"service": "web", "node_prefix": "web-", "cluster": "east"}), 201),
            ("deleted", json!({"service": "legacy", "node": "web-01"}), 201),
        ] {
            let put = self.broker.put(&format!("/v1/grants/{name}")).token(&self.stack.consul.management_token);
            put.json(terms).await.expect(status);
        }
    }

    async fn issue_live_ones(&mut self) {
        self.issue("leased", Some("node"), on_node("web")).await;
        self.issue("gateway", Some("node"), on_node("gateway")).await;
        self.issue("grant-deleted", Some("node"), on_node("legacy")).await;
        self.broker.delete("/v1/grants/deleted").token(&self.stack.consul.management_token).await.expect(200);
        self.issue("login", None, self.login("web")).await;
        let roles_only = json!({"auth_method": AUTH_METHOD, "jwt": self.issuer.task_jwt("render")});
        self.issue("login-with-roles", None, json!({"tasks": [{"name": "render", "login": roles_only}]})).await;
        let two_clusters = json!({"tasks": [
            {"name": "proxy", "kind": "connect-proxy:web"},
            {"name": "app", "kind": "connect-native:web", "cluster": "east"},
        ]});
        let put = self.put("by-operator", Some("operator"), two_clusters, true).await;
        self.puts.insert("by-operator".into(), put);
    }

    /// Logs in twice and out once. Returns the token that is left.
    async fn use_login_route(&self) -> String {
        let login = json!({"AuthMethod": AUTH_METHOD, "BearerToken": self.issuer.service_jwt("web")});
        let log_in = async || self.broker.post("/v1/acl/login").json(&login).await.expect(200);
        self.broker.post("/v1/acl/logout").token(log_in().await.string("/SecretID")).await.expect(200);
        log_in().await.string("/SecretID").to_owned()
    }

    async fn run_node_commands(&self) -> BTreeMap<String, InstanceFiles> {
        let closed_port = Port::reserve().unwrap();
        let no_broker = format!("http://{}", closed_port.address());
        let [fetched, login, mut releasing] = [(); 3].map(|()| Instance::new(&self.stack, &self.broker.url));
        let unanswered = Instance::new(&self.stack, &no_broker);

        fetched.expect(0, Build::Released, &format!("fetch {WEB}")).await;
        login.scratch.write("jwt", self.issuer.service_jwt("web")).unwrap();
        login.expect(0, Build::Released, &format!("fetch {WEB} --jwt-file jwt --auth-method {AUTH_METHOD}")).await;
        releasing.expect(0, Build::Released, &format!("fetch {WEB}")).await;
        releasing.broker_url = no_broker;
        releasing.expect(75, Build::Released, "release --timeout 1s").await;
        unanswered.expect(75, Build::Released, &format!("fetch {WEB} --timeout 1s")).await;

        let instances = [("fetched", fetched), ("login", login), ("releasing", releasing), ("unanswered", unanswered)];
        instances.into_iter().map(|(name, instance)| (name.to_owned(), files_of(&instance))).collect()
    }

    async fn end_some(&mut self) {
        self.issue_and_release("released", Some("node"), on_node("web")).await;
        self.issue_and_release("released-login", None, self.login("web")).await;
        self.put("revoked", Some("node"), on_node("web"), false).await;
        self.broker.delete("/v1/allocations/revoked").token(&self.stack.admin).await.expect(202);
        let mut short_lease = on_node("web");
        short_lease["lease"] = "5s".into();
        self.put("expired", Some("node"), short_lease, false).await;
        eventually("the lease has run out, and the four are gone from Consul", async || {
            // With no renewal by anyone, expiry would be held.
            self.broker.renew("leased", &self.puts["leased"].lease_key).await.expect(200);
            self.allocation("expired").await["state"] == "ended"
                && self.stack.status(&self.broker).await["backlog"]["tokens"] == 0
        })
        .await;
    }

    /// Deletes tokens behind the broker's back. One holder then asks again, and gets a new one.
    async fn lose_some(&mut self) {
        self.issue("missing", Some("node"), on_node("web")).await;
        self.put("missing-login", None, self.login("web"), false).await;
        self.put("replaced", Some("node"), on_node("web"), false).await;
        for id in ["missing", "missing-login", "replaced"] {
            self.stack.consul.delete_token(self.allocation(id).await.accessor()).await;
        }
        self.broker.post("/v1/reconcile").token(&self.stack.admin).json(json!({})).await.expect(200);
        self.issue("replaced", Some("node"), on_node("web")).await;
        eventually("nothing is queued", async || self.stack.status(&self.broker).await["backlog"]["tokens"] == 0).await;
    }

    async fn leave_some_revoking(&self) {
        self.issue_and_release("revoking", Some("node"), on_node("web")).await;
        self.issue_and_release("revoking-login", None, self.login("web")).await;
        for id in ["revoking", "revoking-login"] {
            let failed = async || self.allocation(id).await["tokens"][0]["last_error"].is_string();
            eventually("a deletion has failed", failed).await;
        }
    }

    /// Plain SQL that every supported Postgres loads, whichever one wrote it.
    fn dump(&self) -> String {
        // One row to a statement: Postgres 13 refuses `DEFAULT` for a generated column in a statement of several.
        let flags = ["--no-owner", "--no-privileges", "--inserts"];
        let dump = output_of(self.stack.postgres.client("pg_dump").args(flags)).unwrap();
        let is_noise = |line: &str| line.is_empty() || ["--", "\\", "SET "].iter().any(|start| line.starts_with(start));
        dump.lines().filter(|line| !is_noise(line)).flat_map(|line| [line, "\n"]).collect()
    }

    async fn snapshot(
        &self,
        key_file: String,
        login_route_secret: String,
        instances: BTreeMap<String, InstanceFiles>,
    ) -> Stored {
        let Stack { consul, admin, node, operator, .. } = &self.stack;
        let (mut lists, mut callers, mut consul_tokens) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for path in LISTS {
            lists.insert(path.to_owned(), self.broker.list(path, admin).await);
        }
        for (name, secret) in [("node", node), ("operator", operator)] {
            callers
                .insert(name.to_owned(), pick(&consul.token_self(secret).await.unwrap(), &["AccessorID", "SecretID"]));
        }
        for accessor in consul.issued_accessors().await {
            let token = consul.get(&format!("/v1/acl/token/{accessor}")).await;
            consul_tokens.push(pick(&token, &["AccessorID", "SecretID", "Description", "Local", "ServiceIdentities"]));
        }
        let mut status = Value::Null;
        eventually("the status counts the pending tokens", async || {
            status = pick(&self.stack.status(&self.broker).await, &["deployment", "tokens", "keys", "expiry_held"]);
            status["tokens"]["pending"] == 2
        })
        .await;
        let (recorded_at, puts) = (OffsetDateTime::now_utc(), BTreeMap::new());
        Stored { recorded_at, key_file, callers, consul_tokens, puts, login_route_secret, lists, status, instances }
    }

    fn login(&self, service: &str) -> Value {
        let login = json!({"auth_method": AUTH_METHOD, "jwt": self.issuer.service_jwt(service)});
        json!({"lease": "1h", "tasks": [{"name": "app", "kind": format!("connect-native:{service}"), "login": login}]})
    }

    async fn allocation(&self, id: &str) -> Reply {
        self.broker.get(&format!("/v1/allocations/{id}")).token(&self.stack.admin).await.expect(200)
    }

    async fn issue(&mut self, id: &str, caller: Option<&str>, body: Value) {
        let put = self.put(id, caller, body, false).await;
        self.puts.insert(id.to_owned(), put);
    }

    async fn issue_and_release(&self, id: &str, caller: Option<&str>, body: Value) {
        self.broker.release(id, &self.put(id, caller, body, false).await.lease_key).await.expect(202);
    }

    async fn put(&self, id: &str, caller: Option<&str>, mut body: Value, brought_lease_key: bool) -> Put {
        let mut request = self.broker.put(&format!("/v1/allocations/{id}")).json(&body);
        if let Some(caller) = caller {
            request = request.token(if caller == "node" { &self.stack.node } else { &self.stack.operator });
        }
        let reply = if brought_lease_key { request.lease_key(OWN_LEASE_KEY) } else { request }.await;
        assert!(matches!(reply.status, 200 | 201), "{reply:?}");
        // A repeat with the lease key needs no valid JWT, and this one would expire within the hour.
        if let Some(jwt) = body.pointer_mut("/tasks/0/login/jwt") {
            *jwt = "no.longer.valid".into();
        }
        let secrets =
            reply["tokens"].as_array().unwrap().iter().map(|token| token["secret_id"].as_str().unwrap().into());
        let lease_key = if brought_lease_key { OWN_LEASE_KEY } else { reply.lease_key() }.to_owned();
        Put { caller: caller.map(String::from), body, lease_key, brought_lease_key, secrets: secrets.collect() }
    }
}

fn files_of(instance: &Instance) -> InstanceFiles {
    let state = instance.files("state").into_iter().find(|(name, _)| name.ends_with(".json"));
    let (state_file_name, state_file) = state.unwrap();
    let si_token = instance.files("secrets").into_iter().find(|(name, _)| name == "si_token").map(|(_, token)| token);
    InstanceFiles { secrets_dir: instance.secrets_dir().display().to_string(), state_file_name, state_file, si_token }
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    fields.iter().filter_map(|field| Some((*field, object.get(field)?.clone()))).collect()
}
