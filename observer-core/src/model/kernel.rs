//! What the kernel shows, in the same words for every tier.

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
    /// A bound of the daemon's own was reached.
    Tracker,
}

/// The probes know a netns by its inode, and netlink by its nsid. The kernel reuses both numbers
/// as soon as the netns is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Netns {
    Inode(u32),
    Nsid(i32),
}

/// Both numbers of the netns that a path led to.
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

/// All that the ring held when it was drained, in its order, and then what netlink had said before
/// that. So every seal comes ahead of the events that followed it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub events: Vec<Event>,
    /// Events of the ring may be missing, anywhere between the last batch's end and this one's.
    pub has_gaps: bool,
    /// Netlink had more to say than was taken.
    pub has_backlog: bool,
    /// Made before the ring was drained, so `events` hold every seal that came before it.
    pub reading: Option<Reading>,
}

/// An event that names an inode comes from the ring, whose order is the order of what happened.
/// One that names an nsid comes from netlink, and may be about an earlier holder of that nsid.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The runtime executed CNI ADD for the primary interface, as it does for each plugin of a chain.
    Add(CniAdd),
    /// The runtime executed CNI DEL for the primary interface.
    Del(SandboxId),
    /// A program is about to start in this netns, from a mount namespace other than the runtime's.
    /// After each CNI call it is told for the first program of each of the next few containers.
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
    /// Where the path led after the ring was drained. From then on netlink hears that netns.
    pub netns: Option<NetnsIds>,
    pub at: Time,
}

/// A routable address that was not autoconfigured. The ring tells only of the primary interface's,
/// while netlink does not say which interface an IPv6 address is on.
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

/// A look into the netns at a sandbox's path.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub sandbox: SandboxId,
    pub at: Time,
    pub contents: Contents,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    /// The primary interface's addresses. Those of IPv4 are oldest first; those of IPv6 in no order.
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
