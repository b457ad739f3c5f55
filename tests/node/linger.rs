//! The token of a program that registers itself outlives the program, so that the agent can report the stop.

use std::time::Duration;

use crate::{machine::*, site::*, support::*};

#[tokio::test]
async fn a_token_lingers_only_while_a_check_has_yet_to_fail() {
    let site = Site::start().await;
    let mut machine = site.machine("web-1");
    let proxy = site.proxy_for(&mut machine);
    let delays = || proxy.requests(method("DELETE")).iter().map(|sent| sent.parameter("after")).collect::<Vec<_>>();

    let (mut run, start) = machine.start("--linger 4s").await;
    site.self_register("web-1", &start.token).await;
    run.terminate(0).await;
    machine.assert_no_files();
    site.reports("web-1", "critical").await;
    site.stack.consul.wait_until_clean().await;

    machine.run("", "true").exits(0).await;
    site.stack.consul.wait_until_clean().await;

    machine.expect(0, "fetch").await;
    let token = machine.token();
    site.self_register("web-1", &token).await;
    site.reports("web-1", "warning").await;
    assert_names(&machine.unset("SIBROKER_TOKEN").expect(0, "release").await, "stays in Consul for up to 2m");
    throughout(Duration::from_secs(1), "the token lingers", async || site.is_valid(&token).await).await;
    assert!(matches!(&delays()[..], [Some(_), None, Some(default)] if default == "2m" || default.starts_with("1m5")));
    assert_names(&machine.expect(2, "release --linger 11m").await, "0s to 10m");
}

#[tokio::test]
async fn a_delay_outlasts_a_restart_in_an_outage_and_a_broker_that_refuses_it_gets_a_plain_release() {
    let site = Site::start().await;
    let mut machine = site.machine("web-1");
    let proxy = site.proxy_for(&mut machine);
    let (mut run, first) = machine.start("").await;
    site.self_register("web-1", &first.token).await;
    let outage = proxy.down();
    run.terminate(0).await;
    drop(outage);
    let (mut run, second) = machine.start("").await;
    assert_eq!(proxy.requests(delayed_release()).len(), 1);

    refuse_delays(&proxy);
    run.terminate(0).await;
    site.stack.consul.wait_until_gone(&second.token).await;
    assert!(site.is_valid(&first.token).await);
    machine.assert_no_files();
}

#[tokio::test]
async fn a_token_lingers_if_the_agent_is_away_when_the_command_stops() {
    let site = Site::start().await;
    let (mut machine, agent) = (site.machine("web-1"), ConsulProxy::start(site.agent.url()));
    machine.set("CONSUL_HTTP_ADDR", agent.url());
    let (mut run, start) = machine.start("").await;
    site.self_register("web-1", &start.token).await;
    let _away = agent.down();
    run.terminate(0).await;
    throughout(Duration::from_secs(1), "the token lingers", async || site.is_valid(&start.token).await).await;
    site.reports("web-1", "critical").await;
}
