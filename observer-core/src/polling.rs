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

    /// Like [`Self::ask_again`], for an answer that is unlikely to change. The pauses grow faster.
    pub fn ask_again_rarely(&mut self, pauses: Pauses, now: Time) {
        self.due_at = Some(now + pauses.after_steady(now - self.began_at));
    }

    /// Brings the next question forward to `time`. It does nothing while one is in flight.
    pub fn hurry(&mut self, time: Time) {
        if !self.is_in_flight() {
            self.due_at = self.due_at.min(Some(time));
        }
    }

    /// There is a new reason to ask, so the pauses start again from the shortest.
    pub fn restart(&mut self, pauses: Pauses, now: Time) {
        self.began_at = now;
        self.hurry(now + pauses.shortest);
    }
}
