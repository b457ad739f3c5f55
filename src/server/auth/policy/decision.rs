//! What a rule returns: a proof, or the reason why it stopped. The words of every refusal are here too.

use std::fmt;

use crate::{
    consul::sidecar_name,
    model::{
        AllocationId, AuthMethodName, ClusterName, GrantName, NodeName, PartitionName, RoleName, Scope, ServiceName,
        Span, TaskName, default_cluster,
    },
    server::{auth::facts::Question, error::Error},
};

pub type Decision<P> = Result<P, Stop>;

/// A value that only a rule of the policy can make.
pub trait Proof {
    /// For the metrics: the verdict of each check for an operator that it rests on.
    fn operator_checks(&self) -> impl Iterator<Item = bool> {
        std::iter::empty()
    }
}

#[derive(Debug)]
pub enum Stop {
    /// The rule needs another fact.
    Ask(Question),
    Deny(Denial),
    /// A fact that it needs cannot be had now.
    Fail(Error),
}

impl From<Question> for Stop {
    fn from(question: Question) -> Self {
        Self::Ask(question)
    }
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Deny(denial)
    }
}

/// Each text names what would allow the request.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("{}", Error::unknown_cluster(.0))]
    UnknownCluster(ClusterName),

    #[error("send a Consul token in X-Consul-Token, or as Authorization: Bearer")]
    NoToken,
    #[error("send the allocation's lease key in X-Lease-Key")]
    NoLeaseKey,
    #[error("send the lease key in X-Lease-Key, or a Consul token in X-Consul-Token")]
    NoCredentials,
    #[error("cluster {0} does not know this Consul token")]
    UnknownToken(ClusterName),
    #[error("X-Lease-Key is not this allocation's lease key")]
    WrongLeaseKey,
    #[error("repeating a login needs the allocation's lease key in X-Lease-Key")]
    RepeatNeedsLeaseKey,

    #[error("a token that this broker issued is not a credential here; use a node or operator token")]
    IssuedByUs,
    #[error("this token is not node {0}'s: it needs the rule node \"{0}\" {{ policy = \"write\" }}")]
    NotTheNode(NodeName),
    #[error("{0}")]
    NotAnOperator(Box<NotAnOperator>),
    #[error("this needs an administrator: a token with acl:{0} (acl = \"{0}\") in the default cluster")]
    NotAnAdministrator(&'static str),
    #[error("rotating needs an administrator (acl = \"write\"), or an operator token and the name of its service")]
    RotationNeedsAService,
    #[error(
        "this needs an administrator: a token with acl:read (acl = \"read\") in the default cluster. An operator may \
         list what belongs to its own service, if it names that service (--service)"
    )]
    ListNeedsAService,
    #[error("a new allocation needs a lease of at most {0} (max_lease); ask for one (--lease), and renew it")]
    LeaseTooLong(Span),
    #[error(
        "auth method {0} gives tokens that outlive max_lease ({1}), and nothing renews a token from this route; set the \
         method's MaxTokenTTL to at most {1}, or log in by PUT /v1/allocations with a lease"
    )]
    LoginLivesTooLong(AuthMethodName, Span),
    #[error("allocation {0} needs its lease key, its owner's Consul token, or an administrator")]
    NotTheOwner(AllocationId),
    #[error("a grant with roles, policies or global needs acl:write (acl = \"write\") in cluster {0}{1}")]
    GrantAddsRights(ClusterName, Scope),
    #[error("auth method {0} is not among the auth_methods of cluster {1}")]
    UnlistedAuthMethod(AuthMethodName, ClusterName),
    #[error("task {0}: auth method {1} did not bind this JWT to service {2}; check its binding rules")]
    BoundToAnotherService(TaskName, AuthMethodName, ServiceName),
    #[error("only a token that this broker's login route made can log out here")]
    NotFromLoginRoute,

    #[error("there is no allocation {0}")]
    NoAllocation(AllocationId),
    #[error("there is no grant {0}")]
    NoGrant(GrantName),

    #[error("allocation {0} is held by another owner; use another ID, or send its lease key in X-Lease-Key")]
    IdTaken(AllocationId),
    #[error(
        "grant {0} is for another service, cluster, namespace or partition, and these cannot change; use another name, \
         or delete that grant first, which an administrator always may"
    )]
    GrantNameTaken(GrantName),
}

impl Denial {
    /// For the audit trail: the service, with its cluster and scope, and the node, if the denial names them.
    pub fn subject(&self) -> (Option<&NotAnOperator>, Option<&NodeName>) {
        match self {
            Self::NotTheNode(node) => (None, Some(node)),
            Self::NotAnOperator(refused) => match &refused.grant_advice {
                GrantAdvice::AddAGrantFor(node) | GrantAdvice::SharedNodeToken(node) => (Some(refused), Some(node)),
                _ => (Some(refused), None),
            },
            _ => (None, None),
        }
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        use Denial::*;
        let kind = match denial {
            UnknownCluster(_) => Self::Invalid,
            NoToken | NoLeaseKey | NoCredentials | UnknownToken(_) | WrongLeaseKey | RepeatNeedsLeaseKey => {
                Self::Unauthenticated
            }
            IssuedByUs | NotTheNode(_) | NotAnOperator(_) | NotAnAdministrator(_) | NotTheOwner(_) => Self::Denied,
            GrantAddsRights(..) | UnlistedAuthMethod(..) | BoundToAnotherService(..) | NotFromLoginRoute => {
                Self::Denied
            }
            RotationNeedsAService | ListNeedsAService | LoginLivesTooLong(..) => Self::Denied,
            LeaseTooLong(limit) => return Self::LeaseTooLong(limit, denial.to_string()),
            NoAllocation(_) | NoGrant(_) => Self::NotFound,
            IdTaken(_) | GrantNameTaken(_) => Self::Conflict,
        };
        kind(denial.to_string())
    }
}

#[derive(Debug)]
pub struct NotAnOperator {
    pub service: ServiceName,
    pub cluster: ClusterName,
    pub scope: Scope,
    pub needs_sidecar: bool,
    pub needs_role: Option<RoleName>,
    pub grant_advice: GrantAdvice,
}

/// Why no grant stood in for the operator's rights.
#[derive(Debug, PartialEq)]
pub enum GrantAdvice {
    /// The request is not one that a grant can allow.
    None,
    NameANode,
    AddAGrantFor(NodeName),
    /// The node is in this partition, which the service's grants are not for. `None` is the default one.
    NodeOfAnotherPartition(Option<PartitionName>),
    SharedNodeToken(NodeName),
}

/// The safe remedy comes first. An operator's rights come last, as a node that has them needs no grant at all.
impl fmt::Display for NotAnOperator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { service, cluster, scope, .. } = self;
        let subject = format!("service {service} in cluster {cluster}{scope}");
        match &self.grant_advice {
            GrantAdvice::None => write!(f, "this token is not an operator for {subject}: it needs ")?,
            GrantAdvice::NameANode => write!(
                f,
                "the request names no node, so no grant applies, and this token is not an operator for {subject}. On a \
                 node, name it (--node) and send its own token. An operator's token needs "
            )?,
            GrantAdvice::AddAGrantFor(node) => {
                return write!(
                    f,
                    "no grant covers node {node} for {subject}; an operator can add one with `sibroker grant put \
                     NEW-NAME --service {service} --node {node}{}`",
                    self.place_flags()
                );
            }
            GrantAdvice::NodeOfAnotherPartition(partition) => {
                let partition = partition.as_ref().map_or("default", PartitionName::as_str);
                return write!(
                    f,
                    "this token's node is in partition {partition}, so it cannot use a grant for {subject}; ask for \
                     the service in the node's own partition (--partition)"
                );
            }
            GrantAdvice::SharedNodeToken(node) => {
                return write!(
                    f,
                    "this token can write other nodes too, so it does not prove node {node}, and cannot use a grant \
                     for {subject}. Give the node a token of its own, with the rule node \"{node}\" {{ policy = \
                     \"write\" }}. If any node may act as any other, set allow_shared_node_tokens on the broker instead"
                );
            }
        }
        write!(f, "service:write, by a rule such as service \"{service}\" {{ policy = \"write\" }}")?;
        if self.needs_sidecar {
            write!(f, " and the same for {}", sidecar_name(service))?;
        }
        self.needs_role.iter().try_for_each(|role| write!(f, ", and the Consul role {role} (operator_role)"))
    }
}

impl NotAnOperator {
    /// The flags of `grant put` that say where the service is, each after a space.
    fn place_flags(&self) -> String {
        let cluster = (self.cluster != default_cluster()).then(|| format!(" --cluster {}", self.cluster));
        let namespace = self.scope.namespace.as_ref().map(|name| format!(" --namespace {name}"));
        let partition = self.scope.partition.as_ref().map(|name| format!(" --partition {name}"));
        [cluster, namespace, partition].into_iter().flatten().collect()
    }
}
