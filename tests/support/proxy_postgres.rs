//! A TCP proxy to put before a real Postgres. It reads just enough of the protocol to know which statement a
//! connection runs, so connect to it without TLS.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
};
use tokio_util::sync::CancellationToken;

use super::{proxy::reach, proxy_listener::Listener};

const SSL_REQUEST: [u8; 4] = 80_877_103u32.to_be_bytes();
/// `ReadyForQuery`, outside any transaction: whatever came before it is committed.
const READY_AND_IDLE: &[u8] = b"Z\0\0\0\x05I";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Link {
    Up,
    /// Closes every connection, and each new one.
    Down,
    /// Takes connections and passes nothing. What was sent arrives late, if the link is next set to `Up`.
    BlackHole,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StatementFault {
    /// Lets its transaction commit, and closes the connection in place of saying so.
    LoseCommit,
    /// Postgres gets it only when the trap is dropped.
    Hold,
}

/// A fault that waits for one statement.
#[must_use = "a trap ends when it is dropped"]
pub struct Trap(Arc<TrapState>);

struct TrapState {
    sql: String,
    fault: StatementFault,
    taken: AtomicBool,
    sprung: AtomicUsize,
    ended: CancellationToken,
}

impl Trap {
    /// Waits until the statement is held, or its commit is lost.
    pub async fn sprung(&self) {
        reach(1, || self.0.sprung.load(SeqCst), &format!("statements with {:?} came", self.0.sql)).await;
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.0.ended.cancel();
    }
}

pub struct PostgresProxy {
    shared: Arc<Shared>,
    listener: Listener,
}

struct Shared {
    postgres: String,
    link: watch::Sender<Link>,
    cuts: watch::Sender<()>,
    traps: Mutex<Vec<Arc<TrapState>>>,
}

impl PostgresProxy {
    /// `postgres` is `host:port`.
    pub fn start(postgres: impl ToString) -> Self {
        let (link, cuts) = (watch::Sender::new(Link::Up), watch::Sender::new(()));
        let shared = Arc::new(Shared { postgres: postgres.to_string(), link, cuts, traps: Mutex::default() });
        let serving = shared.clone();
        Self { shared, listener: Listener::start(move |stream| serving.clone().serve(stream)) }
    }

    /// A proxy before the server of a database URL, and the URL that leads through it.
    pub fn before(database_url: &str) -> (Self, String) {
        let mut url = url::Url::parse(database_url).unwrap();
        let proxy = Self::start(format!("{}:{}", url.host_str().unwrap(), url.port().unwrap()));
        url.set_port(Some(proxy.address().port())).unwrap();
        (proxy, url.into())
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    pub fn set(&self, link: Link) {
        self.shared.link.send_replace(link);
        if link == Link::Down {
            self.cut();
        }
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Applies `fault` to the next statement whose text contains `sql`, in any case and with any white space.
    pub fn trap(&self, sql: &str, fault: StatementFault) -> Trap {
        let (taken, sprung, ended) = Default::default();
        let trap = Arc::new(TrapState { sql: plain(sql.as_bytes()), fault, taken, sprung, ended });
        let mut traps = self.shared.traps.lock().unwrap();
        traps.retain(|trap| !trap.ended.is_cancelled());
        traps.push(trap.clone());
        Trap(trap)
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, client: TcpStream) {
        let mut cuts = self.cuts.subscribe();
        if *self.link.borrow() != Link::Down {
            tokio::select! {
                _ = cuts.changed() => {}
                _ = self.relay(client) => {}
            }
        }
    }

    async fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        self.link_is_up().await;
        let mut server = TcpStream::connect(&self.postgres).await?;
        server.set_nodelay(true)?;
        let mut startup = read_counted(&mut client, Vec::new()).await?;
        if startup.ends_with(&SSL_REQUEST) {
            client.write_all(b"N").await?;
            startup = read_counted(&mut client, Vec::new()).await?;
        }
        server.write_all(&startup).await?;

        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let doomed = Mutex::new(None);
        tokio::select! {
            end = self.relay_statements(from_client, to_server, &doomed) => end,
            end = self.relay_answers(from_server, to_client, &doomed) => end,
        }
    }

    async fn relay_statements(
        &self,
        client: ReadHalf<'_>,
        server: WriteHalf<'_>,
        doomed: &Mutex<Option<Arc<TrapState>>>,
    ) -> io::Result<()> {
        let (mut client, mut server) = (BufReader::new(client), BufWriter::new(server));
        let mut prepared = HashMap::new();
        loop {
            let message = read_message(&mut client).await?;
            let mut texts = message[5..].split(|byte| *byte == 0);
            let (first, second) = (texts.next().unwrap_or_default(), texts.next().unwrap_or_default());
            let trap = match message[0] {
                b'P' => {
                    prepared.insert(first.to_vec(), plain(second));
                    None
                }
                b'B' => prepared.get(second).and_then(|sql| self.trap_for(sql)),
                b'Q' => self.trap_for(&plain(first)),
                _ => None,
            };
            match trap {
                Some(trap) if trap.fault == StatementFault::Hold => {
                    trap.sprung.store(1, SeqCst);
                    trap.ended.cancelled().await;
                }
                Some(trap) => *doomed.lock().unwrap() = Some(trap),
                None => {}
            }
            self.link_is_up().await;
            server.write_all(&message).await?;
            if client.buffer().is_empty() || matches!(message[0], b'S' | b'Q') {
                server.flush().await?;
            }
        }
    }

    async fn relay_answers(
        &self,
        server: ReadHalf<'_>,
        client: WriteHalf<'_>,
        doomed: &Mutex<Option<Arc<TrapState>>>,
    ) -> io::Result<()> {
        let (mut server, mut client) = (BufReader::new(server), BufWriter::new(client));
        loop {
            let message = read_message(&mut server).await?;
            self.link_is_up().await;
            if let Some(trap) = doomed.lock().unwrap().take_if(|_| message == READY_AND_IDLE) {
                trap.sprung.store(1, SeqCst);
                return Ok(());
            }
            client.write_all(&message).await?;
            if server.buffer().is_empty() {
                client.flush().await?;
            }
        }
    }

    fn trap_for(&self, sql: &str) -> Option<Arc<TrapState>> {
        let traps = self.traps.lock().unwrap();
        let mut set = traps.iter().filter(|trap| !trap.ended.is_cancelled() && sql.contains(&trap.sql));
        set.find(|trap| !trap.taken.swap(true, SeqCst)).cloned()
    }

    async fn link_is_up(&self) {
        self.link.subscribe().wait_for(|link| *link == Link::Up).await.ok();
    }
}

/// A type byte, a length that counts itself, and the rest.
async fn read_message(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let kind = from.read_u8().await?;
    read_counted(from, vec![kind]).await
}

async fn read_counted(from: &mut (impl AsyncRead + Unpin), mut message: Vec<u8>) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await?;
    message.extend(length.to_be_bytes());
    let start = message.len();
    message.resize(start + length.saturating_sub(4) as usize, 0);
    from.read_exact(&mut message[start..]).await?;
    Ok(message)
}

fn plain(sql: &[u8]) -> String {
    String::from_utf8_lossy(sql).split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}
