//! The writes to a pod that has a lease. Each of them also puts the annotations right.

use super::{Plan, Planner, status::Lease};
use crate::{Blocker, ClaimChange, Ips, Write, sandbox::Sandbox};

impl Planner<'_> {
    /// Puts the lease's IPs into the status, with a claim.
    pub(super) fn set_ips(&self, lease: Lease) -> Plan {
        let (pod, mut write) = (self.pod, self.annotations_for(lease));
        if !self.settings.targets.status {
            write.claim = self.removal_of_other_claim(lease);
            return self.once_proven(write, lease);
        }
        write.status = Some(lease.ips.ordered(self.primary));
        write.claim = Some(self.claims.fresh(lease.sandbox, lease.ips));
        // Some policy engines find their node's pods by the host IP, and kubelet's first status can be late.
        if pod.host_ips.is_empty() {
            write.host_ips = self.pods.families().host_ips().to_vec();
        }
        self.once_proven(write, lease)
    }

    pub(super) fn renew(&self, lease: Lease) -> Plan {
        let mut write = self.annotations_for(lease);
        write.claim = self.renewal(lease.sandbox)?;
        self.once_proven(write, lease)
    }

    /// Claims IPs that are in the status already, from an earlier sandbox or a release without claims.
    pub(super) fn protect(&self, lease: Lease) -> Plan {
        let claim = self.claims.fresh(lease.sandbox, lease.ips);
        self.record(lease, self.settings.targets.status.then_some(claim))
    }

    /// Names the sandbox of IPs that kubelet has published, unless the annotations do so already.
    pub(super) fn leave_receipt(&self, lease: Lease) -> Plan {
        let Lease { sandbox, ips } = lease;
        let is_needed =
            self.settings.targets.status && !self.pod.is_annotated_with(sandbox.id(), ips);
        self.record(lease, is_needed.then(|| self.claims.receipt(sandbox, ips)))
    }

    /// Mends our receipt if there is one. Otherwise the disagreement goes to the journal, once the
    /// runtime has confirmed it.
    pub(super) fn report_disagreement(&self, lease: Lease) -> Plan {
        let mut write = self.annotations_for(lease);
        write.claim = self.removal_of_other_claim(lease);
        if self.was_published(lease.sandbox) && !write.is_empty() {
            return self.once_proven(write, lease);
        }
        if !lease.sandbox.is_confirmed() {
            return Ok(None);
        }
        self.await_list_since(self.tracked.changed_at())?;
        let (status, own) = (self.pod.status_ips.clone(), lease.ips);
        Err(Blocker::StatusDisagrees { status, own }.into())
    }

    /// Waits a moment for the pod's second IP, so that one write carries both.
    pub(super) fn await_both_families(&self, sandbox: &Sandbox) -> Plan<()> {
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

    /// A status that is right without us is written to only if somebody needs the record.
    fn record(&self, lease: Lease, claim: Option<ClaimChange>) -> Plan {
        let sandbox = lease.sandbox;
        // The gate waits for a claim, also on IPs that an earlier sandbox has left in the status.
        let is_at_gate = sandbox.set_up().has_called_gate() && !sandbox.is_confirmed();
        // Without a receipt, every later daemon would report the sandbox as ungated again.
        let is_ungated = sandbox.would_be_reported_ungated(self.settings, self.now);
        if !(self.was_published(sandbox) || is_at_gate || is_ungated) {
            return Ok(None);
        }
        let mut write = self.annotations_for(lease);
        write.claim = claim.or(self.removal_of_other_claim(lease));
        self.once_proven(write, lease)
    }

    /// Whether the pod carries something of ours, or has lost a claim that it still needs.
    fn was_published(&self, sandbox: &Sandbox) -> bool {
        let misses_claim =
            self.tracked.has_claimed(sandbox.id()) && self.kubelet_may_lack_ips(sandbox);
        self.pod.has_receipt() || self.pod.claim().is_some() || misses_claim
    }

    fn removal_of_other_claim(&self, lease: Lease) -> Option<ClaimChange> {
        (self.pod.claim().is_some() && !self.has_claim_for(lease)).then_some(ClaimChange::Remove)
    }

    fn annotations_for(&self, Lease { sandbox, ips }: Lease) -> Write {
        let (pod, targets) = (self.pod, self.settings.targets);
        // New annotations make kubelet skip its back-off, so failing sandboxes would follow at once.
        let may_fail = self.tracked.has_failed_sandbox() && !sandbox.is_confirmed();
        let mut write = if pod.lacks_room_for_annotations || (may_fail && targets.status) {
            Write::removing_wrong_annotations(pod, sandbox.id(), ips, targets)
        } else {
            Write::annotating(pod, sandbox.id(), ips, self.primary, targets)
        };
        (write.sandbox, write.published) = (Some(sandbox.id().clone()), ips);
        write
    }

    /// The write, once it is proven to take away no IP that the pod has.
    fn once_proven(&self, write: Write, Lease { sandbox, ips }: Lease) -> Plan {
        let pod = self.pod;
        if write.is_empty() {
            return Ok(None);
        }
        if !self.settings.targets.writes() {
            return Err(Blocker::ObserveOnly.into());
        }
        if pod.receipt_names(sandbox.id()) {
            self.await_ips_of_receipt(sandbox)?;
        }
        let is_only_added_to =
            |status: Ips| status.is_empty() || (status.is_within(ips) && !pod.kubelet_has_sandbox);
        let overwrites = write.status.is_some() && !pod.status().is_some_and(is_only_added_to);
        // A sandbox that has lost an IP to another has most likely ended unseen.
        if overwrites || self.sandboxes.owned_by(sandbox) != sandbox.ips() {
            self.await_list_since(self.tracked.changed_at())?;
        }
        Ok(Some(write))
    }
}
