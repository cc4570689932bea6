//! What an unpublished IP is waiting for, and what it has waited for longest.

use std::{collections::BTreeMap, time::Duration};

use super::context::StartContext;
use crate::{Blocker, Cause, Cure, Protection, Seal, Time, sandbox::Sandbox};

/// A cause, with the cure for the root that it has here.
pub type Culprit = (Cause, Option<Cure>);

const DAEMON_SLOW: Culprit = (Cause::DaemonSlow, Some(Cure::GiveCpu));
const OBSERVE_ONLY: Culprit = (Cause::ObserveOnly, Some(Cure::Publish));
const NODES_WRITE_LIMIT: Culprit = (Cause::WriteLimit, Some(Cure::RaiseWriteLimit));
const APISERVER_SLOW: Culprit = (Cause::ApiserverSlow, Some(Cure::CheckApiserver));
const AWAITED_RUNTIME: Culprit = (Cause::AwaitedRuntime, None);
const ANNOTATIONS_UNDONE: Culprit = (Cause::AnnotationsUndone, Some(Cure::StopUndoing));

#[derive(Clone)]
pub struct Blame {
    waiting: Option<(Culprit, Time)>,
    waited: BTreeMap<Culprit, Duration>,
}

impl Blame {
    /// Accounts for the time before the daemon knew of the sandbox.
    pub fn new(sandbox: &Sandbox, node: &StartContext) -> Self {
        let culprit = unseen_culprit(sandbox, node);
        Self {
            waiting: None,
            waited: [(culprit, node.now - sandbox.created_at())].into(),
        }
    }

    pub fn update(&mut self, sandbox: &Sandbox, node: &StartContext) {
        self.pause(node.now);
        self.waiting = obstacle(sandbox, node).map(|culprit| (culprit, node.now));
    }

    pub fn pause(&mut self, now: Time) {
        if let Some((culprit, since)) = self.waiting.take() {
            *self.waited.entry(culprit).or_default() += now - since;
        }
    }

    pub fn culprit(&self, now: Time) -> Culprit {
        let mut blame = self.clone();
        blame.pause(now);
        // If one of these applies, the IP would have been late whatever else happened.
        let is_decisive = |cause: Cause| cause.is_chosen() || cause == Cause::DaemonStartedLater;
        let worst = (blame.waited.iter())
            .max_by_key(|&(&(cause, _), waited)| (cause.is_chosen(), is_decisive(cause), waited));
        worst.map_or(DAEMON_SLOW, |(&culprit, _)| culprit)
    }
}

/// Who took away IPs that had been published.
pub fn eraser(node: &StartContext) -> Culprit {
    if node.settings.targets.only_annotates() {
        return ANNOTATIONS_UNDONE;
    }
    let rule_works = node.health.protection == Protection::Prevented;
    (Cause::Erased, (!rule_works).then_some(Cure::MendKeepRule))
}

/// Why the kernel's account of the sandbox's addresses came late, or not at all.
fn unseen_culprit(sandbox: &Sandbox, node: &StartContext) -> Culprit {
    let created_at = sandbox.created_at();
    match sandbox.addresses().seal_cause() {
        _ if created_at < node.daemon_started_at => {
            (Cause::DaemonStartedLater, Some(Cure::AwaitDaemon))
        }
        _ if !node.health.early_identity() => (Cause::NoEarlyIdentity, Some(Cure::RunCheck)),
        Some(Seal::Misleading | Seal::RuntimeGone) => AWAITED_RUNTIME,
        _ if node.sandboxes.lost_at() >= Some(created_at) => {
            (Cause::EventsLost, Some(Cure::FindLoss))
        }
        // Other sandboxes' calls are followed, so `check` would find nothing.
        Some(Seal::Unseen | Seal::NoNetns) => (Cause::NoEarlyIdentity, None),
        _ => DAEMON_SLOW,
    }
}

/// What the IPs wait for now. `None` while the CNI plugins are at work, and once there is nothing to write.
fn obstacle(sandbox: &Sandbox, node: &StartContext) -> Option<Culprit> {
    let name = &sandbox.pod().name;
    if !node.settings.targets.writes() {
        return Some(OBSERVE_ONLY);
    }
    if sandbox.ips().is_empty() {
        return (!sandbox.is_open()).then(|| unseen_culprit(sandbox, node));
    }
    let is_cut_off = !node.health.apiserver_connected;
    let Some(tracked) = node.pods.of(sandbox.pod()) else {
        return Some((
            Cause::PodNotSeen,
            is_cut_off.then_some(Cure::CheckConnection),
        ));
    };
    let apiserver = if tracked.was_denied() {
        (Cause::ApiserverRefused, Some(Cure::ReadDenial))
    } else if is_cut_off {
        (Cause::ApiserverSlow, Some(Cure::CheckConnection))
    } else {
        APISERVER_SLOW
    };
    if node.publisher.is_rate_limiting(name, node.now) {
        return Some(NODES_WRITE_LIMIT);
    }
    if node.publisher.has_write_for(name) {
        return Some(apiserver);
    }
    Some(match tracked.blocker()? {
        Blocker::ObserveOnly => OBSERVE_ONLY,
        Blocker::OptedOut if node.settings.excludes(name) => {
            (Cause::OptedOut, Some(Cure::IncludeNamespace))
        }
        Blocker::OptedOut => (Cause::OptedOut, Some(Cure::RemoveOptOut)),
        Blocker::UnknownOrder => (Cause::OtherFamily, Some(Cure::SetPrimaryFamily)),
        Blocker::OtherFamily => (Cause::OtherFamily, None),
        Blocker::Undone if node.settings.targets.only_annotates() => ANNOTATIONS_UNDONE,
        // A fight never holds back the status itself, so somebody else has filled that.
        Blocker::StatusDisagrees { .. } | Blocker::Undone => {
            (Cause::StatusTaken, Some(Cure::FindWriter))
        }
        Blocker::Watch => APISERVER_SLOW,
        Blocker::PodBackoff if tracked.has_failed_write() => apiserver,
        // No flag raises the limit on one pod's writes.
        Blocker::PodBackoff => (Cause::WriteLimit, None),
        Blocker::NodeBackoff => NODES_WRITE_LIMIT,
        Blocker::SetUp
        | Blocker::EarlierFailure
        | Blocker::LeftToKubelet
        | Blocker::RenewalNotDue
        | Blocker::Unreadable
        | Blocker::Listing
        | Blocker::Report
        | Blocker::Search(_)
        | Blocker::StillStarting
        | Blocker::NodeSettling => AWAITED_RUNTIME,
    })
}
