//! A server process that ends when it is dropped.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// A child that writes to a log file, and ends when it is dropped or when this process dies.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    last_signal: Signal,
    will: Option<LastWill>,
}

impl Process {
    /// Adds its output to `log`. `last_signal` must end it at once.
    pub fn spawn(command: &mut Command, log: &Path, last_signal: Signal) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let output = File::options().create(true).append(true).open(log)?;
        // In a group of its own, Ctrl-C reaches only us, and we choose the order of stopping.
        command.process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let mut process = Self { name, child, log: log.to_owned(), last_signal, will: None };
        // SIGCONT, in case it was frozen.
        let script = format!(r#"kill -{} "$1"; kill -CONT "$1""#, last_signal.as_raw());
        process.will = Some(LastWill::new(&script, process.id().to_string())?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok().flatten()?;
        // From here on, its ID may be another process's.
        self.will = None;
        Some(status)
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            // A child that we have not reaped can always be signalled.
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(status) = self.exit_status() {
                return Ok(status);
            }
            ensure!(Instant::now() < deadline, self.failure("did not exit in time"));
            tokio::time::sleep(POLL).await;
        }
    }

    /// Repeats `probe` until it succeeds. Fails, with the end of the log, if the process exits first.
    pub async fn wait_until<F: Future<Output = Result<()>>>(&mut self, probe: impl Fn() -> F) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let Err(error) = probe().await else { return Ok(()) };
            if let Some(status) = self.exit_status() {
                bail!(self.failure(&format!("ended ({status})")));
            }
            ensure!(Instant::now() < deadline, self.failure(&format!("was not ready in time ({error:#})")));
            tokio::time::sleep(POLL).await;
        }
    }

    /// Ends it now, and waits until it is gone.
    pub fn kill(&mut self) {
        self.signal(self.last_signal);
        self.signal(Signal::CONT);
        let _ = self.child.wait();
        self.will = None;
    }

    /// What went wrong with it, and the end of its log.
    pub fn failure(&self, what: &str) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        format!("{} {what}. Its log ends:\n{}", self.name, lines[lines.len().saturating_sub(20)..].join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A shell script that runs if this process dies without dropping it, as by `kill -9`: the shell waits on a pipe
/// that only we hold open.
pub(super) struct LastWill(Child);

impl LastWill {
    /// The script finds `argument` in `$1`.
    pub(super) fn new(script: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("read -r _; {script}"), "sibroker-cleanup"]).arg(argument).process_group(0);
        shell.env("PATH", "/usr/bin:/bin").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(shell.spawn().context("cannot start /bin/sh")?))
    }
}

impl Drop for LastWill {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a short command to its end. A failure carries what it said.
pub fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.process_group(0).output().with_context(|| format!("cannot start {name}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed ({}): {}", output.status, complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Looks on `PATH`, then where the scripts keep what they fetch.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let folder = |variable| std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let fetched = folder("SIBROKER_CACHE").or_else(|| Some(caches?.join("sibroker"))).map(|cache| cache.join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).chain(fetched).map(|folder| folder.join(name)).find(|file| file.is_file());
    std::path::absolute(found?).ok()
}
