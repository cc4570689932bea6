//! Which IPs a sandbox has, and which source is trusted for them.
//!
//! A pod can put any address on its own interface. So an address from the kernel becomes an IP only
//! in [`Addresses::believe_kernel`], which does nothing unless the sandbox is open. No timer
//! affects what is trusted.

use std::net::IpAddr;

use crate::{AddressChange, Family, Ips, Seal, Source, Tier, Time};

/// Far more than a plugin puts on one interface.
const MAX_ADDRESSES: usize = 16;

/// A sandbox only ever moves down this list.
enum Trust {
    /// No code of the pod has run, so these addresses come from the CNI plugin. The seal ends this
    /// state.
    Open { oldest_first: Vec<IpAddr> },
    /// Code of the pod may have run, so what the kernel shows can remove an IP but not add one. The
    /// runtime's report ends this state.
    Sealed { cause: Seal, ips: Ips },
    /// The IPs are those that the runtime reported, for the rest of the sandbox's life.
    Confirmed {
        /// `None` if the report came while the sandbox was open.
        seal: Option<Seal>,
        ips: Ips,
    },
}

pub struct Addresses {
    trust: Trust,
    /// An IP that failed duplicate address detection (DAD). It is tracked here, because the runtime
    /// goes on reporting it.
    failed_dad: Option<IpAddr>,
    /// All of the sandbox's IPs are known. Events alone cannot show that, since they miss what a
    /// plugin did before the daemon started.
    is_complete: bool,
    history: History,
}

/// How the addresses came to be what they are.
#[derive(Default)]
struct History {
    first_seen: Option<(Time, Source)>,
    /// When the kernel showed the IP of each family.
    assigned_at: [Option<Time>; 2],
    /// Every IP that the sandbox had before the runtime's report, including those that it lost
    /// again.
    early_ips: Vec<IpAddr>,
    /// The IPs that a later sandbox has been given too.
    reassigned: Ips,
    /// The IPs that have left the netns after the seal, whether or not they are still the pod's.
    gone: Ips,
    /// When a reading last took an IP away after the seal.
    found_missing_at: Option<Time>,
    /// An IP was removed from the netns before any code of the pod could have run.
    has_lost_ip_in_set_up: bool,
    /// An address that was added after the seal has been journaled.
    has_journaled_late_address: bool,
    has_removal_since_confirmation: bool,
}

impl Addresses {
    pub(super) fn open() -> Self {
        Self::new(Trust::Open {
            oldest_first: Vec::new(),
        })
    }

    pub(super) fn sealed(cause: Seal) -> Self {
        Self::new(Trust::Sealed {
            cause,
            ips: Ips::default(),
        })
    }

    fn new(trust: Trust) -> Self {
        Self {
            trust,
            failed_dad: None,
            is_complete: false,
            history: History::default(),
        }
    }

    /// The first address of each family, or the runtime's report.
    pub fn assigned(&self) -> Ips {
        match &self.trust {
            Trust::Open { oldest_first } => oldest_first.iter().copied().collect(),
            Trust::Sealed { ips, .. } | Trust::Confirmed { ips, .. } => *ips,
        }
    }

    pub(super) fn usable(&self) -> Ips {
        self.assigned().only(|ip| Some(ip) != self.failed_dad)
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.trust, Trust::Open { .. })
    }

    pub(super) fn is_confirmed(&self) -> bool {
        matches!(self.trust, Trust::Confirmed { .. })
    }

    pub fn seal_cause(&self) -> Option<Seal> {
        match self.trust {
            Trust::Open { .. } => None,
            Trust::Sealed { cause, .. } => Some(cause),
            Trust::Confirmed { seal, .. } => seal,
        }
    }

    pub(super) fn failed_dad(&self) -> Option<IpAddr> {
        self.failed_dad
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn first_seen(&self) -> Option<(Time, Source)> {
        self.history.first_seen
    }

    pub fn assigned_at(&self, family: Family) -> Option<Time> {
        self.history.assigned_at[family as usize]
    }

    pub fn last_assigned_at(&self) -> Option<Time> {
        self.assigned_at(Family::V4)
            .max(self.assigned_at(Family::V6))
    }

    pub fn had_early(&self, ip: IpAddr) -> bool {
        self.history.early_ips.contains(&ip)
    }

    pub fn found_missing_at(&self) -> Option<Time> {
        self.history.found_missing_at
    }

    /// Whether the runtime's report shows that an early IP was wrong, or was taken back needlessly.
    pub fn was_misleading(&self) -> bool {
        let Trust::Confirmed { ips, .. } = self.trust else {
            return false;
        };
        self.history.has_lost_ip_in_set_up
            || self.history.early_ips.iter().any(|&ip| !ips.contains(ip))
    }

    pub(super) fn seal(&mut self, cause: Seal) {
        if self.is_open() {
            let ips = self.assigned();
            self.trust = Trust::Sealed { cause, ips };
        }
    }

    /// `seen_at` is when the kernel showed the addresses.
    fn believe_kernel(&mut self, mut addresses: Vec<IpAddr>, seen_at: Time, tier: Tier, now: Time) {
        let before = self.assigned();
        let Trust::Open { oldest_first } = &mut self.trust else {
            return;
        };
        addresses.truncate(MAX_ADDRESSES);
        *oldest_first = addresses;
        for ip in self.assigned().only(|ip| !before.contains(ip)).iter() {
            self.history.assigned_at[Family::of(ip) as usize] = Some(now);
            self.history.early_ips.insert(0, ip);
            self.history
                .first_seen
                .get_or_insert((seen_at, Source::Kernel(tier)));
        }
        self.history.early_ips.truncate(MAX_ADDRESSES);
    }

    pub(super) fn take_event(
        &mut self,
        change: AddressChange,
        ip: IpAddr,
        seen_at: Time,
        tier: Tier,
        now: Time,
    ) {
        let Trust::Open { oldest_first } = &self.trust else {
            return;
        };
        let mut addresses = oldest_first.clone();
        if change == AddressChange::Removed && self.assigned().contains(ip) {
            self.history.has_lost_ip_in_set_up = true;
        }
        if change != AddressChange::Added {
            addresses.retain(|&other| other != ip);
        } else if !addresses.contains(&ip) {
            addresses.push(ip);
        }
        self.believe_kernel(addresses, seen_at, tier, now);
    }

    /// A netlink dump lists IPv4 addresses oldest first, but only until the kernel promotes a
    /// secondary one, so addresses that are already known keep their order. The order of IPv6
    /// addresses in a dump means nothing.
    pub(super) fn take_dump(&mut self, dump: Vec<IpAddr>, seen_at: Time, now: Time) {
        let Trust::Open { oldest_first } = &self.trust else {
            return;
        };
        let (mut ipv4, ipv6): (Vec<_>, Vec<_>) = dump.into_iter().partition(IpAddr::is_ipv4);
        let in_known_order = Vec::from_iter(oldest_first.iter().filter(|ip| ipv4.contains(ip)));
        let known_places = ipv4.iter_mut().filter(|ip| oldest_first.contains(ip));
        for (place, ip) in known_places.zip(in_known_order) {
            *place = *ip;
        }
        let first_ipv6 = match ipv6[..] {
            [] | [_] => ipv6.first(),
            _ => oldest_first.iter().find(|ip| ipv6.contains(ip)),
        };
        let addresses = first_ipv6.copied().into_iter().chain(ipv4).collect();
        if ipv6.len() <= 1 {
            self.is_complete = true;
        }
        self.believe_kernel(addresses, seen_at, Tier::Netlink, now);
    }

    /// After the seal, an IP that has left the netns is still the pod's: gVisor moves it into its
    /// own network stack, and its lease lasts until the DEL. Such an IP is dropped once a later
    /// sandbox has it too.
    ///
    /// It also goes if `replacements` has an address of its family, since the plugin may have
    /// replaced it after a seal that came too soon.
    pub(super) fn drop_missing(&mut self, in_netns: &[IpAddr], replacements: &[IpAddr], now: Time) {
        let missing = self.assigned().only(|ip| !in_netns.contains(&ip));
        match &mut self.trust {
            Trust::Open { .. } if !missing.is_empty() => self.history.has_lost_ip_in_set_up = true,
            Trust::Sealed { ips, .. } => {
                let is_replaced = |ip| has_family_of(replacements.iter().copied(), ip);
                let dropped =
                    missing.only(|ip| is_replaced(ip) || self.history.reassigned.contains(ip));
                for ip in missing.iter() {
                    self.history.gone.insert(ip);
                }
                if !dropped.is_empty() {
                    *ips = ips.only(|ip| !dropped.contains(ip));
                    self.history.found_missing_at = Some(now);
                }
            }
            Trust::Open { .. } | Trust::Confirmed { .. } => {}
        }
    }

    pub(super) fn record_removal(&mut self, ip: IpAddr) {
        self.history.gone.insert(ip);
        self.history.has_removal_since_confirmation |= self.is_confirmed();
    }

    /// Whether this new address may be the replacement of an IP that has left the netns.
    pub(super) fn may_be_replaced_by(&self, address: IpAddr) -> bool {
        let gone = self.assigned().only(|ip| self.history.gone.contains(ip));
        !self.is_confirmed() && has_family_of(gone.iter(), address)
    }

    /// The runtime did not list the sandbox at `time`, so it was still being set up. An IP that
    /// went missing before then was therefore not removed by the pod.
    pub(super) fn record_unlisted_at(&mut self, time: Time) {
        if self
            .found_missing_at()
            .is_some_and(|missing_at| missing_at < time)
        {
            self.history.has_lost_ip_in_set_up = true;
        }
    }

    /// Drops the IPs of a sealed sandbox whose netns is gone.
    pub(super) fn drop_all(&mut self) {
        if let Trust::Sealed { ips, .. } = &mut self.trust {
            *ips = Ips::default();
            self.is_complete = true;
        }
    }

    /// The CNI result comes from the plugins, so a pod cannot forge it. But it can be outdated, so
    /// a sealed sandbox takes only those of its IPs that the kernel shows too.
    pub(super) fn take_cni_result(&mut self, result: Ips, in_netns: &[IpAddr], now: Time) {
        let Trust::Sealed { ips, .. } = &mut self.trust else {
            return;
        };
        let before = *ips;
        *ips = result.only(|ip| before.contains(ip) || in_netns.contains(&ip));
        if *ips == result {
            self.is_complete = true;
        }
        if *ips != before {
            self.history.early_ips.extend(ips.iter());
            self.history.first_seen.get_or_insert((now, Source::Cri));
        }
    }

    pub(super) fn confirm(&mut self, ips: Ips, now: Time) {
        let seal = self.seal_cause();
        self.trust = Trust::Confirmed { seal, ips };
        self.is_complete = true;
        self.history.first_seen.get_or_insert((now, Source::Cri));
    }

    pub(super) fn set_failed_dad(&mut self, ip: Option<IpAddr>) {
        self.failed_dad = ip;
    }

    pub(super) fn mark_reassigned(&mut self, ip: IpAddr) {
        self.history.reassigned.insert(ip);
    }

    pub(super) fn has_journaled_late_address(&self) -> bool {
        self.history.has_journaled_late_address
    }

    pub(super) fn mark_late_address_journaled(&mut self) {
        self.history.has_journaled_late_address = true;
    }

    pub(super) fn has_removal_since_confirmation(&self) -> bool {
        self.history.has_removal_since_confirmation
    }
}

fn has_family_of(mut addresses: impl Iterator<Item = IpAddr>, ip: IpAddr) -> bool {
    addresses.any(|other| Family::of(other) == Family::of(ip))
}
