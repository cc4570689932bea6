use std::collections::BTreeSet;

use crate::{Effect, Entry, Note, PodName, SandboxId, Time, sandboxes::Sandbox};

/// What one call of `Node::step` has come to so far.
#[derive(Default)]
pub struct Step {
    /// Later than that of any earlier step, so that times also tell what came first.
    pub now: Time,
    pub effects: Vec<Effect>,
    pub entries: Vec<Entry>,
    /// The sandboxes whose records may have changed.
    pub sandboxes: BTreeSet<SandboxId>,
    pub ended: Vec<Sandbox>,
    /// The pods to plan again.
    pub pods: BTreeSet<PodName>,
    /// The pods whose starts may have moved on.
    pub touched: BTreeSet<PodName>,
    /// Something is known now that any pod's plan may have been waiting for.
    pub has_news: bool,
}

impl Step {
    pub fn has_confirmed(&self, sandbox: &SandboxId) -> bool {
        let mut own = (self.entries.iter()).filter(|it| it.sandbox.as_ref() == Some(sandbox));
        own.any(|entry| matches!(entry.note, Note::Confirmed(_)))
    }

    pub fn note(&mut self, pod: Option<&PodName>, sandbox: Option<&SandboxId>, note: Note) {
        self.entries.push(Entry {
            at: self.now,
            pod: pod.cloned(),
            sandbox: sandbox.cloned(),
            note,
        });
    }
}
