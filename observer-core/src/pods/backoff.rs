//! How soon the next write may go.

use std::time::Duration;

use crate::Time;

/// Ample for a pod's start; a fight with another writer slows to one write a second.
const WRITES_PER_POD: (Duration, u32) = (Duration::from_secs(1), 8);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);

/// A token bucket, kept as the time at which it is full again.
#[derive(Default)]
pub struct Limit {
    full_at: Time,
    pub available_at: Time,
}

impl Limit {
    pub fn take(&mut self, per_token: Duration, burst: u32, now: Time) {
        self.full_at = self.full_at.max(now) + per_token;
        self.available_at = self.full_at - per_token * burst.saturating_sub(1);
    }
}

/// One pod's pace.
#[derive(Default)]
pub struct Backoff {
    limit: Limit,
    pub failures: u32,
    pub was_denied: bool,
    retry_at: Time,
    /// The last write may have been planned from an outdated version.
    awaits_newer_version: bool,
}

impl Backoff {
    pub fn count_write(&mut self, now: Time) {
        self.limit.take(WRITES_PER_POD.0, WRITES_PER_POD.1, now);
    }

    pub fn not_before(&self) -> Time {
        self.retry_at.max(self.limit.available_at)
    }

    pub fn fail(&mut self, was_denied: bool, now: Time) {
        (self.was_denied, self.awaits_newer_version) = (was_denied, !was_denied);
        self.retry_at = now + (FIRST_RETRY * (1 << self.failures.min(8))).min(SLOWEST_RETRY);
        self.failures = self.failures.saturating_add(1);
    }

    pub fn succeed(&mut self) {
        (self.failures, self.was_denied) = (0, false);
    }

    pub fn saw_newer_version(&mut self) {
        if std::mem::take(&mut self.awaits_newer_version) {
            self.retry_at = Time::LONG_AGO;
        }
    }
}
