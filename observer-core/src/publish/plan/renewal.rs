//! When a claim is renewed, and whether kubelet's repeats of its status then spend no keeps.
//! `admission::keep` has the timeline.

use super::{Plan, Planner};
use crate::{Blocker, Claim, ClaimChange, ClaimReason, Ips, sandbox::Sandbox, timers};

/// A claim is renewed while it still has a keep. Our annotations go with the last, and that one is
/// needed for a write of kubelet's that crosses the renewal.
const RENEWAL_AT: u8 = 1;

impl Planner<'_> {
    /// For the claim on the sandbox's IPs.
    pub(super) fn renewal(&self, sandbox: &Sandbox) -> Plan<Option<ClaimChange>> {
        let mut change = self.due_change_of_claim(sandbox.addresses().assigned());
        if let Some(ClaimChange::Set(claim)) = &mut change
            && claim.keeps > 0
            && claim.reason == ClaimReason::Claimed
            && self.await_proof_of_life(sandbox)?
        {
            self.await_last_safe_moment(claim)?;
            claim.reason = ClaimReason::Renewed;
        }
        Ok(change)
    }

    /// What the active claim must become, if anything else. `own` are the IPs that the pod has.
    pub(super) fn due_change_of_claim(&self, own: Ips) -> Option<ClaimChange> {
        let stored = self.pod.active_claim()?;
        let renewed = self.claims.renewed(stored, own);
        if renewed.ips.is_empty() && renewed.replaced.is_empty() {
            return Some(ClaimChange::Remove);
        }
        let is_withdrawal = renewed.keeps == 0 && stored.keeps > 0;
        let is_running_out = renewed.keeps > 0 && stored.keeps <= RENEWAL_AT;
        let is_outdated =
            renewed.is_pinned() != stored.is_pinned() || renewed.replaced != stored.replaced;
        (is_withdrawal || is_running_out || is_outdated).then_some(ClaimChange::Set(renewed))
    }

    /// Whether the runtime has shown the sandbox as ready after kubelet wrote the status. Only then may
    /// repeats of that status be free, since it may otherwise be about the sandbox's failure.
    fn await_proof_of_life(&self, sandbox: &Sandbox) -> Plan<bool> {
        let changed_at = self.tracked.changed_at();
        let written_at = (self.tracked.kept_at()).map_or(changed_at, |at| at.max(changed_at));
        if sandbox.is_ready() && self.sandboxes.listed_at() >= Some(written_at) {
            return Ok(true);
        }
        // The runtime's answer is worth a short wait, since it spares all later renewals.
        if !sandbox.is_stopped() && (sandbox.is_confirmed() || self.pod.kubelet_has_sandbox) {
            self.wait_until(
                Some(written_at + timers::PROOF_FOR_RENEWAL),
                Blocker::Listing,
            )?;
        }
        Ok(false)
    }

    /// Kubelet has just repeated itself, and for a ready sandbox its next write without the IPs is ten
    /// seconds away. It may report them meanwhile, which spares a renewal that only adds keeps.
    fn await_last_safe_moment(&self, renewed: &Claim) -> Plan<()> {
        let can_wait = self.pod.active_claim().is_some_and(|stored| {
            stored.keeps == RENEWAL_AT && !stored.is_pinned() && stored.replaced == renewed.replaced
        });
        let repeated_at = self.tracked.kept_at().filter(|_| can_wait);
        self.wait_until(
            repeated_at.map(|at| at + timers::RENEWAL_DELAY),
            Blocker::RenewalNotDue,
        )
    }
}
