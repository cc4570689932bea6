//! The lab's clock.

use std::time::SystemTime;

use anyhow::{Context, Result};
use serde_json::Value;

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
