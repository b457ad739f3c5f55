//! `sibroker rotate`, and what `revoke` and `doctor` say of the catalog.

use crate::{command::*, support::*};

#[tokio::test]
async fn rotate_asks_first_and_insists_on_a_spread() {
    let fleet = Fleet::start().await;
    let (admin, operator) = (&fleet.admin, fleet.user(&fleet.stack.operator));
    admin.run("rotate --yes").await.exits(2).says("--node");
    admin.run("rotate --older-than 0s --dry-run").await.exits(0).prints("would rotate 3 allocations");
    admin.run("rotate --stale --yes").await.exits(0).prints("Nothing matches");
    operator.run("rotate --service web --yes").await.exits(2).says("--over");
    operator.answering("rotate --service web --over 1h", "n\n").await.exits(1).says("nothing was rotated");
    operator.run("rotate --service api --yes").await.exits(77);
    let listed = admin.json("allocation list").await;
    assert!(listed.as_array().unwrap().iter().all(|allocation| allocation["rotate_at"].is_null()), "{listed}");

    operator.answering("rotate --service web --over 1h", "y\n").await.exits(0).prints("Asked 2 allocations");
    assert_eq!(admin.json("rotate --node web-01 --yes").await, json!({"allocations": 1, "tokens": 1}));
    assert_eq!(admin.json("allocation get one").await["rotate_in"], "0s");
    admin.run("status").await.exits(0).prints("1 overdue");
}

#[tokio::test]
async fn wait_names_the_holders_that_did_not_rotate() {
    let fleet = Fleet::start().await;
    let (operator, [_, two, three]) = (fleet.user(&fleet.stack.operator), &fleet.issued);
    let line = "rotate --service web --over 0s --yes --wait";
    let one_rotates = async {
        eventually("it is due", async || fleet.broker.renew("two", two.lease_key()).await["rotate_in"] == "0s").await;
        fleet.stack.issue(&fleet.broker, "successor").await;
        fleet.broker.release("two", two.lease_key()).await.expect(202);
    };
    let impatient = format!("{line} --timeout 4s");
    let (waited, ()) = tokio::join!(operator.run(&impatient), one_rotates);
    waited.exits(75).says("node:web-01").says("1 allocation did not rotate").hides("successor");

    let all_rotate = async {
        let due = async || fleet.broker.renew("three", three.lease_key()).await["rotate_in"] == "0s";
        eventually("it is due", due).await;
        fleet.broker.release("three", three.lease_key()).await.expect(202);
    };
    let (waited, ()) = tokio::join!(fleet.admin.run("rotate --service api --over 0s --yes --wait"), all_rotate);
    waited.exits(0).says("All have rotated");
}

#[tokio::test]
async fn revoke_shows_the_catalogs_entries_and_waits_until_they_are_gone() {
    let fleet = Fleet::start().await;
    let consul = &fleet.stack.consul;
    let entry =
        json!({"Node": "web-01", "Address": "127.0.0.1", "Service": {"ID": "web\u{1b}[2J-1", "Service": "web"}});
    consul.put("/v1/catalog/register", entry).await;
    let shown = fleet.admin.run("revoke --node web-01 --dry-run").await.exits(0);
    shown.prints("removed from Consul's catalog").prints("[2J-1").hides("\u{1b}");
    fleet.admin.run("revoke --node web-01 --dry-run --keep-catalog").await.exits(0).hides("catalog");

    fleet.admin.run("revoke --node web-01 --yes --wait").await.exits(0).says("Consul is clean.");
    assert_eq!(consul.get("/v1/catalog/service/web?consistent").await, json!([]));
}

#[tokio::test]
async fn doctor_and_revoke_say_when_the_brokers_token_cannot_clear_the_catalog() {
    let stack = Stack::start().await;
    let setup = stack.setup().env("CONSUL_HTTP_TOKEN", stack.consul.token(r#"acl = "write""#).await);
    let broker = setup.start().await;
    run_on(&setup, "doctor").await.exits(0).prints("clearing the catalog after a revocation is skipped");
    stack.issue(&broker, "a").await;
    let revoked = User::new(&broker.url, &stack.admin).run("revoke --service web --yes --wait").await;
    revoked.exits(0).says("is skipped").says("The tokens are gone").hides("Consul is clean");
}

#[tokio::test]
async fn revoke_does_not_call_consul_clean_while_it_leaves_a_services_entries() {
    let fleet = Fleet::start().await;
    let token = fleet.stack.consul.node_token("web-01").await;
    let body = json!({"node": "web-01", "tasks": allocation_of("web")["tasks"]});
    let second = fleet.broker.allocate("second", &token, &body).await.expect(201);
    let revoked = fleet.admin.run(&format!("revoke --accessor {} --yes --wait", second.accessor())).await;
    revoked.exits(0).says("web on web-01 has another live token").hides("Consul is clean");

    fleet.broker.delete("/v1/allocations/one?after=5m").lease_key(fleet.issued[0].lease_key()).await.expect(202);
    fleet.admin.run("revoke --node web-01 --dry-run").await.exits(0).prints(fleet.issued[0].accessor());
}
