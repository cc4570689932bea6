//! Rtnetlink: events from every netns that has an nsid, and queries into one.

mod listener;
mod query;
mod requests;
pub mod wire;

use std::{io, os::fd::OwnedFd};

use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};

pub use self::{listener::Listener, query::Query, requests::Requests};

/// The kernel sends no larger datagram to a reader that offers no more.
const DATAGRAM: usize = 32 << 10;

fn open(flags: SocketFlags, protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    Ok(socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        flags | SocketFlags::CLOEXEC,
        protocol,
    )?)
}

fn set_option(socket: &OwnedFd, level: i32, name: i32, value: i32) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    // SAFETY: the pointer and length describe `value`, which outlives the call.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            size_of::<i32>() as _,
        )
    };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
