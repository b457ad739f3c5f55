//! Rate limits toward Consul. governor counts; the queues in front of it make the wait fair and bounded.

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

/// Each line holds this much work, and what comes beyond it is refused at once.
const LINE_SECONDS: usize = 2;
const MAX_WAIT: Duration = Duration::from_secs(8);

/// A kind of work. Two lanes share each gate and take turns at it, so that neither can starve the other.
#[derive(Debug, Clone, Copy)]
pub enum Lane {
    Issue,
    Revoke,
    /// `familiar`: the credential was good recently, so a flood of unknown ones must not shut it out.
    Check {
        familiar: bool,
    },
    Login {
        familiar: bool,
    },
}

impl Lane {
    pub fn label(self) -> &'static str {
        match self {
            Self::Issue => "issue",
            Self::Revoke => "revoke",
            Self::Check { .. } => "check",
            Self::Login { .. } => "login",
        }
    }

    fn line(self) -> usize {
        match self {
            Self::Issue => 0,
            Self::Revoke => 1,
            Self::Check { familiar } | Self::Login { familiar } => familiar.into(),
        }
    }
}

pub struct Gate {
    /// For all replicas together; 0 is no limit.
    rate: u32,
    share: ArcSwapOption<Share>,
    /// tokio's mutex is first come, first served. Only the head of each line waits for this one, so the lines alternate.
    turn: Mutex<()>,
    lines: [Line; 2],
}

struct Share {
    replicas: u32,
    per_second: usize,
    limiter: DefaultDirectRateLimiter,
}

#[derive(Default)]
struct Line {
    head: Mutex<()>,
    waiting: AtomicUsize,
}

/// A place in a line, given up however the wait ends.
struct Place<'a>(&'a Line, usize);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Gate {
    pub fn new(rate: u32) -> Self {
        let gate = Self { rate, share: ArcSwapOption::empty(), turn: Mutex::new(()), lines: Default::default() };
        gate.share_among(1);
        gate
    }

    pub fn share_among(&self, replicas: u32) {
        if self.rate == 0 || self.share.load().as_ref().is_some_and(|share| share.replicas == replicas) {
            return;
        }
        let burst = NonZeroU32::new(self.rate / replicas.max(1)).unwrap_or(NonZeroU32::MIN);
        let share = Quota::with_period(Duration::from_secs(replicas.into()) / self.rate).map(|quota| {
            Arc::new(Share {
                replicas,
                per_second: burst.get() as usize,
                limiter: RateLimiter::direct(quota.allow_burst(burst)),
            })
        });
        self.share.store(share);
    }

    /// This replica's share, or `None` if there is no limit.
    pub fn per_second(&self) -> Option<usize> {
        self.share.load().as_ref().map(|share| share.per_second)
    }

    /// Takes `calls` turns only if they are free now, and nobody is waiting.
    pub fn pass_at_once(&self, calls: usize) -> bool {
        let Some(share) = self.share.load_full() else { return true };
        let Some(calls) = u32::try_from(calls).ok().and_then(NonZeroU32::new) else { return calls == 0 };
        self.lines.iter().all(|line| line.waiting.load(Ordering::Relaxed) == 0)
            && matches!(share.limiter.check_n(calls), Ok(Ok(())))
    }

    /// Waits for `calls` turns. False if the line is full, or the wait too long.
    pub async fn pass(&self, lane: Lane, calls: usize) -> bool {
        let Some(share) = self.share.load_full() else { return true };
        let line = &self.lines[lane.line()];
        let ahead = line.waiting.fetch_add(calls, Ordering::Relaxed);
        let _place = Place(line, calls);
        if ahead > 0 && ahead + calls > share.per_second * LINE_SECONDS {
            return false;
        }
        let wait = async {
            let _head = line.head.lock().await;
            for _ in 0..calls {
                let _turn = self.turn.lock().await;
                if let Some(share) = self.share.load_full() {
                    share.limiter.until_ready().await;
                }
            }
        };
        tokio::time::timeout(MAX_WAIT, wait).await.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, stream::FuturesUnordered};

    use super::*;

    #[tokio::test]
    async fn a_full_line_is_refused_at_once_and_leaves_room_in_the_other() {
        let gate = Gate::new(1);
        assert!(gate.pass(Lane::Issue, 1).await);
        let mut waiting = [Box::pin(gate.pass(Lane::Issue, 1)), Box::pin(gate.pass(Lane::Issue, 1))];
        assert!(waiting.iter_mut().all(|pass| pass.now_or_never().is_none()));
        assert_eq!(gate.pass(Lane::Issue, 1).now_or_never(), Some(false));
        assert_eq!(gate.pass(Lane::Revoke, 1).now_or_never(), None);
        drop(waiting);
        assert_eq!(gate.pass(Lane::Issue, 1).now_or_never(), None);
    }

    #[tokio::test]
    async fn each_line_keeps_its_order_and_the_lines_take_turns() {
        let gate = Gate::new(100);
        let closed = gate.turn.lock().await;
        let lanes = [Lane::Issue, Lane::Issue, Lane::Issue, Lane::Revoke, Lane::Revoke];
        let mut passes: FuturesUnordered<_> =
            lanes.into_iter().enumerate().map(|(index, lane)| gate.pass(lane, 1).map(move |_| index)).collect();
        assert!(passes.next().now_or_never().is_none());
        drop(closed);
        assert_eq!(passes.collect::<Vec<_>>().await, [0, 3, 1, 4, 2]);
    }
}
