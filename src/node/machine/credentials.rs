//! What the node shows a broker to get a token: a Consul token, a workload's JWT, or both.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::{blocking, client::Connection, files, model::Secret, node::options::Login, wire::LoginRequest};

pub struct NodeCredentials {
    pub consul_token: Option<Secret>,
    pub login: Option<LoginRequest>,
}

/// Where the credentials are. They are read again for each request, as they may have been renewed.
#[derive(Clone)]
pub struct CredentialSource {
    pub connection: Connection,
    pub login: Option<Login>,
    /// A login needs no Consul token, unless the request names a node.
    pub names_node: bool,
}

impl CredentialSource {
    pub async fn read(&self) -> Result<NodeCredentials> {
        let source = self.clone();
        blocking::run(move || source.read_files()).await?
    }

    fn read_files(self) -> Result<NodeCredentials> {
        let jwt_file = self.login.as_ref().map(|login| &login.jwt_file);
        jwt_file.into_iter().chain(&self.connection.token_file).try_for_each(|file| ensure_rereadable(file))?;
        let Some(Login { auth_method, jwt_file }) = self.login else {
            return Ok(NodeCredentials { consul_token: Some(self.connection.token()?), login: None });
        };
        let login = Some(LoginRequest { auth_method, jwt: files::read_credential(&jwt_file)? });
        let node_token = self.names_node.then(|| self.connection.token().context("--node needs that node's token"));
        Ok(NodeCredentials { consul_token: node_token.transpose()?, login })
    }
}

/// A pipe could be read only once, and could block us for ever.
fn ensure_rereadable(file: &Path) -> Result<()> {
    let is_special = file.metadata().is_ok_and(|metadata| !metadata.is_file());
    ensure!(!is_special, "{} must be a regular file, as it is read again for each try", file.display());
    Ok(())
}
