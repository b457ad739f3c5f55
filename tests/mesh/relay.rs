//! The HTTP relay before a real agent: whom it admits, what it keeps to itself, and its bounds.

use std::{fs, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::{instance::*, node::*, support::*};

const REGISTER: &str = "/v1/agent/service/register";
const MAX_CONNECTIONS: usize = 160;

async fn relayed(node: &Node) -> (Instance, Run) {
    let web = Instance::new(node, "web");
    let run = web.run(&format!("--relay {QUICK}"), IDLE).await;
    (web, run)
}

#[tokio::test]
async fn only_the_stand_in_is_admitted_and_no_token_is_logged() {
    let mut node = Node::start().await;
    let other = node.stack.consul.operator_token("db").await;
    // A request that reached the agent without a token would succeed.
    node.agent.put("/v1/agent/token/default", json!({"Token": other})).await;
    let (web, mut run) = relayed(&node).await;
    let (relay, stand_in, real) = (web.relay(), web.given_token(), web.real_token());
    for (query, header, authorization, is_admitted) in [
        ("token=OURS", "", "", true),
        ("", "OURS", "", true),
        ("", "", "bEARER  OURS", true),
        ("token=", "OURS", "Bearer OTHER", true),
        ("token=OURS&token=OTHER", "OTHER", "", true),
        ("token=&stale;%74oken=OTHER", "OURS", "", true),
        ("", "", "", false),
        ("", "REAL", "", false),
        ("", "OURSx", "", false),
        ("", "", "Basic OURS", false),
        ("", "OTHER", "Bearer OURS", false),
        ("token=OTHER", "OURS", "", false),
        ("stale;%74oken=OTHER", "OURS", "", false),
    ] {
        let fill = |text: &str| text.replace("OURS", &stand_in).replace("OTHER", &other).replace("REAL", &real);
        let request = relay.get(&format!("/v1/acl/token/self?{}", fill(query))).token(&fill(header));
        let reply = request.header("Authorization", &fill(authorization)).header("Connection", "X-Consul-Token").await;
        let expected = if is_admitted { (200, true) } else { (403, false) };
        assert_eq!((reply.status, reply.text.contains(&real)), expected, "{query} {header} {authorization}");
    }

    web.rotate(&node).await;
    let tokens = [stand_in.clone(), real, web.real_token(), other, node.stack.node.clone()];
    node.agent.crash();
    let failure = relay.get(&format!("/v1/status/leader?token={stand_in}")).await.expect(502);
    run.stop().await;
    assert!(run.0.log().contains("rotated"), "{}", run.0.log());
    for said in [run.0.log(), failure.text, node.broker.log()] {
        assert!(!tokens.iter().any(|token| said.contains(token)), "{said}");
    }
}

#[tokio::test]
async fn a_large_reply_arrives_whole_and_is_never_held_in_memory() {
    let node = Node::start().await;
    let consul = &node.stack.consul;
    consul.create_policy("reads-kv", r#"key_prefix "" { policy = "read" }"#).await;
    let grant = json!({"service": "reader", "node": "web-01", "policies": ["reads-kv"]});
    node.broker.put("/v1/grants/reader").token(&consul.management_token).json(grant).await.expect(201);
    for key in 0..64 {
        let value = consul.http().put(&format!("/v1/kv/large/{key}")).body(vec![key; 500 << 10]);
        value.token(&consul.management_token).await.expect(200);
    }
    let reader = Instance::new(&node, "reader");
    let run = reader.run("--relay", IDLE).await;
    let peak_memory = || {
        let status = fs::read_to_string(format!("/proc/{}/status", run.0.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        kib.trim().parse::<usize>().unwrap() << 10
    };
    let read = async |http: Http, token: String, path: &str| http.get(path).token(&token).0.send().await.unwrap();

    // The first reply also brings the relay's code into memory.
    read(reader.relay(), reader.given_token(), "/v1/kv/large/0").await.bytes().await.unwrap();
    let before = peak_memory();
    let relayed = read(reader.relay(), reader.given_token(), "/v1/kv/large?recurse").await;
    // A relay that did not wait for its reader would take in the whole reply meanwhile.
    sleep(Duration::from_secs(1)).await;
    let direct = read(node.agent.http(), reader.real_token(), "/v1/kv/large?recurse").await;
    assert_eq!(relayed.headers()["x-consul-index"], direct.headers()["x-consul-index"]);
    let (direct, relayed) = (direct.bytes().await.unwrap(), relayed.bytes().await.unwrap());
    assert!(direct.len() > 40 << 20 && relayed == direct, "{} bytes of {}", relayed.len(), direct.len());
    let growth = peak_memory().saturating_sub(before);
    println!("a reply of {} bytes took {growth} more bytes of memory", direct.len());
    assert!(growth < 8 << 20);
}

/// A request on a connection of its own. The relay takes connections in the order in which they are made.
async fn send(web: &Instance, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(web.address("http")).await.unwrap();
    let request = format!("GET {path} HTTP/1.0\r\nHost: x\r\nX-Consul-Token: {}\r\n\r\n", web.given_token());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

async fn assert_reply(mut stream: TcpStream, status: &str, words: &str) {
    let mut reply = String::new();
    timeout(Duration::from_secs(45), stream.read_to_string(&mut reply)).await.unwrap().unwrap();
    assert!(reply.split(' ').nth(1) == Some(status) && reply.contains(words), "{reply}");
}

#[tokio::test]
async fn connections_are_bounded_and_the_reads_that_fill_them_outlive_their_token() {
    let node = Node::start().await;
    let (web, _run) = relayed(&node).await;
    // Anything that is still on its way to the catalog would wake the reads.
    node.agent.put(REGISTER, json!({"Name": "db"})).await;
    let is_settled = async || node.agent.get("/v1/health/service/db").await[0]["Checks"][0]["CheckID"] == "serfHealth";
    eventually("the node is in the catalog", is_settled).await;
    let blocking = async |path: &str| {
        let first = node.agent.http().get(path).token(&web.real_token()).await.expect(200);
        format!("{path}&wait=2m&index={}", first.header("x-consul-index").unwrap())
    };
    let own_token = send(&web, &blocking("/v1/acl/token/self?stale").await).await;
    let leaf = send(&web, &blocking("/v1/agent/connect/ca/leaf/web?stale").await).await;
    let mut reads = vec![send(&web, &blocking("/v1/health/service/db?cached").await).await];
    let path = blocking("/v1/health/service/db?stale").await;
    while reads.len() < MAX_CONNECTIONS - 2 {
        reads.push(send(&web, &path).await);
    }
    assert_reply(TcpStream::connect(web.address("http")).await.unwrap(), "429", "too many connections").await;

    // The agent allows an address 200 connections, so these rotations fail if each costs the reads new ones.
    web.rotate(&node).await;
    assert_reply(own_token, "200", &web.real_token()).await;
    assert_reply(leaf, "200", "CertPEM").await;
    web.rotate(&node).await;
    node.agent.put(REGISTER, json!({"Name": "db", "ID": "db-new"})).await;
    for read in reads {
        assert_reply(read, "200", "db-new").await;
    }
    assert_reply(send(&web, "/v1/acl/token/self").await, "200", &web.real_token()).await;
}

#[tokio::test]
async fn what_the_program_registers_moves_to_each_token_and_survives_a_restart_of_the_agent() {
    let mut node = Node::start().await;
    let (web, mut run) = relayed(&node).await;
    let (relay, stand_in) = (web.relay(), web.given_token());
    let put = |path: &str, body: Value| relay.put(path).token(&stand_in).json(body);
    let service = |token: &str| {
        let connect = json!({"sidecar_service": {"token": token, "check": {"ttl": "1h"}}});
        json!({"name": "web", "port": 1, "Check": {}, "checks": [{"ttl": "1h"}, {"ttl": "1h"}], "connect": connect})
    };
    for (body, status) in [
        (service(&node.agent.management_token), 403),
        (json!({"Name": "db"}), 403),
        (json!({"Name": "web", "name": "db"}), 400),
        (json!({"Name": "web", "Bogus": 1}), 400),
        (json!({"Name": "web", "Tags": ["x".repeat(513 << 10)]}), 413),
    ] {
        put(REGISTER, body).await.expect(status);
    }
    assert_eq!(node.agent.get("/v1/agent/services").await, json!({}));
    for (path, body) in [
        ("/v1/agent/service/%72egister", service(&stand_in)),
        (REGISTER, json!({"Name": "web", "ID": "a/b", "Check": {"TTL": "1h"}})),
        ("/v1/agent/check/register", json!({"Name": "beside", "service_id": "web", "TTL": "1h"})),
        ("/v1/agent/check/deregister/service:web:1", Value::Null),
        ("/v1/agent/service/deregister/a%2Fb", Value::Null),
        ("/v1/agent/service/maintenance/web?enable=true", Value::Null),
        ("/v1/agent/service/maintenance/web?enable=false", Value::Null),
    ] {
        put(path, body).await.expect(200);
    }
    assert_eq!(node.stored_tokens(), [web.real_token()].into());

    node.agent.crash();
    let down = relay.get("/v1/status/leader").token(&stand_in).await.expect(502);
    assert!(down.text.starts_with("sibroker relay: no answer"), "{down:?}");
    node.agent.restart().await.unwrap();
    web.rotate(&node).await;
    assert_eq!(node.stored_tokens(), [web.real_token()].into());
    assert_eq!(
        keys(&node.agent.get("/v1/agent/checks").await),
        ["beside", "service:web-sidecar-proxy", "service:web:2"]
    );
    put("/v1/agent/check/pass/beside", Value::Null).await.expect(200);
    node.check_becomes("beside", "passing").await;
    assert_eq!(web.pids().len(), 1);

    // The program has given this ID up, so it is no longer `run`'s to remove.
    node.agent.put(REGISTER, json!({"Name": "web", "ID": "a/b"})).await;
    run.stop().await;
    assert_eq!(node.catalog().await, ["a/b"]);
}
