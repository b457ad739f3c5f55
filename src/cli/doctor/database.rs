//! The checks of Postgres, and of whether the settings cover what is on record.

use super::report::Report;
use crate::{
    model::Keyring,
    server::{Inspection, settings::Settings},
};

const SUBJECT: &str = "postgres";
const OLDEST_VERSION: i32 = 13;
const CONNECTION_FIX: &str =
    "check database_url, that the server is up, and its pg_hba.conf; behind PgBouncer, set database_pooler";

pub async fn check(report: &mut Report, settings: &Settings, keys: Option<&Keyring>) -> Option<()> {
    let database = report.require(SUBJECT, Inspection::new(settings), "set database_url")?;
    let facts = report.require(
        SUBJECT,
        database.server_facts().await.map_err(|cause| format!("not reachable: {cause}")),
        CONNECTION_FIX,
    )?;
    let version = facts.version / 10_000;
    if version < OLDEST_VERSION {
        report.fail(SUBJECT, format_args!("version {version} is too old"), "use Postgres 13 or later");
    } else if facts.read_only {
        report.fail(SUBJECT, "it is read-only", "point database_url at the primary");
    } else {
        report.ok(SUBJECT, format_args!("reachable, version {version}"));
    }
    if !facts.durable {
        report.warn(
            SUBJECT,
            "a crash can lose commits, and with them the record of tokens",
            "turn fsync and synchronous_commit on",
        );
    }
    report.clock(SUBJECT, facts.now);

    if !facts.has_schema || report.require(SUBJECT, database.migrations_pending().await, CONNECTION_FIX)? > 0 {
        if facts.can_create {
            report.warn(SUBJECT, "not migrated to this version yet", "start the server, which migrates by itself");
        } else {
            report.fail(
                SUBJECT,
                "not migrated, and this role cannot create tables",
                "make the role the owner of the database",
            );
        }
        return None;
    }
    report.ok(SUBJECT, "migrated");

    let summary = report.require(SUBJECT, database.summary().await, CONNECTION_FIX)?;
    for (name, _) in
        summary.clusters.iter().filter(|(name, cluster)| !settings.clusters.contains_key(*name) && !cluster.is_empty())
    {
        report.warn(
            "clusters",
            format_args!("cluster {name} has tokens on record and is not configured"),
            "configure it again, or they cannot be revoked",
        );
    }
    let keys = keys?;
    let uncovered: Vec<_> = summary.live_tokens_by_key.iter().filter(|(id, _)| keys.get(**id).is_none()).collect();
    if uncovered.is_empty() {
        report.ok("keys", format_args!("they cover every live token; new ones use {}", keys.current().id()));
    }
    for (id, tokens) in uncovered {
        let fix = "add that key to the end of the key file; until then those secrets are read back from Consul";
        report.warn("keys", format_args!("key {id} is not in the key file, and has live tokens: {tokens}"), fix);
    }
    Some(())
}
