//! When an allocation is due for *rotation*: for its holder to get a new allocation, and release this one.
//!
//! The server only says when. It never ends an allocation for being overdue. One is due at the earlier of two times:
//!
//! - With `max_token_age`, at between 70% and 90% of that age. If that time had already passed when the setting took
//!   effect, it is due within the next fifth of that age, so that turning the setting on does not restart a whole fleet.
//! - At the time that someone has asked for, through `POST /v1/rotations`.
//!
//! An allocation's place in each range comes from its ID. So every replica gives the same answer, with nothing stored.

use std::time::Duration;

use time::OffsetDateTime;

use crate::{
    model::{Allocation, AllocationId, AllocationState, Digest},
    server::store::{OverdueByAge, RotationSummary},
};

/// As shares of `max_token_age`: the earliest age at which a rotation is due, and the range that they are spread over.
const EARLIEST: f64 = 0.7;
const SPREAD: f64 = 0.2;

#[derive(Debug, Clone, Copy)]
pub struct AgeLimit {
    pub age: Duration,
    /// When the setting took effect.
    pub since: OffsetDateTime,
}

#[derive(Debug, Clone, Copy)]
pub struct RotationSchedule(pub Option<AgeLimit>);

impl RotationSchedule {
    pub fn due_at(&self, allocation: &Allocation) -> Option<OffsetDateTime> {
        let by_age = self.0.map(|limit| limit.due_at(&allocation.id, allocation.created_at));
        by_age
            .into_iter()
            .chain(allocation.rotation_requested_for)
            .min()
            .filter(|_| allocation.state != AllocationState::Ended)
    }

    /// For counting. An allocation is counted as overdue by its age once its whole range has passed.
    pub(super) fn overdue_by_age(&self) -> Option<OverdueByAge> {
        self.0.map(|AgeLimit { age, since }| OverdueByAge {
            age: age.mul_f64(EARLIEST + SPREAD),
            not_before: since + age.mul_f64(SPREAD),
        })
    }

    /// How long the most overdue allocation has been so, or zero.
    pub(super) fn longest_overdue(&self, summary: &RotationSummary, now: OffsetDateTime) -> Duration {
        let oldest = self.overdue_by_age().zip(summary.oldest_created_at);
        let by_age = oldest.map(|(overdue, created_at)| (created_at + overdue.age).max(overdue.not_before));
        let earliest = by_age.into_iter().chain(summary.earliest_request).min();
        earliest.and_then(|due| (now - due).try_into().ok()).unwrap_or_default()
    }
}

impl AgeLimit {
    fn due_at(&self, id: &AllocationId, created_at: OffsetDateTime) -> OffsetDateTime {
        let offset = offset_within(self.age.mul_f64(SPREAD), id);
        let due = created_at + self.age.mul_f64(EARLIEST) + offset;
        if due < self.since { self.since + offset } else { due }
    }
}

/// An allocation's own place in a range of time. Many allocations spread evenly over it.
pub fn offset_within(range: Duration, id: &AllocationId) -> Duration {
    let [a, b, c, d, ..] = Digest::of([id.as_str()]).0;
    let offset = range.mul_f64(f64::from(u32::from_be_bytes([a, b, c, d])) / f64::from(u32::MAX));
    // The API shows no finer times.
    Duration::from_millis(offset.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SINCE: OffsetDateTime = time::macros::datetime!(2026-03-01 0:00 UTC);
    const LIMIT: AgeLimit = AgeLimit { age: Duration::from_secs(100 * 3600), since: SINCE };

    /// How many of 2,000 allocations that were made at `created_at` are due in each hour after `SINCE`.
    fn due_by_hour(created_at: OffsetDateTime) -> std::collections::BTreeMap<i64, usize> {
        let mut counts = std::collections::BTreeMap::new();
        for number in 0..2000 {
            let due = LIMIT.due_at(&AllocationId::known(format!("web.{number}")), created_at);
            *counts.entry((due - SINCE).whole_hours()).or_default() += 1;
        }
        counts
    }

    #[test]
    fn new_allocations_are_spread_evenly_from_70_to_90_percent_and_old_ones_over_the_next_fifth() {
        for (created_at, hours) in [(SINCE, 70..90), (SINCE - 5 * LIMIT.age, 0..20)] {
            let counts = due_by_hour(created_at);
            assert!(counts.keys().copied().eq(hours), "{counts:?}");
            assert!(counts.values().all(|count| (65..135).contains(count)), "{counts:?}");
        }
    }

    #[test]
    fn nothing_is_due_before_the_setting_took_effect_or_counted_before_it_is_due() {
        let schedule = RotationSchedule(Some(LIMIT));
        for hours_before in [0, 60, 75, 85, 95, 500] {
            let created_at = SINCE - Duration::from_secs(hours_before * 3600);
            let counts = due_by_hour(created_at);
            let (first, last) = (*counts.keys().next().unwrap(), *counts.keys().last().unwrap());
            let summary = RotationSummary { oldest_created_at: Some(created_at), earliest_request: None, overdue: 0 };
            let overdue_at = |hour| schedule.longest_overdue(&summary, SINCE + time::Duration::hours(hour));
            assert!(first >= 0 && overdue_at(last).is_zero() && !overdue_at(91).is_zero(), "{hours_before}");
        }
    }
}
