//! Brokers that are dead, frozen, or hidden behind a load balancer's error pages.

use std::{
    fs,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{machine::*, support::*};

#[tokio::test]
async fn a_restart_without_brokers_starts_the_child_and_their_return_takes_nothing() {
    let (stack, mut broker, machine) = granted().await;
    let (mut run, first) = machine.start("").await;
    broker.kill();
    run.terminate(0).await;
    assert_eq!(machine.claim()["release"], "intended");

    let (mut run, second) = machine.start("--lease 8s").await;
    assert_eq!((&second.token, &machine.claim()["release"]), (&first.token, &Value::Null));
    broker.restart().await;
    stack.renewed_twice(&broker, &machine.id()).await;
    assert_eq!(stack.allocation(&broker, &machine.id()).await["lease"], "8s");
    stack.holds_only(&first.token).await;
    assert!(machine.starts().len() == 2 && second.is_running());
    run.terminate(0).await;
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn a_frozen_broker_that_wakes_finds_no_release_in_its_socket() {
    let (stack, broker, mut machine) = granted().await;
    let proxy = ConsulProxy::start(&broker.url);
    let (mut run, first) = machine.set("SIBROKER_ADDR", proxy.url()).start("").await;
    let frozen = proxy.on(When::any(), Fault::HoldRequest);
    run.terminate(0).await;
    let (_run, second) = machine.start("").await;
    assert_eq!(second.token, first.token);
    frozen.finish().await;
    assert_eq!(stack.allocation(&broker, &machine.id()).await["state"], "active");
}

#[tokio::test]
async fn the_next_start_delivers_a_release_and_takes_a_new_id() {
    let (stack, mut broker, machine) = granted().await;
    let (mut run, first) = machine.start("").await;
    let id = machine.id();
    broker.kill();
    run.terminate(0).await;
    assert_eq!(machine.token(), first.token);
    broker.restart().await;
    let (_run, second) = machine.start("").await;
    assert!(second.token != first.token && machine.id() != id);
    assert_eq!(stack.allocation(&broker, &id).await["end_reason"], "released");
    stack.holds_only(&second.token).await;
}

#[tokio::test]
async fn a_release_that_may_have_been_heard_is_never_cancelled() {
    let (stack, broker, mut machine) = granted().await;
    let proxy = ConsulProxy::start(&broker.url);
    let (mut run, first) = machine.set("SIBROKER_ADDR", proxy.url()).start("").await;
    let late = proxy.on(method("DELETE").times(1), Fault::LandLate);
    run.terminate(0).await;
    let down = proxy.down();
    machine.run("--timeout 1s", WORKLOAD).exits(75).await;
    assert!(machine.starts().len() == 1 && stack.consul.is_valid(&first.token).await);

    drop(down);
    let (_run, second) = machine.start("").await;
    stack.holds_only(&second.token).await;
    late.finish().await;
    assert_eq!(stack.allocation(&broker, &machine.id()).await["state"], "active");
}

#[tokio::test]
async fn release_without_a_broker_keeps_the_files_until_one_accepts_it() {
    let (stack, mut broker, machine) = granted().await;
    machine.expect(0, "fetch").await;
    broker.kill();
    machine.expect(75, "renew --timeout 0s").await;
    assert_names(&machine.expect(75, "release --timeout 300ms").await, &broker.url);
    assert_eq!(machine.list("run/web"), ["consul.env", "si_token"]);
    let mut release = machine.spawn(&mut machine.command("release"));
    release.says("trying again").await;
    broker.restart().await;
    release.exits(0).await;
    assert!(machine.list("run/web").is_empty());
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn only_our_own_token_is_taken_from_the_disk_and_only_while_consul_accepts_it() {
    let (stack, mut broker, machine) = granted().await;
    machine.expect(0, "fetch").await;
    let (token, file) = (machine.token(), machine.secret_file("si_token"));
    let put_on_disk = |text: &str| fs::remove_file(&file).and_then(|()| fs::write(&file, text)).unwrap();
    broker.kill();
    put_on_disk(&stack.node);
    machine.expect(75, "fetch --timeout 0s").await;

    put_on_disk(&format!("{token}\n"));
    fs::remove_file(machine.secret_file("consul.env")).unwrap();
    assert_names(&machine.expect(0, "fetch").await, "using the token on disk");
    assert_eq!((machine.token(), machine.list("run/web").len()), (token, 2));

    stack.consul.delete_token(machine.claim()["token"]["accessor_id"].as_str().unwrap()).await;
    assert_names(&machine.expect(75, "fetch --timeout 0s").await, "Consul does not know the token");
}

#[tokio::test]
async fn a_lost_answer_and_a_crash_cost_no_second_token() {
    let (stack, broker, mut machine) = granted().await;
    let proxy = ConsulProxy::start(&broker.url);
    let lost = proxy.on(method("PUT"), Fault::LoseAnswer);
    let mut fetch = machine.spawn(&mut machine.command(&format!("fetch --addr {}", proxy.url())));
    lost.hit(2).await;
    fetch.0.kill();
    assert_eq!(proxy.requests(When::any())[0].header("x-lease-key"), machine.claim()["lease_key"].as_str());
    machine.set("SIBROKER_ADDR", &broker.url).expect(0, "fetch").await;
    stack.holds_only(&machine.token()).await;
}

#[tokio::test]
async fn release_waits_for_a_request_that_is_still_on_its_way() {
    let (stack, broker, machine) = granted().await;
    let proxy = ConsulProxy::start(&broker.url);
    let slow = proxy.on(method("PUT"), Fault::HoldRequest);
    let mut fetch = machine.spawn(&mut machine.command(&format!("fetch --addr {}", proxy.url())));
    slow.hit(1).await;
    fetch.0.kill();
    let (id, mut release) = (machine.id(), machine.spawn(&mut machine.command("release")));
    release.says("still be working").await;
    slow.finish().await;
    release.exits(0).await;
    assert_eq!(stack.allocation(&broker, &id).await["state"], "ended");
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn a_request_that_may_be_on_its_way_keeps_back_no_other_release() {
    let (stack, broker, machine) = granted().await;
    let proxy = ConsulProxy::start(&broker.url);
    let never_arrives = proxy.on(method("PUT"), Fault::HoldRequest);
    let mut first = machine.run(&format!("--addr {}", proxy.url()), "true");
    never_arrives.hit(1).await;
    first.0.signal(Signal::TERM);
    first.exits(143).await;

    machine.run("", "true").exits(0).await;

    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn one_brokers_refusal_does_not_settle_what_another_was_asked() {
    let (_stack, broker, machine) = granted().await;
    let proxy = ConsulProxy::start(&broker.url);
    let _silent = proxy.on(method("PUT"), Fault::HoldRequest);
    let fetch = |addresses: &str| format!("fetch --service ungranted --addr {addresses}");

    assert!(!machine.expect(77, &fetch(&broker.url)).await.contains("still be working"));
    assert_names(&machine.expect(77, &fetch(&format!("{},{}", proxy.url(), broker.url))).await, "still be working");
}

#[tokio::test]
async fn a_call_passes_over_dead_frozen_and_foreign_addresses() {
    let (stack, broker, mut machine) = granted().await;
    let (dead, frozen, foreign) =
        (Port::reserve().unwrap(), ConsulProxy::start(&broker.url), ConsulProxy::start(&broker.url));
    let held = frozen.on(When::any(), Fault::HoldRequest);
    let page = foreign.on(When::any(), Fault::answer(404, "<html>no such site</html>"));
    machine.set("SIBROKER_ADDR", format!("{},{},{},{}", dead.address(), frozen.url(), foreign.url(), broker.url));
    machine.expect(0, "fetch").await;
    assert!(held.hits() > 0 && page.hits() > 0);
    stack.holds_only(&machine.token()).await;
}

#[tokio::test]
async fn a_load_balancers_pages_never_harm_the_child() {
    let (stack, broker, mut machine) = granted().await;
    let proxy = ConsulProxy::start(&broker.url);
    let (_run, start) = machine.set("SIBROKER_ADDR", proxy.url()).start("--lease 12s").await;
    for status in [404, 410, 403, 200] {
        proxy.on(When::any().times(1), Fault::answer(status, "<html>maintenance</html>")).keep();
    }
    proxy.seen(method("POST"), 5).await;
    stack.holds_only(&start.token).await;
    assert!(proxy.requests(method("PUT")).len() == 1 && machine.events().len() == 1 && start.is_running());
}

#[tokio::test]
async fn renewals_go_on_while_none_is_answered() {
    let (_stack, broker, mut machine) = granted().await;
    let proxy = ConsulProxy::start(&broker.url);
    let (_run, start) = machine.set("SIBROKER_ADDR", proxy.url()).start("--lease 5s").await;
    // One try that waited its usual 20 s would outlast the lease, and four of them this test's patience.
    proxy.on(When::any(), Fault::HoldAnswer).hit(5).await;
    assert!(machine.events().len() == 1 && start.is_running());
}

#[tokio::test]
async fn retry_after_is_honoured() {
    let (_stack, _broker, mut machine) = granted().await;
    let balancer = TcpListener::bind("127.0.0.1:0").await.unwrap();
    machine.set("SIBROKER_ADDR", balancer.local_addr().unwrap().to_string());
    let _fetch = machine.spawn(&mut machine.command("fetch"));
    let (mut first, _) = balancer.accept().await.unwrap();
    assert!(first.read(&mut [0; 4096]).await.unwrap() > 0);
    let told = Instant::now();
    first.write_all(b"HTTP/1.1 503 Busy\r\nRetry-After: 2\r\nContent-Length: 0\r\n\r\n").await.unwrap();
    tokio::time::timeout(Duration::from_secs(45), balancer.accept()).await.unwrap().unwrap();
    assert!(told.elapsed() >= Duration::from_secs(2));
}
