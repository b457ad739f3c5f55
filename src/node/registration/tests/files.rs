//! Definition files, judged by what a real agent makes of the same file.

use std::process::Command;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::*;
use crate::{
    model::Secret,
    node::registration::Definitions,
    sandbox::{Consul, Process},
};

const WEB: &str = include_str!("web.hcl");
const DB: &str = include_str!("db.json");

/// The agent's services and checks, less what changes as the checks run.
async fn contents(agent: &Consul) -> Value {
    let get = async |path| agent.manage(Method::GET, path, None).await.unwrap();
    let (services, mut checks) = (get("/v1/agent/services").await, get("/v1/agent/checks").await);
    for check in checks.as_object_mut().unwrap().values_mut() {
        (check["Node"], check["Output"]) = (Value::Null, Value::Null);
        // The agent shows no type for a check at the top level of one of its own files.
        if ["beside", "db-script", "Of the node"].contains(&check["CheckID"].as_str().unwrap()) {
            check["Type"].take();
        }
        if !["named", "Of the node", "service:db-1"].contains(&check["CheckID"].as_str().unwrap()) {
            check["Status"].take();
        }
    }
    json!({"services": services, "checks": checks})
}

/// What the agent's API does not show: the definition by which it runs each check that was registered with it.
fn stored_check(rig: &Rig, id: &str) -> Value {
    let files = crate::files::files_in(&rig.agent.scratch.join("data/checks")).unwrap();
    let mut stored = files.iter().map(|file| serde_json::from_slice::<Value>(&std::fs::read(file).unwrap()).unwrap());
    stored.find(|stored| stored["Check"]["CheckID"] == id).unwrap()["ChkType"].take()
}

#[tokio::test]
async fn a_file_means_what_it_means_in_the_agents_configuration_folder() {
    let rig = Rig::with(json!({"enable_script_checks": true})).await;
    let (mut oracle, _) = client_agent(&rig.server, "oracle", json!({"enable_script_checks": true})).await;
    let files = [("web.hcl", WEB), ("db.json", DB)].map(|(name, text)| oracle.scratch.write(name, text).unwrap());
    oracle.process.kill();
    let mut command = Command::new(&oracle.binary);
    command.current_dir(oracle.scratch.path()).args(["agent", "-config-dir=.", "-data-dir=data"]);
    oracle.process = Process::spawn(&mut command, &oracle.scratch.join("log"), Signal::KILL).unwrap();
    oracle.wait_until_ready().await.unwrap();

    let (definitions, token) = (Definitions::read(&files).unwrap(), Secret::new(&rig.agent.management_token));
    let (registrations, _) = recorded();
    registrations.register(&definitions, &Default::default(), &rig.calls(&token)).await.unwrap();
    let expected = contents(&oracle).await;
    let found = contents(&rig.agent).await;
    for kind in ["services", "checks"] {
        keys(&expected[kind]).iter().for_each(|id| assert_eq!(found[kind][id], expected[kind][id]));
    }
    let ids = definitions.ids();
    assert_eq!(ids.services.keys().cloned().collect::<Vec<_>>(), keys(&expected["services"]));
    assert_eq!(ids.checks.keys().cloned().collect::<Vec<_>>(), keys(&expected["checks"]));

    let this = oracle.manage(Method::GET, "/v1/agent/self", None).await.unwrap();
    let web = this["DebugConfig"]["Services"].as_array().unwrap().iter().find(|it| it["Name"] == "web").unwrap();
    for number in 1..=2 {
        let (ours, theirs) = (stored_check(&rig, &format!("service:web 1/\"é\":{number}")), &web["Checks"][number - 1]);
        for key in ["HTTP", "Method", "Body", "TLSSkipVerify", "FailuresBeforeCritical"] {
            assert_eq!(ours[key], theirs[key], "{key}");
        }
        let (key, value) = [("Header", json!({"X_Odd-name": ["a", "b"]})), ("ScriptArgs", json!(["/bin/true", "-x"]))]
            [number - 1]
            .clone();
        assert_eq!((&ours[key], &theirs[key]), (&value, &value));
    }

    registrations.move_to(&rig.calls(&token)).await.unwrap();
    assert_eq!(contents(&rig.agent).await, expected);
    ids.remove(&[rig.calls(&token)], None, std::time::Duration::from_secs(30)).await.unwrap();
    assert_eq!(contents(&rig.agent).await, json!({"services": {}, "checks": {}}));
    assert!(rig.catalog().await.is_empty() && rig.health().await.is_empty());
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let bodies = |text: &str| {
        let Definitions { services, checks } = definitions(text).unwrap();
        let checks = checks.into_iter().map(|(id, check)| match check.form {
            super::super::definitions::Form::Inline(body) => json!([id, *body]),
            _ => json!(id),
        });
        services.into_iter().map(|(id, service)| json!([id, *service.body])).chain(checks).collect::<Vec<_>>()
    };
    for clean in [WEB, DB] {
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        for variant in [
            &windows,
            &clean.replace('\n', "\r"),
            &clean.replace("END\n", "END \n"),
            &clean.replace("5432", "5432.0"),
            clean.trim_end(),
            &format!("\n\n{clean}\n\n"),
        ] {
            assert_eq!(bodies(variant), bodies(clean));
        }
    }
    let repeated = r#"service { name = "a" check { ttl = "1s" } check { ttl = "2s" } } service { name = "b" }"#;
    let ids = definitions(repeated).unwrap().ids();
    assert_eq!(
        json!(ids),
        json!({"services": {"a": "a", "b": "b"}, "checks": {"service:a:1": "a", "service:a:2": "a"}})
    );
}

#[test]
fn a_file_that_is_cut_short_anywhere_is_read_or_refused_without_a_panic() {
    let refused = WEB.char_indices().filter(|(end, _)| super::super::hcl::parse(&WEB[..*end]).is_err());
    assert!(refused.count() > WEB.len() / 2);
}

#[test]
fn nothing_is_dropped_in_silence_and_no_error_shows_a_secret() {
    let deep = format!("a = {}", "[".repeat(100_000));
    for (text, cause) in [
        (r#"service { name = "web" token = "hunter2" }"#, "remove `service.token`"),
        (r#"service { name = "web" connect { sidecar_service { Token = "hunter2" } } }"#, "sidecar_service.Token`"),
        (r#"{"check": {"name": "c", "ttl": "1s", "token": "hunter2"}}"#, "remove `check.token`"),
        (r#"acl { tokens { agent = "hunter2" } }"#, "`acl` is not a service or a check"),
        (r#"service { name = "web" prot = "hunter2" }"#, "`service.prot` is not a key"),
        (r#"service { name = "web" port = "hunter2" }"#, "`service.port` must be a whole number"),
        (r#"{"service": {"name": "web", "port": 1, "port": 2}}"#, "give it once"),
        (r#"service { name = "web" meta { a = 1 } }"#, "`service.meta.a` must be text"),
        (r#"service { name = "web" kind = "gateway" }"#, "`kind` must be one of"),
        (r#"service { name = "web" check { script = "hunter2" } }"#, "`args`"),
        (r#"service { name = "web" check {} }"#, "exactly one of"),
        (r#"service { name = "web" check { tcp = "a" http = "b" } }"#, "exactly one of"),
        (r#"service { name = "web" check { ttl = "1s" service_id = "db" } }"#, "another `service_id`"),
        (r#"service { name = "web" checks = [{id = "a", ttl = "1s"}, {id = "a", ttl = "2s"}] }"#, "the same ID"),
        (r#"services = [{name = "web"}, {name = "web"}]"#, "`web` is defined twice"),
        ("service { port = 1 }", "no name"),
        ("# nothing\n", "defines nothing"),
        ("service {\n  token = hunter2\n}", "line 2 is not valid HCL"),
        ("service {\n  token = \"hunter2\n}", "closing quote"),
        ("hunter2", "line 1 is not valid HCL"),
        (r#"{"service": {"token": "hunter2",}}"#, "not valid JSON"),
        ("// web\n{}", "if this is JSON"),
        (&deep, "nested too deeply"),
    ] {
        let message = format!("{:#}", definitions(text).err().expect(cause));
        assert!(message.contains(cause) && message.contains("-web.hcl") && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn what_the_agent_refuses_names_the_file_and_the_remedy() {
    let rig = Rig::with(json!({"enable_local_script_checks": true})).await;
    let token = rig.token("web").await;
    for (text, cause) in [
        (r#"service { name = "db" }"#, "only its own service"),
        (r#"check { name = "disk" ttl = "1s" }"#, "checks with their service_id"),
        (r#"check { name = "c" ttl = "1s" service_id = "nobody" }"#, "cannot register the check `c`"),
        (r#"service { name = "web" check { args = ["true"] interval = "1s" } }"#, "enable_script_checks = true"),
        (r#"service { name = "web" check { tcp = "127.0.0.1:1" } }"#, "Interval must be"),
    ] {
        let error = recorded()
            .0
            .register(&definitions(text).unwrap(), &Default::default(), &rig.calls(&token))
            .await
            .unwrap_err();
        let message = error.to_string();
        assert!(message.contains(cause) && message.contains("-web.hcl") && !error.is_transient(), "{message}");
    }
    assert!(rig.catalog().await.is_empty());
}
