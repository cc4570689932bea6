//! When a claim is renewed, and whether kubelet's repeats of its status then spend no keeps.

use super::{Plan, Planner};
use crate::{Blocker, ClaimChange, ClaimReason, Time, sandbox::Sandbox, timers};

impl Planner<'_> {
    pub(super) fn renewal(&self, sandbox: &Sandbox) -> Plan<Option<ClaimChange>> {
        match self.claims.renewed(sandbox.addresses().assigned()) {
            Some(ClaimChange::Set(mut claim)) if claim.keeps > 0 && !claim.is_pinned() => {
                claim.reason = match self.await_proof_for_free_repeats(sandbox)? {
                    true => ClaimReason::Renewed,
                    false => ClaimReason::Claimed,
                };
                Ok(Some(ClaimChange::Set(claim)))
            }
            Some(change) => Ok(Some(change)),
            None => self.free_repeats_for_slow_pod(sandbox),
        }
    }

    /// A renewal that is due waits a moment for the proof, since that would spare the next renewal.
    fn await_proof_for_free_repeats(&self, sandbox: &Sandbox) -> Plan<bool> {
        if self.may_repeat_for_free(sandbox) {
            return Ok(true);
        }
        if !sandbox.is_stopped() && (sandbox.is_confirmed() || self.pod.kubelet_has_sandbox) {
            let until = self.status_written_at() + timers::RENEWAL_DELAY;
            self.wait_until(Some(until), Blocker::Listing)?;
        }
        Ok(false)
    }

    fn free_repeats_for_slow_pod(&self, sandbox: &Sandbox) -> Plan<Option<ClaimChange>> {
        // An announcement differs from the last status, and so would end the free repeats at once.
        let awaits_announcement =
            self.pods.kubelet_announces_sandboxes() && !self.pod.kubelet_has_sandbox;
        if !sandbox.is_ready() || awaits_announcement {
            return Ok(None);
        }
        let renewal = self.claims.with_free_repeats();
        if renewal.is_some() && !self.may_repeat_for_free(sandbox) {
            return Err(Blocker::Listing.into());
        }
        Ok(renewal)
    }

    /// Only if the runtime has shown the sandbox ready after kubelet wrote the status. Otherwise that
    /// status may be the one that kubelet has for the sandbox's failure.
    fn may_repeat_for_free(&self, sandbox: &Sandbox) -> bool {
        sandbox.is_ready() && self.sandboxes.listed_at() >= Some(self.status_written_at())
    }

    fn status_written_at(&self) -> Time {
        let changed_at = self.tracked.changed_at();
        self.tracked
            .kept_at()
            .map_or(changed_at, |kept_at| kept_at.max(changed_at))
    }
}
