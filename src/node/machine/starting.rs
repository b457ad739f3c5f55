//! The transitions up to the first token. They give up when `--timeout` runs out.

use std::time::Duration;

use tokio::time::Instant;

use super::states::{Event, State, unexpected, unknown_ending};
use crate::{
    model::EndReason,
    node::{
        failure::Failure,
        log::note,
        retry::{AfterFailure, AttemptError, Retries},
    },
};

pub struct Starting {
    retries: Retries,
    /// When the token that a broker gave should be rotated.
    rotate_at: Option<Instant>,
}

impl Starting {
    pub const FIRST: State = State::Clearing;

    pub fn new(timeout: Duration, now: Instant) -> Self {
        Self { retries: Retries::new(timeout, now), rotate_at: None }
    }

    /// How long the brokers have to answer one call.
    pub fn time_limit(&self, now: Instant) -> Duration {
        self.retries.time_limit(now)
    }

    pub fn next(&mut self, state: State, event: Event, now: Instant) -> State {
        use {Event::*, State::*};
        match (state, event) {
            (Clearing, Done) => FinishingRelease,
            (FinishingRelease | Forgetting { .. }, Done) => Requesting,
            (Requesting, Issued(token)) => {
                self.rotate_at = token.rotate_in.map(|wait| now + wait);
                Verifying(token)
            }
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
            (Installing { then_fail, .. }, Done) => then_fail.map_or(Registering { is_confirmed: true }, Stopped),

            (CheckingSavedToken(error), SavedTokenWorks(token)) => {
                note(format_args!("{error}; using the token on disk, which Consul still accepts"));
                Reinstalling(token)
            }
            (Reinstalling(_), Done) => Registering { is_confirmed: false },
            (Registering { is_confirmed }, Done) => Ready { is_confirmed, rotate_at: self.rotate_at },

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
