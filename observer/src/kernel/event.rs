use std::net::IpAddr;

use super::cni::Call;
use crate::model::{Loss, Time, is_routable};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// When it happened, or for netlink, when it was read.
    pub at: Time,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq)]
pub enum What {
    NetnsCreated(Netns),
    NetnsGone(Netns),
    Address(AddressChange, Netns, Address),
    Cni(Call),
    Lost { stage: Loss, count: u64 },
}

/// Both kinds of number are reused as soon as a netns is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Netns {
    Inode(u32),
    Nsid(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressChange {
    Added,
    Removed,
    DadCompleted,
    DadFailed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub ip: IpAddr,
    pub prefix_length: u8,
    /// Netlink names the interface for IPv4 only.
    pub interface: Option<String>,
    /// Netlink only.
    pub interface_index: Option<u32>,
    /// `IFA_F_*`.
    pub flags: u32,
}

impl Address {
    /// SLAAC and temporary addresses have a lifetime; those that CNI plugins assign have none.
    pub fn could_be_pod_ip(&self) -> bool {
        is_routable(self.ip) && (self.ip.is_ipv4() || self.flags & libc::IFA_F_PERMANENT != 0)
    }

    pub fn failed_dad(&self) -> bool {
        self.ip.is_ipv6() && self.flags & libc::IFA_F_DADFAILED != 0
    }
}

/// The text before the first NUL.
pub fn c_string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
