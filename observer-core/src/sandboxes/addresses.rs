//! What the kernel shows of one sandbox. An address counts only while the sandbox is open, and no
//! duration has a say in that.

use std::net::IpAddr;

use super::sandbox::{Sandbox, Stage};
use crate::{
    AddressChange, AddressEvent, Contents, End, Family, Ips, Note, Reading, Seal, Source, Tier,
    Time, step::Step,
};

/// Far more than a plugin puts on one interface.
const MAX_ADDRESSES: usize = 16;

impl Sandbox {
    /// A probe's event is in order with the seal, so it is believed as it comes.
    pub fn probed(&mut self, event: AddressEvent, tier: Tier, step: &mut Step) {
        let AddressEvent { change, ip, at, .. } = event;
        match (&self.stage, change) {
            (_, AddressChange::DadCompleted) => return,
            (Stage::Open(addresses), _) => {
                let mut addresses = addresses.clone();
                if change == AddressChange::Removed && self.assigned.contains(ip) {
                    self.lost_in_set_up.insert(ip);
                }
                if change != AddressChange::Added {
                    addresses.retain(|&other| other != ip);
                } else if !addresses.contains(&ip) {
                    addresses.push(ip);
                }
                self.count(addresses, at, tier, step);
            }
            (_, AddressChange::DadFailed) if self.assigned.contains(ip) => {
                self.set_failed_dad(Some(ip), step)
            }
            // A pending report may name this address.
            (Stage::Sealed, AddressChange::DadFailed) => {}
            _ => return self.heard(event, step),
        }
        if self.reading.is_open() {
            self.is_reading_outdated = true;
            self.read(step);
        }
    }

    /// Netlink names a netns by a number that is reused, and an IPv6 address's interface not at all,
    /// so most of its events are only a reason to read. After the seal few are worth that, so that
    /// a pod cannot keep us reading.
    pub fn heard(&mut self, AddressEvent { change, ip, at, .. }: AddressEvent, step: &mut Step) {
        let is_certain = self.is_heard_alone && !self.reading.is_open() && ip.is_ipv4();
        if let Stage::Open(known) = &self.stage
            && is_certain
            && change == AddressChange::Added
        {
            self.count([&known[..], &[ip]].concat(), at, Tier::Netlink, step);
        }
        let has_failed = change == AddressChange::DadFailed;
        let is_own = self.assigned.contains(ip);
        if self.is_open()
            || (has_failed && !self.is_confirmed())
            || (is_own && change == AddressChange::Removed && !self.is_confirmed())
            || (is_own && (has_failed || self.failed_dad.is_some() || self.is_stopped()))
        {
            self.read(step);
        } else if change == AddressChange::Added && !is_own && !self.has_refused {
            self.has_refused = true;
            self.note(Note::Refused(ip), step);
        }
    }

    pub fn was_read(
        &mut self,
        reading: Reading,
        has_backlog: bool,
        step: &mut Step,
    ) -> Option<End> {
        let is_latest = self.reading.answer();
        self.is_heard_alone = false;
        self.has_failed_reading = reading.contents == Contents::Unreadable;
        // Some runtimes go on reporting released IPs, which only the netns would give away.
        if self.has_failed_reading && self.is_stopped() && self.report.take().is_some() {
            self.failed_inspections = self.failed_inspections.saturating_add(1);
        }
        let hook_ips = self.hook_ips.take_if(|_| is_latest);
        if is_latest {
            self.confirm(step);
        } else {
            self.read(step);
        }
        if std::mem::take(&mut self.is_reading_outdated) {
            return None;
        }
        let is_stopped = is_latest && self.is_stopped();
        let was_unheard = self.netns.is_none();
        match reading.contents {
            Contents::Addresses {
                netns,
                usable,
                failed_dad,
            } if *self.netns.get_or_insert(netns) == netns => {
                // The events that came with this reading found no sandbox, and one may be a failed DAD.
                if was_unheard && usable.iter().any(IpAddr::is_ipv6) {
                    self.read(step);
                }
                self.is_heard_alone = !has_backlog;
                if let Some(reported) = hook_ips {
                    self.take_hook_ips(reported, &[&usable[..], &failed_dad].concat(), step);
                }
                let own = self.assigned;
                let failed = failed_dad.into_iter().find(|&ip| own.contains(ip));
                let holds_some = failed.is_some() || usable.iter().any(|&ip| own.contains(ip));
                self.drop_missing(&usable, failed, step);
                self.count_reading(usable, reading.at, step);
                self.set_failed_dad(failed.filter(|_| !self.is_open()), step);
                if self.host_link.is_none() && self.is_confirmed() {
                    self.find_host_link(step);
                }
                (is_stopped && self.is_confirmed() && !holds_some).then_some(End::TornDown)
            }
            Contents::Unreadable => {
                self.note(Note::Unreadable, step);
                None
            }
            _ if is_stopped => Some(End::TornDown),
            // A missing path alone ends no sandbox, since our own mounts may be at fault.
            _ => {
                if self.netns.take().is_some() && self.listed.is_none() {
                    self.seal(Seal::NoNetns, step);
                    (self.assigned, self.is_fully_known) = (Ips::default(), true);
                    self.note(Note::Assigned(self.assigned), step);
                }
                None
            }
        }
    }

    /// The seal stops addresses from being added, but not from going: it may have come too soon to
    /// show the plugin taking one back.
    fn drop_missing(&mut self, usable: &[IpAddr], failed_dad: Option<IpAddr>, step: &mut Step) {
        let is_missing = |ip| !usable.contains(&ip) && failed_dad != Some(ip);
        if self.is_open() {
            for ip in self.assigned.only(is_missing).iter() {
                self.lost_in_set_up.insert(ip);
            }
        } else if !self.is_confirmed() {
            // The gate's hook is the runtime's word, which only a new owner of the IP puts in doubt.
            let is_in_doubt = |ip| !self.was_hooked || self.contested.contains(ip);
            let lost = self.assigned.only(|ip| is_missing(ip) && is_in_doubt(ip));
            if !lost.is_empty() {
                self.assigned = self.assigned.only(|ip| !lost.contains(ip));
                (self.lost_after_seal, self.doubted_at) = (lost, step.now);
                self.note(Note::Assigned(self.assigned), step);
            }
        }
    }

    fn count_reading(&mut self, mut addresses: Vec<IpAddr>, at: Time, step: &mut Step) {
        let Stage::Open(known) = &self.stage else {
            return;
        };
        // A dump lists IPv4 addresses in order of age only until one is promoted, so those whose
        // order is known keep it. Of IPv6 addresses it shows no order at all.
        let ipv6: Vec<_> = addresses.extract_if(.., |ip| ip.is_ipv6()).collect();
        let in_known_order = known.iter().filter(|ip| addresses.contains(ip));
        let in_known_order = Vec::from_iter(in_known_order.copied());
        let known_places = addresses.iter_mut().filter(|ip| known.contains(ip));
        for (place, ip) in known_places.zip(in_known_order) {
            *place = ip;
        }
        let candidates = if ipv6.len() > 1 { known } else { &ipv6 };
        addresses.splice(..0, candidates.iter().find(|ip| ipv6.contains(ip)).copied());
        self.is_fully_known |= ipv6.len() <= 1;
        self.count(addresses, at, Tier::Netlink, step);
    }

    fn count(&mut self, mut addresses: Vec<IpAddr>, at: Time, tier: Tier, step: &mut Step) {
        addresses.truncate(MAX_ADDRESSES);
        let before = std::mem::replace(&mut self.assigned, addresses.iter().copied().collect());
        self.stage = Stage::Open(addresses);
        if self.assigned != before {
            self.note(Note::Assigned(self.assigned), step);
            for ip in self.assigned.only(|ip| !before.contains(ip)).iter() {
                self.assigned_at[Family::of(ip) as usize] = step.now;
                self.shown.insert(0, ip);
            }
            self.shown.truncate(MAX_ADDRESSES);
            if self.first_seen.is_none() {
                self.first_seen = Some((at, Source::Kernel(tier)));
                // Usually the veth's own event has led to it already.
                if self.host_link.is_none() {
                    self.find_host_link(step);
                }
            }
        }
    }

    fn set_failed_dad(&mut self, failed: Option<IpAddr>, step: &mut Step) {
        if let Some(ip) = failed.filter(|_| failed != self.failed_dad) {
            self.note(Note::FailedDad(ip), step);
        }
        self.failed_dad = failed;
    }
}
