//! The node's three calls to the brokers: request a token, renew, and release.
//!
//! Whatever must outlive a crash is on disk before the call that depends on it. So each of these may be dropped at any
//! await, and the next start carries on from the state file. `time_limit` bounds one call, over all the brokers.

use std::time::Duration;

use anyhow::anyhow;
use time::OffsetDateTime;

use super::{
    answers::{self, Removal, Renewal, Requested},
    credentials::CredentialSource,
};
use crate::{
    client::{self, Client},
    model::{AllocationId, Lease, TaskShape},
    node::{
        files::{Disk, Record, Release, TokenSpec},
        log::note,
        retry::AttemptError,
    },
    wire::{AllocationRequest, LoginRequest, TaskRequest},
};

/// All that a request for a token is made from.
pub struct TokenRequest {
    pub spec: TokenSpec,
    pub lease: Option<Lease>,
    pub credentials: CredentialSource,
}

impl TokenRequest {
    /// One PUT for this allocation, which is put on record first if it is new.
    pub async fn send(
        &self,
        client: &Client,
        disk: &Disk,
        record: Record,
        time_limit: Duration,
    ) -> Result<Requested, AttemptError> {
        // The files were readable at the start, so they are probably being rewritten.
        let credentials = self.credentials.read().await.map_err(AttemptError::transient)?;
        let (id, was_unsettled_until) = (record.id.clone(), record.unsettled_until);
        let unsettled_until = Some((OffsetDateTime::now_utc() + client.time_to_settle(time_limit)).unix_timestamp());
        if disk.state().await.contains(&id) {
            set_unsettled_until(disk, &id, unsettled_until).await;
        } else {
            let new = Record { unsettled_until, ..record.clone() };
            disk.update(|state| state.add(new)).await?;
        }
        let calls = client.with_lease_key(&record.lease_key, credentials.consul_token.as_ref()).within(time_limit);
        let answer = calls.allocation_put(&id, &self.body(credentials.login)).await;
        match &answer {
            Ok(issued) => {
                if let (None, Some(lease)) = (self.lease, issued.allocation.lease) {
                    note(format_args!("the token keeps its lease of {lease}; to have none, release it first"));
                }
            }
            // The only broker that was asked has refused, so this request can create nothing later.
            Err(error) if error.is_the_only_answer() && !error.is_transient() => {
                set_unsettled_until(disk, &id, was_unsettled_until).await;
            }
            Err(_) => {}
        }
        answers::of_request(record, self.credentials.login.as_ref().map(|login| &*login.jwt_file), answer)
    }

    fn body(&self, login: Option<LoginRequest>) -> AllocationRequest {
        let TokenSpec { node, task: TaskShape { name, cluster, kind, namespace, partition, .. } } = self.spec.clone();
        let task = TaskRequest { name, kind, cluster: Some(cluster), namespace, partition, login };
        AllocationRequest { node, lease: self.lease, tasks: vec![task] }
    }
}

/// A failure is only logged. A full disk must not keep back a repeated PUT, which renews the lease.
async fn set_unsettled_until(disk: &Disk, id: &AllocationId, until: Option<i64>) {
    let id = id.clone();
    disk.update(move |state| state.set_unsettled_until(&id, until)).await.unwrap_or_else(note);
}

pub async fn renew(client: &Client, record: &Record, time_limit: Duration) -> Result<Renewal, client::Error> {
    let calls = client.with_lease_key(&record.lease_key, None).within(time_limit);
    answers::of_renewal(record, calls.allocation_renew(&record.id).await)
}

/// What came of [`release_due`].
pub struct Released {
    /// The allocation whose token was in use, if it turns out to have been revoked.
    pub revoked: Option<AllocationId>,
    /// An error if some release is still due.
    pub outcome: Result<(), AttemptError>,
}

/// Tells a broker of every release that is due. One that a broker refuses does not keep the others waiting.
pub async fn release_due(client: &Client, disk: &Disk, time_limit: Duration) -> Released {
    let (mut revoked, mut outcome) = (None, Ok(()));
    for record in disk.state().await.due_for_release() {
        match release(client, disk, &record, time_limit).await {
            Ok(true) if record.token.is_some() => revoked = Some(record.id),
            Ok(_) => {}
            Err(refusal @ AttemptError::Final(_)) => outcome = Err(refusal),
            Err(error) => return Released { revoked, outcome: Err(error) },
        }
    }
    Released { revoked, outcome }
}

/// Ends one allocation, and removes its files and its record. Returns whether it had been revoked already.
pub async fn release(
    client: &Client,
    disk: &Disk,
    record: &Record,
    time_limit: Duration,
) -> Result<bool, AttemptError> {
    let calls = client.with_lease_key(&record.lease_key, None).within(time_limit);
    // A DELETE sent to a broker that hangs would wait in its socket and land when it wakes, perhaps after we have
    // taken the token up again. So a harmless read goes first, and the release stays ours to cancel if that fails.
    let mut answer = calls.allocation_get(&record.id).await;
    if answers::needs_release(&answer) {
        // With the disk full or read-only, the release is still better sent than not.
        mark_release_sent(disk, &record.id).await.unwrap_or_else(note);
        answer = calls.allocation_release(&record.id, None).await;
    }
    let Removal::Over { was_revoked } = answers::of_release(record, answer)? else {
        mark_release_sent(disk, &record.id).await?;
        return Err(AttemptError::transient(anyhow!("a broker may still be working on the request for {}", record.id)));
    };
    let (id, was_installed) = (record.id.clone(), record.token.is_some());
    disk.run(move |files| {
        if was_installed {
            files.remove_secrets().unwrap_or_else(note);
        }
        files.update(|state| state.forget(&id))
    })
    .await?;
    Ok(was_revoked)
}

/// From then on, no start uses this allocation or its token again.
pub async fn mark_release_sent(disk: &Disk, id: &AllocationId) -> anyhow::Result<()> {
    let id = id.clone();
    disk.update(move |state| state.set_release(&id, Some(Release::Sent))).await
}
