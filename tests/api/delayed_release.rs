//! `DELETE ?after=`: the allocation ends now, and its tokens linger.

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::common::*;

fn release(broker: &Broker, id: &str, after: &str) -> Request {
    broker.delete(&format!("/v1/allocations/{id}?after={after}")).lease_key(OWN_LEASE_KEY)
}

async fn issue(stack: &Stack, broker: &Broker, id: &str) -> Reply {
    broker.allocate(id, &stack.node, &on_node("web-01", "web")).lease_key(OWN_LEASE_KEY).await.expect(201)
}

fn delete_at(reply: &Reply) -> OffsetDateTime {
    OffsetDateTime::parse(reply.string("/tokens/0/delete_at"), &Rfc3339).unwrap()
}

#[tokio::test]
async fn a_token_works_until_its_time_and_goes_then_even_across_a_crash() {
    let (stack, mut broker) = Stack::with_broker().await;
    stack.grant_web(&broker).await;
    let issued = issue(&stack, &broker, "a").await;
    let ended = release(&broker, "a", "6s").await.expect(202);
    assert_eq!([&ended["end_reason"], &ended["tokens"][0]["state"]], ["released", "revoking"]);
    broker.renew("a", OWN_LEASE_KEY).await.problem(410, "allocation_ended");

    broker.restart().await;
    broker.post("/v1/reconcile").token(&stack.admin).await.expect(200);
    let backlog = stack.status(&broker).await["backlog"].take();
    assert!(backlog == json!({"tokens": 1, "oldest_seconds": 0.0}) || OffsetDateTime::now_utc() > delete_at(&ended));
    stack.consul.wait_until_gone(issued.secret()).await;
    assert!(OffsetDateTime::now_utc() >= delete_at(&ended), "it went early");
}

#[tokio::test]
async fn a_later_release_brings_the_time_forward_and_never_puts_it_back() {
    let (stack, broker) = Stack::with_broker().await;
    stack.grant_web(&broker).await;
    let issued = issue(&stack, &broker, "a").await;
    for bad in ["10m1s", "90", "-1s", "soon"] {
        release(&broker, "a", bad).await.problem(400, "invalid_request").naming("after");
    }
    let first = release(&broker, "a", "5m").await.expect(202);
    for later in ["5m", "10m"] {
        assert_eq!(delete_at(&release(&broker, "a", later).await.expect(202)), delete_at(&first));
    }
    let sooner = delete_at(&first) - delete_at(&release(&broker, "a", "2m").await.expect(202));
    assert!((120..=180).contains(&sooner.whole_seconds()), "{sooner}");
    assert!(stack.consul.is_valid(issued.secret()).await);

    assert!(broker.release("a", OWN_LEASE_KEY).await.expect(202)["tokens"][0]["delete_at"].is_null());
    stack.consul.wait_until_gone(issued.secret()).await;
}

#[tokio::test]
async fn every_kind_of_revocation_deletes_a_lingering_token_at_once() {
    let (stack, broker) = Stack::with_broker().await;
    stack.grant_web(&broker).await;
    let other = broker.allocate("other", &stack.consul.operator_token("db").await, &allocation_of("db"));
    let other = other.lease_key(OWN_LEASE_KEY).await.expect(201);
    release(&broker, "other", "10m").await.expect(202);

    for way in ["node", "service", "grant", "accessor", "allocation", "deleted-grant"] {
        let issued = issue(&stack, &broker, way).await;
        let delayed_revocation = broker.delete(&format!("/v1/allocations/{way}?after=1m")).token(&stack.admin);
        delayed_revocation.await.problem(400, "invalid_request").naming("revocation");
        release(&broker, way, "10m").await.expect(202);
        let revoke = |body| broker.post("/v1/revocations").token(&stack.admin).json(body);
        let revocation = match way {
            "node" => revoke(json!({"node": "web-01"})),
            "accessor" => revoke(json!({"accessor_id": issued.accessor()})),
            "allocation" => broker.delete("/v1/allocations/allocation").token(&stack.admin),
            "deleted-grant" => broker.delete("/v1/grants/web?revoke=true").token(&stack.operator),
            filter => revoke(json!({filter: "web"})),
        };
        let counted = json!({"allocations": 1, "tokens": 1});
        assert_eq!(revoke(json!({"service": "web", "dry_run": true})).await.expect(200).json, counted);
        let reply = revocation.await;
        assert!(reply.json == counted || reply.status == 202, "{way}: {reply:?}");
        stack.consul.wait_until_gone(issued.secret()).await;
    }
    assert!(stack.consul.is_valid(other.secret()).await);
}

#[tokio::test]
async fn past_its_quota_an_owners_oldest_lingering_tokens_go_early() {
    let stack = Stack::start().await;
    let broker = stack.setup().set("caller_quota", "2").start().await;
    stack.grant_web(&broker).await;
    let others = broker.allocate("other", &stack.operator, &allocation_of("web")).lease_key(OWN_LEASE_KEY).await;
    release(&broker, "other", "10m").await.expect(202);
    let mut accessors = Vec::new();
    for (id, after) in [("a", "10m"), ("b", "10m"), ("c", "5m"), ("d", "5m")] {
        accessors.push(issue(&stack, &broker, id).await.accessor().to_owned());
        release(&broker, id, after).await.expect(202);
    }
    let kept = [accessors[2].clone(), accessors[3].clone(), others.accessor().to_owned()].into();
    eventually("the first two are gone", async || stack.consul.issued_accessors().await == kept).await;
}

#[tokio::test]
async fn a_slow_repeat_of_the_put_does_not_cut_the_delay_short() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let broker = setup.start().await;
    stack.grant_web(&broker).await;
    let held = proxy.on(When::create().times(1), Fault::HoldAnswer);
    let slow = broker.allocate("a", &stack.node, &on_node("web-01", "web")).lease_key(OWN_LEASE_KEY);
    let (slow, issued) = tokio::join!(slow.into_future(), async {
        held.hit(1).await;
        let issued = issue(&stack, &broker, "a").await;
        release(&broker, "a", "10m").await.expect(202);
        drop(held);
        issued
    });
    slow.problem(410, "allocation_ended");
    throughout(TWO_PASSES, "it lingers", async || stack.consul.is_valid(issued.secret()).await).await;
}
