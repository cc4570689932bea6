//! The write that gives a pod its sandbox's IPs.

use super::{Plan, Planner};
use crate::{
    Blocker, ClaimChange, Ips, Phase, Write, is_routable, publish::claims::Claims, sandbox::Sandbox,
};

impl Planner<'_> {
    /// One write should carry both families.
    pub(super) fn await_all_ips(&self, sandbox: &Sandbox) -> Plan<()> {
        let families = self.pods.families();
        if sandbox.ips().is_dual_stack() && families.primary().is_none() {
            return Err(Blocker::UnknownOrder.into());
        }
        if !sandbox.is_open() || sandbox.is_set_up() || self.pod.receipt_names(sandbox.id()) {
            return Ok(());
        }
        // An IP that another pod has by now must leave the status at once.
        if self.has_new_owner(self.pod.status().unwrap_or_default()) {
            return Ok(());
        }
        let wait = families.wait_for_other_family(sandbox.ips());
        let until = sandbox.addresses().last_assigned_at().map(|at| at + wait);
        self.wait_until(until, Blocker::OtherFamily)
    }

    /// Without `may_fill`, only what the daemon published itself is changed.
    pub(super) fn publish(&self, sandbox: &Sandbox, ips: Ips, may_fill: bool) -> Plan {
        let pod = self.pod;
        let status = pod.status();
        // Kubelet reports an IP that failed DAD, and would put it back.
        let agrees = status == Some(ips)
            || (pod.has_kubelets_ips() && status == Some(sandbox.addresses().assigned()));
        let is_free = |status: Ips| status.is_empty() || self.is_left_over(status, sandbox);
        let replaces =
            !agrees && (pod.has_claimed_ips() || (may_fill && status.is_some_and(is_free)));

        let mut write = Write::publication(
            pod,
            sandbox.id(),
            ips,
            self.primary,
            self.targets,
            self.may_annotate(sandbox),
        );
        if replaces && self.targets.status {
            write.status = Some(ips.ordered(self.primary));
            write.claim = Some(self.claims.fresh(sandbox, ips, self.primary));
        } else {
            write.claim = self.claim_for_unchanged_status(sandbox, ips, agrees)?;
        }
        // A claim that somebody has removed matters only while kubelet can erase the IPs.
        let misses_claim =
            self.tracked.has_claimed(sandbox.id()) && self.kubelet_may_lack_ips(sandbox);
        let was_published = pod.has_receipt() || pod.claim().is_some() || misses_claim;
        // The gate waits for a claim, also on IPs that an earlier sandbox has left in the status.
        let is_at_gate = agrees && sandbox.set_up().has_called_gate() && !sandbox.is_confirmed();
        // Without a receipt, every later daemon would report the sandbox as ungated again.
        let is_ungated = agrees && sandbox.would_be_reported_ungated(self.settings, self.now);
        match write.unless_empty() {
            Some(write) if replaces || was_published || is_at_gate || is_ungated => {
                self.cleared(write, sandbox).map(Some)
            }
            _ if agrees || replaces || !sandbox.is_confirmed() => Ok(None),
            _ => {
                self.await_list_since(self.tracked.changed_at())?;
                let status = pod.status_ips.clone();
                Err(Blocker::StatusDisagrees { status, own: ips }.into())
            }
        }
    }

    /// New annotations make kubelet skip its back-off, so failing sandboxes would follow at once.
    fn may_annotate(&self, sandbox: &Sandbox) -> bool {
        let may_fail = self.tracked.has_failed_sandbox() && !sandbox.is_confirmed();
        !(self.pod.lacks_room_for_annotations || (may_fail && self.targets.status))
    }

    /// The write, once it is proven to take away no IP that the pod has.
    fn cleared(&self, mut write: Write, sandbox: &Sandbox) -> Plan<Write> {
        let pod = self.pod;
        if !self.targets.writes() {
            return Err(Blocker::ObserveOnly.into());
        }
        if pod.receipt_names(sandbox.id()) {
            self.await_ips_of_receipt(sandbox)?;
        }
        let is_only_added_to = |status: Ips| {
            status.is_empty() || (status.is_within(write.published) && !pod.kubelet_has_sandbox)
        };
        let overwrites = write.status.is_some() && !pod.status().is_some_and(is_only_added_to);
        // A sandbox that has lost an IP to another has most likely ended unseen.
        if overwrites || self.sandboxes.owned_by(sandbox) != sandbox.ips() {
            self.await_list_since(self.tracked.changed_at())?;
        }
        // Some policy engines know their own node's pods by it, and kubelet's first write can be late.
        if write.status.is_some() && pod.host_ips.is_empty() {
            write.host_ips = self.pods.families().host_ips().to_vec();
        }
        Ok(write)
    }

    fn claim_for_unchanged_status(
        &self,
        sandbox: &Sandbox,
        ips: Ips,
        agrees: bool,
    ) -> Plan<Option<ClaimChange>> {
        let pod = self.pod;
        if pod
            .claim()
            .is_some_and(|it| it.sandbox == *sandbox.id() && it.ips() == ips)
        {
            return self.renewal(sandbox);
        }
        // The IPs are there from an earlier sandbox, or from a daemon that made no claims.
        if self.targets.status && pod.status() == Some(ips) && self.kubelet_may_lack_ips(sandbox) {
            return Ok(Some(self.claims.fresh(sandbox, ips, self.primary)));
        }
        if self.targets.status && agrees && !pod.is_annotated_with(sandbox.id(), ips) {
            return Ok(Some(Claims::receipt(sandbox, ips, self.primary)));
        }
        Ok(pod.claim().map(|_| ClaimChange::Remove))
    }

    fn kubelet_may_lack_ips(&self, sandbox: &Sandbox) -> bool {
        !sandbox.is_confirmed() || !self.pod.has_kubelets_ips() || self.pod.progress == 0
    }

    /// Until kubelet has a ready sandbox, any IP that it reports is an earlier sandbox's. From 1.36
    /// on it goes on reporting that IP for a while after.
    fn is_left_over(&self, status: Ips, sandbox: &Sandbox) -> bool {
        let is_successor = sandbox.runtime().is_successor();
        let had_sandbox =
            is_successor || self.pod.phase() == Phase::Running || self.has_new_owner(status);
        self.tracked.former_ips().contains(&status)
            || (had_sandbox && !self.pod.kubelet_has_sandbox)
            || (is_successor && status.iter().all(is_routable))
    }
}
