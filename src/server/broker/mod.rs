//! The rules: who may do what, and a token's life. Nothing here knows HTTP or SQL.

mod access;
mod admin;
mod cluster;
mod error;
mod gate;
mod grants;
mod holder;
mod issue;
mod judge;
mod login_route;
mod mint;
mod probes;
mod reconcile;
mod session;

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

pub use access::no_token;
pub use admin::{Page, Selection, Status};
pub use cluster::{Cluster, Health};
pub use error::Error;
use futures::TryFutureExt;
pub use gate::Lane;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
pub use holder::Holder;
pub use issue::{Issued, Order};
pub use login_route::ConsulLogin;
pub use reconcile::{Finding, Reconciled};
pub use session::{Miss, Session};
use time::OffsetDateTime;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use crate::{
    files::Watched,
    model::{DEFAULT_CLUSTER, Keyring, Name},
    server::{
        metrics::Metrics,
        settings::Settings,
        store::{Replica, Store},
    },
};

pub type Result<T> = std::result::Result<T, Error>;

/// How long a request may take to do its work. The API answers a little later, whatever happens.
pub const REQUEST_BUDGET: Duration = Duration::from_secs(13);
/// The same for an administrator's reconcile or bulk revoke, which may go through every token.
pub const SWEEP_BUDGET: Duration = Duration::from_secs(9 * 60);

pub struct Broker {
    pub settings: Settings,
    pub store: Store,
    pub metrics: Arc<Metrics>,
    pub keys: Watched<Keyring>,
    pub deployment: Uuid,
    pub replica: Replica,
    pub clusters: BTreeMap<Name, Arc<Cluster>>,
    /// Cancelled when this replica starts to drain.
    pub draining: CancellationToken,
    /// Work that must not stop half-way when its caller hangs up.
    pub detached: TaskTracker,
    verdicts: judge::VerdictCache,
    remembered_grants: grants::RememberedGrants,
    callers: Option<DefaultKeyedRateLimiter<String>>,
    /// The database's time of the last renewal served here, in microseconds since 1970.
    renewed_at: AtomicI64,
    passes: Mutex<BTreeMap<(&'static str, Option<Name>), PassReport>>,
}

/// How a background loop's last pass went.
#[derive(Debug, Clone)]
pub struct PassReport {
    pub name: &'static str,
    pub cluster: Option<Name>,
    pub at: OffsetDateTime,
    pub took: Duration,
    pub outcome: std::result::Result<usize, String>,
}

impl Broker {
    pub async fn new(
        settings: Settings,
        store: Store,
        metrics: Arc<Metrics>,
        keys: Watched<Keyring>,
        clusters: BTreeMap<Name, Arc<Cluster>>,
    ) -> crate::server::store::Result<Arc<Self>> {
        store.reconciliation_register(&clusters.keys().collect::<Vec<_>>()).await?;
        let replica = Replica {
            id: Uuid::new_v4(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: store.now().await?,
        };
        Ok(Arc::new(Self {
            deployment: store.deployment_id().await?,
            verdicts: judge::VerdictCache::new(settings.auth_cache_ttl.0),
            remembered_grants: grants::RememberedGrants::new(),
            callers: NonZeroU32::new(settings.caller_rate_limit)
                .map(|rate| RateLimiter::keyed(Quota::per_second(rate))),
            draining: CancellationToken::new(),
            detached: TaskTracker::new(),
            renewed_at: AtomicI64::new(0),
            passes: Mutex::default(),
            settings,
            store,
            metrics,
            keys,
            replica,
            clusters,
        }))
    }

    /// Says that this replica is alive, and takes an equal share of each rate limit.
    pub async fn beat(&self) -> Result<()> {
        // A beat says that leases could be renewed here. While renewals are stuck, that must count as a gap.
        self.store.lease_renew_nothing().await?;
        let renewed_at =
            OffsetDateTime::UNIX_EPOCH + time::Duration::microseconds(self.renewed_at.load(Ordering::Relaxed));
        let replicas = self.store.replica_beat(&self.replica, renewed_at).await?;
        self.clusters.values().for_each(|cluster| cluster.share_limits(replicas));
        Ok(())
    }

    /// Drops the rate limiter's state for callers that have gone quiet.
    pub fn forget_idle_callers(&self) {
        if let Some(callers) = &self.callers {
            callers.retain_recent();
            callers.shrink_to_fit();
        }
    }

    /// Keeps the report for `status`, and returns the one before it.
    pub fn report_pass(&self, report: PassReport) -> Option<PassReport> {
        self.passes.lock().unwrap_or_else(PoisonError::into_inner).insert((report.name, report.cluster.clone()), report)
    }

    /// Starts revocation at once on this replica; the others poll.
    pub fn wake_revokers(&self) {
        self.clusters.values().for_each(|cluster| cluster.revocations_due.notify_one());
    }

    pub fn check_not_draining(&self) -> Result<()> {
        if self.draining.is_cancelled() {
            return Err(Error::Unavailable("this replica is shutting down; try another".into()));
        }
        Ok(())
    }

    fn cluster(&self, name: &str) -> Result<&Cluster> {
        let unknown = || Error::Invalid(format!("cluster: no cluster named {name} is configured"));
        self.clusters.get(name).map(Arc::as_ref).ok_or_else(unknown)
    }

    fn default_cluster(&self) -> Result<&Cluster> {
        self.cluster(DEFAULT_CLUSTER)
    }

    fn note_renewal(&self, at: OffsetDateTime) {
        self.renewed_at.fetch_max((at.unix_timestamp_nanos() / 1000) as i64, Ordering::Relaxed);
    }

    /// Runs `work` to its end even if this future is dropped.
    fn detach<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let stopped = |_| Err(Error::Unavailable("the request failed inside the broker; see its log".into()));
        // Boxed at once, or each layer above would copy it.
        self.detached.spawn(Box::pin(work)).unwrap_or_else(stopped)
    }
}
