//! What an unpublished IP is waiting for, and what it has waited for longest.

use std::{collections::BTreeMap, time::Duration};

use crate::{Cause, Hold, Node, Seal, Time, sandboxes::Sandbox};

#[derive(Default)]
pub struct Blame {
    waiting: Option<(Cause, Time)>,
    waited: BTreeMap<Cause, Duration>,
}

impl Blame {
    /// Accounts for the time before the daemon knew of the sandbox.
    pub fn new(sandbox: &Sandbox, node: &Node) -> Self {
        let cause = unseen_cause(sandbox, node);
        Self {
            waiting: None,
            waited: [(cause, node.now - sandbox.born)].into(),
        }
    }

    pub fn update(&mut self, sandbox: &Sandbox, node: &Node) {
        self.pause(node.now);
        self.waiting = obstacle(sandbox, node).map(|cause| (cause, node.now));
    }

    pub fn pause(&mut self, now: Time) {
        if let Some((cause, since)) = self.waiting.take() {
            *self.waited.entry(cause).or_default() += now - since;
        }
    }

    pub fn cause(&mut self, now: Time) -> Cause {
        self.pause(now);
        // With one of these, nothing else would have helped.
        let is_decisive = |cause: Cause| cause.is_chosen() || cause == Cause::DaemonStartedLater;
        let worst = (self.waited.iter())
            .max_by_key(|&(&cause, waited)| (cause.is_chosen(), is_decisive(cause), waited));
        worst.map_or(Cause::DaemonSlow, |(&cause, _)| cause)
    }
}

/// Why the kernel's account of the sandbox's addresses came late, or not at all.
fn unseen_cause(sandbox: &Sandbox, node: &Node) -> Cause {
    match sandbox.seal {
        _ if sandbox.born < node.started_at => Cause::DaemonStartedLater,
        _ if !node.health.early_identity() => Cause::NoEarlyIdentity,
        Some(Seal::Misleading | Seal::RuntimeGone) => Cause::AwaitedRuntime,
        _ if node.sandboxes.lost_at >= sandbox.born => Cause::EventsLost,
        Some(Seal::Unseen | Seal::NoNetns) => Cause::NoEarlyIdentity,
        _ => Cause::DaemonSlow,
    }
}

/// `None` while the plugins are at work, and once there is nothing left to write.
fn obstacle(sandbox: &Sandbox, node: &Node) -> Option<Cause> {
    let name = &sandbox.pod.name;
    if !node.settings.targets.annotation {
        return Some(Cause::ObserveOnly);
    }
    if sandbox.ips().is_empty() {
        return (!sandbox.is_open()).then(|| unseen_cause(sandbox, node));
    }
    let Some(known) = node.pods.of(&sandbox.pod) else {
        return Some(Cause::PodNotSeen);
    };
    let apiserver = match known.was_denied() {
        true => Cause::ApiserverRefused,
        false => Cause::ApiserverSlow,
    };
    if node.queue.is_limiting(name, node.now) {
        return Some(Cause::WriteLimit);
    }
    if node.queue.has(name) {
        return Some(apiserver);
    }
    Some(match known.hold.as_ref()? {
        Hold::ObserveOnly => Cause::ObserveOnly,
        Hold::OptedOut => Cause::OptedOut,
        Hold::UnknownOrder | Hold::OtherFamily => Cause::OtherFamily,
        Hold::StatusDisagrees { .. } => Cause::StatusTaken,
        Hold::PodBackoff if known.backoff.failures > 0 || known.was_denied() => apiserver,
        Hold::PodBackoff | Hold::NodeBackoff => Cause::WriteLimit,
        Hold::SetUp
        | Hold::EarlierFailure
        | Hold::LeftToKubelet
        | Hold::Listing
        | Hold::Report
        | Hold::Search(_)
        | Hold::StillStarting
        | Hold::NodeSettling => Cause::AwaitedRuntime,
    })
}
