//! The relay's way to the agent, with the node's own address, TLS settings and password.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{FutureExt, future::BoxFuture};
use hyper::{
    HeaderMap, Request, Response, Uri, Version,
    body::Incoming,
    header::{AUTHORIZATION, CONNECTION, HOST, HeaderValue},
    http::request::Parts,
};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{Connected, Connection},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use reqwest::Url;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::{TcpStream, UnixStream};

use super::{
    credentials::TOKEN_HEADER,
    listener::Stream,
    reply::{Body, BoxError},
};
use crate::{
    blocking::{self, TlsRefresher},
    consul::{BasicAuth, Endpoint},
    files::Watched,
    model::printable,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Idle connections count towards the agent's limit too. Only a command that has made this many requests at once has
/// this many, and it would have kept them open without the relay too.
const MAX_IDLE_CONNECTIONS: usize = 16;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// What is held of one reply while the command is slow to read it.
const BUFFER_BYTES: u32 = 64 << 10;
/// Headers that describe one connection, and so are not passed on.
const HOP_HEADERS: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade", "expect"];

/// The agent's gRPC port, if `CONSUL_GRPC_ADDR` names one. `http` is the way to its HTTP API.
///
/// An address with `http://` or `https://` says itself whether to use TLS. Any other does if the HTTP API does, or if
/// `CONSUL_GRPC_CACERT` or `CONSUL_GRPC_CAPATH` is set. The TLS settings are the HTTP API's, but for those two.
pub fn grpc_endpoint(http: &Endpoint, lookup: impl Fn(&str) -> Option<String>) -> Result<Option<Endpoint>> {
    let text = |name| lookup(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    let Some(address) = text("CONSUL_GRPC_ADDR") else { return Ok(None) };
    let (ca_file, ca_path) = (text("CONSUL_GRPC_CACERT").map(Into::into), text("CONSUL_GRPC_CAPATH").map(Into::into));
    let (has_own_ca, mut tls) = (ca_file.is_some() || ca_path.is_some(), http.tls.clone());
    if has_own_ca {
        (tls.ca_file, tls.ca_path) = (ca_file, ca_path);
    }
    let ssl = !address.starts_with("http://") && (has_own_ca || http.uses_tls());
    let endpoint = Endpoint { address: Some(address), ssl, tls, ..Endpoint::default() };
    endpoint.base_url().context("CONSUL_GRPC_ADDR")?;
    Ok(Some(endpoint))
}

pub struct Upstream {
    client: Client<Connector, Body>,
    base_url: String,
    authorization: Option<HeaderValue>,
    version: Version,
}

impl Upstream {
    /// It reads the TLS files on another thread, as a disk may hang.
    pub async fn load(endpoint: &Endpoint, version: Version) -> Result<Self> {
        let endpoint = endpoint.clone();
        blocking::run(move || Self::new(&endpoint, version)).await?
    }

    fn new(endpoint: &Endpoint, version: Version) -> Result<Self> {
        let base_url = endpoint.base_url()?;
        let connector = Connector(Arc::new(Destination::new(endpoint, &Url::parse(&base_url)?, version)?));
        // This client repeats a request only if no byte of it was sent, so a write is never made twice.
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
            .http1_max_buf_size(BUFFER_BYTES as usize)
            .http1_preserve_header_case(true)
            .http2_only(version == Version::HTTP_2)
            .http2_initial_stream_window_size(BUFFER_BYTES)
            .build(connector);
        let authorization = endpoint.http_auth.clone().map(|auth| BasicAuth(auth).header()).transpose()?;
        Ok(Self { client, base_url, authorization, version })
    }

    /// Sends a request with `token` as its only one. `query` replaces the request's own, and must hold no token. There
    /// is no time limit. The error is fit to show to the command.
    pub async fn send(
        &self,
        head: &Parts,
        query: &str,
        token: HeaderValue,
        body: Body,
    ) -> Result<Response<Incoming>, String> {
        let mut request = Request::from_parts(head.clone(), body);
        let (path, separator) = (head.uri.path(), if query.is_empty() { "" } else { "?" });
        // With its own slash first, no path can run on into the agent's address.
        let uri = format!("{}/{}{separator}{query}", self.base_url, path.strip_prefix('/').unwrap_or(path));
        *request.uri_mut() = uri.parse().map_err(|_| "the request's path is not valid")?;
        *request.version_mut() = self.version;
        let headers = request.headers_mut();
        remove_hop_headers(headers);
        headers.remove(HOST);
        headers.remove(AUTHORIZATION);
        headers.extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        headers.insert(TOKEN_HEADER, token);

        let mut response = self.client.request(request).await.map_err(|error| {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            format!("no answer from the Consul agent: {}", printable(&cause, 300))
        })?;
        remove_hop_headers(response.headers_mut());
        Ok(response)
    }
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    let listed =
        headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(",");
    for name in listed.split(',').map(str::trim).chain(HOP_HEADERS) {
        headers.remove(name);
    }
}

/// Where every connection goes, whatever a request names.
struct Destination {
    socket: Option<String>,
    host: String,
    port: u16,
    tls: Option<Arc<Watched<ClientConfig>>>,
    refresher: TlsRefresher,
}

impl Destination {
    fn new(endpoint: &Endpoint, url: &Url, version: Version) -> Result<Self> {
        let settings = endpoint.tls.clone();
        let load = move || {
            let mut config = settings.config()?;
            config.alpn_protocols = vec![if version == Version::HTTP_2 { "h2" } else { "http/1.1" }.into()];
            Ok(config)
        };
        let tls = endpoint.uses_tls().then(|| Watched::new(endpoint.tls.paths(), load)).transpose()?.map(Arc::new);
        let refreshed = tls.clone();
        let refresh = move || refreshed.as_ref().map_or(Ok(false), |tls| tls.refresh());
        Ok(Self {
            socket: endpoint.socket().map(String::from),
            host: url.host_str().context("the agent's address has no host")?.trim_matches(['[', ']']).to_owned(),
            port: url.port_or_known_default().context("the agent's address has no port")?,
            tls,
            refresher: TlsRefresher::new(!endpoint.tls.paths().is_empty(), refresh),
        })
    }

    async fn connect(&self) -> Result<Box<dyn Stream>, BoxError> {
        let stream: Box<dyn Stream> = match &self.socket {
            Some(path) => Box::new(UnixStream::connect(path).await?),
            None => {
                let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
        };
        let Some(tls) = &self.tls else { return Ok(stream) };
        // The node's certificate is renewed while the command runs.
        self.refresher.refresh().await;
        let name = ServerName::try_from(self.host.clone())?;
        Ok(Box::new(tokio_rustls::TlsConnector::from(tls.get()).connect(name, stream).await?))
    }
}

#[derive(Clone)]
struct Connector(Arc<Destination>);

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), BoxError>> {
        std::task::Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let route = self.0.clone();
        async move { Ok(TokioIo::new(tokio::time::timeout(CONNECT_TIMEOUT, route.connect()).await??)) }.boxed()
    }
}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grpc_address_says_whether_to_use_tls() {
        for (address, ca, http_uses_tls, uses_tls) in [
            ("127.0.0.1:8502", "", false, false),
            ("127.0.0.1:8502", "", true, true),
            ("127.0.0.1:8502", "ca.pem", false, true),
            ("http://127.0.0.1:8502", "ca.pem", true, false),
            ("https://127.0.0.1:8503", "", false, true),
        ] {
            let variables = [("CONSUL_GRPC_ADDR", address), ("CONSUL_GRPC_CACERT", ca)];
            let lookup = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
            let endpoint =
                grpc_endpoint(&Endpoint { ssl: http_uses_tls, ..Endpoint::default() }, lookup).unwrap().unwrap();
            assert_eq!((endpoint.uses_tls(), endpoint.tls.ca_file.is_some()), (uses_tls, !ca.is_empty()), "{address}");
        }
        assert!(grpc_endpoint(&Endpoint::default(), |_| None).unwrap().is_none());
    }
}
