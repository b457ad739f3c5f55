//! Rate limits and quotas. A slow machine can only make the broker slower, so times here are lower bounds.

use crate::{common::*, login::Logins};

/// Sends `count` PUTs at once.
async fn burst(broker: &Broker, token: &str, label: &str, count: usize) -> Vec<Reply> {
    let put = |index| broker.allocate(&format!("{label}{index}"), token, &allocation_of("web")).into_future();
    join_all((0..count).map(put)).await
}

/// How many were admitted. The others must be a well-formed `code`.
fn admitted(replies: Vec<Reply>, status: u16, code: &str) -> usize {
    let (admitted, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.status == status);
    refused.into_iter().for_each(|reply| drop(reply.problem(429, code)));
    admitted.len()
}

#[track_caller]
fn assert_within_rate(count: usize, rate: f64, since: Instant) {
    let allowed = rate * (1.0 + since.elapsed().as_secs_f64());
    assert!(count as f64 <= allowed, "{count} went through, where the rate and one second's burst allow {allowed}");
}

#[tokio::test]
async fn creates_and_deletes_share_one_rate_over_all_replicas() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let setup = setup.set("rate_limit", "20");
    let (first, second) = tokio::join!(setup.start(), setup.start());
    for broker in [&first, &second] {
        eventually("they see each other", async || broker.metric("sibroker_replicas", &[]).await == 2.0).await;
    }
    // A replica learns its share with its next heartbeat.
    tokio::time::sleep(TWO_PASSES).await;

    let start = Instant::now();
    let replies = tokio::join!(burst(&first, &stack.operator, "a", 24), burst(&second, &stack.operator, "b", 24));
    assert!(replies.0.iter().chain(&replies.1).all(|reply| reply.status == 201));
    assert_within_rate(proxy.requests(When::create()).len(), 20.0, start);
    first.post("/v1/revocations").token(&stack.admin).json(json!({"service": "web"})).await.expect(200);
    stack.consul.wait_until_clean().await;

    assert_within_rate(proxy.requests(When::create()).len() + proxy.requests(When::delete()).len(), 20.0, start);
    assert!(first.metric("sibroker_limiter_wait_seconds_sum", &[("lane", "issue")]).await > 0.0);
}

#[tokio::test]
async fn past_a_bounded_wait_callers_get_429_and_nothing_is_made_for_them() {
    let stack = Stack::start().await;
    let broker = stack.setup().set("rate_limit", "2").start().await;

    let issued = admitted(burst(&broker, &stack.operator, "a", 60).await, 201, "rate_limited");

    assert!((3..=32).contains(&issued), "{issued}: some must wait their turn, and none for more than 15 s");
    assert_eq!(stack.consul.issued_tokens().await.len(), issued);
    assert_eq!(broker.metric("sibroker_limiter_rejections_total", &[("lane", "issue")]).await, (60 - issued) as f64);
}

#[tokio::test]
async fn revoking_and_issuing_do_not_starve_each_other() {
    let stack = Stack::start().await;
    let mut unlimited = stack.setup().set("rate_limit", "0").set("caller_rate_limit", "0").start().await;
    for id in ["a", "b", "c", "d"] {
        unlimited.allocate(id, &stack.operator, &many_tasks(32)).await.expect(201);
    }
    unlimited.terminate().await;
    let (proxy, setup) = stack.proxied();
    let broker = setup.set("rate_limit", "10").start().await;
    broker.post("/v1/revocations").token(&stack.admin).json(json!({"service": "web"})).await.expect(200);
    proxy.seen(When::delete(), 11).await;

    assert!(burst(&broker, &stack.operator, "new", 12).await.iter().all(|reply| reply.status == 201));

    let (creates, deletes) = (proxy.requests(When::create()), proxy.requests(When::delete()));
    assert!(deletes.len() < 128, "issuing waited for the whole backlog");
    let meanwhile = deletes.iter().filter(|delete| (creates[0].at..creates[11].at).contains(&delete.at)).count();
    assert!(meanwhile >= 3, "only {meanwhile} deletes went between 12 creates");
}

#[tokio::test]
async fn a_flood_of_bad_credentials_neither_uses_up_the_writes_nor_shuts_out_a_known_caller() {
    let stack = Stack::start().await;
    let broker =
        stack.setup().set("check_rate_limit", "10").set("rate_limit", "10").set("auth_cache_ttl", "0s").start().await;
    stack.issue(&broker, "before").await;

    // More senders than the lane has places, so that a place is taken as soon as it is free.
    let (start, over) = (Instant::now(), std::cell::Cell::new(false));
    let send_until_over = async |_| {
        let mut replies = Vec::new();
        while !over.get() && replies.len() < 1000 {
            replies.push(broker.check(&uuid::Uuid::new_v4().to_string(), "web").await);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        replies
    };
    let (replies, ()) = tokio::join!(join_all((0..30).map(send_until_over)), async {
        let is_full = async || broker.metric("sibroker_limiter_rejections_total", &[("lane", "check")]).await > 0.0;
        eventually("the lane is full", is_full).await;
        for id in ["a", "b", "c", "d"] {
            stack.issue(&broker, id).await;
        }
        over.set(true);
    });

    assert_within_rate(admitted(replies.concat(), 401, "rate_limited"), 10.0, start);
    assert_eq!(broker.metric("sibroker_limiter_rejections_total", &[("lane", "issue")]).await, 0.0);
}

#[tokio::test]
async fn one_callers_rate_does_not_touch_another_or_its_own_renewals() {
    let stack = Stack::start().await;
    let broker = stack.setup().set("caller_rate_limit", "2").start().await;
    let (start, held) = (Instant::now(), stack.issue(&broker, "held").await);

    let issued = admitted(burst(&broker, &stack.operator, "a", 40).await, 201, "rate_limited");

    assert_within_rate(issued + 1, 2.0, start);
    assert!(issued < 40);
    broker.renew("held", held.lease_key()).await.expect(200);
    broker.allocate("other", &stack.consul.operator_token("web").await, &allocation_of("web")).await.expect(201);
    eventually("the caller is let in again", async || {
        broker.allocate("later", &stack.operator, &allocation_of("web")).await.status == 201
    })
    .await;
}

#[tokio::test]
async fn a_quota_counts_an_owners_live_tokens() {
    let stack = Stack::start().await;
    let broker = stack.setup().set("caller_quota", "5").start().await;
    let first = broker.allocate("first", &stack.operator, &many_tasks(3)).await.expect(201);
    broker.allocate("second", &stack.operator, &many_tasks(3)).await.problem(429, "quota_exceeded");

    assert_eq!(admitted(burst(&broker, &stack.operator, "a", 20).await, 201, "quota_exceeded"), 2);

    assert_eq!(stack.consul.issued_tokens().await.len(), 5);
    broker.allocate("first", &stack.operator, &many_tasks(3)).await.expect(200);
    broker.allocate("other", &stack.consul.operator_token("web").await, &many_tasks(5)).await.expect(201);
    broker.release("first", first.lease_key()).await.expect(202);
    broker.allocate("second", &stack.operator, &many_tasks(3)).await.expect(201);
}

#[tokio::test]
async fn an_owner_at_its_quota_does_not_use_up_the_rate_limit() {
    let stack = Stack::start().await;
    let broker = stack.setup().set("caller_quota", "1").start().await;
    let permits = async || broker.metric("sibroker_limiter_wait_seconds_count", &[("lane", "issue")]).await;
    broker.allocate("first", &stack.operator, &many_tasks(1)).await.expect(201);
    broker.allocate("second", &stack.operator, &many_tasks(1)).await.problem(429, "quota_exceeded");
    let before = permits().await;

    for _ in 0..20 {
        broker.allocate("second", &stack.operator, &many_tasks(1)).await.problem(429, "quota_exceeded");
    }

    // The broker forgets a refusal after a few seconds, so a slow run may take a permit or two.
    assert!(before > 0.0 && permits().await <= before + 2.0);
}

#[tokio::test]
async fn repeats_of_a_login_count_against_its_callers_rate() {
    let Logins { broker, issuer, .. } = &Logins::with(|setup| setup.set("caller_rate_limit", "2")).await;
    let (start, tasks) = (Instant::now(), [login_task("app", &issuer.service_jwt("web"))]);
    broker.log_in("a", &tasks).await.expect(201);

    let repeats = join_all((0..40).map(|_| broker.log_in("a", &tasks).into_future())).await;

    assert_within_rate(admitted(repeats, 200, "rate_limited") + 1, 2.0, start);
}

#[tokio::test]
async fn repeats_need_no_turn_at_the_rate_limit_and_no_room_in_the_quota() {
    let stack = Stack::start().await;
    let broker = stack.setup().set("rate_limit", "1").set("caller_quota", "1").start().await;
    let issued = stack.issue(&broker, "a").await;
    let repeat = || broker.allocate("a", &stack.operator, &allocation_of("web")).into_future();

    for reply in futures::future::join_all((0..20).map(|_| repeat())).await {
        assert_eq!(reply.expect(200).secret(), issued.secret());
    }

    let waits = async || broker.metric("sibroker_limiter_wait_seconds_count", &[("lane", "issue")]).await;
    let before = waits().await;
    eventually("a repeat has tried the insert first", async || {
        repeat().await.expect(200);
        waits().await > before
    })
    .await;
}
