//! The transitions, followed through given events in simulated time.

use std::time::Duration;

use anyhow::anyhow;
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    answers::{Ended, NewToken, Renewal},
    transitions::{Event, Event::*, Running, Starting, State},
};
use crate::{
    model::Secret,
    node::{
        failure::Failure,
        files::{Fingerprint, Record},
        retry::AttemptError,
    },
};

const TIMEOUT: Duration = Duration::from_secs(60);

fn issued() -> Event {
    let secret = Secret::new("s");
    Issued(Box::new(NewToken { record: Record::example(), fingerprint: Fingerprint::of(Uuid::nil(), &secret), secret }))
}

fn ending(reason: &str) -> Ended {
    Ended { id: Record::example().id, reason: serde_json::from_value(reason.into()).unwrap() }
}

fn ended(reason: &str, was_new: bool) -> Event {
    Event::Ended { ended: ending(reason), was_new }
}

fn outage() -> Event {
    Failed(AttemptError::transient(anyhow!("down")))
}

fn refusal() -> Event {
    Failed(Failure::Refused(anyhow!("no")).into())
}

fn valid(lease: &str) -> Event {
    Renewed(Renewal::Valid(lease.parse().ok()))
}

fn lost() -> Event {
    Renewed(Renewal::Lost("lost".into()))
}

/// The name of the state after each event, and of the failure in the last.
fn path(mut state: State, events: Vec<Event>, mut next: impl FnMut(State, Event) -> State) -> String {
    let name = |debug: String| debug.split(|c: char| !c.is_alphabetic()).next().unwrap().to_owned();
    let mut names = Vec::new();
    for event in events {
        state = next(state, event);
        assert!(!format!("{state:?}").contains("a bug"), "{state:?}");
        names.push(name(format!("{state:?}")));
        if let State::Stopped(failure) = &state {
            names.push(name(format!("{failure:?}")));
        }
    }
    names.join(" ")
}

/// From `Requesting`, this long after the start began.
fn start_after(elapsed: Duration, events: Vec<Event>) -> String {
    let began = Instant::now();
    let mut starting = Starting::new(TIMEOUT, began);
    let requesting = starting.next(Starting::FIRST, Done, began);
    path(requesting, events, |state, event| starting.next(state, event, began + elapsed))
}

fn start(events: Vec<Event>) -> String {
    start_after(Duration::ZERO, events)
}

/// From `Renewing`.
fn cycle(events: Vec<Event>) -> String {
    let now = Instant::now();
    let mut running = Running::new("8s".parse().unwrap(), now);
    path(State::Renewing, events, |state, event| running.next(state, event, now))
}

#[test]
fn a_start_installs_only_a_token_that_the_agent_has_not_refused() {
    assert_eq!(start(vec![issued(), Done, Done]), "Verifying Installing Ready");
    assert_eq!(start(vec![issued(), refusal()]), "Verifying Stopped Refused");
    let silence = Failed(Failure::TryLater(anyhow!("no agent")).into());
    assert_eq!(start(vec![issued(), silence, Done]), "Verifying Installing Stopped TryLater");
}

#[test]
fn a_start_falls_back_on_the_saved_token_in_an_outage_and_never_after_a_refusal() {
    let works = SavedTokenWorks { id: Record::example().id, secret: Secret::new("s") };
    assert_eq!(start(vec![outage(), works, Done]), "CheckingSavedToken Reinstalling Ready");
    assert_eq!(start(vec![outage(), Done, Done]), "CheckingSavedToken BackingOff FinishingRelease");
    assert_eq!(start_after(TIMEOUT, vec![outage(), Done, Done]), "CheckingSavedToken BackingOff Stopped TryLater");
    assert_eq!(start(vec![refusal()]), "Stopped Refused");
    let rejected = || Failed(AttemptError::JwtRejected(anyhow!("expired")));
    assert_eq!(start(vec![rejected(), Done]), "BackingOff FinishingRelease");
    assert_eq!(start_after(TIMEOUT, vec![rejected(), Done]), "BackingOff Stopped Refused");
}

#[test]
fn a_start_begins_anew_after_an_earlier_ending_but_not_after_its_own() {
    for reason in ["released", "expired", "revoked", "novel"] {
        assert_eq!(start(vec![ended(reason, false), Done]), "Forgetting Requesting");
    }
    assert_eq!(start(vec![ended("revoked", true)]), "Stopped Revoked");
    assert_eq!(start(vec![ended("novel", true)]), "Stopped Refused");
    assert_eq!(start(vec![ended("expired", true), Done]), "CheckingSavedToken BackingOff");
}

#[test]
fn a_lost_token_is_replaced_without_a_loop() {
    assert_eq!(cycle(vec![valid("8s"), Done, Done]), "ReleasingOld Holding Renewing");
    assert_eq!(
        cycle(vec![lost(), ended("expired", false), Done, issued(), Done, Done]),
        "Requesting Forgetting Requesting Verifying Installing Holding"
    );
    assert_eq!(cycle(vec![NothingToRenew, ended("released", true)]), "Requesting Holding");
}

#[test]
fn the_command_is_stopped_only_by_a_revocation_or_a_dead_token_that_cannot_be_replaced() {
    assert_eq!(cycle(vec![Renewed(Renewal::Revoked(Record::example().id))]), "Stopped Revoked");
    assert_eq!(cycle(vec![lost(), ended("revoked", false)]), "Requesting Stopped Revoked");
    for obstacle in [refusal as fn() -> Event, || ended("novel", false), || ended("novel", true)] {
        assert_eq!(cycle(vec![lost(), obstacle(), Done]), "Requesting CheckingTokenInUse Holding");
        assert_eq!(cycle(vec![lost(), obstacle(), TokenGone]), "Requesting CheckingTokenInUse Stopped Refused");
    }
    let novel = Renewed(Renewal::EndedForUnknownReason(ending("novel")));
    assert_eq!(cycle(vec![novel, Done]), "CheckingTokenInUse Holding");
    assert_eq!(cycle(vec![outage(), Done, refusal()]), "Holding Renewing Holding");
    assert_eq!(cycle(vec![lost(), issued(), refusal()]), "Requesting Verifying Holding");
}

#[test]
fn renewals_keep_up_with_a_shorter_lease_on_record_however_long_an_outage_lasts() {
    let mut now = Instant::now();
    let mut running = Running::new("24h".parse().unwrap(), now);
    let mut state = running.next(State::Renewing, valid("8s"), now);
    assert!(matches!(state, State::Requesting));
    for _ in 0..30 {
        let State::Holding { until } = running.next(state, outage(), now) else { panic!("not holding") };
        assert!(until <= now + Duration::from_secs(2));
        now = until;
        state = running.next(State::Holding { until }, Done, now);
    }
    state = running.next(state, valid("24h"), now);
    assert!(matches!(running.next(state, Done, now), State::Holding { until } if until > now + TIMEOUT));
}
