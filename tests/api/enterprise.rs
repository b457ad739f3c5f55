//! Logins and nodes on Consul Enterprise and newer releases, against the stand-in. What is gone is judged by the real
//! server behind it.

use std::sync::Arc;

use crate::common::*;

/// A broker with the shipped Enterprise policy. Its auth method puts a token in the JWT's `consul_namespace`.
pub struct OnEnterprise {
    pub broker: Broker,
    pub broker_token: String,
    pub proxy: ConsulProxy,
    pub enterprise: Arc<Enterprise>,
    pub issuer: Issuer,
    pub stack: Stack,
}

impl OnEnterprise {
    pub async fn start() -> Self {
        Self::with(|setup| setup).await
    }

    async fn with(adjust: impl FnOnce(BrokerSetup) -> BrokerSetup) -> Self {
        let stack = Stack::start().await;
        let issuer = Issuer::trusted_by(&stack.consul).await;
        let (proxy, setup) = stack.proxied();
        let enterprise = proxy.answer_as_enterprise(&stack.consul.management_token);
        let method = NewerMethod { namespace_claim: Some("consul_namespace"), templated: false };
        enterprise.set_method(AUTH_METHOD, method).await;
        let broker_token = enterprise.token("default/default", policy::BROKER_ENTERPRISE).await;
        let setup = setup.set("auth_methods", AUTH_METHOD).env("CONSUL_HTTP_TOKEN", &broker_token);
        Self { broker: adjust(setup).start().await, broker_token, proxy, enterprise, issuer, stack }
    }

    /// For `web`, and bound for this namespace.
    fn jwt(&self, namespace: &str) -> String {
        self.issuer.sign(&with(service_claims("web"), json!({"consul_namespace": namespace})))
    }

    fn log_in(&self, id: &str, namespace: &str) -> Request {
        self.broker.log_in(id, &[login_task("app", &self.jwt(namespace))])
    }

    async fn reconcile(&self) -> Reply {
        let findings = self.broker.post("/v1/reconcile").token(&self.stack.admin).await.expect(200);
        assert_eq!(findings["failed_clusters"], json!({}));
        findings
    }

    /// The run that a server makes at its start would take the findings that a test means to count.
    async fn wait_for_first_reconcile(&self) {
        let has_run = async || self.stack.status(&self.broker).await["clusters"][0]["reconciled_at"].is_string();
        eventually("the first reconcile has run", has_run).await;
    }

    async fn wait_until_all_are_revoked(&self) {
        let rows = async || self.stack.list(&self.broker, "/v1/tokens").await;
        eventually("every row says revoked", async || rows().await.iter().all(|row| row["state"] == "revoked")).await;
    }
}

/// The other tests would prove nothing if it showed a token everywhere.
#[tokio::test]
async fn the_stand_in_hides_a_token_from_other_places() {
    let consul = consul().await;
    let proxy = ConsulProxy::start(consul.url());
    let (enterprise, http) = (proxy.answer_as_enterprise(&consul.management_token), Http::new(proxy.url()));
    let (wide, narrow) = (
        enterprise.token("default/default", policy::BROKER_ENTERPRISE).await,
        enterprise.token("default/default", policy::BROKER).await,
    );
    let made = http.put("/v1/acl/token").token(&wide).json(json!({"Namespace": "shop"})).await.expect(200);
    assert_eq!([&made["Partition"], &made["Namespace"]], ["default", "shop"]);
    let path = format!("/v1/acl/token/{}", made.string("/AccessorID"));

    for (query, token, is_listed, is_read) in [
        ("ns=shop", &wide, true, true),
        ("ns=*", &wide, true, false),
        ("", &wide, false, false),
        ("ns=shop&partition=ptn1", &wide, false, false),
        ("ns=*&partition=ptn1", &wide, false, false),
        ("ns=shop", &narrow, false, false),
        ("ns=*", &narrow, false, false),
    ] {
        let listed = http.get(&format!("/v1/acl/tokens?{query}")).token(token).await;
        let read = http.get(&format!("{path}?{query}")).token(token).await;
        assert_eq!(
            (listed.text.contains(made.string("/AccessorID")), read.status == 200),
            (is_listed, is_read),
            "{query}"
        );
    }
    assert_eq!(http.get(&path).token(&wide).await.text, "token not found in namespace default: ACL not found");
    http.delete(&path).token(&wide).await.expect(404);
    assert!(consul.is_valid(made.string("/SecretID")).await);
    http.delete(&format!("{path}?ns=shop")).token(&wide).await.expect(200);
    assert!(!consul.is_valid(made.string("/SecretID")).await);
}

#[tokio::test]
async fn a_login_is_followed_where_it_landed() {
    let rig = &OnEnterprise::with(|setup| setup.set("caller_quota", "1")).await;
    let OnEnterprise { broker, stack, .. } = rig;
    let issued = rig.log_in("a", "shop").await.expect(201);
    assert_eq!([&issued.tokens()[0]["namespace"], &issued.tokens()[0]["partition"]], [&json!("shop"), &Value::Null]);
    let repeated = rig.log_in("a", "shop").lease_key(issued.lease_key()).await.expect(200);
    assert_eq!(repeated.secret(), issued.secret());

    // The `web` of each namespace and partition has a quota of its own.
    rig.log_in("too-many", "shop").await.problem(429, "quota_exceeded");
    let at_home = rig.log_in("b", "default").await.expect(201);
    assert_eq!(at_home["owner"], format!("login:default:{AUTH_METHOD}:web"));
    let body = json!({"AuthMethod": AUTH_METHOD, "BearerToken": rig.jwt("shop")});
    let by_route = broker.post("/v1/acl/login?partition=ptn1").json(body).await.expect(200);
    eventually("the one too many is deleted", async || stack.consul.issued_tokens().await.len() == 3).await;
    let findings = rig.reconcile().await;
    assert_eq!(["checked", "orphans", "missing"].map(|count| &findings[count]), [3, 0, 0]);

    broker.post("/v1/acl/logout").token(by_route.string("/SecretID")).await.expect(200);
    broker.release("a", issued.lease_key()).await.expect(202);
    broker.release("b", at_home.lease_key()).await.expect(202);
    rig.wait_until_all_are_revoked().await;
    assert_eq!(stack.consul.issued_tokens().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_login_whose_reply_was_lost_is_found_in_any_namespace() {
    let rig = &OnEnterprise::start().await;
    let OnEnterprise { broker, broker_token, proxy, enterprise, stack, .. } = rig;
    let lost = proxy.on(When::login(), Fault::LoseAnswer);
    rig.log_in("a", "shop").await.problem(503, "unavailable");
    rig.wait_until_all_are_revoked().await;
    assert_eq!(stack.consul.issued_tokens().await, [] as [Value; 0]);

    // A token that cannot see every namespace cannot show that the login made nothing.
    enterprise.set_rules(broker_token, policy::BROKER).await;
    rig.log_in("b", "unseen").await.problem(503, "unavailable");
    eventually("the row says what it waits for", async || {
        let waiting = stack.list(broker, "/v1/tokens?state=revoking").await;
        column(&waiting, "last_error").concat().contains("broker-enterprise.hcl")
    })
    .await;
    enterprise.set_rules(broker_token, policy::BROKER_ENTERPRISE).await;
    rig.wait_until_all_are_revoked().await;
    assert_eq!(stack.consul.issued_tokens().await, [] as [Value; 0]);
    drop(lost);

    // This one lands only after it was looked for, and in a namespace that no row names.
    rig.wait_for_first_reconcile().await;
    let late = proxy.on(When::login(), Fault::LandLate);
    rig.log_in("c", "late").await.problem(503, "unavailable");
    rig.wait_until_all_are_revoked().await;
    late.finish().await;
    assert_eq!(rig.reconcile().await["abandoned_logins"], 1);
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn reconcile_mends_the_rows_that_the_release_kept_in_the_wrong_namespace() {
    let rig = &OnEnterprise::start().await;
    let OnEnterprise { broker, stack, .. } = rig;
    let mut issued = Vec::new();
    for id in ["active", "missing", "revoked", "orphan"] {
        issued.push(rig.log_in(id, "shop").await.expect(201));
    }
    rig.wait_for_first_reconcile().await;
    let as_the_release_left_them = "UPDATE tokens SET namespace = NULL;
        UPDATE tokens SET state = 'missing' WHERE allocation_id = 'missing';
        DELETE FROM tokens WHERE allocation_id = 'orphan'";
    stack.postgres.execute(as_the_release_left_them).await;
    broker.release("revoked", issued[2].lease_key()).await.expect(202);
    stack.wait_until_revoked(broker, issued[2].accessor()).await;
    assert!(stack.consul.is_valid(issued[2].secret()).await);

    let findings =
        broker.post("/v1/reconcile").token(&stack.admin).json(json!({"delete_orphans": 1})).await.expect(200);

    let counts = ["missing", "recovered", "resurrected", "orphans_deleted"].map(|count| &findings[count]);
    assert_eq!(counts, [0, 1, 1, 1]);
    assert_eq!(column(&stack.list(broker, "/v1/tokens?state=active").await, "namespace"), ["shop"; 2]);
    let live = [issued[0].accessor().to_owned(), issued[1].accessor().to_owned()].into();
    eventually("only the live ones are left", async || stack.consul.issued_accessors().await == live).await;
}

#[tokio::test]
async fn nodes_of_one_name_in_two_partitions_are_two_nodes() {
    let OnEnterprise { broker, proxy, enterprise, stack, .. } =
        &OnEnterprise::with(|setup| setup.set("caller_quota", "1")).await;
    let (at_home, in_ptn1) = (&stack.node, &enterprise.token("ptn1/default", &policy::node("web-01")).await);
    let (ptn1, root) = (json!({"partition": "ptn1", "namespace": "shop"}), &stack.consul.management_token);
    broker.grant("ptn1", root, with(json!({"service": "web", "node": "web-01"}), ptn1.clone())).await.expect(201);
    stack.grant_web(broker).await;
    let (for_home, for_ptn1) = (on_node("web-01", "web"), with(web_with(ptn1), json!({"node": "web-01"})));

    broker.allocate("x", at_home, &for_ptn1).await.problem(403, "permission_denied").naming("in partition default");
    broker.allocate("x", in_ptn1, &for_home).await.problem(403, "permission_denied").naming("in partition ptn1");
    let home = broker.allocate("home", at_home, &for_home).await.expect(201);
    let away = broker.allocate("away", in_ptn1, &for_ptn1).await.expect(201);
    assert_eq!([&home["owner"], &away["owner"]], ["node:web-01", "node:ptn1/web-01"]);
    broker.allocate("x", in_ptn1, &for_ptn1).await.problem(429, "quota_exceeded");

    // Any token of a node is its owner's, and none of its namesake.
    let second = &enterprise.token("ptn1/default", &policy::node("web-01")).await;
    assert_eq!(broker.allocate("away", second, &for_ptn1).await.expect(200).secret(), away.secret());
    for (id, own, other, body) in [("home", at_home, in_ptn1, &for_ptn1), ("away", second, at_home, &for_home)] {
        let path = format!("/v1/allocations/{id}");
        broker.get(&path).token(own).await.expect(200);
        broker.get(&path).token(other).await.problem(403, "permission_denied");
        broker.delete(&path).token(other).await.problem(403, "permission_denied");
        broker.allocate(id, other, body).await.problem(409, "conflict").naming("another owner");
    }

    for (query, id) in [("", "home"), ("&partition=default", "home"), ("&partition=ptn1", "away")] {
        assert_eq!(column(&stack.list(broker, &format!("/v1/allocations?node=web-01{query}")).await, "id"), [id]);
        assert_eq!(column(&stack.list(broker, &format!("/v1/tokens?node=web-01{query}")).await, "allocation"), [id]);
    }
    let by_admin = |path, body| broker.post(path).token(&stack.admin).json(body);
    by_admin("/v1/revocations", json!({"service": "web", "partition": "ptn1"})).await.expect(400).naming("needs node");
    // Naming the service too must not narrow it to the default namespace.
    let with_service = json!({"node": "web-01", "partition": "ptn1", "service": "web", "dry_run": true});
    assert_eq!(by_admin("/v1/rotations", with_service).await.expect(200)["allocations"], 1);
    by_admin("/v1/rotations", json!({"node": "web-01", "partition": "ptn1"})).await.expect(200);
    assert_eq!(column(&stack.list(broker, "/v1/allocations").await, "rotate_in"), ["0s", "null"]);

    let mut revoke = sibroker();
    revoke.args(["revoke", "--node", "web-01", "--partition", "ptn1", "--yes", "--wait", "--timeout", "45s"]);
    sandbox::output_of(revoke.env("SIBROKER_ADDR", &broker.url).env("SIBROKER_TOKEN", &stack.admin)).unwrap();
    assert_eq!(stack.consul.issued_accessors().await, [home.accessor().to_owned()].into());
    let lookups = proxy.requests(When::any().path("/v1/catalog/node/"));
    assert!(!lookups.is_empty() && lookups.iter().all(|lookup| lookup.parameter("partition").unwrap() == "ptn1"));

    let again = broker.allocate("again", in_ptn1, &for_ptn1).await.expect(201);
    assert_eq!(by_admin("/v1/revocations", json!({"node": "web-01"})).await.expect(200)["allocations"], 1);
    stack.consul.wait_until_gone(home.secret()).await;
    assert!(stack.consul.is_valid(again.secret()).await);
}

#[tokio::test]
async fn newer_bindings_are_accepted_and_newer_errors_are_refusals() {
    let OnEnterprise { broker, proxy, enterprise, issuer, stack, .. } = &OnEnterprise::start().await;
    let as_web =
        |service| [with(login_task("app", &issuer.service_jwt(service)), json!({"kind": "connect-proxy:web"}))];
    broker.log_in("a", &as_web("a.b")).await.problem(422, "consul_rejected").naming("invalid bind name");
    enterprise.set_method(AUTH_METHOD, NewerMethod { namespace_claim: None, templated: true }).await;
    broker.log_in("a", &as_web("a.b")).await.problem(422, "consul_rejected").naming("templated policy");
    for (words, status) in [
        ("error interpreting template: 1:3: unknown variable accessed: value.svc", 422),
        ("Cannot upsert global tokens within this datacenter", 422),
        ("namespace not found", 422),
        ("failed to parse and validate JWT: square/go-jose: compact JWS format must have three parts", 401),
        ("lookup failed: service account jwt not valid", 401),
        ("failed to unmarshal claims: unexpected end of JSON input", 401),
    ] {
        let _once = proxy.on(When::login(), Fault::answer(500, format!("rpc error making call: {words}")));
        assert_eq!(broker.log_in("a", &as_web("web")).await.expect(status).naming(words)["retryable"], false);
    }
    stack.assert_nothing_was_made().await;

    broker.log_in("a", &as_web("billing")).await.problem(403, "permission_denied").naming("did not bind");
    let issued = broker.log_in("a", &as_web("web")).await.expect(201);
    assert_eq!(
        [issued.string("/tokens/0/service"), issued.string("/owner")],
        ["web", &format!("login:default:{AUTH_METHOD}:web")]
    );
    let shown = Http::new(proxy.url()).get("/v1/acl/token/self").token(issued.secret()).await.expect(200);
    assert!(shown["ServiceIdentities"].is_null() && shown["TemplatedPolicies"].is_array(), "{shown:?}");
}
