//! When to ask again, and when to give up.

use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Failure, note};
use crate::{
    client,
    model::{Span, backoff},
    wire::code,
};

/// The first round is short, so that a start does not wait long for brokers that hang.
const FIRST_ROUND: Duration = Duration::from_secs(5);
/// However little of `--timeout` is left, a round that starts gets a fair chance.
const SHORTEST_ROUND: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(180);

/// How one try failed.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{cause:#}")]
    Passing { cause: anyhow::Error, retry_after: Option<Duration> },
    /// A refusal that a fresh JWT in the file would cure.
    #[error("{0:#}")]
    JwtRejected(anyhow::Error),
    #[error(transparent)]
    Final(#[from] Failure),
}

impl Fault {
    pub fn passing(cause: anyhow::Error) -> Self {
        Self::Passing { cause, retry_after: None }
    }

    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Passing { retry_after: Some(wait), .. } => *wait,
            _ => Duration::ZERO,
        }
    }
}

impl From<client::Error> for Fault {
    fn from(error: client::Error) -> Self {
        if error.is_passing() {
            Self::Passing { retry_after: error.retry_after(), cause: error.into() }
        } else if error.has_code(code::ACL_DISABLED) {
            Failure::AclDisabled.into()
        } else {
            Failure::Refused(error.into()).into()
        }
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Failure::Local(error).into()
    }
}

/// The wait after `failures` in a row, counted from 1. A fleet that was told the same `Retry-After` spreads out after it.
pub fn wait(failures: u32, retry_after: Duration) -> Duration {
    let own = match failures {
        0 | 1 => Duration::ZERO,
        2 => Duration::from_millis(100),
        _ => backoff(failures - 2, Duration::from_millis(250), LONGEST_WAIT),
    };
    own.max(retry_after.mul_f64(1.0 + fastrand::f64() / 4.0).min(retry_after.max(LONGEST_WAIT)))
}

pub struct Retries {
    timeout: Duration,
    deadline: Instant,
    failures: u32,
}

impl Retries {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, deadline: Instant::now() + timeout, failures: 0 }
    }

    pub fn round_limit(&self) -> Duration {
        let left = self.left().max(SHORTEST_ROUND);
        if self.failures == 0 { left.min(FIRST_ROUND) } else { left }
    }

    /// Returns when it is time for the next try, or with the reason why there is none.
    pub async fn wait_after(&mut self, fault: Fault) -> Result<(), Failure> {
        let (left, retry_after) = (self.left(), fault.retry_after());
        let gave_up = |cause: anyhow::Error| anyhow!("gave up after {}: {cause:#}", Span(self.timeout));
        let failure = match fault {
            Fault::Final(failure) => return Err(failure),
            _ if retry_after < left => {
                self.failures = self.failures.saturating_add(1);
                let wait = wait(self.failures, retry_after).min(left);
                note(format_args!("{fault}; trying again in {}", Span(wait)));
                sleep(wait).await;
                return Ok(());
            }
            Fault::Passing { cause, .. } => Failure::TryLater(gave_up(cause)),
            Fault::JwtRejected(cause) => Failure::Refused(gave_up(cause)),
        };
        // Exiting early would have a supervisor ask again sooner than the broker said.
        sleep_until(self.deadline).await;
        Err(failure)
    }

    fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_first_retries_are_quick_and_the_late_ones_slow() {
        assert_eq!([1, 2].map(|failures| wait(failures, Duration::ZERO).as_millis()), [0, 100]);
        assert!(wait(20, Duration::ZERO) >= LONGEST_WAIT / 2);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_wait_honours_retry_after_and_is_bounded(failures in prop_oneof![1..30u32, any::<u32>()], seconds in 0..400u64) {
            let retry_after = Duration::from_secs(seconds);
            prop_assert!((retry_after..=retry_after.max(LONGEST_WAIT)).contains(&wait(failures, retry_after)));
        }
    }
}
