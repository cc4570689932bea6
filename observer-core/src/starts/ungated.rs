//! Notices a sandbox that the runtime has set up without calling the gate.

use std::time::Duration;

use super::context::StartContext;
use crate::{
    GateHistory, GateOutcome, Note, PodName, SandboxId, pods::TrackedPod, sandbox::Sandbox,
    step::Step,
};

const NOT_GATED: Note = Note::Released {
    outcome: GateOutcome::NotGated,
    held: Duration::ZERO,
};

/// A sandbox that is older than the daemon has missed the gate only if the gate was on by then.
#[derive(Default)]
pub struct Ungated {
    history: Option<GateHistory>,
    /// Older sandboxes that lacked a receipt before the history was known. They cannot be checked
    /// again later, since the daemon writes their receipts meanwhile.
    suspects: Vec<(PodName, SandboxId)>,
}

/// Whether it can be told by now if the sandbox got past the gate.
pub fn can_tell(sandbox: &Sandbox, node: &StartContext) -> bool {
    let has_receipt_to_read = node.pods.of(sandbox.pod()).is_some();
    node.settings.gate.is_some()
        && sandbox.is_confirmed()
        && (has_receipt_to_read || !predates_daemon(sandbox, node))
}

impl Ungated {
    pub fn check(&mut self, sandbox: &Sandbox, node: &StartContext, step: &mut Step) {
        if sandbox.set_up().has_called_gate() {
            return;
        }
        if !predates_daemon(sandbox, node) {
            sandbox.note(NOT_GATED, step);
        } else if lacks_receipt(sandbox, node)
            && sandbox.would_be_reported_ungated(node.settings, node.now)
        {
            if is_younger_than_daemons_pod(sandbox, node) {
                return sandbox.note(NOT_GATED, step);
            }
            (self.suspects).push((sandbox.pod().name.clone(), sandbox.id().clone()));
            self.judge_suspects(step);
        }
    }

    pub fn apply_history(&mut self, history: GateHistory, step: &mut Step) {
        self.history = Some(history);
        self.judge_suspects(step);
    }

    fn judge_suspects(&mut self, step: &mut Step) {
        match self.history {
            None => {}
            Some(GateHistory::WasOff) => self.suspects.clear(),
            Some(GateHistory::WasOn) => {
                for (pod, sandbox) in self.suspects.drain(..) {
                    step.note(Some(&pod), Some(&sandbox), NOT_GATED);
                }
            }
        }
    }
}

/// An earlier daemon that held the sandbox has left a receipt. A pod that never gets one does not
/// count, since every daemon would report it again.
fn lacks_receipt(sandbox: &Sandbox, node: &StartContext) -> bool {
    let pod = node.pods.of(sandbox.pod()).map(TrackedPod::pod);
    pod.is_some_and(|pod| {
        let has_room = node.settings.targets.status || !pod.lacks_room_for_annotations;
        has_room && !node.settings.withholds(pod) && !pod.receipt_names(sandbox.id())
    })
}

/// As on a new node, while the daemon's image is pulled. The gate was meant to be on by then.
/// The daemon's own namespace is left out, since a first install starts the webhook at that time.
fn is_younger_than_daemons_pod(sandbox: &Sandbox, node: &StartContext) -> bool {
    let is_daemons = |it: &&Sandbox| {
        node.pods
            .of(it.pod())
            .is_some_and(|it| it.pod().is_daemon())
    };
    let daemons = node.sandboxes.iter().filter(is_daemons);
    daemons.max_by_key(|it| it.created_at()).is_some_and(|own| {
        own.created_at() < sandbox.created_at()
            && own.pod().name.namespace != sandbox.pod().name.namespace
    })
}

fn predates_daemon(sandbox: &Sandbox, node: &StartContext) -> bool {
    sandbox.created_at() < node.daemon_started_at
}
