//! From what is known about a pod to a write, or the reason for none. Planning changes nothing, so
//! the same knowledge gives the same plan in whatever order it came.
//!
//! Filling an empty status needs only a sandbox (`publication`). Taking an IP away (`retraction`)
//! needs `proof` that the pod does not have it. `renewal` keeps a claim alive in between.

mod proof;
mod publication;
mod renewal;
mod retraction;

use std::sync::Arc;

use super::{claims::Claims, search::Search};
use crate::{
    Blocker, Family, Pod, Settings, Targets, Time, Write,
    pods::{Pods, Stance, TrackedPod},
    sandbox::Sandbox,
    sandboxes::Sandboxes,
    timers,
};

/// What publishing reads of the node, besides the pods.
#[derive(Clone, Copy)]
pub struct PublishContext<'a> {
    pub settings: &'a Settings,
    pub sandboxes: &'a Sandboxes,
    pub are_claims_withdrawn: bool,
}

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

pub type Plan<T = Option<Write>> = Result<T, Blocked>;

pub struct Planner<'a> {
    tracked: &'a TrackedPod,
    pod: &'a Arc<Pod>,
    pods: &'a Pods,
    sandboxes: &'a Sandboxes,
    search: &'a Search,
    settings: &'a Settings,
    claims: Claims<'a>,
    primary: Family,
    targets: Targets,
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
        Self {
            tracked,
            pod: tracked.pod(),
            pods,
            sandboxes: node.sandboxes,
            search,
            settings: node.settings,
            claims: Claims::new(tracked, node),
            primary: pods.families().primary().unwrap_or_default(),
            targets: node.settings.targets,
            now,
        }
    }

    pub fn plan(&self) -> Plan {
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

    /// Another pod may be given an IP that this one's status shows.
    pub fn may_show_released_ips(&self) -> bool {
        let pod = self.pod;
        let current = self.sandboxes.current(pod).map(Sandbox::ips);
        pod.is_live() && !pod.host_network && !pod.status_ips.is_empty() && pod.status() != current
    }

    /// `None` if all of the write has been undone too often.
    fn avoid_fight(&self, mut write: Write) -> Option<Write> {
        match self.tracked.stance() {
            Stance::Insist => {}
            // Wrong annotations go with a dead sandbox's claim at no further cost.
            _ if write.is_retraction() && write.changes_status() => {}
            Stance::Retreat => {
                write.give_way();
                write.remove_orphaned_keys(self.targets);
            }
            Stance::KeepAway => write.give_way(),
        }
        write.unless_empty()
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
        let is_being_set_up = |it: &Sandbox| !it.is_set_up() && it.netns().ids().is_some();
        if self.settings.writes_after_set_up
            && self.sandboxes.youngest(pod).is_some_and(is_being_set_up)
        {
            return Err(Blocker::SetUp.into());
        }
        let Some(sandbox) = self.sandboxes.current(pod).filter(|_| !pod.host_network) else {
            return self.retract(false);
        };
        match self.reason_to_withhold(sandbox) {
            None => {
                self.await_all_ips(sandbox)?;
                self.publish(sandbox, sandbox.ips(), true)
            }
            Some(reason) => {
                // A lost fight must not hide why the IP is held back.
                let correction = self
                    .correct_only(sandbox)?
                    .and_then(|it| self.avoid_fight(it));
                correction.map(Some).ok_or(reason.into())
            }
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
        } else {
            None
        }
    }

    /// Nothing new is published, and what is published already stays for as long as it is right.
    fn correct_only(&self, sandbox: &Sandbox) -> Plan {
        let pod = self.pod;
        let receipt = pod.receipt_ips().unwrap_or_default();
        let still_right = receipt.only(|ip| sandbox.ips().contains(ip));
        if still_right.is_empty() {
            return self.retract(true);
        }
        let needs_no_correction = still_right == receipt
            && pod.receipt_names(sandbox.id())
            && (pod.annotated_ips().is_none() || pod.is_annotated_with(sandbox.id(), receipt));
        if !needs_no_correction {
            return self.publish(sandbox, still_right, false);
        }
        let write = Write {
            published: receipt,
            claim: self.renewal(sandbox)?,
            ..Write::nothing(pod)
        };
        Ok(write.unless_empty())
    }

    fn follow_node(&self) -> Plan {
        let pod = self.pod;
        let follows = pod.host_network && !pod.is_deleting() && !self.settings.withholds(pod);
        let Some((changed_at, ips)) = self.pods.node_ips().filter(|_| follows) else {
            return Ok(None);
        };
        let write = Write::prompt(pod, ips, self.primary);
        if write.is_some() {
            self.wait_until(
                Some(changed_at + timers::NODE_SETTLING),
                Blocker::NodeSettling,
            )?;
        }
        Ok(write)
    }

    fn wait_until(&self, until: Option<Time>, by: Blocker) -> Plan<()> {
        if until <= Some(self.now) {
            return Ok(());
        }
        Err(Blocked { by, until })
    }
}
