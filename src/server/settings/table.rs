//! The table of settings, with the type, the default and the help of each, and the checks that span several.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;

use super::{
    callers::{CallerLimits, Callers},
    clusters::{self, ClusterSettings, Inherited},
    value::{Choice, Definition, Values},
};
use crate::{
    files,
    model::{AuthMethodName, ClusterName, RoleName, Secret, Span},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

impl Choice for LogFormat {
    const WORDS: &[(&str, Self)] = &[("text", Self::Text), ("json", Self::Json)];
}

impl Choice for tracing::Level {
    const WORDS: &[(&str, Self)] = &[
        ("error", Self::ERROR),
        ("warn", Self::WARN),
        ("info", Self::INFO),
        ("debug", Self::DEBUG),
        ("trace", Self::TRACE),
    ];
}

macro_rules! settings {
    ($($name:ident: $type:ty = $default:literal, $help:literal;)+) => {
        #[derive(Debug)]
        pub struct Settings {
            $(pub $name: $type,)+
            pub clusters: BTreeMap<ClusterName, ClusterSettings>,
            pub callers: Callers,
        }

        pub(super) const DEFINITIONS: &[Definition] = &[$(Definition::new::<$type>(stringify!($name), $default, $help)),+];

        impl Settings {
            fn resolve(values: &Values) -> Result<Self> {
                Ok(Self { $($name: values.get(stringify!($name), $default)?,)+ clusters: BTreeMap::new(), callers: Callers::default() })
            }
        }
    };
}

settings! {
    listen: SocketAddr = "127.0.0.1:8650", "Where to serve the API";
    metrics_listen: Option<SocketAddr> = "", "Move /metrics to this plain HTTP port, which also serves /healthz and /readyz";
    tls_cert: Option<PathBuf> = "", "Serve TLS with this PEM certificate chain";
    tls_key: Option<PathBuf> = "", "The certificate's PEM key";
    tls_client_ca: Option<PathBuf> = "", "Require client certificates from this CA";
    allow_plaintext: bool = "false", "Allow plain HTTP off loopback, for use behind a proxy that ends TLS";
    ui: bool = "true", "Serve the web console at /ui/";
    trusted_proxies: Vec<IpNet> = "", "The load balancers whose X-Forwarded-For is believed, as addresses or networks, comma-separated";
    database_url: Option<Secret> = "", "Postgres, as postgres://user:password@host/database; also DATABASE_URL";
    database_url_file: Option<PathBuf> = "", "A file that holds the database URL, in place of the URL itself";
    database_connections: u32 = "10", "The most connections to Postgres from this replica";
    database_pooler: bool = "false", "Set this behind PgBouncer or another pooler in transaction mode";
    key_file: Option<PathBuf> = "", "The keys that secrets are derived from, one a line; see `sibroker keygen`";
    rate_limit: u32 = "500", "Writes a second to each cluster, over all replicas together; 0 is no limit";
    check_rate_limit: u32 = "1000", "The same for checks of callers' tokens";
    login_rate_limit: u32 = "100", "The same for logins";
    auth_methods: Vec<AuthMethodName> = "", "The default cluster's auth methods that login may use, comma-separated";
    caller_rate_limit: u32 = "100", "Tokens that one owner may ask this replica for in a second; 0 is no limit";
    caller_quota: u32 = "1000", "Live tokens for one owner; 0 is no limit";
    grant_limit: u32 = "1000", "Grants for one service; 0 is no limit";
    revoke_parallelism: u32 = "128", "Deletions at a time in each cluster, from 1 to 128";
    auth_cache_ttl: Span = "5s", "How long Consul's verdict on a caller is reused for issuing; 0s turns the cache off";
    strict_policy: bool = "false", "An operator needs write on <service>-sidecar-proxy too";
    operator_role: Option<RoleName> = "", "An operator's token must also carry this Consul role";
    max_lease: Option<Span> = "", "Refuse a new allocation with no lease or a longer one, and a login whose token expires later; at least 5s";
    allow_shared_node_tokens: bool = "false", "Trust a token that can write many nodes to say which one it is";
    max_token_age: Option<Span> = "", "Holders are told to rotate a token at between 70% and 90% of this age; at least 5s";
    hold_limit: Span = "24h", "How long after they ran out held leases expire all the same; 0s is never";
    pending_timeout: Span = "10m", "When a token that was never handed out is given up";
    reconcile_interval: Span = "5m", "How often Consul's tokens are compared with the record";
    retention: Span = "7d", "How long revoked tokens and ended allocations stay on record";
    audit_retention: Span = "90d", "How long audit events are kept";
    drain_delay: Span = "2s", "How long to keep answering, unready, after SIGTERM, so that a load balancer notices";
    log_format: LogFormat = "text", "text or json";
    log_level: tracing::Level = "info", "error, warn, info, debug or trace";
}

impl Settings {
    pub(super) fn from_values(mut values: Values) -> Result<Self> {
        let mut settings = Self::resolve(&values)?;
        let inherited = Inherited {
            auth_methods: &settings.auth_methods,
            rate_limit: settings.rate_limit,
            check_rate_limit: settings.check_rate_limit,
            login_rate_limit: settings.login_rate_limit,
        };
        settings.clusters = clusters::resolve(&inherited, &mut values)?;
        let others = CallerLimits { quota: settings.caller_quota, rate: settings.caller_rate_limit };
        let clusters: Vec<_> = settings.clusters.keys().map(ClusterName::as_str).collect();
        settings.callers = Callers::resolve(&mut values, others, &clusters)?;

        ensure!((1..=128).contains(&settings.revoke_parallelism), "revoke_parallelism must be from 1 to 128");
        ensure!((2..=1000).contains(&settings.database_connections), "database_connections must be from 2 to 1000");
        ensure!(
            settings.max_token_age.is_none_or(|age| age.0.as_secs() >= 5),
            "max_token_age must be at least 5s; leave it out for no limit"
        );
        ensure!(
            settings.max_lease.is_none_or(|lease| lease.0.as_secs() >= 5),
            "max_lease must be at least 5s; leave it out for no limit"
        );
        ensure!(!settings.pending_timeout.0.is_zero(), "pending_timeout must be more than 0s");
        ensure!(!settings.reconcile_interval.0.is_zero(), "reconcile_interval must be more than 0s");
        ensure!(
            settings.tls_cert.is_some() == settings.tls_key.is_some(),
            "tls_cert and tls_key must be given together"
        );
        ensure!(
            settings.tls_cert.is_some() || settings.tls_client_ca.is_none(),
            "tls_client_ca needs tls_cert and tls_key"
        );
        Ok(settings)
    }

    pub fn check_transport(&self) -> Result<()> {
        ensure!(
            self.tls_cert.is_some() || self.allow_plaintext || self.listen.ip().is_loopback(),
            "listen is not on loopback, so tokens would cross the network in the clear: set tls_cert and tls_key, or \
             allow_plaintext if a proxy before this server ends TLS"
        );
        Ok(())
    }

    pub fn watch_keys(&self) -> Result<files::Watched<crate::model::Keyring>> {
        let path = self.key_file.clone().context("key_file is required; `sibroker keygen` prints a key for it")?;
        let load = {
            let path = path.clone();
            move || files::read_secret_text(&path)?.parse().with_context(|| format!("cannot use {}", path.display()))
        };
        files::Watched::new(vec![path], load).context("key_file")
    }

    pub fn watch_tls(&self) -> Result<Option<files::Watched<rustls::ServerConfig>>> {
        let (Some(cert), Some(key)) = (self.tls_cert.clone(), self.tls_key.clone()) else { return Ok(None) };
        let client_ca = self.tls_client_ca.clone();
        let paths = [cert.clone(), key.clone()].into_iter().chain(client_ca.clone()).collect();
        let load = move || crate::tls::server_config(&cert, &key, client_ca.as_deref());
        files::Watched::new(paths, load).map(Some).context("tls_cert, tls_key or tls_client_ca")
    }
}
