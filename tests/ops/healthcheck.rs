use crate::{command::*, support::*};

#[tokio::test]
async fn it_tells_alive_from_ready_from_gone() {
    let (mut stack, mut broker) = Stack::with_broker().await;
    // As in the image: the server listens on every address, and the check picks loopback.
    let alive = BrokerSetup::default().set("listen", format!("0.0.0.0:{}", broker.address().port()));
    let ready = alive.clone().flag("--ready");
    run_on(&ready, "healthcheck").await.exits(0);
    stack.postgres.crash();
    run_on(&ready, "healthcheck").await.exits(1).says("/readyz");
    run_on(&alive, "healthcheck").await.exits(0);
    broker.kill();
    run_on(&alive, "healthcheck").await.exits(1).says("no answer");
}

#[tokio::test]
async fn it_reaches_a_server_that_speaks_tls() {
    let (stack, authority) = (Stack::start().await, Authority::generate());
    let identity = authority.issue(&["sibroker.internal"], 30);
    let tls = stack.setup().set("tls_cert", &identity.cert_file).set("tls_key", &identity.key_file);
    let broker = tls.start().await;
    run_on(&tls.clone().set("listen", broker.address().to_string()), "healthcheck").await.exits(0);

    let (mutual, metrics) = (tls.set("tls_client_ca", &authority.file), Port::reserve().unwrap());
    run_on(&mutual, "healthcheck").await.exits(1).says("metrics_listen");
    let mutual = mutual.set("metrics_listen", metrics.address().to_string());
    let _broker = mutual.start().await;
    eventually("the check passes", async || run_on(&mutual, "healthcheck").await.code == Some(0)).await;
}
