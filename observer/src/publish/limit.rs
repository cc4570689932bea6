use std::time::Duration;

use crate::model::Time;

/// A token bucket, kept as the time at which it is full again.
#[derive(Clone, Copy)]
pub struct Limit {
    per_token: Duration,
    burst: u32,
    full_at: Time,
}

impl Limit {
    pub fn new(per_token: Duration, burst: u32) -> Self {
        Self {
            per_token,
            burst,
            full_at: Time::LONG_AGO,
        }
    }

    pub fn available_at(&self) -> Time {
        self.full_at - self.per_token * self.burst.saturating_sub(1)
    }

    pub fn take(&mut self, now: Time) {
        self.full_at = self.full_at.max(now) + self.per_token;
    }
}
