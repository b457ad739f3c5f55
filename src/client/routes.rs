//! One method for each route. IDs and names are validated types, so they need no escaping in a path.

use std::{convert::identity, time::Duration};

use reqwest::Method;
use serde::{Serialize, de::DeserializeOwned};

use super::{error::Error, failover::Calls};
use crate::{
    model::{AllocationId, GrantName, Span},
    wire::{
        Allocation, AllocationQuery, AllocationRequest, AuditEvent, AuditQuery, Grant, GrantCheck, GrantCheckRequest,
        GrantDeleteQuery, GrantQuery, GrantRequest, IssuedAllocation, Page, PolicyCheck, PolicyCheckRequest,
        ReconcileRequest, Reconciled, ReleaseQuery, RevocationRequest, Revoked, Rotated, RotationRequest, Status,
        Token, TokenQuery, Whoami,
    },
};

/// For a call that may go through every token. A broker answers it within 10 minutes.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(600);

type Result<T> = std::result::Result<T, Error>;

impl Calls<'_> {
    pub async fn allocation_put(&self, id: &AllocationId, body: &AllocationRequest) -> Result<IssuedAllocation> {
        self.call(Method::PUT, &format!("/v1/allocations/{id}"), |request| request.json(body)).await
    }

    pub async fn allocation_get(&self, id: &AllocationId) -> Result<Allocation> {
        self.call(Method::GET, &format!("/v1/allocations/{id}"), identity).await
    }

    pub async fn allocation_renew(&self, id: &AllocationId) -> Result<Allocation> {
        // Some load balancers refuse a POST that states no length.
        let path = format!("/v1/allocations/{id}/renew");
        self.call(Method::POST, &path, |request| request.header("content-length", 0)).await
    }

    pub async fn allocation_release(&self, id: &AllocationId, after: Option<Span>) -> Result<Allocation> {
        let query = ReleaseQuery { after, keep_catalog: None };
        self.call(Method::DELETE, &format!("/v1/allocations/{id}"), |request| request.query(&query)).await
    }

    pub async fn allocation_list(&self, query: &AllocationQuery) -> Result<Page<Allocation>> {
        self.call(Method::GET, "/v1/allocations", |request| request.query(query)).await
    }

    pub async fn token_list(&self, query: &TokenQuery) -> Result<Page<Token>> {
        self.call(Method::GET, "/v1/tokens", |request| request.query(query)).await
    }

    pub async fn policy_check(&self, body: &PolicyCheckRequest) -> Result<PolicyCheck> {
        self.call(Method::POST, "/v1/policy/check", |request| request.json(body)).await
    }

    pub async fn grant_put(&self, name: &GrantName, body: &GrantRequest) -> Result<Grant> {
        self.call(Method::PUT, &format!("/v1/grants/{name}"), |request| request.json(body)).await
    }

    pub async fn grant_check(&self, body: &GrantCheckRequest) -> Result<GrantCheck> {
        self.call(Method::POST, "/v1/policy/grant", |request| request.json(body)).await
    }

    pub async fn grant_get(&self, name: &GrantName) -> Result<Grant> {
        self.call(Method::GET, &format!("/v1/grants/{name}"), identity).await
    }

    pub async fn grant_delete(&self, name: &GrantName, query: &GrantDeleteQuery) -> Result<Revoked> {
        let calls = if query.revoke == Some(true) { self.for_sweep(self.grant_get(name).await)? } else { *self };
        calls.call(Method::DELETE, &format!("/v1/grants/{name}"), |request| request.query(query)).await
    }

    pub async fn grant_list(&self, query: &GrantQuery) -> Result<Page<Grant>> {
        self.call(Method::GET, "/v1/grants", |request| request.query(query)).await
    }

    pub async fn revoke(&self, body: &RevocationRequest) -> Result<Revoked> {
        self.sweep("/v1/revocations", body).await
    }

    pub async fn rotate(&self, body: &RotationRequest) -> Result<Rotated> {
        self.sweep("/v1/rotations", body).await
    }

    pub async fn reconcile(&self, body: &ReconcileRequest) -> Result<Reconciled> {
        self.sweep("/v1/reconcile", body).await
    }

    pub async fn audit_list(&self, query: &AuditQuery) -> Result<Page<AuditEvent>> {
        self.call(Method::GET, "/v1/audit", |request| request.query(query)).await
    }

    pub async fn whoami(&self) -> Result<Whoami> {
        self.call(Method::GET, "/v1/whoami", identity).await
    }

    pub async fn status(&self) -> Result<Status> {
        self.call(Method::GET, "/v1/status", identity).await
    }

    async fn sweep<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.for_sweep(self.status().await)?.call(Method::POST, path, |request| request.json(body)).await
    }

    /// For a call that may take minutes. A quick one must go first and find a broker that answers, or we could wait that
    /// long for a frozen one. A refusal also shows that a broker answers.
    fn for_sweep<T>(&self, quick_call: Result<T>) -> Result<Self> {
        if let Err(error) = quick_call
            && error.is_transient()
        {
            return Err(error);
        }
        Ok(self.with_broker_timeout(SWEEP_TIMEOUT))
    }
}
