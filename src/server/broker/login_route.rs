//! Consul's own login and logout routes, so that the unmodified `consul login` gets a tracked token.

use std::{sync::Arc, time::Duration};

use tokio::sync::oneshot;

use super::{Broker, Error, Order, Result};
use crate::{
    model::{Digest, Login, Name, Scope, Secret, Task, TokenState, default_cluster, random_hex},
    server::store::{Cause, Ending, SYSTEM_ACTOR},
};

/// `consul logout` is expected to have taken effect when it returns, so it waits this long for the deletion.
const LOGOUT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct ConsulLogin {
    pub cluster: Option<Name>,
    pub scope: Scope,
    pub login: Login,
}

/// Not the token's plain digest, so that the token can never pass for a lease key.
pub(super) fn logout_digest(token: &Secret) -> Digest {
    Digest::of(["sibroker logout v1", token.expose()])
}

impl Broker {
    /// Each login is an allocation of its own, with no lease. Returns Consul's answer.
    pub async fn consul_login(self: &Arc<Self>, request: ConsulLogin) -> Result<Secret> {
        let ConsulLogin { cluster, scope, login } = request;
        let cluster = cluster.unwrap_or_else(|| self.cluster_listing(&login.auth_method));
        let node_label = login.meta.get("node_id").and_then(|node| node.parse().ok());
        let order = Order {
            id: Name::known(format!("login.{}", random_hex::<16>())),
            node: None,
            lease: None,
            tasks: vec![Task { name: Name::known("login"), kind: None, cluster, scope, login: Some(login) }],
            credential: None,
            // Nobody is told it. It lets a second round of this request in, and no other.
            lease_key: Some(Secret::new(random_hex::<32>())),
            login_route: Some(node_label),
        };
        let (broker, (reply, answer)) = (self.clone(), oneshot::channel());
        self.detached.spawn(async move {
            // With no lease and no retry, a token whose caller has gone would stay for ever.
            if let Err(Ok(unheard)) = reply.send(broker.issue(order).await) {
                let ending = Ending { target: unheard.allocation.target(), cause: Cause::Released, actor: SYSTEM_ACTOR.into() };
                if let Err(cause) = broker.store.allocation_end(ending).await {
                    tracing::warn!(allocation = %unheard.allocation.id, %cause, "could not end a login that nobody received");
                }
                broker.wake_revokers();
            }
        });
        let overtaken = || Error::Unavailable("the login was overtaken; try again".into());
        answer.await.map_err(|_| overtaken())??.login_answer.ok_or_else(overtaken)
    }

    /// Ends the allocation of a token from the login route, and no other kind. It needs no Consul.
    pub async fn consul_logout(&self, token: &Secret) -> Result<()> {
        let unknown = || Error::Denied("only a token that this broker's login route made can log out here".into());
        let target = self.store.allocation_find_by_logout(logout_digest(token)).await?.ok_or_else(unknown)?;
        let id = target.id.clone();
        self.store.allocation_end(Ending { target, cause: Cause::Released, actor: "logout".into() }).await?;
        self.wake_revokers();

        let deleted = async {
            while let Ok(Some(allocation)) = self.store.allocation_get(&id).await
                && allocation.tokens.iter().any(|token| token.state != TokenState::Revoked)
            {
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        // The ending is durable either way.
        tokio::time::timeout(LOGOUT_PATIENCE, deleted).await.unwrap_or(());
        Ok(())
    }

    /// Consul's client cannot name a cluster, so an auth method that only one cluster lists picks that one.
    fn cluster_listing(&self, auth_method: &Name) -> Name {
        let listing: Vec<_> =
            self.clusters.values().filter(|cluster| cluster.auth_methods.contains(auth_method)).collect();
        if let [only] = listing[..] { only.name.clone() } else { default_cluster() }
    }
}
