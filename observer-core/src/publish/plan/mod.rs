//! From what is known about a pod to a write, or the reason for none. Planning changes nothing, so
//! the same knowledge gives the same plan in whatever order it came.
//!
//! `status` says whose IPs the pod shows, and [`Planner::write_for`] picks the write for that. The
//! writes are in `publication`, `renewal` and `retraction`. One that takes an IP away first needs
//! `proof` that the pod does not have it.

mod proof;
mod publication;
mod renewal;
mod retraction;
mod status;

use std::sync::Arc;

use self::status::{Lease, Shown};
use super::{claims::Claims, context::PublishContext, search::Search};
use crate::{
    Blocker, Family, Pod, Settings, Time, Write,
    pods::{Pods, Stance, TrackedPod},
    sandbox::Sandbox,
    sandboxes::Sandboxes,
    timers,
};

/// Why nothing is written.
pub struct Blocked {
    pub by: Blocker,
    /// When that ends, if only time has to pass.
    pub until: Option<Time>,
}

impl From<Blocker> for Blocked {
    fn from(by: Blocker) -> Self {
        Self { by, until: None }
    }
}

/// `Ok(None)` if the pod is as it should be.
pub type Plan<T = Option<Write>> = Result<T, Blocked>;

pub struct Planner<'a> {
    tracked: &'a TrackedPod,
    pod: &'a Arc<Pod>,
    /// The sandbox whose IPs are the pod's.
    sandbox: Option<&'a Sandbox>,
    pods: &'a Pods,
    sandboxes: &'a Sandboxes,
    search: &'a Search,
    settings: &'a Settings,
    claims: Claims<'a>,
    primary: Family,
    now: Time,
}

impl<'a> Planner<'a> {
    pub fn new(
        tracked: &'a TrackedPod,
        pods: &'a Pods,
        search: &'a Search,
        node: PublishContext<'a>,
        now: Time,
    ) -> Self {
        let pod = tracked.pod();
        let primary = pods.families().primary().unwrap_or_default();
        Self {
            tracked,
            pod,
            sandbox: node.sandboxes.current(pod).filter(|_| !pod.host_network),
            pods,
            sandboxes: node.sandboxes,
            search,
            settings: node.settings,
            claims: Claims::new(tracked, primary, node),
            primary,
            now,
        }
    }

    pub fn plan(&self) -> Plan {
        if self.tracked.is_outdated() {
            return Err(Blocker::Watch.into());
        }
        let Some(write) = self.wanted_write()? else {
            return Ok(None);
        };
        let mut write = self.avoid_fight(write).ok_or(Blocker::Undone)?;
        self.wait_until(self.tracked.may_write_at(), Blocker::PodBackoff)?;
        if let Err(blocked) = self.wait_until(self.tracked.may_annotate_at(), Blocker::PodBackoff) {
            write.annotations.clear();
            return write.unless_empty().map(Some).ok_or(blocked);
        }
        Ok(Some(write))
    }

    /// Whether the status shows an IP that the pod may have lost, and another pod may be given.
    pub fn may_show_released_ips(&self) -> bool {
        let pod = self.pod;
        let own = self.sandbox.map(Sandbox::ips);
        pod.is_live() && !pod.host_network && !pod.status_ips.is_empty() && pod.status() != own
    }

    fn wanted_write(&self) -> Plan {
        if !self.pod.is_live() {
            return Ok(None);
        }
        if let Some(write) = self.follow_node()? {
            return Ok(Some(write));
        }
        self.await_end_of_set_up()?;
        let Some(sandbox) = self.sandbox else {
            return self.write_for(self.shown_without_lease());
        };
        if let Some(reason) = self.reason_to_withhold(sandbox) {
            // If the correction is given up in a fight, the journal should still name this reason.
            let correction = self.correction(sandbox)?;
            let correction = correction.and_then(|it| self.avoid_fight(it));
            return correction.map(Some).ok_or(reason.into());
        }
        self.await_both_families(sandbox)?;
        let ips = sandbox.ips();
        self.write_for(self.shown_beside(Lease { sandbox, ips }))
    }

    /// The decision. Each arm says why its write is safe.
    fn write_for(&self, shown: Shown) -> Plan {
        match shown {
            // Filling an empty status takes nothing from anybody.
            Shown::Empty(lease) => self.set_ips(lease),
            // They are our own IPs, and they go only once the runtime has named the pod's sandboxes.
            Shown::Outdated(lease) => self.set_ips(lease),
            // Kubelet is known to lag here, and the runtime is asked first in the same way.
            Shown::LeftOver(lease) => self.set_ips(lease),
            // Whoever wrote them may know better, so they stay, and only our own receipt is mended.
            Shown::Foreign(lease) => self.report_disagreement(lease),

            // The sandbox still has the IPs, so their claim may last longer.
            Shown::Claimed(lease) => self.renew(lease),
            // The IPs stay as they are, and a claim only stops kubelet from erasing them.
            Shown::Unprotected(lease) => self.protect(lease),
            // The IPs stay as they are, and a receipt asks nothing of the keep rule.
            Shown::Reported(lease) => self.leave_receipt(lease),

            // We wrote them, and they go only once their sandbox is proven to have ended.
            Shown::Released => self.take_back_ips(),
            // They go only once no netns that could be this pod's has them.
            Shown::Reused => self.clear_reused_ips(),
            // The IPs stay as they are, and only our own receipt goes.
            Shown::NotOurs => self.take_back_receipt(),
        }
    }

    fn reason_to_withhold(&self, sandbox: &Sandbox) -> Option<Blocker> {
        let is_new = !sandbox.is_set_up() && !self.pod.receipt_names(sandbox.id());
        if self.settings.withholds(self.pod) {
            Some(Blocker::OptedOut)
        } else if self.settings.writes_after_set_up && !sandbox.is_set_up() {
            Some(Blocker::SetUp)
        } else if is_new && self.tracked.has_failed_sandbox() {
            Some(Blocker::EarlierFailure)
        } else if self.may_have_failed_ip(sandbox) {
            Some(Blocker::Unreadable)
        } else {
            None
        }
    }

    /// An earlier daemon has left out the IPv6 address, perhaps because it failed duplicate address
    /// detection. The runtime reports it all the same, and only the netns would tell.
    fn may_have_failed_ip(&self, sandbox: &Sandbox) -> bool {
        let published = self.pod.receipt_ips().unwrap_or_default();
        sandbox.netns().has_failed_reading()
            && sandbox.set_up().cni_add_at().is_none()
            && self.pod.receipt_names(sandbox.id())
            && (sandbox.ips().iter()).any(|ip| ip.is_ipv6() && !published.contains(ip))
    }

    /// For a pod whose IPs are withheld. Nothing new is published, and what is published already
    /// stays for as long as it is right.
    fn correction(&self, sandbox: &'a Sandbox) -> Plan {
        let pod = self.pod;
        let published = pod.receipt_ips().unwrap_or_default();
        let ips = published.only(|ip| sandbox.ips().contains(ip));
        if ips.is_empty() {
            return self.write_for(self.shown_without_lease());
        }
        let is_receipt_right = ips == published
            && pod.receipt_names(sandbox.id())
            && (pod.annotated_ips().is_none() || pod.is_annotated_with(sandbox.id(), ips));
        if is_receipt_right {
            let mut write = Write::nothing(pod);
            write.published = ips;
            write.claim = self.renewal(sandbox)?;
            return Ok(write.unless_empty());
        }
        self.write_for(match self.shown_beside(Lease { sandbox, ips }) {
            Shown::Empty(lease) | Shown::LeftOver(lease) => Shown::Foreign(lease),
            shown => shown,
        })
    }

    /// Under `--write-after set-up`, any write would make a plugin's own update of the pod conflict.
    fn await_end_of_set_up(&self) -> Plan<()> {
        let is_being_set_up = |it: &Sandbox| !it.is_set_up() && it.netns().ids().is_some();
        let youngest = self.sandboxes.youngest(self.pod);
        match self.settings.writes_after_set_up && youngest.is_some_and(is_being_set_up) {
            true => Err(Blocker::SetUp.into()),
            false => Ok(()),
        }
    }

    /// The write that makes kubelet give a hostNetwork pod the node's new IPs.
    fn follow_node(&self) -> Plan {
        let pod = self.pod;
        let follows = pod.host_network && !pod.is_deleting() && !self.settings.withholds(pod);
        let Some((changed_at, ips)) = self.pods.node_ips().filter(|_| follows) else {
            return Ok(None);
        };
        let write = Write::prompt(pod, ips, self.primary);
        if write.is_some() {
            let settled_at = changed_at + timers::NODE_SETTLING;
            self.wait_until(Some(settled_at), Blocker::NodeSettling)?;
        }
        Ok(write)
    }

    /// Leaves out what another program keeps undoing. `None` if that is all of the write.
    fn avoid_fight(&self, mut write: Write) -> Option<Write> {
        match self.tracked.stance() {
            Stance::Rewrite => {}
            // This write is sent anyway, so it may as well remove the wrong annotations.
            _ if write.is_retraction() && write.changes_status() => {}
            Stance::CleanUp => {
                write.give_way();
                write.remove_orphaned_keys(self.settings.targets);
            }
            Stance::GiveUp => write.give_way(),
        }
        write.unless_empty()
    }

    fn wait_until(&self, until: Option<Time>, by: Blocker) -> Plan<()> {
        if until <= Some(self.now) {
            return Ok(());
        }
        Err(Blocked { by, until })
    }
}
