use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};
use uuid::Uuid;

use super::{Http, Port, Scratch, sandbox::http_client};

/// A private certificate authority. Its files, and those of what it issues, last as long as it does.
pub struct Authority {
    pub pem: String,
    pub file: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
    scratch: Scratch,
}

/// A certificate for both servers and clients, and its key.
#[derive(Clone)]
pub struct Identity {
    pub cert_pem: String,
    pub key_pem: String,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("Test CA {}", Uuid::new_v4()));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (pem, scratch) = (issuer.pem(), Scratch::new("ca").unwrap());
        Self { file: scratch.write("ca.pem", &pem).unwrap(), pem, issuer, scratch }
    }

    /// For `localhost` and `127.0.0.1`, good for a year.
    pub fn localhost(&self) -> Identity {
        self.issue(&["localhost", "127.0.0.1"], 365)
    }

    /// The same, but it ran out yesterday.
    pub fn expired(&self) -> Identity {
        self.issue(&["localhost", "127.0.0.1"], -1)
    }

    pub fn issue(&self, names: &[&str], days_left: i64) -> Identity {
        let mut params = CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, names[0]);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.not_before = OffsetDateTime::now_utc() - Duration::days(30);
        params.not_after = OffsetDateTime::now_utc() + Duration::days(days_left);
        let key = KeyPair::generate().unwrap();
        let (cert_pem, key_pem) = (params.signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem());
        let write = |suffix, pem| self.scratch.write(&format!("{}.{suffix}", Uuid::new_v4()), pem).unwrap();
        Identity { cert_file: write("crt", &cert_pem), key_file: write("key", &key_pem), cert_pem, key_pem }
    }

    /// A client that trusts this authority alone.
    pub fn https(&self, url: &str, identity: Option<&Identity>) -> Http {
        let mut client = http_client().tls_certs_only([reqwest::Certificate::from_pem(self.pem.as_bytes()).unwrap()]);
        if let Some(Identity { cert_pem, key_pem, .. }) = identity {
            client = client.identity(reqwest::Identity::from_pem(format!("{cert_pem}{key_pem}").as_bytes()).unwrap());
        }
        Http::with_client(url, client.build().unwrap())
    }

    /// Configuration for `consul_with` that adds an HTTPS port. Plain HTTP stays, for the test's own calls.
    pub fn consul_https(&self, port: &Port, server: &Identity, verify_clients: bool) -> Value {
        json!({
            "ports": {"https": port.number()},
            "ca_file": self.file,
            "cert_file": server.cert_file,
            "key_file": server.key_file,
            "verify_incoming_https": verify_clients,
        })
    }
}
