//! What administrators see and do, apart from reconciling.

use std::sync::{Arc, PoisonError};

use uuid::Uuid;

use super::{Broker, PassReport, Result, access::Intent};
use crate::{
    model::{AllocationState, Name, Secret, ServiceName, TokenState},
    server::store::{
        Allocation, AuditEvent, AuditFilter, BATCH_SIZE, Cause, Ended, Filter, Grant, Summary, Token, TokenCursor,
    },
};

/// Tokens, or the allocations that have them, that match every part.
#[derive(Debug, Default, PartialEq)]
pub struct Selection {
    pub node: Option<Name>,
    pub service: Option<ServiceName>,
    pub grant: Option<Name>,
    pub cluster: Option<Name>,
    pub accessor: Option<Uuid>,
}

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// `found` has one item more than `limit` if there is a next page.
    fn cut(mut found: Vec<T>, limit: usize, cursor: impl Fn(&T) -> String) -> Self {
        let more = found.len() > limit;
        found.truncate(limit);
        Self { next: found.last().filter(|_| more).map(cursor), items: found }
    }
}

pub struct Status {
    pub summary: Arc<Summary>,
    pub passes: Vec<PassReport>,
}

impl Broker {
    pub async fn status(&self, credential: &Secret) -> Result<Status> {
        self.authorize_admin(credential, Intent::Read).await?;
        let summary = self.store.summary().await?;
        Ok(Status {
            summary,
            passes: self.passes.lock().unwrap_or_else(PoisonError::into_inner).values().cloned().collect(),
        })
    }

    pub async fn allocation_list(
        &self,
        credential: &Secret,
        selection: Selection,
        state: Option<AllocationState>,
        after: Option<Name>,
        limit: usize,
    ) -> Result<Page<Allocation>> {
        self.authorize_admin(credential, Intent::Read).await?;
        let states = state.as_ref().map_or(AllocationState::ALL, std::slice::from_ref);
        let found =
            self.store.allocation_list(&self.filter(selection).await?, states, after.as_ref(), limit + 1).await?;
        let Page { items, next } = Page::cut(found, limit, |target| target.id.to_string());
        Ok(Page {
            items: self.store.allocation_get_many(items.into_iter().map(|target| target.id).collect()).await?,
            next,
        })
    }

    pub async fn token_list(
        &self,
        credential: &Secret,
        selection: Selection,
        state: Option<TokenState>,
        after: Option<TokenCursor>,
        limit: usize,
    ) -> Result<Page<Token>> {
        self.authorize_admin(credential, Intent::Read).await?;
        let found = self.store.token_list(&self.filter(selection).await?, state, after.as_ref(), limit + 1).await?;
        Ok(Page::cut(found, limit, |token| TokenCursor::from(token).to_string()))
    }

    pub async fn grant_list(
        &self,
        credential: &Secret,
        service: Option<ServiceName>,
        after: Option<Name>,
        limit: usize,
    ) -> Result<Page<Grant>> {
        self.authorize_admin(credential, Intent::Read).await?;
        let found = self.store.grant_list(service.as_ref(), after.as_ref(), limit + 1).await?;
        Ok(Page::cut(found, limit, |grant| grant.name.to_string()))
    }

    pub async fn audit_list(
        &self,
        credential: &Secret,
        filter: AuditFilter,
        after: Option<i64>,
        limit: usize,
    ) -> Result<Page<AuditEvent>> {
        self.authorize_admin(credential, Intent::Read).await?;
        Ok(Page::cut(self.store.audit_list(&filter, after, limit + 1).await?, limit, |event| event.id.to_string()))
    }

    /// Ends what `selection` matches, or with none, what is overdue.
    pub async fn revoke(
        self: &Arc<Self>,
        credential: &Secret,
        selection: Option<Selection>,
        dry_run: bool,
    ) -> Result<Ended> {
        let actor = self.authorize_admin(credential, Intent::Write).await?.to_string();
        let (filter, cause) = match selection {
            Some(selection) => (Some(self.filter(selection).await?), Cause::Revoked),
            None => (None, Cause::Expired),
        };
        let broker = self.clone();
        self.detach(async move { broker.end_matching(filter.as_ref(), (!dry_run).then_some((cause, &actor))).await })
            .await
    }

    /// Goes through the live allocations that match `filter`, or with none, the overdue ones, a batch to a commit.
    /// With no `ending`, it only counts.
    pub(super) async fn end_matching(&self, filter: Option<&Filter>, ending: Option<(Cause, &str)>) -> Result<Ended> {
        const LIVE: [AllocationState; 2] = [AllocationState::Pending, AllocationState::Active];
        let (now, mut after, mut ended) = (self.store.now().await?, None, Ended::default());
        loop {
            let targets = match filter {
                Some(filter) => self.store.allocation_list(filter, &LIVE, after.as_ref(), BATCH_SIZE).await?,
                None => self.store.lease_overdue_page(now, after.as_ref()).await?,
            };
            after = targets.get(BATCH_SIZE - 1).map(|last| last.id.clone());
            ended += match ending {
                Some((cause, actor)) => self.store.allocation_end_many(targets, cause, actor).await?,
                None => self.store.allocation_count_live(&targets).await?,
            };
            self.wake_revokers();
            if after.is_none() {
                return Ok(ended);
            }
        }
    }

    async fn filter(&self, selection: Selection) -> Result<Filter> {
        let Selection { node, service, grant, cluster, accessor } = selection;
        let grant_ids = match grant {
            Some(name) => Some(self.store.grant_ids(&name).await?),
            None => None,
        };
        Ok(Filter { node, service, cluster, grant_ids, accessor })
    }
}
