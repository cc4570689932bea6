//! Safe wrappers for the system calls that the lab needs.

use std::ffi::CString;
use std::fs;
use std::io::{self, Error};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result};

pub fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(Error::last_os_error())
    } else {
        Ok(result)
    }
}

pub fn kill(pid: i32, signal: i32) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::kill(pid, signal) }).map(drop)
}

pub fn unshare(namespaces: libc::c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::unshare(namespaces) }).map(drop)
}

/// Moves the calling thread into some of the namespaces of `process`.
pub fn setns(process: &OwnedFd, namespaces: libc::c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::setns(process.as_raw_fd(), namespaces) }).map(drop)
}

/// Sets the calling thread's nice value, where that is allowed.
pub fn set_nice(nice: i32) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, nice) };
}

/// For a thread whose waking is a measurement. Nice values only compare within one cgroup, so this
/// is the one way to come before the lab's processes.
pub fn never_queue() {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the pointer is to a value that outlives the call.
    if unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const priority) } < 0 {
        set_nice(-20);
    }
}

/// For `pre_exec`: has the kernel kill this process when its parent ends.
pub fn die_with_parent() -> io::Result<()> {
    // SAFETY: this prctl takes no pointers.
    check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) }).map(drop)
}

/// Gets out of reach of the terminal's Ctrl-C, and lets go of the caller's locks and pipes.
///
/// # Safety
///
/// This process must not have opened a descriptor yet.
pub unsafe fn leave_caller() {
    // SAFETY: neither call takes pointers, and nothing here owns the inherited descriptors.
    unsafe {
        libc::setsid();
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
    }
}

pub fn pidfd(pid: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers.
    let fd = check(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } as libc::c_int)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The index of a descriptor that is readable (for a pidfd: whose process has ended), if any
/// becomes so in time. A negative timeout waits for ever.
pub fn first_readable(fds: &[&OwnedFd], timeout_ms: i32) -> io::Result<Option<usize>> {
    let mut polls: Vec<_> = fds
        .iter()
        .map(|fd| libc::pollfd {
            fd: fd.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        })
        .collect();
    loop {
        // SAFETY: the pointer and the length describe `polls`.
        match check(unsafe { libc::poll(polls.as_mut_ptr(), polls.len() as _, timeout_ms) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(|_| polls.iter().position(|poll| poll.revents != 0)),
        }
    }
}

/// Sends SIGTERM, then SIGKILL after a second, and returns once the process has ended.
pub fn stop(pid: i32) -> io::Result<()> {
    let Ok(process) = pidfd(pid) else {
        return Ok(());
    };
    for (signal, timeout_ms) in [(libc::SIGTERM, 1000), (libc::SIGKILL, -1)] {
        if kill(pid, signal).is_err() || first_readable(&[&process], timeout_ms)?.is_some() {
            break;
        }
    }
    Ok(())
}

/// Calls `handler` on the signals that ask a process to end. They interrupt blocking calls.
pub fn on_termination(handler: extern "C" fn(libc::c_int)) {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: all zeroes is a valid sigaction, and the handler has the expected signature.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handler as usize;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// Passes termination signals on to `pid`.
pub fn forward_signals(pid: i32) {
    static TARGET: AtomicI32 = AtomicI32::new(0);
    extern "C" fn forward(signal: libc::c_int) {
        let _ = kill(TARGET.load(Ordering::Relaxed), signal);
    }
    TARGET.store(pid, Ordering::Relaxed);
    on_termination(forward);
}

/// The status as a shell would report it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Mounts `source` on `target`, which is created as a folder if it is missing.
pub fn mount(
    source: impl AsRef<Path>,
    target: impl AsRef<Path>,
    kind: &str,
    flags: libc::c_ulong,
    options: &str,
) -> Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    if !target.exists() {
        fs::create_dir_all(target)?;
    }
    let [from, to] = [source, target].map(|path| CString::new(path.as_os_str().as_bytes()));
    let (from, to, kind, options) = (from?, to?, CString::new(kind)?, CString::new(options)?);
    // SAFETY: all four pointers are to strings that outlive the call.
    check(unsafe {
        libc::mount(
            from.as_ptr(),
            to.as_ptr(),
            kind.as_ptr(),
            flags,
            options.as_ptr().cast(),
        )
    })
    .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))?;
    Ok(())
}
