//! The system calls that the lab makes in more than one place, or that rustix lacks.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::mount::{MountFlags, MountPropagationFlags, mount_bind, mount_change};
use rustix::process::{self, Pid, PidfdFlags, Signal};
use rustix::thread::{ThreadNameSpaceType, UnshareFlags};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

pub fn pid(number: i32) -> io::Result<Pid> {
    Ok(Pid::from_raw(number).ok_or(Errno::SRCH)?)
}

pub fn pidfd(number: i32) -> io::Result<OwnedFd> {
    Ok(process::pidfd_open(pid(number)?, PidfdFlags::empty())?)
}

/// Signal 0 only asks whether the process exists.
pub fn kill(number: i32, signal: i32) -> io::Result<()> {
    Ok(match Signal::from_named_raw(signal) {
        Some(signal) => process::kill_process(pid(number)?, signal),
        None => process::test_kill_process(pid(number)?),
    }?)
}

/// Sends SIGTERM, then SIGKILL after a second, and returns once the process has ended.
pub fn stop(pid: i32) -> io::Result<()> {
    let Ok(process) = pidfd(pid) else {
        return Ok(());
    };
    for (signal, limit) in [
        (Signal::TERM, Some(Duration::from_secs(1))),
        (Signal::KILL, None),
    ] {
        if process::pidfd_send_signal(&process, signal).is_err()
            || first_readable(&[process.as_fd()], limit)?.is_some()
        {
            break;
        }
    }
    Ok(())
}

/// Gives the calling thread new namespaces of these kinds.
pub fn unshare(namespaces: ThreadNameSpaceType) -> io::Result<()> {
    let flags = UnshareFlags::from_bits_retain(namespaces.bits());
    // SAFETY: only unsharing the descriptor table is unsound, and that is no kind of namespace.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// For a thread whose waking is a measurement. Nice values only compare within one cgroup, so this
/// is the one way to come before the lab's processes.
pub fn never_queue() {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the pointer is to a value that outlives the call.
    if unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const priority) } < 0 {
        let _ = process::setpriority_process(None, -20);
    }
}

/// For `pre_exec`: has the kernel kill this process when its parent ends.
pub fn die_with_parent() -> io::Result<()> {
    Ok(process::set_parent_process_death_signal(Some(
        Signal::KILL,
    ))?)
}

/// Gets out of reach of the terminal's Ctrl-C, and lets go of the caller's locks and pipes.
///
/// # Safety
///
/// This process must not have opened a descriptor yet.
pub unsafe fn leave_caller() {
    let _ = process::setsid();
    // SAFETY: the call takes no pointers, and nothing here owns the inherited descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// The index of a descriptor that is readable (for a pidfd: whose process has ended), if any
/// becomes so within `limit`.
pub fn first_readable(fds: &[BorrowedFd], limit: Option<Duration>) -> io::Result<Option<usize>> {
    let mut polls: Vec<_> = fds
        .iter()
        .map(|fd| PollFd::new(fd, PollFlags::IN))
        .collect();
    let limit = limit.and_then(|limit| limit.try_into().ok());
    retry_on_intr(|| poll(&mut polls, limit.as_ref()))?;
    Ok(polls.iter().position(|poll| !poll.revents().is_empty()))
}

/// Catches the signals that ask a process to end. Its read end is readable while one is pending.
pub fn termination_signals() -> io::Result<SignalDelivery<UnixStream, SignalOnly>> {
    let (read, write) = UnixStream::pair()?;
    let signals = [Signal::INT, Signal::TERM, Signal::HUP].map(Signal::as_raw);
    SignalDelivery::with_pipe(read, write, SignalOnly, signals)
}

/// The status as a shell would report it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Mounts a file system on `target`, which is created if it is missing.
pub fn mount(source: &str, target: impl AsRef<Path>, kind: &str, options: &str) -> Result<()> {
    let (target, options) = (mountpoint(target.as_ref())?, CString::new(options)?);
    rustix::mount::mount(source, target, kind, MountFlags::empty(), &*options)
        .with_context(|| format!("cannot mount {source} on {}", target.display()))
}

/// Shows `source` at `target`, which is created as a folder if it is missing.
pub fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let (source, target) = (source.as_ref(), mountpoint(target.as_ref())?);
    mount_bind(source, target)
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

/// Applies to every mount.
pub fn set_propagation(kind: MountPropagationFlags) -> Result<()> {
    Ok(mount_change("/", kind | MountPropagationFlags::REC)?)
}

fn mountpoint(path: &Path) -> io::Result<&Path> {
    if !path.exists() {
        fs::create_dir_all(path)?;
    }
    Ok(path)
}
