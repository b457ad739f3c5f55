//! Moving registrations to a new token and removing them, judged by the catalog.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::rig::*;
use crate::{
    consul,
    model::Secret,
    node::registration::{Registrations, removal::Removal},
};

const LIMIT: Duration = Duration::from_secs(30);
const WEB: &str = r#"
    service {
      name = "web"
      port = 1
      tags = ["first"]
      enable_tag_override = true
      checks = [{ ttl = "1h" }, { ttl = "1h" }]
      connect { sidecar_service {} }
    }
    check { id = "beside" name = "Beside" service_id = "web" ttl = "1h" }
"#;
const TTL_CHECKS: [&str; 3] = ["service:web:1", "service:web:2", "beside"];

async fn registered(rig: &Rig, text: &str) -> (Registrations, Secret) {
    let (registrations, token) = (recorded().0, rig.token("web").await);
    registrations.register(&definitions(text).unwrap(), &rig.calls(&token)).await.unwrap();
    (registrations, token)
}

async fn rotate(rig: &Rig, registrations: &Registrations, token: &mut Secret) {
    let old = std::mem::replace(token, rig.token("web").await);
    registrations.move_to(&rig.calls(token)).await.unwrap();
    rig.assert_stores_only(token);
    rig.delete(&old).await;
}

#[tokio::test]
async fn health_does_not_flicker_and_is_still_reported_after_a_move() {
    let rig = Rig::start().await;
    let (registrations, mut token) = registered(&rig, WEB).await;
    for id in TTL_CHECKS {
        rig.put_as(&token, &format!("/v1/agent/check/pass/{id}")).await;
    }
    eventually("the alias passes", async || rig.health().await["service:web-sidecar-proxy:2"] == "passing").await;
    // A check's index moves with each change of its status, however brief.
    let checks = async || {
        let mut checks = rig.get("/v1/health/checks/web").await;
        checks.as_array_mut().unwrap().iter_mut().map(|check| check["ModifyIndex"].take()).collect::<Vec<_>>()
    };
    let (health, indexes, services) = (rig.health().await, checks().await, rig.get("/v1/agent/services").await);
    for _ in 0..10 {
        rotate(&rig, &registrations, &mut token).await;
        assert_eq!(rig.health().await, health);
    }
    assert_eq!((checks().await, rig.get("/v1/agent/services").await), (indexes, services));

    assert!(rig.calls(&token).has_check_not_critical("web").await.unwrap());
    for id in TTL_CHECKS {
        rig.put_as(&token, &format!("/v1/agent/check/fail/{id}")).await;
    }
    eventually("the catalog hears", async || rig.health().await.values().all(|status| status == "critical")).await;
    assert!(!rig.calls(&rig.node_token).has_check_not_critical("web").await.unwrap());
    let on_sidecar = json!({"Name": "late", "ServiceID": "web-sidecar-proxy", "TTL": "1h", "Status": "warning"});
    rig.put("/v1/agent/check/register", on_sidecar).await;
    assert!(rig.calls(&rig.node_token).has_check_not_critical("web").await.unwrap());
    assert!(!rig.calls(&rig.node_token).has_check_not_critical("we").await.unwrap());
}

#[tokio::test]
async fn maintenance_stays_on_and_can_still_be_turned_off() {
    let mut rig = Rig::start().await;
    let (registrations, mut token) = registered(&rig, r#"service { name = "web" }"#).await;
    rig.put_as(&token, "/v1/agent/service/maintenance/web?enable=true&reason=drained").await;
    rotate(&rig, &registrations, &mut token).await;
    rig.agent.restart().await.unwrap();
    rotate(&rig, &registrations, &mut token).await;
    let check = &rig.get("/v1/health/checks/web").await[0];
    assert_eq!(
        [&check["CheckID"], &check["Status"], &check["Notes"]],
        ["_service_maintenance:web", "critical", "drained"]
    );
    rig.put_as(&token, "/v1/agent/service/maintenance/web?enable=false").await;
    eventually("the catalog hears", async || rig.health().await.is_empty()).await;
}

#[tokio::test]
async fn what_others_deregistered_or_retagged_stays_so() {
    let rig = Rig::start().await;
    let (registrations, mut token) = registered(&rig, WEB).await;
    let retagged = json!({"Name": "web", "Port": 1, "Tags": ["second"], "EnableTagOverride": true});
    rig.put("/v1/agent/service/register", retagged).await;
    for gone in [
        "check/deregister/service:web:1",
        "check/deregister/beside",
        "check/deregister/service:web-sidecar-proxy:2",
        "check/deregister/service:web-sidecar-proxy:1",
        "service/deregister/web-sidecar-proxy",
    ] {
        rig.put(&format!("/v1/agent/{gone}"), json!({})).await;
        let (services, checks) = (rig.catalog().await, keys(&rig.get("/v1/agent/checks").await));
        rotate(&rig, &registrations, &mut token).await;
        assert_eq!((rig.catalog().await, keys(&rig.get("/v1/agent/checks").await)), (services, checks), "{gone}");
    }
    assert_eq!(rig.get("/v1/agent/service/web").await["Tags"], json!(["second"]));

    rig.put("/v1/agent/service/deregister/web", json!({})).await;
    registrations.move_to(&rig.calls(&token)).await.unwrap();
    assert!(rig.catalog().await.is_empty() && registrations.ids().await.is_empty());
}

#[tokio::test]
async fn nothing_is_registered_unless_its_ids_were_recorded() {
    let rig = Rig::start().await;
    let (registrations, token) = (Registrations::new(|_| async { anyhow::bail!("taken") }), rig.token("web").await);
    let error = registrations.register(&definitions(WEB).unwrap(), &rig.calls(&token)).await.unwrap_err();
    assert_eq!(error.to_string(), "taken");
    assert!(rig.catalog().await.is_empty());
}

#[tokio::test]
async fn removal_clears_the_catalog_with_a_live_or_a_dead_token_and_spares_others() {
    let mut rig = Rig::start().await;
    let (_other, _) = registered(&rig, r#"service { name = "web" id = "web-2" connect { sidecar_service {} } }"#).await;
    let others = rig.catalog().await;
    let ids = definitions(WEB).unwrap().ids();

    let (_, token) = registered(&rig, WEB).await;
    assert_eq!(ids.remove(&[rig.calls(&token)], None, LIMIT).await.unwrap(), Removal::default());
    assert_eq!((&rig.catalog().await, &keys(&rig.get("/v1/agent/services").await)), (&others, &others));

    // The agent holds a dead token, as after a crash between two tokens, so it cannot tell the catalog.
    let ((_, dead), live) = (registered(&rig, WEB).await, rig.token("web").await);
    rig.delete(&dead).await;
    assert_eq!(ids.remove(&[rig.calls(&live)], None, LIMIT).await.unwrap(), Removal::default());
    assert_eq!(rig.catalog().await, others);

    // Only the node's token is left. The wrong node name is overruled by the agent's own.
    let (_, dead) = registered(&rig, WEB).await;
    rig.delete(&dead).await;
    rig.agent.restart().await.unwrap();
    let removal = ids.remove(&[rig.calls(&dead), rig.calls(&rig.node_token)], Some("web-02"), LIMIT).await.unwrap();
    assert_eq!((removal.left_at_agent.services, rig.catalog().await), (ids.services.clone(), others));

    // The ID has since gone to another service.
    rig.put("/v1/agent/service/deregister/web", json!({})).await;
    rig.put("/v1/agent/service/register", json!({"ID": "web", "Name": "static"})).await;
    let management = Secret::new(&rig.agent.management_token);
    ids.remove(&[rig.calls(&management)], Some(NODE), LIMIT).await.unwrap();
    assert!(rig.catalog().await.contains(&"web".to_owned()));

    rig.agent.process.kill();
    let error = ids.remove(&[rig.calls(&live)], Some(NODE), Duration::from_millis(300)).await.unwrap_err();
    assert!(error.is_transient(), "{error}");
}

#[tokio::test]
async fn the_watch_on_a_token_blocks_until_the_token_is_deleted() {
    let rig = Rig::start().await;
    let token = rig.token("web").await;
    let calls = rig.calls(&token);
    let index = calls.watch_token(0, LIMIT).await.unwrap();
    let accessor = calls.token_self().await.unwrap().accessor;
    let delete = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        rig.token("db").await;
        rig.server.manage(Method::DELETE, &format!("/v1/acl/token/{accessor}"), None).await.unwrap();
    };
    assert_eq!(tokio::join!(calls.watch_token(index, LIMIT), delete).0, Err(consul::Error::NotFound));
}
