//! Failover: sending one call to each broker in turn, until one gives a final answer.
//!
//! That is safe for writes too, because every write in the API can be repeated.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use http_body_util::{BodyExt, Limited};
use reqwest::{Method, RequestBuilder, header::HeaderValue};
use serde::de::DeserializeOwned;

use super::error::Error;
use crate::{
    blocking::TlsRefresher,
    files::Watched,
    model::Secret,
    tls::ClientTls,
    wire::{LEASE_KEY_HEADER, TOKEN_HEADER},
};

/// A broker answers within 15 s.
const DEFAULT_BROKER_TIMEOUT: Duration = Duration::from_secs(20);
/// A full page of the largest allocations fits.
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub struct Client {
    brokers: Vec<String>,
    /// Where the next call starts: at the broker that last gave a final answer.
    preferred: AtomicUsize,
    http: Arc<Watched<reqwest::Client>>,
    tls: TlsRefresher,
}

impl Client {
    pub(super) fn new(brokers: Vec<String>, tls: ClientTls) -> anyhow::Result<Self> {
        let uses_tls = brokers.iter().any(|url| url.starts_with("https://"));
        let has_tls_files = !tls.paths().is_empty();
        // Calls are minutes apart, and a fleet's idle connections would cost the brokers more than its handshakes.
        let http =
            Watched::new(tls.paths(), move || Ok(tls.http_client(uses_tls)?.pool_max_idle_per_host(0).build()?))?;
        let http = Arc::new(http);
        let refreshed = http.clone();
        let tls = TlsRefresher::new(has_tls_files, move || refreshed.refresh());
        Ok(Self { brokers, preferred: AtomicUsize::new(0), http, tls })
    }

    /// How long after a call begins the last broker that it asks may still be at work.
    pub fn time_to_settle(&self, time_limit: Duration) -> Duration {
        time_limit.min(DEFAULT_BROKER_TIMEOUT * self.brokers.len().saturating_sub(1) as u32) + DEFAULT_BROKER_TIMEOUT
    }

    /// Calls made with a Consul token.
    pub fn with_token<'a>(&'a self, token: &'a Secret) -> Calls<'a> {
        self.calls(Some(token), None)
    }

    /// Calls about the allocation that `lease_key` belongs to. Only a PUT without a JWT needs a `token` too.
    pub fn with_lease_key<'a>(&'a self, lease_key: &'a Secret, token: Option<&'a Secret>) -> Calls<'a> {
        self.calls(token, Some(lease_key))
    }

    fn calls<'a>(&'a self, token: Option<&'a Secret>, lease_key: Option<&'a Secret>) -> Calls<'a> {
        Calls { client: self, token, lease_key, broker_timeout: DEFAULT_BROKER_TIMEOUT, time_limit: Duration::MAX }
    }
}

/// Who calls, and for how long at most.
#[derive(Clone, Copy)]
pub struct Calls<'a> {
    client: &'a Client,
    token: Option<&'a Secret>,
    lease_key: Option<&'a Secret>,
    broker_timeout: Duration,
    time_limit: Duration,
}

impl Calls<'_> {
    /// Bounds a whole call. The brokers share the time, so one that hangs cannot keep the others from being asked.
    pub fn within(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// How long one broker may take.
    pub(super) fn with_broker_timeout(self, broker_timeout: Duration) -> Self {
        Self { broker_timeout, ..self }
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Error> {
        let Client { brokers, preferred, http, tls } = self.client;
        tls.refresh().await;
        let (started, first) = (Instant::now(), preferred.load(Ordering::Relaxed));
        let mut failure: Option<Error> = None;
        for asked in 0..brokers.len() {
            let index = (first + asked) % brokers.len();
            let broker = &brokers[index];
            let share = self.time_limit.saturating_sub(started.elapsed()) / (brokers.len() - asked) as u32;
            let request = http.get().request(method.clone(), format!("{broker}{path}"));
            match self.ask(broker, complete(request).timeout(share.min(self.broker_timeout))).await {
                Err(error) if error.is_transient() => {
                    failure = Some(match failure {
                        Some(earlier) => earlier.followed_by(error),
                        None => error,
                    });
                }
                mut answer => {
                    preferred.store(index, Ordering::Relaxed);
                    if let Err(Error::Problem { is_first, .. }) = &mut answer {
                        *is_first = asked == 0;
                    }
                    return answer;
                }
            }
        }
        Err(failure.unwrap_or_else(|| Error::unreachable("SIBROKER_ADDR", "it names no broker")))
    }

    async fn ask<T: DeserializeOwned>(&self, broker: &str, mut request: RequestBuilder) -> Result<T, Error> {
        for (name, secret) in [(TOKEN_HEADER, self.token), (LEASE_KEY_HEADER, self.lease_key)] {
            let Some(secret) = secret else { continue };
            let mut value = HeaderValue::from_str(secret.expose())
                .map_err(|_| Error::unreachable(broker, "the credential does not fit in a header"))?;
            value.set_sensitive(true);
            request = request.header(name, value);
        }
        let response = request.send().await.map_err(|error| Error::from_transport(broker, &error))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = Limited::new(reqwest::Body::from(response), MAX_ANSWER_BYTES).collect().await;
        let body = body.map_err(|_| Error::unreachable(broker, "its answer broke off"))?.to_bytes();
        let answer = status.is_success().then(|| serde_json::from_slice(&body).ok()).flatten();
        answer.ok_or_else(|| Error::from_answer(broker, status, &headers, &body))
    }
}
