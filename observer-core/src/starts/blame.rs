//! What an unpublished IP is waiting for, and what it has waited for longest.

use std::{collections::BTreeMap, time::Duration};

use super::context::StartContext;
use crate::{Blocker, Cause, Seal, Time, sandbox::Sandbox};

#[derive(Clone)]
pub struct Blame {
    waiting: Option<(Cause, Time)>,
    waited: BTreeMap<Cause, Duration>,
}

impl Blame {
    /// Accounts for the time before the daemon knew of the sandbox.
    pub fn new(sandbox: &Sandbox, node: &StartContext) -> Self {
        let cause = unseen_cause(sandbox, node);
        Self {
            waiting: None,
            waited: [(cause, node.now - sandbox.created_at())].into(),
        }
    }

    pub fn update(&mut self, sandbox: &Sandbox, node: &StartContext) {
        self.pause(node.now);
        self.waiting = obstacle(sandbox, node).map(|cause| (cause, node.now));
    }

    pub fn pause(&mut self, now: Time) {
        if let Some((cause, since)) = self.waiting.take() {
            *self.waited.entry(cause).or_default() += now - since;
        }
    }

    pub fn cause(&self, now: Time) -> Cause {
        let mut blame = self.clone();
        blame.pause(now);
        // If one of these applies, the IP would have been late whatever else happened.
        let is_decisive = |cause: Cause| cause.is_chosen() || cause == Cause::DaemonStartedLater;
        let worst = (blame.waited.iter())
            .max_by_key(|&(&cause, waited)| (cause.is_chosen(), is_decisive(cause), waited));
        worst.map_or(Cause::DaemonSlow, |(&cause, _)| cause)
    }
}

/// Why the kernel's account of the sandbox's addresses came late, or not at all.
fn unseen_cause(sandbox: &Sandbox, node: &StartContext) -> Cause {
    match sandbox.addresses().seal_cause() {
        _ if sandbox.created_at() < node.daemon_started_at => Cause::DaemonStartedLater,
        _ if !node.health.early_identity() => Cause::NoEarlyIdentity,
        Some(Seal::Misleading | Seal::RuntimeGone) => Cause::AwaitedRuntime,
        _ if node.sandboxes.lost_at() >= Some(sandbox.created_at()) => Cause::EventsLost,
        Some(Seal::Unseen | Seal::NoNetns) => Cause::NoEarlyIdentity,
        _ => Cause::DaemonSlow,
    }
}

/// What the IPs wait for now. `None` while the CNI plugins are at work, and once there is nothing to write.
fn obstacle(sandbox: &Sandbox, node: &StartContext) -> Option<Cause> {
    let name = &sandbox.pod().name;
    if !node.settings.targets.writes() {
        return Some(Cause::ObserveOnly);
    }
    if sandbox.ips().is_empty() {
        return (!sandbox.is_open()).then(|| unseen_cause(sandbox, node));
    }
    let Some(tracked) = node.pods.of(sandbox.pod()) else {
        return Some(Cause::PodNotSeen);
    };
    let apiserver = match tracked.was_denied() {
        true => Cause::ApiserverRefused,
        false => Cause::ApiserverSlow,
    };
    if node.publisher.is_rate_limiting(name, node.now) {
        return Some(Cause::WriteLimit);
    }
    if node.publisher.has_write_for(name) {
        return Some(apiserver);
    }
    Some(match tracked.blocker()? {
        Blocker::ObserveOnly => Cause::ObserveOnly,
        Blocker::OptedOut => Cause::OptedOut,
        Blocker::UnknownOrder | Blocker::OtherFamily => Cause::OtherFamily,
        Blocker::Undone if node.settings.targets.only_annotates() => Cause::AnnotationsUndone,
        // A fight never holds back the status itself, so somebody else has filled that.
        Blocker::StatusDisagrees { .. } | Blocker::Undone => Cause::StatusTaken,
        Blocker::Watch => Cause::ApiserverSlow,
        Blocker::PodBackoff if tracked.has_failed_write() => apiserver,
        Blocker::PodBackoff | Blocker::NodeBackoff => Cause::WriteLimit,
        Blocker::SetUp
        | Blocker::EarlierFailure
        | Blocker::LeftToKubelet
        | Blocker::RenewalNotDue
        | Blocker::Unreadable
        | Blocker::Listing
        | Blocker::Report
        | Blocker::Search(_)
        | Blocker::StillStarting
        | Blocker::NodeSettling => Cause::AwaitedRuntime,
    })
}
