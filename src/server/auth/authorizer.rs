//! Runs a rule of the policy, and fetches the facts that it asks for.

use std::sync::Arc;

use moka::future::Cache;
use uuid::Uuid;

use super::{
    authenticate::{Authenticator, Familiar},
    facts::{Answer, Authentication, Credentials, Facts, Freshness, PolicySettings, Question},
    policy::{Decision, Denial, Proof, Stop},
};
use crate::{
    model::{ServiceGrants, ServiceName},
    server::{
        clusters::Clusters,
        error::{Error, Result},
        metrics::Metrics,
        settings::Settings,
        store::Store,
    },
};

const MAX_CACHED_GRANTS: u64 = 16_384;

pub struct Authorizer {
    settings: PolicySettings,
    authenticator: Authenticator,
    clusters: Arc<Clusters>,
    store: Arc<Store>,
    /// Each service's grants as they were last read. A proof that rests on them names their revision, and is acted on
    /// only if that is still current.
    grants: Cache<ServiceName, ServiceGrants>,
    metrics: Arc<Metrics>,
}

impl Authorizer {
    pub fn new(
        settings: &Settings,
        deployment: Uuid,
        clusters: Arc<Clusters>,
        store: Arc<Store>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let auth_methods = settings.clusters.iter().map(|(name, cluster)| (name.clone(), cluster.auth_methods.clone()));
        let weight = |_: &ServiceName, list: &ServiceGrants| list.grants.len().try_into().unwrap_or(u32::MAX);
        Self {
            settings: PolicySettings {
                strict_policy: settings.strict_policy,
                allow_shared_node_tokens: settings.allow_shared_node_tokens,
                pending_timeout: settings.pending_timeout.0,
                auth_methods: auth_methods.collect(),
            },
            authenticator: Authenticator::new(deployment, settings.auth_cache_ttl.0, metrics.clone()),
            grants: Cache::builder().max_capacity(MAX_CACHED_GRANTS).weigher(weight).build(),
            clusters,
            store,
            metrics,
        }
    }

    /// The proof that `rule` gives for a caller with these credentials, or why it gives none.
    pub async fn decide<P: Proof>(&self, credentials: &Credentials, rule: impl Fn(&Facts) -> Decision<P>) -> Result<P> {
        let mut facts = Facts::new(&self.settings, credentials);
        loop {
            let question = match rule(&facts) {
                Ok(proof) => {
                    proof.operator_checks().for_each(|allowed| self.count_operator_check(allowed));
                    return Ok(proof);
                }
                Err(Stop::Deny(denial)) => {
                    if let Denial::NotAnOperator(_) = denial {
                        self.count_operator_check(false);
                    }
                    return Err(denial.into());
                }
                Err(Stop::Fail(error)) => return Err(error),
                Err(Stop::Ask(question)) => question,
            };
            let answer = self.answer(credentials, &question).await?;
            if !facts.learn(question, answer) {
                return Err(Error::internal("the policy asked the same question twice"));
            }
        }
    }

    pub fn familiar(&self) -> &Familiar {
        &self.authenticator.familiar
    }

    async fn answer(&self, credentials: &Credentials, question: &Question) -> Result<Answer> {
        let Store { allocations, grants, .. } = &*self.store;
        Ok(match question {
            Question::Rights(asked) => Answer::Authentication(match &credentials.token {
                Some(token) => self.authenticator.authenticate(self.clusters.get(&asked.cluster)?, token, asked).await,
                None => Authentication::Unknown,
            }),
            Question::Allocation(id) => Answer::Allocation(allocations.get(id).await?.map(Box::new)),
            Question::AllocationByLogout(digest) => {
                Answer::Allocation(Box::pin(allocations.find_by_logout(*digest)).await?.map(Box::new))
            }
            Question::Grant(name) => Answer::Grant(Box::pin(grants.get(name)).await?.map(Box::new)),
            Question::ServiceGrants(service, Freshness::MayBeCached) => {
                Answer::ServiceGrants(self.grants.get(service).await)
            }
            Question::ServiceGrants(service, Freshness::Current) => {
                let current = grants.for_service(service).await?;
                match &current {
                    Some(list) => self.grants.insert(service.clone(), list.clone()).await,
                    None => self.grants.invalidate(service).await,
                }
                Answer::ServiceGrants(current)
            }
        })
    }

    fn count_operator_check(&self, allowed: bool) {
        self.metrics.policy_checks_total.with_label_values(&[if allowed { "allowed" } else { "denied" }]).inc();
    }
}
