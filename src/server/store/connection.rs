//! Statements and transactions, with a bound on every wait, that also work through a pooler in transaction mode.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, FromRow, Postgres,
    migrate::Migrator,
    postgres::{PgArguments, PgConnectOptions, PgRow},
};

use super::{
    Result,
    pool::{Loan, Pool},
};
use crate::model::Secret;

pub(super) type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// A little past `statement_timeout`, for a server that cannot even say that it gave up.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(9);
const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"sibroker");

const SESSION_SETTINGS: [&str; 7] = [
    "statement_timeout = '8s'",
    // One locked row must not hold up the others in its batch for long.
    "lock_timeout = '500ms'",
    // A frozen replica must not keep its row locks.
    "idle_in_transaction_session_timeout = '10s'",
    // Planning costs more than running our statements, and a plan made for an empty table must still suit a full one.
    "plan_cache_mode = force_generic_plan",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "jit = off",
];

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Sql(Arc<sqlx::Error>),
    #[error("no answer in time")]
    Timeout,
    #[error("too many requests are waiting")]
    Busy,
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Sql(Arc::new(error))
    }
}

impl Error {
    /// Whether a server that is still starting would give it. A bad password or certificate is not worth a wait.
    pub fn may_pass(&self) -> bool {
        let Self::Sql(error) = self else { return true };
        match &**error {
            sqlx::Error::Io(error) => error.kind() != std::io::ErrorKind::InvalidData,
            sqlx::Error::Database(error) => {
                error.code().is_some_and(|code| code.starts_with("57P") || code.starts_with("53"))
            }
            _ => false,
        }
    }

    /// Whether one row can be the cause: bad data, a constraint, a deadlock, a lock held too long, a trigger.
    pub(super) fn may_be_one_rows_fault(&self) -> bool {
        let Self::Sql(error) = self else { return false };
        let code = error.as_database_error().and_then(|error| error.code());
        code.is_some_and(|code| {
            ["22", "23", "40", "54", "55", "57014", "P0"].iter().any(|class| code.starts_with(class))
        }) || matches!(**error, sqlx::Error::ColumnDecode { .. } | sqlx::Error::Encode(_))
    }
}

/// What a server says of itself, for `doctor`.
#[derive(Debug, FromRow)]
pub struct ServerFacts {
    pub version: i32,
    pub now: time::OffsetDateTime,
    pub durable: bool,
    pub read_only: bool,
    pub has_schema: bool,
    pub can_create: bool,
}

#[derive(Clone)]
pub struct Database {
    pool: Pool,
    /// Behind a pooler nothing outlives a transaction: no setting, and no prepared statement.
    pooled: bool,
}

impl Database {
    /// Connects on first use.
    pub fn new(url: &Secret, connections: u32, pooled: bool) -> anyhow::Result<Self> {
        let is_postgres = ["postgres://", "postgresql://"].iter().any(|scheme| url.expose().starts_with(scheme));
        // The parser's own message could quote the password.
        let options = url.expose().parse::<PgConnectOptions>().ok().filter(|_| is_postgres);
        let mut options = options
            .context("database_url must look like postgres://user:password@host:5432/database?sslmode=verify-full")?
            .extra_float_digits(None) // PgBouncer refuses this startup parameter
            .disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name("sibroker");
        }
        let pool = if pooled {
            Pool::new(options.statement_cache_capacity(0), connections, None)
        } else {
            Pool::new(options, connections, Some(settings("SET")))
        }?;
        Ok(Self { pool, pooled })
    }

    pub async fn server_facts(&self) -> Result<ServerFacts> {
        self.one(sqlx::query(
            "SELECT current_setting('server_version_num')::int AS version, now(),
                    current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off' AS durable,
                    current_setting('transaction_read_only') = 'on' AS read_only,
                    to_regclass('_sqlx_migrations') IS NOT NULL AS has_schema,
                    has_schema_privilege(current_schema(), 'CREATE') IS TRUE AS can_create",
        ))
        .await
    }

    /// How many of this version's migrations the database lacks.
    pub async fn migrations_pending(&self) -> Result<usize> {
        let applied: Vec<(i64,)> = self.all(sqlx::query("SELECT version FROM _sqlx_migrations WHERE success")).await?;
        Ok(migrator().iter().filter(|migration| !applied.contains(&(migration.version,))).count())
    }

    /// Replicas that start together take turns. The lock is the transaction's, since a pooler would strand a session's.
    pub async fn migrate(&self) -> Result<()> {
        let mut connection = self.pool.connect_aside().await?;
        let mut transaction = connection.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(MIGRATION_LOCK).execute(&mut *transaction).await?;
        migrator().run(&mut *transaction).await.map_err(sqlx::Error::from)?;
        transaction.commit().await?;
        Ok(connection.close().await?)
    }

    pub(super) async fn begin(&self) -> Result<Transaction> {
        let mut transaction = Transaction(self.pool.lend().await?);
        let begin = if self.pooled { format!("BEGIN; {}", settings("SET LOCAL")) } else { "BEGIN".to_owned() };
        in_time(sqlx::raw_sql(AssertSqlSafe(begin)).execute(transaction.0.connection()?)).await?;
        Ok(transaction)
    }

    /// One statement, committed.
    pub(super) async fn rows(&self, query: Query<'_>) -> Result<Vec<PgRow>> {
        if self.pooled {
            let mut transaction = self.begin().await?;
            let rows = transaction.rows(query).await?;
            return transaction.commit().await.map(|()| rows);
        }
        let mut implicit = Transaction(self.pool.lend().await?);
        let rows = implicit.rows(query).await?;
        implicit.0.give_back();
        Ok(rows)
    }

    pub(super) async fn all<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> Result<Vec<T>> {
        decode(&self.rows(query).await?)
    }

    pub(super) async fn one<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> Result<T> {
        Ok(self.all(query).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    /// One statement, planned for its very arguments: a list's best index depends on what its filters select.
    pub(super) async fn search(&self, query: Query<'_>) -> Result<Vec<PgRow>> {
        let mut transaction = self.begin().await?;
        transaction.command("SET LOCAL plan_cache_mode = force_custom_plan").await?;
        let rows = transaction.rows(query.persistent(false)).await?;
        transaction.commit().await.map(|()| rows)
    }
}

/// Dropped unfinished, it rolls back.
pub(super) struct Transaction(Loan);

impl Transaction {
    pub async fn rows(&mut self, query: Query<'_>) -> Result<Vec<PgRow>> {
        in_time(query.fetch_all(self.0.connection()?)).await
    }

    pub async fn all<T: for<'r> FromRow<'r, PgRow>>(&mut self, query: Query<'_>) -> Result<Vec<T>> {
        decode(&self.rows(query).await?)
    }

    pub async fn commit(self) -> Result<()> {
        self.finish("COMMIT").await
    }

    pub async fn rollback(self) -> Result<()> {
        self.finish("ROLLBACK").await
    }

    async fn finish(mut self, command: &'static str) -> Result<()> {
        self.command(command).await?;
        self.0.give_back();
        Ok(())
    }

    async fn command(&mut self, command: &'static str) -> Result<()> {
        in_time(sqlx::raw_sql(command).execute(self.0.connection()?)).await.map(drop)
    }
}

pub(super) fn decode<T: for<'r> FromRow<'r, PgRow>>(rows: &[PgRow]) -> Result<Vec<T>> {
    Ok(rows.iter().map(T::from_row).collect::<sqlx::Result<_>>()?)
}

fn migrator() -> Migrator {
    let mut migrator = sqlx::migrate!();
    // Migrations only add, so that an older replica can still restart in the middle of an upgrade.
    migrator.set_locking(false).set_ignore_missing(true);
    migrator
}

fn settings(verb: &str) -> String {
    SESSION_SETTINGS.map(|setting| format!("{verb} {setting};")).concat()
}

async fn in_time<T>(answer: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(ANSWER_TIMEOUT, answer).await.map_err(|_| Error::Timeout)??)
}
