//! This node's pods as the apiserver shows them, each with what has happened to it so far.

mod backoff;
mod families;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use self::backoff::Limit;
use self::{backoff::Backoff, families::Families};
use crate::{
    ClaimChange, Family, Hold, Ips, Loss, Note, Phase, Pod, PodName, PodRef, SandboxId, Source,
    Time, Write,
    sandboxes::{Sandbox, Sandboxes},
    step::Step,
};

/// Kubelet lags by at most a sandbox or two.
const MAX_FORMER: usize = 4;
/// Beyond this, finished pods are left out. Kubelet finishes those that it has no room for.
const MAX_PODS: usize = 16_384;

#[derive(Default)]
pub struct Pods {
    pub all: BTreeMap<PodName, Known>,
    pub families: Families,
    /// When the last list came. What changed in it did so at an unknown time.
    pub listed_at: Time,
    started_at: Time,
    /// The Node's own IPs, and when they last changed. Known only under `--host-network follow`.
    pub node_ips: Option<(Time, Ips)>,
    /// The runtime classes in which an early IP has been wrong. The next would most likely be too.
    pub misleading_classes: BTreeSet<Arc<str>>,
    /// Kubelet says that a sandbox is ready before it reports any container, as it does from 1.36.
    pub kubelet_announces_sandboxes: bool,
}

/// A pod and its history, which a successor of the same name does not inherit.
#[derive(Default)]
pub struct Known {
    pub pod: Arc<Pod>,
    /// When what it says about its IPs last changed. Older answers cannot prove that wrong.
    pub changed_at: Time,
    /// The IPs of earlier sandboxes, which kubelet may still hold and write back.
    pub former: Vec<Ips>,
    /// One of its sandboxes ended unconfirmed, and the next ones may well do so too.
    pub has_failed_sandbox: bool,
    /// The last sandbox whose IPs were seen on the apiserver, through our write or kubelet's.
    pub visible: Option<SandboxId>,
    /// Why it was last left unwritten, so that each reason is journalled once.
    pub hold: Option<Hold>,
    /// When the keep rule last spent a keep, and so overruled kubelet.
    pub kept_at: Option<Time>,
    /// The sandbox whose claim was last renewed, as kubelet is slow to report it.
    pub renewed: Option<SandboxId>,
    pub backoff: Backoff,
    /// Another admission rule may deny annotations alone, and the status must not wait for them.
    pub annotation_backoff: Backoff,
}

impl Known {
    fn remember_former(&mut self, ips: Ips) {
        if !ips.is_empty() && !self.former.contains(&ips) {
            self.former.insert(0, ips);
            self.former.truncate(MAX_FORMER);
        }
    }

    fn replace(&mut self, pod: Arc<Pod>, now: Time) -> Arc<Pod> {
        let before = std::mem::replace(&mut self.pod, pod);
        if before.status_ips != self.pod.status_ips
            || before.annotations != self.pod.annotations
            || before.receipt_sandbox() != self.pod.receipt_sandbox()
            || before.kubelet_has_sandbox != self.pod.kubelet_has_sandbox
        {
            self.changed_at = now;
        }
        before
    }

    /// Planning on from the reply keeps a lagging watch from causing a second write.
    pub fn apply(&mut self, write: &Write, resource_version: String, now: Time) {
        let written = write.applied(resource_version);
        if Arc::ptr_eq(&self.pod, &write.pod) || self.pod.is_older_than(&written) {
            self.replace(Arc::new(written), now);
        }
        if write.status.is_some()
            && write
                .sandbox
                .as_ref()
                .is_none_or(|id| !write.pod.receipt_names(id))
        {
            self.remember_former(write.pod.status().unwrap_or_default());
        }
        if let (Some(ClaimChange::Set(claim)), Some(before)) = (&write.claim, write.pod.claim())
            && (&claim.sandbox, &claim.ips) == (&before.sandbox, &before.ips)
            && write.status.is_none()
        {
            self.renewed = Some(claim.sandbox.clone());
        }
        self.backoff.succeed();
        if !write.annotations.is_empty() {
            self.annotation_backoff.succeed();
        }
    }

    pub fn fail(&mut self, write: &Write, was_denied: bool, now: Time) {
        if was_denied && !write.annotations.is_empty() {
            self.annotation_backoff.fail(was_denied, now);
        } else {
            self.backoff.fail(was_denied, now);
        }
    }

    pub fn was_denied(&self) -> bool {
        self.backoff.was_denied || self.annotation_backoff.was_denied
    }

    /// Notes what somebody else has just done to the sandbox's IPs in the status.
    fn note_status_change(
        &mut self,
        before: &Pod,
        sandbox: &Sandbox,
        started_at: Time,
        step: &mut Step,
    ) {
        let [had, has] = [before, &self.pod].map(|pod| pod.status() == Some(sandbox.ips()));
        if self.pod.receipt_names(&sandbox.id) {
            let is_erased = |ips: Ips| ips.is_empty() || self.former.contains(&ips);
            if had && !has && self.pod.is_live() && self.pod.status().is_some_and(is_erased) {
                sandbox.note(Note::Erased, step);
            }
        } else if has
            && !had
            && let Some((seen_at, source)) = sandbox.first_seen
            // The runtime's report of a new sandbox comes soon enough to size kubelet's lag by.
            && (source != Source::Cri || sandbox.born >= started_at)
            && self.visible.replace(sandbox.id.clone()).as_ref() != Some(&sandbox.id)
        {
            let after = step.now - seen_at;
            sandbox.note(Note::PublishedByKubelet { after }, step);
        }
    }
}

impl Pods {
    pub fn start(&mut self, configured_primary: Option<Family>, now: Time) {
        (self.families.configured_primary, self.started_at) = (configured_primary, now);
    }

    pub fn of(&self, pod: &PodRef) -> Option<&Known> {
        self.all.get(&pod.name).filter(|known| known.pod.is(pod))
    }

    pub fn may_mislead(&self, pod: &PodRef) -> bool {
        self.misleading_classes.contains(&self.runtime_class(pod))
    }

    fn runtime_class(&self, pod: &PodRef) -> Arc<str> {
        let class = self.of(pod).and_then(|it| it.pod.runtime_class.clone());
        class.unwrap_or_default()
    }

    /// A watch can lag behind the reply to our own write.
    pub fn watched(&mut self, pod: Arc<Pod>, sandboxes: &Sandboxes, step: &mut Step) {
        let is_newer = |known: &Known| known.pod.uid == pod.uid && pod.is_older_than(&known.pod);
        if !self.all.get(&pod.name).is_some_and(is_newer) {
            self.store(pod, sandboxes, step);
        }
    }

    /// A list is taken as it is, in case the cluster was restored from a backup.
    pub fn relisted(&mut self, pods: Vec<Arc<Pod>>, sandboxes: &Sandboxes, step: &mut Step) {
        self.listed_at = step.now;
        let listed: BTreeSet<_> = pods.iter().map(|pod| &pod.name).collect();
        self.all.retain(|name, _| listed.contains(name));
        (pods.into_iter()).for_each(|pod| self.store(pod, sandboxes, step));
    }

    fn store(&mut self, pod: Arc<Pod>, sandboxes: &Sandboxes, step: &mut Step) {
        let is_full = self.all.len() >= MAX_PODS && !self.all.contains_key(&pod.name);
        if is_full && pod.phase() == Phase::Finished {
            let (stage, count) = (Loss::Tracker, 1);
            return step.note(None, None, Note::Lost { stage, count });
        }
        self.families.learn_from_pod(&pod);
        self.kubelet_announces_sandboxes |=
            pod.kubelet_has_sandbox && pod.progress == 0 && pod.open_claim().is_some();
        step.pods.insert(pod.name.clone());
        (step.sandboxes).extend(sandboxes.of(&pod).map(|it| it.id.clone()));
        let known = self.all.entry(pod.name.clone()).or_default();
        if known.pod.uid != pod.uid {
            *known = Known::default();
            (known.pod, known.changed_at) = (pod.clone(), step.now);
        }
        let before = known.replace(pod, step.now);
        known.backoff.saw_newer_version();
        if let (Some(before), Some(now)) = (before.claim(), known.pod.claim())
            && now.keeps < before.keeps
        {
            known.kept_at = Some(step.now);
        }
        if let Some(sandbox) = sandboxes.current(&known.pod) {
            known.note_status_change(&before, sandbox, self.started_at, step);
        }
    }

    pub fn learn_from(&mut self, sandboxes: &Sandboxes, step: &Step) {
        for sandbox in step.sandboxes.iter().filter_map(|id| sandboxes.all.get(id)) {
            self.families.learn_from_sandbox(sandbox);
            if sandbox.has_misled && step.has_confirmed(&sandbox.id) {
                let class = self.runtime_class(&sandbox.pod);
                self.misleading_classes.insert(class);
            }
        }
        for ended in &step.ended {
            let known = self.all.get_mut(&ended.pod.name);
            if let Some(known) = known.filter(|known| known.pod.is(&ended.pod)) {
                known.remember_former(ended.assigned);
                known.has_failed_sandbox |= ended.listed.is_none() && ended.first_seen.is_some();
            }
        }
    }
}
