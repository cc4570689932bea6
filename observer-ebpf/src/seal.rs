//! Reports when a pod's own code can first run: a program starts in its netns, from a mount
//! namespace other than the runtime's. The tracepoint fires before that program's first
//! instruction.
//!
//! The probe knows nothing of sandboxes. After every CNI call it reports the next four such programs
//! of each netns. So the first four after an ADD are always reported, which are usually the pause
//! program and the app, and a pod that starts many cannot fill the ring.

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

const MAX_PROGRAMS: u64 = 4;

/// The inode of the runtime's own mount namespace. A plugin's mount namespace is not recorded,
/// since a container may reuse its inode once it has ended.
#[btf_map(name = "podip_mounts")]
static RUNTIME_MOUNTS: Array<u32, 1> = Array::new();

/// By netns inode. If an entry is evicted, that netns's programs are only reported again.
#[btf_map(name = "podip_told")]
static REPORTED: LruHashMap<u32, Reported, 1024> = LruHashMap::new();

#[repr(C)]
pub struct Reported {
    /// The number of CNI calls so far when this entry was written. A later call makes it stale.
    calls: u64,
    /// How many programs have been reported since that call.
    programs: u64,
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
    if mount_namespace(task)? == load(RUNTIME_MOUNTS.get(0)?) {
        return Some(());
    }
    let programs = reported(netns, calls).unwrap_or_default();
    if programs < MAX_PROGRAMS {
        report(netns, calls, programs + 1);
    }
    Some(())
}

/// Seals a netns whose address events are about to be dropped, unless a program has sealed it
/// already.
#[inline(always)]
pub fn flooded(netns: u32) -> Option<()> {
    let calls = ring::cni_calls()?;
    if calls != 0 && netns != RUNTIME.get(0)?.node_netns && reported(netns, calls).is_none() {
        report(netns, calls, 1);
    }
    Some(())
}

#[inline(always)]
fn reported(netns: u32, calls: u64) -> Option<u64> {
    // SAFETY: the value is only copied. If it is being replaced, its event is in the ring already.
    let entry = unsafe { REPORTED.get(netns) }?;
    (load(&entry.calls) == calls).then_some(entry.programs)
}

#[inline(always)]
fn report(netns: u32, calls: u64, programs: u64) {
    // Send first. Otherwise a program on another CPU could find the entry and start before the seal
    // is in the ring.
    ring::send(&ring::header(kind::EXEC, netns));
    let _ = REPORTED.insert(netns, Reported { calls, programs }, 0);
}

/// Makes every netns report its programs anew. Call it after a CNI call's event is in the ring.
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
