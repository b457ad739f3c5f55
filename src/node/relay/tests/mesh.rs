//! Real proxies and a real gRPC client behind the relay.

use std::{
    cell::Cell,
    process::{Command, Stdio},
    time::Duration,
};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::task::*;
use crate::{
    consul::Endpoint,
    node::{
        registration::tests::rig::*,
        relay::{Listener, grpc_endpoint},
    },
    sandbox::{Port, Process, Scratch, find_program},
    tls::ClientTls,
};

const PATIENCE: Duration = Duration::from_secs(30);

async fn answers(upstream: &Port) -> bool {
    let exchange = async {
        let mut greeting = [0; 5];
        TcpStream::connect(upstream.address()).await.ok()?.read_exact(&mut greeting).await.ok()?;
        Some(greeting)
    };
    timeout(Duration::from_secs(10), exchange).await == Ok(Some(*b"hello"))
}

async fn register(task: &Task, name: &str, port: u16, sidecar: &Port, upstream: Option<&Port>) {
    let upstreams = upstream.map(|port| [json!({"DestinationName": "db", "LocalBindPort": port.number()})]);
    let proxy = json!({"Upstreams": upstreams, "Config": {"bind_address": "127.0.0.1"}});
    let sidecar = json!({"Port": sidecar.number(), "Proxy": proxy});
    let service = json!({"Name": name, "Port": port, "Connect": {"SidecarService": sidecar}});
    assert_eq!(reply(task.put("/v1/agent/service/register", service)).await, (200, String::new()));
}

#[tokio::test]
async fn two_proxies_carry_traffic_through_ten_rotations_and_still_follow_changes() {
    let rig = Rig::start().await;
    let database = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let [upstream, later_upstream, web_sidecar, db_sidecar] = [(); 4].map(|()| Port::reserve().unwrap());
    let mut web = Task::start(&rig.endpoint(), rig.token("web").await).await;
    let mut db = Task::start(&rig.endpoint(), rig.token("db").await).await;
    register(&web, "web", 1, &web_sidecar, Some(&upstream)).await;
    register(&db, "db", database.local_addr().unwrap().port(), &db_sidecar, None).await;
    let intention = json!({"SourceName": "web", "DestinationName": "db", "SourceType": "consul", "Action": "allow"});
    let intention = rig.agent.manage(Method::POST, "/v1/connect/intentions", Some(intention)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut caller, _)) = database.accept().await {
            caller.write_all(b"hello").await.ok();
        }
    });
    let mut proxies = [(&web, "web"), (&db, "db")].map(|(task, name)| {
        let mut command = Command::new(&rig.agent.binary);
        command.env_clear().env("CONSUL_HTTP_ADDR", &task.address).env("CONSUL_HTTP_TOKEN", task.stand_in.expose());
        command.args(["connect", "proxy", "-sidecar-for", name]);
        Process::spawn(&mut command, &rig.agent.scratch.join(name), Signal::KILL).unwrap()
    });
    eventually("all is healthy", async || rig.health().await.values().all(|status| status == "passing")).await;
    eventually("traffic flows", async || answers(&upstream).await).await;

    let (health, exchanges, is_done) = (rig.health().await, Cell::new(0), Cell::new(false));
    let traffic = async {
        while !is_done.get() {
            assert!(answers(&upstream).await, "{}\n{}", proxies[0].log(), proxies[1].log());
            assert_eq!(rig.health().await, health);
            exchanges.set(exchanges.get() + 1);
        }
    };
    let rotations = async {
        for _ in 0..10 {
            web.rotate(&rig, "web").await;
            db.rotate(&rig, "db").await;
            let target = exchanges.get() + 10;
            eventually("traffic goes on", async || exchanges.get() >= target).await;
        }
        is_done.set(true);
    };
    tokio::join!(traffic, rotations);
    assert_eq!(rig.stored_tokens(), [&web, &db].map(|task| task.token.expose().to_owned()).into());

    register(&web, "web", 1, &web_sidecar, Some(&later_upstream)).await;
    eventually("the new upstream works", async || answers(&later_upstream).await).await;
    let path = format!("/v1/connect/intentions/{}", intention["ID"].as_str().unwrap());
    rig.agent.manage(Method::DELETE, &path, None).await.unwrap();
    eventually("the intention's end is felt", async || !answers(&later_upstream).await).await;
    for proxy in &mut proxies {
        assert!(proxy.exit_status().is_none() && !proxy.log().contains("Watch errored"), "{}", proxy.log());
    }
}

/// The few fields of xDS that the test uses.
const XDS: &str = r#"
    syntax = "proto3";
    package envoy.service.discovery.v2;
    message Node { string id = 1; }
    message Request { Node node = 2; string type_url = 4; }
    message Response { string type_url = 4; }
    service AggregatedDiscoveryService { rpc StreamAggregatedResources(stream Request) returns (stream Response); }
"#;

/// `grpcurl`, with a stream open on which it has asked for the sidecar's clusters.
struct Xds(tokio::process::Child);

impl Xds {
    async fn open(scratch: &Scratch, address: &str, token: &str) -> Self {
        scratch.write("xds.proto", XDS).unwrap();
        let grpcurl = find_program("grpcurl").expect("run scripts/test, which fetches grpcurl");
        let mut command = tokio::process::Command::new(grpcurl);
        command.env_clear().current_dir(scratch.path()).args(["-plaintext", "-proto", "xds.proto", "-d", "@", "-H"]);
        command.args([&format!("x-consul-token: {token}"), address]);
        command.arg("envoy.service.discovery.v2.AggregatedDiscoveryService/StreamAggregatedResources");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let request =
            json!({"node": {"id": "web-sidecar-proxy"}, "type_url": "type.googleapis.com/envoy.api.v2.Cluster"});
        child.stdin.as_mut().unwrap().write_all(request.to_string().as_bytes()).await.unwrap();
        Self(child)
    }

    async fn expect_clusters(&mut self) {
        let mut lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        while !timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap().contains("v2.Cluster") {}
    }

    /// How the stream ended. `grpcurl` tells that only once its input is closed, which would end the stream too, so
    /// the relay is given a moment first.
    async fn status(self) -> String {
        tokio::time::sleep(Duration::from_secs(2)).await;
        String::from_utf8(timeout(PATIENCE, self.0.wait_with_output()).await.unwrap().unwrap().stderr).unwrap()
    }
}

#[tokio::test]
async fn grpc_and_http_reach_an_agent_that_demands_tls_and_a_switch_ends_open_streams() {
    let (scratch, [https, grpc, sidecar]) = (Scratch::new("tls").unwrap(), [(); 3].map(|()| Port::reserve().unwrap()));
    let identity = rcgen::generate_simple_self_signed(["agent.example".to_owned()]).unwrap();
    let cert = scratch.write("cert.pem", identity.cert.pem()).unwrap();
    let key = scratch.write("key.pem", identity.signing_key.serialize_pem()).unwrap();
    let ports = json!({"https": https.number(), "grpc": grpc.number()});
    let config =
        json!({"ports": ports, "ca_file": cert, "cert_file": cert, "key_file": key, "verify_incoming_https": true});
    let mut rig = Rig::with(config).await;
    let tls = ClientTls {
        ca_file: Some(cert.clone()),
        cert_file: Some(cert),
        key_file: Some(key),
        server_name: Some("agent.example".into()),
        ..ClientTls::default()
    };
    let agent = Endpoint { address: Some(format!("https://{}", https.address())), tls, ..Endpoint::default() };
    let mut task = Task::start(&agent, rig.token("web").await).await;
    register(&task, "web", 1, &sidecar, None).await;
    let listener = Listener::loopback().await.unwrap();
    let (address, stand_in) = (listener.address().to_owned(), task.stand_in.clone());
    let agent = grpc_endpoint(&agent, |name| (name == "CONSUL_GRPC_ADDR").then(|| grpc.address().to_string()));
    task.relay.serve_grpc(listener, &agent.unwrap().unwrap()).unwrap();
    let open = async || Xds::open(&scratch, &address, stand_in.expose()).await;

    let refused = Xds::open(&scratch, &address, task.token.expose()).await.status().await;
    assert!(refused.contains("PermissionDenied"), "{refused}");
    let mut stream = open().await;
    stream.expect_clusters().await;
    task.rotate(&rig, "web").await;
    let ended = stream.status().await;
    assert!(ended.contains("Unavailable") && ended.contains("the token has changed"), "{ended}");
    let mut stream = open().await;
    stream.expect_clusters().await;
    assert_eq!(stream.status().await, "", "the agent's own trailers say that all went well");

    rig.agent.process.kill();
    let down = open().await.status().await;
    assert!(down.contains("Unavailable") && down.contains("no answer from the Consul agent"), "{down}");
    rig.agent.restart().await.unwrap();
    open().await.expect_clusters().await;

    task.relay.switch(&rig.token("db").await).unwrap();
    let denied = open().await.status().await;
    assert!(denied.contains("PermissionDenied") && !denied.contains("sibroker"), "{denied}");
}

#[test]
fn the_grpc_address_says_whether_to_use_tls() {
    for (address, ca, http_uses_tls, uses_tls) in [
        ("127.0.0.1:8502", "", false, false),
        ("127.0.0.1:8502", "", true, true),
        ("127.0.0.1:8502", "ca.pem", false, true),
        ("http://127.0.0.1:8502", "ca.pem", true, false),
        ("https://127.0.0.1:8503", "", false, true),
    ] {
        let variables = [("CONSUL_GRPC_ADDR", address), ("CONSUL_GRPC_CACERT", ca)];
        let lookup = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        let endpoint = grpc_endpoint(&Endpoint { ssl: http_uses_tls, ..Endpoint::default() }, lookup).unwrap().unwrap();
        assert_eq!((endpoint.uses_tls(), endpoint.tls.ca_file.is_some()), (uses_tls, !ca.is_empty()), "{address}");
    }
    assert!(grpc_endpoint(&Endpoint::default(), |_| None).unwrap().is_none());
}
