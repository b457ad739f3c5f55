//! Keeping a lease alive, and replacing a token that is lost. Only a broker's own word ever disturbs the child.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Failure,
    holder::{Answer, Holder, ended_at_once},
    note,
    retry::{self, Fault},
    state::Claim,
};
use crate::{
    client::{self, Client},
    model::{EndReason, Lease, Secret, TokenState},
};

/// What a renewal says of the token that we hold.
pub enum Standing {
    /// With the lease that the broker has on record.
    Good(Option<Lease>),
    /// It must be replaced, for this reason.
    Lost(String),
    Revoked,
}

pub async fn renew(client: &Client, claim: &Claim, round_limit: Duration) -> Result<Standing, client::Error> {
    let id = &claim.id;
    match client.with_lease_key(&claim.lease_key, None).within(round_limit).allocation_renew(id).await {
        Ok(allocation) => {
            let held = claim.token.as_ref().map(|token| token.accessor_id);
            let is_good = allocation.tokens.iter().all(|token| {
                token.state.known().is_none_or(|state| state == TokenState::Active) && token.accessor_id == held
            });
            Ok(if is_good {
                Standing::Good(allocation.lease)
            } else {
                Standing::Lost(format!("the token of {id} is missing from Consul"))
            })
        }
        Err(error) => match error.end_reason() {
            Some(EndReason::Revoked) => Ok(Standing::Revoked),
            Some(reason) => Ok(Standing::Lost(format!("the allocation {id} has ended ({reason})"))),
            None if error.is_unknown_allocation() => {
                Ok(Standing::Lost(format!("the broker does not know the allocation {id}")))
            }
            None => Err(error),
        },
    }
}

/// Renews for as long as it is polled. What the answers say is left to the next [`renew`].
pub async fn renew_blindly(client: &Client, claim: &Claim, lease: Option<Lease>) -> Infallible {
    let Some(lease) = lease else { return std::future::pending().await };
    loop {
        let interval = interval(lease);
        sleep(interval).await;
        let _ = renew(client, claim, interval).await;
    }
}

/// A quarter of the lease at most. The jitter only ever shortens it.
fn interval(lease: Lease) -> Duration {
    (lease.duration() / 4).min(Lease::MAX_RENEWAL_INTERVAL).mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// Renews and replaces, sending each new token to `tokens`, until the child must stop. It may be dropped at any point.
pub async fn keep(
    holder: &mut Holder<'_>,
    lease: Lease,
    is_confirmed: bool,
    tokens: watch::Sender<Option<Secret>>,
) -> Failure {
    let mut due = Instant::now();
    if is_confirmed {
        holder.release_leftovers().await;
        // Up to one interval has already passed in the preflight.
        due += interval(lease) / 2;
    }
    let (mut failures, mut shortest) = (0u32, lease);
    loop {
        sleep_until(due).await;
        let started = Instant::now();
        let verdict = pass(holder, lease, &mut shortest, &tokens).await;
        due = started + interval(shortest);
        match verdict {
            Ok(Verdict::Stop(failure)) => return failure,
            Ok(Verdict::Carry) if std::mem::take(&mut failures) > 0 => note("renewal works again"),
            Ok(Verdict::Carry) => {}
            Err(fault) => {
                failures = failures.saturating_add(1);
                // A long outage must not flood the journal.
                if failures.is_power_of_two() {
                    note(format_args!("renewal failed ({failures} in a row); the command keeps running: {fault}"));
                }
                due = due.min(Instant::now() + retry::wait(failures, fault.retry_after()));
            }
        }
    }
}

enum Verdict {
    Carry,
    Stop(Failure),
}

/// `shortest` sets the pace: our lease, or the one on record while that is shorter.
async fn pass(
    holder: &mut Holder<'_>,
    lease: Lease,
    shortest: &mut Lease,
    tokens: &watch::Sender<Option<Secret>>,
) -> Result<Verdict, Fault> {
    let round_limit = interval(*shortest);
    // There is none when the last pass saw it end, and did not get as far as a new token.
    if let Some(claim) = holder.instance.state().in_use().cloned() {
        match renew(&holder.client, &claim, round_limit).await? {
            Standing::Good(recorded) if recorded.is_some_and(|recorded| recorded.to_string() == lease.to_string()) => {
                *shortest = lease;
                // What cannot be delivered now stays on record, and is reported at exit.
                let _ = holder.instance.deliver_releases(&holder.client, round_limit).await;
                return Ok(Verdict::Carry);
            }
            // The token came from the disk, so our lease has yet to be asked for.
            Standing::Good(recorded) => {
                *shortest = recorded.filter(|old| old.duration() < lease.duration()).unwrap_or(lease)
            }
            Standing::Lost(why) => note(format_args!("{why}; asking for a new token")),
            Standing::Revoked => {
                holder.instance.forget(&claim.id).unwrap_or_else(note);
                return Ok(Verdict::Stop(Failure::revoked(&claim.id)));
            }
        }
    }
    replace(holder, round_limit, tokens).await
}

async fn replace(
    holder: &mut Holder<'_>,
    round_limit: Duration,
    tokens: &watch::Sender<Option<Secret>>,
) -> Result<Verdict, Fault> {
    let current = tokens.borrow().clone();
    let mut answer = holder.ask(round_limit).await;
    if matches!(answer, Ok(Answer::Ended(_, EndReason::Expired | EndReason::Released))) {
        answer = holder.ask(round_limit).await;
    }
    let issued = match answer {
        Ok(Answer::Issued(issued)) => issued,
        Ok(Answer::Ended(id, EndReason::Revoked)) => return Ok(Verdict::Stop(Failure::revoked(&id))),
        Ok(Answer::Ended(id, reason)) => return Err(ended_at_once(&id, reason)),
        // A broker whose database was restored may have lost the grant too, while the token works as before.
        Err(Fault::Final(refusal @ Failure::Refused(_))) if is_gone(holder, current.as_ref()).await => {
            return Ok(Verdict::Stop(refusal));
        }
        Err(fault) => return Err(fault),
    };
    holder.preflight(&issued).await?;
    holder.environment.install(Some(&issued.secret))?;
    if current.as_ref() != Some(&issued.secret) {
        note("the token has been replaced");
        tokens.send_replace(Some(issued.secret.clone()));
    }
    holder.adopt(&issued)?;
    Ok(Verdict::Carry)
}

async fn is_gone(holder: &Holder<'_>, token: Option<&Secret>) -> bool {
    let Some(token) = token else { return true };
    holder.agent.is_sure_it_is_gone(token).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_is_never_later_than_a_quarter_of_the_lease_or_five_minutes() {
        for (lease, longest) in [("8s", 2.0), ("20m", 300.0), ("30d", 300.0)] {
            let drawn: Vec<f64> = (0..100).map(|_| interval(lease.parse().unwrap()).as_secs_f64()).collect();
            assert!(drawn.iter().all(|seconds| (longest * 0.75..=longest).contains(seconds)));
            assert!(drawn.iter().any(|seconds| *seconds != drawn[0]), "no jitter");
        }
    }
}
