//! When to ask the runtime for its sandboxes. One question is open at a time.
//!
//! The runtime has no event that is safe to subscribe to, so it is polled: briskly while something
//! is expected, ever more slowly as that wait grows, and otherwise only for the periodic rebuild.

use std::time::Duration;

use crate::model::{Reason, SandboxId, Time};

/// The runtime answers for one sandbox far more cheaply than for all.
const FASTEST_FOR_ONE: Duration = Duration::from_millis(25);
const FASTEST_FOR_ALL: Duration = Duration::from_millis(60);
const SLOWEST: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_millis(250);
/// How long a hint keeps the polling going.
const HINT_LIFE: Duration = Duration::from_secs(20);
/// One sandbox that the runtime cannot describe must not keep the daemon from becoming ready.
const FIRST_REBUILD_TRIES: u8 = 3;

pub struct Scan {
    pub asked_at: Time,
    pub only: Option<SandboxId>,
    pub rebuild: Option<Reason>,
}

#[derive(PartialEq)]
enum FirstRebuild {
    Listing,
    Inspecting,
    Done,
}

pub struct Schedule {
    resync_interval: Duration,
    open: Option<Scan>,
    /// The pause before the next poll counts from here.
    paused_at: Time,
    not_before: Time,
    rebuilt_at: Time,
    rebuild: Option<Reason>,
    hurried: bool,
    expected_at: Time,
    hinted_at: Time,
    first_rebuild: FirstRebuild,
    tries_left: u8,
}

impl Schedule {
    pub fn new(resync_interval: Duration, now: Time) -> Self {
        Self {
            resync_interval,
            open: None,
            paused_at: Time::LONG_AGO,
            not_before: now,
            rebuilt_at: now,
            rebuild: Some(Reason::Start),
            hurried: false,
            expected_at: Time::LONG_AGO,
            hinted_at: now,
            first_rebuild: FirstRebuild::Listing,
            tries_left: FIRST_REBUILD_TRIES,
        }
    }

    /// A missed ADD only shows once its sandbox is ready, so a rebuild is also a hint.
    pub fn rebuild(&mut self, reason: Reason, now: Time) {
        self.rebuild.get_or_insert(reason);
        if reason == Reason::Reconnect {
            (self.paused_at, self.not_before) = (Time::LONG_AGO, now);
        }
        self.hint(now);
    }

    /// Some sandbox may be starting or ending unseen.
    pub fn hint(&mut self, now: Time) {
        self.hinted_at = now;
    }

    /// A set-up has made progress. The first one needs no poll at once.
    pub fn expect_confirmation(&mut self, is_first: bool, now: Time) {
        self.expected_at = now;
        if is_first && !self.is_hinted() {
            self.paused_at = now + FASTEST_FOR_ALL;
        }
    }

    /// An address is waiting for the next answer.
    pub fn hurry(&mut self) {
        self.hurried = true;
    }

    pub fn deadline(&self, unconfirmed: usize) -> Option<Time> {
        if self.open.is_some() {
            return None;
        }
        let after = |event: Time, fastest| {
            self.paused_at + ((self.paused_at - event) / 8).clamp(fastest, SLOWEST)
        };
        let fastest = if unconfirmed == 1 {
            FASTEST_FOR_ONE
        } else {
            FASTEST_FOR_ALL
        };
        let soonest = [
            Some(self.rebuilt_at + self.resync_interval),
            self.hurried.then_some(self.not_before),
            self.rebuild.map(|_| self.paused_at + FASTEST_FOR_ALL),
            self.is_hinted()
                .then(|| after(self.hinted_at, FASTEST_FOR_ALL)),
            (unconfirmed > 0).then(|| after(self.expected_at, fastest)),
        ];
        soonest
            .into_iter()
            .flatten()
            .min()
            .map(|time| time.max(self.not_before))
    }

    /// Opens a scan, and says whether asking about the `sole` unconfirmed sandbox will do.
    pub fn begin(&mut self, sole: Option<&SandboxId>, now: Time) -> Option<SandboxId> {
        let is_due = self.rebuilt_at + self.resync_interval <= now;
        let rebuild = self.rebuild.take().or(is_due.then_some(Reason::Timer));
        let only = sole
            .filter(|_| rebuild.is_none() && !self.is_hinted())
            .cloned();
        self.hurried = false;
        self.open = Some(Scan {
            asked_at: now,
            only: only.clone(),
            rebuild,
        });
        only
    }

    pub fn finish(&mut self, answered: bool, now: Time) -> Option<Scan> {
        let scan = self.open.take()?;
        self.paused_at = now;
        if !answered {
            self.not_before = now + AFTER_FAILURE;
            self.rebuild = scan.rebuild.or(self.rebuild);
        } else if scan.rebuild.is_some() {
            self.rebuilt_at = now;
            if self.first_rebuild == FirstRebuild::Listing {
                self.first_rebuild = FirstRebuild::Inspecting;
                self.tries_left -= 1;
            }
        }
        Some(scan)
    }

    pub fn inspection_failed(&mut self, now: Time) {
        self.not_before = now + AFTER_FAILURE;
        self.hint(now);
        if self.first_rebuild == FirstRebuild::Inspecting && self.tries_left > 0 {
            self.first_rebuild = FirstRebuild::Listing;
            self.rebuild = Some(Reason::Start);
        }
    }

    /// True once, when the first rebuild has only its inspections to wait for.
    pub fn take_synced(&mut self) -> bool {
        let synced = self.first_rebuild == FirstRebuild::Inspecting;
        if synced {
            self.first_rebuild = FirstRebuild::Done;
        }
        synced
    }

    fn is_hinted(&self) -> bool {
        self.paused_at < self.hinted_at + HINT_LIFE
    }
}
