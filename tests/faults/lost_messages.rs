//! Answers that never come, requests that come late, and answers that are false.

use crate::{
    rig::{Rig, accessors},
    support::{
        AUTH_METHOD, eventually, json,
        proxy::{Fault, When},
    },
    workload::{Workload, only},
};

#[tokio::test]
async fn a_create_whose_answer_is_lost_is_found_by_the_retry() {
    let (rig, broker) = Rig::with_broker().await;
    let workload = rig.workload("app").with_tasks(1);
    let lost = rig.proxy.on(When::create().body("[task1]"), Fault::LoseAnswer);

    let failure = workload.put(&broker).await.problem(503, "unavailable");
    assert!(!failure.text.contains("secret_id"), "all tokens or none: {failure:?}");
    let landed = rig.consul.issued_accessors().await;
    assert_eq!(landed.len(), 2);
    drop(lost);

    let held = [workload.obtain(only(&broker)).await];
    assert_eq!(accessors(&held), landed);
    rig.releases_cleanly(&broker, &held).await;
}

#[tokio::test]
async fn already_in_use_is_not_taken_for_created() {
    let (rig, broker) = Rig::with_broker().await;
    let workload = rig.workload("app");
    let claim = rig.proxy.on(When::create(), Fault::answer(500, "Invalid Token: AccessorID is already in use"));

    let reply = workload.put(&broker).await;
    assert!(reply.status >= 400, "it handed out a token that Consul does not have: {reply:?}");
    drop(claim);

    let held = workload.obtain(only(&broker)).await;
    rig.releases_cleanly(&broker, &[held]).await;
}

#[tokio::test]
async fn what_nobody_comes_back_for_is_revoked_after_pending_timeout() {
    let rig = Rig::start().await;
    let broker = rig.setup().set("pending_timeout", "5s").start().await;
    let (bystander, workload) = (rig.workload("bystander").issue(&broker).await, rig.workload("app"));
    let lost = rig.proxy.on(When::create(), Fault::LoseAnswer);
    workload.put(&broker).await.problem(503, "unavailable");
    drop(lost);
    let landed = rig.consul.issued_accessors().await;
    assert_eq!(landed.len(), 2);

    rig.settles_on([&bystander]).await;

    workload.read(&broker).await.problem(404, "not_found");
    let again = workload.issue(&broker).await;
    assert!(!landed.contains(again.accessor()), "the ID is free again, but not its accessor");
    rig.releases_cleanly(&broker, &[bystander, again]).await;
}

#[tokio::test]
async fn a_create_that_lands_after_its_delete_is_deleted_again() {
    let rig = Rig::start().await;
    let broker = rig.setup().set("reconcile_interval", "2s").start().await;
    let (workload, late) = (rig.workload("app"), rig.proxy.on(When::create(), Fault::LandLate));
    workload.put(&broker).await.problem(503, "unavailable");
    workload.release(&broker).await.expect(202);
    eventually("the token is confirmed gone", async || rig.on_record(&broker, "revoked").await == 1).await;

    let blocked = rig.block_deletes();
    late.finish().await;
    assert_eq!(rig.consul.issued_tokens().await.len(), 1, "the create did not land");
    drop(blocked);

    rig.consul.wait_until_clean().await;
}

#[tokio::test]
async fn a_delete_that_says_200_and_does_nothing_is_not_believed() {
    let (rig, broker) = Rig::with_broker().await;
    let held = rig.workload("app").issue(&broker).await;
    let lie = rig.proxy.on(When::delete(), Fault::answer(200, "true"));
    // While it replays its log, a server also denies a live token to any read that is not consistent.
    let plain_read = When::read().and(|read| read.parameter("consistent").is_none());
    let _half_replayed = rig.proxy.on(plain_read, Fault::answer(403, "ACL not found"));

    held.release(&broker).await.expect(202);
    lie.hit(2).await;
    assert_eq!(rig.on_record(&broker, "revoked").await, 0);
    drop(lie);

    rig.consul.wait_until_clean().await;
}

#[tokio::test]
async fn a_lost_login_answer_leaks_nothing_and_its_token_is_never_adopted() {
    let rig = Rig::start().await;
    let broker = rig.setup().set("pending_timeout", "5s").set("reconcile_interval", "2s").start().await;
    let [retried, released, left] = ["retried", "released", "left"].map(|id| rig.login_workload(id));
    let (lost, blocked) = (rig.proxy.on(When::login(), Fault::LoseAnswer), rig.block_deletes());
    for workload in [&retried, &released, &left] {
        workload.put(&broker).await.problem(503, "unavailable");
    }
    let unheard_of = rig.consul.issued_accessors().await;
    assert_eq!(unheard_of.len(), 3);
    drop((lost, blocked));

    released.give_back(only(&broker)).await;
    let held = retried.obtain(only(&broker)).await;

    assert!(!unheard_of.contains(held.accessor()));
    rig.releases_cleanly(&broker, &[held]).await;
}

#[tokio::test]
async fn a_login_that_lands_after_it_was_given_up_is_deleted_by_reconcile() {
    let (rig, broker) = Rig::with_broker().await;
    let (workload, late) = (rig.login_workload("app"), rig.proxy.on(When::login(), Fault::LandLate));
    workload.put(&broker).await.problem(503, "unavailable");
    workload.give_back(only(&broker)).await;
    eventually("the attempt is given up", async || rig.on_record(&broker, "revoked").await == 1).await;
    late.finish().await;
    assert_eq!(rig.consul.issued_tokens().await.len(), 1, "the login did not land");

    let found = rig.reconcile(&broker).await;

    assert_eq!((&found["abandoned_logins"], &found["orphans"]), (&1.into(), &0.into()), "{found:?}");
    rig.consul.wait_until_clean().await;
}

#[tokio::test]
async fn a_lost_login_in_a_namespace_that_cannot_exist_blocks_nothing() {
    let (rig, broker) = Rig::with_broker().await;
    let login = json!({"auth_method": AUTH_METHOD, "jwt": rig.issuer.service_jwt("web")});
    let workload = Workload::new("app", None).with_task(json!({"namespace": "shop", "login": login}));
    let _lost = rig.proxy.on(When::login(), Fault::LoseAnswer);

    workload.put(&broker).await.problem(503, "unavailable");

    eventually("the attempt is given up", async || rig.on_record(&broker, "revoked").await == 1).await;
    assert_eq!(rig.reconcile(&broker).await["failed_clusters"], json!({}));
}
