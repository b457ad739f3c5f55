//! Grants: what they cover, who writes them, and what their end does.

use crate::common::*;

fn web_on(node: &str) -> Value {
    json!({"service": "web", "node": node})
}

fn web_under(prefix: &str) -> Value {
    json!({"service": "web", "node_prefix": prefix})
}

#[tokio::test]
async fn a_grant_is_written_read_changed_and_deleted() {
    let (stack, broker) = Stack::with_broker().await;
    let (read, delete) = (|| broker.get("/v1/grants/g"), || broker.delete("/v1/grants/g"));
    for request in [read(), delete()] {
        request.token(&stack.operator).await.problem(404, "not_found");
    }

    let created = broker.grant("g", &stack.operator, web_under("web-")).await.expect(201);
    let fields = ["/name", "/service", "/node_prefix", "/cluster"].map(|field| created.string(field));
    assert_eq!(fields, ["g", "web", "web-", "default"]);
    assert_eq!(read().token(&stack.operator).await.expect(200).json, created.json);
    broker.grant("g", &stack.operator, web_under("web-")).await.expect(200);

    let changed = broker.grant("g", &stack.operator, web_on("web-02")).await.expect(200);
    assert!(changed["node"] == "web-02" && changed["node_prefix"].is_null(), "{changed:?}");
    broker.allocate("a", &stack.node, &on_node("web-01", "web")).await.expect(403);
    assert_eq!(stack.list(&broker, "/v1/grants?service=web").await, [changed.json]);
    assert!(stack.list(&broker, "/v1/grants?service=billing").await.is_empty());

    for _ in 0..2 {
        delete().token(&stack.operator).await.expect(200);
    }
    read().token(&stack.operator).await.problem(404, "not_found");
    assert!(stack.list(&broker, "/v1/grants").await.is_empty());
}

#[tokio::test]
async fn a_grant_keeps_its_service_and_is_closed_to_other_operators() {
    let (stack, broker) = Stack::with_broker().await;
    let billing = stack.consul.operator_token("billing").await;
    let created = broker.grant("g", &stack.operator, web_on("web-01")).await.expect(201);

    for token in [&stack.consul.management_token, &billing] {
        broker.grant("g", token, json!({"service": "billing", "node": "web-01"})).await.problem(409, "conflict");
    }
    for request in [broker.get("/v1/grants/g"), broker.delete("/v1/grants/g?revoke=true")] {
        request.token(&billing).await.problem(403, "permission_denied");
    }
    assert_eq!(stack.list(&broker, "/v1/grants").await, [created.json]);
}

#[tokio::test]
async fn a_grant_covers_its_service_on_its_nodes_and_nothing_else() {
    let (stack, broker) = Stack::with_broker().await;
    broker.grant("prefix", &stack.operator, web_under("web_")).await.expect(201);
    broker.grant("exact", &stack.operator, web_on("edge-1")).await.expect(201);

    for (node, service, status) in [
        ("web_1", "web", 201),
        ("web_", "web", 201),
        ("edge-1", "web", 201),
        ("web-1", "web", 403),
        ("WEB_1", "web", 403),
        ("web", "web", 403),
        ("my-web_1", "web", 403),
        ("edge-10", "web", 403),
        ("web_1", "web2", 403),
        ("web_1", "web-sidecar-proxy", 403),
    ] {
        let token = stack.consul.node_token(node).await;
        let reply = broker.allocate(&format!("{node}.{service}"), &token, &on_node(node, service)).await.expect(status);
        if status == 403 {
            reply.naming(service).naming(node).naming("grant");
        }
    }
}

#[tokio::test]
async fn of_several_grants_the_most_specific_is_used() {
    let (stack, broker) = Stack::with_broker().await;
    let in_order_of_use = [
        ("y-privileged", with(web_under("w"), json!({"global": true}))),
        ("x-exact", web_on("web-01")),
        ("w-long", web_under("web-01")),
        ("a-short", web_under("web")),
        ("b-short", web_under("web")),
        ("0-empty", web_under("")),
    ];
    let root = &stack.consul.management_token;
    for (name, terms) in in_order_of_use.iter().rev() {
        broker.grant(name, root, terms.clone()).await.expect(201);
    }
    let caller = stack.consul.token(&(policy::node("web-01") + &policy::operator("web"))).await;

    for (name, _) in in_order_of_use {
        let issued = broker.allocate(name, &caller, &on_node("web-01", "web")).await.expect(201);
        assert_eq!(issued.string("/tokens/0/grant"), name);
        broker.delete(&format!("/v1/grants/{name}")).token(root).await.expect(200);
    }
    let by_own_rights = broker.allocate("last", &caller, &on_node("web-01", "web")).await.expect(201);
    assert!(by_own_rights.tokens()[0]["grant"].is_null());
}

#[tokio::test]
async fn more_than_an_identity_needs_acl_write() {
    let (stack, broker) = Stack::with_broker().await;
    stack.consul.create_role("gateway", &rule("service", "by-role", "write")).await;
    stack.consul.create_policy("extra", &rule("service", "by-policy", "write")).await;
    broker.grant("plain", &stack.operator, web_on("spare")).await.expect(201);
    let reader = stack.consul.token(&(policy::operator("web") + r#"acl = "read""#)).await;
    let extras = [json!({"roles": ["gateway"]}), json!({"policies": ["extra"]}), json!({"global": true})];

    for extra in &extras {
        for (name, token) in [("new", &stack.operator), ("plain", &stack.operator), ("new", &reader)] {
            let request = broker.grant(name, token, with(web_on("web-01"), extra.clone()));
            request.await.problem(403, "permission_denied").naming("acl");
        }
    }
    let nothing_extra = json!({"roles": [], "policies": [], "global": false});
    broker.grant("plain", &stack.operator, with(web_on("spare"), nothing_extra)).await.expect(200);

    let terms = extras.into_iter().fold(web_on("web-01"), with);
    broker.grant("rich", &stack.admin, terms).await.expect(201);
    broker.get("/v1/grants/rich").token(&stack.operator).await.expect(200);
    broker.grant("rich", &stack.operator, web_on("web-01")).await.problem(403, "permission_denied");
    broker.delete("/v1/grants/rich").token(&stack.operator).await.problem(403, "permission_denied");

    let issued = broker.allocate("a", &stack.node, &on_node("web-01", "web")).await.expect(201);
    assert_eq!(stack.consul.token_self(issued.secret()).await.unwrap()["Local"], false);
    for service in ["web", "by-role", "by-policy"] {
        assert!(stack.consul.can_register(issued.secret(), service).await, "{service}");
    }
    broker.delete("/v1/grants/rich").token(&stack.admin).await.expect(200);
}

#[tokio::test]
async fn a_role_that_consul_lacks_is_a_permanent_error() {
    let (stack, broker) = Stack::with_broker().await;
    broker.grant("g", &stack.admin, with(web_on("web-01"), json!({"roles": ["typo"]}))).await.expect(201);

    let put = broker.allocate("a", &stack.node, &on_node("web-01", "web"));

    put.await.problem(422, "consul_rejected").naming("typo");
    broker.get("/v1/allocations/a").token(&stack.admin).await.problem(404, "not_found");
}

#[tokio::test]
async fn a_grant_outlives_the_token_that_made_it() {
    let (stack, broker) = Stack::with_broker().await;
    let maker = stack.consul.create_token(&policy::operator("web")).await.unwrap();
    broker.grant("g", &maker.secret, web_on("web-01")).await.expect(201);

    stack.consul.delete_token(&maker.accessor).await;

    broker.allocate("a", &stack.node, &on_node("web-01", "web")).await.expect(201);
}

#[tokio::test]
async fn deleting_a_grant_stops_new_tokens_and_revokes_only_its_own_when_asked() {
    let (stack, broker) = Stack::with_broker().await;
    let put = |id| broker.allocate(id, &stack.node, &on_node("web-01", "web"));
    stack.grant_web(&broker).await;
    let old = put("old").await.expect(201);

    let deleted = broker.delete("/v1/grants/web").token(&stack.operator).await.expect(200);
    assert_eq!(deleted.json, json!({"allocations": 0, "tokens": 0}));
    put("new").await.problem(403, "permission_denied");
    put("old").await.problem(403, "permission_denied");
    broker.renew("old", old.lease_key()).await.expect(200);

    // The name is free again, even for another service, whose operator gains no power over the old tokens.
    let billing = stack.consul.operator_token("billing").await;
    broker.grant("web", &billing, json!({"service": "billing", "node": "web-01"})).await.expect(201);
    let new = broker.allocate("new", &stack.node, &on_node("web-01", "billing")).await.expect(201);
    let revoked = broker.delete("/v1/grants/web?revoke=true").token(&billing).await.expect(200);

    assert_eq!(revoked.json, json!({"allocations": 1, "tokens": 1}));
    stack.consul.wait_until_gone(new.secret()).await;
    assert_eq!(broker.renew("new", new.lease_key()).await.expect(410)["end_reason"], "revoked");
    assert_eq!(broker.renew("old", old.lease_key()).await.expect(200).string("/tokens/0/state"), "active");
    assert!(stack.consul.is_valid(old.secret()).await);
}

#[tokio::test]
async fn a_token_on_its_way_does_not_escape_the_revocation_of_its_grant() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let broker = setup.start().await;
    stack.grant_web(&broker).await;
    let held = proxy.on(When::create(), Fault::HoldRequest);

    let put = broker.allocate("a", &stack.node, &on_node("web-01", "web")).into_future();
    let (reply, ()) = tokio::join!(put, async {
        held.hit(1).await;
        broker.delete("/v1/grants/web?revoke=true").token(&stack.operator).await.expect(200);
        held.finish().await;
    });

    assert!(matches!(reply.status, 403 | 410), "{reply:?}");
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn a_change_on_one_replica_holds_for_the_next_request_on_another() {
    let (stack, ours) = Stack::with_broker().await;
    let other = stack.setup().start().await;
    let put = |id| ours.allocate(id, &stack.node, &on_node("web-01", "web"));
    let grant_of = async |id| put(id).await.expect(201).string("/tokens/0/grant").to_owned();
    other.grant("wide", &stack.operator, web_under("w")).await.expect(201);
    assert_eq!(grant_of("a").await, "wide");

    other.grant("exact", &stack.operator, web_on("web-01")).await.expect(201);
    assert_eq!(grant_of("b").await, "exact");
    other.grant("exact", &stack.operator, web_on("web-02")).await.expect(200);
    assert_eq!(grant_of("c").await, "wide");
    other.delete("/v1/grants/wide").token(&stack.operator).await.expect(200);

    for repeated_or_new in ["a", "d"] {
        put(repeated_or_new).await.problem(403, "permission_denied");
    }
    assert_eq!(stack.consul.issued_tokens().await.len(), 3);
}
