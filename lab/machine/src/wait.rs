//! Waiting for conditions and locks.

use std::env;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

/// Generous, because it only passes when a test fails and machines can be very busy.
/// `LAB_PATIENCE=SECONDS` overrides it.
pub fn patience() -> Duration {
    let seconds = env::var("LAB_PATIENCE").ok().and_then(|it| it.parse().ok());
    Duration::from_secs(seconds.unwrap_or(120))
}

/// Polls until `probe` gives a value. An error counts as "not yet" and is shown on timeout.
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_within(patience(), what, probe)
}

/// Like [`wait_for`], for a plain condition.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(holds()?.then_some(())))
}

pub fn wait_within<T>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let cause = match probe() {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => String::new(),
            Err(error) => format!(": {error:#}"),
        };
        if start.elapsed() > limit {
            return Err(anyhow!("waited {limit:?} in vain for {what}{cause}"));
        }
        // Quick at first, then slow enough to leave the CPU to what is awaited.
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

/// A failed test must not take the shared lab with it.
pub fn unpoisoned<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
