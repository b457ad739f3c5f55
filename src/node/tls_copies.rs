//! The task's copies of the node's TLS files for Consul. The task may be unable to read the originals, or to see them.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    files::secrets::{CA_FILE, CERT_FILE, GRPC_CA_FILE, KEY_FILE},
    log::note,
};
use crate::{
    blocking,
    consul::Endpoint,
    files,
    tls::{self, ClientTls},
};

/// How often `run` looks for renewed files.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);
const PEM_LINE_BYTES: usize = 48;

/// The name of each copy, and its text.
pub type Texts = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct TlsCopies {
    copies: Vec<TlsCopy>,
    /// The settings that the files must make, if the node uses them.
    in_use: Option<ClientTls>,
}

struct TlsCopy {
    /// The variable that names the copy to the task.
    variable: &'static str,
    name: &'static str,
    source: Source,
}

enum Source {
    File(PathBuf),
    /// A folder of CAs, named by this variable. The task gets them in one file.
    Folder(&'static str, PathBuf),
}

impl Source {
    fn has_certificates(&self) -> bool {
        match self {
            Self::File(path) => tls::read_certificates(path).is_ok(),
            Self::Folder(_, path) => bundle(path).is_ok(),
        }
    }
}

impl TlsCopies {
    /// `path` looks up a variable of the node's. It blocks.
    pub fn of(consul: &Endpoint, path: impl Fn(&str) -> Option<PathBuf>) -> Self {
        let has_grpc = path("CONSUL_GRPC_ADDR").is_some();
        let file = |variable| path(variable).map(Source::File);
        let folder = |variable, is_used| path(variable).filter(|_| is_used).map(|it| Source::Folder(variable, it));
        // As in Consul's own client, the file wins over the folder.
        let ca = file("CONSUL_CACERT").or(folder("CONSUL_CAPATH", consul.uses_tls() || has_grpc));
        // With no address, the task may still learn the gRPC port from the agent. So it gets the gRPC CA if that is
        // usable, and a missing one is no error.
        let grpc_ca = file("CONSUL_GRPC_CACERT").or(folder("CONSUL_GRPC_CAPATH", true));
        let grpc_ca = grpc_ca.filter(|source| has_grpc || source.has_certificates());
        let copies = [
            ("CONSUL_CACERT", CA_FILE, ca),
            ("CONSUL_GRPC_CACERT", GRPC_CA_FILE, grpc_ca),
            ("CONSUL_CLIENT_CERT", CERT_FILE, file("CONSUL_CLIENT_CERT")),
            ("CONSUL_CLIENT_KEY", KEY_FILE, file("CONSUL_CLIENT_KEY")),
        ];
        let copies =
            copies.into_iter().filter_map(|(variable, name, it)| Some(TlsCopy { variable, name, source: it? }));
        Self { copies: copies.collect(), in_use: consul.uses_tls().then(|| consul.tls.clone()) }
    }

    /// Each variable, and the name of the copy that it must point to.
    pub fn names(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.copies.iter().map(|copy| (copy.variable, copy.name))
    }

    /// It blocks.
    pub fn read(&self) -> Result<Texts> {
        let text = |copy: &TlsCopy| match &copy.source {
            Source::File(path) if matches!(copy.name, CA_FILE | GRPC_CA_FILE) => {
                files::read_text(path).map(|pem| without_keys(&pem)).context(copy.variable)
            }
            Source::File(path) => files::read_text(path).context(copy.variable),
            Source::Folder(variable, path) => bundle(path).context(*variable),
        };
        self.copies.iter().map(|copy| Ok((copy.name, text(copy)?))).collect()
    }

    /// Calls `write` whenever the node's files have changed. Until it has worked, the task keeps the copies that it
    /// has.
    pub async fn follow(self: Arc<Self>, write: impl AsyncFn(Texts) -> Result<()>) -> Infallible {
        if self.copies.is_empty() {
            return std::future::pending().await;
        }
        let (mut written, mut failures) = (Texts::new(), 0u32);
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let (copies, known) = (self.clone(), written.clone());
            let attempt = async {
                if let Some(texts) = blocking::run(move || copies.read_if_other_than(&known)).await?? {
                    write(texts.clone()).await?;
                    written = texts;
                }
                anyhow::Ok(())
            };
            let outcome = attempt.await;
            failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
            // A single failure is a renewal that was caught halfway.
            if let (Err(error), 2) = (outcome, failures) {
                note(format_args!(
                    "the task keeps its copies of the TLS files, as the new ones are unusable: {error:#}"
                ));
            }
        }
    }

    /// A file that is half written, or a new certificate beside the old key, is an error.
    fn read_if_other_than(&self, known: &Texts) -> Result<Option<Texts>> {
        let texts = self.read()?;
        if texts == *known {
            return Ok(None);
        }
        self.in_use.iter().try_for_each(|tls| tls.config().map(drop))?;
        for copy in self.copies.iter().filter(|copy| copy.name != KEY_FILE) {
            if let Source::File(path) = &copy.source {
                tls::read_certificates(path)?;
            }
        }
        ensure!(self.read()? == texts, "they changed while they were read");
        Ok(Some(texts))
    }
}

fn bundle(folder: &Path) -> Result<String> {
    let mut pem = String::new();
    for file in files::files_in(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        pem += &certificates_in(&file)?;
    }
    ensure!(!pem.is_empty(), "{} holds no certificate", folder.display());
    Ok(pem)
}

/// A CA's key may lie in the same file as its certificate. The rest of the file is copied as it is, even if it is
/// damaged, as the node itself may not use it and must still start.
fn without_keys(pem: &str) -> String {
    let mut is_in_key = false;
    let is_public = |line: &&str| {
        is_in_key |= line.contains("-----BEGIN") && line.contains("PRIVATE KEY");
        let is_public = !is_in_key;
        is_in_key &= !line.contains("-----END");
        is_public
    };
    pem.split_inclusive('\n').filter(is_public).collect()
}

/// Only the certificates, as a CA's key may lie in the same file.
fn certificates_in(file: &Path) -> Result<String> {
    let block = |certificate: &[u8]| {
        let lines: String = certificate.chunks(PEM_LINE_BYTES).map(|it| BASE64_STANDARD.encode(it) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    Ok(tls::read_certificates(file)?.iter().map(|certificate| block(certificate)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_beside_the_ca_stays_on_the_node() {
        let ca = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, ca.signing_key.serialize_pem() + &ca.cert.pem()).unwrap();
        let copies = TlsCopies::of(&Endpoint::default(), |name| name.ends_with("_CACERT").then(|| file.path().into()));
        assert_eq!(copies.read().unwrap(), [(CA_FILE, ca.cert.pem()), (GRPC_CA_FILE, ca.cert.pem())]);
    }
}
