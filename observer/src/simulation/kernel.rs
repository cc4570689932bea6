//! The model of the kernel: namespaces with reused numbers, the ring, and the netlink socket.

use std::{collections::BTreeMap, io, net::IpAddr};

use super::Dice;
use crate::{
    kernel::{Address, AddressChange, Call, Event, Netns, View, What},
    model::{Loss, PodRef, Tier, Time},
};

struct Namespace {
    inode: u32,
    nsid: Option<i32>,
    is_mounted: bool,
    addresses: Vec<IpAddr>,
}

pub struct Kernel {
    pub now: Time,
    pub tier: Tier,
    pub sees_calls: bool,
    /// The chance that an event is dropped, or doubled.
    pub fault_percent: usize,
    dice: Dice,
    /// By path, which is the sandbox's id.
    namespaces: BTreeMap<String, Namespace>,
    ring: Vec<Event>,
    netlink: Vec<Event>,
    has_lost: bool,
}

fn address(ip: IpAddr) -> Address {
    Address {
        ip,
        prefix_length: 24,
        interface: Some("eth0".into()),
        interface_index: Some(2),
        flags: libc::IFA_F_PERMANENT,
    }
}

impl Kernel {
    pub fn new(dice: &mut Dice) -> Self {
        let (tier, sees_calls) = [
            (Tier::Fentry, true),
            (Tier::Netlink, true),
            (Tier::Netlink, false),
        ][dice.below(5) % 3];
        Self {
            now: Time(1 << 40),
            tier,
            sees_calls,
            fault_percent: [0, 3, 20][dice.below(3)],
            dice: Dice(dice.below(usize::MAX) as u64),
            namespaces: BTreeMap::new(),
            ring: Vec::new(),
            netlink: Vec::new(),
            has_lost: false,
        }
    }

    pub fn create(&mut self, path: &str) {
        let inode = (2..)
            .find(|inode| self.namespaces.values().all(|used| used.inode != *inode))
            .unwrap();
        self.namespaces.insert(
            path.into(),
            Namespace {
                inode,
                nsid: None,
                is_mounted: true,
                addresses: Vec::new(),
            },
        );
        if self.tier != Tier::Netlink {
            self.tell(path, What::NetnsCreated);
        }
    }

    /// Unmounts the netns, or destroys one that has been unmounted.
    pub fn tear_down(&mut self, path: &str) {
        if !std::mem::take(&mut self.namespaces.get_mut(path).unwrap().is_mounted) {
            self.tell(path, What::NetnsGone);
            self.namespaces.remove(path);
        }
    }

    pub fn assign(&mut self, path: &str, ip: IpAddr) {
        // A veth gives its netns an nsid; a macvlan does not.
        if self.dice.percent(70) {
            self.nsid(&path.to_owned()).unwrap();
        }
        self.namespaces.get_mut(path).unwrap().addresses.push(ip);
        self.tell(path, |netns| {
            What::Address(AddressChange::Added, netns, address(ip))
        });
    }

    pub fn flush(&mut self, path: &str) {
        for ip in std::mem::take(&mut self.namespaces.get_mut(path).unwrap().addresses) {
            self.tell(path, |netns| {
                What::Address(AddressChange::Removed, netns, address(ip))
            });
        }
    }

    pub fn execute(&mut self, command: &str, sandbox: &str, pod: &PodRef) {
        let variables = vec![
            format!("CNI_COMMAND={command}"),
            format!("CNI_CONTAINERID={sandbox}"),
            format!("CNI_NETNS={sandbox}"),
            "CNI_IFNAME=eth0".into(),
            format!(
                "CNI_ARGS=K8S_POD_NAMESPACE={};K8S_POD_NAME={};K8S_POD_UID={}",
                pod.name.namespace, pod.name.name, pod.uid
            ),
        ];
        if self.sees_calls {
            self.send(What::Cni(Call { variables }), false);
        }
    }

    fn tell(&mut self, path: &str, what: impl FnOnce(Netns) -> What) {
        match (self.tier, &self.namespaces[path]) {
            (
                Tier::Netlink,
                &Namespace {
                    nsid: Some(nsid), ..
                },
            ) => self.send(what(Netns::Nsid(nsid)), true),
            (Tier::Netlink, _) => {}
            (_, namespace) => self.send(what(Netns::Inode(namespace.inode)), false),
        }
    }

    fn send(&mut self, what: What, by_netlink: bool) {
        let is_dropped = self.dice.percent(self.fault_percent);
        self.has_lost |= is_dropped;
        let copies = if is_dropped {
            0
        } else {
            1 + usize::from(self.dice.percent(self.fault_percent))
        };
        let queue = if by_netlink {
            &mut self.netlink
        } else {
            &mut self.ring
        };
        queue.extend(std::iter::repeat_n(Event { at: self.now, what }, copies));
    }

    pub fn oldest_event(&self) -> Option<Time> {
        self.ring
            .first()
            .into_iter()
            .chain(self.netlink.first())
            .map(|event| event.at)
            .min()
    }

    /// The daemon that was to read them has gone.
    pub fn discard_events(&mut self) {
        (self.ring, self.netlink) = (Vec::new(), Vec::new());
    }
}

impl View for Kernel {
    type Handle = String;

    fn now(&self) -> Time {
        self.now
    }

    fn tier(&self) -> Tier {
        self.tier
    }

    fn listens(&self) -> bool {
        self.tier == Tier::Netlink
    }

    fn own_netns(&self) -> u32 {
        1
    }

    fn drain(&mut self) -> (Vec<Event>, bool) {
        let mut some_of = |queue: &mut Vec<Event>| {
            let count = if self.dice.percent(70) {
                queue.len()
            } else {
                queue.len().div_ceil(2)
            };
            queue.drain(..count).collect::<Vec<_>>()
        };
        let (ring, netlink) = (some_of(&mut self.ring), some_of(&mut self.netlink));
        let what = What::Lost {
            stage: Loss::Ring,
            count: 1,
        };
        let loss = std::mem::take(&mut self.has_lost).then_some(Event { at: self.now, what });
        (
            loss.into_iter().chain(ring).chain(netlink).collect(),
            self.ring.is_empty(),
        )
    }

    fn open(&self, path: &str) -> io::Result<Option<(String, u32)>> {
        Ok(self
            .namespaces
            .get(path)
            .filter(|found| found.is_mounted)
            .map(|found| (path.to_owned(), found.inode)))
    }

    fn nsid(&mut self, path: &String) -> io::Result<i32> {
        let free = (0..)
            .find(|&nsid| self.namespaces.values().all(|used| used.nsid != Some(nsid)))
            .unwrap();
        Ok(*self
            .namespaces
            .get_mut(path)
            .unwrap()
            .nsid
            .get_or_insert(free))
    }

    fn primary_addresses(&mut self, _: &String, nsid: i32) -> io::Result<Vec<Address>> {
        let namespace = self
            .namespaces
            .values()
            .find(|namespace| namespace.nsid == Some(nsid))
            .unwrap();
        Ok(namespace.addresses.iter().copied().map(address).collect())
    }
}
