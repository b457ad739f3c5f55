//! `POST /v1/renewals`.

use crate::common::*;

#[tokio::test]
async fn each_item_gets_the_answer_of_the_single_route_in_the_order_asked() {
    let (stack, broker) = Stack::with_broker().await;
    let leased = with(allocation_of("web"), json!({"lease": "1h"}));
    let live = broker.allocate("live", &stack.operator, &leased).await.expect(201);
    let ended = stack.issue(&broker, "ended").await;
    broker.release("ended", ended.lease_key()).await.expect(202);
    let key = live.lease_key();
    let asked = [
        ("ended", ended.lease_key()),
        ("live", key),
        ("unknown", key),
        ("live", ended.lease_key()),
        ("live", ""),
        ("no,id", key),
        ("live", key),
    ];

    let body = json!({"allocations": asked.map(|(id, key)| json!({"id": id, "lease_key": key}))});
    let reply = broker.post("/v1/renewals").json(body).await.expect(200);

    let items = reply["items"].as_array().unwrap();
    assert_eq!(column(items, "id"), asked.map(|(id, _)| id));
    assert_eq!(
        json!(items.iter().map(|item| &item["status"]).collect::<Vec<_>>()),
        json!([410, 200, 404, 401, 401, 400, 200])
    );
    for (item, (id, key)) in items.iter().zip(asked) {
        let single = broker.renew(id, key).await;
        assert_eq!(
            json!([item["status"], item["code"], item["end_reason"]]),
            json!([single.status, single["code"], single["end_reason"]])
        );
        assert_eq!(item["allocation"]["tokens"], single["tokens"]);
    }
    let later = format!(
        "SELECT count(*) WHERE '{}'::timestamptz > '{}'",
        reply.string("/items/1/allocation/expires_at"),
        live.string("/expires_at")
    );
    assert_eq!(stack.postgres.number(&later).await, 1);
    assert!(!reply.text.contains(key) && !reply.text.contains(live.secret()) && !broker.log().contains(key));
}

#[tokio::test]
async fn a_batch_that_takes_several_statements_renews_every_lease() {
    let stack = Stack::start().await;
    let broker = stack.setup().set("caller_rate_limit", "0").start().await;
    let leased = with(allocation_of("web"), json!({"lease": "1h"}));
    let mut asked = Vec::new();
    for id in (0..101).map(|number| format!("web-{number}")) {
        let issued = broker.allocate(&id, &stack.operator, &leased).await.expect(201);
        asked.push(json!({"id": id, "lease_key": issued.lease_key()}));
    }
    stack.postgres.execute("UPDATE allocations SET expires_at = expires_at - interval '2 min'").await;

    let reply = broker.post("/v1/renewals").json(json!({"allocations": asked})).await.expect(200);

    assert!(reply["items"].as_array().unwrap().iter().all(|item| item["status"] == 200));
    let renewed = "SELECT count(*) FROM allocations WHERE expires_at > created_at + interval '1 hour'";
    assert_eq!(stack.postgres.number(renewed).await, 101);
}

#[tokio::test]
async fn a_thousand_of_the_longest_ids_fit_and_one_more_does_not() {
    let (_stack, broker) = Stack::with_broker().await;
    let renew = |count| {
        let item = json!({"id": "x".repeat(128), "lease_key": new_key()});
        broker.post("/v1/renewals").json(json!({"allocations": vec![item; count]}))
    };
    assert_eq!(renew(1000).await.expect(200)["items"].as_array().unwrap().len(), 1000);
    assert_eq!(renew(0).await.expect(200)["items"], json!([]));
    renew(1001).await.problem(400, "invalid_request").naming("at most 1000");
}

#[tokio::test]
async fn repeating_one_large_allocation_cannot_blow_up_the_reply() {
    let (stack, broker) = Stack::with_broker().await;
    let large = broker.allocate("a", &stack.operator, &many_tasks(32)).await.expect(201);
    let body = json!({"allocations": vec![json!({"id": "a", "lease_key": large.lease_key()}); 100]});
    let reply = broker.post("/v1/renewals").json(body).await.expect(200);
    assert_eq!(reply["items"].as_array().unwrap().iter().filter(|item| item["status"] == 200).count(), 1 + 2000 / 32);
}
