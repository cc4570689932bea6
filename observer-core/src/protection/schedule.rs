//! When to make the next trial of one kind.

use std::time::Duration;

use crate::{Effect, PodName, Time, Trial, polling::Polling, step::Step, timers::Pauses};

/// Trials become rarer for as long as they all have the same result.
pub struct Schedule {
    trial: Trial,
    pauses: Pauses,
    polling: Polling,
    /// A trial is due, but the node has no pod to make it on.
    awaits_pod: bool,
    last_result: Option<bool>,
    /// When the last trial began. Before the first trial, when the daemon started.
    asked_at: Time,
}

impl Schedule {
    pub fn new(trial: Trial, pauses: Pauses, now: Time) -> Self {
        Self {
            trial,
            pauses,
            polling: Polling::first_after(Duration::ZERO, now),
            awaits_pod: true,
            last_result: None,
            asked_at: now,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.polling.deadline().filter(|_| !self.awaits_pod)
    }

    pub fn is_due(&self, now: Time) -> bool {
        !self.awaits_pod && self.polling.is_due(now)
    }

    pub fn awaits_pod(&self) -> bool {
        self.awaits_pod
    }

    pub fn hurry(&mut self) {
        self.polling.hurry(self.asked_at + self.pauses.shortest);
    }

    pub fn wait_for_pod(&mut self) {
        self.awaits_pod = true;
    }

    pub fn begin(&mut self, pod: PodName, step: &mut Step) {
        self.awaits_pod = false;
        self.asked_at = step.now;
        self.polling.mark_asked();
        step.effects.push(Effect::Try(self.trial, pod));
    }

    pub fn time_since_asking(&self, now: Time) -> Duration {
        now - self.asked_at
    }

    pub fn finish(&mut self, result: Option<bool>, now: Time) {
        self.awaits_pod = false;
        if result != self.last_result {
            self.last_result = result;
            self.polling.restart(self.pauses, now);
        }
        match result {
            Some(true) => self.polling.ask_again_rarely(self.pauses, now),
            _ => self.polling.ask_again(self.pauses, now),
        }
    }
}
