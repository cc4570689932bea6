use std::net::IpAddr;

use observer_core::{AddressChange, Loss, Netns, Time, is_routable};

use super::cni::Call;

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
    /// See [`observer_common::kind::EXEC`].
    Exec {
        inode: u32,
    },
    /// A link in the node's own netns.
    HostLink {
        link: Link,
        is_deleted: bool,
    },
    Lost {
        stage: Loss,
        count: u64,
    },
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
    /// `RT_SCOPE_*`. The probes report it for IPv4 only.
    pub scope: u8,
}

impl Address {
    pub fn could_be_pod_ip(&self) -> bool {
        let is_for_other_hosts = match self.ip {
            // Plugins give a narrower scope to an address that only the node or the pod should use.
            IpAddr::V4(_) => self.scope == libc::RT_SCOPE_UNIVERSE,
            // SLAAC and temporary addresses have a lifetime; those that plugins assign have none.
            IpAddr::V6(_) => self.flags & libc::IFA_F_PERMANENT != 0,
        };
        is_routable(self.ip) && is_for_other_hosts
    }

    pub fn failed_dad(&self) -> bool {
        self.ip.is_ipv6() && self.flags & libc::IFA_F_DADFAILED != 0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// Set for one end of a veth or netkit pair.
    pub peer_index: Option<u32>,
    pub peer_nsid: Option<i32>,
}

/// The text before the first NUL.
pub fn c_string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
