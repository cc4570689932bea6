//! Keeps one netns from filling the ring with address events.
//!
//! A netns that exceeds the rate limit is sealed before any of its events is dropped, so no dropped
//! event could have given it an IP. The rest of its events in that second are only counted.

use aya_ebpf::{btf_maps::LruHashMap, macros::btf_map};
use observer_common::{ADDRESS_EVENTS_PER_SECOND, AddressEvent, kind};

use crate::{ring, seal};

const SECOND_NS: u64 = 1_000_000_000;

/// By netns inode. If an entry is evicted, or two CPUs race on it, that only lets more events
/// through.
#[btf_map(name = "podip_spent")]
static WINDOWS: LruHashMap<u32, RateWindow, 1024> = LruHashMap::new();

#[repr(C)]
pub struct RateWindow {
    since_ns: u64,
    events: u64,
}

#[inline(always)]
pub fn send(event: &AddressEvent) -> Option<()> {
    let header = &event.header;
    // A failed DAD is never dropped, since it changes a record even after the seal.
    if header.kind == kind::DAD_FAILED || take_permit(header.netns, header.time_ns) {
        ring::send(event);
    } else {
        seal::flooded(header.netns)?;
        ring::count_muted();
    }
    Some(())
}

/// Resets the rate limit of a deleted netns, since the kernel reuses its inode.
#[inline(always)]
pub fn forget(netns: u32) {
    let _ = WINDOWS.remove(netns);
}

#[inline(always)]
fn take_permit(netns: u32, now_ns: u64) -> bool {
    // SAFETY: the pointer is into a map value, whose memory lasts while a program runs.
    match WINDOWS.get_ptr_mut(netns).map(|it| unsafe { &mut *it }) {
        Some(window) if now_ns < window.since_ns + SECOND_NS => {
            window.events += 1;
            window.events <= ADDRESS_EVENTS_PER_SECOND
        }
        _ => {
            let first = RateWindow {
                since_ns: now_ns,
                events: 1,
            };
            let _ = WINDOWS.insert(netns, first, 0);
            true
        }
    }
}
