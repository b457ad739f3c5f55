//! Where the relay listens, and the bounds on who stays connected.

use std::{
    collections::VecDeque,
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
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, sleep_until, timeout},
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

    fn is_granted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    async fn missed(&self) {
        sleep(ADMISSION_TIMEOUT).await;
        if self.is_granted() {
            std::future::pending().await
        }
    }
}

/// The connections that have yet to show the stand-in, oldest first, each with the time when it was accepted.
#[derive(Default)]
struct Strangers(VecDeque<(Instant, Admission, AbortHandle)>);

impl Strangers {
    fn add(&mut self, admission: Admission, task: AbortHandle) {
        self.0.retain(|(_, admission, task)| !admission.is_granted() && !task.is_finished());
        self.0.push_back((Instant::now(), admission, task));
    }

    /// Closes the oldest, once it has had a moment to speak. Returns whether that made room.
    async fn close_oldest(&mut self) -> bool {
        while let Some((accepted, admission, task)) = self.0.pop_front() {
            sleep_until(accepted + PAUSE).await;
            if !admission.is_granted() && !task.is_finished() {
                task.abort();
                return true;
            }
        }
        false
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

    /// Runs `converse` on each connection. One that would be more than `limit` takes the place of a stranger, so that
    /// no other user can shut the command out. Failing that, it is sent `refusal`. Dropping this future closes them all.
    pub(super) async fn serve<F: Future<Output = ()> + Send + 'static>(
        self,
        limit: usize,
        refusal: &[u8],
        converse: impl Fn(Box<dyn Stream>, Admission) -> F,
    ) {
        let (mut connections, mut strangers) = (JoinSet::new(), Strangers::default());
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = self.accept() => accepted,
            };
            match accepted {
                // Such as for want of file descriptors, which passes.
                Err(_) => sleep(PAUSE).await,
                Ok(mut stream) => {
                    if connections.len() >= limit && strangers.close_oldest().await {
                        connections.join_next().await;
                    }
                    while connections.try_join_next().is_some() {}
                    if connections.len() >= limit {
                        timeout(PAUSE, stream.write_all(refusal)).await.ok();
                        continue;
                    }
                    let admission = Admission::default();
                    let conversation = converse(stream, admission.clone());
                    let watched = admission.clone();
                    let task = connections.spawn(async move {
                        tokio::select! {
                            () = conversation => {}
                            () = watched.missed() => {}
                        }
                    });
                    strangers.add(admission, task);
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
