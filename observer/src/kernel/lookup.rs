//! Answers the core's questions about namespaces. A path is resolved anew for each one.

use std::{io, net::IpAddr, sync::Arc};

use observer_core::{Contents, HostLink, NetnsIds, PRIMARY_INTERFACE};
use tracing::debug;

use super::{event::Address, netlink::Query, netns::Handle};
use crate::host::Host;

/// An nsid that no netns has, so the core treats it as an unknown netns.
const UNKNOWN_NSID: i32 = -1;

pub struct Lookup {
    pub host: Arc<Host>,
    query: Query,
    pub own_netns: u32,
}

impl Lookup {
    pub fn open(host: Arc<Host>) -> io::Result<Self> {
        Ok(Self {
            host,
            query: Query::open()?,
            own_netns: Handle::own()?.inode,
        })
    }

    /// Opens the netns at a path, unless it is the node's. It also gets an nsid, so netlink reports
    /// its events from now on.
    pub fn resolve(&mut self, path: &str) -> io::Result<Option<(Handle, NetnsIds)>> {
        let Some(handle) = Handle::open(&self.host, path)?.filter(|it| it.inode != self.own_netns)
        else {
            return Ok(None);
        };
        let (inode, nsid) = (handle.inode, self.query.nsid(&handle)?);
        Ok(Some((handle, NetnsIds { inode, nsid })))
    }

    pub fn read(&mut self, path: &str) -> Contents {
        self.try_read(path).unwrap_or_else(|error| {
            debug!(path, %error, "cannot read a netns");
            Contents::Unreadable
        })
    }

    fn try_read(&mut self, path: &str) -> io::Result<Contents> {
        let Some((handle, netns)) = self.resolve(path)? else {
            return Ok(Contents::NoNetns);
        };
        let addresses = self.query.addresses(netns.nsid)?;
        // An IPv4 address carries its interface's name. That saves a link query, which waits for
        // the RTNL lock.
        let is_labelled = |it: &&Address| it.interface.as_deref() == Some(PRIMARY_INTERFACE);
        let index = match addresses.iter().find(is_labelled) {
            Some(address) => address.interface_index,
            None if addresses.is_empty() => None,
            None => Query::link_inside(&handle, PRIMARY_INTERFACE)?.map(|link| link.index),
        };
        let primary = addresses.iter().filter(|it| it.interface_index == index);
        let ips = |has_failed| {
            let chosen = primary.clone().filter(|it| it.failed_dad() == has_failed);
            chosen.map(|address| address.ip).collect()
        };
        Ok(Contents::Addresses {
            netns,
            usable: ips(false),
            failed_dad: ips(true),
        })
    }

    /// Finds the node's end of the pod's veth or netkit pair. `None` for other link types, and for
    /// a netns that is gone.
    pub fn host_link(&mut self, path: &str, netns: NetnsIds) -> Option<HostLink> {
        let handle = Handle::open(&self.host, path)
            .ok()?
            .filter(|it| it.inode == netns.inode)?;
        let inside = Query::link_inside(&handle, PRIMARY_INTERFACE).ok()??;
        let outside = self.query.link_at(inside.peer_index?).ok()??;
        let points_back =
            outside.peer_index == Some(inside.index) && outside.peer_nsid == Some(netns.nsid);
        points_back.then(|| HostLink {
            index: outside.index,
            name: outside.name.into(),
        })
    }

    /// Finds which namespaces have these IPs. An unreadable netns counts as having all of them,
    /// since the core may take back an IP that is found nowhere.
    pub fn search(&mut self, ips: &[IpAddr], except: &[Arc<str>]) -> Vec<(i32, IpAddr)> {
        // The handles keep these nsids from passing to other namespaces meanwhile.
        let skipped: Vec<_> = (except.iter())
            .filter_map(|path| self.resolve(path).ok()?)
            .collect();
        let Ok(mut nsids) = self.query.nsids() else {
            return ips.iter().map(|&ip| (UNKNOWN_NSID, ip)).collect();
        };
        nsids.retain(|&nsid| skipped.iter().all(|(_, ids)| ids.nsid != nsid));
        let mut found = Vec::new();
        for nsid in nsids {
            let addresses = self.query.addresses(nsid);
            let has = |ip: &&IpAddr| match &addresses {
                Ok(addresses) => addresses.iter().any(|it| it.ip == **ip && !it.failed_dad()),
                // EINVAL means that the netns has been deleted meanwhile.
                Err(error) => error.kind() != io::ErrorKind::InvalidInput,
            };
            found.extend(ips.iter().filter(has).map(|&ip| (nsid, ip)));
        }
        found
    }

    pub fn interface_name(&mut self, index: u32) -> Option<String> {
        Some(self.query.link_at(index).ok()??.name)
    }
}
