//! The API over TLS, with real handshakes.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::common::*;

fn serving(stack: &Stack, identity: &Identity) -> BrokerSetup {
    let files = stack.setup().file("tls.crt", identity.cert_pem.as_str()).file("tls.key", identity.key_pem.as_str());
    files.set("tls_cert", "tls.crt").set("tls_key", "tls.key")
}

fn https_url(broker: &Broker) -> String {
    format!("https://{}", broker.address())
}

async fn answers(http: &Http) -> bool {
    http.get("/healthz").try_send().await.is_ok_and(|reply| reply.status == 200)
}

/// One connection, which nothing opens again behind the test's back.
async fn connect(broker: &Broker, authority: &Authority) -> TlsStream<TcpStream> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.pem.as_bytes()).unwrap()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let stream = TcpStream::connect(broker.address()).await.unwrap();
    TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), stream).await.unwrap()
}

#[tokio::test]
async fn it_serves_tls_and_nothing_else() {
    let (stack, authority) = (Stack::start().await, Authority::generate());
    let mut broker = serving(&stack, &authority.localhost()).start().await;
    assert!(!answers(&broker).await);
    assert!(!answers(&Authority::generate().https(&https_url(&broker), None)).await);
    let _never_shakes_hands = TcpStream::connect(broker.address()).await.unwrap();

    broker.http = authority.https(&https_url(&broker), None);

    stack.issue_use_and_release(&broker, "a").await;
}

#[tokio::test]
async fn a_client_ca_lets_in_only_its_own_good_certificates() {
    let (stack, authority, clients) = (Stack::start().await, Authority::generate(), Authority::generate());
    let setup = serving(&stack, &authority.localhost()).file("clients.pem", clients.pem.as_str());
    let mut broker = setup.set("tls_client_ca", "clients.pem").start().await;
    let url = https_url(&broker);

    for identity in [None, Some(clients.expired()), Some(authority.localhost())] {
        assert!(!answers(&authority.https(&url, identity.as_ref())).await);
    }
    broker.http = authority.https(&url, Some(&clients.localhost()));
    stack.issue(&broker, "a").await;
    broker.get("/v1/tokens").await.problem(401, "unauthenticated");

    let successor = Authority::generate();
    broker.scratch.write("clients.pem", &successor.pem).unwrap();
    let newcomer = authority.https(&url, Some(&successor.localhost()));
    eventually("the new authority is trusted", async || answers(&newcomer).await).await;
    assert!(!answers(&authority.https(&url, Some(&clients.localhost()))).await);
}

#[tokio::test]
async fn renewed_files_are_picked_up_without_dropping_a_connection() {
    let (stack, old, new) = (Stack::start().await, Authority::generate(), Authority::generate());
    let broker = serving(&stack, &old.localhost()).start().await;
    let (url, renewed) = (https_url(&broker), new.localhost());

    // Between the two writes, the certificate does not fit the key.
    broker.scratch.write("tls.crt", &renewed.cert_pem).unwrap();
    eventually("the mismatch is reported", async || broker.log().contains("tls.crt")).await;
    let mut open = connect(&broker, &old).await;
    open.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n").await.unwrap();
    broker.scratch.write("tls.key", &renewed.key_pem).unwrap();
    eventually("the new certificate is served", async || answers(&new.https(&url, None)).await).await;

    assert!(!answers(&old.https(&url, None)).await);
    open.write_all(b"\r\n").await.unwrap();
    let mut status = [0; 12];
    open.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}

#[tokio::test]
async fn an_expired_certificate_fails_the_handshake_until_it_is_renewed() {
    let (stack, authority) = (Stack::start().await, Authority::generate());
    let broker = serving(&stack, &authority.expired()).start().await;
    let client = authority.https(&https_url(&broker), None);
    let failure = client.get("/healthz").try_send().await.unwrap_err();
    assert!(format!("{failure:?}").contains("Expired"), "{failure:?}");

    let renewed = authority.localhost();
    broker.scratch.write("tls.crt", renewed.cert_pem).unwrap();
    broker.scratch.write("tls.key", renewed.key_pem).unwrap();

    eventually("it answers", async || answers(&client).await).await;
}

#[tokio::test]
async fn wrong_tls_files_stop_the_start_and_are_named() {
    let (stack, authority) = (Stack::start().await, Authority::generate());
    let (identity, other) = (authority.localhost(), authority.localhost());
    for (file, content) in [
        ("tls.crt", ""),
        ("tls.crt", &identity.key_pem),
        ("tls.key", &identity.cert_pem),
        ("tls.key", &identity.key_pem[..100]),
        ("tls.key", &other.key_pem),
    ] {
        let said = serving(&stack, &identity).file(file, content).refused().await;
        assert!(said.contains(file), "{said}");
        assert!(!said.contains(identity.key_pem.lines().nth(1).unwrap()), "{said}");
    }
}
