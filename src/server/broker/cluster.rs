//! A configured Consul cluster: our token for it, its rate limits, and its health. Clusters share none of these.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::Notify;

use super::{
    Error, Lane, Result,
    gate::Gate,
    session::{Home, Session},
};
use crate::{
    consul::{self, Right},
    files::Watched,
    model::{Name, Secret},
    server::{
        metrics::Metrics,
        settings::{ClusterSettings, Settings},
    },
};

/// Short, so that a cluster's return is noticed soon even if its outage swallows requests.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    Up,
    Down(String),
    TokenRejected,
}

pub struct Cluster {
    pub name: Name,
    pub revocations_due: Notify,
    pub(super) client: Arc<consul::Client>,
    pub(super) auth_methods: Vec<Name>,
    token: Watched<Secret>,
    home: ArcSwapOption<Home>,
    health: ArcSwap<Health>,
    writes: Gate,
    checks: Gate,
    logins: Gate,
    metrics: Arc<Metrics>,
}

impl Cluster {
    pub fn all(
        settings: &Settings,
        metrics: &Arc<Metrics>,
    ) -> anyhow::Result<std::collections::BTreeMap<Name, Arc<Self>>> {
        let cluster = |(name, settings): (&Name, _)| {
            let cluster = Self::new(name, settings, metrics).with_context(|| format!("cluster {name}"))?;
            Ok((name.clone(), Arc::new(cluster)))
        };
        settings.clusters.iter().map(cluster).collect()
    }

    fn new(name: &Name, settings: &ClusterSettings, metrics: &Arc<Metrics>) -> anyhow::Result<Self> {
        let (label, counters) = (name.clone(), metrics.clone());
        let observer = move |call, outcome, took: Duration| {
            counters.consul_requests_total.with_label_values(&[label.as_str(), call, outcome]).inc();
            counters
                .consul_request_duration_seconds
                .with_label_values(&[label.as_str(), call])
                .observe(took.as_secs_f64());
        };
        metrics.add_cluster(name.as_str());
        let endpoint = settings.endpoint.clone();
        Ok(Self {
            name: name.clone(),
            revocations_due: Notify::new(),
            client: consul::Client::new(&endpoint, Some(Box::new(observer)))?,
            auth_methods: settings.auth_methods.clone(),
            token: Watched::new(endpoint.token_file.iter().cloned().collect(), move || endpoint.read_token())?,
            home: ArcSwapOption::empty(),
            health: ArcSwap::from_pointee(Health::Down("not probed yet".into())),
            writes: Gate::new(settings.rate_limit),
            checks: Gate::new(settings.check_rate_limit),
            logins: Gate::new(settings.login_rate_limit),
            metrics: metrics.clone(),
        })
    }

    pub fn refresh_token(&self) -> anyhow::Result<bool> {
        self.token.refresh()
    }

    pub fn refresh_tls(&self) -> anyhow::Result<bool> {
        self.client.refresh()
    }

    /// As of the last probe.
    pub fn health(&self) -> Arc<Health> {
        self.health.load_full()
    }

    pub fn datacenter(&self) -> Option<String> {
        self.home.load().as_ref().map(|home| home.datacenter.clone())
    }

    /// Asks which datacenter this is and whether our token works, and keeps the answer.
    pub async fn probe(&self) -> Result<()> {
        let token = self.token.get();
        let calls = self.client.with_token(&token).within(PROBE_TIMEOUT);
        let result = async {
            let home = self.find_home(&token, PROBE_TIMEOUT).await?;
            // Only a plain no counts: revoking must go on where this internal route fails.
            match calls.authorize(&[Right::AclWrite(home.token_scope.clone())], &home.token_scope).await {
                Ok(verdicts) if verdicts == [false] => Err(consul::Error::Denied("it lacks acl:write".into())),
                _ => Ok(()),
            }
        }
        .await;
        let health = match &result {
            Ok(()) => Health::Up,
            Err(consul::Error::NotFound | consul::Error::Denied(_)) => Health::TokenRejected,
            Err(error) => Health::Down(error.to_string()),
        };
        let label = [self.name.as_str()];
        self.metrics.consul_up.with_label_values(&label).set((!matches!(health, Health::Down(_))).into());
        self.metrics.consul_token_rejected.with_label_values(&label).set((health == Health::TokenRejected).into());
        if *self.health.swap(Arc::new(health)) != Health::Up && result.is_ok() {
            self.revocations_due.notify_one();
            if self.client.allows_by_default().await == Ok(true) {
                tracing::warn!(
                    cluster = %self.name,
                    "this cluster allows by default, which makes every token an operator; set acl.default_policy = \"deny\""
                );
            }
        }
        result.map_err(|error| self.error(error))
    }

    pub async fn session(&self) -> Result<Session> {
        let token = self.token.get();
        let home = match self.home.load_full() {
            Some(home) => home,
            None => self.find_home(&token, 2 * PROBE_TIMEOUT).await.map_err(|error| self.error(error))?,
        };
        Ok(Session::new(self.client.clone(), token, home))
    }

    async fn find_home(&self, token: &Secret, timeout: Duration) -> std::result::Result<Arc<Home>, consul::Error> {
        let own = self.client.with_token(token).within(timeout).token_self().await?;
        let datacenter = self.client.without_token().within(timeout).datacenter().await?;
        let home = Arc::new(Home { datacenter, token_scope: own.home(), token_is_local: own.local });
        self.home.store(Some(home.clone()));
        Ok(home)
    }

    /// Waits for `calls` turns in a lane.
    pub async fn admit(&self, lane: Lane, calls: usize) -> Result<()> {
        if calls == 0 {
            return Ok(());
        }
        let (gate, setting) = match lane {
            Lane::Issue | Lane::Revoke => (&self.writes, "rate_limit"),
            Lane::Check { .. } => (&self.checks, "check_rate_limit"),
            Lane::Login { .. } => (&self.logins, "login_rate_limit"),
        };
        let (started, labels) = (Instant::now(), [self.name.as_str(), lane.label()]);
        if gate.pass(lane, calls).await {
            self.metrics.limiter_wait_seconds.with_label_values(&labels).observe(started.elapsed().as_secs_f64());
            return Ok(());
        }
        self.metrics.limiter_rejections_total.with_label_values(&labels).inc();
        Err(Error::RateLimited(format!("too much is waiting for cluster {} (see {setting}); try again", self.name)))
    }

    /// As [`Self::admit`] for issuing, if the cluster is up and that takes no wait.
    pub(super) fn admit_at_once(&self, creates: usize) -> bool {
        let admitted = **self.health.load() == Health::Up && self.writes.pass_at_once(creates);
        if admitted {
            self.metrics
                .limiter_wait_seconds
                .with_label_values(&[self.name.as_str(), Lane::Issue.label()])
                .observe(0.0);
        }
        admitted
    }

    /// This replica's share of the writes, or `None` if there is no limit.
    pub fn writes_per_second(&self) -> Option<usize> {
        self.writes.per_second()
    }

    pub(super) fn share_limits(&self, replicas: u64) {
        for gate in [&self.writes, &self.checks, &self.logins] {
            gate.share_among(replicas.try_into().unwrap_or(u32::MAX));
        }
    }

    pub fn error(&self, error: consul::Error) -> Error {
        Error::from_consul(&self.name, error)
    }
}
