//! What each kind of write does to the claim.

use std::net::IpAddr;

use super::context::PublishContext;
use crate::{
    Claim, ClaimChange, ClaimReason, Family, Ips, Pod, SandboxId, pods::TrackedPod,
    sandbox::Sandbox,
};

/// Both families of the last few sandboxes.
const MAX_REPLACED: usize = 8;

pub struct Claims<'a> {
    tracked: &'a TrackedPod,
    pod: &'a Pod,
    primary: Family,
    /// What a new or renewed claim gets: none while claims are withdrawn.
    keeps: u8,
    /// A strict gate covers the pod, so its claims with IPs are not to lapse.
    pins: bool,
}

impl<'a> Claims<'a> {
    pub fn new(tracked: &'a TrackedPod, primary: Family, node: PublishContext) -> Self {
        Self {
            tracked,
            pod: tracked.pod(),
            primary,
            keeps: if node.are_claims_withdrawn {
                0
            } else {
                Claim::KEEPS
            },
            pins: node.settings.pins_claims_of(&tracked.pod().name),
        }
    }

    /// For IPs that kubelet has yet to report.
    pub fn fresh(&self, sandbox: &Sandbox, ips: Ips) -> ClaimChange {
        // An address that this sandbox has had may yet be the one that the runtime reports.
        let is_former = |ip| self.tracked.former_ips().iter().any(|ips| ips.contains(ip));
        let is_own = |ip: &IpAddr| {
            sandbox.addresses().assigned().contains(*ip)
                || (sandbox.addresses().had_early(*ip) && !is_former(*ip))
        };
        let mut claim = self.claim(sandbox.id().clone(), self.earlier_ips(is_own));
        claim.ips = ips.in_order(self.primary).collect();
        ClaimChange::Set(self.pinned_if_strict(claim))
    }

    /// For IPs that kubelet has reported. It has no keeps, and only names their sandbox.
    pub fn receipt(&self, sandbox: &Sandbox, ips: Ips) -> ClaimChange {
        ClaimChange::Set(Claim {
            sandbox: sandbox.id().clone(),
            ips: ips.in_order(self.primary).collect(),
            replaced: Vec::new(),
            progress: 0,
            keeps: 0,
            reason: ClaimReason::Claimed,
        })
    }

    /// For IPs that leave the status, and that kubelet would write back. `own` are not kept out.
    pub fn taken_back(&self, sandbox: SandboxId, own: Ips) -> ClaimChange {
        ClaimChange::Set(self.claim(sandbox, self.earlier_ips(|ip| own.contains(*ip))))
    }

    /// The stored claim with all its keeps, or with none while claims are withdrawn. It no longer
    /// keeps out any of `own`, which the pod has been given again.
    pub fn renewed(&self, stored: &Claim, own: Ips) -> Claim {
        let mut renewed = self.pinned_if_strict(Claim {
            keeps: self.keeps,
            // Keeping an IP out of the status can put no wrong one in, so that need not lapse.
            reason: match stored.ips.is_empty() {
                true => ClaimReason::Renewed,
                false => ClaimReason::Claimed,
            },
            ..stored.clone()
        });
        renewed.replaced.retain(|&ip| !own.contains(ip));
        renewed
    }

    fn claim(&self, sandbox: SandboxId, replaced: Vec<IpAddr>) -> Claim {
        Claim {
            sandbox,
            ips: Vec::new(),
            replaced,
            progress: self.pod.progress,
            keeps: self.keeps,
            reason: ClaimReason::Claimed,
        }
    }

    /// A pinned claim is never withdrawn, since no webhook is called for it.
    fn pinned_if_strict(&self, mut claim: Claim) -> Claim {
        if self.pins && !claim.ips.is_empty() {
            (claim.reason, claim.keeps) = (ClaimReason::Pinned, Claim::KEEPS);
        }
        claim
    }

    /// The IPs that kubelet may still write back, the latest first.
    fn earlier_ips(&self, is_left_out: impl Fn(&IpAddr) -> bool) -> Vec<IpAddr> {
        let in_status = self.pod.status().unwrap_or_default().iter();
        let claim = self.pod.claim().into_iter();
        let in_claim = claim.flat_map(|it| it.ips.iter().chain(&it.replaced).copied());
        let remembered = self.tracked.former_ips().iter().flat_map(|ips| ips.iter());
        let mut earlier = Vec::new();
        for ip in in_status.chain(in_claim).chain(remembered) {
            if earlier.len() < MAX_REPLACED && !is_left_out(&ip) && !earlier.contains(&ip) {
                earlier.push(ip);
            }
        }
        earlier
    }
}
