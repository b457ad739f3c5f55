//! Groups of flags that several admin commands have.

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::model::{ClusterName, GrantName, NamespaceName, NodeName, PartitionName, ServiceName, Span};

pub const NOTHING_MATCHED: &str = "Nothing matched. Check the names against `sibroker token list`. On Consul Enterprise, a \
                                   node outside the default partition needs --partition.\n";

/// Where in Consul a service is.
#[derive(clap::Args)]
pub struct Place {
    /// The Consul cluster, by its name in the server's settings [default: default]
    #[arg(long)]
    pub cluster: Option<ClusterName>,
    /// The Consul Enterprise namespace
    #[arg(long)]
    pub namespace: Option<NamespaceName>,
    /// The Consul Enterprise partition
    #[arg(long)]
    pub partition: Option<PartitionName>,
}

/// Where the listed things are. An operator gives these if its service is outside the defaults.
#[derive(clap::Args)]
pub struct ListedPlace {
    /// Only those in this cluster
    #[arg(long)]
    pub cluster: Option<ClusterName>,
    /// Only those in this Consul Enterprise namespace
    #[arg(long)]
    pub namespace: Option<NamespaceName>,
    /// The Consul Enterprise partition that the node or the service is in [default: default]
    #[arg(long)]
    pub partition: Option<PartitionName>,
}

/// Which of several nodes of one name is meant, for the commands that have no [`Place`].
#[derive(clap::Args)]
pub struct NodePartition {
    /// The Consul Enterprise partition that --node is in [default: default]
    #[arg(long, requires = "node")]
    pub partition: Option<PartitionName>,
}

/// What allocations and tokens can be picked by.
#[derive(clap::Args)]
pub struct Filters {
    /// Only those on this node
    #[arg(long)]
    pub node: Option<NodeName>,
    /// Only those for this service
    #[arg(long)]
    pub service: Option<ServiceName>,
    /// Only those that came through this grant
    #[arg(long)]
    pub grant: Option<GrantName>,
}

/// A time with its zone; a date, which means its start in UTC; or a duration, which means that long ago.
pub fn parse_moment(text: &str) -> Result<OffsetDateTime, &'static str> {
    let text = text.trim();
    let exact = |text: &str| OffsetDateTime::parse(text, &Rfc3339).ok();
    let ago = || Some(OffsetDateTime::now_utc() - text.parse::<Span>().ok()?.0);
    exact(text).or_else(|| exact(&format!("{text}T00:00:00Z"))).or_else(ago).ok_or(
        "must be a time with its zone, such as 2026-03-01T09:30:00Z or 2026-03-01T10:30:00+01:00; a date in UTC, such \
         as 2026-03-01; or how long ago, such as 36h",
    )
}
