//! States and end reasons that this version does not know. A proxy writes them into a real broker's answers.

use crate::{machine::*, support::*};

/// Puts a proxy between the node and the broker.
fn proxied(machine: &mut Machine, broker: &Broker) -> ConsulProxy {
    let proxy = ConsulProxy::start(&broker.url);
    machine.set("SIBROKER_ADDR", proxy.url());
    proxy
}

/// Turns each of these words into `novel`, in every answer.
fn renaming(words: &'static [&str]) -> Fault {
    Fault::edit_answer(move |_, answer| {
        answer.body =
            words.iter().fold(answer.body.clone(), |body, word| body.replace(&format!("{word:?}"), "\"novel\""));
    })
}

#[tokio::test]
async fn unknown_states_disturb_nothing_and_leak_nothing() {
    let (stack, broker, mut machine) = granted().await;
    let proxy = proxied(&mut machine, &broker);
    proxy.on(When::any(), renaming(&["active", "ended", "released", "revoking", "revoked"])).keep();
    let (mut run, start) = machine.start("--lease 8s").await;
    stack.renewed_twice(&broker, &machine.id()).await;
    machine.expect(0, "renew --timeout 0s").await;
    assert!(proxy.requests(method("PUT")).len() == 1 && machine.events().len() == 1 && start.is_running());
    run.terminate(0).await;
    assert!(machine.list("state").is_empty());
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn an_unknown_ending_makes_no_token_and_stops_the_command_only_once_its_token_is_gone() {
    let stack = Stack::start().await;
    let consul = ConsulProxy::start(stack.consul.url());
    let broker = stack.setup().consul_at(consul.url()).start().await;
    stack.grant_web(&broker).await;
    let mut machine = Machine::new(&stack, &broker);
    let proxy = proxied(&mut machine, &broker);
    proxy.on(When::any(), renaming(&["released"])).keep();
    let (mut run, first) = machine.start("--lease 8s").await;
    let deletion = consul.on(When::delete(), Fault::HoldRequest);
    broker.release(&machine.id(), machine.claim()["lease_key"].as_str().unwrap()).await.expect(202);
    run.says("renewal failed (2 in a row)").await;
    assert_names(&machine.expect(77, "renew").await, "has ended (novel)");
    assert!(machine.events().len() == 1 && first.is_running());

    drop(deletion);
    assert_names(&run.exits(77).await, "upgrade sibroker");
    assert!(proxy.requests(method("PUT")).len() == 1 && machine.list("state").is_empty());
}

#[tokio::test]
async fn a_start_begins_anew_after_an_unknown_ending_but_only_once() {
    let (stack, broker, mut machine) = granted().await;
    let proxy = proxied(&mut machine, &broker);
    proxy.on(When::any(), renaming(&["revoked"])).keep();
    machine.expect(0, "fetch").await;
    stack.revoke(&broker, &machine.id()).await;
    assert_names(&machine.expect(0, "fetch").await, "has ended (novel); asking for a new one");
    stack.holds_only(&machine.token()).await;

    // From here on, every request gets the broker's real answer about an allocation that has ended.
    let (id, key) = (machine.id(), machine.claim()["lease_key"].as_str().unwrap().to_owned());
    stack.revoke(&broker, &id).await;
    let to_the_ended = Fault::edit_request(move |request| {
        request.path = format!("/v1/allocations/{id}");
        request.headers.insert("x-lease-key", key.parse().unwrap());
    });
    proxy.on(When::any(), to_the_ended).keep();
    proxy.forget_requests();
    assert_names(&machine.expect(77, "fetch").await, "upgrade sibroker");
    assert_eq!(proxy.requests(method("PUT")).len(), 2);
    assert!(machine.list("state").is_empty() && machine.list("run/web").is_empty());
}
