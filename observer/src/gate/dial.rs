//! One TCP connection from a held pod's netns. It carries no data.

use std::{fs, io};

use observer_core::{Dial, DialResult};
use rustix::{
    io::Errno,
    net::{AddressFamily, SocketFlags, SocketType, connect, socket_with},
};
use tokio::{net::TcpStream, time::timeout};
use tracing::debug;

use crate::{host::Host, kernel::NetnsHandle};

pub async fn dial(host: &Host, dial: &Dial) -> DialResult {
    attempt(host, dial).await.unwrap_or_else(|error| {
        debug!(to = %dial.to, %error, "a peer has not accepted");
        DialResult::Failed
    })
}

async fn attempt(host: &Host, dial: &Dial) -> io::Result<DialResult> {
    let netns = NetnsHandle::open(host, &dial.netns_path)?;
    let netns = (netns.filter(|it| it.inode == dial.netns_inode)).ok_or(io::ErrorKind::NotFound)?;
    let Some(stream) = netns.within(|| begin_unless_redirected(dial))? else {
        return Ok(DialResult::Redirected);
    };
    drop(netns);
    let stream = TcpStream::from_std(stream)?;
    timeout(dial.timeout, stream.writable()).await??;
    stream.take_error()?.map_or(Ok(DialResult::Accepted), Err)
}

/// Nothing of the pod's runs yet, and `connect` sends the SYN before it returns. So if the loopback
/// interface has carried a packet by then, a rule inside the pod has turned the SYN back.
fn begin_unless_redirected(dial: &Dial) -> io::Result<Option<std::net::TcpStream>> {
    let counters = || dial.looks_for_redirect.then(loopback_counters).transpose();
    let family = match dial.to.is_ipv4() {
        true => AddressFamily::INET,
        false => AddressFamily::INET6,
    };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = socket_with(family, SocketType::STREAM, flags, None)?;
    let before = counters()?;
    match connect(&socket, &dial.to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok((counters()? == before).then(|| socket.into())),
        Err(error) => Err(error.into()),
    }
}

fn loopback_counters() -> io::Result<String> {
    let table = fs::read_to_string("/proc/thread-self/net/dev")?;
    let row = table.lines().find(|it| it.trim_start().starts_with("lo:"));
    Ok(row.unwrap_or_default().to_owned())
}
