//! One sandbox's life: opened, sealed, confirmed, ended. `addresses` adds what the kernel shows to
//! it, and `reports` what the runtime says.

use std::{net::IpAddr, sync::Arc};

use super::question::Question;
use crate::{
    Effect, HostLink, Ips, LinkChange, Listed, NetnsIds, Note, PodRef, Report, SandboxId, Seal,
    Source, Time, step::Step,
};

#[derive(Default, PartialEq)]
pub enum Stage {
    /// No code of the pod has run, so these addresses, oldest first, are the plugin's.
    Open(Vec<IpAddr>),
    /// The pod's code may have run, so the netns is no longer believed.
    #[default]
    Sealed,
    /// The IPs are those that the runtime reported.
    Confirmed,
}

#[derive(Default)]
pub struct Sandbox {
    pub id: SandboxId,
    pub pod: PodRef,
    pub stage: Stage,
    /// Its CNI ADD was seen.
    pub was_opened: bool,
    pub seal: Option<Seal>,
    /// When the first few programs started in its netns.
    pub execs: Vec<Time>,
    /// Orders the sandboxes of one pod. Once it is listed, this is the runtime's own figure.
    pub born: Time,
    /// The first address of each family, or the runtime's report.
    pub assigned: Ips,
    /// When the kernel showed the IP of each family, if it did.
    pub assigned_at: [Time; 2],
    /// The IPs that the kernel has shown so far, including those that went again.
    pub shown: Vec<IpAddr>,
    pub first_seen: Option<(Time, Source)>,
    /// The runtime goes on reporting an address that failed DAD.
    pub failed_dad: Option<IpAddr>,
    /// The IPs that a later sandbox has been given too.
    pub contested: Ips,
    /// The IPs that a reading last found gone after the seal, and when. The pod may have removed
    /// them itself, but then the runtime lists the sandbox.
    pub lost_after_seal: Ips,
    pub doubted_at: Time,
    /// The IPs that went from the netns before any code of the pod can have run.
    pub lost_in_set_up: Ips,
    /// The runtime's report shows that an early IP was wrong, or was taken back for nothing.
    pub has_misled: bool,
    /// It has no IP besides these. Events alone miss what a plugin did before the daemon started.
    pub is_fully_known: bool,
    /// One refusal is journalled, so that a pod cannot fill the journal.
    pub has_refused: bool,
    /// One removal of its own IP makes the daemon ask the runtime, for the same reason.
    pub has_lost_address: bool,

    pub netns_path: Option<Arc<str>>,
    pub netns: Option<NetnsIds>,
    pub reading: Question,
    /// The ring has told of a change that the awaited reading may predate.
    pub is_reading_outdated: bool,
    pub has_failed_reading: bool,
    /// Netlink was emptied after its last reading, so no event of its nsid's last holder is left.
    pub is_heard_alone: bool,
    pub host_link: Option<HostLink>,
    pub host_link_lookup: Question,

    /// The runtime's latest line about it.
    pub listed: Option<Listed>,
    pub is_being_inspected: bool,
    pub failed_inspections: u8,
    /// It is applied with the next reading, which shows a failed DAD or a torn-down network.
    pub report: Option<Report>,
    pub was_hooked: bool,
    /// The IPs in its hook, until the next reading shows which of them it still has.
    pub hook_ips: Option<Ips>,
}

impl Sandbox {
    /// The IPs that the pod has through this sandbox, even if another sandbox has them too.
    pub fn ips(&self) -> Ips {
        self.assigned.only(|ip| Some(ip) != self.failed_dad)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open(_))
    }

    pub fn is_confirmed(&self) -> bool {
        self.stage == Stage::Confirmed
    }

    /// The runtime has said that the whole CNI chain succeeded.
    pub fn is_set_up(&self) -> bool {
        self.is_confirmed() || (self.was_hooked && self.hook_ips.is_none())
    }

    pub fn is_host_network(&self) -> bool {
        self.is_confirmed() && self.assigned.is_empty()
    }

    pub fn last_assigned_at(&self) -> Time {
        self.assigned_at[0].max(self.assigned_at[1])
    }

    pub fn is_stopped(&self) -> bool {
        self.listed.as_ref().is_some_and(|listed| !listed.ready)
    }

    pub fn note(&self, note: Note, step: &mut Step) {
        step.note(Some(&self.pod.name), Some(&self.id), note);
    }

    pub fn seal(&mut self, cause: Seal, step: &mut Step) {
        if self.is_open() {
            (self.stage, self.seal) = (Stage::Sealed, Some(cause));
            self.note(Note::Sealed(cause), step);
        }
    }

    pub fn read(&mut self, step: &mut Step) {
        if let Some(netns_path) = self.netns_path.clone()
            && self.reading.ask()
        {
            let sandbox = self.id.clone();
            step.effects.push(Effect::Read {
                sandbox,
                netns_path,
            });
        }
    }

    pub fn find_host_link(&mut self, step: &mut Step) {
        if let (Some(netns_path), Some(netns)) = (self.netns_path.clone(), self.netns)
            && self.host_link_lookup.ask()
        {
            let sandbox = self.id.clone();
            step.effects.push(Effect::FindHostLink {
                sandbox,
                netns_path,
                netns,
            });
        }
    }

    pub fn found_host_link(&mut self, link: Option<HostLink>, step: &mut Step) {
        self.host_link = link;
        if !self.host_link_lookup.answer() {
            self.find_host_link(step);
        }
    }

    /// Looks again if a change to a link of the node may make `host_link`, or the awaited one, wrong.
    pub fn link_changed(&mut self, changed: &LinkChange, step: &mut Step) {
        let is_awaited = self.host_link_lookup.is_open();
        let is_touched = match (&self.host_link, &changed.name) {
            (Some(link), name) if link.index == changed.index && !is_awaited => {
                name.as_ref() != Some(&link.name)
            }
            // A deleted veth no longer says where its other end was.
            (_, None) => is_awaited,
            _ => (self.netns).is_some_and(|it| Some(it.nsid) == changed.peer_nsid),
        };
        if is_touched {
            self.find_host_link(step);
        }
    }
}
