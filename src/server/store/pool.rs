//! The pool of connections to Postgres.
//!
//! sqlx's own pool pings each connection that comes back, which doubles our round trips. It also hands the connections
//! out in rotation, so that each of Postgres's processes is cold. This one does neither.

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use sqlx::{ConnectOptions, Connection, PgConnection, postgres::PgConnectOptions};
use tokio::time::timeout;

use super::{Error, Result};
use crate::server::timing::{CONNECT_TIMEOUT, CONNECTION_MAX_AGE, CONNECTION_MAX_IDLE, CONNECTION_TRUSTED_FOR};

#[derive(Clone)]
pub struct Pool(managed::Pool<Connector>);

impl Pool {
    /// Connects on first use. `setup` is run on each new connection.
    pub fn new(options: PgConnectOptions, size: u32, setup: Option<&'static str>) -> anyhow::Result<Self> {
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

/// A connection from the pool. If it is dropped and not given back, the connection is closed. That rolls back whatever
/// it was doing, and no half-read answer reaches the next user.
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
    setup: Option<&'static str>,
}

impl managed::Manager for Connector {
    type Type = PgConnection;
    type Error = sqlx::Error;

    async fn create(&self) -> sqlx::Result<PgConnection> {
        // Boxed, or every request's future would have room for a TLS handshake.
        let mut connection = Box::pin(self.options.connect()).await?;
        if let Some(setup) = self.setup {
            sqlx::raw_sql(setup).execute(&mut connection).await?;
        }
        Ok(connection)
    }

    async fn recycle(&self, connection: &mut PgConnection, metrics: &Metrics) -> RecycleResult<sqlx::Error> {
        if metrics.age() > CONNECTION_MAX_AGE || metrics.last_used() > CONNECTION_MAX_IDLE {
            return Err(RecycleError::message("too old"));
        }
        if metrics.last_used() > CONNECTION_TRUSTED_FOR {
            timeout(CONNECTION_TRUSTED_FOR, connection.ping())
                .await
                .map_err(|_| RecycleError::message("no answer"))??;
        }
        Ok(())
    }
}
