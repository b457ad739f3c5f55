//! PUT, GET, renew and DELETE of one allocation.

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::common::*;

#[tokio::test]
async fn a_token_is_issued_used_and_revoked_on_the_newest_and_oldest_consul() {
    for binary in [None, Some(oldest_consul())] {
        let consul = Consul::start(ConsulOptions { binary, ..Default::default() }).await.unwrap();
        let stack = Stack::on(postgres().await, consul).await;
        let broker = stack.setup().start().await;
        assert_eq!(broker.check(&stack.operator, "web").await.expect(200)["allowed"], true);
        broker.allocate("a", &stack.node, &on_node("web-01", "web")).await.problem(403, "permission_denied");
        stack.grant_web(&broker).await;

        let issued = broker.allocate("a", &stack.node, &on_node("web-01", "web")).await.expect(201);
        assert_eq!(issued.header("cache-control"), Some("no-store"));
        assert_eq!(["/id", "/node", "/state"].map(|field| issued.string(field)), ["a", "web-01", "active"]);
        let fields = ["task", "service", "cluster", "datacenter", "state", "grant"];
        let expected = ["app", "web", "default", "dc1", "active", "web"];
        assert_eq!(fields.map(|field| column(issued.tokens(), field)[0]), expected);

        let token = stack.consul.token_self(issued.secret()).await.unwrap();
        let deployment = stack.status(&broker).await["deployment"].as_str().unwrap().to_owned();
        assert_eq!(token["AccessorID"], issued.accessor());
        assert_eq!(token["Description"], format!("_sibroker [{deployment}] [a] [app] [web-01]"));
        assert_eq!(token["Local"], true);
        assert!(["ExpirationTime", "Policies", "Roles"].iter().all(|field| token[field].is_null()), "{token}");
        assert!(stack.consul.can_register(issued.secret(), "web").await);
        assert!(!stack.consul.can_register(issued.secret(), "billing").await);

        let repeat = broker.allocate("a", &stack.node, &on_node("web-01", "web")).await.expect(200);
        assert_eq!(repeat.json, issued.json);
        let findings = broker.post("/v1/reconcile").token(&stack.admin).json(json!({})).await.expect(200);
        assert_eq!(["checked", "orphans", "missing"].map(|count| &findings[count]), [1, 0, 0]);

        broker.release("a", issued.lease_key()).await.expect(202);
        stack.wait_until_revoked(&broker, issued.accessor()).await;
        assert!(!stack.consul.is_valid(issued.secret()).await);
    }
}

#[tokio::test]
async fn every_kind_gets_the_identity_of_its_service_in_the_order_asked() {
    let (stack, broker) = Stack::with_broker().await;
    let kinds = ["proxy", "native", "ingress", "terminating", "mesh"];
    let tasks = kinds.map(|kind| json!({"name": kind, "kind": format!("connect-{kind}:for-{kind}")}));
    let operator = stack.consul.token(&rule("service_prefix", "for-", "write")).await;

    let issued = broker.allocate("a", &operator, &json!({"tasks": tasks})).await.expect(201);

    assert_eq!(column(issued.tokens(), "task"), kinds);
    for (secret, kind) in column(issued.tokens(), "secret_id").into_iter().zip(kinds) {
        let identities = &stack.consul.token_self(secret).await.unwrap()["ServiceIdentities"];
        assert_eq!(*identities, json!([{"ServiceName": format!("for-{kind}")}]));
    }
}

#[tokio::test]
async fn a_token_is_on_record_before_consul_hears_of_it() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let broker = setup.start().await;
    let held = proxy.on(When::create(), Fault::HoldRequest);

    let (issued, ()) = tokio::join!(stack.issue(&broker, "a"), async {
        held.hit(1).await;
        let pending = broker.get("/v1/allocations/a").token(&stack.operator).await.expect(200);
        assert_eq!([pending.string("/state"), pending.string("/tokens/0/state")], ["pending"; 2]);
        assert_eq!(proxy.requests(When::create())[0].json()["AccessorID"], pending.accessor());
        held.finish().await;
    });

    assert!(stack.consul.is_valid(issued.secret()).await);
}

#[tokio::test]
async fn one_task_without_the_right_stops_them_all() {
    let (stack, broker) = Stack::with_broker().await;
    let body = json!({"tasks": [task("app", "web"), task("other", "billing")]});
    broker.allocate("a", &stack.operator, &body).await.problem(403, "permission_denied").naming("billing");
    stack.assert_nothing_was_made().await;
}

#[tokio::test]
async fn a_permanent_failure_of_one_task_revokes_the_others_and_frees_the_id() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let broker = setup.start().await;
    let refusal = proxy.on(When::create().body("[t2]"), Fault::answer(500, "Invalid Token: not today"));

    let refused = broker.allocate("a", &stack.operator, &many_tasks(3)).await.problem(422, "consul_rejected");
    assert!(!refused.naming("not today").text.contains("secret_id"));
    stack.consul.wait_until_clean().await;
    broker.get("/v1/allocations/a").token(&stack.admin).await.problem(404, "not_found");
    eventually("they count as never handed out", async || {
        broker.metric("sibroker_revocations_total", &[("handed_out", "false")]).await >= 2.0
    })
    .await;

    drop(refusal);
    let first_attempt = proxy.requests(When::create());
    let issued = broker.allocate("a", &stack.operator, &many_tasks(3)).await.expect(201);
    for accessor in column(issued.tokens(), "accessor_id") {
        assert!(first_attempt.iter().all(|create| !create.body.contains(accessor)));
    }
}

#[tokio::test]
async fn a_passing_failure_keeps_the_rows_for_the_retry() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let broker = setup.start().await;
    let outage = proxy.on(When::create().body("[t1]"), Fault::answer(500, "No cluster leader"));
    broker.allocate("a", &stack.operator, &many_tasks(2)).await.problem(503, "unavailable");
    let pending = broker.get("/v1/allocations/a").token(&stack.operator).await.expect(200);

    drop(outage);
    let issued = broker.allocate("a", &stack.operator, &many_tasks(2)).await.expect(201);

    assert_eq!(column(issued.tokens(), "accessor_id"), column(pending.tokens(), "accessor_id"));
    assert_eq!(stack.consul.issued_tokens().await.len(), 2);
}

#[tokio::test]
async fn asking_many_times_on_two_replicas_is_asking_once() {
    let (stack, first) = Stack::with_broker().await;
    let (second, body) = (stack.setup().start().await, many_tasks(2));

    let puts = [&first, &second].repeat(6).into_iter().map(|broker| broker.allocate("a", &stack.operator, &body));
    let replies = join_all(puts.map(IntoFuture::into_future)).await;

    assert_eq!(sorted(replies.iter().map(|reply| reply.status).collect()), [vec![200; 11], vec![201]].concat());
    for reply in &replies {
        assert_eq!((reply.tokens(), reply.lease_key()), (replies[0].tokens(), replies[0].lease_key()));
    }
    assert_eq!(stack.consul.issued_tokens().await.len(), 2);
}

#[tokio::test]
async fn a_repeat_must_have_the_same_node_and_set_of_tasks() {
    let (stack, broker) = Stack::with_broker().await;
    let caller = stack.consul.token(&(rule("service_prefix", "", "write") + &policy::node("web-01"))).await;
    let (app, proxy) = (task("app", "web"), json!({"name": "proxy", "kind": "connect-proxy:web"}));
    let issued = broker.allocate("a", &caller, &json!({"tasks": [app, proxy]})).await.expect(201);

    let reversed = broker.allocate("a", &caller, &json!({"tasks": [proxy, app]})).await.expect(200);
    assert_eq!(reversed.tokens(), [issued.tokens()[1].clone(), issued.tokens()[0].clone()]);

    for different in [
        json!({"tasks": [app]}),
        json!({"tasks": [app, proxy, task("third", "web")]}),
        json!({"tasks": [task("renamed", "web"), proxy]}),
        json!({"tasks": [task("app", "billing"), proxy]}),
        json!({"tasks": [app, task("proxy", "web")]}),
        json!({"tasks": [app, proxy], "node": "web-01"}),
    ] {
        broker.allocate("a", &caller, &different).lease_key(issued.lease_key()).await.problem(409, "conflict");
    }
    assert_eq!(stack.consul.issued_tokens().await.len(), 2);
}

#[tokio::test]
async fn a_repeat_replaces_a_token_that_left_consul() {
    let (stack, broker) = Stack::with_broker().await;
    let first = broker.allocate("a", &stack.operator, &many_tasks(2)).await.expect(201);
    stack.consul.delete_token(first.accessor()).await;

    let second = broker.allocate("a", &stack.operator, &many_tasks(2)).await.expect(200);

    assert!(second.accessor() != first.accessor() && stack.consul.is_valid(second.secret()).await);
    assert_eq!(second.tokens()[1], first.tokens()[1]);
    stack.wait_until_revoked(&broker, first.accessor()).await;
    assert!(!stack.consul.is_valid(first.secret()).await);
}

#[tokio::test]
async fn a_repeat_needs_the_rights_again_and_the_ownership_or_the_lease_key() {
    let stack = Stack::start().await;
    let broker = stack.setup().set("auth_cache_ttl", "0s").start().await;
    let (body, colleague) = (allocation_of("web"), stack.consul.operator_token("web").await);
    let issued = stack.issue(&broker, "a").await;
    let repeat = |token: &str| broker.allocate("a", token, &body);

    repeat(&colleague).await.problem(409, "conflict");
    repeat(&stack.operator).lease_key(OWN_LEASE_KEY).await.problem(401, "unauthenticated");
    repeat(&stack.node).lease_key(issued.lease_key()).await.problem(403, "permission_denied");
    assert_eq!(repeat(&colleague).lease_key(issued.lease_key()).await.expect(200).secret(), issued.secret());

    let policy = &stack.consul.token_self(&stack.operator).await.unwrap()["Policies"][0];
    stack.consul.delete(&format!("/v1/acl/policy/{}", policy["ID"].as_str().unwrap())).await;
    repeat(&stack.operator).await.problem(403, "permission_denied");
    broker.delete("/v1/allocations/a").token(&stack.operator).await.expect(202);
}

#[tokio::test]
async fn a_lease_is_kept_replaced_and_renewed() {
    let (stack, broker) = Stack::with_broker().await;
    let put =
        |lease: Value| broker.allocate("a", &stack.operator, &with(allocation_of("web"), json!({"lease": lease})));
    let expiry = |reply: &Reply| OffsetDateTime::parse(reply.string("/expires_at"), &Rfc3339).unwrap();
    let minutes_left = |reply: &Reply| ((expiry(reply) - OffsetDateTime::now_utc()).as_seconds_f64() / 60.0).ceil();

    let issued = put(Value::Null).await.expect(201);
    assert!(issued["expires_at"].is_null());
    assert!(broker.renew("a", issued.lease_key()).await.expect(200)["expires_at"].is_null());

    let leased = put("1h30m".into()).await.expect(200);
    let kept = put(Value::Null).await.expect(200);
    let renewed = broker.renew("a", issued.lease_key()).await.expect(200);
    assert!(expiry(&leased) < expiry(&kept) && expiry(&kept) < expiry(&renewed));
    assert_eq!([&leased, &kept, &renewed].map(minutes_left), [90.0; 3]);
    assert_eq!(minutes_left(&put("10m".into()).await.expect(200)), 10.0);
}

#[tokio::test]
async fn a_callers_own_lease_key_works_and_is_never_echoed() {
    let (stack, broker) = Stack::with_broker().await;
    let put = || broker.allocate("a", &stack.operator, &allocation_of("web"));
    let issued = put().lease_key(OWN_LEASE_KEY).await.expect(201);
    for reply in [&issued, &put().lease_key(OWN_LEASE_KEY).await.expect(200), &put().await.expect(200)] {
        assert_eq!(reply.json.get("lease_key"), Some(&Value::Null));
    }

    let read = broker.get("/v1/allocations/a").lease_key(OWN_LEASE_KEY).await.expect(200);
    let renewed = broker.renew("a", OWN_LEASE_KEY).await.expect(200);
    for reply in [read, renewed, broker.release("a", OWN_LEASE_KEY).await.expect(202)] {
        assert_eq!(reply.accessor(), issued.accessor());
        assert!(["secret_id", "lease_key", issued.secret()].iter().all(|secret| !reply.text.contains(secret)));
    }
}

#[tokio::test]
async fn the_lease_key_needs_neither_consul_nor_the_broker_key() {
    let (mut stack, first) = Stack::with_broker().await;
    let issued = stack.issue(&first, "a").await;
    stack.consul.crash();

    let broker = stack.setup().file("keys", new_key()).start().await;

    broker.get("/readyz").await.expect(200);
    broker.renew("a", issued.lease_key()).await.expect(200);
    broker.get("/v1/allocations/a").lease_key(issued.lease_key()).await.expect(200);
    broker.release("a", issued.lease_key()).await.expect(202);
    broker.allocate("b", &stack.operator, &allocation_of("web")).await.problem(503, "unavailable");
}

#[tokio::test]
async fn an_ending_is_final_and_told_only_to_the_owner() {
    let (stack, broker) = Stack::with_broker().await;
    let stranger = stack.consul.operator_token("web").await;
    for (reason, ender, second) in
        [("released", &stack.operator, &stack.admin), ("revoked", &stack.admin, &stack.operator)]
    {
        let (issued, path) = (stack.issue(&broker, reason).await, format!("/v1/allocations/{reason}"));
        for token in [ender, second] {
            assert_eq!(broker.delete(&path).token(token).await.expect(202)["end_reason"], reason);
        }

        let read = broker.get(&path).lease_key(issued.lease_key()).await.expect(200);
        assert_eq!([read.string("/state"), read.string("/end_reason")], ["ended", reason]);
        let put = |token: &str| broker.allocate(reason, token, &allocation_of("web"));
        for request in [put(&stack.operator), broker.renew(reason, issued.lease_key())] {
            assert_eq!(request.await.problem(410, "allocation_ended")["end_reason"], reason);
        }
        assert!(!put(&stranger).await.problem(409, "conflict").text.contains("end_reason"));
        broker.renew(reason, OWN_LEASE_KEY).await.problem(401, "unauthenticated");
    }
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn an_unknown_id_is_not_found() {
    let (stack, broker) = Stack::with_broker().await;
    for request in [
        broker.get("/v1/allocations/none").token(&stack.admin),
        broker.delete("/v1/allocations/none").token(&stack.operator),
        broker.renew("none", OWN_LEASE_KEY),
        broker.release("none", OWN_LEASE_KEY),
    ] {
        request.await.problem(404, "not_found");
    }
}

#[tokio::test]
async fn a_secret_outlives_a_key_rotation_and_the_loss_of_its_key() {
    let stack = Stack::start().await;
    let keygen = || sandbox::output_of(sibroker().arg("keygen")).unwrap();
    let (old, new) = (keygen(), keygen());
    let broker = stack.setup().file("keys", old.as_str()).start().await;
    let issued = stack.issue(&broker, "before").await;

    for (keys, loaded) in [(format!("{new}{old}"), true), (new.clone(), false)] {
        broker.scratch.write("keys", keys).unwrap();
        eventually("the key file is read again", async || {
            let keys = stack.status(&broker).await["keys"].as_array().unwrap().clone();
            keys.iter().any(|key| key["live_tokens"] == 1 && key["current"] == false && key["loaded"] == loaded)
        })
        .await;
        let repeat = broker.allocate("before", &stack.operator, &allocation_of("web")).await.expect(200);
        assert_eq!(repeat.secret(), issued.secret());
    }
    stack.issue_use_and_release(&broker, "after").await;
}
