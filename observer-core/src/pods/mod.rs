//! This node's pods as the apiserver shows them, each with what has happened to it so far.

mod backoff;
mod families;

use std::{collections::BTreeMap, sync::Arc};

pub use self::backoff::Limit;
use self::{backoff::Backoff, families::Families};
use crate::{
    Hold, Ips, Note, Pod, PodName, PodRef, SandboxId, Source, Time,
    sandboxes::{Sandbox, Sandboxes},
    step::Step,
};

/// Kubelet lags by at most a sandbox or two.
const MAX_FORMER: usize = 4;

#[derive(Default)]
pub struct Pods {
    pub all: BTreeMap<PodName, Known>,
    pub families: Families,
    /// The Node's own IPs, and when they last changed. Known only under `--host-network follow`.
    pub node_ips: Option<(Time, Ips)>,
}

/// A pod and its history, which a successor of the same name does not inherit.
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
    pub backoff: Backoff,
}

impl Known {
    pub fn remember_former(&mut self, ips: Ips) {
        if !ips.is_empty() && !self.former.contains(&ips) {
            self.former.insert(0, ips);
            self.former.truncate(MAX_FORMER);
        }
    }

    pub fn replace(&mut self, pod: Arc<Pod>, now: Time) -> Arc<Pod> {
        let before = std::mem::replace(&mut self.pod, pod);
        if before.status_ips != self.pod.status_ips
            || before.annotations != self.pod.annotations
            || before.kubelet_has_sandbox != self.pod.kubelet_has_sandbox
        {
            self.changed_at = now;
        }
        before
    }

    /// Notes what somebody else has just done to the sandbox's IPs in the status.
    fn note_status_change(&mut self, before: &Pod, sandbox: &Sandbox, step: &mut Step) {
        let [had, has] = [before, &self.pod].map(|pod| pod.status() == Some(sandbox.ips()));
        if self.pod.receipt_names(&sandbox.id) {
            let is_erased = |ips: Ips| ips.is_empty() || self.former.contains(&ips);
            if had && !has && self.pod.is_live() && self.pod.status().is_some_and(is_erased) {
                sandbox.note(Note::Erased, step);
            }
        } else if has
            && !had
            && let Some((seen_at, Source::Kernel(_))) = sandbox.first_seen
            && self.visible.replace(sandbox.id.clone()).as_ref() != Some(&sandbox.id)
        {
            let after = step.now - seen_at;
            sandbox.note(Note::PublishedByKubelet { after }, step);
        }
    }
}

impl Pods {
    pub fn of(&self, pod: &PodRef) -> Option<&Known> {
        self.all.get(&pod.name).filter(|known| known.pod.is(pod))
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
        let listed: BTreeMap<_, _> = pods
            .into_iter()
            .map(|pod| (pod.name.clone(), pod))
            .collect();
        self.all.retain(|name, _| listed.contains_key(name));
        for pod in listed.into_values() {
            self.store(pod, sandboxes, step);
        }
    }

    fn store(&mut self, pod: Arc<Pod>, sandboxes: &Sandboxes, step: &mut Step) {
        self.families.learn_from_pod(&pod);
        step.pods.insert(pod.name.clone());
        step.sandboxes
            .extend(sandboxes.of(&pod).map(|sandbox| sandbox.id.clone()));
        match self
            .all
            .get_mut(&pod.name)
            .filter(|known| known.pod.uid == pod.uid)
        {
            Some(known) => {
                let before = known.replace(pod, step.now);
                known.backoff.saw_newer_version();
                if let Some(sandbox) = sandboxes.current(&known.pod) {
                    known.note_status_change(&before, sandbox, step);
                }
            }
            None => {
                let known = Known {
                    pod,
                    changed_at: step.now,
                    former: Vec::new(),
                    has_failed_sandbox: false,
                    visible: None,
                    hold: None,
                    backoff: Backoff::new(),
                };
                self.all.insert(known.pod.name.clone(), known);
            }
        }
    }

    pub fn sandbox_ended(&mut self, sandbox: &Sandbox) {
        if let Some(known) = self.all.get_mut(&sandbox.pod.name)
            && known.pod.is(&sandbox.pod)
        {
            known.remember_former(sandbox.assigned);
            known.has_failed_sandbox |= sandbox.listed.is_none() && sandbox.first_seen.is_some();
        }
    }
}
