//! Holds a sandbox until its IP is in force, or until waiting is of no use.
//!
//! The runtime asks about one sandbox at a time, so a hold stalls the node. Each wait therefore
//! counts from the address's assignment, which makes waits overlap, and one timeout is enough to
//! stop waiting for whatever caused it.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    Awaited, Effect, GateSettings, GateState, Hold, Hook, Node, Note, Passage, Subscriber, Time,
    sandboxes::Sandbox, step::Step,
};

/// After this many timeouts in a row, catching up is not enough: a pod must be served in time.
const TIMEOUTS_TO_DISTRUST: u32 = 2;

#[derive(Default)]
pub struct Gate {
    /// How long the runtime waits for an answer. `None` while it is not connected.
    pub patience: Option<Duration>,
    waits: Vec<Wait>,
    subscribers: BTreeMap<u64, Subscriber>,
    failing: BTreeMap<Awaited, Failing>,
}

struct Wait {
    hook: Hook,
    arrived_at: Time,
    deadline: Time,
    /// The end of its settle time, if that is still to come.
    settles_at: Option<Time>,
    /// One that was let through unheld is still followed, to learn whether holding can resume.
    is_held: bool,
}

#[derive(Default)]
struct Failing {
    timeouts: u32,
    is_given_up: bool,
    /// The change of the socket that a subscriber failed to acknowledge.
    overdue: u64,
}

impl Gate {
    pub fn deadline(&self) -> Option<Time> {
        let times = |wait: &Wait| wait.settles_at.into_iter().chain([wait.deadline]);
        self.waits.iter().flat_map(times).min()
    }

    pub fn given_up(&self) -> impl Iterator<Item = &Awaited> {
        (self.failing.iter()).filter_map(|(awaited, it)| it.is_given_up.then_some(awaited))
    }

    pub fn state(&self) -> GateState {
        match (self.patience, self.given_up().next()) {
            (None, _) => GateState::Disconnected,
            (_, Some(_)) => GateState::Open,
            _ => GateState::Holding,
        }
    }

    pub fn subscriber_changed(&mut self, id: u64, subscriber: Option<Subscriber>) {
        let gone = self.subscribers.remove(&id);
        let Some(name) = subscriber
            .as_ref()
            .or(gone.as_ref())
            .map(|it| it.name.clone())
        else {
            return;
        };
        self.subscribers.extend(subscriber.map(|it| (id, it)));
        let least = self.named(&name).map(|it| it.acknowledged).min();
        let awaited = Awaited::Subscriber(name);
        if (self.failing.get(&awaited)).is_some_and(|it| least >= Some(it.overdue)) {
            self.caught_up(&awaited);
        }
    }

    pub fn caught_up(&mut self, awaited: &Awaited) {
        if let Some(failing) = self.failing.get_mut(awaited) {
            failing.is_given_up &= failing.timeouts >= TIMEOUTS_TO_DISTRUST;
        }
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Subscriber> {
        (self.subscribers.values()).filter(move |it| *it.name == *name)
    }

    /// Every subscriber of that name must have, since any one of them may be the one in charge.
    fn has_acknowledged(&self, name: &str, namespace: &str, change: u64) -> bool {
        let is_done = |it: &Subscriber| {
            let is_told = it.namespaces.is_empty() || it.namespaces.iter().any(|n| n == namespace);
            !is_told || it.acknowledged >= change
        };
        self.named(name).next().is_some() && self.named(name).all(is_done)
    }
}

impl Node {
    pub(crate) fn hooked(&mut self, hook: Hook, step: &mut Step) {
        let timeout = (self.settings.gate.as_ref()).map_or(Duration::ZERO, |it| it.timeout);
        // The runtime drops a plugin that answers late.
        let timeout = timeout.min(self.gate.patience.unwrap_or_default() / 4 * 3);
        let hold = self.pods.of(&hook.pod).and_then(|it| it.hold.as_ref());
        let write_awaits_hook = matches!(hold, Some(Hold::SetUp | Hold::EarlierFailure));
        let assigned_at = (self.sandboxes.all.get(&hook.sandbox))
            .filter(|it| !write_awaits_hook && hook.ips.is_within(it.assigned))
            .map(|it| it.last_assigned_at())
            .filter(|&at| at > Time::LONG_AGO);
        self.sandboxes.hooked(&hook, step);
        self.gate.waits.push(Wait {
            hook,
            arrived_at: step.now,
            deadline: assigned_at.unwrap_or(step.now) + timeout,
            settles_at: None,
            is_held: true,
        });
    }

    pub(crate) fn review_waits(&mut self, step: &mut Step) {
        for mut wait in std::mem::take(&mut self.gate.waits) {
            let passage = self.review(&mut wait);
            let is_followed = matches!(passage, None | Some(Passage::Open(_)));
            if let Some(passage) = passage.filter(|_| wait.is_held) {
                let Hook { sandbox, pod, .. } = &wait.hook;
                let held = step.now - wait.arrived_at;
                step.effects.push(Effect::Release(sandbox.clone()));
                let note = Note::Released { passage, held };
                step.note(Some(&pod.name), Some(sandbox), note);
                wait.is_held = false;
            }
            if is_followed && step.now < wait.deadline {
                self.gate.waits.push(wait);
            }
        }
    }

    /// `None` holds on.
    fn review(&mut self, wait: &mut Wait) -> Option<Passage> {
        if let Some(passage) = self.exemption(wait) {
            return Some(passage);
        }
        // A runtime that announces no timeout may give up before the gate does.
        let is_abandoned = (self.gate.patience).is_none_or(|it| self.now >= wait.arrived_at + it);
        let is_due = is_abandoned || self.now >= wait.deadline;
        let (mut skipped, mut blocking) = (None, None);
        for (awaited, has_come) in self.progress(wait) {
            let failing = self.gate.failing.get(&awaited);
            if has_come {
                self.gate.failing.retain(|it, _| is_due || *it != awaited);
            } else if failing.is_some_and(|it| it.is_given_up) {
                skipped.get_or_insert(awaited);
            } else {
                if is_due && wait.is_held {
                    let failing = self.gate.failing.entry(awaited.clone()).or_default();
                    (failing.timeouts, failing.is_given_up) = (failing.timeouts + 1, true);
                    failing.overdue = self.feed.last_change(&wait.hook.sandbox).unwrap_or(0);
                }
                blocking.get_or_insert(awaited);
            }
        }
        match blocking {
            _ if is_abandoned => Some(Passage::NotGated),
            Some(awaited) => is_due.then_some(Passage::TimedOut(awaited)),
            None => Some(skipped.map_or(Passage::InForce, Passage::Open)),
        }
    }

    /// Why the sandbox cannot be waited for.
    fn exemption(&self, wait: &Wait) -> Option<Passage> {
        let hook = &wait.hook;
        let pod = self.pods.of(&hook.pod).map(|known| &known.pod);
        let sandbox = self.sandboxes.all.get(&hook.sandbox);
        let has_opted_out = pod.map_or(hook.marks.opted_out, |pod| pod.opted_out);
        if hook.netns_path.is_none() {
            Some(Passage::HostNetwork)
        } else if has_opted_out || self.settings.excludes(&hook.pod.name) {
            Some(Passage::OptedOut)
        } else if hook.marks.is_static && pod.is_none() {
            Some(Passage::NoMirror)
        } else if sandbox.is_none() || pod.is_some_and(|pod| !pod.is_live()) {
            Some(Passage::Ended)
        } else {
            let lacks_some = |it: &Sandbox| it.ips().is_empty() || !hook.ips.is_within(it.assigned);
            let is_beyond_help = sandbox.is_some_and(|it| it.hook_ips.is_none() && lacks_some(it));
            is_beyond_help.then_some(Passage::NoAddress)
        }
    }

    /// Whether each thing has come. What can only follow a missing one is left out, and so not blamed.
    fn progress(&self, wait: &mut Wait) -> Vec<(Awaited, bool)> {
        let Hook { sandbox, pod, .. } = &wait.hook;
        let is_addressed =
            (self.sandboxes.all.get(sandbox)).is_some_and(|it| it.hook_ips.is_none());
        let mut progress = vec![(Awaited::Address, is_addressed)];
        wait.settles_at = None;
        let Some(settings) = self.settings.gate.as_ref().filter(|_| is_addressed) else {
            return progress;
        };
        let has_labels = self.pods.of(pod).is_some() || !self.settings.has_apiserver;
        let is_settled = !self.settings.targets.annotation || {
            let settles_at = (self.starts.published_since(&pod.name, sandbox))
                .map(|published_at| published_at + settings.settle);
            wait.settles_at = settles_at.filter(|&at| self.now < at);
            settles_at.is_some_and(|at| at <= self.now)
        };
        progress.push((Awaited::Apiserver, has_labels && is_settled));
        if let Some(change) = self.feed.last_change(sandbox).filter(|_| has_labels) {
            progress.extend(self.acknowledgements(settings, &pod.name.namespace, change));
        }
        progress
    }

    fn acknowledgements(
        &self,
        settings: &GateSettings,
        namespace: &str,
        change: u64,
    ) -> impl Iterator<Item = (Awaited, bool)> {
        settings.subscribers.iter().map(move |name| {
            let has_come = self.gate.has_acknowledged(name, namespace, change);
            (Awaited::Subscriber(name.clone()), has_come)
        })
    }
}
