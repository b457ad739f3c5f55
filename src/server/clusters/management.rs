//! Calls to a cluster with the broker's own token, and the one place that decides whether a token is absent.
//!
//! Consul says "not found" both when the token asked about is gone, and when the token that asked is. So that answer
//! is only a [`Miss`], which proves nothing. [`ManagementClient::confirm`] turns misses into certainty, by showing
//! afterwards that the very token that asked still works, at the very address that answered.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::{
    consul::{self, Calls, Error, ListOf, NewToken, Reference, Right, agent::Entry},
    model::{AuthMethodName, GrantTerms, Mark, PolicyName, RoleName, Scope, Secret, Site, TokenAddress},
    server::timing::DELETION_CALL_TIMEOUT,
};

type Result<T> = std::result::Result<T, Error>;

const READ_PARALLELISM: usize = 16;
const NEEDS_EVERY_NAMESPACE: &str = "a login's reply was lost, and its token may be in any namespace; give the broker's \
                                     token acl:write in all of them, as in deploy/consul/broker-enterprise.hcl";

/// What a cluster says of itself and of the broker's token.
#[derive(Debug)]
pub struct Home {
    pub datacenter: String,
    pub token_scope: Scope,
    pub token_is_local: bool,
}

/// It keeps the token that it was made with, even if the token's file changes. A miss and its confirmation are
/// therefore always about the same token.
#[derive(Clone)]
pub struct ManagementClient {
    pub(super) client: Arc<consul::Client>,
    pub(super) token: Arc<Secret>,
    pub(super) home: Arc<Home>,
}

/// A read that found nothing.
#[derive(Debug, Default)]
pub struct Miss {
    /// The position of the address that answered. `None` for a token that is not in a list, which Consul gives only
    /// to a token that it knows.
    answered_at: Option<usize>,
    /// The primary datacenter, if that was asked too.
    primary: Option<String>,
}

/// What is kept of a token in Consul's list.
#[derive(Debug, Clone)]
pub struct Listed {
    pub accessor: Uuid,
    /// Where it is. The tokens of one list share these.
    pub scope: Arc<Scope>,
    /// For a login, the ID of the row that its description names.
    pub login_id: Option<Uuid>,
    pub global: bool,
}

/// The tokens among which a login with a lost reply may be.
#[derive(Debug)]
pub struct LoginSearch {
    pub listed: Vec<Listed>,
    /// Set if a login that is not listed may yet be in Consul.
    pub gap: Option<Error>,
}

enum Read {
    Found(Box<consul::Token>),
    Missed(Miss),
}

impl ManagementClient {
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

    /// Makes sure that this very token is in Consul. It is safe to repeat, even while an earlier call is in flight.
    pub async fn create(&self, address: TokenAddress<'_>, token: &NewToken<'_>) -> Result<()> {
        match self.calls(address.scope).token_create(token).await {
            Err(Error::AlreadyInUse) => match self.read(address, None).await? {
                Read::Found(found) if found.secret() == Some(token.secret) => Ok(()),
                Read::Found(_) => Err(Error::Unexpected("its accessor belongs to another token".into())),
                Read::Missed(_) => Err(Error::Unexpected("its ID is in use, yet it cannot be read".into())),
            },
            outcome => outcome,
        }
    }

    /// Consul ignores any token on a login, so none is sent.
    pub fn login_calls(&self, scope: &Scope) -> Calls<'_> {
        self.client.without_token().in_scope(scope.spelled_out_for(&self.home.token_scope))
    }

    /// The token, or `None` if it is certainly absent.
    pub async fn find(&self, address: TokenAddress<'_>) -> Result<Option<consul::Token>> {
        Ok(self.find_all(vec![address]).await?.pop().flatten())
    }

    /// As [`Self::find`] for each, in order.
    pub async fn find_all(&self, addresses: Vec<TokenAddress<'_>>) -> Result<Vec<Option<consul::Token>>> {
        let reads: Vec<_> = addresses.into_iter().map(|address| self.read(address, None)).collect();
        let reads: Vec<_> = stream::iter(reads).buffered(READ_PARALLELISM).try_collect().await?;
        let (mut tokens, mut misses) = (Vec::new(), Vec::new());
        for read in reads {
            match read {
                Read::Found(token) => tokens.push(Some(*token)),
                Read::Missed(miss) => {
                    tokens.push(None);
                    misses.push(miss);
                }
            }
        }
        self.confirm(&misses).await?;
        Ok(tokens)
    }

    /// Deletes a token and reads it back. Only the read counts. A server that is restarting answers 200 without
    /// deleting, and a secondary that is cut off from its primary fails to delete a token that is already gone.
    pub async fn delete(&self, address: TokenAddress<'_>) -> Result<Miss> {
        let deleted = self.calls(address.scope).within(DELETION_CALL_TIMEOUT).token_delete(address.accessor).await;
        if let Err(error @ Error::Unreachable(_)) = deleted {
            return Err(error);
        }
        match self.read(address, Some(DELETION_CALL_TIMEOUT)).await? {
            Read::Missed(miss) => Ok(miss),
            Read::Found(_) => deleted.and(Err(Error::Unexpected("the token is still there after its deletion".into()))),
        }
    }

    /// Shows that this client's earlier misses were real: its token works, and this is still the same datacenter.
    pub async fn confirm(&self, misses: &[Miss]) -> Result<()> {
        let primary = misses.iter().find_map(|miss| miss.primary.as_deref());
        for answered_at in misses.iter().map(|miss| miss.answered_at).collect::<BTreeSet<_>>() {
            let there = |calls| answered_at.into_iter().fold(Calls::within(calls, DELETION_CALL_TIMEOUT), Calls::at);
            let calls = there(self.client.with_token(&self.token));
            calls.token_self().await?;
            if primary.is_some() {
                calls.in_datacenter(primary).token_self().await?;
            }
            self.check_datacenter(&there(self.client.without_token()).datacenter().await?)?;
        }
        Ok(())
    }

    /// A deployment's tokens in one scope. An empty list needs no confirming, as Consul refuses a list to a token that
    /// it does not know.
    pub async fn list(&self, deployment: Uuid, scope: &Scope, method: Option<&AuthMethodName>) -> Result<Vec<Listed>> {
        self.marked(self.calls(scope), ListOf::Scope(method), deployment, scope.clone()).await
    }

    /// Only Enterprise reports a namespace on its tokens.
    pub fn has_namespaces(&self) -> bool {
        self.home.token_scope.namespace.is_some()
    }

    /// As [`Self::list`], for every namespace in `scope`'s partition. Consul leaves out those that our token may not
    /// read.
    pub async fn list_partition(&self, deployment: Uuid, scope: &Scope) -> Result<Vec<Listed>> {
        let partition = scope.spelled_out_for(&self.home.token_scope).of_its_partition();
        let calls = self.client.with_token(&self.token).in_scope(partition);
        self.marked(calls, ListOf::EveryNamespace, deployment, scope.of_its_partition()).await
    }

    /// Looks wherever a login that was asked for in `asked` can have landed. On Enterprise, an auth method of the
    /// default namespace can send its tokens to any other, and only the lost reply said which.
    pub async fn search_logins(
        &self,
        deployment: Uuid,
        asked: &Scope,
        method: Option<&AuthMethodName>,
    ) -> Result<LoginSearch> {
        if !self.has_namespaces() {
            return Ok(LoginSearch { listed: self.list(deployment, asked, method).await?, gap: None });
        }
        let calls = self.client.with_token(&self.token).within(DELETION_CALL_TIMEOUT);
        let verdicts = calls.authorize(&[Right::AnyNamespaceAclWrite(asked.clone())], &self.home.token_scope).await;
        let in_partition = self.list_partition(deployment, asked).await;
        if verdicts.as_deref() == Ok(&[true]) {
            return Ok(LoginSearch { listed: in_partition?, gap: None });
        }
        let mut listed = self.list(deployment, asked, method).await?;
        listed.extend(in_partition.unwrap_or_default());
        let gap = verdicts.err().unwrap_or_else(|| Error::Denied(NEEDS_EVERY_NAMESPACE.into()));
        Ok(LoginSearch { listed, gap: Some(gap).filter(|_| asked.same_as(&asked.of_its_partition())) })
    }

    /// Those of a grant's roles and policies that Consul does not have.
    pub async fn unknown_links(&self, terms: &GrantTerms) -> Result<(Vec<RoleName>, Vec<PolicyName>)> {
        let calls = self.calls(&terms.scope).within(DELETION_CALL_TIMEOUT);
        tokio::try_join!(calls.unknown_roles(&terms.roles), calls.unknown_policies(&terms.policies))
    }

    /// The IDs of a site's entries in the catalog, or `None` if the broker's token may not remove them.
    pub async fn catalog_ids(
        &self,
        Site { node, service, scope, datacenter, .. }: &Site,
    ) -> Result<Option<Vec<String>>> {
        self.check_datacenter(datacenter)?;
        // Without these rights, Consul would answer that there are no entries.
        let rights = [
            Right::NodeRead(node.clone(), scope.of_its_partition()),
            Right::ServiceWrite(service.clone(), scope.clone()),
            Right::SidecarWrite(service.clone(), scope.clone()),
        ];
        let calls = self.client.with_token(&self.token).within(DELETION_CALL_TIMEOUT);
        // A denial ends the removal for good, so it must come from an agent that can be believed.
        let (own, reference) =
            (calls.token_self().await?, Reference { token: &self.token, home: &self.home.token_scope });
        if self.client.verdicts(&self.token, &own, &rights, &reference).await?.contains(&false) {
            return Ok(None);
        }
        self.calls(scope).catalog_ids(node, service).await.map(Some)
    }

    pub async fn remove_from_catalog(&self, site: &Site, ids: &[String]) -> Result<()> {
        let calls = self.calls(&site.scope).within(DELETION_CALL_TIMEOUT);
        for id in ids {
            calls.deregister_from_catalog(site.node.as_str(), Entry::Service(id)).await?;
        }
        Ok(())
    }

    /// `asked` is the scope that is listed, and stands in wherever Consul reports none.
    async fn marked(&self, calls: Calls<'_>, of: ListOf<'_>, deployment: Uuid, asked: Scope) -> Result<Vec<Listed>> {
        let mut scopes = BTreeSet::<Arc<Scope>>::new();
        let ours = move |token: consul::Token| {
            let login_id = Mark::find(&token.description, deployment)?.login_id;
            let scope = asked.corrected_by(&token.home());
            let scope = scopes.get(&scope).cloned().unwrap_or_else(|| Arc::new(scope));
            scopes.insert(scope.clone());
            Some(Listed { accessor: token.accessor, scope, login_id, global: !token.local })
        };
        match calls.token_list(of, ours).await {
            // No token can be in a namespace of a Consul that has none.
            Err(Error::NotEnterprise(_)) => Ok(Vec::new()),
            listed => listed,
        }
    }

    async fn read(&self, address: TokenAddress<'_>, timeout: Option<Duration>) -> Result<Read> {
        self.check_datacenter(address.datacenter)?;
        Box::pin(self.client.at_one_address(|position| self.read_at(position, address, timeout))).await
    }

    async fn read_at(&self, position: usize, address: TokenAddress<'_>, timeout: Option<Duration>) -> Result<Read> {
        let calls = timeout.into_iter().fold(self.calls(address.scope), Calls::within).at(position);
        let mut miss = Miss { answered_at: Some(position), primary: None };
        let mut read = calls.token_read(address.accessor).await;
        // A secondary datacenter learns of a global token late, so the primary must be asked too.
        if address.global && matches!(read, Err(Error::NotFound)) {
            miss.primary = self.primary().await?;
            if miss.primary.is_some() {
                read = calls.in_datacenter(miss.primary.as_deref()).token_read(address.accessor).await;
            }
        }
        match read {
            Ok(token) => Ok(Read::Found(Box::new(token))),
            Err(Error::NotFound) => Ok(Read::Missed(miss)),
            Err(error) => Err(error),
        }
    }

    /// The primary datacenter, if this one is a secondary.
    pub(super) async fn primary(&self) -> Result<Option<String>> {
        let replication = self.client.without_token().within(DELETION_CALL_TIMEOUT).replication().await?;
        Ok(replication.primary().map(str::to_owned))
    }

    fn check_datacenter(&self, datacenter: &str) -> Result<()> {
        if datacenter == self.datacenter() {
            return Ok(());
        }
        Err(Error::NotReady("it answers for another datacenter than the one that holds the token".into()))
    }

    pub(super) fn calls(&self, scope: &Scope) -> Calls<'_> {
        self.client.with_token(&self.token).in_scope(scope.spelled_out_for(&self.home.token_scope))
    }
}
