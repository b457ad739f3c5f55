//! Rotation: when it happens, what the command notices, and what a fault at each of its steps leaves behind.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures::future::join_all;

use crate::{machine::*, site::*, support::*};

/// A short lease makes a node hear soon of a rotation that a test has asked for.
const QUICK: &str = "--lease 8s --linger 1s";

#[tokio::test]
async fn a_token_is_rotated_between_renewals_unless_nothing_would_tell_the_command() {
    let site = Site::with_max_token_age().await;
    let [restarted, signalled, asked, unasked] = [(); 4].map(|()| site.machine("web-1"));
    // The old command needs its token until it has exited, however short the delay.
    let slow_to_stop = format!(
        r#"unset CONSUL_HTTP_TOKEN_FILE
        trap 'sleep 2; {} acl token read -self >/dev/null; echo "stopped $?" >> events; exit' TERM
        echo "start $$ $CONSUL_HTTP_TOKEN" >> events; while :; do sleep 0.1; done"#,
        site.agent.binary.display()
    );
    let (_unasked, kept) = unasked.start("--on-change none").await;
    let _restarted = restarted.run("--linger 0s", &slow_to_stop);
    let (_signalled, before) = signalled.start("--on-change signal:HUP").await;
    let (_asked, first) = asked.start("--on-change none --rotate --linger 0s").await;

    assert_ne!(restarted.nth_start(2).await.token, restarted.starts()[0].token);
    assert_eq!(restarted.events()[1], "stopped 0");
    eventually("the command is signalled", async || signalled.events().len() > 1).await;
    let told = signalled.events()[1].strip_prefix("HUP ").unwrap().to_owned();
    assert!(told != before.token && site.is_valid(&told).await && site.is_valid(&before.token).await);
    site.stack.consul.wait_until_gone(&first.token).await;
    assert!(asked.events().len() == 1 && asked.token() != first.token);
    assert!(unasked.token() == kept.token && site.is_valid(&kept.token).await);
}

#[tokio::test]
async fn fetch_rotates_only_when_asked_and_due_and_takes_its_services_along() {
    let site = Site::start().await;
    let machine = site.machine("web-1");
    let fetch = async |flags: &str| {
        machine.expect(0, &format!("fetch --register web.hcl --linger 2s {flags}")).await;
        machine.token()
    };
    let old = fetch("").await;
    assert_eq!(fetch("--rotate").await, old);
    site.rotate(&old).await;
    assert_eq!(fetch("").await, old);
    let new = fetch("--rotate").await;
    assert!(new != old && fs::read_to_string(machine.secret_file("consul.env")).unwrap().contains(&new));
    site.stack.holds_only(&new).await;
    site.reports("web-1", "warning").await;
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    RequestOnItsWay,
    AnswerOnItsWay,
    Verifying,
    BeforeTheFile,
    AfterTheFile,
    MovingServices,
    ReleaseOnItsWay,
    ReleaseAnswered,
}

/// Returns the instance, running again, once it has got over a `kill -9` at this step.
async fn kill_at(site: &Site, step: Step, restarts_in_outage: bool) -> (Machine, Running) {
    use Step::*;
    let id = format!("{step:?}-{restarts_in_outage}");
    let mut machine = site.machine(&id);
    let (brokers, agent) = (site.proxy_for(&mut machine), ConsulProxy::start(site.agent.url()));
    let flags = "--lease 20s --linger 1s --register web.hcl --on-change none --rotate --no-watch";
    let (mut run, Start { token: old, .. }) = machine.set("CONSUL_HTTP_ADDR", agent.url()).start(flags).await;
    let known = old.clone();
    let with_new_token = When::any().and(move |request| request.header("x-consul-token") != Some(&known));
    let obstacle = match step {
        RequestOnItsWay => brokers.on(method("PUT"), Fault::HoldRequest),
        AnswerOnItsWay => brokers.on(method("PUT"), Fault::HoldAnswer),
        Verifying => agent.on(with_new_token, Fault::Down),
        BeforeTheFile | AfterTheFile | MovingServices => agent.on(with_new_token.path("/v1/agent/"), Fault::Down),
        ReleaseOnItsWay => brokers.on(method("DELETE"), Fault::HoldRequest),
        ReleaseAnswered => brokers.on(method("DELETE"), Fault::HoldAnswer),
    };
    let before = machine.state();
    site.rotate(&old).await;
    obstacle.hit(1).await;
    run.0.kill();
    if matches!(step, BeforeTheFile | AfterTheFile) {
        // No request is made between these writes, so the last of them are undone by hand.
        let mut state = machine.state();
        state["claims"][0] = before["claims"][0].clone();
        state["claims"][1]["offered"] = state["claims"][1]["token"].take();
        fs::write(machine.state_file(), state.to_string()).unwrap();
    }
    if step == BeforeTheFile {
        fs::remove_file(machine.secret_file("si_token")).unwrap();
        fs::write(machine.secret_file("si_token"), &old).unwrap();
    }
    obstacle.finish().await;

    let outage = restarts_in_outage.then(|| brokers.down());
    let (run, start) = machine.start(flags).await;
    assert!(!restarts_in_outage || site.is_valid(&start.token).await, "{id}");
    drop(outage);
    site.stack.consul.wait_until_gone(&old).await;
    site.reports(&id, "warning").await;
    assert!(site.is_valid(&machine.token()).await && start.is_running(), "{id}");
    // It talks through the proxies for as long as it runs.
    std::mem::forget((brokers, agent));
    (machine, run)
}

#[tokio::test]
async fn a_kill_at_any_step_leaves_a_working_token_and_no_other() {
    use Step::*;
    let site = Site::start().await;
    let steps = [
        RequestOnItsWay,
        AnswerOnItsWay,
        Verifying,
        BeforeTheFile,
        AfterTheFile,
        MovingServices,
        ReleaseOnItsWay,
        ReleaseAnswered,
    ];
    let cases = steps.into_iter().flat_map(|step| [false, true].map(|in_outage| kill_at(&site, step, in_outage)));
    let mut instances = join_all(cases).await;
    let count = instances.len();
    eventually("each has one token", async || site.stack.consul.issued_tokens().await.len() == count).await;
    join_all(instances.iter_mut().map(|(_, run)| run.terminate(0))).await;
    // An allocation that only its lease would end counts as leaked.
    assert_eq!(site.broker.list("/v1/allocations?state=active", &site.stack.admin).await, [Value::Null; 0]);
    let ended = site.broker.list("/v1/allocations?state=ended", &site.stack.admin).await;
    assert!(ended.iter().all(|allocation| allocation["end_reason"] == "released"), "{ended:?}");
    site.stack.consul.wait_until_clean().await;
    assert_eq!(site.catalog().await, [""; 0]);
}

#[tokio::test]
async fn a_broker_outage_only_puts_the_rotation_off() {
    let site = Site::with_max_token_age().await;
    let mut machine = site.machine("web-1");
    let proxy = site.proxy_for(&mut machine);
    let (run, first) = machine.start("--linger 1s").await;
    let outage = proxy.down();
    run.says("renewal failed (4 in a row)").await;
    assert!(machine.events().len() == 1 && site.is_valid(&first.token).await && site.allocations().await.len() == 1);
    drop(outage);
    machine.nth_start(2).await;
    site.stack.consul.wait_until_gone(&first.token).await;
}

#[tokio::test]
async fn without_a_grant_the_old_token_stays_in_use_and_renewed() {
    let site = Site::start().await;
    let mut machine = site.machine("web-1");
    let proxy = site.proxy_for(&mut machine);
    let (run, first) = machine.start(QUICK).await;
    let id = machine.id();
    site.broker.delete("/v1/grants/web").token(&site.stack.operator).await.expect(200);
    proxy.forget_requests();
    site.rotate(&first.token).await;
    run.says("rotation failed (2 in a row)").await;
    site.stack.renewed_twice(&site.broker, &id).await;
    let attempts = proxy.requests(method("PUT"));
    let is_patient = attempts.windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(1));
    assert!(is_patient && attempts.iter().all(|attempt| attempt.path == attempts[0].path), "{attempts:?}");
    assert!(machine.events().len() == 1 && machine.token() == first.token);

    site.stack.grant_web(&site.broker).await;
    site.stack.holds_only(&machine.nth_start(2).await.token).await;
}

#[tokio::test]
async fn both_leases_are_kept_for_as_long_as_the_services_cannot_move() {
    let site = Site::start().await;
    let mut machine = site.machine("web-1");
    let agent = ConsulProxy::start(site.agent.url());
    machine.set("CONSUL_HTTP_ADDR", agent.url());
    let (_run, first) = machine.start("--lease 8s --linger 0s --register web.hcl --no-watch").await;
    let refusal = agent.on(When::any().path("/register"), Fault::answer(403, "Permission denied"));
    site.rotate(&first.token).await;
    refusal.hit(2).await;
    let both = site.allocations().await;
    join_all(both.iter().map(|id| site.stack.renewed_twice(&site.broker, id))).await;
    assert!(both.len() == 2 && site.is_valid(&first.token).await);
    site.rotate(&machine.token()).await;
    eventually("it can still rotate", async || site.allocations().await.len() == 3).await;
    assert!(site.is_valid(&first.token).await);
    drop(refusal);
    site.stack.consul.wait_until_gone(&first.token).await;
    eventually("one token is left", async || site.stack.consul.issued_tokens().await.len() == 1).await;
    site.stack.holds_only(&machine.token()).await;
    site.reports("web-1", "warning").await;
}

#[tokio::test]
async fn a_revocation_in_mid_rotation_takes_the_new_token_too() {
    let site = Site::start().await;
    for (verb, fault) in [("PUT", Fault::HoldAnswer), ("DELETE", Fault::HoldRequest)] {
        let mut machine = site.machine("web-1");
        let proxy = site.proxy_for(&mut machine);
        let (mut run, first) = machine.start("--lease 20s --register web.hcl").await;
        let (id, held) = (machine.id(), proxy.on(method(verb), fault));
        site.rotate(&first.token).await;
        held.hit(1).await;
        site.stack.revoke(&site.broker, &id).await;
        drop(held);
        assert_names(&run.exits(77).await, &format!("revoked the allocation {id}"));
        assert_eq!(site.stack.allocation(&site.broker, &id).await["end_reason"], "revoked");
        assert!(site.broker.list("/v1/allocations?state=active", &site.stack.admin).await.is_empty());
        site.stack.consul.wait_until_clean().await;
        machine.assert_no_files();
    }
}

#[tokio::test]
async fn a_delay_that_the_broker_refuses_is_waited_out_even_across_a_crash_and_past_the_lease() {
    let site = Site::start().await;
    let mut machine = site.machine("web-1");
    let proxy = site.proxy_for(&mut machine);
    refuse_delays(&proxy);
    let flags = "--lease 8s --linger 11s";
    let (mut run, first) = machine.start(flags).await;
    let (id, began) = (machine.id(), Instant::now());
    site.rotate(&first.token).await;
    run.says("the old token is kept").await;
    run.0.kill();
    let (_run, last) = machine.start(flags).await;

    site.stack.holds_only(&last.token).await;
    let plain = proxy.requests(method("DELETE").and(|request| request.parameter("after").is_none()));
    assert!(plain.len() == 1 && plain[0].at - began >= Duration::from_secs(11), "{plain:?}");
    assert_eq!(site.stack.allocation(&site.broker, &id).await["end_reason"], "released");
}
