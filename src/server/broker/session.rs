//! Calls to a cluster with our own token, and the one place that decides whether a token is absent.
//!
//! Consul says "not found" both when the token asked about is gone and when *ours* is. So a miss is only a
//! [`Miss`] until [`Session::vouch`] has shown, afterwards, that the very token that asked still works.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::{
    consul::{self, Calls, Error, NewToken},
    model::{Mark, Name, Scope, Secret},
    server::store::Token,
};

type Result<T> = std::result::Result<T, Error>;

/// A deletion and its read must fit well within a claim, and let go soon after an outage that swallowed them.
const REVOKE_TIMEOUT: Duration = Duration::from_secs(4);
const READ_PARALLELISM: usize = 16;

/// What a cluster says of itself and of our token.
#[derive(Debug)]
pub struct Home {
    pub datacenter: String,
    pub token_scope: Scope,
    pub token_is_local: bool,
}

/// One value of our token, which stays the same when the token file changes.
#[derive(Clone)]
pub struct Session {
    client: Arc<consul::Client>,
    token: Arc<Secret>,
    home: Arc<Home>,
}

/// A read that found nothing. It proves nothing yet.
#[derive(Debug, Default)]
pub struct Miss {
    /// Another datacenter that was asked too.
    primary: Option<String>,
}

/// What is kept of a listed token.
#[derive(Debug, Clone, Copy)]
pub struct Listed {
    pub accessor: Uuid,
    pub attempt: Option<Uuid>,
    pub global: bool,
}

enum Sighting {
    Found(Box<consul::Token>),
    Missed(Miss),
}

impl Session {
    pub(super) fn new(client: Arc<consul::Client>, token: Arc<Secret>, home: Arc<Home>) -> Self {
        Self { client, token, home }
    }

    pub fn datacenter(&self) -> &str {
        &self.home.datacenter
    }

    /// A global token is written in the primary datacenter, where a local token of a secondary is unknown.
    pub async fn can_manage_global_tokens(&self) -> Result<bool> {
        Ok(!self.home.token_is_local || self.primary().await?.is_none())
    }

    /// Makes sure that this very token is in Consul. Safe to repeat, also beside itself.
    pub async fn create(&self, row: &Token, token: &NewToken<'_>) -> Result<()> {
        match self.calls(&row.scope).token_create(token).await {
            Err(Error::AlreadyInUse) => match self.look(row, token.accessor, None).await? {
                Sighting::Found(found) if found.secret() == Some(token.secret) => Ok(()),
                Sighting::Found(_) => Err(Error::Unexpected("its accessor belongs to another token".into())),
                Sighting::Missed(_) => Err(Error::Unexpected("its ID is in use, yet it cannot be read".into())),
            },
            outcome => outcome,
        }
    }

    /// Consul ignores any token on a login, so none is sent.
    pub fn login_calls(&self, scope: &Scope) -> Calls<'_> {
        self.client.without_token().in_scope(scope.spelled_out_for(&self.home.token_scope))
    }

    /// For each row, its token, or `None` if that is certainly absent.
    pub async fn find(&self, rows: &[&Token]) -> Result<Vec<Option<consul::Token>>> {
        let look = async |row: &Token| {
            let accessor = row.accessor().ok_or_else(|| Error::Unexpected("a login has no accessor yet".into()))?;
            self.look(row, accessor, None).await
        };
        let looks: Vec<_> = rows.iter().map(|row| look(row)).collect();
        let sightings: Vec<_> = stream::iter(looks).buffered(READ_PARALLELISM).try_collect().await?;
        let (mut tokens, mut misses) = (Vec::new(), Vec::new());
        for sighting in sightings {
            match sighting {
                Sighting::Found(token) => tokens.push(Some(*token)),
                Sighting::Missed(miss) => {
                    tokens.push(None);
                    misses.push(miss);
                }
            }
        }
        self.vouch(&misses).await?;
        Ok(tokens)
    }

    /// Deletes a token and reads it back. The read decides: a restarting server answers 200 without deleting, and a
    /// secondary that is cut off from its primary fails to delete a token that is already gone.
    pub async fn delete(&self, row: &Token, accessor: Uuid) -> Result<Miss> {
        let deleted = self.calls(&row.scope).within(REVOKE_TIMEOUT).token_delete(accessor).await;
        if let Err(error @ Error::Unreachable(_)) = deleted {
            return Err(error);
        }
        match self.look(row, accessor, Some(REVOKE_TIMEOUT)).await? {
            Sighting::Missed(miss) => Ok(miss),
            Sighting::Found(_) => {
                deleted.and(Err(Error::Unexpected("the token is still there after its deletion".into())))
            }
        }
    }

    /// Turns this session's earlier misses into certainty: our token works, and this is still the same datacenter.
    pub async fn vouch(&self, misses: &[Miss]) -> Result<()> {
        if misses.is_empty() {
            return Ok(());
        }
        let calls = self.client.with_token(&self.token).within(REVOKE_TIMEOUT);
        calls.token_self().await?;
        if let Some(primary) = misses.iter().find_map(|miss| miss.primary.as_deref()) {
            calls.in_datacenter(Some(primary)).token_self().await?;
        }
        self.check_datacenter(&self.client.without_token().within(REVOKE_TIMEOUT).datacenter().await?)
    }

    /// A deployment's tokens in one scope. Consul refuses a list to a token that it does not know.
    pub async fn list(&self, deployment: Uuid, scope: &Scope, auth_method: Option<&Name>) -> Result<Vec<Listed>> {
        let ours = move |token: consul::Token| {
            let attempt = Mark::find(&token.description, deployment)?.attempt;
            Some(Listed { accessor: token.accessor, attempt, global: !token.local })
        };
        match self.calls(scope).token_list(auth_method, ours).await {
            // No token can be in a namespace of a Consul that has none.
            Err(Error::NotEnterprise(_)) => Ok(Vec::new()),
            listed => listed,
        }
    }

    async fn look(&self, row: &Token, accessor: Uuid, timeout: Option<Duration>) -> Result<Sighting> {
        self.check_datacenter(&row.datacenter)?;
        let calls = timeout.into_iter().fold(self.calls(&row.scope), Calls::within);
        let mut miss = Miss::default();
        let mut read = calls.token_read(accessor).await;
        // A secondary learns of a global token late, so its word alone does not show that one is absent.
        if row.global && matches!(read, Err(Error::NotFound)) {
            miss.primary = self.primary().await?;
            if miss.primary.is_some() {
                read = calls.in_datacenter(miss.primary.as_deref()).token_read(accessor).await;
            }
        }
        match read {
            Ok(token) => Ok(Sighting::Found(Box::new(token))),
            Err(Error::NotFound) => Ok(Sighting::Missed(miss)),
            Err(error) => Err(error),
        }
    }

    async fn primary(&self) -> Result<Option<String>> {
        Ok(self.client.without_token().within(REVOKE_TIMEOUT).replication().await?.primary().map(str::to_owned))
    }

    fn check_datacenter(&self, datacenter: &str) -> Result<()> {
        if datacenter == self.datacenter() {
            return Ok(());
        }
        Err(Error::NotReady("it answers for another datacenter than the one that holds the token".into()))
    }

    fn calls(&self, scope: &Scope) -> Calls<'_> {
        self.client.with_token(&self.token).in_scope(scope.spelled_out_for(&self.home.token_scope))
    }
}
