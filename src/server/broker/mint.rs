//! The second half of a PUT: make the tokens that are on record, then hand out all of them or none.

use std::time::{Duration, Instant};

use futures::future::join_all;

use super::{Cluster, Error, Issued, Result, Session, issue::Round};
use crate::{
    consul::{self, NewToken},
    model::{AllocationState, Login, Mark, Secret, Task, TokenState},
    server::store::{Abandonment, Activation, Allocation, BoundLogin, Grant, Token},
};

const STALE_READ_INTERVAL: Duration = Duration::from_millis(100);

/// One task and its row, which is on record before [`Round::mint`] sees it.
pub(super) struct Slot<'a> {
    pub task: &'a Task,
    pub grant: Option<&'a Grant>,
    pub cluster: &'a Cluster,
    pub session: Session,
    pub row: Token,
    /// `None` until a login has been made.
    pub secret: Option<Secret>,
    pub in_consul: bool,
}

/// What came of one slot.
#[derive(Default)]
struct Made {
    /// Consul may hold the token.
    sent: bool,
    refused_login: bool,
    login: Option<LoggedIn>,
    error: Option<Error>,
}

struct LoggedIn {
    bound: BoundLogin,
    identity: String,
    answer: Secret,
}

impl Round<'_> {
    pub(super) fn actor(&self, allocation: &Allocation) -> String {
        self.authority.caller.as_ref().map_or_else(|| allocation.owner.clone(), ToString::to_string)
    }

    pub(super) async fn mint(&self, mut allocation: Allocation, mut slots: Vec<Slot<'_>>) -> Result<Option<Issued>> {
        let store = &self.broker.store;
        let made: Vec<_> = slots.iter_mut().map(|slot| self.make(slot)).collect();
        let mut made = join_all(made).await;
        let ids = |keep: fn(&Made) -> bool| {
            slots.iter().zip(&made).filter(|(_, made)| keep(made)).map(|(slot, _)| slot.row.id).collect()
        };
        let attempt = Abandonment {
            sent: ids(|made| made.sent),
            refused_logins: ids(|made| made.refused_login),
            logins: made.iter().filter_map(|made| Some(made.login.as_ref()?.bound.clone())).collect(),
        };

        if let Err(error) = self.accept(&mut allocation, &made).await {
            // A create can be sent again by a retry. A login cannot, so its rows are of no more use.
            let logged_in = slots.iter().any(|slot| slot.task.login.is_some() && !slot.in_consul);
            let cleanup = if logged_in || !error.is_retryable() {
                store.allocation_abandon(&allocation, &attempt, &self.actor(&allocation)).await
            } else {
                store.queue_again(&attempt.sent, &[]).await.map(drop)
            };
            if let Err(cause) = cleanup {
                tracing::warn!(allocation = %allocation.id, %cause, "could not give up failed tokens; they will time out");
            }
            self.broker.wake_revokers();
            return Err(error);
        }

        let login_answer = self.order.login_route.as_ref().and_then(|_| Some(made.pop()?.login?.answer));
        let secrets: Vec<Secret> = slots.iter().filter_map(|slot| slot.secret.clone()).collect();
        if !attempt.logins.is_empty() {
            let logout = login_answer.as_ref().and(secrets.first()).map(super::login_route::logout_digest);
            store.allocation_bind_logins(&allocation, &attempt.logins, logout).await?;
        }
        let activation = Activation {
            id: allocation.id.clone(),
            revision: allocation.revision,
            lease: self.order.lease,
            actor: self.actor(&allocation),
        };
        let Some(activated) = store.allocation_activate(activation).await? else {
            // Its rows may have been revoked, and confirmed absent, before our creates landed.
            store.queue_again(&attempt.sent, &[]).await?;
            self.broker.wake_revokers();
            return Ok(None);
        };
        self.broker.note_renewal(activated.at);

        for slot in slots
            .iter()
            .filter(|slot| !slot.in_consul && (activated.first || allocation.state == AllocationState::Active))
        {
            self.broker.metrics.tokens_issued_total.with_label_values(&[slot.cluster.name.as_str()]).inc();
        }
        allocation.state = AllocationState::Active;
        allocation.lease = activated.lease();
        allocation.expires_at = activated.expires_at;
        allocation.tokens = slots.into_iter().map(|slot| Token { state: TokenState::Active, ..slot.row }).collect();
        let lease_key =
            allocation.lease_key_derivation.and_then(|(key, salt)| Some(self.keys.get(key)?.lease_key(salt)));
        Ok(Some(Issued { allocation, secrets, lease_key, first: activated.first, login_answer }))
    }

    /// Whether what was made may be handed out. An allocation of logins alone learns its owner here.
    async fn accept(&self, allocation: &mut Allocation, made: &[Made]) -> Result<()> {
        // A lasting error comes first, as a retry would only meet it again.
        if let Some(error) = made.iter().filter_map(|made| made.error.as_ref()).min_by_key(|error| error.is_retryable())
        {
            return Err(error.clone());
        }
        if Instant::now() > self.deadline {
            return Err(Error::Unavailable("Consul was too slow; try again".into()));
        }
        let identity = made.iter().filter_map(|made| Some(&made.login.as_ref()?.identity)).min();
        if let Some(owner) =
            identity.filter(|_| allocation.creator.is_none() && allocation.state == AllocationState::Pending)
        {
            let already_counted = allocation.owner == *owner;
            allocation.owner.clone_from(owner);
            self.broker.admit_caller(owner)?;
            let quota = u64::from(self.broker.settings.caller_quota);
            if quota > 0
                && !already_counted
                && self.broker.store.owner_live_tokens(allocation).await? + made.len() as u64 > quota
            {
                return Err(self.broker.over_quota(owner));
            }
        }
        Ok(())
    }

    async fn make(&self, slot: &mut Slot<'_>) -> Made {
        let mark = Mark {
            deployment: self.broker.deployment,
            allocation: slot.row.allocation.clone(),
            task: slot.row.task.clone(),
            attempt: slot.task.login.as_ref().map(|_| slot.row.id),
        };
        match (&slot.task.login, slot.task.service(), &slot.secret) {
            _ if slot.in_consul => Made::default(),
            (Some(login), ..) => Box::pin(self.log_in(slot, login, &mark)).await,
            (None, Some(service), Some(secret)) => {
                let token = NewToken {
                    accessor: slot.row.id,
                    secret,
                    description: mark.description(slot.row.node.as_ref()),
                    service,
                    global: slot.row.global,
                    roles: slot.grant.map_or(&[], |grant| &grant.terms.roles),
                    policies: slot.grant.map_or(&[], |grant| &grant.terms.policies),
                };
                let error = slot.session.create(&slot.row, &token).await.err();
                let sent = !error.as_ref().is_some_and(consul::Error::is_refusal);
                Made { sent, error: error.map(|error| slot.cluster.error(error)), ..Made::default() }
            }
            (None, ..) => {
                Made { error: Some(Error::Invalid("tasks: each needs a kind or a login".into())), ..Made::default() }
            }
        }
    }

    async fn log_in(&self, slot: &mut Slot<'_>, login: &Login, mark: &Mark) -> Made {
        let (task, cluster, method) = (slot.task, slot.cluster, &login.auth_method);
        let outcome =
            slot.session.login_calls(&task.scope).login(method, &login.jwt, &mark.login_meta(&login.meta)).await;
        let (token, answer) = match outcome {
            Ok(made) => made,
            Err(error) => {
                let refused = error.is_refusal();
                if refused {
                    self.broker.verdicts.set_familiar(&login.jwt, false).await;
                }
                return Made {
                    sent: !refused,
                    refused_login: refused,
                    login: None,
                    error: Some(login_error(slot, login, error)),
                };
            }
        };
        self.broker.verdicts.set_familiar(&login.jwt, true).await;

        let asked = task.service();
        let is_as_asked = asked.is_none_or(|asked| token.services().any(|service| service == asked.as_str()));
        let service = asked.filter(|_| is_as_asked).cloned().or_else(|| token.services().min()?.parse().ok());
        let name = service
            .as_ref()
            .map(ToString::to_string)
            .or_else(|| token.roles().min().map(|role| format!("role:{role}")));
        let identity = format!("login:{}:{method}:{}", cluster.name, name.unwrap_or_default());
        slot.row.login_accessor = Some(token.accessor);
        slot.row.service.clone_from(&service);
        slot.secret = token.secret().cloned();

        let error = match (&slot.secret, asked) {
            (_, Some(asked)) if !is_as_asked => Some(Error::Denied(format!(
                "task {}: auth method {method} did not bind this JWT to service {asked}; check its binding rules",
                task.name
            ))),
            (None, _) => Some(cluster.error(consul::Error::Unexpected("the login has no secret".into()))),
            (Some(secret), _) if self.order.login_route.is_some() => self.await_stale_read(cluster, secret).await.err(),
            _ => None,
        };
        let bound = BoundLogin {
            attempt: slot.row.id,
            accessor: token.accessor,
            service,
            global: !token.local,
            expires_at: token.expiration_time,
        };
        Made { sent: true, refused_login: false, login: Some(LoggedIn { bound, identity, answer }), error }
    }

    /// `consul login` has no preflight of its own, and an agent that is asked too early remembers the miss.
    async fn await_stale_read(&self, cluster: &Cluster, secret: &Secret) -> Result<()> {
        let known = async {
            while cluster.client.with_token(secret).token_self_stale().await.is_err() {
                tokio::time::sleep(STALE_READ_INTERVAL).await;
            }
        };
        let late = |_| {
            Error::Unavailable(format!(
                "the servers of cluster {} did not learn of the token in time; try again",
                cluster.name
            ))
        };
        tokio::time::timeout_at((self.deadline - Duration::from_secs(2)).into(), known).await.map_err(late)
    }
}

/// A login carries no token of ours, so a refusal is about the caller or the auth method.
fn login_error(slot: &Slot<'_>, login: &Login, error: consul::Error) -> Error {
    let (task, cluster, method) = (&slot.task.name, &slot.cluster.name, &login.auth_method);
    match error {
        consul::Error::BadJwt(_) => Error::Unauthenticated(format!("task {task}: {error}")),
        consul::Error::Denied(_) => {
            Error::Denied(format!("task {task}: no binding rule of auth method {method} matches this JWT"))
        }
        consul::Error::NotFound => {
            Error::ConsulRejected(format!("task {task}: cluster {cluster} has no auth method {method}"))
        }
        error => slot.cluster.error(error),
    }
}
