//! What trials and erasures show of the keep rule, and whether claims must be withdrawn.
//!
//! Kubelet writes statuses one at a time. A webhook that hangs costs it a second for each pod with
//! an open claim, and every other pod of the node waits behind those.

use std::time::Duration;

use crate::{Protection, Time};

/// Just below the webhook's timeout. A rule that is absent fails a trial much sooner.
const SLOW: Duration = Duration::from_millis(900);
/// A slow trial and a second sign of trouble within this time mean that the webhook hangs.
const SAME_TROUBLE: Duration = Duration::from_secs(15);
/// How long claims stay withdrawn at least. It doubles while the trouble keeps coming back.
const WITHDRAWALS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(300));
/// How long an erasure outweighs trials that pass, and a withdrawal counts towards the next.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Keeping {
    /// `None` if the last trial showed nothing.
    answers: Option<bool>,
    last_erasure: Option<Time>,
    /// An erasure that no failed trial has explained.
    unexplained_erasure: Option<Time>,
    last_slow_trial: Option<Time>,
    withdrawal: Option<Withdrawal>,
}

/// The latest one.
struct Withdrawal {
    began_at: Time,
    least: Duration,
    ended_at: Option<Time>,
}

impl Keeping {
    pub fn is_withdrawn(&self) -> bool {
        (self.withdrawal.as_ref()).is_some_and(|it| it.ended_at.is_none())
    }

    /// One more sign would have the claims withdrawn.
    pub fn is_in_doubt(&self, now: Time) -> bool {
        !self.is_withdrawn() && is_within(self.last_slow_trial, SAME_TROUBLE, now)
    }

    pub fn protection(&self, now: Time) -> Protection {
        match self.answers {
            _ if self.is_withdrawn() => Protection::Withdrawn,
            None => Protection::Untried,
            Some(false) => Protection::NoRule,
            _ if is_within(self.unexplained_erasure, MEMORY, now) => Protection::Ineffective,
            _ => Protection::Prevented,
        }
    }

    pub fn erased(&mut self, now: Time) {
        if self.is_withdrawn() {
            return;
        }
        self.last_erasure = Some(now);
        if self.answers == Some(true) {
            self.unexplained_erasure = Some(now);
        }
        if self.is_in_doubt(now) {
            self.withdraw(now);
        }
    }

    pub fn tried(&mut self, has_passed: Option<bool>, took: Duration, now: Time) {
        self.answers = has_passed;
        let Some(has_passed) = has_passed else { return };
        if !has_passed {
            self.unexplained_erasure = None;
        }
        if has_passed || took < SLOW {
            return self.end_withdrawal(now);
        }
        let has_erased = !self.is_withdrawn() && is_within(self.last_erasure, SAME_TROUBLE, now);
        if has_erased || self.is_in_doubt(now) {
            self.withdraw(now);
        }
        self.last_slow_trial = Some(now);
    }

    fn withdraw(&mut self, now: Time) {
        let recent = (self.withdrawal.as_ref()).filter(|it| is_within(it.ended_at, MEMORY, now));
        self.withdrawal = Some(Withdrawal {
            began_at: now,
            least: recent.map_or(WITHDRAWALS.0, |it| (it.least * 2).min(WITHDRAWALS.1)),
            ended_at: None,
        });
    }

    fn end_withdrawal(&mut self, now: Time) {
        if let Some(withdrawal) = &mut self.withdrawal
            && withdrawal.ended_at.is_none()
            && withdrawal.began_at + withdrawal.least <= now
        {
            withdrawal.ended_at = Some(now);
            self.last_slow_trial = None;
            self.unexplained_erasure = None;
        }
    }
}

fn is_within(time: Option<Time>, span: Duration, now: Time) -> bool {
    time.is_some_and(|time| now < time + span)
}
