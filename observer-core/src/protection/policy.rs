//! A validating admission policy that the daemon relies on. It is tested with a dry run of a write
//! that it must deny.

use std::sync::Arc;

use super::schedule::Schedule;
use crate::Time;

pub struct ValidatingPolicy {
    pub trials: Schedule,
    /// The result of the last conclusive trial.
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

    /// `promise` says what a passing trial would show, and `failure` is the message for a failed
    /// one.
    pub fn problem(&self, promise: &str, failure: &str) -> Option<Arc<str>> {
        match self.works {
            Some(true) => None,
            Some(false) => Some(failure.into()),
            None => Some(format!("waiting for a dry run to show that {promise}").into()),
        }
    }
}
