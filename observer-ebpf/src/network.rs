//! Netns and address events. `None` means that kernel memory could not be read.

use aya_ebpf::EbpfContext;
use aya_log_ebpf::debug;
use observer_common::{AddressEvent, kind};

use crate::{
    flood,
    kernel::{Pointer, offset},
    ring,
};

const NETDEV_UP: u64 = 1;
const NETDEV_DOWN: u64 = 2;
const FIRST_ERROR_POINTER: u64 = -4095i64 as u64;

/// Reports a new netns. `copy_net_ns` returns the caller's own netns unless a new one was asked
/// for, so comparing the two tells which, and a kretprobe need not save the call's flags.
#[inline(always)]
pub fn netns_copied(ctx: &impl EbpfContext, net: Pointer) -> Option<()> {
    let own = Pointer::current_task()
        .follow(offset!(task_nsproxy))?
        .follow(offset!(nsproxy_net))?;
    if net.0 < FIRST_ERROR_POINTER && net != own {
        let inode: u32 = net.read(offset!(net_inode))?;
        ring::send(&ring::header(kind::NETNS_CREATED, inode));
        debug!(ctx, "netns {} created", inode);
    }
    Some(())
}

#[inline(always)]
pub fn netns_gone(ctx: &impl EbpfContext, net: Pointer) -> Option<()> {
    let inode: u32 = net.read(offset!(net_inode))?;
    ring::send(&ring::header(kind::NETNS_GONE, inode));
    flood::forget(inode);
    debug!(ctx, "netns {} gone", inode);
    Some(())
}

/// Translates an address notifier's event.
#[inline(always)]
pub fn notified(event: u64, report: impl FnOnce(u32) -> Option<()>) -> Option<()> {
    report(match event {
        NETDEV_UP => kind::ADDRESS_ADDED,
        NETDEV_DOWN => kind::ADDRESS_REMOVED,
        _ => return Some(()),
    })
}

#[inline(always)]
pub fn dad_stopped(ifaddr: Pointer, failed: bool) -> Option<()> {
    if failed {
        ipv6(kind::DAD_FAILED, ifaddr)
    } else {
        Some(())
    }
}

#[inline(always)]
pub fn ipv4(kind: u32, ifaddr: Pointer) -> Option<()> {
    let device = ifaddr
        .follow(offset!(ifaddr4_device))?
        .follow(offset!(in_device_device))?;
    let mut event = on_device(kind, device, 4)?;
    let address: [u8; 4] = ifaddr.read(offset!(ifaddr4_address))?;
    event.address[..4].copy_from_slice(&address);
    event.prefix_length = ifaddr.read(offset!(ifaddr4_prefix_length))?;
    event.scope = ifaddr.read(offset!(ifaddr4_scope))?;
    flood::send(&event)
}

#[inline(always)]
pub fn ipv6(kind: u32, ifaddr: Pointer) -> Option<()> {
    let device = ifaddr
        .follow(offset!(ifaddr6_device))?
        .follow(offset!(inet6_dev_device))?;
    let mut event = on_device(kind, device, 6)?;
    event.address = ifaddr.read(offset!(ifaddr6_address))?;
    event.prefix_length = ifaddr.read::<u32>(offset!(ifaddr6_prefix_length))? as u8;
    event.flags = ifaddr.read(offset!(ifaddr6_flags))?;
    flood::send(&event)
}

#[inline(always)]
fn on_device(kind: u32, device: Pointer, version: u8) -> Option<AddressEvent> {
    let netns = device
        .follow(offset!(device_net))?
        .read(offset!(net_inode))?;
    Some(AddressEvent {
        header: ring::header(kind, netns),
        address: [0; 16],
        interface: device.read(offset!(device_name))?,
        flags: 0,
        version,
        prefix_length: 0,
        scope: 0,
        padding: 0,
    })
}
