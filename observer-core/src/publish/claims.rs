//! What each kind of write does to the claim.

use std::net::IpAddr;

use crate::{Claim, ClaimChange, Family, Ips, Pod, SandboxId, pods::TrackedPod, sandbox::Sandbox};

/// Both families of the last few sandboxes.
const MAX_REPLACED: usize = 8;
/// A usual pod spends one keep at most. The last one is for a write that crosses the renewal.
const RENEWAL_AT: u8 = 1;

pub struct Claims<'a> {
    tracked: &'a TrackedPod,
    pod: &'a Pod,
    /// What a new or renewed claim gets: none while claims are withdrawn.
    keeps: u8,
}

impl<'a> Claims<'a> {
    pub fn new(tracked: &'a TrackedPod, are_withdrawn: bool) -> Self {
        Self {
            tracked,
            pod: tracked.pod(),
            keeps: if are_withdrawn { 0 } else { Claim::KEEPS },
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
        ClaimChange::Set(claim)
    }

    /// For IPs that kubelet has reported. It is closed from the start, and only names their sandbox.
    pub fn receipt(sandbox: &Sandbox, ips: Ips, primary: Family) -> ClaimChange {
        ClaimChange::Set(Claim {
            sandbox: sandbox.id().clone(),
            ips: ips.in_order(primary).collect(),
            replaced: Vec::new(),
            progress: 0,
            keeps: 0,
            has_free_repeats: false,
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
        let mut renewed = Claim {
            keeps: self.keeps,
            has_free_repeats: claim.ips.is_empty(),
            ..claim.clone()
        };
        renewed.replaced.retain(|&ip| !has.contains(ip));
        if renewed.ips.is_empty() && renewed.replaced.is_empty() {
            return Some(ClaimChange::Remove);
        }
        let is_due = match self.keeps {
            0 => claim.keeps > 0,
            _ => claim.keeps <= RENEWAL_AT,
        };
        (is_due || renewed.replaced != claim.replaced).then_some(ClaimChange::Set(renewed))
    }

    /// A pod that has needed one renewal will need the next, so its repeats are made free at once.
    pub fn with_free_repeats(&self) -> Option<ClaimChange> {
        let claim = self.pod.active_claim().filter(|it| !it.has_free_repeats)?;
        let is_slow = self.tracked.has_renewed(&claim.sandbox);
        (is_slow && self.keeps > 0).then(|| {
            ClaimChange::Set(Claim {
                keeps: self.keeps,
                has_free_repeats: true,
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
            has_free_repeats: false,
        }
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
