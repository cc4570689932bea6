//! Judges from trials and erasures whether the keep rule works, and whether claims must be
//! withdrawn.
//!
//! Kubelet writes statuses one at a time. A webhook that hangs costs it a second for each pod with
//! an active claim, and every other pod of the node waits behind those.

use std::time::Duration;

use crate::{
    Protection, Time,
    timers::{SAME_TROUBLE, SLOW_TRIAL, TROUBLE_REMEMBERED, WITHDRAWAL},
};

#[derive(Default)]
pub struct KeepRule {
    /// `None` if the last trial was inconclusive.
    rule_answers: Option<bool>,
    last_erasure: Option<Time>,
    /// An erasure that no failed trial has explained.
    unexplained_erasure: Option<Time>,
    last_slow_trial: Option<Time>,
    withdrawal: Option<Withdrawal>,
}

/// The latest period in which claims were withdrawn.
struct Withdrawal {
    began_at: Time,
    /// How many withdrawals came in close succession before this one.
    repeats: u32,
    ended_at: Option<Time>,
}

impl KeepRule {
    pub fn is_withdrawn(&self) -> bool {
        (self.withdrawal.as_ref()).is_some_and(|it| it.ended_at.is_none())
    }

    /// Whether one more slow trial or erasure would cause the claims to be withdrawn.
    pub fn suspects_hang(&self, now: Time) -> bool {
        !self.is_withdrawn() && is_within(self.last_slow_trial, SAME_TROUBLE, now)
    }

    pub fn protection(&self, now: Time) -> Protection {
        match self.rule_answers {
            _ if self.is_withdrawn() => Protection::Withdrawn,
            None => Protection::Untried,
            Some(false) => Protection::NoRule,
            _ if is_within(self.unexplained_erasure, TROUBLE_REMEMBERED, now) => {
                Protection::Ineffective
            }
            _ => Protection::Prevented,
        }
    }

    pub fn erased(&mut self, now: Time) {
        if self.is_withdrawn() {
            return;
        }
        self.last_erasure = Some(now);
        if self.rule_answers == Some(true) {
            self.unexplained_erasure = Some(now);
        }
        if self.suspects_hang(now) {
            self.withdraw(now);
        }
    }

    pub fn tried(&mut self, has_passed: Option<bool>, took: Duration, now: Time) {
        self.rule_answers = has_passed;
        let Some(has_passed) = has_passed else { return };
        if !has_passed {
            self.unexplained_erasure = None;
        }
        if has_passed || took < SLOW_TRIAL {
            return self.end_withdrawal(now);
        }
        let has_erased = !self.is_withdrawn() && is_within(self.last_erasure, SAME_TROUBLE, now);
        if has_erased || self.suspects_hang(now) {
            self.withdraw(now);
        }
        self.last_slow_trial = Some(now);
    }

    fn withdraw(&mut self, now: Time) {
        let recent =
            (self.withdrawal.as_ref()).filter(|it| is_within(it.ended_at, TROUBLE_REMEMBERED, now));
        self.withdrawal = Some(Withdrawal {
            began_at: now,
            repeats: recent.map_or(0, |it| it.repeats.saturating_add(1)),
            ended_at: None,
        });
    }

    fn end_withdrawal(&mut self, now: Time) {
        if let Some(withdrawal) = &mut self.withdrawal
            && withdrawal.ended_at.is_none()
            && withdrawal.began_at + WITHDRAWAL.doubled(withdrawal.repeats) <= now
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
