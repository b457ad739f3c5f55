//! The revocation queue, bulk revocation, status and purging.

use crate::common::*;

#[tokio::test]
#[ignore = "heavy: CI runs it, with scripts/test -- --ignored --skip slow_"]
async fn a_backlog_of_2500_drains_128_at_a_time() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let setup = setup.set("rate_limit", "0").set("caller_quota", "0").set("caller_rate_limit", "0");
    let filler = setup.clone().consul_at(stack.consul.url()).start().await;
    for index in 0..100 {
        filler.allocate(&index.to_string(), &stack.operator, &many_tasks(25)).await.expect(201);
    }
    drop(filler);
    assert_eq!(stack.consul.issued_tokens().await.len(), 2500);
    let broker = setup.start().await;
    let held = proxy.on(When::delete(), Fault::HoldRequest);

    let revoked = broker.post("/v1/revocations").token(&stack.admin).json(json!({"service": "web"})).await.expect(200);
    assert_eq!(revoked.json, json!({"allocations": 100, "tokens": 2500}));
    held.hit(128).await;
    throughout(Duration::from_secs(1), "128 deletes are in flight", async || held.hits() == 128).await;
    assert_eq!(stack.status(&broker).await["backlog"]["tokens"], 2500);
    let largest_batch = "select max(n) from (select count(*) n from tokens where claim is not null group by claim) t";
    assert!((1..=1000).contains(&stack.postgres.number(largest_batch).await));

    drop(held);
    eventually_within(Duration::from_secs(180), "all are revoked", async || {
        stack.status(&broker).await["tokens"]["revoked"] == 2500
    })
    .await;
    assert!(stack.consul.issued_tokens().await.is_empty());
    assert!(proxy.requests(When::read().and(|read| read.parameter("consistent").is_some())).len() >= 2500);
}

#[tokio::test]
async fn one_stuck_token_blocks_no_other_and_shows_in_status_and_metrics() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let mut broker = setup.set("revoke_parallelism", "1").start().await;
    let issued = broker.allocate("a", &stack.operator, &many_tasks(8)).await.expect(201);
    let stuck = proxy.on(When::delete().path(issued.accessor()), Fault::answer(500, "a strange failure"));

    broker.release("a", issued.lease_key()).await.expect(202);

    eventually("the other seven are revoked, and the age of the last is told", async || {
        broker.metric("sibroker_tokens", &[("state", "revoked")]).await == 7.0
            && broker.metric("sibroker_revocation_oldest_age_seconds", &[]).await >= 1.0
    })
    .await;
    let status = stack.status(&broker).await;
    assert_eq!(status["tokens"], json!({"pending": 0, "active": 0, "missing": 0, "revoking": 1, "revoked": 7}));
    assert!(status["backlog"]["tokens"] == 1 && status["backlog"]["oldest_seconds"].as_f64() >= Some(1.0), "{status}");
    let waiting = stack.list(&broker, "/v1/tokens?state=revoking").await;
    assert!(column(&waiting, "last_error")[0].contains("a strange failure"), "{waiting:?}");
    assert_eq!(broker.metric("sibroker_revocations_total", &[("handed_out", "true")]).await, 7.0);
    assert!(broker.metric("sibroker_revocation_failures_total", &[]).await >= 1.0);

    // The queue is in Postgres, so it outlives the process.
    broker.terminate().await;
    drop(stuck);
    broker.restart().await;
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn bulk_revocation_ends_what_matches_all_its_filters() {
    let (stack, broker) = Stack::with_broker().await;
    let caller = |node| policy::node(node) + &policy::operator("billing");
    let (one, two) = (stack.consul.token(&caller("web-01")).await, stack.consul.token(&caller("web-02")).await);
    stack.grant_web(&broker).await;
    let both = json!({"node": "web-01", "tasks": [task("web", "web"), task("billing", "billing")]});
    let both = broker.allocate("both", &one, &both).await.expect(201);
    let billing = broker.allocate("billing", &one, &on_node("web-01", "billing")).await.expect(201);
    let elsewhere = broker.allocate("elsewhere", &two, &on_node("web-02", "web")).await.expect(201);
    let bare = stack.issue(&broker, "bare").await;
    let revoke = async |filter: Value| {
        let counts = broker.post("/v1/revocations").token(&stack.admin).json(filter).await.expect(200);
        ["allocations", "tokens"].map(|count| counts[count].as_u64().unwrap())
    };

    for (filter, expected) in [
        (json!({"node": "web-01"}), [2, 3]),
        (json!({"service": "web"}), [3, 4]),
        (json!({"grant": "web"}), [2, 3]),
        (json!({"accessor_id": both.accessor()}), [1, 2]),
        (json!({"node": "web-02", "service": "billing"}), [0, 0]),
        (json!({"node": "web-0"}), [0, 0]),
        (json!({"grant": "unknown"}), [0, 0]),
        (json!({"overdue": true}), [0, 0]),
    ] {
        assert_eq!(revoke(with(filter.clone(), json!({"dry_run": true}))).await, expected, "{filter}");
    }
    assert_eq!(stack.status(&broker).await["tokens"]["active"], 5);

    let filter = json!({"node": "web-01", "service": "web"});
    assert_eq!([revoke(filter.clone()).await, revoke(filter).await], [[1, 2], [0, 0]]);
    let survivors = [&billing, &elsewhere, &bare].map(|reply| reply.accessor().to_owned()).into();
    eventually("only the others are left", async || stack.consul.issued_accessors().await == survivors).await;
    assert_eq!(broker.renew("both", both.lease_key()).await.expect(410)["end_reason"], "revoked");

    // Revoking is not banning.
    broker.allocate("again", &one, &on_node("web-01", "web")).await.expect(201);
}

#[tokio::test]
async fn status_shows_replicas_clusters_keys_and_loops() {
    let (stack, broker) = Stack::with_broker().await;
    let _replica = stack.setup().start().await;
    stack.issue(&broker, "a").await;

    eventually("both replicas and every loop have passed", async || {
        let status = stack.status(&broker).await;
        let loops = sorted(column(status["loops"].as_array().unwrap(), "name"));
        status["replicas"].as_array().unwrap().len() == 2
            && loops
                == [
                    "catalog",
                    "expire",
                    "heartbeat",
                    "probe",
                    "purge",
                    "recheck",
                    "reconcile",
                    "reload",
                    "renewals",
                    "revoke",
                    "settle",
                ]
    })
    .await;

    let status = stack.status(&broker).await;
    assert_eq!(["name", "health", "datacenter"].map(|field| &status["clusters"][0][field]), ["default", "up", "dc1"]);
    assert!(status["keys"][0]["live_tokens"] == 1 && status["keys"][0]["current"] == true, "{status}");
    assert!(status["expiry_held"] == false && status["version"] == env!("CARGO_PKG_VERSION"), "{status}");
}

#[tokio::test]
async fn a_revoked_row_is_purged_only_after_its_retention_and_a_later_reconcile_pass() {
    let stack = Stack::start().await;
    let setup = stack.setup().set("reconcile_interval", "1h").set("retention", "1h").set("audit_retention", "1d");
    let broker = setup.start().await;
    let reconcile = async || broker.post("/v1/reconcile").token(&stack.admin).json(json!({})).await.expect(200);
    let allocations = async || sorted(column(&stack.list(&broker, "/v1/allocations").await, "id")).join(" ");
    reconcile().await;
    let live = stack.issue(&broker, "live").await;
    for id in ["old", "recent"] {
        let issued = stack.issue(&broker, id).await;
        broker.release(id, issued.lease_key()).await.expect(202);
        stack.wait_until_revoked(&broker, issued.accessor()).await;
    }

    let age = "update tokens set revoked_at = revoked_at - interval '2 hours' where allocation_id = 'old';
        update allocations set ended_at = ended_at - interval '2 hours' where id = 'old';
        update reconciliations set started_at = started_at - interval '3 hours'";
    stack.postgres.execute(age).await;
    throughout(TWO_PASSES, "it waits for a pass", async || allocations().await == "live old recent").await;
    reconcile().await;

    eventually("the old one is purged", async || allocations().await == "live recent").await;
    assert_eq!(sorted(column(&stack.list(&broker, "/v1/tokens").await, "allocation")), ["live", "recent"]);
    assert!(stack.consul.is_valid(live.secret()).await);
    assert_eq!(stack.list(&broker, "/v1/audit?allocation=old").await.len(), 3);
    stack.postgres.execute("update audit set at = at - interval '25 hours' where allocation_id = 'old'").await;
    eventually("its trail is purged", async || stack.list(&broker, "/v1/audit?allocation=old").await.is_empty()).await;
    assert_eq!(stack.list(&broker, "/v1/audit").await.len(), 4);
}
