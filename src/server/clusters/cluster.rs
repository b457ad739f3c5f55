//! One Consul cluster: the broker's token for it, its rate limits, and its health. Clusters share none of these.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Context;
use arc_swap::{ArcSwap, ArcSwapOption};
use futures::future::join_all;
use tokio::sync::Notify;

use super::{
    health::{self, AddressState, Health},
    limiter::Class,
    limits::Limits,
    management::{Home, ManagementClient},
};
use crate::{
    consul::{self, Calls, Reference, Right},
    files::Watched,
    model::{ClusterName, Secret},
    server::{
        error::{Error, Result},
        metrics::Metrics,
        settings::{ClusterSettings, Settings},
        timing::CLUSTER_PROBE_TIMEOUT,
    },
};

type ConsulResult<T> = std::result::Result<T, consul::Error>;

/// All the clusters in the settings.
pub struct Clusters(BTreeMap<ClusterName, Arc<Cluster>>);

impl Clusters {
    pub fn new(settings: &Settings, metrics: &Arc<Metrics>) -> anyhow::Result<Self> {
        let cluster = |(name, settings): (&ClusterName, _)| {
            let cluster = Cluster::new(name, settings, metrics).with_context(|| format!("cluster {name}"))?;
            Ok((name.clone(), Arc::new(cluster)))
        };
        settings.clusters.iter().map(cluster).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn get(&self, name: &ClusterName) -> Result<&Cluster> {
        self.0.get(name).map(Arc::as_ref).ok_or_else(|| Error::unknown_cluster(name))
    }

    pub fn all(&self) -> std::collections::btree_map::Values<'_, ClusterName, Arc<Cluster>> {
        self.0.values()
    }
}

pub struct Cluster {
    pub name: ClusterName,
    /// Notified when this replica has queued tokens for deletion here.
    pub deletions_due: Notify,
    /// Set while this replica works on a full claim of deletions, so that more are likely to be due.
    pub has_deletion_backlog: AtomicBool,
    pub limits: Limits,
    client: Arc<consul::Client>,
    /// Each address as the settings have it, and whether it was failing at its last probe.
    addresses: Vec<(String, AtomicBool)>,
    /// One for each address. `home` and `health` are those of the best.
    states: Mutex<Vec<AddressState>>,
    token: Watched<Secret>,
    home: ArcSwapOption<Home>,
    health: ArcSwap<Health>,
    can_clear_catalog: AtomicBool,
    metrics: Arc<Metrics>,
}

impl Cluster {
    fn new(name: &ClusterName, settings: &ClusterSettings, metrics: &Arc<Metrics>) -> anyhow::Result<Self> {
        let (label, counters) = (name.clone(), metrics.clone());
        let observer = move |call, outcome, took: Duration| {
            counters.consul_requests_total.with_label_values(&[label.as_str(), call, outcome]).inc();
            counters
                .consul_request_duration_seconds
                .with_label_values(&[label.as_str(), call])
                .observe(took.as_secs_f64());
        };
        metrics.add_cluster(name.as_str(), &Class::LABELS);
        let endpoint = settings.endpoint.clone();
        Ok(Self {
            name: name.clone(),
            deletions_due: Notify::new(),
            has_deletion_backlog: AtomicBool::new(false),
            client: consul::Client::with_fallbacks(&endpoint, &settings.fallbacks, Some(Box::new(observer)))?,
            addresses: settings.endpoints().map(|at| (at.address().to_owned(), AtomicBool::new(false))).collect(),
            states: Mutex::new(settings.endpoints().map(|_| AddressState::default()).collect()),
            token: Watched::new(endpoint.token_file.iter().cloned().collect(), move || endpoint.read_token())?,
            home: ArcSwapOption::empty(),
            health: ArcSwap::from_pointee(AddressState::default().health),
            can_clear_catalog: AtomicBool::new(true),
            limits: Limits::new(name, settings, metrics),
            metrics: metrics.clone(),
        })
    }

    pub fn refresh_token(&self) -> anyhow::Result<bool> {
        self.token.refresh()
    }

    pub fn refresh_tls(&self) -> anyhow::Result<bool> {
        self.client.refresh()
    }

    pub fn is_up(&self) -> bool {
        **self.health.load() == Health::Up
    }

    pub fn health(&self) -> Arc<Health> {
        self.health.load_full()
    }

    /// Whether the broker's token had write on services and read on nodes at the last probe.
    pub fn can_clear_catalog(&self) -> bool {
        self.can_clear_catalog.load(Ordering::Relaxed)
    }

    pub fn is_own_token(&self, secret: &Secret) -> bool {
        *self.token.get() == *secret
    }

    pub fn datacenter(&self) -> Option<String> {
        self.home.load().as_ref().map(|home| home.datacenter.clone())
    }

    /// Asks each address which datacenter it is in and whether our token works. It fails if no address is up.
    pub async fn probe(&self) -> Result<()> {
        let outcomes = join_all((0..self.addresses.len()).map(|position| self.probe_address(position))).await;
        let best = health::ranked(&self.lock_states()).first().copied().unwrap_or(0);
        outcomes[best].clone().map_err(|error| self.error(error))
    }

    /// What it finds takes effect at once, as another address may take seconds to fail.
    async fn probe_address(&self, position: usize) -> ConsulResult<()> {
        let (token, started) = (self.token.get(), Instant::now());
        let probing = |calls| Calls::within(calls, CLUSTER_PROBE_TIMEOUT).probing(position);
        let (calls, anonymous) = (probing(self.client.with_token(&token)), probing(self.client.without_token()));
        let (home, outcome) = match find_home(&calls, &anonymous).await {
            Ok((own, home)) => (Some(home), self.check_rights(&calls, &own).await),
            Err(error) => (None, Err(error)),
        };
        let health = match &outcome {
            Ok(()) => Health::Up,
            Err(consul::Error::NotFound | consul::Error::Denied(_)) => Health::TokenRejected,
            Err(error) => Health::Down(error.to_string()),
        };
        let is_silent = outcome.is_err() && home.is_none() && started.elapsed() >= CLUSTER_PROBE_TIMEOUT;
        let has_come_up = self.note_probe(position, AddressState { health, is_silent, home });
        if has_come_up {
            self.deletions_due.notify_one();
            if self.client.allows_by_default().await == Ok(true) {
                tracing::warn!(
                    cluster = %self.name,
                    "this cluster allows by default, which makes every token an operator; set acl.default_policy = \"deny\""
                );
            }
        }
        outcome
    }

    /// Fails only if Consul answers that our token lacks `acl:write`. The question goes to an internal route of
    /// Consul's, and revoking must go on even if that route fails.
    async fn check_rights(&self, calls: &Calls<'_>, own: &consul::Token) -> ConsulResult<()> {
        let home = own.home();
        let rights = [Right::AclWrite(home.clone()), Right::AnyServiceWrite, Right::AnyNodeRead];
        let verdicts = async {
            calls.wait_for_follower(own).await?;
            calls.authorize(&rights, &home).await
        }
        .await;
        let Ok(&[acl_write, service_write, node_read]) = verdicts.as_deref() else { return Ok(()) };
        if acl_write {
            self.can_clear_catalog.store(service_write && node_read, Ordering::Relaxed);
            return Ok(());
        }
        // The agent may be wrong. A server shows a secret only to a token that has `acl:write`.
        Err(match calls.token_read(own.accessor).await?.secret() {
            Some(_) => consul::Error::NotReady("its agent misjudges tokens, as it does just after its start".into()),
            None => consul::Error::Denied("it lacks acl:write".into()),
        })
    }

    /// Returns whether the cluster has come up by this.
    fn note_probe(&self, position: usize, found: AddressState) -> bool {
        let mut states = self.lock_states();
        let home = found.home.clone().or_else(|| states[position].home.clone());
        states[position] = AddressState { home, ..found };
        self.client.set_order(health::order_of_calls(&states));

        let ranked = health::ranked(&states);
        let best = &states[ranked.first().copied().unwrap_or(0)];
        if best.home.is_some() {
            self.home.store(best.home.clone());
        }
        self.report_address(position, &states[position], ranked.contains(&position));
        let label = [self.name.as_str()];
        self.metrics.consul_up.with_label_values(&label).set((!matches!(best.health, Health::Down(_))).into());
        self.metrics.consul_token_rejected.with_label_values(&label).set((best.health == Health::TokenRejected).into());
        *self.health.swap(Arc::new(best.health.clone())) != Health::Up && best.health == Health::Up
    }

    /// While one address works, nothing else shows that another does not.
    fn report_address(&self, position: usize, state: &AddressState, is_of_this_cluster: bool) {
        let (address, was_failing) = &self.addresses[position];
        let fault = match &state.health {
            Health::Up if is_of_this_cluster => None,
            Health::Up => Some("it is in another datacenter than an address before it"),
            Health::TokenRejected => Some("it rejects the broker's token"),
            Health::Down(cause) => Some(cause.as_str()),
        };
        self.metrics.consul_address_up.with_label_values(&[self.name.as_str(), address]).set(fault.is_none().into());
        if was_failing.swap(fault.is_some(), Ordering::Relaxed) != fault.is_some() && self.addresses.len() > 1 {
            match fault {
                Some(cause) => tracing::warn!(cluster = %self.name, address, cause, "an address of Consul fails"),
                None => tracing::info!(cluster = %self.name, address, "an address of Consul works again"),
            }
        }
    }

    fn lock_states(&self) -> MutexGuard<'_, Vec<AddressState>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Consul's verdict on each of `rights`, in order, for a caller's token that a consistent read has just `found`.
    /// It fails, and does not guess, while no agent can be believed.
    pub async fn verdicts(&self, token: &Secret, found: &consul::Token, rights: &[Right]) -> Result<Vec<bool>> {
        let own = self.token.get();
        // Until the broker's token has been found, it is taken to be where the caller's is.
        let home = self.home.load_full().map_or_else(|| found.home(), |home| home.token_scope.clone());
        let reference = Reference { token: &own, home: &home };
        Box::pin(self.client.verdicts(token, found, rights, &reference)).await.map_err(|error| self.error(error))
    }

    /// Calls made with a token that a caller brought.
    pub fn as_caller<'a>(&'a self, token: &'a Secret) -> Calls<'a> {
        self.client.with_token(token)
    }

    /// Calls made with the broker's own token, as its file has it now.
    pub async fn management_client(&self) -> Result<ManagementClient> {
        let token = self.token.get();
        let home = match self.home.load_full() {
            Some(home) => home,
            None => {
                let patient = |calls| Calls::within(calls, 2 * CLUSTER_PROBE_TIMEOUT);
                let (calls, anonymous) =
                    (patient(self.client.with_token(&token)), patient(self.client.without_token()));
                let (_, home) = Box::pin(find_home(&calls, &anonymous)).await.map_err(|error| self.error(error))?;
                self.home.store(Some(home.clone()));
                home
            }
        };
        Ok(ManagementClient::new(self.client.clone(), token, home))
    }

    /// An error of a call to this cluster, as the caller will see it.
    pub fn error(&self, error: consul::Error) -> Error {
        Error::from_consul(&self.name, error)
    }
}

/// The broker's own token as Consul has it, and what follows from that.
async fn find_home(calls: &Calls<'_>, anonymous: &Calls<'_>) -> ConsulResult<(consul::Token, Arc<Home>)> {
    let own = calls.token_self().await?;
    let home = Home { datacenter: anonymous.datacenter().await?, token_scope: own.home(), token_is_local: own.local };
    Ok((own, Arc::new(home)))
}
