//! Namespaces, addresses and links, and the two ways in which a daemon hears of them.

use std::{collections::VecDeque, net::IpAddr, time::Duration};

use super::{World, tell};
use crate::{
    agenda::{Dice, ms},
    history::{Feature, Source, Tier},
};

#[derive(Default)]
pub struct Kernel {
    /// Every netns that there has been.
    pub namespaces: Vec<Netns>,
    /// `None` while no daemon listens.
    pub probes: Option<Probes>,
}

#[derive(Default)]
pub struct Netns {
    pub inode: u32,
    pub nsid: Option<i32>,
    pub is_alive: bool,
    /// Its path leads to it.
    pub is_mounted: bool,
    /// Oldest first.
    pub addresses: Vec<Address>,
    pub has_link: bool,
    pub link_is_eth0: bool,
    /// The index and name of the node's end.
    pub veth: Option<(u32, String)>,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub ip: IpAddr,
    pub failed_dad: bool,
}

/// What waits for the daemon.
#[derive(Default)]
pub struct Probes {
    pub ring: Vec<(Duration, Signal)>,
    pub ring_drops: u64,
    /// Each with the time from which it can be read.
    pub netlink: VecDeque<(Duration, Signal)>,
    /// The start of the runtime whose CNI calls the probe knows to look for.
    pub believed_runtime: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum Signal {
    CniAdd {
        sandbox: usize,
    },
    CniDel {
        sandbox: usize,
    },
    Exec {
        inode: u32,
    },
    Created {
        inode: u32,
    },
    Gone(Number),
    Address(Number, Change, IpAddr),
    HostLink {
        index: u32,
        name: Option<String>,
        peer: Option<i32>,
    },
    NetlinkOverflow,
    RingOverflow(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Inode(u32),
    Nsid(i32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Added,
    Removed,
    PassedDad,
    FailedDad,
}

impl Netns {
    pub fn holds(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|address| address.ip == ip)
    }
}

impl Kernel {
    fn living(&self) -> impl Iterator<Item = &Netns> {
        self.namespaces.iter().filter(|netns| netns.is_alive)
    }

    /// Gives the netns the lowest free nsid, if it has none.
    pub fn nsid(&mut self, netns: usize) -> i32 {
        let is_free = |&nsid: &i32| self.living().all(|other| other.nsid != Some(nsid));
        let free = (0..).find(is_free).expect("nsids do not run out");
        *self.namespaces[netns].nsid.get_or_insert(free)
    }
}

impl World<'_> {
    fn probes_see_namespaces(&self) -> bool {
        matches!(
            self.history.tier,
            Tier::Probes | Tier::ProbesWithNetlinkForIpv6
        )
    }

    pub(super) fn create_netns(&mut self) -> usize {
        let is_free = |&inode: &u32| self.kernel.living().all(|other| other.inode != inode);
        let inode = (100..).find(is_free).expect("inodes do not run out");
        self.kernel.namespaces.push(Netns {
            inode,
            is_alive: true,
            ..Netns::default()
        });
        if self.probes_see_namespaces() {
            self.ring(Signal::Created { inode });
        }
        self.kernel.namespaces.len() - 1
    }

    pub(super) fn destroy_netns(&mut self, netns: usize) {
        self.remove_link(netns);
        let gone = &mut self.kernel.namespaces[netns];
        gone.is_alive = false;
        let (inode, nsid) = (gone.inode, gone.nsid);
        if self.probes_see_namespaces() {
            self.ring(Signal::Gone(Number::Inode(inode)));
        }
        if let Some(nsid) = nsid.filter(|_| self.history.tier != Tier::Probes) {
            self.netlink(Signal::Gone(Number::Nsid(nsid)));
        }
    }

    pub(super) fn create_link(&mut self, netns: usize, is_eth0: bool) {
        let inside = &mut self.kernel.namespaces[netns];
        (inside.has_link, inside.link_is_eth0) = (true, is_eth0);
        if inside.is_mounted && !self.history.has(Feature::Macvlan) {
            inside.veth = Some((10 + netns as u32, String::new()));
            self.kernel.nsid(netns);
            self.name_veth(netns, Some(format!("veth{netns}")));
        }
    }

    /// Only netlink announces addresses again under the new name, and only those of IPv4.
    pub(super) fn rename_to_eth0(&mut self, netns: usize) {
        let inside = &mut self.kernel.namespaces[netns];
        inside.link_is_eth0 = true;
        for Address { ip, .. } in inside.addresses.clone() {
            if ip.is_ipv4() && !self.probes_see_namespaces() {
                self.announce(netns, Change::Added, ip);
            }
        }
    }

    /// `None` deletes it.
    pub(super) fn name_veth(&mut self, netns: usize, name: Option<String>) {
        let inside = &mut self.kernel.namespaces[netns];
        if let Some((index, _)) = inside.veth.take() {
            inside.veth = name.clone().map(|name| (index, name));
            let peer = inside.nsid.filter(|_| name.is_some());
            self.netlink(Signal::HostLink { index, name, peer });
        }
    }

    pub(super) fn remove_link(&mut self, netns: usize) {
        self.flush(netns);
        self.kernel.namespaces[netns].has_link = false;
        self.name_veth(netns, None);
    }

    pub(super) fn flush(&mut self, netns: usize) {
        while let Some(address) = self.kernel.namespaces[netns].addresses.last() {
            self.change_address(netns, Change::Removed, address.ip);
        }
    }

    /// Says whether the change was possible.
    pub(super) fn change_address(&mut self, netns: usize, change: Change, ip: IpAddr) -> bool {
        let inside = &mut self.kernel.namespaces[netns];
        let place = inside.addresses.iter().position(|held| held.ip == ip);
        match (change, place) {
            (Change::Added, None) if inside.has_link => inside.addresses.push(Address {
                ip,
                failed_dad: false,
            }),
            (Change::Removed, Some(place)) => drop(inside.addresses.remove(place)),
            (Change::FailedDad, Some(place)) => inside.addresses[place].failed_dad = true,
            (Change::PassedDad, Some(_)) => {}
            _ => return false,
        }
        self.announce(netns, change, ip);
        true
    }

    fn announce(&mut self, netns: usize, change: Change, ip: IpAddr) {
        let inside = &self.kernel.namespaces[netns];
        let is_probed = match self.history.tier {
            Tier::Probes => true,
            Tier::ProbesWithNetlinkForIpv6 => ip.is_ipv4(),
            Tier::NetlinkWithExecProbe | Tier::NoBpf => false,
        };
        match inside.nsid {
            _ if is_probed && inside.link_is_eth0 => {
                self.ring(Signal::Address(Number::Inode(inside.inode), change, ip));
            }
            Some(nsid) if !is_probed && (inside.link_is_eth0 || ip.is_ipv6()) => {
                self.netlink(Signal::Address(Number::Nsid(nsid), change, ip));
            }
            _ => {}
        }
    }

    /// A program starts in the netns, from a mount namespace that is not the runtime's.
    pub(super) fn exec(&mut self, netns: usize) {
        let inode = self.kernel.namespaces[netns].inode;
        self.ring(Signal::Exec { inode });
    }

    pub(super) fn call_cni(&mut self, call: Signal) {
        let believed = (self.kernel.probes.as_ref()).and_then(|probes| probes.believed_runtime);
        if believed == Some(self.outages.runtime) {
            self.ring(call);
        }
    }

    fn ring(&mut self, signal: Signal) {
        if self.history.tier == Tier::NoBpf || self.kernel.probes.is_none() {
            return;
        }
        let is_lost = self.now < self.outages.ring || self.fails(Source::Ring);
        if is_lost {
            tell!(self, "the ring drops {signal:?}");
        }
        // The stamp is taken before the place in the ring, so stamps can be out of order.
        let dice = self.dice(Source::Ring);
        let early = dice.up_to(ms(2)) * u32::from(dice.one_in(8));
        match &mut self.kernel.probes {
            Some(probes) if is_lost => probes.ring_drops += 1,
            Some(probes) => probes.ring.push((self.now.saturating_sub(early), signal)),
            None => {}
        }
    }

    fn netlink(&mut self, mut signal: Signal) {
        if self.kernel.probes.is_none() {
            return;
        }
        if self.now < self.outages.netlink || self.fails(Source::Netlink) {
            tell!(self, "netlink drops {signal:?}");
            signal = Signal::NetlinkOverflow;
        }
        let readable_at = self.now + self.lag(Source::Netlink);
        if let Some(probes) = &mut self.kernel.probes {
            probes.netlink.push_back((readable_at, signal));
        }
    }
}
