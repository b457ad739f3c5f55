//! No secret at rest: not in the database, the logs, the metrics or any error.

use crate::{
    rig::Rig,
    support::{
        AUTH_METHOD, Issuer, PostgresOptions, Stack, consul, json, new_key, postgres_with,
        proxy::{Fault, When},
        proxy_postgres::Link,
    },
    workload::{Workload, only},
};

/// An error that quotes all that the request carried, as a proxy before Consul might.
fn echo() -> Fault {
    Fault::edit_answer(|request, answer| {
        answer.status = 500;
        answer.body = format!("{} cannot do {}", request.header("x-consul-token").unwrap_or_default(), request.body);
    })
}

#[tokio::test]
async fn no_secret_shows_in_a_dump_a_trace_log_the_metrics_or_an_error() {
    // Postgres logs every statement with its values, so a secret that is only passed to it shows too.
    let logging = PostgresOptions { settings: vec![("log_statement".into(), "all".into())], ..Default::default() };
    let (postgres, consul) = tokio::join!(postgres_with(logging), consul());
    let rig = Rig::on(Stack::on(postgres, consul).await).await;
    rig.proxy.answer_as_modern_consul();
    let (key, unknown_token) = (new_key(), uuid::Uuid::new_v4().to_string());
    let (jwt, forged_jwt) = (rig.issuer.service_jwt("web"), Issuer::untrusted().service_jwt("web"));
    let setup = rig.setup().file("keys", key.as_str()).set("log_level", "trace");
    let json_setup = setup.clone().set("log_format", "json");
    let (mut broker, mut json_broker) = tokio::join!(setup.start(), json_setup.start());
    let mut secrets = vec![key.clone(), unknown_token.clone(), rig.postgres.password().to_owned()];
    secrets.extend([&rig.broker_token, &rig.admin, &rig.operator, &rig.node].map(String::clone));
    secrets.extend([&jwt, &forged_jwt].iter().flat_map(|jwt| jwt.split('.').skip(1).map(str::to_owned)));
    let mut shown = Vec::new();

    rig.grant_web(&broker).await;
    let keyed_by_us = rig.issue(&broker, "keyed-by-the-broker").await;
    let mixed = Workload::new("mixed", Some(&rig.node)).on_node("web-01").with_tasks(1).with_login(&jwt);
    let mixed = mixed.issue(&json_broker).await;
    mixed.assert_repeatable(only(&broker)).await;
    let login = json!({"AuthMethod": AUTH_METHOD, "BearerToken": jwt});
    let logged_in = broker.post("/v1/acl/login").json(&login).await.expect(200);
    secrets.extend([keyed_by_us.lease_key(), logged_in.string("/SecretID"), &mixed.lease_key].map(str::to_owned));
    secrets.push(mixed.tokens[1].secret.clone());
    shown.extend([mixed.renew(&broker).await.expect(200), rig.reconcile(&json_broker).await]);

    for (number, broker) in [&broker, &json_broker].into_iter().enumerate() {
        let put = || broker.put("/v1/allocations/refused").token(&rig.operator);
        let misplaced = json!({"tasks": [{"name": "app", "login": jwt}]});
        for refused in [
            Workload::new("unknown", Some(&unknown_token)).with_tasks(1).put(broker),
            Workload::new("stolen", Some(mixed.secret())).with_tasks(1).put(broker),
            Workload::new("forged", None).with_login(&forged_jwt).put(broker),
            broker.renew("mixed", keyed_by_us.lease_key()),
            broker.get(&format!("/v1/tokens?token={}", rig.admin)),
            broker.get("/v1/status").header("Authorization", &format!("Bearer {}", rig.operator)),
            broker.post("/v1/acl/login").json(json!({"AuthMethod": AUTH_METHOD, "BearerToken": forged_jwt})),
            put().json(misplaced),
            put().body(format!(r#"{{"tasks": [{{"login": {{"jwt": "{jwt}"#)),
        ] {
            let reply = refused.await;
            assert!(reply.status >= 400, "{reply:?}");
            shown.push(reply);
        }
        for (when, workload) in [
            (When::create(), rig.workload(format!("create-{number}"))),
            (When::login(), rig.login_workload(format!("login-{number}")).with_login(&jwt)),
            (When::token_self().token(&rig.admin), Workload::new("self", Some(&rig.admin)).with_tasks(1)),
        ] {
            let echoing = rig.proxy.on(when, echo());
            shown.push(workload.put(broker).await.expect(503));
            assert!(echoing.hits() > 0);
        }
        let _cut_short = rig.proxy.on(When::list(), Fault::edit_answer(|_, list| list.body.insert(1, '[')));
        shown.push(broker.post("/v1/reconcile").token(&rig.admin).json(json!({})).await);
    }
    let echoing = rig.proxy.on(When::delete(), echo());
    mixed.release(&broker).await.expect(202);
    broker.post("/v1/acl/logout").token(logged_in.string("/SecretID")).await.expect(200);
    echoing.hit(3).await;
    for path in ["/v1/tokens", "/v1/allocations", "/v1/audit", "/v1/status", "/v1/grants", "/metrics"] {
        shown.push(broker.get(path).token(&rig.admin).await.expect(200));
    }
    rig.database.set(Link::Down);
    shown.extend([mixed.renew(&broker).await.expect(503), json_broker.get("/readyz").await]);
    rig.database.set(Link::Up);
    tokio::join!(broker.terminate(), json_broker.terminate());

    let created = rig.proxy.requests(When::create());
    secrets.extend(created.iter().map(|create| create.json()["SecretID"].as_str().unwrap().to_owned()));
    let mut places = vec![
        ("the dump", rig.postgres.dump()),
        ("Postgres's log", rig.postgres.process.log()),
        ("the text log", broker.log()),
        ("the JSON log", json_broker.log()),
    ];
    for (place, text) in &places {
        assert!(text.contains("mixed"), "{place} shows nothing of what happened");
    }
    places.extend(shown.iter().map(|reply| (reply.url.path(), format!("{:?} {}", reply.headers, reply.text))));
    for secret in &secrets {
        // A part is enough, as messages are cut short. Binary columns show as hex.
        let part = &secret[..18];
        for spelling in [part.to_owned(), part.replace('-', ""), hex::encode(part)] {
            for (place, text) in &places {
                let line = text.lines().find(|line| line.contains(&spelling));
                assert_eq!(line, None, "{place} shows the secret {secret}");
            }
        }
    }
}
