//! Drives the state machine: has the current state's work done, hands the event to a table, and winds down at the end.
//!
//! [`TokenManager::start`] and [`TokenManager::keep_alive`] may be dropped at any await.

use std::{io, mem, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::time::{Instant, timeout};

use super::{
    brokers::{self, Released, TokenRequest},
    credentials::CredentialSource,
    leftovers::Leftovers,
    running::Running,
    starting::Starting,
    states::{Event, State},
    work::{BRIEF_CALL, Worker, note_left},
};
use crate::{
    client::Connection,
    model::{AllocationId, Lease, Span},
    node::{
        environment::{Environment, Variables},
        failure::Failure,
        files::{Disk, Location, Purpose, StoredState, TokenSpec},
        handover::Announcements,
        local_agent::LocalAgent,
        log::note,
        options::{AskedLease, LifeOptions, TokenOptions},
        registration::{Definitions, Ids},
        retry::{AttemptError, Retries},
    },
};

/// How long a hanging disk may hold up an exit.
const WIND_DOWN_LIMIT: Duration = Duration::from_secs(30);
/// How long an exit waits for a registration that the command sent through the relay just before it ended.
const LAST_REGISTRATION_WAIT: Duration = Duration::from_secs(5);
/// How long the brokers have to answer one call of a rotation by `fetch`.
const FETCH_TIME_LIMIT: Duration = Duration::from_secs(20);

/// One instance's token, from the first request to the release.
pub struct TokenManager {
    state: State,
    worker: Worker,
    /// What earlier calls had left when this one began.
    inherited: StoredState,
}

impl TokenManager {
    /// Checks the settings, and locks the instance. It blocks.
    pub fn open(
        command: &'static str,
        options: TokenOptions,
        life: LifeOptions,
        lease: AskedLease,
        connection: Connection,
        location: Location,
        mut environment: Environment,
    ) -> Result<Self, Failure> {
        let client = connection.client().map_err(Failure::Usage)?;
        let agent = LocalAgent::new(&environment.consul).context("the CONSUL_* variables").map_err(Failure::Usage)?;
        let spec = TokenSpec::of(&options).map_err(Failure::Usage)?;
        let definitions = Definitions::read(&life.register).map_err(Failure::Usage)?;
        let credentials = CredentialSource { connection, names_node: options.node.is_some(), login: options.login };
        let user = environment.user.as_ref().map(|user| user.uid.as_raw());
        let (disk, inherited) =
            Disk::lock(location, &Purpose { command, node: options.node, user, ids: definitions.ids() })?;
        environment.prepare_directory().context("--secrets-dir").map_err(Failure::Usage)?;
        let worker = Worker {
            registrations: disk.registrations(spec.clone()),
            request: TokenRequest { spec, lease: lease.into(), credentials },
            client,
            agent,
            disk,
            environment: Arc::new(environment),
            handover: Arc::default(),
            definitions,
            registered_earlier: inherited.registered_ids(),
            linger: life.linger,
            vanished: Default::default(),
            start_deadline: None,
        };
        Ok(Self { state: Starting::FIRST, worker, inherited })
    }

    pub fn environment(&self) -> Arc<Environment> {
        self.worker.environment.clone()
    }

    /// Gets the first token: from a broker if one answers, else from the disk. Then it registers the files.
    pub async fn start(&mut self, timeout: Duration) -> Result<(), Failure> {
        if let Err(error) = self.worker.request.credentials.read().await {
            // A node in a cluster without ACLs has no Consul token to give us, and that is no mistake of the user's.
            let is_expected = self.worker.agent.has_acls_disabled().await;
            return Err(if is_expected { Failure::AclDisabled } else { Failure::Usage(error) });
        }
        let (now, has_token_file) = (Instant::now(), self.worker.request.credentials.token_file().is_some());
        let mut starting = Starting::new(timeout, now).with_token_file(has_token_file, now);
        self.worker.start_deadline = Some(now + timeout);
        while !matches!(self.state, State::Ready { .. }) {
            let time_limit = starting.time_limit(Instant::now());
            let next = |state, event| starting.next(state, event, Instant::now());
            step(&mut self.state, &self.worker, time_limit, next).await?;
        }
        self.worker.start_deadline = None;
        // A `fetch` that a timer repeats says it only once.
        if self.inherited.in_use().is_none() {
            self.worker.environment.warn_if_on_disk();
        }
        Ok(())
    }

    /// In a cluster without ACLs: writes the task's other files, removes any old token, and registers the files.
    pub async fn start_without_token(&self, timeout: Duration) -> Result<(), Failure> {
        let (worker, environment) = (&self.worker, self.environment());
        worker.disk.run(move |_| environment.install(None)).await?;
        let mut retries = Retries::new(timeout, Instant::now());
        while let Err(error) = worker.register().await {
            retries.wait_after(error).await?;
        }
        Ok(())
    }

    /// After the start: what the command needs. That is the variables that name the relay, and the tokens.
    pub async fn serve_command(&self) -> Result<(Variables, Announcements)> {
        let Worker { handover, environment, registrations, .. } = &self.worker;
        let route = handover.start_relay(environment, registrations.clone()).await?;
        handover.announce();
        Ok((route, handover.announcements()))
    }

    /// After [`Self::start`]: renews the lease, rotates the token, and replaces a lost one. It returns only when the
    /// command must stop.
    pub async fn keep_alive(&mut self, rotates: bool, watches: bool) -> Failure {
        let Self { state, worker, .. } = self;
        let lease = || worker.request.lease().unwrap_or(Lease::DEFAULT);
        let mut running = Running::new(lease(), rotates, Instant::now());
        let cycles = async {
            loop {
                running.set_lease(lease());
                let time_limit = running.time_limit();
                let next = |state, event| running.next(state, event, Instant::now());
                if let Err(failure) = step(state, worker, time_limit, next).await {
                    return failure;
                }
            }
        };
        tokio::select! {
            failure = cycles => failure,
            never = worker.watch(), if watches => match never {},
            never = worker.follow_tls_files() => match never {},
        }
    }

    /// In place of [`Self::keep_alive`], after [`Self::start_without_token`]. It never returns.
    pub async fn keep_files_current(&self) -> Failure {
        match self.worker.follow_tls_files().await {}
    }

    /// Ends a `fetch` whose start succeeded. The token stays, and those that it replaces are released. With `rotates`,
    /// one attempt is made at a rotation that is due. That fails the `fetch` only if it meets a revocation.
    pub async fn leave_token(mut self, rotates: bool) -> Result<(), Failure> {
        // Any lease will do: it sets only the times of renewals, which `fetch` does not wait for.
        let mut running = Running::new(Lease::DEFAULT, rotates, Instant::now());
        let mut outcome = Ok(());
        if let State::Ready { is_confirmed: true, .. } = self.state {
            outcome = self.step_until_idle(&mut running).await;
            if let Some(rotating) = running.rotate_if_due(Instant::now()) {
                self.state = rotating;
                outcome = self.step_until_idle(&mut running).await;
            }
        }
        match &outcome {
            Ok(()) => self.wind_down(async |_| None).await,
            Err(failure) => self.release(Some(failure)).await,
        };
        outcome
    }

    async fn step_until_idle(&mut self, running: &mut Running) -> Result<(), Failure> {
        while !matches!(self.state, State::Holding { .. }) {
            let next = |state, event| running.next(state, event, Instant::now());
            step(&mut self.state, &self.worker, FETCH_TIME_LIMIT, next).await?;
        }
        Ok(())
    }

    /// Ends a start that failed. A token that no task ever got is given back. One from an earlier call may be in use,
    /// and stays. So does every token if the same start may work later.
    ///
    /// With `task_may_run`, what an earlier call registered stays too.
    pub async fn abandon_start(self, failure: &Failure, task_may_run: bool) {
        self.wind_down(async |manager| {
            let Self { state, worker, inherited } = manager;
            let is_unused = match (failure, state) {
                (Failure::TryLater(_), _) => false,
                // The signal came too late to stop the job that puts the token in use, and no command will use it.
                (Failure::Interrupted(_), State::Installing { .. } | State::Reinstalling(_)) => true,
                _ => worker.handover.current().is_some() && inherited.in_use().is_none(),
            };
            if is_unused {
                // A check that passes is then another instance's, unless an earlier run has had this same token.
                return manager.release_everything(None, inherited.has_installed_token()).await;
            }
            let keep = if task_may_run { inherited.registered_ids() } else { Ids::default() };
            if manager.deregister_all_but(&keep).await.is_none()
                || matches!(failure, Failure::TryLater(_) | Failure::Usage(_))
            {
                return None;
            }
            manager.forget_if_revoked(Some(failure)).await;
            let spec = worker.request.spec.clone();
            worker.disk.update(move |state| state.intend_release_of_unused(&spec)).await.unwrap_or_else(note);
            manager.release_or_leave().await
        })
        .await;
    }

    /// Ends a `run` whose command has exited. Returns the allocation, if it turns out only now to have been revoked.
    pub async fn release(self, failure: Option<&Failure>) -> Option<AllocationId> {
        self.wind_down(async |manager| manager.release_everything(failure, true).await).await
    }

    /// What to look for after a revocation. A command with `--register` files has no need to register itself.
    pub fn leftovers(&self) -> Option<Leftovers> {
        let Worker { agent, request, definitions, linger, .. } = &self.worker;
        Some(Leftovers {
            service: request.spec.service().filter(|_| definitions.ids().is_empty())?.clone(),
            scope: request.spec.scope(),
            agent: agent.clone(),
            connection: request.credentials.connection.clone(),
            limit: linger.duration(),
        })
    }

    /// Does the last work and unlocks the instance. What the time limit cuts off is done by the next start.
    async fn wind_down(self, last_work: impl AsyncFnOnce(&Self) -> Option<AllocationId>) -> Option<AllocationId> {
        let work = async {
            let revoked = last_work(&self).await;
            self.worker.disk.close().await;
            revoked
        };
        timeout(WIND_DOWN_LIMIT, work).await.unwrap_or_else(|_| {
            let limit = Span(WIND_DOWN_LIMIT);
            note(format_args!("the disk has held up the exit for {limit}; `sibroker release` does what is left"));
            None
        })
    }

    /// This is left until the command has stopped, so that a hanging disk cannot keep a revoked command running.
    async fn forget_if_revoked(&self, failure: Option<&Failure>) {
        if let Some(Failure::Revoked(id)) = failure {
            self.worker.forget(id.clone(), true).await.unwrap_or_else(note);
        }
    }

    /// Stops the relay, and removes the registrations that are not in `keep`. Returns whether the token may linger, or
    /// `None` if Consul could not be asked. The token must then stay, as the agent will need it to report the stop.
    async fn deregister_all_but(&self, keep: &Ids) -> Option<bool> {
        self.worker.handover.stop_relay().await;
        timeout(LAST_REGISTRATION_WAIT, self.worker.registrations.ids()).await.ok();
        match self.worker.departure().deregister_all_but(keep).await {
            Err(error @ AttemptError::Transient { .. }) => {
                note_left(&error);
                None
            }
            // After any other error, the entries are gone and only the disk has failed.
            outcome => Some(outcome.inspect_err(|error| note(error)).unwrap_or(true)),
        }
    }

    /// The intent is on disk before a broker is called, so whatever fails here is done by the next start.
    async fn release_everything(&self, failure: Option<&Failure>, was_used: bool) -> Option<AllocationId> {
        let Worker { client, disk, linger, .. } = &self.worker;
        let may_linger = self.deregister_all_but(&Ids::default()).await;
        self.forget_if_revoked(failure).await;
        let linger =
            if may_linger? && was_used { self.worker.departure().linger_if_needed(*linger).await } else { None };
        let recorded = disk.update(move |state| state.intend_release_of_all(linger)).await;
        disk.run(|files| files.remove_stale_secrets()).await.unwrap_or_else(note);
        let Err(error) = recorded else { return self.release_or_leave().await };
        let mut unrecorded = disk.state().await;
        // The next start could not record a new token either, so it needs this one. The lease bounds its life.
        if is_read_only(&error) && self.worker.request.lease().is_some() && unrecorded.in_use().is_some() {
            note(format_args!("{error:#}; the token is kept for the next start, or until its lease ends"));
            return None;
        }
        // Nothing else that ails the disk may keep a token alive.
        note(error);
        unrecorded.intend_release_of_all(linger);
        for record in unrecorded.records() {
            brokers::release(client, disk, record, BRIEF_CALL).await.map_or_else(note, drop);
        }
        None
    }

    /// One brief attempt at the releases that are due.
    async fn release_or_leave(&self) -> Option<AllocationId> {
        let Released { revoked, outcome, .. } =
            brokers::release_due(&self.worker.client, &self.worker.disk, BRIEF_CALL).await;
        outcome.unwrap_or_else(|error| note_left(&error));
        revoked
    }
}

/// Whether a write failed because the directory was made read-only, by its mount or by its mode.
fn is_read_only(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::PermissionDenied))
}

/// The state changes only after the last await, so a step that is dropped leaves it as it was.
async fn step(
    state: &mut State,
    worker: &Worker,
    time_limit: Duration,
    next: impl FnOnce(State, Event) -> State,
) -> Result<(), Failure> {
    let event = worker.work(state, time_limit).await.unwrap_or_else(Event::Failed);
    match next(mem::replace(state, Starting::FIRST), event) {
        State::Stopped(failure) => return Err(failure),
        following => *state = following,
    }
    Ok(())
}
