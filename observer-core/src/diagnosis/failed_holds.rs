//! Pods that the gate has lately refused, or let go before their IP was in force.

use std::sync::Arc;

use crate::{Awaited, GateCall, GateOutcome, Time, pods::Pods, sandboxes::Sandboxes, timers};

#[derive(Default)]
pub struct FailedHolds {
    /// Each distinct outcome, and when it lapses. The settings bound their number.
    recent: Vec<(GateOutcome, Time)>,
    problem: Option<Arc<str>>,
}

impl FailedHolds {
    pub fn deadline(&self) -> Option<Time> {
        self.recent.iter().map(|(_, lapses_at)| *lapses_at).min()
    }

    /// It names no pod, so that a burst changes it, and logs it, only once.
    pub fn problem(&self) -> Option<Arc<str>> {
        self.problem.clone()
    }

    pub fn record(&mut self, outcome: &GateOutcome, now: Time) {
        let lapses_at = now + timers::FAILED_HOLD_REMEMBERED;
        match self.recent.iter_mut().find(|(known, _)| known == outcome) {
            Some(known) => known.1 = lapses_at,
            None => {
                self.recent.push((outcome.clone(), lapses_at));
                self.describe_all();
            }
        }
    }

    pub fn forget_lapsed(&mut self, now: Time) {
        if self.deadline().is_some_and(|it| it <= now) {
            self.recent.retain(|(_, lapses_at)| now < *lapses_at);
            self.describe_all();
        }
    }

    fn describe_all(&mut self) {
        let texts = Vec::from_iter(self.recent.iter().map(|(outcome, _)| describe(outcome)));
        self.problem = (!texts.is_empty()).then(|| texts.join("; and ").into());
    }
}

fn describe(outcome: &GateOutcome) -> String {
    let minutes = timers::FAILED_HOLD_REMEMBERED.as_secs() / 60;
    match outcome {
        GateOutcome::Refused(awaited) => format!(
            "in the last {minutes} minutes the gate has refused pods, after waiting in vain for {awaited}; {}",
            awaited.cure()
        ),
        GateOutcome::TimedOut(awaited) => format!(
            "in the last {minutes} minutes pods have timed out at the gate and started, after waiting in vain for {awaited}; {}",
            awaited.cure()
        ),
        // Not in the outcome's own words, which in the log stand for one pod each.
        GateOutcome::NotGated => format!(
            "in the last {minutes} minutes the daemon has found pods that passed ungated, while it did not answer or the gate was out of the CNI chain"
        ),
        _ => format!("in the last {minutes} minutes the daemon has found pods that were {outcome}"),
    }
}

/// Whether the hold has failed, and for a reason that would strike the pod's neighbours too.
pub fn is_nodes_failure(
    call: &GateCall,
    outcome: &GateOutcome,
    pods: &Pods,
    sandboxes: &Sandboxes,
) -> bool {
    let awaited = match outcome {
        GateOutcome::Refused(Awaited::Daemon) | GateOutcome::NotGated => return true,
        GateOutcome::Refused(awaited) | GateOutcome::TimedOut(awaited) => awaited,
        GateOutcome::NoAddress => &Awaited::Address,
        GateOutcome::InForce
        | GateOutcome::OptedOut
        | GateOutcome::NoMirror
        | GateOutcome::Ended => return false,
    };
    let has_own_trouble = match pods.of(&call.pod).map(|tracked| tracked.pod()) {
        None => call.annotations.is_static || pods.was_deleted(&call.pod),
        Some(pod) => {
            let is_going = pod.is_deleting() || !pod.is_live();
            let is_too_large = pod.identity.is_none() || pod.lacks_room_for_annotations;
            let may_hide_address = *awaited == Awaited::Address && pod.runtime_class.is_some();
            is_going || is_too_large || may_hide_address
        }
    };
    let has_ended = sandboxes.get(&call.sandbox).is_none();
    !has_own_trouble && !has_ended
}
