//! How long to wait before trying again.

use std::time::Duration;

/// The wait after `failures` failures in a row: from `first`, doubling up to `cap`, drawn from the upper half of that
/// so that a fleet does not retry in step.
pub fn backoff(failures: u32, first: Duration, cap: Duration) -> Duration {
    let ceiling = first.saturating_mul(2u32.saturating_pow(failures)).min(cap);
    ceiling.mul_f64(0.5 + fastrand::f64() / 2.0).max(first.min(cap))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FIRST: Duration = Duration::from_secs(1);
    const CAP: Duration = Duration::from_secs(300);

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn stays_in_bounds_at_any_attempt(failures in prop_oneof![0..70u32, any::<u32>(), Just(u32::MAX)]) {
            let wait = backoff(failures, FIRST, CAP);
            prop_assert!((FIRST..=CAP).contains(&wait));
            prop_assert!(failures < 9 || wait >= CAP / 2);
            prop_assert!(failures > 1 || wait <= 2 * FIRST);
        }
    }
}
