//! The watch on the token. With the default lease, a renewal is minutes away, so only the watch can act here.

use std::time::Duration;

use crate::{site::*, support::*};

const PROMISED: Duration = Duration::from_secs(3);

async fn delete_by_hand(site: &Site, secret: &str) {
    let token = site.stack.consul.token_self(secret).await.unwrap();
    site.stack.consul.delete_token(token["AccessorID"].as_str().unwrap()).await;
}

#[tokio::test]
async fn a_deleted_token_is_replaced_and_a_revoked_command_stopped_within_seconds() {
    let site = Site::start().await;
    let (machine, unwatched) = (site.machine("web-1"), site.machine("web-2"));
    let ((mut run, first), (_run, other)) = (machine.start("").await, unwatched.start("--no-watch").await);
    site.stack.revoke(&site.broker, &unwatched.id()).await;
    site.stack.consul.wait_until_gone(&other.token).await;

    delete_by_hand(&site, &first.token).await;
    eventually_within(PROMISED, "the token is replaced", async || machine.starts().len() == 2).await;
    let second = machine.nth_start(2).await;
    assert!(site.is_valid(&second.token).await);

    site.stack.revoke(&site.broker, &machine.id()).await;
    eventually_within(PROMISED, "the command is stopped", async || !second.is_running()).await;
    run.exits(77).await;
    assert!(other.is_running() && unwatched.events().len() == 1);
}

#[tokio::test]
async fn a_restart_of_consul_stops_nothing_and_sends_nobody_to_the_broker() {
    let (postgres, server) = tokio::join!(postgres(), Consul::on_disk());
    let mut site = Site::on(Stack::on(postgres, server).await, |setup| setup).await;
    let mut machine = site.machine("web-1");
    let proxy = site.proxy_for(&mut machine);
    let (mut run, start) = machine.start("").await;
    proxy.forget_requests();
    site.stack.consul.restart().await.unwrap();
    site.agent.restart().await.unwrap();
    let is_quiet = async || proxy.requests(When::any()).is_empty() && machine.events().len() == 1;
    throughout(PROMISED, "nothing happens", is_quiet).await;

    // The watch is still there.
    site.stack.revoke(&site.broker, &machine.id()).await;
    run.exits(77).await;
    assert!(!start.is_running());
}

#[tokio::test]
async fn the_agents_word_alone_stops_nothing() {
    let site = Site::start().await;
    let mut machine = site.machine("web-1");
    let (brokers, agent) = (site.proxy_for(&mut machine), ConsulProxy::start(site.agent.url()));
    // The proxy drops Consul's index, so each read of the watch ends at once and is made again.
    let (run, start) = machine.set("CONSUL_HTTP_ADDR", agent.url()).start("").await;
    brokers.forget_requests();

    // So answers a server that is replaying its log.
    let unknown = || Fault::answer(403, "ACL not found");
    agent.on(When::any().and(|request| request.query.contains("stale")), unknown()).hit(3).await;
    assert!(brokers.requests(When::any()).is_empty());

    site.broker.delete("/v1/grants/web").token(&site.stack.operator).await.expect(200);
    let _lie = agent.on(When::any(), unknown());
    run.says("renewal failed (4 in a row)").await;
    assert!(machine.events().len() == 1 && start.is_running() && site.is_valid(&start.token).await);
}
