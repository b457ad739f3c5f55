//! A fair rate limiter for calls to Consul.
//!
//! The crate governor hands out *permits* at the right rate, but lets its waiters race, and any number of them wait.
//! So two *queues* stand before it. Each keeps its order and has a bound, and they get permits alternately, so that
//! one *class* of work cannot starve the other.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::Mutex;

use crate::server::timing;

/// Each queue holds this many seconds of work, and what comes beyond it is refused at once.
const QUEUE_SECONDS: usize = 2;

/// A kind of call. Issuing and revoking share one limiter. Checks and logins have one each, in which a credential that
/// is `familiar`, as Consul accepted it recently, does not wait behind a flood of unknown ones.
#[derive(Debug, Clone, Copy)]
pub enum Class {
    Issue,
    Revoke,
    Check { familiar: bool },
    Login { familiar: bool },
}

impl Class {
    /// The values of the metrics' label `lane`.
    pub const LABELS: [&str; 4] = ["issue", "revoke", "check", "login"];

    pub fn label(self) -> &'static str {
        let [issue, revoke, check, login] = Self::LABELS;
        match self {
            Self::Issue => issue,
            Self::Revoke => revoke,
            Self::Check { .. } => check,
            Self::Login { .. } => login,
        }
    }

    fn queue(self) -> usize {
        match self {
            Self::Issue => 0,
            Self::Revoke => 1,
            Self::Check { familiar } | Self::Login { familiar } => familiar.into(),
        }
    }
}

pub struct Limiter {
    /// Permits a second, for all replicas together; 0 is no limit.
    rate: u32,
    share: ArcSwapOption<Share>,
    /// Held while waiting for one permit. tokio's mutex is first come, first served, and only the head of each queue
    /// waits for this one, so the queues alternate.
    next_permit: Mutex<()>,
    queues: [Queue; 2],
}

/// This replica's part of the rate.
struct Share {
    replicas: u32,
    per_second: usize,
    permits: DefaultDirectRateLimiter,
}

#[derive(Default)]
struct Queue {
    head: Mutex<()>,
    /// How many permits are being waited for.
    length: AtomicUsize,
}

/// Counts a waiter in its queue's length, until the wait ends in any way.
struct Waiting<'a> {
    queue: &'a Queue,
    permits: usize,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.queue.length.fetch_sub(self.permits, Ordering::Relaxed);
    }
}

impl Limiter {
    pub fn new(rate: u32) -> Self {
        let limiter =
            Self { rate, share: ArcSwapOption::empty(), next_permit: Mutex::new(()), queues: Default::default() };
        limiter.share_among(1);
        limiter
    }

    pub fn share_among(&self, replicas: u32) {
        if self.rate == 0 || self.share.load().as_ref().is_some_and(|share| share.replicas == replicas) {
            return;
        }
        let burst = NonZeroU32::new(self.rate / replicas.max(1)).unwrap_or(NonZeroU32::MIN);
        let share = Quota::with_period(Duration::from_secs(replicas.into()) / self.rate).map(|quota| {
            let permits = RateLimiter::direct(quota.allow_burst(burst));
            Arc::new(Share { replicas, per_second: burst.get() as usize, permits })
        });
        self.share.store(share);
    }

    /// This replica's share, or `None` if there is no limit.
    pub fn per_second(&self) -> Option<usize> {
        self.share.load().as_ref().map(|share| share.per_second)
    }

    pub fn has_waiting(&self, class: Class) -> bool {
        self.queues[class.queue()].length.load(Ordering::Relaxed) > 0
    }

    /// Takes the permits only if they are free now, and nobody is waiting.
    pub fn try_acquire(&self, permits: usize) -> bool {
        let Some(share) = self.share.load_full() else { return true };
        let Some(wanted) = u32::try_from(permits).ok().and_then(NonZeroU32::new) else { return permits == 0 };
        self.queues.iter().all(|queue| queue.length.load(Ordering::Relaxed) == 0)
            && matches!(share.permits.check_n(wanted), Ok(Ok(())))
    }

    /// Waits for the permits. False if the queue is full, or the wait too long.
    pub async fn acquire(&self, class: Class, permits: usize) -> bool {
        let Some(share) = self.share.load_full() else { return true };
        let queue = &self.queues[class.queue()];
        let ahead = queue.length.fetch_add(permits, Ordering::Relaxed);
        let _waiting = Waiting { queue, permits };
        if ahead > 0 && ahead + permits > share.per_second * QUEUE_SECONDS {
            return false;
        }
        let wait = async {
            let _head = queue.head.lock().await;
            for _ in 0..permits {
                let _next = self.next_permit.lock().await;
                if let Some(share) = self.share.load_full() {
                    share.permits.until_ready().await;
                }
            }
        };
        tokio::time::timeout(timing::LIMITER_WAIT, wait).await.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, stream::FuturesUnordered};

    use super::*;

    #[tokio::test]
    async fn a_full_queue_is_refused_at_once_and_leaves_room_in_the_other() {
        let limiter = Limiter::new(1);
        assert!(limiter.acquire(Class::Issue, 1).await);
        let mut waiting = [Box::pin(limiter.acquire(Class::Issue, 1)), Box::pin(limiter.acquire(Class::Issue, 1))];
        assert!(waiting.iter_mut().all(|acquire| acquire.now_or_never().is_none()));
        assert_eq!(limiter.acquire(Class::Issue, 1).now_or_never(), Some(false));
        assert_eq!(limiter.acquire(Class::Revoke, 1).now_or_never(), None);
        drop(waiting);
        assert_eq!(limiter.acquire(Class::Issue, 1).now_or_never(), None);
    }

    #[tokio::test]
    async fn each_queue_keeps_its_order_and_the_queues_alternate() {
        let limiter = Limiter::new(100);
        let closed = limiter.next_permit.lock().await;
        let classes = [Class::Issue, Class::Issue, Class::Issue, Class::Revoke, Class::Revoke];
        let mut waiting: FuturesUnordered<_> = classes
            .into_iter()
            .enumerate()
            .map(|(index, class)| limiter.acquire(class, 1).map(move |_| index))
            .collect();
        assert!(waiting.next().now_or_never().is_none());
        drop(closed);
        assert_eq!(waiting.collect::<Vec<_>>().await, [0, 3, 1, 4, 2]);
    }
}
