//! How soon a pod's failed write may be tried again.

use crate::{Time, timers};

#[derive(Default)]
pub struct Backoff {
    /// Consecutive failures.
    failures: u32,
    was_denied: bool,
    retry_at: Option<Time>,
    /// The last write may have been planned from an outdated version of the pod, so a newer version
    /// ends the pause.
    awaits_newer_version: bool,
}

impl Backoff {
    pub fn retry_at(&self) -> Option<Time> {
        self.retry_at
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn was_denied(&self) -> bool {
        self.was_denied
    }

    pub fn fail(&mut self, now: Time) {
        self.put_off(now + timers::RETRY_WRITE.doubled(self.failures));
        (self.was_denied, self.awaits_newer_version) = (false, true);
    }

    pub fn deny(&mut self, now: Time) {
        self.put_off(now + timers::RETRY_WRITE.doubled(self.failures));
        self.was_denied = true;
    }

    pub fn put_off(&mut self, until: Time) {
        self.awaits_newer_version = false;
        self.retry_at = Some(until);
        self.failures = self.failures.saturating_add(1);
    }

    pub fn succeed(&mut self) {
        self.failures = 0;
        self.was_denied = false;
    }

    pub fn saw_newer_version(&mut self) {
        if std::mem::take(&mut self.awaits_newer_version) {
            self.retry_at = None;
        }
    }
}
