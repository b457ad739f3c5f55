//! Running a command to its end, and reading what it printed.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use crate::support::*;

/// Someone at a shell, with the brokers' address and a token in the environment.
pub struct User {
    address: String,
    token: String,
}

impl User {
    pub fn new(address: &str, token: &str) -> Self {
        Self { address: address.into(), token: token.into() }
    }

    pub fn environment(&self) -> [(&str, &str); 2] {
        [("SIBROKER_ADDR", &self.address), ("SIBROKER_TOKEN", &self.token)]
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = sibroker();
        command.args(line.split_whitespace()).envs(self.environment());
        command
    }

    pub async fn run(&self, line: &str) -> Ran {
        run(self.command(line)).await
    }

    pub async fn answering(&self, line: &str, answer: &str) -> Ran {
        let scratch = Scratch::new("answer").unwrap();
        let input = std::fs::File::open(scratch.write("answer", answer).unwrap()).unwrap();
        run_with(self.command(line), input.into(), Stdio::piped()).await
    }

    pub async fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).await.exits(0).json()
    }

    /// One field of each item in a list.
    pub async fn listed(&self, line: &str, field: &str) -> Vec<String> {
        let items = self.json(line).await;
        items.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
    }
}

/// A command that takes the server's settings, such as `doctor`.
pub async fn run_on(setup: &BrokerSetup, subcommand: &str) -> Ran {
    run(setup.command(subcommand, &Scratch::new(subcommand).unwrap())).await
}

pub async fn run(command: Command) -> Ran {
    run_with(command, Stdio::null(), Stdio::piped()).await
}

pub async fn run_with(command: Command, stdin: Stdio, stdout: Stdio) -> Ran {
    let arguments = command.get_args().map(|argument| argument.display().to_string()).collect::<Vec<_>>().join(" ");
    let mut command = tokio::process::Command::from(command);
    let child = command.stdin(stdin).stdout(stdout).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let output = tokio::time::timeout(Duration::from_secs(120), child.wait_with_output()).await;
    let output = output.expect(&arguments).unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { arguments, code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub struct Ran {
    arguments: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts that a line of stdout has these words, however they are spaced.
    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(self.stdout.lines().any(|line| squeezed(line).contains(words)), "no {words:?} from {self}");
        self
    }

    /// Asserts that stderr has these words.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} from {self}");
        self
    }

    #[track_caller]
    pub fn hides(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "{text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { arguments, code, stdout, stderr } = self;
        write!(f, "`{arguments:.200}`, exit {code:?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// A broker with the grant `web` and three allocations: `one` and `two` for `web`, through the grant on the nodes
/// `web-01` and `web-02`, and `three` for `api`, with no node.
pub struct Fleet {
    pub broker: Broker,
    pub stack: Stack,
    /// Between the broker and Consul.
    pub proxy: ConsulProxy,
    pub admin: User,
    pub issued: [Reply; 3],
}

impl Fleet {
    pub async fn start() -> Self {
        let stack = Stack::start().await;
        let proxy = ConsulProxy::start(stack.consul.url());
        let broker = stack.setup().consul_at(proxy.url()).start().await;
        stack.grant_web(&broker).await;
        let on_node = async |id, node| {
            let mut body = allocation_of("web");
            body["node"] = json!(node);
            body["lease"] = json!("1h");
            broker.allocate(id, &stack.consul.node_token(node).await, &body).await.expect(201)
        };
        let (one, two) = (on_node("one", "web-01").await, on_node("two", "web-02").await);
        let operator = stack.consul.operator_token("api").await;
        let three = broker.allocate("three", &operator, &allocation_of("api")).await.expect(201);
        Self { admin: User::new(&broker.url, &stack.admin), issued: [one, two, three], broker, stack, proxy }
    }

    pub fn user(&self, token: &str) -> User {
        User::new(&self.broker.url, token)
    }

    /// The IDs of the allocations that have not ended, in order.
    pub async fn active(&self) -> Vec<String> {
        let listed = self.broker.list("/v1/allocations?state=active", &self.stack.admin).await;
        let mut ids: Vec<_> = listed.iter().map(|item| item["id"].as_str().unwrap().to_owned()).collect();
        ids.sort();
        ids
    }
}
