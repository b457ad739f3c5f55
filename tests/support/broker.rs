use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    net::SocketAddr,
    ops::Deref,
    process::{Command, ExitStatus},
};

use anyhow::ensure;
use rustix::process::Signal;
use serde_json::Value;

use super::{Http, Port, Process, Request, Scratch};

/// Which `sibroker` binary.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Build {
    /// Built from this checkout.
    #[default]
    Current,
    /// Built from the last release, by `scripts/check-upgrade` or `scripts/record-release`.
    Released,
}

impl Build {
    /// The binary, with no variable but `PATH`.
    pub fn command(self) -> Command {
        let mut command = Command::new(match self {
            Self::Current => env!("CARGO_BIN_EXE_sibroker").into(),
            Self::Released => std::env::var_os("SIBROKER_TEST_RELEASED")
                .expect("run scripts/check-upgrade or scripts/record-release, which build the release"),
        });
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }
}

/// The real binary, with no variable but `PATH`.
pub fn sibroker() -> Command {
    Build::Current.command()
}

/// A line for a key file.
pub fn new_key() -> String {
    hex::encode(std::array::from_fn::<u8, 32, _>(|_| fastrand::u8(..)))
}

/// How to start a server. Those started from clones of one setup are replicas.
///
/// Each runs in a folder of its own, so a setting can name a `file` by its bare name.
#[derive(Clone, Default)]
pub struct BrokerSetup {
    build: Build,
    variables: BTreeMap<String, OsString>,
    flags: Vec<String>,
    files: BTreeMap<String, Vec<u8>>,
}

impl BrokerSetup {
    /// With a new key, in the file `keys`.
    pub fn new(database_url: &str, consul_address: &str, consul_token: &str) -> Self {
        Self::default()
            .set("database_url", database_url)
            .file("keys", new_key())
            .set("key_file", "keys")
            .set("drain_delay", "0s")
            .env("CONSUL_HTTP_ADDR", consul_address)
            .env("CONSUL_HTTP_TOKEN", consul_token)
    }

    pub fn build(self, build: Build) -> Self {
        Self { build, ..self }
    }

    /// A setting, by its variable: `set("rate_limit", "0")`.
    pub fn set(self, setting: &str, value: impl AsRef<OsStr>) -> Self {
        self.env(&format!("SIBROKER_{}", setting.to_uppercase()), value)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.insert(name.to_owned(), content.into());
        self
    }

    pub fn config(self, toml: &str) -> Self {
        self.file("sibroker.toml", toml).set("config", "sibroker.toml")
    }

    /// Sends its calls to Consul here instead, such as to a proxy.
    pub fn consul_at(self, address: impl ToString) -> Self {
        self.env("CONSUL_HTTP_ADDR", address.to_string())
    }

    /// Writes the files into `folder`, and gives a subcommand (`server`, `doctor`) that runs there with these settings.
    pub fn command(&self, subcommand: &str, folder: &Scratch) -> Command {
        for (name, content) in &self.files {
            folder.write(name, content).unwrap();
        }
        let mut command = self.build.command();
        command.arg(subcommand).args(&self.flags).envs(&self.variables).current_dir(folder.path());
        command
    }

    pub async fn start(&self) -> Broker {
        let mut broker = self.spawn();
        broker.wait_until_serving().await;
        broker
    }

    /// Does not wait for it to serve.
    pub fn spawn(&self) -> Broker {
        let (scratch, port) = (Scratch::new("broker").unwrap(), Port::reserve().unwrap());
        let mut command = self.command("server", &scratch);
        if !self.variables.contains_key("SIBROKER_LISTEN") {
            command.env("SIBROKER_LISTEN", port.address().to_string());
        }
        let process = Process::spawn(&mut command, &scratch.join("log"), Signal::KILL).unwrap();
        Broker { process, scratch, http: Http::new(format!("http://{}", port.address())), command, port }
    }

    /// Asserts that the server refuses to start, and returns what it said.
    pub async fn refused(&self) -> String {
        let mut broker = self.spawn();
        let status = broker.process.wait().await.unwrap();
        assert!(matches!(status.code(), Some(1 | 2)), "{status}: {}", broker.log());
        broker.log()
    }
}

/// A running `sibroker server`. It derefs to an [`Http`] client for itself, and shows its log if the test fails.
pub struct Broker {
    pub process: Process,
    /// Its working folder, with its files.
    pub scratch: Scratch,
    /// Replace it if the server speaks TLS.
    pub http: Http,
    command: Command,
    port: Port,
}

impl Broker {
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Of all its runs.
    pub fn log(&self) -> String {
        self.process.log()
    }

    pub async fn wait_until_serving(&mut self) {
        let http = Http::new(format!("http://{}", self.address()));
        let probe = || async {
            // A TLS listener answers too, though not in HTTP.
            let silent = http.get("/healthz").try_send().await.is_err_and(|no| no.is_connect() || no.is_timeout());
            ensure!(!silent, "nothing answers");
            Ok(())
        };
        self.process.wait_until(probe).await.unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// SIGTERM, and waits for its exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.process.wait().await.unwrap()
    }

    /// Starts it again on the same port and files, after `kill -9` if it still runs.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = Process::spawn(&mut self.command, &self.scratch.join("log"), Signal::KILL).unwrap();
        self.wait_until_serving().await;
    }

    pub fn allocate(&self, id: &str, token: &str, body: &Value) -> Request {
        self.put(&format!("/v1/allocations/{id}")).token(token).json(body)
    }

    pub fn renew(&self, id: &str, lease_key: &str) -> Request {
        self.post(&format!("/v1/allocations/{id}/renew")).lease_key(lease_key)
    }

    pub fn release(&self, id: &str, lease_key: &str) -> Request {
        self.delete(&format!("/v1/allocations/{id}")).lease_key(lease_key)
    }

    /// The sum of the series that have these labels, or 0 if there is none yet:
    /// `metric("sibroker_tokens", &[("state", "active")])`.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.get("/metrics").await.expect(200).text;
        let samples = page.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| labels.iter().all(|(label, value)| series.contains(&format!("{label}=\"{value}\""))))
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .sum()
    }
}

impl Deref for Broker {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.http
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.process.failure(&format!("served {}", self.address())));
        }
    }
}
