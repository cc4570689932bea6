//! Keeps one netns from filling the ring with address events.
//!
//! A netns is sealed before any of its events is left out, so none that could have counted is
//! missed. The rest of its events in that second are only counted.

use aya_ebpf::{btf_maps::LruHashMap, macros::btf_map};
use observer_common::{ADDRESS_EVENTS_PER_SECOND, AddressEvent, kind};

use crate::{ring, seal};

const SECOND_NS: u64 = 1_000_000_000;

/// By netns inode. An entry that is evicted, or updated from two CPUs, only lets more through.
#[btf_map(name = "podip_spent")]
static SPENT: LruHashMap<u32, Spent, 1024> = LruHashMap::new();

#[repr(C)]
pub struct Spent {
    since_ns: u64,
    events: u64,
}

#[inline(always)]
pub fn send(event: &AddressEvent) -> Option<()> {
    let header = &event.header;
    // A failed DAD changes a record even after the seal.
    if header.kind == kind::DAD_FAILED || spend(header.netns, header.time_ns) {
        ring::send(event);
    } else {
        seal::flooded(header.netns)?;
        ring::count_muted();
    }
    Some(())
}

/// The inode's next holder starts afresh.
#[inline(always)]
pub fn forget(netns: u32) {
    let _ = SPENT.remove(netns);
}

#[inline(always)]
fn spend(netns: u32, now_ns: u64) -> bool {
    // SAFETY: the pointer is into a map value, whose memory lasts while a program runs.
    match SPENT.get_ptr_mut(netns).map(|spent| unsafe { &mut *spent }) {
        Some(spent) if now_ns < spent.since_ns + SECOND_NS => {
            spent.events += 1;
            spent.events <= ADDRESS_EVENTS_PER_SECOND
        }
        _ => {
            let first = Spent {
                since_ns: now_ns,
                events: 1,
            };
            let _ = SPENT.insert(netns, first, 0);
            true
        }
    }
}
