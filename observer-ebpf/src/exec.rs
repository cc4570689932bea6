//! The `CNI_*` variables of programs that the runtime executes.

use core::{mem::MaybeUninit, ptr::write_volatile};

use aya_ebpf::{
    EbpfContext,
    btf_maps::{Array, PerCpuArray},
    helpers::generated::bpf_probe_read_user_str,
    macros::btf_map,
};
use aya_log_ebpf::warn;
use observer_common::{Header, MAX_VARIABLE, MAX_VARIABLES, Runtime, kind};

use crate::{
    kernel::{Pointer, load, offset},
    ring, seal,
};

/// How deep the daemon's PID namespace may be nested.
const PID_LEVELS: u32 = 8;
/// Other variables are skipped in pieces of this size, on the stack, so that no map holds them.
const PIECE: usize = 256;
const MAX_PIECES: usize = 512;
const PREFIX: u32 = u32::from_ne_bytes(*b"CNI_");

#[btf_map(name = "podip_runtime")]
pub static RUNTIME: Array<Runtime, 1> = Array::new();

#[btf_map(name = "podip_scan")]
static SCAN: PerCpuArray<Scan, 1> = PerCpuArray::new();

/// The loop's state is in map memory, where the verifier does not track it, or it would explore
/// every path through the environment.
#[repr(C)]
pub struct Scan {
    cursor: u64,
    end: u64,
    inside_variable: u64,
    length: u64,
    header: Header,
    variables: [u8; MAX_VARIABLES + MAX_VARIABLE],
}

#[inline(always)]
pub fn executed(ctx: &impl EbpfContext) -> Option<()> {
    let task = Pointer::current_task();
    let runtime = RUNTIME.get(0)?;
    seal::executed(runtime, task)?;
    if !is_child_of(runtime, task)? {
        return Some(());
    }
    // SAFETY: the value is this CPU's, and the kernel does not re-enter a program on one CPU.
    let scan = unsafe { &mut *SCAN.get_ptr_mut(0)? };
    let mm = task.follow(offset!(task_mm))?;
    scan.cursor = mm.read(offset!(mm_env_start))?;
    scan.end = mm.read(offset!(mm_env_end))?;
    scan.inside_variable = 0;
    scan.length = 0;
    scan.header = ring::header(kind::CNI_EXEC, 0);

    let whole = scan.collect().is_some();
    let length = load(&scan.length) as usize;
    if !whole || length > MAX_VARIABLES {
        ring::count_truncated();
        ring::send(&ring::header(kind::CNI_EXEC_TRUNCATED, 0));
        warn!(
            ctx,
            "the environment of a child of the runtime is too large to read"
        );
    } else if length > 0 {
        let event = (&raw const *scan)
            .cast::<u8>()
            .wrapping_add(core::mem::offset_of!(Scan, header));
        // SAFETY: `variables` directly follows `header`, and `length` is within it.
        ring::send(unsafe { core::slice::from_raw_parts(event, size_of::<Header>() + length) });
        seal::rearm(task)?;
    }
    Some(())
}

#[inline(always)]
fn is_child_of(runtime: &Runtime, task: Pointer) -> Option<bool> {
    if runtime.pid == 0 {
        return Some(false);
    }
    let parent = task
        .follow(offset!(task_real_parent))?
        .follow(offset!(task_group_leader))?;
    let pid = parent.follow(offset!(task_thread_pid))?;
    let deepest: u32 = pid.read(offset!(pid_level))?;
    let mut number = pid.at(offset!(pid_numbers));
    for level in 0..PID_LEVELS {
        if level > deepest {
            break;
        }
        if number.read::<u32>(offset!(upid_nr))? == runtime.pid {
            let namespace: u32 = number
                .follow(offset!(upid_ns))?
                .read(offset!(pid_namespace_inode))?;
            if namespace == runtime.pid_namespace {
                return Some(true);
            }
        }
        number = number.at(offset!(upid_size));
    }
    Some(false)
}

impl Scan {
    /// Walks the environment to its end; `None` if that takes more than the limits allow.
    #[inline(always)]
    fn collect(&mut self) -> Option<()> {
        let mut piece = MaybeUninit::<[u32; PIECE / 4]>::zeroed();
        for _ in 0..MAX_PIECES {
            let cursor = load(&self.cursor);
            if cursor >= load(&self.end) {
                return Some(());
            }
            let piece = piece.as_mut_ptr().cast::<u32>();
            let read = read_string(piece.cast(), PIECE, cursor)?;
            // SAFETY: the piece was zeroed.
            let is_cni = unsafe { piece.read_volatile() } == PREFIX;
            let step = if is_cni && load(&self.inside_variable) == 0 {
                self.keep(cursor)?
            } else {
                // A full piece ends in the helper's own NUL, not the variable's.
                let full = read / PIECE as u64;
                store(&mut self.inside_variable, full);
                read - full
            };
            store(&mut self.cursor, cursor + step);
        }
        None
    }

    #[inline(always)]
    fn keep(&mut self, variable: u64) -> Option<u64> {
        let length = load(&self.length);
        if length > MAX_VARIABLES as u64 {
            return None;
        }
        let free = self.variables.as_mut_ptr().wrapping_add(length as usize);
        let read = read_string(free, MAX_VARIABLE, variable)?;
        store(&mut self.length, length + read);
        (read < MAX_VARIABLE as u64).then_some(read)
    }
}

/// Returns the bytes written, with the NUL.
#[inline(always)]
fn read_string(buffer: *mut u8, size: usize, source: u64) -> Option<u64> {
    // SAFETY: the verifier proves that `size` bytes fit, and the helper fails on a bad source.
    let read = unsafe { bpf_probe_read_user_str(buffer.cast(), size as u32, source as *const _) };
    (read > 0).then_some(read as u64)
}

#[inline(always)]
fn store(place: &mut u64, value: u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { write_volatile(place, value) }
}
