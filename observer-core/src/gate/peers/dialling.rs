//! When to make the next attempt at each endpoint.

use std::time::Duration;

use crate::{
    CallId, Dial, DialResult, Effect, Endpoint, MAX_OPEN_DIALS, Peer, PeerOutcome,
    sandbox::Sandbox, step::Step, timers,
};

/// So no server sees more connections than this from one pod.
const MAX_OPEN_PER_ENDPOINT: u8 = 3;

/// What all held pods of the node share.
#[derive(Default)]
pub struct DialBudget {
    pub open: usize,
    pub dialling_pods: usize,
}

impl DialBudget {
    /// Each pod gets an equal share of the node's rate, however many endpoints it has.
    pub(super) fn pause_for(&self, endpoints: usize) -> Duration {
        let shares = (self.dialling_pods.max(1) * endpoints) as u32;
        timers::BETWEEN_DIALS.max(timers::BETWEEN_DIALS_OF_NODE * shares)
    }
}

/// An endpoint that a pod waits for.
pub(super) struct Target {
    pub peer: Peer,
    pub endpoint: Endpoint,
    /// `None` while the attempts go on.
    pub outcome: Option<PeerOutcome>,
    open: u8,
    has_long_attempt: bool,
    was_tried: bool,
}

impl Target {
    pub fn new(peer: Peer, endpoint: Endpoint) -> Self {
        Self {
            peer,
            endpoint,
            outcome: None,
            open: 0,
            has_long_attempt: false,
            was_tried: false,
        }
    }

    /// Makes an attempt, unless too many are open.
    pub fn dial(&mut self, call: CallId, from: &Sandbox, budget: &mut DialBudget, step: &mut Step) {
        let (Some(path), Some(ids)) = (from.netns().path(), from.netns().ids()) else {
            return;
        };
        if self.open == MAX_OPEN_PER_ENDPOINT || budget.open >= MAX_OPEN_DIALS {
            return;
        }
        step.effects.push(Effect::Dial(Dial {
            call,
            netns_path: path.clone(),
            netns_inode: ids.inode,
            to: self.endpoint.address,
            timeout: match self.has_long_attempt {
                true => timers::SHORT_DIAL,
                false => timers::LONG_DIAL,
            },
            looks_for_redirect: !self.was_tried,
        }));
        (self.has_long_attempt, self.was_tried) = (true, true);
        self.open += 1;
        budget.open += 1;
    }

    pub fn apply_result(&mut self, dial: &Dial, result: DialResult) {
        self.open = self.open.saturating_sub(1);
        self.has_long_attempt &= dial.timeout != timers::LONG_DIAL;
        self.outcome = match result {
            DialResult::Accepted => Some(PeerOutcome::Accepted),
            DialResult::Redirected => Some(PeerOutcome::Redirected),
            DialResult::Failed => self.outcome,
        };
    }
}
