//! Whose IPs a pod's status shows. A plan asks this once, and everything else follows from the answer.

use super::Planner;
use crate::{Ips, Phase, is_routable, sandbox::Sandbox};

/// The IPs that a pod should show, and the sandbox that has them.
#[derive(Clone, Copy)]
pub struct Lease<'a> {
    pub sandbox: &'a Sandbox,
    pub ips: Ips,
}

#[derive(Clone, Copy)]
pub enum Shown<'a> {
    // The pod has a lease, and the status differs from it.
    /// No IP.
    Empty(Lease<'a>),
    /// The IPs of our own claim, from before the pod got the ones that it has now.
    Outdated(Lease<'a>),
    /// The IPs of an earlier sandbox, which kubelet goes on reporting.
    LeftOver(Lease<'a>),
    /// Other IPs, which kubelet or another program has written.
    Foreign(Lease<'a>),

    // The pod has a lease, and the status agrees with it.
    /// Under our claim for this sandbox.
    Claimed(Lease<'a>),
    /// With no claim for this sandbox, and kubelet may not know the IPs as this sandbox's.
    Unprotected(Lease<'a>),
    /// On kubelet's word.
    Reported(Lease<'a>),

    // The pod has no lease.
    /// The IPs of our own claim.
    Released,
    /// An ended sandbox's IPs, one of which another pod has by now.
    Reused,
    /// Nothing, or IPs that are not ours to take away.
    NotOurs,
}

impl<'a> Planner<'a> {
    pub(super) fn shown_beside(&self, lease: Lease<'a>) -> Shown<'a> {
        let (pod, Lease { sandbox, ips }) = (self.pod, lease);
        match pod.status() {
            Some(status) if status == ips || self.kubelet_reports_failed_ip(sandbox) => {
                if self.has_claim_for(lease) {
                    Shown::Claimed(lease)
                } else if status == ips && self.kubelet_may_lack_ips(sandbox) {
                    Shown::Unprotected(lease)
                } else {
                    Shown::Reported(lease)
                }
            }
            Some(_) if pod.has_claimed_ips() => Shown::Outdated(lease),
            Some(status) if status.is_empty() => Shown::Empty(lease),
            Some(status) if self.is_left_over(status, sandbox) => Shown::LeftOver(lease),
            _ => Shown::Foreign(lease),
        }
    }

    pub(super) fn shown_without_lease(&self) -> Shown<'a> {
        let pod = self.pod;
        let status = pod.status().unwrap_or_default();
        let kubelet_insists =
            (self.sandbox_of_receipt()).is_some_and(|it| self.kubelet_reports_failed_ip(it));
        let may_clear = !pod.host_network && !self.settings.withholds(pod);
        let assigned = self.assigned_ips();
        let is_still_assigned = status.iter().any(|ip| assigned.contains(ip));
        if !self.settings.targets.status || kubelet_insists {
            Shown::NotOurs
        } else if pod.has_claimed_ips() {
            Shown::Released
        } else if may_clear && !is_still_assigned && self.has_new_owner(status) {
            Shown::Reused
        } else {
            Shown::NotOurs
        }
    }

    pub(super) fn has_claim_for(&self, Lease { sandbox, ips }: Lease) -> bool {
        (self.pod.claim()).is_some_and(|it| it.sandbox == *sandbox.id() && it.ips() == ips)
    }

    /// Kubelet reports all that the CNI plugin assigned, even an IP that failed duplicate address
    /// detection. If we took that IP out, kubelet would put it back.
    fn kubelet_reports_failed_ip(&self, sandbox: &Sandbox) -> bool {
        self.pod.has_kubelets_ips() && self.shows_all_assigned_to(sandbox)
    }

    pub(super) fn shows_all_assigned_to(&self, sandbox: &Sandbox) -> bool {
        self.pod.status() == Some(sandbox.addresses().assigned())
    }

    /// Kubelet learns a sandbox's IPs only when it first reports the containers in it.
    pub(super) fn kubelet_may_lack_ips(&self, sandbox: &Sandbox) -> bool {
        !sandbox.is_confirmed() || !self.pod.has_kubelets_ips() || self.pod.progress == 0
    }

    /// Until kubelet has a ready sandbox, any IP that it reports is an earlier sandbox's. From 1.36
    /// on, it goes on reporting that IP for a while after it has announced the new sandbox.
    fn is_left_over(&self, status: Ips, sandbox: &Sandbox) -> bool {
        let is_successor = sandbox.runtime().is_successor();
        let had_sandbox =
            is_successor || self.pod.phase() == Phase::Running || self.has_new_owner(status);
        self.tracked.former_ips().contains(&status)
            || (had_sandbox && !self.pod.kubelet_has_sandbox)
            || (is_successor && status.iter().all(is_routable))
    }
}
