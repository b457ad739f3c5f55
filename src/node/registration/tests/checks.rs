//! The question that decides whether a token lingers.

use serde_json::json;

use super::rig::Rig;

#[tokio::test]
async fn only_a_check_on_the_service_or_its_sidecar_that_is_not_critical_counts() {
    let rig = Rig::with(json!({})).await;
    let connect = json!({"SidecarService": {"Check": {"TTL": "1h"}}});
    let service = json!({"Name": "web", "Port": 1, "Check": {"TTL": "1h"}, "Connect": connect});
    rig.put("/v1/agent/service/register", service).await;
    let as_node = rig.calls(&rig.node_token);
    assert!(!as_node.has_check_not_critical("web").await.unwrap());
    rig.put("/v1/agent/check/update/service:web-sidecar-proxy", json!({"Status": "warning"})).await;
    assert!(as_node.has_check_not_critical("web").await.unwrap());
    assert!(!as_node.has_check_not_critical("we").await.unwrap());
}
