//! When to make the next trial of one kind.

use std::time::Duration;

use crate::{Effect, PodName, Time, Trial, step::Step};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Schedule {
    trial: Trial,
    longest_pause: Duration,
    /// Trials become rarer while they all end alike, which they have since then.
    steady_since: Time,
    last_result: Option<bool>,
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
    pub fn new(trial: Trial, longest_pause: Duration, now: Time) -> Self {
        Self {
            trial,
            longest_pause,
            steady_since: now,
            last_result: None,
            began_at: Time::LONG_AGO,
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
            *time = self.began_at + SHORTEST_PAUSE;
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
        let pause = ((now - self.steady_since) / 4).clamp(SHORTEST_PAUSE, self.longest_pause);
        self.state = State::Due(now + pause);
        now - self.began_at
    }
}
