//! Running statements and transactions, with a bound on every wait.
//!
//! It all works through a *pooler* in transaction mode too, such as PgBouncer. There, nothing outlives a transaction:
//! no setting, and no prepared statement.

use std::sync::LazyLock;

use anyhow::Context;
use sqlx::{
    ConnectOptions, PgConnection, Postgres,
    postgres::{PgArguments, PgConnectOptions, PgRow},
    query::{Map, Query},
};

use super::{
    Error, Result,
    pool::{Loan, Pool},
};
use crate::{model::Secret, server::timing};

/// The most rows that one statement of a job or of a bulk operation changes.
pub const BATCH_SIZE: usize = 1000;

static SET_UP_SESSION: LazyLock<String> = LazyLock::new(|| settings("SET"));
static BEGIN_BEHIND_POOLER: LazyLock<String> = LazyLock::new(|| format!("BEGIN; {}", settings("SET LOCAL")));

fn settings(verb: &str) -> String {
    let settings: [(&str, &dyn std::fmt::Display); 7] = [
        ("statement_timeout", &timing::STATEMENT_TIMEOUT.as_millis()),
        ("lock_timeout", &timing::LOCK_TIMEOUT.as_millis()),
        ("idle_in_transaction_session_timeout", &timing::IDLE_TRANSACTION_TIMEOUT.as_millis()),
        // Planning costs more than running our statements, so each is planned once. A plan that was made for an
        // empty table must then still suit a full one, so the planner must use indexes.
        ("plan_cache_mode", &"force_generic_plan"),
        ("enable_seqscan", &"off"),
        ("enable_bitmapscan", &"off"),
        ("jit", &"off"),
    ];
    settings.map(|(name, value)| format!("{verb} {name} = {value};")).concat()
}

/// What sqlx's `query_file!` macros make: a checked statement with its arguments.
pub(super) trait Statement: Send {
    /// Its rows; or for one that returns none, how many it changed.
    type Output: Send;

    fn run(self, connection: &mut PgConnection) -> impl Future<Output = sqlx::Result<Self::Output>> + Send;
}

impl Statement for Query<'_, Postgres, PgArguments> {
    type Output = usize;

    async fn run(self, connection: &mut PgConnection) -> sqlx::Result<usize> {
        Ok(self.execute(connection).await?.rows_affected() as usize)
    }
}

impl<F: FnMut(PgRow) -> sqlx::Result<T> + Send, T: Send + Unpin> Statement for Map<'_, Postgres, F, PgArguments> {
    type Output = Vec<T>;

    async fn run(self, connection: &mut PgConnection) -> sqlx::Result<Vec<T>> {
        self.fetch_all(connection).await
    }
}

/// The row of a statement that always returns one.
pub(super) fn only<T>(mut rows: Vec<T>) -> Result<T> {
    Ok(rows.pop().ok_or(sqlx::Error::RowNotFound)?)
}

#[derive(Clone)]
pub struct Database {
    pool: Pool,
    behind_pooler: bool,
}

impl Database {
    /// Connects on first use.
    pub fn new(url: &Secret, connections: u32, behind_pooler: bool) -> anyhow::Result<Self> {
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
        let pool = if behind_pooler {
            Pool::new(options.statement_cache_capacity(0), connections, None)
        } else {
            Pool::new(options, connections, Some(&SET_UP_SESSION))
        }?;
        Ok(Self { pool, behind_pooler })
    }

    /// One statement, committed.
    pub(super) async fn run<S: Statement>(&self, statement: S) -> Result<S::Output> {
        if self.behind_pooler {
            let mut transaction = self.begin().await?;
            let output = transaction.run(statement).await?;
            return transaction.commit().await.map(|()| output);
        }
        let mut loan = self.pool.lend().await?;
        let output = in_time(statement.run(loan.connection()?)).await?;
        loan.give_back();
        Ok(output)
    }

    /// One statement, planned for its very arguments. The best index for a list depends on which filters are given.
    pub(super) async fn search<S: Statement>(&self, statement: S) -> Result<S::Output> {
        let mut transaction = self.begin().await?;
        transaction.command("SET LOCAL plan_cache_mode = force_custom_plan").await?;
        let output = transaction.run(statement).await?;
        transaction.commit().await.map(|()| output)
    }

    pub(super) async fn begin(&self) -> Result<Transaction> {
        let mut transaction = Transaction(self.pool.lend().await?);
        transaction.command(if self.behind_pooler { &BEGIN_BEHIND_POOLER } else { "BEGIN" }).await?;
        Ok(transaction)
    }

    /// A connection outside the pool, with none of its time limits.
    pub(super) async fn connect_without_limits(&self) -> Result<PgConnection> {
        self.pool.connect_aside().await
    }
}

/// If it is dropped unfinished, it rolls back.
pub(super) struct Transaction(Loan);

impl Transaction {
    pub async fn run<S: Statement>(&mut self, statement: S) -> Result<S::Output> {
        in_time(statement.run(self.0.connection()?)).await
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

async fn in_time<T>(answer: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(timing::ANSWER_TIMEOUT, answer).await.map_err(|_| Error::Timeout)??)
}
