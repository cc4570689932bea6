//! Sends the writes, within the node's rate limit and with at most one in flight for each pod. A pod
//! is planned again when it leaves the queue, so no write waits and goes stale.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use super::{
    context::PublishContext,
    plan::{Blocked, Planner},
    search::Search,
};
use crate::{
    Blocker, Effect, Note, Outcome, Pod, PodName, Settings, Source, Time, Write,
    pods::{Pods, TrackedPod},
    rate_limit::RateLimit,
    sandboxes::Sandboxes,
    step::Step,
    wake_ups::WakeUps,
};

/// Below the 100 streams that an apiserver allows on a connection.
const MAX_IN_FLIGHT: usize = 64;

pub struct Publisher {
    /// The pods that need a write, oldest first.
    queue: VecDeque<PodName>,
    in_flight: BTreeMap<PodName, Write>,
    /// The pods that only wait for a time, and when to plan each again.
    wake_ups: WakeUps,
    /// The pods to plan again after each list, search or change of an IP's owner.
    blocked: BTreeSet<PodName>,
    rate_limit: RateLimit,
    /// The apiserver has asked for a pause.
    paused_until: Option<Time>,
    search: Search,
}

impl Publisher {
    pub fn new(settings: &Settings) -> Self {
        let per_write = Duration::from_secs(1) / settings.writes_per_second.max(1);
        Self {
            queue: VecDeque::new(),
            in_flight: BTreeMap::new(),
            wake_ups: WakeUps::default(),
            blocked: BTreeSet::new(),
            rate_limit: RateLimit::new(per_write, settings.write_burst),
            paused_until: None,
            search: Search::default(),
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let wake_up = self.wake_ups.deadline();
        let next_write = self.may_write_at().filter(|_| self.has_write_to_send());
        next_write.into_iter().chain(wake_up).min()
    }

    /// The pod's write is in flight or in the queue.
    pub fn has_write_for(&self, name: &PodName) -> bool {
        self.in_flight.contains_key(name) || self.queue.contains(name)
    }

    /// Whether a write is on its way that would give the pod other IPs than it shows.
    pub fn is_changing_ips_of(&self, pod: &Pod) -> bool {
        let ips = self
            .in_flight
            .get(&pod.name)
            .and_then(|it| it.status.as_ref());
        ips.is_some_and(|ips| *ips != pod.status_ips)
    }

    /// The pod's write waits for the node's own rate limit, and not for the apiserver.
    pub fn is_rate_limiting(&self, name: &PodName, now: Time) -> bool {
        self.rate_limit.available_at() > self.paused_until.max(Some(now))
            && self.queue.contains(name)
    }

    fn has_write_to_send(&self) -> bool {
        !self.queue.is_empty() && self.in_flight.len() < MAX_IN_FLIGHT
    }

    fn may_write_at(&self) -> Option<Time> {
        self.rate_limit.available_at().max(self.paused_until)
    }

    pub fn apply_search(&mut self, found: &[(i32, IpAddr)], step: &mut Step) {
        self.search.finish(found, step.now);
        step.unblocks_plans = true;
    }

    /// Plans the step's pods, and sends the writes that the limits allow.
    pub fn dispatch(&mut self, pods: &mut Pods, node: PublishContext, step: &mut Step) {
        step.pods_to_plan.extend(self.wake_ups.take_due(step.now));
        if step.unblocks_plans {
            step.pods_to_plan.append(&mut self.blocked);
        }
        let mut newly_queued = BTreeSet::new();
        for name in std::mem::take(&mut step.pods_to_plan) {
            step.pods_to_judge.insert(name.clone());
            if let Some(write) = self.in_flight.get(&name) {
                let current = node.sandboxes.current(&write.pod).map(|it| it.ips());
                if !write.published.is_within(current.unwrap_or_default()) {
                    step.effects.push(Effect::Cancel(name));
                }
            } else if !self.queue.contains(&name) && self.plan(&name, pods, node, step).is_some() {
                self.queue.push_back(name.clone());
                newly_queued.insert(name);
            }
        }
        while self.has_write_to_send()
            && self.may_write_at() <= Some(step.now)
            && let Some(name) = self.queue.pop_front()
        {
            newly_queued.remove(&name);
            self.send(name, pods, node, step);
        }
        for name in newly_queued {
            step.note(Some(&name), None, Note::NotWritten(Blocker::NodeBackoff));
        }
        self.search.begin_if_wanted(node.sandboxes, step);
    }

    fn send(&mut self, name: PodName, pods: &mut Pods, node: PublishContext, step: &mut Step) {
        step.pods_to_judge.insert(name.clone());
        if let Some(write) = self.plan(&name, pods, node, step)
            && let Some(tracked) = pods.named_mut(&name)
        {
            self.rate_limit.take(step.now);
            tracked.write_sent(step.now);
            step.note(Some(&name), write.sandbox.as_ref(), Note::Sent);
            self.in_flight.insert(name, write.clone());
            step.effects.push(Effect::Write(write));
        }
    }

    /// The pod's write, if it needs one now. Otherwise this arranges for what the pod waits for.
    fn plan(
        &mut self,
        name: &PodName,
        pods: &mut Pods,
        node: PublishContext,
        step: &mut Step,
    ) -> Option<Write> {
        pods.review_fight(name, node.sandboxes);
        let planner = Planner::new(pods.named(name)?, pods, &self.search, node, step.now);
        let plan = planner.plan();
        if planner.may_show_released_ips() {
            self.blocked.insert(name.clone());
        }
        self.wake_ups
            .set(name, plan.as_ref().err().and_then(|it| it.until));
        let tracked = pods.named_mut(name)?;
        let Blocked { by, until } = match plan {
            Ok(write) => {
                tracked.set_blocker(None);
                return write;
            }
            Err(blocked) => blocked,
        };
        match by {
            Blocker::Listing => step.needs_list = true,
            Blocker::Search(ips) => self.search.want(ips),
            _ => {}
        }
        if until.is_some() || matches!(by, Blocker::Listing | Blocker::Search(_)) {
            self.blocked.insert(name.clone());
        }
        if tracked.set_blocker(Some(by.clone())).as_ref() != Some(&by) {
            step.note(Some(name), None, Note::NotWritten(by));
        }
        None
    }

    pub fn apply_reply(
        &mut self,
        name: &PodName,
        outcome: Outcome,
        stored: Option<Arc<Pod>>,
        pods: &mut Pods,
        sandboxes: &Sandboxes,
        step: &mut Step,
    ) {
        let Some(write) = self.in_flight.remove(name) else {
            return;
        };
        step.pods_to_plan.insert(name.clone());
        step.note(
            Some(name),
            write.sandbox.as_ref(),
            Note::Answered(outcome.clone()),
        );
        let tracked = pods
            .named_mut(name)
            .filter(|it| it.pod().uid == write.pod.uid);
        match (tracked, outcome) {
            (
                _,
                Outcome::Throttled {
                    retry_after,
                    concerns_all: true,
                },
            ) => {
                self.paused_until = self.paused_until.max(Some(step.now + retry_after));
            }
            (None, _) => {}
            (Some(tracked), Outcome::Written) => {
                tracked.write_applied(&write, stored, step.now);
                for note in account_for(&write, tracked, sandboxes, step.now) {
                    step.note(Some(name), write.sandbox.as_ref(), note);
                }
            }
            (Some(tracked), Outcome::Throttled { retry_after, .. }) => {
                tracked.write_put_off(step.now + retry_after)
            }
            // The watch has brought the version that the write conflicted with.
            (Some(tracked), Outcome::Conflict | Outcome::Cancelled)
                if !Arc::ptr_eq(tracked.pod(), &write.pod) => {}
            (Some(tracked), Outcome::Denied) => tracked.write_denied(&write, step.now),
            (Some(tracked), _) => tracked.write_failed(step.now),
        }
    }
}

/// Marks the sandbox as published if the write did that, and returns the notes for the journal.
fn account_for(
    write: &Write,
    tracked: &mut TrackedPod,
    sandboxes: &Sandboxes,
    now: Time,
) -> Vec<Note> {
    if write.is_retraction() {
        return vec![Note::Retracted];
    }
    if let Some(id) = &write.sandbox
        && tracked.mark_published(id)
    {
        let ips = write.published;
        let after = match sandboxes.get(id).and_then(|it| it.addresses().first_seen()) {
            Some((seen_at, Source::Kernel(_))) => Some(now - seen_at),
            Some((_, Source::Cri)) | None => None,
        };
        let mut notes = vec![Note::Published { ips, after }];
        if write.leaves_wrong_key {
            notes.push(Note::KeyDisagrees { own: ips });
        }
        return notes;
    }
    match write.renewal() {
        Some(claim) if claim.keeps == 0 => vec![Note::Withdrawn],
        Some(_) => vec![Note::Renewed],
        None => Vec::new(),
    }
}
