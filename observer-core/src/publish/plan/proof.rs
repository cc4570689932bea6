//! What must be known before an IP leaves a status. Each proof is newer than the status that it is
//! about, so a daemon that has fallen behind cannot overwrite what kubelet knows better.

use super::{Plan, Planner};
use crate::{Blocker, Ips, Netns, Time, sandbox::Sandbox, timers};

impl Planner<'_> {
    /// Waits until each sandbox that the runtime had for the pod at that time is known.
    pub(super) fn await_list_since(&self, since: Time) -> Plan<()> {
        let sandboxes = || self.sandboxes.of(self.pod);
        let losses = sandboxes().filter_map(|it| it.addresses().found_missing_at());
        if self.sandboxes.listed_at() < Some(losses.fold(since, Time::max)) {
            return Err(Blocker::Listing.into());
        }
        if sandboxes().any(Sandbox::awaits_details) {
            return Err(Blocker::Report.into());
        }
        Ok(())
    }

    /// An earlier daemon may have published an IP that this one has not seen. Then only the runtime
    /// can say whether the sandbox has it.
    pub(super) fn await_ips_of_receipt(&self, sandbox: &Sandbox) -> Plan<()> {
        let addresses = sandbox.addresses();
        let receipt = self.pod.receipt_ips().unwrap_or_default();
        if addresses.is_complete() || receipt.iter().all(|ip| addresses.had_early(ip)) {
            return Ok(());
        }
        Err(Blocker::Report.into())
    }

    /// Waits for a search that finds the IPs in no unknown netns, and returns when that was.
    pub(super) fn await_absence(&self, ips: Ips) -> Plan<Time> {
        let changed_at = self.tracked.changed_at();
        let mut absent_at = changed_at;
        for ip in ips.iter() {
            let sighting = self
                .search
                .sighting(ip)
                .filter(|it| it.asked_at >= changed_at);
            let sighting = sighting.ok_or(Blocker::Search(ips))?;
            let is_known = |&nsid| self.sandboxes.knows_netns(Netns::Nsid(nsid));
            if !sighting.nsids.iter().all(is_known) {
                let pause = timers::SEARCH_AGAIN.after(sighting.answered_at - changed_at);
                self.wait_until(Some(sighting.answered_at + pause), Blocker::StillStarting)?;
                return Err(Blocker::Search(ips).into());
            }
            absent_at = absent_at.max(sighting.answered_at);
        }
        Ok(absent_at)
    }

    /// Whether a sandbox of another pod owns one of the IPs.
    pub(super) fn has_new_owner(&self, ips: Ips) -> bool {
        let mut owners = ips.iter().filter_map(|ip| self.sandboxes.owner(ip));
        owners.any(|owner| !self.pod.is(owner.pod()))
    }
}
