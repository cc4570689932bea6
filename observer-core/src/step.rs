use std::collections::BTreeSet;

use crate::{Effect, Entry, Note, PodName, SandboxId, Time};

/// What one call of `Node::step` has come to so far.
#[derive(Default)]
pub struct Step {
    /// Later than that of any earlier step, so that times also tell what came first.
    pub now: Time,
    pub effects: Vec<Effect>,
    pub entries: Vec<Entry>,
    /// The sandboxes whose records may have changed.
    pub sandboxes: BTreeSet<SandboxId>,
    /// The pods to plan again.
    pub pods: BTreeSet<PodName>,
}

impl Step {
    pub fn note(&mut self, pod: Option<&PodName>, sandbox: Option<&SandboxId>, note: Note) {
        self.entries.push(Entry {
            at: self.now,
            pod: pod.cloned(),
            sandbox: sandbox.cloned(),
            note,
        });
    }
}
