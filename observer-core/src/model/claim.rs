//! The pod condition that says which IPs the daemon has put in the status, and how many more times
//! the keep rule may save them from kubelet.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Ips, SandboxId};

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub sandbox: SandboxId,
    /// In the order of the status. Empty once they have been taken back.
    pub ips: Vec<IpAddr>,
    /// The IPs of earlier sandboxes, which kubelet may still write back.
    pub replaced: Vec<IpAddr>,
    /// How far the pod's containers had got when kubelet last wrote without the IPs. Once they get
    /// further, kubelet knows the IPs itself, and the claim is closed.
    pub progress: u64,
    pub keeps: u8,
    pub reason: ClaimReason,
}

/// Which of kubelet's overruled writes spend a keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub enum ClaimReason {
    /// All do but the pod's first status and the announcement of a sandbox.
    #[default]
    Claimed,
    /// Nor does one that only repeats kubelet's last write.
    Renewed,
    /// None does while the chart's gate is strict, and the backstop denies what the keep rule misses.
    /// Once the gate is turned down, the keep rule takes it for `Claimed`.
    Pinned,
}

impl Claim {
    pub const TYPE: &str = "podip-observer/Published";
    /// Kubelet writes every ten seconds, so a claim that nobody renews lapses within forty.
    pub const KEEPS: u8 = 3;
    /// The reason of a condition that only a dry run carries, and the keep rule's answer to it.
    pub const TRIAL: &str = "Trial";
    pub const TRIAL_ANSWER: &str = "TrialAnswered";
    /// The reason that `Ready` is given when it is set to false for a new IP.
    pub const NOT_READY: &str = "NewSandbox";

    /// `None` for a message that the daemon cannot have written.
    pub fn parse(reason: &str, message: &str) -> Option<Self> {
        let mut fields = message.split(' ');
        let mut field = |name: &str| fields.next()?.strip_prefix(name)?.strip_prefix('=');
        let claim = Self {
            sandbox: field("sandbox")?.into(),
            ips: parse_list(field("ips")?)?,
            replaced: parse_list(field("replaced")?)?,
            progress: field("progress")?.parse().ok()?,
            keeps: field("keeps")?.parse().ok()?,
            reason: reason.parse().unwrap_or_default(),
        };
        (claim.keeps <= Self::KEEPS && claim.message() == message).then_some(claim)
    }

    pub(crate) fn message(&self) -> String {
        format!(
            "sandbox={} ips={} replaced={} progress={} keeps={}",
            self.sandbox.as_str(),
            list(&self.ips),
            list(&self.replaced),
            self.progress,
            self.keeps
        )
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.reason == ClaimReason::Pinned
    }

    pub(crate) fn condition(&self) -> Value {
        json!({
            "type": Self::TYPE,
            "status": if self.ips.is_empty() { "False" } else { "True" },
            "reason": <&str>::from(self.reason),
            "message": self.message(),
        })
    }

    pub(crate) fn ips(&self) -> Ips {
        self.ips.iter().copied().collect()
    }

    /// Whether the keep rule is asked to stop kubelet from writing these IPs.
    pub(crate) fn forbids(&self, status: Ips) -> bool {
        let puts_back = self.replaced.iter().any(|&ip| status.contains(ip));
        self.keeps > 0 && (status.is_empty() || puts_back)
    }
}

fn list(ips: &[IpAddr]) -> String {
    Vec::from_iter(ips.iter().map(IpAddr::to_string)).join(",")
}

fn parse_list(list: &str) -> Option<Vec<IpAddr>> {
    let items = list.split_terminator(',');
    items.map(|item| item.parse().ok()).collect()
}
