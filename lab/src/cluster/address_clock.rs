//! Notes when each pod address is assigned, independently of the daemon.

use std::collections::hash_map::{Entry, HashMap};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use machine::sys;
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};
use rustix::net::sockopt::set_socket_recv_buffer_size_force;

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

fn open_socket() -> Result<Socket> {
    let mut socket = Socket::new(NETLINK_ROUTE)?;
    socket.set_listen_all_namespaces(true)?;
    set_socket_recv_buffer_size_force(&socket, 8 << 20)?;
    let groups = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
    socket.bind(&SocketAddr::new(0, groups as u32))?;
    Ok(socket)
}

fn listen(socket: &Socket, heard: &Weak<Mutex<Heard>>) -> Result<()> {
    sys::never_queue();
    loop {
        let readable = sys::first_readable(&[socket.as_fd()], Some(Duration::from_millis(200)))?;
        let at = SystemTime::now();
        let Some(heard) = heard.upgrade() else {
            return Ok(());
        };
        if readable.is_some()
            && let Some(ip) = new_address(&socket.recv_from_full()?.0)
        {
            unpoisoned(&heard).note(ip, at);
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
