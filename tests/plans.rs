//! The statements that the server really runs use their indexes, on an ordinary day and in an incident. Postgres's
//! `auto_explain` gives each one's plan, as it ran, so this also sees a plan that was made while the tables were empty
//! and kept while they grew.

mod support;

use support::*;

const ROWS: usize = 20_000;
/// A batch of 1,000 live tokens, with the revoked ones that lie between them.
const MOST_ROWS_READ: f64 = 1400.0;
const LARGE_TABLES: [&str; 5] = ["allocations", "tokens", "audit", "silences", "grants"];

#[derive(Debug, Clone, Copy)]
enum Case {
    Ordinary,
    Expiry,
    ExpiryBacklog,
    BacklogOfManyOwners,
    HoldOfNodes,
    HoldOfTenant,
    ExpiryBesideHolds,
    ClockSetBack,
    RevokeOverdue,
    Reconcile,
    Rotation,
    RevokeDryRun,
    Revoke,
    Tenants,
    Takeover,
}

impl Case {
    /// Counting a hold reads those who fell silent, and as many others as could outnumber them. It is done rarely.
    fn most_rows_read(self) -> f64 {
        if matches!(self, Self::HoldOfNodes) { 4.0 * MOST_ROWS_READ } else { MOST_ROWS_READ }
    }

    /// The name of each statement that the case must run. Without it, a case that ran nothing would pass.
    fn statements(self) -> &'static [&'static str] {
        match self {
            Self::Ordinary => &[
                "allocation_record",
                "allocation_activate",
                "lease_renew",
                "queue_claim",
                "token_purge",
                "silence_notice",
                "silence_list_due",
                "summary_leases",
                "audit_list",
                "audit_search",
                "grant_count_tokens",
            ],
            Self::Takeover => &[
                "inventory_find_issued",
                "inventory_list_holders",
                "suspension_read",
                "suspension_begin",
                "suspension_purge",
                "audit_note_secret_read",
                "audit_purge",
            ],
            Self::Expiry => {
                &["silence_notice", "silence_list_due", "silence_count", "lease_count_owners", "allocation_end"]
            }
            Self::ExpiryBacklog => &["silence_list_due", "pool_count_nodes", "queue_count_waiting", "allocation_end"],
            Self::BacklogOfManyOwners => {
                &["silence_list_due", "silence_page_owners", "allocation_lock_free", "queue_count_lapsed"]
            }
            Self::HoldOfNodes => &["silence_count", "pool_count_nodes", "silence_postpone", "summary_leases"],
            Self::HoldOfTenant => &["silence_count", "pool_count_leases", "silence_postpone"],
            Self::ExpiryBesideHolds => &["silence_list_due", "silence_count", "allocation_end"],
            Self::ClockSetBack => &["clock_repair_allocations", "clock_repair_queue", "clock_repair_others"],
            Self::RevokeOverdue => &["lease_page_overdue", "allocation_count_tokens", "allocation_end"],
            Self::Reconcile => &["token_list", "token_read", "token_set_state", "queue_add_again", "queue_add_orphans"],
            Self::Rotation => &[
                "rotation_request",
                "summary_rotation",
                "allocation_list_excess_lingering",
                "allocation_hasten",
                "catalog_schedule",
                "catalog_list_tokens",
            ],
            Self::Tenants => {
                &["allocation_count_by_owner", "grant_count", "grant_read_by_name", "allocation_revoke_tokens"]
            }
            Self::RevokeDryRun => &["allocation_list_by_token", "allocation_count_tokens", "catalog_list_sites"],
            Self::Revoke => &["allocation_list_by_token", "allocation_end", "queue_add"],
        }
    }
}

#[tokio::test]
async fn no_statement_reads_more_rows_as_the_record_grows() {
    let server = Server::start().await;
    for round in 0..3 {
        server.live_one_life(&format!("empty.{round}")).await;
    }
    server.stack.postgres.seed(ROWS).await;

    let ordinary_day = async {
        server.live_one_life("stale-statistics").await;
        server.stack.postgres.execute("ANALYZE").await;
        server.live_one_life("fresh-statistics").await;
        for page in SEEDED_PAGES {
            server.broker.get(page).token(&server.stack.admin).await.expect(200);
        }
    };
    server.check(Case::Ordinary, ordinary_day).await;
}

/// The statistics are always from before the leases became overdue, as they are when an outage begins.
#[tokio::test]
#[ignore = "heavy: CI runs it, with scripts/test -- --ignored --skip slow_"]
async fn overdue_leases_cost_no_more_in_a_large_record() {
    let server = Server::seeded().await;
    let postgres = &server.stack.postgres;
    let make_overdue = async |which: &str, by: &str| {
        let overdue = format!("UPDATE allocations SET expires_at = now() - interval '{by}' WHERE ended_at IS NULL");
        postgres.execute(&format!("{overdue} AND {which}")).await
    };
    let expired = async || postgres.number("SELECT count(*) FROM allocations WHERE end_reason = 'expired'").await;

    let held = async || postgres.number("SELECT count(*) FROM silences WHERE held").await;
    let dead_nodes = async |pattern: &str, overdue_by: &str| {
        let all = expired().await + make_overdue(&format!("node ~ '^{pattern}$'"), overdue_by).await as i64;
        eventually("their leases expire", async || expired().await == all).await;
    };
    // Leases get a grace after a server's start, and after any pause of this slow Postgres.
    let no_grace = "CREATE FUNCTION no_grace() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN NEW.awake_since = now() - interval '1 hour'; RETURN NEW; END $$;
        CREATE TRIGGER no_grace BEFORE UPDATE ON deployment FOR EACH ROW EXECUTE FUNCTION no_grace();
        UPDATE deployment SET awake_since = now()";
    postgres.execute(no_grace).await;
    postgres.execute("UPDATE allocations SET created_at = now() - interval '2 days'").await;
    server.check(Case::Expiry, dead_nodes("seed-80", "1 min")).await;
    server.check(Case::ExpiryBacklog, dead_nodes("seed-5[0-3].", "1 min")).await;

    // They fell silent at another time than the dead nodes.
    let mut overdue = 0;
    let mut fall_silent = async |which: &str, change: &str| {
        let silent = format!(
            "UPDATE allocations SET expires_at = now() - interval '1 hour' * (1 + random() / 60) {change} WHERE ended_at IS NULL"
        );
        overdue += postgres.execute(&format!("{silent} AND {which}")).await;
        eventually("they are held", async || held().await == overdue as i64).await;
        assert_eq!(server.stack.status(&server.broker).await["expiry_held"], true);
    };
    server.check(Case::HoldOfNodes, fall_silent("node BETWEEN 'seed-1' AND 'seed-3'", "")).await;
    postgres.execute("UPDATE tokens SET auth_method = 'jwt', login_accessor = id WHERE service = 'svc-7'").await;
    let one_service = "node > 'seed-4' AND node <> 'seed-81' AND tasks -> 0 ->> 'kind' = 'connect-native:svc-7'";
    server.check(Case::HoldOfTenant, fall_silent(one_service, ", owner = 'token:default:scheduler'")).await;
    // It dies alone. With more than 20 others, its pool would have to be counted.
    server.check(Case::ExpiryBesideHolds, dead_nodes("seed-81", "20 min")).await;

    let clock_is_set_back = async {
        postgres.execute("UPDATE deployment SET clock_trusted_until = now() + interval '3 hours'").await;
        eventually("the repair has run", async || postgres.process.log().contains("-- clock_repair_queue")).await;
        // Each pass of it reads the whole queue, which the next case fills.
        postgres.execute("UPDATE deployment SET clock_jumped_at = clock_jumped_at - interval '1 min'").await;
        let is_repaired =
            async || postgres.number("SELECT count(*) FROM deployment WHERE clock_needs_repair").await == 0;
        eventually("the repair is over", is_repaired).await;
    };
    server.check(Case::ClockSetBack, clock_is_set_back).await;

    let let_through = async {
        for dry_run in [true, false] {
            assert_eq!(server.revoke(json!({"overdue": true, "dry_run": dry_run})).await, overdue);
        }
    };
    server.check(Case::RevokeOverdue, let_through).await;
}

#[tokio::test]
#[ignore = "heavy: CI runs it, with scripts/test -- --ignored --skip slow_"]
async fn a_backlog_is_ended_without_reading_every_owner_in_it() {
    let server = Server::seeded().await;
    let postgres = &server.stack.postgres;
    // Nobody deletes another datacenter's tokens, so the deletions fall behind however slowly the leases are ended.
    postgres.execute("UPDATE tokens SET datacenter = 'elsewhere' WHERE allocation_id < '8'").await;
    let past_the_hold_limit = "UPDATE allocations SET owner = 'node:' || id, lease_ms = 5000, \
                               expires_at = now() - interval '2 days' - random() * interval '1 min' WHERE id < '8'";
    let backlog = async {
        postgres.execute(past_the_hold_limit).await;
        let lapsed = async || postgres.number("SELECT count(*) FROM allocations WHERE lapsed").await;
        eventually("several batches have expired", async || lapsed().await > 4000).await;
    };
    server.check(Case::BacklogOfManyOwners, backlog).await;
}

#[tokio::test]
#[ignore = "heavy: CI runs it, with scripts/test -- --ignored --skip slow_"]
async fn reconciling_reads_a_large_record_a_batch_at_a_time() {
    let server = Server::seeded().await;
    let Server { stack, broker } = &server;
    // No seeded token is in Consul. A pass asks Consul about each, unless it is newer than the pass.
    stack.postgres.execute("UPDATE tokens SET created_at = now() + interval '1 day' WHERE node <> 'seed-80'").await;
    let deployment = stack.status(broker).await["deployment"].as_str().unwrap().to_owned();
    let put_in_consul = async |accessor: &str| {
        let description = format!("_sibroker [{deployment}] [lost] [app] []");
        stack.consul.token_from(json!({"AccessorID": accessor, "Description": description})).await;
    };
    let seeded = async |node| {
        stack.postgres.texts(&format!("SELECT id::text FROM tokens WHERE node = '{node}'")).await.remove(0)
    };
    let reconcile = async || broker.post("/v1/reconcile").token(&stack.admin).json(json!({"delete_orphans": 1})).await;

    let every_finding = async {
        assert_eq!(reconcile().await.expect(200)["missing"], 20);
        let (missing, revoked) = (seeded("seed-80").await, seeded("seed-75").await);
        for accessor in [missing, revoked, uuid::Uuid::new_v4().to_string()] {
            put_in_consul(&accessor).await;
        }
        let pass = reconcile().await.expect(200);
        assert_eq!(json!([pass["recovered"], pass["resurrected"], pass["orphans_deleted"]]), json!([1, 1, 1]));
    };
    server.check(Case::Reconcile, every_finding).await;
}

#[tokio::test]
async fn rotating_and_lingering_read_only_what_they_touch() {
    let server = Server::seeded().await;
    let Server { stack, broker } = &server;
    let rotate_and_linger = async {
        let rotation = broker.post("/v1/rotations").token(&stack.admin).json(json!({"node": "seed-81", "over": "1m"}));
        assert_eq!(rotation.await.expect(200)["allocations"], 20);
        let body = json!({"node": "web-01", "tasks": [{"name": "app", "kind": "connect-native:web"}]});
        let issued = broker.allocate("a", &stack.node, &body).await.expect(201);
        broker.delete("/v1/allocations/a?after=5m").lease_key(issued.lease_key()).await.expect(202);
        assert_eq!(server.revoke(json!({"node": "web-01"})).await, 1);
        eventually("the catalog is cleared", async || stack.status(broker).await["catalog_backlog_seconds"].is_null())
            .await;
    };
    server.check(Case::Rotation, rotate_and_linger).await;
}

#[tokio::test]
#[ignore = "heavy: CI runs it, with scripts/test -- --ignored --skip slow_"]
async fn a_revocation_reads_only_what_it_matches() {
    let server = Server::seeded().await;

    for (mut filter, matching) in [
        (json!({"node": "seed-81"}), 20),
        (json!({"accessor_id": "00000000-0000-0000-0000-000000000777"}), 1),
        (json!({"service": "svc-7"}), 320),
        (json!({"grant": "svc-8"}), 320),
    ] {
        for (case, dry_run) in [(Case::RevokeDryRun, true), (Case::Revoke, false)] {
            filter["dry_run"] = dry_run.into();
            server.check(case, async { assert_eq!(server.revoke(filter.clone()).await, matching, "{filter}") }).await;
        }
    }
}

#[tokio::test]
#[ignore = "heavy: CI runs it, with scripts/test -- --ignored --skip slow_"]
async fn one_tenants_requests_read_nothing_of_the_others() {
    let server = Server::seeded().await;
    let Server { stack, broker } = &server;
    // Far more than one service may have, and most of them deleted ones of the service that is asked about.
    let grants = "INSERT INTO grants (name, service, cluster, node, global, roles, policies, deleted_at) \
                  SELECT 'many-' || n, CASE WHEN n % 3 = 0 THEN 'other' ELSE 'db' END, 'default', 'n', false, '{}', '{}', \
                  CASE WHEN n % 3 <> 0 THEN now() END FROM generate_series(1, 6000) n";
    stack.postgres.execute(&format!("ALTER TABLE grants DISABLE TRIGGER revise; {grants}")).await;
    stack.postgres.execute("ALTER TABLE grants ENABLE TRIGGER revise").await;
    let tasks = ["web", "db"].map(|name| json!({"name": name, "kind": format!("connect-native:{name}")}));

    let share_an_allocation = async {
        let grant = json!({"service": "db", "node": "web-01"});
        let web = json!({"node": "web-01", "tasks": tasks[..1]});
        broker.allocate("before", &stack.node, &web).await.expect(201);
        broker.put("/v1/grants/db").token(&stack.admin).json(grant).await.expect(201);
        // The grants have changed, so this one starts over, and counts its owner's tokens by a statement of its own.
        broker.allocate("after", &stack.node, &web).await.expect(201);
        broker.allocate("a", &stack.node, &json!({"node": "web-01", "tasks": tasks})).await.expect(201);
        assert_eq!(broker.delete("/v1/grants/web?revoke=true").token(&stack.operator).await.expect(200)["tokens"], 3);
    };
    server.check(Case::Tenants, share_an_allocation).await;
}

#[tokio::test]
async fn the_inventory_and_the_audit_trail_read_only_what_they_are_asked_about() {
    let server = Server::seeded().await;
    let Server { stack, broker } = &server;
    let old = stack.consul.token_from(json!({"ServiceIdentities": [{"ServiceName": "svc-7"}]})).await;
    let entry = json!({"Node": "seed-0", "Address": "192.0.2.1", "Service": {"Service": "svc-7"}});
    stack.consul.put("/v1/catalog/register", entry).await;
    // Half of their tokens are live, so the purge has to look each one up.
    let age_events = "UPDATE audit SET at = now() - interval '10 years' WHERE node ~ '^seed-[0-9]$'";

    let take_over = async {
        broker.get("/v1/inventory").token(&stack.admin).await.expect(200);
        broker.post(&format!("/v1/inventory/{}/suspend", old.accessor)).token(&stack.admin).await.expect(200);
        let issued = broker.allocate("a", &stack.operator, &allocation_of("web")).await.expect(201);
        let other = stack.consul.operator_token("web").await;
        broker.allocate("a", &other, &allocation_of("web")).lease_key(issued.lease_key()).await.expect(200);
        stack.postgres.execute(age_events).await;
        let old_events = "SELECT count(*) FROM audit WHERE at < now() - interval '9 years'";
        eventually("old events are purged", async || stack.postgres.number(old_events).await == 100).await;
    };
    server.check(Case::Takeover, take_over).await;
}

/// A server whose Postgres logs the plan of every statement.
struct Server {
    stack: Stack,
    broker: Broker,
}

impl Server {
    async fn start() -> Self {
        let settings = [
            ("autovacuum", "off"),
            ("shared_preload_libraries", "auto_explain"),
            ("auto_explain.log_min_duration", "0"),
            ("auto_explain.log_analyze", "on"),
            ("auto_explain.log_timing", "off"),
            ("auto_explain.log_format", "json"),
        ];
        let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let options = PostgresOptions { settings, ..Default::default() };
        let (postgres, consul) = tokio::join!(postgres_with(options), consul());
        let stack = Stack::on(postgres, consul).await;
        // Few connections, so that each of them prepares the statements before the tables fill.
        let broker = stack.setup().set("database_connections", "2").set("reconcile_interval", "1d").start().await;
        stack.grant_web(&broker).await;
        eventually("the first reconcile pass is over", async || {
            stack.status(&broker).await["clusters"][0]["reconciled_at"].is_string()
        })
        .await;
        stack.postgres.execute("ANALYZE").await;
        Self { stack, broker }
    }

    async fn seeded() -> Self {
        let server = Self::start().await;
        server.stack.postgres.seed(ROWS).await;
        server.stack.postgres.execute("ANALYZE").await;
        server
    }

    /// Checks the plan of every statement that the server runs during `work`.
    async fn check(&self, case: Case, work: impl Future<Output = ()>) {
        let log_start = self.stack.postgres.process.log().len();
        work.await;
        let plans = plans_in(&self.stack.postgres.process.log()[log_start..]);
        for statement in case.statements() {
            let ran =
                plans.iter().any(|plan| plan["Query Text"].as_str().unwrap().starts_with(&format!("-- {statement}\n")));
            assert!(ran, "{case:?}: {statement} never ran");
        }
        for plan in &plans {
            check_scans(case, &plan["Plan"], plan);
        }
    }

    /// Returns how many allocations matched.
    async fn revoke(&self, request: Value) -> u64 {
        let reply = self.broker.post("/v1/revocations").token(&self.stack.admin).json(request).await;
        reply.expect(200)["allocations"].as_u64().unwrap()
    }

    /// Issue, repeat, renew, release and revoke, with a pass of every loop.
    async fn live_one_life(&self, id: &str) {
        let Self { stack, broker } = self;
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
}

fn plans_in(log: &str) -> Vec<Value> {
    let first_value = |text: &str| serde_json::Deserializer::from_str(text).into_iter().next()?.ok();
    log.split(" plan:\n").skip(1).filter_map(first_value).collect()
}

fn check_scans(case: Case, node: &Value, plan: &Value) {
    let kind = node["Node Type"].as_str().unwrap();
    if kind.ends_with("Scan") && node["Relation Name"].as_str().is_some_and(|table| LARGE_TABLES.contains(&table)) {
        let number = |field: &str| node[field].as_f64().unwrap_or(0.0);
        let read = (number("Actual Rows") + number("Rows Removed by Filter")) * number("Actual Loops");
        assert!(
            (kind.starts_with("Index") || kind == "Tid Scan") && read <= case.most_rows_read(),
            "{case:?}: a {kind} reads {read} rows in {plan:#}"
        );
    }
    node["Plans"].as_array().into_iter().flatten().for_each(|child| check_scans(case, child, plan));
}
