//! The variables that no help lists, and the files on a node. Each variable is tried, and is a fact if it has an effect.

use std::os::unix::{fs::PermissionsExt, net::UnixDatagram};

use super::facts::Facts;
use crate::support::{
    instance::{Instance, WEB, exits},
    *,
};

pub async fn environment(build: Build, stack: &Stack, broker: &Broker) -> Facts {
    let authority = Authority::generate();
    let mut facts = server_variables(build, stack, &authority.localhost()).await;
    facts.extend(node_variables_and_files(build, Instance::new(stack, &broker.url), &authority).await);
    facts
}

async fn server_variables(build: Build, stack: &Stack, identity: &Identity) -> Facts {
    let (scratch, proxy) = (Scratch::new("environment").unwrap(), ConsulProxy::start(stack.consul.url()));
    let setup = stack.setup().build(build);
    let through_proxy = setup.clone().consul_at(proxy.url()).env("CONSUL_HTTP_AUTH", "user:password");
    let through_proxy = through_proxy.without_env("SIBROKER_DATABASE_URL").env("DATABASE_URL", stack.postgres.url());
    let broker = through_proxy.start().await;
    stack.status(&broker).await;
    let calls = proxy.requests(When::token_self());
    let mut tried = vec![
        ("DATABASE_URL", broker.get("/readyz").await.status == 200),
        ("CONSUL_HTTP_ADDR", !calls.is_empty()),
        ("CONSUL_HTTP_TOKEN", !proxy.requests(When::any().token(&stack.broker_token)).is_empty()),
        ("CONSUL_HTTP_AUTH", calls.iter().any(|call| call.header("authorization").is_some())),
    ];

    // `doctor` reads the server's settings, and ends by itself whether or not a bad value is noticed.
    let with_token_file = setup.clone().consul_at(proxy.url()).file("token", stack.operator.as_str());
    with_token_file.env("CONSUL_HTTP_TOKEN_FILE", "token").command("doctor", &scratch).output().unwrap();
    tried.push(("CONSUL_HTTP_TOKEN_FILE", !proxy.requests(When::any().token(&stack.operator)).is_empty()));
    let with_tls = setup.consul_at(format!("https://{}", stack.consul.address()));
    let with_tls = with_tls.env("CONSUL_CLIENT_CERT", &identity.cert_file).env("CONSUL_CLIENT_KEY", &identity.key_file);
    for (variable, bad_value, complaint) in [
        ("CONSUL_CACERT", "no-such-file", "no-such-file"),
        ("CONSUL_CAPATH", "no-such-file", "no-such-file"),
        ("CONSUL_CLIENT_CERT", "no-such-file", "no-such-file"),
        ("CONSUL_CLIENT_KEY", "no-such-file", "no-such-file"),
        ("CONSUL_HTTP_SSL", "maybe", "CONSUL_HTTP_SSL"),
        ("CONSUL_HTTP_SSL_VERIFY", "maybe", "CONSUL_HTTP_SSL_VERIFY"),
        ("CONSUL_TLS_SERVER_NAME", "not a name", "server name"),
    ] {
        let output = with_tls.clone().env(variable, bad_value).command("doctor", &scratch).output().unwrap();
        tried.push((variable, String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).contains(complaint)));
    }
    let was_useless = |(_, had_effect): &(_, bool)| build == Build::Released && !had_effect;
    assert!(!tried.iter().any(was_useless), "a try that has no effect on the release pins nothing: {tried:?}");
    tried.into_iter().filter(|(_, had_effect)| *had_effect).map(|(name, _)| format!("server reads {name}")).collect()
}

async fn node_variables_and_files(build: Build, instance: Instance, authority: &Authority) -> Facts {
    let (identity, notices) = (authority.localhost(), listen_for_notices(&instance.scratch));
    let command = |subcommand| {
        let mut command = instance.command(build, &format!("{subcommand} {WEB}"));
        command.env("CONSUL_CACERT", &authority.file).env("CONSUL_TLS_SERVER_NAME", "localhost");
        command.env("CONSUL_CLIENT_CERT", &identity.cert_file).env("CONSUL_CLIENT_KEY", &identity.key_file);
        command.env("CONSUL_HTTP_SSL", "false").env("CONSUL_HTTP_SSL_VERIFY", "true");
        command
    };
    let variables = |text: &str| -> Vec<String> {
        text.lines()
            .filter(|line| line.starts_with("CONSUL_"))
            .map(|line| line.split('=').next().unwrap().into())
            .collect()
    };

    exits(&mut instance.spawn(&mut command("fetch")), 0).await;
    // It has no other way to its credential.
    let mut facts = Facts::from(["fetch reads SIBROKER_TOKEN".to_owned()]);
    facts.extend(instance.scratch.join("state").exists().then(|| "fetch reads STATE_DIRECTORY".to_owned()));
    for (name, content) in instance.files("secrets") {
        let mode = instance.secrets_dir().join(&name).metadata().unwrap().permissions().mode() & 0o777;
        facts.insert(format!("fetch writes {name} with mode {mode:o}"));
        facts.extend(variables(&content).iter().map(|variable| format!("fetch puts {variable} in {name}")));
    }

    let mut run = command("run");
    let said =
        exits(&mut instance.spawn(run.env("NOTIFY_SOCKET", instance.scratch.join("notify")).args(["--", "env"])), 0)
            .await;
    facts.extend(variables(&said).iter().map(|variable| format!("run gives its command {variable}")));
    facts.extend(was_told_ready(&notices).then(|| "run reads NOTIFY_SOCKET".to_owned()));
    facts
}

/// Stands in for systemd, at the socket `notify`.
fn listen_for_notices(scratch: &Scratch) -> UnixDatagram {
    let socket = UnixDatagram::bind(scratch.join("notify")).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(10))).unwrap();
    socket
}

fn was_told_ready(socket: &UnixDatagram) -> bool {
    let mut notice = [0; 256];
    socket.recv(&mut notice).is_ok_and(|length| notice[..length].starts_with(b"READY=1"))
}
