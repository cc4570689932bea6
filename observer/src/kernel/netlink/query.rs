//! Questions about a netns. Addresses are asked for by nsid, so that no thread has to enter it.

use std::{io, os::fd::AsRawFd};

use super::{Requests, wire};
use crate::kernel::{
    event::{Address, Link},
    netns::Handle,
};

/// A pod can add any number of addresses. The kernel lists the ones from the CNI plugin first.
const MAX_ADDRESSES: usize = 1024;
const DUMP_TRIES: usize = 4;
/// `RTEXT_FILTER_SKIP_STATS`.
const SKIP_STATISTICS: u32 = 1 << 3;

pub struct Query(Requests);

impl Query {
    pub fn open() -> io::Result<Self> {
        let requests = Requests::open(None)?;
        // Without this, an address dump ignores the nsid and shows our own netns.
        super::set_option(
            &requests.socket,
            libc::SOL_NETLINK,
            libc::NETLINK_GET_STRICT_CHK,
            1,
        )?;
        Ok(Self(requests))
    }

    /// Returns the netns's nsid, which cannot be reused while the handle is open. If it has none,
    /// one is assigned, since netlink reports no events of a netns without one.
    pub fn nsid(&mut self, netns: &Handle) -> io::Result<i32> {
        if let Some(nsid) = self.existing_nsid(netns)? {
            return Ok(nsid);
        }
        let fd = (wire::NETNSA_FD, &netns.fd.as_raw_fd().to_ne_bytes()[..]);
        let any = (wire::NETNSA_NSID, &(-1i32).to_ne_bytes()[..]);
        match self.0.ask(
            libc::RTM_NEWNSID,
            libc::NLM_F_ACK,
            &[0; wire::NSID_HEAD],
            &[fd, any],
            |_| (),
        ) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => self
                .existing_nsid(netns)?
                .ok_or_else(|| io::Error::other("the kernel assigned no nsid")),
        }
    }

    pub fn existing_nsid(&mut self, netns: &Handle) -> io::Result<Option<i32>> {
        let fd = (wire::NETNSA_FD, &netns.fd.as_raw_fd().to_ne_bytes()[..]);
        self.ask_one(libc::RTM_GETNSID, &[0; wire::NSID_HEAD], &[fd], wire::nsid)
    }

    /// The nsids of all namespaces that have one in the daemon's netns.
    pub fn nsids(&mut self) -> io::Result<Vec<i32>> {
        let mut nsids = Vec::new();
        let each = |body: &[u8]| nsids.extend(wire::nsid(body));
        self.0.ask(
            libc::RTM_GETNSID,
            libc::NLM_F_DUMP,
            &[0; wire::NSID_HEAD],
            &[],
            each,
        )?;
        Ok(nsids)
    }

    /// The addresses in a netns that could be a pod's, on any interface.
    pub fn addresses(&mut self, nsid: i32) -> io::Result<Vec<Address>> {
        let target = (wire::IFA_TARGET_NETNSID, &nsid.to_ne_bytes()[..]);
        let mut addresses = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let mut head = [0; wire::ADDRESS_HEAD];
            head[0] = family as u8;
            let before = addresses.len();
            for tries_left in (0..DUMP_TRIES).rev() {
                addresses.truncate(before);
                let is_consistent = self.0.ask(
                    libc::RTM_GETADDR,
                    libc::NLM_F_DUMP,
                    &head,
                    &[target],
                    |body| {
                        // A kernel without IPv6 answers with every family that it has.
                        let is_wanted = body.first() == Some(&head[0])
                            && addresses.len() < before + MAX_ADDRESSES;
                        addresses.extend(
                            wire::address(body).filter(|a| is_wanted && a.could_be_pod_ip()),
                        );
                    },
                )?;
                match (is_consistent, tries_left) {
                    (true, _) => break,
                    (false, 0) => return Err(io::Error::other("the addresses kept changing")),
                    (false, _) => {}
                }
            }
        }
        Ok(addresses)
    }

    /// Enters the netns to ask, which takes CAP_SYS_ADMIN. Asking for a veth by nsid would make the
    /// kernel give the node's netns an nsid in itself, which changes the events that other netlink
    /// listeners get.
    pub fn link_inside(netns: &Handle, name: &str) -> io::Result<Option<Link>> {
        netns
            .within(Self::open)?
            .link(0, Some(&[name.as_bytes(), &[0]].concat()))
    }

    pub fn link_at(&mut self, index: u32) -> io::Result<Option<Link>> {
        self.link(index, None)
    }

    fn link(&mut self, index: u32, name: Option<&[u8]>) -> io::Result<Option<Link>> {
        let mut head = [0; wire::LINK_HEAD];
        head[4..8].copy_from_slice(&index.to_ne_bytes());
        let mask = SKIP_STATISTICS.to_ne_bytes();
        let mut attributes = vec![(libc::IFLA_EXT_MASK, &mask[..])];
        attributes.extend(name.map(|name| (libc::IFLA_IFNAME, name)));
        match self.ask_one(libc::RTM_GETLINK, &head, &attributes, wire::link) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            link => link,
        }
    }

    fn ask_one<T>(
        &mut self,
        kind: u16,
        head: &[u8],
        attributes: &[(u16, &[u8])],
        parse: fn(&[u8]) -> Option<T>,
    ) -> io::Result<Option<T>> {
        let mut answer = None;
        self.0
            .ask(kind, 0, head, attributes, |body| answer = parse(body))?;
        Ok(answer)
    }
}
