//! Requests that meet each other, on one replica or two. The caller is a node with a grant and a lease, unless a
//! test's name says otherwise.

use std::time::Duration;

use futures::future::join_all;

use crate::{
    rig::Rig,
    support::{
        AUTH_METHOD, Broker, eventually, json,
        proxy::{Fault, When},
    },
    workload::{Workload, insist, only, tokens_in},
};

async fn two_replicas() -> (Rig, [Broker; 2]) {
    let rig = Rig::start().await;
    let setup = rig.setup();
    let replicas: [Broker; 2] = tokio::join!(setup.start(), setup.start()).into();
    rig.grant_web(&replicas[0]).await;
    (rig, replicas)
}

async fn fifty_puts_make_one_token(rig: &Rig, replicas: &[Broker; 2], workload: Workload) {
    // The first create waits for another one, so that the requests overlap in Consul too, where it matters most.
    let on_their_way = rig.proxy.on(When::create(), Fault::HoldRequest);

    let puts = join_all((0..50).map(|number| workload.put(&replicas[number % 2]).into_future()));
    let (replies, ()) = tokio::join!(puts, async {
        on_their_way.hit(2).await;
        on_their_way.finish().await;
    });

    let held = workload.holding(&replies[0]);
    assert!(replies.iter().all(|reply| tokens_in(reply) == held.tokens), "{replies:?}");
    assert_eq!(replies.iter().filter(|reply| reply.status == 201).count(), 1);
    assert_eq!(rig.consul.issued_tokens().await.len(), 1);
    let creates = rig.proxy.requests(When::create());
    assert!(creates.len() > 1, "the requests never met");
    assert!(creates.iter().all(|create| create.body == creates[0].body), "only an identical create is safe to repeat");
    rig.releases_cleanly(&replicas[1], &[held]).await;
}

#[tokio::test]
async fn the_same_put_fifty_times_at_once_makes_one_token() {
    let (rig, replicas) = two_replicas().await;
    fifty_puts_make_one_token(&rig, &replicas, rig.node(1).await.workload("app")).await;
}

#[tokio::test]
async fn the_same_put_by_an_operator_fifty_times_at_once_makes_one_token() {
    let (rig, replicas) = two_replicas().await;
    fifty_puts_make_one_token(&rig, &replicas, rig.workload("app")).await;
}

#[tokio::test]
async fn the_same_login_twenty_times_at_once_leaves_one_token() {
    let (rig, replicas) = two_replicas().await;
    let _slow = rig.proxy.on(When::login(), Fault::Delay(Duration::from_millis(300)));
    let (workload, brokers) = (rig.login_workload("app"), replicas.each_ref().map(|replica| replica.http.clone()));

    let held = join_all((0..20).map(|number| workload.clone().obtain(&brokers[number % 2..]))).await;

    assert!(held.iter().all(|other| other.tokens == held[0].tokens), "{held:?}");
    rig.releases_cleanly(&replicas[0], &held[..1]).await;
}

/// The release is done, and its revocation confirmed, before Consul sees the request that makes the token.
async fn release_overtakes(rig: &Rig, [first, second]: &[Broker; 2], workload: Workload, minting: When) {
    let on_its_way = rig.proxy.on(minting, Fault::HoldRequest);
    let (reply, ()) = tokio::join!(workload.put(first).into_future(), async {
        on_its_way.hit(1).await;
        workload.release(second).await.expect(202);
        eventually("the revocation is done", async || rig.on_record(second, "revoked").await == 1).await;
        on_its_way.finish().await;
    });
    assert_eq!(reply.problem(410, "allocation_ended")["end_reason"], "released");
    rig.consul.wait_until_clean().await;
}

#[tokio::test]
async fn a_create_that_returns_after_its_release_is_deleted_again() {
    let (rig, replicas) = two_replicas().await;
    release_overtakes(&rig, &replicas, rig.node(1).await.workload("app"), When::create()).await;
}

#[tokio::test]
async fn a_login_that_returns_after_its_release_is_deleted() {
    let (rig, replicas) = two_replicas().await;
    release_overtakes(&rig, &replicas, rig.login_workload("app"), When::login()).await;
}

#[tokio::test]
async fn a_release_that_races_its_put_either_ends_it_or_misses_it() {
    let (rig, [first, second]) = two_replicas().await;
    let (brokers, node) = (only(&first), rig.node(1).await);
    let mut missed = Vec::new();
    for round in 0..4 {
        let race = async |number: u64| {
            let workload = node.workload(format!("app-{round}-{number}")).with_tasks(1);
            let (put, release) = tokio::join!(insist(brokers, |broker| workload.put(broker)), async {
                tokio::time::sleep(Duration::from_millis(number * number)).await;
                workload.release(&second).await
            });
            match (put.status, release.status) {
                (201, 404) => Some(workload.holding(&put)),
                (201 | 410, 202) => None,
                _ => panic!("{put:?} beside {release:?}"),
            }
        };
        missed.extend(join_all((0..8).map(race)).await.into_iter().flatten());
    }
    rig.releases_cleanly(&first, &missed).await;
}

#[tokio::test]
async fn a_caller_that_hangs_up_cancels_nothing_half_way() {
    let (rig, broker) = Rig::with_broker().await;
    rig.grant_web(&broker).await;
    let mut kept = Vec::new();
    for (workload, minting) in [
        (rig.node(1).await.workload("node"), When::create()),
        (rig.workload("operator"), When::create()),
        (rig.login_workload("login"), When::login()),
    ] {
        let minted = rig.proxy.on(minting, Fault::HoldAnswer);
        tokio::select! {
            reply = workload.put(&broker).into_future() => panic!("{reply:?}"),
            () = minted.hit(1) => {}
        }
        // A round trip later, the broker has seen the connection close.
        assert_eq!(workload.read(&broker).await.expect(200)["state"], "pending");
        drop(minted);

        eventually("the request is finished", async || workload.read(&broker).await["state"] == "active").await;
        let repeat = workload.put(&broker).await.expect(200);
        kept.push(workload.holding(&repeat));
    }
    rig.releases_cleanly(&broker, &kept).await;
}

#[tokio::test]
async fn a_consul_login_whose_caller_hangs_up_leaves_no_token() {
    let (rig, broker) = Rig::with_broker().await;
    let login = json!({"AuthMethod": AUTH_METHOD, "BearerToken": rig.issuer.service_jwt("web")});
    let minted = rig.proxy.on(When::login(), Fault::HoldAnswer);
    tokio::select! {
        reply = broker.post("/v1/acl/login").json(login).into_future() => panic!("{reply:?}"),
        () = minted.hit(1) => {}
    }
    assert_eq!(rig.consul.issued_tokens().await.len(), 1);
    assert_eq!(rig.on_record(&broker, "pending").await, 1);

    drop(minted);

    rig.consul.wait_until_clean().await;
}
