//! Whose turn it is, with at most one write in flight per pod. A pod is planned when its turn comes,
//! so no write waits and goes stale.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{
    plan::{Held, Planner},
    search::Search,
};
use crate::{
    Awaited, ClaimChange, Effect, Hold, Node, Note, Outcome, PodName, Source, Time, Write,
    pods::Limit, step::Step,
};

/// Below the 100 streams that an apiserver allows on a connection.
const MAX_IN_FLIGHT: usize = 64;

#[derive(Default)]
pub struct Queue {
    turns: VecDeque<PodName>,
    wake_ups: BTreeSet<(Time, PodName)>,
    /// The pods whose plans may wait for news that is not about their own sandboxes.
    waiting: BTreeSet<PodName>,
    in_flight: BTreeMap<PodName, Write>,
    limit: Limit,
    paused_until: Time,
    pub search: Search,
}

impl Queue {
    pub fn deadline(&self) -> Option<Time> {
        let wake_up = self.wake_ups.first().map(|(time, _)| *time);
        self.next_turn().into_iter().chain(wake_up).min()
    }

    /// The pod's write is in flight, or waits for its turn.
    pub fn has(&self, name: &PodName) -> bool {
        self.in_flight.contains_key(name) || self.turns.contains(name)
    }

    /// The pod's write waits for the node's own limit, and not for the apiserver.
    pub fn is_limiting(&self, name: &PodName, now: Time) -> bool {
        self.limit.available_at > now.max(self.paused_until) && self.turns.contains(name)
    }

    fn next_turn(&self) -> Option<Time> {
        let has_turn = !self.turns.is_empty() && self.in_flight.len() < MAX_IN_FLIGHT;
        has_turn.then(|| self.limit.available_at.max(self.paused_until))
    }
}

impl Node {
    /// Plans the step's pods, and sends the writes whose turn has come.
    pub(crate) fn dispatch(&mut self, step: &mut Step) {
        let now = step.now;
        let woken = self.queue.wake_ups.extract_if(.., |(time, _)| *time <= now);
        step.pods.extend(woken.map(|(_, name)| name));
        if step.has_news {
            step.pods.append(&mut self.queue.waiting);
        }
        step.touched.extend(step.pods.iter().cloned());
        let mut queued = BTreeSet::new();
        for name in std::mem::take(&mut step.pods) {
            if let Some(write) = self.queue.in_flight.get(&name) {
                let has = self.sandboxes.current(&write.pod).map(|it| it.ips());
                if !write.published.is_within(has.unwrap_or_default()) {
                    step.effects.push(Effect::Cancel(name));
                }
            } else if !self.queue.turns.contains(&name) && self.plan(&name, step).is_some() {
                self.queue.turns.push_back(name.clone());
                queued.insert(name);
            }
        }
        while self.queue.next_turn().is_some_and(|turn| turn <= now)
            && let Some(name) = self.queue.turns.pop_front()
        {
            queued.remove(&name);
            step.touched.insert(name.clone());
            if let Some(write) = self.plan(&name, step)
                && let Some(known) = self.pods.all.get_mut(&name)
            {
                let per_write = Duration::from_secs(1) / self.settings.writes_per_second.max(1);
                (self.queue.limit).take(per_write, self.settings.write_burst, now);
                known.backoff.count_write(now);
                step.note(Some(&name), write.sandbox.as_ref(), Note::Sent);
                self.queue.in_flight.insert(name, write.clone());
                step.effects.push(Effect::Write(write));
            }
        }
        for name in queued {
            step.note(Some(&name), None, Note::Held(Hold::NodeBackoff));
        }
        self.queue.search.begin_if_wanted(&self.sandboxes, step);
    }

    /// The pod's write, if it needs one now. Otherwise this arranges for what it waits for.
    fn plan(&mut self, name: &PodName, step: &mut Step) -> Option<Write> {
        let planner = Planner::new(self, self.pods.all.get(name)?);
        let plan = planner.plan();
        if planner.may_show_released_ips() {
            self.queue.waiting.insert(name.clone());
        }
        let known = self.pods.all.get_mut(name)?;
        let last_hold = known.hold.take();
        let Held(hold, until) = match plan {
            Ok(write) => return write,
            Err(held) => held,
        };
        match hold {
            Hold::Listing => self.sandboxes.schedule.await_listing(),
            Hold::Search(ips) => self.queue.search.wanted.extend(ips.iter()),
            _ => {}
        }
        (self.queue.wake_ups).extend(until.map(|time| (time, name.clone())));
        if until.is_some() || matches!(hold, Hold::Listing | Hold::Search(_)) {
            self.queue.waiting.insert(name.clone());
        }
        if last_hold.as_ref() != Some(&hold) {
            step.note(Some(name), None, Note::Held(hold.clone()));
        }
        known.hold = Some(hold);
        None
    }

    pub(crate) fn written(&mut self, name: &PodName, outcome: Outcome, step: &mut Step) {
        let Some(write) = self.queue.in_flight.remove(name) else {
            return;
        };
        step.pods.insert(name.clone());
        let (now, ips) = (step.now, write.published);
        let mut note = |note| step.note(Some(name), write.sandbox.as_ref(), note);
        note(Note::Answered(outcome.clone()));
        let known = self.pods.all.get_mut(name);
        match (known.filter(|it| it.pod.uid == write.pod.uid), outcome) {
            (_, Outcome::Throttled { retry_after }) => {
                self.queue.paused_until = self.queue.paused_until.max(now + retry_after);
            }
            (None, _) => {}
            (Some(known), Outcome::Written { resource_version }) => {
                self.gate.caught_up(&Awaited::Apiserver);
                known.apply(&write, resource_version, now);
                if write.is_retraction() {
                    note(Note::Retracted);
                } else if let Some(id) = &write.sandbox
                    && known.visible.replace(id.clone()).as_ref() != Some(id)
                {
                    let seen = self.sandboxes.all.get(id).and_then(|it| it.first_seen);
                    let after = seen.filter(|it| it.1 != Source::Cri).map(|it| now - it.0);
                    note(Note::Published { ips, after });
                    if write.leaves_wrong_key {
                        note(Note::KeyDisagrees { own: ips });
                    }
                } else if let (Some(ClaimChange::Set(claim)), None) = (&write.claim, &write.status)
                {
                    note(match claim.keeps {
                        0 => Note::Withdrawn,
                        _ => Note::Renewed,
                    });
                }
            }
            (Some(known), Outcome::Conflict) if !Arc::ptr_eq(&known.pod, &write.pod) => {}
            (Some(known), outcome) => known.fail(&write, outcome == Outcome::Denied, now),
        }
    }
}
