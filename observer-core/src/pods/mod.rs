//! This node's pods as the apiserver shows them, and what they show of the node.

mod backoff;
mod families;
mod fight;
mod tracked;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use self::{families::Families, fight::Subject};
pub use self::{fight::Stance, tracked::TrackedPod};
use crate::{
    Family, Ips, Loss, Note, Phase, Pod, PodList, PodName, PodRef, Time, model::pod_list::MAX_PODS,
    sandboxes::Sandboxes, step::Step,
};

/// Four times the pods of a large node.
const MAX_DELETED: usize = 1024;

pub struct Pods {
    all: BTreeMap<PodName, TrackedPod>,
    /// The UIDs of pods that were deleted before they finished, oldest first. Kubelet may still set them up.
    deleted: VecDeque<Arc<str>>,
    families: Families,
    listed_at: Option<Time>,
    daemon_started_at: Time,
    node_ips: Option<(Time, Ips)>,
    /// The runtime classes in which an early IP has been wrong. Their pods wait for the runtime's report.
    misleading_classes: BTreeSet<Arc<str>>,
}

impl Pods {
    pub fn new(configured_primary: Option<Family>, now: Time) -> Self {
        Self {
            all: BTreeMap::new(),
            deleted: VecDeque::new(),
            families: Families::new(configured_primary),
            listed_at: None,
            daemon_started_at: now,
            node_ips: None,
            misleading_classes: BTreeSet::new(),
        }
    }

    pub fn named(&self, name: &PodName) -> Option<&TrackedPod> {
        self.all.get(name)
    }

    pub fn named_mut(&mut self, name: &PodName) -> Option<&mut TrackedPod> {
        self.all.get_mut(name)
    }

    pub fn of(&self, pod: &PodRef) -> Option<&TrackedPod> {
        self.named(&pod.name).filter(|it| it.pod().is(pod))
    }

    fn of_mut(&mut self, pod: &PodRef) -> Option<&mut TrackedPod> {
        self.named_mut(&pod.name).filter(|it| it.pod().is(pod))
    }

    pub fn was_deleted(&self, pod: &PodRef) -> bool {
        self.deleted.contains(&pod.uid)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.all.values().map(TrackedPod::pod)
    }

    pub fn families(&self) -> &Families {
        &self.families
    }

    /// When the last list came. A list does not tell when the changes in it happened.
    pub fn listed_at(&self) -> Option<Time> {
        self.listed_at
    }

    /// The Node's own IPs, and when they last changed. Known only under `--host-network follow`.
    pub fn node_ips(&self) -> Option<(Time, Ips)> {
        self.node_ips
    }

    pub fn default_class_misleads(&self) -> bool {
        self.misleading_classes.contains("")
    }

    /// The other pods whose status holds one of the IPs, finished ones included.
    pub fn others_showing(&self, ips: Ips, besides: &PodName) -> impl Iterator<Item = &Arc<Pod>> {
        self.iter().filter(move |pod| {
            let mut shown = pod.status().unwrap_or_default().iter();
            pod.name != *besides && shown.any(|ip| ips.contains(ip))
        })
    }

    pub fn may_mislead(&self, pod: &PodRef) -> bool {
        self.misleading_classes.contains(&self.runtime_class(pod))
    }

    fn runtime_class(&self, pod: &PodRef) -> Arc<str> {
        let class = self.of(pod).and_then(|it| it.pod().runtime_class.clone());
        class.unwrap_or_default()
    }

    pub fn sandbox_failed(&mut self, pod: &PodRef) {
        if let Some(tracked) = self.of_mut(pod) {
            tracked.sandbox_failed();
        }
    }

    pub fn set_node_ips(&mut self, ips: Ips, now: Time) {
        if self.node_ips.is_none_or(|(_, known)| known != ips) {
            self.node_ips = Some((now, ips));
        }
    }

    /// A lost fight over a pod's annotations ends when they should say something else.
    pub fn review_fight(&mut self, name: &PodName, sandboxes: &Sandboxes) {
        let Some(tracked) = self.all.get_mut(name) else {
            return;
        };
        let sandbox = sandboxes.current(tracked.pod());
        let ips = match tracked.pod().host_network {
            true => self.node_ips.map(|(_, ips)| ips),
            false => sandbox.map(|it| it.ips()),
        };
        tracked.set_subject(Subject {
            sandbox: sandbox.map(|it| it.id().clone()),
            ips: ips.unwrap_or_default(),
        });
    }

    /// A watch can lag behind the reply to our own write.
    pub fn apply_version(&mut self, pod: Arc<Pod>, sandboxes: &Sandboxes, step: &mut Step) {
        match self
            .named_mut(&pod.name)
            .filter(|it| it.is_newer_than(&pod))
        {
            Some(tracked) => {
                tracked.skip(&pod, step.now);
                step.pods_to_judge.insert(pod.name.clone());
            }
            None => self.store(pod, sandboxes, step),
        }
    }

    pub fn apply_deletion(&mut self, name: PodName, step: &mut Step) {
        self.forget(&name);
        step.pods_to_judge.insert(name);
    }

    fn forget(&mut self, name: &PodName) {
        if let Some(tracked) = self.all.remove(name).filter(|it| it.pod().is_live()) {
            if self.deleted.len() == MAX_DELETED {
                self.deleted.pop_front();
            }
            self.deleted.push_back(tracked.pod().uid.clone());
        }
    }

    /// A list is taken as it is, in case the cluster was restored from a backup.
    pub fn apply_list(&mut self, list: PodList, sandboxes: &Sandboxes, step: &mut Step) {
        let PodList { pods, left_out } = list;
        if left_out > 0 {
            note_left_out(left_out, step);
        }
        self.listed_at = Some(step.now);
        let listed = BTreeSet::from_iter(pods.iter().map(|pod| &pod.name));
        let gone = self.all.keys().filter(|name| !listed.contains(name));
        for name in Vec::from_iter(gone.cloned()) {
            self.apply_deletion(name, step);
        }
        for pod in pods {
            self.store(pod, sandboxes, step);
        }
    }

    fn store(&mut self, pod: Arc<Pod>, sandboxes: &Sandboxes, step: &mut Step) {
        let is_full = self.all.len() >= MAX_PODS && !self.all.contains_key(&pod.name);
        if is_full && pod.phase() == Phase::Finished {
            return note_left_out(1, step);
        }
        self.families.learn_from_pod(&pod);
        step.pods_to_plan.insert(pod.name.clone());
        step.changed_sandboxes
            .extend(sandboxes.of(&pod).map(|it| it.id().clone()));

        if (self.named(&pod.name)).is_some_and(|it| it.pod().uid != pod.uid) {
            self.forget(&pod.name);
        }
        let new = || {
            let mut tracked = TrackedPod::new(pod.clone(), step.now);
            // A static pod runs before its mirror exists, and any pod may before the watch shows it.
            if pod.is_live() {
                for ips in sandboxes.ended().ips_of(&pod) {
                    tracked.remember_former(ips);
                }
            }
            tracked
        };
        let tracked = self.all.entry(pod.name.clone()).or_insert_with(new);
        let before = tracked.update(pod.clone(), step.now);
        if let Some(sandbox) = sandboxes.current(&pod) {
            tracked.note_status_change(&before, sandbox, self.daemon_started_at, step);
        }
    }

    /// Takes note of what this step has done to the sandboxes.
    pub fn learn_from(&mut self, sandboxes: &Sandboxes, step: &Step) {
        for sandbox in step
            .changed_sandboxes
            .iter()
            .filter_map(|id| sandboxes.get(id))
        {
            self.families.learn_from_sandbox(sandbox);
        }
        for sandbox in sandboxes.just_confirmed() {
            // Nothing tells the class of a pod that has been deleted. Without an apiserver, all count as one.
            let has_class = self.of(sandbox.pod()).is_some() || self.listed_at.is_none();
            if has_class && sandbox.addresses().was_misleading() {
                self.misleading_classes
                    .insert(self.runtime_class(sandbox.pod()));
            }
        }
        for ended in sandboxes.just_ended() {
            if let Some(tracked) = self.of_mut(ended.pod()) {
                tracked.remember_former(ended.addresses().assigned());
                if !ended.runtime().is_listed() && ended.addresses().first_seen().is_some() {
                    tracked.sandbox_failed();
                }
            }
        }
    }
}

fn note_left_out(count: u64, step: &mut Step) {
    let stage = Loss::Tracker;
    step.note(None, None, Note::Lost { stage, count });
}
