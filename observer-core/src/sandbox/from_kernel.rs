//! Applies the kernel's events and readings to one sandbox.

use std::net::IpAddr;

use super::{
    Sandbox,
    addresses::Addresses,
    netns::{Freshness, LastReading, NetlinkQueue},
};
use crate::{
    AddressChange, AddressEvent, Contents, End, HostLink, LinkChange, NetnsIds, Note, Reading,
    Seal, Tier, Time, step::Step,
};

impl Sandbox {
    /// The ring keeps address events and the seal in order, so an open sandbox can believe them.
    pub fn apply_ring_event(&mut self, event: AddressEvent, tier: Tier, step: &mut Step) {
        let AddressEvent { change, ip, at, .. } = event;
        let now = step.now;
        match change {
            AddressChange::DadCompleted => return,
            _ if self.is_open() => {
                self.change_addresses_from_kernel(step, |it| {
                    it.take_event(change, ip, at, tier, now)
                });
            }
            AddressChange::DadFailed if self.addresses.assigned().contains(ip) => {
                self.set_failed_dad(Some(ip), step);
            }
            // The runtime may yet report this address, so a reading in flight must be repeated.
            AddressChange::DadFailed if !self.is_confirmed() => {}
            _ => return self.apply_hint(event, step),
        }
        self.netns.mark_reading_stale();
    }

    /// Netlink identifies a netns by an nsid that is reused, and does not say which interface an
    /// IPv6 address is on. So most of its events only trigger a reading of the netns.
    pub fn apply_netlink_event(&mut self, event: AddressEvent, step: &mut Step) {
        let AddressEvent { change, ip, at, .. } = event;
        if change == AddressChange::Added && ip.is_ipv4() && self.netns.is_netlink_reliable() {
            let now = step.now;
            self.change_addresses_from_kernel(step, |it| {
                it.take_event(change, ip, at, Tier::Netlink, now)
            });
        }
        self.apply_hint(event, step);
    }

    /// Handles an event that is not believed by itself, but may be a reason to read the netns.
    fn apply_hint(&mut self, event: AddressEvent, step: &mut Step) {
        if self.is_worth_reading_after(event) {
            self.read_netns(step);
        }
        if !self.is_open() {
            self.record_change_after_seal(event, step);
        }
    }

    /// After the seal, few events lead to a reading, so that a pod cannot keep the daemon busy.
    fn is_worth_reading_after(&self, AddressEvent { change, ip, .. }: AddressEvent) -> bool {
        let is_own = self.addresses.assigned().contains(ip);
        let may_end_dad_failure_or_sandbox =
            self.addresses.failed_dad().is_some() || self.is_stopped();
        match change {
            _ if self.is_open() => true,
            _ if is_own && may_end_dad_failure_or_sandbox => true,
            AddressChange::DadFailed => is_own || !self.is_confirmed(),
            AddressChange::Removed => is_own && !self.is_confirmed(),
            AddressChange::Added => !is_own && self.addresses.may_be_replaced_by(ip),
            AddressChange::DadCompleted => false,
        }
    }

    fn record_change_after_seal(&mut self, event: AddressEvent, step: &mut Step) {
        let is_own = self.addresses.assigned().contains(event.ip);
        match event.change {
            AddressChange::Removed if is_own => self.addresses.record_removal(event.ip),
            // Only the first is journaled, so that a pod cannot fill the journal.
            AddressChange::Added if !is_own && !self.addresses.has_journaled_late_address() => {
                self.addresses.mark_late_address_journaled();
                self.note(Note::AddedAfterSeal(event.ip), step);
            }
            _ => {}
        }
    }

    /// Whether the event, which has not been applied yet, suggests that the sandbox is ending. For a
    /// confirmed sandbox only the first removal does, so that a pod cannot keep the daemon polling.
    pub fn seems_to_end_with(&self, event: AddressEvent) -> bool {
        event.change == AddressChange::Removed
            && self.addresses.assigned().contains(event.ip)
            && !self.addresses.has_removal_since_confirmation()
    }

    /// Returns whether the start was recorded, as only the first few are.
    pub fn record_exec(&mut self, at: Time) -> bool {
        self.set_up.add_exec(at)
    }

    /// A later sandbox has been given this IP too, so this one may have lost it.
    pub fn mark_reassigned(&mut self, ip: IpAddr, step: &mut Step) {
        if !self.is_confirmed() {
            self.addresses.mark_reassigned(ip);
            self.read_netns(step);
        }
    }

    /// Returns how the sandbox has ended, if the reading shows that it has.
    pub fn apply_reading(
        &mut self,
        reading: Reading,
        netlink: NetlinkQueue,
        step: &mut Step,
    ) -> Option<End> {
        let freshness = self.netns.finish_reading();
        if reading.contents == Contents::Unreadable {
            self.record_failed_reading();
        }
        // The runtime's report and the CNI result each wait for a reading that began after them.
        let cni_result = match freshness {
            Freshness::Latest => {
                self.confirm_if_reported(step);
                self.set_up.take_unchecked_result()
            }
            Freshness::Overtaken => {
                self.read_netns(step);
                None
            }
            Freshness::Stale => {
                self.read_netns(step);
                return None;
            }
        };
        let may_end = freshness == Freshness::Latest && self.awaits_teardown();
        match reading.contents {
            Contents::Addresses {
                netns,
                usable,
                failed_dad,
            } if self.netns.matches(netns) => {
                self.resolve_netns(netns, &usable, step);
                if netlink == NetlinkQueue::Drained {
                    self.netns.set_last_reading(LastReading::DrainedNetlink);
                }
                let in_netns = [&usable[..], &failed_dad].concat();
                if let Some(result) = cni_result {
                    self.take_cni_result(result, &in_netns, step);
                }
                self.take_addresses(usable, &failed_dad, reading.at, step);
                (may_end && self.has_released_ips(&in_netns)).then_some(End::TornDown)
            }
            Contents::Unreadable => {
                self.note(Note::Unreadable, step);
                None
            }
            Contents::Addresses { .. } | Contents::NoNetns if may_end => Some(End::TornDown),
            // A missing netns alone ends no sandbox, since the daemon's own mounts may be at fault.
            Contents::Addresses { .. } | Contents::NoNetns => {
                self.forget_netns(step);
                None
            }
        }
    }

    fn record_failed_reading(&mut self) {
        self.netns.set_last_reading(LastReading::Failed);
        // Some runtimes go on reporting a stopped sandbox's released IPs. Only the netns would
        // show that, so the report is dropped.
        if self.is_stopped() && self.runtime.take_report().is_some() {
            self.runtime.fail_inspection();
        }
    }

    fn awaits_teardown(&self) -> bool {
        self.is_stopped() || self.set_up.is_refused()
    }

    fn has_released_ips(&self, in_netns: &[IpAddr]) -> bool {
        let mut ips = self.addresses.assigned().iter();
        self.is_confirmed() && !ips.any(|ip| in_netns.contains(&ip))
    }

    fn resolve_netns(&mut self, ids: NetnsIds, usable: &[IpAddr], step: &mut Step) {
        if self.netns.is_resolved() {
            return;
        }
        self.netns.resolve(ids);
        // Until now no event of this netns reached the sandbox, so a failed DAD may have been missed.
        if usable.iter().any(IpAddr::is_ipv6) {
            self.read_netns(step);
        }
    }

    /// The path no longer leads to the netns. A sandbox that the runtime does not list loses its IPs.
    fn forget_netns(&mut self, step: &mut Step) {
        if !self.netns.is_resolved() {
            return;
        }
        self.netns.unresolve();
        if !self.runtime.is_listed() {
            self.seal(Seal::NoNetns, step);
            self.change_addresses(step, Addresses::drop_all);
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
        let present = [&usable, failed_dad].concat();
        let failed_dad = failed_dad.iter().copied().find(|&ip| assigned.contains(ip));
        // The runtime will report exactly the CNI result, so no other address can replace its IPs.
        let replacements: &[IpAddr] = if self.set_up.has_called_gate() {
            &[]
        } else {
            &present
        };
        self.change_addresses(step, |it| it.drop_missing(&present, replacements, now));
        self.change_addresses_from_kernel(step, |it| it.take_dump(usable, seen_at, now));
        self.set_failed_dad(failed_dad.filter(|_| !self.is_open()), step);
        if self.veth.link().is_none() && self.is_confirmed() {
            self.find_veth(step);
        }
    }

    fn change_addresses_from_kernel(
        &mut self,
        step: &mut Step,
        change: impl FnOnce(&mut Addresses),
    ) {
        let had_address = self.addresses.first_seen().is_some();
        self.change_addresses(step, change);
        // An address implies a link. Usually the veth's own event has triggered its lookup already.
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

    pub fn finish_veth_lookup(&mut self, link: Option<HostLink>, step: &mut Step) {
        if self.veth.finish_lookup(link) {
            self.find_veth(step);
        }
    }

    pub fn apply_link_change(&mut self, change: &LinkChange, step: &mut Step) {
        if self
            .veth
            .is_affected_by(change, self.netns.ids().map(|it| it.nsid))
        {
            self.find_veth(step);
        }
    }
}
