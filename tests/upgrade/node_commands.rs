//! The released node commands against today's server, and today's against the released server.

use crate::{
    fleet::Fleet,
    support::{
        instance::{Instance, WEB, exits},
        *,
    },
};

/// Starts `run` with a command that notes the token of each of its starts.
fn run(instance: &Instance, build: Build) -> Process {
    let mut command = instance.command(build, "run --service web --node web-01 --lease 8s");
    instance.spawn(command.args(["--", "sh", "-c", "echo $CONSUL_HTTP_TOKEN >>starts; exec sleep 600"]))
}

/// Waits for the command's start of this number, from 1, and returns its token.
async fn token_of_start(instance: &Instance, number: usize) -> String {
    let starts = || std::fs::read_to_string(instance.scratch.join("starts")).unwrap_or_default();
    eventually("the command has started", async || starts().matches('\n').count() >= number).await;
    starts().lines().nth(number - 1).unwrap().to_owned()
}

/// The one allocation that is active.
async fn active(stack: &Stack, broker: &Broker) -> Value {
    let [allocation] = broker.list("/v1/allocations?state=active", &stack.admin).await.try_into().unwrap();
    allocation
}

async fn revoke_node(stack: &Stack, broker: &Broker) {
    broker.post("/v1/revocations").token(&stack.admin).json(json!({"node": "web-01"})).await.expect(200);
}

#[tokio::test]
async fn fetch_renew_and_release() {
    let fleet = Fleet::start().await;
    let (stack, fetch) = (&fleet.stack, format!("fetch {WEB}"));

    for (build, broker) in fleet.crossed() {
        let instance = Instance::new(stack, &broker.url);
        instance.expect(0, build, &fetch).await;
        let (token, before) = (instance.token(), active(stack, broker).await);
        assert!(stack.consul.can_register(&token, "web").await, "{build:?}");

        instance.expect(0, build, "renew").await;
        assert_ne!(active(stack, broker).await["expires_at"], before["expires_at"], "{build:?}");
        instance.expect(0, build, &fetch).await;
        assert_eq!(instance.token(), token, "{build:?}");
        instance.expect(0, build, "release").await;
        stack.consul.wait_until_clean().await;

        instance.expect(77, build, "fetch --service db --node web-01").await;
        instance.expect(0, build, &fetch).await;
        revoke_node(stack, broker).await;
        instance.expect(77, build, "renew").await;
        stack.consul.wait_until_clean().await;
    }
}

#[tokio::test]
async fn run_renews_replaces_a_lost_token_and_releases() {
    let fleet = Fleet::start().await;
    let stack = &fleet.stack;

    for (build, broker) in fleet.crossed() {
        let instance = Instance::new(stack, &broker.url);
        let mut running = run(&instance, build);
        token_of_start(&instance, 1).await;
        let before = active(stack, broker).await;
        eventually("it renews", async || active(stack, broker).await["expires_at"] != before["expires_at"]).await;

        stack.consul.delete_token(before["tokens"][0]["accessor_id"].as_str().unwrap()).await;
        broker.post("/v1/reconcile").token(&stack.admin).json(json!({})).await.expect(200);
        assert!(stack.consul.is_valid(&token_of_start(&instance, 2).await).await, "{build:?}");

        running.signal(Signal::TERM);
        exits(&mut running, 143).await;
        // The lease would clean up too, so Consul alone does not show that the release arrived.
        let path = format!("/v1/allocations/{}", before["id"].as_str().unwrap());
        assert_eq!(broker.get(&path).token(&stack.admin).await["end_reason"], "released", "{build:?}");
        stack.consul.wait_until_clean().await;
    }
}

#[tokio::test]
async fn run_stops_when_it_is_revoked() {
    let fleet = Fleet::start().await;

    for (build, broker) in fleet.crossed() {
        let instance = Instance::new(&fleet.stack, &broker.url);
        let mut running = run(&instance, build);
        token_of_start(&instance, 1).await;
        revoke_node(&fleet.stack, broker).await;
        exits(&mut running, 77).await;
    }
}

#[tokio::test]
async fn a_node_that_is_upgraded_keeps_its_token() {
    let Fleet { stack, new, .. } = &Fleet::start().await;
    let instance = Instance::new(stack, &new.url);
    let mut old_run = run(&instance, Build::Released);
    let token = token_of_start(&instance, 1).await;
    old_run.kill();

    let mut new_run = run(&instance, Build::Current);

    assert_eq!(token_of_start(&instance, 2).await, token);
    new_run.signal(Signal::TERM);
    exits(&mut new_run, 143).await;
    stack.consul.wait_until_clean().await;
}
