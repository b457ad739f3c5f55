//! The client, and how it sends a call. Other files add their calls to [`Calls`].
//!
//! Only reads and deletions are repeated, at the next address. Any other call reaches Consul at most once:
//! whether a repeat is safe is for the caller to know.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result as SetupResult;
use bytes::Bytes;
use futures::TryFutureExt;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::{
    Method, Request, RequestBuilder, Response,
    header::{AUTHORIZATION, HeaderValue},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    Endpoint, Error,
    addresses::{Addresses, Failure},
    basic_auth::BasicAuth,
    list,
    token::Scoped,
};
use crate::model::{Scope, Secret};

/// Consul resets connections past 200 from one address, idle ones included.
const MAX_CONNECTIONS: usize = 160;
const MAX_ANSWER_BYTES: usize = 1 << 20;
pub(super) const AUTHORIZE_PATH: &str = "/v1/internal/acl/authorize";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LIST_TIMEOUT: Duration = Duration::from_secs(300);

type Result<T> = std::result::Result<T, Error>;

/// Told each call's name, outcome and duration.
pub type Observer = Box<dyn Fn(&'static str, &'static str, Duration) + Send + Sync>;

pub struct Client {
    addresses: Addresses,
    http_auth: Option<(BasicAuth, HeaderValue)>,
    connections: Semaphore,
    observer: Option<Observer>,
}

impl Client {
    pub fn new(endpoint: &Endpoint, observer: Option<Observer>) -> SetupResult<Arc<Self>> {
        Self::with_fallbacks(endpoint, &[], observer)
    }

    /// `fallbacks` are further addresses of the same Consul.
    pub fn with_fallbacks(
        endpoint: &Endpoint,
        fallbacks: &[Endpoint],
        observer: Option<Observer>,
    ) -> SetupResult<Arc<Self>> {
        let http_auth = endpoint.http_auth.clone().map(BasicAuth);
        Ok(Arc::new(Self {
            addresses: Addresses::new(endpoint, fallbacks, MAX_CONNECTIONS / 2)?,
            http_auth: http_auth.map(|auth| auth.header().map(|header| (auth, header))).transpose()?,
            connections: Semaphore::new(MAX_CONNECTIONS),
            observer,
        }))
    }

    /// Picks up changed TLS files.
    pub fn refresh(&self) -> SetupResult<bool> {
        self.addresses.refresh()
    }

    /// The addresses that calls try, in order, each by its position in the list. With none, calls are refused.
    pub fn set_order(&self, positions: Vec<usize>) {
        self.addresses.set_order(positions);
    }

    /// For reads that must all be answered by one address. `reads` gets an address's position for [`Calls::at`], and
    /// starts over at the next address if that one fails.
    pub async fn at_one_address<T, F: Future<Output = Result<T>>>(&self, reads: impl Fn(usize) -> F) -> Result<T> {
        self.addresses.in_turn(true, |position| reads(position).map_err(Failure::Sent)).await
    }

    /// Calls made with `token`.
    pub fn with_token<'a>(&'a self, token: &'a Secret) -> Calls<'a> {
        Calls { token: Some(token), ..self.without_token() }
    }

    /// For the calls that need no token. Consul would judge any other as its agent's default token.
    pub fn without_token(&self) -> Calls<'_> {
        let (scope, timeout) = (Scope::default(), DEFAULT_TIMEOUT);
        Calls { client: self, token: None, scope, datacenter: None, timeout, address: None, is_probe: false }
    }
}

/// Who calls, where, and for how long at most.
#[derive(Clone)]
pub struct Calls<'a> {
    client: &'a Client,
    token: Option<&'a Secret>,
    scope: Scope,
    datacenter: Option<&'a str>,
    pub(super) timeout: Duration,
    /// The position of the one address to call. `None` tries each in turn.
    address: Option<usize>,
    is_probe: bool,
}

impl<'a> Calls<'a> {
    pub fn in_scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Reads go to this datacenter and not the agent's. Writes ignore it.
    pub fn in_datacenter(self, datacenter: Option<&'a str>) -> Self {
        Self { datacenter, ..self }
    }

    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Calls to this address alone.
    pub fn at(self, position: usize) -> Self {
        Self { address: Some(position), ..self }
    }

    /// Calls to this address alone, which wait for no other call. A busy broker must not take Consul for silent.
    pub fn probing(self, position: usize) -> Self {
        Self { is_probe: true, ..self.at(position) }
    }

    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut request = self.client.addresses.request(method, path);
        if self.scope != Scope::default() || self.datacenter.is_some() {
            let (namespace, partition) = (self.scope.namespace.as_ref(), self.scope.partition.as_ref());
            request = request.query(&(("ns", namespace), ("partition", partition), ("dc", self.datacenter)));
        }
        if let Some((_, header)) = &self.client.http_auth {
            request = request.header(AUTHORIZATION, header.clone());
        }
        request
    }

    pub(super) fn write(&self, method: Method, path: &str, body: impl Serialize) -> RequestBuilder {
        self.request(method, path).json(&Scoped::new(body, self.scope.clone()))
    }

    pub(super) async fn json<T: DeserializeOwned>(&self, call: &'static str, request: RequestBuilder) -> Result<T> {
        parse(&self.send(call, request, None).await?)
    }

    /// For a list of any length, of which `keep` keeps only a little.
    pub(super) async fn streamed_list<I: DeserializeOwned, T: Send + 'static>(
        &self,
        call: &'static str,
        request: RequestBuilder,
        keep: impl FnMut(I) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let read = async {
            let _connection = self.connection().await?;
            list::read(self.response(request, None).await?, keep).await
        };
        self.observed(call, LIST_TIMEOUT, read).await
    }

    /// For a large answer, of which `T` keeps only a little.
    pub(super) async fn large_json<T: DeserializeOwned + Send + 'static>(
        &self,
        call: &'static str,
        request: RequestBuilder,
    ) -> Result<T> {
        let read = async {
            let _connection = self.connection().await?;
            list::read_large(self.response(request, None).await?).await
        };
        self.observed(call, self.timeout, read).await
    }

    pub(super) async fn send(
        &self,
        call: &'static str,
        request: RequestBuilder,
        sent_secret: Option<&Secret>,
    ) -> Result<Bytes> {
        let exchange = async {
            let _connection = self.connection().await?;
            read_body(self.response(request, sent_secret).await?).await
        };
        self.observed(call, self.timeout, exchange).await
    }

    pub(super) async fn connection(&self) -> Result<Option<SemaphorePermit<'_>>> {
        if self.is_probe {
            return Ok(None);
        }
        self.client.connections.acquire().await.map(Some).map_err(|_| Error::Unreachable("the client is closed".into()))
    }

    /// A 200, or the error that any other answer stands for.
    pub(super) async fn response(&self, mut request: RequestBuilder, sent_secret: Option<&Secret>) -> Result<Response> {
        if let Some(token) = self.token {
            // Sent blank, it would be judged as the agent's default token.
            let header = HeaderValue::from_str(token.expose()).ok().filter(|_| token.is_header_safe());
            let mut header = header.ok_or(Error::NotFound)?;
            header.set_sensitive(true);
            request = request.header("x-consul-token", header);
        }
        let request = &request.build().map_err(Error::from_transport)?;
        let exchange = |position| async move {
            let response = self.client.addresses.send(position, request).await?;
            if response.status() == 200 {
                return Ok(response);
            }
            Err(Failure::Sent(self.error_in(response, sent_secret).await))
        };
        match self.address {
            Some(position) => {
                exchange(position).await.map_err(|(Failure::NotSent(error) | Failure::Sent(error))| error)
            }
            None => self.client.addresses.in_turn(is_safe_to_repeat(request), exchange).await,
        }
    }

    async fn error_in(&self, response: Response, sent_secret: Option<&Secret>) -> Error {
        let status = response.status().as_u16();
        let mut text = match read_body(response).await {
            Ok(body) => String::from_utf8_lossy(&body).into_owned(),
            Err(error) => return error,
        };
        // Consul and the proxies before it may quote the request. A short text is no secret, but may be part of a word.
        for secret in self.token.into_iter().chain(sent_secret).filter(|secret| secret.expose().len() >= 16) {
            text = text.replace(secret.expose(), "<secret>");
        }
        match (Error::from_answer(status, &text), &self.client.http_auth) {
            // These keep no text, and must be recognised even if the password is one of their words.
            (error @ (Error::NotFound | Error::AclDisabled | Error::AlreadyInUse), _) | (error, None) => error,
            (_, Some((auth, _))) => Error::from_answer(status, &auth.hide_in(&text)),
        }
    }

    pub(super) async fn observed<T>(
        &self,
        call: &'static str,
        limit: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        let timed_out = |_| Err(Error::Unreachable(format!("no answer within {} s", limit.as_secs())));
        let result = tokio::time::timeout(limit, Box::pin(work)).await.unwrap_or_else(timed_out);
        if let Some(observe) = &self.client.observer {
            observe(call, result.as_ref().map_or_else(Error::label, |_| "ok"), started.elapsed());
        }
        result
    }
}

/// A second login would make a second token. A second create must be on record first, as the first may land late.
fn is_safe_to_repeat(request: &Request) -> bool {
    matches!(*request.method(), Method::GET | Method::DELETE) || request.url().path().ends_with(AUTHORIZE_PATH)
}

async fn read_body(response: Response) -> Result<Bytes> {
    let body = Limited::new(reqwest::Body::from(response), MAX_ANSWER_BYTES).collect().await;
    let failure = |error: Box<dyn std::error::Error + Send + Sync>| match error.is::<LengthLimitError>() {
        true => Error::Unexpected(format!("it is larger than {} MiB", MAX_ANSWER_BYTES >> 20)),
        false => Error::Unreachable("its answer broke off".into()),
    };
    Ok(body.map_err(failure)?.to_bytes())
}

/// The parser's own message could quote a secret.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|_| Error::Unexpected("200, but not the JSON that this call returns".into()))
}
