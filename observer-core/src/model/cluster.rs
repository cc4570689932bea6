//! What is installed in the cluster, and whether it works.

use displaydoc::Display;
use serde_json::{Value, json};

use super::Claim;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Installed {
    /// One of Calico's API groups is served.
    pub calico: bool,
}

/// A dry run on a pod of this node that shows whether a protection works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trial {
    /// Passes if the keep rule marks the write as seen.
    Keeping,
    /// Passes if the backstop denies the write.
    Backstop,
    /// Passes if admission denies a write that the daemon has no reason to make.
    Confinement,
}

impl Trial {
    pub const UNCONFINED: &str = "the daemon is not confined, so its token can change any pod; \
        apply the policy podip-observer-confine and its binding, and use a service account whose \
        name ends in podip-observer";
    pub const NO_BACKSTOP: &str = "the backstop does not answer, so kubelet could erase a pod's IP \
        after its hold, and the strict gate refuses pods; apply the policy podip-observer-backstop \
        and its binding, which the chart renders for gate.strict";

    /// A strategic merge patch for the pod's status.
    pub fn patch(self) -> Value {
        let claim_with = |reason| {
            let condition = json!({"type": Claim::TYPE, "status": "Unknown", "reason": reason});
            json!({"status": {"conditions": [condition]}})
        };
        match self {
            Self::Keeping => claim_with(Claim::TRIAL),
            Self::Backstop => claim_with("BackstopTrial"),
            Self::Confinement => json!({"metadata": {"labels": {"podip-observer/trial": "true"}}}),
        }
    }
}

/// What becomes of kubelet's erasures of early IPs. The doc comments are the messages.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq)]
pub enum Protection {
    /// the keep rule stops kubelet from erasing early IPs
    Prevented,
    /// the keep rule does not answer, so kubelet erases early IPs until they are put back; check the chart's policies.keepEarlyIP, and the pods of the Deployment podip-observer-webhook if there is one
    NoRule,
    /// the keep webhook hangs or cannot be reached, so early IPs are put back instead of kept; check the pods of the Deployment podip-observer-webhook, and that the apiserver can reach them (the chart's webhook.hostNetwork)
    Withdrawn,
    /// the keep rule answers, yet an early IP was erased; a webhook may have missed that write, which the apiserver's log shows as "Failed calling webhook"; otherwise check that the rule covers every namespace, and that kubelet is in the group system:nodes
    Ineffective,
    /// the keep rule has not been tried, which takes an apiserver that answers and a pod on this node
    #[default]
    Untried,
    /// the daemon writes no status, so there is nothing to erase
    Needless,
}

impl Protection {
    pub const NAMES: [&str; 4] = ["prevented", "restored", "unknown", "none"];

    pub fn name(self) -> &'static str {
        match self {
            Self::Prevented => "prevented",
            Self::NoRule | Self::Withdrawn | Self::Ineffective => "restored",
            Self::Untried => "unknown",
            Self::Needless => "none",
        }
    }
}
