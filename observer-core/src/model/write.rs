//! A write to one pod, and the conditional JSON Patch that carries it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    json_patch::{
        add, annotation_path, condition_path, ip_list, remove, set_not_ready, set_pod_ips, test,
    },
    pod::MAX_ANNOTATION_BYTES,
};
use crate::{Claim, ClaimReason, Ips, Key, Pod, SandboxId};

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimChange {
    Set(Claim),
    Remove,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// The version that this was planned from.
    pub pod: Arc<Pod>,
    /// The sandbox whose IPs this publishes, if any.
    pub sandbox: Option<SandboxId>,
    /// The IPs that the pod must still have when this arrives.
    pub published: Ips,
    /// `None` leaves the status IPs alone; an empty list clears them.
    pub status: Option<Vec<String>>,
    /// For a status that has none yet; empty otherwise.
    pub host_ips: Vec<String>,
    pub claim: Option<ClaimChange>,
    /// `None` removes a key.
    pub annotations: BTreeMap<Key, Option<String>>,
    /// A Calico or AWS key names other IPs, and is not ours to change.
    pub leaves_wrong_key: bool,
}

impl Write {
    pub(crate) fn nothing(pod: &Arc<Pod>) -> Self {
        Self {
            pod: pod.clone(),
            sandbox: None,
            published: Ips::default(),
            status: None,
            host_ips: Vec::new(),
            claim: None,
            annotations: BTreeMap::new(),
            leaves_wrong_key: false,
        }
    }

    pub(crate) fn annotate(&mut self, key: Key, value: Option<&str>) {
        if self.pod.annotation(key) == value {
            self.annotations.remove(&key);
        } else {
            self.annotations.insert(key, value.map(str::to_owned));
        }
    }

    pub(crate) fn remove_claim(&mut self) {
        self.claim = (self.pod.claim_condition.as_ref()).map(|_| ClaimChange::Remove);
    }

    pub(crate) fn changes_status(&self) -> bool {
        self.status.is_some() || self.claim.is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.changes_status() && self.annotations.is_empty()
    }

    pub(crate) fn unless_empty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    /// Whether this takes an IP back and publishes none.
    pub fn is_retraction(&self) -> bool {
        let removes_claimed_ips =
            self.claim == Some(ClaimChange::Remove) && self.pod.claim_with_ips().is_some();
        self.sandbox.is_none()
            && (self.status.is_some()
                || removes_claimed_ips
                || self.annotations.contains_key(&Key::PodIps))
    }

    /// The new claim, if the pod has one for the same sandbox and IPs, and the IPs stay as they are.
    pub(crate) fn renewal(&self) -> Option<&Claim> {
        let (Some(ClaimChange::Set(claim)), None) = (&self.claim, &self.status) else {
            return None;
        };
        let stored = self.pod.claim()?;
        (stored.sandbox == claim.sandbox && stored.ips == claim.ips).then_some(claim)
    }

    /// Whether this sets the status's IPs or renews their claim. Other writes only record them.
    pub(crate) fn serves_status(&self) -> bool {
        self.status.is_some() || self.renewal().is_some()
    }

    /// The index of a true `Ready` condition, if this write brings an IP or a sandbox that kubelet has
    /// not checked yet.
    fn outdated_ready_condition(&self) -> Option<usize> {
        let mut ips = self.status.iter().flatten();
        let brings_new_ip = ips.any(|ip| !self.pod.status_ips.contains(ip));
        (self.pod.ready_condition).filter(|_| brings_new_ip || self.pins_new_sandbox())
    }

    /// With a pinned claim, the backstop may deny the very write in which kubelet says that the pod is
    /// not ready.
    fn pins_new_sandbox(&self) -> bool {
        let Some(ClaimChange::Set(claim)) = &self.claim else {
            return false;
        };
        claim.is_pinned() && (self.pod.claim()).is_none_or(|stored| stored.sandbox != claim.sandbox)
    }

    /// Tests everything that the plan rested on, then changes it. `now` is in RFC 3339, and no
    /// decision goes by its value.
    pub fn json_patch(&self, now: &str) -> Value {
        let pod = &self.pod;
        let planned_ips = (!pod.status_ips.is_empty()).then(|| ip_list(&pod.status_ips));
        let mut patch = vec![
            test("/metadata/uid", json!(*pod.uid)),
            test("/metadata/deletionTimestamp", json!(pod.deletion_timestamp)),
            test("/status/phase", json!(pod.raw_phase)),
            test("/status/podIPs", json!(planned_ips)),
        ];
        if !self.annotations.is_empty() {
            self.patch_annotations(&mut patch);
        }
        if let Some(ips) = &self.status {
            patch.extend(set_pod_ips(ips));
        }
        if let ips @ [primary, ..] = &self.host_ips[..] {
            patch.push(add("/status/hostIP", json!(primary)));
            patch.push(add("/status/hostIPs", ip_list(ips)));
        }
        if let Some(index) = self.outdated_ready_condition() {
            patch.push(test(&condition_path(index, "type"), json!("Ready")));
            patch.extend(set_not_ready(index));
        }
        if let Some(change) = &self.claim {
            self.patch_claim(change, now, &mut patch);
        }
        patch.into()
    }

    fn patch_annotations(&self, patch: &mut Vec<Value>) {
        let pod = &self.pod;
        if pod.annotations.is_empty() && !pod.has_other_annotations {
            patch.push(test("/metadata/annotations", Value::Null));
            patch.push(add("/metadata/annotations", json!({})));
        } else {
            // A shared key that came unseen would be left behind without its receipt.
            let changes_receipt = self.annotations.contains_key(&Key::PodIps)
                && pod.annotation(Key::PodIps).is_some();
            let is_tested = |key: &Key| {
                changes_receipt
                    || matches!(key, Key::PodIps | Key::SandboxId)
                    || self.annotations.contains_key(key)
            };
            for key in Key::ALL.into_iter().filter(is_tested) {
                let value = pod.annotation(key);
                // A value that was cut when it was parsed cannot be tested.
                if value.is_none_or(|it| it.len() + size_of::<char>() <= MAX_ANNOTATION_BYTES) {
                    patch.push(test(&annotation_path(key), json!(value)));
                }
            }
        }
        patch.extend(self.annotations.iter().map(|(&key, value)| match value {
            Some(value) => add(&annotation_path(key), json!(value)),
            None => remove(&annotation_path(key)),
        }));
    }

    fn patch_claim(&self, change: &ClaimChange, now: &str, patch: &mut Vec<Value>) {
        let pod = &self.pod;
        let stored = pod.claim_condition.as_deref();
        // A new claim goes first among the conditions, which is where kubelet would move it.
        let index = stored.map_or(0, |it| it.index);
        let path = format!("/status/conditions/{index}");
        if stored.is_some() {
            patch.push(test(&condition_path(index, "type"), json!(Claim::TYPE)));
        }
        if let Some(claim) = pod.claim() {
            let message = json!(claim.message());
            patch.push(test(&condition_path(index, "message"), message));
        }
        let ClaimChange::Set(claim) = change else {
            return patch.push(remove(&path));
        };
        // A claim that has come meanwhile is first, and has a probe time, which kubelet's conditions lack.
        if stored.is_none() && pod.condition_count > 0 && !pod.is_first_condition_probed {
            patch.push(test(&condition_path(0, "lastProbeTime"), Value::Null));
        }
        // Only the version shows that running containers have moved on, that a claim has come unseen, or
        // that kubelet has announced a later sandbox, whose repeats must not be free.
        let may_miss_claim = self.status.is_none() || pod.is_first_condition_probed;
        let frees_repeats = claim.reason == ClaimReason::Renewed;
        if pod.progress > 0 || (stored.is_none() && may_miss_claim) || frees_repeats {
            let version = json!(pod.resource_version);
            patch.push(test("/metadata/resourceVersion", version));
        } else if let Some(list) = pod.first_container_list {
            // A container's start would close the claim at once. Testing the version for that would also
            // conflict with harmless writes.
            patch.push(test(&format!("/status/{list}/0/containerID"), Value::Null));
        }
        // A renewal leaves the time of the publication as it is.
        if self.renewal().is_some() {
            let (reason, message) = (<&str>::from(claim.reason), claim.message());
            patch.push(add(&condition_path(index, "reason"), reason.into()));
            patch.push(add(&condition_path(index, "message"), message.into()));
            return;
        }
        if stored.is_some() {
            patch.push(remove(&path));
        }
        if pod.condition_count == 0 {
            patch.push(test("/status/conditions", Value::Null));
            patch.push(add("/status/conditions", json!([])));
        }
        let mut condition = claim.condition();
        condition["lastProbeTime"] = now.into();
        if self.status.is_some() {
            condition["lastTransitionTime"] = now.into();
        }
        patch.push(add(&path, condition));
    }
}
