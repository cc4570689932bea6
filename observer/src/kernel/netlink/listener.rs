//! Sockets that hear address changes in every netns that has an nsid in ours, or link changes in ours.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use observer_core::{AddressChange, Loss, Netns};
use rustix::net::{SocketFlags, bind, netlink::SocketAddrNetlink};

use super::{
    Query,
    wire::{self, Message},
};
use crate::{
    clock,
    kernel::{
        event::{Event, What},
        netns::Handle,
    },
};

pub struct Listener {
    socket: OwnedFd,
    buffer: Vec<u8>,
    own_netns: Handle,
    /// Another program may give the node's netns an nsid in itself. Some kernels then tag its events with that.
    own_nsid: Option<i32>,
}

#[derive(PartialEq)]
enum Scope {
    OwnNetns,
    EveryNetns,
}

/// A `cmsghdr` with the one integer that `NETLINK_LISTEN_ALL_NSID` adds.
#[repr(C)]
struct NsidControl {
    header: libc::cmsghdr,
    nsid: i32,
}

impl Listener {
    pub fn addresses(buffer_bytes: u32) -> io::Result<Self> {
        let groups = [
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_NSID,
        ];
        Self::open(&groups, Scope::EveryNetns, buffer_bytes)
    }

    /// For a probe tier that lacks the IPv6 hooks.
    pub fn ipv6_addresses(buffer_bytes: u32) -> io::Result<Self> {
        Self::open(
            &[libc::RTNLGRP_IPV6_IFADDR],
            Scope::EveryNetns,
            buffer_bytes,
        )
    }

    /// A socket of its own, so that it does not hear the links of pods.
    pub fn host_links(buffer_bytes: u32) -> io::Result<Self> {
        Self::open(&[libc::RTNLGRP_LINK], Scope::OwnNetns, buffer_bytes)
    }

    fn open(groups: &[u32], scope: Scope, buffer_bytes: u32) -> io::Result<Self> {
        let socket = super::open(SocketFlags::NONBLOCK, None)?;
        bind(&socket, &SocketAddrNetlink::new(0, 0))?;
        if scope == Scope::EveryNetns {
            super::set_option(&socket, libc::SOL_NETLINK, libc::NETLINK_LISTEN_ALL_NSID, 1)?;
        }
        super::set_option(
            &socket,
            libc::SOL_SOCKET,
            libc::SO_RCVBUFFORCE,
            buffer_bytes.cast_signed(),
        )?;
        for group in groups {
            super::set_option(
                &socket,
                libc::SOL_NETLINK,
                libc::NETLINK_ADD_MEMBERSHIP,
                group.cast_signed(),
            )?;
        }
        let own_netns = Handle::own()?;
        let own_nsid = Query::open()?.existing_nsid(&own_netns)?;
        Ok(Self {
            socket,
            buffer: vec![0; super::DATAGRAM],
            own_netns,
            own_nsid,
        })
    }

    /// Reads at most `limit` datagrams, and says whether that emptied the socket.
    pub fn drain(&mut self, limit: usize, events: &mut Vec<Event>) -> bool {
        for _ in 0..limit {
            let received = self.receive();
            let at = clock::now();
            match received {
                Ok((length, nsid)) => {
                    self.notice_own_nsid(length, nsid);
                    let nsid = nsid.filter(|_| nsid != self.own_nsid);
                    let messages = wire::messages(&self.buffer[..length]);
                    events.extend(
                        messages
                            .filter_map(|m| self.decode(&m, nsid))
                            .map(|what| Event { at, what }),
                    );
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return true,
                // ENOBUFS: the kernel says that it dropped some, not how many.
                Err(_) => events.push(Event {
                    at,
                    what: What::Lost {
                        stage: Loss::Netlink,
                        count: 1,
                    },
                }),
            }
        }
        false
    }

    fn notice_own_nsid(&mut self, length: usize, from: Option<i32>) {
        let names_its_sender =
            |m: Message| m.kind == libc::RTM_NEWNSID && wire::nsid(m.body) == from;
        if self.own_nsid.is_none() && wire::messages(&self.buffer[..length]).any(names_its_sender) {
            self.own_nsid = Query::open()
                .and_then(|mut query| query.existing_nsid(&self.own_netns))
                .unwrap_or(None);
        }
    }

    fn decode(&self, message: &Message, from: Option<i32>) -> Option<What> {
        let change = match (message.kind, from) {
            // The nsids that another netns gives out mean nothing in ours.
            (libc::RTM_NEWNSID, None) => {
                return Some(What::NetnsCreated(Netns::Nsid(wire::nsid(message.body)?)));
            }
            (libc::RTM_DELNSID, None) => {
                return Some(What::NetnsGone(Netns::Nsid(wire::nsid(message.body)?)));
            }
            // A bridge tells of its ports in another family, where a deletion only means leaving it.
            (libc::RTM_NEWLINK | libc::RTM_DELLINK, None) if message.body.first() == Some(&0) => {
                return Some(What::HostLink {
                    link: wire::link(message.body)?,
                    is_deleted: message.kind == libc::RTM_DELLINK,
                });
            }
            (libc::RTM_NEWADDR, _) => AddressChange::Added,
            (libc::RTM_DELADDR, _) => AddressChange::Removed,
            _ => return None,
        };
        let address = wire::address(message.body)?;
        let is_failure = change == AddressChange::Added && address.failed_dad();
        let netns = from.map_or(Netns::Inode(self.own_netns.inode), Netns::Nsid);
        Some(What::Address(
            if is_failure {
                AddressChange::DadFailed
            } else {
                change
            },
            netns,
            address,
        ))
    }

    /// Returns the datagram's length, and its netns unless that is ours.
    fn receive(&mut self) -> io::Result<(usize, Option<i32>)> {
        let mut data = libc::iovec {
            iov_base: self.buffer.as_mut_ptr().cast(),
            iov_len: self.buffer.len(),
        };
        // SAFETY: both are C structs for which zeroes are valid.
        let (mut header, mut control): (libc::msghdr, NsidControl) = unsafe { std::mem::zeroed() };
        header.msg_iov = &raw mut data;
        header.msg_iovlen = 1;
        header.msg_control = (&raw mut control).cast();
        header.msg_controllen = size_of::<NsidControl>() as _;
        // SAFETY: the header points at buffers of the stated sizes, which outlive the call.
        let length = unsafe { libc::recvmsg(self.socket.as_raw_fd(), &raw mut header, 0) };
        let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
        let kind = (control.header.cmsg_level, control.header.cmsg_type);
        Ok((
            length,
            (kind == (libc::SOL_NETLINK, libc::NETLINK_LISTEN_ALL_NSID)).then_some(control.nsid),
        ))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
