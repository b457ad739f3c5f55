//! The recipes for Envoy. The real `consul connect envoy` registers the proxy and writes its bootstrap, and then starts
//! a script in Envoy's place.

use crate::{node::Node, page::RECIPES, support::*, task::Task};

/// Waits for this unit's Envoy, and sees that its bootstrap leads to the relay, as this proxy and with no real token.
async fn bootstrapped(node: &Node, unit: &str, proxy_id: &str) -> Task {
    let envoy = node.task(unit).await;
    let text = std::fs::read_to_string(node.root.join(&format!("seen/{unit}.bootstrap"))).unwrap();
    let bootstrap: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(bootstrap["node"]["id"], proxy_id);

    let relay_port = envoy.0["CONSUL_GRPC_ADDR"].rsplit(':').next().unwrap();
    assert_ne!(relay_port, node.ports["8502"].to_string());
    assert!(bootstrap["static_resources"].to_string().contains(&format!(r#""port_value":{relay_port}"#)), "{text}");
    let real_token = envoy.token().await["SecretID"].take();
    assert!(text.contains(&envoy.given_token()) && !text.contains(real_token.as_str().unwrap()));
    envoy
}

#[tokio::test]
async fn a_sidecar_with_envoy() {
    let mut node = Node::for_recipes().await;
    node.follow(RECIPES, "A sidecar").await;
    node.follow(RECIPES, "Envoy").await;

    let envoy = bootstrapped(&node, "web-sidecar", "web-sidecar-proxy").await;
    assert!(envoy.can_act_as("web").await);
    eventually("the catalog has the sidecar", async || node.catalog().await["web-sidecar-proxy"].is_object()).await;
    node.stop_all().await;
}

#[tokio::test]
async fn the_gateways() {
    let mut node = Node::for_recipes().await;
    node.change("-gateway api ", "-gateway ingress ");
    let gateways = [
        ("A mesh gateway", "mesh-gateway", "mesh-gateway", json!("mesh-gateway")),
        ("An ingress gateway", "ingress", "ingress-gateway", Value::Null),
        ("A terminating gateway", "terminating", "terminating-gateway", json!("terminating")),
        ("An API gateway", "api-gateway", "ingress-gateway", json!("api-gateway")),
    ];
    for (heading, ..) in &gateways {
        node.follow(RECIPES, heading).await;
    }

    for (_, name, kind, policy) in gateways {
        let gateway = bootstrapped(&node, name, name).await;
        eventually(&format!("the catalog has {name}"), async || node.catalog().await[name]["Kind"] == kind).await;
        let token = gateway.token().await;
        assert_eq!((&token["Policies"][0]["Name"], token["Local"] == true), (&policy, name != "mesh-gateway"));
        assert!(gateway.can_act_as(name).await);
        assert_eq!(gateway.can_act_as("legacy-db").await, name == "terminating");
    }
    for (name, linked) in [("ingress", "web"), ("terminating", "legacy-db")] {
        let services = node.task(name).await.get(&format!("/v1/catalog/gateway-services/{name}")).await;
        assert_eq!(services[0]["Service"]["Name"], linked);
    }
    node.stop_all().await;
}
