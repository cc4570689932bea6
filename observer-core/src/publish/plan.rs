//! From what is known about a pod to a write, or the reason for none. It changes nothing, so the
//! same knowledge gives the same plan in whatever order it came.
//!
//! Filling an empty status needs only a sandbox. Taking an IP away needs proof that the pod does not
//! have it, which is a list from the runtime that is newer than the status.

use std::{sync::Arc, time::Duration};

use super::claims::Claims;
use crate::{
    ClaimChange, Family, Hold, Ips, Netns, Node, Phase, Pod, SandboxId, Targets, Time, Write,
    is_routable,
    pods::Known,
    sandboxes::{By, Sandbox, Sandboxes},
};

/// Longer than a throttled kubelet lags in a burst.
const KUBELETS_TURN: Duration = Duration::from_secs(30);
/// Kubelet must have seen the Node's new addresses before it is made to look at a pod again.
const NODE_SETTLING: Duration = Duration::from_millis(300);
/// How long a renewal waits for the runtime, which is well within kubelet's ten seconds.
const RENEWAL_PATIENCE: Duration = Duration::from_secs(1);
const SEARCH_PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(30));

/// Why nothing is written, and when that ends if only time has to pass.
pub struct Held(pub Hold, pub Option<Time>);

pub type Plan<T = Option<Write>> = Result<T, Held>;

pub struct Planner<'a> {
    node: &'a Node,
    sandboxes: &'a Sandboxes,
    known: &'a Known,
    pod: &'a Arc<Pod>,
    claims: Claims<'a>,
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
            claims: Claims::new(known, node.protections.are_claims_withdrawn()),
            primary: node.pods.families.primary().unwrap_or_default(),
            targets: node.settings.targets,
        }
    }

    pub fn plan(&self) -> Plan {
        let Some(mut write) = self.wanted_write()? else {
            return Ok(None);
        };
        self.wait_until(self.known.backoff.not_before(), Hold::PodBackoff)?;
        let annotations_at = self.known.annotation_backoff.not_before();
        if let Err(held) = self.wait_until(annotations_at, Hold::PodBackoff) {
            write.annotations.clear();
            return write.unless_empty().map(Some).ok_or(held);
        }
        Ok(Some(write))
    }

    fn wanted_write(&self) -> Plan {
        let pod = self.pod;
        if !pod.is_live() {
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
        let is_in_step = pod.receipt_names(&sandbox.id)
            && (pod.annotated_ips().is_none() || pod.is_annotated_with(&sandbox.id, kept));
        let write = match kept {
            _ if kept.is_empty() => self.retract(true)?,
            _ if kept == receipt && is_in_step => self.renewal(sandbox)?.map(|claim| Write {
                published: kept,
                claim: Some(claim),
                ..Write::nothing(pod)
            }),
            _ => self.publish(sandbox, kept, false)?,
        };
        write.map(Some).ok_or(Held(reason, None))
    }

    /// Another pod may be given an IP that this one's status shows.
    pub fn may_show_released_ips(&self) -> bool {
        let pod = self.pod;
        let has = self.sandboxes.current(pod).map(Sandbox::ips);
        pod.is_live() && !pod.host_network && !pod.status_ips.is_empty() && pod.status() != has
    }

    fn has_opted_out(&self) -> bool {
        self.pod.opted_out || self.node.settings.excludes(&self.pod.name)
    }

    fn reason_to_withhold(&self, sandbox: &Sandbox) -> Option<Hold> {
        let pod = self.pod;
        let is_new = !sandbox.is_set_up() && !pod.receipt_names(&sandbox.id);
        if self.has_opted_out() {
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
            status == Some(ips) || (pod.has_kubelets_ips() && status == Some(sandbox.assigned));
        let is_free = |status: Ips| status.is_empty() || self.is_left_over(status, sandbox);
        let is_claimed = pod.claim_on_status().is_some_and(|it| !it.ips.is_empty());
        let replaces = !agrees && (is_claimed || (may_fill && status.is_some_and(is_free)));

        let mut write = Write::publication(pod, &sandbox.id, ips, self.primary, self.targets);
        if replaces && self.targets.status {
            write.status = Some(ips.ordered(self.primary));
            write.claim = Some(self.claims.fresh(sandbox, ips, self.primary));
        } else {
            write.claim = self.claim_for_unchanged_status(sandbox, ips)?;
        }
        let was_published = pod.has_receipt() || pod.claim().is_some();
        let Some(mut write) = write.unless_empty().filter(|_| replaces || was_published) else {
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

    fn claim_for_unchanged_status(&self, sandbox: &Sandbox, ips: Ips) -> Plan<Option<ClaimChange>> {
        let pod = self.pod;
        if (pod.claim()).is_some_and(|it| it.sandbox == sandbox.id && it.ips() == ips) {
            return self.renewal(sandbox);
        }
        // The IPs are there from an earlier sandbox, or from a daemon that made no claims.
        let kubelet_may_lack_them =
            !sandbox.is_confirmed() || !pod.has_kubelets_ips() || pod.progress == 0;
        if self.targets.status && pod.status() == Some(ips) && kubelet_may_lack_them {
            return Ok(Some(self.claims.fresh(sandbox, ips, self.primary)));
        }
        Ok(pod.claim().map(|_| ClaimChange::Remove))
    }

    /// Repeats may be free only if the runtime has shown the sandbox ready after kubelet wrote the
    /// status. Otherwise that status may be the one that kubelet has for the sandbox's failure.
    fn renewal(&self, sandbox: &Sandbox) -> Plan<Option<ClaimChange>> {
        let written_at = self
            .known
            .kept_at
            .unwrap_or_default()
            .max(self.known.changed_at);
        let is_ready = sandbox.is_confirmed() && !sandbox.is_stopped();
        let may_be_free = is_ready && self.sandboxes.schedule.listed_at >= written_at;
        let is_soon_free = !may_be_free
            && !sandbox.is_stopped()
            && (sandbox.is_confirmed() || self.pod.kubelet_has_sandbox);

        let mut renewal = self.claims.renewed(sandbox.assigned);
        // An announcement differs from the last status, and so would end the free repeats at once.
        let awaits_announcement =
            self.node.pods.kubelet_announces_sandboxes && !self.pod.kubelet_has_sandbox;
        if is_ready && renewal.is_none() && !awaits_announcement {
            renewal = self.claims.with_free_repeats();
            if renewal.is_some() && !may_be_free {
                return Err(Held(Hold::Listing, None));
            }
        }
        if let Some(ClaimChange::Set(claim)) = &mut renewal
            && claim.keeps > 0
        {
            if is_soon_free {
                self.wait_until(written_at + RENEWAL_PATIENCE, Hold::Listing)?;
            }
            claim.has_free_repeats = may_be_free;
        }
        Ok(renewal)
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
            || (is_successor && status.iter().all(is_routable))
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
        if !targets.annotation {
            return Ok(None);
        }
        let is_claimed = pod.claim_on_status().is_some_and(|it| !it.ips.is_empty());
        if !is_claimed && let Some(write) = self.clear_reused_ips()? {
            return Ok(Some(write));
        }
        if !pod.has_receipt() {
            let mut write = Write::nothing(pod);
            write.claim = self.claims.renewed(self.assigned_ips());
            return Ok(write.unless_empty());
        }
        let ips = pod.receipt_ips().unwrap_or_default();
        let id = SandboxId::from(pod.receipt_sandbox().unwrap_or_default());
        let named = self.sandboxes.of(pod).find(|sandbox| sandbox.id == id);
        let ending = self.sandboxes.ended.get(&id);

        let mut write = Write::retraction(pod, targets, pod.is_deleting() && !has_other_ips);
        if pod.claim().is_some_and(|it| !it.ips.is_empty()) {
            write.remove_claim();
        }
        // Kubelet reports an IP that failed DAD, and would put it back.
        let has_failed_dad = named.is_some_and(|it| pod.status() == Some(it.assigned));
        if is_claimed && targets.status && !(has_failed_dad && pod.has_kubelets_ips()) {
            write.status = Some(Vec::new());
            let kubelet_may_know_them = pod.progress > 0
                || pod.kubelet_has_sandbox
                || ending.is_some_and(|it| it.was_listed);
            if kubelet_may_know_them && !has_failed_dad {
                write.claim = Some(self.claims.taken_back(id, self.assigned_ips()));
            }
        }

        let has_ready_sandbox =
            (self.sandboxes.of(pod)).any(|it| it.is_confirmed() && !it.is_stopped());
        let mut gone_at = self.known.changed_at;
        match (named, ending) {
            (Some(sandbox), _) if self.may_have_unseen_ips(sandbox) => {
                return Err(Held(Hold::Report, None));
            }
            (None, Some(ending))
                if ending.was_listed
                    && !has_other_ips
                    && !self.has_new_owner(ips)
                    && self.known.kept_at.is_none_or(|kept_at| kept_at < ending.at) =>
            {
                self.wait_until(ending.at + KUBELETS_TURN, Hold::LeftToKubelet)?;
            }
            // Beside a ready sandbox, no other of the pod can be starting.
            (None, None) if !has_ready_sandbox => gone_at = self.await_absence(ips)?,
            _ => {}
        }
        self.await_listing(gone_at)?;
        Ok(write.unless_empty())
    }

    /// Kubelet goes on showing a dead sandbox's IPs until the pod has another, whoever has them now.
    fn clear_reused_ips(&self) -> Plan {
        let (pod, own) = (self.pod, self.assigned_ips());
        let status = pod.status().unwrap_or_default();
        let may_write = self.targets.status && !pod.host_network && !self.has_opted_out();
        if !may_write || status.iter().any(|ip| own.contains(ip)) || !self.has_new_owner(status) {
            return Ok(None);
        }
        self.await_listing(self.await_absence(status)?)?;
        let id = pod.claim().map_or("none".into(), |it| it.sandbox.clone());
        Ok(Some(Write {
            status: Some(Vec::new()),
            claim: Some(self.claims.taken_back(id, own)),
            ..Write::nothing(pod)
        }))
    }

    /// What kubelet would report of the pod's youngest sandbox.
    fn assigned_ips(&self) -> Ips {
        let youngest = self.sandboxes.of(self.pod).max_by_key(|it| it.born);
        youngest.map(|it| it.assigned).unwrap_or_default()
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
        let follows = pod.host_network && !pod.is_deleting() && !self.has_opted_out();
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
