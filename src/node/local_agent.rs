//! Asking the Consul agent on this machine about a token.
//!
//! The agent may learn of a new token late. If the task used the token before then, the agent would cache the miss and
//! go on refusing it. So we wait for the agent first, with a read whose misses are not cached.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep};

use super::failure::Failure;
use crate::{
    blocking::TlsRefresher,
    consul::{self, Endpoint},
    model::{Secret, backoff},
};

/// How long the agent has to learn of a token, and to answer one request.
const PATIENCE: Duration = Duration::from_secs(10);
const ONE_ANSWER: Duration = Duration::from_secs(3);

pub struct LocalAgent {
    client: Arc<consul::Client>,
    tls: TlsRefresher,
    address: String,
}

impl LocalAgent {
    /// It reads the TLS files, so it blocks.
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let client = consul::Client::new(endpoint, None)?;
        let refreshed = client.clone();
        let tls = TlsRefresher::new(!endpoint.tls.paths().is_empty(), move || refreshed.refresh());
        Ok(Self { client, tls, address: endpoint.address().to_owned() })
    }

    /// Asks once.
    pub async fn knows(&self, token: &Secret) -> Result<(), consul::Error> {
        self.ask(token, ONE_ANSWER).await
    }

    /// It asks the leader, because a Consul server that is restarting denies live tokens in a stale read.
    pub async fn is_sure_it_is_gone(&self, token: &Secret) -> bool {
        matches!(self.client.with_token(token).within(ONE_ANSWER).token_self().await, Err(consul::Error::NotFound))
    }

    pub async fn has_acls_disabled(&self) -> bool {
        let answer = self.client.without_token().within(ONE_ANSWER).token_self_stale().await;
        matches!(answer, Err(consul::Error::AclDisabled))
    }

    /// Asks until the agent knows the token. Only its last answer counts as a refusal, never its silence.
    pub async fn wait_until_it_knows(&self, token: &Secret) -> Result<(), Failure> {
        let (deadline, mut failures) = (Instant::now() + PATIENCE, 0);
        let left = || deadline.saturating_duration_since(Instant::now());
        let (address, seconds) = (&self.address, PATIENCE.as_secs());
        loop {
            let error = match self.ask(token, left().min(ONE_ANSWER)).await {
                Ok(()) => return Ok(()),
                Err(consul::Error::AclDisabled) => return Err(Failure::AclDisabled),
                Err(error) => error,
            };
            let wait = backoff(failures, Duration::from_millis(50), Duration::from_millis(500));
            if left() > wait + Duration::from_millis(500) {
                sleep(wait).await;
                failures += 1;
            } else if error.is_refusal() {
                return Err(Failure::Refused(anyhow!(
                    "the Consul agent at {address} has refused the token for {seconds} s ({error}); check that \
                     CONSUL_HTTP_ADDR is in the cluster and datacenter that the token was issued in"
                )));
            } else {
                return Err(Failure::TryLater(anyhow!(
                    "the Consul agent at {address} (CONSUL_HTTP_ADDR) has not confirmed the token in {seconds} s: {error}"
                )));
            }
        }
    }

    async fn ask(&self, token: &Secret, limit: Duration) -> Result<(), consul::Error> {
        self.tls.refresh().await;
        self.client.with_token(token).within(limit).token_self_stale().await.map(drop)
    }
}
