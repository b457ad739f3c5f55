//! The whole purpose, end to end: two services that talk through Consul's own proxies.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{machine::*, support::*};

async fn answers(upstream: &Port) -> bool {
    let exchange = async {
        let mut greeting = [0; 5];
        TcpStream::connect(upstream.address()).await.ok()?.read_exact(&mut greeting).await.ok()?;
        Some(greeting)
    };
    tokio::time::timeout(Duration::from_secs(3), exchange).await == Ok(Some(*b"hello"))
}

#[tokio::test]
async fn two_proxies_carry_traffic_until_one_allocation_is_revoked() {
    let (stack, broker, web) = granted().await;
    let db = Machine::new(&stack, &broker);
    let grant = json!({"service": "db", "node": "web-01"});
    broker.put("/v1/grants/db").token(&stack.consul.operator_token("db").await).json(grant).await.expect(201);

    let database = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let [upstream, web_port, web_sidecar, db_sidecar] = [(); 4].map(|()| Port::reserve().unwrap());
    let upstreams = json!([{"DestinationName": "db", "LocalBindPort": upstream.number()}]);
    for (name, port, sidecar, upstreams) in [
        ("db", database.local_addr().unwrap().port(), &db_sidecar, json!([])),
        ("web", web_port.number(), &web_sidecar, upstreams),
    ] {
        let proxy = json!({"Upstreams": upstreams, "Config": {"bind_address": "127.0.0.1"}});
        // A check that passes from the start, as the default one is first made up to 10 s later.
        let sidecar = json!({"Port": sidecar.number(), "Proxy": proxy, "Check": {"TTL": "1h", "Status": "passing"}});
        let service = json!({"Name": name, "Port": port, "Connect": {"SidecarService": sidecar}});
        stack.consul.put("/v1/agent/service/register", service).await;
    }
    let intention = json!({"SourceName": "web", "DestinationName": "db", "SourceType": "consul", "Action": "allow"});
    stack
        .consul
        .http()
        .post("/v1/connect/intentions")
        .token(&stack.consul.management_token)
        .json(intention)
        .await
        .expect(200);
    tokio::spawn(async move {
        while let Ok((mut caller, _)) = database.accept().await {
            caller.write_all(b"hello").await.ok();
        }
    });

    let start = |machine: &Machine, service: &str| {
        let mut run = machine.command(&format!("run --service {service} --node web-01 --kind connect-proxy"));
        machine.spawn(run.arg("--").arg(&stack.consul.binary).args(["connect", "proxy", "-sidecar-for", service]))
    };
    let (mut web_proxy, _db_proxy) = (start(&web, "web"), start(&db, "db"));
    eventually("traffic flows", async || answers(&upstream).await).await;

    // Frozen, the wrapper cannot stop its proxy: it is the mesh that must turn the connections away.
    web_proxy.0.signal(Signal::STOP);
    stack.revoke(&broker, &web.id()).await;
    eventually("new connections fail", async || !answers(&upstream).await).await;
    throughout(Duration::from_secs(1), "new connections fail", async || !answers(&upstream).await).await;
    assert!(TcpStream::connect(upstream.address()).await.is_ok(), "the proxy itself still listens");
    stack.holds_only(&db.token()).await;
}
