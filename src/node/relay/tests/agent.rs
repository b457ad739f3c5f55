//! The HTTP relay before a real agent.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::task::*;
use crate::{model::Secret, node::registration::tests::rig::*};

const REGISTER: &str = "/v1/agent/service/register";

#[tokio::test]
async fn only_the_stand_in_is_admitted_and_only_the_current_token_reaches_consul() {
    let rig = Rig::start().await;
    let other = rig.token("db").await;
    rig.put("/v1/agent/token/default", json!({"Token": other.expose()})).await;
    let task = Task::start(&rig.endpoint(), rig.token("web").await).await;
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
        let fill = |text: &str| {
            let text = text.replace("OURS", task.stand_in.expose()).replace("OTHER", other.expose());
            text.replace("REAL", task.token.expose())
        };
        let request = task.without_token(Method::GET, &format!("/v1/acl/token/self?{}", fill(query)));
        let request = request.header("X-Consul-Token", fill(header)).header("Authorization", fill(authorization));
        let (status, text) = reply(request.header("Connection", "X-Consul-Token")).await;
        let expected = if is_admitted { (200, true) } else { (403, false) };
        assert_eq!((status, text.contains(task.token.expose())), expected, "{query} {header} {authorization}");
    }
    assert!(task.relay.switch(&Secret::new("")).is_err());
}

#[tokio::test]
async fn waiting_reads_outlive_their_token_and_take_no_more_of_the_agents_connections() {
    let rig = Rig::start().await;
    let mut task = Task::start(&rig.endpoint(), rig.token("web").await).await;
    // Anything that is still on its way to the catalog would wake the reads.
    rig.put(REGISTER, json!({"Name": "db"})).await;
    let is_settled = async || rig.get("/v1/health/service/db").await[0]["Checks"][0]["CheckID"] == "serfHealth";
    eventually("the node is in the catalog", is_settled).await;
    let waiting = async |path: &str, count| {
        let first = task.get(path).send().await.unwrap();
        let path = format!("{path}&wait=25s&index={}", first.headers()["x-consul-index"].to_str().unwrap());
        (0..count).map(|_| tokio::spawn(reply(task.get(&path)))).collect::<Vec<_>>()
    };
    let mut reads = waiting("/v1/health/service/db?stale", 120).await;
    reads.extend(waiting("/v1/health/service/db?cached", 1).await);
    let own_token = waiting("/v1/acl/token/self?stale", 1).await.remove(0);
    let leaf = waiting("/v1/agent/connect/ca/leaf/web?stale", 1).await.remove(0);
    tokio::time::sleep(Duration::from_millis(500)).await;

    task.rotate(&rig, "web").await;
    let (status, text) = own_token.await.unwrap();
    assert!(status == 200 && text.contains(task.token.expose()), "{status}");
    assert_eq!(leaf.await.unwrap(), reply(task.get("/v1/agent/connect/ca/leaf/web")).await);
    task.rotate(&rig, "web").await;
    task.rotate(&rig, "web").await;
    rig.put(REGISTER, json!({"Name": "db", "ID": "db-new"})).await;
    for read in reads {
        let (status, text) = read.await.unwrap();
        assert!(status == 200 && text.contains("db-new"), "{status} {text}");
    }
}

#[tokio::test]
async fn what_the_command_registers_moves_to_each_token_and_survives_a_restart_of_the_agent() {
    let mut rig = Rig::start().await;
    let mut task = Task::start(&rig.endpoint(), rig.token("web").await).await;
    let service = |token: &str| {
        let connect = json!({"sidecar_service": {"token": token}});
        json!({"name": "web", "port": 1, "Check": {}, "checks": [{"ttl": "1h"}, {"ttl": "1h"}], "connect": connect})
    };
    let ids = |task: &Task| {
        let ids = task.recorded.lock().unwrap();
        (ids.services.keys().cloned().collect::<Vec<_>>(), ids.checks.keys().cloned().collect::<Vec<_>>())
    };
    for (body, status) in [
        (service(&rig.agent.management_token), 403),
        (json!({"Name": "db"}), 403),
        (json!({"Name": "web", "name": "db"}), 400),
        (json!({"Name": "web", "Bogus": 1}), 400),
        (json!({"Name": "web", "Tags": ["x".repeat(513 << 10)]}), 413),
    ] {
        assert_eq!(reply(task.put(REGISTER, body)).await.0, status);
        assert!(task.recorded.lock().unwrap().is_empty());
    }
    for (path, body) in [
        ("/v1/agent/service/%72egister", service(task.stand_in.expose())),
        (REGISTER, json!({"Name": "web", "ID": "a/b", "Check": {"TTL": "1h"}})),
        ("/v1/agent/check/register", json!({"Name": "beside", "service_id": "web", "TTL": "1h"})),
        ("/v1/agent/check/deregister/service:web:1", Value::Null),
        ("/v1/agent/service/deregister/a%2Fb", Value::Null),
        ("/v1/agent/service/maintenance/web?enable=true", Value::Null),
        ("/v1/agent/service/maintenance/web?enable=false", Value::Null),
    ] {
        assert_eq!(reply(task.put(path, body)).await, (200, String::new()), "{path}");
        let at_agent = (keys(&rig.get("/v1/agent/services").await), keys(&rig.get("/v1/agent/checks").await));
        assert!(path.ends_with("true") || ids(&task) == at_agent, "{path}");
    }
    rig.assert_stores_only(&task.token);

    rig.agent.process.kill();
    let (status, text) = reply(task.get("/v1/status/leader")).await;
    assert!(status == 502 && text.starts_with("sibroker relay: no answer"), "{text}");
    rig.agent.restart().await.unwrap();
    task.rotate(&rig, "web").await;
    rig.assert_stores_only(&task.token);
    assert_eq!(reply(task.put("/v1/agent/check/pass/beside", Value::Null)).await.0, 200);
    eventually("the catalog hears", async || rig.health().await["beside"] == "passing").await;

    task.relay.stop().await;
    assert!(tokio::net::TcpStream::connect(&task.address).await.is_err());
    task.registrations.ids().await.remove(&[rig.calls(&task.token)], None, Duration::from_secs(30)).await.unwrap();
    assert!(rig.catalog().await.is_empty());
}
