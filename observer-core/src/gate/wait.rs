//! One call at the gate: what "in force" asks of its sandbox, and what happens without that.

use super::{engine::EngineEvidence, subscribers::Subscribers, view::View};
use crate::{
    Awaited, Claim, GateCall, GateSettings, Note, Passage, Time, pods::TrackedPod,
    sandbox::Sandbox, step::Step,
};

pub struct Wait {
    pub call: GateCall,
    deadline: Time,
    is_strict: bool,
    pub has_hung_up: bool,
    /// Without this, a pod that is missing may be one that the watch has yet to show.
    has_seen_pod: bool,
    /// The settle time starts again with each change to who shows the IPs.
    settles_at: Time,
    /// The first condition that did not hold at the last review.
    pub awaited: Option<Awaited>,
}

impl Wait {
    pub fn new(call: GateCall, settings: &GateSettings) -> Self {
        Self {
            deadline: call.at + call.timeout.min(settings.timeout),
            is_strict: settings.strictness.covers(&call.pod.name.namespace),
            has_hung_up: false,
            has_seen_pod: false,
            settles_at: call.at,
            awaited: None,
            call,
        }
    }

    pub fn wake_up(&self) -> Time {
        match self.awaited {
            Some(Awaited::Settle) => self.settles_at.min(self.deadline),
            _ => self.deadline,
        }
    }

    fn note(&self, note: Note, step: &mut Step) {
        step.note(Some(&self.call.pod.name), Some(&self.call.sandbox), note);
    }

    /// `None` holds on.
    pub fn review(
        &mut self,
        view: &View,
        subscribers: &Subscribers,
        engine: &EngineEvidence,
        step: &mut Step,
    ) -> Option<Passage> {
        let is_new = self.awaited.is_none();
        let sandbox = view.sandboxes.get(&self.call.sandbox);
        // The call has lain unread. A sandbox is counted as not gated when the runtime lists it.
        if is_new
            && sandbox.is_none_or(Sandbox::is_confirmed)
            && step.now >= self.call.gives_up_at()
        {
            return Some(self.call.unanswered());
        }
        if is_new {
            self.note(Note::Called(self.conditions(view).into()), step);
        }
        let passage = match self.reason_not_to_wait(view, step.now) {
            Some(passage) => passage,
            None => match self.check(view, subscribers, engine, step.now) {
                Ok(()) => Passage::InForce,
                Err(awaited) if step.now < self.deadline => {
                    if self.awaited.replace(awaited.clone()).as_ref() != Some(&awaited) {
                        self.note(Note::Waiting(awaited), step);
                    }
                    return None;
                }
                Err(awaited) if self.is_strict => Passage::Refused(awaited),
                Err(awaited) => Passage::TimedOut(awaited),
            },
        };
        let released = Note::Released {
            passage: passage.clone(),
            held: step.now.min(self.call.gives_up_at()) - self.call.at,
        };
        self.note(released, step);
        Some(passage)
    }

    fn reason_not_to_wait(&mut self, view: &View, now: Time) -> Option<Passage> {
        let call = &self.call;
        if now >= call.gives_up_at() {
            return Some(call.unanswered());
        }
        if self.has_hung_up {
            return Some(Passage::Ended);
        }
        let pod = view.pods.of(&call.pod).map(|tracked| tracked.pod());
        self.has_seen_pod |= pod.is_some() || view.pods.was_deleted(&call.pod);
        let sandbox = view.sandboxes.get(&call.sandbox);
        // Kubelet starts the containers of a pod that is deleted during its hold.
        let is_gone = self.has_seen_pod && !pod.is_some_and(|pod| pod.is_live());
        if self.is_strict {
            return is_gone.then_some(Passage::Refused(Awaited::Pod));
        }
        let has_opted_out = pod.map_or(call.marks.opted_out, |pod| pod.opted_out);
        if has_opted_out || view.settings.excludes(&call.pod.name) {
            return Some(Passage::OptedOut);
        }
        match sandbox {
            _ if is_gone => Some(Passage::Ended),
            None => Some(Passage::Ended),
            Some(_) if call.marks.is_static && pod.is_none() => Some(Passage::NoMirror),
            Some(sandbox)
                if sandbox.set_up().has_checked_result() && !self.is_addressed(sandbox) =>
            {
                Some(Passage::NoAddress)
            }
            Some(_) => None,
        }
    }

    fn is_addressed(&self, sandbox: &Sandbox) -> bool {
        sandbox.set_up().has_checked_result()
            && sandbox.addresses().assigned() == self.call.ips
            && !sandbox.ips().is_empty()
    }

    /// What `check` asks beyond the sandbox's IPs, for `explain`.
    fn conditions(&self, view: &View) -> String {
        let mut conditions = Vec::new();
        if view.settings.targets.writes() {
            conditions.push(Awaited::Write);
            conditions.extend(self.needs_backstop(view).then_some(Awaited::Backstop));
            conditions.push(Awaited::SoleOwner);
            conditions.extend((!view.gate.settle.is_zero()).then_some(Awaited::Settle));
        }
        conditions.extend(
            view.gate
                .subscribers
                .iter()
                .cloned()
                .map(Awaited::Subscriber),
        );
        conditions.extend(view.gate.engine.map(Awaited::Engine));
        Vec::from_iter(conditions.iter().map(Awaited::to_string)).join(", ")
    }

    /// The engine comes last, so that its evidence is fresh when the pod goes.
    fn check(
        &mut self,
        view: &View,
        subscribers: &Subscribers,
        engine: &EngineEvidence,
        now: Time,
    ) -> Result<(), Awaited> {
        let sandbox = view.sandboxes.get(&self.call.sandbox);
        let sandbox = (sandbox.filter(|it| self.is_addressed(it))).ok_or(Awaited::Address)?;
        if view.settings.has_apiserver {
            let tracked = view.pods.of(&self.call.pod).ok_or(Awaited::Pod)?;
            if view.settings.targets.writes() {
                self.check_publication(sandbox, tracked, view, now)?;
            }
        }
        for name in &view.gate.subscribers {
            let told = view.feed.told(sandbox.id());
            let told = told.filter(|(record, _)| record.ips == sandbox.ips());
            let (record, change) = told.ok_or(Awaited::Subscriber(name.clone()))?;
            let has_labels = record.identity.is_some() || !view.settings.has_apiserver;
            require(has_labels, Awaited::Labels)?;
            let namespace = &sandbox.pod().name.namespace;
            let has_acknowledged = subscribers.have_acknowledged(name, namespace, change);
            require(has_acknowledged, Awaited::Subscriber(name.clone()))?;
        }
        match view.gate.engine {
            Some(kind) if !engine.polices(sandbox, self.call.at, now) => Err(Awaited::Engine(kind)),
            _ => Ok(()),
        }
    }

    fn check_publication(
        &mut self,
        sandbox: &Sandbox,
        tracked: &TrackedPod,
        view: &View,
        now: Time,
    ) -> Result<(), Awaited> {
        let (pod, ips) = (tracked.pod(), sandbox.ips());
        // The receipt must name this sandbox, or the IPs may be those of an earlier one.
        let is_written = match view.settings.targets.status {
            true => {
                pod.receipt_names(sandbox.id()) && pod.status().is_some_and(|it| ips.is_within(it))
            }
            false => pod.is_annotated_with(sandbox.id(), ips),
        };
        require(is_written, Awaited::Write)?;

        if self.needs_backstop(view) {
            let is_pinned = pod.active_claim().is_some_and(Claim::is_pinned);
            require(view.has_backstop && is_pinned, Awaited::Backstop)?;
        }

        require(!view.pods.others_show(ips, &pod.name), Awaited::SoleOwner)?;
        if self.awaited == Some(Awaited::SoleOwner) {
            self.settles_at = now + view.gate.settle;
        }
        self.settles_at = self.settles_at.max(tracked.changed_at() + view.gate.settle);
        require(self.settles_at <= now, Awaited::Settle)
    }

    /// Without it, kubelet can erase the IP between the release and the pod's first instruction.
    fn needs_backstop(&self, view: &View) -> bool {
        view.settings.pins_claims_of(&self.call.pod.name)
    }
}

fn require(holds: bool, otherwise: Awaited) -> Result<(), Awaited> {
    if holds { Ok(()) } else { Err(otherwise) }
}
