//! The node side: gets a token for one instance of a service, keeps it alive, and gives it back.
//!
//! We may be root while the workload's user owns the secrets directory, so nothing in there is trusted. Whatever must
//! outlive a crash is synced before the request that depends on it.

mod child;
mod directory;
mod environment;
mod failure;
mod holder;
mod instance;
mod options;
mod preflight;
mod renewal;
mod retry;
mod signals;
mod state;
mod supervisor;
mod user;

use std::{fmt::Display, io::Write, process::ExitCode};

use anyhow::anyhow;
use environment::Environment;
use failure::Failure;
pub use failure::exit_code;
use holder::Holder;
use instance::{Instance, Location};
pub use options::{InstanceOptions, RunOptions, TokenOptions};
use renewal::Standing;
use retry::Retries;
use signals::Signals;
use supervisor::Supervisor;
use tokio::sync::watch;

use crate::{client::Connection, model::Lease};

/// Gets a token, runs the command with it, and releases it once the command has exited.
pub async fn run(
    token: &TokenOptions,
    lease: Lease,
    options: &RunOptions,
    place: &InstanceOptions,
    connection: &Connection,
) -> Result<ExitCode, Failure> {
    let mut signals = Signals::listen()?;
    let environment = Environment::for_child(token, Location::of(place)?).map_err(Failure::Usage)?;
    let mut holder = Holder::new(token, Some(lease), &environment, connection)?;
    let supervisor = Supervisor { options, environment: &environment };
    let acquired = tokio::select! {
        acquired = holder.acquire(place.timeout.0) => acquired,
        signal = signals.next_fatal() => Err(Failure::Interrupted(signal)),
    };
    let outcome = match acquired {
        Ok(held) => {
            let (tokens, current) = watch::channel(Some(held.secret));
            let keep = renewal::keep(&mut holder, lease, held.is_confirmed, tokens);
            supervisor.supervise(&mut signals, current, keep).await
        }
        Err(Failure::AclDisabled) if options.allow_no_acl => {
            note("ACLs are disabled in Consul; starting the command without a token");
            environment.install(None)?;
            supervisor.supervise(&mut signals, watch::channel(None).1, std::future::pending()).await
        }
        Err(failure) => {
            holder.clean_up_after(&failure).await;
            return Err(failure);
        }
    };
    match (holder.release_on_exit().await, outcome) {
        // It probably died of its dead token before a renewal told us. Its own code would have it restarted.
        (Some(revoked), Ok(code)) if code != ExitCode::SUCCESS => Err(Failure::revoked(&revoked)),
        (_, outcome) => outcome,
    }
}

/// Gets a token and writes the files.
pub async fn fetch(
    token: &TokenOptions,
    lease: Option<Lease>,
    place: &InstanceOptions,
    connection: &Connection,
) -> Result<ExitCode, Failure> {
    let environment = Environment::for_env_file(token, Location::of(place)?).map_err(Failure::Usage)?;
    let mut holder = Holder::new(token, lease, &environment, connection)?;
    match holder.acquire(place.timeout.0).await {
        Ok(held) if held.is_confirmed => drop(holder.release_leftovers().await),
        Ok(_) => {}
        Err(failure) => {
            holder.clean_up_after(&failure).await;
            return Err(failure);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Renews once. It takes no lock and changes no file, so it can run beside any other command.
pub async fn renew(place: &InstanceOptions, connection: &Connection) -> Result<ExitCode, Failure> {
    let (location, client) = (Location::of(place)?, connection.client().map_err(Failure::Usage)?);
    let state = location.read_state()?;
    let claim = state.in_use().ok_or_else(|| location.nothing_held())?;
    let mut retries = Retries::new(place.timeout.0);
    loop {
        match renewal::renew(&client, claim, retries.round_limit()).await {
            Ok(Standing::Good(_)) => return Ok(ExitCode::SUCCESS),
            Ok(Standing::Lost(why)) => {
                return Err(Failure::Refused(anyhow!("{why}; run `sibroker fetch` for a new token")));
            }
            Ok(Standing::Revoked) => return Err(Failure::revoked(&claim.id)),
            Err(error) => retries.wait_after(error.into()).await?,
        }
    }
}

/// Ends the allocation and removes the files.
pub async fn release(place: &InstanceOptions, connection: &Connection) -> Result<ExitCode, Failure> {
    let (location, client) = (Location::of(place)?, connection.client().map_err(Failure::Usage)?);
    let mut instance = Instance::lock(&location)?;
    if instance.state().claims.is_empty() {
        directory::Directory::open(&location.secrets_dir).map_err(Failure::Usage)?;
        // With a token there, success would hide a wrong --state-dir and leave that token alive.
        if location.token_on_disk().is_some() {
            return Err(location.nothing_held());
        }
        note("nothing to release");
        return Ok(ExitCode::SUCCESS);
    }
    instance.intend_release(|_| true)?;
    instance.remove_stale_files().unwrap_or_else(note);
    let mut retries = Retries::new(place.timeout.0);
    while let Err(fault) = instance.deliver_releases(&client, retries.round_limit()).await.outcome {
        retries.wait_after(fault).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Unlike `eprintln!`, it does not panic when the journal has gone away: that would kill the child.
fn note(message: impl Display) {
    // One write, so that the child's own output cannot land inside the line.
    let _ = std::io::stderr().write_all(format!("sibroker: {message:#}\n").as_bytes());
}
