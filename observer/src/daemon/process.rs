//! What the daemon asks of the scheduler and the allocator.

use std::{io, time::Duration};

use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit,
};
use tracing::debug;

/// About the time that one event takes, and below the kernel's default of at least 0.7 ms.
const TIME_SLICE: Duration = Duration::from_micros(300);

/// A burst of pods makes the node short of CPU just when the daemon matters most. Threads that
/// start later inherit the priority.
pub fn raise_priority(nice: i32) {
    if let Err(error) = setpriority_process(None, nice) {
        debug!(%error, "--nice needs CAP_SYS_NICE");
    }
    if let Err(error) = shorten_time_slice() {
        debug!(%error, "cannot shorten the time slice");
    }
}

/// From Linux 6.12 on, a thread with a short time slice is scheduled sooner, though it gets no more
/// CPU in all. Unlike a nice value, this also works against other cgroups. Older kernels ignore it.
fn shorten_time_slice() -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: getpriority_process(None)?,
        sched_priority: 0,
        sched_runtime: TIME_SLICE.as_nanos() as u64,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the pointer is to a value of the size that it states, which outlives the call.
    match unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Raises the soft limit to the hard one, and returns it. The soft limit is usually low only for
/// programs that use `select`.
pub fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    ) {
        debug!(%error, "cannot raise the limit on descriptors");
    }
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize)
}

/// Parsing BTF and listing pods take megabytes for a moment, which glibc would keep.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only returns free pages to the kernel.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Makes glibc always use mmap for large blocks. On the heap, a block that grows leaves its old
/// copy behind.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a threshold of the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
