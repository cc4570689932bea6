//! When to ask the runtime for its sandboxes. One request is in flight at a time.
//!
//! The runtime has no event that is safe to subscribe to, so it is polled: briskly when something
//! is expected, ever more slowly as that wait grows, and otherwise only for the periodic rebuild.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    Effect, Rebuild, SandboxId, Time,
    step::Step,
    timers::{self, Pauses},
};

pub struct ListRequest {
    pub asked_at: Time,
    pub only: Option<SandboxId>,
    pub rebuild: Option<Rebuild>,
}

/// A reason to poll, which fades.
#[derive(Clone, Copy, Default)]
enum Expectation {
    #[default]
    None,
    Since {
        since: Time,
        due: Time,
    },
}

impl Expectation {
    fn due(self) -> Option<Time> {
        match self {
            Self::None => None,
            Self::Since { due, .. } => Some(due),
        }
    }

    fn renew(&mut self, pauses: Pauses, now: Time) {
        let soon = now + pauses.shortest;
        let due = self.due().map_or(soon, |due| due.min(soon));
        *self = Self::Since { since: now, due };
    }

    fn postpone(&mut self, pauses: Pauses, now: Time) {
        if let Self::Since { since, due } = self {
            *due = now + pauses.after(now - *since);
        }
    }
}

pub struct Schedule {
    resync_interval: Duration,
    in_flight: Option<ListRequest>,
    not_before: Time,
    listed_at: Option<Time>,
    rebuilt_at: Option<Time>,
    wanted_rebuild: Option<Rebuild>,
    /// A pod may have caused the wanted rebuild.
    is_provoked: bool,
    /// A write waits for a list of all sandboxes.
    is_needed: bool,
    set_up: Expectation,
    confirmation: Expectation,
    unseen: Expectation,
}

impl Schedule {
    pub fn new(resync_interval: Duration, now: Time) -> Self {
        Self {
            resync_interval,
            in_flight: None,
            not_before: now,
            listed_at: None,
            rebuilt_at: None,
            wanted_rebuild: Some(Rebuild::Start),
            is_provoked: false,
            is_needed: false,
            set_up: Expectation::None,
            confirmation: Expectation::None,
            unseen: Expectation::None,
        }
    }

    pub fn listed_at(&self) -> Option<Time> {
        self.listed_at
    }

    /// A sandbox whose ADD was missed is listed only once it is set up, so the polling goes on.
    pub fn rebuild(&mut self, rebuild: Rebuild, now: Time) {
        self.wanted_rebuild.get_or_insert(rebuild);
        self.is_provoked = false;
        if rebuild == Rebuild::Reconnect {
            self.not_before = now;
        }
        self.suspect_unseen(now);
    }

    pub fn rebuild_slowly(&mut self) {
        if self.wanted_rebuild.is_none() {
            self.wanted_rebuild = Some(Rebuild::Loss);
            self.is_provoked = true;
        }
    }

    pub fn suspect_unseen(&mut self, now: Time) {
        self.unseen.renew(timers::LIST_ALL, now);
    }

    pub fn expect_set_up(&mut self, now: Time) {
        self.set_up.renew(timers::LIST_WHILE_OPEN, now);
    }

    pub fn expect_confirmation(&mut self, now: Time) {
        self.confirmation.renew(timers::LIST_ONE, now);
    }

    pub fn forget_set_ups(&mut self) {
        self.set_up = Expectation::None;
        self.confirmation = Expectation::None;
    }

    /// If a list is in flight, its answer has the write planned again, and that asks again if need be.
    pub fn list_soon(&mut self) {
        if self.in_flight.is_none() {
            self.is_needed = true;
        }
    }

    /// `None` while an answer is awaited.
    pub fn deadline(&self, unconfirmed: &BTreeSet<SandboxId>) -> Option<Time> {
        let set_ups = self.set_up.due().into_iter().chain(self.confirmation.due());
        let set_ups = set_ups.filter(|_| !unconfirmed.is_empty());
        let due = set_ups.fold(self.all_due(), Time::min);
        self.in_flight.is_none().then_some(due.max(self.not_before))
    }

    fn rebuild_due(&self) -> Time {
        let pause = match self.wanted_rebuild {
            None => self.resync_interval,
            Some(_) if self.is_provoked => {
                timers::BETWEEN_PROVOKED_REBUILDS.min(self.resync_interval)
            }
            Some(_) => timers::BETWEEN_REBUILDS,
        };
        self.rebuilt_at.map_or(self.not_before, |last| last + pause)
    }

    /// When a list of all sandboxes is due.
    fn all_due(&self) -> Time {
        let needed = self.is_needed.then_some(self.not_before);
        let due = needed.into_iter().chain(self.unseen.due());
        due.fold(self.rebuild_due(), Time::min)
    }

    pub fn list_if_due(&mut self, unconfirmed: &BTreeSet<SandboxId>, step: &mut Step) {
        let now = step.now;
        if self.deadline(unconfirmed).is_none_or(|due| now < due) {
            return;
        }
        let is_one_enough = unconfirmed.len() == 1 && now < self.all_due();
        let only = unconfirmed.first().filter(|_| is_one_enough).cloned();
        let is_rebuild = self.rebuild_due() <= now;
        let rebuild = is_rebuild.then(|| self.wanted_rebuild.take().unwrap_or(Rebuild::Timer));
        step.effects.push(Effect::List(only.clone()));
        self.is_needed = false;
        self.in_flight = Some(ListRequest {
            asked_at: now,
            only,
            rebuild,
        });
    }

    /// Returns the request, if it was answered.
    pub fn finish(&mut self, is_answered: bool, now: Time) -> Option<ListRequest> {
        let request = self.in_flight.take()?;
        if !is_answered {
            self.not_before = now + timers::AFTER_FAILED_LIST;
            if request.rebuild.is_some_and(|it| it != Rebuild::Timer) {
                self.wanted_rebuild = request.rebuild;
            }
            return None;
        }
        self.not_before = now + timers::BETWEEN_LISTS;
        self.set_up.postpone(timers::LIST_WHILE_OPEN, now);
        if request.only.is_some() {
            self.confirmation.postpone(timers::LIST_ONE, now);
        } else {
            self.confirmation.postpone(timers::LIST_ALL, now);
            self.unseen.postpone(timers::LIST_ALL, now);
            self.listed_at = Some(request.asked_at);
        }
        if request.rebuild.is_some() {
            self.rebuilt_at = Some(now);
        }
        Some(request)
    }
}
