//! The child's life: passing signals on, acting on a new token, and stopping it.

use std::{pin::pin, process::ExitCode, time::Duration};

use rustix::process::Signal;
use sd_notify::NotifyState;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    Failure, RunOptions,
    child::Child,
    environment::Environment,
    note,
    options::OnChange,
    signals::{Signals, asks_to_stop},
};
use crate::model::{Secret, Span};

pub struct Supervisor<'a> {
    pub options: &'a RunOptions,
    pub environment: &'a Environment,
}

/// What the child's exit will mean.
enum Phase {
    Running,
    Restarting,
    /// We were asked to stop, and end with the child's own code.
    Stopping,
    Failing(Failure),
}

impl Supervisor<'_> {
    /// Returns once the child has exited for good. `keep` runs beside it all along, even while it shuts down, and ends
    /// only when the child must.
    pub async fn supervise(
        &self,
        signals: &mut Signals,
        mut tokens: watch::Receiver<Option<Secret>>,
        keep: impl Future<Output = Failure>,
    ) -> Result<ExitCode, Failure> {
        let mut keep = pin!(keep);
        let mut child = self.start(&mut tokens)?;
        if let Err(error) = sd_notify::notify(false, &[NotifyState::Ready]) {
            note(format_args!("cannot report readiness to NOTIFY_SOCKET: {error}"));
        }
        let mut phase = Phase::Running;
        let mut kill = KillTimer { timeout: self.options.kill_timeout.0, due: None };
        loop {
            tokio::select! {
                // A signal that has arrived is seen before the exit that would start a new child.
                biased;
                signal = signals.next() => {
                    child.signal(signal);
                    // A child may take SIGINT or SIGQUIT to mean something else, and carry on.
                    match phase {
                        Phase::Running if signal == Signal::TERM => phase = Phase::Stopping,
                        Phase::Restarting if asks_to_stop(signal) => phase = Phase::Stopping,
                        _ => continue,
                    }
                    kill.arm();
                }
                code = child.wait() => match phase {
                    Phase::Running | Phase::Stopping => return Ok(code?),
                    Phase::Failing(failure) => return Err(failure),
                    Phase::Restarting => {
                        child = self.start(&mut tokens)?;
                        (phase, kill.due) = (Phase::Running, None);
                    }
                },
                () = kill.fired() => {
                    note(format_args!("the command has not stopped within {}; killing it", Span(kill.timeout)));
                    child.signal(Signal::KILL);
                }
                failure = &mut keep, if !matches!(phase, Phase::Failing(_)) => {
                    if matches!(phase, Phase::Running) {
                        note(format_args!("stopping the command: {failure}"));
                        child.signal(Signal::TERM);
                        kill.arm();
                    }
                    phase = Phase::Failing(failure);
                }
                Ok(()) = tokens.changed(), if matches!(phase, Phase::Running) => match self.options.on_change {
                    OnChange::Restart => {
                        note("restarting the command");
                        child.signal(Signal::TERM);
                        kill.arm();
                        phase = Phase::Restarting;
                    }
                    OnChange::Signal(signal) => child.signal(signal),
                    OnChange::None => {}
                },
            }
        }
    }

    fn start(&self, tokens: &mut watch::Receiver<Option<Secret>>) -> Result<Child, Failure> {
        Child::start(&self.options.command, self.environment, tokens.borrow_and_update().as_ref())
    }
}

struct KillTimer {
    timeout: Duration,
    due: Option<Instant>,
}

impl KillTimer {
    /// A timer that is running is not put back.
    fn arm(&mut self) {
        self.due.get_or_insert(Instant::now() + self.timeout);
    }

    async fn fired(&mut self) {
        match self.due {
            Some(due) => sleep_until(due).await,
            None => std::future::pending().await,
        }
        self.due = None;
    }
}
