use super::Name;

/// The cluster that always exists, and vouches for nodes and administrators.
pub const DEFAULT_CLUSTER: &str = "default";

pub fn default_cluster() -> Name {
    Name::known(DEFAULT_CLUSTER)
}

/// A place within a Consul Enterprise cluster. A part that is left out means the default one, never any.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub namespace: Option<Name>,
    pub partition: Option<Name>,
}

/// To follow a cluster's name: `, partition p, namespace n`, or nothing.
impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.partition.iter().try_for_each(|partition| write!(f, ", partition {partition}"))?;
        self.namespace.iter().try_for_each(|namespace| write!(f, ", namespace {namespace}"))
    }
}

impl Scope {
    /// Whether both name one place, however they spell the default.
    pub fn same_as(&self, other: &Self) -> bool {
        fn spelled(part: &Option<Name>) -> &str {
            part.as_ref().map_or("default", Name::as_str)
        }
        spelled(&self.namespace) == spelled(&other.namespace) && spelled(&self.partition) == spelled(&other.partition)
    }

    /// Spells out the default for each part that `token_home` has. Enterprise reports those parts on its tokens, and
    /// would otherwise act in the calling token's own namespace. Community reports none, and must be sent none.
    pub fn spelled_out_for(&self, token_home: &Self) -> Self {
        let spell = |asked: &Option<Name>, reported: &Option<Name>| {
            asked.clone().or_else(|| reported.as_ref().map(|_| Name::known("default")))
        };
        Self {
            namespace: spell(&self.namespace, &token_home.namespace),
            partition: spell(&self.partition, &token_home.partition),
        }
    }
}
