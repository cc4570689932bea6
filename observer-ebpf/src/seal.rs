//! Tells when a pod's own code can first run: a program starts in its netns, from a mount namespace
//! other than the runtime's. The tracepoint fires before that program's first instruction.
//!
//! The probe knows nothing of sandboxes. After every CNI call it tells of the first program from
//! each of a netns's first four mount namespaces: the pause program, then the first containers. So
//! the first such program after an ADD is always told, and a pod that starts many fills no ring.

use aya_ebpf::{
    btf_maps::{Array, LruHashMap},
    macros::btf_map,
};
use observer_common::{Runtime, kind};

use crate::{
    kernel::{Pointer, load, offset},
    ring,
    runtime::RUNTIME,
};

/// The inode of the runtime's own mount namespace. That of a plugin may end, and pass its inode
/// on to a container.
#[btf_map(name = "podip_mounts")]
static RUNTIME_MOUNTS: Array<u32, 1> = Array::new();

/// By netns inode. An entry that is evicted only costs more events.
#[btf_map(name = "podip_told")]
static TOLD: LruHashMap<u32, Told, 1024> = LruHashMap::new();

#[repr(C)]
pub struct Told {
    /// The count of CNI calls when the netns was last told of.
    calls: u64,
    /// The mount namespaces told of at that count, newest first; 0 is a free place.
    mounts: [u32; 4],
}

#[inline(always)]
pub fn executed(runtime: &Runtime, task: Pointer) -> Option<()> {
    let calls = ring::cni_calls()?;
    if calls == 0 {
        return Some(());
    }
    let netns: u32 = task
        .follow(offset!(task_nsproxy))?
        .follow(offset!(nsproxy_net))?
        .read(offset!(net_inode))?;
    if netns == runtime.node_netns {
        return Some(());
    }
    let mounts = mount_namespace(task)?;
    if mounts == load(RUNTIME_MOUNTS.get(0)?) {
        return Some(());
    }
    let [a, b, c, d] = told(netns, calls).unwrap_or_default();
    if d == 0 && mounts != a && mounts != b && mounts != c {
        tell(netns, calls, [mounts, a, b, c]);
    }
    Some(())
}

/// Seals a netns whose address events are about to be left out, unless a program has done so.
#[inline(always)]
pub fn flooded(netns: u32) -> Option<()> {
    let calls = ring::cni_calls()?;
    if calls != 0 && netns != RUNTIME.get(0)?.node_netns && told(netns, calls).is_none() {
        tell(netns, calls, [u32::MAX, 0, 0, 0]);
    }
    Some(())
}

#[inline(always)]
fn told(netns: u32, calls: u64) -> Option<[u32; 4]> {
    // SAFETY: the value is only copied, and one that is being replaced has had its event.
    let told = unsafe { TOLD.get(netns) }?;
    (load(&told.calls) == calls).then_some(told.mounts)
}

#[inline(always)]
fn tell(netns: u32, calls: u64, mounts: [u32; 4]) {
    // In this order, so that no program runs on the strength of an event not yet sent.
    ring::send(&ring::header(kind::EXEC, netns));
    let _ = TOLD.insert(netns, Told { calls, mounts }, 0);
}

/// Call it after a CNI call's event is in the ring.
#[inline(always)]
pub fn rearm(runtime: Pointer) -> Option<()> {
    ring::count_cni_call();
    let mounts = RUNTIME_MOUNTS.get_ptr_mut(0)?;
    // SAFETY: the pointer is into a live map value.
    unsafe { mounts.write_volatile(mount_namespace(runtime)?) };
    Some(())
}

#[inline(always)]
fn mount_namespace(task: Pointer) -> Option<u32> {
    task.follow(offset!(task_nsproxy))?
        .follow(offset!(nsproxy_mounts))?
        .read(offset!(mount_namespace_inode))
}
