//! One pod as the apiserver shows it, with what has happened to it so far. A later pod of the same
//! name inherits none of that.

use std::sync::Arc;

use super::{
    backoff::Backoff,
    fight::{Fight, Stance, Subject},
};
use crate::{
    Blocker, Ips, Note, Pod, SandboxId, Source, Time, Write,
    rate_limit::RateLimit,
    sandbox::Sandbox,
    step::{Erasure, Step},
    timers,
};

/// How many earlier sandboxes' IPs are remembered. Kubelet lags by one or two at most.
const MAX_FORMER: usize = 4;
/// How many writes a pod may get at once. A start needs far fewer.
const WRITE_BURST: u32 = 8;

pub struct TrackedPod {
    pod: Arc<Pod>,
    first_seen_at: Time,
    changed_at: Time,
    is_outdated: bool,
    watched_version: String,
    skipped_erasure_at: Option<Time>,
    /// The IPs of earlier sandboxes, latest first. Kubelet may still write them back.
    former_ips: Vec<Ips>,
    has_failed_sandbox: bool,
    /// The last sandbox whose IPs were seen on the apiserver, through our write or kubelet's.
    published_sandbox: Option<SandboxId>,
    /// The last sandbox that the pod was seen to have a claim for.
    claimed_sandbox: Option<SandboxId>,
    kept_at: Option<Time>,
    blocker: Option<Blocker>,
    rate_limit: RateLimit,
    backoff: Backoff,
    /// Another admission rule may deny annotations alone, and the status must not wait for them.
    annotation_backoff: Backoff,
    fight: Fight,
}

impl TrackedPod {
    pub(super) fn new(pod: Arc<Pod>, now: Time) -> Self {
        Self {
            watched_version: pod.resource_version.clone(),
            skipped_erasure_at: None,
            pod,
            first_seen_at: now,
            changed_at: now,
            is_outdated: false,
            former_ips: Vec::new(),
            has_failed_sandbox: false,
            published_sandbox: None,
            claimed_sandbox: None,
            kept_at: None,
            blocker: None,
            rate_limit: RateLimit::new(timers::BETWEEN_WRITES_TO_POD, WRITE_BURST),
            backoff: Backoff::default(),
            annotation_backoff: Backoff::default(),
            fight: Fight::default(),
        }
    }

    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
    }

    pub fn first_seen_at(&self) -> Time {
        self.first_seen_at
    }

    /// When the pod last changed what it says about its IPs. Only a later answer can prove that wrong.
    pub fn changed_at(&self) -> Time {
        self.changed_at
    }

    /// A write has changed the pod, and neither its reply nor the watch has shown the result yet.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    /// Whether the watch has yet to deliver this version of the pod.
    pub fn is_watch_behind(&self, version: &str) -> bool {
        is_older(&self.watched_version, version)
    }

    /// When the watch last showed an erasure that the reply to a later write had hidden.
    pub fn skipped_erasure_at(&self) -> Option<Time> {
        self.skipped_erasure_at
    }

    pub(super) fn is_newer_than(&self, pod: &Pod) -> bool {
        self.pod.uid == pod.uid && is_older(&pod.resource_version, &self.pod.resource_version)
    }

    pub fn former_ips(&self) -> &[Ips] {
        &self.former_ips
    }

    /// One of the pod's sandboxes ended unconfirmed, and the next ones may well do so too.
    pub fn has_failed_sandbox(&self) -> bool {
        self.has_failed_sandbox
    }

    /// Whether the pod has had a claim for the sandbox, even if somebody has removed that since.
    pub fn has_claimed(&self, sandbox: &SandboxId) -> bool {
        self.claimed_sandbox.as_ref() == Some(sandbox)
    }

    /// When the keep rule last spent a keep, and so overruled kubelet.
    pub fn kept_at(&self) -> Option<Time> {
        self.kept_at
    }

    /// Why the pod's last plan was no write.
    pub fn blocker(&self) -> Option<&Blocker> {
        self.blocker.as_ref()
    }

    pub fn may_write_at(&self) -> Option<Time> {
        self.backoff.retry_at().max(self.rate_limit.available_at())
    }

    pub fn may_annotate_at(&self) -> Option<Time> {
        self.annotation_backoff.retry_at()
    }

    pub fn stance(&self) -> Stance {
        self.fight.stance()
    }

    pub fn was_denied(&self) -> bool {
        self.backoff.was_denied() || self.annotation_backoff.was_denied()
    }

    pub fn has_failed_write(&self) -> bool {
        self.backoff.has_failed() || self.was_denied()
    }

    /// Returns the blocker that this replaces.
    pub fn set_blocker(&mut self, blocker: Option<Blocker>) -> Option<Blocker> {
        std::mem::replace(&mut self.blocker, blocker)
    }

    /// Says whether the sandbox's IPs are on the apiserver for the first time.
    pub fn mark_published(&mut self, sandbox: &SandboxId) -> bool {
        self.published_sandbox.replace(sandbox.clone()).as_ref() != Some(sandbox)
    }

    pub fn write_sent(&mut self, now: Time) {
        self.rate_limit.take(now);
    }

    /// Planning on from the reply keeps a lagging watch from causing a second write.
    pub fn write_applied(&mut self, write: &Write, stored: Option<Arc<Pod>>, now: Time) {
        let was_undone =
            (stored.as_ref()).is_some_and(|it| it.resource_version == write.pod.resource_version);
        let has_no_news = Arc::ptr_eq(&self.pod, &write.pod);
        match stored {
            Some(stored)
                if has_no_news
                    || is_older(&self.pod.resource_version, &stored.resource_version) =>
            {
                self.replace(stored, now);
            }
            Some(_) => {}
            None => self.is_outdated = has_no_news,
        }
        let is_same_sandbox = write
            .sandbox
            .as_ref()
            .is_some_and(|id| write.pod.receipt_names(id));
        if write.status.is_some() && !is_same_sandbox {
            self.remember_former(write.pod.status().unwrap_or_default());
        }
        if !write.serves_status() {
            self.fight.wrote(now);
        }
        // A mutating admission rule can undo all of a write, and would do so again.
        if was_undone {
            return self.backoff.fail(now);
        }
        self.backoff.succeed();
        if !write.annotations.is_empty() {
            self.annotation_backoff.succeed();
        }
    }

    pub fn write_failed(&mut self, now: Time) {
        self.backoff.fail(now);
    }

    pub fn write_denied(&mut self, write: &Write, now: Time) {
        match write.annotations.is_empty() {
            true => self.backoff.deny(now),
            false => self.annotation_backoff.deny(now),
        }
    }

    pub fn write_put_off(&mut self, until: Time) {
        self.backoff.put_off(until);
    }

    pub(super) fn set_subject(&mut self, subject: Subject) {
        self.fight.set_subject(subject);
    }

    pub(super) fn sandbox_failed(&mut self) {
        self.has_failed_sandbox = true;
    }

    pub(super) fn remember_former(&mut self, ips: Ips) {
        if !ips.is_empty() && !self.former_ips.contains(&ips) {
            self.former_ips.insert(0, ips);
            self.former_ips.truncate(MAX_FORMER);
        }
    }

    /// The watch brings a version that is older than the reply to our own write.
    pub(super) fn skip(&mut self, older: &Pod, now: Time) {
        self.watched_version.clone_from(&older.resource_version);
        if older.has_receipt() && older.receipt_ips() != older.status() {
            self.skipped_erasure_at = Some(now);
        }
    }

    /// Takes a version from the watch, and returns the one that it replaces.
    pub(super) fn update(&mut self, pod: Arc<Pod>, now: Time) -> Arc<Pod> {
        self.watched_version.clone_from(&pod.resource_version);
        let before = self.replace(pod, now);
        self.backoff.saw_newer_version();
        if before.annotations != self.pod.annotations
            || before.receipt_sandbox() != self.pod.receipt_sandbox()
        {
            self.fight.saw_change(now);
        }
        before
    }

    fn replace(&mut self, pod: Arc<Pod>, now: Time) -> Arc<Pod> {
        if let Some(claim) = pod.claim() {
            self.claimed_sandbox = Some(claim.sandbox.clone());
        }
        let before = std::mem::replace(&mut self.pod, pod);
        if before.status_ips != self.pod.status_ips
            || before.annotations != self.pod.annotations
            || before.receipt_sandbox() != self.pod.receipt_sandbox()
            || before.kubelet_has_sandbox != self.pod.kubelet_has_sandbox
        {
            self.changed_at = now;
        }
        if let (Some(before), Some(after)) = (before.claim(), self.pod.claim())
            && after.keeps < before.keeps
        {
            self.kept_at = Some(now);
        }
        self.is_outdated = false;
        before
    }

    /// Notes what somebody else has just done to the sandbox's IPs in the status.
    pub(super) fn note_status_change(
        &mut self,
        before: &Pod,
        sandbox: &Sandbox,
        daemon_started_at: Time,
        step: &mut Step,
    ) {
        let had_ips = before.status() == Some(sandbox.ips());
        let has_ips = self.pod.status() == Some(sandbox.ips());
        if self.pod.receipt_names(sandbox.id()) {
            let is_erased = |ips: &Ips| {
                (ips.is_empty() || self.former_ips.contains(ips)) && !sandbox.ips().is_within(*ips)
            };
            if had_ips
                && self.pod.is_live()
                && let Some(status) = self.pod.status().filter(is_erased)
            {
                // A list skips versions, so the claim must be active on both sides of the change.
                let erasure = if let Some(claim) = before.active_claim()
                    && self.pod.claim() == Some(claim)
                    && self.pod.progress == claim.progress
                    && claim.forbids(status)
                {
                    Erasure::DespiteClaim
                } else {
                    Erasure::Allowed
                };
                step.erasure = step.erasure.max(Some(erasure));
                sandbox.note(Note::Erased, step);
            }
        } else if has_ips
            && !had_ips
            && let Some((seen_at, source)) = sandbox.addresses().first_seen()
            // The runtime's report of a new sandbox comes soon enough to size kubelet's lag by.
            && (source != Source::Cri || sandbox.created_at() >= daemon_started_at)
            && self.mark_published(sandbox.id())
        {
            let after = step.now - seen_at;
            sandbox.note(Note::PublishedByKubelet { after }, step);
        }
    }
}

/// Resource versions are opaque, so one that is no number is never known to be older.
fn is_older(version: &str, other: &str) -> bool {
    match (version.parse::<u128>(), other.parse::<u128>()) {
        (Ok(version), Ok(other)) => version < other,
        _ => false,
    }
}
