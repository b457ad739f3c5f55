//! The parts of `deploy` that can run without a container engine or a service manager.

use std::{fs, process::Command};

use crate::{adapted, command::*, shipped, support::*};

#[tokio::test]
async fn the_compose_stack_bootstraps_secrets_that_a_broker_can_use() {
    let (scratch, ports) = (Scratch::new("compose").unwrap(), [(); 3].map(|()| Port::reserve().unwrap()));
    let [http, server, serf] = &ports;
    let mut agent = Command::new("consul");
    agent.args(["agent", "-dev", "-config-file"]).arg(shipped("deploy/compose/consul.hcl"));
    agent.arg(format!("-hcl=ports {{ http={http} server={server} serf_lan={serf} serf_wan=-1 dns=-1 grpc=-1 }}"));
    let _consul = Process::spawn(&mut agent, &scratch.join("log"), Signal::KILL).unwrap();

    let bootstrap = async || {
        let mut script = Command::new("sh");
        script.arg(shipped("deploy/compose/bootstrap.sh")).arg(scratch.path()).arg(shipped("deploy/consul"));
        script.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        script.env("CONSUL_HTTP_ADDR", http.address().to_string());
        let ran = run(script).await.exits(0);
        let files = ["admin/consul-token", "broker/consul-token", "broker/keys", "postgres/password"];
        let secrets = files.map(|file| fs::read_to_string(scratch.join(file)).unwrap().trim().to_owned());
        secrets.iter().fold(ran, |ran, secret| ran.hides(secret));
        secrets
    };
    let secrets = bootstrap().await;
    assert_eq!(bootstrap().await, secrets, "a second start changed them");
    let [management_token, broker_token, key, password] = secrets;
    assert!(fs::read_to_string(scratch.join("broker/database-url")).unwrap().contains(&format!(":{password}@")));

    let postgres = postgres().await;
    let setup = BrokerSetup::new(&postgres.url(), &http.address().to_string(), &broker_token);
    let broker = setup.file("keys", key).start().await;
    broker.allocate("first", &management_token, &allocation_of("web")).await.expect(201);
}

#[tokio::test]
async fn the_shipped_settings_files_start_a_server() {
    let (stack, authority) = (Stack::start().await, Authority::generate());
    let identity = authority.localhost();
    for (path, consul) in [
        ("deploy/systemd/sibroker.toml", "127.0.0.1:8500"),
        ("deploy/kubernetes/sibroker.toml", "https://consul-server.consul.svc:8501"),
    ] {
        let metrics = Port::reserve().unwrap();
        let changes = [(consul, stack.consul.url()), ("0.0.0.0:8651", metrics.address().to_string())];
        let mut toml = adapted(path, &changes);
        for folder in ["/etc/sibroker/secrets/", "/etc/sibroker/tls/", "/etc/sibroker/"] {
            toml = toml.replace(folder, "");
        }
        let setup = BrokerSetup::default().config(&toml).file("keys", new_key());
        let setup = setup.file("database-url", stack.postgres.url()).file("consul-token", &*stack.broker_token);
        let setup = setup.file("tls.crt", &*identity.cert_pem).file("tls.key", &*identity.key_pem);
        let mut broker = setup.file("consul-ca.pem", &*authority.pem).start().await;
        broker.http = authority.https(&format!("https://{}", broker.address()), None);
        stack.issue(&broker, &path.replace('/', ".")).await;
        Http::new(format!("http://{}", metrics.address())).get("/readyz").await.expect(200);
    }
}
