//! All that attribution asks of the kernel, so that the simulation can answer in its place.

use std::io;

use super::{
    event::{Address, Event},
    netlink::Query,
    netns::Handle,
    source::Source,
};
use crate::model::{PRIMARY_INTERFACE, Tier, Time};

pub trait View {
    /// Keeps a netns, and so its inode and nsid, from being reused.
    type Handle;

    fn now(&self) -> Time;
    fn tier(&self) -> Tier;
    /// Whether some addresses are heard through netlink.
    fn listens(&self) -> bool;
    fn own_netns(&self) -> u32;
    /// The waiting events, and whether that was all that the ring held.
    fn drain(&mut self) -> (Vec<Event>, bool);
    /// The netns at a path, and its inode.
    fn open(&self, path: &str) -> io::Result<Option<(Self::Handle, u32)>>;
    fn nsid(&mut self, netns: &Self::Handle) -> io::Result<i32>;
    fn primary_addresses(&mut self, netns: &Self::Handle, nsid: i32) -> io::Result<Vec<Address>>;
}

impl View for Source {
    type Handle = Handle;

    fn now(&self) -> Time {
        Time::now()
    }

    fn tier(&self) -> Tier {
        self.tier
    }

    fn listens(&self) -> bool {
        Source::listens(self)
    }

    fn own_netns(&self) -> u32 {
        self.own_netns
    }

    fn drain(&mut self) -> (Vec<Event>, bool) {
        Source::drain(self)
    }

    fn open(&self, path: &str) -> io::Result<Option<(Handle, u32)>> {
        Ok(Handle::open(path)?.map(|handle @ Handle { inode, .. }| (handle, inode)))
    }

    fn nsid(&mut self, netns: &Handle) -> io::Result<i32> {
        self.query.nsid(netns)
    }

    fn primary_addresses(&mut self, netns: &Handle, nsid: i32) -> io::Result<Vec<Address>> {
        let mut addresses = self.query.addresses(nsid)?;
        // An IPv4 address's label saves asking for the link, which waits for the RTNL lock.
        let labelled = addresses
            .iter()
            .find(|address| address.interface.as_deref() == Some(PRIMARY_INTERFACE));
        let index = match labelled {
            Some(address) => address.interface_index,
            None if addresses.is_empty() => None,
            None => match Query::link_inside(netns, PRIMARY_INTERFACE) {
                // Without CAP_SYS_ADMIN, a pod that has only IPv6 is left to the runtime's report.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
                link => link?.map(|link| link.index),
            },
        };
        addresses.retain(|address| address.interface_index == index);
        Ok(addresses)
    }
}
