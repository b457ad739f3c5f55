//! The states of an instance, and which follows which. `docs/architecture.md` has the diagram.
//!
//! A [`State`] names one piece of work, which `manager` does. An [`Event`] is what came of that work. Nothing here
//! waits, or touches the network or a file; it only logs.
//!
//! There are two tables. [`Starting`] leads to the first token, and gives up when `--timeout` runs out. [`Running`]
//! applies once the command has a token. It never gives up, and only a broker's own word makes it stop the command.

use std::{mem, time::Duration};

use anyhow::anyhow;
use tokio::time::Instant;

use super::answers::{Ended, NewToken, Renewal};
use crate::{
    model::{AllocationId, EndReason, Lease, Secret},
    node::{
        failure::Failure,
        log::note,
        retry::{self, AfterFailure, AttemptError, Retries},
    },
};

#[derive(Debug)]
pub enum State {
    /// Delivering the release that an earlier run left undelivered for this same token, if there is one.
    FinishingRelease,
    /// Asking a broker for a token, under the allocation on record or else a new one.
    Requesting,
    /// Dropping the record of an allocation that has ended. Its files stay while a command may be reading them.
    Forgetting { id: AllocationId, remove_secrets: bool },
    /// Waiting until the agent knows the new token.
    Verifying(Box<NewToken>),
    /// Writing the files, handing the token to the command, and recording it as the one in use.
    Installing { token: Box<NewToken>, then_fail: Option<Failure> },
    /// No broker could serve the start, for this reason. Asking the agent whether the token on disk still works.
    CheckingSavedToken(AttemptError),
    /// Cancelling the release of the token on disk, and writing its files again.
    Reinstalling { id: AllocationId, secret: Secret },
    /// Waiting after a failed attempt to start. With `then_fail`, it was the last one.
    BackingOff { until: Instant, then_fail: Option<Failure> },
    /// The start is over, and the command may run. A token from the disk is not confirmed by any broker yet.
    Ready { is_confirmed: bool },

    /// Waiting for the next renewal.
    Holding { until: Instant },
    /// Renewing the lease of the token in use.
    Renewing,
    /// Releasing the allocations that are out of use, if there are any.
    ReleasingOld { is_first: bool },
    /// No new token can be had, for this reason. Asking the agent whether the one in use is gone.
    CheckingTokenInUse(Failure),

    /// The end: the start has failed, or the command must stop.
    Stopped(Failure),
}

#[derive(Debug)]
pub enum Event {
    /// The work is done, with nothing more to report.
    Done,
    Failed(AttemptError),
    Issued(Box<NewToken>),
    /// A request found its allocation ended. `was_new` if that same request was the first to name it.
    Ended {
        ended: Ended,
        was_new: bool,
    },
    SavedTokenWorks {
        id: AllocationId,
        secret: Secret,
    },
    Renewed(Renewal),
    /// No allocation on record has a token in use, as the last one ended and its successor has none yet.
    NothingToRenew,
    /// Consul is sure that the token in use does not exist.
    TokenGone,
}

/// The transitions up to the first token.
pub struct Starting {
    retries: Retries,
}

impl Starting {
    pub const FIRST: State = State::FinishingRelease;

    pub fn new(timeout: Duration, now: Instant) -> Self {
        Self { retries: Retries::new(timeout, now) }
    }

    /// How long the brokers have to answer one call.
    pub fn time_limit(&self, now: Instant) -> Duration {
        self.retries.time_limit(now)
    }

    pub fn next(&mut self, state: State, event: Event, now: Instant) -> State {
        use {Event::*, State::*};
        match (state, event) {
            (FinishingRelease | Forgetting { .. }, Done) => Requesting,
            (Requesting, Issued(token)) => Verifying(token),
            // An earlier run's allocation may have ended in any way. A revocation bans nobody, so a start begins anew.
            (Requesting, Ended { ended, was_new: false }) => {
                note(format_args!("{ended}; asking for a new one"));
                Forgetting { id: ended.id, remove_secrets: true }
            }
            (Requesting, Ended { ended, was_new: true }) => match ended.reason.known() {
                Some(EndReason::Revoked) => Stopped(Failure::Revoked(ended.id)),
                Some(EndReason::Expired | EndReason::Released) => {
                    CheckingSavedToken(AttemptError::transient(ended.into()))
                }
                None => Stopped(unknown_ending(&ended)),
            },
            (FinishingRelease | Requesting, Failed(error @ AttemptError::Transient { .. })) => {
                CheckingSavedToken(error)
            }

            (Verifying(token), Done) => Installing { token, then_fail: None },
            // An agent that is out of reach says nothing against the token, so it is kept for the next start.
            (Verifying(token), Failed(AttemptError::Final(failure @ Failure::TryLater(_)))) => {
                Installing { token, then_fail: Some(failure) }
            }
            (Installing { then_fail, .. }, Done) => then_fail.map_or(Ready { is_confirmed: true }, Stopped),

            (CheckingSavedToken(error), SavedTokenWorks { id, secret }) => {
                note(format_args!("{error}; using the token on disk, which Consul still accepts"));
                Reinstalling { id, secret }
            }
            (Reinstalling { .. }, Done) => Ready { is_confirmed: false },

            (CheckingSavedToken(error), Done) | (_, Failed(error)) => match self.retries.after(error, now) {
                AfterFailure::Retry { at } => BackingOff { until: at, then_fail: None },
                AfterFailure::GiveUp { at, failure } => BackingOff { until: at, then_fail: Some(failure) },
                AfterFailure::Stop(failure) => Stopped(failure),
            },
            (BackingOff { then_fail, .. }, Done) => then_fail.map_or(Self::FIRST, Stopped),

            (state, event) => Stopped(unexpected(&state, &event)),
        }
    }
}

/// The transitions while the command runs. A *cycle* is one renewal and whatever follows from it.
pub struct Running {
    /// The lease that the user asked for.
    lease: Lease,
    /// The lease that renewals keep up with: that one, or the one on record while it is shorter.
    pace: Lease,
    cycle_began: Instant,
    /// Cycles that have failed in a row.
    failures: u32,
}

impl Running {
    pub fn new(lease: Lease, now: Instant) -> Self {
        Self { lease, pace: lease, cycle_began: now, failures: 0 }
    }

    /// How long the brokers have to answer one call. A broker that hangs must not make the next renewal late.
    pub fn time_limit(&self) -> Duration {
        retry::renewal_interval(self.pace)
    }

    pub fn next(&mut self, state: State, event: Event, now: Instant) -> State {
        use {Event::*, State::*};
        match (state, event) {
            (Ready { is_confirmed: true }, Done) => ReleasingOld { is_first: true },
            // The agent may have taken a whole interval to learn of the token, so the first renewal comes early.
            (ReleasingOld { is_first: true }, Done) => {
                Holding { until: self.cycle_began + retry::renewal_interval(self.pace) / 2 }
            }
            (Ready { is_confirmed: false } | Holding { .. }, Done) => {
                self.cycle_began = now;
                Renewing
            }

            // Leases are compared as text, which is how the broker was told ours.
            (Renewing, Renewed(Renewal::Valid(Some(recorded)))) if recorded.to_string() == self.lease.to_string() => {
                self.pace = self.lease;
                ReleasingOld { is_first: false }
            }
            // The token came from the disk, with the lease of an earlier run. A request sets ours, and keeps the token.
            (Renewing, Renewed(Renewal::Valid(recorded))) => {
                self.pace = recorded.filter(|old| old.duration() < self.lease.duration()).unwrap_or(self.lease);
                Requesting
            }
            (Renewing, Renewed(Renewal::Lost(why))) => {
                note(format_args!("{why}; asking for a new token"));
                Requesting
            }
            (Renewing, Renewed(Renewal::Revoked(id))) => Stopped(Failure::Revoked(id)),
            (Renewing, Renewed(Renewal::EndedForUnknownReason(ended))) => CheckingTokenInUse(unknown_ending(&ended)),
            (Renewing, NothingToRenew) | (Forgetting { .. }, Done) => Requesting,

            (Requesting, Issued(token)) => Verifying(token),
            (Requesting, Ended { ended, was_new }) => match ended.reason.known() {
                Some(EndReason::Revoked) => Stopped(Failure::Revoked(ended.id)),
                // If each new allocation ends at once, the next must wait.
                Some(EndReason::Expired | EndReason::Released) if was_new => {
                    self.cycle_failed(&AttemptError::transient(ended.into()), now)
                }
                Some(EndReason::Expired | EndReason::Released) => Forgetting { id: ended.id, remove_secrets: false },
                // The record stays, so later cycles ask about this same allocation and make no other.
                None => CheckingTokenInUse(unknown_ending(&ended)),
            },
            // A broker whose database was restored may have lost the grant too, while the token works as before.
            (Requesting, Failed(AttemptError::Final(refusal @ Failure::Refused(_)))) => CheckingTokenInUse(refusal),
            (CheckingTokenInUse(failure), TokenGone) => Stopped(failure),
            (CheckingTokenInUse(failure), Done) => self.cycle_failed(&failure.into(), now),

            (Verifying(token), Done) => Installing { token, then_fail: None },
            (Installing { .. } | ReleasingOld { is_first: false }, Done) => self.cycle_succeeded(),
            (_, Failed(error)) => self.cycle_failed(&error, now),

            (state, event) => self.cycle_failed(&unexpected(&state, &event).into(), now),
        }
    }

    fn cycle_succeeded(&mut self) -> State {
        if mem::take(&mut self.failures) > 0 {
            note("renewal works again");
        }
        State::Holding { until: self.next_renewal() }
    }

    /// A failure can bring the next renewal forward, and never puts it back.
    fn cycle_failed(&mut self, error: &AttemptError, now: Instant) -> State {
        self.failures = self.failures.saturating_add(1);
        // A long outage must not flood the journal.
        if self.failures.is_power_of_two() {
            note(format_args!("renewal failed ({} in a row); the command keeps running: {error}", self.failures));
        }
        State::Holding { until: self.next_renewal().min(now + retry::wait(self.failures, error.retry_after())) }
    }

    fn next_renewal(&self) -> Instant {
        self.cycle_began + retry::renewal_interval(self.pace)
    }
}

pub fn unknown_ending(ended: &Ended) -> Failure {
    Failure::Refused(anyhow!("{ended}, for a reason that this version does not know; upgrade sibroker on this node"))
}

/// No work yields such an event. Should a change ever make it, a panic would take the command down with us.
fn unexpected(state: &State, event: &Event) -> Failure {
    Failure::Local(anyhow!("a bug in sibroker: {event:?} in the state {state:?}"))
}
