//! A server's metrics, and the keys of its settings file.

use super::facts::Facts;
use crate::support::*;

/// Labels whose values are words of the product's own, which alerts and dashboards select by.
const WORD_LABELS: [&str; 7] = ["route", "call", "lane", "loop", "state", "result", "handed_out"];
const LOOPS: [&str; 7] = ["probe", "revoke", "reconcile", "heartbeat", "expire", "purge", "reload"];

/// A server that has done some of everything, since a series appears only once it has something to count.
pub async fn busy_server(build: Build) -> (Stack, Broker) {
    let stack = Stack::start().await;
    let issuer = Issuer::trusted_by(&stack.consul).await;
    let broker = stack.setup().build(build).set("auth_methods", AUTH_METHOD).start().await;
    stack.grant_web(&broker).await;
    let issued = stack.issue(&broker, "app").await;
    broker.renew("app", issued.lease_key()).await.expect(200);
    broker.release("app", issued.lease_key()).await.expect(202);
    let login = json!({"AuthMethod": AUTH_METHOD, "BearerToken": issuer.service_jwt("web")});
    broker.post("/v1/acl/login").json(login).await.expect(200);
    broker.post("/v1/reconcile").token(&stack.admin).json(json!({})).await.expect(200);
    eventually("the deletion is confirmed", async || broker.metric("sibroker_revocations_total", &[]).await > 0.0)
        .await;
    for name in LOOPS {
        let last_pass = async || broker.metric("sibroker_loop_last_success_timestamp_seconds", &[("loop", name)]).await;
        eventually(&format!("the metrics show a pass of the loop {name}"), async || last_pass().await > 0.0).await;
    }
    let shows_the_pass = async || broker.get("/metrics").await.text.contains("sibroker_reconcile_age_seconds{");
    eventually("the metrics show sibroker_reconcile_age_seconds", shows_the_pass).await;
    (stack, broker)
}

pub async fn metrics(broker: &Broker) -> Facts {
    let (mut facts, page) = (Facts::new(), broker.get("/metrics").await.expect(200).text);
    for family in page.split("# TYPE ").skip(1) {
        let mut lines = family.lines();
        let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
        facts.insert(format!("{name} is a {kind}"));
        let samples = lines.filter(|line| !line.starts_with('#'));
        let labels = samples.filter_map(|sample| Some(sample.split_once('{')?.1.rsplit_once("\"}")?.0));
        for (label, value) in labels.flat_map(|labels| labels.split("\",")).filter_map(|pair| pair.split_once("=\"")) {
            facts.insert(format!("{name} has the label {label}"));
            if WORD_LABELS.contains(&label) {
                facts.insert(format!("{name} has {label}={value}"));
            }
        }
    }
    facts
}

/// A server that is given an unknown key lists the ones that it takes.
pub async fn settings(build: Build) -> Facts {
    let mut facts = Facts::new();
    for (table, prefix) in [("", ""), ("[clusters.east]", "clusters.<name>.")] {
        let complaint = BrokerSetup::default().build(build).config(&format!("{table}\nunknown = 1")).refused().await;
        let (_, keys) = complaint.split_once("the settings are ").expect(&complaint);
        facts.extend(keys.lines().next().unwrap().split(", ").map(|key| format!("{prefix}{key}")));
    }
    facts
}
