//! The last part of a hold, for pods that name peers. A pod's IPs are in force on its own node, and
//! it waits until an endpoint on each of its peers' nodes has accepted a connection from it.
//!
//! `annotation` says which peers a pod names, `lookup` and `services` find their endpoints, `choice`
//! picks among those, and `dialling` paces the attempts.

mod annotation;
mod choice;
mod dialling;
mod lookup;
mod services;
mod wait;

use std::collections::BTreeMap;

use self::{dialling::DialBudget, wait::PeerWait};
pub use self::{lookup::PeerLookup, services::Services};
use super::{Answer, GateContext};
use crate::{CallId, Dial, DialResult, Effect, GateCall, Time, step::Step};

#[derive(Default)]
pub struct Peers {
    waits: BTreeMap<CallId, PeerWait>,
    pub services: Services,
    budget: DialBudget,
}

impl Peers {
    pub fn deadline(&self) -> Option<Time> {
        self.waits.values().map(PeerWait::next_review_at).min()
    }

    pub(super) fn begin(
        &mut self,
        id: CallId,
        call: GateCall,
        lookup: PeerLookup,
        step: &mut Step,
    ) {
        let wait = PeerWait::begin(call, lookup, step);
        let patience = wait.plugin_gives_up_at() - step.now;
        step.effects.push(Effect::ExtendHold(id, patience));
        self.waits.insert(id, wait);
    }

    pub(super) fn hung_up(&mut self, id: CallId) {
        if let Some(wait) = self.waits.get_mut(&id) {
            wait.has_hung_up = true;
        }
    }

    pub fn apply_result(&mut self, dial: &Dial, result: DialResult) {
        self.budget.open = self.budget.open.saturating_sub(1);
        if let Some(wait) = self.waits.get_mut(&dial.call) {
            wait.apply_result(dial, result);
        }
    }

    /// Returns the calls whose wait is over, and makes the attempts that are due for the others.
    pub(super) fn review(&mut self, node: &GateContext, step: &mut Step) -> Vec<Answer> {
        let mut answers = Vec::new();
        self.waits.retain(|&id, wait| {
            let Some(outcome) = wait.review(node, &mut self.services, step) else {
                return true;
            };
            answers.push((id, wait.call.clone(), outcome));
            false
        });
        self.budget.dialling_pods = self.waits.values().filter(|it| it.is_dialling()).count();
        for (&id, wait) in &mut self.waits {
            wait.dial_if_due(id, node, &mut self.budget, step);
        }
        answers
    }
}
