//! The node commands' messages, on standard error.
//!
//! A thread of its own writes them, because standard error may be a full pipe or a file on a hanging disk. The thread
//! starts with the first message, so a `run` with nothing to say has none.

use std::{
    fmt::Display,
    io::Write,
    sync::{
        OnceLock,
        mpsc::{self, SyncSender, TrySendError},
    },
    time::Duration,
};

/// Further lines are dropped while this many wait to be written.
const MAX_WAITING_LINES: usize = 256;
/// How long an exit waits for its last lines to be written.
const FLUSH_WAIT: Duration = Duration::from_secs(5);

static QUEUE: OnceLock<SyncSender<Entry>> = OnceLock::new();

enum Entry {
    Line(String),
    /// Answered once all that came before it is written.
    Flush(SyncSender<()>),
}

pub fn note(message: impl Display) {
    if cfg!(test) {
        // The test harness captures only this macro's output.
        return eprintln!("{message:#}");
    }
    let entry = Entry::Line(format!("sibroker: {message:#}\n"));
    // The queue is closed only if its thread could not be started.
    if let Err(TrySendError::Disconnected(entry)) = QUEUE.get_or_init(start_writer).try_send(entry) {
        write(entry);
    }
}

/// Call it last, as it blocks.
pub fn flush() {
    let (done, written) = mpsc::sync_channel(1);
    if QUEUE.get().is_some_and(|queue| queue.try_send(Entry::Flush(done)).is_ok()) {
        let _ = written.recv_timeout(FLUSH_WAIT);
    }
}

fn start_writer() -> SyncSender<Entry> {
    let (queue, entries) = mpsc::sync_channel(MAX_WAITING_LINES);
    let _ = std::thread::Builder::new().spawn(move || entries.into_iter().for_each(write));
    queue
}

/// Errors are ignored, where `eprintln!` would panic: the journal may have gone away.
fn write(entry: Entry) {
    match entry {
        // One write, so that the command's own output cannot land inside the line.
        Entry::Line(line) => drop(std::io::stderr().write_all(line.as_bytes())),
        Entry::Flush(done) => drop(done.send(())),
    }
}
