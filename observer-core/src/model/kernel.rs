//! The kernel's events and readings, in the same types for every tier.

use std::{net::IpAddr, sync::Arc};

use super::{PodRef, SandboxId, Time};

/// Where netns and address events come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Tier {
    Fentry,
    Kprobe,
    #[default]
    Netlink,
}

/// The stage at which events were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Loss {
    /// The ring buffer was full.
    Ring,
    /// The kernel skipped a probe that was already running on that CPU.
    Recursion,
    /// A CNI plugin's environment was too large.
    Truncated,
    /// An event could not be read or understood.
    Malformed,
    /// The netlink socket overflowed.
    Netlink,
    /// One of the daemon's own tables was full.
    Tracker,
}

/// The probes know a netns by its inode, and netlink by its nsid. The kernel reuses both numbers
/// as soon as the netns is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Netns {
    Inode(u32),
    Nsid(i32),
}

/// The inode and the nsid of the netns at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetnsIds {
    pub inode: u32,
    pub nsid: i32,
}

impl NetnsIds {
    pub fn both(self) -> [Netns; 2] {
        [Netns::Inode(self.inode), Netns::Nsid(self.nsid)]
    }
}

/// The ring's events in their order, followed by the netlink events that were read before the ring
/// was drained. So every seal comes ahead of the events that followed it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub events: Vec<Event>,
    /// Events of the ring may be missing, anywhere between the last batch's end and this one's.
    pub has_gaps: bool,
    /// Netlink had more events queued than were read.
    pub has_backlog: bool,
    /// Taken before the ring was drained, so `events` has every seal that came before it.
    pub reading: Option<Reading>,
}

/// An event with an inode comes from the ring, which keeps events in the order in which they
/// happened. One with an nsid comes from netlink, and may be about an earlier netns with that nsid.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The runtime executed CNI ADD for the primary interface, as it does for each plugin of a chain.
    Add(CniAdd),
    /// The runtime executed CNI DEL for the primary interface.
    Del(SandboxId),
    /// A program is about to start in this netns, from a mount namespace other than the runtime's.
    /// After each CNI call, the probe reports the first program of each of the next few containers.
    Exec {
        inode: u32,
        at: Time,
    },
    NetnsGone(Netns),
    Address(AddressEvent),
    HostLink(LinkChange),
    Lost {
        stage: Loss,
        count: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct CniAdd {
    pub sandbox: SandboxId,
    pub pod: PodRef,
    pub netns_path: Arc<str>,
    /// The netns that was at the path after the ring was drained. From then on, netlink reports its
    /// events.
    pub netns: Option<NetnsIds>,
    pub at: Time,
}

/// A change to a routable address that was not autoconfigured. The ring reports only addresses of
/// the primary interface, while netlink does not say which interface an IPv6 address is on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AddressEvent {
    pub netns: Netns,
    pub change: AddressChange,
    pub ip: IpAddr,
    pub at: Time,
}

/// A link in the node's own netns has changed.
#[derive(Clone, Debug, PartialEq)]
pub struct LinkChange {
    pub index: u32,
    /// `None` if it was deleted.
    pub name: Option<Arc<str>>,
    /// The netns of a veth's other end, if the kernel says.
    pub peer_nsid: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressChange {
    Added,
    Removed,
    DadCompleted,
    DadFailed,
}

/// The result of reading the netns at a sandbox's path.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub sandbox: SandboxId,
    pub at: Time,
    pub contents: Contents,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    /// The primary interface's addresses. IPv4 addresses are oldest first, and IPv6 addresses in no
    /// order.
    Addresses {
        netns: NetnsIds,
        usable: Vec<IpAddr>,
        failed_dad: Vec<IpAddr>,
    },
    /// The path leads to no netns. The netns itself may live on.
    NoNetns,
    Unreadable,
}

/// The node's end of a sandbox's veth.
#[derive(Clone, Debug, PartialEq)]
pub struct HostLink {
    pub index: u32,
    pub name: Arc<str>,
}
