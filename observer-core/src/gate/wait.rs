//! One call at the gate: the conditions for its sandbox's IP to be in force, and the outcome if
//! they are not met.

use std::time::Duration;

use super::{
    context::GateContext,
    engine::EngineEvidence,
    peers::{PeerLookup, Services},
    subscribers::Subscribers,
};
use crate::{
    Awaited, Claim, GateCall, GateOutcome, GateSettings, Note, Time, pods::TrackedPod,
    sandbox::Sandbox, step::Step,
};

pub struct Wait {
    pub call: GateCall,
    deadline: Time,
    pub has_hung_up: bool,
    /// Until the pod has been seen, its absence may only mean that the watch lags.
    has_seen_pod: bool,
    /// When the settle time ends.
    settles_at: Time,
    /// Since when this pod and another have both shown the IPs, while they do.
    shared_since: Option<Time>,
    /// For how long they did. An engine that lags takes both for the owner for as long.
    shared_for: Duration,
    /// The first condition that did not hold at the last review.
    pub awaited: Option<Awaited>,
    /// The peers that the pod named when it was first seen.
    peers: Option<PeerLookup>,
}

pub enum Progress {
    Waiting,
    /// The IPs are in force.
    AwaitsPeers(PeerLookup),
    Over(GateOutcome),
}

impl Wait {
    pub fn new(call: GateCall, settings: &GateSettings) -> Self {
        Self {
            deadline: call.at + call.timeout.min(settings.timeout),
            has_hung_up: false,
            has_seen_pod: false,
            settles_at: call.at,
            shared_since: None,
            shared_for: Duration::ZERO,
            awaited: None,
            peers: None,
            call,
        }
    }

    pub fn next_review_at(&self) -> Time {
        match self.awaited {
            Some(Awaited::Settle) => self.settles_at.min(self.deadline),
            _ => self.deadline,
        }
    }

    pub fn needs_evidence(&self) -> bool {
        use Awaited::{Engine, Leftover, Policies, SoleOwner};
        matches!(
            self.awaited,
            Some(SoleOwner | Policies | Leftover(_) | Engine(_))
        )
    }

    pub fn look_up_peers(&mut self, services: &mut Services, step: &mut Step) {
        if let Some(peers) = &mut self.peers {
            peers.follow(services, step);
        }
    }

    pub fn review(
        &mut self,
        node: &GateContext,
        subscribers: &Subscribers,
        engine: &EngineEvidence,
        step: &mut Step,
    ) -> Progress {
        let is_new = self.awaited.is_none();
        let sandbox = node.sandboxes.get(&self.call.sandbox);
        // The plugin gave up before the daemon read the call. Nothing is journaled here, since the
        // sandbox is counted as not gated when the runtime lists it.
        if is_new
            && sandbox.is_none_or(Sandbox::is_confirmed)
            && step.now >= self.call.gives_up_at()
        {
            return Progress::Over(self.call.unanswered());
        }
        if is_new {
            self.call
                .note(Note::Called(self.describe_conditions(node).into()), step);
        }
        if !self.has_seen_pod {
            self.look_for_pod(node, step);
        }
        let outcome = match self.reason_not_to_wait(node, step.now) {
            Some(outcome) => outcome,
            None => match self.advance(node, subscribers, engine, step.now) {
                Ok(()) => match self.peers.take() {
                    Some(lookup) => return Progress::AwaitsPeers(lookup),
                    None => GateOutcome::InForce,
                },
                Err(awaited) if step.now < self.deadline => {
                    self.wait_for(awaited, step);
                    return Progress::Waiting;
                }
                Err(awaited) if node.is_strict_with(&self.call.pod) => {
                    GateOutcome::Refused(awaited)
                }
                Err(awaited) => GateOutcome::TimedOut(awaited),
            },
        };
        (self.call).note_release(&outcome, self.call.gives_up_at(), step);
        Progress::Over(outcome)
    }

    fn look_for_pod(&mut self, node: &GateContext, step: &mut Step) {
        let tracked = node.pods.of(&self.call.pod);
        self.has_seen_pod = tracked.is_some() || node.pods.was_deleted(&self.call.pod);
        match tracked.and_then(PeerLookup::of) {
            Some(_) if !node.gate.awaits_peers => self.call.note(Note::PeersIgnored, step),
            peers => self.peers = peers,
        }
    }

    fn wait_for(&mut self, awaited: Awaited, step: &mut Step) {
        if self.awaited.as_ref() != Some(&awaited) {
            self.awaited = Some(awaited.clone());
            self.call.note(Note::Waiting(awaited), step);
        }
    }

    fn reason_not_to_wait(&self, node: &GateContext, now: Time) -> Option<GateOutcome> {
        let call = &self.call;
        if now >= call.gives_up_at() {
            return Some(call.unanswered());
        }
        if self.has_hung_up {
            return Some(GateOutcome::Ended);
        }
        let pod = node.pods.of(&call.pod).map(|tracked| tracked.pod());
        let sandbox = node.sandboxes.get(&call.sandbox);
        // Kubelet starts a pod's containers even if it was deleted during the hold, so a strict
        // gate must refuse such a pod.
        let is_gone = self.has_seen_pod && !node.has_live_pod(&call.pod);
        if node.is_strict_with(&call.pod) {
            return is_gone.then_some(GateOutcome::Refused(Awaited::Pod));
        }
        let has_opted_out = pod.map_or(call.annotations.opted_out, |pod| pod.opted_out);
        if has_opted_out || node.settings.excludes(&call.pod.name) {
            return Some(GateOutcome::OptedOut);
        }
        match sandbox {
            _ if is_gone => Some(GateOutcome::Ended),
            None => Some(GateOutcome::Ended),
            Some(_) if call.annotations.is_static && pod.is_none() => Some(GateOutcome::NoMirror),
            Some(sandbox)
                if sandbox.set_up().has_checked_result() && !self.has_ips_of_call(sandbox) =>
            {
                Some(GateOutcome::NoAddress)
            }
            Some(_) => None,
        }
    }

    fn has_ips_of_call(&self, sandbox: &Sandbox) -> bool {
        sandbox.set_up().has_checked_result()
            && sandbox.addresses().assigned() == self.call.ips
            && !sandbox.ips().is_empty()
    }

    /// The conditions that `advance` waits for besides the sandbox's IPs, as `explain` shows them.
    fn describe_conditions(&self, node: &GateContext) -> String {
        let mut conditions = Vec::new();
        if node.settings.targets.writes() {
            conditions.push(Awaited::Write);
            conditions.extend(self.needs_backstop(node).then_some(Awaited::Backstop));
            conditions.push(Awaited::SoleOwner);
            conditions.extend((!node.gate.settle.is_zero()).then_some(Awaited::Settle));
        }
        conditions.extend(
            node.gate
                .subscribers
                .iter()
                .cloned()
                .map(Awaited::Subscriber),
        );
        conditions.extend(node.gate.engine.map(Awaited::Engine));
        Vec::from_iter(conditions.iter().map(Awaited::to_string)).join(", ")
    }

    /// Goes through the conditions in order, and returns the first that is not met. The engine
    /// comes last, so that its evidence is fresh when the pod is released.
    fn advance(
        &mut self,
        node: &GateContext,
        subscribers: &Subscribers,
        engine: &EngineEvidence,
        now: Time,
    ) -> Result<(), Awaited> {
        let sandbox = node.sandboxes.get(&self.call.sandbox);
        let sandbox = (sandbox.filter(|it| self.has_ips_of_call(it))).ok_or(Awaited::Address)?;
        if node.settings.has_apiserver {
            let tracked = node.pods.of(&self.call.pod).ok_or(Awaited::Pod)?;
            if node.settings.targets.writes() {
                self.check_publication(sandbox, tracked, node)?;
                self.check_sole_owner(sandbox, tracked, node, engine, now)?;
                // The settle time also starts again when what this pod says about its IPs changes.
                self.settles_at = (self.settles_at).max(tracked.changed_at() + node.gate.settle);
                require(self.settles_at <= now, Awaited::Settle)?;
            }
        }
        check_subscribers(sandbox, subscribers, node)?;
        match node.gate.engine {
            Some(kind) => engine.check(kind, sandbox, self.shared_for, now),
            None => Ok(()),
        }
    }

    fn check_publication(
        &self,
        sandbox: &Sandbox,
        tracked: &TrackedPod,
        node: &GateContext,
    ) -> Result<(), Awaited> {
        let (pod, ips) = (tracked.pod(), sandbox.ips());
        // The receipt must name this sandbox, or the IPs may be those of an earlier one.
        let is_written = match node.settings.targets.status {
            true => {
                pod.receipt_names(sandbox.id()) && pod.status().is_some_and(|it| ips.is_within(it))
            }
            false => pod.is_annotated_with(sandbox.id(), ips),
        };
        // A write that took the IPs back may still be on its way, although the sandbox has them again.
        let may_change = node.publisher.is_changing_ips_of(pod) || tracked.is_outdated();
        require(is_written && !may_change, Awaited::Write)?;

        if self.needs_backstop(node) {
            let is_pinned = pod.active_claim().is_some_and(Claim::is_pinned);
            require(node.has_backstop && is_pinned, Awaited::Backstop)?;
        }
        Ok(())
    }

    fn check_sole_owner(
        &mut self,
        sandbox: &Sandbox,
        tracked: &TrackedPod,
        node: &GateContext,
        engine: &EngineEvidence,
        now: Time,
    ) -> Result<(), Awaited> {
        let heeds_finished =
            (node.gate.engine).is_some_and(|kind| engine.heeds_finished_pods(kind, sandbox.id()));
        let mut others = node.pods.others_showing(sandbox.ips(), &tracked.pod().name);
        if others.any(|it| it.is_live() || heeds_finished) {
            let shown_at = tracked.changed_at().max(sandbox.created_at());
            self.shared_since.get_or_insert(shown_at);
            return Err(Awaited::SoleOwner);
        }
        if let Some(since) = self.shared_since.take() {
            self.shared_for = now - since;
            self.settles_at = now + node.gate.settle;
        }
        Ok(())
    }

    /// Without the backstop, kubelet can erase the IP between the pod's release and its first
    /// instruction.
    fn needs_backstop(&self, node: &GateContext) -> bool {
        node.settings.pins_claims_of(&self.call.pod.name)
    }
}

fn check_subscribers(
    sandbox: &Sandbox,
    subscribers: &Subscribers,
    node: &GateContext,
) -> Result<(), Awaited> {
    for name in &node.gate.subscribers {
        let sent = node.feed.sent(sandbox.id());
        let sent = sent.filter(|(record, _)| record.ips == sandbox.ips());
        let (record, change) = sent.ok_or(Awaited::Subscriber(name.clone()))?;
        let has_labels = record.identity.is_some() || !node.settings.has_apiserver;
        require(has_labels, Awaited::Labels)?;
        let namespace = &sandbox.pod().name.namespace;
        let has_acknowledged = subscribers.have_acknowledged(name, namespace, change);
        require(has_acknowledged, Awaited::Subscriber(name.clone()))?;
    }
    Ok(())
}

fn require(holds: bool, otherwise: Awaited) -> Result<(), Awaited> {
    if holds { Ok(()) } else { Err(otherwise) }
}
