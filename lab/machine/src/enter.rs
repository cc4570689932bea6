//! Runs a command in a lab's namespaces and cgroups, and stands in for it outside.

use std::env;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, exit};

use anyhow::{Context, Result};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};

use crate::cgroups::Cgroups;
use crate::init::NAMESPACES;
use crate::state::State;
use crate::sys;

/// Signals and the exit code pass through. The command dies with this process or with its parent.
pub fn run(state: &State, mut command: Command) -> Result<()> {
    let parent = sys::pidfd(parent_id() as i32)?;
    let init = state.init()?;
    let folder = env::current_dir()?;
    Cgroups::of(state)?.join()?;
    move_into_thread_name_spaces(init.as_fd(), NAMESPACES | ThreadNameSpaceType::PROCESS_ID)
        .context("cannot enter the lab")?;
    // The node may have replaced the folder, in which case the command starts in `/`.
    let _ = env::set_current_dir(folder);

    let mut signals = sys::termination_signals()?;
    // SAFETY: the closure makes one system call and does not allocate.
    let mut child = unsafe { command.pre_exec(sys::die_with_parent) }
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let pid = child.id() as i32;
    let ended = sys::pidfd(pid)?;
    loop {
        let watched = [ended.as_fd(), parent.as_fd(), signals.get_read().as_fd()];
        match sys::first_readable(&watched, None)? {
            Some(0) => break,
            Some(1) => break child.kill()?,
            _ => signals
                .pending()
                .try_for_each(|signal| sys::kill(pid, signal))?,
        }
    }
    exit(sys::exit_code(child.wait()?))
}
