//! When a claim is renewed, and whether kubelet's repeats of its status then spend no keeps.
//! `admission::keep` has the timeline.

use super::{Plan, Planner};
use crate::{Blocker, Claim, ClaimChange, ClaimReason, Ips, Time, sandbox::Sandbox, timers};

/// The last keep is not waited for. Our annotations go with it, and it must be there for a write of
/// kubelet's that crosses the renewal.
const RENEWAL_AT: u8 = 1;

impl Planner<'_> {
    /// For the claim on the sandbox's IPs.
    pub(super) fn renewal(&self, sandbox: &Sandbox) -> Plan<Option<ClaimChange>> {
        let mut change = self.due_renewal(sandbox.addresses().assigned())?;
        if let Some(ClaimChange::Set(claim)) = &mut change
            && claim.keeps > 0
            && claim.reason == ClaimReason::Claimed
        {
            claim.reason = self.await_reason(sandbox)?;
        }
        Ok(change)
    }

    /// What the active claim should become, if anything else. `own` are the IPs that the pod has.
    pub(super) fn due_renewal(&self, own: Ips) -> Plan<Option<ClaimChange>> {
        let Some(stored) = self.pod.active_claim() else {
            return Ok(None);
        };
        let renewed = self.claims.renewed(stored, own);
        if renewed.ips.is_empty() && renewed.replaced.is_empty() {
            return Ok(Some(ClaimChange::Remove));
        }
        let is_withdrawal = renewed.keeps == 0 && stored.keeps > 0;
        if is_withdrawal
            || renewed.is_pinned() != stored.is_pinned()
            || renewed.replaced != stored.replaced
        {
            return Ok(Some(ClaimChange::Set(renewed)));
        }
        if stored.keeps > RENEWAL_AT || renewed.keeps == 0 {
            return Ok(None);
        }
        self.wait_until(self.top_up_at(stored), Blocker::RenewalNotDue)?;
        Ok(Some(ClaimChange::Set(renewed)))
    }

    /// Just after one of kubelet's repeats there is time until the next, and kubelet may use it to
    /// report the IPs. `None` means at once.
    fn top_up_at(&self, claim: &Claim) -> Option<Time> {
        let repeated_at = self.tracked.kept_at().filter(|_| claim.keeps > 0)?;
        Some(repeated_at + timers::RENEWAL_DELAY)
    }

    /// Repeats may be free only if the runtime has shown the sandbox as ready after kubelet wrote the
    /// status. Otherwise that status may be the one that kubelet has for the sandbox's failure.
    fn await_reason(&self, sandbox: &Sandbox) -> Plan<ClaimReason> {
        let written_at = (self.tracked.kept_at()).map_or(self.tracked.changed_at(), |kept_at| {
            kept_at.max(self.tracked.changed_at())
        });
        if sandbox.is_ready() && self.sandboxes.listed_at() >= Some(written_at) {
            return Ok(ClaimReason::Renewed);
        }
        // The runtime's answer is worth a short wait, since it spares all later renewals.
        if !sandbox.is_stopped() && (sandbox.is_confirmed() || self.pod.kubelet_has_sandbox) {
            let top_up_at = self.pod.active_claim().and_then(|it| self.top_up_at(it));
            let due_at = top_up_at.filter(|&at| at <= self.now).max(Some(written_at));
            self.wait_until(
                due_at.map(|at| at + timers::PROOF_FOR_RENEWAL),
                Blocker::Listing,
            )?;
        }
        Ok(ClaimReason::Claimed)
    }
}
