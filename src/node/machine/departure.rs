//! What is done at the agent before an instance's token goes, so that the catalog shows no stopped service as passing.
//!
//! What we registered is removed. What the program registered by itself is not ours to remove, so its token lingers
//! until the agent has had time to report the stop.

use std::time::Duration;

use anyhow::anyhow;

use crate::{
    blocking,
    client::Connection,
    consul,
    model::{Secret, Span, printable},
    node::{
        files::{Disk, Registered},
        local_agent::LocalAgent,
        log::note,
        options::Linger,
        registration::{self, Ids},
        retry::AttemptError,
    },
};

const REMOVAL_LIMIT: Duration = Duration::from_secs(10);
/// How long an agent that hangs may hold up the exit of an instance that has registered nothing.
const QUESTION_LIMIT: Duration = Duration::from_secs(2);

pub struct Departure<'a> {
    pub agent: &'a LocalAgent,
    pub disk: &'a Disk,
    /// It has the node's own token, if there is one.
    pub connection: &'a Connection,
    /// The instance's token. Without one, it is read from the secrets directory.
    pub token: Option<Secret>,
}

impl Departure<'_> {
    /// For a start that has no token of its own yet. Removes the entries on record that are not in `keep`, as far as
    /// the tokens at hand allow. The rest stay on record, for [`Self::deregister_all_but`] with the new token.
    pub async fn clear_all_but(&self, keep: &Ids) -> Result<(), AttemptError> {
        for (ids, tokens) in self.unwanted(keep).await {
            if let Ok(left) = self.remove(&ids, &tokens).await? {
                self.forget(ids.without(&left)).await?;
            }
        }
        Ok(())
    }

    /// Removes every entry on record but those in `keep`, and sees them gone from the catalog. Returns whether the
    /// agent is without them too. If not, a token that lingered would let the agent put them back.
    ///
    /// A transient error means that Consul could not be asked: the IDs are still on record, and the token must stay.
    pub async fn deregister_all_but(&self, keep: &Ids) -> Result<bool, AttemptError> {
        let mut is_agent_clean = true;
        for (ids, tokens) in self.unwanted(keep).await {
            let outcome = self.remove(&ids, &tokens).await?;
            match &outcome {
                Ok(left) => left.services.keys().for_each(|id| {
                    let id = printable(id, 200);
                    note(format_args!("`{id}` is out of the catalog, but no token here may remove it from the agent"));
                }),
                // Consul has refused the tokens that may be used for these, so keeping ours would not help.
                Err(refusal) => note(format_args!(
                    "{refusal}; if it is this instance's and the catalog still shows it, run `consul services deregister`"
                )),
            }
            self.forget(ids).await?;
            is_agent_clean &= outcome.is_ok_and(|left| left.is_empty());
        }
        Ok(is_agent_clean)
    }

    /// Whether there are entries to remove, and no token at all to remove them with.
    pub async fn lacks_a_token(&self) -> bool {
        self.disk.state().await.registered().is_some()
            && self.tokens().await.is_empty()
            && !self.agent.has_acls_disabled().await
    }

    /// The entries on record that are not in `keep`, in groups, each with the tokens that may be used to remove it.
    ///
    /// An ID is recorded before Consul has judged it, so the task can have any ID recorded. The node's token could
    /// remove them all. So it is used only for the instance's own service, which the task could have removed itself.
    async fn unwanted(&self, keep: &Ids) -> Vec<(Ids, Vec<Secret>)> {
        let stored = self.disk.state().await;
        let Some(Registered { spec, ids }) = stored.registered() else { return Vec::new() };
        let unwanted = ids.without(keep);
        let own = spec.service().map(|service| unwanted.of_service(service.as_str())).unwrap_or_default();
        let others = unwanted.without(&own);
        let mut groups = Vec::new();
        if !own.is_empty() {
            groups.push((own, self.tokens().await));
        }
        if !others.is_empty() {
            groups.push((others, self.own_token().await.into_iter().collect()));
        }
        groups
    }

    /// What is left at the agent, or Consul's refusal.
    async fn remove(&self, ids: &Ids, tokens: &[Secret]) -> Result<Result<Ids, registration::Error>, AttemptError> {
        let stored = self.disk.state().await;
        let Some(Registered { spec, .. }) = stored.registered() else { return Ok(Ok(Ids::default())) };
        let client = self.agent.client().await;
        let mut callers: Vec<_> = tokens.iter().map(|token| client.with_token(token).in_scope(spec.scope())).collect();
        // With ACLs on, a call without a token would be shown nothing, and all would seem to be gone.
        if callers.is_empty() && self.agent.has_acls_disabled().await {
            callers.push(client.without_token());
        }
        match ids.remove(&callers, spec.node.as_ref().map(|node| node.as_str()), REMOVAL_LIMIT).await {
            Ok(removal) => Ok(Ok(removal.left_at_agent)),
            Err(error) if matches!(&error, registration::Error::Consul { cause, .. } if cause.is_refusal()) => {
                Ok(Err(error))
            }
            Err(error) => {
                Err(AttemptError::transient(anyhow!("{error} (CONSUL_HTTP_ADDR is {})", self.agent.address())))
            }
        }
    }

    async fn forget(&self, ids: Ids) -> Result<(), AttemptError> {
        let Some(Registered { spec, ids: all }) = self.disk.state().await.registered().cloned() else { return Ok(()) };
        Ok(self.disk.update(move |state| state.set_registered(spec, all.without(&ids))).await?)
    }

    /// `linger`, if the agent still needs the token. Whoever then finds it in Consul must not take it for a leak.
    pub async fn linger_if_needed(&self, linger: Linger) -> Option<Linger> {
        let is_needed = self.agent_needs_token().await;
        if is_needed && !linger.duration().is_zero() {
            let time = Span(linger.duration());
            note(format_args!(
                "the token stays in Consul for up to {time} (--linger), so that the agent can report the stop"
            ));
        }
        is_needed.then_some(linger)
    }

    /// Whether the agent has a check on the service or its sidecar that is not critical yet.
    ///
    /// If an agent that has seen the token gives no answer, it may be restarting, and will need the token. `release`
    /// has not met the agent, and may not even have its address, so there no answer counts as no.
    async fn agent_needs_token(&self) -> bool {
        let stored = self.disk.state().await;
        let handed_out = stored.records().iter().rfind(|record| record.installed().is_some() || record.retired);
        let Some((spec, service)) = handed_out.and_then(|record| Some((&record.spec, record.spec.service()?))) else {
            return false;
        };
        for token in self.tokens().await {
            let calls = self.agent.client().await.with_token(&token).in_scope(spec.scope()).within(QUESTION_LIMIT);
            match calls.has_check_not_critical(service.as_str()).await {
                Err(consul::Error::NotFound | consul::Error::Denied(_)) => {}
                answer => return answer.unwrap_or(self.token.is_some()),
            }
        }
        false
    }

    async fn own_token(&self) -> Option<Secret> {
        match &self.token {
            Some(token) => Some(token.clone()),
            None => self.disk.run(|files| Ok(files.saved_token())).await.ok().flatten().map(|(_, secret)| secret),
        }
    }

    /// The instance's token, and then the node's, as far as we have them.
    async fn tokens(&self) -> Vec<Secret> {
        let own = self.own_token().await;
        let connection = self.connection.clone();
        // The file may hang, or be a pipe: `release` is not meant to need it.
        let of_node = tokio::time::timeout(QUESTION_LIMIT, blocking::run(move || connection.token().ok())).await;
        own.into_iter().chain(of_node.ok().and_then(Result::ok).flatten()).collect()
    }
}
