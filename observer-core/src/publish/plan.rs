//! From what is known about a pod to a write, or the reason for none. It changes nothing, so the
//! same knowledge gives the same plan in whatever order it came.
//!
//! Filling an empty status needs only a sandbox. Taking an IP away needs proof that the pod does not
//! have it, which is a list from the runtime that is newer than the status.

use std::{sync::Arc, time::Duration};

use crate::{
    Family, Hold, Ips, Key, Netns, Node, Phase, Pod, SandboxId, Targets, Time, Write, is_routable,
    pods::Known,
    sandboxes::{By, Sandbox, Sandboxes},
};

/// Longer than a throttled kubelet lags in a burst.
const KUBELETS_TURN: Duration = Duration::from_secs(30);
/// Kubelet must have seen the Node's new addresses before it is made to look at a pod again.
const NODE_SETTLING: Duration = Duration::from_millis(300);
const SEARCH_PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(30));

/// Why nothing is written, and when that ends if only time has to pass.
pub struct Held(pub Hold, pub Option<Time>);

pub type Plan<T = Option<Write>> = Result<T, Held>;

pub struct Planner<'a> {
    node: &'a Node,
    sandboxes: &'a Sandboxes,
    known: &'a Known,
    pod: &'a Arc<Pod>,
    primary: Family,
    targets: Targets,
}

impl<'a> Planner<'a> {
    pub fn new(node: &'a Node, known: &'a Known) -> Self {
        Self {
            node,
            sandboxes: &node.sandboxes,
            known,
            pod: &known.pod,
            primary: node.pods.families.primary().unwrap_or_default(),
            targets: node.settings.targets,
        }
    }

    pub fn plan(&self) -> Plan {
        let write = self.wanted_write()?;
        if write.is_some() {
            self.wait_until(self.known.backoff.not_before(), Hold::PodBackoff)?;
        }
        Ok(write)
    }

    fn wanted_write(&self) -> Plan {
        let pod = self.pod;
        if pod.phase() == Phase::Finished {
            return Ok(None);
        }
        if let Some(write) = self.follow_node()? {
            return Ok(Some(write));
        }
        // Even a retraction would make a plugin's own update of the pod conflict.
        let youngest = self.sandboxes.of(pod).max_by_key(|it| it.born);
        let is_being_set_up = youngest.is_some_and(|it| !it.is_set_up() && it.netns.is_some());
        if self.node.settings.writes_after_set_up && is_being_set_up {
            return Err(Held(Hold::SetUp, None));
        }
        let Some(sandbox) = self.sandboxes.current(pod).filter(|_| !pod.host_network) else {
            return self.retract(false);
        };
        let Some(reason) = self.reason_to_withhold(sandbox) else {
            self.await_all_ips(sandbox)?;
            return self.publish(sandbox, sandbox.ips(), true);
        };
        // What is published already stays for as long as it is right.
        let receipt = pod.receipt_ips().unwrap_or_default();
        let kept = receipt.only(|ip| sandbox.ips().contains(ip));
        let write = match kept {
            _ if kept.is_empty() => self.retract(true)?,
            _ if kept == receipt && pod.receipt_names(&sandbox.id) => None,
            _ => self.publish(sandbox, kept, false)?,
        };
        write.map(Some).ok_or(Held(reason, None))
    }

    fn has_opted_out(&self) -> bool {
        self.pod.opted_out || self.node.settings.excludes(&self.pod.name)
    }

    fn reason_to_withhold(&self, sandbox: &Sandbox) -> Option<Hold> {
        let pod = self.pod;
        let is_new = !sandbox.is_set_up() && !pod.receipt_names(&sandbox.id);
        if !pod.is_live() {
            Some(Hold::Deleting)
        } else if self.has_opted_out() {
            Some(Hold::OptedOut)
        } else if self.node.settings.writes_after_set_up && !sandbox.is_set_up() {
            Some(Hold::SetUp)
        } else {
            (is_new && self.known.has_failed_sandbox).then_some(Hold::EarlierFailure)
        }
    }

    fn await_all_ips(&self, sandbox: &Sandbox) -> Plan<()> {
        let families = &self.node.pods.families;
        if sandbox.ips().is_dual_stack() && families.primary().is_none() {
            return Err(Held(Hold::UnknownOrder, None));
        }
        if !sandbox.is_open() || sandbox.is_set_up() || self.pod.receipt_names(&sandbox.id) {
            return Ok(());
        }
        self.wait_until(
            sandbox.last_assigned_at() + families.patience(sandbox.ips()),
            Hold::OtherFamily,
        )
    }

    /// Without `may_fill`, only what we published ourselves is changed.
    fn publish(&self, sandbox: &Sandbox, ips: Ips, may_fill: bool) -> Plan {
        let (pod, status) = (self.pod, self.pod.status());
        // Kubelet reports an IP that failed DAD, and would put it back.
        let agrees =
            status == Some(ips) || (pod.kubelet_has_sandbox && status == Some(sandbox.assigned));
        let is_free = |status: Ips| status.is_empty() || self.is_left_over(status, sandbox);
        let replaces = !agrees
            && pod.is_live()
            && (pod.status_matches_receipt() || (may_fill && status.is_some_and(is_free)));

        let write = Write::publication(pod, &sandbox.id, ips, self.primary, self.targets, replaces);
        let Some(mut write) = write.filter(|_| replaces || pod.has_receipt()) else {
            if agrees || replaces || !sandbox.is_confirmed() {
                return Ok(None);
            }
            self.await_listing(self.known.changed_at)?;
            let status = pod.status_ips.clone();
            return Err(Held(Hold::StatusDisagrees { status, own: ips }, None));
        };
        if !self.targets.annotation {
            return Err(Held(Hold::ObserveOnly, None));
        }
        if pod.receipt_names(&sandbox.id) && self.may_have_unseen_ips(sandbox) {
            return Err(Held(Hold::Report, None));
        }
        let is_only_added_to =
            |it: Ips| it.is_empty() || (it.is_within(ips) && !pod.kubelet_has_sandbox);
        // A sandbox that has lost an IP to another has most likely ended unseen.
        if (write.status.is_some() && !status.is_some_and(is_only_added_to))
            || self.sandboxes.owned_by(sandbox) != sandbox.ips()
        {
            self.await_listing(self.known.changed_at)?;
        }
        // Some policy engines know their own node's pods by it, and kubelet's first write can be late.
        if write.status.is_some() && pod.host_ips.is_empty() {
            write.host_ips.clone_from(&self.node.pods.families.host_ips);
        }
        Ok(Some(write))
    }

    /// Until kubelet has a ready sandbox, any IP that it reports is an earlier sandbox's. From 1.36
    /// on it goes on reporting that IP for a while after.
    fn is_left_over(&self, status: Ips, sandbox: &Sandbox) -> bool {
        let (pod, former) = (self.pod, &self.known.former);
        let is_successor = sandbox.listed.as_ref().is_some_and(|line| line.attempt > 0);
        let had_sandbox =
            is_successor || pod.phase() == Phase::Running || self.has_new_owner(status);
        former.contains(&status)
            || (had_sandbox && !pod.kubelet_has_sandbox)
            || (is_successor && former.is_empty() && status.iter().all(is_routable))
    }

    /// The receipt names an IP that an earlier daemon saw, and this one has had no chance to.
    fn may_have_unseen_ips(&self, sandbox: &Sandbox) -> bool {
        let receipt = self.pod.receipt_ips().unwrap_or_default();
        !sandbox.is_fully_known && !receipt.iter().all(|ip| sandbox.shown.contains(&ip))
    }

    fn has_new_owner(&self, ips: Ips) -> bool {
        let mut owners = ips.iter().filter_map(|ip| self.sandboxes.owner(ip));
        owners.any(|owner| !self.pod.is(&owner.pod))
    }

    /// Takes back a receipt none of whose IPs the pod is known to have.
    fn retract(&self, has_other_ips: bool) -> Plan {
        let (pod, targets) = (self.pod, self.targets);
        if !pod.has_receipt() || !targets.annotation {
            return Ok(None);
        }
        let ips = pod.receipt_ips().unwrap_or_default();
        let id = SandboxId::from(pod.annotation(Key::SandboxId).unwrap_or_default());
        let named = self.sandboxes.of(pod).find(|sandbox| sandbox.id == id);
        let ending = self.sandboxes.ended.get(&id);
        // Anybody can forge a receipt, so one of an unknown sandbox does not overrule kubelet.
        // Nor does a failed DAD, whose IP kubelet would put back.
        let has_failed_dad = named.is_some_and(|it| pod.status() == Some(it.assigned));
        let clears_status =
            !pod.kubelet_has_sandbox || (!has_failed_dad && (named.is_some() || ending.is_some()));
        let write = if pod.is_live() {
            Write::retraction(pod, targets, clears_status)
        } else {
            Write::release(pod, targets, !has_other_ips)
        };
        if write.is_none() {
            return Ok(None);
        }

        let has_ready_sandbox =
            (self.sandboxes.of(pod)).any(|it| it.is_confirmed() && !it.is_stopped());
        let mut gone_at = self.known.changed_at;
        match (named, ending) {
            (Some(sandbox), _) if self.may_have_unseen_ips(sandbox) => {
                return Err(Held(Hold::Report, None));
            }
            (None, Some(ending))
                if ending.was_listed && !has_other_ips && !self.has_new_owner(ips) =>
            {
                self.wait_until(ending.at + KUBELETS_TURN, Hold::LeftToKubelet)?;
            }
            // Beside a ready sandbox, no other of the pod can be starting.
            (None, None) if !has_ready_sandbox => gone_at = self.await_absence(ips)?,
            _ => {}
        }
        self.await_listing(gone_at)?;
        Ok(write)
    }

    /// Returns a time at which no unknown netns had one of the IPs.
    fn await_absence(&self, ips: Ips) -> Plan<Time> {
        let (changed_at, search) = (self.known.changed_at, || Held(Hold::Search(ips), None));
        let mut absent_at = changed_at;
        for ip in ips.iter() {
            let sighting = self.node.queue.search.sightings.get(&ip);
            let sighting = sighting.filter(|it| it.asked_at >= changed_at);
            let (at, nsids) = sighting
                .map(|it| (it.answered_at, &it.nsids))
                .ok_or_else(search)?;
            let is_unknown = |&nsid| self.sandboxes.find(By::Netns(Netns::Nsid(nsid))).count() == 0;
            if nsids.iter().any(is_unknown) {
                let pause = ((at - changed_at) / 4).clamp(SEARCH_PAUSES.0, SEARCH_PAUSES.1);
                self.wait_until(at + pause, Hold::StillStarting)?;
                return Err(search());
            }
            absent_at = absent_at.max(at);
        }
        Ok(absent_at)
    }

    /// Waits until each sandbox that the runtime had for the pod at that time is known.
    fn await_listing(&self, since: Time) -> Plan<()> {
        let doubts = self.sandboxes.of(self.pod).map(|it| it.doubted_at);
        if self.sandboxes.schedule.listed_at < doubts.fold(since, Time::max) {
            Err(Held(Hold::Listing, None))
        } else if self.sandboxes.of(self.pod).any(Sandbox::is_unexplained) {
            Err(Held(Hold::Report, None))
        } else {
            Ok(())
        }
    }

    fn follow_node(&self) -> Plan {
        let pod = self.pod;
        let follows = pod.host_network && pod.is_live() && !self.has_opted_out();
        let Some((changed_at, ips)) = self.node.pods.node_ips.filter(|_| follows) else {
            return Ok(None);
        };
        let write = Write::prompt(self.pod, ips, self.primary);
        if write.is_some() {
            self.wait_until(changed_at + NODE_SETTLING, Hold::NodeSettling)?;
        }
        Ok(write)
    }

    fn wait_until(&self, time: Time, reason: Hold) -> Plan<()> {
        (self.node.now >= time)
            .then_some(())
            .ok_or(Held(reason, Some(time)))
    }
}
