//! One sandbox's life: opened, sealed, confirmed, ended. No duration decides whether an address counts.

use std::{net::IpAddr, sync::Arc, time::Duration};

use super::question::Question;
use crate::{
    AddressChange, Answer, Contents, Effect, End, Family, HostLink, Ips, Listed, NetnsIds, Note,
    PodRef, Reading, Report, SandboxId, Seal, Source, Tier, Time, step::Step,
};

/// Set-up can include pulling the pause image.
const MAX_SET_UP: Duration = Duration::from_secs(600);
/// Far more than a plugin puts on one interface.
const MAX_ADDRESSES: usize = 16;
/// One sandbox that the runtime cannot describe must not keep the daemon from becoming ready.
const INSPECTION_TRIES: u8 = 3;

#[derive(PartialEq)]
pub enum Stage {
    /// No code of the pod has run, so these addresses, oldest first, are the plugin's.
    Open(Vec<IpAddr>),
    /// The pod's code may have run, so the netns is no longer believed.
    Sealed,
    /// The IPs are those that the runtime reported.
    Confirmed,
}

enum Inspection {
    Due {
        failures: u8,
    },
    Asked {
        failures: u8,
    },
    /// It is applied with the next reading, which shows a failed DAD or a torn-down network.
    Answered(Report),
}

pub struct Sandbox {
    pub id: SandboxId,
    pub pod: PodRef,
    pub stage: Stage,
    /// Orders the sandboxes of one pod. Once it is listed, this is the runtime's own figure.
    pub born: Time,
    /// The runtime's latest line about it.
    pub listed: Option<Listed>,
    /// The first address of each family, or the runtime's report.
    pub assigned: Ips,
    /// The runtime goes on reporting an address that failed DAD.
    failed_dad: Option<IpAddr>,
    /// It has no IP besides these. Events alone miss what a plugin did before the daemon started.
    pub is_fully_known: bool,
    pub first_seen: Option<(Time, Source)>,
    pub netns_path: Option<Arc<str>>,
    pub netns: Option<NetnsIds>,
    pub host_link: Option<HostLink>,

    inspection: Inspection,
    reading: Question,
    /// The ring has told of a change that the awaited reading may predate.
    is_reading_outdated: bool,
    host_link_lookup: Question,
    has_refused: bool,
}

impl Sandbox {
    pub fn new(id: SandboxId, pod: PodRef, born: Time) -> Self {
        Self {
            id,
            pod,
            stage: Stage::Open(Vec::new()),
            born,
            listed: None,
            assigned: Ips::default(),
            failed_dad: None,
            is_fully_known: false,
            first_seen: None,
            netns_path: None,
            netns: None,
            host_link: None,
            inspection: Inspection::Due { failures: 0 },
            reading: Question::default(),
            is_reading_outdated: false,
            host_link_lookup: Question::default(),
            has_refused: false,
        }
    }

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

    pub fn is_stopped(&self) -> bool {
        self.listed.as_ref().is_some_and(|listed| !listed.ready)
    }

    /// The runtime's list has said something about it whose meaning for its IPs is not known yet.
    pub fn is_unexplained(&self) -> bool {
        (self.listed.is_some() && !self.is_confirmed())
            || (self.is_stopped() && self.reading.is_open())
    }

    pub fn delays_readiness(&self) -> bool {
        match self.inspection {
            Inspection::Due { failures } => (1..INSPECTION_TRIES).contains(&failures),
            Inspection::Asked { failures } => failures < INSPECTION_TRIES,
            Inspection::Answered(_) => true,
        }
    }

    pub fn note(&self, note: Note, step: &mut Step) {
        step.note(Some(&self.pod.name), Some(&self.id), note);
    }

    pub fn seal(&mut self, cause: Seal, step: &mut Step) {
        if self.is_open() {
            self.stage = Stage::Sealed;
            self.note(Note::Sealed(cause), step);
        }
    }

    /// A probe's event is in order with the seal, so it is believed as it comes.
    pub fn probed(
        &mut self,
        change: AddressChange,
        ip: IpAddr,
        seen: (Time, Tier),
        step: &mut Step,
    ) {
        match (&self.stage, change) {
            (_, AddressChange::DadCompleted) => return,
            (Stage::Open(addresses), _) => {
                let mut addresses = addresses.clone();
                if change != AddressChange::Added {
                    addresses.retain(|&other| other != ip);
                } else if !addresses.contains(&ip) {
                    addresses.push(ip);
                }
                self.count(addresses, seen, step);
            }
            (_, AddressChange::DadFailed) if self.assigned.contains(ip) => {
                self.set_failed_dad(Some(ip), step);
            }
            // A pending report may name this address.
            (_, AddressChange::DadFailed) if !self.is_confirmed() => {}
            _ => return self.heard(change, ip, step),
        }
        if self.reading.is_open() {
            self.is_reading_outdated = true;
            self.read(step);
        }
    }

    /// An event that is not in order with the seal is only a reason to read the netns. Once it is
    /// sealed, nothing but the sandbox's own IPs is worth that, so a pod cannot keep us reading.
    pub fn heard(&mut self, change: AddressChange, ip: IpAddr, step: &mut Step) {
        let has_failed = change == AddressChange::DadFailed;
        let is_own = self.assigned.contains(ip);
        if self.is_open()
            || (has_failed && !self.is_confirmed())
            || (is_own && (has_failed || self.failed_dad.is_some() || self.is_stopped()))
        {
            self.read(step);
        } else if change == AddressChange::Added && !is_own && !self.has_refused {
            self.has_refused = true;
            self.note(Note::Refused(ip), step);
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

    pub fn was_read(&mut self, reading: Reading, step: &mut Step) -> Option<End> {
        let is_latest = self.reading.answer();
        if !is_latest {
            self.read(step);
        }
        if std::mem::take(&mut self.is_reading_outdated) {
            return None;
        }
        if is_latest {
            self.confirm(step);
        }
        let is_stopped = is_latest && self.is_stopped();
        match reading.contents {
            Contents::Addresses {
                netns,
                usable,
                failed_dad,
            } if *self.netns.get_or_insert(netns) == netns => {
                self.count_reading(&usable, reading.at, step);
                let failed = failed_dad
                    .into_iter()
                    .find(|&ip| self.assigned.contains(ip));
                self.set_failed_dad(failed, step);
                if self.host_link.is_none() && self.is_confirmed() {
                    self.find_host_link(step);
                }
                let holds_none = !self.assigned.is_empty()
                    && failed.is_none()
                    && !usable.iter().any(|&ip| self.assigned.contains(ip));
                (is_stopped && holds_none).then_some(End::TornDown)
            }
            Contents::Unreadable => {
                self.note(Note::Unreadable, step);
                None
            }
            _ if is_stopped => Some(End::TornDown),
            // A missing path alone ends no running sandbox, since our own mounts may be at fault.
            _ => {
                let had_netns = self.netns.take().is_some();
                (had_netns && self.listed.is_none()).then_some(End::PathGone)
            }
        }
    }

    fn count_reading(&mut self, usable: &[IpAddr], at: Time, step: &mut Step) {
        let Stage::Open(known) = &self.stage else {
            return;
        };
        // A reading shows which IPv4 address came first, but not which IPv6 one.
        let (mut addresses, ipv6): (Vec<IpAddr>, Vec<_>) =
            usable.iter().partition(|ip| ip.is_ipv4());
        let first_ipv6 = match ipv6[..] {
            [only] => Some(only),
            _ => known.iter().copied().find(|ip| ipv6.contains(ip)),
        };
        addresses.truncate(MAX_ADDRESSES - 1);
        addresses.extend(first_ipv6);
        self.is_fully_known |= ipv6.len() <= 1;
        self.count(addresses, (at, Tier::Netlink), step);
    }

    fn count(&mut self, mut addresses: Vec<IpAddr>, (at, tier): (Time, Tier), step: &mut Step) {
        addresses.truncate(MAX_ADDRESSES);
        let ips = addresses.iter().copied().collect();
        self.stage = Stage::Open(addresses);
        if std::mem::replace(&mut self.assigned, ips) != ips {
            self.note(Note::Assigned(ips), step);
            if self.first_seen.is_none() {
                self.first_seen = Some((at, Source::Kernel(tier)));
                self.find_host_link(step);
            }
        }
    }

    fn set_failed_dad(&mut self, failed: Option<IpAddr>, step: &mut Step) {
        if std::mem::replace(&mut self.failed_dad, failed) != failed
            && let Some(ip) = failed
        {
            self.note(Note::FailedDad(ip), step);
        }
    }

    pub fn was_listed(&mut self, line: Listed, step: &mut Step) -> Option<End> {
        let ready = line.ready;
        (self.pod, self.born) = (line.pod.clone(), line.created_at);
        self.listed = Some(line);
        match self.inspection {
            Inspection::Due { failures } if !self.is_confirmed() => {
                self.inspection = Inspection::Asked { failures };
                let sandbox = self.id.clone();
                step.effects.push(Effect::Inspect { sandbox, ready });
            }
            _ => {}
        }
        if !ready {
            self.read(step);
        }
        self.end_if_nothing_to_read()
    }

    pub fn end_if_unlisted(&self, now: Time) -> Option<End> {
        match self.listed {
            Some(_) => Some(End::Removed),
            None => (self.born + MAX_SET_UP <= now).then_some(End::Expired),
        }
    }

    pub fn was_inspected(&mut self, answer: Answer, step: &mut Step) -> Option<End> {
        let Inspection::Asked { failures } = self.inspection else {
            return None;
        };
        match answer {
            Answer::Report(report) if report.host_network || !report.ips.is_empty() => {
                if self.netns_path.is_none() && !report.host_network {
                    self.netns_path.clone_from(&report.netns_path);
                }
                self.inspection = Inspection::Answered(report);
                self.read(step);
                if self.netns_path.is_none() {
                    self.confirm(step);
                }
                self.end_if_nothing_to_read()
            }
            Answer::Failed => {
                let failures = failures.saturating_add(1);
                self.inspection = Inspection::Due { failures };
                None
            }
            Answer::NotFound => Some(End::Removed),
            Answer::Report(_) => {
                self.inspection = Inspection::Due { failures: 0 };
                (self.is_stopped() && self.netns_path.is_none()).then_some(End::TornDown)
            }
        }
    }

    /// Without a netns to look at, nothing else would show that the IPs have been released.
    fn end_if_nothing_to_read(&self) -> Option<End> {
        (self.is_stopped() && self.is_confirmed() && self.netns_path.is_none())
            .then_some(End::TornDown)
    }

    fn confirm(&mut self, step: &mut Step) {
        let Inspection::Answered(report) = &self.inspection else {
            return;
        };
        let (kernel, cri) = (self.ips(), report.ips.only(|_| !report.host_network));
        if !kernel.is_within(cri) {
            self.note(Note::RuntimeDisagrees { kernel, cri }, step);
        }
        self.note(Note::Confirmed(cri), step);
        self.inspection = Inspection::Due { failures: 0 };
        (self.stage, self.assigned, self.is_fully_known) = (Stage::Confirmed, cri, true);
        self.failed_dad
            .take_if(|failed| cri.get(Family::V6) != Some(*failed));
        self.first_seen.get_or_insert((step.now, Source::Cri));
    }

    pub fn find_host_link(&mut self, step: &mut Step) {
        if let (Some(netns_path), Some(netns)) = (self.netns_path.clone(), self.netns)
            && self.first_seen.is_some()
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

    /// Whether a change to a link of the node may make `host_link`, or the awaited answer, wrong.
    pub fn is_touched_by_link(
        &self,
        index: u32,
        name: Option<&str>,
        peer_nsid: Option<i32>,
    ) -> bool {
        match &self.host_link {
            Some(link) if link.index == index && !self.host_link_lookup.is_open() => {
                name != Some(&link.name)
            }
            // A deleted veth no longer says where its other end was.
            _ if name.is_none() => self.host_link_lookup.is_open(),
            _ => self
                .netns
                .is_some_and(|netns| Some(netns.nsid) == peer_nsid),
        }
    }
}
