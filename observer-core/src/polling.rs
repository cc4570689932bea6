//! Ask, wait, and ask again: the one way in which the core repeats a question to an adapter.

use std::time::Duration;

use crate::{Time, timers::Pauses};

/// A question that is repeated until its answer is of use. At most one is in flight.
#[derive(Clone, Copy)]
pub struct Polling {
    began_at: Time,
    /// `None` while the question is in flight.
    due_at: Option<Time>,
}

impl Polling {
    /// The first question is due after `pause`.
    pub fn first_after(pause: Duration, now: Time) -> Self {
        Self {
            began_at: now,
            due_at: Some(now + pause),
        }
    }

    /// When to ask next. `None` while an answer is awaited.
    pub fn deadline(&self) -> Option<Time> {
        self.due_at
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.due_at.is_some_and(|due_at| due_at <= now)
    }

    pub fn is_in_flight(&self) -> bool {
        self.due_at.is_none()
    }

    pub fn mark_asked(&mut self) {
        self.due_at = None;
    }

    /// The answer was of no use. The longer the polling has gone on, the longer the pause.
    pub fn ask_again(&mut self, pauses: Pauses, now: Time) {
        self.due_at = Some(now + pauses.after(now - self.began_at));
    }
}
