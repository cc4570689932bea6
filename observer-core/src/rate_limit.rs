use std::time::Duration;

use crate::Time;

/// A token bucket. It stores the time at which it will be full again, instead of a count.
pub struct RateLimit {
    per_token: Duration,
    burst: u32,
    full_at: Option<Time>,
}

impl RateLimit {
    pub fn new(per_token: Duration, burst: u32) -> Self {
        Self {
            per_token,
            burst,
            full_at: None,
        }
    }

    /// The time from which a token is available. `None` if none was ever taken.
    pub fn available_at(&self) -> Option<Time> {
        Some(self.full_at? - self.per_token * self.burst.saturating_sub(1))
    }

    pub fn take(&mut self, now: Time) {
        let empty_from = self.full_at.map_or(now, |full_at| full_at.max(now));
        self.full_at = Some(empty_from + self.per_token);
    }
}
