//! Work that may block, such as any use of a disk, kept off the thread that runs the async runtime.
//!
//! `sibroker run` has one such thread. If a hanging disk held it, no signal would reach the command.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::sync::{Mutex, oneshot};

/// How long a request waits for its TLS files to be read again. After that, it uses the settings that it has.
const REFRESH_WAIT: Duration = Duration::from_secs(1);

/// Runs `work` on a thread of its own. Once begun, it runs to its end even if this future is dropped.
///
/// No thread can be started once the command has used up its unit's `TasksMax`. The work is then done on this thread,
/// as the command still needs its token. Tokio's `spawn_blocking` would panic, and take the command down with us.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    // The job goes to the thread only once that exists, as a failed start would drop it.
    let (hand_over, handed) = std::sync::mpsc::channel::<Box<dyn FnOnce() + Send>>();
    let _ = std::thread::Builder::new().spawn(move || handed.recv().map(|job| job()));
    if let Err(unsent) = hand_over.send(Box::new(move || drop(sender.send(work())))) {
        (unsent.0)();
    }
    receiver.await.context("a thread ended without a result")
}

/// Has an HTTP client pick up renewed TLS files, without letting a hanging disk hold up its requests.
pub struct TlsRefresher {
    /// `None` if there are no files. It is locked while it runs, so a hanging disk holds one thread at most.
    refresh: Option<Arc<Mutex<Refresh>>>,
}

type Refresh = Box<dyn Fn() -> Result<bool> + Send>;

impl TlsRefresher {
    pub fn new(has_files: bool, refresh: impl Fn() -> Result<bool> + Send + 'static) -> Self {
        Self { refresh: has_files.then(|| Arc::new(Mutex::new(Box::new(refresh) as Refresh))) }
    }

    /// It cannot fail: a file that is half written, or slow to read, leaves the last good settings in place.
    pub async fn refresh(&self) {
        if let Some(Ok(refresh)) = self.refresh.clone().map(Mutex::try_lock_owned) {
            let _ = tokio::time::timeout(REFRESH_WAIT, run(move || drop(refresh()))).await;
        }
    }
}
