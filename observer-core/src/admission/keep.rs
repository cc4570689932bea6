//! Kubelet writes the status that it worked out before the sandbox existed, with no IP or with an
//! earlier sandbox's. This rule keeps the claimed IPs through those writes, while the claim has keeps.
//!
//! A pod in a burst, whose image then takes minutes to pull:
//!
//! | Second | Write | Keeps left | Why |
//! |--:|---|--:|---|
//! | 0 | The daemon publishes the IPs | 3 | |
//! | 2 | Kubelet's first status, with no IP | 3 | It comes once for a pod. |
//! | 4 | Kubelet announces the sandbox, with no IP | 3 | It comes once for a sandbox. |
//! | 10 | Kubelet repeats that status | 2 | Repeats come every ten seconds. They are the rule's only clock. |
//! | 20 | Another repeat | 1 | |
//! | 25 | The daemon renews the claim as `Renewed` | 3 | The runtime has shown the sandbox as ready. |
//! | 30, 40, … | More repeats | 3 | They are free now, so the pod does not change and nothing is stored. |
//! | 180 | Kubelet reports the containers, with the IPs | | The claim is closed. |
//!
//! If the daemon had died at second 1, the repeat at 30 would spend the last keep, and the one at 40
//! would erase the IPs.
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
    let keeps = match KubeletWrite::between(old, new) {
        KubeletWrite::Repeat if claim.reason == ClaimReason::Renewed => return Some(patch),
        KubeletWrite::FirstStatus | KubeletWrite::Announcement => claim.keeps,
        KubeletWrite::Repeat | KubeletWrite::Other => claim.keeps - 1,
    };
    if keeps == 0 {
        let annotations = &request.object.metadata.annotations;
        patch.extend(drop_annotations(annotations, &claimed));
    }
    // Any news ends the free repeats, since it may be about a later sandbox than the claim's.
    let left = Claim {
        progress: new.progress(),
        keeps,
        reason: ClaimReason::Claimed,
        ..claim
    };
    let (reason, message) = (<&str>::from(left.reason), left.message());
    patch.push(add(&condition_path(index, "reason"), reason.into()));
    patch.push(add(&condition_path(index, "message"), message.into()));
    Some(patch)
}

/// What a write of kubelet's says, beside the stored status.
enum KubeletWrite {
    FirstStatus,
    /// `PodReadyToStartContainers` turns true.
    Announcement,
    /// The same as kubelet's last write.
    Repeat,
    Other,
}

impl KubeletWrite {
    fn between(old: &Status, new: &Status) -> Self {
        let Some((_, now)) = new.condition(SANDBOX_CONDITION) else {
            return Self::Other;
        };
        let Some((_, before)) = old.condition(SANDBOX_CONDITION) else {
            return Self::FirstStatus;
        };
        let (stored_time, time) = (&before.last_transition_time, &now.last_transition_time);
        let is_same_sandbox = match (before.status.as_str(), now.status.as_str()) {
            ("False", "True") => return Self::Announcement,
            ("True", "True") => stored_time == time,
            // After a reboot kubelet copies the stored time, and would seem to repeat itself. So the
            // rule stores no time here, and only the kubelet that made the last write still has one.
            ("False", "False") => stored_time.is_none() && time.is_some(),
            _ => false,
        };
        match is_same_sandbox && old.phase == new.phase && old.has_containers_of(new) {
            true => Self::Repeat,
            false => Self::Other,
        }
    }
}

/// Our annotations go with the last keep, as Calico would fall back on them once the status has no IP.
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
