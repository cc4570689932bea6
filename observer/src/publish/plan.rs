//! From what is known about a pod to a write, or none.
//!
//! Our two annotations are a receipt for what we published. Anybody can forge one, so it may
//! justify taking an IP back or replacing it, but the IPs that are written come from records alone.

use std::sync::Arc;

use super::{Targets, Write};
use crate::model::{Family, Ips, Key, Phase, Pod, Record, State};

pub struct Situation<'a> {
    pub pod: &'a Arc<Pod>,
    pub targets: Targets,
    /// The pod's newest sandbox, if it may be published now.
    pub publishable: Option<&'a Record>,
    pub primary: Family,
    /// IPs from before that sandbox, which kubelet may still hold and write back.
    pub former: &'a [Ips],
    /// Set if the sandbox that the receipt names is known to have no IP any more.
    pub receipt_ended: Option<Ended>,
}

#[derive(Clone, Copy)]
pub struct Ended {
    /// `None` if it ended while the daemon was not looking.
    pub state: Option<State>,
    /// The pod has another sandbox now.
    pub replaced: bool,
}

#[derive(Default)]
pub struct Plan {
    pub write: Option<Write>,
    /// The status holds other IPs, which are not ours to change.
    pub status_disagrees: bool,
    /// So does a Calico or AWS key.
    pub key_disagrees: bool,
}

pub fn plan(situation: &Situation) -> Plan {
    let pod = situation.pod;
    let write = match (situation.publishable, situation.receipt_ended) {
        _ if pod.phase() == Phase::Finished => None,
        (Some(record), _) if pod.is_live() => return publish(situation, record),
        (_, None) => None,
        (_, Some(ended)) if pod.is_live() => {
            // Kubelet never knew an unconfirmed sandbox's IP, so that one is ours in any phase.
            let is_ours = pod.phase() == Phase::Pending || ended.state == Some(State::Provisional);
            retract(pod, situation.targets, is_ours).unless_empty()
        }
        (_, Some(ended)) => release_deleting(pod, situation.targets, ended),
    };
    Plan {
        write,
        ..Plan::default()
    }
}

/// Removes all that the daemon wrote, except for IPs that kubelet stands behind.
pub fn cleanup(pod: &Arc<Pod>) -> Option<Write> {
    let mut write = retract(pod, Targets::ALL, pod.is_live() && !pod.kubelet_has_sandbox);
    write.annotate(Key::NodeIps, None);
    write.unless_empty()
}

/// Changes an annotation, which makes kubelet work out a hostNetwork pod's status anew.
pub fn follow_node(pod: &Arc<Pod>, node: Ips, primary: Family) -> Option<Write> {
    let lags = !pod.status_ips.is_empty() && pod.status() != Some(node);
    let mut write = Write::nothing(pod);
    if pod.is_live() && (lags || pod.annotation(Key::NodeIps).is_some()) {
        write.annotate(Key::NodeIps, Some(&node.ordered(primary).join(",")));
    }
    write.unless_empty()
}

pub fn has_receipt(pod: &Pod) -> bool {
    pod.annotation(Key::PodIps)
        .or(pod.annotation(Key::SandboxId))
        .is_some()
}

pub fn receipt_names(pod: &Pod, record: &Record) -> bool {
    pod.annotation(Key::SandboxId) == Some(record.sandbox.as_str())
}

fn receipt_ips(pod: &Pod) -> Option<Ips> {
    Ips::parse(pod.annotation(Key::PodIps)?.split(','))
}

pub fn status_matches_receipt(pod: &Pod) -> bool {
    receipt_ips(pod).is_some_and(|ips| pod.status() == Some(ips))
}

fn publish(situation: &Situation, record: &Record) -> Plan {
    let Situation { pod, targets, .. } = *situation;
    let agrees = pod.status() == Some(record.ips);
    let is_open = !agrees
        && (status_matches_receipt(pod)
            || pod
                .status()
                .is_some_and(|ips| ips.is_empty() || situation.former.contains(&ips)));
    let mut plan = Plan {
        status_disagrees: !agrees && !is_open,
        ..Plan::default()
    };

    let receipt_is_right = receipt_names(pod, record) && receipt_ips(pod) == Some(record.ips);
    if !is_open && (receipt_is_right || !has_receipt(pod)) {
        return plan;
    }

    let ips = record.ips.ordered(situation.primary);
    let list = ips.join(",");
    let mut write = Write {
        sandbox: Some(record.sandbox.clone()),
        published: record.ips,
        ..Write::nothing(pod)
    };
    write.annotate(Key::PodIps, Some(&list));
    write.annotate(Key::SandboxId, Some(record.sandbox.as_str()));
    for keys in targets.shared_keys() {
        if keys
            .iter()
            .all(|&key| pod.annotation(key).is_none() || is_ours(pod, key))
        {
            keys.iter()
                .for_each(|&key| write.annotate(key, Some(value_for(key, &list))));
        } else {
            plan.key_disagrees |= keys
                .iter()
                .any(|&key| names_other_ips(pod, key, record.ips));
        }
    }
    write.status = (is_open && targets.status).then_some(ips);
    Plan {
        write: write.unless_empty(),
        ..plan
    }
}

fn retract(pod: &Arc<Pod>, targets: Targets, status_is_ours: bool) -> Write {
    let mut write = Write::nothing(pod);
    for key in our_shared_keys(pod, targets).chain([Key::PodIps, Key::SandboxId]) {
        write.annotate(key, None);
    }
    if targets.status && status_is_ours && !pod.host_network && status_matches_receipt(pod) {
        write.status = Some(Vec::new());
    }
    write
}

/// On a deleting pod Calico reads an empty value as "its IP is free" and cuts the pod off, so that
/// is written only if the pod has no sandbox left. Without such keys a deleting pod costs no write.
fn release_deleting(pod: &Arc<Pod>, targets: Targets, ended: Ended) -> Option<Write> {
    our_shared_keys(pod, targets).next()?;
    let mut write = retract(pod, targets, false);
    if ended.state.is_some() && !ended.replaced {
        our_shared_keys(pod, targets).for_each(|key| write.annotate(key, Some("")));
    }
    Some(write)
}

fn our_shared_keys(pod: &Pod, targets: Targets) -> impl Iterator<Item = Key> {
    targets
        .shared_keys()
        .flatten()
        .copied()
        .filter(|&key| is_ours(pod, key))
}

fn is_ours(pod: &Pod, key: Key) -> bool {
    let written = pod
        .annotation(Key::PodIps)
        .filter(|_| receipt_ips(pod).is_some());
    written.is_some_and(|list| pod.annotation(key) == Some(value_for(key, list)))
}

fn value_for(key: Key, list: &str) -> &str {
    match (key, list.split_once(',')) {
        (Key::CalicoPodIp, Some((primary, _))) => primary,
        _ => list,
    }
}

fn names_other_ips(pod: &Pod, key: Key, ips: Ips) -> bool {
    let is_one_of_ips = |item| crate::model::parse_ip(item).is_ok_and(|ip| ips.contains(ip));
    pod.annotation(key)
        .is_some_and(|list| !list.split(',').all(is_one_of_ips))
}
