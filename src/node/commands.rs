//! The four node commands, each from its options to its outcome.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, anyhow};
use tokio::time::Instant;

use super::{
    environment::Environment,
    failure::Failure,
    files::{Disk, Location, Purpose, secrets},
    local_agent::LocalAgent,
    log::note,
    machine::{Departure, Renewal, TokenManager, brokers, unknown_ending},
    options::{AskedLease, InstanceOptions, LifeOptions, Linger, RunOptions, TaskOptions, TokenOptions},
    process::{Supervisor, WithheldDescriptors, pause_watchdog},
    registration::Ids,
    retry::Retries,
    signals::Signals,
    user::User,
    withheld,
};
use crate::{blocking, client::Client, consul::Endpoint, model::Lease};

/// Gets a token, runs the command with it, and releases it once the command has exited.
///
/// Await it on the main thread, and never in a spawned task: Linux ties the command to the thread that started it.
pub async fn run(
    instance: InstanceOptions,
    token: TokenOptions,
    task: TaskOptions,
    life: LifeOptions,
    lease: Option<Lease>,
    options: RunOptions,
) -> Result<ExitCode, Failure> {
    // This must come before any thread is started. Even a log line starts one.
    let mut signals = Signals::listen()?;
    pause_watchdog();
    warn_of_cleartext(&instance);
    let (timeout, has_relay, watches) = (instance.timeout, options.relay, options.watch);
    let lease = lease.map_or(AskedLease::AtMost(Lease::DEFAULT), AskedLease::Exactly);
    let rotates = life.rotate || options.passes_on_new_tokens();
    let open = async {
        blocking::run(move || {
            let location = locate(&instance)?;
            let mut files = credential_files(&instance, &token);
            let environment =
                Environment::for_command(&task, &location.secrets_dir, &files, has_relay).map_err(Failure::Usage)?;
            files.extend(withheld::named_files().chain(instance.connection.tls.key_file.clone()));
            let descriptors =
                WithheldDescriptors::find(&files, environment.user.as_ref().is_some_and(User::is_unprivileged));
            TokenManager::open("run", token, life, lease, instance.connection, location, environment)
                .map(|manager| (manager, descriptors))
        })
        .await?
    };
    let (mut manager, descriptors) = unless_interrupted(&mut signals, open).await?;
    let start = async {
        match manager.start(timeout).await {
            Err(Failure::AclDisabled) if options.allow_no_acl => {
                note("ACLs are disabled in Consul; starting the command without a token");
                manager.start_without_token(timeout).await?;
                Ok((false, manager.serve_command().await?))
            }
            started => Ok((started.map(|()| true)?, manager.serve_command().await?)),
        }
    };
    let (has_token, (route, tokens)) = match unless_interrupted(&mut signals, start).await {
        Ok(started) => started,
        Err(failure) => {
            manager.abandon_start(&failure, false).await;
            return Err(failure);
        }
    };
    let supervisor = Supervisor::new(options, manager.environment(), route, tokens, descriptors);
    let keep_alive = async {
        if has_token { manager.keep_alive(rotates, watches).await } else { manager.keep_files_current().await }
    };
    let outcome = supervisor.supervise(&mut signals, keep_alive).await;
    let leftovers = manager.leftovers().filter(|_| !has_relay);
    let revoked = manager.release(outcome.as_ref().err()).await;
    let is_revoked = revoked.is_some() || matches!(outcome, Err(Failure::Revoked(_)));
    let outcome = match (revoked, outcome) {
        // The command probably failed because its token was deleted. Its own exit code would have it restarted.
        (Some(revoked), Ok(code)) if code != ExitCode::SUCCESS => Err(Failure::Revoked(revoked)),
        (_, outcome) => outcome,
    };
    if let Some(leftovers) = leftovers.filter(|_| is_revoked) {
        tokio::select! {
            () = leftovers.remove() => {}
            _ = signals.next_fatal() => {}
        }
    }
    outcome
}

/// Gets a token, writes the files, and registers the services.
pub async fn fetch(
    instance: InstanceOptions,
    token: TokenOptions,
    task: TaskOptions,
    life: LifeOptions,
    lease: Option<Lease>,
) -> Result<ExitCode, Failure> {
    warn_of_cleartext(&instance);
    let (timeout, rotates) = (instance.timeout, life.rotate);
    let open = blocking::run(move || {
        let location = locate(&instance)?;
        let environment = Environment::for_env_file(&task, &location.secrets_dir, &credential_files(&instance, &token))
            .map_err(Failure::Usage)?;
        TokenManager::open(
            "fetch",
            token,
            life,
            lease.map_or(AskedLease::None, AskedLease::Exactly),
            instance.connection,
            location,
            environment,
        )
    });
    let mut manager = open.await??;
    if let Err(failure) = manager.start(timeout).await {
        manager.abandon_start(&failure, true).await;
        return Err(failure);
    }
    manager.leave_token(rotates).await.map(|()| ExitCode::SUCCESS)
}

/// Renews once. It takes no lock and changes no file, so it can run beside any other command.
pub async fn renew(instance: InstanceOptions) -> Result<ExitCode, Failure> {
    warn_of_cleartext(&instance);
    let timeout = instance.timeout;
    let open = blocking::run(move || {
        let (location, client) = (locate(&instance)?, connect(&instance)?);
        let stored = location.read_state()?;
        if let Some(why) = location.why_copied(&stored)? {
            return Err(Failure::Refused(anyhow!("{why}; run `sibroker fetch` for a token of this machine's own")));
        }
        let record = stored.in_use().cloned().ok_or_else(|| location.nothing_held())?;
        Ok::<_, Failure>((client, stored, record))
    });
    let (client, stored, record) = open.await??;
    let mut retries = Retries::new(timeout, Instant::now());
    loop {
        let time_limit = retries.time_limit(Instant::now());
        let renewals = tokio::join!(
            brokers::renew(&client, &record, time_limit),
            brokers::renew_others(&client, &stored, time_limit)
        );
        match renewals.1.map_or(renewals.0, |id| Ok(Renewal::Revoked(id))) {
            Ok(Renewal::Valid { .. }) => return Ok(ExitCode::SUCCESS),
            Ok(Renewal::Lost(why)) => {
                return Err(Failure::Refused(anyhow!("{why}; run `sibroker fetch` for a new token")));
            }
            Ok(Renewal::Revoked(id)) => return Err(Failure::Revoked(id)),
            Ok(Renewal::EndedForUnknownReason(ended)) => return Err(unknown_ending(&ended)),
            Err(error) => retries.wait_after(error.into()).await?,
        }
    }
}

/// Removes the registrations, ends the allocation, and removes the files.
pub async fn release(instance: InstanceOptions, linger: Linger) -> Result<ExitCode, Failure> {
    warn_of_cleartext(&instance);
    let (timeout, connection) = (instance.timeout, instance.connection.clone());
    let open = blocking::run(move || {
        let (location, client) = (locate(&instance)?, connect(&instance)?);
        let (disk, stored) = Disk::lock(location.clone(), &Purpose { command: "release", ..Purpose::default() })?;
        let agent = Endpoint::from_env().and_then(|endpoint| LocalAgent::new(&endpoint));
        // Unless there is something to remove, a token can be released without the agent.
        let agent = match agent.context("the CONSUL_* variables") {
            Err(error) if stored.registered().is_some() => return Err(Failure::Usage(error)),
            agent => agent.ok(),
        };
        Ok((disk, stored, location, client, agent))
    });
    let (disk, stored, location, client, agent) = open.await??;
    let outcome = if stored.is_empty() {
        blocking::run(move || confirm_nothing_to_release(&location)).await?
    } else {
        let departure =
            agent.as_ref().map(|agent| Departure { agent, disk: &disk, connection: &connection, token: None });
        match &departure {
            // Deleting the token now would leave its services in the catalog as they were last reported.
            Some(departure) if departure.lacks_a_token().await => Err(Failure::Usage(anyhow::anyhow!(
                "this instance has registered services, and its token's file is gone; nothing was released. \
                 Set SIBROKER_TOKEN or SIBROKER_TOKEN_FILE to the node's token, which can remove them"
            ))),
            _ => release_all(&client, &disk, departure, linger, Retries::new(timeout, Instant::now())).await,
        }
    };
    disk.close().await;
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn release_all(
    client: &Client,
    disk: &Disk,
    departure: Option<Departure<'_>>,
    linger: Linger,
    mut retries: Retries,
) -> Result<(), Failure> {
    let mut delay = None;
    if let Some(departure) = departure {
        delay = loop {
            match departure.deregister_all_but(&Ids::default()).await {
                Ok(true) => break departure.linger_if_needed(linger).await,
                Ok(false) => break None,
                Err(error) => retries.wait_after(error).await?,
            }
        };
    }
    disk.update(move |state| state.intend_release_of_all(delay)).await?;
    disk.run(|files| files.remove_stale_secrets()).await.unwrap_or_else(note);
    while let Err(error) = brokers::release_due(client, disk, retries.time_limit(Instant::now())).await.outcome {
        retries.wait_after(error).await?;
    }
    Ok(())
}

/// With a token in the secrets directory, success would hide a wrong `--state-dir` and leave that token alive.
fn confirm_nothing_to_release(location: &Location) -> Result<(), Failure> {
    secrets::check(&location.secrets_dir).map_err(Failure::Usage)?;
    if !secrets::read_tokens(&location.secrets_dir).is_empty() {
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

fn warn_of_cleartext(instance: &InstanceOptions) {
    instance.connection.cleartext_warning().into_iter().for_each(note);
}

fn credential_files(instance: &InstanceOptions, token: &TokenOptions) -> Vec<PathBuf> {
    instance.connection.token_file.iter().chain(token.login.iter().map(|login| &login.jwt_file)).cloned().collect()
}

fn locate(instance: &InstanceOptions) -> Result<Location, Failure> {
    Location::resolve(&instance.secrets_dir, instance.state_dir.as_deref()).map_err(Failure::Usage)
}

fn connect(instance: &InstanceOptions) -> Result<Client, Failure> {
    instance.connection.client().map_err(Failure::Usage)
}
