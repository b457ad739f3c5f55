//! The four node commands, each from its options to its outcome.

use std::process::ExitCode;

use anyhow::anyhow;
use tokio::time::Instant;

use super::{
    environment::Environment,
    failure::Failure,
    files::{Disk, Location, StoredState, secrets},
    log::note,
    machine::{Renewal, TokenManager, brokers, unknown_ending},
    options::{InstanceOptions, RunOptions, TaskOptions, TokenOptions},
    process::Supervisor,
    retry::Retries,
    signals::Signals,
};
use crate::{blocking, client::Client, model::Lease};

/// Gets a token, runs the command with it, and releases it once the command has exited.
///
/// Await it on the main thread, and never in a spawned task: Linux ties the command to the thread that started it.
pub async fn run(
    instance: InstanceOptions,
    token: TokenOptions,
    task: TaskOptions,
    lease: Lease,
    options: RunOptions,
) -> Result<ExitCode, Failure> {
    let mut signals = Signals::listen()?;
    let timeout = instance.timeout;
    let open = async {
        blocking::run(move || {
            let location = locate(&instance)?;
            let environment = Environment::for_command(&task, &location.secrets_dir).map_err(Failure::Usage)?;
            TokenManager::open(token, Some(lease), instance.connection, location, environment)
        })
        .await?
    };
    let mut manager = unless_interrupted(&mut signals, open).await?;
    let has_token = match unless_interrupted(&mut signals, manager.start(timeout)).await {
        Ok(()) => true,
        Err(Failure::AclDisabled) if options.allow_no_acl => {
            note("ACLs are disabled in Consul; starting the command without a token");
            unless_interrupted(&mut signals, async { Ok(manager.install_without_token().await?) }).await?;
            false
        }
        Err(failure) => {
            manager.abandon_start(&failure).await;
            return Err(failure);
        }
    };
    let supervisor = Supervisor::new(options, manager.environment(), manager.tokens());
    let keep_alive = async { if has_token { manager.keep_alive(lease).await } else { std::future::pending().await } };
    let outcome = supervisor.supervise(&mut signals, keep_alive).await;
    match (manager.release(outcome.as_ref().err()).await, outcome) {
        // The command probably failed because its token was deleted. Its own exit code would have it restarted.
        (Some(revoked), Ok(code)) if code != ExitCode::SUCCESS => Err(Failure::Revoked(revoked)),
        (_, outcome) => outcome,
    }
}

/// Gets a token and writes the files.
pub async fn fetch(
    instance: InstanceOptions,
    token: TokenOptions,
    task: TaskOptions,
    lease: Option<Lease>,
) -> Result<ExitCode, Failure> {
    let timeout = instance.timeout;
    let open = blocking::run(move || {
        let location = locate(&instance)?;
        let environment = Environment::for_env_file(&task, &location.secrets_dir).map_err(Failure::Usage)?;
        TokenManager::open(token, lease, instance.connection, location, environment)
    });
    let mut manager = open.await??;
    if let Err(failure) = manager.start(timeout).await {
        manager.abandon_start(&failure).await;
        return Err(failure);
    }
    manager.leave_token().await;
    Ok(ExitCode::SUCCESS)
}

/// Renews once. It takes no lock and changes no file, so it can run beside any other command.
pub async fn renew(instance: InstanceOptions) -> Result<ExitCode, Failure> {
    let timeout = instance.timeout;
    let open = blocking::run(move || {
        let (location, client) = (locate(&instance)?, connect(&instance)?);
        let record = location.read_state()?.in_use().cloned().ok_or_else(|| location.nothing_held())?;
        Ok::<_, Failure>((client, record))
    });
    let (client, record) = open.await??;
    let mut retries = Retries::new(timeout, Instant::now());
    loop {
        match brokers::renew(&client, &record, retries.time_limit(Instant::now())).await {
            Ok(Renewal::Valid(_)) => return Ok(ExitCode::SUCCESS),
            Ok(Renewal::Lost(why)) => {
                return Err(Failure::Refused(anyhow!("{why}; run `sibroker fetch` for a new token")));
            }
            Ok(Renewal::Revoked(id)) => return Err(Failure::Revoked(id)),
            Ok(Renewal::EndedForUnknownReason(ended)) => return Err(unknown_ending(&ended)),
            Err(error) => retries.wait_after(error.into()).await?,
        }
    }
}

/// Ends the allocation and removes the files.
pub async fn release(instance: InstanceOptions) -> Result<ExitCode, Failure> {
    let timeout = instance.timeout;
    let open = blocking::run(move || {
        let (location, client) = (locate(&instance)?, connect(&instance)?);
        Ok::<_, Failure>((Disk::lock(location.clone())?, location, client))
    });
    let (disk, location, client) = open.await??;
    let outcome = if disk.state().await.is_empty() {
        blocking::run(move || confirm_nothing_to_release(&location)).await?
    } else {
        release_all(&client, &disk, Retries::new(timeout, Instant::now())).await
    };
    disk.close().await;
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn release_all(client: &Client, disk: &Disk, mut retries: Retries) -> Result<(), Failure> {
    disk.update(StoredState::intend_release_of_all).await?;
    disk.run(|files| files.remove_stale_secrets()).await.unwrap_or_else(note);
    while let Err(error) = brokers::release_due(client, disk, retries.time_limit(Instant::now())).await.outcome {
        retries.wait_after(error).await?;
    }
    Ok(())
}

/// With a token in the secrets directory, success would hide a wrong `--state-dir` and leave that token alive.
fn confirm_nothing_to_release(location: &Location) -> Result<(), Failure> {
    secrets::check(&location.secrets_dir).map_err(Failure::Usage)?;
    if secrets::read_token(&location.secrets_dir).is_some() {
        return Err(location.nothing_held());
    }
    note("nothing to release");
    Ok(())
}

/// For the time before there is a command to pass signals to.
async fn unless_interrupted<T>(
    signals: &mut Signals,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::select! {
        outcome = work => outcome,
        signal = signals.next_fatal() => Err(Failure::Interrupted(signal)),
    }
}

fn locate(instance: &InstanceOptions) -> Result<Location, Failure> {
    Location::resolve(&instance.secrets_dir, instance.state_dir.as_deref()).map_err(Failure::Usage)
}

fn connect(instance: &InstanceOptions) -> Result<Client, Failure> {
    instance.connection.client().map_err(Failure::Usage)
}
