//! What each kind of write does to the claim.

use std::net::IpAddr;

use super::PublishContext;
use crate::{
    Claim, ClaimChange, ClaimReason, Family, Ips, Pod, SandboxId, pods::TrackedPod,
    sandbox::Sandbox,
};

/// Both families of the last few sandboxes.
const MAX_REPLACED: usize = 8;
/// A usual pod spends one keep at most. The last one is for a write that crosses the renewal.
const RENEWAL_AT: u8 = 1;

pub struct Claims<'a> {
    tracked: &'a TrackedPod,
    pod: &'a Pod,
    /// What a new or renewed claim gets: none while claims are withdrawn.
    keeps: u8,
    /// A strict gate covers the pod, so its claims with IPs are not to lapse.
    pins: bool,
}

impl<'a> Claims<'a> {
    pub fn new(tracked: &'a TrackedPod, node: PublishContext) -> Self {
        Self {
            tracked,
            pod: tracked.pod(),
            keeps: if node.are_claims_withdrawn {
                0
            } else {
                Claim::KEEPS
            },
            pins: node.settings.pins_claims_of(&tracked.pod().name),
        }
    }

    /// For IPs that kubelet has yet to report.
    pub fn fresh(&self, sandbox: &Sandbox, ips: Ips, primary: Family) -> ClaimChange {
        // An address that this sandbox has had may yet be the one that the runtime reports.
        let is_former = |ip| self.tracked.former_ips().iter().any(|ips| ips.contains(ip));
        let is_own = |ip: &IpAddr| {
            sandbox.addresses().assigned().contains(*ip)
                || (sandbox.addresses().had_early(*ip) && !is_former(*ip))
        };
        let mut claim = self.claim(sandbox.id().clone(), self.earlier_ips(is_own));
        claim.ips = ips.in_order(primary).collect();
        ClaimChange::Set(self.pinned_if_strict(claim))
    }

    /// For IPs that kubelet has reported. It is closed from the start, and only names their sandbox.
    pub fn receipt(sandbox: &Sandbox, ips: Ips, primary: Family) -> ClaimChange {
        ClaimChange::Set(Claim {
            sandbox: sandbox.id().clone(),
            ips: ips.in_order(primary).collect(),
            replaced: Vec::new(),
            progress: 0,
            keeps: 0,
            reason: ClaimReason::Claimed,
        })
    }

    /// For IPs that leave the status, and that kubelet would write back.
    pub fn taken_back(&self, sandbox: SandboxId, has: Ips) -> ClaimChange {
        ClaimChange::Set(self.claim(sandbox, self.earlier_ips(|ip| has.contains(*ip))))
    }

    /// Tops up or withdraws an active claim, and stops it from keeping out an IP that the pod `has`
    /// again. That a released IP is not the pod's stays true, so keeping it out may be free.
    pub fn renewed(&self, has: Ips) -> Option<ClaimChange> {
        let claim = self.pod.active_claim()?;
        let mut renewed = self.pinned_if_strict(Claim {
            keeps: self.keeps,
            reason: match claim.ips.is_empty() {
                true => ClaimReason::Renewed,
                false => ClaimReason::Claimed,
            },
            ..claim.clone()
        });
        renewed.replaced.retain(|&ip| !has.contains(ip));
        if renewed.ips.is_empty() && renewed.replaced.is_empty() {
            return Some(ClaimChange::Remove);
        }
        let is_due = match renewed.keeps {
            _ if renewed.is_pinned() != claim.is_pinned() => true,
            0 => claim.keeps > 0,
            _ => claim.keeps <= RENEWAL_AT,
        };
        (is_due || renewed.replaced != claim.replaced).then_some(ClaimChange::Set(renewed))
    }

    /// A pod that has needed one renewal will need the next, so its repeats are made free at once.
    pub fn with_free_repeats(&self) -> Option<ClaimChange> {
        let claim = (self.pod.active_claim()).filter(|it| it.reason == ClaimReason::Claimed)?;
        let is_slow = self.tracked.has_renewed(&claim.sandbox);
        (is_slow && self.keeps > 0).then(|| {
            ClaimChange::Set(Claim {
                keeps: self.keeps,
                reason: ClaimReason::Renewed,
                ..claim.clone()
            })
        })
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

    /// The latest first.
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
