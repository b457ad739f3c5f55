//! When the server says that a rotation is due, and which tokens it calls stale.

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::common::*;

fn time_of(allocation: &Value, field: &str) -> OffsetDateTime {
    OffsetDateTime::parse(allocation[field].as_str().unwrap(), &Rfc3339).unwrap()
}

fn rotate_in(allocation: &Value) -> f64 {
    humantime::parse_duration(allocation["rotate_in"].as_str().unwrap()).unwrap().as_secs_f64()
}

fn rotate(broker: &Broker, token: &str, body: Value) -> Request {
    broker.post("/v1/rotations").token(token).json(body)
}

#[tokio::test]
async fn max_token_age_sets_one_time_for_each_allocation_in_every_reply_and_on_every_replica() {
    let (stack, unset) = Stack::with_broker().await;
    let old = stack.issue(&unset, "old").await;
    assert!(old["rotate_at"].is_null() && old["rotate_in"].is_null());
    stack.postgres.execute("UPDATE allocations SET created_at = now() - interval '1 year'").await;
    assert!(stack.setup().set("max_token_age", "4s").refused().await.contains("max_token_age must be at least 5s"));

    let setup = stack.setup().set("max_token_age", "100h");
    let (first, second) = (setup.start().await, setup.start().await);
    let issued = stack.issue(&first, "new").await;
    let age = time_of(&issued.json, "rotate_at") - time_of(&issued.json, "created_at");
    assert!((70..90).contains(&age.whole_hours()) && (age.as_seconds_f64() - rotate_in(&issued.json)).abs() < 45.0);
    let renewed = second.renew("new", issued.lease_key()).await.expect(200);
    let listed = stack.list(&second, "/v1/allocations").await;
    assert_eq!([&renewed["rotate_at"], &listed[0]["rotate_at"]], [&issued["rotate_at"]; 2]);

    let (here, there) = (first.renew("old", old.lease_key()).await, second.renew("old", old.lease_key()).await);
    assert!((1.0..20.0 * 3600.0).contains(&rotate_in(&here.json)), "turning it on makes nothing due at once");
    assert_eq!(here["rotate_at"], there["rotate_at"]);
    assert_eq!(first.metric("sibroker_rotations_overdue", &[]).await, 0.0);
    assert!(first.metric("sibroker_oldest_token_age_seconds", &[]).await > 364.0 * 86400.0);
    assert!(first.release("new", issued.lease_key()).await.expect(202)["rotate_at"].is_null());
}

#[tokio::test]
async fn an_overdue_token_is_counted_and_never_revoked() {
    let stack = Stack::start().await;
    let broker = stack.setup().set("max_token_age", "5s").start().await;
    let issued = stack.issue(&broker, "a").await;
    eventually("it is well overdue", async || broker.metric("sibroker_rotation_overdue_seconds", &[]).await > 2.5)
        .await;
    assert_eq!(broker.metric("sibroker_rotations_overdue", &[]).await, 1.0);
    assert_eq!(stack.status(&broker).await["rotation"]["overdue"], 1);
    assert_eq!(broker.renew("a", issued.lease_key()).await.expect(200)["rotate_in"], "0s");
    assert!(stack.consul.is_valid(issued.secret()).await);
    broker.release("a", issued.lease_key()).await.expect(202);
    assert_eq!(broker.metric("sibroker_rotation_overdue_seconds", &[]).await, 0.0);
}

#[tokio::test]
async fn a_rotation_is_brought_forward_for_what_matches_and_is_never_put_back() {
    let (stack, broker) = Stack::with_broker().await;
    stack.grant_web(&broker).await;
    for number in 0..30 {
        broker.allocate(&format!("web.{number}"), &stack.node, &on_node("web-01", "web")).await.expect(201);
    }
    let db = broker.allocate("db", &stack.consul.operator_token("db").await, &allocation_of("db")).await.expect(201);
    let all = async || stack.list(&broker, "/v1/allocations").await;
    let times = async || all().await.iter().map(|allocation| allocation["rotate_at"].clone()).collect::<Vec<_>>();

    for (body, matching) in [
        (json!({"node": "web-01"}), 30),
        (json!({"grant": "web"}), 30),
        (json!({"accessor_id": db.accessor()}), 1),
        (json!({"older_than": "0s"}), 31),
        (json!({"older_than": "1h"}), 0),
        (json!({"stale": true}), 0),
        (json!({"service": "db", "node": "web-01"}), 0),
    ] {
        let reply = rotate(&broker, &stack.admin, with(body.clone(), json!({"dry_run": true}))).await.expect(200);
        assert_eq!(reply.json, json!({"allocations": matching, "tokens": matching}), "{body}");
    }
    for (bad, field) in [(json!({"over": "1m"}), "body"), (json!({"node": "a", "over": "31d"}), "over")] {
        rotate(&broker, &stack.admin, bad).await.problem(400, "invalid_request").naming(field);
    }
    for others in [json!({"service": "db"}), json!({"node": "web-01"})] {
        rotate(&broker, &stack.operator, others).await.problem(403, "permission_denied");
    }
    assert!(times().await.iter().all(Value::is_null));

    let spread = json!({"service": "web", "over": "100m"});
    assert_eq!(rotate(&broker, &stack.operator, spread.clone()).await.expect(200)["allocations"], 30);
    let minutes: Vec<_> = all().await[1..].iter().map(|allocation| rotate_in(allocation) / 60.0).collect();
    let in_range = |range: std::ops::Range<f64>| minutes.iter().filter(|minute| range.contains(minute)).count();
    assert!(in_range(0.0..100.0) == 30 && in_range(0.0..33.0) >= 4 && in_range(67.0..100.0) >= 4, "{minutes:?}");
    let first = times().await;
    rotate(&broker, &stack.operator, spread).await.expect(200);
    assert!(times().await == first && first[0].is_null());

    rotate(&broker, &stack.admin, json!({"node": "web-01"})).await.expect(200);
    assert!(all().await[1..].iter().all(|allocation| allocation["rotate_in"] == "0s"));
    assert_eq!(stack.consul.issued_accessors().await.len(), 31);
    assert_eq!(
        column(&stack.list(&broker, "/v1/audit?allocation=web.0").await, "action")[1],
        "token.rotation_requested"
    );
}

#[tokio::test]
async fn an_operator_rotates_nothing_in_a_cluster_where_it_is_none() {
    let (stack, east) = tokio::join!(Stack::start(), consul());
    let broker =
        stack.setup().config(&cluster_table("east", &east.url(), &east.token(policy::BROKER).await)).start().await;
    let east_operator = east.operator_token("web").await;
    broker.allocate("there", &east_operator, &web_with(json!({"cluster": "east"}))).await.expect(201);
    let count = async |token, body| rotate(&broker, token, body).await.expect(200)["allocations"].clone();
    assert_eq!(count(&stack.operator, json!({"service": "web"})).await, 0);
    for nearly_all in [json!({"cluster": "default"}), json!({"stale": false})] {
        rotate(&broker, &stack.admin, nearly_all).await.problem(400, "invalid_request").naming("at least one");
    }
    let typo = json!({"service": "web", "cluster": "west"});
    rotate(&broker, &stack.admin, typo).await.problem(400, "invalid_request").naming("west");
    assert_eq!(count(&east_operator, json!({"service": "web", "cluster": "east"})).await, 1);
    rotate(&broker, &stack.operator, json!({"service": "web", "cluster": "east"}))
        .await
        .problem(403, "permission_denied");
}

#[tokio::test]
async fn a_token_is_stale_once_its_grant_would_not_give_the_same() {
    let (stack, broker) = Stack::with_broker().await;
    for name in ["one", "two"] {
        stack.consul.create_role(name, "").await;
    }
    let base = json!({"service": "web", "node_prefix": "web-", "roles": ["one", "two"]});
    let grant = async |terms| assert!(broker.grant("web", &stack.consul.management_token, terms).await.status < 300);
    stack.issue(&broker, "by-an-operator").await;

    for (number, (change, is_stale)) in [
        (json!({}), false),
        (json!({"roles": ["two", "one"]}), false),
        (json!({"node_prefix": null, "node": "web-01"}), false),
        (json!({"node_prefix": "web-1"}), true),
        (json!({"node_prefix": null, "node": "web-02"}), true),
        (json!({"roles": ["one"]}), true),
        (json!({"policies": ["one"]}), true),
        (json!({"global": true}), true),
        (Value::Null, true),
    ]
    .into_iter()
    .enumerate()
    {
        let id = format!("web.{number}");
        grant(base.clone()).await;
        let issued = broker.allocate(&id, &stack.node, &on_node("web-01", "web")).await.expect(201);
        match &change {
            Value::Null => drop(broker.delete("/v1/grants/web").token(&stack.admin).await.expect(200)),
            change => grant(with(base.clone(), change.clone())).await,
        }
        let renewed = broker.renew(&id, issued.lease_key()).await.expect(200);
        assert_eq!(
            (&renewed["tokens"][0]["stale"], &renewed["rotate_at"]),
            (&is_stale.into(), &Value::Null),
            "{change}"
        );
        let expected = if is_stale { vec![id.as_str()] } else { vec![] };
        assert_eq!(column(&stack.list(&broker, "/v1/tokens?stale=true").await, "allocation"), expected, "{change}");
        assert_eq!(column(&stack.list(&broker, "/v1/allocations?stale=true").await, "id"), expected, "{change}");
        let counted = rotate(&broker, &stack.admin, json!({"stale": true, "dry_run": true})).await;
        assert_eq!(counted["allocations"], expected.len());
        broker.release(&id, issued.lease_key()).await.expect(202);
    }
}

#[tokio::test]
async fn a_put_that_waits_while_its_grant_changes_gets_the_new_terms() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let broker = setup.start().await;
    stack.consul.create_policy("extra", "").await;
    let terms = json!({"service": "web", "node_prefix": "web-"});
    let grant = |terms| broker.grant("web", &stack.consul.management_token, terms);
    grant(with(terms.clone(), json!({"policies": ["extra"]}))).await.expect(201);
    let lost = broker.allocate("a", &stack.node, &on_node("web-01", "web")).await.expect(201);
    stack.consul.delete_token(lost.accessor()).await;

    // The repeat has been authorized, and is asking Consul for the token that it will have to replace.
    let held = proxy.on(When::read().times(1), Fault::HoldAnswer);
    let (replaced, ()) =
        tokio::join!(broker.allocate("a", &stack.node, &on_node("web-01", "web")).into_future(), async {
            held.hit(1).await;
            grant(terms).await.expect(200);
            drop(held);
        });
    assert!(stack.consul.token_self(replaced.expect(200).secret()).await.unwrap()["Policies"].is_null());
}
