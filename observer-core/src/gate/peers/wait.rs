//! One pod's wait for its peers, and the reports on how each ended.

use std::sync::Arc;

use super::{
    choice,
    dialling::{DialBudget, Target},
    lookup::PeerLookup,
    services::Services,
};
use crate::{
    Awaited, CallId, Dial, DialResult, Endpoint, GateCall, GateOutcome, Note, PeerOutcome,
    PeerReport, Time, gate::GateContext, step::Step, timers,
};

/// Keeps an Event short. `explain` and the record have them all.
const MAX_FAILURES_TOLD: usize = 4;

pub struct PeerWait {
    pub call: GateCall,
    pub has_hung_up: bool,
    began_at: Time,
    deadline: Time,
    lookup: PeerLookup,
    targets: Vec<Target>,
    next_attempts_at: Time,
    /// One sentence for each. They name no endpoint or node, which may be another tenant's.
    failures: Vec<String>,
}

impl PeerWait {
    pub fn begin(call: GateCall, lookup: PeerLookup, step: &mut Step) -> Self {
        let mut wait = Self {
            has_hung_up: false,
            began_at: step.now,
            deadline: (step.now + timers::MAX_PEER_WAIT).min(call.at + timers::MAX_GATE_TIMEOUT),
            lookup,
            targets: Vec::new(),
            next_attempts_at: step.now,
            failures: Vec::new(),
            call,
        };
        wait.call.note(Note::AwaitingPeers, step);
        for text in std::mem::take(&mut wait.lookup.malformed) {
            wait.report(text, None, PeerOutcome::Malformed, step);
        }
        wait
    }

    pub fn next_review_at(&self) -> Time {
        let attempts = self.is_dialling().then_some(self.next_attempts_at);
        let times = attempts.into_iter().chain(self.lookup.retry_at);
        times.fold(self.deadline, Time::min)
    }

    /// When the plugin lets the sandbox go on without an answer.
    pub fn plugin_gives_up_at(&self) -> Time {
        self.deadline + timers::PLUGIN_GRACE
    }

    pub fn is_dialling(&self) -> bool {
        !self.targets.is_empty()
    }

    pub fn apply_result(&mut self, dial: &Dial, result: DialResult) {
        let mut targets = self.targets.iter_mut();
        if let Some(target) = targets.find(|it| it.endpoint.address == dial.to) {
            target.apply_result(dial, result);
        }
    }

    /// Returns the call's outcome, or `None` if it must go on waiting. No peer changes that outcome.
    pub fn review(
        &mut self,
        node: &GateContext,
        services: &mut Services,
        step: &mut Step,
    ) -> Option<GateOutcome> {
        self.follow(services, step);
        let is_done = self.lookup.unread.is_empty() && self.targets.is_empty();
        let outcome = match self.interruption(node, step.now) {
            Some(outcome) => {
                self.report_rest(PeerOutcome::Interrupted, PeerOutcome::Interrupted, step);
                outcome
            }
            None if is_done || self.deadline <= step.now => {
                self.report_rest(PeerOutcome::Unread, PeerOutcome::TimedOut, step);
                GateOutcome::InForce
            }
            None => return None,
        };
        if !self.failures.is_empty() && outcome == GateOutcome::InForce {
            let failures = self.failures.join(" ").into();
            self.call.note(Note::PeersNotReached(failures), step);
        }
        (self.call).note_release(&outcome, self.plugin_gives_up_at(), step);
        Some(outcome)
    }

    /// The outcome, if the hold ends for a reason that says nothing about the peers.
    fn interruption(&self, node: &GateContext, now: Time) -> Option<GateOutcome> {
        // The plugin knows that the IPs are in force, so it has let the sandbox go on.
        if self.has_hung_up || now >= self.plugin_gives_up_at() {
            return Some(GateOutcome::InForce);
        }
        let lacking = if !node.has_live_pod(&self.call.pod) {
            Awaited::Pod
        } else if node.sandboxes.get(&self.call.sandbox).is_none() {
            Awaited::Address
        } else {
            return None;
        };
        Some(match node.is_strict_with(&self.call.pod) {
            true => GateOutcome::Refused(lacking),
            false => GateOutcome::Ended,
        })
    }

    /// Takes in what has been learnt since the last step.
    fn follow(&mut self, services: &mut Services, step: &mut Step) {
        self.lookup.follow(services, step);
        if self.lookup.unread.is_empty() && !self.lookup.read.is_empty() {
            let choice = choice::choose(&std::mem::take(&mut self.lookup.read), &self.call);
            self.targets = choice.targets;
            for (peer, outcome) in choice.left_out {
                self.report(peer, None, outcome, step);
            }
        }
        for target in Vec::from_iter(self.targets.extract_if(.., |it| it.outcome.is_some())) {
            if let Some(outcome) = target.outcome {
                self.report(target.peer, Some(target.endpoint), outcome, step);
            }
        }
    }

    pub fn dial_if_due(
        &mut self,
        call: CallId,
        node: &GateContext,
        budget: &mut DialBudget,
        step: &mut Step,
    ) {
        if self.is_dialling()
            && self.next_attempts_at <= step.now
            && let Some(from) = node.sandboxes.get(&self.call.sandbox)
        {
            self.next_attempts_at = step.now + budget.pause_for(self.targets.len());
            for target in &mut self.targets {
                target.dial(call, from, budget, step);
            }
        }
    }

    fn report_rest(&mut self, if_unread: PeerOutcome, if_dialled: PeerOutcome, step: &mut Step) {
        for peer in std::mem::take(&mut self.lookup.unread) {
            self.report(peer, None, if_unread, step);
        }
        for (peer, _) in std::mem::take(&mut self.lookup.read) {
            self.report(peer, None, PeerOutcome::Interrupted, step);
        }
        for target in std::mem::take(&mut self.targets) {
            self.report(target.peer, Some(target.endpoint), if_dialled, step);
        }
    }

    fn report(
        &mut self,
        name: impl ToString,
        endpoint: Option<Endpoint>,
        outcome: PeerOutcome,
        step: &mut Step,
    ) {
        let name = name.to_string();
        let failure = format!("{name}: {outcome}.");
        let has_room = self.failures.len() < MAX_FAILURES_TOLD;
        if outcome.is_failure() && has_room && !self.failures.contains(&failure) {
            self.failures.push(failure);
        }
        let report = PeerReport {
            name: name.into(),
            endpoint: endpoint.map(|it| (it.address, it.node)),
            outcome,
            waited: step.now.min(self.plugin_gives_up_at()) - self.began_at,
        };
        self.call.note(Note::Peer(Arc::new(report)), step);
    }
}
