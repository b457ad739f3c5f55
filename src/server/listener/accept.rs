//! Accepting connections, serving them, and closing the ones that stay quiet.

use std::{
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context, Result};
use axum::{Router, body::HttpBody};
use hyper::{
    Request,
    body::Incoming,
    header::{CONNECTION, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Notify, Semaphore},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use super::connection::{Budget, Connection, Counted, MAX_HEADER_BYTES};
use crate::{
    files::Watched,
    server::{
        fairness::Admission,
        timing::{CROWDED_CONNECTION_TIMEOUT, IDLE_CONNECTION_TIMEOUT, POLL_INTERVAL},
    },
};

const MAX_CONNECTIONS: u64 = 8192;
/// How many connections stay open after a reply, and one address gets half of them. An idle one holds some 20 KiB, and a
/// fleet that starts at once would otherwise leave thousands.
const MAX_KEPT_ALIVE: usize = 512;
/// How many new connections begin to be read at the same moment.
const STARTING_AT_ONCE: usize = 64;

type Tls = Arc<Watched<rustls::ServerConfig>>;

#[derive(Clone)]
pub struct Listeners {
    /// One permit for each connection that may be open.
    room: Arc<Semaphore>,
    /// Notified while a new connection waits for a permit.
    crowded: Arc<Notify>,
    turns: Arc<Semaphore>,
    budget: Budget,
    kept_alive: Admission,
    accepted: Arc<AtomicU64>,
    closing: CancellationToken,
    open: TaskTracker,
}

impl Listeners {
    pub fn new(connections: usize) -> Self {
        Self {
            room: Arc::new(Semaphore::new(connections)),
            crowded: Arc::default(),
            turns: Arc::new(Semaphore::new(STARTING_AT_ONCE)),
            budget: Budget::default(),
            kept_alive: Admission::new(MAX_KEPT_ALIVE),
            accepted: Arc::default(),
            closing: CancellationToken::new(),
            open: TaskTracker::new(),
        }
    }

    /// Returns the address that it got.
    pub fn serve(&self, address: SocketAddr, router: Router, tls: Option<Tls>) -> Result<SocketAddr> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(4096)
        };
        let listener = bind().with_context(|| format!("cannot listen on {address}"))?;
        let (address, listeners) = (listener.local_addr()?, self.clone());
        self.open
            .spawn(async move { listeners.closing.run_until_cancelled(listeners.accept(listener, router, tls)).await });
        Ok(address)
    }

    /// Stops accepting, and waits for the requests in flight.
    pub async fn close(&self) {
        self.closing.cancel();
        self.open.close();
        self.open.wait().await;
    }

    async fn accept(&self, listener: TcpListener, router: Router, tls: Option<Tls>) {
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(cause) => {
                    tracing::warn!(%cause, "cannot accept a connection");
                    tokio::time::sleep(POLL_INTERVAL).await;
                    continue;
                }
            };
            let permit = loop {
                match tokio::time::timeout(CROWDED_CONNECTION_TIMEOUT / 5, self.room.clone().acquire_owned()).await {
                    Ok(permit) => break permit,
                    Err(_) => self.crowded.notify_waiters(),
                }
            };
            let (listeners, router, tls) = (self.clone(), router.clone(), tls.clone());
            let id = self.accepted.fetch_add(1, Ordering::Relaxed);
            self.open.spawn(async move {
                let connection = Connection::new(id, peer.ip(), listeners.budget.clone());
                tokio::select! {
                    biased;
                    () = connection.evicted() => {}
                    () = listeners.serve_connection(stream, router, tls, &connection) => {}
                    () = listeners.gone_quiet(&connection) => {}
                }
                drop(permit);
            });
        }
    }

    async fn serve_connection(&self, stream: TcpStream, router: Router, tls: Option<Tls>, connection: &Connection) {
        stream.set_nodelay(true).ok();
        // A connection gets its buffers only once it has sent something.
        if self.closing.run_until_cancelled(stream.peek(&mut [0])).await.is_some() {
            self.wait_for_turn().await;
            Box::pin(self.serve_stream(Counted(stream, connection.clone()), router, tls, connection)).await;
        }
    }

    /// A request that is refused needs a few polls. Thousands that arrive together would each have their first poll, and
    /// so their buffers, before any had its last. A turn ends once other tasks have run, so no caller can prolong it.
    async fn wait_for_turn(&self) {
        let _turn = self.turns.acquire().await;
        tokio::task::yield_now().await;
    }

    async fn serve_stream(&self, stream: Counted, router: Router, tls: Option<Tls>, connection: &Connection) {
        let Some(tls) = tls else { return Box::pin(self.serve_requests(stream, router, connection)).await };
        // Each handshake takes the files as they are now, so renewing them drops no connection.
        let handshake = Box::pin(tokio_rustls::TlsAcceptor::from(tls.get()).accept(stream));
        match self.closing.run_until_cancelled(handshake).await {
            Some(Ok(stream)) => Box::pin(self.serve_requests(stream, router, connection)).await,
            Some(Err(cause)) => tracing::debug!(%cause, "a TLS handshake failed"),
            None => {}
        }
    }

    async fn serve_requests(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        router: Router,
        connection: &Connection,
    ) {
        let service = service_fn(|mut request: Request<Incoming>| {
            let (router, connection, kept_alive) = (router.clone(), connection.clone(), self.kept_alive.clone());
            async move {
                connection.awaiting_body();
                request.extensions_mut().insert(connection.clone());
                let mut response = router.oneshot(request).await;
                if let Ok(reply) = &mut response
                    && !connection.may_stay_open(&kept_alive)
                {
                    reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                connection.now_quiet(response.as_ref().map_or(0, |reply| reply.body().size_hint().lower() as usize));
                response
            }
        });
        let mut options = http1::Builder::new();
        let mut serving = pin!(options.max_buf_size(MAX_HEADER_BYTES).serve_connection(TokioIo::new(stream), service));
        if self.closing.run_until_cancelled(serving.as_mut()).await.is_none() {
            serving.as_mut().graceful_shutdown();
            serving.await.ok();
        }
    }

    /// Resolves when a connection has been quiet for longer than it may.
    async fn gone_quiet(&self, connection: &Connection) {
        let mut must_make_room = false;
        loop {
            let (since, allowed) = connection.quiet().unwrap_or_else(|| (Instant::now(), IDLE_CONNECTION_TIMEOUT));
            let allowed = if must_make_room { CROWDED_CONNECTION_TIMEOUT } else { allowed };
            let deadline = since + allowed;
            if deadline <= Instant::now() {
                return;
            }
            let is_closing = self.closing.is_cancelled();
            must_make_room = tokio::select! {
                () = tokio::time::sleep_until(deadline) => is_closing,
                () = self.crowded.notified() => true,
                () = self.closing.cancelled(), if !is_closing => true,
            };
        }
    }
}

/// Raises the limit on open files as far as it goes, and leaves half of them for Consul and Postgres.
pub fn connection_limit() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).ok();
    getrlimit(Resource::Nofile).current.map_or(MAX_CONNECTIONS, |files| (files / 2).min(MAX_CONNECTIONS)) as usize
}
