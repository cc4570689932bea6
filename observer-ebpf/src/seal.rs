//! Tells when a pod's own code can first run: a program starts in its netns, from a mount namespace
//! other than the runtime's. The tracepoint fires before that program's first instruction.
//!
//! The probe knows nothing of sandboxes. It tells of each netns once after every CNI call, so the
//! first such program after an ADD is always told, and a pod that starts many fills no ring.

use aya_ebpf::{
    btf_maps::{Array, LruHashMap},
    macros::btf_map,
};
use observer_common::{Runtime, kind};

use crate::{
    kernel::{Pointer, load, offset},
    ring,
};

/// The inode of the mount namespace that the runtime's last CNI call ran in.
#[btf_map(name = "podip_mounts")]
static RUNTIME_MOUNTS: Array<u32, 1> = Array::new();

/// For each netns inode, the count of CNI calls when it was last told of. An entry that is evicted
/// only costs one more event.
#[btf_map(name = "podip_told")]
static TOLD: LruHashMap<u32, u64, 1024> = LruHashMap::new();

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
    if netns == runtime.node_netns || mount_namespace(task)? == load(RUNTIME_MOUNTS.get(0)?) {
        return Some(());
    }
    // SAFETY: the value is only compared, and one that is being replaced only costs one more event.
    if unsafe { TOLD.get(netns) }.is_none_or(|told| load(told) != calls) {
        // In this order, so that no program runs on the strength of an event not yet sent.
        ring::send(&ring::header(kind::EXEC, netns));
        let _ = TOLD.insert(netns, calls, 0);
    }
    Some(())
}

/// Call it after a CNI call's event is in the ring.
#[inline(always)]
pub fn rearm(plugin: Pointer) -> Option<()> {
    ring::count_cni_call();
    let mounts = RUNTIME_MOUNTS.get_ptr_mut(0)?;
    // SAFETY: the pointer is into a live map value.
    unsafe { mounts.write_volatile(mount_namespace(plugin)?) };
    Some(())
}

#[inline(always)]
fn mount_namespace(task: Pointer) -> Option<u32> {
    task.follow(offset!(task_nsproxy))?
        .follow(offset!(nsproxy_mounts))?
        .read(offset!(mount_namespace_inode))
}
