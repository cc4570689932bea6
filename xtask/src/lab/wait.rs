//! Waiting for conditions, and the lab's clock.

use std::env;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

/// Generous, because it only passes when a test fails and machines can be very busy.
/// `LAB_PATIENCE=SECONDS` overrides it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives a value. An error counts as "not yet" and is shown on timeout.
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let seconds = env::var("LAB_PATIENCE")
        .ok()
        .and_then(|text| text.parse().ok());
    wait_within(seconds.map_or(PATIENCE, Duration::from_secs), what, probe)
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

/// Milliseconds from `from` to `to`, negative if `to` came first.
///
/// Every time in the lab is a `SystemTime`: that is the clock that a busybox pod can read finely.
/// A guest has a clock of its own.
pub fn millis(from: SystemTime, to: SystemTime) -> f64 {
    match to.duration_since(from) {
        Ok(later) => later.as_secs_f64() * 1e3,
        Err(earlier) => earlier.duration().as_secs_f64() * -1e3,
    }
}

/// A timestamp in the daemon's JSON.
pub fn parse_time(time: &Value) -> Result<SystemTime> {
    let text = time.as_str().context("a timestamp is missing")?;
    Ok(text.parse::<jiff::Timestamp>()?.into())
}
