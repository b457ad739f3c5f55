//! `--register`: services that are in the catalog for as long as their instance lives.

use std::time::Duration;

use crate::{machine::*, site::*, support::*};

const REGISTER: &str = "--register web.hcl";

#[tokio::test]
async fn services_are_registered_before_the_command_and_gone_before_the_token() {
    let site = Site::start().await;
    let mut machine = site.machine("web-1");
    let with_sidecar =
        json!({"service": {"name": "web", "id": "web-2", "port": 1, "connect": {"sidecar_service": {}}}});
    machine.scratch.write("more.json", with_sidecar.to_string()).unwrap();
    let proxy = site.proxy_for(&mut machine);
    let (mut run, _) = machine.start(&format!("{REGISTER} --register more.json")).await;
    assert_eq!(site.agent.get("/v1/agent/services").await.as_object().unwrap().len(), 3);
    site.catalog_shows(&["web-1", "web-2", "web-2-sidecar-proxy"]).await;

    let release = proxy.on(method("DELETE"), Fault::HoldRequest);
    run.0.signal(Signal::TERM);
    release.hit(1).await;
    assert_eq!(site.catalog().await, [""; 0]);
    drop(release);
    run.exits(0).await;
    site.stack.consul.wait_until_clean().await;

    machine.expect(0, &format!("fetch {REGISTER}")).await;
    site.reports("web-1", "warning").await;
    machine.unset("SIBROKER_TOKEN").expect(0, "release").await;
    assert_eq!(site.catalog().await, [""; 0]);
    site.stack.consul.wait_until_clean().await;
    machine.assert_no_files();
}

#[tokio::test]
async fn a_definition_that_cannot_be_registered_stops_the_start_and_leaves_nothing() {
    let site = Site::start().await;
    let machine = site.machine("web-1");
    for (text, code, cause) in [
        ("service { name = ", 2, "cannot register"),
        (r#"service { name = "web", check { args = ["true"], interval = "1s" } }"#, 2, "enable_script_checks"),
        (r#"service { name = "billing" }"#, 77, "its own service"),
    ] {
        machine.scratch.write("bad.hcl", text).unwrap();
        let said = machine.run(&format!("{REGISTER} --register bad.hcl"), WORKLOAD).exits(code).await;
        assert!(said.contains("bad.hcl") && said.contains(cause), "{said}");
        assert!(machine.events().is_empty() && site.catalog().await.is_empty());
        site.stack.consul.wait_until_clean().await;
    }
    machine.assert_no_files();

    // A task may be running on what an earlier `fetch` gave it.
    machine.expect(0, &format!("fetch {REGISTER}")).await;
    machine.expect(77, &format!("fetch {REGISTER} --register bad.hcl")).await;
    site.reports("web-1", "warning").await;
    site.stack.holds_only(&machine.token()).await;
}

#[tokio::test]
async fn what_a_killed_run_registered_is_removed_by_release_or_the_next_start() {
    let site = Site::start().await;
    let machine = site.machine("web-1");
    machine.start(REGISTER).await.0.0.kill();
    site.catalog_shows(&["web-1"]).await;
    machine.scratch.write("web.hcl", definition("web-2")).unwrap();
    machine.start(REGISTER).await.0.0.kill();
    site.catalog_shows(&["web-2"]).await;

    // A reboot takes the token's file, and the node's own token may not deregister at the agent.
    std::fs::remove_dir_all(machine.scratch.join("run")).unwrap();
    machine.scratch.write("web.hcl", definition("web-3")).unwrap();
    machine.start(REGISTER).await.0.0.kill();
    site.catalog_shows(&["web-3"]).await;
    machine.expect(0, "release").await;
    assert!(site.catalog().await.is_empty() && site.agent.get("/v1/agent/services").await == json!({}));
    site.stack.consul.wait_until_clean().await;
    machine.assert_no_files();
}

#[tokio::test]
async fn of_instances_that_start_together_with_one_id_exactly_one_gets_it() {
    let site = Site::start().await;
    let mut machine = site.machine("web-1");
    let proxy = site.proxy_for(&mut machine);
    // Each finds the ID free, gets its token, and then waits for this lock, as if another instance were recording IDs.
    std::fs::create_dir(machine.scratch.join("state")).unwrap();
    let together = std::fs::File::open(machine.scratch.join("state")).unwrap();
    together.lock().unwrap();
    let fetch = |name| format!("fetch {REGISTER} --secrets-dir run/{name}");
    let mut fetches = ["a", "b", "c", "d"].map(|name| machine.spawn(&mut machine.command(&fetch(name))));
    eventually("each has a token", async || site.stack.consul.issued_tokens().await.len() == 4).await;
    throughout(Duration::from_secs(1), "none registers", async || site.catalog().await.is_empty()).await;
    drop(together);
    let mut codes = Vec::new();
    for fetch in &mut fetches {
        codes.push(fetch.0.wait().await.unwrap().code().unwrap());
    }
    let winner = ["a", "b", "c", "d"][codes.iter().position(|code| *code == 0).unwrap()];
    codes.sort();
    assert_eq!(codes, [0, 2, 2, 2]);
    site.stack
        .holds_only(&std::fs::read_to_string(machine.scratch.join(&format!("run/{winner}/si_token"))).unwrap())
        .await;
    site.reports("web-1", "warning").await;

    assert!(proxy.requests(delayed_release()).is_empty(), "no task has had the losers' tokens");
    proxy.forget_requests();
    assert_names(&machine.expect(2, &fetch("e")).await, &format!("run/{winner}"));
    assert!(proxy.requests(When::any()).is_empty());
    machine.expect(0, &format!("release --secrets-dir run/{winner}")).await;
    machine.expect(0, &fetch("e")).await;
}

#[tokio::test]
async fn a_replaced_token_takes_the_services_along_and_after_a_revocation_the_nodes_token_removes_them() {
    let site = Site::start().await;
    let machine = site.machine("web-1");
    let (mut run, first) = machine.start(REGISTER).await;
    site.stack.lose_token(&site.broker, &first.token).await;
    machine.nth_start(2).await;
    site.reports("web-1", "warning").await;

    let revocation = format!("/v1/allocations/{}?keep_catalog=true", machine.id());
    site.broker.delete(&revocation).token(&site.stack.admin).await.expect(202);
    run.exits(77).await;
    assert_eq!(site.catalog().await, [""; 0]);
    machine.assert_no_files();
}

#[tokio::test]
async fn the_token_stays_for_as_long_as_its_services_cannot_be_removed() {
    let mut site = Site::start().await;
    let machine = site.machine("web-1");
    let (mut run, _) = machine.start(REGISTER).await;
    site.catalog_shows(&["web-1"]).await;
    site.agent.crash();
    assert_names(&run.terminate(0).await, "sibroker release");
    assert_eq!(site.stack.allocation(&site.broker, &machine.id()).await["state"], "active");

    site.agent.restart().await.unwrap();
    machine.expect(0, "release").await;
    assert_eq!(site.catalog().await, [""; 0]);
    site.stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn without_acls_services_are_registered_and_removed_all_the_same() {
    let (_stack, _broker, mut machine) = granted().await;
    let open = consul_with(json!({"acl": {"enabled": false}})).await;
    machine.scratch.write("web.hcl", definition("web-1")).unwrap();
    machine.unset("SIBROKER_TOKEN").set("CONSUL_HTTP_ADDR", open.url());
    let script = format!("{} catalog services > seen", open.binary.display());
    machine.run(&format!("{REGISTER} --relay --allow-no-acl"), &script).exits(0).await;
    assert_eq!(open.get("/v1/agent/services").await, json!({}));
    assert!(std::fs::read_to_string(machine.scratch.join("seen")).unwrap().contains("consul"));
    assert!(machine.list("state").is_empty());
}

#[tokio::test]
async fn a_refused_definition_leaves_the_live_service_that_has_its_id() {
    let site = Site::start().await;
    let machine = site.machine("web-1");
    site.agent.put("/v1/agent/service/register", json!({"Name": "db"})).await;
    site.agent.put("/v1/agent/service/register", registration("web-1")).await;
    site.catalog_shows(&["db", "web-1"]).await;
    let bad_tag = r#"service { name = "web", id = "web-1", meta { "consul-is-reserved" = "x" } }"#;
    for (text, code) in [(r#"service { name = "db" }"#, 77), (bad_tag, 2)] {
        machine.scratch.write("bad.hcl", text).unwrap();
        assert_names(&machine.run("--register bad.hcl", WORKLOAD).exits(code).await, "cannot register the service");
        assert_eq!(site.catalog().await, ["db", "web-1"], "{text}");
    }
}

#[tokio::test]
async fn release_keeps_the_token_if_it_has_none_to_remove_the_services_with() {
    let site = Site::start().await;
    let (mut machine, node_token) = (site.machine("web-1"), &site.stack.node);
    machine.expect(0, &format!("fetch {REGISTER}")).await;
    std::fs::remove_dir_all(machine.scratch.join("run")).unwrap();
    assert_names(&machine.unset("SIBROKER_TOKEN").expect(2, "release").await, "SIBROKER_TOKEN");
    site.reports("web-1", "warning").await;
    machine.set("SIBROKER_TOKEN", node_token).expect(0, "release").await;
    assert_eq!(site.catalog().await, [""; 0]);
    site.stack.consul.wait_until_clean().await;
}
