//! Files and outputs that hang. A FIFO stands in for a hanging disk: a read of it blocks the thread in the kernel.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Command, Stdio},
};

use crate::{machine::*, support::*};

/// Notes SIGUSR1 and SIGTERM, and carries on after both.
const DEAF: &str = r#"
    for name in USR1 TERM; do trap "echo $name >> events" $name; done
    echo "start $$ $CONSUL_HTTP_TOKEN" >> events
    while :; do sleep 0.1; done"#;

/// A file that nobody can read until [`Self::recover`].
struct HangingFile {
    path: PathBuf,
    /// Readers wait for as long as this is open.
    writer: File,
}

impl HangingFile {
    fn replace(path: PathBuf) -> Self {
        let path = path.canonicalize().unwrap();
        let fifo = path.with_extension("fifo");
        assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        let writer = File::options().read(true).write(true).open(&fifo).unwrap();
        fs::copy(&path, path.with_extension("saved")).unwrap();
        fs::rename(fifo, &path).unwrap();
        Self { path, writer }
    }

    /// Waits until this many reads of it hang in the parent of `command`, which is `run`.
    async fn holds(&self, reads: usize, command: &Start) {
        let status = fs::read_to_string(format!("/proc/{}/status", command.pid)).unwrap();
        let run = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim();
        eventually("run hangs on the file", async || {
            let open = fs::read_dir(format!("/proc/{run}/fd")).unwrap().flatten();
            open.filter(|entry| entry.path().read_link().is_ok_and(|target| target == self.path)).count() >= reads
        })
        .await;
    }

    fn recover(self) {
        fs::rename(self.path.with_extension("saved"), &self.path).unwrap();
        drop(self.writer);
    }
}

/// Has `variable` name a CA file, and returns that file.
fn with_ca_file(machine: &mut Machine, variable: &str) -> PathBuf {
    let path = machine.scratch.join("ca.pem");
    fs::copy(&Authority::generate().file, &path).unwrap();
    machine.set(variable, &path);
    path
}

#[tokio::test]
async fn signals_and_the_kill_get_through_while_a_new_token_hangs_on_its_way_to_the_disk() {
    let (stack, broker, mut machine) = granted().await;
    let ca_file = with_ca_file(&mut machine, "CONSUL_CACERT");
    let mut run = machine.run("--lease 8s --kill-timeout 1s", DEAF);
    let start = machine.nth_start(1).await;
    let file = HangingFile::replace(ca_file);
    stack.lose_token(&broker, &start.token).await;
    // One read is for the connection to the agent. The other is for the task's copy, in the job that writes the token.
    file.holds(2, &start).await;

    run.0.signal(Signal::USR1);
    machine.saw("USR1").await;
    run.0.signal(Signal::TERM);
    eventually("the command is killed", async || !start.is_running()).await;

    // The job now writes a token that nothing needs, and the release must come after it.
    file.recover();
    run.exits(137).await;
    assert!(machine.list("run/web").is_empty() && machine.list("state").is_empty());
    stack.consul.wait_until_clean().await;
}

#[tokio::test]
async fn a_tls_file_that_hangs_holds_up_neither_renewals_nor_a_revocation() {
    let (stack, broker, mut machine) = granted().await;
    let ca_file = with_ca_file(&mut machine, "SIBROKER_CACERT");
    let (mut run, start) = machine.start("--lease 12s").await;
    let file = HangingFile::replace(ca_file);
    file.holds(1, &start).await;
    stack.renewed_twice(&broker, &machine.id()).await;
    stack.revoke(&broker, &machine.id()).await;
    assert_names(&run.exits(77).await, "revoked");
}

#[tokio::test]
async fn a_log_that_nobody_reads_does_not_keep_the_command_from_being_killed() {
    let (stack, broker, machine) = granted().await;
    let mut command = machine.command("run --lease 8s --kill-timeout 1s");
    // The command fills the pipe that it shares with `run`.
    command.args(["--", "sh", "-c", &format!("head -c 4000000 /dev/zero >&2 & {STUBBORN}")]);
    let mut run = tokio::process::Command::from(command).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let start = machine.nth_start(1).await;
    stack.revoke(&broker, &machine.id()).await;
    eventually("run has exited", async || run.try_wait().unwrap().is_some()).await;
    assert!(run.wait().await.unwrap().code() == Some(77) && !start.is_running());
}
