//! Getting an instance's token: from a broker if one answers, else from the disk.

use std::{path::Path, time::Duration};

use anyhow::{Context, anyhow, ensure};
use time::OffsetDateTime;

use super::{
    Failure, TokenOptions,
    environment::Environment,
    instance::{Delivered, Instance},
    note,
    preflight::LocalAgent,
    renewal,
    retry::{Fault, Retries},
    state::{Claim, Fingerprint, Release, Terms},
};
use crate::{
    client::{Client, Connection},
    files,
    model::{EndReason, Kind, Lease, Name, Secret, TaskShape, default_cluster},
    wire::{AllocationRequest, LoginRequest, TaskRequest, code},
};

/// How long dead brokers may hold up an exit.
const PARTING_ROUND: Duration = Duration::from_secs(3);
/// What a name's 128 characters leave beside a dot and 32 hex digits.
const MAX_ID_PREFIX: usize = 95;

pub struct Holder<'a> {
    pub instance: Instance<'a>,
    pub client: Client,
    pub agent: LocalAgent,
    pub environment: &'a Environment,
    options: &'a TokenOptions,
    connection: &'a Connection,
    terms: Terms,
    lease: Option<Lease>,
}

/// A token that is in its file, and that the local agent knows.
pub struct Held {
    pub secret: Secret,
    /// False if it came from the disk, and no broker has spoken for it.
    pub is_confirmed: bool,
}

/// A token as a broker gave it.
pub struct Issued {
    claim: Claim,
    fingerprint: Fingerprint,
    pub secret: Secret,
}

pub enum Answer {
    Issued(Box<Issued>),
    /// The ID is used up, and its claim forgotten.
    Ended(Name, EndReason),
}

impl<'a> Holder<'a> {
    pub fn new(
        options: &'a TokenOptions,
        lease: Option<Lease>,
        environment: &'a Environment,
        connection: &'a Connection,
    ) -> Result<Self, Failure> {
        let client = connection.client().map_err(Failure::Usage)?;
        let agent = LocalAgent::new(&environment.consul).context("the CONSUL_* variables").map_err(Failure::Usage)?;
        let terms = terms(options).map_err(Failure::Usage)?;
        let instance = Instance::lock(&environment.location)?;
        environment.open_directory().context("--secrets-dir").map_err(Failure::Usage)?;
        Ok(Self { instance, client, agent, environment, options, connection, terms, lease })
    }

    /// Everything that a start does before the command may run.
    pub async fn acquire(&mut self, timeout: Duration) -> Result<Held, Failure> {
        if let Err(error) = self.credentials() {
            return Err(if self.agent.has_acls_disabled().await {
                Failure::AclDisabled
            } else {
                Failure::Usage(error)
            });
        }
        let mut retries = Retries::new(timeout);
        let issued = loop {
            let fault = match self.ask_at_start(retries.round_limit()).await {
                Ok(issued) => break issued,
                Err(fault) => fault,
            };
            if matches!(fault, Fault::Passing { .. })
                && let Some(secret) = self.reuse_token_on_disk().await?
            {
                note(format_args!("{fault}; using the token on disk, which Consul still accepts"));
                return Ok(Held { secret, is_confirmed: false });
            }
            retries.wait_after(fault).await?;
        };
        let checked = self.preflight(&issued).await;
        // An agent that is out of reach says nothing against the token, so it is kept for the next start.
        if matches!(checked, Ok(()) | Err(Failure::TryLater(_))) {
            self.environment.install(Some(&issued.secret))?;
            self.adopt(&issued)?;
        }
        checked.map(|()| Held { secret: issued.secret, is_confirmed: true })
    }

    async fn ask_at_start(&mut self, round_limit: Duration) -> Result<Box<Issued>, Fault> {
        if let Some(claim) =
            self.instance.state().open_for(&self.terms).filter(|claim| claim.release.is_some()).cloned()
        {
            match self.instance.deliver_release(&claim, &self.client, round_limit).await {
                Err(Fault::Final(Failure::Refused(refusal))) => {
                    note(format_args!("cannot release {}: {refusal:#}", claim.id));
                    self.instance.set_release(&claim.id, Some(Release::Sent))?;
                }
                delivered => drop(delivered?),
            }
        }
        // An earlier run's allocation may have ended in any way: revoking is not banning, so a start begins anew.
        let mut may_begin_anew = self.instance.state().open_for(&self.terms).is_some();
        loop {
            match self.ask(round_limit).await? {
                Answer::Issued(issued) => return Ok(issued),
                Answer::Ended(id, reason) if std::mem::take(&mut may_begin_anew) => {
                    note(format_args!("the allocation {id} has ended ({reason}); asking for a new one"));
                    self.instance.remove_stale_files()?;
                }
                Answer::Ended(id, reason) => return Err(ended_at_once(&id, reason)),
            }
        }
    }

    /// One PUT, for the claim that we have or else for a new one, which is on disk before it is sent.
    pub async fn ask(&mut self, round_limit: Duration) -> Result<Answer, Fault> {
        // The files were readable at the start, so they are probably being rewritten.
        let (token, login) = self.credentials().map_err(Fault::passing)?;
        let open = self.instance.state().open_for(&self.terms).filter(|claim| claim.release.is_none());
        let (is_new, claim) = (open.is_none(), open.cloned().unwrap_or_else(|| Claim::new(self.terms.clone())));
        let unsettled_until =
            Some((OffsetDateTime::now_utc() + self.client.time_to_settle(round_limit)).unix_timestamp());
        if is_new {
            self.instance.update(|claims| claims.push(Claim { unsettled_until, ..claim.clone() }))?;
        } else {
            // A full disk must not keep back a PUT, which renews the lease.
            self.instance.edit(&claim.id, |claim| claim.unsettled_until = unsettled_until).unwrap_or_else(note);
        }
        let Terms { node, task } = self.terms.clone();
        let TaskShape { name, cluster, kind, namespace, partition, .. } = task;
        let task = TaskRequest { name, kind, cluster: Some(cluster), namespace, partition, login };
        let request = AllocationRequest { node, lease: self.lease, tasks: vec![task] };
        let calls = self.client.with_lease_key(&claim.lease_key, token.as_ref()).within(round_limit);
        let error = match calls.allocation_put(&claim.id, &request).await {
            Ok(answer) => {
                if let (None, Some(lease)) = (self.lease, answer.allocation.lease) {
                    note(format_args!("the token keeps its lease of {lease}; to have none, release it first"));
                }
                let token = answer.allocation.tokens.into_iter().next();
                let pair =
                    token.and_then(|token| token.accessor_id.zip(token.secret_id.filter(Secret::is_header_safe)));
                let (accessor, secret) = pair.context("the broker's answer holds no token").map_err(Fault::passing)?;
                let fingerprint = Fingerprint::of(accessor, &secret);
                return Ok(Answer::Issued(Box::new(Issued { claim, fingerprint, secret })));
            }
            Err(error) => error,
        };
        if let Some(reason) = error.end_reason() {
            self.instance.forget(&claim.id)?;
            return Ok(Answer::Ended(claim.id, reason));
        }
        if error.is_the_only_answer() && !error.is_passing() {
            self.instance.edit(&claim.id, |now| now.unsettled_until = claim.unsettled_until).unwrap_or_else(note);
        }
        match &self.options.jwt_file {
            Some(file) if error.has_code(code::UNAUTHENTICATED) => {
                Err(Fault::JwtRejected(anyhow!("the login with {} failed: {error}", file.display())))
            }
            _ => Err(error.into()),
        }
    }

    /// Read for each try. A login needs no Consul token, unless it names a node.
    fn credentials(&self) -> anyhow::Result<(Option<Secret>, Option<LoginRequest>)> {
        self.options
            .jwt_file
            .iter()
            .chain(&self.connection.token_file())
            .try_for_each(|file| ensure_rereadable(file))?;
        let login = match (&self.options.jwt_file, &self.options.auth_method) {
            (Some(file), Some(method)) => {
                Some(LoginRequest { auth_method: method.clone(), jwt: files::read_credential(file)? })
            }
            _ => None,
        };
        let token = match (&login, &self.terms.node) {
            (None, _) => Some(self.connection.token()?),
            (Some(_), Some(_)) => Some(self.connection.token().context("--node needs that node's token")?),
            (Some(_), None) => None,
        };
        Ok((token, login))
    }

    /// Cancels a release that no broker has heard of, and does so on disk before the token is used.
    async fn reuse_token_on_disk(&mut self) -> Result<Option<Secret>, Failure> {
        let Some(claim) = self.instance.state().open_for(&self.terms).cloned() else { return Ok(None) };
        let is_ours = |secret: &Secret| claim.token.as_ref().is_some_and(|token| token.matches(secret));
        let Some(secret) = self.environment.location.token_on_disk().filter(is_ours) else { return Ok(None) };
        if let Err(error) = self.agent.knows(&secret).await {
            note(format_args!("cannot use the token on disk: {error}"));
            return Ok(None);
        }
        self.instance.set_release(&claim.id, None)?;
        self.environment.install(Some(&secret))?;
        Ok(Some(secret))
    }

    /// The wait can be longer than a short lease, so it is renewed meanwhile.
    pub async fn preflight(&self, issued: &Issued) -> Result<(), Failure> {
        tokio::select! {
            checked = self.agent.wait_until_it_knows(&issued.secret) => checked,
            never = renewal::renew_blindly(&self.client, &issued.claim, self.lease) => match never {},
        }
    }

    /// Records that the token is in its file. Whatever else this instance had is out of use, and due to be released.
    pub fn adopt(&mut self, issued: &Issued) -> anyhow::Result<()> {
        self.instance.update(|claims| {
            for claim in claims {
                if claim.id == issued.claim.id {
                    (claim.token, claim.unsettled_until) = (Some(issued.fingerprint.clone()), None);
                } else {
                    claim.token = None;
                    claim.release.get_or_insert(Release::Intended);
                }
            }
        })
    }

    /// Gives back an allocation whose token no workload ever got. One from an earlier call may be in use, and stays.
    pub async fn clean_up_after(&mut self, failure: &Failure) {
        if matches!(failure, Failure::TryLater(_) | Failure::Usage(_)) {
            return;
        }
        let unused = |claim: &Claim| claim.terms == self.terms && claim.token.is_none();
        self.instance.intend_release(unused).unwrap_or_else(note);
        self.release_leftovers().await;
    }

    /// The intent is on disk first, so whatever fails here is done by the next start.
    /// Returns the allocation, if it turns out to have been revoked.
    pub async fn release_on_exit(&mut self) -> Option<Name> {
        let recorded = self.instance.intend_release(|_| true);
        self.instance.remove_stale_files().unwrap_or_else(note);
        let Err(error) = recorded else { return self.release_leftovers().await };
        // A full or read-only disk must not keep the token alive.
        note(error);
        for claim in self.instance.state().claims.clone() {
            self.instance.deliver_release(&claim, &self.client, PARTING_ROUND).await.map_or_else(note, drop);
        }
        None
    }

    pub async fn release_leftovers(&mut self) -> Option<Name> {
        let Delivered { revoked, outcome } = self.instance.deliver_releases(&self.client, PARTING_ROUND).await;
        if let Err(fault) = outcome {
            note(format_args!("a release is left for the next start, or for `sibroker release`: {fault}"));
        }
        revoked
    }
}

/// A pipe could be read only once, and could block us for ever.
fn ensure_rereadable(file: &Path) -> anyhow::Result<()> {
    let is_special = file.metadata().is_ok_and(|metadata| !metadata.is_file());
    ensure!(!is_special, "{} must be a regular file, as it is read again for each try", file.display());
    Ok(())
}

/// For an allocation that ended before its token arrived.
pub fn ended_at_once(id: &Name, reason: EndReason) -> Fault {
    match reason {
        EndReason::Revoked => Failure::revoked(id).into(),
        _ => Fault::passing(anyhow!("the allocation {id} has ended ({reason})")),
    }
}

fn terms(options: &TokenOptions) -> anyhow::Result<Terms> {
    let service = options.service.as_ref();
    let name = service.map_or("login", |service| service.as_str()).chars().take(MAX_ID_PREFIX).collect::<String>();
    let task = TaskShape {
        name: name.parse()?,
        cluster: options.cluster.clone().unwrap_or_else(default_cluster),
        kind: service.map(|service| format!("{}:{service}", options.kind).parse::<Kind>()).transpose()?,
        namespace: options.namespace.clone(),
        partition: options.partition.clone(),
        auth_method: options.auth_method.clone(),
    };
    Ok(Terms { node: options.node.clone(), task })
}
