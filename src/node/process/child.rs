//! Starting the command: as its user, with its variables, and tied to our own life.
//!
//! If `run` is killed, nobody renews or releases the token, so the command must die too. Two things see to that: on
//! Linux a parent-death signal, and everywhere the *watchdog*, a shell that waits for our end.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    process::{ExitCode, Stdio},
};

use anyhow::Context;
use rustix::process::{Pid, Signal};
use tokio::process::Command;

use crate::{
    exit,
    model::{Secret, printable},
    node::{
        environment::{Environment, Variables},
        failure::Failure,
        log::note,
        user::User,
    },
};

pub struct Child {
    process: tokio::process::Child,
    /// Its own process group, which holds whatever it starts.
    group: Option<Pid>,
    _watchdog: Option<tokio::process::Child>,
}

impl Child {
    /// `route` has the relay's addresses. Call it on the main thread: Linux ties the child to the thread that started it.
    pub fn start(
        words: &[OsString],
        environment: &Environment,
        route: &Variables,
        token: Option<&Secret>,
    ) -> Result<Self, Failure> {
        let (program, arguments) = words.split_first().context("no command was given").map_err(Failure::Usage)?;
        let mut command = Command::new(program);
        command.args(arguments).kill_on_drop(true);
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !environment.withholds(name)));
        if let Some(account) = environment.user.as_ref().and_then(|user| user.account.as_ref()) {
            command.env("HOME", &account.dir).env("USER", &account.name).env("LOGNAME", &account.name);
        }
        command.envs(route).envs(environment.variables(token));
        confine(&mut command, environment.user.clone());
        // Only the terminal's foreground group may read it, so with a terminal the command stays in our group.
        let leads_group = !io::stdin().is_terminal();
        if leads_group {
            command.process_group(0);
        }
        let cannot_start = |cause| Failure::CannotStart { program: printable(&program.to_string_lossy(), 300), cause };
        let process = command.spawn().map_err(cannot_start)?;
        let pid = pid_of(&process).context("the command has no process ID")?;
        let target = if leads_group { -pid.as_raw_pid() } else { pid.as_raw_pid() };
        // An image may have no shell. There, Linux's parent-death signal still ends the command itself.
        Ok(Self { process, group: leads_group.then_some(pid), _watchdog: watchdog(target).ok() })
    }

    /// Does nothing once the child has been waited for, so its ID cannot be another process's.
    pub fn signal(&self, signal: Signal) {
        if let Some(Err(error)) = pid_of(&self.process).map(|pid| rustix::process::kill_process(pid, signal)) {
            note(format_args!("cannot signal the command: {error}"));
        }
    }

    /// Its exit code as a shell would report it. What it leaves running is killed, as its token is about to go.
    pub async fn wait(&mut self) -> anyhow::Result<ExitCode> {
        let status = self.process.wait().await.context("cannot wait for the command")?;
        if let Some(group) = self.group.take() {
            // Usually the group is empty by now.
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        Ok(exit::of(status))
    }
}

fn pid_of(process: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(process.id()?.try_into().ok()?)
}

/// The standard library can set neither supplementary groups nor a parent-death signal.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn confine(command: &mut Command, user: Option<User>) {
    use nix::unistd::{setgid, setgroups, setuid};

    let parent = rustix::process::getpid();
    let before_exec = move || {
        if let Some(user) = &user {
            setgroups(&user.groups)?;
            setgid(user.gid)?;
            setuid(user.uid)?;
        }
        // This comes last, as a change of user clears it. It never fires for a parent that is dead already, so check.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: between fork and exec the closure only makes system calls: it allocates nothing and takes no lock.
    unsafe { command.pre_exec(before_exec) };
}

#[cfg(not(target_os = "linux"))]
fn confine(command: &mut Command, user: Option<User>) {
    if let Some(user) = user {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
}

/// A shell that kills `target` when its input closes, as it does when we die. Dropping the handle kills the shell first.
/// A parent-death signal exists on Linux alone, misses grandchildren, and is lost when the command changes its user.
fn watchdog(target: i32) -> io::Result<tokio::process::Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"read -r _; kill -s KILL -- "$1""#, "sibroker-watchdog", &target.to_string()]);
    shell.env_clear().process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()
}
