//! What the task is given: the files in its secrets directory, and the variables that point to them.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    os::unix::net::UnixListener,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    files::secrets::{
        self, CA_FILE, CERT_FILE, ENV_FILE, GRPC_SOCKET, HTTP_SOCKET, KEY_FILE, RELAY_TOKEN_FILE, TOKEN_FILE,
    },
    log::note,
    options::{Network, TaskOptions},
    relay,
    user::User,
};
use crate::{consul::Endpoint, files, model::Secret};

/// Each variable that names one of the node's TLS files, and the name of the task's copy.
const TLS_COPIES: [(&str, &str); 3] =
    [("CONSUL_CACERT", CA_FILE), ("CONSUL_CLIENT_CERT", CERT_FILE), ("CONSUL_CLIENT_KEY", KEY_FILE)];
const TLS_SWITCHES: [&str; 2] = ["CONSUL_HTTP_SSL", "CONSUL_HTTP_SSL_VERIFY"];
const TOKEN_VARIABLES: [&str; 2] = ["CONSUL_HTTP_TOKEN", "CONSUL_HTTP_TOKEN_FILE"];
/// The beginnings of the other variables that are about the node's own way to the agent, which only the relay takes.
const PAST_THE_RELAY: [&str; 3] = ["CONSUL_TLS_SERVER_NAME", "CONSUL_HTTP_AUTH", "CONSUL_GRPC_"];
/// The longest path that fits in a unix socket's address on both Linux and macOS.
const MAX_SOCKET_PATH_BYTES: usize = 103;

pub type Variables = BTreeMap<String, String>;

/// What `--relay` changes for the task.
pub struct Relayed {
    pub stand_in: Secret,
    /// The agent's gRPC port, if the node names one.
    pub grpc: Option<Endpoint>,
    /// With `--network bridge`, the relay's sockets are in the secrets directory. This is that, as the task sees it.
    pub socket_dir: Option<PathBuf>,
}

pub struct Environment {
    secrets_dir: PathBuf,
    pub user: Option<User>,
    /// The node's own way to Consul.
    pub consul: Endpoint,
    pub relayed: Option<Relayed>,
    /// Every variable for the task but the two that give it the token, and the relay's addresses.
    variables: Variables,
    /// The token's file as the task sees it. `None` if the user gave the task a token of their own.
    token_path: Option<String>,
    /// The name of each copy, and its source.
    tls_copies: Vec<(&'static str, PathBuf)>,
    shares_tls: bool,
    writes_env_file: bool,
}

impl Environment {
    /// For `run`, which sets the variables itself. It reads files and looks up the user, so it blocks.
    pub fn for_command(options: &TaskOptions, secrets_dir: &Path, has_relay: bool) -> Result<Self> {
        let consul = Endpoint::from_env()?;
        let task_dir = options.task_secrets_dir.as_deref().unwrap_or(secrets_dir);
        let task_path =
            |name| task_dir.join(name).to_str().map(String::from).context("--task-secrets-dir must be UTF-8");
        let relayed = has_relay.then(|| Relayed::new(options.network, task_dir, &consul)).transpose()?;
        let mut variables = if has_relay { Variables::new() } else { route_to_consul(options, &consul)? };
        let shares_tls = options.shares_tls && !has_relay;
        let mut tls_copies = Vec::new();
        if shares_tls {
            let sources = [&consul.tls.ca_file, &consul.tls.cert_file, &consul.tls.key_file];
            for ((variable, copy), source) in TLS_COPIES.into_iter().zip(sources) {
                let Some(source) = source else { continue };
                files::read_text(source).context(variable)?;
                variables.insert(variable.into(), task_path(copy)?);
                tls_copies.push((copy, source.clone()));
            }
        }
        let given = options.env.iter().map(|text| parse_assignment(text)).collect::<Result<Variables>>()?;
        let has_own_token = TOKEN_VARIABLES.iter().any(|name| given.contains_key(*name));
        let token_path = (!has_own_token).then(|| task_path(TOKEN_FILE)).transpose()?;
        variables.extend(given);
        let user = options.user.as_deref().map(User::look_up).transpose().context("--user")?.flatten();
        if let (Some(user), None) = (&user, &options.task_secrets_dir) {
            warn_if_out_of_reach(user, secrets_dir);
        }
        Ok(Self {
            secrets_dir: secrets_dir.to_owned(),
            user,
            consul,
            relayed,
            variables,
            token_path,
            tls_copies,
            shares_tls,
            writes_env_file: false,
        })
    }

    /// For `fetch`, which writes the variables to a file.
    pub fn for_env_file(options: &TaskOptions, secrets_dir: &Path) -> Result<Self> {
        let environment = Self { writes_env_file: true, ..Self::for_command(options, secrets_dir, false)? };
        // A value that the file cannot hold is refused now, before a token is made for nothing.
        env_file(&environment.variables(Some(&Secret::new(""))))?;
        Ok(environment)
    }

    /// The variables to set. They hold the token, or its stand-in.
    pub fn variables(&self, token: Option<&Secret>) -> Variables {
        let mut variables = self.variables.clone();
        if let (Some(token), Some(path)) = (self.for_task(token), &self.token_path) {
            variables.extend(TOKEN_VARIABLES.map(String::from).into_iter().zip([token.expose().into(), path.clone()]));
        }
        variables
    }

    /// Whether the command must not inherit this variable from us.
    pub fn withholds(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        let mut about_tls =
            TLS_COPIES.iter().map(|(variable, _)| variable).chain(&TLS_SWITCHES).chain(&["CONSUL_CAPATH"]);
        name.starts_with("SIBROKER_TOKEN")
            || name.starts_with("CONSUL_HTTP_TOKEN")
            // Readiness is ours to report.
            || name == "NOTIFY_SOCKET"
            || (!self.shares_tls && about_tls.any(|variable| *variable == name))
            || (self.relayed.is_some() && PAST_THE_RELAY.iter().any(|start| name.starts_with(start)))
    }

    fn for_task<'a>(&'a self, token: Option<&'a Secret>) -> Option<&'a Secret> {
        self.relayed.as_ref().map(|relayed| &relayed.stand_in).or(token)
    }

    /// Makes one of the relay's sockets. It blocks.
    pub fn listen(&self, name: &str) -> Result<UnixListener> {
        secrets::listen(&self.secrets_dir, self.user.as_ref(), name)
    }

    /// Makes the secrets directory, so that a bad path is found before it costs a token. It blocks.
    pub fn prepare_directory(&self) -> Result<()> {
        secrets::prepare(&self.secrets_dir, self.user.as_ref())
    }

    /// Writes every file, and blocks. The token goes last, so that whoever waits for it finds the rest.
    pub fn install(&self, token: Option<&Secret>) -> Result<()> {
        let mut wanted = Vec::new();
        for (copy, source) in &self.tls_copies {
            wanted.push((*copy, files::read_text(source)?));
        }
        if self.writes_env_file {
            wanted.push((ENV_FILE, env_file(&self.variables(token))?));
        }
        if let (Some(token), Some(_)) = (token, &self.relayed) {
            wanted.push((RELAY_TOKEN_FILE, token.expose().to_owned()));
        }
        wanted.extend(self.for_task(token).map(|token| (TOKEN_FILE, token.expose().to_owned())));
        secrets::write(&self.secrets_dir, self.user.as_ref(), &wanted)
    }
}

impl Relayed {
    fn new(network: Network, task_dir: &Path, consul: &Endpoint) -> Result<Self> {
        let socket_dir = (network == Network::Bridge).then(|| task_dir.to_owned());
        for socket in socket_dir.iter().flat_map(|dir| [HTTP_SOCKET, GRPC_SOCKET].map(|name| dir.join(name))) {
            ensure!(
                socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES,
                "{} is too long for a unix socket; give a shorter --secrets-dir or --task-secrets-dir",
                socket.display()
            );
        }
        let grpc = relay::grpc_endpoint(consul, |name| std::env::var(name).ok())?;
        Ok(Self { stand_in: relay::new_stand_in(), grpc, socket_dir })
    }
}

/// The variables that say where Consul is, and whether it speaks TLS.
fn route_to_consul(options: &TaskOptions, consul: &Endpoint) -> Result<Variables> {
    let mut variables = Variables::new();
    let mut set = |name: &str, value: &str| drop(variables.insert(name.into(), value.into()));
    if options.shares_tls {
        for name in TLS_SWITCHES {
            std::env::var(name)
                .iter()
                .map(|value| value.trim())
                .filter(|value| !value.is_empty())
                .for_each(|value| set(name, value));
        }
    }
    let Some(socket) = &options.consul_socket else {
        ensure!(options.network == Network::Host, "--network bridge needs --consul-socket, or `run --relay`");
        set("CONSUL_HTTP_ADDR", consul.address().trim_end_matches('/'));
        consul.tls.server_name.iter().for_each(|name| set("CONSUL_TLS_SERVER_NAME", name));
        return Ok(variables);
    };
    ensure!(options.network == Network::Bridge, "--consul-socket needs --network bridge");
    set("CONSUL_HTTP_ADDR", &format!("unix://{}", socket.trim_start_matches("unix://")));
    if consul.uses_tls() {
        set("CONSUL_TLS_SERVER_NAME", "localhost");
        // The node may ask for TLS only by the `https://` in its address, which a socket's address cannot carry.
        if options.shares_tls && !consul.ssl {
            set("CONSUL_HTTP_SSL", "true");
        }
    }
    Ok(variables)
}

/// Only a warning: the directories above the secrets directory are not ours to change.
fn warn_if_out_of_reach(user: &User, secrets_dir: &Path) {
    let mut parents = secrets_dir.ancestors().skip(1);
    if let Some(closed) = parents.find(|path| path.metadata().is_ok_and(|metadata| !user.can_enter(&metadata))) {
        note(format_args!("the mode of {} does not let --user reach the secrets directory", closed.display()));
    }
}

/// The text is not repeated in the error, as it may be a secret.
fn parse_assignment(text: &str) -> Result<(String, String)> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| is_name(name))
        .context("--env must be NAME=VALUE, with a name of letters, digits and '_' that does not start with a digit")?;
    Ok((name.into(), value.into()))
}

/// Lines that mean the same to a shell and to systemd. Only values that need it are quoted, as Docker keeps quotes.
fn env_file(variables: &Variables) -> Result<String> {
    let line = |(name, value): (&String, &String)| {
        ensure!(!value.contains(['\n', '\r']), "{name} has a line break, which {ENV_FILE} cannot hold");
        if value.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:,@%+=".contains(c)) {
            return Ok(format!("{name}={value}\n"));
        }
        let escaped = ['\\', '"', '$', '`'].iter().fold(value.clone(), |text, c| text.replace(*c, &format!("\\{c}")));
        Ok(format!("{name}=\"{escaped}\"\n"))
    };
    variables.iter().map(line).collect()
}
