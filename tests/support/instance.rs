//! An instance: one copy of a service on the node `web-01`. The node commands of either build can work on its files.

use std::{fs, path::PathBuf, process::Command};

use super::{Build, Process, Scratch, Signal, Stack};

/// The flags of `run` and `fetch` in the recommended set-up. They need [`Stack::grant_web`].
pub const WEB: &str = "--service web --node web-01 --lease 24h";

pub struct Instance {
    /// The commands' working folder, which holds `secrets` and `state`.
    pub scratch: Scratch,
    /// Where the commands look for a broker.
    pub broker_url: String,
    consul_url: String,
    node_token: String,
}

impl Instance {
    pub fn new(stack: &Stack, broker_url: &str) -> Self {
        let (scratch, broker_url) = (Scratch::new("instance").unwrap(), broker_url.to_owned());
        Self { scratch, broker_url, consul_url: stack.consul.url(), node_token: stack.node.clone() }
    }

    /// `line` is a subcommand and its flags.
    pub fn command(&self, build: Build, line: &str) -> Command {
        let mut command = build.command();
        command.args(line.split_whitespace()).args(["--secrets-dir", "secrets"]).current_dir(self.scratch.path());
        command.env("SIBROKER_ADDR", &self.broker_url).env("SIBROKER_TOKEN", &self.node_token);
        command.env("CONSUL_HTTP_ADDR", &self.consul_url).env("STATE_DIRECTORY", "state");
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(command, &self.scratch.join(&format!("{}.log", uuid::Uuid::new_v4())), Signal::KILL).unwrap()
    }

    /// Runs a command to its end, and asserts its exit code.
    pub async fn expect(&self, code: i32, build: Build, line: &str) {
        exits(&mut self.spawn(&mut self.command(build, line)), code).await;
    }

    /// Absolute and without links, as the commands name it in the state.
    pub fn secrets_dir(&self) -> PathBuf {
        self.scratch.path().canonicalize().unwrap().join("secrets")
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.secrets_dir().join("si_token")).unwrap()
    }

    /// The name and content of each file in `secrets` or `state`, by name.
    pub fn files(&self, folder: &str) -> Vec<(String, String)> {
        let entries = self.scratch.join(folder).read_dir().unwrap().map(Result::unwrap);
        let read =
            |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap());
        let mut files: Vec<_> = entries.map(read).collect();
        files.sort();
        files
    }
}

/// Waits for its end, asserts its exit code, and returns what it said.
pub async fn exits(process: &mut Process, code: i32) -> String {
    let status = process.wait().await.unwrap();
    assert_eq!(status.code(), Some(code), "{}", process.log());
    process.log()
}
