//! Keeps each pod on the apiserver in step with its sandbox.
//!
//! `plan` says what a pod needs. The [`Queue`] says whose turn it is, with at most one write in
//! flight per pod. A pod is planned when its turn comes, so no write waits and goes stale.

mod annotations;
mod plan;
mod search;
mod targets;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

pub use self::{
    annotations::cleanup,
    targets::{InvalidTargets, Targets},
    write::Write,
};
use self::{
    plan::{Held, Planner},
    search::Search,
};
use crate::{
    Effect, Hold, Note, Outcome, PodName, Settings, Source, Time,
    pods::{Known, Limit, Pods},
    sandboxes::Sandboxes,
    step::Step,
};

/// Below the 100 streams that an apiserver allows on a connection.
const MAX_IN_FLIGHT: usize = 64;

pub struct Queue {
    pub settings: Settings,
    turns: VecDeque<PodName>,
    wake_ups: BTreeSet<(Time, PodName)>,
    /// The pods whose plans wait for news that need not be about their own sandboxes.
    waiting: BTreeSet<PodName>,
    in_flight: BTreeMap<PodName, Write>,
    limit: Limit,
    paused_until: Time,
    search: Search,
}

impl Queue {
    pub fn new(settings: Settings) -> Self {
        let per_write = Duration::from_secs(1) / settings.writes_per_second.max(1);
        Self {
            turns: VecDeque::new(),
            wake_ups: BTreeSet::new(),
            waiting: BTreeSet::new(),
            in_flight: BTreeMap::new(),
            limit: Limit::new(per_write, settings.write_burst),
            paused_until: Time::LONG_AGO,
            search: Search::default(),
            settings,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let turn = self.next_turn().filter(|_| !self.turns.is_empty());
        let wake_up = self.wake_ups.first().map(|(time, _)| *time);
        turn.into_iter().chain(wake_up).min()
    }

    fn next_turn(&self) -> Option<Time> {
        (self.in_flight.len() < MAX_IN_FLIGHT)
            .then(|| self.limit.available_at().max(self.paused_until))
    }

    pub fn wake_waiting(&mut self, step: &mut Step) {
        step.pods.append(&mut self.waiting);
    }

    pub fn found(&mut self, found: &[(i32, IpAddr)], now: Time) {
        self.search.finish(found, now);
    }

    /// Plans the step's pods, and sends the writes whose turn has come.
    pub fn dispatch(&mut self, pods: &mut Pods, sandboxes: &mut Sandboxes, step: &mut Step) {
        let now = step.now;
        let woken = self.wake_ups.extract_if(.., |(time, _)| *time <= now);
        step.pods.extend(woken.map(|(_, name)| name));
        let mut queued = Vec::new();
        for name in std::mem::take(&mut step.pods) {
            if let Some(write) = self.in_flight.get(&name) {
                if is_stale(write, sandboxes) {
                    step.effects.push(Effect::Cancel(name));
                }
            } else if !self.turns.contains(&name)
                && self.plan(&name, pods, sandboxes, step).is_some()
            {
                self.turns.push_back(name.clone());
                queued.push(name);
            }
        }
        while self.next_turn().is_some_and(|turn| turn <= now)
            && let Some(name) = self.turns.pop_front()
        {
            if let Some(write) = self.plan(&name, pods, sandboxes, step)
                && let Some(known) = pods.all.get_mut(&name)
            {
                known.backoff.limit.take(now);
                self.limit.take(now);
                self.in_flight.insert(name, write.clone());
                step.effects.push(Effect::Write(write));
            }
        }
        for name in queued
            .iter()
            .filter(|name| !self.in_flight.contains_key(name))
        {
            step.note(Some(name), None, Note::Held(Hold::NodeBackoff));
        }
        self.search.begin_if_wanted(step);
    }

    /// The pod's write, if it needs one now. Otherwise this arranges for what it waits for.
    fn plan(
        &mut self,
        name: &PodName,
        pods: &mut Pods,
        sandboxes: &mut Sandboxes,
        step: &mut Step,
    ) -> Option<Write> {
        let planner = Planner {
            known: pods.all.get(name)?,
            pods,
            sandboxes,
            search: &self.search,
            settings: &self.settings,
            now: step.now,
        };
        let plan = planner.plan();
        let known = pods.all.get_mut(name)?;
        let Held(hold, until) = match plan {
            Ok(write) => {
                known.hold = None;
                return write;
            }
            Err(held) => held,
        };
        self.wake_ups.extend(until.map(|time| (time, name.clone())));
        match hold {
            Hold::Listing => sandboxes.schedule.await_listing(),
            Hold::Search(ips) => self.search.wanted.extend(ips.iter()),
            _ => {}
        }
        if matches!(
            hold,
            Hold::Listing
                | Hold::Search(_)
                | Hold::StillStarting
                | Hold::LeftToKubelet
                | Hold::OtherFamily
        ) {
            self.waiting.insert(name.clone());
        }
        if known.hold.replace(hold.clone()).as_ref() != Some(&hold) {
            step.note(Some(name), None, Note::Held(hold));
        }
        None
    }

    pub fn finished(
        &mut self,
        name: PodName,
        outcome: Outcome,
        pods: &mut Pods,
        sandboxes: &Sandboxes,
        step: &mut Step,
    ) {
        let Some(write) = self.in_flight.remove(&name) else {
            return;
        };
        step.note(
            Some(&name),
            write.sandbox.as_ref(),
            Note::Answered(outcome.clone()),
        );
        let known = pods
            .all
            .get_mut(&name)
            .filter(|known| known.pod.uid == write.pod.uid);
        step.pods.insert(name);
        match (known, outcome) {
            (_, Outcome::Throttled { retry_after }) => {
                self.paused_until = self.paused_until.max(step.now + retry_after);
            }
            (None, _) => {}
            (Some(known), Outcome::Written { resource_version }) => {
                // Planning on from the reply keeps a lagging watch from causing a second write.
                let written = write.applied(resource_version);
                if Arc::ptr_eq(&known.pod, &write.pod) || known.pod.is_older_than(&written) {
                    known.replace(Arc::new(written), step.now);
                }
                applied(&write, known, sandboxes, step);
            }
            (Some(known), Outcome::Conflict) if !Arc::ptr_eq(&known.pod, &write.pod) => {}
            (Some(known), outcome) => known.backoff.fail(outcome != Outcome::Denied, step.now),
        }
    }
}

fn is_stale(write: &Write, sandboxes: &Sandboxes) -> bool {
    let has = sandboxes.current(&write.pod).map(|sandbox| sandbox.ips());
    !write.published.is_within(has.unwrap_or_default())
}

fn applied(write: &Write, known: &mut Known, sandboxes: &Sandboxes, step: &mut Step) {
    known.backoff.failures = 0;
    if write.status.is_some() {
        known.remember_former(write.pod.status().unwrap_or_default());
    }
    let (now, ips) = (step.now, write.published);
    let mut note = |note| step.note(Some(&write.pod.name), write.sandbox.as_ref(), note);
    if write.is_retraction() {
        note(Note::Retracted);
    } else if let Some(id) = &write.sandbox
        && known.visible.replace(id.clone()).as_ref() != Some(id)
    {
        let seen = sandboxes.get(id).and_then(|sandbox| sandbox.first_seen);
        let after = seen
            .filter(|(_, source)| *source != Source::Cri)
            .map(|(at, _)| now - at);
        note(Note::Published { ips, after });
        if write.leaves_wrong_key {
            note(Note::KeyDisagrees { own: ips });
        }
    }
}
