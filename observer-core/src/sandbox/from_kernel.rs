//! Takes the kernel's events and readings to the parts of one sandbox.

use std::net::IpAddr;

use super::{
    Sandbox,
    addresses::Addresses,
    netns::{Freshness, LastReading},
};
use crate::{
    AddressChange, AddressEvent, Contents, End, HostLink, LinkChange, Note, Reading, Seal, Tier,
    Time, step::Step,
};

impl Sandbox {
    /// A probe's event is in order with the seal, so an open sandbox believes it as it comes.
    pub fn ring_event(&mut self, event: AddressEvent, tier: Tier, step: &mut Step) {
        let AddressEvent { change, ip, at, .. } = event;
        let now = step.now;
        match change {
            AddressChange::DadCompleted => return,
            _ if self.is_open() => {
                self.kernel_shows(step, |it| it.take_event(change, ip, at, tier, now));
            }
            AddressChange::DadFailed if self.addresses.assigned().contains(ip) => {
                self.set_failed_dad(Some(ip), step);
            }
            // The runtime's coming report may name this address.
            AddressChange::DadFailed if !self.is_confirmed() => {}
            _ => return self.hint(event, step),
        }
        self.netns.spoil_reading_in_flight();
    }

    /// Netlink names a netns by a number that is reused, and an IPv6 address's interface not at all.
    /// So most of its events are only a hint.
    pub fn netlink_event(&mut self, event: AddressEvent, step: &mut Step) {
        let AddressEvent { change, ip, at, .. } = event;
        if change == AddressChange::Added && ip.is_ipv4() && self.netns.netlink_is_reliable() {
            let now = step.now;
            self.kernel_shows(step, |it| it.take_event(change, ip, at, Tier::Netlink, now));
        }
        self.hint(event, step);
    }

    /// After the seal few events are worth a reading, so that a pod cannot keep the daemon reading.
    fn hint(&mut self, AddressEvent { change, ip, .. }: AddressEvent, step: &mut Step) {
        let is_own = self.addresses.assigned().contains(ip);
        let may_end_dad_failure_or_sandbox =
            self.addresses.failed_dad().is_some() || self.is_stopped();
        let is_worth_reading = match change {
            _ if self.is_open() => true,
            _ if is_own && may_end_dad_failure_or_sandbox => true,
            AddressChange::DadFailed => is_own || !self.is_confirmed(),
            AddressChange::Removed => is_own && !self.is_confirmed(),
            AddressChange::Added => !is_own && self.addresses.may_be_replaced_by(ip),
            AddressChange::DadCompleted => false,
        };
        if is_worth_reading {
            self.read_netns(step);
        }
        if self.is_open() {
            return;
        }
        if change == AddressChange::Removed && is_own {
            self.addresses.note_gone(ip);
        }
        if change == AddressChange::Added && !is_own && self.addresses.is_first_late_address() {
            self.note(Note::AddedAfterSeal(ip), step);
        }
    }

    /// Whether the event suggests that the sandbox is ending. A pod can make that true only once.
    pub fn is_ending_hinted_by(&mut self, event: AddressEvent) -> bool {
        event.change == AddressChange::Removed
            && self.addresses.assigned().contains(event.ip)
            && (!self.is_confirmed() || self.addresses.is_first_removal())
    }

    /// Says whether the program is among the first few.
    pub fn program_started(&mut self, at: Time) -> bool {
        self.set_up.add_exec(at)
    }

    /// A later sandbox has been given the IP too.
    pub fn contest(&mut self, ip: IpAddr, step: &mut Step) {
        if !self.is_confirmed() {
            self.addresses.contest(ip);
            self.read_netns(step);
        }
    }

    pub fn was_read(
        &mut self,
        reading: Reading,
        has_backlog: bool,
        step: &mut Step,
    ) -> Option<End> {
        let freshness = self.netns.finish_reading();
        self.netns.set_last_reading(LastReading::Inconclusive);
        if reading.contents == Contents::Unreadable {
            self.netns.set_last_reading(LastReading::Failed);
            // Some runtimes go on reporting released IPs, which only the netns would give away.
            if self.is_stopped() && self.runtime.take_report().is_some() {
                self.runtime.inspection_failed();
            }
        }
        let mut cni_result = None;
        if freshness == Freshness::Latest {
            cni_result = self.set_up.take_unchecked_result();
            self.confirm(step);
        } else {
            self.read_netns(step);
        }
        if freshness == Freshness::Stale {
            return None;
        }

        let may_end =
            freshness == Freshness::Latest && (self.is_stopped() || self.set_up.is_refused());
        let was_resolved = self.netns.ids().is_some();
        match reading.contents {
            Contents::Addresses {
                netns,
                usable,
                failed_dad,
            } if self.netns.resolve(netns) => {
                // The events that came with this reading found no sandbox, and one may be a failed DAD.
                if !was_resolved && usable.iter().any(IpAddr::is_ipv6) {
                    self.read_netns(step);
                }
                if !has_backlog {
                    self.netns.set_last_reading(LastReading::DrainedNetlink);
                }
                let in_netns = [&usable[..], &failed_dad].concat();
                if let Some(result) = cni_result {
                    self.take_cni_result(result, &in_netns, step);
                }
                let holds_an_ip = self
                    .addresses
                    .assigned()
                    .iter()
                    .any(|ip| in_netns.contains(&ip));
                self.take_addresses(usable, &failed_dad, reading.at, step);
                (may_end && self.is_confirmed() && !holds_an_ip).then_some(End::TornDown)
            }
            Contents::Unreadable => {
                self.note(Note::Unreadable, step);
                None
            }
            Contents::Addresses { .. } | Contents::NoNetns if may_end => Some(End::TornDown),
            // A missing path alone ends no sandbox, since the daemon's own mounts may be at fault.
            Contents::Addresses { .. } | Contents::NoNetns => {
                if self.netns.unresolve() && !self.runtime.is_listed() {
                    self.seal(Seal::NoNetns, step);
                    self.change_addresses(step, Addresses::drop_all);
                }
                None
            }
        }
    }

    fn take_addresses(
        &mut self,
        usable: Vec<IpAddr>,
        failed_dad: &[IpAddr],
        seen_at: Time,
        step: &mut Step,
    ) {
        let now = step.now;
        let assigned = self.addresses.assigned();
        let failed_dad = failed_dad.iter().copied().find(|&ip| assigned.contains(ip));
        let present = Vec::from_iter(usable.iter().copied().chain(failed_dad));
        let has_cni_result = self.set_up.has_called_gate();
        self.change_addresses(step, |it| it.drop_missing(&present, has_cni_result, now));
        self.kernel_shows(step, |it| it.take_dump(usable, seen_at, now));
        self.set_failed_dad(failed_dad.filter(|_| !self.is_open()), step);
        if self.veth.link().is_none() && self.is_confirmed() {
            self.find_veth(step);
        }
    }

    fn kernel_shows(&mut self, step: &mut Step, change: impl FnOnce(&mut Addresses)) {
        let had_address = self.addresses.first_seen().is_some();
        self.change_addresses(step, change);
        // Usually the veth's own event has led to it already.
        if !had_address && self.addresses.first_seen().is_some() && self.veth.link().is_none() {
            self.find_veth(step);
        }
    }

    fn set_failed_dad(&mut self, failed: Option<IpAddr>, step: &mut Step) {
        if let Some(ip) = failed
            && failed != self.addresses.failed_dad()
        {
            self.note(Note::FailedDad(ip), step);
        }
        self.addresses.set_failed_dad(failed);
    }

    pub fn found_veth(&mut self, link: Option<HostLink>, step: &mut Step) {
        if self.veth.finish_lookup(link) {
            self.find_veth(step);
        }
    }

    pub fn host_link_changed(&mut self, change: &LinkChange, step: &mut Step) {
        if self
            .veth
            .is_affected_by(change, self.netns.ids().map(|it| it.nsid))
        {
            self.find_veth(step);
        }
    }
}
