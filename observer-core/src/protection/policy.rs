//! A validating policy that the daemon relies on, and tries with a write that it must deny.

use std::sync::Arc;

use super::schedule::Schedule;
use crate::Time;

pub struct ValidatingPolicy {
    pub trials: Schedule,
    /// By the last trial that showed anything.
    works: Option<bool>,
}

impl ValidatingPolicy {
    pub fn new(trials: Schedule) -> Self {
        Self {
            trials,
            works: None,
        }
    }

    pub fn works(&self) -> bool {
        self.works == Some(true)
    }

    pub fn tried(&mut self, has_passed: Option<bool>, now: Time) {
        self.trials.finish(has_passed, now);
        self.works = has_passed.or(self.works);
    }

    /// `promise` is what a trial that passes shows.
    pub fn problem(&self, promise: &str, failure: &str) -> Option<Arc<str>> {
        match self.works {
            Some(true) => None,
            Some(false) => Some(failure.into()),
            None => Some(format!("waiting for a dry run to show that {promise}").into()),
        }
    }
}
