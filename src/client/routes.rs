//! One method for each route. A [`Name`] needs no escaping in a path.

use std::{convert::identity, time::Duration};

use reqwest::Method;
use serde::{Serialize, de::DeserializeOwned};

use super::{Calls, Error};
use crate::{
    model::Name,
    wire::{
        Allocation, AllocationQuery, AllocationRequest, AuditEvent, AuditQuery, Grant, GrantDeleteQuery, GrantQuery,
        GrantRequest, IssuedAllocation, Page, PolicyCheck, PolicyCheckRequest, ReconcileRequest, Reconciled,
        RevocationRequest, Revoked, Status, Token, TokenQuery,
    },
};

/// For a call that may go through every token. A broker answers it within 10 minutes.
const SWEEP_PATIENCE: Duration = Duration::from_secs(600);

type Result<T> = std::result::Result<T, Error>;

impl Calls<'_> {
    pub async fn allocation_put(&self, id: &Name, body: &AllocationRequest) -> Result<IssuedAllocation> {
        self.round(Method::PUT, &format!("/v1/allocations/{id}"), |request| request.json(body)).await
    }

    pub async fn allocation_get(&self, id: &Name) -> Result<Allocation> {
        self.round(Method::GET, &format!("/v1/allocations/{id}"), identity).await
    }

    pub async fn allocation_renew(&self, id: &Name) -> Result<Allocation> {
        // Some load balancers refuse a POST that states no length.
        let path = format!("/v1/allocations/{id}/renew");
        self.round(Method::POST, &path, |request| request.header("content-length", 0)).await
    }

    pub async fn allocation_release(&self, id: &Name) -> Result<Allocation> {
        self.round(Method::DELETE, &format!("/v1/allocations/{id}"), identity).await
    }

    pub async fn allocation_list(&self, query: &AllocationQuery) -> Result<Page<Allocation>> {
        self.round(Method::GET, "/v1/allocations", |request| request.query(query)).await
    }

    pub async fn token_list(&self, query: &TokenQuery) -> Result<Page<Token>> {
        self.round(Method::GET, "/v1/tokens", |request| request.query(query)).await
    }

    pub async fn policy_check(&self, body: &PolicyCheckRequest) -> Result<PolicyCheck> {
        self.round(Method::POST, "/v1/policy/check", |request| request.json(body)).await
    }

    pub async fn grant_put(&self, name: &Name, body: &GrantRequest) -> Result<Grant> {
        self.round(Method::PUT, &format!("/v1/grants/{name}"), |request| request.json(body)).await
    }

    pub async fn grant_get(&self, name: &Name) -> Result<Grant> {
        self.round(Method::GET, &format!("/v1/grants/{name}"), identity).await
    }

    pub async fn grant_delete(&self, name: &Name, query: &GrantDeleteQuery) -> Result<Revoked> {
        self.round(Method::DELETE, &format!("/v1/grants/{name}"), |request| request.query(query)).await
    }

    pub async fn grant_list(&self, query: &GrantQuery) -> Result<Page<Grant>> {
        self.round(Method::GET, "/v1/grants", |request| request.query(query)).await
    }

    pub async fn revoke(&self, body: &RevocationRequest) -> Result<Revoked> {
        self.sweep("/v1/revocations", body).await
    }

    pub async fn reconcile(&self, body: &ReconcileRequest) -> Result<Reconciled> {
        self.sweep("/v1/reconcile", body).await
    }

    pub async fn audit_list(&self, query: &AuditQuery) -> Result<Page<AuditEvent>> {
        self.round(Method::GET, "/v1/audit", |request| request.query(query)).await
    }

    pub async fn status(&self) -> Result<Status> {
        self.round(Method::GET, "/v1/status", identity).await
    }

    /// A quick call goes first and finds a broker that answers, so that a frozen one does not get all the patience.
    async fn sweep<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        if let Err(error) = self.status().await
            && error.is_passing()
        {
            return Err(error);
        }
        self.with_patience(SWEEP_PATIENCE).round(Method::POST, path, |request| request.json(body)).await
    }
}
