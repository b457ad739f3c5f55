//! Settings by flag, variable and file.

use crate::common::*;

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let stack = Stack::start().await;
    let file = stack.setup().config("caller_quota = 1\nstrict_policy = true\n");
    let variable = file.clone().set("caller_quota", "2");
    let flag = variable.clone().flag("--caller-quota=3").flag("--strict-policy=false");

    for (setup, quota, strict) in [(file, 1, true), (variable, 2, true), (flag, 3, false)] {
        let (broker, caller) = (setup.start().await, stack.consul.operator_token("web").await);
        broker.allocate(&format!("fits-{quota}"), &caller, &many_tasks(quota)).await.expect(201);
        broker.allocate("one-more", &caller, &many_tasks(1)).await.problem(429, "quota_exceeded");
        let without_sidecar = stack.consul.token(&rule("service", "web", "write")).await;
        assert_eq!(broker.check(&without_sidecar, "web").await.expect(200)["allowed"], !strict);
    }
}

#[tokio::test]
async fn files_alone_are_enough_even_as_windows_saves_them() {
    let stack = Stack::start().await;
    let windows = |text: &str| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let config = format!(
        "database_url_file = \"url\"\nkey_file = \"keys\"\npending_timeout = \"5m\"\n\
         [clusters.default]\naddress = \"{}/\"\ntoken_file = \"token\"",
        stack.consul.address()
    );
    let setup = BrokerSetup::default()
        .flag("--config=sibroker.toml")
        .file("sibroker.toml", windows(&config))
        .file("url", windows(&stack.postgres.url()))
        .file("keys", windows(&format!(" {} \n\n{}", new_key(), new_key())))
        .file("token", windows(&format!(" {}\t\n", stack.broker_token)));

    stack.issue_use_and_release(&setup.start().await, "a").await;
}

#[tokio::test]
async fn database_url_is_read_without_the_prefix_too_but_loses_to_it() {
    let stack = Stack::start().await;
    let plain = stack.setup().without_env("SIBROKER_DATABASE_URL").env("DATABASE_URL", stack.postgres.url());
    for setup in [plain, stack.setup().env("DATABASE_URL", "not for us")] {
        setup.start().await.get("/readyz").await.expect(200);
    }
}

#[tokio::test]
async fn a_bad_setting_stops_the_start_and_is_named() {
    let stack = Stack::start().await;
    let (good, secret) = (|| stack.setup(), "hunter2-hunter2-hunter2");
    let east = |more: &str| good().config(&(cluster_table("east", &stack.consul.url(), secret) + more));
    let taken = stack.consul.address().to_string();

    for (setup, named) in [
        (good().without_env("SIBROKER_DATABASE_URL"), "database_url"),
        (good().without_env("SIBROKER_KEY_FILE"), "key_file"),
        (good().without_env("CONSUL_HTTP_TOKEN"), "consul_http_token"),
        (good().set("database_url", format!("mysql://me:{secret}@{taken}/db")), "database_url"),
        (good().set("database_url", secret), "database_url"),
        (good().set("database_url", stack.postgres.url().replace(stack.postgres.password(), secret)), "password"),
        (good().set("rate_limit", "fast"), "rate_limit"),
        (good().flag("--rate-limit=-1"), "rate_limit"),
        (good().flag("--rate-limt=1"), "rate_limt"),
        (good().set("retention", "7"), "retention"),
        (good().set("revoke_parallelism", "0"), "revoke_parallelism"),
        (good().set("database_connections", "0"), "database_connections"),
        (good().set("reconcile_interval", "0s"), "reconcile_interval"),
        (good().set("strict_policy", "maybe"), "strict_policy"),
        (good().set("log_format", "xml"), "log_format"),
        (good().set("auth_methods", "a b"), "auth_methods"),
        (good().set("listen", "nowhere"), "listen"),
        (good().set("listen", &taken), &taken),
        (good().set("listen", "0.0.0.0:0"), "allow_plaintext"),
        (good().set("tls_cert", "keys"), "tls_key"),
        (good().set("tls_client_ca", "keys"), "tls_cert"),
        (good().set("key_file", "/absent.keys"), "/absent.keys"),
        (good().file("keys", ""), "keys"),
        (good().file("keys", format!("{}\n{secret}", new_key())), "line 2"),
        (good().env("CONSUL_HTTP_TOKEN_FILE", "/absent.token"), "/absent.token"),
        (good().env("CONSUL_HTTP_SSL", "yes"), "consul_http_ssl"),
        (good().env("CONSUL_HTTP_ADDR", format!("ftp://{taken}")), "consul_http_addr"),
        (good().set("config", "absent.toml"), "absent.toml"),
        (good().config("rate_limt = 1"), "rate_limt"),
        (good().config("rate_limit = \"fast\""), "rate_limit"),
        (good().config(&format!("\ndatabase_url = \"{secret}")), "line 2"),
        (east("adress = \"x\""), "adress"),
        (east("rate_limit = -1"), "rate_limit"),
        (good().config(&format!("[clusters.east]\naddress = \"{taken}\"")), "token"),
    ] {
        let said = setup.refused().await;
        // A setting may be spelled as its key, flag or variable.
        assert!(said.to_lowercase().replace('-', "_").contains(named), "{named} is not named in: {said}");
        assert!(!said.contains(secret) && !said.contains("panicked"), "{said}");
    }
}

#[test]
fn help_shows_the_defaults_and_no_secret() {
    let secrets = ["SIBROKER_DATABASE_URL", "DATABASE_URL", "CONSUL_HTTP_TOKEN"].map(|name| (name, "hunter2"));
    let help = sandbox::output_of(sibroker().args(["server", "--help"]).envs(secrets)).unwrap();
    assert!(!help.contains("hunter2"));

    let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
    for (flag, default) in [
        ("listen", "127.0.0.1:8650"),
        ("rate-limit", "500"),
        ("check-rate-limit", "1000"),
        ("login-rate-limit", "100"),
        ("caller-rate-limit", "100"),
        ("caller-quota", "1000"),
        ("revoke-parallelism", "128"),
        ("auth-cache-ttl", "5s"),
        ("pending-timeout", "10m"),
        ("reconcile-interval", "5m"),
        ("retention", "7d"),
        ("audit-retention", "90d"),
    ] {
        let entry = help.split(" --").find(|entry| entry.starts_with(&format!("{flag} <"))).expect(flag);
        assert!(entry.contains(&format!("[default: {default}]")), "{entry}");
    }
}

#[tokio::test]
async fn the_token_file_beats_the_variable_and_is_read_again() {
    let stack = Stack::start().await;
    let first = stack.consul.create_token(policy::BROKER).await.unwrap();
    let setup = stack.setup().env("CONSUL_HTTP_TOKEN", UNKNOWN_TOKEN).env("CONSUL_HTTP_TOKEN_FILE", "token");
    let broker = setup.file("token", first.secret).start().await;
    stack.issue(&broker, "a").await;

    stack.consul.delete_token(&first.accessor).await;
    let put = || broker.allocate("b", &stack.operator, &allocation_of("web"));
    put().await.problem(503, "unavailable").naming("token");
    broker.scratch.write("token", &stack.broker_token).unwrap();
    eventually("the new token is used", async || put().await.status == 201).await;

    // A file that is caught half-written changes nothing.
    broker.scratch.write("token", "half written").unwrap();
    broker.scratch.write("keys", "").unwrap();
    eventually("it is reported", async || {
        broker.metric("sibroker_loop_failures_total", &[("loop", "reload")]).await > 0.0
    })
    .await;
    stack.issue_use_and_release(&broker, "c").await;
}
