//! When to make the next trial of one kind.

use std::time::Duration;

use crate::{Effect, PodName, Time, Trial, step::Step, timers::Pauses};

pub struct Schedule {
    trial: Trial,
    pauses: Pauses,
    /// Since when all trials have ended alike. They become rarer while that lasts.
    steady_since: Time,
    last_result: Option<bool>,
    /// Of the last trial, or else of the schedule.
    began_at: Time,
    state: State,
}

enum State {
    Due(Time),
    /// It is due, and the node has no pod to try on.
    AwaitingPod,
    InFlight,
}

impl Schedule {
    pub fn new(trial: Trial, pauses: Pauses, now: Time) -> Self {
        Self {
            trial,
            pauses,
            steady_since: now,
            last_result: None,
            began_at: now,
            state: State::AwaitingPod,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        match self.state {
            State::Due(time) => Some(time),
            State::AwaitingPod | State::InFlight => None,
        }
    }

    pub fn hurry(&mut self) {
        if let State::Due(time) = &mut self.state {
            *time = self.began_at + self.pauses.shortest;
        }
    }

    pub fn is_due(&self, has_pod_news: bool, now: Time) -> bool {
        match self.state {
            State::Due(time) => time <= now,
            State::AwaitingPod => has_pod_news,
            State::InFlight => false,
        }
    }

    pub fn begin(&mut self, pod: Option<PodName>, step: &mut Step) {
        self.state = State::AwaitingPod;
        if let Some(pod) = pod {
            self.state = State::InFlight;
            self.began_at = step.now;
            step.effects.push(Effect::Try(self.trial, pod));
        }
    }

    /// Returns how long the trial took.
    pub fn finish(&mut self, result: Option<bool>, now: Time) -> Duration {
        if std::mem::replace(&mut self.last_result, result) != result {
            self.steady_since = now;
        }
        let steady_for = now - self.steady_since;
        let pause = match result {
            Some(true) => self.pauses.after_steady(steady_for),
            _ => self.pauses.after(steady_for),
        };
        self.state = State::Due(now + pause);
        now - self.began_at
    }
}
