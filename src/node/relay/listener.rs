//! Where the relay listens, and the bounds on who stays connected.

use std::{
    io,
    net::Ipv4Addr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, UnixListener},
    task::JoinSet,
    time::{sleep, timeout},
};

/// Any user of the machine can connect. A connection that has not shown the stand-in by then is closed.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Listener {
    socket: Socket,
    address: String,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// Whether a connection has shown the stand-in.
#[derive(Clone, Default)]
pub struct Admission(Arc<AtomicBool>);

impl Admission {
    pub fn grant(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    async fn missed(&self) {
        sleep(ADMISSION_TIMEOUT).await;
        if self.0.load(Ordering::Relaxed) {
            std::future::pending().await
        }
    }
}

impl Listener {
    /// A free port on 127.0.0.1.
    pub async fn loopback() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on 127.0.0.1")?;
        Ok(Self { address: listener.local_addr()?.to_string(), socket: Socket::Tcp(listener) })
    }

    /// `path` is the socket's, as the command sees it. Its owner, its mode and its removal are the caller's to see to.
    pub fn unix(listener: std::os::unix::net::UnixListener, path: &Path) -> Result<Self> {
        listener.set_nonblocking(true)?;
        let socket = Socket::Unix(UnixListener::from_std(listener)?);
        Ok(Self { address: format!("unix://{}", path.display()), socket })
    }

    /// As `CONSUL_HTTP_ADDR` and `CONSUL_GRPC_ADDR` take it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Runs `converse` on each connection. One that would be more than `limit` is sent `refusal` and closed. Dropping
    /// this future closes them all.
    pub(super) async fn serve<F: Future<Output = ()> + Send + 'static>(
        self,
        limit: usize,
        refusal: &[u8],
        converse: impl Fn(Box<dyn Stream>, Admission) -> F,
    ) {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = self.accept() => accepted,
            };
            match accepted {
                // Such as for want of file descriptors, which passes.
                Err(_) => sleep(PAUSE).await,
                Ok(mut stream) if connections.len() >= limit => drop(timeout(PAUSE, stream.write_all(refusal)).await),
                Ok(stream) => {
                    let admission = Admission::default();
                    let conversation = converse(stream, admission.clone());
                    connections.spawn(async move {
                        tokio::select! {
                            () = conversation => {}
                            () = admission.missed() => {}
                        }
                    });
                }
            }
        }
    }

    async fn accept(&self) -> io::Result<Box<dyn Stream>> {
        match &self.socket {
            Socket::Unix(listener) => Ok(Box::new(listener.accept().await?.0)),
            Socket::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true).ok();
                Ok(Box::new(stream))
            }
        }
    }
}
