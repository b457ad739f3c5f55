//! What `run` does when a renewal shows that its token is lost.

use crate::{machine::*, support::*};

#[tokio::test]
async fn a_missing_token_is_replaced_and_the_child_restarted() {
    let (stack, broker, machine) = granted().await;
    let (mut run, first) = machine.start("--lease 8s").await;
    let id = machine.id();
    stack.lose_token(&broker, &first.token).await;
    let second = machine.nth_start(2).await;
    assert_eq!(machine.events()[1], "TERM");
    assert_eq!((machine.token(), machine.id()), (second.token.clone(), id));
    stack.holds_only(&second.token).await;
    let said = run.terminate(0).await;
    assert!(![&first.token, &second.token, &stack.node].iter().any(|secret| said.contains(*secret)), "{said}");
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn a_token_is_replaced_even_if_no_thread_can_be_started() {
    let (stack, broker, mut machine) = granted().await;
    // No system has room for such a stack, so every thread fails to start, as it does at a unit's `TasksMax`.
    machine.set("RUST_MIN_STACK", (1u64 << 60).to_string());
    let (mut run, first) = machine.start("--lease 8s").await;
    stack.lose_token(&broker, &first.token).await;
    stack.holds_only(&machine.nth_start(2).await.token).await;
    run.terminate(0).await;
    assert!(machine.list("run/web").is_empty());
}

#[tokio::test]
async fn a_released_allocation_is_replaced_and_the_child_signalled() {
    let (stack, broker, machine) = granted().await;
    let (_run, start) = machine.start("--lease 8s --on-change signal:HUP").await;
    let id = machine.id();
    broker.release(&id, machine.claim()["lease_key"].as_str().unwrap()).await.expect(202);
    eventually("the child is signalled", async || machine.events().len() > 1).await;
    assert_eq!(machine.events()[1..], [format!("HUP {}", machine.token())]);
    assert!(machine.token() != start.token && machine.id() != id && start.is_running());
    stack.holds_only(&machine.token()).await;
}

#[tokio::test]
async fn an_expired_allocation_is_replaced_and_the_child_left_alone() {
    let (stack, broker, machine) = granted().await;
    let (mut run, start) = machine.start("--lease 5s --on-change none").await;
    let id = machine.id();
    run.0.signal(Signal::STOP);
    eventually("it has expired", async || stack.allocation(&broker, &id).await["end_reason"] == "expired").await;
    run.0.signal(Signal::CONT);
    run.says("has been replaced").await;
    assert!(machine.token() != start.token && machine.id() != id);
    stack.renewed_twice(&broker, &machine.id()).await;
    stack.holds_only(&machine.token()).await;
    assert!(machine.events().len() == 1 && start.is_running());
}

#[tokio::test]
async fn a_revocation_stops_even_a_stubborn_child_and_bans_nobody() {
    let (stack, broker, machine) = granted().await;
    let mut run = machine.run("--lease 8s --kill-timeout 1s --on-change none", STUBBORN);
    let (start, id) = (machine.nth_start(1).await, machine.id());
    stack.revoke(&broker, &id).await;
    assert_names(&run.exits(77).await, &format!("revoked the allocation {id}"));
    assert!(!start.is_running() && machine.list("run/web").is_empty());
    stack.consul.wait_until_clean().await;

    let (mut run, _) = machine.start("--lease 8s").await;
    stack.revoke(&broker, &machine.id()).await;
    run.exits(77).await;
    assert_eq!(machine.events().last().unwrap(), "TERM");
}

#[tokio::test]
async fn a_child_that_dies_of_a_revocation_before_we_hear_of_it_is_reported_as_revoked() {
    let (stack, broker, machine) = granted().await;
    let mut run = machine.run("--no-watch", "echo up >> events; until [ -e die ]; do sleep 0.1; done; exit 1");
    machine.saw("up").await;
    stack.revoke(&broker, &machine.id()).await;
    machine.scratch.write("die", "").unwrap();
    assert_names(&run.exits(77).await, "revoked");
}

#[tokio::test]
async fn the_child_is_disturbed_only_once_the_agent_knows_the_new_token() {
    let (stack, broker, mut machine) = granted().await;
    let (brokers, agent) = (ConsulProxy::start(&broker.url), ConsulProxy::start(stack.consul.url()));
    machine.set("SIBROKER_ADDR", brokers.url()).set("CONSUL_HTTP_ADDR", agent.url());
    let (_run, first) = machine.start("--lease 8s").await;
    let no_token = brokers.on(When::any().and(|request| request.method == "PUT"), Fault::answer(502, "Bad Gateway"));
    let unknown = agent.on(When::any(), Fault::answer(403, "ACL not found"));
    stack.lose_token(&broker, &first.token).await;
    for obstacle in [no_token, unknown] {
        obstacle.hit(3).await;
        assert_eq!((machine.events().len(), machine.token()), (1, first.token.clone()));
    }
    stack.holds_only(&machine.nth_start(2).await.token).await;
}

#[tokio::test]
async fn a_broker_that_forgot_everything_does_not_stop_a_child_whose_token_works() {
    let (stack, mut broker) = Stack::with_broker().await;
    let before_the_grant = stack.postgres.dump();
    stack.grant_web(&broker).await;
    let machine = Machine::new(&stack, &broker);
    let (run, first) = machine.start("--lease 8s").await;
    broker.kill();
    stack.postgres.restore(&before_the_grant);
    broker.restart().await;
    run.says("permission_denied").await;
    assert!(machine.events().len() == 1 && stack.consul.is_valid(&first.token).await);

    stack.grant_web(&broker).await;
    let second = machine.nth_start(2).await;
    assert!(second.token != first.token && stack.consul.is_valid(&second.token).await);
}

#[tokio::test]
async fn a_lost_token_that_may_not_be_replaced_stops_the_child() {
    let (stack, broker, machine) = granted().await;
    let (mut run, start) = machine.start("--lease 8s").await;
    broker.delete("/v1/grants/web").token(&stack.operator).await.expect(200);
    stack.lose_token(&broker, &start.token).await;
    assert_names(&run.exits(77).await, "permission_denied");
    assert_eq!(machine.events()[1..], ["TERM"]);
}

#[tokio::test]
async fn a_stop_during_a_restart_starts_no_new_child() {
    let (stack, broker, machine) = granted().await;
    let script = r#"
        trap 'echo TERM >> events; trap "exit 9" TERM; echo draining >> events' TERM
        echo "start $$ $CONSUL_HTTP_TOKEN" >> events
        while :; do sleep 0.1; done"#;
    let mut run = machine.run("--lease 8s", script);
    stack.lose_token(&broker, &machine.nth_start(1).await.token).await;
    machine.saw("draining").await;
    run.terminate(9).await;
    assert_eq!(machine.starts().len(), 1);
    stack.consul.wait_until_clean().await;
}
