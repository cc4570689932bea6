use std::collections::BTreeSet;

use crate::{Effect, Entry, Note, PodName, SandboxId, Time};

/// What one call of `Node::step` has come to so far: its results, and the work that one phase leaves
/// for a later one.
pub struct Step {
    /// Later than that of any earlier step, so that times also tell what came first.
    pub now: Time,
    pub effects: Vec<Effect>,
    /// The journal is for people. No decision reads it.
    pub journal: Vec<Entry>,

    /// For the feed: the sandboxes whose records may have changed.
    pub changed_sandboxes: BTreeSet<SandboxId>,
    /// For the publisher.
    pub pods_to_plan: BTreeSet<PodName>,
    /// For the publisher: something is known now that any pod's plan may have been waiting for.
    pub unblocks_plans: bool,
    /// For the starts.
    pub pods_to_judge: BTreeSet<PodName>,
    /// For the protections: kubelet has erased an early IP.
    pub erasure: Option<Erasure>,
    /// For the sandboxes: a write waits for a list of them all.
    pub needs_list: bool,
}

/// A step that shows several erasures keeps the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Erasure {
    /// No claim forbade it, as just after a withdrawal. It says nothing about the keep rule.
    Allowed,
    DespiteClaim,
}

impl Step {
    pub fn new(now: Time) -> Self {
        Self {
            now,
            effects: Vec::new(),
            journal: Vec::new(),
            changed_sandboxes: BTreeSet::new(),
            pods_to_plan: BTreeSet::new(),
            unblocks_plans: false,
            pods_to_judge: BTreeSet::new(),
            erasure: None,
            needs_list: false,
        }
    }

    pub fn note(&mut self, pod: Option<&PodName>, sandbox: Option<&SandboxId>, note: Note) {
        self.journal.push(Entry {
            at: self.now,
            pod: pod.cloned(),
            sandbox: sandbox.cloned(),
            note,
        });
    }
}
