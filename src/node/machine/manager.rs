//! Drives the state machine: does the work that the current state stands for, and hands the event to `transitions`.
//!
//! [`TokenManager::start`] and [`TokenManager::keep_alive`] may be dropped at any await, as happens when a signal
//! arrives or the command exits. Each step either is on disk or has had no effect, so the manager can still wind down.

use std::{convert::Infallible, mem, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    answers::{NewToken, Requested},
    brokers::{self, Released, TokenRequest},
    credentials::CredentialSource,
    transitions::{Event, Running, Starting, State},
};
use crate::{
    client::{Client, Connection},
    model::{AllocationId, Lease, Secret, Span},
    node::{
        environment::Environment,
        failure::Failure,
        files::{Disk, Location, Record, StoredState, TokenSpec},
        local_agent::LocalAgent,
        log::note,
        options::TokenOptions,
        retry::{self, AttemptError},
    },
};

/// How long dead brokers may hold up a call that the next start can make instead.
const BRIEF_CALL: Duration = Duration::from_secs(3);
/// How long a hanging disk may hold up an exit.
const WIND_DOWN_LIMIT: Duration = Duration::from_secs(30);

/// One instance's token, from the first request to the release.
pub struct TokenManager {
    state: State,
    request: TokenRequest,
    client: Client,
    agent: LocalAgent,
    disk: Disk,
    environment: Arc<Environment>,
    /// The token that the task has been given.
    token: watch::Sender<Option<Secret>>,
}

impl TokenManager {
    /// Checks the settings, and locks the instance. It blocks.
    pub fn open(
        options: TokenOptions,
        lease: Option<Lease>,
        connection: Connection,
        location: Location,
        environment: Environment,
    ) -> Result<Self, Failure> {
        let client = connection.client().map_err(Failure::Usage)?;
        let agent = LocalAgent::new(&environment.consul).context("the CONSUL_* variables").map_err(Failure::Usage)?;
        let spec = TokenSpec::of(&options).map_err(Failure::Usage)?;
        let credentials = CredentialSource { connection, names_node: options.node.is_some(), login: options.login };
        let disk = Disk::lock(location)?;
        environment.prepare_directory().context("--secrets-dir").map_err(Failure::Usage)?;
        Ok(Self {
            state: Starting::FIRST,
            request: TokenRequest { spec, lease, credentials },
            client,
            agent,
            disk,
            environment: Arc::new(environment),
            token: watch::Sender::new(None),
        })
    }

    pub fn environment(&self) -> Arc<Environment> {
        self.environment.clone()
    }

    /// The token for the task, and each one that replaces it. A token appears here once it is in its file.
    pub fn tokens(&self) -> watch::Receiver<Option<Secret>> {
        self.token.subscribe()
    }

    /// Gets the first token: from a broker if one answers, else from the disk.
    pub async fn start(&mut self, timeout: Duration) -> Result<(), Failure> {
        if let Err(error) = self.request.credentials.read().await {
            // A node in a cluster without ACLs has no Consul token to give us, and that is no mistake of the user's.
            let is_expected = self.agent.has_acls_disabled().await;
            return Err(if is_expected { Failure::AclDisabled } else { Failure::Usage(error) });
        }
        let mut starting = Starting::new(timeout, Instant::now());
        while !matches!(self.state, State::Ready { .. }) {
            let time_limit = starting.time_limit(Instant::now());
            self.step(time_limit, |state, event| starting.next(state, event, Instant::now())).await?;
        }
        Ok(())
    }

    /// After [`Self::start`]: renews the lease and replaces a lost token. It returns only when the command must stop.
    pub async fn keep_alive(&mut self, lease: Lease) -> Failure {
        let mut running = Running::new(lease, Instant::now());
        loop {
            let step = self.step(running.time_limit(), |state, event| running.next(state, event, Instant::now()));
            if let Err(failure) = step.await {
                return failure;
            }
        }
    }

    /// The state changes only after the last await, so a step that is dropped leaves it as it was.
    async fn step(&mut self, time_limit: Duration, next: impl FnOnce(State, Event) -> State) -> Result<(), Failure> {
        let event = self.work(time_limit).await.unwrap_or_else(Event::Failed);
        match next(mem::replace(&mut self.state, Starting::FIRST), event) {
            State::Stopped(failure) => return Err(failure),
            state => self.state = state,
        }
        Ok(())
    }

    async fn work(&self, time_limit: Duration) -> Result<Event, AttemptError> {
        match &self.state {
            State::Requesting => return self.request_token(time_limit).await,
            State::Renewing => return self.renew(time_limit).await,
            State::CheckingSavedToken(_) => return self.check_saved_token().await,
            State::CheckingTokenInUse(_) => return Ok(self.check_token_in_use().await),
            State::FinishingRelease => self.finish_release(time_limit).await?,
            State::Forgetting { id, remove_secrets } => self.forget(id.clone(), *remove_secrets).await?,
            State::Verifying(token) => self.verify(token).await?,
            State::Installing { token, .. } => self.install(NewToken::clone(token)).await?,
            State::Reinstalling { id, secret } => self.reinstall(id.clone(), secret.clone()).await?,
            State::ReleasingOld { is_first: true } => drop(self.release_or_leave().await),
            // What cannot be delivered now stays on record, and is reported at exit.
            State::ReleasingOld { is_first: false } => {
                brokers::release_due(&self.client, &self.disk, time_limit).await;
            }
            State::BackingOff { until, .. } | State::Holding { until } => sleep_until(*until).await,
            State::Ready { .. } | State::Stopped(_) => {}
        }
        Ok(Event::Done)
    }

    async fn finish_release(&self, time_limit: Duration) -> Result<(), AttemptError> {
        let stored = self.disk.state().await;
        let Some(record) = stored.reusable_for(&self.request.spec).filter(|record| record.release.is_some()) else {
            return Ok(());
        };
        match brokers::release(&self.client, &self.disk, record, time_limit).await {
            // A broker that refuses the old lease key must not keep the service from starting with a new one.
            Err(AttemptError::Final(Failure::Refused(refusal))) => {
                note(format_args!("cannot release {}: {refusal:#}", record.id));
                Ok(brokers::mark_release_sent(&self.disk, &record.id).await?)
            }
            released => released.map(drop),
        }
    }

    async fn request_token(&self, time_limit: Duration) -> Result<Event, AttemptError> {
        let stored = self.disk.state().await;
        let on_record = stored.reusable_for(&self.request.spec).filter(|record| record.release.is_none());
        let record = on_record.cloned().unwrap_or_else(|| Record::new(self.request.spec.clone()));
        Ok(match self.request.send(&self.client, &self.disk, record, time_limit).await? {
            Requested::Issued(token) => Event::Issued(token),
            Requested::Ended(ended) => Event::Ended { ended, was_new: on_record.is_none() },
        })
    }

    async fn forget(&self, id: AllocationId, remove_secrets: bool) -> Result<()> {
        let job = self.disk.run(move |files| {
            files.update(|state| state.forget(&id))?;
            if remove_secrets { files.remove_stale_secrets() } else { Ok(()) }
        });
        job.await
    }

    /// The wait can be longer than a short lease, so the lease is renewed meanwhile.
    async fn verify(&self, token: &NewToken) -> Result<(), Failure> {
        tokio::select! {
            verified = self.agent.wait_until_it_knows(&token.secret) => verified,
            never = self.renew_meanwhile(&token.record) => match never {},
        }
    }

    /// The answers are ignored. If one is bad news, the next regular renewal gets it too.
    async fn renew_meanwhile(&self, record: &Record) -> Infallible {
        let Some(lease) = self.request.lease else { return std::future::pending().await };
        loop {
            let interval = retry::renewal_interval(lease);
            sleep(interval).await;
            let _ = brokers::renew(&self.client, record, interval).await;
        }
    }

    /// One job, so that no cancellation leaves a token in its file and off the record. The task gets the token before
    /// the record is written, because a full state disk must not keep a working token from it.
    async fn install(&self, NewToken { record, fingerprint, secret }: NewToken) -> Result<()> {
        let (environment, token) = (self.environment(), self.token.clone());
        let job = self.disk.run(move |files| {
            environment.install(Some(&secret))?;
            hand_over(&token, secret);
            files.update(|state| state.mark_in_use(&record.id, fingerprint))
        });
        job.await
    }

    async fn check_saved_token(&self) -> Result<Event, AttemptError> {
        let stored = self.disk.state().await;
        let Some(Record { id, token: Some(fingerprint), .. }) = stored.reusable_for(&self.request.spec) else {
            return Ok(Event::Done);
        };
        let saved = self.disk.run(|files| Ok(files.read_token())).await?;
        let Some(secret) = saved.filter(|secret| fingerprint.matches(secret)) else { return Ok(Event::Done) };
        if let Err(error) = self.agent.knows(&secret).await {
            note(format_args!("cannot use the token on disk: {error}"));
            return Ok(Event::Done);
        }
        Ok(Event::SavedTokenWorks { id: id.clone(), secret })
    }

    /// The release is cancelled on disk before the token is used, or a later start could deliver it.
    async fn reinstall(&self, id: AllocationId, secret: Secret) -> Result<()> {
        let (environment, token) = (self.environment(), self.token.clone());
        let job = self.disk.run(move |files| {
            files.update(|state| state.set_release(&id, None))?;
            environment.install(Some(&secret))?;
            hand_over(&token, secret);
            Ok(())
        });
        job.await
    }

    async fn renew(&self, time_limit: Duration) -> Result<Event, AttemptError> {
        Ok(match self.disk.state().await.in_use() {
            Some(record) => Event::Renewed(brokers::renew(&self.client, record, time_limit).await?),
            None => Event::NothingToRenew,
        })
    }

    async fn check_token_in_use(&self) -> Event {
        let token = self.token.borrow().clone();
        match token {
            Some(token) if !self.agent.is_sure_it_is_gone(&token).await => Event::Done,
            _ => Event::TokenGone,
        }
    }

    /// In a cluster without ACLs: writes the task's other files, and removes any old token.
    pub async fn install_without_token(&self) -> Result<()> {
        let environment = self.environment();
        self.disk.run(move |_| environment.install(None)).await
    }

    /// Ends a `fetch` that succeeded. The token stays, and those that it replaces are released.
    pub async fn leave_token(self) {
        self.wind_down(async |manager| match manager.state {
            State::Ready { is_confirmed: true } => manager.release_or_leave().await,
            _ => None,
        })
        .await;
    }

    /// Ends a start that failed. A token that no task ever got is given back. One from an earlier call may be in use,
    /// and stays. So does everything if the same start may work later.
    pub async fn abandon_start(self, failure: &Failure) {
        self.wind_down(async |manager| match (failure, &manager.state) {
            (Failure::TryLater(_) | Failure::Usage(_), _) => None,
            // The signal came too late to stop the job that puts the token in use, and no command will use it.
            (Failure::Interrupted(_), State::Installing { .. } | State::Reinstalling { .. }) => {
                manager.release_everything().await
            }
            _ => {
                manager.forget_if_revoked(Some(failure)).await;
                let spec = manager.request.spec.clone();
                manager.disk.update(move |state| state.intend_release_of_unused(&spec)).await.unwrap_or_else(note);
                manager.release_or_leave().await
            }
        })
        .await;
    }

    /// Ends a `run` whose command has exited. Returns the allocation, if it turns out only now to have been revoked.
    pub async fn release(self, failure: Option<&Failure>) -> Option<AllocationId> {
        self.wind_down(async |manager| {
            manager.forget_if_revoked(failure).await;
            manager.release_everything().await
        })
        .await
    }

    /// Does the last work and unlocks the instance. What the time limit cuts off is done by the next start.
    async fn wind_down(self, last_work: impl AsyncFnOnce(&Self) -> Option<AllocationId>) -> Option<AllocationId> {
        let work = async {
            let revoked = last_work(&self).await;
            self.disk.close().await;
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
            self.forget(id.clone(), false).await.unwrap_or_else(note);
        }
    }

    /// The intent is on disk first, so whatever fails here is done by the next start.
    async fn release_everything(&self) -> Option<AllocationId> {
        let recorded = self.disk.update(StoredState::intend_release_of_all).await;
        self.disk.run(|files| files.remove_stale_secrets()).await.unwrap_or_else(note);
        let Err(error) = recorded else { return self.release_or_leave().await };
        // A full or read-only disk must not keep the token alive.
        note(error);
        for record in self.disk.state().await.records() {
            brokers::release(&self.client, &self.disk, record, BRIEF_CALL).await.map_or_else(note, drop);
        }
        None
    }

    /// One brief attempt at the releases that are due.
    async fn release_or_leave(&self) -> Option<AllocationId> {
        let Released { revoked, outcome } = brokers::release_due(&self.client, &self.disk, BRIEF_CALL).await;
        if let Err(error) = outcome {
            note(format_args!("a release is left for the next start, or for `sibroker release`: {error}"));
        }
        revoked
    }
}

/// A repeated request brings the same token again, and that must not restart the command.
fn hand_over(token: &watch::Sender<Option<Secret>>, secret: Secret) {
    let previous = token.borrow().clone();
    if previous.as_ref() != Some(&secret) {
        if previous.is_some() {
            note("the token has been replaced");
        }
        token.send_replace(Some(secret));
    }
}
