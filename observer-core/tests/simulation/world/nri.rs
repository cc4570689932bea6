//! The runtime's side of NRI: one hook at a time, and a plugin that answers late is dropped.

use std::{collections::VecDeque, time::Duration};

use super::{Step, World, tell};
use crate::agenda::secs;

pub const PATIENCE: Duration = secs(2);

#[derive(Default)]
pub struct Nri {
    /// Counts the plugin's connections, and is set while one is up.
    pub connection: Option<u32>,
    pub connections: u32,
    pub held: Option<Held>,
    pub(super) waiting: VecDeque<usize>,
    /// Hooks that are on their way to the plugin.
    pub sent: Vec<usize>,
}

pub struct Held {
    pub sandbox: usize,
    pub since: Duration,
    /// False once its script has been rewritten.
    pub(super) goes_on: bool,
}

impl World<'_> {
    pub(super) fn await_hook(&mut self, sandbox: usize) {
        self.nri.waiting.push_back(sandbox);
        self.call_next_hook();
    }

    fn call_next_hook(&mut self) {
        while self.nri.held.is_none()
            && let Some(sandbox) = self.nri.waiting.pop_front()
        {
            if self.nri.connection.is_none() {
                self.plan_next_act(sandbox);
                continue;
            }
            tell!(self, "the runtime calls the gate for s{sandbox}");
            self.sandboxes[sandbox].was_hooked = true;
            self.pods[self.sandboxes[sandbox].pod].changes += 1;
            self.nri.sent.push(sandbox);
            self.nri.held = Some(Held {
                sandbox,
                since: self.now,
                goes_on: true,
            });
            self.after(PATIENCE, Step::HookTimesOut(sandbox));
        }
    }

    pub fn answer_hook(&mut self, sandbox: usize) {
        if let Some(held) = self.nri.held.take_if(|held| held.sandbox == sandbox) {
            if held.goes_on {
                self.plan_next_act(sandbox);
            }
            self.call_next_hook();
        }
    }

    pub(super) fn hook_times_out(&mut self, sandbox: usize) {
        if self
            .nri
            .held
            .as_ref()
            .is_some_and(|it| it.sandbox == sandbox)
        {
            tell!(self, "the runtime gives up on the gate");
            self.drop_plugin();
        }
    }

    pub(super) fn drop_plugin(&mut self) {
        self.nri.connection = None;
        if let Some(sandbox) = self.nri.held.as_ref().map(|held| held.sandbox) {
            self.answer_hook(sandbox);
        }
    }
}
