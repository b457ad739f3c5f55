use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);

/// Waits until the condition holds: `eventually("the token is gone", async || ...).await`.
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    eventually_within(Duration::from_secs(45), what, condition).await;
}

pub async fn eventually_within(limit: Duration, what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !condition().await {
        assert!(Instant::now() < deadline, "not within {limit:?}: {what}");
        tokio::time::sleep(POLL).await;
    }
}

/// Checks again and again, for this long, that the condition still holds.
pub async fn throughout(length: Duration, what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < length {
        tokio::time::sleep(POLL).await;
        assert!(condition().await, "no longer true after {:?}: {what}", start.elapsed());
    }
}
