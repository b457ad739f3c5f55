//! `run --relay`: what the command is given, and what stays the same when the token changes.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt};

use nix::unistd::Uid;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use crate::{machine::*, site::*, support::*};

/// Runs [`WORKLOAD`] through the relay. Returns with the command's `CONSUL_*` variables.
async fn relayed(machine: &Machine, flags: &str) -> (Running, BTreeMap<String, String>) {
    let earlier = machine.starts().len();
    let run = machine.run(&format!("--relay {flags}"), &format!("env | grep ^CONSUL_ > variables; {WORKLOAD}"));
    machine.nth_start(earlier + 1).await;
    let text = fs::read_to_string(machine.scratch.join("variables")).unwrap();
    (
        run,
        text.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect(),
    )
}

async fn secret_behind(relay: &Http, stand_in: &str) -> String {
    relay.get("/v1/acl/token/self").token(stand_in).await.expect(200).string("/SecretID").into()
}

#[tokio::test]
async fn the_command_keeps_its_stand_in_and_its_services_through_rotations() {
    let site = Site::with_max_token_age().await;
    let machine = site.machine("web-1");
    let (mut run, variables) = relayed(&machine, "--linger 1s").await;
    let (relay, stand_in) = (Http::new(format!("http://{}", variables["CONSUL_HTTP_ADDR"])), machine.token());
    assert!(variables["CONSUL_HTTP_TOKEN"] == stand_in && !site.is_valid(&stand_in).await);
    relay.put("/v1/agent/service/register").token(&stand_in).json(registration("web-1")).await.expect(200);

    let mut secrets = vec![stand_in.clone()];
    for status in ["warning", "passing"] {
        let old = secret_behind(&relay, &stand_in).await;
        site.stack.consul.wait_until_gone(&old).await;
        assert_ne!(secret_behind(&relay, &stand_in).await, old);
        site.reports("web-1", status).await;
        secrets.push(old);
    }
    relay.get("/v1/acl/token/self").token(&machine.real_token()).await.expect(403);
    assert!(machine.token() == stand_in && machine.events().len() == 1);

    let said = run.terminate(0).await;
    assert!(!secrets.iter().any(|secret| said.contains(secret)), "{said}");
    assert_eq!(site.catalog().await, [""; 0]);
    site.stack.consul.wait_until_clean().await;
    machine.assert_no_files();
}

#[tokio::test]
async fn a_restart_in_an_outage_has_the_same_token_and_none_of_the_dead_commands_services() {
    let mut site = Site::start().await;
    let machine = site.machine("web-1");
    let (mut run, variables) = relayed(&machine, "").await;
    let (relay, stand_in) = (Http::new(format!("http://{}", variables["CONSUL_HTTP_ADDR"])), machine.token());
    let real = secret_behind(&relay, &stand_in).await;
    let register = || relay.put("/v1/agent/service/register").token(&stand_in);
    register().json(registration("web-2")).await.expect(200);
    machine.expect(0, "fetch --register web.hcl --secrets-dir run/other").await;
    assert_names(&register().json(registration("web-1")).await.expect(409).text, "run/other");
    site.catalog_shows(&["web-1", "web-2"]).await;
    run.0.kill();
    site.broker.kill();

    let (_run, variables) = relayed(&machine, "").await;
    let relay = Http::new(format!("http://{}", variables["CONSUL_HTTP_ADDR"]));
    assert_eq!(secret_behind(&relay, &variables["CONSUL_HTTP_TOKEN"]).await, real);
    assert_eq!(site.catalog().await, ["web-1"]);
}

#[tokio::test]
async fn a_container_gets_sockets_and_nothing_that_leads_past_them() {
    let (stack, _broker, mut machine) = granted().await;
    let (authority, grpc) = (Authority::generate(), Port::reserve().unwrap());
    for name in ["CONSUL_CACERT", "CONSUL_GRPC_CACERT"] {
        machine.set(name, &authority.file);
    }
    machine.set("CONSUL_HTTP_SSL", "false").set("CONSUL_HTTP_SSL_VERIFY", "true").set("CONSUL_HTTP_AUTH", "me:hunter2");
    machine.set("CONSUL_TLS_SERVER_NAME", "consul").set("CONSUL_GRPC_ADDR", grpc.address().to_string());
    let (user, uid) = if Uid::effective().is_root() { ("--user 4242", 4242) } else { ("", Uid::effective().as_raw()) };
    for name in ["events", "variables"] {
        machine.scratch.write(name, "").unwrap();
        std::os::unix::fs::chown(machine.scratch.join(name), Some(uid), None).unwrap();
    }
    let (mut run, variables) = relayed(&machine, &format!("--network bridge --task-secrets-dir /secrets {user}")).await;
    let stand_in = machine.token();
    let expected = [
        ("CONSUL_GRPC_ADDR", "unix:///secrets/consul_grpc.sock"),
        ("CONSUL_HTTP_ADDR", "unix:///secrets/consul_http.sock"),
        ("CONSUL_HTTP_TOKEN", &stand_in),
        ("CONSUL_HTTP_TOKEN_FILE", "/secrets/si_token"),
    ];
    assert_eq!(variables, expected.map(|(name, value)| (name.into(), value.into())).into());
    let files = machine.list("run/web").into_iter().map(|name| {
        let found = machine.secret_file(&name).metadata().unwrap();
        format!("{name} {:o} {}", found.mode() & 0o777, found.uid())
    });
    let ours = Uid::effective();
    assert_eq!(
        files.collect::<Vec<_>>().join(", "),
        format!("consul_grpc.sock 660 {uid}, consul_http.sock 660 {uid}, relay_token 400 {ours}, si_token 440 {uid}")
    );

    let socket = reqwest::Client::builder().tls_certs_only([]).unix_socket(machine.secret_file("consul_http.sock"));
    let relay = Http::with_client("http://localhost", socket.build().unwrap());
    stack.holds_only(&secret_behind(&relay, &stand_in).await).await;
    let (mut grpc, mut frame) = (UnixStream::connect(machine.secret_file("consul_grpc.sock")).await.unwrap(), [0; 4]);
    grpc.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
    grpc.read_exact(&mut frame).await.unwrap();
    assert_eq!(frame[3], 4, "the first frame of an HTTP/2 server is SETTINGS");
    run.0.kill();
    machine.expect(0, "release").await;
    machine.assert_no_files();

    let too_long = format!("--relay --network bridge --task-secrets-dir /{}", "a".repeat(100));
    assert_names(&machine.run(&too_long, "true").exits(2).await, "too long for a unix socket");
}

#[tokio::test]
async fn a_registration_that_consul_never_judged_gives_the_command_none_of_the_nodes_rights() {
    let site = Site::start().await;
    let (mut machine, agent) = (site.machine("web-1"), ConsulProxy::start(site.agent.url()));
    machine.set("CONSUL_HTTP_ADDR", agent.url());
    site.agent.put("/v1/agent/service/register", json!({"Name": "db"})).await;
    site.agent.http().put("/v1/agent/maintenance?enable=true").token(&site.stack.node).await.expect(200);
    site.catalog_shows(&["db"]).await;
    let (mut run, variables) = relayed(&machine, "").await;
    let (relay, stand_in) = (Http::new(format!("http://{}", variables["CONSUL_HTTP_ADDR"])), machine.token());

    let failing = agent.on(When::any().path("/register"), Fault::answer(500, "try again"));
    for (what, body) in
        [("service", json!({"Name": "db"})), ("check", json!({"Name": "_node_maintenance", "TTL": "1h"}))]
    {
        relay.put(&format!("/v1/agent/{what}/register")).token(&stand_in).json(body).await.expect(500);
    }
    drop(failing);
    run.terminate(0).await;
    assert_eq!(site.catalog().await, ["db"]);
    assert!(site.agent.get("/v1/agent/checks").await["_node_maintenance"].is_object());
}
