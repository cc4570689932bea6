//! Answers each call of our CNI plugin: once the sandbox's IP is in force, or at the timeout.
//!
//! Each call has its own `Wait`, which is independent of all others. `engine` and `subscribers`
//! track what the dataplanes have applied, and `presence` whether the gate is in the chain. A call
//! whose pod names `peers` goes on to wait for those.

mod context;
mod engine;
mod peers;
mod presence;
mod subscribers;
mod wait;

use std::{collections::BTreeMap, sync::Arc};

pub use self::context::GateContext;
use self::{
    engine::EngineEvidence,
    peers::Peers,
    presence::Presence,
    subscribers::Subscribers,
    wait::{Progress, Wait},
};
use crate::{Awaited, CallId, GateCall, GateOutcome, GateSettings, Time, step::Step};

type Answer = (CallId, GateCall, GateOutcome);

#[derive(Default)]
pub struct Gate {
    waits: BTreeMap<CallId, Wait>,
    pub subscribers: Subscribers,
    pub engine: EngineEvidence,
    pub peers: Peers,
    presence: Presence,
}

impl Gate {
    pub fn deadline(&self) -> Option<Time> {
        let waits = self.waits.values().map(Wait::next_review_at);
        waits
            .chain(self.engine.deadline())
            .chain(self.peers.deadline())
            .min()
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
        self.peers.hung_up(id);
    }

    /// Returns the calls whose hold is over.
    pub fn review(&mut self, node: &GateContext, step: &mut Step) -> Vec<Answer> {
        self.presence.look_for_bypass(node.sandboxes);
        self.engine.follow(node, step.now);
        self.peers.services.forget_old(step.now);
        let mut answers = Vec::new();
        self.waits.retain(|&id, wait| {
            match wait.review(node, &self.subscribers, &self.engine, step) {
                Progress::Waiting => {
                    wait.look_up_peers(&mut self.peers.services, step);
                    return true;
                }
                Progress::AwaitsPeers(lookup) => {
                    self.peers.begin(id, wait.call.clone(), lookup, step)
                }
                Progress::Over(outcome) => answers.push((id, wait.call.clone(), outcome)),
            }
            false
        });
        answers.extend(self.peers.review(node, step));
        let waits = self.waits.values().filter(|it| it.needs_evidence());
        let calls = waits.map(|wait| &wait.call);
        self.engine.ask_if_due(&Vec::from_iter(calls), node, step);
        answers
    }
}
