//! Simulated time: what happens next, and how long things take.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Steps in the order of their times, and then in the order in which they were added.
pub struct Agenda<T> {
    steps: BTreeMap<(Duration, u64), T>,
    added: u64,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self {
            steps: BTreeMap::new(),
            added: 0,
        }
    }

    pub fn add(&mut self, at: Duration, step: T) {
        self.added += 1;
        self.steps.insert((at, self.added), step);
    }

    pub fn next_at(&self) -> Option<Duration> {
        self.steps.first_key_value().map(|(&(at, _), _)| at)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.steps.pop_first().map(|(_, step)| step)
    }
}

pub trait Dice {
    fn one_in(&mut self, count: u32) -> bool;
    fn between(&mut self, shortest: Duration, longest: Duration) -> Duration;
    /// Often zero, and otherwise as likely in one order of magnitude as in the next.
    fn up_to(&mut self, longest: Duration) -> Duration;
    fn pick<T: Copy>(&mut self, items: &[T]) -> T;
}

impl Dice for Rng {
    fn one_in(&mut self, count: u32) -> bool {
        self.u32(..count) == 0
    }

    fn between(&mut self, shortest: Duration, longest: Duration) -> Duration {
        Duration::from_micros(self.u64(shortest.as_micros() as u64..=longest.as_micros() as u64))
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        match self.u32(..6) {
            0 => Duration::ZERO,
            1 => self.between(Duration::ZERO, longest),
            _ => {
                let scale = longest / (1 << self.u32(..14));
                self.between(scale / 2, scale)
            }
        }
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.usize(..items.len())]
    }
}
