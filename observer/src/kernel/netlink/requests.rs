//! A netlink socket that asks one question at a time.

use std::{io, os::fd::OwnedFd, time::Duration};

use bytes::Buf;
use rustix::{
    io::retry_on_intr,
    net::{
        Protocol, RecvFlags, SendFlags, SocketFlags, recv, send,
        sockopt::{Timeout, set_socket_timeout},
    },
};

use super::wire;

pub struct Requests {
    pub(super) socket: OwnedFd,
    sequence: u32,
    buffer: Vec<u8>,
}

impl Requests {
    /// Without a protocol, this opens rtnetlink.
    pub fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let socket = super::open(SocketFlags::empty(), protocol)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(2)))?;
        Ok(Self {
            socket,
            sequence: 0,
            buffer: vec![0; super::DATAGRAM],
        })
    }

    /// Returns false if a dump was disturbed by a change, and may have skipped something.
    pub fn ask(
        &mut self,
        kind: u16,
        flags: i32,
        head: &[u8],
        attributes: &[(u16, &[u8])],
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<bool> {
        self.sequence = self.sequence.wrapping_add(1);
        let request = wire::request(kind, flags, self.sequence, head, attributes);
        retry_on_intr(|| send(&self.socket, &request, SendFlags::empty()))?;
        let mut is_consistent = true;
        loop {
            let (length, _) =
                retry_on_intr(|| recv(&self.socket, &mut self.buffer[..], RecvFlags::empty()))?;
            for mut message in
                wire::messages(&self.buffer[..length]).filter(|m| m.sequence == self.sequence)
            {
                is_consistent &= i32::from(message.flags) & libc::NLM_F_DUMP_INTR == 0;
                if matches!(
                    i32::from(message.kind),
                    libc::NLMSG_ERROR | libc::NLMSG_DONE
                ) {
                    return match message.body.try_get_i32_ne() {
                        Ok(code) if code < 0 => {
                            Err(io::Error::from_raw_os_error(code.saturating_neg()))
                        }
                        _ => Ok(is_consistent),
                    };
                }
                each(message.body);
                if i32::from(message.flags) & libc::NLM_F_MULTI == 0 {
                    return Ok(true);
                }
            }
        }
    }
}
