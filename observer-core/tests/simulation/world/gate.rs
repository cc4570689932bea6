//! The gate's CNI plugin. Each sandbox has one of its own, which waits for the daemon's answer.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Step, World,
    script::{Act, Script},
    tell,
};
use crate::{agenda::ms, history::Feature, play::GATE_TIMEOUT, situation::Situation};

/// How long after the timeout a plugin still listens.
pub const GRACE: Duration = ms(500);
/// Kubelet tries for ever, but a history must end.
const MOST_REFUSALS: usize = 3;

#[derive(Default)]
pub struct Gate {
    /// Since when each sandbox has been held.
    pub holds: BTreeMap<usize, Duration>,
    /// Until when each plugin waits that has been told that its sandbox may go on.
    extensions: BTreeMap<usize, Duration>,
    /// Calls and hang-ups that are on their way to the daemon.
    pub calls: Vec<usize>,
    pub hang_ups: Vec<usize>,
}

impl World<'_> {
    pub fn has_strict_gate(&self) -> bool {
        self.history.has(Feature::Gate) && self.history.has(Feature::StrictGate)
    }

    pub(super) fn call_gate(&mut self, sandbox: usize) {
        if !self.history.has(Feature::Gate) || self.sandboxes[sandbox].netns.is_none() {
            return self.plan_next_act(sandbox);
        }
        self.act(sandbox, Act::CallAdd);
        tell!(self, "s{sandbox} comes to the gate");
        self.sandboxes[sandbox].has_called_gate = true;
        self.note(Situation::HoldsOverlap, !self.gate.holds.is_empty());
        self.gate.holds.insert(sandbox, self.now);
        self.after(GATE_TIMEOUT + GRACE, Step::PluginGivesUp(sandbox));
        match self.kernel.probes {
            Some(_) => self.gate.calls.push(sandbox),
            None => self.plugins_lose_daemon(),
        }
    }

    pub fn answer_plugin(&mut self, sandbox: usize, may_go_on: bool) {
        if self.gate.holds.remove(&sandbox).is_none() {
            return;
        }
        if may_go_on {
            return self.plan_next_act(sandbox);
        }
        tell!(self, "the gate refuses s{sandbox}");
        self.note(Situation::GateRefuses, true);
        self.sandboxes[sandbox].was_refused = true;
        let it = &self.sandboxes[sandbox];
        let refused = self
            .sandboxes
            .iter()
            .filter(|other| other.pod == it.pod && other.was_refused);
        let to_come = &mut self.pods[it.pod].sandboxes_to_come;
        match refused.count() {
            ..MOST_REFUSALS => to_come.push_front(it.plan.clone()),
            _ => to_come.clear(),
        }
        self.rewrite_script(sandbox, Script::new(self.history, &it.plan).failure());
    }

    pub fn extend_hold(&mut self, sandbox: usize, by: Duration) {
        self.gate.extensions.insert(sandbox, self.now + by);
        self.after(by, Step::PluginGivesUp(sandbox));
    }

    pub(super) fn plugin_gives_up(&mut self, sandbox: usize) {
        match self.gate.extensions.get(&sandbox) {
            Some(&until) if self.now < until => {}
            extension => {
                self.answer_plugin(sandbox, extension.is_some() || !self.has_strict_gate())
            }
        }
    }

    /// Strict ones call the next daemon, unless they only wait for peers.
    pub(super) fn plugins_lose_daemon(&mut self) {
        for sandbox in Vec::from_iter(self.gate.holds.keys().copied()) {
            let is_extended = self.gate.extensions.contains_key(&sandbox);
            self.note(Situation::WaitForPeersLosesDaemon, is_extended);
            if is_extended || !self.has_strict_gate() {
                self.answer_plugin(sandbox, true);
            }
        }
    }

    pub(super) fn plugins_find_daemon(&mut self) {
        self.gate.hang_ups.clear();
        self.gate.calls = self.gate.holds.keys().copied().collect();
        self.note(Situation::HoldOutlastsDaemon, !self.gate.calls.is_empty());
    }

    pub(super) fn kill_plugin(&mut self, sandbox: usize) {
        if self.gate.holds.remove(&sandbox).is_some() {
            self.gate.hang_ups.push(sandbox);
        }
    }
}
