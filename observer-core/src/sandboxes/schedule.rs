//! When to ask the runtime for its sandboxes. One question is open at a time.
//!
//! The runtime has no event that is safe to subscribe to, so it is polled: briskly when something
//! is expected, ever more slowly as that wait grows, and otherwise only for the periodic rebuild.

use std::{collections::BTreeSet, time::Duration};

use crate::{Effect, Rebuild, SandboxId, Time, step::Step};

/// Most runtimes confirm a sandbox only after its seal.
const PAUSE_WHILE_OPEN: Duration = Duration::from_millis(200);
/// The runtime answers for one sandbox far more cheaply than for all.
const PAUSE_FOR_ONE: Duration = Duration::from_millis(25);
const PAUSE_FOR_ALL: Duration = Duration::from_millis(60);
/// When a write waits for the list.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// Between rebuilds, and after a failure.
const LONG_PAUSE: Duration = Duration::from_millis(250);
/// Between rebuilds that a pod can cause.
const LEISURELY_PAUSE: Duration = Duration::from_secs(5);

pub struct Scan {
    pub asked_at: Time,
    pub only: Option<SandboxId>,
    pub rebuild: Option<Rebuild>,
}

/// A reason to poll, which fades.
#[derive(Clone, Copy, Default)]
struct Expectation {
    since: Time,
    due: Option<Time>,
}

impl Expectation {
    fn renew(&mut self, pause: Duration, now: Time) {
        self.since = now;
        self.due = self.due.into_iter().chain([now + pause]).min();
    }

    fn postpone(&mut self, pause: Duration, now: Time) {
        self.due = self.due.map(|_| now + pause.max((now - self.since) / 4));
    }
}

#[derive(Default)]
pub struct Schedule {
    resync_interval: Duration,
    open: Option<Scan>,
    not_before: Time,
    /// When the last answered list of all sandboxes was asked for.
    pub listed_at: Time,
    rebuilt_at: Time,
    rebuild: Option<Rebuild>,
    is_leisurely: bool,
    is_awaited: bool,
    set_up: Expectation,
    confirmation: Expectation,
    unseen: Expectation,
}

impl Schedule {
    pub fn start(&mut self, resync_interval: Duration, now: Time) {
        (self.resync_interval, self.not_before) = (resync_interval, now);
        self.rebuild = Some(Rebuild::Start);
    }

    /// A sandbox whose ADD was missed is listed only once it is set up, so the polling goes on.
    pub fn rebuild(&mut self, rebuild: Rebuild, now: Time) {
        self.rebuild.get_or_insert(rebuild);
        self.is_leisurely = false;
        if rebuild == Rebuild::Reconnect {
            self.not_before = now;
        }
        self.suspect_unseen(now);
    }

    pub fn rebuild_at_leisure(&mut self) {
        if self.rebuild.is_none() {
            (self.rebuild, self.is_leisurely) = (Some(Rebuild::Loss), true);
        }
    }

    /// Some sandbox may be starting or ending unseen.
    pub fn suspect_unseen(&mut self, now: Time) {
        self.unseen.renew(PAUSE_FOR_ALL, now);
    }

    pub fn expect_set_up(&mut self, now: Time) {
        self.set_up.renew(PAUSE_WHILE_OPEN, now);
    }

    pub fn expect_confirmation(&mut self, now: Time) {
        self.confirmation.renew(PAUSE_FOR_ONE, now);
    }

    pub fn forget_set_ups(&mut self) {
        (self.set_up, self.confirmation) = Default::default();
    }

    /// A write waits for a list of all sandboxes. One that is open already may be too old for it.
    pub fn await_listing(&mut self) {
        self.is_awaited |= self.open.is_none();
    }

    /// `None` while an answer is awaited.
    pub fn deadline(&self, unconfirmed: &BTreeSet<SandboxId>) -> Option<Time> {
        let set_ups = self.set_up.due.into_iter().chain(self.confirmation.due);
        let set_ups = set_ups.filter(|_| !unconfirmed.is_empty());
        let due = set_ups.fold(self.all_due(), Time::min);
        self.open.is_none().then_some(due.max(self.not_before))
    }

    fn rebuild_due(&self) -> Time {
        self.rebuilt_at
            + match self.rebuild {
                None => self.resync_interval,
                Some(_) if self.is_leisurely => LEISURELY_PAUSE.min(self.resync_interval),
                Some(_) => LONG_PAUSE,
            }
    }

    fn all_due(&self) -> Time {
        let awaited = self.is_awaited.then_some(Time::LONG_AGO);
        let due = awaited.or(self.unseen.due);
        due.into_iter().fold(self.rebuild_due(), Time::min)
    }

    pub fn list_if_due(&mut self, unconfirmed: &BTreeSet<SandboxId>, step: &mut Step) {
        let now = step.now;
        if self.deadline(unconfirmed).is_none_or(|due| now < due) {
            return;
        }
        let is_one_enough = unconfirmed.len() == 1 && now < self.all_due();
        let only = unconfirmed.first().filter(|_| is_one_enough).cloned();
        let is_rebuild = self.rebuild_due() <= now;
        let rebuild = is_rebuild.then(|| self.rebuild.take().unwrap_or(Rebuild::Timer));
        step.effects.push(Effect::List(only.clone()));
        self.is_awaited = false;
        self.open = Some(Scan {
            asked_at: now,
            only,
            rebuild,
        });
    }

    pub fn finish(&mut self, is_answered: bool, now: Time) -> Option<Scan> {
        let scan = self.open.take()?;
        if !is_answered {
            self.not_before = now + LONG_PAUSE;
            self.rebuild = scan
                .rebuild
                .filter(|&it| it != Rebuild::Timer)
                .or(self.rebuild);
            return None;
        }
        self.not_before = now + SHORTEST_PAUSE;
        self.set_up.postpone(PAUSE_WHILE_OPEN, now);
        if scan.only.is_some() {
            self.confirmation.postpone(PAUSE_FOR_ONE, now);
        } else {
            self.confirmation.postpone(PAUSE_FOR_ALL, now);
            self.unseen.postpone(PAUSE_FOR_ALL, now);
            self.listed_at = scan.asked_at;
        }
        if scan.rebuild.is_some() {
            self.rebuilt_at = now;
        }
        Some(scan)
    }
}
