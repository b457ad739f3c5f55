//! The statements that the server really runs use their indexes. Postgres's `auto_explain` gives each one's plan, as
//! it ran, so this also sees a plan that was made while the tables were empty and kept while they grew.

mod support;

use support::*;

const ROWS: usize = 20_000;
/// The audit purge looks at one batch.
const MOST_ROWS_READ: f64 = 1100.0;
const LARGE_TABLES: [&str; 3] = ["allocations", "tokens", "audit"];

#[tokio::test]
async fn no_statement_reads_more_rows_as_the_record_grows() {
    let settings = [
        ("autovacuum", "off"),
        ("shared_preload_libraries", "auto_explain"),
        ("auto_explain.log_min_duration", "0"),
        ("auto_explain.log_analyze", "on"),
        ("auto_explain.log_timing", "off"),
        ("auto_explain.log_format", "json"),
    ];
    let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let (postgres, consul) = tokio::join!(postgres_with(PostgresOptions { settings, ..Default::default() }), consul());
    let stack = Stack::on(postgres, consul).await;
    // Few connections, so that each of them prepares the statements before the tables fill.
    let broker = stack.setup().set("database_connections", "2").set("reconcile_interval", "1d").start().await;
    stack.grant_web(&broker).await;
    eventually("the first reconcile pass is over", async || {
        stack.status(&broker).await["clusters"][0]["reconciled_at"].is_string()
    })
    .await;
    stack.postgres.execute("ANALYZE").await;
    for round in 0..3 {
        live_one_life(&stack, &broker, &format!("empty.{round}")).await;
    }

    stack.postgres.seed(ROWS).await;
    let log_start = stack.postgres.process.log().len();
    live_one_life(&stack, &broker, "stale-statistics").await;
    stack.postgres.execute("ANALYZE").await;
    live_one_life(&stack, &broker, "fresh-statistics").await;
    for page in SEEDED_PAGES {
        broker.get(page).token(&stack.admin).await.expect(200);
    }

    let plans = plans_in(&stack.postgres.process.log()[log_start..]);
    for statement in [
        "INSERT INTO allocations",
        "activated AS",
        "SET expires_at",
        "SET claim = $3",
        "DELETE FROM tokens",
        "max(lease_ms)",
    ] {
        assert!(
            plans.iter().any(|plan| plan["Query Text"].as_str().unwrap().contains(statement)),
            "{statement} never ran"
        );
    }
    for plan in &plans {
        check_scans(&plan["Plan"], plan);
    }
}

/// Issue, repeat, renew, release and revoke, with a pass of every loop.
async fn live_one_life(stack: &Stack, broker: &Broker, id: &str) {
    let body = json!({"node": "web-01", "lease": "1h", "tasks": [{"name": "app", "kind": "connect-native:web"}]});
    let issued = broker.allocate(id, &stack.node, &body).await.expect(201);
    broker.allocate(id, &stack.node, &body).await.expect(200);
    broker.renew(id, issued.lease_key()).await.expect(200);
    broker.release(id, issued.lease_key()).await.expect(202);
    let before = stack.status(broker).await;
    eventually("it is revoked, and each loop has made a pass", async || {
        let now = stack.status(broker).await;
        let mut loops = now["loops"].as_array().unwrap().iter().zip(before["loops"].as_array().unwrap());
        now["backlog"]["tokens"] == 0 && loops.all(|(now, before)| now["last_pass_at"] != before["last_pass_at"])
    })
    .await;
}

fn plans_in(log: &str) -> Vec<Value> {
    let first_value = |text: &str| serde_json::Deserializer::from_str(text).into_iter().next()?.ok();
    log.split(" plan:\n").skip(1).filter_map(first_value).collect()
}

fn check_scans(node: &Value, plan: &Value) {
    let kind = node["Node Type"].as_str().unwrap();
    if kind.ends_with("Scan") && node["Relation Name"].as_str().is_some_and(|table| LARGE_TABLES.contains(&table)) {
        let number = |field: &str| node[field].as_f64().unwrap_or(0.0);
        let read = (number("Actual Rows") + number("Rows Removed by Filter")) * number("Actual Loops");
        assert!(kind.starts_with("Index") && read <= MOST_ROWS_READ, "a {kind} reads {read} rows in {plan:#}");
    }
    node["Plans"].as_array().into_iter().flatten().for_each(|child| check_scans(child, plan));
}
