//! Migrating the database, and what `doctor` asks of one that may not have been migrated.

use std::sync::LazyLock;

use sqlx::{Connection, migrate::Migrator, query_file, query_file_as};
use time::OffsetDateTime;

use super::{Database, Result, database::only};

const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"sibroker");

#[derive(Debug)]
pub struct ServerFacts {
    /// As Postgres numbers it: 150018 is 15.18.
    pub version: i32,
    pub now: OffsetDateTime,
    /// Whether a commit survives a crash.
    pub durable: bool,
    pub read_only: bool,
    pub has_schema: bool,
    pub can_create: bool,
}

impl Database {
    pub async fn server_facts(&self) -> Result<ServerFacts> {
        only(self.run(query_file_as!(ServerFacts, "src/server/store/sql/server_facts.sql")).await?)
    }

    /// How many of this version's migrations the database lacks.
    pub async fn migrations_pending(&self) -> Result<usize> {
        let applied = self.run(query_file!("src/server/store/sql/schema_list_migrations.sql")).await?;
        Ok(migrator().iter().filter(|migration| applied.iter().all(|row| row.version != migration.version)).count())
    }

    /// Replicas that start together migrate one after the other.
    pub async fn migrate(&self) -> Result<()> {
        let mut connection = self.connect_without_limits().await?;
        let mut transaction = connection.begin().await?;
        query_file!("src/server/store/sql/schema_lock.sql", MIGRATION_LOCK).fetch_one(&mut *transaction).await?;
        migrator().run(&mut *transaction).await.map_err(sqlx::Error::from)?;
        transaction.commit().await?;
        Ok(connection.close().await?)
    }
}

/// The last migration that this version knows.
pub(super) static SCHEMA_VERSION: LazyLock<i64> =
    LazyLock::new(|| migrator().iter().map(|migration| migration.version).max().unwrap_or(0));

fn migrator() -> Migrator {
    let mut migrator = sqlx::migrate!();
    // An older replica must be able to restart in the middle of an upgrade, so it ignores migrations that it does
    // not know. They only ever add.
    migrator.set_locking(false).set_ignore_missing(true);
    migrator
}
