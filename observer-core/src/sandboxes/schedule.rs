//! When to ask the runtime for its sandboxes. One request is in flight at a time.
//!
//! The runtime has no events that are safe to subscribe to, so it is polled: often when a change is
//! expected, less often as that wait grows, and otherwise only for the periodic rebuild.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    Effect, Rebuild, SandboxId, Time,
    polling::Polling,
    step::Step,
    timers::{self, Pauses},
};

pub struct ListRequest {
    pub asked_at: Time,
    pub only: Option<SandboxId>,
    pub rebuild: Option<Rebuild>,
}

impl ListRequest {
    pub fn covers(&self, id: &SandboxId) -> bool {
        self.only.as_ref().is_none_or(|only| only == id)
    }
}

pub struct Schedule {
    resync_interval: Duration,
    in_flight: Option<ListRequest>,
    not_before: Time,
    listed_at: Option<Time>,
    rebuilt_at: Option<Time>,
    wanted_rebuild: Option<Rebuild>,
    /// A pod may have caused the wanted rebuild on purpose, so it is rate-limited more strictly.
    is_provoked: bool,
    /// A write waits for a list of all sandboxes.
    write_needs_list: bool,
    // The reasons to poll. One list serves them all, so `in_flight` tracks it for them.
    /// A sandbox is being set up.
    set_up: Option<Polling>,
    /// A sandbox's set-up is ending, so the runtime should list it soon.
    confirmation: Option<Polling>,
    /// A sandbox may be starting or ending without a CNI call that the daemon sees.
    unseen: Option<Polling>,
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
            write_needs_list: false,
            set_up: None,
            confirmation: None,
            unseen: None,
        }
    }

    pub fn listed_at(&self) -> Option<Time> {
        self.listed_at
    }

    /// This also starts polling, because a sandbox whose ADD was missed is not listed until its
    /// set-up ends.
    pub fn request_rebuild(&mut self, rebuild: Rebuild, now: Time) {
        self.wanted_rebuild.get_or_insert(rebuild);
        self.is_provoked = false;
        if rebuild == Rebuild::Reconnect {
            self.not_before = now;
        }
        self.suspect_unseen(now);
    }

    pub fn request_slow_rebuild(&mut self) {
        if self.wanted_rebuild.is_none() {
            self.wanted_rebuild = Some(Rebuild::Loss);
            self.is_provoked = true;
        }
    }

    pub fn suspect_unseen(&mut self, now: Time) {
        start_or_restart(&mut self.unseen, timers::LIST_ALL, now);
    }

    pub fn expect_set_up(&mut self, now: Time) {
        start_or_restart(&mut self.set_up, timers::LIST_WHILE_OPEN, now);
    }

    pub fn expect_confirmation(&mut self, now: Time) {
        start_or_restart(&mut self.confirmation, timers::LIST_ONE, now);
    }

    pub fn stop_polling_for_set_ups(&mut self) {
        self.set_up = None;
        self.confirmation = None;
    }

    /// Does nothing while a list is in flight. That list's answer makes the publisher plan again,
    /// and ask again if it must.
    pub fn list_soon(&mut self) {
        if self.in_flight.is_none() {
            self.write_needs_list = true;
        }
    }

    /// `None` while an answer is awaited.
    pub fn deadline(&self, unconfirmed: &BTreeSet<SandboxId>) -> Option<Time> {
        let set_ups = self.set_up.iter().chain(&self.confirmation);
        let set_ups = set_ups.filter(|_| !unconfirmed.is_empty());
        let due = set_ups
            .filter_map(Polling::deadline)
            .fold(self.full_list_due(), Time::min);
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
    fn full_list_due(&self) -> Time {
        let needed = self.write_needs_list.then_some(self.not_before);
        let unseen = self.unseen.and_then(|it| it.deadline());
        let due = needed.into_iter().chain(unseen);
        due.fold(self.rebuild_due(), Time::min)
    }

    pub fn list_if_due(&mut self, unconfirmed: &BTreeSet<SandboxId>, step: &mut Step) {
        let now = step.now;
        if self.deadline(unconfirmed).is_none_or(|due| now < due) {
            return;
        }
        let is_one_enough = unconfirmed.len() == 1 && now < self.full_list_due();
        let only = unconfirmed.first().filter(|_| is_one_enough).cloned();
        let is_rebuild = self.rebuild_due() <= now;
        let rebuild = is_rebuild.then(|| self.wanted_rebuild.take().unwrap_or(Rebuild::Timer));
        step.effects.push(Effect::List(only.clone()));
        self.write_needs_list = false;
        self.in_flight = Some(ListRequest {
            asked_at: now,
            only,
            rebuild,
        });
    }

    pub fn fail_list(&mut self, now: Time) {
        let Some(request) = self.in_flight.take() else {
            return;
        };
        self.not_before = now + timers::AFTER_FAILED_LIST;
        if request.rebuild.is_some_and(|it| it != Rebuild::Timer) {
            self.wanted_rebuild = request.rebuild;
        }
    }

    /// Returns the request that the runtime has answered.
    pub fn finish_list(&mut self, now: Time) -> Option<ListRequest> {
        let request = self.in_flight.take()?;
        self.not_before = now + timers::BETWEEN_LISTS;
        ask_again(&mut self.set_up, timers::LIST_WHILE_OPEN, now);
        if request.only.is_some() {
            ask_again(&mut self.confirmation, timers::LIST_ONE, now);
        } else {
            ask_again(&mut self.confirmation, timers::LIST_ALL, now);
            ask_again(&mut self.unseen, timers::LIST_ALL, now);
            self.listed_at = Some(request.asked_at);
        }
        if request.rebuild.is_some() {
            self.rebuilt_at = Some(now);
        }
        Some(request)
    }
}

fn start_or_restart(polling: &mut Option<Polling>, pauses: Pauses, now: Time) {
    match polling {
        Some(polling) => polling.restart(pauses, now),
        None => *polling = Some(Polling::first_after(pauses.shortest, now)),
    }
}

fn ask_again(polling: &mut Option<Polling>, pauses: Pauses, now: Time) {
    if let Some(polling) = polling {
        polling.ask_again(pauses, now);
    }
}
