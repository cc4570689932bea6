//! What each kind of write puts in the annotations and the status.
//!
//! Our two annotations are a receipt for what we published. Anybody can forge one, so it may
//! justify taking an IP back or replacing it, but the IPs that are written come from sandboxes alone.

use std::sync::Arc;

use crate::{Family, Ips, Key, Phase, Pod, SandboxId, Targets, Write, parse_ip};

impl Write {
    pub(super) fn publication(
        pod: &Arc<Pod>,
        sandbox: &SandboxId,
        ips: Ips,
        primary: Family,
        targets: Targets,
        sets_status: bool,
    ) -> Option<Self> {
        let is_published =
            !sets_status && pod.receipt_names(sandbox) && pod.receipt_ips() == Some(ips);
        // While kubelet may erase the IP, the keys of a Calico that came later are worth a write.
        if is_published && pod.kubelet_has_sandbox && pod.phase() != Phase::Pending {
            return None;
        }
        let ordered = ips.ordered(primary);
        let list = ordered.join(",");
        let mut write = Self {
            sandbox: Some(sandbox.clone()),
            published: ips,
            status: (sets_status && targets.status).then_some(ordered),
            ..Self::nothing(pod)
        };
        if !is_published {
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
        write.unless_empty()
    }

    pub(super) fn retraction(
        pod: &Arc<Pod>,
        targets: Targets,
        clears_status: bool,
    ) -> Option<Self> {
        let mut write = Self::nothing(pod);
        for key in our_shared_keys(pod, targets).chain([Key::PodIps, Key::SandboxId]) {
            write.annotate(key, None);
        }
        if clears_status && targets.status && !pod.host_network && pod.status_matches_receipt() {
            write.status = Some(Vec::new());
        }
        write.unless_empty()
    }

    /// The retraction for a deleting pod, which costs no write unless it has Calico's or AWS's keys.
    /// Calico reads an empty value as "its IP is free", and cuts the pod off.
    pub(super) fn release(pod: &Arc<Pod>, targets: Targets, cuts_off: bool) -> Option<Self> {
        our_shared_keys(pod, targets).next()?;
        let mut write = Self::retraction(pod, targets, false)?;
        if cuts_off {
            our_shared_keys(pod, targets).for_each(|key| write.annotate(key, Some("")));
        }
        Some(write)
    }

    /// Changes an annotation, which makes kubelet work out a hostNetwork pod's status anew.
    pub(super) fn prompt(pod: &Arc<Pod>, node: Ips, primary: Family) -> Option<Self> {
        let lags = !pod.status_ips.is_empty() && pod.status() != Some(node);
        let mut write = Self::nothing(pod);
        if lags || pod.annotation(Key::NodeIps).is_some() {
            write.annotate(Key::NodeIps, Some(&node.ordered(primary).join(",")));
        }
        write.unless_empty()
    }
}

/// Removes all that the daemon wrote, except for IPs that kubelet stands behind.
pub fn cleanup(pod: &Arc<Pod>) -> Option<Write> {
    let clears_status = pod.is_live() && !pod.kubelet_has_sandbox;
    let mut write =
        Write::retraction(pod, Targets::ALL, clears_status).unwrap_or_else(|| Write::nothing(pod));
    // We write no prefix length, so such a key is Calico's own.
    write.annotations.retain(|&key, _| {
        key == Key::PodIps
            || key == Key::SandboxId
            || pod.annotation(key).is_some_and(|it| !it.contains('/'))
    });
    write.annotate(Key::NodeIps, None);
    write.unless_empty()
}

fn our_shared_keys(pod: &Pod, targets: Targets) -> impl Iterator<Item = Key> {
    let keys = targets.shared_keys().flat_map(|(keys, _)| keys).copied();
    keys.filter(|&key| is_ours(pod, key))
}

fn is_ours(pod: &Pod, key: Key) -> bool {
    pod.receipt_ips().is_some_and(|ips| names(pod, key, ips))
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
