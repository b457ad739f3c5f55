//! Each released error code is really sent, for the same cause and with the same status.

use std::collections::BTreeSet;

use crate::{fixture, support::*};

#[tokio::test]
async fn every_released_error_code_is_still_sent() {
    let stack = Stack::start().await;
    let proxy = ConsulProxy::start(stack.consul.url());
    let broker = stack.setup().consul_at(proxy.url()).set("caller_quota", "1").start().await;
    let put = |id, token| broker.allocate(id, token, &allocation_of("web"));
    let mut sent = BTreeSet::new();
    let mut expect = |reply: Reply, status, code| {
        reply.problem(status, code);
        sent.insert(format!("error {status} {code}"));
    };

    expect(broker.allocate("a", &stack.operator, &json!({})).await, 400, "invalid_request");
    expect(broker.get("/v1/status").await, 401, "unauthenticated");
    expect(put("a", &stack.node).await, 403, "permission_denied");
    expect(broker.get("/v1/allocations/a").token(&stack.admin).await, 404, "not_found");
    expect(broker.delete("/v1/status").await, 405, "method_not_allowed");
    expect(put("a", &stack.operator).body(" ".repeat(257 << 10)).await, 413, "too_large");
    for (answer, status, code) in [
        (Fault::answer(500, "Invalid Token: not today"), 422, "consul_rejected"),
        (Fault::answer(401, "ACL support disabled"), 422, "acl_disabled"),
        (Fault::answer(500, "No cluster leader"), 503, "unavailable"),
    ] {
        let (_refusal, operator) = (proxy.on(When::create(), answer), stack.consul.operator_token("web").await);
        expect(broker.allocate(code, &operator, &allocation_of("web")).await, status, code);
    }
    let issued = stack.issue(&broker, "a").await;
    expect(put("a", &stack.consul.management_token).await, 409, "conflict");
    expect(put("b", &stack.operator).await, 429, "quota_exceeded");
    broker.release("a", issued.lease_key()).await.expect(202);
    expect(broker.renew("a", issued.lease_key()).await, 410, "allocation_ended");
    let strict = stack.setup().set("caller_rate_limit", "1").start().await;
    let burst = (0..20).map(|_| strict.allocate("c", &stack.operator, &allocation_of("web")).into_future());
    let turned_away = futures::future::join_all(burst).await.into_iter().find(|reply| reply.status == 429);
    expect(turned_away.expect("the whole burst got through"), 429, "rate_limited");

    let released = std::fs::read_to_string(fixture::path("api.txt")).unwrap();
    assert_eq!(sent, released.lines().filter(|fact| fact.starts_with("error ")).map(String::from).collect());
}
