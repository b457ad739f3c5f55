//! A loopback port that is served from a thread of its own, whatever the test's thread is doing.

use std::net::{SocketAddr, TcpListener};

use tokio::{net::TcpStream, runtime};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping it closes the port and every connection.
pub(super) struct Listener {
    pub address: SocketAddr,
    _stop: DropGuard,
}

impl Listener {
    pub fn start<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (address, stop) = (listener.local_addr().unwrap(), CancellationToken::new());
        let accept = stop.clone().run_until_cancelled_owned(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            loop {
                if let Ok((stream, _)) = listener.accept().await {
                    stream.set_nodelay(true).ok();
                    tokio::spawn(serve(stream));
                }
            }
        });
        std::thread::spawn(|| runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(accept));
        Self { address, _stop: stop.drop_guard() }
    }
}
