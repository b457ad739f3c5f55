//! Running the server: start, health, drain, logs and metrics.

use std::process::Command;

use crate::common::*;

#[tokio::test]
async fn it_is_ready_while_postgres_answers_and_healthy_throughout() {
    let mut stack = Stack::start().await;
    stack.postgres.crash();
    let mut broker = stack.setup().spawn();
    eventually("it says what it waits for", async || broker.log().contains("Postgres")).await;
    stack.postgres.restart().await.unwrap();
    broker.wait_until_serving().await;
    broker.get("/readyz").await.expect(200);

    stack.postgres.crash();
    eventually("it turns unready", async || broker.get("/readyz").await.status == 503).await;
    broker.get("/healthz").await.expect(200);
    broker.allocate("a", &stack.operator, &allocation_of("web")).await.problem(503, "unavailable");
    eventually("the metric tells", async || broker.metric("sibroker_database_up", &[]).await == 0.0).await;
    assert!(stack.consul.issued_tokens().await.is_empty());

    stack.postgres.restart().await.unwrap();
    eventually("it is ready again", async || broker.get("/readyz").await.status == 200).await;
    stack.issue_use_and_release(&broker, "a").await;
}

#[tokio::test]
async fn sigterm_refuses_new_tokens_finishes_those_in_flight_and_exits_0() {
    let stack = Stack::start().await;
    let (proxy, setup) = stack.proxied();
    let mut broker = setup.set("drain_delay", "4s").start().await;
    let before = stack.issue(&broker, "before").await;
    let held = proxy.on(When::create(), Fault::HoldAnswer);
    let in_flight = tokio::spawn(broker.allocate("a", &stack.operator, &allocation_of("web")).into_future());
    held.hit(1).await;

    broker.process.signal(Signal::TERM);

    eventually("it turns unready", async || broker.get("/readyz").await.status == 503).await;
    broker.allocate("late", &stack.operator, &allocation_of("web")).await.problem(503, "unavailable");
    broker.renew("before", before.lease_key()).await.expect(200);
    eventually("it stops listening", async || broker.get("/healthz").try_send().await.is_err()).await;
    assert_eq!(broker.process.exit_status(), None);
    drop(held);
    let issued = in_flight.await.unwrap().expect(201);
    assert_eq!(broker.process.wait().await.unwrap().code(), Some(0));
    assert_eq!(stack.consul.issued_accessors().await, [before.accessor().into(), issued.accessor().into()].into());
}

#[tokio::test]
async fn logs_carry_the_request_id_as_text_or_json() {
    let stack = Stack::start().await;
    for format in ["text", "json"] {
        let broker = stack.setup().set("log_format", format).start().await;
        let issued = stack.issue(&broker, format).await;
        let refused = broker.put("/v1/allocations/a").token(&stack.operator).body(r#"{"x\n\u001b[2Jforged": 1}"#).await;

        let ids = [&issued, &refused].map(|reply| reply.header("x-request-id").unwrap());
        assert_ne!(ids[0], ids[1]);
        eventually("both are logged", async || ids.iter().all(|id| broker.log().contains(id))).await;
        let log = broker.log();
        assert!(!log.contains('\u{1b}') && !log.lines().any(|line| line.contains("forged") && !line.contains(ids[1])));
        if format == "json" {
            let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
            let listening = lines.iter().find(|line| line["message"] == "listening").unwrap();
            assert_eq!(listening["address"], broker.address().to_string());
        }
    }
}

#[tokio::test]
async fn a_line_that_is_logged_deep_inside_a_request_has_its_id() {
    let stack = Stack::start().await;
    for format in ["text", "json"] {
        let broker = stack.setup().set("log_format", format).set("log_level", "warn").start().await;
        stack.consul.delete_token(stack.issue(&broker, format).await.accessor()).await;
        let reply = broker.post("/v1/reconcile").token(&stack.admin).await.expect(200);
        let has_both =
            |line: &str| line.contains("the record differ") && line.contains(reply.header("x-request-id").unwrap());
        assert!(broker.log().lines().any(has_both), "{}", broker.log());
    }
}

#[tokio::test]
async fn a_statement_that_does_not_fit_the_schema_is_a_bug_and_not_an_outage() {
    let (stack, broker) = Stack::with_broker().await;
    stack.postgres.execute("ALTER TABLE audit RENAME COLUMN detail TO renamed").await;
    let reply = broker.get("/v1/audit").token(&stack.admin).await.problem(500, "internal");
    assert!(!reply.text.contains("column"), "{reply:?}");
    assert!(broker.log().contains("column"), "the cause goes to the log");
    broker.get("/readyz").await.expect(200);
}

#[tokio::test]
async fn a_deletion_that_cannot_be_recorded_shows_as_a_failing_job() {
    let (stack, broker) = Stack::with_broker().await;
    let issued = stack.issue(&broker, "a").await;
    stack.postgres.execute("ALTER TABLE audit ADD CONSTRAINT refuse CHECK (action <> 'token.deleted')").await;
    broker.release("a", issued.lease_key()).await.expect(202);
    eventually("the job's failure is counted", async || {
        broker.metric("sibroker_loop_failures_total", &[("loop", "settle")]).await >= 3.0
    })
    .await;
    let status = stack.status(&broker).await;
    let settle = status["loops"].as_array().unwrap().iter().find(|job| job["name"] == "settle").unwrap();
    assert!(settle["error"].as_str().unwrap().contains("refuse"), "{settle}");
}

#[tokio::test]
async fn no_secret_rests_in_the_database_logs_errors_or_metrics() {
    let stack = Stack::start().await;
    let (issuer, key) = (Issuer::trusted_by(&stack.consul).await, new_key());
    let (proxy, setup) = stack.proxied();
    let broker =
        setup.file("keys", key.as_str()).set("log_level", "trace").set("auth_methods", AUTH_METHOD).start().await;
    let (jwt, expired) = (issuer.service_jwt("web"), issuer.expired_jwt("web"));
    stack.grant_web(&broker).await;
    let body = json!({"node": "web-01", "tasks": [task("a", "web"), login_task("b", &jwt)]});
    let issued = broker.allocate("a", &stack.node, &body).await.expect(201);
    broker.allocate("b", &stack.operator, &allocation_of("web")).lease_key(OWN_LEASE_KEY).await.expect(201);
    broker.release("a", issued.lease_key()).await.expect(202);
    stack.wait_until_revoked(&broker, issued.accessor()).await;

    // Something before Consul that quotes whole requests in its errors.
    let quoting = Fault::edit_answer(|request, answer| {
        *answer = proxy::Answer::new(500, format!("{:?} {}", request.header("x-consul-token"), request.body));
    });
    let _quoting = proxy.on(When::create(), quoting);
    let mut seen = vec![broker.log_in("c", &[login_task("b", &expired)]).await.expect(401).text];
    for request in [
        broker.allocate("d", &stack.operator, &allocation_of("web")),
        broker.check(UNKNOWN_TOKEN, "web"),
        broker.log_in("e", &[json!({"name": "b", "login": jwt})]),
        broker.get("/metrics"),
        broker.get("/v1/audit").token(&stack.admin),
        broker.get("/v1/status").token(&stack.admin),
    ] {
        seen.push(request.await.text);
    }
    seen.extend([stack.postgres.dump(), broker.log()]);

    let creates: Vec<Value> = proxy.requests(When::create()).iter().map(proxy::Request::json).collect();
    let mut secrets = [column(issued.tokens(), "secret_id"), column(&creates, "SecretID")].concat();
    secrets.extend([issued.lease_key(), OWN_LEASE_KEY, UNKNOWN_TOKEN, stack.postgres.password(), &key, &jwt, &expired]);
    secrets.extend([&stack.broker_token, &stack.admin, &stack.operator, &stack.node].map(String::as_str));
    for secret in secrets {
        // A dump shows `bytea` as hex.
        for spelling in [secret.to_owned(), hex::encode(secret), secret.replace('-', "")] {
            let leak = seen.iter().flat_map(|text| text.lines()).find(|line| line.contains(&spelling));
            assert_eq!(leak, None, "{secret}");
        }
    }
}

#[tokio::test]
async fn metrics_pass_promtool_and_count_what_happened() {
    let (stack, broker) = Stack::with_broker().await;
    stack.issue(&broker, "a-particular-id").await;
    stack.issue_use_and_release(&broker, "b").await;
    broker.check(&stack.node, "web").await.expect(200);
    broker.get("/a-particular-path").await.expect(404);
    broker.request(reqwest::Method::from_bytes(b"a-particular-method").unwrap(), "/healthz").await.expect(405);

    let put = [("route", "/v1/allocations/{id}"), ("method", "PUT"), ("status", "201")];
    for (name, labels, expected) in [
        ("http_requests_total", &put[..], 2.0),
        ("http_request_duration_seconds_count", &[("route", "/v1/policy/check")], 1.0),
        ("policy_checks_total", &[("result", "denied")], 1.0),
        ("consul_requests_total", &[("cluster", "default"), ("call", "token_create"), ("outcome", "ok")], 2.0),
        ("consul_request_duration_seconds_count", &[("call", "token_delete")], 1.0),
        ("limiter_wait_seconds_count", &[("lane", "issue")], 2.0),
        ("tokens_issued_total", &[], 2.0),
        ("tokens", &[("state", "active")], 1.0),
        ("tokens", &[("state", "revoked")], 1.0),
        ("revocations_total", &[("handed_out", "true")], 1.0),
        ("consul_up", &[], 1.0),
        ("database_up", &[], 1.0),
        ("build_info", &[("version", env!("CARGO_PKG_VERSION"))], 1.0),
    ] {
        let is_right = async || broker.metric(&format!("sibroker_{name}"), labels).await == expected;
        eventually(&format!("{name} {labels:?} is {expected}"), is_right).await;
    }

    let page = broker.get("/metrics").await.text;
    assert!(!page.contains("a-particular"), "a caller's text must not make new series");
    let file = std::fs::File::open(broker.scratch.write("metrics", page).unwrap()).unwrap();
    sandbox::output_of(Command::new("promtool").args(["check", "metrics"]).stdin(file)).unwrap();
}

#[tokio::test]
async fn metrics_can_move_to_a_port_of_their_own() {
    let (stack, port) = (Stack::start().await, Port::reserve().unwrap());
    let broker = stack.setup().set("metrics_listen", port.address().to_string()).start().await;
    let side = Http::new(format!("http://{}", port.address()));

    assert!(side.get("/metrics").await.expect(200).text.contains("sibroker_build_info"));
    side.get("/healthz").await.expect(200);
    side.get("/readyz").await.expect(200);
    side.get("/v1/status").token(&stack.admin).await.expect(404);
    broker.get("/metrics").await.problem(404, "not_found");
}
