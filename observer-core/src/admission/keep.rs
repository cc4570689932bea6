//! Kubelet writes the status that it worked out before the sandbox existed, with no IP or with an
//! earlier sandbox's. This keeps the claimed IPs through those writes, while the claim has keeps.
//!
//! Under a strict gate the webhook is not called for pinned claims. Kubelet tries a write that the
//! backstop has denied again at every turn, and would wait for a webhook that hangs each time.

use std::net::IpAddr;

use serde_json::Value;

use super::{Request, annotations::Annotations};
use crate::{
    Claim, ClaimReason, Key,
    model::{
        json_patch::{add, annotation_path, condition_path, remove, set_not_ready, set_pod_ips},
        status::{SANDBOX_CONDITION, Status},
    },
};

pub fn answer_trial(request: &Request) -> Option<Vec<Value>> {
    let (index, condition) = request.object.status.condition(Claim::TYPE)?;
    let answer = add(&condition_path(index, "reason"), Claim::TRIAL_ANSWER.into());
    (request.dry_run && condition.reason == Claim::TRIAL).then(|| vec![answer])
}

pub fn patch(request: &Request) -> Option<Vec<Value>> {
    let (old, new) = (request.status_before_kubelet()?, &request.object.status);
    let (index, _) = new.condition(Claim::TYPE)?;
    let claim = new.claim()?;
    let claimed = Vec::from_iter(claim.ips.iter().map(IpAddr::to_string));
    let is_open = claim.keeps > 0
        && claim.progress == old.progress()
        && old.pod_ips.iter().map(|it| &it.ip).eq(&claimed);
    let is_live = matches!(new.phase.as_deref(), Some("Pending" | "Running"));
    if !is_open || !is_live || !undoes(&claim, new) {
        return None;
    }

    let mut patch = Vec::from(set_pod_ips(&claimed));
    if let Some(ready) = new.true_condition("Ready") {
        patch.extend(set_not_ready(ready));
    }
    if let Some((index, sandbox)) = new.condition(SANDBOX_CONDITION)
        && sandbox.status == "False"
        && sandbox.last_transition_time.is_some()
    {
        patch.push(remove(&condition_path(index, "lastTransitionTime")));
    }
    if !(claim.reason == ClaimReason::Renewed && is_repeat(old, new)) {
        if claim.keeps == 1 {
            patch.extend(drop_annotations(
                &request.object.metadata.annotations,
                &claimed,
            ));
        }
        let spent = Claim {
            progress: new.progress(),
            keeps: claim.keeps - 1,
            reason: ClaimReason::Claimed,
            ..claim
        };
        let reason = <&str>::from(spent.reason);
        patch.push(add(&condition_path(index, "reason"), reason.into()));
        patch.push(add(
            &condition_path(index, "message"),
            spent.message().into(),
        ));
    }
    Some(patch)
}

/// They go with the last keep, as Calico would fall back on them once the status has no IP.
fn drop_annotations(annotations: &Annotations, claimed: &[String]) -> Vec<Value> {
    let list = claimed.join(",");
    let is_ours = |&key: &Key| match annotations.get(key) {
        Some(_) if claimed.is_empty() => false,
        Some(value) => {
            key == Key::SandboxId || value == list || claimed.iter().any(|ip| ip == value)
        }
        None => false,
    };
    let keys = Key::ALL.into_iter().filter(|&key| key != Key::NodeIps);
    keys.filter(is_ours)
        .map(|key| remove(&annotation_path(key)))
        .collect()
}

fn undoes(claim: &Claim, new: &Status) -> bool {
    let is_replaced = |text: &str| claim.replaced.iter().any(|ip| ip.to_string() == text);
    let puts_back = new.pod_ips.iter().any(|it| is_replaced(&it.ip));
    if claim.ips.is_empty() {
        // Containers that have started in a ready sandbox show that the pod has the IP again.
        let has_sandbox = new.true_condition(SANDBOX_CONDITION).is_some();
        return puts_back && !(has_sandbox && new.progress() != claim.progress);
    }
    puts_back || new.pod_ips.is_empty()
}

/// A kubelet that has no sandbox yet writes the same status after a reboot as before it, as it
/// copies the stored times. So the rule stores no time there: a write that still has one is from
/// the kubelet that made the last.
fn is_repeat(old: &Status, new: &Status) -> bool {
    let sandbox_is_same = match (
        old.condition(SANDBOX_CONDITION),
        new.condition(SANDBOX_CONDITION),
    ) {
        (Some((_, old)), Some((_, new))) if old.status == new.status => {
            let (old_time, new_time) = (&old.last_transition_time, &new.last_transition_time);
            match new.status.as_str() {
                "False" => old_time.is_none() && new_time.is_some(),
                _ => old_time == new_time,
            }
        }
        _ => false,
    };
    sandbox_is_same && old.phase == new.phase && old.has_containers_of(new)
}
