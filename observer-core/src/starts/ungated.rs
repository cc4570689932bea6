//! Notices a sandbox that the runtime has set up without calling the gate.

use std::time::Duration;

use super::context::StartContext;
use crate::{GateOutcome, Note, pods::TrackedPod, sandbox::Sandbox, step::Step};

/// Whether it can be told by now if the sandbox got past the gate.
pub fn can_tell(sandbox: &Sandbox, node: &StartContext) -> bool {
    let has_receipt_to_read = node.pods.of(sandbox.pod()).is_some();
    node.settings.gate.is_some()
        && sandbox.is_confirmed()
        && (has_receipt_to_read || !predates_daemon(sandbox, node))
}

pub fn note_if_ungated(sandbox: &Sandbox, node: &StartContext, step: &mut Step) {
    // An earlier daemon may have held it, unless the receipt that it would have left is missing.
    // A pod that never gets a receipt would be reported again by every daemon.
    let lacks_receipt = node
        .pods
        .of(sandbox.pod())
        .map(TrackedPod::pod)
        .is_some_and(|pod| {
            let has_room = node.settings.targets.status || !pod.lacks_room_for_annotations;
            has_room && !node.settings.withholds(pod) && !pod.receipt_names(sandbox.id())
        });
    let is_news = !predates_daemon(sandbox, node)
        || (lacks_receipt && sandbox.would_be_reported_ungated(node.settings, node.now));
    if is_news && !sandbox.set_up().has_called_gate() {
        let (outcome, held) = (GateOutcome::NotGated, Duration::ZERO);
        sandbox.note(Note::Released { outcome, held }, step);
    }
}

fn predates_daemon(sandbox: &Sandbox, node: &StartContext) -> bool {
    sandbox.created_at() < node.daemon_started_at
}
