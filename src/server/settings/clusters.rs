//! The `[clusters.<name>]` tables, and the default cluster from Consul's own variables.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::value::Values;
use crate::{
    consul::Endpoint,
    model::{AuthMethodName, ClusterName, DEFAULT_CLUSTER, default_cluster},
    tls::ClientTls,
};

const KEYS: &[&str] = &[
    "address",
    "token",
    "token_file",
    "ca_file",
    "ca_path",
    "cert_file",
    "key_file",
    "tls_server_name",
    "tls_verify",
    "http_auth",
    "auth_methods",
    "rate_limit",
    "check_rate_limit",
    "login_rate_limit",
];

#[derive(Debug, Clone)]
pub struct ClusterSettings {
    pub endpoint: Endpoint,
    pub auth_methods: Vec<AuthMethodName>,
    pub rate_limit: u32,
    pub check_rate_limit: u32,
    pub login_rate_limit: u32,
}

/// The top-level settings that a cluster has unless its own table says otherwise.
pub(super) struct Inherited<'a> {
    /// Only the default cluster inherits these.
    pub auth_methods: &'a [AuthMethodName],
    pub rate_limit: u32,
    pub check_rate_limit: u32,
    pub login_rate_limit: u32,
}

pub(super) fn resolve(inherited: &Inherited, values: &mut Values) -> Result<BTreeMap<ClusterName, ClusterSettings>> {
    let mut tables = BTreeMap::from([(default_cluster(), Values::default())]);
    if let Some((clusters, file)) = values.clusters.take() {
        let toml::Value::Table(clusters) = clusters else { bail!("{file}: clusters must be [clusters.<name>] tables") };
        for (name, table) in clusters {
            let name: ClusterName = name.parse().with_context(|| format!("{file}: a cluster's name"))?;
            let toml::Value::Table(table) = table else { bail!("{file}: clusters.{name} must be a table") };
            let values = Values::from_table(table, &format!("[clusters.{name}] in {file}"), KEYS)?;
            tables.insert(name, values);
        }
    }
    let resolved = tables.into_iter().map(|(name, table)| {
        let cluster = cluster(inherited, &table, name.as_str() == DEFAULT_CLUSTER);
        cluster.with_context(|| format!("cluster {name}")).map(|cluster| (name, cluster))
    });
    resolved.collect()
}

fn cluster(inherited: &Inherited, table: &Values, is_default: bool) -> Result<ClusterSettings> {
    let address: Option<String> = table.get("address", "")?;
    ensure!(is_default || address.is_some(), "address is required");
    // A table with an address takes nothing from the variables: their token is for the Consul that they name.
    let base = if address.is_some() { Endpoint::default() } else { Endpoint::from_env()? };
    let (token, token_file) = match (table.get("token", "")?, table.get("token_file", "")?) {
        (None, None) => (base.token, base.token_file),
        own => own,
    };
    let has_bare_address = address.as_ref().is_some_and(|address| !address.contains("://"));
    let mut endpoint = Endpoint {
        address: address.or(base.address),
        ssl: base.ssl,
        tls: ClientTls {
            ca_file: table.get::<Option<_>>("ca_file", "")?.or(base.tls.ca_file),
            ca_path: table.get::<Option<_>>("ca_path", "")?.or(base.tls.ca_path),
            cert_file: table.get::<Option<_>>("cert_file", "")?.or(base.tls.cert_file),
            key_file: table.get::<Option<_>>("key_file", "")?.or(base.tls.key_file),
            server_name: table.get::<Option<_>>("tls_server_name", "")?.or(base.tls.server_name),
            skip_verify: table.get::<Option<bool>>("tls_verify", "")?.map_or(base.tls.skip_verify, |verify| !verify),
        },
        http_auth: table.get::<Option<_>>("http_auth", "")?.or(base.http_auth),
        token,
        token_file,
    };
    // Whoever names TLS files beside `host:port` does not mean to send the token in the clear.
    endpoint.ssl |= has_bare_address && (!endpoint.tls.paths().is_empty() || endpoint.tls.server_name.is_some());
    endpoint.base_url()?;
    let inherited_methods = if is_default { inherited.auth_methods.to_vec() } else { Vec::new() };
    Ok(ClusterSettings {
        endpoint,
        auth_methods: table.get::<Option<_>>("auth_methods", "")?.unwrap_or(inherited_methods),
        rate_limit: table.get::<Option<_>>("rate_limit", "")?.unwrap_or(inherited.rate_limit),
        check_rate_limit: table.get::<Option<_>>("check_rate_limit", "")?.unwrap_or(inherited.check_rate_limit),
        login_rate_limit: table.get::<Option<_>>("login_rate_limit", "")?.unwrap_or(inherited.login_rate_limit),
    })
}
