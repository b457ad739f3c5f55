//! Accepting connections, with bounds on their number, their memory, and how long they may say nothing.
//!
//! axum's own server has none of those bounds, and cannot close quiet connections to make room for new ones.

use std::{
    net::SocketAddr,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::Router;
use hyper::{server::conn::http1, service::service_fn};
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

use super::timing::{CROWDED_CONNECTION_TIMEOUT, FIRST_REQUEST_TIMEOUT, IDLE_CONNECTION_TIMEOUT, POLL_INTERVAL};
use crate::files::Watched;

const MAX_CONNECTIONS: u64 = 8192;
const MAX_HEADER_BYTES: usize = 32 << 10;

type Tls = Arc<Watched<rustls::ServerConfig>>;

#[derive(Clone)]
pub struct Listeners {
    /// One permit for each connection that may be open.
    room: Arc<Semaphore>,
    /// Notified while a new connection waits for a permit.
    crowded: Arc<Notify>,
    closing: CancellationToken,
    open: TaskTracker,
}

impl Listeners {
    pub fn new(connections: usize) -> Self {
        let room = Arc::new(Semaphore::new(connections));
        Self { room, crowded: Arc::default(), closing: CancellationToken::new(), open: TaskTracker::new() }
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
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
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
            self.open.spawn(async move {
                let activity = Activity::new();
                tokio::select! {
                    biased;
                    () = listeners.serve_connection(stream, router, tls, &activity) => {}
                    () = listeners.gone_quiet(&activity) => {}
                }
                drop(permit);
            });
        }
    }

    async fn serve_connection(&self, stream: TcpStream, router: Router, tls: Option<Tls>, activity: &Activity) {
        stream.set_nodelay(true).ok();
        let Some(tls) = tls else { return self.serve_requests(stream, router, activity).await };
        // Each handshake takes the files as they are now, so renewing them drops no connection.
        let handshake = Box::pin(tokio_rustls::TlsAcceptor::from(tls.get()).accept(stream));
        match self.closing.run_until_cancelled(handshake).await {
            Some(Ok(stream)) => Box::pin(self.serve_requests(stream, router, activity)).await,
            Some(Err(cause)) => tracing::debug!(%cause, "a TLS handshake failed"),
            None => {}
        }
    }

    async fn serve_requests(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        router: Router,
        activity: &Activity,
    ) {
        let service = service_fn(|request| {
            let (router, activity) = (router.clone(), activity.clone());
            async move {
                activity.lock().quiet_since = None;
                let response = router.oneshot(request).await;
                *activity.lock() = Quiet { quiet_since: Some(Instant::now()), allowed: IDLE_CONNECTION_TIMEOUT };
                response
            }
        });
        let mut options = http1::Builder::new();
        let mut connection =
            pin!(options.max_buf_size(MAX_HEADER_BYTES).serve_connection(TokioIo::new(stream), service));
        if self.closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }

    /// Resolves when a connection has had no request in progress for longer than it may.
    async fn gone_quiet(&self, activity: &Activity) {
        let mut must_make_room = false;
        loop {
            let Quiet { quiet_since, allowed } = *activity.lock();
            let allowed = if must_make_room { CROWDED_CONNECTION_TIMEOUT } else { allowed };
            let deadline = quiet_since.unwrap_or_else(Instant::now) + allowed;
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

#[derive(Clone, Copy)]
struct Quiet {
    /// `None` while a request is in progress.
    quiet_since: Option<Instant>,
    allowed: Duration,
}

#[derive(Clone)]
struct Activity(Arc<Mutex<Quiet>>);

impl Activity {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Quiet { quiet_since: Some(Instant::now()), allowed: FIRST_REQUEST_TIMEOUT })))
    }

    fn lock(&self) -> MutexGuard<'_, Quiet> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Raises the limit on open files as far as it goes, and leaves half of them for Consul and Postgres.
pub fn connection_limit() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).ok();
    getrlimit(Resource::Nofile).current.map_or(MAX_CONNECTIONS, |files| (files / 2).min(MAX_CONNECTIONS)) as usize
}
