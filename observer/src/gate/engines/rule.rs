//! What the readers of nftables and of legacy iptables both return.

use std::net::IpAddr;

use observer_core::Family;

/// A firewall rule that jumps to another chain, or has a comment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    /// The rule's source, if it matches exactly one address.
    pub source: Option<IpAddr>,
    pub comment: String,
    /// The chain that it jumps to.
    pub target: Option<String>,
}

/// `None` unless the bytes are a whole address.
pub fn address(bytes: &[u8], family: Family) -> Option<IpAddr> {
    match family {
        Family::V4 => <[u8; 4]>::try_from(bytes).map(IpAddr::from).ok(),
        Family::V6 => <[u8; 16]>::try_from(bytes).map(IpAddr::from).ok(),
    }
}
