//! A broker in a real secondary datacenter.

use crate::common::*;

/// The primary, and a stack whose Consul is the secondary.
async fn federation(token_replication: bool) -> (Consul, Stack) {
    let primary = consul().await;
    let stack = Stack::on(postgres().await, primary.secondary(token_replication).await).await;
    for (token, right) in [
        (&stack.broker_token, json!({"Resource": "acl", "Access": "write"})),
        (&stack.admin, json!({"Resource": "acl", "Access": "write"})),
        (&stack.operator, json!({"Resource": "service", "Segment": "web", "Access": "write"})),
        (&stack.node, json!({"Resource": "node", "Segment": "web-01", "Access": "write"})),
    ] {
        let authorize = || stack.consul.http().post("/v1/internal/acl/authorize").token(token).json([&right]);
        let is_there = async || stack.consul.is_valid(token).await && authorize().await.json[0]["Allow"] == true;
        eventually("the token and its policy are replicated", is_there).await;
    }
    (primary, stack)
}

async fn grant_global(stack: &Stack, broker: &Broker) {
    broker.grant("g", &stack.admin, json!({"service": "web", "node": "web-01", "global": true})).await.expect(201);
}

#[tokio::test]
async fn local_tokens_are_issued_and_revoked_while_the_primary_is_down() {
    let (mut primary, stack) = federation(true).await;
    let broker = stack.setup().start().await;
    let before = stack.issue(&broker, "before").await;
    assert_eq!(before.string("/tokens/0/datacenter"), "dc2");
    assert!(!primary.is_valid(before.secret()).await);

    primary.crash();

    let during = stack.issue(&broker, "during").await;
    assert!(stack.consul.can_register(during.secret(), "web").await);
    for (id, issued) in [("before", before), ("during", during)] {
        broker.release(id, issued.lease_key()).await.expect(202);
        stack.wait_until_revoked(&broker, issued.accessor()).await;
        assert!(!stack.consul.is_valid(issued.secret()).await);
    }
}

#[tokio::test]
async fn a_global_token_works_in_both_datacenters_and_leaves_both() {
    let (primary, stack) = federation(true).await;
    let broker = stack.setup().start().await;
    grant_global(&stack, &broker).await;

    let issued = broker.allocate("a", &stack.node, &on_node("web-01", "web")).await.expect(201);

    assert!(primary.can_register(issued.secret(), "web").await);
    eventually("it is replicated", async || stack.consul.issued_tokens().await.len() == 1).await;
    assert!(stack.consul.can_register(issued.secret(), "web").await);
    broker.release("a", issued.lease_key()).await.expect(202);
    tokio::join!(primary.wait_until_clean(), stack.consul.wait_until_clean());
}

#[tokio::test]
async fn a_global_token_that_is_not_replicated_yet_is_not_taken_for_absent() {
    let (primary, stack) = federation(true).await;
    let broker = stack.setup().start().await;
    grant_global(&stack, &broker).await;
    stack.consul.put("/v1/agent/token/replication", json!({"Token": UNKNOWN_TOKEN})).await;
    let put = || broker.allocate("a", &stack.node, &on_node("web-01", "web"));
    let issued = put().await.expect(201);

    assert_eq!(put().await.expect(200).secret(), issued.secret());
    assert_eq!(broker.post("/v1/reconcile").token(&stack.admin).await.expect(200)["missing"], 0);
    assert!(stack.consul.issued_tokens().await.is_empty(), "replication has stopped");

    broker.release("a", issued.lease_key()).await.expect(202);
    stack.wait_until_revoked(&broker, issued.accessor()).await;
    assert!(!primary.is_valid(issued.secret()).await);
}

#[tokio::test]
async fn without_token_replication_only_global_tokens_work_and_the_error_names_the_setting() {
    let (primary, stack) = federation(false).await;
    let broker = stack.setup().start().await;

    let local = broker.allocate("a", &stack.operator, &allocation_of("web")).await;
    local.problem(422, "consul_rejected").naming("enable_token_replication");

    grant_global(&stack, &broker).await;
    let issued = broker.allocate("a", &stack.node, &on_node("web-01", "web")).await.expect(201);
    assert!(stack.consul.can_register(issued.secret(), "web").await);
    let findings = broker.post("/v1/reconcile").token(&stack.admin).await.expect(200);
    assert_eq!(["checked", "missing"].map(|count| &findings[count]), [1, 0]);
    broker.release("a", issued.lease_key()).await.expect(202);
    primary.wait_until_clean().await;
    eventually("nothing is stuck", async || stack.status(&broker).await["backlog"]["tokens"] == 0).await;
}

#[tokio::test]
async fn logins_in_a_secondary_are_tracked_or_refused_for_good() {
    let (_primary, stack) = federation(true).await;
    let issuer = Issuer::trusted_by(&stack.consul).await;
    let broker = stack.setup().set("auth_methods", AUTH_METHOD).start().await;
    let tasks = [login_task("app", &issuer.service_jwt("web"))];

    let issued = broker.log_in("a", &tasks).await.expect(201);
    assert_eq!(issued.string("/tokens/0/datacenter"), "dc2");
    broker.release("a", issued.lease_key()).await.expect(202);
    stack.consul.wait_until_clean().await;

    let (_primary, stack) = federation(false).await;
    let broker = stack.setup().set("auth_methods", AUTH_METHOD).start().await;
    broker.log_in("a", &tasks).await.problem(422, "consul_rejected").naming("enable_token_replication");
    stack.assert_nothing_was_made().await;
}
