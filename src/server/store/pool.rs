//! The pool of connections. sqlx's own pings each connection that comes back, which doubles our round trips, and hands
//! them out in turn, so that each of Postgres's processes is cold.

use std::time::Duration;

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, postgres::PgConnectOptions};
use tokio::time::timeout;

use super::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that has been idle this long must answer a ping within as long again.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// A firewall may have forgotten it by then, and each ping into the void would cost a second.
const MAX_IDLE: Duration = Duration::from_secs(60);
/// So that a changed address is followed in the end.
const MAX_AGE: Duration = Duration::from_secs(30 * 60);

#[derive(Clone)]
pub struct Pool(managed::Pool<Connector>);

impl Pool {
    /// Connects on first use. `setup` is run on each new connection.
    pub fn new(options: PgConnectOptions, size: u32, setup: Option<String>) -> anyhow::Result<Self> {
        let builder = managed::Pool::builder(Connector { options, setup });
        Ok(Self(builder.max_size(size as usize).queue_mode(QueueMode::Lifo).build()?))
    }

    pub async fn lend(&self) -> Result<Loan> {
        match timeout(CONNECT_TIMEOUT, self.0.get()).await {
            Ok(Ok(connection)) => Ok(Loan(Some(connection))),
            Ok(Err(PoolError::Backend(error))) => Err(error.into()),
            Ok(Err(_)) | Err(_) => Err(Error::Timeout),
        }
    }

    /// A connection of the caller's own, without the setup.
    pub async fn connect_aside(&self) -> Result<PgConnection> {
        Ok(timeout(CONNECT_TIMEOUT, self.0.manager().options.connect()).await.map_err(|_| Error::Timeout)??)
    }
}

/// Unless it is given back, it closes its connection: that rolls back, and no half-read answer reaches the next user.
pub struct Loan(Option<managed::Object<Connector>>);

impl Loan {
    pub fn connection(&mut self) -> Result<&mut PgConnection> {
        Ok(self.0.as_deref_mut().ok_or(sqlx::Error::PoolClosed)?)
    }

    pub fn give_back(mut self) {
        self.0 = None;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        drop(self.0.take().map(managed::Object::take));
    }
}

struct Connector {
    options: PgConnectOptions,
    setup: Option<String>,
}

impl managed::Manager for Connector {
    type Type = PgConnection;
    type Error = sqlx::Error;

    async fn create(&self) -> sqlx::Result<PgConnection> {
        // Boxed, or every request's future would have room for a TLS handshake.
        let mut connection = Box::pin(self.options.connect()).await?;
        if let Some(setup) = self.setup.clone() {
            sqlx::raw_sql(AssertSqlSafe(setup)).execute(&mut connection).await?;
        }
        Ok(connection)
    }

    async fn recycle(&self, connection: &mut PgConnection, metrics: &Metrics) -> RecycleResult<sqlx::Error> {
        if metrics.age() > MAX_AGE || metrics.last_used() > MAX_IDLE {
            return Err(RecycleError::message("too old"));
        }
        if metrics.last_used() > TRUSTED_FOR {
            timeout(TRUSTED_FOR, connection.ping()).await.map_err(|_| RecycleError::message("no answer"))??;
        }
        Ok(())
    }
}
