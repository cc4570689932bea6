//! What each kind of write puts in the annotations.
//!
//! Our two annotations are the receipt for Calico's and AWS's keys. Anybody can forge them, so they
//! may justify removing or replacing such a key, but the IPs that are written come from sandboxes alone.

use std::sync::Arc;

use crate::{Family, Ips, Key, Phase, Pod, SandboxId, Targets, Write, parse_ip};

impl Write {
    /// Makes the annotations name these IPs, where the targets ask for any.
    pub(super) fn annotating(
        pod: &Arc<Pod>,
        sandbox: &SandboxId,
        ips: Ips,
        primary: Family,
        targets: Targets,
    ) -> Self {
        let is_annotated = pod.is_annotated_with(sandbox, ips);
        // Once kubelet can no longer erase the IP, the keys of a Calico that came later are not worth a write.
        let is_settled = is_annotated && pod.kubelet_has_sandbox && pod.phase() != Phase::Pending;
        // A key that is ours shows that the cluster has Calico, before `auto` has found that out.
        let is_wanted = targets.annotates() || our_shared_keys(pod, targets).next().is_some();
        if is_settled || !is_wanted {
            return Self::removing_wrong_annotations(pod, sandbox, ips, targets);
        }
        let mut write = Self::nothing(pod);
        let list = ips.ordered(primary).join(",");
        if !is_annotated {
            write.annotate(Key::PodIps, Some(&list));
            write.annotate(Key::SandboxId, Some(sandbox.as_str()));
        }
        for (keys, adds) in targets.shared_keys() {
            let is_free = |&key: &Key| pod.annotation(key).is_none() || is_ours(pod, key);
            let adds = adds && keys.iter().all(is_free);
            for &key in keys.iter().filter(|&&key| !names(pod, key, ips)) {
                if adds || is_ours(pod, key) {
                    write.annotate(key, Some(value_for(key, &list)));
                } else {
                    write.leaves_wrong_key |= pod.annotation(key).is_some_and(|it| !it.is_empty());
                }
            }
        }
        write
    }

    /// If our own two are wrong, a shared key that is right goes too. Without its receipt, nothing
    /// would ever take it back.
    pub(super) fn removing_wrong_annotations(
        pod: &Arc<Pod>,
        sandbox: &SandboxId,
        ips: Ips,
        targets: Targets,
    ) -> Self {
        match pod.is_annotated_with(sandbox, ips) {
            true => Self::nothing(pod),
            false => Self::removing_annotations(pod, targets),
        }
    }

    pub(super) fn removing_annotations(pod: &Arc<Pod>, targets: Targets) -> Self {
        let mut write = Self::nothing(pod);
        for key in our_shared_keys(pod, targets).chain([Key::PodIps, Key::SandboxId]) {
            write.annotate(key, None);
        }
        write
    }

    /// Calico reads an empty key as "this pod's IP is free", and cuts the pod off for good.
    pub(super) fn mark_ips_as_released(&mut self, targets: Targets) {
        for key in our_shared_keys(&self.pod.clone(), targets) {
            self.annotate(key, Some(""));
        }
    }

    /// Drops the annotations and a mere receipt from the write. The IPs and their claim stay in.
    pub(super) fn give_way(&mut self) {
        self.annotations.clear();
        if !self.serves_status() {
            self.claim = None;
        }
    }

    /// Removes the shared keys whose receipt is gone, since nothing would ever take them back.
    pub(super) fn remove_orphaned_keys(&mut self, targets: Targets) {
        let added = targets.shared_keys().filter(|&(_, adds)| adds);
        for &key in added.flat_map(|(keys, _)| keys) {
            let pod = &self.pod;
            if names(pod, key, self.published) && is_bare(pod, key) && !is_ours(pod, key) {
                self.annotate(key, None);
            }
        }
    }

    /// Changes an annotation, which makes kubelet work out a hostNetwork pod's status anew.
    pub(super) fn prompt(pod: &Arc<Pod>, node: Ips, primary: Family) -> Option<Self> {
        let lags = !pod.status_ips.is_empty() && pod.status() != Some(node);
        let mut write = Self::nothing(pod);
        if lags || pod.annotation(Key::NodeIps).is_some() {
            write.annotate(Key::NodeIps, Some(&node.ordered(primary).join(",")));
        }
        write
            .unless_empty()
            .filter(|_| !pod.lacks_room_for_annotations)
    }
}

/// Removes all that the daemon wrote, except for IPs that kubelet stands behind.
pub fn cleanup(pod: &Arc<Pod>) -> Option<Write> {
    let mut write = Write::removing_annotations(pod, Targets::ALL);
    write.remove_claim();
    let is_early = pod.is_live() && !pod.kubelet_has_sandbox && !pod.host_network;
    if is_early
        && pod
            .receipt_ips()
            .is_some_and(|ips| pod.status() == Some(ips))
    {
        write.status = Some(Vec::new());
    }
    (write.annotations).retain(|&key, _| Key::OWN.contains(&key) || is_bare(pod, key));
    write.annotate(Key::NodeIps, None);
    write.unless_empty()
}

fn our_shared_keys(pod: &Pod, targets: Targets) -> impl Iterator<Item = Key> {
    let keys = targets.shared_keys().flat_map(|(keys, _)| keys).copied();
    keys.filter(|&key| is_ours(pod, key))
}

fn is_ours(pod: &Pod, key: Key) -> bool {
    pod.annotated_ips().is_some_and(|ips| names(pod, key, ips))
}

/// We write no prefix length, so a key with one is Calico's own.
fn is_bare(pod: &Pod, key: Key) -> bool {
    pod.annotation(key).is_some_and(|it| !it.contains('/'))
}

/// Whether the key says what it should for these IPs, with or without a prefix length.
fn names(pod: &Pod, key: Key, ips: Ips) -> bool {
    let items = pod.annotation(key).unwrap_or_default().split(',');
    let named: Result<Vec<_>, _> = items.map(parse_ip).collect();
    named.is_ok_and(|named| {
        named.iter().all(|&ip| ips.contains(ip))
            && (key == Key::CalicoPodIp || Ips::from_iter(named) == ips)
    })
}

fn value_for(key: Key, list: &str) -> &str {
    match (key, list.split_once(',')) {
        (Key::CalicoPodIp, Some((primary, _))) => primary,
        _ => list,
    }
}
