//! Answers each call of our CNI plugin: once the sandbox's IP is in force, or at the timeout.
//!
//! Each call has its own `Wait`, which is independent of all others. `engine` and `subscribers`
//! track what the dataplanes have applied, and `presence` whether the gate is in the chain.

mod context;
mod engine;
mod presence;
mod subscribers;
mod wait;

use std::{collections::BTreeMap, sync::Arc};

pub use self::context::GateContext;
use self::{engine::EngineEvidence, presence::Presence, subscribers::Subscribers, wait::Wait};
use crate::{Awaited, CallId, Effect, GateCall, GateOutcome, GateSettings, Time, step::Step};

#[derive(Default)]
pub struct Gate {
    waits: BTreeMap<CallId, Wait>,
    pub subscribers: Subscribers,
    pub engine: EngineEvidence,
    presence: Presence,
}

impl Gate {
    pub fn deadline(&self) -> Option<Time> {
        let waits = self.waits.values().map(Wait::next_review_at);
        waits.chain(self.engine.deadline()).min()
    }

    pub fn awaits_backstop(&self) -> bool {
        (self.waits.values()).any(|wait| wait.awaited == Some(Awaited::Backstop))
    }

    /// Why the gate is not in the CNI chain, if it is not.
    pub fn problem(&self) -> Option<Arc<str>> {
        self.presence.problem()
    }

    pub fn chain_changed(&mut self, state: Result<(), Arc<str>>, now: Time) {
        self.presence.update(state, now);
    }

    pub fn called(&mut self, id: CallId, call: GateCall, settings: &GateSettings) {
        self.presence.clear_bypass();
        self.waits.insert(id, Wait::new(call, settings));
    }

    pub fn hung_up(&mut self, id: CallId) {
        if let Some(wait) = self.waits.get_mut(&id) {
            wait.has_hung_up = true;
        }
    }

    /// Answers the calls whose wait is over, and returns them.
    pub fn review(&mut self, node: &GateContext, step: &mut Step) -> Vec<(GateCall, GateOutcome)> {
        self.presence.look_for_bypass(node.sandboxes);
        self.engine.follow(node, step.now);
        let mut answered = Vec::new();
        self.waits.retain(|&id, wait| {
            let Some(outcome) = wait.review(node, &self.subscribers, &self.engine, step) else {
                return true;
            };
            step.effects.push(Effect::Answer(id, outcome.clone()));
            answered.push((wait.call.clone(), outcome));
            false
        });
        let waits = self.waits.values().filter(|it| it.needs_evidence());
        let calls = waits.map(|wait| &wait.call);
        self.engine.ask_if_due(&Vec::from_iter(calls), node, step);
        answered
    }
}
