//! Notes when each pod address is assigned, independently of the daemon.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::net::IpAddr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::machine::sys::{self, check};
use super::{Lab, unpoisoned, wait_for};

#[derive(Default)]
struct Heard {
    /// When each address was first assigned.
    assignments: HashMap<IpAddr, SystemTime>,
    subscriber: Option<Sender<IpAddr>>,
}

impl Heard {
    fn note(&mut self, ip: IpAddr, at: SystemTime) {
        if let Entry::Vacant(entry) = self.assignments.entry(ip) {
            entry.insert(at);
            self.subscriber
                .take_if(|subscriber| subscriber.send(ip).is_err());
        }
    }
}

/// Hears the node and every pod that is joined to it by a veth, until dropped.
pub struct AddressClock(Arc<Mutex<Heard>>);

impl AddressClock {
    pub fn start(lab: &Lab) -> Result<Self> {
        ensure!(
            lab.options.guest.is_none(),
            "the address clock cannot hear a guest"
        );
        let socket = lab
            .netns()
            .run(open_socket)
            .context("cannot listen to rtnetlink")?;
        let clock = Self(Arc::default());
        let heard = Arc::downgrade(&clock.0);
        thread::spawn(move || listen(&socket, &heard));
        Ok(clock)
    }

    /// When `ip` was first assigned.
    pub fn assigned(&self, ip: &str) -> Result<SystemTime> {
        let ip: IpAddr = ip.parse()?;
        wait_for(&format!("the assignment of {ip}"), || {
            Ok(unpoisoned(&self.0).assignments.get(&ip).copied())
        })
    }

    /// When the first of `ips` was assigned.
    pub fn first_assigned(&self, ips: &[String]) -> Result<SystemTime> {
        let times: Result<Vec<_>> = ips.iter().map(|ip| self.assigned(ip)).collect();
        times?.into_iter().min().context("no address to time")
    }

    /// Forgets the past, for addresses that are about to be used again.
    pub fn clear(&self) {
        unpoisoned(&self.0).assignments.clear();
    }

    /// Each new address from now on.
    pub fn subscribe(&self) -> Receiver<IpAddr> {
        let (sender, receiver) = channel();
        unpoisoned(&self.0).subscriber = Some(sender);
        receiver
    }
}

fn open_socket() -> Result<OwnedFd> {
    let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC;
    // SAFETY: the descriptor is new, all zeroes is a valid sockaddr_nl, and each pointer comes with
    // the size of the value behind it.
    unsafe {
        let socket = OwnedFd::from_raw_fd(check(libc::socket(
            libc::AF_NETLINK,
            kind,
            libc::NETLINK_ROUTE,
        ))?);
        for (level, option, value) in [
            (libc::SOL_NETLINK, libc::NETLINK_LISTEN_ALL_NSID, 1),
            (libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, 8_i32 << 20),
        ] {
            check(libc::setsockopt(
                socket.as_raw_fd(),
                level,
                option,
                (&raw const value).cast(),
                4,
            ))?;
        }
        let mut address: libc::sockaddr_nl = std::mem::zeroed();
        address.nl_family = libc::AF_NETLINK as _;
        address.nl_groups = (libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR) as _;
        check(libc::bind(
            socket.as_raw_fd(),
            (&raw const address).cast(),
            size_of_val(&address) as _,
        ))?;
        Ok(socket)
    }
}

fn listen(socket: &OwnedFd, heard: &Weak<Mutex<Heard>>) -> Result<()> {
    sys::never_queue();
    let mut reader = File::from(socket.try_clone()?);
    let mut message = [0; 8192];
    loop {
        let readable = sys::first_readable(&[socket], 200)?.is_some();
        let at = SystemTime::now();
        let Some(heard) = heard.upgrade() else {
            return Ok(());
        };
        match readable.then(|| reader.read(&mut message)) {
            Some(Ok(length)) => {
                if let Some(ip) = new_address(&message[..length]) {
                    unpoisoned(&heard).note(ip, at);
                }
            }
            Some(Err(error)) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ => {}
        }
    }
}

/// The address in an RTM_NEWADDR notification, which the kernel sends one to a datagram.
fn new_address(message: &[u8]) -> Option<IpAddr> {
    const HEADERS: usize = 16 + 8; // nlmsghdr, ifaddrmsg
    let field =
        |bytes: &[u8], at: usize| Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    if field(message, 4)? != libc::RTM_NEWADDR {
        return None;
    }
    let mut attributes = message.get(HEADERS..)?;
    loop {
        let length = usize::from(field(attributes, 0)?);
        let value = attributes.get(4..length)?;
        if field(attributes, 2)? == libc::IFA_ADDRESS {
            let v4 = <[u8; 4]>::try_from(value).map(IpAddr::from);
            return v4
                .or_else(|_| <[u8; 16]>::try_from(value).map(IpAddr::from))
                .ok();
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}
