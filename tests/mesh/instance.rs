//! One copy of a service on the node: its files, and the `sibroker` commands that work on them.

use std::{collections::BTreeMap, ffi::OsString, fs, path::Path, process::Command};

use crate::{node::Node, support::*};

/// The short lease makes `run` hear soon of a rotation that a test has asked for.
pub const QUICK: &str = "--lease 8s --linger 1s";
/// A program that does nothing until it is stopped.
pub const IDLE: &str = "exec sleep 600";

pub struct Instance {
    /// The commands' working folder. It has the secrets in `secrets`.
    pub scratch: Scratch,
    pub variables: BTreeMap<&'static str, OsString>,
    service: String,
}

impl Instance {
    pub fn new(node: &Node, service: &str) -> Self {
        let variables = [
            ("SIBROKER_ADDR", node.broker.url.as_str().into()),
            ("SIBROKER_TOKEN", node.stack.node.as_str().into()),
            ("CONSUL_HTTP_ADDR", node.agent.url().into()),
            ("STATE_DIRECTORY", "state".into()),
            ("CONSUL", node.agent.binary.as_path().into()),
        ];
        Self { scratch: Scratch::new("instance").unwrap(), variables: variables.into(), service: service.into() }
    }

    /// Writes `service.json`, in the form that `--register` and `consul services register` take.
    pub fn define(&self, service: Value) {
        self.scratch.write("service.json", json!({"service": service}).to_string()).unwrap();
    }

    /// Starts a shell script under `run`, and waits until it has started. The script finds Consul's binary in `$CONSUL`.
    pub async fn run(&self, flags: &str, script: &str) -> Run {
        let script =
            format!(r#"echo "$CONSUL_GRPC_ADDR" > grpc; echo "$CONSUL_HTTP_ADDR" > http; echo $$ >> pids; {script}"#);
        let run = self.spawn(self.command(&format!("run {flags}")).args(["--", "sh", "-c", &script]));
        eventually("the program has started", async || !self.pids().is_empty()).await;
        run
    }

    /// Runs `fetch` or `release` to its end, which must be a success.
    pub async fn execute(&self, line: &str) {
        self.spawn(&mut self.command(line)).exits(0).await;
    }

    /// The process ID of each start of the program.
    pub fn pids(&self) -> Vec<String> {
        pids_in(self.scratch.path())
    }

    /// What the program is given: under the relay, the stand-in.
    pub fn given_token(&self) -> String {
        self.read("secrets/si_token")
    }

    pub fn real_token(&self) -> String {
        fs::read_to_string(self.scratch.join("secrets/relay_token")).unwrap_or_else(|_| self.given_token())
    }

    /// The relay's address for `http` or `grpc`, as the program was told it.
    pub fn address(&self, protocol: &str) -> String {
        self.read(protocol)
    }

    pub fn relay(&self) -> Http {
        Http::new(format!("http://{}", self.address("http")))
    }

    /// Has `run` rotate the token, and waits until the old one is gone from Consul. Returns the old one.
    pub async fn rotate(&self, node: &Node) -> String {
        let old = self.real_token();
        node.order("/v1/rotations", &old).await;
        node.stack.consul.wait_until_gone(&old).await;
        assert!(node.stack.consul.is_valid(&self.real_token()).await, "the old token went before a new one worked");
        old
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.scratch.join(file)).unwrap().trim().to_owned()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = sibroker();
        command.args(line.split_whitespace()).args(["--secrets-dir", "secrets"]);
        if !line.starts_with("release") {
            command.args(["--service", &self.service, "--node", "web-01"]);
        }
        command.envs(&self.variables).current_dir(self.scratch.path());
        command
    }

    fn spawn(&self, command: &mut Command) -> Run {
        Run(Process::spawn(command, &self.scratch.join("log"), Signal::KILL).unwrap(), self.service.clone())
    }
}

/// A `sibroker` command and its service. It shows what it and its program said if the test fails.
pub struct Run(pub Process, String);

impl Run {
    pub async fn exits(&mut self, code: i32) {
        assert_eq!(self.0.wait().await.unwrap().code(), Some(code), "of {}", self.1);
    }

    pub async fn stop(&mut self) {
        self.0.signal(Signal::TERM);
        self.0.wait().await.unwrap();
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.failure(&format!("ran for {}", self.1)));
        }
    }
}

/// Whether the program that was last started in this folder still runs. An orphan that nobody has reaped does not.
pub fn is_running(folder: &Path) -> bool {
    let stat = pids_in(folder).pop().and_then(|pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok());
    stat.is_some_and(|stat| !stat.contains(") Z "))
}

fn pids_in(folder: &Path) -> Vec<String> {
    fs::read_to_string(folder.join("pids")).unwrap_or_default().lines().map(String::from).collect()
}
