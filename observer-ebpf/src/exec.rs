//! The `CNI_*` variables of programs that the runtime itself executes.

use core::mem::MaybeUninit;

use aya_ebpf::{
    EbpfContext, btf_maps::PerCpuArray, helpers::generated::bpf_probe_read_user_str,
    macros::btf_map,
};
use aya_log_ebpf::warn;
use observer_common::{Header, MAX_VARIABLE, MAX_VARIABLES, Runtime, kind};

use crate::{
    kernel::{Pointer, load, offset},
    ring,
    runtime::RUNTIME,
    seal,
};

/// How deep the daemon's PID namespace may be nested.
const PID_LEVELS: u32 = 8;
/// Other variables are skipped in pieces of this size, on the stack, so that no map holds them.
const PIECE: usize = 256;
/// An environment may have up to 512 pieces, which are read in 16 runs of 32.
const MAX_RUNS: usize = 16;
const PIECES_PER_RUN: usize = 32;
const PREFIX: u32 = u32::from_ne_bytes(*b"CNI_");

/// The outcomes of reading a piece. They are numbers, since a global BPF function can return
/// nothing else.
const MORE: i32 = 0;
const END: i32 = 1;
const FAILED: i32 = 2;

#[btf_map(name = "podip_scan")]
static SCAN: PerCpuArray<Scan, 1> = PerCpuArray::new();

/// How far the walk through an environment has come, and what it has kept.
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
    let parent = task
        .follow(offset!(task_real_parent))?
        .follow(offset!(task_group_leader))?;
    if !is_runtime(parent, runtime)? || !is_first_program(task)? {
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

    let whole = repeat(MAX_RUNS, || podip_scan_run()) == END;
    // SAFETY: as above. The walk made its own references, so the earlier one may not be used again.
    let scan = unsafe { &*SCAN.get_ptr_mut(0)? };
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
        seal::rearm(parent)?;
    }
    Some(())
}

/// Whether this is the task's first exec since its fork. A later one is not trusted, since a
/// wrapper could pass any variables to the real plugin.
#[inline(always)]
fn is_first_program(task: Pointer) -> Option<bool> {
    let at_fork: u32 = task.read(offset!(task_parent_exec_id))?;
    let now: u32 = task.read(offset!(task_self_exec_id))?;
    Some(now == at_fork.wrapping_add(1))
}

#[inline(always)]
fn is_runtime(process: Pointer, runtime: &Runtime) -> Option<bool> {
    if runtime.pid == 0 || process.read::<u64>(offset!(task_start_time))? > runtime.alive_at_ns {
        return Some(false);
    }
    let pid = process.follow(offset!(task_thread_pid))?;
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

#[inline(always)]
fn repeat(times: usize, read: impl Fn() -> i32) -> i32 {
    (0..times)
        .map(|_| read())
        .find(|&outcome| outcome != MORE)
        .unwrap_or(MORE)
}

/// This is a global function, which the verifier checks only once, whereas it checks every turn of
/// a loop. Verifying one long loop would take a third of the daemon's start-up time.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn podip_scan_run() -> i32 {
    repeat(PIECES_PER_RUN, || podip_scan_piece())
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn podip_scan_piece() -> i32 {
    // SAFETY: the value is this CPU's, and the caller does not touch it during the call.
    let scan = SCAN.get_ptr_mut(0).map(|scan| unsafe { &mut *scan });
    scan.and_then(Scan::advance).unwrap_or(FAILED)
}

impl Scan {
    #[inline(always)]
    fn advance(&mut self) -> Option<i32> {
        let cursor = self.cursor;
        if cursor >= self.end {
            return Some(END);
        }
        let mut piece = MaybeUninit::<[u32; PIECE / 4]>::uninit();
        let piece = piece.as_mut_ptr().cast::<u32>();
        // SAFETY: the piece has room for a word.
        unsafe { piece.write(0) };
        let read = read_string(piece.cast(), PIECE, cursor)?;
        // SAFETY: its first word has been written.
        let is_cni = unsafe { piece.read() } == PREFIX;
        self.cursor += if is_cni && self.inside_variable == 0 {
            self.keep(cursor)?
        } else {
            // If the piece is full, the variable goes on: the helper has put a NUL in place of its
            // last byte, which must be read again.
            self.inside_variable = read / PIECE as u64;
            read - self.inside_variable
        };
        Some(MORE)
    }

    #[inline(always)]
    fn keep(&mut self, variable: u64) -> Option<u64> {
        let length = load(&self.length);
        if length > MAX_VARIABLES as u64 {
            return None;
        }
        let free = self.variables.as_mut_ptr().wrapping_add(length as usize);
        let read = read_string(free, MAX_VARIABLE, variable)?;
        self.length = length + read;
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
